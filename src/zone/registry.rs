//! The list of a heap's named zones, and the counts that keep their records alive.
//!
//! A reclaim or a report holds a record while it works on it, with no lock. Destroying the zone
//! does not wait for them, since it may have interrupted one: the last holder frees the record.

mod glance;

use core::cell::Cell;
use core::ptr::NonNull;

use super::{NamedZone, Record, Zones};
use crate::platform::Platform;
use crate::platform::lock::Lock;
use crate::policy::HANDFUL;
use crate::size_class::CLASSES;

/// A link in the list.
type Link = Cell<Option<NonNull<Record>>>;

/// The record behind `link`. The registry's lock is held.
fn follow(link: &Link) -> Option<&Record> {
    // SAFETY: a listed record is alive.
    link.get().map(|record| unsafe { record.as_ref() })
}

/// The slot after that of the record behind `link`, or else the first for named zones.
fn slot_after(link: &Link) -> usize {
    follow(link).map_or(CLASSES, |record| record.listing.slot() + 1)
}

/// The part of a record that the registry's lock guards.
pub(super) struct Listing {
    /// The record with the next lower slot.
    next: Link,
    /// The record with the next higher slot.
    previous: Link,
    /// The zone's slot in every CPU's table. It does not change once the record is listed.
    slot: Cell<usize>,
    /// Holders of the record: its zone, secondary zones, reclaims and reports.
    holders: Cell<usize>,
    /// The secondary zones among them.
    secondaries: Cell<usize>,
    /// The zone has been destroyed.
    retired: Cell<bool>,
}

impl Listing {
    /// The listing of a record that only its zone holds.
    pub(super) const fn new() -> Self {
        Self {
            next: Cell::new(None),
            previous: Cell::new(None),
            slot: Cell::new(0),
            holders: Cell::new(1),
            secondaries: Cell::new(0),
            retired: Cell::new(false),
        }
    }

    /// The zone's slot.
    #[inline]
    pub(super) fn slot(&self) -> usize {
        self.slot.get()
    }
}

/// The start of the list.
struct Head {
    /// The record with the highest slot.
    first: Link,
    /// Where the search for an unused slot goes on.
    rover: Link,
    /// Listed records whose zones have been destroyed.
    retired: usize,
}

// SAFETY: the links are used only under the registry's lock.
unsafe impl Send for Head {}

impl Head {
    /// A record with an unused slot just below its own, if one is among the next few. So slots are
    /// used again, and tables stay short, at a cost that does not grow with the list.
    fn above_a_gap(&self) -> Option<NonNull<Record>> {
        for _ in 0..HANDFUL {
            self.rover.set(self.rover.get().or(self.first.get()));
            let listing = &follow(&self.rover)?.listing;
            if slot_after(&listing.next) < listing.slot() {
                return self.rover.get();
            }
            self.rover.set(listing.next.get());
        }
        None
    }

    /// The link that leads down from the record behind `above`, or else the first.
    fn link_below<'a>(&'a self, above: &'a Link) -> &'a Link {
        follow(above).map_or(&self.first, |record| &record.listing.next)
    }
}

/// The named zones of a heap, by falling slot.
pub(crate) struct Registry(Lock<Head>);

impl Registry {
    /// No zones, all zeroes.
    pub(super) const fn new() -> Self {
        Self(Lock::new(Head {
            first: Cell::new(None),
            rover: Cell::new(None),
            retired: 0,
        }))
    }

    /// Whether a destroyed zone's record is still held.
    pub(super) fn has_retired<P: Platform>(&self) -> bool {
        self.0.lock::<P>().retired > 0
    }

    /// Whether other zones use the keg of `record`.
    pub(super) fn has_secondaries<P: Platform>(&self, record: &Record) -> bool {
        let _locked = self.0.lock::<P>();
        record.listing.secondaries.get() > 0
    }

    /// Shows `visit` every record, with the lock held. It may take another lock only if the caller
    /// is the sole task, as after a fork.
    #[cfg(feature = "std")]
    pub(crate) fn for_each<P: Platform>(&self, visit: impl Fn(&Record)) {
        let head = self.0.lock::<P>();
        core::iter::successors(follow(&head.first), |record| follow(&record.listing.next))
            .for_each(visit);
    }

    /// Lists `record` with an unused slot, and has it hold its primary, if `wanted` says so.
    /// `publish` then runs with that slot, under the same hold of the lock.
    ///
    /// # Safety
    ///
    /// The record is fresh, and if it is listed, it is freed only by [`Zones::let_go`].
    #[inline(never)]
    pub(crate) unsafe fn list<P: Platform>(
        &self,
        record: NonNull<Record>,
        wanted: &dyn Fn() -> bool,
        publish: &dyn Fn(usize),
    ) -> bool {
        let head = self.0.lock::<P>();
        if !wanted() {
            return false;
        }
        // SAFETY: the caller has just made the record.
        let new = unsafe { record.as_ref() };
        new.listing.previous.set(head.above_a_gap());
        let link = head.link_below(&new.listing.previous);
        new.listing.slot.set(slot_after(link));
        new.listing.next.set(link.replace(Some(record)));
        if let Some(below) = follow(&new.listing.next) {
            below.listing.previous.set(Some(record));
        }
        if let Some(primary) = new.primary() {
            primary
                .listing
                .holders
                .update(|holders| holders.saturating_add(1));
            primary.listing.secondaries.update(|count| count + 1);
        }
        publish(new.listing.slot());
        true
    }

    /// Hides `record` from reclaims and reports that have not reached it yet.
    pub(crate) fn retire<P: Platform>(&self, record: &Record) {
        let mut head = self.0.lock::<P>();
        head.retired += usize::from(!record.listing.retired.replace(true));
    }

    /// Whether a reclaim or a report holds `record`.
    #[cfg(feature = "capi")]
    pub(crate) fn is_visited<P: Platform>(&self, record: &Record) -> bool {
        let _locked = self.0.lock::<P>();
        record.listing.holders.get() > 1 + record.listing.secondaries.get()
    }

    /// Holds and returns the first zone after `record`, or the first of all.
    #[inline(never)]
    fn hold_next<P: Platform>(&self, record: Option<&Record>) -> Option<NonNull<Record>> {
        let head = self.0.lock::<P>();
        let mut link = record.map_or(&head.first, |record| &record.listing.next);
        while let Some(retired) = follow(link).filter(|record| record.listing.retired.get()) {
            link = &retired.listing.next;
        }
        // A count that has been run up by forgotten reports stays, and the record leaks.
        follow(link)?
            .listing
            .holders
            .update(|holders| holders.saturating_add(1));
        link.get()
    }

    /// Drops one hold on `record`. If that was the last, unlists it and says so.
    ///
    /// # Safety
    ///
    /// The caller has that hold. It passes no reference, since another CPU may free the record
    /// before this returns.
    #[inline(never)]
    unsafe fn release<P: Platform>(&self, record: NonNull<Record>) -> bool {
        let mut head = self.0.lock::<P>();
        // SAFETY: the caller holds the record, and once it does not, the lock keeps it listed.
        let record = unsafe { record.as_ref() };
        let listing = &record.listing;
        listing
            .holders
            .update(|holders| holders - usize::from(holders != usize::MAX));
        if listing.holders.get() > 0 {
            return false;
        }
        head.link_below(&listing.previous).set(listing.next.get());
        if let Some(below) = follow(&listing.next) {
            below.listing.previous.set(listing.previous.get());
        }
        if let Some(primary) = record.primary() {
            primary.listing.secondaries.update(|count| count - 1);
        }
        head.rover.set(listing.previous.get());
        head.retired -= 1;
        true
    }
}

impl<P: Platform> Zones<P> {
    /// Drops one hold on `record`, and frees it if that was the last.
    ///
    /// # Safety
    ///
    /// The caller has that hold, and does not use the record again. If it is the zone's own, the
    /// record has been retired. No lock is held.
    #[inline(always)]
    pub(crate) unsafe fn let_go(&self, record: NonNull<Record>) {
        let mut next = Some(record);
        // SAFETY: each record is held until `release`, and after the last release it is ours.
        unsafe {
            while let Some(record) = next.filter(|record| self.registry.release::<P>(*record)) {
                next = record.as_ref().primary;
                self.free_record(record);
            }
        }
    }

    /// A cursor before the first named zone.
    pub(crate) fn named_zones(&self) -> NamedZones<'_, P> {
        NamedZones {
            zones: self,
            held: None,
            ended: false,
        }
    }
}

/// A cursor over the named zones, which holds the record that it is at.
pub(crate) struct NamedZones<'a, P: Platform> {
    /// The heap's zones.
    zones: &'a Zones<P>,
    /// The record that it is at.
    held: Option<NonNull<Record>>,
    /// It has passed the last.
    ended: bool,
}

impl<P: Platform> NamedZones<'_, P> {
    /// The record that it is at.
    fn current(&self) -> Option<&Record> {
        // SAFETY: the record is held.
        self.held.map(|record| unsafe { record.as_ref() })
    }

    /// Moves to `next`, which is held already.
    #[inline(always)]
    fn move_to(&mut self, next: Option<NonNull<Record>>) {
        if let Some(record) = core::mem::replace(&mut self.held, next) {
            // SAFETY: this is the cursor's hold, and borrows of the record ended with `&mut self`.
            unsafe { self.zones.let_go(record) };
        }
    }

    /// Moves to the next zone.
    #[inline(always)]
    pub(crate) fn advance(&mut self) -> Option<NamedZone<'_, P>> {
        if !self.ended {
            self.move_to(self.zones.registry.hold_next::<P>(self.current()));
            self.ended = self.held.is_none();
        }
        Some(self.zones.named(self.current()?))
    }
}

impl<P: Platform> Drop for NamedZones<'_, P> {
    fn drop(&mut self) {
        self.move_to(None);
    }
}
