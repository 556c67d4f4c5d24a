//! regex-lite compiles a pattern, and replaces its matches.

mod driver;

use regex_lite::{Captures, Regex};

fn workload() -> u64 {
    // It has no named groups, which would go into a hash table with a random seed.
    let pattern = Regex::new(r"(?i)\b([a-z]+)@(\w{2,4}|x+)\.org").expect("a valid pattern");
    let text = pattern.replace_all("to Ann@ab.org, bo@xx.org", |parts: &Captures| {
        if &parts[1] == "bo" {
            driver::checkpoint();
        }
        format!("{} at {}", &parts[1], &parts[2])
    });
    text.bytes().map(u64::from).sum()
}

fn main() -> std::process::ExitCode {
    driver::run()
}
