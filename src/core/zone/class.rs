//! The size classes: the zones behind `alloc`, and the story of a miss.

use core::sync::atomic::AtomicU8;

use super::{AllocFlags, Handful, NO_ITEMS, Zones, free_to_keg, written};
use crate::core::arena::{BATCH, Item, Keg, Place, Shape};
use crate::core::bucket::{Caching, Reach, Spilled};
use crate::core::debug::{self, Frame};
use crate::core::size_class::SizeClass;
use crate::platform::fault::BadFree;
use crate::platform::sync::{AtomicUsize, Ordering};
use crate::platform::{Fault, FaultKind, Platform};

/// What a size class has besides its depot and its buckets.
pub(crate) struct Class {
    /// Its raw memory.
    pub(crate) keg: Keg,
    /// Requests that failed, wrapping.
    pub(crate) failures: AtomicUsize,
    /// The most alignment that it has been asked for and its size allows, as a shift. New rows get
    /// it. Relaxed: a stale value costs only a miss.
    align: AtomicU8,
}

impl Class {
    /// An unused one, all zeroes.
    pub(super) const fn new() -> Self {
        Self {
            keg: Keg::new(),
            failures: AtomicUsize::new(0),
            align: AtomicU8::new(0),
        }
    }
}

impl<P: Platform> Zones<P> {
    /// How the caches see `class`.
    #[inline(always)]
    fn class_caching(&self, class: SizeClass) -> Caching<'_> {
        let depth = self.caches.share.depth(class.size());
        Caching {
            slot: class.index(),
            depot: &self.caches.depots[class.index()],
            depth,
            max_depth: depth,
            max_cached: usize::MAX,
        }
    }

    /// The keg of `class`.
    #[inline(always)]
    pub(crate) fn keg(&self, class: SizeClass) -> &Keg {
        &self.classes[class.index()].keg
    }

    /// Poisons `items`, which have just left the keg, with the `debug` feature.
    ///
    /// # Safety
    ///
    /// They are the caller's.
    #[inline(always)]
    pub(crate) unsafe fn prepare(&self, class: SizeClass, items: &[Item]) {
        if debug::ON {
            for &item in items {
                // SAFETY: the item is the caller's, and has the class's size.
                unsafe { Frame::unused(class.size()).poison(item) };
            }
        }
    }

    /// Counts a request of `class` that missed, if the feature is on.
    #[inline(always)]
    pub(crate) fn count_request(&self, class: SizeClass) {
        self.caches.depots[class.index()].count_requests::<P>(1);
    }

    /// Serves a request that missed: refills this CPU's bucket from the depot, or else from the slabs
    /// and the free ranges. Without an item, the caller goes on to the free ranges itself.
    #[inline(never)]
    pub(crate) fn alloc_missed(&self, class: SizeClass, align: usize) -> Option<Item> {
        let (zone, shape) = (&self.classes[class.index()], Shape::of(class));
        if shape.size & (align - 1) != 0 {
            // Its neighbours in a row or a slab would not have that alignment.
            return None;
        }
        let shift = (align.trailing_zeros() as u8).max(zone.align.load(Ordering::Relaxed));
        if shift != zone.align.load(Ordering::Relaxed) {
            zone.align.store(shift, Ordering::Relaxed);
        }
        let import = |places: &mut [Place]| {
            let (mut held, most) = (self.caches.arena.lock::<P>(), places.len().min(BATCH));
            let (align, is_ample) = (Some(1 << shift), held.is_ample());
            let count = zone
                .keg
                .fill(&mut held, shape, align, is_ample, &mut places[..most]);
            drop(held);
            // SAFETY: the keg has written that many, and nobody else has seen them.
            unsafe { self.prepare(class, written(places, count)) };
            count
        };
        // SAFETY: `import` returns the keg's count of the places that it wrote.
        unsafe {
            self.if_aligned(
                class,
                self.caches.refill(&self.class_caching(class), import)?,
                align,
            )
        }
    }

    /// Takes an item of `class` from its depot or its slabs, for a request that has no bucket.
    pub(crate) fn take_uncached(&self, class: SizeClass, align: usize) -> Option<Item> {
        let (depot, keg) = (&self.caches.depots[class.index()], self.keg(class));
        let mut place = [Place::uninit()];
        // SAFETY: the place is read only once the depot or the keg has written it. The item is ours.
        unsafe {
            if depot.len.get() == 0 || depot.lock::<P>(&self.caches.cpus).take(&mut place) == 0 {
                let fill = || {
                    keg.fill(
                        &mut self.caches.arena.lock::<P>(),
                        Shape::of(class),
                        None,
                        false,
                        &mut place,
                    )
                };
                (keg.vacant.get() > 0)
                    .then(fill)
                    .filter(|&count| count == 1)?;
                self.prepare(class, written(&place, 1));
            }
            self.if_aligned(class, place[0].assume_init(), align)
        }
    }

    /// `item`, if it has this alignment. Otherwise it goes back to its keg, since in a cache it would
    /// be in the next request's way too.
    ///
    /// # Safety
    ///
    /// It has just been taken from `class`.
    #[inline(always)]
    unsafe fn if_aligned(&self, class: SizeClass, item: Item, align: usize) -> Option<Item> {
        if item.addr().get() & (align - 1) == 0 {
            return Some(item);
        }
        // SAFETY: nobody else has seen it.
        unsafe { self.release(class, &[item]) };
        None
    }

    /// Takes back an item that missed: makes room in this CPU's bucket, by way of the depot or else
    /// the slabs and the free ranges.
    ///
    /// # Safety
    ///
    /// It is a live item of `class`, and is not used again.
    #[inline(never)]
    pub(crate) unsafe fn free_missed(&self, class: SizeClass, item: Item) {
        let caching = self.class_caching(class);
        let capacity = self.caches.share.capacity(class.size(), false);
        // SAFETY: the caller gives up the item, and the bucket those that overflow.
        unsafe {
            let overflow = |items: &[Item]| self.release(class, items);
            match self.caches.spill(&caching, capacity, item, BATCH, overflow) {
                Spilled::Cached => {}
                Spilled::Refused => self.release(class, &[item]),
                Spilled::Twice => {
                    BadFree(FaultKind::DoubleFree, item.addr().get()).report::<P>(Fault::HEAP)
                }
            }
        }
    }

    /// Sends `items` of `class` to its keg.
    ///
    /// # Safety
    ///
    /// They are the caller's, and are not used again.
    pub(crate) unsafe fn release(&self, class: SizeClass, items: &[Item]) {
        // SAFETY: the caller gives the items up. Each was prepared as it left the keg.
        unsafe {
            if debug::ON {
                for &item in items {
                    Frame::unused(class.size()).check_poison::<P>(item, Fault::HEAP);
                }
            }
            free_to_keg::<P>(
                &self.caches.arena,
                self.keg(class),
                Shape::of(class),
                items,
                Fault::HEAP,
            );
        }
    }

    /// Releases from each size class's depot as many items as `excess` says, and frees the depots' empty nodes.
    #[inline(never)]
    pub(crate) fn drain_classes(&self, excess: &dyn Fn(SizeClass) -> usize) {
        let mut items: Handful = NO_ITEMS;
        for (class, depot) in SizeClass::all().zip(&self.caches.depots) {
            let mut left = excess(class);
            while left > 0
                && let count @ 1.. = {
                    depot
                        .lock::<P>(&self.caches.cpus)
                        .take(&mut items[..left.min(NO_ITEMS.len())])
                }
            {
                left -= count;
                // SAFETY: the depot has written that many, and given them up.
                unsafe { self.release(class, written(&items, count)) };
            }
            self.caches.free_spares(depot);
        }
    }

    /// Keeps the share up with the free memory, and empties this CPU's cache if it has fallen. That
    /// is also how a pinned CPU hears that another wants its items.
    #[inline(always)]
    pub(crate) fn follow_share(&self, flags: AllocFlags) {
        if self.caches.follow_share() {
            self.shed(flags);
        }
    }

    /// Empties this CPU's cache, and the size classes' depots too if `flags` allow.
    #[cold]
    #[inline(never)]
    fn shed(&self, flags: AllocFlags) {
        self.caches.flush(None, Reach::Own);
        if flags.may_reclaim() {
            self.drain_classes(&|class| self.caches.depots[class.index()].len.get());
        }
    }
}
