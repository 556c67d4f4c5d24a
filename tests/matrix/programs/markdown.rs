//! pulldown-cmark turns Markdown into HTML.

mod driver;

use pulldown_cmark::{html, Event, Options, Parser};

// It has no reference links, which would go into a hash table with a random seed.
const TEXT: &str = "# Title\n\nSome *light* and **heavy** text, `code` &amp; <b>tags</b>.\n\n\
    > - one\n> - ~~two~~\n\n| a | b |\n|---|--:|\n| 1 | 2 |\n\n---\n\n```c\nint x;\n```\n";

fn workload() -> u64 {
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH;
    let events = Parser::new_ext(TEXT, options).inspect(|event| {
        if matches!(event, Event::Rule) {
            driver::checkpoint();
        }
    });
    let mut page = String::new();
    html::push_html(&mut page, events);
    page.bytes().map(u64::from).sum()
}

fn main() -> std::process::ExitCode {
    driver::run()
}
