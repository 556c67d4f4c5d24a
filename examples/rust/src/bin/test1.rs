//! `examples/test1.c` in Rust, on the `probe` crate: a loop that calls a 10 ms `add` and a 20 ms
//! `sub`. It runs until it is stopped, unless it is given a number of rounds.

use probe::probe;
use std::time::{Duration, Instant};

/// A sleep runs over, so the last half millisecond is spent watching the clock.
fn work_for(duration: Duration) {
    let start = Instant::now();
    std::thread::sleep(duration - Duration::from_micros(500));
    while start.elapsed() < duration {}
}

fn add(a: i64, b: i64) -> i64 {
    probe!(test1, add__start, a, b);
    work_for(Duration::from_millis(10));
    probe!(test1, add__end, a + b);
    a + b
}

fn sub(a: i64, b: i64) -> i64 {
    probe!(test1, sub__start, a, b);
    work_for(Duration::from_millis(20));
    probe!(test1, sub__end, a - b);
    a - b
}

fn main() -> Result<(), std::num::ParseIntError> {
    let rounds = std::env::args()
        .nth(1)
        .map_or(Ok(u64::MAX), |text| text.parse())?;
    let mut value = 0;
    for round in 0..rounds {
        probe!(test1, loop__start, round);
        value = sub(add(value, 3), 2);
        probe!(test1, loop__end);
    }
    println!("{value}");
    Ok(())
}
