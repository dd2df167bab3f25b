//! The list of a heap's named zones, and the counts that keep their records alive.
//!
//! A reclaim or a report holds a record while it works on it, with no lock. Destroying the zone
//! does not wait for them, since it may have interrupted one: the last holder frees the record.

use core::cell::Cell;
use core::ptr::NonNull;

use super::reclaim::{Depth, Reclaim};
use super::record::Record;
use super::view::HeapView;
use crate::platform::Platform;
use crate::platform::lock::Lock;
use crate::size_class::CLASSES;

/// A link in the list.
type Link = Cell<Option<NonNull<Record>>>;

/// The record behind `link`. The registry's lock is held.
fn follow(link: &Link) -> Option<&Record> {
    // SAFETY: a listed record is alive.
    link.get().map(|record| unsafe { record.as_ref() })
}

/// The part of a record that the registry's lock guards.
pub(super) struct Listing {
    /// The record with the next lower slot.
    next: Link,
    /// The zone's slot in every CPU's table. It does not change once the record is listed.
    slot: Cell<usize>,
    /// Holders of the record: its zone, secondary zones, reclaims and reports.
    holders: Cell<usize>,
    /// The zone has been destroyed.
    retired: Cell<bool>,
}

impl Listing {
    /// The listing of a record that only its zone holds.
    pub(super) const fn new() -> Self {
        Self {
            next: Cell::new(None),
            slot: Cell::new(0),
            holders: Cell::new(1),
            retired: Cell::new(false),
        }
    }

    /// The zone's slot.
    pub(super) fn slot(&self) -> usize {
        self.slot.get()
    }
}

/// The type of [`HeapView::shed_named`].
type Shedder<P> = fn(&HeapView<P>, Depth, Option<Reclaim>);

/// The start of the list.
struct Head {
    /// The first link.
    first: Link,
    /// A [`Shedder`] for the platform of the lock, from when a record is first listed. Reclaims go
    /// through it, so that a kernel that makes no named zone links none of their code.
    shedder: *const (),
}

// SAFETY: the links are used only under the registry's lock.
unsafe impl Send for Head {}

impl Head {
    /// Every listed record.
    fn records(&self) -> impl Iterator<Item = &Record> {
        core::iter::successors(follow(&self.first), |record| follow(&record.listing.next))
    }
}

/// The named zones of a heap, by falling slot.
pub(super) struct Registry(Lock<Head>);

impl Registry {
    /// No zones, all zeroes.
    pub(super) const fn new() -> Self {
        Self(Lock::new(Head {
            first: Cell::new(None),
            shedder: core::ptr::null(),
        }))
    }

    /// What sheds the named zones, if there are any.
    pub(super) fn shedder<P: Platform>(&self) -> Option<Shedder<P>> {
        let head = self.0.lock::<P>();
        // SAFETY: it was set as a record was listed, and one lock is always used with one platform.
        (head.first.get())
            .map(|_| unsafe { core::mem::transmute::<*const (), Shedder<P>>(head.shedder) })
    }

    /// Whether a destroyed zone's record is still held.
    pub(super) fn has_retired<P: Platform>(&self) -> bool {
        let head = self.0.lock::<P>();
        head.records().any(|record| record.listing.retired.get())
    }

    /// Shows `visit` every record, with the lock held. It may take another lock only if the caller
    /// is the sole task, as after a fork.
    #[cfg(feature = "std")]
    pub(super) fn for_each<P: Platform>(&self, visit: impl Fn(&Record)) {
        self.0.lock::<P>().records().for_each(visit);
    }

    /// Lists `record` with an unused slot, and has it hold its primary, if `wanted` says so.
    /// `publish` then runs under the same hold of the lock.
    ///
    /// # Safety
    ///
    /// The record is fresh, and if it is listed, it is freed only by [`HeapView::let_go`].
    pub(super) unsafe fn list<P: Platform>(
        &self,
        record: NonNull<Record>,
        wanted: &dyn Fn() -> bool,
        publish: &dyn Fn(usize),
    ) -> bool {
        let mut head = self.0.lock::<P>();
        if !wanted() {
            return false;
        }
        head.shedder = HeapView::<P>::shed_named as Shedder<P> as *const ();
        // Take the highest gap in the slots, or else the one above them all.
        let after = |link: &Link| follow(link).map_or(CLASSES, |record| record.listing.slot() + 1);
        let gap = head
            .records()
            .find(|record| after(&record.listing.next) < record.listing.slot());
        let link = gap.map_or(&head.first, |record| &record.listing.next);
        // SAFETY: by the caller's promise.
        let new = unsafe { record.as_ref() };
        new.listing.slot.set(after(link));
        new.listing.next.set(link.replace(Some(record)));
        if let Some(primary) = new.primary() {
            primary.listing.holders.update(|holders| holders + 1);
        }
        publish(new.listing.slot());
        true
    }

    /// Hides `record` from reclaims and reports that have not reached it yet.
    pub(super) fn retire<P: Platform>(&self, record: &Record) {
        let _locked = self.0.lock::<P>();
        record.listing.retired.set(true);
    }

    /// Whether a reclaim or a report holds `record`.
    #[cfg(feature = "capi")]
    pub(super) fn is_visited<P: Platform>(&self, record: &Record) -> bool {
        let head = self.0.lock::<P>();
        let secondaries = head
            .records()
            .filter(|other| other.primary == Some(record.into()));
        record.listing.holders.get() > 1 + secondaries.count()
    }

    /// Holds and returns the first zone after `record`, or the first of all.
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
    fn release<P: Platform>(&self, record: &Record) -> bool {
        let (head, holders) = (self.0.lock::<P>(), &record.listing.holders);
        holders.update(|holders| holders - usize::from(holders != usize::MAX));
        if holders.get() > 0 {
            return false;
        }
        let mut link = &head.first;
        while let Some(other) = follow(link).filter(|other| !core::ptr::eq(*other, record)) {
            link = &other.listing.next;
        }
        link.set(record.listing.next.get());
        true
    }
}

impl<'a, P: Platform> HeapView<'a, P> {
    /// Drops one hold on `record`, and frees it if that was the last.
    ///
    /// # Safety
    ///
    /// The caller has that hold, and does not use the record again. No lock is held.
    pub(super) unsafe fn let_go(&self, record: NonNull<Record>) {
        let mut next = Some(record);
        // SAFETY: each record is held until `release`, and after the last release it is ours.
        unsafe {
            while let Some(record) =
                next.filter(|record| self.shared.registry.release::<P>(record.as_ref()))
            {
                next = record.as_ref().primary;
                self.free_record(record);
            }
        }
    }

    /// A cursor before the first named zone.
    pub(super) fn named_zones(&self) -> NamedZones<'a, P> {
        NamedZones {
            view: *self,
            held: None,
            ended: false,
        }
    }
}

/// A cursor over the named zones, which holds the record that it is at.
pub(super) struct NamedZones<'a, P: Platform> {
    /// The heap.
    view: HeapView<'a, P>,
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
    fn move_to(&mut self, next: Option<NonNull<Record>>) {
        if let Some(record) = core::mem::replace(&mut self.held, next) {
            // SAFETY: this is the cursor's hold, and borrows of the record ended with `&mut self`.
            unsafe { self.view.let_go(record) };
        }
    }

    /// Moves to the next zone.
    pub(super) fn advance(&mut self) -> Option<&Record> {
        if !self.ended {
            self.move_to(self.view.shared.registry.hold_next::<P>(self.current()));
            self.ended = self.held.is_none();
        }
        self.current()
    }
}

impl<P: Platform> Drop for NamedZones<'_, P> {
    fn drop(&mut self) {
        self.move_to(None);
    }
}
