//! `summarize FILE` prints measureme's own analysis: label, calls and self time in nanoseconds.
//! `write STEM` writes a small profile in format 8.

use old_measureme::{EventId, Profiler};
use std::path::Path;

fn summarize(path: &Path) {
    let profile = analyzeme::ProfilingData::new(path).expect("a profile");
    for row in profile.perform_analysis().query_data {
        if row.invocation_count > 0 {
            let own = row.self_time - row.incremental_hashing_time - row.incremental_load_time;
            println!(
                "{}\t{}\t{}",
                row.label,
                row.invocation_count,
                own.as_nanos()
            );
        }
    }
}

fn write(stem: &Path) {
    let profiler = Profiler::new(stem).expect("a new file");
    let kind = profiler.alloc_string("Function");
    let label = |text: &str| EventId::from_label(profiler.alloc_string(text));
    for thread in 1..3 {
        let _outer = profiler.start_recording_interval_event(kind, label("outer"), thread);
        for _ in 0..2000 {
            drop(profiler.start_recording_interval_event(kind, label("inner\x1eargument"), thread));
        }
        profiler.record_instant_event(kind, label("mark"), thread);
    }
}

fn main() {
    let words: Vec<String> = std::env::args().collect();
    match words[1].as_str() {
        "write" => write(Path::new(&words[2])),
        _ => summarize(Path::new(&words[2])),
    }
}
