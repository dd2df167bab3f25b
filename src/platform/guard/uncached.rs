//! The guard of a heap without per-CPU caches.

use super::{Access, Guard, Port, Ports};
use crate::platform::Platform;

/// Finds no cache, so every request takes locks, and the code of caches is not linked. It is for the
/// smallest `libumalloc.a`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Uncached;

impl Guard for Uncached {}

// SAFETY: it lets nobody into any port.
unsafe impl Access for Uncached {
    const PINS: bool = false;
    const HAS_PORTS: bool = false;

    #[inline(always)]
    fn find<P: Platform>(_: &Ports) -> Option<&Port> {
        None
    }

    #[inline(always)]
    fn try_enter<P: Platform>(_: &Port) -> bool {
        false
    }

    unsafe fn leave(_: &Port) {}

    #[inline(always)]
    fn try_seize<P: Platform>(_: &Port) -> bool {
        false
    }

    #[inline(always)]
    fn all(_: &Ports) -> impl Iterator<Item = &Port> {
        core::iter::empty()
    }
}
