//! Ports: the one cache line for each CPU that a guard protects.

use crate::platform::sync::{AtomicBool, AtomicPtr, AtomicU8, Gauge};

/// Entries in the table from stack address to port.
pub(super) const ROUTES: usize = 128;

/// The way into one CPU's cache. The cache itself lies in the heap's memory and never points back
/// here, so a heap may move.
///
/// All but `ready` and `in_depot` is written under the allocator's lock, which orders it.
#[repr(C, align(64))]
pub(crate) struct Port {
    /// Clear while the guard is held. A new port's guard counts as held until its first miss, so
    /// that no hit follows `gate` while that is null.
    pub(crate) ready: AtomicBool,
    /// The port is closed, and no request that began before that is still using its table. Only
    /// the hosted guard sets it.
    pub(crate) quiet: AtomicBool,
    /// Its CPU has been counted among those that use the heap.
    pub(crate) counted: AtomicBool,
    /// Its CPU holds a depot's lock, or is about to. It guards no data, so loom does not model it.
    in_depot: core::sync::atomic::AtomicBool,
    /// The buckets that a hit uses: `table` while the port is open, and otherwise a table whose
    /// buckets have no places.
    pub(crate) gate: AtomicPtr<u8>,
    /// The cache's table of buckets, or null.
    pub(crate) table: AtomicPtr<u8>,
    /// The largest share that any of those buckets was made for; `usize::MAX` once it is closed.
    pub(crate) share: Gauge,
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
            quiet: AtomicBool::new(false),
            counted: AtomicBool::new(false),
            in_depot: core::sync::atomic::AtomicBool::new(false),
            gate: AtomicPtr::new(gate),
            table: AtomicPtr::new(core::ptr::null_mut()),
            share: Gauge::new(0),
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
    /// For callers without a port of their own: the port for each hash of a CPU number or a stack.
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

    /// The flag that is set while `cpu` holds a depot's lock. Large numbers share with smaller ones.
    #[inline(always)]
    pub(crate) fn depot_flag(&self, cpu: usize) -> Option<&core::sync::atomic::AtomicBool> {
        let port =
            (self.numbered(cpu)).or_else(|| self.numbered(cpu.checked_rem(self.by_cpu.len())?));
        port.map(|port| &port.in_depot)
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
