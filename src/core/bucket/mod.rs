//! Caches: a bucket for each zone on each CPU, and each zone's depot behind them. To this layer an
//! item is only a pointer.

mod depot;
mod flush;
mod share;
mod stack;
mod stock;
mod table;
mod visit;

use core::marker::PhantomData;
use core::ptr::{self, NonNull};

pub(crate) use depot::Depot;
pub(crate) use flush::Reach;
pub(crate) use share::MIN_DEPTH;
pub(crate) use stack::Bucket;
pub(crate) use stock::Stock;
pub(crate) use table::{SlotAt, pinned, pop, push, slot_offset};

use super::arena::{Arena, Item, Place, Ranges};
use crate::core::size_class::{CLASSES, SizeClass};
use crate::platform::guard::{Access, Cache, Cpus};
use crate::platform::sync::{Gauge, Ordering};
use crate::platform::{Invariant, Platform};
use share::Share;
use stack::Node;
use table::Table;

/// What a miss needs to know of a zone: where its bucket and depot are, and how much they may hold
/// under the present share. A bucket's *depth* is its number of places for items.
#[derive(Clone, Copy)]
pub(crate) struct Caching<'a> {
    /// The index of its bucket in every CPU's table.
    pub(crate) slot: usize,
    /// Its depot. A named zone's does not move, and outlives its buckets.
    pub(crate) depot: &'a Depot,
    /// The depth of a new bucket, and the least that it should have: even, and 0 for none.
    pub(crate) depth: usize,
    /// The most that a bucket may have.
    pub(crate) max_depth: usize,
    /// The most items in its buckets and its depot together.
    pub(crate) max_cached: usize,
}

/// What became of an item that was freed after a miss.
pub(crate) enum Spilled {
    /// It is cached.
    Cached,
    /// This CPU has no bucket for it.
    Refused,
    /// It is the newest in its bucket already.
    Twice,
}

/// A heap's caches, over the arena that their tables and buckets come from. Nothing points into
/// this value, so it may move.
#[repr(C)]
pub(crate) struct Caches<P, A: ?Sized = [Cache]> {
    /// The size classes' depots. They come first, and so start on a cache line.
    pub(crate) depots: [Depot; CLASSES],
    /// The raw memory.
    pub(crate) arena: Arena,
    /// How many slots named zones have been given.
    pub(crate) named_slots: Gauge,
    /// How much may be cached.
    pub(crate) share: Share,
    /// The platform of every lock and guard here.
    platform: Invariant<P>,
    /// Each CPU's cache.
    pub(crate) cpus: Cpus<A>,
}

impl<P, const CPUS: usize> Caches<P, [Cache; CPUS]> {
    /// No memory and no caches, all zeroes.
    pub(crate) const fn new() -> Self {
        Self {
            depots: [const { Depot::new() }; CLASSES],
            arena: Arena::new(),
            named_slots: Gauge::new(0),
            share: Share::new(),
            platform: PhantomData,
            cpus: Cpus::new(),
        }
    }
}

impl<P: Platform> Caches<P> {
    /// Takes an item of `zone` after a miss. An empty bucket is half filled first: from the depot,
    /// or else by `import`, which runs under the guard.
    ///
    /// # Safety
    ///
    /// `import` writes free items of the zone to as many of its first places as it returns.
    #[inline(always)]
    pub(crate) unsafe fn refill(
        &self,
        zone: &Caching,
        import: impl FnOnce(&mut [Place]) -> usize,
    ) -> Option<Item> {
        self.with_own_bucket(zone, |bucket| {
            if bucket.len() == 0 {
                let fill = |places: &mut [Place]| match self.withdraw(zone.depot, places) {
                    0 => import(places),
                    count => count,
                };
                // SAFETY: the guard is held, and both suppliers say how many places they wrote.
                unsafe { bucket.fill(bucket.depth() / 2, fill) };
            }
            bucket.pop(|_| true)
        })
    }

    /// Caches `item` after a miss. A full bucket first gives half of its items to the depot, if that
    /// holds fewer than `capacity`, or else up to `most` to `overflow`, which runs under the guard.
    ///
    /// # Safety
    ///
    /// `item` is a live item of the zone, which the caller gives up if it is cached. `most` is not 0.
    #[inline(always)]
    pub(crate) unsafe fn spill(
        &self,
        zone: &Caching,
        capacity: usize,
        item: Item,
        most: usize,
        overflow: impl FnOnce(&[Item]),
    ) -> Spilled {
        let spilled = self.with_own_bucket(zone, |bucket| {
            if bucket.newest(1) == [item] {
                return Some(Spilled::Twice);
            }
            if bucket.len() == bucket.depth() {
                let half = bucket.newest(bucket.depth() / 2);
                // SAFETY: these are the bucket's newest items, and it gives up those that move.
                unsafe {
                    let mut moved = self.deposit(zone, capacity, half);
                    if moved == 0 {
                        moved = most.min(half.len());
                        overflow(bucket.newest(moved));
                    }
                    bucket.set_len(bucket.len() - moved);
                }
            }
            let add = |places: &mut [Place]| {
                places[0].write(item);
                1
            };
            // SAFETY: the guard is held, the bucket has room, and one place is written.
            unsafe { bucket.fill(1, add) };
            Some(Spilled::Cached)
        });
        spilled.unwrap_or(Spilled::Refused)
    }

    /// Puts the last of `items` in this CPU's bucket of `zone`, as many as fit, and returns how many.
    ///
    /// # Safety
    ///
    /// They are free items of the zone, and the caller gives up those that are taken.
    pub(crate) unsafe fn keep(&self, zone: &Caching, items: &[Item]) -> usize {
        let push_all = |bucket: &Bucket| {
            items
                .iter()
                .rev()
                .take_while(|&&it| bucket.push(it))
                .count()
        };
        self.with_own_bucket(zone, |bucket| Some(push_all(bucket)))
            .unwrap_or(0)
    }

    /// Moves items from `depot` to the first of `places`, and returns how many.
    #[inline(always)]
    fn withdraw(&self, depot: &Depot, places: &mut [Place]) -> usize {
        depot.trips.set(depot.trips.get().wrapping_add(1));
        match depot.len.get() {
            0 => 0,
            _ => depot.lock::<P>(&self.cpus).take(places),
        }
    }

    /// Moves the last of `items` to the depot of `zone`, as far as `capacity` and memory allow, and
    /// returns how many.
    ///
    /// # Safety
    ///
    /// They are free items of the zone, and the caller gives up those that are taken.
    #[inline(never)]
    pub(crate) unsafe fn deposit(&self, zone: &Caching, capacity: usize, items: &[Item]) -> usize {
        let (depot, mut node) = (zone.depot, None);
        depot.trips.set(depot.trips.get().wrapping_add(1));
        while node.is_some() || depot.len.get() < capacity {
            let mut held = depot.lock::<P>(&self.cpus);
            let most = capacity.min(zone.max_cached.saturating_sub(depot.claimed.get()));
            let count = items.len().min(most.saturating_sub(depot.len.get()));
            // SAFETY: a node has just been allocated, and the caller gives up the items.
            let moved = unsafe {
                node.inspect(|&node| held.adopt(node));
                held.put(&items[items.len() - count..])
            };
            if moved > 0 || count == 0 {
                return moved;
            }
            // The arena's lock comes before a depot's.
            drop(held);
            node = Node::alloc(
                &mut self.arena.lock::<P>(),
                (2 * items.len()).max(MIN_DEPTH),
            );
            if node.is_none() {
                break;
            }
        }
        0
    }

    /// The bytes that CPUs' buckets of the size classes would hold if they were full.
    pub(crate) fn class_places(&self) -> usize {
        let each = SizeClass::all().zip(&self.depots);
        each.fold(0, |sum, (class, depot)| {
            sum.saturating_add(depot.claimed.get().saturating_mul(class.size()))
        })
    }

    /// Frees the empty nodes of `depot`.
    pub(crate) fn free_spares(&self, depot: &Depot) {
        while depot.spares.get() > 0
            && let Some(node) = { depot.lock::<P>(&self.cpus).take_spare() }
        {
            // SAFETY: the depot has given the node up, and all nodes are this arena's.
            unsafe { Node::free(node, &mut self.arena.lock::<P>()) };
        }
    }

    /// Runs `work` with this CPU's guard, unless the caller has no cache or has interrupted its user.
    #[inline(always)]
    fn with_own_cache<R>(&self, work: impl FnOnce(&Cache) -> Option<R>) -> Option<R> {
        pinned::<P, _>(|| {
            let cache = P::Guard::attach::<P>(&self.cpus)?;
            if !P::Guard::try_enter::<P>(cache) && !self.enter_new_cache(cache) {
                return None;
            }
            let result = work(cache);
            // SAFETY: the guard was taken above.
            unsafe { P::Guard::leave(cache) };
            result
        })
    }

    /// Takes the guard of `cache` if that seemed held only because it has never been used.
    #[cold]
    fn enter_new_cache(&self, cache: &Cache) -> bool {
        // Relaxed: only a hint, which is tested again under the lock.
        if cache.buckets.load(Ordering::Relaxed).is_null() {
            let _held = self.arena.lock::<P>();
            return cache.try_enter_locked::<P>();
        }
        P::Guard::collided::<P>(&self.cpus);
        false
    }

    /// Runs `work` on this CPU's bucket of `zone`, which is replaced first if its depth is out of
    /// the zone's bounds. Gives `None` if the CPU cannot have a bucket now.
    #[inline(always)]
    fn with_own_bucket<R>(
        &self,
        zone: &Caching,
        work: impl FnOnce(&Bucket) -> Option<R>,
    ) -> Option<R> {
        self.with_own_cache(|cache| {
            // SAFETY: the guard is held.
            let mut bucket = unsafe { Table::entered(cache) }.bucket(slot_offset(zone.slot));
            if !(zone.depth..=zone.max_depth).contains(&bucket.map_or(0, Bucket::depth)) {
                bucket = self.renew(cache, zone);
            }
            work(bucket.filter(|bucket| bucket.depth() > 0)?)
        })
    }

    /// Gives the caller's `cache` a new, empty bucket of `zone`, if it can. Any old one joins the depot.
    #[cold]
    #[inline(never)]
    fn renew<'a>(&self, cache: &'a Cache, zone: &Caching) -> Option<&'a Bucket> {
        let held = &mut self.arena.lock::<P>();
        // Relaxed: the lock guards the flag.
        if !cache.counted.load(Ordering::Relaxed) {
            cache.counted.store(true, Ordering::Relaxed);
            self.share.cpus.add(1);
            self.set_share();
            if self.share.cpus.get() > 1 {
                // The depth was worked out for a larger share.
                return None;
            }
        }
        let slots = CLASSES + 2 * self.named_slots.get();
        let table = match Table::of(cache, held) {
            Some(_) if cache.is_closed() => return None,
            Some(table) => table,
            None => Table::make(cache, held, slots)?,
        };
        cache
            .share
            .set(cache.share.get().max(self.share.bytes.get()));
        let Some(bucket) = table.bucket(slot_offset(zone.slot)) else {
            // The next request flushes this table, and makes a longer one.
            cache.close();
            return None;
        };
        // SAFETY: the guard and the lock are held.
        unsafe { self.retire(held, zone.slot, bucket) };
        let mut depot = zone.depot.lock::<P>(&self.cpus);
        // Each bucket that joins a depot leaves a node there, so each new one takes a node away.
        if let Some(spare) = depot.take_spare() {
            // SAFETY: the depot has given the node up.
            unsafe { Node::free(spare, held) };
        }
        let cached = zone.depot.claimed.get() + zone.depot.len.get() + zone.depth;
        if zone.depth == 0 || cached > zone.max_cached {
            return None;
        }
        let mut node = Node::alloc(held, zone.depth)?;
        zone.depot.claimed.add(zone.depth);
        // SAFETY: the node is fresh, and its header lies before its places.
        unsafe {
            if zone.slot >= CLASSES {
                node.as_mut().link = ptr::from_ref(zone.depot).cast_mut().cast();
            }
            bucket.install_places(Node::places(node), zone.depth);
        }
        Some(bucket)
    }

    /// Takes the places from `bucket`, which is at `slot`. They join its depot if they hold items.
    ///
    /// # Safety
    ///
    /// Nobody else is using the bucket, and `ranges` are this arena's.
    #[inline(never)]
    unsafe fn retire(&self, ranges: &mut Ranges, slot: usize, bucket: &Bucket) {
        let Some(mut node) = bucket.node() else {
            return;
        };
        // SAFETY: the bucket owned its node. A named zone takes its buckets back under the arena's
        // lock before its depot goes, so the link is good.
        unsafe {
            let header = node.as_mut();
            let depot = match self.depots.get(slot) {
                Some(depot) => depot,
                None => NonNull::new_unchecked(header.link).cast().as_ref(),
            };
            header.len = bucket.len() as u32;
            depot.count_requests::<P>(bucket.requests());
            bucket.set_requests(0);
            let mut held = depot.lock::<P>(&self.cpus);
            depot.claimed.sub(bucket.depth());
            match bucket.len() {
                0 => Node::free(node, ranges),
                _ => held.adopt(node),
            }
            bucket.install_places(ptr::null_mut(), 0);
        }
    }
}
