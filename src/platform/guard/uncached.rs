//! The guard of a heap without per-CPU caches.

use super::{Access, Cache, Cpus, Guard};
use crate::platform::Platform;

/// Finds no cache, so every request takes locks, and the code of caches is not linked. It is for the
/// smallest `libumalloc.a`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Uncached;

impl Guard for Uncached {}

// SAFETY: it lets nobody into any cache.
unsafe impl Access for Uncached {
    const PINS: bool = false;
    const HAS_CACHES: bool = false;

    #[inline(always)]
    fn find<P: Platform>(_: &Cpus) -> Option<&Cache> {
        None
    }

    #[inline(always)]
    fn try_enter<P: Platform>(_: &Cache) -> bool {
        false
    }

    unsafe fn leave(_: &Cache) {}

    #[inline(always)]
    fn try_seize<P: Platform>(_: &Cache) -> bool {
        false
    }

    #[inline(always)]
    fn all(_: &Cpus) -> impl Iterator<Item = &Cache> {
        core::iter::empty()
    }
}
