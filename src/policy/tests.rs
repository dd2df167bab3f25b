//! Each policy's reason, as a property that holds whatever its constants are tuned to.

use super::*;

/// The largest amount that is tried: a terabyte, or what a narrower word can add up.
const VAST: usize = if usize::BITS > 32 {
    usize::MAX >> 24
} else {
    1 << 30
};

/// Sizes of items, rising.
const SIZES: [usize; 9] = [8, 24, 64, 360, 1024, 2048, 5000, 32 << 10, 4 << 20];

/// Amounts from 0 to [`VAST`], rising by half or a third.
fn amounts() -> impl Iterator<Item = usize> + Clone {
    let powers = (1..VAST.ilog2()).flat_map(|bits| [1 << bits, 3 << (bits - 1)]);
    [0, 1].into_iter().chain(powers)
}

/// Whether `answer` never falls as the amount rises, and ends higher than it starts.
fn rises<T: PartialOrd>(answer: impl Fn(usize) -> T) -> bool {
    amounts().map(&answer).is_sorted() && answer(0) < answer(VAST)
}

/// Whether a yes for 0 turns once, into a no.
fn ends(answer: impl Fn(usize) -> bool) -> bool {
    rises(|amount| !answer(amount))
}

/// An empty, calm heap with `room`, for `cpus` that may be `pinned`.
fn heap(room: usize, cpus: usize, pinned: bool) -> Pressure {
    Pressure {
        room,
        taken: 0,
        strained: false,
        pinned,
        cpus,
    }
}

/// Numbers of CPUs, with each guard.
fn machines() -> impl Iterator<Item = (usize, bool)> {
    [1, 2, 4, 64]
        .into_iter()
        .flat_map(|cpus| [(cpus, false), (cpus, true)])
}

#[test]
fn budgets_rise_with_room_and_together_fit_in_it() {
    for (cpus, pinned) in machines() {
        assert!(rises(|room| heap(room, cpus, pinned).budget()));
        for room in amounts() {
            let budget = heap(room, cpus, pinned).budget();
            assert!(budget * cpus <= room && budget <= MAX_BUDGET);
            assert!(budget * cpus <= SMALL_CACHE.max(room / 2));
            assert!(heap(room, cpus + 1, pinned).budget() <= budget);
            assert!(heap(room, cpus, true).budget() <= budget);
        }
    }
    assert!(heap(16 << 20, 1, true).budget() < heap(16 << 20, 1, false).budget());
}

#[test]
fn a_strained_or_nearly_full_heap_has_no_budget() {
    for (cpus, pinned) in machines() {
        let (mut strained, mut full) = (heap(VAST, cpus, pinned), heap(2 * PAGE, cpus, pinned));
        assert_eq!(heap(PAGE, cpus, pinned).budget(), 0);
        assert!(strained.budget() > 0 && full.budget() > 0);
        (strained.strained, full.taken) = (true, 1000 * PAGE);
        assert_eq!((strained.budget(), full.budget()), (0, 0));
    }
}

#[test]
fn only_several_pinned_cpus_in_little_room_are_choosy() {
    for (cpus, pinned) in machines() {
        let is_choosy = |room| heap(room, cpus, pinned).is_choosy();
        if pinned && cpus > 1 {
            assert!(ends(is_choosy));
        } else {
            assert!(!amounts().any(is_choosy));
        }
    }
}

#[test]
fn a_depot_holds_a_small_part_of_the_room_and_more_for_several_cpus_or_dear_items() {
    for (size, (cpus, pinned)) in SIZES
        .into_iter()
        .flat_map(|s| machines().map(move |m| (s, m)))
    {
        for dear in [false, true] {
            let capacity = |room| heap(room, cpus, pinned).depot_capacity(size, dear);
            assert!(amounts().map(capacity).is_sorted());
            assert!(amounts().all(|room| capacity(room) * size <= room / 4));
        }
    }
    let capacity = |cpus, dear| heap(4 << 20, cpus, false).depot_capacity(360, dear);
    assert!(capacity(1, false) < capacity(2, false).min(capacity(1, true)));
    let mut strained = heap(VAST, 2, false);
    strained.strained = true;
    assert!(strained.depot_capacity(64, false) == 0 && strained.depot_capacity(64, true) > 0);
}

#[test]
fn a_bucket_is_worth_having_and_leaves_most_of_the_budget_to_others() {
    for (size, budget) in SIZES
        .into_iter()
        .flat_map(|s| amounts().map(move |b| (s, b)))
    {
        for depth in [0, MIN_DEPTH, BATCH, MAX_DEPTH] {
            let [calm, swung] = [false, true].map(|swung| bucket_depth(size, depth, swung, budget));
            assert!(calm <= swung && (calm == 0) == (swung == 0));
            assert!(calm == 0 || calm >= MIN_DEPTH);
            assert!(swung <= MAX_DEPTH && swung * size <= MAX_BUCKET.min(budget / 2));
        }
    }
}

#[test]
fn a_bucket_deepens_to_whole_batches_and_further_only_if_it_swings() {
    let settled = |swung| (0..20).fold(0, |depth, _| bucket_depth(64, depth, swung, MAX_BUDGET));
    assert!(bucket_depth(64, 0, true, MAX_BUDGET) < settled(false));
    assert_eq!(transfer(settled(false)), BATCH);
    assert!(settled(false) < settled(true));
}

#[test]
fn only_what_is_well_over_must_shrink() {
    for may in amounts() {
        assert!(!is_over(may + may / 16, may) && is_over(2 * may + 1, may));
    }
}

#[test]
fn the_last_of_a_budget_is_kept_for_first_buckets() {
    for budget in amounts().filter(|&budget| budget >= PAGE) {
        assert!(may_deepen(budget / 2, budget) && !may_deepen(budget, budget));
    }
}

#[test]
fn a_transfer_leaves_a_bucket_neither_empty_nor_full() {
    assert!(rises(transfer) && transfer(1) == 1 && transfer(VAST) <= BATCH);
    assert!((2..=MAX_DEPTH).all(|depth| (1..=depth / 2).contains(&transfer(depth))));
}

#[test]
fn a_bucket_strands_a_small_part_of_either_limit() {
    assert!(rises(|items| limited_depth(items, usize::MAX)));
    assert!(rises(|cached| limited_depth(usize::MAX, cached)));
    for limit in amounts() {
        assert!(
            limited_depth(limit, usize::MAX).max(limited_depth(usize::MAX, limit)) <= limit / 2
        );
    }
    assert!(limited_depth(usize::MAX, usize::MAX) >= MAX_DEPTH);
}

#[test]
fn foreign_items_weigh_something_but_little() {
    assert!(rises(foreign_weight) && foreign_weight(0) > 0);
    let weight = foreign_weight(VAST);
    assert!(bucket_depth(weight, 0, false, MAX_BUDGET) * weight <= PAGE);
}

#[test]
fn a_zone_is_clear_of_its_limit_only_well_below_it() {
    for limit in amounts().filter(|&limit| limit >= BATCH) {
        assert!(is_clear_of_limit(limit / 2, limit) && !is_clear_of_limit(limit - 1, limit));
    }
    assert!(is_clear_of_limit(0, 1));
}

#[test]
fn a_zone_builds_what_it_needs_and_little_ahead() {
    assert!(rises(|items| items_to_build(BATCH, items)));
    assert_eq!(items_to_build(BATCH, VAST), BATCH);
    assert!(amounts().all(|items| (1..=items + 1).contains(&items_to_build(BATCH, items))));
}

#[test]
fn few_blocks_are_carved_at_once_and_fewer_the_larger_they_are() {
    let counts = SIZES.map(|size| items_to_carve(BATCH, size));
    assert!(counts.iter().rev().is_sorted() && (2..=HANDFUL).contains(&counts[0]));
    assert_eq!(
        (items_to_carve(BATCH, FULL_SLAB), items_to_carve(1, 8)),
        (1, 1)
    );
}

#[test]
fn without_buckets_only_small_items_have_slabs() {
    assert!(ends(has_slabs_without_buckets) && !has_slabs_without_buckets(MAX_SLAB_ITEM));
}

#[test]
fn a_slab_is_whole_pages_and_a_small_part_of_the_room() {
    for (held, room) in amounts().flat_map(|held| amounts().map(move |room| (held, room))) {
        for is_class in [false, true] {
            assert_eq!(slab_len((MAX_SLAB_ITEM + 8, 8), held, room, is_class), None);
            if let Some(len) = slab_len((360, 8), held, room, is_class) {
                assert!(
                    len.is_multiple_of(PAGE) && (PAGE..=FULL_SLAB.min(room / 4)).contains(&len)
                );
            }
        }
    }
}

#[test]
fn a_named_zone_earns_its_slabs_and_a_class_in_ample_room_need_not() {
    assert!(rises(|held| slab_len((64, 0), held, VAST, false)));
    assert!(rises(|room| slab_len((64, 0), 0, room, true)));
    assert_eq!(slab_len((64, 0), PAGE, VAST, false), None);
    let earned_at =
        |padding| amounts().find(|&held| slab_len((8, padding), held, VAST, false).is_some());
    assert!(earned_at(8) < earned_at(0), "padding makes blocks dearer");
}

#[test]
fn a_slab_may_waste_little_or_what_blocks_would() {
    assert!(ends(|unused| is_thrifty(FULL_SLAB, unused, 0)));
    assert!(is_thrifty(FULL_SLAB, 64, 0) && !is_thrifty(FULL_SLAB, FULL_SLAB / 4, 0));
    assert!(is_thrifty(FULL_SLAB, FULL_SLAB / 4, FULL_SLAB / 4));
}

#[test]
fn short_holes_are_filled_while_free_memory_is_scattered() {
    assert!(ends(|hole| fills_holes(hole, PAGE, VAST)) && !fills_holes(FULL_SLAB, PAGE, VAST));
    assert!(ends(|longest| fills_holes(64, longest, VAST)));
}

#[test]
fn cpus_keep_to_their_own_slabs_only_where_a_slab_each_costs_little() {
    assert!(rises(slabs_apart) && !slabs_apart(100 * FULL_SLAB));
}

#[test]
fn a_request_is_large_by_its_part_of_the_room() {
    for room in amounts().filter(|&room| room >= PAGE) {
        assert!(rises(|len| is_large(len, room)));
        assert!(is_large(room / 2, room) && !is_large(room / 100, room));
    }
}

#[test]
fn relief_comes_only_when_the_request_would_not_be_large() {
    assert!(rises(|len| relief(len, 1 << 20)) && rises(|total| relief(PAGE, total)));
    assert!(amounts().all(|len| len > 1 << 24 || !is_large(len, relief(len, 0))));
    assert!(relief(8, VAST) < VAST && relief(usize::MAX, 0) == usize::MAX);
}

#[test]
fn under_strain_only_pages_keep_an_alignment_that_was_not_asked_for() {
    assert!(amounts().all(|size| keeps_alignment(size, false)));
    assert!(rises(|size| keeps_alignment(size, true)) && keeps_alignment(PAGE, true));
}

#[test]
fn only_much_smaller_blocks_keep_away_from_a_bulky_one() {
    assert!(ends(|len| is_shy(len, BULKY)) && !is_shy(BULKY / 2, BULKY));
    assert!(rises(|bulky| is_shy(64, bulky)));
}

#[test]
fn headroom_lets_a_block_and_the_one_before_grow_by_a_part_of_its_size() {
    for len in amounts() {
        let (range, offset) = headroom(len);
        assert!(offset >= len / 4 && range >= offset + len + len / 4 && range / 4 <= len);
    }
    assert_eq!(headroom(isize::MAX as usize + 1).0, usize::MAX);
}

#[test]
fn only_a_very_large_block_that_fills_much_of_a_chunk_has_it_alone() {
    assert!(!wants_chunk_alone(FULL_SLAB, FULL_SLAB));
    assert!(ends(|chunk| wants_chunk_alone(VERY_LARGE, chunk)));
    assert!(rises(|len| wants_chunk_alone(len, 4 * VERY_LARGE)));
}

#[test]
fn a_heap_is_cramped_only_if_caches_would_refill_it_and_the_source_has_plenty() {
    assert!(ends(|free| is_cramped((VAST, free), MAX_BUDGET, VAST)));
    assert!(rises(|budget| is_cramped((VAST, PAGE), budget, VAST)));
    assert!(rises(|plenty| is_cramped((VAST, PAGE), MAX_BUDGET, plenty)));
    // So a steady workload stops growing.
    assert!(!amounts().any(|total| is_cramped((total, total / 2), VAST, VAST)));
}

#[test]
fn chunks_grow_with_the_loan_and_more_slowly_if_they_cannot_go_back() {
    for returnable in [false, true] {
        assert!(rises(|lent| chunk_len(lent, returnable)));
        assert!(amounts().all(|lent| chunk_len(lent, returnable) <= lent));
    }
    assert!(chunk_len(VAST, false) < chunk_len(VAST, true));
}

#[test]
fn a_discard_takes_pages_and_leaves_requests_most_of_free_memory() {
    assert!(rises(discard_pieces));
    for free in amounts() {
        let (least, most) = discard_pieces(free);
        assert!(least >= PAGE && (least..=least.max(free / 2)).contains(&most));
    }
}

#[test]
fn a_quarantine_takes_a_small_and_bounded_part_of_the_room() {
    assert!(rises(quarantine_bytes) && quarantine_bytes(usize::MAX) <= MAX_BUDGET);
    assert!(amounts().all(|room| quarantine_bytes(room) <= room / 4));
}
