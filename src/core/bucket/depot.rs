//! [`Depot`]: a deeper bucket behind a lock, through which CPUs trade one zone's free items.
//!
//! It is a chain of [`Node`]s. So it grows without copying, and a CPU's bucket can join it whole,
//! which needs no memory and runs no hook.

use core::ptr::{self, NonNull};

use super::stack::Node;
use crate::core::arena::{Item, Place};
use crate::platform::Platform;
use crate::platform::guard::Cpus;
use crate::platform::lock::{Flag, Lock, Locked};
use crate::platform::sync::{self, AtomicUsize, Gauge, Ordering};

/// A stack of nodes, which it owns.
pub(super) struct Chain(Option<NonNull<Node>>);

impl Chain {
    /// Adds `node`.
    ///
    /// # Safety
    ///
    /// The caller gives it up, and its `len` is right.
    unsafe fn push(&mut self, mut node: NonNull<Node>) {
        let next = self
            .0
            .replace(node)
            .map_or(ptr::null_mut(), NonNull::as_ptr);
        // SAFETY: the node is the chain's now.
        unsafe { node.as_mut() }.link = next.cast();
    }

    /// Takes the newest node.
    fn pop(&mut self) -> Option<NonNull<Node>> {
        let node = self.0?;
        // SAFETY: the chain owns its nodes.
        self.0 = NonNull::new(unsafe { node.as_ref() }.link.cast());
        Some(node)
    }
}

/// What a depot's lock guards.
struct Nodes {
    /// Those with items.
    stocked: Chain,
    /// The empty ones.
    spare: Chain,
}

// SAFETY: the nodes are reached only through this value.
unsafe impl Send for Nodes {}

/// One zone's free items that no CPU has. It starts as all zeroes.
///
/// It is as long as a cache line, and those of the size classes each have one to themselves.
pub(crate) struct Depot {
    /// The items. This lock also guards the gauges.
    nodes: Lock<Nodes>,
    /// How many items it has.
    pub(crate) len: Gauge,
    /// How many empty nodes it has.
    pub(super) spares: Gauge,
    /// The places in CPUs' buckets of its zone, and any that are promised to items on their way.
    pub(crate) claimed: Gauge,
    /// The fewest items that it has had since it was last trimmed.
    pub(crate) idle: Gauge,
    /// Times that a CPU's bucket has come to it, wrapping. Relaxed, and updated without the lock:
    /// it is a statistic, and a lost count does no harm.
    pub(crate) trips: Gauge,
    /// Its zone's requests that no bucket is still counting, with the `count-requests` feature.
    requests: [AtomicUsize; cfg!(feature = "count-requests") as usize],
}

/// Proof that a depot's lock is held.
pub(crate) struct HeldDepot<'a, P: Platform> {
    /// The depot.
    depot: &'a Depot,
    /// Its nodes.
    nodes: Locked<'a, Nodes, P, Flag<'a>>,
}

impl Depot {
    /// An empty one.
    pub(crate) const fn new() -> Self {
        Self {
            nodes: Lock::new(Nodes {
                stocked: Chain(None),
                spare: Chain(None),
            }),
            len: Gauge::new(0),
            claimed: Gauge::new(0),
            idle: Gauge::new(0),
            trips: Gauge::new(0),
            spares: Gauge::new(0),
            requests: [const { AtomicUsize::new(0) }; cfg!(feature = "count-requests") as usize],
        }
    }

    /// Takes the lock. `cpus` are its heap's.
    #[inline(never)]
    pub(crate) fn lock<'a, P: Platform>(&'a self, cpus: &'a Cpus) -> HeldDepot<'a, P> {
        HeldDepot {
            depot: self,
            nodes: self.nodes.lock_flagged(|cpu| cpus.depot_flag(cpu)),
        }
    }

    /// Counts `count` requests, if the feature is on.
    #[inline(always)]
    pub(crate) fn count_requests<P: Platform>(&self, count: usize) {
        self.requests
            .iter()
            .for_each(|requests| sync::add::<P>(requests, count));
    }

    /// The requests that it has counted, wrapping.
    pub(crate) fn requests(&self) -> usize {
        // Relaxed: a statistic.
        self.requests
            .first()
            .map_or(0, |requests| requests.load(Ordering::Relaxed))
    }

    /// Whether `item` is the one that it got last.
    pub(crate) fn is_newest<P: Platform>(&self, cpus: &Cpus, item: Item) -> bool {
        // SAFETY: the depot owns the node, and a stocked one has an item below `len`.
        let newest = |node| unsafe {
            Node::places(node)
                .add(node.as_ref().len as usize - 1)
                .read()
        };
        self.len.get() > 0 && self.lock::<P>(cpus).nodes.stocked.0.map(newest) == Some(item)
    }
}

impl<P: Platform> HeldDepot<'_, P> {
    /// Moves its newest items to the first of `places`, and returns how many.
    #[inline(never)]
    pub(crate) fn take(&mut self, places: &mut [Place]) -> usize {
        let mut taken = 0;
        while let Some(mut node) = self.nodes.stocked.0
            && taken < places.len()
        {
            // SAFETY: the depot owns the node, whose first `len` places hold items.
            unsafe {
                let (first, header) = (Node::places(node), node.as_mut());
                let count = (places.len() - taken).min(header.len as usize);
                header.len -= count as u32;
                let items = first.add(header.len as usize).cast();
                places
                    .as_mut_ptr()
                    .add(taken)
                    .copy_from_nonoverlapping(items, count);
                taken += count;
                if header.len == 0 {
                    self.nodes.stocked.pop();
                    self.adopt(node);
                }
            }
        }
        self.depot.len.sub(taken);
        (self.depot.idle).set(self.depot.idle.get().min(self.depot.len.get()));
        taken
    }

    /// Takes the last of `items`, as many as it has places for, and returns how many.
    ///
    /// # Safety
    ///
    /// They are free items of its zone, and the caller gives up those that are taken.
    #[inline(never)]
    pub(crate) unsafe fn put(&mut self, items: &[Item]) -> usize {
        let mut left = items.len();
        // SAFETY: the depot owns its nodes, and the places of each from `len` on are vacant.
        unsafe {
            while left > 0 {
                let has_room = |node: &NonNull<Node>| node.as_ref().len < node.as_ref().depth;
                let Some(mut node) = self.nodes.stocked.0.filter(has_room) else {
                    let Some(spare) = self.take_spare() else {
                        break;
                    };
                    self.nodes.stocked.push(spare);
                    continue;
                };
                let (first, header) = (Node::places(node), node.as_mut());
                let count = left.min((header.depth - header.len) as usize);
                left -= count;
                (first.add(header.len as usize))
                    .copy_from_nonoverlapping(items.as_ptr().add(left), count);
                header.len += count as u32;
            }
        }
        self.depot.len.add(items.len() - left);
        items.len() - left
    }

    /// Takes in `node`, with any items that it has.
    ///
    /// # Safety
    ///
    /// The caller gives it up. Its `len` is right, and its items are free ones of this zone.
    pub(super) unsafe fn adopt(&mut self, node: NonNull<Node>) {
        // SAFETY: the caller gives the node up.
        unsafe {
            self.depot.len.add(node.as_ref().len as usize);
            match node.as_ref().len {
                0 => {
                    self.depot.spares.add(1);
                    self.nodes.spare.push(node);
                }
                _ => self.nodes.stocked.push(node),
            }
        }
    }

    /// Gives up an empty node.
    pub(super) fn take_spare(&mut self) -> Option<NonNull<Node>> {
        self.nodes.spare.pop().inspect(|_| self.depot.spares.sub(1))
    }

    /// The first node with items, and the first without. They stay the depot's.
    pub(super) fn heads(&self) -> [Option<NonNull<Node>>; 2] {
        [self.nodes.stocked.0, self.nodes.spare.0]
    }
}
