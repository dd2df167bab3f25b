//! Atomic changes to the frames' bits and counts, on targets with and without compare-and-swap.

use crate::platform::sync::{AtomicUsize, Ordering};
use crate::platform::{Platform, rmw};

/// Evaluates `$native` where the processor has atomic read-modify-write instructions. Elsewhere it
/// applies `$change` to `$word` with interrupts masked, and returns the word's old value.
macro_rules! natively {
    ($native:expr, $word:expr, $change:expr) => {{
        #[cfg(target_has_atomic = "ptr")]
        {
            _ = &$change;
            $native
        }
        #[cfg(not(target_has_atomic = "ptr"))]
        {
            // Relaxed: on these targets, `Platform` promises that masking interrupts excludes all
            // other code and orders memory.
            let _masked = crate::platform::lock::Masked::<P>::new();
            let old = $word.load(Ordering::Relaxed);
            if let Some(new) = $change(old) {
                $word.store(new, Ordering::Relaxed);
            }
            old
        }
    }};
}

/// Atomically replaces `word` by `change(word)`, and returns the old value. If `change` returns
/// `None`, nothing is written and `order` does not apply.
#[inline]
#[cfg_attr(loom, track_caller)]
pub(super) fn update<P: Platform>(
    word: &AtomicUsize,
    order: Ordering,
    change: impl Fn(usize) -> Option<usize>,
) -> usize {
    // This cannot use `natively!`: its relaxed store would not release to `Counts::others`, which
    // loads without masking interrupts.
    rmw::update::<P>(word, order, change).unwrap_or_else(|old| old)
}

/// Sets the bits of `mask`, and returns the word from before. Release: the frames' next owner,
/// in [`clear_bits`], sees all that was written to them.
#[inline(always)]
#[allow(clippy::extra_unused_type_parameters, reason = "some targets mask")]
pub(super) fn set_bits<P: Platform>(word: &AtomicUsize, mask: usize) -> usize {
    let set = |old: usize| Some(old | mask);
    natively!(word.fetch_or(mask, Ordering::Release), word, set)
}

/// Clears the bits of `mask`, and returns the word from before. Acquire: pairs with [`set_bits`],
/// so the new owner sees what the last one wrote.
#[inline(always)]
#[allow(clippy::extra_unused_type_parameters, reason = "some targets mask")]
pub(super) fn clear_bits<P: Platform>(word: &AtomicUsize, mask: usize) -> usize {
    let clear = |old: usize| Some(old & !mask);
    natively!(word.fetch_and(!mask, Ordering::Acquire), word, clear)
}
