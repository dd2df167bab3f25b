//! An owner for raw items, so that tests need little `unsafe`.

use std::ptr::NonNull;

use umalloc::{AllocError, AllocFlags, HeapRef, Hooks, Zone, uma_zalloc, uma_zfree};

use crate::pattern;

/// No flags.
pub const PLAIN: AllocFlags = AllocFlags::empty();

/// A live item, freed on drop.
pub struct Held<'z, H: HeapRef, L: Hooks> {
    zone: &'z Zone<H, L>,
    /// The item.
    pub item: NonNull<u8>,
}

// SAFETY: it owns the item, which may be freed on any CPU.
unsafe impl<H: HeapRef, L: Hooks> Send for Held<'_, H, L> {}

impl<H: HeapRef, L: Hooks> Held<'_, H, L> {
    /// The item's address.
    pub fn addr(&self) -> usize {
        self.item.addr().get()
    }

    /// Writes the pattern of `mark` over the item's first `len` bytes, which it must have.
    pub fn fill(&self, len: usize, mark: u8) {
        // SAFETY: the item is ours, and tests pass at most their zone's size.
        unsafe { pattern::write(self.item, len, mark.into()) };
    }

    /// Whether the item's first `len` bytes have the pattern of `mark`.
    pub fn holds(&self, len: usize, mark: u8) -> bool {
        pattern::holds(self.bytes(len), mark.into())
    }

    /// Whether the item's first `len` bytes are all zero.
    pub fn is_zero(&self, len: usize) -> bool {
        pattern::is_zero(self.bytes(len))
    }

    /// The item's first `len` bytes, which it must have.
    fn bytes(&self, len: usize) -> &[u8] {
        // SAFETY: the item is ours and that long, and tests read only what they or the zone wrote.
        unsafe { std::slice::from_raw_parts(self.item.as_ptr(), len) }
    }
}

impl<H: HeapRef, L: Hooks> Drop for Held<'_, H, L> {
    fn drop(&mut self) {
        // SAFETY: the item is ours.
        unsafe { uma_zfree(self.zone, self.item) };
    }
}

/// Requests one item.
pub fn try_take<H: HeapRef, L: Hooks>(
    zone: &Zone<H, L>,
    flags: AllocFlags,
) -> Result<Held<'_, H, L>, AllocError> {
    uma_zalloc(zone, flags).map(|item| Held { zone, item })
}

/// Why a request fails, if it does.
pub fn refusal<H: HeapRef, L: Hooks>(zone: &Zone<H, L>, flags: AllocFlags) -> Option<AllocError> {
    try_take(zone, flags).err()
}

/// Allocates `count` items, which must succeed.
pub fn take<H: HeapRef, L: Hooks>(zone: &Zone<H, L>, count: usize) -> Vec<Held<'_, H, L>> {
    (0..count).map(|_| try_take(zone, PLAIN).unwrap()).collect()
}

/// Allocates until the first failure.
pub fn take_all<H: HeapRef, L: Hooks>(zone: &Zone<H, L>, flags: AllocFlags) -> Vec<Held<'_, H, L>> {
    std::iter::from_fn(|| try_take(zone, flags).ok()).collect()
}
