//! Atomic changes to the frames' bits and counts, on targets with and without compare-and-swap.

use crate::platform::sync::{AtomicUsize, Ordering};
use crate::platform::{Platform, rmw};

/// Atomically replaces `word` by `change(word)`, and returns the old value. If `change` returns
/// `None`, nothing is written and `order` does not apply.
#[inline]
#[cfg_attr(loom, track_caller)]
pub(super) fn update<P: Platform>(
    word: &AtomicUsize,
    order: Ordering,
    change: impl Fn(usize) -> Option<usize>,
) -> usize {
    rmw::update::<P>(word, order, change).unwrap_or_else(|old| old)
}

/// Sets the bits of `mask`, and returns the word from before.
#[inline(always)]
#[allow(clippy::extra_unused_type_parameters, reason = "some targets mask")]
pub(super) fn set_bits<P: Platform>(word: &AtomicUsize, mask: usize) -> usize {
    // Release, either way: the frames' next owner sees all that was written to them.
    #[cfg(target_has_atomic = "ptr")]
    return word.fetch_or(mask, Ordering::Release);
    #[cfg(not(target_has_atomic = "ptr"))]
    return update::<P>(word, Ordering::Release, |old| Some(old | mask));
}

/// Clears the bits of `mask`, and returns the word from before.
#[inline(always)]
#[allow(clippy::extra_unused_type_parameters, reason = "some targets mask")]
pub(super) fn clear_bits<P: Platform>(word: &AtomicUsize, mask: usize) -> usize {
    // Acquire, either way: pairs with `set_bits`, so the new owner sees what the last one wrote.
    #[cfg(target_has_atomic = "ptr")]
    return word.fetch_and(!mask, Ordering::Acquire);
    #[cfg(not(target_has_atomic = "ptr"))]
    return update::<P>(word, Ordering::Acquire, |old| Some(old & !mask));
}
