//! The ids of hidden spans: those that are made only because they are traced.
//!
//! `Span::with_subscriber` hands any span's id to code that expects it in the registry, and
//! tracing-opentelemetry panics if it is not. So each id is that of a blank entry there, which has no
//! parent, is never entered, and of which no layer is told. Only a layer's close can free an entry,
//! so they are kept and used again.

use super::probes::mix;
use super::sample::SAMPLE;
use super::table::Table;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::boxed::Box;
use std::sync::Mutex;
use std::vec::Vec;
use tracing_core::span::{Attributes, Id};
use tracing_core::Subscriber;
use tracing_subscriber::Registry;

const SHARDS: usize = 16;
/// These are taken at the start, so that other spans get the same ids whether traced or not.
const RESERVED_IN_SHARD: usize = 16;

/// Free ids. Nobody waits for the lock: in the child of a `fork` it may never be released.
#[repr(align(64))]
struct Shard(Mutex<Vec<Id>>);

pub struct HiddenIds {
    /// How many `Span`s have each id.
    handles: Table<AtomicUsize>,
    shards: Box<[Shard; SHARDS]>,
}

fn new_id(subscriber: &dyn Subscriber) -> Id {
    static WITHOUT_REGISTRY: AtomicU64 = AtomicU64::new(0xfe7f << 48);

    match subscriber.downcast_ref::<Registry>() {
        Some(registry) => registry.new_span(&Attributes::new_root(
            &SAMPLE.span,
            &SAMPLE.span.fields().value_set(&[]),
        )),
        None => Id::from_u64(WITHOUT_REGISTRY.fetch_add(1, Ordering::Relaxed)),
    }
}

impl HiddenIds {
    pub fn new(subscriber: &dyn Subscriber) -> Self {
        let count = RESERVED_IN_SHARD * usize::from(crate::__private::HAS_PROBES);
        let shard = |_| Shard(Mutex::new((0..count).map(|_| new_id(subscriber)).collect()));
        HiddenIds {
            handles: Table::new(),
            shards: Box::new(core::array::from_fn(shard)),
        }
    }

    /// Each shard, beginning with this thread's.
    #[inline]
    fn shards(&self) -> impl Iterator<Item = &Mutex<Vec<Id>>> {
        std::thread_local!(static MARK: u8 = const { 0 });

        let first = MARK.with(|mark| mix(0, mark as *const u8 as u64) >> 56) as usize;
        (first..first + SHARDS).map(|index| &self.shards[index % SHARDS].0)
    }

    #[inline]
    pub fn open(&self, subscriber: &dyn Subscriber) -> Id {
        let free = self.shards().find_map(|free| free.try_lock().ok()?.pop());
        let id = free.unwrap_or_else(|| new_id(subscriber));
        let handles = self.handles.get_or_add(id.into_u64());
        handles.store(1, Ordering::Relaxed);
        id
    }

    /// The count of a hidden span's handles, or `None` for any other span.
    #[inline]
    pub fn handles(&self, id: &Id) -> Option<&AtomicUsize> {
        self.handles.get(id.into_u64())
    }

    #[inline]
    pub fn contains(&self, id: &Id) -> bool {
        self.handles(id).is_some()
    }

    #[inline]
    pub fn release(&self, id: Id) {
        if let Some(mut free) = self.shards().find_map(|free| free.try_lock().ok()) {
            free.push(id);
        }
    }
}
