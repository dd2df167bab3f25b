//! Read-modify-write operations whose orderings guard data, for every target.
//!
//! Under loom they are `#[track_caller]`: CI weakens one ordering at a time, and picks it by the
//! line of the call.

use super::Platform;
use super::sync::{AtomicUsize, Ordering};

pub(crate) use imp::{exchange, exchange_pointer, fetch_add};

/// Replaces `word` by `change` of it, in one step, unless that is `None`. Either way it returns
/// what the word was. `order` is for a change; a refusal orders nothing.
#[inline]
#[cfg_attr(loom, track_caller)]
pub(crate) fn update<P: Platform>(
    word: &AtomicUsize,
    order: Ordering,
    change: impl Fn(usize) -> Option<usize>,
) -> Result<usize, usize> {
    // Relaxed: only a guess, which the exchange checks.
    let mut old = word.load(Ordering::Relaxed);
    loop {
        match exchange::<P>(word, old, change(old).ok_or(old)?, order) {
            Ok(old) => return Ok(old),
            Err(newer) => old = newer,
        }
    }
}

/// Subtracts from `word`, wrapping, and returns what it was.
#[inline]
#[cfg_attr(loom, track_caller)]
pub(crate) fn fetch_sub<P: Platform>(word: &AtomicUsize, amount: usize, order: Ordering) -> usize {
    fetch_add::<P>(word, amount.wrapping_neg(), order)
}

/// Takes `one` from a count of holders, and says whether that was all. If so, everything that the
/// other holders did comes before the return.
#[inline]
pub(crate) fn count_down<P: Platform>(count: &AtomicUsize, one: usize) -> bool {
    let last = fetch_sub::<P>(count, one, Ordering::Release) == one;
    if last {
        // A load and not a fence, which ThreadSanitizer would not understand.
        count.load(Ordering::Acquire);
    }
    last
}

/// With compare-and-swap.
#[cfg(target_has_atomic = "ptr")]
#[allow(
    clippy::extra_unused_type_parameters,
    reason = "the other implementation needs the platform"
)]
mod imp {
    use super::{AtomicUsize, Ordering, Platform};
    use crate::platform::sync::AtomicPtr;

    /// Adds to `word`, wrapping, and returns what it was.
    #[inline]
    #[cfg_attr(loom, track_caller)]
    pub(crate) fn fetch_add<P: Platform>(
        word: &AtomicUsize,
        amount: usize,
        order: Ordering,
    ) -> usize {
        word.fetch_add(amount, order)
    }

    /// Defines a compare-and-swap.
    macro_rules! exchange {
        ($name:ident [$($generics:tt)*] $atomic:ty, $value:ty) => {
            /// Stores `new` if `place` holds `old`, and returns what it held. A failure orders nothing.
            #[inline]
            #[cfg_attr(loom, track_caller)]
            pub(crate) fn $name<P: Platform, $($generics)*>(
                place: &$atomic,
                old: $value,
                new: $value,
                order: Ordering,
            ) -> Result<$value, $value> {
                place.compare_exchange(old, new, order, Ordering::Relaxed)
            }
        };
    }

    exchange!(exchange [] AtomicUsize, usize);
    exchange!(exchange_pointer [T] AtomicPtr<T>, *mut T);
}

/// Without compare-and-swap, where [`Platform`] promises that masking keeps everyone out.
///
/// Plain loads and stores of the same words happen outside the mask, so each operation acquires
/// and releases, whatever was asked for.
#[cfg(not(target_has_atomic = "ptr"))]
mod imp {
    use super::{AtomicUsize, Ordering, Platform};
    use crate::platform::lock::Masked;
    use crate::platform::sync::AtomicPtr;

    /// Adds to `word`, wrapping, and returns what it was.
    pub(crate) fn fetch_add<P: Platform>(word: &AtomicUsize, amount: usize, _: Ordering) -> usize {
        let _masked = Masked::<P>::new();
        let old = word.load(Ordering::Acquire);
        word.store(old.wrapping_add(amount), Ordering::Release);
        old
    }

    /// Defines a compare-and-swap.
    macro_rules! exchange {
        ($name:ident [$($generics:tt)*] $atomic:ty, $value:ty) => {
            /// Stores `new` if `place` holds `old`, and returns what it held. Nobody stores to it
            /// outside the mask while it holds `old`.
            pub(crate) fn $name<P: Platform, $($generics)*>(
                place: &$atomic,
                old: $value,
                new: $value,
                _: Ordering,
            ) -> Result<$value, $value> {
                let _masked = Masked::<P>::new();
                let found = place.load(Ordering::Acquire);
                if found != old {
                    return Err(found);
                }
                place.store(new, Ordering::Release);
                Ok(found)
            }
        };
    }

    exchange!(exchange [] AtomicUsize, usize);
    exchange!(exchange_pointer [T] AtomicPtr<T>, *mut T);
}
