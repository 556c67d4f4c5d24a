//! A tokio service on `rust-perf-probe`. Its spans are held across `.await` and change threads, and
//! need no flag and no root:
//!
//! ```text
//! rust_perf -b '*' --by label -- target/release/service 10000
//! ```

use rust_perf_probe::{measure, span};
use std::time::Duration;

#[measure]
async fn query_database(delay_ms: u64) {
    tokio::time::sleep(Duration::from_millis(delay_ms)).await;
}

async fn serve(id: u64, route: &'static str) {
    let _timer = span!(service, request, id, label = route);
    query_database(2).await;
    if route == "/search" {
        query_database(20).await;
    }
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
