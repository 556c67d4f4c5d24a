//! `work` makes 3 allocations of 308 bytes, and runs 10 times. `--cfg` chooses the allocator.
#![allow(unused)]
use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

struct Own;
static mut ROOM: [u128; 1 << 16] = [0; 1 << 16];
static USED: AtomicUsize = AtomicUsize::new(0);

#[cfg_attr(fallback, inline(never))]
unsafe fn leave_to_system(layout: Layout) -> *mut u8 {
    System.alloc(layout)
}

unsafe impl GlobalAlloc for Own {
    #[cfg_attr(apart, inline(never))]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let start = USED.fetch_add(layout.size() / 16 + 1, Relaxed);
        if cfg!(wrapper) || (cfg!(mixed) && layout.size() > 50) {
            return leave_to_system(layout);
        }
        (&raw mut ROOM).cast::<u128>().add(start).cast()
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

#[cfg(any(own, wrapper, mixed))]
#[global_allocator]
static ALLOCATOR: Own = Own;

// For this, std uses System whatever the global allocator is.
thread_local!(static NAME: String = String::new());

#[inline(never)]
fn work() {
    let _timer = rust_perf_probe::span!(a, work);
    black_box(Box::new(7u64));
    let mut bytes = black_box(vec![0u8; 100]);
    bytes.reserve_exact(100);
    black_box(bytes);
}

fn main() {
    NAME.with(|name| black_box(name).len());
    (0..10).for_each(|_| work());
    println!("done");
}
