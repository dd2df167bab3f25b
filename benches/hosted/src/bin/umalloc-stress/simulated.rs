//! A pinned kernel whose CPUs take turns on one thread, for counts that need no real ones.

use std::alloc::GlobalAlloc;
use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use spin::mutex::SpinMutex;
use umalloc::HeapOn;
use umalloc::platform::{Pinned, Platform};
use umalloc::source::NoSource;
use umalloc_measure::peers::give_for_ever;
use umalloc_measure::subject::Subject;

/// The number of simulated CPUs.
pub const CPUS: usize = 64;

/// The CPU that is running. Relaxed: only one thread at a time simulates.
static CURRENT: AtomicUsize = AtomicUsize::new(0);

/// How often each lock was taken, by its address and the type that it guards.
pub type LockCounts = BTreeMap<(usize, &'static str), u64>;

/// The locks taken so far.
static LOCKS: SpinMutex<LockCounts> = SpinMutex::new(BTreeMap::new());

/// The simulated machine's heap.
pub static HEAP: SimulatedHeap = HeapOn::new();

/// The type of [`HEAP`].
pub type SimulatedHeap = HeapOn<Simulated, NoSource, CPUS>;

/// The platform. Its CPU number costs one load, as a kernel's does.
pub struct Simulated;

impl Simulated {
    /// Gives [`HEAP`] `memory` bytes.
    pub fn boot(memory: u64) -> Result<()> {
        let memory = memory.try_into().context("this needs a 64-bit machine")?;
        give_for_ever(&HEAP, memory);
        Ok(())
    }

    /// Makes the calls that follow on `cpu`.
    pub fn switch_to(cpu: usize) {
        CURRENT.store(cpu, Ordering::Relaxed);
    }

    /// The locks that were taken since the last call.
    pub fn take_lock_counts() -> LockCounts {
        mem::take(&mut LOCKS.lock())
    }
}

// SAFETY: this program uses the heap from one thread at a time and changes the CPU only between
// calls and in a cross-call, so nothing pinned is preempted or moved.
// There are no interrupts.
unsafe impl Platform for Simulated {
    type Guard = Pinned;
    type Interrupts = ();

    unsafe fn mask_interrupts() {}

    unsafe fn restore_interrupts((): ()) {}

    #[inline(always)]
    fn cpu() -> Option<usize> {
        Some(CURRENT.load(Ordering::Relaxed))
    }

    fn cross_call(work: &(dyn Fn() + Sync)) {
        let caller = CURRENT.load(Ordering::Relaxed);
        for cpu in (0..CPUS).filter(|&cpu| cpu != caller) {
            Self::switch_to(cpu);
            work();
        }
        Self::switch_to(caller);
    }

    fn lock_taken(address: usize, guarded: &'static str) {
        *LOCKS.lock().entry((address, guarded)).or_default() += 1;
    }
}

impl Subject for Simulated {
    #[inline(always)]
    fn allocator() -> &'static (impl GlobalAlloc + Sync) {
        &HEAP
    }
}
