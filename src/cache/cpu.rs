//! One CPU's cache, off the hit path: its table of slots, and the depth of its buckets.

use core::ptr::{self, NonNull};

use super::bucket::{Bucket, Label};
use super::slot::Slot;
use super::{Caches, Line, slot_offset};
use crate::keg::BATCH;
use crate::platform::guard::{Port, PortState};
use crate::platform::sync::{self, Ordering};
use crate::platform::{CACHE_LINE, Platform};

/// A table grows by this many slots at a time.
const TABLE_STEP: usize = 16;
/// A new bucket has this many places, or fewer if they would hold more than [`FIRST_BYTES`].
/// Half of it, one refill, is whole cache lines for any size class.
const FIRST_DEPTH: usize = 16;
/// See [`FIRST_DEPTH`].
const FIRST_BYTES: usize = 16 << 10;
/// A bucket that only fills or only drains stops growing at two batches, or at this many bytes.
const STREAM_BYTES: usize = 64 << 10;
/// No bucket holds more than this.
const MAX_BYTES: usize = 1 << 20;
/// No bucket takes more than this part of its CPU's budget.
const SHARE: usize = 4;
/// A new bucket takes no more than this part of its CPU's budget, so that many can start.
const FIRST_SHARE: usize = 64;
/// A cache with a full budget looks for unused buckets once in so many refusals, which gives the
/// others time to be used.
const REFUSALS: u8 = 128;

/// One CPU's cache.
///
/// # Invariants
///
/// The port's lock is held. Unless a method says otherwise, no hit can be using the cache.
pub(super) struct Cache<'a, P> {
    /// The heap's caches.
    pub(super) caches: &'a Caches<'a, P>,
    /// This one's port.
    pub(super) port: &'a Port,
    /// The port's state.
    pub(super) state: &'a mut PortState,
    /// A bucket with items has gone to its depot, which may now be over its capacity.
    pub(super) evicted: bool,
}

impl<'a, P: Platform> Cache<'a, P> {
    /// The table. Hits may be running.
    fn table(&self) -> *mut Slot {
        // Relaxed: the pointer is written only under the lock.
        self.port.table.load(Ordering::Relaxed).cast()
    }

    /// The slot at `index`, good until the table changes. Hits may be running.
    pub(super) fn slot(&self, index: usize) -> Option<&'a Slot> {
        // SAFETY: the table has that many slots.
        (index < self.state.slots).then(|| unsafe { &*self.table().add(index) })
    }

    /// Lets hits use the table. Only the port's own CPU may do so.
    pub(super) fn open(&mut self) {
        self.state.quiet = false;
        // Relaxed: the next hit is on this CPU, or is ordered by the guard.
        self.port
            .open
            .store(slot_offset(self.state.slots), Ordering::Relaxed);
    }

    /// Replaces the table with `table`, of `slots` slots.
    fn replace_table(&mut self, table: *mut u8, slots: usize) {
        self.port.close(self.state);
        let (old, old_slots) = (
            self.table(),
            core::mem::replace(&mut self.state.slots, slots),
        );
        // Relaxed: hits are kept out, and the next is ordered by the guard.
        self.port.table.store(table, Ordering::Relaxed);
        let change = usize::from(slots > 0).wrapping_sub(usize::from(old_slots > 0));
        sync::add::<P>(self.caches.active, change);
        if let Some(old) = NonNull::new(old) {
            // SAFETY: the old table had this size, and nothing leads to it.
            unsafe {
                self.caches
                    .memory
                    .extents
                    .free_metadata::<P>(old.cast(), slot_offset(old_slots))
            };
        }
    }

    /// Frees the table, if it has no buckets.
    pub(super) fn drop_unused_table(&mut self) {
        if self.state.charged == 0 && self.state.slots > 0 {
            self.replace_table(ptr::null_mut(), 0);
        }
    }

    /// The slot at `index`, in a longer table if need be. Only the port's own CPU may call it.
    fn slot_or_grow(&mut self, index: usize) -> Option<&'a Slot> {
        if index >= self.state.slots {
            let slots = (index + 1).next_multiple_of(TABLE_STEP);
            let (old_bytes, bytes) = (slot_offset(self.state.slots), slot_offset(slots));
            let table = self
                .caches
                .memory
                .extents
                .alloc_metadata::<P>(bytes, CACHE_LINE)?
                .as_ptr();
            // SAFETY: the new table is the longer, and zeroes are slots without buckets.
            unsafe {
                table.copy_from_nonoverlapping(self.table().cast(), old_bytes);
                table.add(old_bytes).write_bytes(0, bytes - old_bytes);
            }
            self.replace_table(table, slots);
            self.open();
        }
        self.slot(index)
    }

    /// Hands the bucket at `index` to its depot, and says whether there was one. Hits may be
    /// running on other slots.
    pub(super) fn evict(&mut self, index: usize) -> bool {
        let Some((mut bucket, requests)) = self.slot(index).and_then(Slot::take) else {
            return false;
        };
        let label = *bucket.label();
        self.evicted |= bucket.len() > 0;
        self.state.charged -= bucket.depth() * label.weight as usize;
        let depot = match label.depot {
            // SAFETY: a named zone is destroyed only after taking its buckets, under this lock.
            Some(depot) => unsafe { depot.as_ref() },
            None => self.caches.classes.depot(index),
        };
        depot.receive::<P>(self.caches.memory.extents, bucket, requests);
        true
    }

    /// Visits the next few buckets in turn, but for the one at `spared`. Those that have not been
    /// used since the last visit are evicted, and so is any while more than `limit` is charged.
    fn sweep(&mut self, spared: usize, limit: usize) {
        let mut visited = 0;
        for _ in 0..self.state.slots {
            let index = (self.state.hand + 1) % self.state.slots;
            self.state.hand = index;
            let Some(slot) = self
                .slot(index)
                .filter(|slot| index != spared && slot.depth() > 0)
            else {
                continue;
            };
            if slot.is_parked() || self.state.charged > limit {
                self.evict(index);
            } else {
                slot.park();
            }
            visited += 1;
            if visited == super::FLUSH_STEP {
                break;
            }
        }
    }

    /// Fits the bucket of `line` to demand, after it was found full (`overflowed`) or empty.
    ///
    /// A bucket doubles until it moves whole batches, and beyond that when it is found full and
    /// empty by turns. It starts again when the `budget` has shrunk well below it.
    pub(super) fn adapt(&mut self, line: &Line, overflowed: bool, budget: usize) {
        let most = ((budget / SHARE).min(MAX_BYTES) / line.weight).min(Bucket::MAX_DEPTH);
        let most = line
            .limits
            .map_or(most, |limits| most.min(limits.max_depth()));
        if self
            .slot(line.slot)
            .is_some_and(|slot| slot.depth() > 2 * most)
        {
            self.evict(line.slot);
        }
        let known = self.slot(line.slot).and_then(|slot| {
            slot.with_bucket(|bucket| {
                let before = core::mem::replace(&mut bucket.label().overflowed, overflowed);
                (bucket.depth(), before != overflowed)
            })
        });
        let (depth, swung) = known.unwrap_or((0, false));
        let shallow = depth < 2 * BATCH && depth * line.weight < STREAM_BYTES;
        let wanted = match depth {
            0 => (FIRST_BYTES.min(budget / FIRST_SHARE) / line.weight).clamp(2, FIRST_DEPTH),
            _ if swung || shallow => 2 * depth,
            _ => depth,
        };
        // Having a bucket at all matters most, so the last of the budget is kept for first ones.
        let allowance = if depth == 0 {
            budget
        } else {
            budget - budget / SHARE
        };
        let extra = if most < 2 {
            0
        } else {
            wanted.min(most).saturating_sub(depth)
        };
        let bytes = extra * line.weight;
        // The budget wavers with free memory, so only a cache well over it is under pressure.
        let pressed = self.state.charged > budget + budget / 8;
        if pressed || (extra > 0 && self.state.charged + bytes > allowance) {
            self.state.refusals = self.state.refusals.wrapping_add(1);
            if pressed {
                self.sweep(line.slot, budget - budget / SHARE);
            } else if self.state.refusals.is_multiple_of(REFUSALS) {
                self.sweep(line.slot, usize::MAX);
            }
        } else if extra > 0 {
            self.deepen(line, depth, extra, overflowed);
        }
    }

    /// Gives the bucket of `line`, which has `depth` places, `extra` more, if the zone's limits
    /// and free memory allow.
    fn deepen(&mut self, line: &Line, depth: usize, extra: usize, overflowed: bool) {
        let allowed = line.depot.with_stats::<P, _>(|stats| {
            let allowed = line
                .limits
                .is_none_or(|limits| limits.spare_places(stats) >= extra);
            stats.lent += if allowed { extra } else { 0 };
            allowed
        });
        if !allowed {
            return;
        }
        let extents = self.caches.memory.extents;
        let label = Label {
            depot: line.limits.map(|_| line.depot.into()),
            // A bucket holds at least two items in `MAX_BYTES`.
            weight: line.weight as u32,
            overflowed,
        };
        let slot = self.slot_or_grow(line.slot);
        let Some((slot, mut bucket)) =
            slot.and_then(|slot| Some((slot, Bucket::new::<P>(extents, depth + extra, label)?)))
        else {
            return line.depot.with_stats::<P, _>(|stats| stats.lent -= extra);
        };
        let old = slot.with_bucket(|old| {
            bucket.append(old.items());
            core::mem::swap(old, &mut bucket);
        });
        match old {
            Some(()) => bucket.free::<P>(extents),
            None => slot.install(bucket),
        }
        self.state.charged += extra * line.weight;
    }
}
