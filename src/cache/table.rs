//! One CPU's table of slots, as the holder of its port's lock sees it.

use core::cell::Cell;
use core::ptr::{self, NonNull};

use super::depot::Depot;
use super::slot::Slot;
use super::{Caches, slot_offset};
use crate::platform::guard::{Port, PortState};
use crate::platform::lock::Locked;
use crate::platform::sync::{self, Ordering};
use crate::platform::{CACHE_LINE, Platform};
use crate::policy::HANDFUL;
use crate::size_class::CLASSES;

/// What lies just before a table's slots. All zeroes is that of a table without buckets.
#[repr(align(64))]
pub(super) struct Header {
    /// The bytes of slots that follow. Hits read it, so it never changes.
    pub(super) len: usize,
    /// The bytes that its buckets would hold if all were full. This counts against the CPU's
    /// budget.
    pub(super) charged: Cell<usize>,
    /// The eviction clock's hand: the slot that last lost its bucket to make room.
    pub(super) hand: Cell<usize>,
    /// Times that a bucket could not be deepened, wrapping.
    pub(super) refusals: Cell<u8>,
}

impl Header {
    /// That of a table without slots.
    pub(super) const fn new() -> Self {
        Self {
            len: 0,
            charged: Cell::new(0),
            hand: Cell::new(0),
            refusals: Cell::new(0),
        }
    }
}

/// The bytes of a table with `slots` slots, with its header.
const fn bytes(slots: usize) -> usize {
    size_of::<Header>() + slot_offset(slots)
}

/// One CPU's table. Unless a method says otherwise, no hit may be using it.
pub(super) struct Table<'a, P: Platform> {
    /// The heap's caches.
    pub(super) caches: &'a Caches<P>,
    /// The port.
    pub(super) port: &'a Port,
    /// Its lock.
    pub(super) state: Locked<'a, PortState, P>,
}

impl<P: Platform> Caches<P> {
    /// Takes the lock of `port`.
    #[inline]
    pub(super) fn lock<'a>(&'a self, port: &'a Port) -> Table<'a, P> {
        Table {
            caches: self,
            port,
            state: port.state.lock(),
        }
    }
}

impl<'a, P: Platform> Table<'a, P> {
    /// The first slot, or null. Hits may be running.
    #[inline]
    fn slots(&self) -> *mut Slot {
        // Relaxed: the pointer is written only under the lock.
        self.port.table.load(Ordering::Relaxed).cast()
    }

    /// The header, if there are slots. Hits may be running.
    #[inline]
    pub(super) fn header(&self) -> Option<&Header> {
        // SAFETY: `lengthen_to` puts a header before the slots. Only the holder of the port's lock
        // uses its cells or frees it.
        NonNull::new(self.slots()).map(|slots| unsafe { slots.cast::<Header>().sub(1).as_ref() })
    }

    /// See [`Header::charged`]. Hits may be running.
    #[inline]
    pub(super) fn charged(&self) -> usize {
        self.header().map_or(0, |header| header.charged.get())
    }

    /// Adds `bytes` to [`Header::charged`], wrapping, so that a negated number subtracts.
    pub(super) fn charge(&self, bytes: usize) {
        if let Some(header) = self.header() {
            header.charged.set(header.charged.get().wrapping_add(bytes));
        }
    }

    /// The slot at `index`. Hits may be running.
    #[inline]
    pub(super) fn slot(&self, index: usize) -> Option<&Slot> {
        // SAFETY: the table has that many slots, and changes only through `&mut self`.
        (index < self.state.slots).then(|| unsafe { &*self.slots().add(index) })
    }

    /// The places in the bucket at `index`; 0 without one. Hits may be running.
    #[inline]
    pub(super) fn depth(&self, index: usize) -> usize {
        self.slot(index).map_or(0, Slot::depth)
    }

    /// Lets hits use the table. Only the port's own CPU may do so.
    #[inline]
    pub(super) fn open(&mut self) {
        self.port.open(&mut self.state);
    }

    /// Replaces the slots with the `count` at `slots`, and frees the old ones.
    fn replace(&mut self, slots: *mut u8, count: usize) {
        self.port.close(&mut self.state);
        let (old, old_count) = (
            self.slots(),
            core::mem::replace(&mut self.state.slots, count),
        );
        // Relaxed: hits are kept out, and the next is ordered by the guard.
        self.port.table.store(slots, Ordering::Relaxed);
        let change = usize::from(count > 0).wrapping_sub(usize::from(old_count > 0));
        sync::add::<P>(&self.caches.active, change);
        if let Some(old) = NonNull::new(old) {
            // SAFETY: `lengthen_to` allocated the block, from its header on, with this size. No hit
            // is using it, and the port no longer points to it.
            unsafe {
                let block = old.cast::<Header>().sub(1).cast();
                self.caches
                    .extents
                    .free_metadata::<P>(block, bytes(old_count));
            }
        }
    }

    /// Frees the slots, if none has a bucket.
    pub(super) fn drop_if_unused(&mut self) {
        if self.state.slots > 0 && self.charged() == 0 {
            self.replace(ptr::null_mut(), 0);
        }
    }

    /// Makes sure of a slot at `index`, if memory is free. Only the port's own CPU may do so.
    pub(super) fn lengthen_to(&mut self, index: usize) -> Option<()> {
        let old = self.state.slots;
        if index >= old {
            // A size class's hit does not check the table's length, so every table has a slot for
            // each class.
            let count = (index + 1)
                .max(CLASSES)
                .max(old + old / 4)
                .next_multiple_of(HANDFUL);
            let block = self
                .caches
                .extents
                .alloc_metadata::<P>(bytes(count), CACHE_LINE)?
                .as_ptr();
            // SAFETY: the new block is fresh, and longer than the old one. All zeroes is a valid
            // header, and a valid slot without a bucket.
            unsafe {
                block.write_bytes(0, bytes(count));
                if old > 0 {
                    block.copy_from_nonoverlapping(
                        self.slots().cast::<Header>().sub(1).cast(),
                        bytes(old),
                    );
                }
                (*block.cast::<Header>()).len = slot_offset(count);
                self.replace(block.add(size_of::<Header>()), count);
            }
            self.open();
        }
        Some(())
    }

    /// Moves the bucket at `index`, if there is one, to its zone's depot, and returns that depot.
    /// Hits may be running on other slots. The depot stays alive while the port's lock is held.
    pub(super) fn evict(&self, index: usize) -> Option<&Depot> {
        let slot = self.slot(index)?;
        let mut bucket = slot.take()?;
        let label = *bucket.label();
        self.charge((bucket.depth() * label.weight as usize).wrapping_neg());
        let depot = match label.depot {
            // SAFETY: a named zone is destroyed only after taking its buckets, under this lock.
            Some(depot) => unsafe { depot.as_ref() },
            None => self.caches.depots.get(index)?,
        };
        let mut locked = depot.lock::<P>(&self.caches.extents);
        locked.count_requests(slot.take_requests());
        locked.receive(bucket);
        Some(depot)
    }
}
