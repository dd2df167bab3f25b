//! Static memory that a heap's type names, which keeps the heap out of `.data`.

use umalloc::platform::Portable;
use umalloc::{BareHeap, Cause, HeapOn};

use crate::support::{KIB, layout, serves};

umalloc::static_memory!(Ram, 64 * KIB);
umalloc::static_memory!(OtherRam, 8 * KIB);

static HEAP: HeapOn<Portable, Ram> = HeapOn::with_source(Ram);
static BARE: BareHeap<Portable, OtherRam> = BareHeap::with_source(OtherRam);

#[test]
fn the_first_heap_to_use_it_has_it_as_a_region() {
    assert!(serves(&HEAP, 60 * KIB) && serves(&BARE, 7 * KIB));
    assert_eq!(
        (HEAP.totals().total, BARE.totals().total),
        (64 * KIB, 8 * KIB)
    );
    assert_eq!(HEAP.diagnose(layout(64 * KIB, 8)).cause, Cause::OutOfMemory);
    assert!(!serves(&BareHeap::<Portable, _>::with_source(Ram), 1));
}

#[cfg(target_os = "linux")]
#[test]
fn such_a_heap_is_in_bss() {
    unsafe extern "C" {
        /// The linker's mark at the start of `.bss`.
        static __bss_start: u8;
        /// And at its end.
        static _end: u8;
    }
    static MEMORY: umalloc::StaticMemory<KIB> = umalloc::StaticMemory::new();
    static POINTING: umalloc::Heap = umalloc::Heap::with_memory(&MEMORY);

    let bss = (&raw const __bss_start).addr()..(&raw const _end).addr();
    assert!(bss.contains(&(&raw const HEAP).addr()));
    assert!(bss.contains(&(&raw const BARE).addr()));
    // The test can tell: a heap that holds an address is in `.data`.
    assert!(!bss.contains(&(&raw const POINTING).addr()));
}
