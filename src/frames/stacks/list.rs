//! A list of stacks, linked through the highest word of each.

use core::ptr;

/// Stacks, named by their tops.
///
/// # Invariants
///
/// It has `len` stacks. The highest word of each is mapped, is used only through the list, and
/// holds the top of the next.
pub(super) struct List {
    /// The stack that was added last. It means nothing if `len` is 0.
    newest: usize,
    /// How many there are.
    pub(super) len: usize,
}

/// The highest word of the stack that ends at `top`.
fn link(top: usize) -> *mut usize {
    ptr::with_exposed_provenance_mut(top - size_of::<usize>())
}

impl List {
    /// No stacks.
    pub(super) const EMPTY: Self = Self { newest: 0, len: 0 };

    /// Takes the newest stack, if there are more than `keep`.
    pub(super) fn pop(&mut self, keep: usize) -> Option<usize> {
        if self.len <= keep {
            return None;
        }
        let top = self.newest;
        // SAFETY: the list is not empty, so by the invariant the highest word of `top` is a link.
        (self.newest, self.len) = (unsafe { link(top).read() }, self.len - 1);
        Some(top)
    }

    /// Adds the stack that ends at `top`.
    ///
    /// # Safety
    ///
    /// Its highest word is mapped. The caller owns the stack, and gives it up.
    pub(super) unsafe fn push(&mut self, top: usize) {
        // SAFETY: the caller promises that the word is mapped, and is ours.
        unsafe { link(top).write(self.newest) };
        (self.newest, self.len) = (top, self.len + 1);
    }
}
