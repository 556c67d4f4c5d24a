//! The source of probes-rust-*. Each was built with `-C opt-level=s -C panic=abort -C lto
//! -C strip=symbols`, and the crate that came with version 0.1.0 or 0.2.0. With no `std` it stays small.
#![no_std]
#![no_main]

use rust_perf_probe::{measure, probe, probe_lazy};

#[link(name = "c")]
extern "C" {
    fn printf(format: *const u8, ...) -> i32;
}

#[measure(provider = sample, name = lookup, label = table)]
fn look_up(table: &str, evaluated: &mut i32) {
    probe_lazy!(sample, tick, {
        *evaluated += 1;
        *evaluated
    });
}

#[no_mangle]
extern "C" fn main() -> i32 {
    let mut evaluated = 0;
    for id in 0..5 {
        probe!(sample, round__start, id);
        look_up(if id < 2 { "users" } else { "orders" }, &mut evaluated);
        probe!(sample, round__end);
    }
    // SAFETY: the format ends with a NUL, and takes one int.
    i32::from(unsafe { printf(b"evaluated %d\n\0".as_ptr(), evaluated) } < 0)
}

#[panic_handler]
fn on_panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
