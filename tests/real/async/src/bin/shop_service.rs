//! Usage: shop_service per-layer|global|fmt CLIENTS [GATE]
//!
//! An axum service with only `#[instrument]` and our one line, and its clients, all of whose requests
//! are in flight at once. It logs one line. With a gate it first waits until that file exists.
//! Last it prints on standard error what a second layer has counted, if COUNT is set.

use axum::extract::{Path, State};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Barrier;
use tracing::{instrument, span};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{fmt, registry, Layer};

mod users {
    #[tracing::instrument(level = "trace")]
    pub async fn load(table: &str) {
        tokio::task::yield_now().await;
    }
}

mod orders {
    #[tracing::instrument(level = "debug")]
    pub async fn load(table: &str) {
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    }
}

#[inline(never)]
fn write_audit_log() {
    std::thread::sleep(Duration::from_millis(300));
    std::hint::black_box(());
}

#[instrument(level = "debug")]
fn render(id: u32) -> String {
    if id == 7 {
        tracing::info!("audited");
        write_audit_log();
    }
    format!("item {id}")
}

#[instrument(skip_all)]
async fn get_item(State(all_here): State<Arc<Barrier>>, Path(id): Path<u32>) -> String {
    all_here.wait().await;
    let mut both = [
        Box::pin(users::load("users")) as Loading,
        Box::pin(orders::load("orders")),
    ]
    .map(Some);
    std::future::poll_fn(|context| {
        for place in &mut both {
            place.take_if(|loading| loading.as_mut().poll(context).is_ready());
        }
        both.iter()
            .all(Option::is_none)
            .then_some(())
            .map_or(std::task::Poll::Pending, std::task::Poll::Ready)
    })
    .await;
    render(id)
}

type Loading = std::pin::Pin<Box<dyn std::future::Future<Output = ()> + Send>>;

#[instrument]
async fn get_nothing() {}

static ENTERS: Mutex<BTreeMap<&str, u32>> = Mutex::new(BTreeMap::new());

struct CountsEnters;

impl<S: tracing::Subscriber + for<'a> LookupSpan<'a>> Layer<S> for CountsEnters {
    fn on_enter(&self, id: &span::Id, context: Context<'_, S>) {
        *ENTERS
            .lock()
            .unwrap()
            .entry(context.span(id).unwrap().name())
            .or_default() += 1;
    }
}

async fn ask(address: std::net::SocketAddr, id: usize) -> bool {
    let mut stream = tokio::net::TcpStream::connect(address).await.unwrap();
    let request = format!("GET /items/{id} HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n\r\n");
    let mut answer = String::new();
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    answer.ends_with(&format!("item {id}"))
}

async fn serve(clients: usize) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(2048).unwrap();
    let address = listener.local_addr().unwrap();
    let routes = axum::Router::new()
        .route("/items/{id}", axum::routing::get(get_item))
        .route("/", axum::routing::get(get_nothing))
        .with_state(Arc::new(Barrier::new(clients)));
    tokio::spawn(async { axum::serve(listener, routes).await });

    let asking: Vec<_> = (0..clients)
        .map(|id| tokio::spawn(ask(address, id)))
        .collect();
    let mut right = 0;
    for task in asking {
        right += usize::from(task.await.unwrap());
    }
    println!("{right} right answers");
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let counter = std::env::var_os("COUNT").map(|_| CountsEnters);
    match (arguments[1].as_str(), counter) {
        (_, Some(counter)) => registry()
            .with(counter)
            .with(rust_perf_probe::layer())
            .init(),
        ("per-layer", _) => {
            let log = fmt::layer().without_time().with_filter(LevelFilter::INFO);
            rust_perf_probe::all_spans(registry().with(log))
                .label("table")
                .init();
        }
        ("global", _) => registry()
            .with(LevelFilter::INFO)
            .with(fmt::layer().without_time())
            .with(rust_perf_probe::layer())
            .init(),
        _ => fmt()
            .without_time()
            .finish()
            .with(rust_perf_probe::layer())
            .init(),
    }
    if let Some(gate) = arguments.get(3) {
        println!("ready, {}", tracing::debug_span!("trial").is_disabled());
        while !std::path::Path::new(gate).exists() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(4)
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(serve(arguments[2].parse().unwrap()));
    drop(runtime);
    for (name, count) in ENTERS.lock().unwrap().iter() {
        eprintln!("tracing:{name}={count}");
    }
}
