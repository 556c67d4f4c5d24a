//! Usage: async-bench KIND COUNT
//!
//! Prints "ns NUMBER": the time of one poll, one `tracing` span or one request.

use std::future::{poll_fn, Future};
use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Instant;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tracing::instrument;
use tracing_subscriber::{layer::SubscriberExt, registry, util::SubscriberInitExt};

fn report(start: Instant, count: u32) {
    println!(
        "ns {:.2}",
        start.elapsed().as_secs_f64() * 1e9 / f64::from(count)
    );
}

fn repeat(count: u32, mut step: impl FnMut()) {
    let start = Instant::now();
    (0..count).for_each(|_| step());
    report(start, count);
}

async fn bare() {
    poll_fn(|_| black_box(Poll::Pending)).await
}

#[rust_perf_probe::measure(provider = bench)]
async fn measured() {
    poll_fn(|_| black_box(Poll::Pending)).await
}

#[hotpath::future_fn]
async fn by_hotpath() {
    poll_fn(|_| black_box(Poll::Pending)).await
}

/// As an executor does, through a pointer.
fn poll_often(count: u32, future: impl Future<Output = ()>) {
    let pinned = pin!(future);
    let mut future: std::pin::Pin<&mut dyn Future<Output = ()>> = black_box(pinned);
    let context = &mut Context::from_waker(Waker::noop());
    repeat(count, || {
        assert!(future.as_mut().poll(context).is_pending())
    });
}

fn open_spans(count: u32) {
    repeat(count, || drop(tracing::info_span!("scope").entered()));
}

#[instrument]
async fn load(id: u32) -> u32 {
    tokio::task::yield_now().await;
    id
}

#[instrument]
async fn get_item() -> String {
    format!("item {}.", load(7).await)
}

async fn ask(address: std::net::SocketAddr, count: u32) -> std::io::Result<()> {
    let mut stream = tokio::net::TcpStream::connect(address).await?;
    let mut answer = Vec::new();
    for _ in 0..count {
        stream
            .write_all(b"GET / HTTP/1.1\r\nHost: bench\r\n\r\n")
            .await?;
        answer.clear();
        while !answer.ends_with(b"item 7.") {
            assert_ne!(stream.read_buf(&mut answer).await?, 0);
        }
    }
    Ok(())
}

/// The service and its clients have a thread each.
fn serve(count: u32) -> std::io::Result<()> {
    const CLIENTS: u32 = 20;
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()
    };
    let service = runtime()?;
    let listener = service.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let address = listener.local_addr()?;
    let routes = axum::Router::new().route("/", axum::routing::get(get_item));
    std::thread::spawn(move || service.block_on(async { axum::serve(listener, routes).await }));
    runtime()?.block_on(async {
        let start = Instant::now();
        let clients: Vec<_> = (0..CLIENTS)
            .map(|_| tokio::spawn(ask(address, count / CLIENTS)))
            .collect();
        for client in clients {
            client.await??;
        }
        report(start, count);
        Ok(())
    })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let usage = "usage: async-bench bare|measured|hotpath|nothing|layer|timing|axum COUNT";
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [kind, count] = arguments.as_slice() else {
        return Err(usage.into());
    };
    let count = count.parse()?;
    match kind.as_str() {
        "bare" => poll_often(count, bare()),
        "measured" => poll_often(count, measured()),
        "hotpath" => {
            let _guard = hotpath::HotpathGuardBuilder::new("bench").build();
            poll_often(count, by_hotpath());
        }
        "nothing" => open_spans(count),
        "layer" => {
            registry().with(rust_perf_probe::layer()).init();
            open_spans(count);
        }
        "timing" => {
            let histogram =
                || tracing_timing::Histogram::new_with_max(1_000_000_000, 2).expect("it is valid");
            registry()
                .with(
                    tracing_timing::Builder::default()
                        .span_close_events()
                        .layer(histogram),
                )
                .init();
            open_spans(count);
        }
        "axum" => {
            registry().with(rust_perf_probe::layer()).init();
            serve(count)?;
        }
        _ => return Err(usage.into()),
    }
    Ok(())
}
