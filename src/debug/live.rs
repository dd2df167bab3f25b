//! Listing live items, to find leaks. Nothing here allocates.

use core::fmt;
use core::ops::{Bound, Range, RangeBounds};

use super::Clerk;
use super::entry::State;
use super::index::Side;
use crate::platform::Platform;

/// A point in one heap's history, between two requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(u64);

/// A block or an item that has been allocated and not freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct LiveItem {
    /// Its zone's name; the heap's own blocks are in `"heap"`.
    pub zone: &'static str,
    /// Its address.
    pub address: usize,
    /// Its bytes, as asked for.
    pub size: usize,
    /// The moment just before it was allocated.
    pub allocated: Moment,
}

/// The live items of all zones with one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct LiveZone {
    /// The name.
    pub zone: &'static str,
    /// How many items.
    pub items: usize,
    /// Their bytes, as asked for.
    pub bytes: usize,
}

/// Live items by rising address. It displays as a table of their sums by zone.
///
/// No lock is held between two, so the caller may allocate and free. What is allocated after the
/// listing was made is not in it.
#[must_use]
pub struct LiveItems<'a, P: Platform> {
    /// The heap's ledger.
    clerk: Clerk<'a, P>,
    /// The serial numbers of the items to list.
    serials: Range<u64>,
    /// The key of the last entry seen.
    cursor: u128,
}

impl<'a, P: Platform> Clerk<'a, P> {
    /// Now.
    pub(crate) fn moment(&self) -> Moment {
        Moment(self.with_book(|book| book.serial))
    }

    /// The live items that were allocated `during` that time.
    pub(crate) fn live_items(self, during: impl RangeBounds<Moment>) -> LiveItems<'a, P> {
        let serial = |bound: Bound<&Moment>, open| match bound {
            Bound::Included(moment) | Bound::Excluded(moment) => moment.0,
            Bound::Unbounded => open,
        };
        LiveItems {
            clerk: self,
            serials: serial(during.start_bound(), 0)..serial(during.end_bound(), self.moment().0),
            cursor: 0,
        }
    }
}

impl<P: Platform> LiveItems<'_, P> {
    /// The sums for each zone that has any of these items, in the order of their names. Each takes
    /// a walk over all the items.
    pub fn by_zone(self) -> impl Iterator<Item = LiveZone> {
        let mut last = None;
        core::iter::from_fn(move || {
            let mut first: Option<LiveZone> = None;
            for LiveItem { zone, size, .. } in self.clone().filter(|item| Some(item.zone) > last) {
                first.take_if(|sum| zone < sum.zone);
                let sum = first.get_or_insert(LiveZone {
                    zone,
                    items: 0,
                    bytes: 0,
                });
                if sum.zone == zone {
                    sum.items += 1;
                    sum.bytes = sum.bytes.saturating_add(size);
                }
            }
            last = Some(first?.zone);
            first
        })
    }
}

impl<P: Platform> Iterator for LiveItems<'_, P> {
    type Item = LiveItem;

    fn next(&mut self) -> Option<LiveItem> {
        loop {
            let (key, state, item) = self.clerk.with_queue(|book, _| {
                Ok(book.index.beside(self.cursor, Side::Above)?.map(|entry| {
                    let item = LiveItem {
                        zone: entry.zone(),
                        address: entry.address(),
                        size: entry.facts.size,
                        allocated: Moment(entry.serial.get()),
                    };
                    (entry.key(), entry.state.get(), item)
                }))
            })?;
            self.cursor = key;
            if state == State::Live && self.serials.contains(&item.allocated.0) {
                return Some(item);
            }
        }
    }
}

impl<P: Platform> Clone for LiveItems<'_, P> {
    fn clone(&self) -> Self {
        Self {
            serials: self.serials.clone(),
            ..*self
        }
    }
}

impl<P: Platform> fmt::Debug for LiveItems<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}

impl<P: Platform> fmt::Display for LiveItems<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:<16} {:>8} {:>10}", "ZONE", "LIVE", "BYTES")?;
        self.clone()
            .by_zone()
            .try_for_each(|sum| writeln!(f, "{:<16} {:>8} {:>10}", sum.zone, sum.items, sum.bytes))
    }
}
