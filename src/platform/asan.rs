//! Tells AddressSanitizer which memory is free. Without it, all of this compiles to nothing.
//!
//! Free ranges are poisoned, and so are freed items that keep no state. The sanitizer works in
//! units of 8 bytes, and only whole ones are marked, so no two owners ever share one.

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
    /// Whether an access to this byte is an error.
    safe fn __asan_address_is_poisoned(address: usize) -> core::ffi::c_int;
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

/// Runs `access` on the word at `address`, which may be poisoned, and leaves it as it was.
#[inline(always)]
fn allowing<R>(_address: usize, access: impl FnOnce() -> R) -> R {
    #[cfg(asan)]
    if __asan_address_is_poisoned(_address) != 0 {
        let unit = _address / UNIT * UNIT;
        unpoison(unit, UNIT);
        let result = access();
        poison(unit, UNIT);
        return result;
    }
    access()
}

/// Reads `word`, which may be poisoned.
///
/// # Safety
///
/// It is valid, and the caller has it to itself.
#[inline(always)]
pub(crate) unsafe fn read(word: *const usize) -> usize {
    // SAFETY: the caller promises a valid word.
    allowing(word.addr(), || unsafe { word.read() })
}

/// Writes `word`, which may be poisoned.
///
/// # Safety
///
/// As for [`read`].
#[inline(always)]
pub(crate) unsafe fn write(word: *mut usize, value: usize) {
    // SAFETY: the caller promises a valid word.
    allowing(word.addr(), || unsafe { word.write(value) });
}
