//! Listing live items, to find leaks. Nothing here allocates.

use core::fmt;
use core::marker::PhantomData;
use core::ops::{Bound, Range, RangeBounds};

use super::caller::Caller;
use super::entry::State;
use super::ledger::Ledger;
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
    /// The code that allocated it, or last resized it.
    pub caller: Caller,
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

/// The live items that one caller allocated from zones with one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct LiveCaller {
    /// The zones' name.
    pub zone: &'static str,
    /// The caller.
    pub caller: Caller,
    /// How many items.
    pub items: usize,
    /// Their bytes, as asked for.
    pub bytes: usize,
}

/// Live items by rising address. It displays as a table of their sums by zone.
///
/// No lock is held between two items, so the caller may allocate and free. What is allocated after the
/// listing was made is not in it.
#[must_use]
pub struct LiveItems<'a, P: Platform> {
    ledger: &'a Ledger,
    platform: PhantomData<fn() -> P>,
    /// The serial numbers of the items to list.
    serials: Range<u64>,
    /// The key of the last entry seen.
    cursor: u128,
}

impl Ledger {
    /// Now.
    pub(crate) fn moment<P: Platform>(&self) -> Moment {
        Moment(self.lock::<P>().serial)
    }

    /// The live items that were allocated `during` that time.
    pub(crate) fn live_items<P: Platform>(
        &self,
        during: impl RangeBounds<Moment>,
    ) -> LiveItems<'_, P> {
        let Moment(now) = self.moment::<P>();
        let serial = |bound: Bound<&Moment>, open| match bound {
            Bound::Included(moment) | Bound::Excluded(moment) => moment.0,
            Bound::Unbounded => open,
        };
        LiveItems {
            ledger: self,
            platform: PhantomData,
            serials: serial(during.start_bound(), 0)..serial(during.end_bound(), now),
            cursor: 0,
        }
    }
}

impl<P: Platform> LiveItems<'_, P> {
    /// The sums for each zone that has any of these items, in the order of their names. Each takes
    /// a walk over all the items.
    pub fn by_zone(self) -> impl Iterator<Item = LiveZone> {
        self.sums(|item| item.zone)
            .map(|(zone, items, bytes)| LiveZone { zone, items, bytes })
    }

    /// The sums for each zone and caller that has any of these items, in the order of the zones'
    /// names and then of the callers. Each takes a walk over all the items.
    pub fn by_caller(self) -> impl Iterator<Item = LiveCaller> {
        let sums = self.sums(|item| (item.zone, item.caller));
        sums.map(|((zone, caller), items, bytes)| LiveCaller {
            zone,
            caller,
            items,
            bytes,
        })
    }

    /// The sums of [`by_caller`](Self::by_caller), as a table.
    pub fn caller_table(self) -> impl fmt::Display {
        CallerTable(self)
    }

    /// Each distinct `key` of the items in rising order, with how many have it and their bytes.
    ///
    /// There is no memory for a map, so each walk sums the least key above the one before.
    fn sums<K: Copy + Ord>(
        self,
        key: impl Fn(&LiveItem) -> K,
    ) -> impl Iterator<Item = (K, usize, usize)> {
        let mut last = None;
        core::iter::from_fn(move || {
            let mut least: Option<(K, usize, usize)> = None;
            for item in self.clone().filter(|item| Some(key(item)) > last) {
                let key = key(&item);
                least.take_if(|sum| key < sum.0);
                let (summed, items, bytes) = least.get_or_insert((key, 0, 0));
                if *summed == key {
                    *items += 1;
                    // A cache zone's items may claim any size.
                    *bytes = bytes.saturating_add(item.size);
                }
            }
            last = Some(least?.0);
            least
        })
    }
}

impl<P: Platform> Iterator for LiveItems<'_, P> {
    type Item = LiveItem;

    fn next(&mut self) -> Option<LiveItem> {
        loop {
            let book = self.ledger.lock::<P>();
            let entry = match book.index.above(self.cursor) {
                Ok(entry) => entry?,
                Err(fault) => {
                    drop(book);
                    P::fatal(&fault)
                }
            };
            self.cursor = entry.key();
            if entry.state.get() == State::Live && self.serials.contains(&entry.serial.get()) {
                return Some(LiveItem {
                    zone: entry.zone_name(),
                    address: entry.address(),
                    size: entry.size.get(),
                    allocated: Moment(entry.serial.get()),
                    caller: entry.caller,
                });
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

/// Displays live items as a table of their sums by zone and caller.
struct CallerTable<'a, P: Platform>(LiveItems<'a, P>);

impl<P: Platform> fmt::Display for CallerTable<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:<16} {:>8} {:>10}  CALLER", "ZONE", "LIVE", "BYTES")?;
        for sum in self.0.clone().by_caller() {
            write!(f, "{:<16} {:>8} {:>10}", sum.zone, sum.items, sum.bytes)?;
            writeln!(f, "  {}", sum.caller)?;
        }
        Ok(())
    }
}
