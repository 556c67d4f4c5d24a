//! The `tracing` layer.
//!
//! A span in the registry is what `Span::current()` gives, keeps its parent open, and is shown to
//! other layers. So the layer adds none to those of a program's log: it has no filter's verdict, no
//! level and no interest of its own, and times the spans that are there.
//!
//! Where it is the only layer, nobody else wants any span. It then enables them while it is traced,
//! and takes each off the registry's stack as it is entered, so that none is ever current.
//! The exception is a span that waits for its label: `Span::current()` must find that one, so it is
//! made whether it is traced or not.

mod all_spans;
mod hidden;
mod probes;
mod sample;
mod table;

pub use all_spans::{all_spans, AllSpans};

use core::any::{type_name, TypeId};
use core::cell::Cell;
use core::fmt;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, Ordering::Relaxed};
use probes::{address_of, is_real_span, is_traced, Probes};
use std::boxed::Box;
use table::Table;
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Dispatch, Interest, LevelFilter, Metadata, Subscriber};
use tracing_subscriber::filter::Filtered;
use tracing_subscriber::layer::{Context, Filter, Identity, Layered};
use tracing_subscriber::registry::{LookupSpan, Registry};

/// A layer that makes each `tracing` span the span `tracing:NAME`, with a poll for each enter.
///
/// ```
/// use tracing_subscriber::{layer::SubscriberExt, util::SubscriberInitExt};
///
/// tracing_subscriber::registry()
///     .with(rust_perf_probe::layer().label("route"))
///     .init();
/// ```
///
/// Beside other layers it times the spans that they enable, and [`all_spans`] times the rest too.
/// As the only layer it times them all, and until a tracer comes enables only those that wait
/// for their [label](Layer::label).
pub fn layer<S>() -> Layer<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    Layer {
        probes: Probes::new(),
        settings: Settings::default(),
        interest: Filtered::new(Identity::new(), SpansSometimes),
        is_added: false,
        is_on_bare_registry: false,
        is_paired: AtomicBool::new(false),
        filter_questions: AtomicU8::new(0),
        own_registry: AtomicPtr::default(),
        has_hinted: AtomicBool::new(false),
        verdicts: Table::new(),
        began_with_label: Table::new(),
    }
}

/// What [`layer`] returns.
pub struct Layer<S> {
    probes: Probes,
    settings: Settings,
    /// The registry takes the interest of a layer that claims a filter only from a `Filtered`.
    interest: Filtered<Identity, SpansSometimes, S>,
    is_added: bool,
    is_on_bare_registry: bool,
    /// By `and_then`.
    is_paired: AtomicBool,
    /// How often it was asked for its filter: once as it is added, and once for each later layer.
    filter_questions: AtomicU8,
    /// Null unless this is the registry's only layer.
    own_registry: AtomicPtr<Registry>,
    has_hinted: AtomicBool,
    /// For the callsites that a filter judges each time: `MADE` and `REFUSED`, as they occur.
    verdicts: Table<AtomicU8>,
    /// As the only layer, for each callsite with the label's field: whether a span began with a value.
    began_with_label: Table<AtomicBool>,
}

#[derive(Default)]
struct Settings {
    label: Option<&'static str>,
    is_muted: AtomicBool,
}

/// Keeps a layer inside `all_spans` from timing the same spans again, and gives its label.
fn mute_layer_in(subscriber: &dyn Subscriber) -> Option<&'static str> {
    let settings = subscriber.downcast_ref::<Settings>()?;
    settings.is_muted.store(true, Relaxed);
    settings.label
}

const MADE: u8 = 1;
const REFUSED: u8 = 2;

std::thread_local! {
    /// The callsite that filters were last asked about, until its span is made.
    static UNDECIDED: Cell<u64> = const { Cell::new(0) };
}

impl<S> Layer<S> {
    /// Makes a field the label of the spans that have a value for it, at once or by `record`.
    #[must_use]
    pub fn label(mut self, field: &'static str) -> Self {
        self.settings.label = Some(field);
        self
    }

    fn is_muted(&self) -> bool {
        self.settings.is_muted.load(Relaxed)
    }

    fn own_registry(&self) -> Option<&Registry> {
        // SAFETY: both are parts of one subscriber, which a `Dispatch` never moves.
        unsafe { self.own_registry.load(Relaxed).as_ref() }
    }

    fn awaits_label(&self, metadata: &Metadata<'_>) -> bool {
        let flag = |_| self.began_with_label.get(address_of(metadata));
        let began_with_label = self.settings.label.and_then(flag);
        began_with_label.is_some_and(|began| !began.load(Relaxed))
    }

    /// No layer hears of a refusal. It shows when something else comes in place of the span.
    fn note_verdict(&self, made: u64, now_undecided: u64) {
        let callsite = UNDECIDED.with(|undecided| undecided.replace(now_undecided));
        if callsite != 0 {
            self.add_verdict(callsite, if callsite == made { MADE } else { REFUSED });
        }
    }

    #[inline(never)]
    fn add_verdict(&self, callsite: u64, verdict: u8) {
        let verdicts = self.verdicts.get_or_add(callsite);
        let known = verdicts.load(Relaxed);
        if known & verdict == 0 {
            verdicts.fetch_or(verdict, Relaxed);
        }
        // A global filter that was added later is asked first, and its refusals never show.
        let may_miss_refusals = self.filter_questions.load(Relaxed) > 1;
        if (known | verdict == MADE | REFUSED || may_miss_refusals) && probes::is_time_to_tell() {
            probes::tell_of_varying_filter();
        }
    }
}

impl<S> fmt::Debug for Layer<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Layer")
            .field("label", &self.settings.label)
            .finish_non_exhaustive()
    }
}

/// Only its interest is used. A verdict would stay in a thread's bits, where no event follows it.
struct SpansSometimes;

impl<S> Filter<S> for SpansSometimes {
    fn enabled(&self, _: &Metadata<'_>, _: &Context<'_, S>) -> bool {
        true
    }

    fn callsite_enabled(&self, metadata: &'static Metadata<'static>) -> Interest {
        if is_real_span(metadata) {
            Interest::sometimes()
        } else {
            Interest::never()
        }
    }
}

fn is_registry<S: 'static>() -> bool {
    TypeId::of::<S>() == TypeId::of::<Registry>()
}

/// Whether it is a registry with no layers but `None`s, which no reload can replace.
fn is_bare_registry<S: Subscriber>(subscriber: &S) -> bool {
    let count = |text| type_name::<S>().matches(text).count();

    is_registry::<S>()
        || (type_name::<S>().starts_with("tracing_subscriber::layer::")
            && count("Layered<") == count("Layered<core::option::Option<")
            && count("reload::") + count("dyn ") == 0
            && subscriber.max_level_hint() == Some(LevelFilter::OFF)
            && subscriber
                .register_callsite(&sample::SAMPLE.span)
                .is_always())
}

impl<S> tracing_subscriber::Layer<S> for Layer<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    fn on_layer(&mut self, subscriber: &mut S) {
        self.is_added = true;
        self.is_on_bare_registry = crate::__private::HAS_PROBES && is_bare_registry(subscriber);
        if self.is_on_bare_registry {
            self.interest.on_layer(subscriber);
        }
    }

    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        let is_last = self.filter_questions.load(Relaxed) == 1;
        // A `Vec` or a pair may hold other layers beside it.
        let is_single = dispatch.is::<Layered<Self, S>>()
            || dispatch.is::<Layered<Option<Self>, S>>()
            || dispatch.is::<Layered<Box<Self>, S>>();

        if let Some(registry) = dispatch.downcast_ref::<Registry>() {
            if self.is_on_bare_registry && is_last && is_single {
                let registry: *const Registry = registry;
                self.own_registry.store(registry.cast_mut(), Relaxed);
            }
        }
    }

    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if self.own_registry().is_some() {
            probes::note_callsite(metadata);
            self.interest.register_callsite(metadata);
            let has_field = |name| metadata.fields().field(name).is_some();
            if is_real_span(metadata) && self.settings.label.is_some_and(has_field) {
                self.began_with_label.get_or_add(address_of(metadata));
            }
        }
        Interest::always()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        if self.own_registry().is_some() {
            return Some(LevelFilter::TRACE);
        }
        // It is asked again after a filter is reloaded.
        if self.has_hinted.swap(true, Relaxed) && !self.is_muted() {
            probes::tell_of_varying_filter();
        }
        // A pair on the registry gives the hint of its second layer for both.
        let speaks_for_another = self.is_paired.load(Relaxed) && is_registry::<S>();
        (!speaks_for_another).then_some(LevelFilter::OFF)
    }

    #[inline]
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        let is_alone = self.own_registry().is_some();
        if !is_traced() || !is_real_span(metadata) {
            return !is_alone || self.awaits_label(metadata);
        }
        if !is_alone && !self.is_muted() {
            self.note_verdict(0, address_of(metadata));
        }
        true
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, _: Context<'_, S>) {
        if self.own_registry().is_some() {
            probes::tell_of_seeing_all();
            let metadata = attributes.metadata();
            if self.awaits_label(metadata) && probes::has_label(attributes, self.settings.label) {
                let began_with_label = self.began_with_label.get_or_add(address_of(metadata));
                began_with_label.store(true, Relaxed);
            }
        } else {
            self.note_verdict(address_of(attributes.metadata()), 0);
        }
        if !self.is_muted() {
            self.probes.start(attributes, id, self.settings.label);
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, _: Context<'_, S>) {
        self.probes.record(id, values, &self.settings.label);
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        if let Some(registry) = self.own_registry() {
            let stays_current = self.settings.label.is_some()
                && context
                    .metadata(id)
                    .is_some_and(|metadata| self.awaits_label(metadata));
            if !stays_current {
                registry.exit(id);
            }
        }
        self.probes.enter(id);
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        self.probes.exit(id);
    }

    fn on_close(&self, id: Id, _: Context<'_, S>) {
        self.probes.end(&id);
        self.note_verdict(0, 0);
    }

    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        if id == TypeId::of::<Settings>() {
            return Some((&self.settings as *const Settings).cast());
        }
        let is_of_filter = probes::asks_for_own_filter(id);
        if is_of_filter && self.is_added {
            self.filter_questions.fetch_add(1, Relaxed);
        } else if is_of_filter {
            self.is_paired.store(true, Relaxed);
        }
        (is_of_filter || id == TypeId::of::<Self>()).then_some((self as *const Self).cast())
    }
}
