//! The macros' machinery where there are no probes. Labels are type-checked, and never evaluated.

pub struct Guard;

impl Guard {
    #[inline(always)]
    pub fn end(&mut self) {}
}

#[inline(always)]
pub fn span() -> crate::Span {
    crate::Span(Guard)
}

#[doc(hidden)]
#[macro_export]
macro_rules! __is_traced {
    ($provider:ident, $name:ident, $suffix:literal) => {
        false
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __probe {
    ($probe:tt [$($value:ident)*] [$($label:expr)?]) => {{
        $(let _ = $value;)*
        $(if false {
            let _ = ::core::convert::AsRef::<str>::as_ref(&$label);
        })?
    }};
}

#[doc(hidden)]
#[macro_export]
macro_rules! __span {
    ($probe:tt $values:tt $label:tt) => {{
        $crate::__probe!($probe $values $label);
        $crate::__private::span()
    }};
}

#[doc(hidden)]
#[macro_export]
macro_rules! __future {
    ([$provider:ident $name:ident $future:expr] $values:tt $label:tt) => {{
        $crate::__probe!([] $values $label);
        $future
    }};
}

#[doc(hidden)]
#[macro_export]
macro_rules! __await_unstarted {
    ($provider:ident, $name:ident, $key:ident, $future:expr) => {
        $future.await
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __start_inside {
    ($provider:ident, $name:ident, $key:ident, label = $label:expr) => {
        $crate::__probe!([] [] [$label])
    };
}

#[cfg(feature = "tracing")]
#[doc(hidden)]
#[macro_export]
macro_rules! __site {
    ($provider:ident, $name:ident, $suffix:literal, $roles:literal $(, $size:literal $value:expr)*) => {{
        $(let _ = $value;)*
    }};
}

#[cfg(feature = "tracing")]
pub(crate) const HAS_PROBES: bool = false;
