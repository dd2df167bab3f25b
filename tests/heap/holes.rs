//! A request is served if any hole holds it, whatever the hole's alignment and place in its bin.

use umalloc::platform::Platform;

use crate::support::{KIB, MIB, PAGE, on_both_guards, on_judged_heap};

/// Every other one of `addresses`.
fn every_other(addresses: &[usize]) -> Vec<usize> {
    addresses.iter().copied().step_by(2).collect()
}

fn holes_serve_classes_whose_natural_alignment_they_lack<P: Platform>() {
    for (hole, request, align) in [
        (4600, 4000, 8),
        (4600, 4096, 8),
        (4600, 4097, 8),
        (4600, 4096, 16),
        (4600, 4096, 64),
        (2300, 2048, 1),
        (9000, 8192, 8),
        (18_000, 16_000, 8),
        (33_000, 32_768, 16),
        (33_000, 30_000, 8),
    ] {
        on_judged_heap::<P>(4 * MIB, |_, shadow| {
            shadow.exhaust(hole, 8);
            let freed = every_other(&shadow.addresses());
            let holes = shadow.free_where(|at| freed.binary_search(&at).is_ok());
            let served = shadow.exhaust(request, align) / request;
            assert!(served >= holes, "{served} × {request} in {holes} × {hole}");
        });
    }
}

fn a_block_that_lacks_its_natural_alignment_never_reaches_one_who_needs_it<P: Platform>() {
    for (hole, size) in [(4600, PAGE), (2300, 2048), (33_000, 1024), (33_000, 256)] {
        on_judged_heap::<P>(MIB, |_, shadow| {
            shadow.exhaust(hole, 8);
            let freed = every_other(&shadow.addresses());
            shadow.free_where(|at| freed.binary_search(&at).is_ok());
            let first = shadow.count();
            shadow.exhaust(size, 8);
            let squeezed: Vec<_> = (first..shadow.count()).map(|i| shadow.extent(i)).collect();
            // With room again, the class is cached, and those blocks go to its buckets.
            shadow.free_where(|at| squeezed.iter().all(|block| block.start != at));
            while shadow.count() > 0 {
                shadow.free(0);
                // The shadow checks the alignment.
                shadow.alloc(size, size).unwrap();
                shadow.free(shadow.count() - 1);
            }
        });
    }
}

fn a_hole_is_found_behind_any_number_that_are_too_small<P: Platform>() {
    for (fitting, size, short, short_size) in [
        (463, 70_000, 8, 66_000),
        (1, 70_000, 60, 69_984),
        (3, 40_000, 200, 37_000),
        (2, 1_000_000, 9, 999_000),
    ] {
        for short_ones_last in [true, false] {
            let len = (fitting * (size + 33 * KIB) + short * (short_size + 33 * KIB)) / 20 * 21;
            on_judged_heap::<P>(len + 64 * KIB, |_, shadow| {
                let mut kinds = [(fitting, size), (short, short_size)].map(|(count, size)| {
                    let apart = |_| [size, 33 * KIB].map(|size| shadow.alloc(size, 8).unwrap())[0];
                    Vec::from_iter((0..count).map(apart))
                });
                shadow.fill_up();
                if !short_ones_last {
                    kinds.reverse();
                }
                for holes in kinds {
                    shadow.free_where(|at| holes.contains(&at));
                }
                shadow.alloc_many(fitting, size);
            });
        }
    }
}

fn the_one_hole_that_is_aligned_is_found<P: Platform>() {
    for (hole, size, align) in [
        (33_008, 32 * KIB, PAGE),
        (33_008, 33_000, 256),
        (41_008, 40_000, 8 * KIB),
        (33_008, 30 * KIB, 64 * KIB),
    ] {
        on_judged_heap::<P>(16 * MIB, |_, shadow| {
            shadow.exhaust(hole, 8);
            let addresses = shadow.addresses();
            shadow.fill_up();
            let fits = |at: usize| at.next_multiple_of(align) + size <= at + hole;
            let nth = addresses.iter().position(|&at| fits(at)).unwrap();
            shadow.free_where(|at| at == addresses[nth]);
            let others = every_other(&addresses[nth % 2..]);
            assert!(shadow.free_where(|at| others.binary_search(&at).is_ok() && !fits(at)) > 100);
            assert!(shadow.alloc(size, align).is_some(), "{size} at {align}");
        });
    }
}

fn the_gap_after_a_small_block_with_a_large_alignment_serves_others<P: Platform>() {
    for (size, align) in [
        (24, PAGE),
        (24, 2 * PAGE),
        (1, 2048),
        (24, 1024),
        (100, PAGE),
        (600, PAGE),
        (PAGE + 8, PAGE),
    ] {
        on_judged_heap::<P>(512 * KIB, |_, shadow| {
            let blocks = shadow.exhaust(size, align) / size;
            let stride = size.next_multiple_of(align);
            assert!(blocks >= 480 * KIB / stride, "{blocks} at {align}");
            let (gaps, served) = (blocks * (stride - size), shadow.exhaust(128, 8));
            assert!(
                served >= gaps / 4 * 3,
                "{size} at {align}: {served} of {gaps}"
            );
        });
    }
}

fn the_largest_free_is_served_and_nothing_larger<P: Platform>() {
    for seed in 0..6 {
        on_judged_heap::<P>(MIB, |heap, shadow| {
            let mut rng = fastrand::Rng::with_seed(seed);
            while shadow.alloc(rng.usize(33 * KIB..70 * KIB), 8).is_some() {}
            shadow.free_where(|_| rng.bool());
            for _ in 0..40 {
                // This refusal empties the caches.
                assert_eq!(shadow.alloc(MIB, 8), None);
                let largest = heap.totals().largest_free;
                if largest == 0 {
                    break;
                }
                assert_eq!(shadow.alloc(largest + 1, 1), None, "{largest}");
                shadow.alloc_many(1, largest);
            }
        });
    }
}

on_both_guards!(
    holes_serve_classes_whose_natural_alignment_they_lack,
    a_block_that_lacks_its_natural_alignment_never_reaches_one_who_needs_it,
    a_hole_is_found_behind_any_number_that_are_too_small,
    the_one_hole_that_is_aligned_is_found,
    the_gap_after_a_small_block_with_a_large_alignment_serves_others,
    the_largest_free_is_served_and_nothing_larger,
);
