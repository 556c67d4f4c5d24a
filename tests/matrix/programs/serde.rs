//! serde_json parses a document, and writes it out again.

mod driver;

use serde_json::Value;
use std::io::{self, Write};

const TEXT: &str = r#"{"shop": {"items": [{"name": "kettle\n\u00e9", "price": 30.5},
    {"name": "cup", "tags": ["blue", null, -4], "sale": true}]}, "open": false}"#;

struct Checksum(u64);

impl Write for Checksum {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes == b"null" {
            driver::checkpoint();
        }
        self.0 += bytes.iter().map(|&byte| u64::from(byte)).sum::<u64>();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn workload() -> u64 {
    let document: Value = serde_json::from_str(TEXT).expect("valid JSON");
    let mut checksum = Checksum(0);
    serde_json::to_writer_pretty(&mut checksum, &document).expect("a writer that cannot fail");
    checksum.0
}

fn main() -> std::process::ExitCode {
    driver::run()
}
