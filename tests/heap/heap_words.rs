//! A pinned kernel that lends the heap a word of each CPU's own data.

use std::cell::Cell;
use std::ptr;

use umalloc::platform::{Pinned, Platform};
use umalloc::source::NoSource;
use umalloc::{HeapOn, Reclaim};

use crate::support::{MIB, layout, memory};

/// The CPUs that lend a word. The machine has one more.
const LENDERS: usize = 2;

thread_local! {
    /// The CPU that is running.
    static CPU: Cell<usize> = const { Cell::new(0) };
    /// Each CPU's word.
    static WORDS: [Cell<usize>; LENDERS + 1] = const { [const { Cell::new(0) }; LENDERS + 1] };
    /// Times that the heap has asked for the CPU's number.
    static ASKED: Cell<usize> = const { Cell::new(0) };
}

struct Lending;

// SAFETY: each test's heaps stay on its thread, which changes its CPU only between calls. Only
// `set_heap_word` writes a word.
unsafe impl Platform for Lending {
    type Guard = Pinned;
    type Interrupts = ();

    const HEAP_WORDS: usize = LENDERS;

    unsafe fn mask_interrupts() {}

    unsafe fn restore_interrupts((): ()) {}

    fn cpu() -> Option<usize> {
        ASKED.set(ASKED.get() + 1);
        Some(CPU.get())
    }

    fn heap_word() -> usize {
        WORDS.with(|words| words[CPU.get()].get())
    }

    unsafe fn set_heap_word(word: usize) {
        assert!(CPU.get() < LENDERS, "this CPU lends no word");
        WORDS.with(|words| words[CPU.get()].set(word));
    }
}

fn new_heap<const CPUS: usize>() -> Box<HeapOn<Lending, NoSource, CPUS>> {
    let heap = Box::new(HeapOn::new());
    heap.add_memory(memory(4 * MIB)).unwrap();
    heap
}

/// Allocates and frees on `cpu` until that is routine. Returns the last block's address, and how
/// often the last pair asked for the CPU's number.
fn pair<const CPUS: usize>(heap: &HeapOn<Lending, NoSource, CPUS>, cpu: usize) -> (usize, usize) {
    CPU.set(cpu);
    let mut address = 0;
    for _ in 0..1000 {
        ASKED.set(0);
        let block = heap.try_alloc(layout(100, 8), Default::default()).unwrap();
        address = block.addr().get();
        // SAFETY: the block is this heap's, and is not used again.
        unsafe { heap.free(block) };
    }
    let asked = ASKED.get();
    assert!(heap.contains(ptr::without_provenance::<u8>(address)));
    assert_eq!((heap.check(), heap.totals().used), (Ok(()), 0));
    (address, asked)
}

#[test]
fn one_word_leads_each_cpu_to_its_own_cache_in_every_heap() {
    let (first, second) = (new_heap::<4>(), new_heap::<LENDERS>());
    let visit = |cpu| [pair(&first, cpu), pair(&second, cpu)];
    let seen = [0, 1].map(visit);
    assert!(seen.as_flattened().iter().all(|&(_, asked)| asked == 0));
    assert_ne!(seen[0][0].0, seen[1][0].0);
    assert_eq!([0, 1].map(visit), seen);
}

#[test]
fn a_heap_with_fewer_caches_than_words_goes_by_number() {
    let (large, small) = (new_heap::<LENDERS>(), new_heap::<1>());
    for cpu in 0..LENDERS {
        assert_eq!(pair(&large, cpu).1, 0);
        assert_ne!(pair(&small, cpu).1, 0);
    }
}

#[test]
fn a_cpu_without_a_word_is_served_and_can_flush() {
    let heap = new_heap::<4>();
    assert_ne!(pair(&heap, LENDERS).1, 0);
    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!(heap.totals().cached, 0);
}
