//! Shows that the stress test notices each kind of fault.

use std::alloc::System;

use super::*;

/// What a faulty allocator gets wrong.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// Nothing.
    None,
    /// Gives every request of 100 bytes the same block.
    Overlap,
    /// Ignores alignment above 16.
    Misalign,
    /// Does not zero.
    Dirty,
    /// Loses the first byte in `realloc`.
    Lossy,
}

/// The system allocator with a fault, and the block that it hands out twice.
struct Faulty(Fault, usize);

// SAFETY: it is not, but every block is real memory, and the test runs on one thread at a time.
unsafe impl GlobalAlloc for Faulty {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match self.0 {
            Fault::Overlap if layout.size() == 100 && layout.align() <= 16 => self.1 as *mut u8,
            Fault::Misalign if layout.align() > 16 => (self.1 | 16) as *mut u8,
            // SAFETY: the same contract.
            _ => unsafe { System.alloc(layout) },
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if block.addr() != self.1 {
            // SAFETY: the system allocated it.
            unsafe { System.dealloc(block, layout) }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the same contract, and the bytes are the block's.
        unsafe {
            let block = self.alloc(layout);
            if block.addr().is_multiple_of(layout.align()) {
                block.write_bytes(u8::from(self.0 == Fault::Dirty), layout.size());
            }
            block
        }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: both blocks hold the bytes that are copied, and at least one.
        unsafe {
            let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            new.copy_from(old, size.min(layout.size()));
            *new ^= u8::from(self.0 == Fault::Lossy);
            self.dealloc(old, layout);
            new
        }
    }
}

/// Runs one thread on an allocator with `fault`.
fn run(fault: Fault) -> Result<Tally> {
    let mut shared = [0u128; 8];
    let plan = Plan {
        seed: 7,
        threads: 1,
        operations: 20_000,
        phases: vec![Phase::MIXED; 8],
    };
    let heap = Faulty(fault, shared.as_mut_ptr().expose_provenance());
    plan.run(&heap, &|_| (), &mut || ())
}

#[test]
fn a_sound_allocator_passes_and_a_seed_repeats() {
    let [first, second] = [(); 2].map(|()| run(Fault::None).unwrap());
    assert!(first.reallocations > 1000);
    assert_eq!(first.bytes_checked, second.bytes_checked);
}

#[test]
fn each_fault_is_named_with_the_seed() {
    for (fault, words) in [
        (Fault::Overlap, "is wrong before"),
        (Fault::Misalign, "is misaligned"),
        (Fault::Dirty, "is wrong after alloc_zeroed"),
        (Fault::Lossy, "is wrong after realloc"),
    ] {
        let error = format!("{:#}", run(fault).unwrap_err());
        assert!(error.contains("--seed 7"), "{error}");
        assert!(error.contains(words), "{error}");
    }
}
