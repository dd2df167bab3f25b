//! The heap: what a kernel holds, and makes its global allocator.

#[cfg(any(
    feature = "allocator-api2",
    feature = "allocator-api2-v02",
    feature = "nightly"
))]
pub(crate) mod allocator;
mod bare;
mod blocks;
mod checked;
mod global;
mod heap_ref;
mod items;
mod memory;
mod nested;
mod reclaim;
mod shortage;
mod wait;

use core::fmt;
use core::marker::PhantomData;

pub use bare::BareHeap;
pub(crate) use bare::bare_len;
pub(crate) use blocks::{block_len, needed_len};
pub(crate) use heap_ref::Backing;
pub use heap_ref::HeapRef;
pub use memory::Byte;
pub use reclaim::Reclaim;
pub(crate) use shortage::Borrower;
pub use shortage::TooManyHooks;
pub(crate) use wait::{is_shortage, until_served, wait};

use super::arena::Arena;
use super::bucket::Reach;
use super::region::Lookup;
use super::zone::Zones;
use crate::core::debug::Ledger;
use crate::core::source::{Claimable, NoSource, Source, StaticMemory};
use crate::platform::callout::Callout;
use crate::platform::guard::{Cache, Cpus};
use crate::platform::sync::{AtomicUsize, Gauge};
use crate::platform::{Invariant, Platform, Portable};
use shortage::Supply;

/// The default heap: right on any number of CPUs, but not for interrupt handlers.
///
/// ```
/// use core::alloc::{GlobalAlloc, Layout};
///
/// static HEAP: umalloc::Heap = umalloc::Heap::new();
///
/// HEAP.add_memory(vec![0; 100 << 10].leak())?;
/// let layout = Layout::new::<[u64; 45]>();
/// // SAFETY: the layout is not empty, and the block is freed with it.
/// unsafe {
///     let block = HEAP.alloc(layout);
///     assert!(HEAP.contains(block));
///     HEAP.dealloc(block, layout);
/// }
/// # Ok::<(), umalloc::RegionError>(())
/// ```
pub type Heap = HeapOn<Portable>;

/// A heap that is safe in interrupt handlers, for a kernel on x86, x86_64, aarch64, RISC-V or
/// loongarch64. [`Kernel`](crate::platform::Kernel) has the details.
///
/// On aarch64, turn the MMU and the data cache on before the first call, and map the heap and its
/// memory as normal cacheable memory. Atomic instructions may fault or never succeed otherwise.
///
/// `C` gives [CPU numbers](crate::platform::Cpu), which are optional. `S` and `CPUS` are as for
/// [`HeapOn`], which has the methods.
pub type KernelHeap<C = crate::platform::AnyCpu, S = NoSource, const CPUS: usize = 32> =
    HeapOn<crate::platform::Kernel<C>, S, CPUS>;

/// A heap on platform `P` that grows from source `S`, with up to `CPUS` caches.
///
/// It implements [`GlobalAlloc`](core::alloc::GlobalAlloc) for every size and alignment. Running
/// out of memory returns null and leaves the heap usable.
///
/// A new heap is all zeroes, so a `static` one lands in `.bss`. It may be moved while it has live
/// blocks. Dropping it gives wholly free chunks back to the source and leaks the rest.
pub struct HeapOn<P: Platform, S: Source = NoSource, const CPUS: usize = 32> {
    /// Everything.
    core: Core<P, S, [Cache; CPUS]>,
    /// The platform and the source stay what they are.
    invariant: Invariant<(P, S)>,
}

/// All of a heap, whatever its number of CPUs, so that each slow path is compiled once. Nothing points
/// into it, so it may move.
pub(crate) struct Core<P, S, A: ?Sized = [Cache]> {
    /// Where more memory comes from.
    pub(crate) supply: Supply<S>,
    /// Calls in progress of the actions that zones run when they meet their limits.
    limit_calls: Callout,
    /// Reclaims in progress that are running zones' hooks.
    fini_calls: Callout,
    /// The frees that have been deferred since the last were done.
    deferrals: AtomicUsize,
    /// What a reclaim calls for named zones, once there has been one.
    chores: core::sync::atomic::AtomicPtr<()>,
    /// Not 0 once a zone has had a source of its own.
    has_own_arenas: Gauge,
    /// What the `debug` feature knows.
    pub(crate) ledger: Ledger,
    /// The regions that a free without a size finds without the lock.
    pub(crate) lookup: Lookup,
    /// The zones, over the caches and the arena.
    pub(crate) zones: Zones<P, A>,
}

impl<P: Platform, S, const CPUS: usize> Core<P, S, [Cache; CPUS]> {
    /// A heap with nothing in it; all zeroes without `initial` memory.
    const fn new(source: S, initial: Option<&'static Claimable>) -> Self {
        Self {
            supply: Supply::new(source, initial),
            limit_calls: Callout::new(),
            fini_calls: Callout::new(),
            deferrals: AtomicUsize::new(0),
            chores: core::sync::atomic::AtomicPtr::new(core::ptr::null_mut()),
            has_own_arenas: Gauge::new(0),
            ledger: Ledger::new(),
            lookup: Lookup::new(),
            // A constant is written straight to its place, even unoptimised, and spares a small stack.
            zones: const { Zones::new() },
        }
    }
}

impl<P: Platform, S: Source> Core<P, S> {
    /// The raw memory.
    #[inline(always)]
    pub(crate) fn arena(&self) -> &Arena {
        &self.zones.caches.arena
    }

    /// Forgets every call out that another task was in, after a fork.
    #[cfg(feature = "std")]
    pub(crate) fn forget_other_tasks(&self) {
        let (source, hooks) = (&self.arena().source_calls, &self.supply.hooks.calls);
        for calls in [source, hooks, &self.limit_calls, &self.fini_calls] {
            calls.forget_other_tasks::<P>();
        }
        self.zones.registry.for_each::<P>(None, &mut |record| {
            if let Some((arena, _)) = record.own_memory() {
                arena.source_calls.forget_other_tasks::<P>();
            }
        });
    }
}

impl<P: Platform, const CPUS: usize> HeapOn<P, NoSource, CPUS> {
    /// A heap with no memory yet.
    #[must_use]
    pub const fn new() -> Self {
        // A constant is written straight to its place, even unoptimised, and spares a small stack.
        const { Self::with_source(NoSource) }
    }

    /// A heap over `memory`, which works without any set-up call.
    ///
    /// It holds the memory's address, so a `static` one lands in `.data`, and all of it takes room
    /// in the image. With [`static_memory!`](crate::static_memory) none does.
    #[must_use]
    pub const fn with_memory<const N: usize>(memory: &'static StaticMemory<N>) -> Self {
        Self {
            core: Core::new(NoSource, Some(&memory.0)),
            invariant: PhantomData,
        }
    }
}

impl<P: Platform, S: Source, const CPUS: usize> HeapOn<P, S, CPUS> {
    /// A heap that borrows from `source` as it needs to. Regions may be added too.
    #[must_use]
    pub const fn with_source(source: S) -> Self {
        Self {
            core: Core::new(source, None),
            invariant: PhantomData,
        }
    }

    /// The heap, for the slow paths.
    #[inline(always)]
    pub(crate) fn core(&self) -> &Core<P, S> {
        &self.core
    }

    /// The caches, for a hit.
    #[inline(always)]
    pub(crate) fn cpus(&self) -> &Cpus {
        &self.core.zones.caches.cpus
    }

    /// The raw memory.
    #[inline(always)]
    pub(crate) fn arena(&self) -> &Arena {
        self.core().arena()
    }
}

impl<P: Platform, const CPUS: usize> Default for HeapOn<P, NoSource, CPUS> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P: Platform, S: Source, const CPUS: usize> Drop for HeapOn<P, S, CPUS> {
    fn drop(&mut self) {
        // Without chunks there is nothing to give back, and the regions may be gone already.
        if self.arena().has_chunks() {
            // SAFETY: the heap is borrowed mutably, so no CPU is using it.
            (0..CPUS).for_each(|cpu| unsafe { self.core().zones.caches.flush_offline(cpu) });
            self.core().reclaim(Reclaim::DrainCpu, Reach::Own);
        }
    }
}

impl<P: Platform, S: Source, const CPUS: usize> fmt::Debug for HeapOn<P, S, CPUS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Heap").field(&self.totals()).finish()
    }
}

impl<P: Platform, S: Source, const CPUS: usize> HeapRef for &HeapOn<P, S, CPUS> {}

// SAFETY: every copy of a reference is to the same heap.
unsafe impl<P: Platform, S: Source, const CPUS: usize> Backing for &HeapOn<P, S, CPUS> {
    type Platform = P;
    type Source = S;
    type Heap = HeapOn<P, S, CPUS>;

    #[inline(always)]
    fn heap(&self) -> &Self::Heap {
        self
    }

    #[inline(always)]
    fn cpus(&self) -> &Cpus {
        HeapOn::cpus(self)
    }

    #[inline]
    fn core(&self) -> &Core<P, S> {
        HeapOn::core(self)
    }
}
