//! A tokio program with no probes, one of whose tasks blocks its worker.

use std::future::Future;
use std::hint::black_box;
use std::pin::Pin;
use std::time::Duration;

#[inline(never)]
async fn handler(number: u32) -> u32 {
    tokio::task::yield_now().await;
    std::thread::sleep(Duration::from_millis(if number == 3 { 60 } else { 0 }));
    number
}

#[inline(never)]
async fn helper(number: u32) -> u32 {
    number + 1
}

#[inline(never)]
fn serve(runtime: &tokio::runtime::Runtime, number: u32) -> u32 {
    let boxed: Pin<Box<dyn Future<Output = u32> + Send>> = black_box(Box::pin(handler(number)));
    runtime.block_on(async { helper(tokio::spawn(boxed).await.unwrap()).await })
}

/// Its one caller is tokio's own function, into which it is inlined.
async fn rotate_logs() {
    std::thread::sleep(Duration::from_millis(40));
}

fn main() {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .build()
        .unwrap();
    runtime.block_on(runtime.spawn(rotate_logs())).unwrap();
    println!(
        "{}",
        (0..10).map(|number| serve(&runtime, number)).sum::<u32>()
    );
}
