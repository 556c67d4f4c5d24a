//! Usage: traced calls|panics|backtrace|flags|slow
//! A program with no probes, for the tools that need none.

use std::hint::black_box;
use std::sync::Mutex;
use std::time::{Duration, Instant};

mod vm {
    pub struct Range(pub u64);

    pub trait Subscript {
        fn item(&self, index: u64) -> u64;
    }

    impl Subscript for Range {
        #[inline(never)]
        fn item(&self, index: u64) -> u64 {
            std::hint::black_box(self.get(index as u8) + self.get(index as u32))
        }
    }

    impl Range {
        #[inline(never)]
        fn get<Index: Into<u64>>(&self, index: Index) -> u64 {
            std::hint::black_box(self.0 + index.into())
        }
    }
}

#[inline(never)]
fn fib(n: u64) -> u64 {
    if n < 2 {
        return n;
    }
    black_box(fib(n - 1) + fib(n - 2))
}

#[inline(never)]
fn risky(round: u64) -> u64 {
    assert!(round & 3 != 0);
    black_box(round)
}

#[inline(never)]
fn print_backtrace() {
    println!("{}", std::backtrace::Backtrace::force_capture());
}

#[inline(always)]
fn doubled(value: u64) -> u64 {
    black_box(value) * 2
}

static LOCK: Mutex<()> = Mutex::new(());

/// Call 20,000 sleeps, 50,000 spins and 80,000 finds the lock taken.
#[inline(never)]
fn handle(call: u64) -> u64 {
    let _guard = LOCK.lock();
    if call == 20_000 {
        std::thread::sleep(Duration::from_millis(300));
    } else if call == 50_000 {
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(300) {}
    }
    doubled(call)
}

#[inline(never)]
fn serve() {
    for call in 0..100_003 {
        if call == 80_000 {
            let (taken, is_taken) = std::sync::mpsc::channel();
            std::thread::spawn(move || {
                let _guard = LOCK.lock();
                taken.send(()).expect("a receiver");
                std::thread::sleep(Duration::from_millis(400));
            });
            is_taken.recv().expect("a sender");
        }
        black_box(handle(black_box(call)));
    }
}

fn main() {
    use vm::Subscript;

    match std::env::args().nth(1).as_deref() {
        Some("panics") => {
            std::panic::set_hook(Box::new(|_| {}));
            let sum: u64 = (0..black_box(1000))
                .filter_map(|round| std::panic::catch_unwind(|| risky(round)).ok())
                .sum();
            println!("{sum}");
        }
        Some("backtrace") => print_backtrace(),
        Some("slow") => serve(),
        Some("flags") => println!("{} {}", cfg!(feature = "loud"), cfg!(debug_assertions)),
        _ => println!("{}", vm::Range(black_box(1)).item(fib(black_box(15)))),
    }
}
