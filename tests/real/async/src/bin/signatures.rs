//! Awkward `async fn`s, each with and without `#[measure]`. Both kinds must compile with no warning,
//! and drop their arguments in the same order. Prints that order twice.
#![forbid(unused_variables, unused_mut, unused_assignments)]

struct Loud(&'static str);

impl Drop for Loud {
    fn drop(&mut self) {
        print!("{} ", self.0);
    }
}

macro_rules! boxed {
    () => { Box<dyn std::fmt::Debug> };
}

macro_rules! functions {
    ($module:ident $(#[$measure:meta])?) => {
        mod $module {
            use crate::Loud;
            use std::{cell::Cell, collections::HashMap, error::Error, fmt::Debug, future::Future, pin::Pin};

            struct Pair {
                left: Loud,
                right: Loud,
            }

            impl Pair {
                $(#[$measure])?
                async fn by_value(mut self, _: Loud, used: Loud, _permit: Loud) {
                    self.right = used;
                    print!("{}: ", self.right.0);
                }

                $(#[$measure])?
                async fn borrowed(self: &Pair, _map: HashMap<u8, fn() -> u8>) -> &str {
                    self.left.0
                }
            }

            $(#[$measure])?
            async fn patterns(Pair { left, right: other }: Pair, (mut count, last): (u8, Loud), #[cfg(any())] gone: u8, &mut _copy: &mut u8) -> u8 {
                let _all = (&last, &other, &left);
                count += 1;
                count
            }

            $(#[$measure])?
            async fn partly_opaque(text: &str) -> Result<impl Debug, Box<dyn Error>> {
                let number: u32 = text.parse()?;
                if number > 1 {
                    return Err(Box::new(std::fmt::Error));
                }
                Ok(number)
            }

            #[allow(clippy::ptr_arg)]
            $(#[$measure])?
            async fn coerced(text: &String) -> (impl Sized, &str) {
                (1, text)
            }

            $(#[$measure])?
            async fn closure() -> impl Fn(&str) -> &str {
                |text| text
            }

            $(#[$measure])?
            async fn by_macro<F: Fn(u8) -> bool>(choose: F) -> boxed!() {
                if choose(1) {
                    return Box::new(1);
                }
                Box::new("two")
            }

            $(#[$measure])?
            async fn not_sync(cell: Cell<u8>) -> u8 {
                let before = cell.get();
                tokio::task::yield_now().await;
                before + cell.get()
            }

            $(#[$measure])?
            fn pinned(number: u8) -> Pin<Box<dyn Future<Output = u8> + Send>> {
                let cell = Cell::new(number);
                Box::pin(async move { not_sync(cell).await })
            }

            #[allow(clippy::manual_async_fn)]
            $(#[$measure])?
            fn opaque(number: &u8) -> impl Future<Output = u8> + '_ {
                async move { pinned(*number).await }
            }

            pub async fn run() {
                let pair = || Pair { left: Loud("left"), right: Loud("right") };
                pair().by_value(Loud("unnamed"), Loud("used"), Loud("permit")).await;
                assert_eq!(pair().borrowed(HashMap::new()).await, "left");
                assert_eq!(patterns(pair(), (1, Loud("last")), &mut 0).await, 2);
                assert!(partly_opaque("2").await.is_err());
                assert_eq!(closure().await(coerced(&"a".into()).await.1), "a");
                println!("{:?} {}", by_macro(|_| false).await, opaque(&2).await);
            }
        }
    };
}

functions!(plain);
functions!(measured #[rust_perf_probe::measure]);

#[rust_perf_probe::measure(label = only_a_label)]
async fn labelled(only_a_label: &str) {}

/// As `#[async_trait]` leaves a method that has both attributes.
#[rust_perf_probe::measure]
#[tracing::instrument]
fn both(number: u8) -> std::pin::Pin<Box<dyn std::future::Future<Output = u8>>> {
    Box::pin(async move {
        assert!(tracing::Span::current().id().is_some());
        number
    })
}

fn main() {
    tracing::subscriber::set_global_default(tracing_subscriber::registry()).unwrap();
    drop(rust_perf_probe::future!(signatures, unpolled, async {}));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    runtime.block_on(labelled("a label"));
    runtime.block_on(both(1));
    runtime.block_on(plain::run());
    runtime.block_on(measured::run());
}
