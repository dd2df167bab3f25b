//! Two domains: the machine's NUMA nodes if the firmware lists any, and otherwise two arrays.

use core::alloc::{GlobalAlloc, Layout};
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicPtr, Ordering};

use arrayvec::ArrayVec;
use spin::mutex::SpinMutex;
use umalloc::domain::{DomainZone, Domains, Placement};
use umalloc::{AllocFlags, Reclaim};

use super::worker::Worker;
use crate::heap::Platform;
use crate::numa::{NODES, NUMA};
use crate::{arch, scheduler, smp};

/// The domains.
static DOMAINS: Domains<Platform, NODES> = Domains::new();
/// A zone in them.
static SOCKETS: DomainZone<[u64; 45], Platform, NODES> = DomainZone::new(&DOMAINS, "socket");

/// The blocks that tasks trade. Each holds its own address.
const BLOCK: Layout = Layout::new::<[usize; 16]>();

/// The addresses of `node`'s domain.
fn memory_of(node: usize) -> Range<usize> {
    /// Bytes for each domain on a machine without nodes.
    const LEN: usize = 1 << 20;
    /// Those bytes.
    static mut ARRAYS: [[u8; LEN]; NODES] = [[0; LEN]; NODES];

    let start = (&raw mut ARRAYS).expose_provenance() + node * LEN;
    (NUMA.get()).map_or(start..start + LEN, |numa| numa.memory[node].clone())
}

/// The node of the CPU that runs this.
fn this_node() -> usize {
    (NUMA.get()).map_or(arch::cpu_number() % NODES, |numa| numa.this_node())
}

/// Sets the domains up, churns them on every task, and checks that each block went home.
pub fn run(worker: &mut Worker) {
    worker.one_does(|| {
        for node in 0..NODES {
            let memory = memory_of(node);
            let start = ptr::with_exposed_provenance_mut(memory.start);
            // SAFETY: the memory is set aside for this, which runs once.
            unsafe { DOMAINS.add_region(node, start, memory.len()) }.expect("a domain's memory");
        }
        smp::call_all(&|| {
            DOMAINS
                .set_home(arch::cpu_number(), this_node())
                .expect("a home")
        });
    });
    (0..2000).for_each(|_| trade(worker.rng.usize(..)));
    worker.one_does(|| {
        for block in SHELVES
            .iter()
            .filter_map(|shelf| NonNull::new(shelf.load(Ordering::Relaxed)))
        {
            // SAFETY: the shelf owned the block, and is not used again. The meeting ordered it.
            unsafe { free(block) };
        }
        smp::call_all(&show_local_memory);
        assert_eq!(DOMAINS.spills(), [0; NODES]);
        fill_every_domain();
        println!("{}", DOMAINS.domain_table());
        DOMAINS.reclaim(Reclaim::DrainCpu);
        DOMAINS.check().expect("consistent domains");
        for totals in (0..NODES).map(|node| DOMAINS.domain(node).totals()) {
            assert_eq!((totals.used, totals.cached), (0, 0));
        }
    });
}

/// Where tasks leave blocks for each other.
static SHELVES: [AtomicPtr<u8>; 16] = [const { AtomicPtr::new(ptr::null_mut()) }; 16];

/// Allocates a block, which must be local, and frees one that any CPU may have allocated.
fn trade(shelf: usize) {
    scheduler::pin();
    // SAFETY: the layout is not empty.
    let (block, local) = (unsafe { DOMAINS.alloc(BLOCK) }, memory_of(this_node()));
    scheduler::unpin();
    assert!(local.contains(&block.addr()), "a block is not local");
    // SAFETY: the block is fresh, and whoever takes one from a shelf owns it. AcqRel: that passes
    // its contents on.
    unsafe {
        block.cast::<usize>().write(block.addr());
        if let Some(other) =
            NonNull::new(SHELVES[shelf % SHELVES.len()].swap(block, Ordering::AcqRel))
        {
            free(other);
        }
    }
}

/// Checks and frees a block from [`trade`].
///
/// # Safety
/// The caller owns it.
unsafe fn free(block: NonNull<u8>) {
    // SAFETY: the caller owns the block, which has this layout and has been written.
    unsafe {
        assert_eq!(block.cast::<usize>().read(), block.addr().get());
        DOMAINS.dealloc(block.as_ptr(), BLOCK);
    }
}

/// Checks that this CPU's zone items are local. With real nodes it prints where, for the host.
fn show_local_memory() {
    let socket = SOCKETS.alloc([0; 45]).expect("a socket");
    let address = socket.as_ptr().addr();
    assert!(memory_of(this_node()).contains(&address));
    if let Some(numa) = NUMA.get() {
        /// Keeps the CPUs' lines whole.
        static PRINTING: SpinMutex<()> = SpinMutex::new(());
        let _printing = PRINTING.lock();
        println!("local memory of CPU {}: {address:#x}", (numa.hardware_id)());
    }
}

/// Takes blocks that prefer the last domain until none is left: first its own, then the other's.
fn fill_every_domain() {
    let layout = Layout::from_size_align(memory_of(0).len() / 5, 8).expect("a layout");
    let take = || (DOMAINS.try_alloc(layout, Placement::Prefer(1), AllocFlags::empty())).ok();
    let blocks: ArrayVec<_, 10> = core::iter::from_fn(take).collect();
    let is_in = |node| move |block: &&NonNull<u8>| memory_of(node).contains(&block.addr().get());
    let preferred = blocks.iter().take_while(is_in(1)).count();
    let spilled = blocks[preferred..].iter().take_while(is_in(0)).count();
    assert!(preferred > 0 && spilled > 0 && preferred + spilled == blocks.len());
    assert_eq!(DOMAINS.spills(), [0, spilled]);
    for block in blocks {
        // SAFETY: the block is live, and has this layout.
        unsafe { DOMAINS.dealloc(block.as_ptr(), layout) };
    }
}
