//! Spans in a generic function that another crate inlines, and in a C library.

use rust_perf_probe::span;

#[inline]
pub fn generic<T: Copy>(value: T) -> T {
    let _timer = span!(library, generic, std::mem::size_of::<T>());
    value
}

/// Nothing calls this, so the linker may drop it and leave its notes behind.
#[inline(never)]
pub fn unused() {
    rust_perf_probe::probe!(library, unused);
}

#[no_mangle]
pub extern "C" fn library_work(count: i64) {
    for i in 0..count {
        let _timer = span!(library, call, i, label = "from C");
    }
}
