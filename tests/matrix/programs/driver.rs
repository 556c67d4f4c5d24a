//! What the Rust programs share. driver.h describes it.

use rust_perf_probe::probe;
use std::hint::black_box;
use std::io::Read;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

static SPINS: AtomicU64 = AtomicU64::new(0);
static IS_FAILING: AtomicBool = AtomicBool::new(false);

/// Called back from deep in the library. A round that fails panics from here.
#[inline(never)]
pub fn checkpoint() {
    if IS_FAILING.load(Relaxed) {
        std::panic::resume_unwind(Box::new(()));
    }
    let mut left = SPINS.load(Relaxed);
    probe!(matrix, checkpoint__start);
    while left > 0 {
        left = black_box(left - 1);
    }
    probe!(matrix, checkpoint__end);
}

#[inline(never)]
fn one_round(fails: bool) -> u64 {
    probe!(matrix, round__start);
    let mut result = crate::workload();
    if fails && cfg!(panic = "unwind") {
        IS_FAILING.store(true, Relaxed);
        result += std::panic::catch_unwind(crate::workload).unwrap_or(1);
        IS_FAILING.store(false, Relaxed);
    }
    probe!(matrix, round__end);
    result
}

pub fn run() -> ExitCode {
    let numbers: Vec<u64> = std::env::args().skip(1).flat_map(|a| a.parse()).collect();
    let [rounds, spins, fails] = numbers[..] else {
        return ExitCode::from(2);
    };
    SPINS.store(spins, Relaxed);
    println!("ready");
    if std::io::stdin().read(&mut [0]).is_err() {
        return ExitCode::FAILURE;
    }
    let mut checksum = 0u64;
    for _ in 0..rounds {
        checksum = checksum
            .wrapping_mul(31)
            .wrapping_add(one_round(fails == 1));
    }
    println!("{checksum:016x}");
    ExitCode::from(7)
}

#[cfg(feature = "own-allocator")]
mod arena {
    use std::alloc::{GlobalAlloc, Layout};
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    const SIZE_BYTES: usize = 1 << 29;
    const ALIGNMENT: usize = 64;

    #[repr(align(64))]
    struct Room([u8; SIZE_BYTES]);

    static mut ROOM: Room = Room([0; SIZE_BYTES]);

    /// Never calls malloc, and never frees.
    struct Arena(AtomicUsize);

    #[global_allocator]
    static ARENA: Arena = Arena(AtomicUsize::new(0));

    // SAFETY: each block is a new and aligned part of ROOM.
    unsafe impl GlobalAlloc for Arena {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            let size = layout.size().next_multiple_of(ALIGNMENT);
            let start = self.0.fetch_add(size, Relaxed);
            if layout.align() > ALIGNMENT || start + size > SIZE_BYTES {
                return std::ptr::null_mut();
            }
            (&raw mut ROOM.0).cast::<u8>().add(start)
        }

        unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
    }
}
