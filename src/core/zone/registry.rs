//! The list of a heap's named zones, which gives each its slot in the CPUs' tables.
//!
//! A record is freed by whoever lets go of it last: its zone, a secondary zone on its keg, or a
//! reclaim or report that is visiting it. So destroying a zone waits for nobody.

use core::cell::Cell;
use core::ptr::NonNull;

use super::{NamedZone, Record, Zones};
use crate::core::arena::BATCH;
use crate::core::size_class::CLASSES;
use crate::platform::Platform;
use crate::platform::lock::{Impatient, Lock, Suspects};
use crate::platform::sync::Gauge;

/// A link to a listed record.
type Link = Option<NonNull<Record>>;

/// A record's place in the registry. It is written under the registry's lock.
pub(crate) struct Listing {
    /// The records with the next lower and the next higher slot.
    links: [Cell<Link>; 2],
    /// Its slot, counted from the first after the size classes'. It never changes once listed.
    index: Cell<usize>,
    /// Its zone, unless that is gone, its secondary zones, and its visitors.
    holds: Cell<usize>,
    /// Its secondary zones.
    secondaries: Gauge,
    /// Not 0 once its zone is gone.
    retired: Gauge,
}

impl Listing {
    /// Not listed yet.
    pub(super) const fn new() -> Self {
        Self {
            links: [Cell::new(None), Cell::new(None)],
            index: Cell::new(0),
            holds: Cell::new(1),
            secondaries: Gauge::new(0),
            retired: Gauge::new(0),
        }
    }
}

impl Record {
    /// The index of its bucket in every CPU's table.
    #[inline]
    pub(crate) fn slot(&self) -> usize {
        CLASSES + self.listing.index.get()
    }

    /// Whether secondary zones use the keg that it uses.
    pub(crate) fn has_secondaries(&self) -> bool {
        self.keg_record().listing.secondaries.get() > 0
    }
}

/// The listing of `record`.
///
/// # Safety
///
/// The record is alive for `'a`, as a listed one is while the lock is held.
unsafe fn listing<'a>(record: NonNull<Record>) -> &'a Listing {
    // SAFETY: the caller promises that it is alive.
    &unsafe { record.as_ref() }.listing
}

/// What the registry's lock guards.
struct List {
    /// The records with the highest and the lowest slot.
    ends: [Cell<Link>; 2],
    /// The record at which the search for a vacant slot goes on.
    cursor: Link,
}

// SAFETY: the listings are changed only through this value.
unsafe impl Send for List {}

impl List {
    /// The link from `record` towards `side`: 0 is lower, 1 higher. Without a record, it is the link
    /// into the list from beyond its other end.
    ///
    /// # Safety
    ///
    /// The record is listed.
    unsafe fn link(&self, record: Link, side: usize) -> &Cell<Link> {
        // SAFETY: a listed record is alive while the lock is held.
        record.map_or(&self.ends[side], |it| &unsafe { listing(it) }.links[side])
    }
}

/// A heap's named zones, by rising slot.
pub(crate) struct Registry(Lock<List>);

impl Registry {
    /// None, all zeroes.
    pub(super) const fn new() -> Self {
        Self(Lock::new(List {
            ends: [Cell::new(None), Cell::new(None)],
            cursor: None,
        }))
    }

    /// Whether one of `who` holds its lock.
    pub(crate) fn is_held_by(&self, who: Suspects) -> bool {
        self.0.is_held_by(who)
    }

    /// Stops new visits to `record`, unless its keg is still shared. Says whether any are going on.
    pub(crate) fn retire<P: Platform>(&self, record: &Record) -> bool {
        let (_list, listing) = (self.0.lock::<P>(), &record.listing);
        listing.retired.set(1);
        listing.holds.get() > 1 + listing.secondaries.get()
    }

    /// Shows `visit` every record in one hold of the lock, if the caller has the `patience` for it.
    pub(crate) fn for_each<P: Platform>(
        &self,
        patience: Option<&Impatient>,
        visit: &mut dyn FnMut(&Record),
    ) {
        let Some(list) = patience.map_or_else(|| Some(self.0.lock::<P>()), |it| it.lock(&self.0))
        else {
            return;
        };
        let mut next = list.ends[1].get();
        // SAFETY: a listed record is alive while the lock is held.
        while let Some(record) = next.map(|record| unsafe { record.as_ref() }) {
            visit(record);
            next = record.listing.links[1].get();
        }
    }
}

impl<P: Platform> Zones<P> {
    /// Lists `new` if it is `still_wanted`, has `publish` tell its zone its slot, and says whether it
    /// did. Both run under the lock.
    ///
    /// # Safety
    ///
    /// The record is fresh, and its primary is listed.
    pub(crate) unsafe fn list(
        &self,
        new: NonNull<Record>,
        still_wanted: &dyn Fn() -> bool,
        publish: &dyn Fn(usize),
    ) -> bool {
        let mut list = self.registry.0.lock::<P>();
        if !still_wanted() {
            return false;
        }
        // SAFETY: the cursor and every link lead to listed records, and the caller vouches for `new`.
        unsafe {
            let index_after = |lower: Link| lower.map_or(0, |it| listing(it).index.get() + 1);
            // It looks at a batch of records for a gap, and otherwise takes the slot after the last.
            let mut lower = list.ends[0].get();
            for _ in 0..BATCH {
                let (here, next) = (list.cursor, list.link(list.cursor, 1).get());
                if next.is_some_and(|next| listing(next).index.get() > index_after(here)) {
                    lower = here;
                    break;
                }
                list.cursor = next;
            }
            let (higher, own) = (list.link(lower, 1).replace(Some(new)), listing(new));
            list.link(higher, 0).set(Some(new));
            own.links[0].set(lower);
            own.links[1].set(higher);
            own.index.set(index_after(lower));
            let slots = &self.caches.named_slots;
            slots.set(slots.get().max(own.index.get() + 1));
            if let Some(primary) = new.as_ref().primary.map(|it| listing(it)) {
                primary.holds.set(primary.holds.get() + 1);
                primary.secondaries.add(1);
            }
            publish(new.as_ref().slot());
        }
        true
    }

    /// Gives up one hold of `record`, and frees it if that was the last.
    ///
    /// # Safety
    ///
    /// The caller has a hold, and does not use the record again. A zone gives up its own only once
    /// it has been wound down, with no item in use.
    #[inline(never)]
    pub(crate) unsafe fn let_go(&self, record: NonNull<Record>) {
        let mut next = Some(record);
        while let Some(record) = next {
            let mut list = self.registry.0.lock::<P>();
            // SAFETY: the hold keeps the record listed until here. With no hold left, nobody else
            // can reach it once it is unlisted, and its own hold keeps its primary.
            unsafe {
                let own = listing(record);
                if own.holds.replace(own.holds.get() - 1) > 1 {
                    return;
                }
                let [lower, higher] = own.links.each_ref().map(Cell::get);
                list.link(lower, 1).set(higher);
                list.link(higher, 0).set(lower);
                list.cursor = lower;
                next = record.as_ref().primary;
                next.inspect(|&primary| listing(primary).secondaries.sub(1));
                drop(list);
                self.free_record(record);
            }
        }
    }

    /// A walk over the named zones that holds no lock between two.
    pub(crate) fn named_zones(&self) -> Visitor<'_, P> {
        Visitor {
            zones: self,
            held: None,
            is_done: false,
        }
    }
}

/// A walk over the named zones. It holds the one that it is at.
pub(crate) struct Visitor<'a, P: Platform> {
    /// The heap's zones.
    zones: &'a Zones<P>,
    /// Where it is.
    held: Link,
    /// It has passed the last.
    is_done: bool,
}

// SAFETY: a hold may be given up on any CPU, and a record's shared state is behind locks.
unsafe impl<P: Platform> Send for Visitor<'_, P> {}
// SAFETY: a shared reference gives no access.
unsafe impl<P: Platform> Sync for Visitor<'_, P> {}

impl<P: Platform> Visitor<'_, P> {
    /// The next zone.
    #[inline(never)]
    pub(crate) fn advance(&mut self) -> Option<NamedZone<'_, P>> {
        if self.is_done {
            return None;
        }
        let list = self.zones.registry.0.lock::<P>();
        // SAFETY: the held record is listed, and so are those that its links lead to. The next one
        // is held before the lock is opened, and the last one's hold is the visitor's to give up.
        unsafe {
            let mut next = list.link(self.held, 1).get();
            while let Some(gone) = next.map(|it| listing(it))
                && gone.retired.get() > gone.secondaries.get()
            {
                next = gone.links[1].get();
            }
            next.inspect(|&next| listing(next).holds.set(listing(next).holds.get() + 1));
            drop(list);
            core::mem::replace(&mut self.held, next).inspect(|&last| self.zones.let_go(last));
            self.is_done = next.is_none();
            Some(self.zones.named(next?.as_ref()))
        }
    }
}

impl<P: Platform> Drop for Visitor<'_, P> {
    fn drop(&mut self) {
        // SAFETY: the hold is the visitor's.
        self.held
            .inspect(|&held| unsafe { self.zones.let_go(held) });
    }
}
