//! Looking at a zone's cached items, for reports. A pointer is followed only once the map vouches
//! for it.

use core::ptr::{self, NonNull};
use core::slice;

use super::stack::Node;
use super::table::{Table, slot_offset};
use super::{Caches, Depot};
use crate::core::arena::{Item, Ranges};
use crate::core::size_class::QUANTUM;
use crate::platform::Platform;
use crate::platform::guard::{Access, Cache};
use crate::platform::inconsistency::{Inconsistency, ensure};
use crate::platform::lock::Impatient;

/// What CPUs' buckets of one zone hold.
#[derive(Default)]
pub(crate) struct Census {
    /// Items.
    pub(crate) items: usize,
    /// Those of them in caches that the caller cannot flush.
    pub(crate) out_of_reach: usize,
    /// The hits that the buckets have counted, wrapping.
    pub(crate) hits: usize,
}

/// Is shown a node's address, its length in bytes and its items. It runs under the arena's lock.
type Visit<'a> = dyn FnMut(usize, usize, &[Item]) + 'a;

/// Shows `visit` the first `len` items of `node`, or as many as its header says, if it is whole.
///
/// # Safety
///
/// If it is a node, nobody else is using it.
unsafe fn show(
    ranges: &mut Ranges,
    node: NonNull<Node>,
    len: Option<usize>,
    visit: &mut Visit,
) -> Result<(), Inconsistency> {
    let at = node.addr().get();
    let is_there = at.is_multiple_of(QUANTUM) && ranges.map_of(at, QUANTUM).is_some();
    ensure(is_there, "a bucket is outside the heap", at)?;
    // SAFETY: the header is in a region, and the places are read only once the map has a block of
    // their length.
    unsafe {
        let (depth, len) = (
            node.as_ref().depth as u16 as usize,
            len.unwrap_or(node.as_ref().len as usize),
        );
        let is_whole = depth == node.as_ref().depth as usize
            && len <= depth
            && ranges.is_block(at, Node::bytes(depth));
        ensure(is_whole, "a bucket's header is wrong", at)?;
        visit(
            at,
            Node::bytes(depth),
            slice::from_raw_parts(Node::places(node), len),
        );
    }
    Ok(())
}

impl<P: Platform> Caches<P> {
    /// Counts the items in CPUs' buckets at `slot`, as far as the caller has `patience` for locks.
    pub(crate) fn census(&self, slot: usize, patience: Option<&Impatient>) -> Census {
        let (mut census, own) = (Census::default(), self.own_cache());
        for cache in self.caches_in_use() {
            if let Some(held) = self.arena.try_lock::<P>(patience)
                && let Some(bucket) =
                    Table::of(cache, &held).and_then(|it| it.bucket(slot_offset(slot)))
            {
                // Its CPU may be using it, so it is read once.
                let len = bucket.len();
                census.items += len;
                census.hits = census.hits.wrapping_add(bucket.requests());
                if !P::Guard::can_seize() && !own.is_some_and(|own| ptr::eq(own, cache)) {
                    census.out_of_reach += len;
                }
            }
        }
        census
    }

    /// Shows `visit` the block of each CPU's table, with no items.
    pub(crate) fn visit_tables(&self, visit: &mut Visit) -> Result<(), Inconsistency> {
        for cache in self.caches_in_use() {
            let held = &mut self.arena.lock::<P>();
            if let Some((at, len)) = Table::of(cache, held).map(Table::block) {
                ensure(held.is_block(at, len), "a CPU's table is damaged", at)?;
                visit(at, len, &[]);
            }
        }
        Ok(())
    }

    /// Shows `visit` each node of `depot`, and each bucket at `slot` that the caller can have to
    /// itself. Each takes a hold of the lock.
    pub(crate) fn visit_cached(
        &self,
        slot: Option<usize>,
        depot: &Depot,
        visit: &mut Visit,
    ) -> Result<(), Inconsistency> {
        for chain in 0..2 {
            // The chain may change between holds, so the next node is found by counting.
            for nth in 0.. {
                let held = &mut self.arena.lock::<P>();
                let locked = depot.lock::<P>(&self.cpus);
                let mut node = locked.heads()[chain];
                for _ in 0..nth {
                    // SAFETY: the depot owns its nodes, and an earlier round has shown this one.
                    node = node.and_then(|node| NonNull::new(unsafe { node.as_ref() }.link.cast()));
                }
                let Some(node) = node else { break };
                let is_finite = nth <= self.arena.total.get() / Node::bytes(1);
                ensure(is_finite, "a depot's chain has no end", node.addr().get())?;
                // SAFETY: the depot's lock is held.
                unsafe { show(held, node, None, visit) }?;
            }
        }
        let Some(slot) = slot.filter(|_| depot.claimed.get() > 0) else {
            return Ok(());
        };
        let mut show_bucket = |cache: &Cache, ranges: &mut Ranges| {
            let bucket = Table::of(cache, ranges).and_then(|it| it.bucket(slot_offset(slot)));
            match bucket.and_then(|bucket| bucket.node().zip(Some(bucket.len()))) {
                // SAFETY: both callers hold the cache's guard.
                Some((node, len)) => unsafe { show(ranges, node, Some(len), visit) },
                None => Ok(()),
            }
        };
        if !P::Guard::can_seize() {
            let own = |cache: &Cache| Some(show_bucket(cache, &mut self.arena.lock::<P>()));
            return (self.own_cache().and_then(|_| self.with_own_cache(own))).unwrap_or(Ok(()));
        }
        for cache in self.caches_in_use() {
            let held = &mut self.arena.lock::<P>();
            if Table::of(cache, held).is_some() && P::Guard::try_seize::<P>(cache) {
                let shown = show_bucket(cache, held);
                // SAFETY: it has just been seized.
                unsafe { P::Guard::unseize(cache) };
                shown?;
            }
        }
        Ok(())
    }
}
