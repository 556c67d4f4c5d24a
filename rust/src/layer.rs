//! The `tracing` layer.

use core::any::{type_name, TypeId};
use core::fmt::{self, Write};
use core::mem::size_of;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::time::Duration;
use tracing_core::callsite::{rebuild_interest_cache, DefaultCallsite};
use tracing_core::field::{Field, FieldSet, Visit};
use tracing_core::span::{Attributes, Id};
use tracing_core::{
    identify_callsite, Event, Interest, Kind, Level, LevelFilter, Metadata, Subscriber,
};
use tracing_subscriber::filter::Filtered;
use tracing_subscriber::layer::{Context, Filter, Layer as _};
use tracing_subscriber::registry::LookupSpan;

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
/// It enables nothing until a tracer comes, and then spans of every level. Filter your other layers
/// with `with_filter`: a global filter hides spans from this one too.
///
/// The first call starts a thread, which looks for a tracer 20 times a second.
pub fn layer<S>() -> Layer<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    static WATCHER: std::sync::Once = std::sync::Once::new();

    if crate::__private::HAS_PROBES {
        WATCHER.call_once(start_watcher);
    }
    Layer {
        starts: Starts { label: None }.with_filter(WhileTraced),
        // That one panics at a filter of a layer's own. It has a global one, which must do.
        has_filter: !type_name::<S>().contains("tracing_subscriber::fmt::Subscriber"),
    }
}

/// What [`layer`] returns.
#[derive(Debug)]
pub struct Layer<S> {
    starts: Filtered<Starts, WhileTraced, S>,
    has_filter: bool,
}

impl<S> Layer<S> {
    /// Makes a field the label of the spans that are created with a value for it.
    #[must_use]
    pub fn label(mut self, field: &'static str) -> Self {
        self.starts.inner_mut().label = Some(field);
        self
    }
}

/// What `tracing` was last told. It keeps each callsite's interest until it is told to ask again.
static IS_ENABLED: AtomicBool = AtomicBool::new(false);

fn is_traced() -> bool {
    __is_traced!(rust_perf_layer, span, "__start")
}

fn start_watcher() {
    core::hint::black_box(&SAMPLE);
    IS_ENABLED.store(is_traced(), Relaxed);
    // Without the thread, only a tracer that was there from the start is served.
    let _ = std::thread::Builder::new()
        .name("rust_perf".into())
        .spawn(|| loop {
            std::thread::sleep(Duration::from_millis(50));
            let is_traced = is_traced();
            if IS_ENABLED.swap(is_traced, Relaxed) != is_traced {
                rebuild_interest_cache();
            }
        });
}

/// It shows the tracer how this compiler lays out a `Metadata`, so that it can find all the others.
#[repr(C)]
struct Sample {
    mark: [u8; 16],
    size: usize,
    span: Metadata<'static>,
    event: Metadata<'static>,
}

static SAMPLE_CALLSITE: DefaultCallsite = DefaultCallsite::new(&SAMPLE.span);
static SAMPLE: Sample = {
    const fn of_kind(kind: Kind, fields: FieldSet) -> Metadata<'static> {
        Metadata::new(
            "sample name",
            "",
            Level::TRACE,
            None,
            None,
            Some("sample module"),
            fields,
            kind,
        )
    }
    Sample {
        mark: *b"rust_perf sample",
        size: size_of::<Metadata<'static>>(),
        span: of_kind(
            Kind::SPAN,
            FieldSet::new(NO_FIELDS, identify_callsite!(&SAMPLE_CALLSITE)),
        ),
        event: of_kind(
            Kind::EVENT,
            FieldSet::new(NO_FIELDS, identify_callsite!(&SAMPLE_CALLSITE)),
        ),
    }
};
const NO_FIELDS: &[&str] = &[];

#[derive(Debug)]
struct WhileTraced;

fn is_wanted(metadata: &Metadata<'_>) -> bool {
    metadata.is_span() && IS_ENABLED.load(Relaxed)
}

impl<S> Filter<S> for WhileTraced {
    fn enabled(&self, metadata: &Metadata<'_>, _: &Context<'_, S>) -> bool {
        is_wanted(metadata)
    }

    // Never `sometimes`: the registry would then create each span, whatever the filters say.
    fn callsite_enabled(&self, metadata: &'static Metadata<'static>) -> Interest {
        if is_wanted(metadata) {
            Interest::always()
        } else {
            Interest::never()
        }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(if IS_ENABLED.load(Relaxed) {
            LevelFilter::TRACE
        } else {
            LevelFilter::OFF
        })
    }
}

fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 29)
}

/// The tracer computes the same.
fn name_hash(name: &str) -> u64 {
    let little_endian = |bytes: &[u8]| {
        bytes
            .iter()
            .rfold(0, |word, &byte| word << 8 | u64::from(byte))
    };
    let words = name.as_bytes().chunks_exact(8);
    let last = little_endian(words.remainder());
    let hash = words.fold(name.len() as u64, |hash, word| {
        mix(hash, little_endian(word))
    });
    mix(mix(hash, last), 0)
}

/// One byte more than the tracer reads, so that it can tell a label that was cut.
struct Label {
    field: &'static str,
    is_set: bool,
    length: usize,
    bytes: [u8; 129],
}

impl Write for Label {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let count = text.len().min(self.bytes.len() - self.length);
        self.bytes[self.length..][..count].copy_from_slice(&text.as_bytes()[..count]);
        self.length += count;
        Ok(())
    }
}

impl Visit for Label {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if field.name() == self.field {
            self.is_set = write!(self, "{value:?}").is_ok();
        }
    }
}

#[derive(Debug)]
struct Starts {
    label: Option<&'static str>,
}

impl Starts {
    /// The registry's ids have a slot at the bottom, a thread in the middle, and only a count of the
    /// slot's uses at the top. As in a guard's key, the low byte tells the tracer where to keep the
    /// span: eight slots of one thread go together.
    fn key(&self, id: &Id) -> u64 {
        let id = id.into_u64();
        let home = (mix(0, id >> 32 & 0x7_ffff) >> 56) + (id >> 3);
        (id ^ self as *const Self as u64) << 8 | home & 0xff
    }

    fn fire(&self, metadata: &Metadata<'_>, id: &Id, label: Option<&[u8]>) {
        let module = metadata.module_path().unwrap_or("");
        __site!(rust_perf_layer, span, "__start", "pnmlhk",
            "8" label.map_or(core::ptr::null(), <[u8]>::as_ptr), "8" label.map_or(0, <[u8]>::len),
            "8" module.as_ptr(), "8" module.len(), "8" name_hash(metadata.name()), "8" self.key(id));
    }
}

impl<S: Subscriber> tracing_subscriber::Layer<S> for Starts {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, _: Context<'_, S>) {
        let Some(field) = self.label.filter(|_| is_traced()) else {
            return self.fire(attributes.metadata(), id, None);
        };
        let mut label = Label {
            field,
            is_set: false,
            length: 0,
            bytes: [0; 129],
        };
        attributes.record(&mut label);
        self.fire(
            attributes.metadata(),
            id,
            label.is_set.then(|| &label.bytes[..label.length]),
        );
    }
}

/// Only starts go through the filter, which would look each span up. The tracer ignores the enters,
/// exits and ends of those that it has not seen start.
impl<S> tracing_subscriber::Layer<S> for Layer<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    fn on_layer(&mut self, subscriber: &mut S) {
        if self.has_filter {
            self.starts.on_layer(subscriber);
        }
    }

    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if self.has_filter {
            self.starts.register_callsite(metadata)
        } else {
            Interest::always()
        }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        self.starts.max_level_hint()
    }

    fn enabled(&self, metadata: &Metadata<'_>, context: Context<'_, S>) -> bool {
        !self.has_filter || self.starts.enabled(metadata, context)
    }

    fn event_enabled(&self, event: &Event<'_>, context: Context<'_, S>) -> bool {
        !self.has_filter || self.starts.event_enabled(event, context)
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        if self.has_filter {
            self.starts.on_event(event, context);
        }
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if self.has_filter {
            self.starts.on_new_span(attributes, id, context);
        } else {
            self.starts.inner().on_new_span(attributes, id, context);
        }
    }

    fn on_enter(&self, id: &Id, _: Context<'_, S>) {
        __site!(rust_perf_layer, span, "__poll", "q", "8" self.starts.inner().key(id));
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        __site!(rust_perf_layer, span, "__polled", "q", "8" self.starts.inner().key(id));
    }

    fn on_close(&self, id: Id, _: Context<'_, S>) {
        __site!(rust_perf_layer, span, "__end", "k", "8" self.starts.inner().key(&id));
    }

    // By this the subscriber learns that the layer has a filter of its own.
    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        if id == TypeId::of::<Self>() {
            Some((self as *const Self).cast())
        } else if self.has_filter {
            // SAFETY: the pointer is that layer's own answer, and it lives as long as this one.
            unsafe { self.starts.downcast_raw(id) }
        } else {
            None
        }
    }
}
