//! Probes and scoped timers that cost almost nothing until `rust_perf` looks at them.
//!
//! ```
//! use rust_perf_probe::span;
//!
//! fn parse(source: &str) -> usize {
//!     let _timer = span!(vm, parse, source.len());
//!     source.split_whitespace().count()
//! }
//! # assert_eq!(parse("1 + 2"), 3);
//! ```
//!
//! `rust_perf -b parse -- ./vm` then prints a histogram of `parse`, with no root and no rebuild.
//! They are ordinary USDT probes, so bpftrace and gdb see them too.
//!
//! | feature | default | what it does |
//! |---|---|---|
//! | `enabled` | on | Without it, the macros leave nothing in the binary. |
//! | `macros` | off | The `#[measure]` attribute. |
//! | `tracing` | off | `layer()` and `all_spans()`, which time `tracing` spans. It needs `std`. |
//!
//! Probes exist on 64-bit x86 and arm Linux. Anywhere else the crate behaves as without `enabled`.

#![no_std]
#![warn(missing_docs)]

#[cfg_attr(
    all(
        feature = "enabled",
        target_os = "linux",
        target_pointer_width = "64",
        any(target_arch = "x86_64", target_arch = "aarch64"),
        not(miri)
    ),
    path = "enabled.rs"
)]
#[cfg_attr(
    not(all(
        feature = "enabled",
        target_os = "linux",
        target_pointer_width = "64",
        any(target_arch = "x86_64", target_arch = "aarch64"),
        not(miri)
    )),
    path = "disabled.rs"
)]
#[doc(hidden)]
#[macro_use]
pub mod __private;

#[cfg(feature = "tracing")]
extern crate std;
#[cfg(feature = "tracing")]
#[clippy::msrv = "1.71"]
mod layer;
#[cfg(feature = "tracing")]
pub use layer::{all_spans, layer, AllSpans, Layer};

/// Times every call of a function, method or `async fn`, as a span with the function's name.
///
/// The provider is the crate's name. An `async fn` is timed from its first poll until it completes
/// or is dropped, and reports its polls as [`future!`] does. So does a function whose body ends in
/// an `async` block, or in `Box::pin` of one.
///
/// ```
/// use rust_perf_probe::measure;
///
/// #[measure]
/// fn checksum(bytes: &[u8]) -> u32 {
///     bytes.iter().map(|&byte| u32::from(byte)).sum()
/// }
///
/// #[measure(provider = db, name = lookup, label = table)]
/// async fn find(table: &str, id: u32) -> Option<u32> {
///     (table == "users").then_some(id)
/// }
/// # assert_eq!(checksum(&[1, 2]), 3);
/// ```
///
/// If this crate is a dependency under another name, add `crate = that_name`.
#[cfg(feature = "macros")]
pub use rust_perf_probe_macros::measure;

/// Stands for a function's result, whose type `#[measure]` cannot always name.
#[cfg(feature = "macros")]
#[doc(hidden)]
pub struct __Returns<T>(core::marker::PhantomData<fn(T) -> T>);

#[cfg(feature = "macros")]
impl<T> __Returns<T> {
    pub const NEW: Self = __Returns(core::marker::PhantomData);

    pub fn value(&self) -> T {
        unreachable!()
    }
}

/// An open span, made by [`span!`]. Dropping it ends the span, on whichever thread that happens.
#[must_use = "the span ends at once unless it is bound: let _timer = span!(...)"]
pub struct Span(__private::Guard);

impl Drop for Span {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.end();
    }
}

impl core::fmt::Debug for Span {
    fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        formatter.write_str("Span")
    }
}

/// Fires the probe `provider:name`, with up to 12 arguments that can be cast `as isize`.
///
/// The arguments are always evaluated. Two probes named `x__start` and `x__end` make the span `x`,
/// and `rust_perf -b NAME` counts a probe that has no pair.
///
/// ```
/// use rust_perf_probe::probe;
///
/// let request = "GET /";
/// probe!(server, request__start, request.as_ptr(), request.len());
/// probe!(server, request__end, 200);
/// probe!(server, cache_miss, label = request);
/// ```
///
/// `label = text` works as in [`span!`].
#[macro_export]
macro_rules! probe {
    ($provider:ident, $name:ident $(, $($arguments:tt)*)?) => {
        $crate::__parse!(__probe [$provider $name] [] [] $($($arguments)*)?)
    };
}

/// As [`probe!`], but evaluates its arguments only while it is traced, and returns whether it is.
///
/// ```
/// use rust_perf_probe::probe_lazy;
///
/// let queue = [3, 1, 4];
/// let is_traced = probe_lazy!(server, backlog, queue.iter().sum::<i32>());
/// assert!(!is_traced);
/// ```
#[macro_export]
macro_rules! probe_lazy {
    ($provider:ident, $name:ident $(, $($arguments:tt)*)?) => {
        if $crate::__is_traced!($provider, $name, "") {
            $crate::probe!($provider, $name $(, $($arguments)*)?);
            true
        } else {
            false
        }
    };
}

/// Starts the span `provider:name`, and returns a [`Span`] that ends it when dropped.
///
/// So it also ends on an early return, `?` or a panic. It may be held across `.await`, stored, or
/// sent to another thread. A span that was started before a tracer came is not timed.
///
/// It takes up to 9 arguments, which are always evaluated, and a `label = text` of any type that is
/// `AsRef<str>`. The label is borrowed, and is evaluated only while the span is traced;
/// `rust_perf --by label` gives each value its own histogram.
///
/// ```
/// use rust_perf_probe::span;
///
/// fn call(function: &str, argument: i64) -> Option<i64> {
///     let _timer = span!(vm, call, argument, label = function);
///     argument.checked_mul(2)
/// }
/// # assert_eq!(call("double", 4), Some(8));
/// ```
///
/// Bind it to a name: `let _ = span!(...)` drops it, and so ends the span, at once.
#[macro_export]
macro_rules! span {
    ($provider:ident, $name:ident $(, $($arguments:tt)*)?) => {
        $crate::__parse!(__span [$provider $name] [] [] $($($arguments)*)?)
    };
}

/// Wraps a future in the span `provider:name`, which starts now and ends when the future does.
///
/// The span also has a count of polls, the time inside them, and the longest one. Spans that begin
/// in a poll lie inside it, on whichever thread. It works with any executor.
///
/// Up to 8 arguments and a label may follow, as in [`span!`]. They are evaluated before the future.
///
/// ```
/// use rust_perf_probe::future;
///
/// async fn fetch(url: String) -> usize {
///     url.len()
/// }
///
/// async fn fetch_twice(url: String) -> usize {
///     let first = future!(client, fetch, fetch(url.clone())).await;
///     first + future!(client, retry, fetch(url), first, label = url).await
/// }
/// ```
#[macro_export]
macro_rules! future {
    ($provider:ident, $name:ident, $future:expr $(, $($arguments:tt)*)?) => {
        $crate::__parse!(__future [$provider $name $future] [] [] $($($arguments)*)?)
    };
}

/// Evaluates the arguments in order, sets the label aside, and hands both to `$then`.
#[doc(hidden)]
#[macro_export]
macro_rules! __parse {
    ($then:ident $probe:tt $values:tt $label:tt) => {
        $crate::$then!($probe $values $label)
    };
    ($then:ident $probe:tt $values:tt [] label = $label:expr $(, $($rest:tt)*)?) => {
        $crate::__parse!($then $probe $values [$label] $($($rest)*)?)
    };
    ($then:ident $probe:tt [$($values:ident)*] $label:tt $next:expr $(, $($rest:tt)*)?) => {
        // A match keeps the argument's temporaries alive until the probe has fired.
        match ($next) as isize {
            value => $crate::__parse!($then $probe [$($values)* value] $label $($($rest)*)?),
        }
    };
}
