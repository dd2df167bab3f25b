//! One CPU's buckets of frames, in the tables.
//!
//! An entry does not own its frame. The frame's bit stays set, and whoever pops the entry must
//! still clear the bit to take it. So a double free is caught at once on any CPU, and any CPU can
//! take a frame that is in another's bucket. An entry whose frame has been taken that way is
//! *stale*.

use core::cell::Cell;
use core::marker::PhantomData;
use core::num::NonZeroUsize;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;

use super::span::{Span, State, frames_of};
use super::state::{Allocator, Books};
use crate::core::{Bucket, SlotAt, pop, push, slot_offset};
use crate::platform::Platform;
use crate::platform::guard::{Access, Cache};
use crate::platform::sync::Ordering;

/// The places of each [`Kind`] of bucket. Lasting frames are the rarest.
const PLACES: [Range<usize>; 3] = [0..108, 108..140, 140..248];

/// The places that a refill leaves vacant, for frees.
const SLACK: usize = 12;

/// One of a CPU's buckets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Frames for requests without the hint.
    Ordinary,
    /// Frames for [lasting](super::Request::lasting) requests.
    Lasting,
    /// Freed frames on their way to the tree, which are not handed out from here.
    Outgoing,
}

/// Encodes `frame` as a bucket's entry, which has the type of a pointer. The entry is `2 * frame +
/// 1`, so it is never null. With 32-bit pointers, frames numbered from 2^31 have no entry and
/// bypass the buckets.
#[inline(always)]
fn entry_of(frame: u64) -> Option<NonNull<u8>> {
    let doubled = usize::try_from(frame << 1).ok()?;
    Some(NonNull::dangling().with_addr(NonZeroUsize::MIN | doubled))
}

/// The frame of `entry`.
#[inline(always)]
fn frame_of(entry: *mut u8) -> u64 {
    entry.addr() as u64 >> 1
}

/// The frames of the entries in `places`.
#[inline]
fn frames_in(places: &[AtomicPtr<u8>]) -> impl ExactSizeIterator<Item = u64> {
    // Relaxed: an entry is only a hint. Another CPU may even see a place that is still null.
    (places.iter()).map(|place| frame_of(place.load(Ordering::Relaxed)))
}

/// One CPU's buckets. The cursors come first, so that a pointer to this serves as the cache's table.
#[repr(C, align(64))]
pub(super) struct Buckets {
    /// The cursors of each [`Kind`]. Only the holder of the cache's guard pops or pushes.
    cursors: [Bucket; 3],
    /// The entries. A push reads the word before a bucket's first place, so they come next: only
    /// the holder of the guard writes any such word.
    places: [AtomicPtr<u8>; PLACES[2].end],
    /// The block from which the ordinary bucket is filled, and the lasting one, as its span and one
    /// of its frames. They are used under the allocator's lock.
    pub(super) held: [Cell<Option<(&'static Span, u64)>>; 2],
}

// SAFETY: `held`, and the cells of the spans that it leads to, are used only under the allocator's
// lock. The cursors' bounds are not written after `init`. Every other access is atomic, except that a
// hit reads an entry plainly. That needs the cache's guard, as does every write of an entry, so the
// two never race.
unsafe impl Sync for Buckets {}

impl Buckets {
    /// Makes empty buckets at `place`.
    ///
    /// # Safety
    ///
    /// `place` is aligned and valid for writes, and is never used for anything else.
    pub(super) unsafe fn init(place: *mut Self) {
        // SAFETY: the caller promises that `place` is aligned, writable and the buckets' for ever.
        // Zeroes are valid cursors and places, and `held` is written before a reference to it is
        // made. An `AtomicPtr<u8>` has the layout of the items that a bucket expects. Each
        // pointer is derived from `place`, so the word before it may be read too.
        unsafe {
            place.write_bytes(0, 1);
            (&raw mut (*place).held).write([Cell::new(None), Cell::new(None)]);
            let first = (&raw mut (*place).places).cast::<NonNull<u8>>();
            for (bucket, places) in (*place).cursors.iter().zip(PLACES) {
                bucket.install_places(first.add(places.start), places.len());
            }
        }
    }

    /// The entries in all of them. Any CPU may call this.
    pub(super) fn len(&self) -> usize {
        self.cursors.iter().map(Bucket::len).sum()
    }

    /// The frames in all of them. Any CPU may call this, but if the owner is using the buckets it
    /// may get frames that have since left them.
    pub(super) fn frames(&self) -> impl Iterator<Item = u64> {
        (self.cursors.iter().zip(PLACES))
            .flat_map(|(bucket, places)| frames_in(&self.places[places][..bucket.len()]))
    }
}

impl<P: Platform> Allocator<P> {
    /// Takes the newest entry of this CPU's bucket of this `kind`, as a hit.
    #[inline(always)]
    pub(super) fn pop(&self, kind: Kind) -> Option<u64> {
        let at = SlotAt::Fixed(slot_offset(kind as usize));
        // SAFETY: the allocator is invariant in `P`, so its caches are used with no other platform.
        // By its invariant, a cache that can be entered leads to a `Buckets`, which has this bucket.
        unsafe { pop::<P>(&self.cpus, at, |_| true) }.map(|entry| frame_of(entry.as_ptr()))
    }

    /// Puts `frame` in this CPU's bucket of this `kind`, if a hit can.
    #[inline(always)]
    pub(super) fn push(&self, kind: Kind, frame: u64) -> bool {
        let at = SlotAt::Fixed(slot_offset(kind as usize));
        // SAFETY: as in `pop`. An entry is not a real item, but nothing dereferences it.
        entry_of(frame).is_some_and(|entry| unsafe { push::<P>(&self.cpus, at, entry) })
    }

    /// This CPU's buckets, for a miss, unless it has none or they are in use.
    ///
    /// # Safety
    ///
    /// The caller is pinned until it has dropped the result, and `books` are this allocator's.
    #[inline]
    pub(super) unsafe fn own_buckets(&self, books: &Books) -> Option<OwnBuckets<'_, P>> {
        let cache = P::Guard::attach::<P>(&self.cpus)?;
        let offset = ptr::from_ref(cache).addr() - self.cpus.by_cpu.as_ptr().addr();
        let buckets = books.buckets.get(offset / size_of::<Cache>())?;
        if !cache.try_enter_locked::<P>() {
            P::Guard::collided::<P>(&self.cpus);
            return None;
        }
        // INVARIANT: these buckets have the cache's number. Relaxed: hits read this under the guard,
        // and the lock orders it after the buckets were made.
        (cache.buckets).store(ptr::from_ref(buckets).cast_mut().cast(), Ordering::Relaxed);
        Some(OwnBuckets {
            cache,
            buckets,
            platform: PhantomData,
        })
    }
}

/// A CPU's buckets, whose guard is held until this is dropped.
pub(super) struct OwnBuckets<'a, P: Platform> {
    /// The cache whose guard it is.
    cache: &'a Cache,
    /// The buckets.
    pub(super) buckets: &'a Buckets,
    /// The guard belongs to this CPU.
    platform: PhantomData<*mut P>,
}

impl<P: Platform> OwnBuckets<'_, P> {
    /// Takes the newest frame of a bucket.
    #[inline]
    pub(super) fn pop(&self, kind: Kind) -> Option<u64> {
        let entry = self.buckets.cursors[kind as usize].pop(|_| true)?;
        Some(frame_of(entry.as_ptr()))
    }

    /// Adds `frame` to a bucket, if it has an entry and the bucket takes that.
    #[inline]
    pub(super) fn push(&self, kind: Kind, frame: u64) -> bool {
        entry_of(frame).is_some_and(|entry| self.buckets.cursors[kind as usize].push(entry))
    }

    /// Empties the outgoing bucket, and returns its frames. The iterator reads their old places, so
    /// use it up before anything is added to the bucket.
    #[inline]
    pub(super) fn drain(&self) -> impl ExactSizeIterator<Item = u64> {
        let bucket = &self.buckets.cursors[Kind::Outgoing as usize];
        let len = bucket.len();
        // SAFETY: the guard is held, and an empty bucket needs no entries.
        unsafe { bucket.set_len(0) };
        frames_in(&self.buckets.places[PLACES[Kind::Outgoing as usize].start..][..len])
    }

    /// Puts the lowest free ones of the `frames` of `span` in the empty bucket of this `kind`, so
    /// that they are popped in ascending order. Returns how many.
    #[inline]
    pub(super) fn fill(&self, kind: Kind, span: &Span, frames: Range<u64>) -> usize {
        let places = &self.buckets.places[PLACES[kind as usize].clone()];
        let places = &places[..places.len() - SLACK];
        let mut vacant = places.len();
        'words: for (word, base, mask) in span.words(frames) {
            for entry in frames_of(base, State::Free.read(word) & mask).map_while(entry_of) {
                vacant -= 1;
                // Relaxed, here and below: an entry is only a hint.
                places[vacant].store(entry.as_ptr(), Ordering::Relaxed);
                if vacant == 0 {
                    break 'words;
                }
            }
        }
        if vacant > 0 {
            for (place, filled) in places.iter().zip(&places[vacant..]) {
                place.store(filled.load(Ordering::Relaxed), Ordering::Relaxed);
            }
        }
        // SAFETY: the guard is held, and so many of the first places have been given an entry.
        unsafe { self.buckets.cursors[kind as usize].set_len(places.len() - vacant) };
        places.len() - vacant
    }
}

impl<P: Platform> Drop for OwnBuckets<'_, P> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `own_buckets` took the guard, and only this drop leaves it.
        unsafe { P::Guard::leave(self.cache) };
    }
}
