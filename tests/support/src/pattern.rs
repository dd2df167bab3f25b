//! The contents that tests write and check. Each `mark` picks other bytes, and they vary along a
//! block, so an overlap or a shifted copy is noticed.
//!
//! Only [`bytes`] allocates, so an interrupt handler may use the rest.

use std::ptr::NonNull;

/// A pattern repeats after this many bytes. It is prime, so no stride of a heap matches it.
const PERIOD: usize = 8191;

/// Every pattern is a window on these bytes, from a linear congruential generator.
static NOISE: [u8; 2 * PERIOD] = {
    let (mut noise, mut state, mut at) = ([0; 2 * PERIOD], 1_u32, 0);
    while at < noise.len() {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        noise[at] = (state >> 24) as u8;
        at += 1;
    }
    noise
};

/// One period of the pattern of `mark`.
fn period(mark: usize) -> &'static [u8] {
    &NOISE[mark % PERIOD..][..PERIOD]
}

/// Whether `bytes` are `period` over and over.
fn repeats(bytes: &[u8], period: &[u8]) -> bool {
    bytes.chunks(PERIOD).all(|part| period.starts_with(part))
}

/// The first `len` bytes of the pattern of `mark`.
pub fn bytes(mark: usize, len: usize) -> Vec<u8> {
    let mut bytes = period(mark).repeat(len / PERIOD);
    bytes.extend_from_slice(&period(mark)[..len % PERIOD]);
    bytes
}

/// Writes the first `len` bytes of the pattern of `mark` at `start`.
///
/// # Safety
///
/// `start` is valid for writes of `len` bytes.
pub unsafe fn write(start: NonNull<u8>, len: usize, mark: usize) {
    for offset in (0..len).step_by(PERIOD) {
        let count = PERIOD.min(len - offset);
        // SAFETY: the caller promised `len` writable bytes, and a period has at least `count`.
        unsafe { (start.as_ptr().add(offset)).copy_from(period(mark).as_ptr(), count) };
    }
}

/// Whether `bytes` are the start of the pattern of `mark`.
pub fn holds(bytes: &[u8], mark: usize) -> bool {
    repeats(bytes, period(mark))
}

/// Whether `bytes` are all zero.
pub fn is_zero(bytes: &[u8]) -> bool {
    repeats(bytes, &[0; PERIOD])
}
