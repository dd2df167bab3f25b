//! The changes that are made to shared words without a lock, for every target.

use crate::platform::sync::{AtomicUsize, Ordering};
use crate::platform::{Platform, rmw};

/// Returns `$native` where the processor has the instruction. Elsewhere it applies `$change` to
/// `$word` with interrupts masked, and returns what that was.
macro_rules! natively {
    ($native:expr, $word:expr, $change:expr) => {{
        #[cfg(target_has_atomic = "ptr")]
        {
            _ = &$change;
            $native
        }
        #[cfg(not(target_has_atomic = "ptr"))]
        {
            // Relaxed: here the platform promises that a mask keeps everyone out and orders memory.
            let _masked = crate::platform::lock::Masked::<P>::new();
            let old = $word.load(Ordering::Relaxed);
            if let Some(new) = $change(old) {
                $word.store(new, Ordering::Relaxed);
            }
            old
        }
    }};
}

/// Replaces `word` by `change` of it in one step, and returns what it was. If that is `None`,
/// nothing is written, and `order` does not apply.
#[inline]
#[cfg_attr(loom, track_caller)]
pub(super) fn update<P: Platform>(
    word: &AtomicUsize,
    order: Ordering,
    change: impl Fn(usize) -> Option<usize>,
) -> usize {
    // Not `natively`, whose store would not release to a load outside the mask.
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

/// Clears the bits of `mask`, and returns the word from before. Acquire: see [`set_bits`].
#[inline(always)]
#[allow(clippy::extra_unused_type_parameters, reason = "some targets mask")]
pub(super) fn clear_bits<P: Platform>(word: &AtomicUsize, mask: usize) -> usize {
    let clear = |old: usize| Some(old & !mask);
    natively!(word.fetch_and(!mask, Ordering::Acquire), word, clear)
}
