//! Which of several per-CPU values the caller should use, and how to keep them apart.

use super::Platform;

/// A value on cache lines of its own.
#[repr(align(64))]
pub(crate) struct OwnLine<T>(pub(crate) T);

/// The caller's place among `places`, which is not 0: its CPU's number, wrapped around.
///
/// It is a hint. The caller may be on another CPU by now, and two callers may get one place.
#[inline]
pub(crate) fn place<P: Platform>(places: usize) -> usize {
    let number = P::cpu().unwrap_or_else(stand_in::<P>);
    // Most numbers are in range, and the comparison saves them a division.
    if number < places {
        number
    } else {
        number % places
    }
}

/// Spreads evenly spaced addresses, by multiplying by 2^32 over the golden ratio.
#[inline]
pub(crate) fn scatter(number: usize) -> usize {
    let folded = (number as u64 >> 32) as u32 ^ number as u32;
    (folded.wrapping_mul(0x9e37_79b9) >> 16) as usize
}

/// A hash of which 16 KiB of memory the caller's stack is in.
#[inline]
pub(crate) fn stack_number() -> usize {
    scatter(super::stack_address() >> 14)
}

/// A number for a caller whose CPU has none: a hash of its task, or else of its stack.
#[cfg(not(feature = "std"))]
#[inline]
fn stand_in<P: Platform>() -> usize {
    P::task().map_or_else(stack_number, scatter)
}

/// A number for a caller whose CPU has none. Threads are numbered as they first ask, so that a
/// few of them never share a place.
#[cfg(feature = "std")]
#[allow(
    clippy::extra_unused_type_parameters,
    reason = "the other implementation needs the platform"
)]
#[inline]
fn stand_in<P: Platform>() -> usize {
    use core::cell::Cell;
    use core::sync::atomic::{AtomicUsize, Ordering};

    /// The next thread's number. Relaxed: it guards no data.
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    std::thread_local! {
        /// This thread's number. It has no destructor, so it is there until the thread ends.
        static NUMBER: Cell<Option<usize>> = const { Cell::new(None) };
    }
    NUMBER.get().unwrap_or_else(|| {
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        NUMBER.set(Some(number));
        number
    })
}
