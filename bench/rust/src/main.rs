//! Usage: scope-bench KIND SCOPES THREADS
//!
//! Opens and closes empty scopes in a tight loop, and prints "ns NUMBER": the time of one scope on
//! one thread.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};
use tracing::span::{Attributes, Id, Record};

/// The least that a subscriber can do to time spans: no registry, no histogram, no sharing.
struct OnlyTimes;

thread_local! {
    static STARTS: RefCell<Vec<Instant>> = const { RefCell::new(Vec::new()) };
    static TOTAL: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

impl tracing::Subscriber for OnlyTimes {
    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &tracing::Event<'_>) {}
    fn enter(&self, _: &Id) {
        STARTS.with_borrow_mut(|starts| starts.push(Instant::now()));
    }
    fn exit(&self, _: &Id) {
        if let Some(start) = STARTS.with_borrow_mut(Vec::pop) {
            TOTAL.set(TOTAL.get() + start.elapsed());
        }
    }
}

fn report(count: u32, threads: u32, scope: impl Fn() + Sync) {
    report_batches(count, 1, threads, scope);
}

fn report_batches(count: u32, scopes_in_one: u32, threads: u32, scope: impl Fn() + Sync) {
    let time_loop = || {
        (0..count / 20).for_each(|_| scope());
        let start = Instant::now();
        (0..count).for_each(|_| scope());
        black_box(TOTAL.get());
        start.elapsed()
    };
    let total: Duration = std::thread::scope(|spawner| {
        let workers: Vec<_> = (0..threads).map(|_| spawner.spawn(time_loop)).collect();
        workers
            .into_iter()
            .filter_map(|worker| worker.join().ok())
            .sum()
    });
    println!(
        "ns {:.2}",
        total.as_secs_f64() * 1e9 / f64::from(count * scopes_in_one) / f64::from(threads)
    );
}

fn report_measureme(count: u32, threads: u32) -> Result<(), Box<dyn Error + Send + Sync>> {
    let directory = std::env::temp_dir().join(format!("scope-bench-{}", std::process::id()));
    let profiler = measureme::Profiler::new(directory.join("profile"))?;
    let kind = profiler.alloc_string("bench");
    let id = measureme::EventId::from_label(profiler.alloc_string("scope"));
    report(count, threads, || {
        drop(profiler.start_recording_interval_event(kind, id, 0))
    });
    drop(profiler);
    Ok(std::fs::remove_dir_all(directory)?)
}

#[hotpath::measure]
#[inline(never)]
fn measured() {}

struct Discards;

impl fastrace::collector::Reporter for Discards {
    fn report(&mut self, _: Vec<fastrace::collector::SpanRecord>) {}
}

/// A local span counts only under a root, which holds a limited number of them.
fn report_fastrace(count: u32, threads: u32) {
    const UNDER_ONE_ROOT: u32 = 1000;
    fastrace::set_reporter(Discards, fastrace::collector::Config::default());
    report_batches(count / UNDER_ONE_ROOT, UNDER_ONE_ROOT, threads, || {
        let root = fastrace::Span::root("root", fastrace::prelude::SpanContext::random());
        let _parent = root.set_local_parent();
        for _ in 0..UNDER_ONE_ROOT {
            drop(fastrace::local::LocalSpan::enter_with_local_parent("scope"));
        }
    });
}

fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let usage =
        "usage: scope-bench ours|labelled|measureme|tracing|hotpath|fastrace SCOPES THREADS";
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [kind, count, threads] = arguments.as_slice() else {
        return Err(usage.into());
    };
    let (count, threads) = (count.parse()?, threads.parse()?);
    match kind.as_str() {
        "ours" => report(count, threads, || {
            drop(rust_perf_probe::span!(bench, scope))
        }),
        "labelled" => report(count, threads, || {
            drop(rust_perf_probe::span!(
                bench,
                scope,
                label = black_box("a label")
            ));
        }),
        "measureme" => report_measureme(count, threads)?,
        "tracing" => {
            tracing::subscriber::set_global_default(OnlyTimes)?;
            report(count, threads, || {
                drop(tracing::info_span!("scope").entered())
            });
        }
        "hotpath" => {
            let _guard = hotpath::HotpathGuardBuilder::new("bench").build();
            report(count, threads, measured);
        }
        "fastrace" => report_fastrace(count, threads),
        _ => return Err(usage.into()),
    }
    Ok(())
}
