//! [`Stock`]: a depot whose places are made beforehand, for items that must be kept.

use core::alloc::Layout;

use super::Depot;
use super::stack::Node;
use crate::core::arena::{Arena, Item, Place};
use crate::core::size_class::QUANTUM;
use crate::platform::Platform;
use crate::platform::guard::Cpus;
use crate::platform::sync::Gauge;

/// The places in each of a stock's nodes.
const DEPTH: usize = 30;

/// Items that are set aside: a reserve, preallocated ones, and those that may never be freed.
///
/// The depot's `claimed` is the number of its own places, and its `idle` is not used. Only its
/// newest node is ever partly filled, so every vacant place can be used.
pub(crate) struct Stock(Depot);

impl Stock {
    /// The block that [`Stock::widen`] needs.
    pub(crate) const NODE: Layout = match Layout::from_size_align(Node::bytes(DEPTH), QUANTUM) {
        Ok(layout) => layout,
        Err(_) => panic!("a node is small"),
    };

    /// An empty one.
    pub(crate) const fn new() -> Self {
        Self(Depot::new())
    }

    /// How many items it has.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.len.get()
    }

    /// How many it has places for.
    pub(crate) fn places(&self) -> usize {
        self.0.claimed.get()
    }

    /// Its items and nodes, for a report.
    pub(crate) fn depot(&self) -> &Depot {
        &self.0
    }

    /// Makes places of `block`.
    ///
    /// # Safety
    ///
    /// It is a fresh block of [`Stock::NODE`], from the heap's arena.
    pub(crate) unsafe fn widen<P: Platform>(&self, cpus: &Cpus, block: Item) {
        let mut held = self.0.lock::<P>(cpus);
        // SAFETY: the caller gives up a block of the right length.
        unsafe { held.adopt(Node::write(block, DEPTH)) };
        self.0.claimed.add(DEPTH);
    }

    /// Frees empty nodes to `arena`, as long as it keeps the places that are `needed`. That runs
    /// under its lock.
    pub(crate) fn narrow<P: Platform>(
        &self,
        cpus: &Cpus,
        arena: &Arena,
        needed: impl Fn() -> usize,
    ) {
        while self.places() > 0
            && let mut held = self.0.lock::<P>(cpus)
            && self.places() >= needed().saturating_add(DEPTH)
            && let Some(node) = held.take_spare()
        {
            self.0.claimed.sub(DEPTH);
            drop(held);
            // SAFETY: the depot has given up the node, which came from that arena.
            unsafe { Node::free(node, &mut arena.lock::<P>()) };
        }
    }

    /// Takes the items of `other`, which nobody else uses, with the nodes that they are in.
    #[inline(never)] // Its places would lie on the stack under its caller's shortages too.
    pub(crate) fn absorb<P: Platform>(&self, cpus: &Cpus, other: &Self) {
        let mut places = [Place::uninit(); DEPTH];
        while other.len() > 0 {
            let mut from = other.0.lock::<P>(cpus);
            let (count, node) = (from.take(&mut places), from.take_spare());
            other.0.claimed.sub(DEPTH);
            drop(from);
            let mut to = self.0.lock::<P>(cpus);
            self.0.claimed.add(DEPTH);
            // SAFETY: `other` has written that many places, and so emptied a node, which has room for
            // them all. It has given up both.
            unsafe {
                to.adopt(node.unwrap_unchecked());
                to.put(core::slice::from_raw_parts(places.as_ptr().cast(), count));
            }
        }
    }

    /// Runs `work` under its lock.
    pub(crate) fn locked<P: Platform, R>(&self, cpus: &Cpus, work: impl FnOnce() -> R) -> R {
        let _held = self.0.lock::<P>(cpus);
        work()
    }

    /// Moves items to the first of `places`, and returns how many. It keeps any `reserve`, a figure
    /// that its lock guards.
    pub(crate) fn take<P: Platform>(
        &self,
        cpus: &Cpus,
        places: &mut [Place],
        reserve: Option<&Gauge>,
    ) -> usize {
        let spare = || self.len().saturating_sub(reserve.map_or(0, Gauge::get));
        if spare() == 0 {
            return 0;
        }
        let mut held = self.0.lock::<P>(cpus);
        let count = places.len().min(spare());
        held.take(&mut places[..count])
    }

    /// Takes the last of `items`, until it has `most` or is full, and returns how many.
    ///
    /// # Safety
    ///
    /// They are free items of its keg, and the caller gives up those that are taken.
    pub(crate) unsafe fn put<P: Platform>(
        &self,
        cpus: &Cpus,
        items: &[Item],
        most: usize,
    ) -> usize {
        if self.len() >= most {
            return 0;
        }
        let mut held = self.0.lock::<P>(cpus);
        let count = items.len().min(most.saturating_sub(self.len()));
        // SAFETY: the caller gives the items up.
        unsafe { held.put(&items[items.len() - count..]) }
    }
}
