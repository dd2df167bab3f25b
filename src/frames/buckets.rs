//! One CPU's two buckets of frames, in the tables.
//!
//! An entry does not own its frame. The frame's bit stays set, and whoever pops the entry must
//! still clear the bit to take it. So a double free is caught at once on any CPU, and any CPU can
//! take a frame that is in another's bucket. An entry whose frame has been taken that way is
//! *stale*.

use core::cell::Cell;
use core::num::NonZeroUsize;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicPtr, Ordering};

use super::block::Block;
use crate::core::{Bucket, SlotAt, slot_offset};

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

    /// Where its slot is, for a hit.
    #[inline(always)]
    pub(super) const fn slot(self) -> SlotAt {
        SlotAt::Fixed(slot_offset(self as usize))
    }
}

/// Encodes `frame` as a bucket's entry, which has the type of a pointer. The entry is `2 * frame +
/// 1`, so it is never null. With 32-bit pointers, frames numbered from 2^31 have no entry and
/// bypass the buckets.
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

/// One CPU's buckets. The slots come first, so that a pointer to this serves as the port's table of
/// slots.
#[repr(C, align(64))]
pub(super) struct Buckets {
    /// The cursors. Only the holder of the port's guard pops or pushes.
    slots: [Bucket; 2],
    /// The block that the last refill ended in. It is used under the allocator's lock.
    pub(super) held: Cell<Option<Block>>,
    /// The entries.
    places: [[AtomicPtr<u8>; DEPTH]; 2],
}

// SAFETY: `held` is used only under the allocator's lock, and a slot's cells are not written after
// `init`. Every other access is atomic, except that `Bucket::pop` reads an entry plainly. That needs
// the port's guard, as does every write of an entry, so the two never race.
unsafe impl Sync for Buckets {}

impl Buckets {
    /// Makes empty buckets at `place`.
    ///
    /// # Safety
    ///
    /// `place` is aligned and valid for writes, and is never used for anything else.
    pub(super) unsafe fn init(place: *mut Self) {
        // SAFETY: the caller promises that `place` is aligned, writable and the buckets' for ever.
        // Zeroes are valid slots and places, and `held` is written before a reference to it is
        // made. An `AtomicPtr<u8>` has the layout of the items that a slot expects.
        unsafe {
            place.write_bytes(0, 1);
            (&raw mut (*place).held).write(Cell::new(None));
            for (slot, places) in (*place).slots.iter().zip(&(*place).places) {
                slot.install_places(places.as_ptr().cast_mut().cast(), DEPTH);
            }
        }
    }

    /// How many entries one bucket has. Any CPU may call this.
    #[inline]
    pub(super) fn len(&self, side: Side) -> usize {
        self.slots[side as usize].len()
    }

    /// The frames in both buckets. Any CPU may call this, but if the owner is using the buckets it
    /// may get frames that have since left them.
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
    /// Access to `buckets`.
    ///
    /// # Safety
    ///
    /// The caller holds the allocator's lock, and the guard of the port that `buckets` belong to,
    /// for as long as the result lives.
    pub(super) unsafe fn new(buckets: &'a Buckets) -> Self {
        Self(buckets)
    }

    /// The block from which this CPU last refilled its bucket.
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

    /// Removes up to `most` of the newest frames from a bucket, and returns them. The iterator
    /// reads their old places, so use it up before anything is added to the bucket.
    #[inline]
    pub(super) fn drain(&self, side: Side, most: usize) -> impl Iterator<Item = u64> {
        let len = self.0.len(side);
        let left = len.saturating_sub(most);
        // SAFETY: `left` is at most the old length, so that many places hold entries. The caller of
        // `new` promised to hold the guard.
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
        // SAFETY: the loop above wrote an entry to each of these places. The caller of `new`
        // promised to hold the guard.
        unsafe { self.0.slots[side].set_len(frames.len()) };
        true
    }
}
