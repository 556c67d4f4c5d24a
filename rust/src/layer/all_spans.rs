//! A subscriber around the program's own, which also makes the spans that this one leaves out.
//!
//! The inner subscriber gets exactly the calls that it would get untraced. `tracing` caches which
//! levels and callsites are wanted, and asks again only when a thread of the program tells it to. So
//! what it is told never depends on the tracer: every level, and "sometimes" for a span that is left
//! out. `enabled` then looks for a tracer, and stands in for the checks that were passed over.

use super::hidden::HiddenIds;
use super::probes::{
    address_of, asks_for_own_filter, is_real_span, is_traced, note_callsite, tell_of_seeing_all,
    verbosity_of, Probes,
};
use super::table::Table;
use crate::__private::HAS_PROBES;
use core::any::TypeId;
use core::cell::Cell;
use core::fmt;
use core::mem::size_of;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::Arc;
use tracing_core::callsite::rebuild_interest_cache;
use tracing_core::field::ValueSet;
use tracing_core::span::{Attributes, Current, Id, Record};
use tracing_core::{Dispatch, Event, Interest, Level, LevelFilter, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, Layered, SubscriberExt};
use tracing_subscriber::util::{SubscriberInitExt, TryInitError};

/// Times every `tracing` span, also those that `subscriber` leaves out, which never learns of them.
///
/// ```
/// use tracing_subscriber::{filter::LevelFilter, layer::SubscriberExt};
///
/// let subscriber = tracing_subscriber::registry().with(LevelFilter::INFO);
/// rust_perf_probe::all_spans(subscriber).init();
/// ```
///
/// Give it the finished subscriber, with all its layers. It takes the place of [`layer`](crate::layer).
///
/// A span that is made only for the tracer is never `Span::current()`, and no other span's parent.
/// But its fields are evaluated, and it is not `is_disabled()`, so its `or_current()` is itself.
pub fn all_spans<S: Subscriber>(subscriber: S) -> AllSpans<S> {
    let probes = Arc::new(Probes::new());
    let label = super::mute_layer_in(&subscriber);
    AllSpans {
        hidden: HiddenIds::new(&subscriber),
        inner: subscriber.with(Ends(Arc::clone(&probes))),
        label,
        probes,
        verbosity: AtomicU8::new(u8::MAX),
        is_refused: Table::new(),
        shows_inner_level: AtomicBool::new(!HAS_PROBES),
    }
}

/// What [`all_spans`] returns.
pub struct AllSpans<S> {
    inner: Layered<Ends, S>,
    probes: Arc<Probes>,
    label: Option<&'static str>,
    hidden: HiddenIds,
    /// That of the inner subscriber's level hint.
    verbosity: AtomicU8,
    /// By a span's callsite: whether the inner subscriber never wants it.
    is_refused: Table<AtomicBool>,
    shows_inner_level: AtomicBool,
}

/// A child's close goes on to close its parent, so only a layer hears of the two in their order.
struct Ends(Arc<Probes>);

impl<S: Subscriber> Layer<S> for Ends {
    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::OFF)
    }

    fn on_close(&self, id: Id, _: Context<'_, S>) {
        self.0.end(&id);
    }

    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        asks_for_own_filter(id).then_some((self as *const Self).cast())
    }
}

/// The inner filter's verdicts on the spans that a thread is about to make. There can be several,
/// since the fields of one may make another, and some are left over from panics.
struct Verdicts {
    count: Cell<usize>,
    /// A callsite, and whether its span is hidden.
    entries: Cell<[(u64, bool); 8]>,
}

std::thread_local! {
    static VERDICTS: Verdicts = const {
        Verdicts {
            count: Cell::new(0),
            entries: Cell::new([(0, false); 8]),
        }
    };
}

impl Verdicts {
    /// A span that is shown needs an entry only to cover those below it.
    #[inline]
    fn push(&self, callsite: u64, is_hidden: bool) {
        let mut count = self.count.get();
        if count == 0 && !is_hidden {
            return;
        }
        let mut entries = self.entries.get();
        if count == entries.len() {
            entries.rotate_left(1);
            count -= 1;
        }
        entries[count] = (callsite, is_hidden);
        self.entries.set(entries);
        self.count.set(count + 1);
    }

    #[inline]
    fn pop_is_hidden(&self, callsite: u64) -> bool {
        if self.count.get() == 0 {
            return false;
        }
        let entries = &self.entries.get()[..self.count.get()];
        let Some(at) = entries.iter().rposition(|entry| entry.0 == callsite) else {
            return false;
        };
        self.count.set(at);
        entries[at].1
    }
}

/// `Event` has no way to change its parent, or to get at its values. A sample shows where they are.
fn values_of<'a>(event: &Event<'a>) -> Option<&'a ValueSet<'a>> {
    let word = |event: *const Event<'_>, index| {
        // SAFETY: an event with a parent is two references, a tag and an id, with no padding.
        unsafe { event.cast::<*const ValueSet<'a>>().add(index).read() }
    };
    if size_of::<Event<'_>>() != 4 * size_of::<usize>() {
        return None;
    }
    let values = event.metadata().fields().value_set(&[]);
    let sample = Event::new_child_of(Id::from_u64(1), event.metadata(), &values);
    let index = (0..4).find(|&index| core::ptr::eq(word(&sample, index), &values))?;
    // SAFETY: that word is the event's own reference.
    Some(unsafe { &*word(event, index) })
}

impl<S: Subscriber> AllSpans<S> {
    /// Makes a field the label of the spans that have a value for it, at once or by `record`.
    #[must_use]
    pub fn label(mut self, field: &'static str) -> Self {
        self.label = Some(field);
        self
    }

    /// As `SubscriberInitExt::try_init`. The level of the `log` crate becomes the inner subscriber's.
    pub fn try_init(self) -> Result<(), TryInitError>
    where
        S: Send + Sync,
    {
        self.shows_inner_level.store(true, Relaxed);
        let dispatch = Dispatch::new(self);
        let result = dispatch.clone().try_init();
        if let Some(this) = dispatch.downcast_ref::<Self>().filter(|_| HAS_PROBES) {
            this.shows_inner_level.store(false, Relaxed);
            rebuild_interest_cache();
        }
        result
    }

    /// As [`try_init`](Self::try_init), but panics if there is a global subscriber or logger already.
    pub fn init(self)
    where
        S: Send + Sync,
    {
        self.try_init()
            .expect("failed to set global default subscriber");
    }

    fn is_too_verbose(&self, metadata: &Metadata<'_>) -> bool {
        verbosity_of(*metadata.level()) > self.verbosity.load(Relaxed)
    }

    /// Whether `tracing` would leave it out without asking, if the inner subscriber were its own.
    fn is_never_wanted(&self, metadata: &Metadata<'_>) -> bool {
        let is_refused = || self.is_refused.get(address_of(metadata));
        self.is_too_verbose(metadata)
            || (metadata.is_span() && is_refused().is_some_and(|flag| flag.load(Relaxed)))
    }

    /// Untraced, a hidden parent would be a disabled span, whose children are roots.
    fn has_hidden_parent(&self, parent: Option<&Id>) -> bool {
        parent.is_some_and(|parent| self.hidden.contains(parent))
    }

    fn as_untraced<T>(&self, event: &Event<'_>, pass_on: impl FnOnce(&Event<'_>) -> T) -> T {
        let is_root = self.has_hidden_parent(event.parent());
        match is_root.then(|| values_of(event)).flatten() {
            Some(values) => pass_on(&Event::new_child_of(None, event.metadata(), values)),
            None => pass_on(event),
        }
    }

    #[inline(never)]
    fn ask_inner(&self, metadata: &Metadata<'_>) -> bool {
        if self.is_never_wanted(metadata) {
            return is_traced() && is_real_span(metadata);
        }
        let is_shown = self.inner.enabled(metadata);
        if !is_real_span(metadata) {
            return is_shown;
        }
        let is_hidden = !is_shown && is_traced();
        if is_shown || is_hidden {
            VERDICTS.with(|verdicts| verdicts.push(address_of(metadata), is_hidden));
        }
        is_shown || is_hidden
    }
}

impl<S> fmt::Debug for AllSpans<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("AllSpans")
            .field("label", &self.label)
            .finish_non_exhaustive()
    }
}

impl<S: Subscriber> Subscriber for AllSpans<S> {
    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        self.inner.on_register_dispatch(dispatch);
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        let hint = self.inner.max_level_hint();
        let level = hint.map_or(Some(Level::TRACE), LevelFilter::into_level);
        self.verbosity.store(level.map_or(0, verbosity_of), Relaxed);
        hint.filter(|_| self.shows_inner_level.load(Relaxed))
    }

    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        note_callsite(metadata);
        let interest = if self.is_too_verbose(metadata) {
            Interest::never()
        } else {
            self.inner.register_callsite(metadata)
        };
        if !HAS_PROBES || !is_real_span(metadata) {
            return interest;
        }
        let is_refused = self.is_refused.get_or_add(address_of(metadata));
        is_refused.store(interest.is_never(), Relaxed);
        if interest.is_never() {
            Interest::sometimes()
        } else {
            interest
        }
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        (is_traced() || !self.is_too_verbose(metadata)) && self.ask_inner(metadata)
    }

    fn new_span(&self, attributes: &Attributes<'_>) -> Id {
        let metadata = attributes.metadata();
        let is_hidden = VERDICTS.with(|verdicts| verdicts.pop_is_hidden(address_of(metadata)))
            || (HAS_PROBES && self.is_never_wanted(metadata));
        let id = if is_hidden {
            self.hidden.open(&self.inner)
        } else if self.has_hidden_parent(attributes.parent()) {
            let root = Attributes::new_root(metadata, attributes.values());
            self.inner.new_span(&root)
        } else {
            self.inner.new_span(attributes)
        };
        tell_of_seeing_all();
        self.probes.start(attributes, &id, self.label);
        id
    }

    fn record(&self, id: &Id, values: &Record<'_>) {
        if !self.hidden.contains(id) {
            self.inner.record(id, values);
        }
        self.probes.record(id, values, &self.label);
    }

    fn record_follows_from(&self, id: &Id, follows: &Id) {
        if !self.hidden.contains(id) && !self.hidden.contains(follows) {
            self.inner.record_follows_from(id, follows);
        }
    }

    fn event_enabled(&self, event: &Event<'_>) -> bool {
        self.as_untraced(event, |event| self.inner.event_enabled(event))
    }

    fn event(&self, event: &Event<'_>) {
        self.as_untraced(event, |event| self.inner.event(event));
    }

    fn enter(&self, id: &Id) {
        if !self.hidden.contains(id) {
            self.inner.enter(id);
        }
        self.probes.enter(id);
    }

    fn exit(&self, id: &Id) {
        self.probes.exit(id);
        if !self.hidden.contains(id) {
            self.inner.exit(id);
        }
    }

    fn clone_span(&self, id: &Id) -> Id {
        let Some(handles) = self.hidden.handles(id) else {
            return self.inner.clone_span(id);
        };
        handles.fetch_add(1, Relaxed);
        id.clone()
    }

    fn try_close(&self, id: Id) -> bool {
        let Some(handles) = self.hidden.handles(&id) else {
            return self.inner.try_close(id);
        };
        let is_last = handles.fetch_sub(1, AcqRel) == 1;
        if is_last {
            self.probes.end(&id);
            self.hidden.release(id);
        }
        is_last
    }

    fn current_span(&self) -> Current {
        self.inner.current_span()
    }

    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        if id == TypeId::of::<Self>() {
            return Some((self as *const Self).cast());
        }
        // SAFETY: the pointer is that subscriber's own answer, and it lives as long as this one.
        unsafe { self.inner.downcast_raw(id) }
    }
}
