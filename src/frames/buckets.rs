//! One CPU's two buckets of frames, in the tables.
//!
//! An entry is a hint, not a claim: its frame's bit stays set, and whoever pops the entry must still
//! take the bit. So a double free shows at once on any CPU, and no frame is out of reach in a
//! bucket. An entry whose frame someone else has taken is *stale*.

use core::cell::Cell;
use core::num::NonZeroUsize;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicPtr, Ordering};

use super::block::Block;
use crate::cache::{Slot, slot_offset};

/// Entries in a bucket.
pub(super) const DEPTH: usize = 128;

/// One of a CPU's buckets.
#[derive(Clone, Copy)]
pub(super) enum Side {
    /// Frames for this CPU's next requests.
    Reuse,
    /// Freed frames on their way to the index, which are not handed out from here.
    Outgoing,
}

impl Side {
    /// Both.
    pub(super) const ALL: [Self; 2] = [Self::Reuse, Self::Outgoing];

    /// The offset of its slot, for a hit.
    #[inline(always)]
    pub(super) const fn offset(self) -> usize {
        slot_offset(self as usize)
    }
}

/// The entry for `frame`: odd, so that it is never null. Where a pointer has 32 bits, frames
/// numbered from 2^31 have none.
#[inline(always)]
pub(super) fn entry_of(frame: u64) -> Option<NonNull<u8>> {
    let doubled = usize::try_from(frame << 1).ok()?;
    Some(NonNull::dangling().with_addr(NonZeroUsize::MIN | doubled))
}

/// The frame of `entry`.
#[inline(always)]
pub(super) fn frame_of(entry: *mut u8) -> u64 {
    entry.addr() as u64 >> 1
}

/// The buckets. Their address is that of the port's table of slots.
#[repr(C, align(64))]
pub(super) struct Buckets {
    /// The cursors. Only the holder of the port's guard pops or pushes.
    slots: [Slot; 2],
    /// The block that the last refill ended in. It is used under the allocator's lock.
    pub(super) held: Cell<Option<Block>>,
    /// The entries.
    places: [[AtomicPtr<u8>; DEPTH]; 2],
}

// SAFETY: `held` is used under the lock, and a slot's cells are not written after `init`. All the
// rest is atomic, but for the reads in `Slot::pop`, which the guard keeps apart from every write.
unsafe impl Sync for Buckets {}

impl Buckets {
    /// Bytes of slots at the start.
    pub(super) const SLOTS: usize = slot_offset(Side::ALL.len());

    /// Makes empty buckets at `place`.
    ///
    /// # Safety
    ///
    /// `place` is valid for writes, and is theirs for ever.
    pub(super) unsafe fn init(place: *mut Self) {
        // SAFETY: the caller gives the memory. Zeroes are valid slots and places, and `held` is
        // written before any reference is made. A place has the layout of an item.
        unsafe {
            place.write_bytes(0, 1);
            (&raw mut (*place).held).write(Cell::new(None));
            for (slot, places) in (*place).slots.iter().zip(&(*place).places) {
                slot.install_places(places.as_ptr().cast_mut().cast(), DEPTH);
            }
        }
    }

    /// The entries in one bucket. Any CPU may ask.
    #[inline]
    pub(super) fn len(&self, side: Side) -> usize {
        let [base, top, _] = self.slots[side as usize].cursors();
        (top.addr() - base.addr()) / size_of::<NonNull<u8>>()
    }

    /// The frames in both buckets. Any CPU may ask; while the owner is using them, it may see frames
    /// that were there earlier.
    pub(super) fn frames(&self) -> impl Iterator<Item = u64> {
        (Side::ALL.into_iter())
            .flat_map(|side| frames_in(&self.places[side as usize][..self.len(side)]))
    }
}

/// The frames of the entries in `places`.
#[inline]
fn frames_in(places: &[AtomicPtr<u8>]) -> impl Iterator<Item = u64> {
    // Relaxed: an entry is only a hint. Another CPU may even see a place that is still null.
    (places.iter()).map(|place| frame_of(place.load(Ordering::Relaxed)))
}

/// A CPU's buckets, for the holder of their guard.
pub(super) struct Guarded<'a>(&'a Buckets);

impl<'a> Guarded<'a> {
    /// # Safety
    ///
    /// The caller holds the guard of the port that `buckets` belong to, for as long as this lives.
    pub(super) unsafe fn new(buckets: &'a Buckets) -> Self {
        Self(buckets)
    }

    /// The block that the CPU holds.
    pub(super) fn held(&self) -> &Cell<Option<Block>> {
        &self.0.held
    }

    /// Takes the newest frame of a bucket.
    #[inline]
    pub(super) fn pop(&self, side: Side) -> Option<u64> {
        self.0.slots[side as usize]
            .pop(|_| true)
            .map(|entry| frame_of(entry.as_ptr()))
    }

    /// Adds `frame` to a bucket, if it has an entry and there is room.
    #[inline]
    pub(super) fn push(&self, side: Side, frame: u64) -> bool {
        entry_of(frame).is_some_and(|entry| self.0.slots[side as usize].push(entry))
    }

    /// Takes the newest frames of a bucket, up to `most`. They are to be read before it is filled.
    #[inline]
    pub(super) fn drain(&self, side: Side, most: usize) -> impl Iterator<Item = u64> {
        let len = self.0.len(side);
        let left = len.saturating_sub(most);
        // SAFETY: these places held entries, and we hold the guard.
        unsafe { self.0.slots[side as usize].set_len(left) };
        frames_in(&self.0.places[side as usize][left..len])
    }

    /// Puts `frames` in the empty bucket for reuse, so that they are popped in that
    /// order. If they do not fit, or one has no entry, it takes none.
    #[inline]
    pub(super) fn fill(&self, frames: &[u64]) -> bool {
        let side = Side::Reuse as usize;
        let Some(places) = self.0.places[side].get(..frames.len()) else {
            return false;
        };
        for (place, &frame) in places.iter().zip(frames.iter().rev()) {
            let Some(entry) = entry_of(frame) else {
                return false;
            };
            // Relaxed: an entry is only a hint.
            place.store(entry.as_ptr(), Ordering::Relaxed);
        }
        // SAFETY: these places were written above, and we hold the guard.
        unsafe { self.0.slots[side].set_len(frames.len()) };
        true
    }
}
