//! Doctests of misuse that must not build, each beside a twin that does.
//!
//! The twins differ only in the two strings after `builds` and `fails`. Stable rustdoc ignores the
//! error codes; with `RUSTC_BOOTSTRAP=1` it checks them.

/// Makes two doctests, each of a common prelude, `before` and one of the two endings.
macro_rules! twins {
    ($name:ident, $before:literal, builds $good:literal, fails $code:ident $bad:literal) => {
        #[doc = concat!("```no_run\n", $crate::twins::twins!(), $before, "\n", $good, "\n```")]
        #[doc = concat!("```compile_fail,", stringify!($code), "\n", $crate::twins::twins!(), $before, "\n", $bad, "\n```")]
        mod $name {}
    };
    () => {
        "use std::{cell::Cell, marker::PhantomPinned, rc::Rc};
use umalloc::{init::Init, *};
static HEAP: Heap = Heap::new();
#[derive(Default)]
struct Kept<T>(T);
impl<T: Default + Send + 'static> Pooled for Kept<T> {
    fn create() -> Result<impl Init<Self>, HookError> { Ok(Self::default()) }
}
"
    };
}

pub(crate) use twins;
