//! Ordinary set-ups and requests that need no care.

use umalloc::domain::{Domains, Placement};
use umalloc::platform::Portable;
use umalloc::{AllocError, AllocFlags, BareHeap, Heap};

use crate::support::frames::Ram;
use crate::support::meter::{Metered, cost};
use crate::support::sim::{HintedSim, on_cpu};
use crate::support::{KIB, MIB, heap_of, layout, serves};

#[test]
fn cpus_with_large_numbers_get_caches() {
    let heap = heap_of::<Metered<HintedSim>>(8 * MIB);
    for cpu in [32, 65, 250, usize::MAX] {
        on_cpu(Some(cpu), || {
            (0..3).for_each(|_| assert!(serves(heap, 64)));
            assert_eq!(
                cost(|| (0..100).for_each(|_| assert!(serves(heap, 64)))).locks,
                0
            );
        });
    }
}

#[test]
fn a_request_does_not_wait_for_an_alignment_that_no_region_has() {
    let (ram, wanted) = (Ram::new(2 << 20), layout(512 * KIB, 512 * KIB));
    let start = std::ptr::with_exposed_provenance_mut(ram.addresses().start as usize);
    let refused = Err(AllocError::OutOfMemory);
    // SAFETY: the RAM is ours, and each heap is done with it before the next gets it.
    unsafe {
        let heap = Heap::new();
        heap.add_region(start, 768 * KIB).unwrap();
        assert_eq!(heap.try_alloc(wanted, AllocFlags::WAIT), refused);
        let heap = BareHeap::<Portable>::new();
        heap.add_region(start, 768 * KIB).unwrap();
        assert_eq!(heap.try_alloc(wanted, AllocFlags::WAIT), refused);
        let domains = Box::new(Domains::<Portable, 2>::new());
        domains.add_region(0, start, 768 * KIB).unwrap();
        assert_eq!(
            domains.try_alloc(wanted, Placement::Local, AllocFlags::WAIT),
            refused
        );
    }
}
