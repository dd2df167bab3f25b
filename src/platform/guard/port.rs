//! Ports: the one cache line for each CPU that a guard protects.

use crate::platform::lock::Lock;
use crate::platform::sync::{AtomicBool, AtomicPtr, AtomicU8};

/// Entries in the table from stack address to port.
pub(super) const ROUTES: usize = 128;

/// The way into one CPU's cache. The cache itself lies in the heap's memory and never points back
/// here, so a heap may move.
///
/// A hit holds only the guard. Everything else holds the lock too, which lets another CPU read
/// the cache, or take from it what no hit can be using.
#[repr(C, align(64))]
pub(crate) struct Port {
    /// Clear while the guard is held. A new port's guard counts as held until its first miss, so
    /// that no hit follows `gate` while that is null.
    pub(crate) ready: AtomicBool,
    /// Another CPU has asked for a flush. It is written under the lock. Relaxed: a request that
    /// reads a stale value only puts the flush off.
    pub(crate) asked: AtomicBool,
    /// The slots that a hit uses: `table` while the port is open, and otherwise slots that have no
    /// buckets. Written under the lock.
    pub(crate) gate: AtomicPtr<u8>,
    /// The cache's table of slots. Written under both the guard and the lock.
    pub(crate) table: AtomicPtr<u8>,
    /// The cache's shelves of large blocks, or null. Written under the lock.
    pub(crate) shelves: AtomicPtr<u8>,
    /// The rest, which no hit needs.
    pub(crate) state: Lock<PortState>,
}

/// The locked part of a [`Port`].
pub(crate) struct PortState {
    /// Slots in the table.
    pub(crate) slots: usize,
    /// The port is closed, and no hit that began before that is still running. Only the hosted
    /// guard sets it.
    pub(crate) quiet: bool,
    /// Its CPU has been counted among those that use the heap.
    pub(crate) seen: bool,
}

impl Port {
    /// A port that has never been used, all zeroes.
    pub(crate) const fn new() -> Self {
        Self::with_gate(core::ptr::null_mut(), false)
    }

    /// A port without a table, with these values of `gate` and `ready`.
    pub(crate) const fn with_gate(gate: *mut u8, ready: bool) -> Self {
        Self {
            ready: AtomicBool::new(ready),
            asked: AtomicBool::new(false),
            gate: AtomicPtr::new(gate),
            table: AtomicPtr::new(core::ptr::null_mut()),
            shelves: AtomicPtr::new(core::ptr::null_mut()),
            state: Lock::new(PortState {
                slots: 0,
                quiet: false,
                seen: false,
            }),
        }
    }
}

/// A heap's ports. The layout is fixed, because a CPU's
/// [word](crate::platform::Platform::heap_word) is an offset into any heap's.
#[repr(C)]
pub(crate) struct Ports<A: ?Sized = [Port]> {
    /// A dummy port at offset 0, for CPUs whose word is still 0. It is never ready, so their hits
    /// miss.
    nobody: Port,
    /// For callers without a CPU number: the port for each hash of a stack address.
    pub(super) routes: [AtomicU8; ROUTES],
    /// One port for each CPU number.
    pub(crate) by_cpu: A,
}

impl Ports {
    /// The port of the CPU numbered `cpu`, if there is one.
    #[inline(always)]
    pub(crate) fn numbered(&self, cpu: usize) -> Option<&Port> {
        // This is `by_cpu.get(cpu)`. Given an offset in bytes, the compiler folds it into each
        // access, which saves a hit two instructions.
        // SAFETY: the closure runs only if `cpu` is below the length.
        let port = || unsafe { &*self.by_cpu.as_ptr().byte_add(cpu * size_of::<Port>()) };
        (cpu < self.by_cpu.len()).then(port)
    }
}

impl<const CPUS: usize> Ports<[Port; CPUS]> {
    /// Ports that have never been used, all zeroes.
    pub(crate) const fn new() -> Self {
        Self {
            nobody: Port::new(),
            routes: [const { AtomicU8::new(0) }; ROUTES],
            by_cpu: [const { Port::new() }; CPUS],
        }
    }
}
