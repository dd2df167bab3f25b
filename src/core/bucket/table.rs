//! A CPU's table of buckets, and the hit.
//!
//! The size classes come first in a table, and the named zones after them. So one guard and one
//! flush serve every kind of zone.
//!
//! A hit takes no lock, writes only to this CPU's cache, calls nothing, cannot panic and never
//! touches the item. Whatever is rare is made to look like an empty bucket, and needs no test of its
//! own. To stop a CPU's hits, another CPU *closes* its cache: it points [`Cache::buckets`] at a static
//! table whose buckets have no places.

use core::cell::Cell;
use core::marker::PhantomData;
use core::ptr::NonNull;

use super::Bucket;
use crate::core::arena::{Item, Ranges};
use crate::core::region::{padded, pointer};
use crate::core::size_class::CLASSES;
use crate::platform::guard::{Access, Cache, Cpus};
use crate::platform::sync::Ordering;
use crate::platform::{CACHE_LINE, Platform};

/// What lies just before a table's buckets.
#[repr(C, align(16))]
struct Header {
    /// The bytes of buckets that follow. Hits read it, so it never changes.
    len: usize,
    /// The buckets that a flush has emptied so far. It is used under the arena's lock.
    flushed: Cell<usize>,
}

/// A table with a bucket for each size class, and no places.
#[repr(C)]
struct Closed(Header, [Bucket; CLASSES]);

// SAFETY: only hits use this table, and a hit writes to a bucket only if that has places.
unsafe impl Sync for Closed {}

/// The table that hits use in every closed cache.
static CLOSED: Closed = Closed(
    Header {
        len: 0,
        flushed: Cell::new(0),
    },
    [const { Bucket::new() }; CLASSES],
);

/// The `buckets` of a closed cache.
const fn closed_buckets() -> *mut u8 {
    let header = (&raw const CLOSED).cast::<Header>();
    header.wrapping_add(1).cast_mut().cast()
}

/// The byte offset of the bucket at `index` in a table.
#[inline(always)]
pub(crate) const fn slot_offset(index: usize) -> usize {
    index * size_of::<Bucket>()
}

/// A table, as the address of its first bucket. It is valid while the guard of its open cache is
/// held, or the arena's lock.
#[derive(Clone, Copy)]
pub(super) struct Table<'a>(NonNull<u8>, PhantomData<&'a Cache>);

impl<'a> Table<'a> {
    /// The length of the block of a table with `slots` buckets.
    const fn bytes(slots: usize) -> usize {
        padded(size_of::<Header>() + slot_offset(slots))
    }

    /// The table of `cache`, if it has one. `_locked` is of its arena.
    pub(super) fn of(cache: &'a Cache, _locked: &Ranges) -> Option<Self> {
        // Relaxed: the pointer is written only under the lock.
        NonNull::new(cache.table.load(Ordering::Relaxed)).map(|first| Self(first, PhantomData))
    }

    /// The table that hits use in `cache`, which may be the closed one.
    ///
    /// # Safety
    ///
    /// The caller holds the cache's guard for `'a`.
    #[inline(always)]
    pub(super) unsafe fn entered(cache: &'a Cache) -> Self {
        // SAFETY: by the contract of `Access`, an entered cache has a table for hits. Relaxed:
        // the guard orders this with the writes that set up the table.
        Self(
            unsafe { NonNull::new_unchecked(cache.buckets.load(Ordering::Relaxed)) },
            PhantomData,
        )
    }

    /// Gives `cache`, which has none, an open table of `slots` buckets, if memory is at hand.
    pub(super) fn make(cache: &'a Cache, ranges: &mut Ranges, slots: usize) -> Option<Self> {
        let (at, _) = ranges.alloc_row(Self::bytes(slots), CACHE_LINE, 1)?;
        // SAFETY: the block is fresh. All zeroes is a valid header, and a bucket without places.
        let first = unsafe {
            pointer::<u8>(at).write_bytes(0, Self::bytes(slots));
            pointer::<Header>(at).as_mut().len = slot_offset(slots);
            pointer::<u8>(at + size_of::<Header>())
        };
        // Relaxed: the caller holds the lock and the guard, which order these for later holders.
        cache.quiet.store(false, Ordering::Relaxed);
        cache.table.store(first.as_ptr(), Ordering::Relaxed);
        cache.buckets.store(first.as_ptr(), Ordering::Relaxed);
        Some(Self(first, PhantomData))
    }

    /// Frees the table of `cache`.
    ///
    /// # Safety
    ///
    /// The cache is closed, nobody else is using the table, and no bucket has places.
    pub(super) unsafe fn free(self, cache: &Cache, ranges: &mut Ranges) {
        // Relaxed: the pointer is written and followed only under the lock.
        cache.table.store(core::ptr::null_mut(), Ordering::Relaxed);
        cache.share.set(0);
        let (at, len) = self.block();
        // SAFETY: `make` allocated that block, and nothing leads to it now.
        unsafe { ranges.release(at, len) }
    }

    /// Its header.
    #[inline(always)]
    fn header(self) -> &'a Header {
        // SAFETY: a header lies before the buckets of every heap's table, and of the closed one.
        unsafe { self.0.cast::<Header>().sub(1).as_ref() }
    }

    /// How many buckets it has.
    pub(super) fn slots(self) -> usize {
        self.header().len / size_of::<Bucket>()
    }

    /// The address and the length of its block.
    pub(super) fn block(self) -> (usize, usize) {
        (
            self.0.addr().get() - size_of::<Header>(),
            Self::bytes(self.slots()),
        )
    }

    /// See [`Header::flushed`].
    pub(super) fn flushed(self) -> &'a Cell<usize> {
        &self.header().flushed
    }

    /// The bucket at `offset`, which is a [`slot_offset`] or `usize::MAX`, if it has one there.
    #[inline(always)]
    pub(super) fn bucket(self, offset: usize) -> Option<&'a Bucket> {
        // SAFETY: the header says how far the buckets reach.
        (offset < self.header().len).then(|| unsafe { self.0.add(offset).cast().as_ref() })
    }
}

impl Cache {
    /// A closed cache whose guard is free. The hosted guard needs this, since its `try_enter` does
    /// not test `ready`, and so must never meet a null `buckets`.
    #[cfg(feature = "std")]
    pub(crate) const fn closed() -> Self {
        Self::with_buckets(closed_buckets(), true)
    }

    /// Takes the guard of the caller's cache, even for the first time, unless it is held. The caller
    /// holds the allocator's lock.
    pub(crate) fn try_enter_locked<P: Platform>(&self) -> bool {
        // Relaxed: the lock orders these calls, and leaving the guard publishes the store to hits.
        if self.buckets.load(Ordering::Relaxed).is_null() {
            // `ready` has been clear from the start, so nobody has entered, and the caller now
            // counts as the guard's holder.
            self.buckets.store(closed_buckets(), Ordering::Relaxed);
            return true;
        }
        P::Guard::try_enter::<P>(self)
    }

    /// Sends the owner's requests down the slow path, where it flushes this cache. That has a
    /// table, and the caller holds the arena's lock.
    pub(crate) fn close(&self) {
        // Relaxed: a request that still sees the old pointer uses a table that is still there.
        self.buckets.store(closed_buckets(), Ordering::Relaxed);
        self.share.set(usize::MAX);
    }

    /// Whether it has a table, and has been closed since that was made.
    pub(super) fn is_closed(&self) -> bool {
        self.share.get() == usize::MAX
    }
}

/// Keeps the caller on its CPU while it lives, if the guard needs that.
pub(super) struct Pin<P: Platform>(PhantomData<*mut P>);

impl<P: Platform> Pin<P> {
    /// Pins the caller.
    #[inline(always)]
    pub(super) fn new() -> Self {
        if P::Guard::PINS {
            P::pin();
        }
        Self(PhantomData)
    }
}

impl<P: Platform> Drop for Pin<P> {
    #[inline(always)]
    fn drop(&mut self) {
        if P::Guard::PINS {
            // SAFETY: every `Pin` in this crate is scoped, so this matches the latest `pin`.
            unsafe { P::unpin() };
        }
    }
}

/// Runs `work` without leaving this CPU, if the guard needs that.
#[inline(always)]
pub(crate) fn pinned<P: Platform, R>(work: impl FnOnce() -> R) -> R {
    let _pin = Pin::<P>::new();
    work()
}

/// Where a zone's bucket is in every CPU's table: a [`slot_offset`].
#[derive(Clone, Copy)]
pub(crate) enum SlotAt {
    /// One that every table has: a size class's, or one of a frame allocator's.
    Fixed(usize),
    /// That of a named zone, which a table may be too short for. It is `usize::MAX` for a zone that
    /// has none yet.
    Named(usize),
}

/// Runs `work` on one bucket of this CPU's cache, unless the cache is busy or lacks that bucket.
///
/// # Safety
///
/// `at`, if `Fixed`, is within every table of these caches. `P` is their platform.
#[inline(always)]
unsafe fn hit<P: Platform, R>(
    cpus: &Cpus,
    at: SlotAt,
    work: impl FnOnce(&Bucket) -> Option<R>,
) -> Option<R> {
    let _pin = Pin::<P>::new();
    let cache = P::Guard::find_for_hit::<P>(cpus)?;
    if !P::Guard::try_enter::<P>(cache) {
        return None;
    }
    // SAFETY: the guard is held until it is left here. The caller promises that a fixed offset is
    // in range.
    unsafe {
        let table = Table::entered(cache);
        let result = match at {
            SlotAt::Fixed(offset) => work(table.0.add(offset).cast().as_ref()),
            SlotAt::Named(offset) => table.bucket(offset).and_then(work),
        };
        P::Guard::leave(cache);
        result
    }
}

/// Takes the newest item from this CPU's bucket `at`, if there is one and it `fits`.
///
/// # Safety
///
/// `at` is that of a live zone of these caches, and `P` is their platform.
#[inline(always)]
pub(crate) unsafe fn pop<P: Platform>(
    cpus: &Cpus,
    at: SlotAt,
    fits: impl FnOnce(Item) -> bool,
) -> Option<Item> {
    // SAFETY: the caller promises a live zone's offset, and the platform of these caches.
    unsafe {
        hit::<P, _>(cpus, at, |bucket| {
            bucket.pop(fits).inspect(|_| bucket.count_request())
        })
    }
}

/// Puts `item` in this CPU's bucket `at`, and says whether that took it.
///
/// # Safety
///
/// As for [`pop`]; `item` is that zone's, and is not used again if it was taken.
#[inline(always)]
pub(crate) unsafe fn push<P: Platform>(cpus: &Cpus, at: SlotAt, item: Item) -> bool {
    // SAFETY: the caller promises a live zone's offset, and the platform of these caches.
    unsafe { hit::<P, _>(cpus, at, |bucket| bucket.push(item).then_some(())) }.is_some()
}
