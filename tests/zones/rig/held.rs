//! An owner for raw items, so that tests need little `unsafe`.

use std::ptr::NonNull;

use umalloc::{AllocError, AllocFlags, HeapRef, Hooks, Zone, uma_zalloc, uma_zfree};

/// No flags.
pub const PLAIN: AllocFlags = AllocFlags::empty();

/// A live item, freed on drop.
pub struct Held<'z, H: HeapRef, L: Hooks> {
    /// Its zone.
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

    /// Sets the item's first `len` bytes, which it must have, to `byte`.
    pub fn fill(&self, len: usize, byte: u8) {
        // SAFETY: the item is ours, and tests pass at most their zone's size.
        unsafe { self.item.write_bytes(byte, len) };
    }

    /// Whether the item's first `len` bytes, which it must have, are all `byte`.
    pub fn is_all(&self, len: usize, byte: u8) -> bool {
        // SAFETY: as for `fill`; tests read only what they or the zone wrote.
        let bytes = unsafe { std::slice::from_raw_parts(self.item.as_ptr(), len) };
        bytes == vec![byte; len]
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
