//! Usage: traced calls|panics|backtrace|flags
//! A program with no probes, for the tools that need none.

use std::hint::black_box;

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
        Some("flags") => println!("{} {}", cfg!(feature = "loud"), cfg!(debug_assertions)),
        _ => println!("{}", vm::Range(black_box(1)).item(fib(black_box(15)))),
    }
}
