//! Free memory is not held hostage: by sparse slabs, by idle CPUs, or by small blocks in a large
//! block's chunk.

use std::any::TypeId;

use umalloc::platform::{Hinted, Platform};

use crate::support::meter::Metered;
use crate::support::sim::on_cpu;
use crate::support::{Arena, KIB, MIB, Shadow, any_size, on_both_guards, on_judged_heap, totals};

fn the_free_places_of_sparse_slabs_serve_other_sizes<P: Platform>() {
    for (len, size, percent_freed, request) in [
        (32 * MIB, 600, 65, 256),
        (4 * MIB, 1024, 65, 256),
        (4 * MIB, 2048, 70, 600),
        (4 * MIB, 360, 80, 128),
        (2 * MIB, 256, 65, 64),
        (2 * MIB, 128, 95, 512),
        (4 * MIB, 600, 95, 3000),
    ] {
        on_judged_heap::<P>(len, |heap, shadow| {
            let mut rng = fastrand::Rng::with_seed(3);
            shadow.exhaust(size, 8);
            let freed = size * shadow.free_where(|_| rng.u8(..100) < percent_freed);
            let served = shadow.exhaust(request, 8);
            assert!(
                served >= freed / 10 * 7,
                "{served} in blocks of {request}, of {freed} in blocks of {size}"
            );
            assert_eq!(totals(heap).used, shadow.used());
        });
    }
}

fn the_survivors_of_a_sparse_slab_are_blocks_like_any_other<P: Platform>() {
    for size in [8, 16, 24, 72, 96, 200, 600, 1500] {
        on_judged_heap::<P>(2 * MIB, |heap, shadow| {
            let mut rng = fastrand::Rng::with_seed(size as u64);
            shadow.alloc_many((MIB / size).min(8000), size);
            let small = shadow.addresses();
            shadow.fill_up();
            shadow.free_where(|at| small.binary_search(&at).is_ok() && rng.u8(..10) > 0);
            shadow.exhaust(2 * size + 40, 8);
            // Adopting a block again asks for its usable size, which must not have changed.
            let used = shadow.used();
            for index in (0..shadow.count()).rev() {
                let block = shadow.take(index);
                shadow.adopt(block);
            }
            assert_eq!((shadow.used(), totals(heap).used), (used, used));
            for _ in 0..4 {
                (0..300).for_each(|_| shadow.step(&mut rng, 11));
                assert_eq!(totals(heap).used, shadow.used());
            }
        });
    }
}

fn idle_cpus_leave_most_of_the_heap_to_a_busy_one<P: Platform>() {
    for (cpus, held, bits, len, percent) in [
        (16, 16, 14, 8 * MIB, 75),
        (32, 16, 13, 8 * MIB, 75),
        // Here the live blocks alone take a fifth of the heap, and cached ones lie all over that.
        (8, 200, 10, 4 * MIB, 70),
        (4, 16, 12, MIB, 75),
        (16, 32, 15, 16 * MIB, 75),
    ] {
        for evenly in [true, false] {
            // This platform has no cross-call.
            let (_arena, heap) = Arena::with_heap::<Metered<P>>(len);
            let mut rng = fastrand::Rng::with_seed(9);
            let mut shadows = Vec::from_iter((0..cpus).map(|_| Shadow::new(&heap)));
            for _ in 0..4 {
                for (cpu, shadow) in shadows.iter_mut().enumerate() {
                    on_cpu(Some(cpu), || {
                        for _ in 0..200 {
                            if shadow.count() == held {
                                shadow.free(rng.usize(..held));
                            }
                            let size = match evenly {
                                true => rng.usize(1..=1 << bits),
                                false => any_size(&mut rng, bits),
                            };
                            shadow.alloc_many(1, size);
                        }
                    });
                }
            }
            for (cpu, shadow) in shadows.iter_mut().enumerate() {
                on_cpu(Some(cpu), || shadow.clear());
            }
            let served = shadows[0].exhaust(64 * KIB, 8);
            // What idle pinned CPUs keep is little, but it cuts long ranges.
            let percent = if TypeId::of::<P::Guard>() == TypeId::of::<Hinted>() {
                percent
            } else {
                50
            };
            assert!(
                served >= len * percent / 100,
                "{served} of {len} with {cpus} CPUs"
            );
        }
    }
}

on_both_guards!(
    the_free_places_of_sparse_slabs_serve_other_sizes,
    the_survivors_of_a_sparse_slab_are_blocks_like_any_other,
    idle_cpus_leave_most_of_the_heap_to_a_busy_one,
);
