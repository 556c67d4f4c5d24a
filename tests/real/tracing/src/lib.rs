//! What the programs here share.

use tracing::Subscriber;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

/// Makes it the global subscriber, with the line that `way` names.
pub fn install<S>(way: &str, subscriber: S)
where
    S: Subscriber + for<'a> LookupSpan<'a> + Send + Sync,
{
    match way {
        "none" => subscriber.init(),
        "layer" => subscriber.with(rust_perf_probe::layer()).init(),
        "all" => rust_perf_probe::all_spans(subscriber).init(),
        "both" => rust_perf_probe::all_spans(subscriber.with(rust_perf_probe::layer())).init(),
        _ => panic!("no way {way}"),
    }
}
