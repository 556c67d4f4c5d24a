//! A service with three planted faults, which docs/walk-through.md finds. Its only probe is the span
//! around a request.
//!
//! Usage: shop [REQUESTS_OF_EACH_WORKER]

use rust_perf_probe::span;
use std::hint::black_box;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

static STOCK: Mutex<u64> = Mutex::new(1_000_000);

#[inline(never)]
fn refresh_rates() -> u64 {
    thread::sleep(Duration::from_millis(30));
    black_box(7)
}

#[inline(never)]
fn price(id: u64) -> u64 {
    let rate = if id % 250 == 100 { refresh_rates() } else { 7 };
    (0..50_000).fold(rate, |sum, step| black_box(sum ^ step)) % 1000
}

#[inline(never)]
fn reserve(count: u64) -> u64 {
    let mut stock = STOCK.lock().unwrap();
    *stock -= count;
    *stock
}

#[inline(never)]
fn take_inventory() {
    let _stock = STOCK.lock().unwrap();
    thread::sleep(Duration::from_millis(20));
}

#[inline(never)]
fn serialize(items: u64, price: u64) -> String {
    let mut json = String::new();
    for item in 0..items {
        json = format!("{json}{{\"item\":{item},\"price\":{price}}},");
    }
    json
}

#[inline(never)]
fn handle(id: u64) -> usize {
    let _timer = span!(shop, request, id);
    let items = if id % 250 == 200 { 6000 } else { 4 };
    let price = price(id);
    black_box(reserve(1));
    serialize(items, price).len()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let requests: u64 = std::env::args()
        .nth(1)
        .map_or(Ok(2000), |text| text.parse())?;
    let serve = move || -> usize {
        (0..requests)
            .map(|id| {
                thread::sleep(Duration::from_micros(300));
                handle(id)
            })
            .sum()
    };
    let workers = [thread::spawn(serve), thread::spawn(serve)];
    while !workers.iter().all(|worker| worker.is_finished()) {
        take_inventory();
        thread::sleep(Duration::from_millis(150));
    }
    let sent: usize = workers.map(|worker| worker.join().unwrap()).iter().sum();
    println!("sent {sent} bytes");
    Ok(())
}
