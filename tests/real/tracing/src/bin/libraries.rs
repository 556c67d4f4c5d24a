//! Usage: libraries none|layer|all|both
//!
//! 20 requests, each with a query by sqlx and a call by hyper's HTTP/2 client, over connections that
//! outlive them. Prints its log, and then what tracing-opentelemetry has exported.

use http_body_util::{BodyExt, Empty, Full};
use hyper::body::Bytes;
use hyper::client::conn::http2::{handshake, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use opentelemetry::trace::{TraceContextExt, TracerProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use sqlx::{Connection, SqliteConnection};
use std::net::SocketAddr;
use std::sync::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tracing::{debug_span, info, instrument, Instrument, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::{fmt, prelude::*, registry};

static EXPORTED: Mutex<Vec<SpanData>> = Mutex::new(Vec::new());

#[derive(Debug)]
struct InMemory;

impl SpanExporter for InMemory {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        EXPORTED.lock().unwrap().extend(batch);
        Ok(())
    }
}

/// Ids are random and times vary, so it gives a parent's place in the list, and no times.
fn print_exported() {
    let spans = EXPORTED.lock().unwrap();
    for span in spans.iter() {
        let is_parent = |other: &SpanData| other.span_context.span_id() == span.parent_span_id;
        let attributes = span.attributes.iter();
        let attributes: Vec<_> = attributes
            .filter(|pair| !pair.key.as_str().ends_with("_ns"))
            .map(|pair| format!("{}={}", pair.key, pair.value))
            .collect();
        let events: Vec<_> = span.events.iter().map(|event| &event.name).collect();
        println!(
            "exported {} in {:?}, {} links, {events:?}, {attributes:?}",
            span.name,
            spans.iter().position(is_parent),
            span.links.len()
        );
    }
}

async fn serve(listener: TcpListener) {
    let (stream, _) = listener.accept().await.unwrap();
    let answer = hyper::service::service_fn(|_| async {
        hyper::Result::Ok(hyper::Response::new(Full::new(Bytes::from("stock"))))
    });
    let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    let _ = server.serve_connection(TokioIo::new(stream), answer).await;
}

type Client = SendRequest<Empty<Bytes>>;

async fn connect(address: SocketAddr) -> Client {
    let stream = TcpStream::connect(address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let (client, connection) = handshake(TokioExecutor::new(), TokioIo::new(stream))
        .await
        .unwrap();
    tokio::spawn(connection.instrument(debug_span!("pooled")));
    client
}

#[instrument(skip(client))]
async fn call(client: &mut Client) -> Bytes {
    let question = hyper::Request::get("http://127.0.0.1/").body(Empty::new());
    let answer = client.send_request(question.unwrap()).await.unwrap();
    answer.collect().await.unwrap().to_bytes()
}

#[instrument(level = "debug", skip(database))]
async fn query(database: &mut SqliteConnection, id: i32) -> i32 {
    Span::current().set_attribute("db.system", "sqlite");
    let doubling = sqlx::query_scalar("SELECT 2 * ?").bind(id);
    doubling.fetch_one(database).await.unwrap()
}

#[instrument(skip_all, fields(id))]
async fn request(
    id: i32,
    database: &mut SqliteConnection,
    client: &mut Option<Client>,
    to: SocketAddr,
) {
    Span::current().record("id", id);
    if client.is_none() {
        *client = Some(connect(to).await);
    }
    let doubled = query(database, id).await;
    let stock = call(client.as_mut().unwrap()).await;

    let audit = debug_span!("audit");
    let _ = audit.set_parent(Span::current().context());
    audit.set_attribute("seen", true);
    let is_exported = audit.context().span().span_context().is_valid();
    info!(doubled, ?stock, is_exported, "served");
}

async fn run() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(serve(listener));
    let mut database = SqliteConnection::connect("sqlite::memory:").await.unwrap();
    let mut client = None;

    for id in 0..20 {
        request(id, &mut database, &mut client, address).await;
        // Its thread has then let go of the request's span.
        database.ping().await.unwrap();
    }
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    database.close().await.unwrap();
}

fn main() {
    let provider = SdkTracerProvider::builder()
        .with_simple_exporter(InMemory)
        .build();
    let exporting = tracing_opentelemetry::layer()
        .with_tracer(provider.tracer("shop"))
        .with_threads(false);
    let subscriber = registry()
        .with(fmt::layer().without_time().with_filter(LevelFilter::INFO))
        .with(exporting.with_filter(LevelFilter::INFO));
    tracing_targets::install(&std::env::args().nth(1).unwrap(), subscriber);

    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build().unwrap().block_on(run());
    print_exported();
}
