//! Tells AddressSanitizer which memory is free. Without it, all of this compiles to nothing.
//!
//! Free ranges are poisoned, and so are freed items that keep no state. The sanitizer works in
//! units of 8 bytes, and only whole ones are marked, so no two owners ever share one.

use core::ptr::NonNull;

/// Whether the sanitizer is on.
pub(crate) const ON: bool = cfg!(asan);

/// Bytes that the sanitizer describes together.
const UNIT: usize = 8;

#[cfg(asan)]
unsafe extern "C" {
    /// Makes an access to these bytes an error. It touches only the sanitizer's own memory.
    safe fn __asan_poison_memory_region(start: usize, len: usize);
    /// Undoes that.
    safe fn __asan_unpoison_memory_region(start: usize, len: usize);
}

/// Calls `mark` with the start and length of the whole units in the `len` bytes at `start`.
#[inline(always)]
fn in_units(start: usize, len: usize, mark: impl FnOnce(usize, usize)) {
    if ON {
        let gap = start.wrapping_neg() % UNIT;
        mark(start + gap, len.saturating_sub(gap) / UNIT * UNIT);
    }
}

/// Makes an access to the `len` bytes at `start` an error.
#[inline(always)]
pub(crate) fn poison(start: usize, len: usize) {
    in_units(start, len, |_start, _len| {
        #[cfg(asan)]
        __asan_poison_memory_region(_start, _len);
    });
}

/// Undoes [`poison`].
#[inline(always)]
pub(crate) fn unpoison(start: usize, len: usize) {
    in_units(start, len, |_start, _len| {
        #[cfg(asan)]
        __asan_unpoison_memory_region(_start, _len);
    });
}

/// Runs `access` on `word`, which is in poisoned memory that the caller has to itself.
#[inline(always)]
pub(crate) fn with_word<T, R>(word: NonNull<T>, access: impl FnOnce(NonNull<T>) -> R) -> R {
    let unit = word.addr().get() / UNIT * UNIT;
    unpoison(unit, UNIT);
    let result = access(word);
    poison(unit, UNIT);
    result
}
