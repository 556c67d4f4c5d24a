//! Another binary, so that Cargo has a choice.

fn main() {
    println!("second {:?}", std::env::args().skip(1).collect::<Vec<_>>());
}
