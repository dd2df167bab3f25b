//! What it costs the process's heap to grow.

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::panic::AssertUnwindSafe;
use std::sync::Barrier;

use umalloc_support::{MIB, on_threads};

use crate::{HEAP, alone};

#[test]
fn a_growing_vector_is_copied_in_proportion_to_its_size() {
    alone(|| {
        for (count, step, len) in [
            (1, 64 << 10, 64 * MIB),
            (1, 5000, 16 * MIB),
            (1, MIB, 200 * MIB),
            (3, 64 << 10, 32 * MIB),
        ] {
            let (mut vectors, mut copied) = (vec![Vec::<u8>::new(); count], 0);
            for size in (0..len).step_by(step) {
                for vector in &mut vectors {
                    let old = vector.as_ptr();
                    vector.reserve_exact(size + step);
                    if vector.as_ptr() != old {
                        copied += size;
                    }
                }
                assert!(copied <= 5 * count * len, "{count} by {step}: {copied}");
            }
        }
    });
}

/// Allocates and frees `size` bytes, without touching them.
fn borrow(size: usize) {
    let layout = Layout::from_size_align(size, 8).unwrap();
    // SAFETY: the layout is not empty, and the block is freed with it.
    unsafe {
        let block = black_box(HEAP.alloc(layout));
        assert!(!block.is_null());
        HEAP.dealloc(block, layout);
    }
}

/// Runs `work` beside `count` threads that have used the heap, and are idle.
fn beside_idle_threads(count: usize, work: impl Fn() + Sync) {
    let meeting = Barrier::new(count + 1);
    on_threads(count + 1, &|nth| {
        drop(black_box(Vec::from_iter((0..50).map(|_| vec![1_u8; 1920]))));
        meeting.wait();
        let outcome = (nth == 0).then(|| std::panic::catch_unwind(AssertUnwindSafe(&work)));
        meeting.wait();
        outcome.transpose().unwrap();
    });
}

#[test]
fn growing_a_large_heap_leaves_idle_threads_their_caches() {
    alone(|| {
        // A heap does empty them first if they could hold much of it.
        let _held = black_box(Vec::<u8>::with_capacity(100 * MIB));
        beside_idle_threads(20, || {
            // What is cached once the depot is empty, threads have.
            let cached = || {
                HEAP.reclaim(umalloc::Reclaim::Drain);
                HEAP.zones().find(|zone| zone.size == 1920).unwrap().cached
            };
            let before = cached();
            [300 * MIB, 40 * MIB, 100 * MIB]
                .into_iter()
                .for_each(borrow);
            let blocks = (0..2000).map(|_| Vec::<u8>::with_capacity(40 << 10));
            drop(black_box(Vec::from_iter(blocks)));
            // This thread may have emptied its own.
            assert!(before >= 20 && cached() >= before / 4 * 3, "{before}");
        });
    });
}

// Without Linux's calls, idle threads keep their buckets, and so are asked again at each growth.
#[cfg(all(target_os = "linux", target_arch = "x86_64", not(umalloc_portable)))]
#[test]
fn growing_takes_no_instruction_for_each_idle_thread() {
    alone(|| {
        // A heap does go to each thread if its own buckets could hold much of it.
        let _held = black_box(Vec::<u8>::with_capacity(100 * MIB));
        let counts = [10, 2010].map(|threads| {
            let count = std::sync::OnceLock::new();
            beside_idle_threads(threads, || {
                // The first time may empty this thread's own cache.
                borrow(300 * MIB);
                HEAP.reclaim(umalloc::Reclaim::Drain);
                count.get_or_init(|| umalloc_support::stepper::storm(|| borrow(300 * MIB), &|| ()));
            });
            count.into_inner().unwrap()
        });
        println!("instructions: {counts:?}");
        // Threads take chunks, whose directory has a shape that depends on their addresses. Unoptimised,
        // even a look at each thread would cost more than this allows.
        assert!(counts[1] < counts[0] * 2, "{counts:?}");
    });
}
