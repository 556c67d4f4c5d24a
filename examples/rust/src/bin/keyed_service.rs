//! A tokio service on the `probe` crate. Its requests overlap and change threads, so they are
//! paired by their id:
//!
//! ```text
//! sudo rust_perf -b request --key arg0 --by str:arg1:arg2 -- target/release/keyed_service 10000
//! ```

use probe::{probe, probe_lazy};
use std::time::Duration;

async fn serve(id: u64, route: &'static str) {
    probe_lazy!(service, request__start, id, route.as_ptr(), route.len());
    let delay_ms = if route == "/search" { 20 } else { 2 };
    tokio::time::sleep(Duration::from_millis(delay_ms)).await;
    probe!(service, request__end, id, 200);
}

#[tokio::main(worker_threads = 4)]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let requests: u64 = std::env::args()
        .nth(1)
        .map_or(Ok(1000), |text| text.parse())?;
    let mut tasks = tokio::task::JoinSet::new();
    for id in 0..requests {
        tasks.spawn(serve(id, if id % 4 == 0 { "/search" } else { "/home" }));
    }
    while let Some(result) = tasks.join_next().await {
        result?;
    }
    println!("served {requests} requests");
    Ok(())
}
