//! Zones' items, with the feature on.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::entry::{Entry, Facts, Home, State};
use super::ledger::Clerk;
use super::quarantine::{MOST_ITEMS, Queue};
use crate::extent::padded;
use crate::keg::{Batch, Item};
use crate::platform::{Fault, FaultKind, Platform};
use crate::size_class::SizeClass;
use crate::zone::flow::Flow;
use crate::zone::record::Record;
use crate::zone::{AllocError, AllocFlags, HeapRef, Hooks, Zone};

/// The size of the block for the entry of a store's item.
const ENTRY_SIZE: usize = padded(size_of::<Entry>());

impl<'a, P: Platform, const ANY: bool> Flow<'a, P, ANY> {
    /// The clerk of this zone, whose record is `record`.
    fn clerk(&self, record: &'a Record) -> Clerk<'a, P> {
        let keg = self.keg();
        Clerk {
            view: self.view,
            home: keg.map_or(Home::Store(record.into()), |_| Home::Keg(record.into())),
            name: self.name,
            extents: keg.map_or(&self.view.shared.extents, |keg| keg.memory.extents),
            quarantine: Some(record.quarantine.get()),
        }
    }

    /// Lists `taken`, and returns the item that the user gets.
    ///
    /// # Safety
    ///
    /// It has just been taken from this zone, whose record is `record`.
    unsafe fn hand_out(
        &self,
        record: &'a Record,
        taken: Item,
        flags: AllocFlags,
    ) -> Result<Item, AllocError> {
        let (clerk, keg) = (self.clerk(record), &record.keg_record().config);
        let mut facts = Facts {
            item: taken,
            home: clerk.home,
            size: record.config.size,
            len: 0,
            poisoned: record.is_poisoned(),
        };
        // SAFETY: what a keg gives is a frame, which is poisoned if the zone's are. What a store
        // gives is not touched, and its entry gets a fresh block.
        unsafe {
            if self.keg().is_some() {
                let frame = keg.frame();
                if facts.poisoned {
                    clerk.or_fatal(frame.check_poison(taken));
                }
                (facts.item, facts.len) = (taken.add(frame.front), frame.len);
                return Ok(clerk.enter(taken, facts));
            }
            let layout = Layout::new::<[u64; ENTRY_SIZE / 8]>();
            loop {
                match self.view.alloc_block(layout, false) {
                    Some(block) => return Ok(clerk.enter(block.start, facts)),
                    None if !flags.contains(AllocFlags::WAIT) => break,
                    None if P::wait() => {}
                    None => clerk.or_fatal(Err(Fault::new(FaultKind::CannotWait, 0))),
                }
            }
            self.free(taken);
        }
        self.count_failure();
        Err(AllocError::OutOfMemory)
    }

    /// Takes back `item`, to this zone, whose record is `record`.
    ///
    /// # Safety
    ///
    /// If it is a live item of this zone, it is not used again.
    unsafe fn take_back(&self, record: &'a Record, item: Item) {
        let clerk = self.clerk(record);
        // SAFETY: by the caller's promise; what leaves the ledger is ours.
        unsafe {
            let Some(keg) = self.keg() else {
                let (entry, _) = clerk.verify(item, None, State::Freeing);
                clerk.with_queue(|book, _| book.index.remove(clerk.home.key(item.addr().get())));
                self.view
                    .shared
                    .extents
                    .free_metadata::<P>(entry.cast(), ENTRY_SIZE);
                return self.free(item);
            };
            clerk.hold(item, None);
            // A zone that limits what it caches, or whose reserve is short, holds nothing back.
            let eager = record.limits.has_max_cached() || keg.stats().free < keg.spec.reserve;
            let room = keg.memory.room();
            self.free_held(&clerk, &|queue| eager || queue.is_over(room));
        }
    }

    /// Frees the oldest items in this zone's quarantine, as long as they are `due`.
    fn free_held(&self, clerk: &Clerk<P>, due: &dyn Fn(&Queue) -> bool) {
        let frames = core::iter::from_fn(|| clerk.discharge(due, &|| ()));
        // Bounded, since other CPUs may go on freeing.
        for (frame, _) in frames.take(2 * MOST_ITEMS) {
            // SAFETY: the frame is this zone's, and nothing leads to it any more.
            unsafe { self.free(frame) };
        }
    }

    /// Empties a named zone's quarantine into its buckets, for a request that may not grow: a keg
    /// would give single items' memory away.
    pub(in crate::zone) fn lift_quarantine(&self) {
        if let Some(record) = self.record {
            self.free_held(&self.clerk(record), &|_| true);
        }
    }

    /// Empties a named zone's quarantine into its keg, for a reclaim or a shortage.
    pub(in crate::zone) fn end_quarantine(&self) {
        let Some(clerk) = self.record.map(|record| self.clerk(record)) else {
            return;
        };
        // An item stops being counted as it leaves, or a destroy would take it to be in use.
        let uncount = || self.line.depot.with_stats::<P, _>(|stats| stats.items -= 1);
        let frames = core::iter::from_fn(|| clerk.discharge(&|_| true, &uncount));
        let mut batch = Batch::new();
        // Bounded, since other CPUs may go on freeing.
        for (frame, _) in frames.take(2 * MOST_ITEMS) {
            batch.push(frame);
            // SAFETY: the frame is this zone's, free and no longer counted, and no lock is held.
            unsafe { self.release(&mut batch) };
        }
    }

    /// The items of this zone or size class that are in quarantine.
    pub(in crate::zone) fn in_quarantine(&self) -> usize {
        let (clerk, home) = match self.record.map(|record| self.clerk(record)) {
            Some(clerk @ Clerk { home, .. }) => (clerk, home),
            None => (
                self.view.clerk(),
                SizeClass::at(self.line.slot).map_or(Home::Large, Home::Class),
            ),
        };
        clerk.with_queue(|_, queue| Ok(queue.tally(home).0))
    }
}

impl<H: HeapRef, L: Hooks> Zone<H, L> {
    /// The slow path and the record of a zone that is given `item`. Unused, it has had no item.
    fn flow_for(&self, item: Item) -> (Flow<'_, H::Platform>, &Record) {
        let flow = self
            .flow()
            .and_then(|zone| zone.record.map(|record| (zone, record)));
        flow.unwrap_or_else(|| {
            let fault = Fault::new(FaultKind::WrongZone, item.addr().get());
            H::Platform::fatal(&fault.in_zone(self.config.name))
        })
    }

    /// Takes a free item, unless the request is to fail.
    pub(in crate::zone) fn take_framed(
        &self,
        flags: AllocFlags,
    ) -> Result<NonNull<u8>, AllocError> {
        // A request that waits never fails for want of memory, so its caller need not expect it.
        if !flags.contains(AllocFlags::WAIT) && self.heap.view().is_doomed(self.config.name) {
            self.flow_or_start()?.count_failure();
            return Err(AllocError::OutOfMemory);
        }
        let taken = self.take_slowly(flags)?;
        let (zone, record) = self.flow_for(taken);
        // SAFETY: it has just been taken.
        unsafe { zone.hand_out(record, taken, flags) }
    }

    /// Checks that `item` may be freed to this zone, before its `dtor` sees it.
    pub(in crate::zone) fn verify(&self, item: NonNull<u8>) {
        let (zone, record) = self.flow_for(item);
        zone.clerk(record).verify(item, None, State::Live);
    }

    /// Puts back a free item.
    ///
    /// # Safety
    ///
    /// If it is a live item of this zone, it is not used again.
    pub(in crate::zone) unsafe fn put_framed(&self, item: NonNull<u8>) {
        let (zone, record) = self.flow_for(item);
        // SAFETY: by the caller's promise.
        unsafe { zone.take_back(record, item) }
    }
}
