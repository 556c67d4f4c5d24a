//! Usage: tracy-bench SPANS
//!
//! As scope-bench, for Tracy's spans, which wait in memory for a viewer. It is a program of its own
//! because Tracy starts threads and listens on loopback before `main`.

use std::error::Error;
use std::time::Instant;

fn main() -> Result<(), Box<dyn Error>> {
    let count = std::env::args().nth(1).ok_or("usage: tracy-bench SPANS")?;
    let count: u32 = count.parse()?;
    let _client = tracy_client::Client::start();
    let open_and_close = |count| (0..count).for_each(|_| drop(tracy_client::span!("scope")));

    open_and_close(count / 20);
    let start = Instant::now();
    open_and_close(count);
    let elapsed_ns = start.elapsed().as_secs_f64() * 1e9;
    println!("ns {:.2}", elapsed_ns / f64::from(count));
    Ok(())
}
