//! The macros' machinery. Sites, notes and semaphores have the same layout as those of `probe.h`,
//! which `docs/probes.md` describes.

use core::future::Future;
use core::pin::Pin;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::task::{Context, Poll};

#[cfg(feature = "tracing")]
pub(crate) const HAS_PROBES: bool = true;

/// A guard can move, so its address is no key: it carries a number that both its probes pass.
pub struct Guard {
    /// 0 if the span began while nobody traced it.
    key: u64,
    fire_end: fn(u64),
}

impl Guard {
    #[inline(always)]
    pub fn end(&mut self) {
        (self.fire_end)(self.key);
    }
}

#[inline(always)]
pub fn span(key: u64, fire_end: fn(u64)) -> crate::Span {
    crate::Span(Guard { key, fire_end })
}

/// Runs the function when it is dropped, and so also in a panic.
struct Finally<F: Fn()>(F);

impl<F: Fn()> Drop for Finally<F> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0();
    }
}

/// The probes are closures with no size, so that each is inlined into `poll`.
pub struct Life<Before, After, End: Fn(u64, usize)> {
    /// As a guard's, or `ENDED`.
    key: u64,
    before_poll: Before,
    after_poll: After,
    end: End,
}

/// Every key has its highest bit set.
const ENDED: u64 = 1;

impl<Before, After, End: Fn(u64, usize)> Life<Before, After, End> {
    #[inline(always)]
    pub fn new(key: u64, before_poll: Before, after_poll: After, end: End) -> Self {
        Life {
            key,
            before_poll,
            after_poll,
            end,
        }
    }

    #[inline(always)]
    fn finish(&mut self, is_cancelled: bool) {
        if self.key != ENDED {
            (self.end)(self.key, usize::from(is_cancelled));
        }
        self.key = ENDED;
    }
}

impl<Before, After, End: Fn(u64, usize)> Drop for Life<Before, After, End> {
    #[inline(always)]
    fn drop(&mut self) {
        self.finish(true);
    }
}

/// The future comes first, so that one that is cancelled ends after those inside it.
struct Measured<F, L> {
    future: F,
    life: L,
}

impl<F: Future, Before: Fn(u64), After: Fn(u64), End: Fn(u64, usize)> Future
    for Measured<F, Life<Before, After, End>>
{
    type Output = F::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: `future` is never moved: `Measured` has no `Drop`, and is `Unpin` only if `F` is.
        let (future, life) = unsafe {
            let this = self.get_unchecked_mut();
            (Pin::new_unchecked(&mut this.future), &mut this.life)
        };
        let result = {
            (life.before_poll)(life.key);
            let _after = Finally(|| (life.after_poll)(life.key));
            future.poll(context)
        };
        if result.is_ready() {
            life.finish(false);
        }
        result
    }
}

#[inline(always)]
pub fn measured<F: Future, Before: Fn(u64), After: Fn(u64), End: Fn(u64, usize)>(
    life: Life<Before, After, End>,
    future: F,
) -> impl Future<Output = F::Output> {
    Measured { future, life }
}

/// The key of a future that starts its own span, early in its first poll.
pub struct LateKey(AtomicU64);

impl LateKey {
    #[inline(always)]
    pub fn unset() -> Self {
        LateKey(AtomicU64::new(ENDED))
    }

    #[inline(always)]
    pub fn set(&self, key: u64) {
        self.0.store(key, Relaxed);
    }

    #[inline(always)]
    pub fn if_set(&self, fire: impl FnOnce(u64)) {
        match self.0.load(Relaxed) {
            ENDED => {}
            key => fire(key),
        }
    }
}

/// Serial numbers for the code that runs on one page of stack, and for all that find it taken.
#[repr(align(64))]
struct Counters {
    page: AtomicU64,
    of_the_page: AtomicU64,
    of_others: AtomicU64,
}

impl Counters {
    /// A serial number, and in the lowest bit which of the two counters gave it.
    #[inline]
    fn next(&self, page: u64) -> u64 {
        if self.page.load(Relaxed) != page {
            return self.next_of_others(page);
        }
        // A page of stack has one thread at a time, so this needs no locked instruction.
        let serial = self.of_the_page.load(Relaxed);
        self.of_the_page.store(serial.wrapping_add(1), Relaxed);
        serial << 1
    }

    #[cold]
    fn next_of_others(&self, page: u64) -> u64 {
        if self.page.load(Relaxed) == 0 {
            let _ = self.page.compare_exchange(0, page, Relaxed, Relaxed);
        }
        (self.of_others.fetch_add(1, Relaxed) << 1) | 1
    }
}

#[inline]
fn top_bits_of_hash(value: u64, count: u32) -> u64 {
    value.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - count)
}

/// A number that no other span of the process has.
///
/// Its low byte tells the tracer where to keep the span. Like the choice of the counters, it comes
/// from the address of the stack, so that threads seldom share a cache line.
#[inline]
pub fn new_key() -> u64 {
    const INDEX_BITS: u32 = 10;
    #[allow(clippy::declare_interior_mutable_const)]
    const UNUSED: Counters = Counters {
        page: AtomicU64::new(0),
        of_the_page: AtomicU64::new(0),
        of_others: AtomicU64::new(0),
    };
    static COUNTERS: [Counters; 1 << INDEX_BITS] = [UNUSED; 1 << INDEX_BITS];

    let on_stack = core::mem::MaybeUninit::<u8>::uninit();
    let page = on_stack.as_ptr() as u64 >> 12;
    let index = top_bits_of_hash(page, INDEX_BITS);
    let serial = (COUNTERS[index as usize].next(page) << INDEX_BITS) | index;
    // Each library in the process has counters of its own, and their address tells them apart.
    let library = top_bits_of_hash(COUNTERS.as_ptr() as u64 >> 6, 55);
    (library.wrapping_add(serial) << 8) | top_bits_of_hash(page >> 4, 8) | (1 << 63)
}

#[cfg(target_arch = "x86_64")]
#[doc(hidden)]
#[macro_export]
macro_rules! __machine {
    (site) => {
        "990: nop\n.byte 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0\n995: .byte 0x0f, 0x1f, 0x44, 0, 0\n"
    };
    (keep) => { ".reloc ., R_X86_64_NONE, " };
    (page) => { "4096" };
    (load $symbol:expr) => { ::core::concat!("movzwl ", $symbol, "(%rip), {0:e}") };
    (asm $($body:tt)*) => { ::core::arch::asm!($($body)*, options(att_syntax)) };
}

#[cfg(target_arch = "aarch64")]
#[doc(hidden)]
#[macro_export]
macro_rules! __machine {
    (site) => { "990: nop\n995: nop\n" };
    (keep) => { ".reloc ., R_AARCH64_NONE, " };
    (page) => { "65536" };
    (load $symbol:expr) => {
        ::core::concat!("adrp {0}, ", $symbol, "\nldrh {0:w}, [{0}, :lo12:", $symbol, "]")
    };
    (asm $($body:tt)*) => { ::core::arch::asm!($($body)*) };
}

/// Pieces of assembly text.
#[doc(hidden)]
#[macro_export]
macro_rules! __text {
    (semaphore $provider:ident, $name:ident, $suffix:literal) => {
        ::core::concat!(
            "\"_.probe.", ::core::stringify!($provider), ".", ::core::stringify!($name), $suffix, "\""
        )
    };
    // Defines a symbol once for the whole executable or library.
    (once $symbol:expr, $section:literal, $flags:literal, $group:expr, $align:expr, $size:literal) => {
        ::core::concat!(
            ".ifndef ", $symbol, "\n",
            ".pushsection ", $section, ", \"", $flags, "G\", %progbits, ", $group, ", comdat\n",
            ".weak ", $symbol, "\n.hidden ", $symbol, "\n.balign ", $align, "\n",
            ".set ", $symbol, ", .\n.space ", $size, "\n.size ", $symbol, ", ", $size, "\n",
            ".popsection\n.endif\n"
        )
    };
    (note $section:literal, $owner:literal, $kind:literal, $($body:expr),*) => {
        ::core::concat!(
            ".pushsection ", $section, ", \"?\", %note\n.balign 4\n",
            ".4byte 992f - 991f, 994f - 993f, ", $kind, "\n",
            "991: .asciz \"", $owner, "\"\n992: .balign 4\n",
            "993: ", $($body,)* "\n994: .balign 4\n.popsection\n"
        )
    };
    (operands) => { "" };
    (operands $size:literal $($sizes:literal)*) => {
        ::core::concat!($size, "@{}" $(, " ", $sizes, "@{}")*)
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __is_traced {
    ($provider:ident, $name:ident, $suffix:literal) => {{
        let tracers: usize;
        // SAFETY: it only reads a variable that it defines.
        unsafe {
            $crate::__machine!(asm
                ::core::concat!(
                    $crate::__text!(once "_.probes.page", ".probes", "aw", "_.probes.page",
                        $crate::__machine!(page), "2"),
                    $crate::__text!(once $crate::__text!(semaphore $provider, $name, $suffix),
                        ".probes", "aw", $crate::__text!(semaphore $provider, $name, $suffix),
                        "2", "2"),
                    $crate::__machine!(keep), "_.probes.page\n",
                    $crate::__machine!(load $crate::__text!(semaphore $provider, $name, $suffix))
                ),
                out(reg) tracers,
                options(nostack, readonly, preserves_flags)
            );
        }
        tracers != 0
    }};
}

/// One site. `$roles` has a letter for each hidden operand at the end of the list.
#[doc(hidden)]
#[macro_export]
macro_rules! __site {
    ($provider:ident, $name:ident, $suffix:literal, $($roles:literal)* $(, $size:literal $value:expr)*) => {
        // SAFETY: it is made of no-ops. A tracer that patches it keeps everything but the flags.
        unsafe {
            $crate::__machine!(asm
                ::core::concat!(
                    $crate::__text!(once "_.stapsdt.base", ".stapsdt.base", "a", ".stapsdt.base",
                        "1", "1"),
                    $crate::__machine!(keep), "_.stapsdt.base\n",
                    $crate::__machine!(site),
                    // gold fails if it drops a function that has a note; this section keeps it.
                    ".pushsection .gcc_except_table.probes, \"a?\", %progbits\n",
                    ".balign 4\n.4byte 990b - .\n.popsection\n",
                    ".weak ", $crate::__text!(semaphore $provider, $name, $suffix), "\n",
                    ".hidden ", $crate::__text!(semaphore $provider, $name, $suffix), "\n",
                    $crate::__text!(note ".note.stapsdt", "stapsdt", "3",
                        ".8byte 990b, _.stapsdt.base, ",
                        $crate::__text!(semaphore $provider, $name, $suffix),
                        "\n.asciz \"", ::core::stringify!($provider),
                        "\"\n.asciz \"", ::core::stringify!($name), $suffix,
                        "\"\n.asciz \"", $crate::__text!(operands $($size)*), "\""),
                    $crate::__text!(note ".note.rust_perf", "rust_perf", "0x52500001",
                        ".8byte 990b\n.2byte 995b - 990b, 0\n.asciz \"", $($roles,)* "\""),
                    $crate::__text!(note ".note.rust_perf", "rust_perf", "0x52500002",
                        ".8byte 990b\n.asciz \"", ::core::module_path!(), ":", ::core::line!(), "\"")
                ),
                $(in(reg) $value,)*
                options(nostack)
            )
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __probe {
    ([$provider:ident $name:ident] [$($value:ident)*] []) => {
        $crate::__site!($provider, $name, "", "" $(, "-8" $value)*)
    };
    ([$provider:ident $name:ident] [$($value:ident)*] [$label:expr]) => {
        if $crate::__is_traced!($provider, $name, "") {
            match ::core::convert::AsRef::<str>::as_ref(&$label) {
                label => $crate::__site!($provider, $name, "", "pn" $(, "-8" $value)*,
                    "8" label.as_ptr(), "8" label.len()),
            }
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __span {
    ([$provider:ident $name:ident] $values:tt $label:tt) => {
        $crate::__private::span(
            $crate::__start!($provider $name $values $label),
            // It fires without a key too, so that a tracer that came late can count it.
            |key| $crate::__site!($provider, $name, "__end", "k", "8" key),
        )
    };
}

/// The span starts first, so that its label may borrow what the future then takes.
#[doc(hidden)]
#[macro_export]
macro_rules! __future {
    ([$provider:ident $name:ident $future:expr] $values:tt $label:tt) => {
        $crate::__private::measured(
            $crate::__private::Life::new(
                $crate::__start!($provider $name $values $label "f" 0usize),
                |key: u64| $crate::__site!($provider, $name, "__poll", "q", "8" key),
                |key: u64| $crate::__site!($provider, $name, "__polled", "q", "8" key),
                |key: u64, is_cancelled: usize| {
                    $crate::__site!($provider, $name, "__end", "kc", "8" key, "8" is_cancelled)
                },
            ),
            $future,
        )
    };
}

/// Awaits a future that begins with `__start_inside!`, and declares the key that both share.
#[doc(hidden)]
#[macro_export]
macro_rules! __await_unstarted {
    ($provider:ident, $name:ident, $key:ident, $future:expr) => {{
        let $key = &$crate::__private::LateKey::unset();
        let life = $crate::__private::Life::new(
            0,
            |_| $key.if_set(|key| $crate::__site!($provider, $name, "__poll", "q", "8" key)),
            |_| $key.if_set(|key| $crate::__site!($provider, $name, "__polled", "q", "8" key)),
            |_, is_cancelled: usize| {
                $key.if_set(|key| {
                    $crate::__site!($provider, $name, "__end", "kc", "8" key, "8" is_cancelled)
                })
            },
        );
        $crate::__private::measured(life, $future).await
    }};
}

/// Starts the span, and the poll that is under way.
#[doc(hidden)]
#[macro_export]
macro_rules! __start_inside {
    ($provider:ident, $name:ident, $key:ident, label = $label:expr) => {{
        let key = $crate::__start!($provider $name [] [$label] "f" 0usize);
        $key.set(key);
        $crate::__site!($provider, $name, "__poll", "q", "8" key)
    }};
}

/// Gives the key. A future's start has one more hidden operand, which marks it.
#[doc(hidden)]
#[macro_export]
macro_rules! __start {
    ($provider:ident $name:ident [$($value:ident)*] [] $($role:literal $mark:literal)?) => {
        if $crate::__is_traced!($provider, $name, "__start") {
            let key = $crate::__private::new_key();
            $crate::__site!($provider, $name, "__start", "k" $($role)? $(, "-8" $value)*, "8" key
                $(, "8" $mark)?);
            key
        } else {
            0
        }
    };
    ($provider:ident $name:ident [$($value:ident)*] [$label:expr] $($role:literal $mark:literal)?) => {
        if $crate::__is_traced!($provider, $name, "__start") {
            match ::core::convert::AsRef::<str>::as_ref(&$label) {
                label => {
                    let key = $crate::__private::new_key();
                    $crate::__site!($provider, $name, "__start", "pnk" $($role)? $(, "-8" $value)*,
                        "8" label.as_ptr(), "8" label.len(), "8" key $(, "8" $mark)?);
                    key
                }
            }
        } else {
            0
        }
    };
}
