//! ArceOS's buddy-slab-allocator, and the services that it expects of a kernel.
//!
//! It finds its slabs through a global, so a process can have only one such heap at a time.

use std::alloc::{GlobalAlloc, Layout};
use std::panic::Location;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::{hint, slice};

use ax_sync::interface::{AcquireResult, ContextState, LockMetadata, SpinOps};
use buddy_slab_allocator::interface::BuddySlabIf;
use buddy_slab_allocator::{AllocError, GlobalAllocator, PerCpuSlab, SlabPoolTrait, SlabTrait};

use crate::peers::RegionHeap;
use crate::play::recorded_cpu;
use crate::region::{PAGE, Region};

/// The CPUs that have slabs. Any more share them, which their locks allow.
const CPUS: usize = 64;

/// One CPU's slabs, on cache lines of their own.
#[repr(align(128))]
struct Slabs(PerCpuSlab<PAGE>);

/// Every CPU's slabs.
struct Pool([Slabs; CPUS]);

/// The slabs of the one live heap.
static POOL: Pool = {
    let mut slabs = [const { Slabs(PerCpuSlab::new(0)) }; CPUS];
    let mut cpu = 0;
    while cpu < CPUS {
        slabs[cpu] = Slabs(PerCpuSlab::new(cpu as u16));
        cpu += 1;
    }
    Pool(slabs)
};

impl SlabPoolTrait for Pool {
    fn current_slab(&self) -> &dyn SlabTrait {
        &self.0[self.current_cpu_id()].0
    }

    fn owner_slab(&self, cpu: usize) -> &dyn SlabTrait {
        &self.0[cpu].0
    }

    /// Each thread is a CPU, and one that plays a trace moves among the recorded ones.
    fn current_cpu_id(&self) -> usize {
        /// The threads so far. Relaxed: any number is correct, and distinct ones are only faster.
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local! {
            /// This thread's number.
            static THREAD: usize = THREADS.fetch_add(1, Ordering::Relaxed);
        }
        (THREAD.with(|&number| number) + recorded_cpu()) % CPUS
    }
}

/// The kernel, as the allocator sees it.
struct Services;

#[ax_crate_interface::impl_interface]
impl BuddySlabIf for Services {
    fn virt_to_phys(address: usize) -> usize {
        address
    }

    fn slab_pool() -> &'static dyn SlabPoolTrait {
        &POOL
    }
}

/// The saved state of a lock that disables neither preemption nor interrupts.
const NOTHING_SAVED: ContextState = ContextState::new(0, 0);

// A spin lock like the other peers'. Taking it acquires what the last holder released.
#[ax_crate_interface::impl_interface]
impl SpinOps for Services {
    fn acquire(
        locked: &AtomicBool,
        _metadata: &LockMetadata,
        _address: usize,
        _context: u8,
        _subclass: u32,
        _caller: &'static Location<'static>,
    ) -> ContextState {
        while locked.swap(true, Ordering::Acquire) {
            // Relaxed: this only decides when to try again.
            while locked.load(Ordering::Relaxed) {
                hint::spin_loop();
            }
        }
        NOTHING_SAVED
    }

    fn try_acquire(
        locked: &AtomicBool,
        _metadata: &LockMetadata,
        _address: usize,
        _context: u8,
        _subclass: u32,
        _caller: &'static Location<'static>,
    ) -> AcquireResult {
        AcquireResult::new(!locked.swap(true, Ordering::Acquire), NOTHING_SAVED)
    }

    fn release(locked: &AtomicBool, _address: usize, _context: u8, _state: ContextState) {
        locked.store(false, Ordering::Release);
    }

    fn force_release(locked: &AtomicBool, _address: usize, _context: u8) {
        locked.store(false, Ordering::Release);
    }

    fn is_locked(locked: &AtomicBool) -> bool {
        // Relaxed: the answer is stale at once, and guards nothing.
        locked.load(Ordering::Relaxed)
    }
}

/// The allocator. It uses only what lies above the first 2 MiB boundary in its region.
pub struct ArceOs(GlobalAllocator<PAGE>);

impl RegionHeap for ArceOs {
    const EMPTY: Self = Self(GlobalAllocator::new());

    unsafe fn try_give(&self, region: &Region) -> bool {
        // SAFETY: the region is the heap's alone, and outlives it. Only the slice's address and
        // length are read.
        match unsafe { (self.0).init(slice::from_raw_parts_mut(region.start(), region.size())) } {
            Ok(()) => {
                // `init` succeeds only if no other heap is live, so these slabs are a dead one's.
                POOL.0.iter().for_each(|slabs| slabs.0.reset());
                true
            }
            Err(AllocError::AlreadyInitialized) => panic!("another ArceOS heap is live"),
            Err(_) => false,
        }
    }
}

// SAFETY: each method is the allocator's own, with the same contract.
unsafe impl GlobalAlloc for ArceOs {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps `alloc`'s contract.
        unsafe { GlobalAlloc::alloc(&self.0, layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps `dealloc`'s contract.
        unsafe { GlobalAlloc::dealloc(&self.0, block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps `realloc`'s contract.
        unsafe { self.0.realloc(block, layout, size) }
    }
}
