//! Timer handlers that allocate and free, and the proof that they interrupted the allocator itself.

use core::alloc::{GlobalAlloc, Layout};
use core::hint::black_box;
use core::iter;
use core::sync::atomic::{AtomicBool, Ordering};

use arrayvec::ArrayVec;
use fastrand::Rng;

use super::block::Block;
use super::churn;
use super::counter::Counter;
use super::sockets::{PROTOCOL, SOCKET, TCP};
use super::worker::{PLAN, Worker};
use crate::arch::{self, Frame};
use crate::heap::{HEAP, Heap};
use crate::scheduler::Task;
use crate::smp;

/// The socket loop's three objects.
const LAYOUTS: [Layout; 3] = [
    Layout::new::<[u64; SOCKET]>(),
    Layout::new::<[u64; PROTOCOL]>(),
    Layout::new::<[u64; TCP]>(),
];

/// Whether handlers use the heap. Relaxed: the cross-call in [`finish`] orders it.
static ACTIVE: AtomicBool = AtomicBool::new(true);

/// Timer interrupts on all CPUs.
static TICKS: Counter = Counter::new();
/// Those that landed in the allocator's code. Parts inlined elsewhere go uncounted.
static INSIDE: Counter = Counter::new();
/// Those of them that found it pinned, in the middle of using a cache.
static WHILE_PINNED: Counter = Counter::new();
/// Blocks that handlers got.
static SERVED: Counter = Counter::new();
/// Tasks resumed on another CPU than they were stopped on.
static MOVES: Counter = Counter::new();
/// Those that were stopped in the allocator's code.
static MOVES_INSIDE: Counter = Counter::new();

/// The timer handler's work, on top of whatever `frame` was doing.
pub fn on_tick(frame: &Frame) {
    if !ACTIVE.load(Ordering::Relaxed) {
        return;
    }
    let tick = TICKS.add(1);
    INSIDE.add(in_allocator(frame).into());
    WHILE_PINNED.add((in_allocator(frame) && arch::pin_depth() > 0).into());

    // The socket loop's sizes, so that it meets the interrupted code in one size class. Now and
    // then it takes enough to get past the CPU's cache. A handler must expect to be refused.
    let mut rng = Rng::with_seed(tick as u64);
    let budget = PLAN.wait().budget;
    let count = if tick.is_multiple_of(32) {
        budget / 2048
    } else {
        2
    };
    let blocks = (0..count).map_while(|_| Block::new(LAYOUTS[tick % 3], rng.u64(..)));
    let blocks: ArrayVec<_, 128> = blocks.take(128).collect();
    SERVED.add(blocks.len());

    // This one outlives the handler, and is most likely freed on another CPU.
    let block = Block::random(&mut rng, budget.min(1 << 16) / 16);
    churn::trade(&mut rng, block);

    super::objects::on_tick();
    #[cfg(feature = "frames")]
    super::frames::on_tick(tick);

    if tick.is_multiple_of(100) {
        HEAP.tick();
    }
}

/// Counts the move, if `task` is about to make one.
pub fn on_resume(task: &Task) {
    if task.last_cpu.is_some_and(|cpu| cpu != arch::cpu_number()) {
        MOVES.add(1);
        MOVES_INSIDE.add(in_allocator(task.frame).into());
    }
}

/// Stays in the allocator until plenty of interrupts have landed there.
///
/// It counts events, not time, so a slow host only makes it take longer.
pub fn provoke(_: &mut Worker) {
    /// How many of each event are plenty.
    const PLENTY: usize = 200;
    /// After this many ticks, something is wrong, and the counts of [`finish`] will say what.
    const PATIENCE: usize = 20_000;

    // Called through pointers, so that the hit paths are not inlined here, where nothing counts.
    let alloc = black_box(Heap::alloc as unsafe fn(&Heap, Layout) -> *mut u8);
    let dealloc = black_box(Heap::dealloc as unsafe fn(&Heap, *mut u8, Layout));
    let (ticks, inside) = (TICKS.get(), INSIDE.get());
    let wanting =
        || INSIDE.get() - inside < PLENTY || (tasks_move() && MOVES_INSIDE.get() < PLENTY);
    while wanting() && TICKS.get() - ticks < PATIENCE {
        // SAFETY: no layout is empty, and each block is freed once, with its own.
        unsafe {
            let blocks = LAYOUTS.map(|layout| alloc(&HEAP, layout));
            for (block, layout) in iter::zip(blocks, LAYOUTS) {
                assert!(!block.is_null());
                dealloc(&HEAP, block, layout);
            }
        }
    }
}

/// Takes the handlers off the heap, and reports what they saw, for the host to judge.
pub fn finish() {
    ACTIVE.store(false, Ordering::Relaxed);
    // Interrupts do not nest, so a CPU that answers has left any handler that it was in.
    smp::call_others(&|| {});

    println!("timer interrupts: {}", TICKS.get());
    println!("interrupts inside the allocator: {}", INSIDE.get());
    println!("interrupts while pinned: {}", WHILE_PINNED.get());
    println!("blocks allocated by handlers: {}", SERVED.get());
    println!("task moves: {}", MOVES.get());
    println!("task moves inside the allocator: {}", MOVES_INSIDE.get());
}

/// Whether tasks can move between CPUs in this boot.
fn tasks_move() -> bool {
    let machine = crate::machine();
    machine.options.preempt && machine.cpus.len() > 1
}

/// Whether `frame` was stopped in the allocator's code.
fn in_allocator(frame: &Frame) -> bool {
    unsafe extern "C" {
        /// The first byte of that code, from `link.ld`.
        static ALLOCATOR_START: u8;
        /// The byte after its last.
        static ALLOCATOR_END: u8;
    }
    ((&raw const ALLOCATOR_START).addr()..(&raw const ALLOCATOR_END).addr()).contains(&frame.pc())
}
