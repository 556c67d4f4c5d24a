//! The probes of `tracing` spans.

use super::sample::SAMPLE;
use core::any::TypeId;
use core::cell::Cell;
use core::fmt::{self, Write};
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};
use tracing_core::field::{Field, Visit};
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Level, LevelFilter, Metadata};
use tracing_subscriber::filter::Filtered;
use tracing_subscriber::layer::Layer;
use tracing_subscriber::Registry;

#[inline]
pub fn is_traced() -> bool {
    __is_traced!(rust_perf_layer, span, "__start")
}

/// `span_enabled!` asks with the metadata of a span that is never made. Only its name tells.
#[inline]
pub fn is_real_span(metadata: &Metadata<'_>) -> bool {
    let is_in_its_file = |place: &str| metadata.file().is_some_and(|file| place.starts_with(file));
    metadata.is_span()
        && !metadata
            .name()
            .strip_prefix("enabled ")
            .is_some_and(is_in_its_file)
}

/// What a callsite is known by.
#[inline]
pub fn address_of(metadata: &Metadata<'_>) -> u64 {
    metadata as *const Metadata<'_> as u64
}

/// True at a thread's first call, and now and then after it, for a tracer that comes later.
#[inline]
pub fn is_time_to_tell() -> bool {
    std::thread_local!(static CALLS: Cell<u8> = const { Cell::new(0) });
    CALLS.with(|calls| calls.replace(calls.get().wrapping_add(1)) % 64 == 0)
}

// To the tracer the reports below are ends with no start, which it only counts.

/// Tells the tracer that a span which it never sees has not run.
#[inline]
pub fn tell_of_seeing_all() {
    if __is_traced!(rust_perf_layer, sees_all, "") && is_time_to_tell() {
        __site!(rust_perf_layer, sees_all, "", "k", "8" 0u64);
        tell_of_level();
    }
}

#[inline]
pub fn verbosity_of(level: Level) -> u8 {
    match level {
        Level::ERROR => 1,
        Level::WARN => 2,
        Level::INFO => 3,
        Level::DEBUG => 4,
        Level::TRACE => 5,
    }
}

/// That of the most verbose callsite that has run.
static VERBOSITY: AtomicU8 = AtomicU8::new(0);

/// The `max_level_*` features of `tracing` compile levels out. Only a callsite that runs shows that
/// its level is not one of them.
pub fn note_callsite(metadata: &Metadata<'_>) {
    let verbosity = verbosity_of(*metadata.level());
    if !core::ptr::eq(metadata, &SAMPLE.span) && VERBOSITY.fetch_max(verbosity, Relaxed) < verbosity
    {
        tell_of_level();
    }
}

#[cold]
#[inline(never)]
fn tell_of_level() {
    match VERBOSITY.load(Relaxed) {
        2 => __site!(rust_perf_layer, has_warn, "", "k", "8" 0u64),
        3 => __site!(rust_perf_layer, has_info, "", "k", "8" 0u64),
        4 => __site!(rust_perf_layer, has_debug, "", "k", "8" 0u64),
        5 => __site!(rust_perf_layer, has_trace, "", "k", "8" 0u64),
        _ => {}
    }
}

/// Tells the tracer that a span which it sees may be left out at other times.
#[inline]
pub fn tell_of_varying_filter() {
    __site!(rust_perf_layer, filter_varies, "", "k", "8" 0u64);
}

/// Whether a subscriber is asking if a layer has a filter of its own. The type that it asks for is
/// private, but any `Filtered` knows it.
///
/// A layer with no filter is taken to want every span. One that claims a filter, and never gives a
/// verdict, leaves that to the others.
pub fn asks_for_own_filter(id: TypeId) -> bool {
    struct Private;
    impl Layer<Registry> for Private {}

    let filtered = Filtered::<_, _, Registry>::new(Private, LevelFilter::OFF);
    // SAFETY: the pointer is not used.
    id != TypeId::of::<LevelFilter>() && unsafe { filtered.downcast_raw(id) }.is_some()
}

#[inline]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 29)
}

/// Up to eight bytes as a little-endian number, in loads that overlap and so need no loop.
#[inline]
fn word_of(bytes: &[u8]) -> u64 {
    let byte = |at: usize| u64::from(bytes[at]) << (8 * at);
    let half = |at: usize| {
        let four = [bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]];
        u64::from(u32::from_le_bytes(four)) << (8 * at)
    };
    match bytes.len() {
        0 => 0,
        length @ 1..=3 => byte(0) | byte(length / 2) | byte(length - 1),
        length => half(0) | half(length - 4),
    }
}

/// The tracer computes the same.
#[inline]
fn name_hash(name: &str) -> u64 {
    let (mut hash, mut rest) = (name.len() as u64, name.as_bytes());
    while rest.len() >= 8 {
        hash = mix(hash, word_of(&rest[..8]));
        rest = &rest[8..];
    }
    mix(mix(hash, word_of(rest)), 0)
}

/// One byte more than the tracer reads, so that it can tell a label that was cut.
struct Label {
    field: &'static str,
    is_set: bool,
    length: usize,
    bytes: [u8; 129],
}

impl Label {
    #[inline]
    fn of(field: &'static str) -> Self {
        Label {
            field,
            is_set: false,
            length: 0,
            bytes: [0; 129],
        }
    }

    #[inline]
    fn text(&self) -> Option<&[u8]> {
        self.is_set.then(|| &self.bytes[..self.length])
    }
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

pub fn has_label(attributes: &Attributes<'_>, field: Option<&'static str>) -> bool {
    field.map(Label::of).is_some_and(|mut label| {
        attributes.record(&mut label);
        label.is_set
    })
}

/// Those of one subscriber. Its address tells that one's spans from another's, so it has a size.
pub struct Probes {
    _size: u8,
}

impl Probes {
    pub fn new() -> Self {
        if crate::__private::HAS_PROBES {
            core::hint::black_box(&SAMPLE);
        }
        Probes { _size: 0 }
    }

    /// The registry's ids have a slot at the bottom, a thread in the middle, and only a count of the
    /// slot's uses at the top. As in a guard's key, the low byte tells the tracer where to keep the
    /// span: eight slots of one thread go together.
    #[inline]
    fn key(&self, id: &Id) -> u64 {
        let id = id.into_u64();
        let home = (mix(0, id >> 32 & 0x7_ffff) >> 56) + (id >> 3);
        (id ^ self as *const Self as u64) << 8 | home & 0xff
    }

    #[inline]
    fn fire(&self, metadata: &Metadata<'_>, id: &Id, label: Option<&[u8]>) {
        let module = metadata.module_path().unwrap_or("");
        __site!(rust_perf_layer, span, "__start", "pnmlhk",
            "8" label.map_or(core::ptr::null(), <[u8]>::as_ptr), "8" label.map_or(0, <[u8]>::len),
            "8" module.as_ptr(), "8" module.len(), "8" name_hash(metadata.name()), "8" self.key(id));
    }

    #[inline]
    pub fn start(&self, attributes: &Attributes<'_>, id: &Id, label_field: Option<&'static str>) {
        if !is_traced() {
            return;
        }
        match label_field {
            None => self.fire(attributes.metadata(), id, None),
            Some(field) => self.fire_labelled(attributes, id, field),
        }
    }

    #[inline]
    fn fire_labelled(&self, attributes: &Attributes<'_>, id: &Id, field: &'static str) {
        let mut label = Label::of(field);
        attributes.record(&mut label);
        self.fire(attributes.metadata(), id, label.text());
    }

    /// Only a tracer that splits or filters by label watches this probe.
    #[inline]
    pub fn record(&self, id: &Id, values: &Record<'_>, label_field: &Option<&'static str>) {
        if __is_traced!(rust_perf_layer, span, "__label") {
            self.fire_late_label(id, values, label_field);
        }
    }

    #[cold]
    #[inline(never)]
    fn fire_late_label(&self, id: &Id, values: &Record<'_>, field: &Option<&'static str>) {
        let Some(mut label) = field.map(Label::of) else {
            return;
        };
        values.record(&mut label);
        if let Some(text) = label.text() {
            __site!(rust_perf_layer, span, "__label", "pnk",
                "8" text.as_ptr(), "8" text.len(), "8" self.key(id));
        }
    }

    // The tracer ignores the enters, exits and ends of spans that it has not seen start.

    #[inline]
    pub fn enter(&self, id: &Id) {
        __site!(rust_perf_layer, span, "__poll", "q", "8" self.key(id));
    }

    #[inline]
    pub fn exit(&self, id: &Id) {
        __site!(rust_perf_layer, span, "__polled", "q", "8" self.key(id));
    }

    #[inline]
    pub fn end(&self, id: &Id) {
        __site!(rust_perf_layer, span, "__end", "k", "8" self.key(id));
    }
}
