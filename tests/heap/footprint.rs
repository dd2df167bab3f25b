//! What a heap takes besides its memory: stack, and room in the kernel's image.

use std::hint::black_box;
use std::ptr;

use umalloc::platform::{Platform, Portable};
use umalloc::source::{LinkedListSource, NoSource, Policy};
use umalloc::{BareHeap, Heap, HeapOn, Reclaim, StaticMemory};

use crate::support::sim::{PinnedSim, on_cpu};
use crate::support::stack::depth;
use crate::support::{Arena, KIB, Lender, MIB, Shadow, on_both_guards};

/// A kernel's stack.
const STACK: usize = 16 * KIB;

#[test]
fn the_default_heap_is_built_on_a_16_kib_stack() {
    // The frames that call the closure are not the heap's, and their size depends on the compiler.
    let used = depth(|| _ = black_box(&Heap::new())) - depth(|| ());
    assert!(size_of::<Heap>() <= STACK && used <= STACK, "{used} bytes");
}

fn adding_a_region_and_the_deepest_slow_path_fit_a_16_kib_stack<P: Platform>() {
    let lender = Lender::with_policy(256 * KIB, Policy::new().discards());
    let (arena, heap) = (Arena::new(MIB), lender.heap::<P>());
    heap.on_low_memory(|_| ()).unwrap();
    // The test's own frames count too, so the figure errs on the high side.
    let used = depth(|| {
        arena.give(&heap, 0..MIB / 2).unwrap();
        arena.extend(&heap, MIB / 2..MIB).unwrap();
        let mut shadow = Shadow::new(&heap);
        for (cpu, size) in [(0, 128), (1, 2048), (0, 40 * KIB), (1, 360)] {
            on_cpu(Some(cpu), || {
                // Each fill goes through every step before a failure, from within a realloc too.
                shadow.exhaust(size, 8);
                let mut block = shadow.take(0);
                block.resize(&heap, 3 * size);
                shadow.adopt(block);
                shadow.clear();
            });
        }
        heap.tick();
        heap.reclaim(Reclaim::DrainCpu);
        assert_eq!(heap.totals().used, 0);
    });
    assert!(used <= STACK, "{used} bytes");
}

on_both_guards!(adding_a_region_and_the_deepest_slow_path_fit_a_16_kib_stack);

#[test]
fn a_static_heap_lands_in_bss() {
    unsafe extern "C" {
        /// The linker's name for the start of `.bss`.
        static __bss_start: u8;
        /// And for its end.
        static _end: u8;
    }
    fn is_in_bss<T>(value: &T) -> bool {
        let bss = (&raw const __bss_start).addr()..(&raw const _end).addr();
        bss.contains(&ptr::from_ref(value).addr())
    }
    umalloc::static_memory!(Named, KIB);
    static MEMORY: StaticMemory<MIB> = StaticMemory::new();
    static HINTED: HeapOn<Portable, NoSource, 64> = HeapOn::new();
    static PINNED: HeapOn<PinnedSim, NoSource, 64> = HeapOn::new();
    static BORROWING: HeapOn<Portable, LinkedListSource> =
        HeapOn::with_source(LinkedListSource::new());
    static NAMING: HeapOn<Portable, Named> = HeapOn::with_source(Named);
    static BARE: BareHeap<Portable, Named> = BareHeap::with_source(Named);
    static POINTING: Heap = Heap::with_memory(&MEMORY);

    assert!(is_in_bss(&MEMORY) && is_in_bss(&HINTED) && is_in_bss(&PINNED));
    assert!(is_in_bss(&BORROWING) && is_in_bss(&NAMING) && is_in_bss(&BARE));
    // The test can tell: a heap that holds an address is in `.data`.
    assert!(!is_in_bss(&POINTING));
}
