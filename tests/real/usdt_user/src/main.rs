//! Makes 30 orders of three kinds, with the probes of the `usdt` crate.
#![allow(non_snake_case, clippy::cast_lossless)]

#[usdt::provider]
mod shop {
    fn order__start(id: u64, kind: &str) {}
    fn order__done(id: u64) {}
}

fn main() {
    usdt::register_probes().unwrap();
    for (id, kind) in (0..30).zip(["tea", "cake", "jam"].iter().cycle()) {
        shop::order__start!(|| (id, kind));
        shop::order__done!(|| id);
    }
    println!("served");
}
