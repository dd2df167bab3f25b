//! Each CPU's cache, as far as a guard knows it.

use crate::platform::sync::{AtomicBool, AtomicPtr, AtomicU8, Gauge};

/// Entries in the table from stack address to cache.
pub(super) const ROUTES: usize = 128;

/// One CPU's cache. Its table of buckets lies in the heap's memory and never points back here, so a
/// heap may move.
///
/// All but `ready` and `in_depot` is written under the allocator's lock, which orders it.
#[repr(C, align(64))]
pub(crate) struct Cache {
    /// Clear while the guard is held. A new cache's guard counts as held until its first miss, so
    /// that no hit follows `buckets` while that is null.
    pub(crate) ready: AtomicBool,
    /// The cache is closed, and no request that began before that is still using its table. Only
    /// the hosted guard sets it.
    pub(crate) quiet: AtomicBool,
    /// Its CPU has been counted among those that use the heap.
    pub(crate) counted: AtomicBool,
    /// Not 0 while its CPU holds a depot's lock, or is about to. It guards no data, so loom does not model it.
    in_depot: core::sync::atomic::AtomicUsize,
    /// The buckets that a hit uses: `table` while the cache is open, and otherwise a table whose
    /// buckets have no places.
    pub(crate) buckets: AtomicPtr<u8>,
    /// The cache's table of buckets, or null.
    pub(crate) table: AtomicPtr<u8>,
    /// The largest share that any of those buckets was made for; `usize::MAX` once it is closed.
    pub(crate) share: Gauge,
}

impl Cache {
    /// A cache that has never been used, all zeroes.
    pub(crate) const fn new() -> Self {
        Self::with_buckets(core::ptr::null_mut(), false)
    }

    /// A cache without a table, with these values of `buckets` and `ready`.
    pub(crate) const fn with_buckets(buckets: *mut u8, ready: bool) -> Self {
        Self {
            ready: AtomicBool::new(ready),
            quiet: AtomicBool::new(false),
            counted: AtomicBool::new(false),
            in_depot: core::sync::atomic::AtomicUsize::new(0),
            buckets: AtomicPtr::new(buckets),
            table: AtomicPtr::new(core::ptr::null_mut()),
            share: Gauge::new(0),
        }
    }
}

/// A heap's caches, by CPU. The layout is fixed, because a CPU's
/// [word](crate::platform::Platform::heap_word) is an offset into any heap's.
#[repr(C)]
pub(crate) struct Cpus<A: ?Sized = [Cache]> {
    /// A dummy cache at offset 0, for CPUs whose word is still 0. It is never ready, so their hits
    /// miss.
    nobody: Cache,
    /// For callers without a cache of their own: the cache for each hash of a CPU number or a stack.
    pub(super) routes: [AtomicU8; ROUTES],
    /// One cache for each CPU number.
    pub(crate) by_cpu: A,
}

impl Cpus {
    /// The cache of the CPU numbered `cpu`, if there is one.
    #[inline(always)]
    pub(crate) fn numbered(&self, cpu: usize) -> Option<&Cache> {
        // This is `by_cpu.get(cpu)`. Given an offset in bytes, the compiler folds it into each
        // access, which saves a hit two instructions.
        // SAFETY: the closure runs only if `cpu` is below the length.
        let cache = || unsafe { &*self.by_cpu.as_ptr().byte_add(cpu * size_of::<Cache>()) };
        (cpu < self.by_cpu.len()).then(cache)
    }

    /// The flag that is set while `cpu` holds a depot's lock. Large numbers share with smaller ones.
    #[inline(always)]
    pub(crate) fn depot_flag(&self, cpu: usize) -> Option<&core::sync::atomic::AtomicUsize> {
        let cache =
            (self.numbered(cpu)).or_else(|| self.numbered(cpu.checked_rem(self.by_cpu.len())?));
        cache.map(|cache| &cache.in_depot)
    }
}

impl<const CPUS: usize> Cpus<[Cache; CPUS]> {
    /// Caches that have never been used, all zeroes.
    pub(crate) const fn new() -> Self {
        Self {
            nobody: Cache::new(),
            routes: [const { AtomicU8::new(0) }; ROUTES],
            by_cpu: [const { Cache::new() }; CPUS],
        }
    }
}
