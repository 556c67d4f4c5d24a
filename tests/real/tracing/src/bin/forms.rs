//! Usage: forms WAY FORM. Spans whose label comes late, or that are left out of order.

use std::time::{Duration, Instant};
use tracing::{debug_span, field::Empty, info_span, Span};
use tracing_subscriber::filter::{dynamic_filter_fn, LevelFilter, Targets};
use tracing_subscriber::{fmt, prelude::*, registry, EnvFilter};

#[inline(never)]
fn spin(milliseconds: u64) {
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(milliseconds) {}
}

fn late_labels() {
    for _ in 0..10 {
        let span = info_span!("request", route = Empty, other = Empty).entered();
        let inner = info_span!("inner").entered();
        span.record("other", 1).record("route", "/cart");
        drop(inner);
        spin(5);
    }
    for _ in 0..5 {
        let span = info_span!("request", route = "/unknown");
        span.in_scope(|| ());
        let label = |span: Span| move || drop(span.record("route", 404).clone());
        std::thread::spawn(label(span.clone())).join().unwrap();
        span.in_scope(|| ());
    }
    let _unlabelled = info_span!("request", route = Empty).entered();
}

fn label_by_current() {
    let show_current = || println!("{:?}", Span::current().metadata().map(|span| span.name()));
    for _ in 0..10 {
        let _known = info_span!("known", route = "/known").entered();
        show_current();
        let _request = info_span!("request", route = Empty).entered();
        let _inner = info_span!("inner").entered();
        show_current();
        // The macro also brings in a placeholder, which looks like a span.
        tracing::record_all!(Span::current(), route = "/cart");
    }
}

fn out_of_order() {
    let first = info_span!(parent: None, "first").entered();
    let second = info_span!(parent: None, "second").entered();
    let third = info_span!(parent: None, "third").entered();
    drop(first);
    spin(50);
    drop(info_span!("child").entered());
    drop(third);
    spin(50);
    drop(second);
}

fn outliving() {
    let parent = info_span!("request").entered();
    let child = info_span!("request");
    drop(parent);
    spin(20);
    drop(child);
}

fn levels() {
    for id in 0..4 {
        let _request = info_span!("request", id).entered();
        let _detail = debug_span!("detail").entered();
        // As with `max_level_debug`, it is in the file, and its callsite never runs.
        if std::env::args().count() > 9 {
            drop(tracing::trace_span!("compiled_out"));
            drop(debug_span!("idle"));
        }
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let (info, log) = (
        LevelFilter::INFO,
        registry().with(fmt::layer().without_time()),
    );
    let ours = || rust_perf_probe::layer().label("route");
    let turn = std::sync::atomic::AtomicU32::new(0);
    let at_times = dynamic_filter_fn(move |metadata, _| {
        *metadata.level() <= info || turn.fetch_add(1, std::sync::atomic::Ordering::Relaxed) < 2
    });

    match arguments[1].as_str() {
        "alone" => registry().with(ours()).init(),
        "all" => {
            let silent = registry().with(LevelFilter::OFF);
            rust_perf_probe::all_spans(silent).label("route").init();
        }
        "beside" => log.with(rust_perf_probe::layer().label("route")).init(),
        "targets" => {
            let targets = Targets::new().with_default(info);
            registry().with(ours()).with(targets).init();
        }
        "env" => registry().with(ours()).with(EnvFilter::new("info")).init(),
        "at-times" => registry()
            .with(ours())
            .with(fmt::layer().without_time())
            .with(at_times)
            .init(),
        other => panic!("no way {other}"),
    }
    match arguments[2].as_str() {
        "labels" => late_labels(),
        "current" => label_by_current(),
        "order" => out_of_order(),
        "outliving" => outliving(),
        _ => levels(),
    }
    tracing::error!("done");
}
