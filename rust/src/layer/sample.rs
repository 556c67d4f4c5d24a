//! Shows the tracer how this compiler lays out a `Metadata`, so that it can find all the others.

use core::mem::size_of;
use tracing_core::callsite::DefaultCallsite;
use tracing_core::field::FieldSet;
use tracing_core::{identify_callsite, Kind, Level, Metadata};

/// The last two differ from `span` in one thing each.
#[repr(C)]
pub struct Sample {
    mark: [u8; 16],
    size: usize,
    pub span: Metadata<'static>,
    event: Metadata<'static>,
    of_other_level: Metadata<'static>,
}

static CALLSITE: DefaultCallsite = DefaultCallsite::new(&SAMPLE.span);

pub static SAMPLE: Sample = {
    const NO_FIELDS: &[&str] = &[];
    macro_rules! metadata {
        ($kind:ident, $level:ident) => {
            Metadata::new(
                "sample name",
                "",
                Level::$level,
                None,
                None,
                Some("sample module"),
                FieldSet::new(NO_FIELDS, identify_callsite!(&CALLSITE)),
                Kind::$kind,
            )
        };
    }
    Sample {
        mark: *b"rust_perf sample",
        size: size_of::<Metadata<'static>>(),
        span: metadata!(SPAN, TRACE),
        event: metadata!(EVENT, TRACE),
        of_other_level: metadata!(SPAN, ERROR),
    }
};
