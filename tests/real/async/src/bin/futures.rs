//! Measured futures in every shape, on a runtime with two workers. Prints their results.
//! With `--gate FILE`, it first waits in a future until that file exists.

use rust_perf_probe::{future, measure, probe, span};
use std::error::Error;
use std::future::{pending, poll_fn, Future};
use std::hint::black_box;
use std::task::Poll;
use std::time::{Duration, Instant};

const TASKS: u32 = 200;

/// Makes one more poll, whatever the runtime's timing.
fn pause() -> impl Future<Output = ()> {
    let mut has_paused = false;
    poll_fn(move |context| {
        if std::mem::replace(&mut has_paused, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
}

#[measure]
fn parse(text: &str) -> Result<u32, std::num::ParseIntError> {
    drop(black_box(Box::new([0u8; 100])));
    text.parse()
}

#[measure(label = table)]
async fn query(table: &str, text: String) -> Result<u32, Box<dyn Error + Send + Sync>> {
    pause().await;
    if table.is_empty() {
        return Err(Box::new(std::fmt::Error));
    }
    Ok(parse(&text)?)
}

#[measure]
async fn request<F>(number: u32, then: F) -> u32
where
    F: Fn(u32) -> u32,
{
    let held = span!(futures, held);
    pause().await;
    drop(held);
    probe!(futures, resumed);
    then(query("users", number.to_string()).await.unwrap())
}

#[inline(never)]
fn block_the_worker() {
    std::thread::sleep(Duration::from_millis(60));
    black_box(());
}

#[measure]
async fn blocker() -> impl std::fmt::Debug {
    pause().await;
    block_the_worker();
}

#[measure]
async fn waiter() {
    tokio::time::sleep(Duration::from_millis(150)).await;
    blocker().await;
}

#[inline(never)]
fn spin() {
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(100) {
        black_box((0..10_000u64).map(black_box).sum::<u64>());
    }
}

struct Left;
struct Right;

impl Left {
    #[measure]
    fn new() -> Self {
        Left
    }
}

impl Right {
    #[measure]
    fn new() -> Self {
        Right
    }
}

async fn run() {
    let tasks: Vec<_> = (0..TASKS)
        .map(|number| tokio::spawn(request(number, |n| n + 1)))
        .collect();
    let mut sum = 0;
    for task in tasks {
        sum += task.await.unwrap();
    }
    let waiting = tokio::spawn(waiter());
    future!(futures, spinner, async { spin() }).await;
    waiting.await.unwrap();

    let never = future!(futures, never, pending::<()>(), 7);
    let was_cancelled = tokio::time::timeout(Duration::ZERO, never).await.is_err();
    {
        let _outer = span!(futures, setup);
        black_box((Left::new(), Right::new(), Right::new()));
    }
    println!("sum {sum}, cancelled {was_cancelled}");
}

fn main() {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_time()
        .build()
        .unwrap();
    if let Some(gate) = std::env::args().nth(2) {
        runtime.block_on(future!(futures, early, async {
            println!("ready");
            while !std::path::Path::new(&gate).exists() {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }));
    }
    runtime.block_on(run());
}
