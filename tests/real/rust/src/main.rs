//! Ends spans in every way, and prints how many lazy values it evaluated and the size of a guard.
//! With `--gate FILE`, it first holds a guard until that file exists.
#![forbid(unsafe_code)]

use rust_perf_probe::{measure, probe, probe_lazy, span, Span};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

static EVALUATED: AtomicUsize = AtomicUsize::new(0);

fn costly(text: &str) -> String {
    EVALUATED.fetch_add(1, Ordering::Relaxed);
    text.to_uppercase()
}

#[measure]
fn halve(text: &str) -> Option<u32> {
    #![allow(clippy::manual_range_contains)]
    let number: u32 = text.parse().ok()?;
    if number == 0 {
        return None;
    }
    Some(number / 2)
}

struct Machine;

impl Machine {
    #[measure(provider = machine, label = costly(name))]
    fn r#loop<T: Default>(&self, name: &str) -> T {
        T::default()
    }
}

fn move_guards_to_another_thread() {
    let guards: Vec<Span> = (0..1000).map(|i| span!(guards, moved, i)).collect();
    std::thread::spawn(move || drop(guards)).join().unwrap();
}

fn survive_a_panic() {
    std::panic::set_hook(Box::new(|_| {}));
    let result = std::panic::catch_unwind(|| {
        let _timer = span!(guards, panics);
        if cfg!(panic = "unwind") {
            panic!("on purpose");
        }
    });
    assert_eq!(result.is_err(), cfg!(panic = "unwind"));
}

/// What the `probe` crate's macros accept.
fn fire_plain_probes() {
    enum Colour {
        Green = 7,
    }
    probe!(guards, plain__start);
    probe!(
        guards,
        plain__end,
        -1i8,
        true,
        'a',
        Colour::Green,
        2.9,
        "text".as_ptr(),
        main as fn(),
    );
    probe!(
        guards,
        twelve,
        1,
        2,
        3,
        4,
        5,
        6,
        7,
        8,
        9,
        10,
        11,
        std::process::id().min(12)
    );
    let _was_traced: bool = probe_lazy!(guards, lazy, costly("lazy").len());
    probe!(guards, event, label = costly("event"), 1);
    drop(span!(
        guards,
        nine,
        1,
        2,
        3,
        4,
        5,
        6,
        7,
        8,
        9,
        label = "nine"
    ));
}

fn main() {
    if let Some(gate) = std::env::args().nth(2) {
        let early = span!(guards, moved);
        println!("ready");
        while !Path::new(&gate).exists() {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        drop(early);
    }
    assert_eq!(["8", "0", "x"].map(halve), [Some(4), None, None]);
    assert_eq!(Machine.r#loop::<u8>("a") + Machine.r#loop::<u8>("a"), 0);
    assert_eq!(Machine.r#loop::<String>("b"), "");
    assert_eq!(
        guards_library::generic(1u8) as u64,
        guards_library::generic(1u64)
    );
    move_guards_to_another_thread();
    survive_a_panic();
    fire_plain_probes();
    println!(
        "evaluated {}, size {}",
        EVALUATED.load(Ordering::Relaxed),
        std::mem::size_of::<Span>()
    );
}
