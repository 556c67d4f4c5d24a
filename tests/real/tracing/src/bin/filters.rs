//! Usage: filters none|layer|all|both SUBSCRIBER [GATE]
//!
//! Serves 100 requests, and prints its log and all else that it can learn from `tracing`. With a gate
//! it first waits until that file exists. With IDS set it also prints the ids of spans.

use std::time::Duration;
use tracing::field::Empty;
use tracing::{debug_span, info, info_span, instrument, trace_span, Level, Span};
use tracing_subscriber::filter::{dynamic_filter_fn, EnvFilter, LevelFilter};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{fmt, prelude::*, registry, reload, Layer};
use tracing_targets::install;

fn log<S: tracing::Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> {
    let events = FmtSpan::NEW | FmtSpan::ACTIVE | FmtSpan::CLOSE;
    fmt::layer().without_time().with_span_events(events)
}

fn print_current() {
    let span = Span::current();
    println!("in {:?}", span.metadata().map(|metadata| metadata.name()));
    if std::env::var_os("IDS").is_some() {
        println!("with {:?}", span.id());
    }
}

fn costly() -> u8 {
    println!("costly debug code");
    0
}

fn print_answers() {
    println!(
        "enabled: {:?}",
        [
            log::log_enabled!(target: "sqlx::query", log::Level::Debug),
            log::log_enabled!(log::Level::Trace),
            tracing::enabled!(Level::DEBUG),
            tracing::span_enabled!(Level::DEBUG),
            tracing::span_enabled!(Level::TRACE),
            tracing::event_enabled!(Level::DEBUG),
        ]
    );
    tracing::debug!(value = costly());
}

#[instrument(level = "debug", fields(status = Empty))]
fn detail(id: u32) {
    print_current();
    Span::current().record("status", 200);
    info!("in detail");
}

fn twice_named() {
    let _outer = info_span!("step").entered();
    let _inner = trace_span!("step").entered();
}

/// Gives a connection, which outlives the request.
fn serve(id: u32) -> Span {
    let request = info_span!("request", id, status = Empty).entered();
    detail(id);
    twice_named();

    let query = trace_span!("query", rows = trace_span!("argument").in_scope(|| 0));
    let reply = info_span!(parent: &query, "reply");
    query.record("rows", 3);
    query.follows_from(&request);
    reply.follows_from(&query);
    info!(parent: &query, id, text = "as a child", ratio = 0.5, "of {}", "query");
    reply.in_scope(print_current);
    drop(query.clone());
    print_answers();
    debug_span!("connection")
}

fn serve_all(halfway: impl Fn()) {
    if let Some(gate) = std::env::args().nth(3) {
        println!("ready");
        while !std::path::Path::new(&gate).exists() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    let mut pool = Vec::new();
    for id in 0..100 {
        if id == 50 {
            halfway();
        }
        pool.push(serve(id));
    }
    println!("answered");
    if std::env::var_os("LINGER").is_some() {
        std::thread::sleep(Duration::from_millis(500));
    }
    drop(pool);

    // Too many for the ids that are set aside.
    let crowd: Vec<_> = (0..600).map(|_| trace_span!("crowd")).collect();
    crowd.iter().for_each(|span| span.in_scope(|| ()));
    if std::env::args().count() > 9 {
        drop(info_span!("unused"));
    }
    let threads = std::fs::read_dir("/proc/self/task").unwrap().count();
    println!("{threads} thread");
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let (way, ours) = (arguments[1].as_str(), rust_perf_probe::layer);
    let (info, debug) = (LevelFilter::INFO, LevelFilter::DEBUG);
    let by_target = || EnvFilter::new("info,elsewhere=trace");

    match arguments[2].as_str() {
        "alone" => install(way, registry()),
        "absent" => install(way, registry().with(None::<LevelFilter>)),
        "unfiltered" => install(way, registry().with(log())),
        "global" => install(way, registry().with(info).with(log())),
        "fmt" => install(way, fmt().without_time().finish()),
        "per-layer" => install(way, registry().with(log().with_filter(info))),
        "off" => install(way, registry().with(log().with_filter(LevelFilter::OFF))),
        "env" => install(way, registry().with(log()).with(by_target())),
        "env-per-layer" => install(way, registry().with(log().with_filter(by_target()))),
        "two" => {
            let both = registry().with(log().with_filter(info));
            install(way, both.with(log().with_filter(debug)));
        }
        "dynamic" => {
            let turn = std::sync::atomic::AtomicU32::new(0);
            let every_other = dynamic_filter_fn(move |metadata, _| match metadata.name() {
                "detail" => turn.fetch_add(1, std::sync::atomic::Ordering::Relaxed) & 1 == 0,
                _ => *metadata.level() <= info,
            });
            install(way, registry().with(log()).with(every_other));
        }
        "reload" => {
            let (filter, handle) = reload::Layer::new(info);
            install(way, registry().with(log().with_filter(filter)));
            return serve_all(|| handle.reload(debug).unwrap());
        }
        // In these the layer does not come last. Without it they are "per-layer".
        "first" => registry().with(ours()).with(log().with_filter(info)).init(),
        "listed" => {
            let layers = vec![ours().boxed(), log().with_filter(info).boxed()];
            registry().with(layers).init();
        }
        "paired" => {
            let pair = ours().and_then(log().with_filter(info));
            registry().with(pair).init();
        }
        "scoped" => {
            let subscriber = rust_perf_probe::all_spans(registry().with(log().with_filter(info)));
            return tracing::subscriber::with_default(subscriber, || serve_all(|| ()));
        }
        other => panic!("no subscriber {other}"),
    }
    if std::env::var_os("LEVEL").is_some() {
        println!("log's level: {}", log::max_level());
    }
    serve_all(|| ());
}
