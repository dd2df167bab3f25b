//! Blocks set aside for the entries of a zone whose items have no room for them.
//!
//! A reserve, or a preallocated keg, promises items when the heap is full. Such an item needs a
//! block for its entry too, so a keg keeps its blocks for as long as it has as many items, whether
//! those are in use, cached, reserved or free.

use core::cell::Cell;
use core::ptr::NonNull;

use crate::platform::{Fault, FaultKind};

/// The start of a spare block.
struct Spare {
    /// The next one, or null.
    next: *mut Spare,
    /// The complement of that address, so that an overrun is noticed before the link is followed.
    seal: usize,
}

/// A stack of spare blocks. It is used only under the ledger's lock, or by the last user of its zone.
///
/// # Invariants
///
/// Each block is metadata of the heap, has [`ENTRY_SIZE`](super::ENTRY_SIZE) bytes, starts with a
/// [`Spare`], and belongs to this stack alone.
pub(crate) struct Spares {
    /// The newest.
    first: Cell<Option<NonNull<Spare>>>,
    /// How many there are.
    len: Cell<usize>,
    /// Those, and the blocks that have been lent to hold entries.
    owned: Cell<usize>,
}

// SAFETY: the blocks belong to the stack by its invariant, and the ledger's lock admits one user.
unsafe impl Sync for Spares {}

impl Spares {
    /// No blocks.
    pub(super) const fn new() -> Self {
        Self {
            first: Cell::new(None),
            len: Cell::new(0),
            owned: Cell::new(0),
        }
    }

    /// How many blocks the keg has, spare or lent.
    pub(crate) fn owned(&self) -> usize {
        self.owned.get()
    }

    /// Adds a new `block`.
    ///
    /// # Safety
    ///
    /// It is a block for an entry, from the heap's metadata, and the caller gives it up.
    pub(crate) unsafe fn add(&self, block: NonNull<u8>) {
        self.owned.update(|owned| owned + 1);
        // SAFETY: the caller gives up such a block, which now counts as one of this stack's.
        unsafe { self.take_back(block) };
    }

    /// Gives up a spare block for good, if the keg has more than `wanted`, spare or lent.
    pub(crate) fn remove_above(&self, wanted: usize) -> Result<Option<NonNull<u8>>, Fault> {
        if self.owned() <= wanted {
            return Ok(None);
        }
        let block = self.lend_above(0)?;
        (self.owned).update(|owned| owned - usize::from(block.is_some()));
        Ok(block)
    }

    /// Makes `block` a spare one again.
    ///
    /// # Safety
    ///
    /// This stack has lent it, and the caller gives it up.
    pub(crate) unsafe fn take_back(&self, block: NonNull<u8>) {
        let next = self.first.replace(Some(block.cast()));
        let next = next.map_or(core::ptr::null_mut(), NonNull::as_ptr);
        let seal = !next.addr();
        // SAFETY: the caller gives up a block that fits an entry, which is larger than this.
        // INVARIANT: it now starts with a `Spare`.
        unsafe { block.cast().write(Spare { next, seal }) };
        self.len.update(|len| len + 1);
    }

    /// Lends a block, if more than `kept` are spare.
    pub(crate) fn lend_above(&self, kept: usize) -> Result<Option<NonNull<u8>>, Fault> {
        let block = match self.first.get() {
            Some(block) if self.len.get() > kept => block,
            _ => return Ok(None),
        };
        // SAFETY: by the invariant it starts with a `Spare`, whose fields may hold any bytes.
        let Spare { next, seal } = unsafe { block.read() };
        if seal != !next.addr() {
            return Err(Fault::new(FaultKind::Corruption, block.addr().get()));
        }
        self.first.set(NonNull::new(next));
        self.len.update(|len| len - 1);
        Ok(Some(block.cast()))
    }
}
