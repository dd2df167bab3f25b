//! This CPU's cache after a miss: items move between its bucket and the depot, and the bucket's
//! depth follows demand.

use super::bucket::{Bucket, Label};
use super::table::Table;
use super::{Caches, Line, Pin};
use crate::keg::{Item, Place};
use crate::platform::Platform;
use crate::platform::guard::Access;
use crate::platform::sync::{self, Ordering};
use crate::policy::{self, BATCH, HANDFUL, MAX_DEPTH};
use crate::size_class::CLASSES;

/// This CPU's cache, with its lock and its guard held, so that no hit is using it.
pub(crate) struct Cache<'a, P: Platform> {
    /// The slots.
    pub(super) table: Table<'a, P>,
    /// Whole buckets have gone to their depots, which may now be over their capacity.
    pub(crate) evicted: bool,
    /// Dropped after the lock is opened.
    _pin: Pin<P>,
}

impl<P: Platform> Drop for Cache<'_, P> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `guard_own` took the guard.
        unsafe { P::Guard::leave(self.table.port) };
    }
}

impl<P: Platform> Caches<P> {
    /// Takes the lock and the guard of this CPU's cache, unless the CPU has no port, or a hit is
    /// using it.
    ///
    /// With `request`, the caller is a miss and not a flush. It then opens the port to hits again,
    /// or gets `None` if another CPU has asked this one to flush.
    #[inline(never)]
    pub(super) fn guard_own(&self, request: bool) -> Option<Cache<'_, P>> {
        let pin = Pin::new();
        let mut table = self.lock(P::Guard::attach::<P>(&self.ports)?);
        // Relaxed: it is written under the lock, which is held.
        if request && table.port.asked.load(Ordering::Relaxed) {
            return None;
        }
        if !table.port.try_enter_locked::<P>() {
            P::Guard::collided::<P>(&self.ports);
            return None;
        }
        if request {
            if P::Guard::PINS && !core::mem::replace(&mut table.state.seen, true) {
                sync::add::<P>(&self.seen, 1);
            }
            table.open();
        }
        Some(Cache {
            table,
            evicted: false,
            _pin: pin,
        })
    }

    /// This CPU's cache for a request that missed, unless it cannot be had or has been asked to flush.
    #[inline(always)]
    pub(crate) fn enter(&self) -> Option<Cache<'_, P>> {
        if !P::Guard::HAS_PORTS {
            return None;
        }
        self.guard_own(true)
    }
}

impl<P: Platform> Cache<'_, P> {
    /// Takes an item from the bucket of `line`.
    #[inline]
    pub(crate) fn pop(&self, line: &Line) -> Option<Item> {
        self.table.slot(line.slot)?.pop(|_| true)
    }

    /// Puts `item` in the bucket of `line`, and says whether that had room.
    #[inline]
    pub(crate) fn push(&self, line: &Line, item: Item) -> bool {
        self.table
            .slot(line.slot)
            .is_some_and(|slot| slot.push(item))
    }

    /// Whether the bucket of `line` has no item, or there is none.
    #[inline]
    pub(crate) fn is_empty(&self, line: &Line) -> bool {
        self.table
            .slot(line.slot)
            .is_none_or(|slot| slot.len() == 0)
    }

    /// Whether the bucket of `line` has no vacant place, or there is none.
    #[inline]
    pub(crate) fn is_full(&self, line: &Line) -> bool {
        self.table
            .slot(line.slot)
            .is_none_or(|slot| slot.len() == slot.depth())
    }

    /// How many items move at once for the bucket of `line`.
    #[inline]
    pub(crate) fn transfer(&self, line: &Line) -> usize {
        policy::transfer(self.table.depth(line.slot))
    }

    /// If the bucket of `line` is empty, has `fill` write items straight into it. `fill` returns
    /// how many.
    ///
    /// # Safety
    ///
    /// `fill` writes as many of the first places as it returns, with free items of that zone.
    #[inline]
    pub(crate) unsafe fn fill(&self, line: &Line, fill: impl FnOnce(&mut [Place]) -> usize) {
        if let Some(slot) = self.table.slot(line.slot).filter(|slot| slot.len() == 0) {
            // SAFETY: the guard keeps hits out, and the caller promises that `fill` returns the
            // number of places that it wrote.
            unsafe { slot.fill(self.transfer(line), fill) };
        }
    }

    /// Makes room in the bucket of `line`, if it is full, by removing at most a batch of items. The
    /// depot takes what it can. `rest` is offered the others, and returns how many of the first it
    /// took.
    #[inline(always)]
    pub(crate) fn spill(&self, line: &Line, rest: impl FnOnce(&[Item]) -> usize) {
        let (caches, count) = (self.table.caches, self.transfer(line));
        let Some(slot) = self
            .table
            .slot(line.slot)
            .filter(|slot| slot.len() >= slot.depth().max(1))
        else {
            return;
        };
        // The oldest items are the coldest, so they should go. But the rest must then be moved
        // down, which costs too much in a deep bucket, so that gives up its newest.
        let first = if slot.len() <= 2 * BATCH {
            0
        } else {
            slot.len() - count
        };
        // The depot takes the whole batch or none of it. A few items from each of many batches
        // would keep many slabs from being freed.
        let capacity = caches.capacity(line);
        let capacity = if line.depot.len() + count <= capacity {
            capacity
        } else {
            0
        };
        // SAFETY: the guard keeps hits out. The bucket is full, and `count` is at most its depth,
        // so it has items at these positions.
        unsafe {
            slot.drain(
                first..first + count,
                #[inline(always)]
                |items| {
                    let kept = line
                        .depot
                        .spill::<P>(&caches.extents, items, capacity, line.quota);
                    match items.get(kept..) {
                        None | Some([]) => kept,
                        Some(others) => kept + rest(others),
                    }
                },
            );
        }
    }

    /// Fits the bucket of `line` to demand and to the CPU's budget, after a miss that found it full
    /// (`overflowed`) or empty. A zone that ends up without a bucket [rests](super::Depot::rests).
    #[inline(never)]
    pub(crate) fn adapt(&mut self, line: &Line, overflowed: bool) {
        let (caches, pressure) = (self.table.caches, self.table.caches.pressure());
        let budget = pressure.budget();
        if policy::is_over(self.table.charged(), budget) {
            for _ in 0..HANDFUL {
                if self.table.charged() > budget {
                    self.evict_next(true);
                }
            }
        }
        let depth = self.table.depth(line.slot);
        let swung = self
            .table
            .slot(line.slot)
            .is_some_and(|slot| slot.has_swung(overflowed));
        let wanted =
            policy::bucket_depth(line.weight, depth, swung, budget).min(line.quota.depth.get());
        if policy::is_over(depth, wanted) {
            self.evicted |= self.table.evict(line.slot).is_some();
        } else if depth == 0
            && pressure.is_choosy()
            && !line.depot.is_busy(caches.rests.load(Ordering::Relaxed))
        {
            // Only busy zones get a bucket now. This one rests, and counts as busy if it gets
            // through that rest quickly.
        } else if wanted > depth && self.make_room((wanted - depth) * line.weight, depth, budget) {
            self.deepen(line, wanted, overflowed);
        }
        if self.table.depth(line.slot) == 0 {
            caches.rest(line.depot);
            self.table.drop_if_unused();
        }
    }

    /// Says whether the `budget` has room for `bytes` more in a bucket of `depth` places.
    ///
    /// Hits are not recorded, so idle buckets cannot be told from busy ones. Buckets are therefore
    /// evicted in turn, and busy zones soon make new ones. A zone that has no bucket causes an
    /// eviction at once. A bucket that only wants to be deeper causes one for every `BATCH`
    /// refusals.
    fn make_room(&mut self, bytes: usize, depth: usize, budget: usize) -> bool {
        if depth == 0 {
            if self.table.charged() + bytes > budget {
                self.evict_next(true);
            }
            return self.table.charged() + bytes <= budget;
        }
        let allowed = policy::may_deepen(self.table.charged() + bytes, budget);
        if !allowed && let Some(header) = self.table.header() {
            header.refusals.set(header.refusals.get().wrapping_add(1));
            if usize::from(header.refusals.get()).is_multiple_of(BATCH) {
                self.evict_next(false);
            }
        }
        allowed
    }

    /// Evicts the next bucket in turn. With `rests`, its zone also rests, so that it does not take
    /// the room straight back.
    #[inline(never)]
    fn evict_next(&mut self, rests: bool) {
        let Some(header) = self.table.header() else {
            return;
        };
        let slots = self.table.state.slots;
        for _ in 0..slots.min(MAX_DEPTH) {
            let next = header.hand.get() + 1;
            header.hand.set(if next < slots { next } else { 0 });
            if let Some(depot) = self.table.evict(header.hand.get()) {
                if rests {
                    self.table.caches.rest(depot);
                }
                self.evicted = true;
                return;
            }
        }
    }

    /// Gives the bucket of `line` `depth` places, which is more than it has, if its quota and free
    /// memory allow.
    #[inline(never)]
    fn deepen(&mut self, line: &Line, depth: usize, overflowed: bool) {
        let (extents, old) = (&self.table.caches.extents, self.table.depth(line.slot));
        if !line
            .depot
            .lock::<P>(extents)
            .lend(old, depth - old, line.quota)
        {
            return;
        }
        let label = Label {
            depot: (line.slot >= CLASSES).then(|| line.depot.into()),
            // This fits: the policy gives no bucket to items that weigh more than a budget.
            weight: line.weight as u32,
            overflowed,
        };
        let slot = self
            .table
            .lengthen_to(line.slot)
            .and_then(|()| self.table.slot(line.slot));
        let Some((slot, mut bucket)) =
            slot.and_then(|slot| Some((slot, Bucket::new::<P>(extents, depth, label)?)))
        else {
            return line.depot.lock::<P>(extents).unlend(depth - old);
        };
        if let Some(shallow) = slot.take() {
            bucket.append(shallow.items());
            shallow.free::<P>(extents);
        }
        slot.install(bucket);
        self.table.charge((depth - old) * line.weight);
    }
}
