//! Usage: parser-bench ROUNDS
//! Real Rust code to trace and profile: pulldown-cmark turns a page of the manual into HTML.

use pulldown_cmark::{html, Options, Parser};

const PAGE: &str = include_str!("../../../docs/probes.md");

#[inline(never)]
fn show(length: usize) {
    println!("{length}");
}

fn main() {
    let rounds = std::env::args().nth(1).and_then(|word| word.parse().ok());
    let mut length = 0;
    for _ in 0..rounds.unwrap_or(1) {
        let mut page = String::new();
        html::push_html(&mut page, Parser::new_ext(PAGE, Options::all()));
        length += page.len();
    }
    show(length);
}
