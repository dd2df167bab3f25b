//! Ports: the one cache line for each CPU that a guard protects.

use crate::platform::lock::Lock;
use crate::platform::sync::{AtomicBool, AtomicPtr, AtomicU8, AtomicUsize, Ordering};

/// Entries in the table from stack address to port.
pub(super) const ROUTES: usize = 128;

/// The way into one CPU's cache. The cache itself lies in the heap's memory and never points back
/// here, so a heap may move.
///
/// A hit holds only the guard. Everything else holds the lock too, which lets another CPU read
/// the cache, or take from it what no hit can be using.
#[repr(C, align(64))]
pub(crate) struct Port {
    /// Set while a guard is held.
    pub(crate) busy: AtomicBool,
    /// Another CPU has asked for a flush. Written under the lock, and relaxed: a request that
    /// misses the news only puts the flush off.
    pub(crate) asked: AtomicBool,
    /// Bytes of `table` that a hit may use. Zero sends every request down the slow path.
    /// Written under the lock.
    pub(crate) open: AtomicUsize,
    /// The cache's table of slots. Written under both the guard and the lock.
    pub(crate) table: AtomicPtr<u8>,
    /// The rest, which no hit needs.
    pub(crate) state: Lock<PortState>,
}

/// The locked part of a [`Port`].
pub(crate) struct PortState {
    /// Slots in the table.
    pub(crate) slots: usize,
    /// The port is closed, and its owner is known to have seen that.
    pub(crate) quiet: bool,
    /// Its CPU has been counted among those that use the heap.
    pub(crate) seen: bool,
}

impl Port {
    /// A closed port, all zeroes.
    pub(crate) const fn new() -> Self {
        Self {
            busy: AtomicBool::new(false),
            asked: AtomicBool::new(false),
            open: AtomicUsize::new(0),
            table: AtomicPtr::new(core::ptr::null_mut()),
            state: Lock::new(PortState {
                slots: 0,
                quiet: false,
                seen: false,
            }),
        }
    }

    /// Sends the owner's requests down the slow path. `_locked` is this port's state.
    pub(crate) fn close(&self, _locked: &mut PortState) {
        // Relaxed: a hit that still sees the old value uses a table that is still there.
        self.open.store(0, Ordering::Relaxed);
    }
}

/// A heap's ports.
pub(crate) struct Ports<A: ?Sized = [Port]> {
    /// For callers without a CPU number: the port for each hash of a stack address.
    pub(super) routes: [AtomicU8; ROUTES],
    /// One port for each CPU number.
    pub(crate) by_cpu: A,
}

impl<const CPUS: usize> Ports<[Port; CPUS]> {
    /// Closed ports, all zeroes.
    pub(crate) const fn new() -> Self {
        Self {
            routes: [const { AtomicU8::new(0) }; ROUTES],
            by_cpu: [const { Port::new() }; CPUS],
        }
    }
}
