//! Programs of allocations, regions and reclaims against the shadow model, which checks every
//! refusal too.

use std::ops::Range;

use umalloc::platform::{Platform, Portable};
use umalloc::source::{Policy, Source};
use umalloc::{HeapOn, Reclaim, RegionError, ShrinkError};

use crate::sim::{HintedSim, PinnedSim, on_cpu};
use crate::tape::Tape;
use crate::{Arena, KIB, Lender, MIB, PAGE, Reach, Shadow, any_size, totals};

/// The places where a region may start, each with room to be extended.
const LOTS: usize = 4;
/// The size of each.
const LOT: usize = 512 * KIB;
/// The most blocks that one step adds to a crowd.
const CROWD: usize = 1000;

/// A generator whose seed is on `tape`.
fn seeded(tape: &mut Tape<'_>) -> fastrand::Rng {
    fastrand::Rng::with_seed(tape.within(0..1 << 16) as u64)
}

/// A heap's regions. A twin gets the same memory and no requests, and so knows what "all returned"
/// means.
struct Lots<'a, P: Platform, S: Source> {
    /// The heap's memory.
    arena: &'a Arena,
    heap: &'a HeapOn<P, S>,
    twin: &'a HeapOn<P, S>,
    /// The twin's memory.
    twin_arena: &'a Arena,
    /// The part of each lot that is a region.
    regions: [Option<Range<usize>>; LOTS],
}

impl<P: Platform, S: Source> Lots<'_, P, S> {
    /// Starts the region of `lot`, or extends it.
    fn add(&mut self, lot: usize, rng: &mut fastrand::Rng) {
        let old = self.regions[lot].clone();
        let start = (old.as_ref()).map_or(lot * LOT + rng.usize(..5000), |old| old.end);
        let len = any_size(rng, 19).max(any_size(rng, 19));
        let part = start..(start + len).min((lot + 1) * LOT - 1);
        let add = |arena, heap| match old {
            None => Arena::give(arena, heap, part.clone()),
            Some(_) => Arena::extend(arena, heap, part.clone()),
        };
        let added = [add(self.arena, self.heap), add(self.twin_arena, self.twin)];
        match added {
            [Ok(()), Ok(())] => {
                self.regions[lot] = Some(old.map_or(start, |old| old.start)..part.end);
            }
            _ => assert_eq!(added, [Err(RegionError::TooSmall); 2]),
        }
    }

    /// Takes back the region of `lot` from `cut` on, which is all of it if that is its start.
    fn take_back(&mut self, lot: usize, cut: usize) -> Result<(), ShrinkError> {
        let region = self.regions[lot].clone().unwrap();
        let on = |arena: &Arena, heap| {
            if cut > region.start {
                return arena.take_back(heap, cut..region.end);
            }
            let removed = arena.remove(heap, cut);
            removed.map(|len| assert_eq!(len, region.len()))
        };
        let result = on(self.arena, self.heap);
        if !matches!(result, Err(ShrinkError::InUse { .. })) {
            assert_eq!(result, on(self.twin_arena, self.twin));
        }
        result?;
        self.regions[lot] = (cut > region.start).then_some(region.start..cut);
        Ok(())
    }
}

/// Takes back the end of a region or all of it, perhaps after freeing the blocks in the way, and
/// checks the answer.
fn take_back<P: Platform, S: Source>(
    lots: &mut Lots<'_, P, S>,
    shadow: &mut Shadow<'_, P, S>,
    reach: Reach,
    tape: &mut Tape<'_>,
) {
    let lot = tape.within(0..LOTS);
    let len = (tape.within(0..3) > 0).then(|| any_size(&mut seeded(tape), 19));
    let clears = tape.flag();
    let Some(region) = lots.regions[lot].clone() else {
        return;
    };
    let cut = region.end - len.map_or(region.len(), |len| len % region.len());
    let [start, at, end] = [region.start, cut, region.end].map(|at| lots.arena.at(at).addr());
    // The region's map may have to move to its new end.
    let clear_from = at.saturating_sub(region.len() / 32 + PAGE).max(start);
    if clears {
        shadow.free_where(|block| (clear_from..end).contains(&block));
    }
    let high_water = shadow.high_water(start..end);
    match lots.take_back(lot, cut) {
        Ok(()) => {
            let is_cut = |block: Range<usize>| block.start < end && block.end > at;
            assert!(!(0..shadow.count()).any(|index| is_cut(shadow.extent(index))));
        }
        Err(ShrinkError::InUse { bytes }) => {
            assert!((1..=region.len()).contains(&bytes), "{bytes}");
            assert!(reach == Reach::ThisCpu || high_water > clear_from);
        }
        Err(error) => {
            assert_eq!(error, ShrinkError::TooLong);
            assert!(cut > region.start && clear_from == start, "{cut}");
        }
    }
}

/// Runs the program on `tape`, on a heap whose source it describes.
fn run<P: Platform>(mut tape: Tape<'_>, reach: Reach) {
    let (credit, policy) = (
        tape.pick(&[0, 100 * KIB, 16 * MIB]),
        Policy::new().discards(),
    );
    let lender = Lender::with_policy(credit, tape.pick(&[policy, policy.zeroed()]));
    let [arena, twin_arena] = [(); 2].map(|()| Arena::new(LOTS * LOT));
    let [heap, twin] = [(); 2].map(|()| lender.heap::<P>());
    let mut lots = Lots {
        arena: &arena,
        heap: &heap,
        twin: &twin,
        twin_arena: &twin_arena,
        regions: Default::default(),
    };
    let credit = || credit - lender.lent();
    let mut shadow = Shadow::judged(&heap, reach, &credit);
    while tape.goes_on() {
        on_cpu(tape.cpu(), || match tape.within(0..22) {
            0..6 => {
                let (mut rng, steps) = (seeded(&mut tape), tape.within(1..120));
                let bits = tape.within(4..18) as u32;
                (0..steps).for_each(|_| shadow.step(&mut rng, bits));
            }
            // Many blocks of one size, for slabs and deep buckets.
            6..8 => {
                let count = tape.within(1..250);
                shadow.alloc_up_to(count, tape.mix(&[(1, 1..130), (1, 1..5000)]), 1);
            }
            8..10 => {
                let picked = (0..shadow.count()).step_by(tape.within(1..4));
                picked.rev().for_each(|index| shadow.free(index));
            }
            10..14 => lots.add(tape.within(0..LOTS), &mut seeded(&mut tape)),
            14..16 => heap.reclaim(tape.pick(&[Reclaim::Trim, Reclaim::Drain, Reclaim::DrainCpu])),
            // So that later steps meet a crowded heap.
            16..18 => {
                let size = tape.mix(&[(1, 1..1000), (2, 1000..10_000), (1, 10_000..80_000)]);
                let align = tape.pick(&[1, 8, 8, 16, 64, 512, 4096]);
                shadow.alloc_up_to(CROWD.min(LOTS * LOT / size), size, align);
            }
            18..21 => take_back(&mut lots, &mut shadow, reach, &mut tape),
            _ => heap.flush_this_cpu(),
        });
        let totals = totals(&heap);
        assert_eq!(totals.used, shadow.used());
        assert_eq!(totals.total, lots.twin.totals().total + lender.lent());
    }
    shadow.clear();
    heap.reclaim(Reclaim::DrainCpu);
    // How an extended region's map is divided depends on what was live at each step.
    let (after, twin) = (totals(&heap), lots.twin.totals());
    assert_eq!((after.total, lender.lent()), (twin.total, 0));
    assert_eq!((after.used, after.cached), (0, 0));
    assert!(after.free + LOTS * 256 >= twin.free, "{after:?}, {twin:?}");
    assert!(after.largest_free + 256 >= twin.largest_free, "{after:?}");
    for (lot, region) in lots.regions.iter().enumerate() {
        let region = region.clone().unwrap_or(lot * LOT..lot * LOT);
        assert!(arena.is_untouched(lot * LOT..region.start));
        assert!(arena.is_untouched(region.end..(lot + 1) * LOT));
    }
}

/// Runs the program on `tape`, on the platform that it picks.
pub fn follow(mut tape: Tape<'_>) {
    match tape.within(0..3) {
        0 => run::<Portable>(tape, Reach::AllCpus),
        1 => run::<HintedSim>(tape, Reach::AllCpus),
        _ => run::<PinnedSim>(tape, Reach::ThisCpu),
    }
}
