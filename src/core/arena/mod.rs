//! The arena: regions, their free ranges and their slabs, behind one lock.
//!
//! No hold of that lock does more than a batch of work, so longer jobs are loops here that let go
//! between batches.

mod check;
mod chunks;
mod extend;
mod pages;
mod ranges;
mod resize;
mod slab;
mod walk;

use core::mem::{ManuallyDrop, MaybeUninit};
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

pub(crate) use check::Tally;
pub(crate) use chunks::{Need, chunk_for};
pub(crate) use ranges::{Free, Ranges};
pub(crate) use slab::{Keg, LARGEST_ITEM, Shape};
pub(crate) use walk::{Found, Piece};

use super::region::map::{SPAN, START};
use super::region::{Lookup, Origin, Region, RegionError, pointer};
use crate::core::size_class::{self, QUANTUM, SizeClass};
use crate::core::source::{Claimable, Source, SourceError};
use crate::platform::callout::Callout;
use crate::platform::fault::BadFree;
use crate::platform::lock::{Impatient, Lock, Locked, Suspects};
use crate::platform::sync::{AtomicUsize, Gauge, Ordering};
use crate::platform::{Fault, FaultKind, Platform, asan};

/// An item or a block.
pub(crate) type Item = NonNull<u8>;
/// A place for one.
pub(crate) type Place = MaybeUninit<Item>;

/// The most items, free ranges or marks that are handled in one hold of a lock.
pub(crate) const BATCH: usize = 64;

/// Slabs are made only while a free range is this long, or a source is expected to lend as much.
/// Part-used slabs are then a small part of free memory.
const AMPLE: usize = 4 << 20;

/// Raw memory. Nothing points into this value, so it may move, and it starts as all zeroes.
#[repr(C)]
pub(crate) struct Arena {
    /// The bytes in all regions.
    pub(crate) total: Gauge,
    /// The bytes that a source has lent.
    pub(crate) on_loan: Gauge,
    /// The bytes that the source is expected to lend yet. They count as free.
    pub(crate) credit: Gauge,
    /// Advances whenever a region's bounds or map change; see [`Lookup`].
    epoch: AtomicUsize,
    /// Calls of the source that are in progress.
    pub(crate) source_calls: Callout,
    /// The bytes in free ranges, as of the last hold of the lock.
    pub(crate) free: Gauge,
    /// The bytes of free items in slabs, likewise.
    vacant: Gauge,
    /// Everything else.
    state: Lock<State>,
}

/// What an arena's lock guards.
#[repr(C)]
struct State {
    /// The regions and free ranges.
    ranges: Ranges,
    /// The start of the newest region from a contiguous source, or 0.
    joined: usize,
    /// How many regions the heap's owner has ever added.
    added: usize,
    /// The source's latest answer.
    answer: Answer,
    /// What [`Arena::rejoin`] does, once a region has had an extension.
    rejoin: Option<fn(&Arena)>,
}

/// What a source has answered. Unlike an `Option`, it starts as zeroes.
#[derive(Clone, Copy)]
#[repr(u8)]
enum Answer {
    /// It has lent, or has not been asked.
    Lent,
    /// It has refused.
    Refused(SourceError),
}

/// Proof that an arena's lock is held.
pub(crate) struct Held<'a, P: Platform> {
    /// The arena.
    arena: &'a Arena,
    /// Its lock, which is opened before any damage is reported.
    state: ManuallyDrop<Locked<'a, State, P>>,
}

impl<P: Platform> Deref for Held<'_, P> {
    type Target = Ranges;

    #[inline(always)]
    fn deref(&self) -> &Ranges {
        &self.state.ranges
    }
}

impl<P: Platform> DerefMut for Held<'_, P> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Ranges {
        &mut self.state.ranges
    }
}

impl<P: Platform> Held<'_, P> {
    /// Opens the lock, and then reports any damage that was found under it.
    ///
    /// # Safety
    ///
    /// The value is not used again.
    #[inline(always)]
    unsafe fn open(&mut self) {
        let damaged = self.damaged;
        self.arena.free.set(self.free);
        self.arena.vacant.set(self.vacant);
        if damaged != 0 {
            // The fatal hook may use the heap.
            self.damaged = 0;
        }
        // SAFETY: the caller does not use the lock's guard again.
        unsafe { ManuallyDrop::drop(&mut self.state) };
        if damaged != 0 {
            BadFree(FaultKind::Corruption, damaged).report::<P>(Fault::HEAP);
        }
    }

    /// Notes that `region` has new bounds or a new map, or is gone.
    fn changed(&mut self, region: Option<&Region>) {
        // Relaxed: the lock orders writers. A block that lies in memory which has changed hands is
        // allocated after this, so its owner sees the new epoch.
        let epoch = &self.arena.epoch;
        epoch.store(
            epoch.load(Ordering::Relaxed).wrapping_add(1),
            Ordering::Relaxed,
        );
        self.zeroed = (0, 0);
        match region {
            Some(region) => self.visit(region),
            None => self.forget_recent(),
        }
    }

    /// Makes a region of the `len` bytes at `start`.
    ///
    /// # Safety
    ///
    /// Unless it is refused, the memory is the arena's from now on.
    #[inline(never)]
    unsafe fn add(
        &mut self,
        start: *mut u8,
        len: usize,
        origin: Origin,
    ) -> Result<&'static Region, RegionError> {
        let start = start.expose_provenance();
        Region::check(start, len)?;
        if self.regions.overlaps(start, start + (len - 1)) {
            return Err(RegionError::Overlaps);
        }
        asan::unpoison(start, len);
        // SAFETY: the memory has been checked, and is the arena's. A new region is one block.
        let region = unsafe { Region::write(start, len, origin) };
        self.state.added += usize::from(matches!(origin, Origin::Added(_)));
        self.regions.insert(region);
        self.arena.total.add(len);
        // SAFETY: nobody has that block.
        unsafe { self.release(region.first, region.top.get() - region.first) };
        Ok(region)
    }

    /// Adds `memory`, if the caller is the first to ask for it.
    pub(crate) fn claim(&mut self, memory: &'static Claimable) {
        if let Some(bytes) = memory.claim::<P>() {
            // SAFETY: the memory is static, and only its first claimant gets it.
            let added =
                unsafe { self.add(bytes.cast(), bytes.len(), Origin::Added(self.state.added)) };
            // It is large enough, so it is refused only if a caller has added it by unsafe means.
            debug_assert!(matches!(added, Ok(_) | Err(RegionError::Overlaps)));
        }
    }

    /// Opens the lock, and reports that no block of the size that was given is at `at`.
    #[cold]
    pub(crate) fn report_bad_free(mut self, at: usize) -> ! {
        let kind = self.blame(at);
        drop(self);
        BadFree(kind, at).report::<P>(Fault::HEAP)
    }

    /// Whether memory is ample enough for new slabs.
    #[inline]
    pub(crate) fn is_ample(&self) -> bool {
        self.arena.credit.get() >= AMPLE
            || self.filled_from(size_class::const_bin_of(AMPLE)).is_some()
    }

    /// How the source refused, if that was its latest answer.
    pub(crate) fn refusal(&self) -> Option<SourceError> {
        match self.state.answer {
            Answer::Lent => None,
            Answer::Refused(error) => Some(error),
        }
    }
}

impl<P: Platform> Drop for Held<'_, P> {
    #[inline(never)]
    fn drop(&mut self) {
        // SAFETY: nothing uses a value after its drop.
        unsafe { self.open() }
    }
}

impl Arena {
    /// No memory.
    pub(crate) const fn new() -> Self {
        Self {
            total: Gauge::new(0),
            on_loan: Gauge::new(0),
            credit: Gauge::new(0),
            epoch: AtomicUsize::new(0),
            source_calls: Callout::new(),
            free: Gauge::new(0),
            vacant: Gauge::new(0),
            state: Lock::new(State {
                ranges: Ranges::new(),
                joined: 0,
                added: 0,
                answer: Answer::Lent,
                rejoin: None,
            }),
        }
    }

    /// Takes the lock.
    #[inline]
    pub(crate) fn lock<P: Platform>(&self) -> Held<'_, P> {
        Held {
            arena: self,
            state: ManuallyDrop::new(self.state.lock()),
        }
    }

    /// Runs `work` under the lock without a call, for the requests of a crowded heap.
    #[inline(always)]
    pub(crate) fn locked<P: Platform, R>(&self, work: impl FnOnce(&mut Ranges) -> R) -> R {
        let mut held = ManuallyDrop::new(Held::<P> {
            arena: self,
            state: ManuallyDrop::new(self.state.lock_inline()),
        });
        let result = work(&mut held);
        // SAFETY: it is not used again, nor dropped.
        unsafe { held.open() };
        result
    }

    /// Takes the lock, unless it stays held for longer than the caller's `patience`, if it has any.
    pub(crate) fn try_lock<P: Platform>(
        &self,
        patience: Option<&Impatient>,
    ) -> Option<Held<'_, P>> {
        let Some(patience) = patience else {
            return Some(self.lock());
        };
        Some(Held {
            arena: self,
            state: ManuallyDrop::new(patience.lock(&self.state)?),
        })
    }

    /// Whether anyone seems to hold the lock.
    #[inline]
    pub(crate) fn is_held(&self) -> bool {
        self.state.is_held()
    }

    /// Whether one of `who` does.
    #[inline]
    pub(crate) fn is_held_by(&self, who: Suspects) -> bool {
        self.state.is_held_by(who)
    }

    /// Whether one of `who` holds that lock, or one that borrowing from `source` takes.
    pub(crate) fn is_busy_on(&self, source: &(impl Source + ?Sized), who: Suspects) -> bool {
        self.is_held_by(who)
            || self.source_calls.is_held_by(who)
            || source.pages().is_some_and(|pages| pages.is_held_by(who))
    }

    /// The bytes that are free, or that the source is expected to lend.
    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.free.get().saturating_add(self.credit.get())
    }

    /// The bytes in free ranges and in slabs' free items.
    #[inline]
    pub(crate) fn available(&self) -> usize {
        self.free.get().saturating_add(self.vacant.get())
    }

    /// Makes a region of the `len` bytes at `start`.
    ///
    /// # Safety
    ///
    /// Unless it is refused, the memory is valid, and is the arena's from now on.
    pub(crate) unsafe fn add<P: Platform>(
        &self,
        start: *mut u8,
        len: usize,
    ) -> Result<(), RegionError> {
        size_class::check_cpu::<P>();
        let mut held = self.lock::<P>();
        let origin = Origin::Added(held.state.added);
        // SAFETY: the caller gives the memory up.
        unsafe { held.add(start, len, origin) }.map(drop)
    }

    /// Whether `address` is in the memory that this arena hands out.
    pub(crate) fn contains<P: Platform>(&self, address: usize) -> bool {
        self.lock::<P>().regions.owning(address).is_some()
    }

    /// Whether any of its regions has some of `range`, which is not empty.
    pub(crate) fn overlaps<P: Platform>(&self, range: &core::ops::Range<usize>) -> bool {
        (self.lock::<P>().regions).overlaps(range.start, range.end - 1)
    }

    /// Offers each of its regions to `lookup`, which is this arena's.
    pub(crate) fn offer_regions<P: Platform>(&self, lookup: &Lookup) {
        self.for_each_region::<P>(&mut |_held, region| lookup.offer(&self.epoch, region));
    }

    /// Whether `address` is in a region that its `lookup` has. It takes no lock.
    pub(crate) fn is_offered(&self, lookup: &Lookup, address: usize) -> bool {
        lookup.find(&self.epoch, address).is_some()
    }

    /// Allocates a block for the heap's own use, of `len` bytes in whole quanta, if one is at hand.
    pub(crate) fn alloc_metadata<P: Platform>(&self, len: usize, align: usize) -> Option<Item> {
        let (at, _) = self.lock::<P>().alloc_row(len, align, 1)?;
        // SAFETY: the address is that of a block.
        Some(unsafe { pointer(at) })
    }

    /// Whether such a block of `len` bytes is at hand.
    pub(crate) fn has_range_for<P: Platform>(&self, len: usize) -> bool {
        self.lock::<P>().find(len, QUANTUM).is_some()
    }

    /// Frees a block from [`Arena::alloc_metadata`].
    ///
    /// # Safety
    ///
    /// It is a live block of `len` bytes, and is not used again.
    pub(crate) unsafe fn free_metadata<P: Platform>(&self, block: Item, len: usize) {
        // SAFETY: the caller gives the block up.
        unsafe { self.lock::<P>().release(block.addr().get(), len) }
    }

    /// The size class of the live block at `at`, if it is in a slab of the largest region in `lookup`.
    ///
    /// # Safety
    ///
    /// The block is live, and `lookup` is used only with this arena.
    #[inline(always)]
    pub(crate) unsafe fn slab_class(&self, lookup: &Lookup, at: usize) -> Option<SizeClass> {
        let (map, ..) = lookup.find_among(1, &self.epoch, at)?;
        // SAFETY: the live block keeps its region, and so that region's map.
        SizeClass::at(unsafe { map.slab_tag(at) }?.into())
    }

    /// The length of the live block or size class's item at `at`, if `lookup` finds it. It takes no lock.
    ///
    /// # Safety
    ///
    /// As for [`Arena::slab_class`].
    #[inline(never)]
    pub(crate) unsafe fn len_at_once(&self, lookup: &Lookup, at: usize) -> Option<usize> {
        let (map, top, epoch) = lookup.find(&self.epoch, at)?;
        // A map that has been replaced meanwhile may have only some of a dissolved slab's marks, so it is
        // neither searched nor believed. Relaxed: the epoch advanced before those marks were stored, and
        // the loads of the map acquire.
        let is_current = || self.epoch.load(Ordering::Relaxed) == epoch;
        // SAFETY: the live block keeps its region's map, which covers it up to `top`.
        let end = unsafe {
            if let Some(tag) = map.slab_tag(at) {
                return SizeClass::at(tag.into()).map(SizeClass::size);
            } else if !is_current() || map.get(at) & START == 0 || !at.is_multiple_of(QUANTUM) {
                return None;
            }
            map.next_mark(at + QUANTUM, top)?
        };
        is_current().then_some(end - at)
    }

    /// The length of the block or size class's item at `at`. Anything else goes to the fatal hook. Its
    /// region is offered to any `lookup`.
    ///
    /// # Safety
    ///
    /// As for [`Arena::slab_class`].
    #[inline(never)]
    pub(crate) unsafe fn len_of<P: Platform>(&self, lookup: Option<&Lookup>, at: usize) -> usize {
        let mut from = at.wrapping_add(QUANTUM);
        let fault = loop {
            let mut held = self.lock::<P>();
            let Some(region) = held.regions.owning(at) else {
                break FaultKind::ForeignPointer;
            };
            if let Some(lookup) = lookup {
                lookup.offer(&self.epoch, region);
            }
            let (map, last) = (
                region.map(),
                region.top.get().min(from.saturating_add(SPAN)),
            );
            // SAFETY: the map covers the region up to its top.
            unsafe {
                if let Some(tag) = map.slab_tag(at) {
                    match SizeClass::at(tag.into()) {
                        Some(class) => return class.size(),
                        None => break FaultKind::WrongZone,
                    }
                } else if map.get(at) & START == 0 || !at.is_multiple_of(QUANTUM) {
                    break held.blame(at);
                } else if let Some(end) = map.next_mark(from, last) {
                    return end - at;
                }
            }
            from = last;
        };
        BadFree(fault, at).report::<P>(Fault::HEAP)
    }
}
