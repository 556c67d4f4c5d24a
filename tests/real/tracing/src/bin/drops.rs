//! Usage: drops plain|measured
//!
//! Calls functions with every form of parameter, and prints the order of their drops: for a future
//! that is finished, dropped unpolled, dropped half-way, and ended by a panic.
#![forbid(unused_variables, unused_mut, unused_braces)]

use std::cell::Cell;
use std::future::Future;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::task::{Context, Poll, Waker};
use tracing_subscriber::{fmt::format::FmtSpan, util::SubscriberInitExt};

#[derive(Debug)]
struct Loud(&'static str);

impl Drop for Loud {
    fn drop(&mut self) {
        print!(" {}", self.0);
    }
}

/// A pattern can only copy its field, so the whole stays behind.
struct Ticket {
    number: u8,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        print!(" ticket");
    }
}

struct Token;

impl Drop for Token {
    fn drop(&mut self) {
        print!(" token");
    }
}

#[derive(Debug)]
struct Path<T>(T);

thread_local!(static PANICS: Cell<bool> = const { Cell::new(false) });

async fn pause() {
    let _local = Loud("local");
    let mut has_paused = false;
    std::future::poll_fn(|_| match std::mem::replace(&mut has_paused, true) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    })
    .await;
    assert!(!PANICS.get());
}

fn in_every_way<F: Future>(name: &str, call: impl Fn() -> F) {
    for (polls, panics) in [(2, false), (0, false), (1, false), (2, true)] {
        print!("{name}, {polls} polls:");
        PANICS.set(panics);
        let mut future = Box::pin(call());
        for _ in 0..polls {
            let context = &mut Context::from_waker(Waker::noop());
            let _ = catch_unwind(AssertUnwindSafe(|| {
                future.as_mut().poll(context).is_ready()
            }));
            print!(" |");
        }
        drop(future);
        println!();
    }
}

macro_rules! calls {
    ($($function:path [$($argument:expr),*];)*) => {
        $(crate::in_every_way(stringify!($function), || $function($($argument),*));)*
    };
}

macro_rules! functions {
    ($module:ident, $whole:pat, $($measure:path)?) => {
        #[allow(clippy::toplevel_ref_arg, clippy::redundant_pattern, clippy::boxed_local)]
        mod $module {
            use crate::{pause, Loud, Path, Ticket, Token};
            use std::{future::Future, pin::Pin, rc::Rc, sync::Mutex};

            struct Pair {
                left: Loud,
                right: Loud,
            }

            #[allow(dead_code)]
            enum Either {
                Left(Loud, Loud),
                Right(Loud, Loud),
            }

            $(#[$measure])?
            async fn names(_a: Loud, _: Loud, mut b: Loud, r#type: ::std::string::String, _c: Loud) {
                b.0 = r#type.leak();
                pause().await
            }

            $(#[$measure])?
            async fn by_ref(_a: Loud, ref _b: Loud, ref mut c: Loud, (ref _d, _e): (Loud, Loud), _f: Loud) {
                c.0 = "changed";
                pause().await
            }

            $(#[$measure])?
            async fn tuples(_a: Loud, (_b, _): (Loud, Loud), (.., mut c): (Loud, Loud), ((_, _d), _e): ((Loud, Loud), Loud)) {
                c.0 = "changed";
                pause().await
            }

            $(#[$measure])?
            async fn structs(_a: Loud, Pair { right, .. }: Pair, Ticket { number }: Ticket, Token: Token, _b: Loud) -> u8 {
                pause().await;
                drop(right);
                number
            }

            $(#[$measure])?
            async fn slices(_a: Loud, [_b, ..]: [Loud; 3], [_, _rest @ ..]: [Loud; 3], _all @ [..]: [Loud; 2], _z @ _: Loud) {
                pause().await
            }

            $(#[$measure])?
            async fn either(_a: Loud, (Either::Left(_b, _) | Either::Right(_, _b)): Either, $whole: (Loud, Loud)) {
                pause().await
            }

            $(#[$measure])?
            async fn generic<T, const N: usize>(_a: impl Sized, Path::<(T, T)>((_, _b)): Path<(T, T)>, _: [T; N], #[cfg(any())] (gone, _): (T, T)) {
                pause().await
            }

            $(#[$measure])?
            async fn temporaries(_a: Loud, lock: Mutex<Loud>) -> usize {
                let _local = Loud("body");
                pause().await;
                lock.lock().unwrap().0.len() + Loud("temporary").0.len()
            }

            $(#[$measure])?
            async fn partly_moved(_a: Loud, pair: Pair, maybe: Loud, _b: Loud) {
                drop(pair.right);
                pause().await;
                drop(maybe);
            }

            $(#[$measure(label = table)])?
            async fn with_label(_a: Loud, (Path(table), _): (Path<&str>, Loud), _b: Loud) {
                pause().await;
                print!(" {table}");
            }

            $(#[$measure])?
            #[tracing::instrument(target = "drops")]
            async fn instrumented(unused: Loud, Path(used): Path<Loud>, _: Token) {
                pause().await;
                print!(" used {}", used.0);
            }

            #[tracing::instrument(target = "drops")]
            $(#[$measure])?
            async fn instrumented_first(_unused: Loud, (used, _): (Loud, Loud)) {
                pause().await;
                print!(" used {}", used.0);
            }

            $(#[$measure])?
            fn returned(_a: Loud, (kept, _): (Loud, Loud)) -> impl Future {
                let _local = Loud("outside");
                async move {
                    pause().await;
                    drop(kept)
                }
            }

            $(#[$measure])?
            fn not_async(_a: Loud, (_b, _): (Loud, Loud), ref _c: Loud) -> impl Future {
                let _local = Loud("body");
                std::future::ready(Loud("temporary").0.len())
            }

            impl Pair {
                $(#[$measure])?
                async fn by_value(self, _a: Loud, (_, _b): (Loud, Loud)) {
                    pause().await
                }

                $(#[$measure])?
                async fn mutable(mut self, _: Loud) {
                    self.left.0 = "changed";
                    pause().await;
                    drop(self.right);
                }

                $(#[$measure])?
                async fn boxed(self: Box<Self>, _: Loud) {
                    pause().await
                }

                $(#[$measure])?
                async fn pinned(self: Pin<Rc<Self>>, _a: Loud) {
                    pause().await
                }

                $(#[$measure])?
                async fn borrowed(&self, (_, _a): (Loud, Loud)) {
                    pause().await
                }
            }

            #[async_trait::async_trait]
            trait Boxing {
                async fn method(self, a: Loud, b: (Loud, Loud));
                async fn logged(self, a: Loud, b: (Loud, Loud));
            }

            #[async_trait::async_trait]
            impl Boxing for Pair {
                $(#[$measure])?
                async fn method(self, _: Loud, (_b, _): (Loud, Loud)) {
                    pause().await
                }

                $(#[$measure])?
                #[tracing::instrument(target = "drops", skip(self))]
                async fn logged(self, _a: Loud, _b: (Loud, Loud)) {
                    pause().await
                }
            }

            pub fn run() {
                let pair = || Pair { left: Loud("left"), right: Loud("right") };
                let two = |first, second| (Loud(first), Loud(second));
                let (a, z) = (|| Loud("a"), || Loud("z"));
                let kept = &*Box::leak(Box::new(pair()));
                calls! {
                    names [a(), Loud("1"), Loud("2"), "changed".into(), z()];
                    by_ref [a(), Loud("1"), Loud("2"), two("3", "4"), z()];
                    tuples [a(), two("1", "2"), two("3", "4"), (two("5", "6"), z())];
                    structs [a(), pair(), Ticket { number: 1 }, Token, z()];
                    slices [a(), ["1", "2", "3"].map(Loud), ["4", "5", "6"].map(Loud), ["7", "8"].map(Loud), z()];
                    either [a(), Either::Left(Loud("1"), Loud("2")), two("3", "4")];
                    either [a(), Either::Right(Loud("1"), Loud("2")), two("3", "4")];
                    generic [a(), Path(two("1", "2")), [z()]];
                    temporaries [a(), Mutex::new(z())];
                    partly_moved [a(), pair(), Loud("maybe"), z()];
                    with_label [a(), (Path("users"), Loud("1")), z()];
                    instrumented [a(), Path(z()), Token];
                    instrumented_first [a(), two("1", "2")];
                    returned [a(), two("1", "2")];
                    not_async [a(), two("1", "2"), z()];
                    Pair::by_value [pair(), a(), two("1", "2")];
                    Pair::mutable [pair(), a()];
                    Pair::boxed [Box::new(pair()), a()];
                    Pair::pinned [Rc::pin(pair()), a()];
                    Pair::borrowed [kept, two("1", "2")];
                    Pair::method [pair(), a(), two("1", "2")];
                    Pair::logged [pair(), a(), two("1", "2")];
                }
            }
        }
    };
}

functions!(plain, (_, _last),);
functions!(measured, (_, _last), rust_perf_probe::measure);

fn main() {
    std::panic::set_hook(Box::new(|_| print!(" panic")));
    let log = tracing_subscriber::fmt().without_time();
    log.with_span_events(FmtSpan::CLOSE).finish().init();
    match std::env::args().nth(1).as_deref() {
        Some("plain") => plain::run(),
        _ => measured::run(),
    }
}
