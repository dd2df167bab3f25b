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

/// One step of a program.
#[derive(Clone, Debug)]
enum Op {
    /// Seeded allocations, frees and reallocations of up to `2^bits` bytes.
    Churn { seed: u64, steps: usize, bits: u32 },
    /// Many blocks of one size, which earn slabs and deep buckets.
    Burst { count: usize, size: usize },
    /// Blocks of one layout until there is no room, so that later steps meet a crowded heap.
    Crowd { size: usize, align: usize },
    /// Free one block in every so many.
    Thin(usize),
    /// Start the region of a lot, or extend it.
    Memory { lot: usize, seed: u64 },
    /// Take back the end of a lot's region, or with no seed all of it, after freeing the blocks in
    /// the way if `clears`.
    TakeBack {
        lot: usize,
        seed: Option<u64>,
        clears: bool,
    },
    /// Reclaim.
    Reclaim(Reclaim),
    /// Flush this CPU's cache.
    Flush,
}

/// A step, with the CPU that takes it: none yet, one of four, or one beyond the maximum.
fn step(tape: &mut Tape<'_>) -> (Option<usize>, Op) {
    let cpu = tape.pick(&[
        Some(0),
        Some(0),
        Some(0),
        Some(1),
        Some(2),
        Some(3),
        Some(99),
        None,
    ]);
    let op = match tape.within(0..22) {
        0..6 => Op::Churn {
            seed: tape.within(0..1 << 16) as u64,
            steps: tape.within(1..120),
            bits: tape.within(4..18) as u32,
        },
        6..8 => Op::Burst {
            count: tape.within(1..250),
            size: tape.mix(&[(1, 1..130), (1, 1..5000)]),
        },
        8..10 => Op::Thin(tape.within(1..4)),
        10..14 => Op::Memory {
            lot: tape.within(0..LOTS),
            seed: tape.within(0..1 << 16) as u64,
        },
        14..16 => Op::Reclaim(tape.pick(&[Reclaim::Trim, Reclaim::Drain, Reclaim::DrainCpu])),
        16..18 => Op::Crowd {
            size: tape.mix(&[(1, 1..1000), (2, 1000..10_000), (1, 10_000..80_000)]),
            align: tape.pick(&[1, 8, 8, 16, 64, 512, 4096]),
        },
        18..21 => Op::TakeBack {
            lot: tape.within(0..LOTS),
            seed: (tape.within(0..3) > 0).then(|| tape.within(0..1 << 16) as u64),
            clears: tape.flag(),
        },
        _ => Op::Flush,
    };
    (cpu, op)
}

/// A heap's regions. A twin gets the same memory and no requests, and so knows what "all returned"
/// means.
struct Lots<'a, P: Platform, S: Source> {
    /// The heap's memory.
    arena: &'a Arena,
    /// The heap.
    heap: &'a HeapOn<P, S>,
    /// The twin.
    twin: HeapOn<P>,
    /// The twin's memory.
    twin_arena: Arena,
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
        let added = match old {
            None => [
                self.arena.give(self.heap, part.clone()),
                self.twin_arena.give(&self.twin, part.clone()),
            ],
            Some(_) => [
                self.arena.extend(self.heap, part.clone()),
                self.twin_arena.extend(&self.twin, part.clone()),
            ],
        };
        match added {
            [Ok(()), Ok(())] => {
                self.regions[lot] = Some(old.map_or(start, |old| old.start)..part.end);
            }
            _ => assert_eq!(added, [Err(RegionError::TooSmall); 2]),
        }
    }

    /// Takes back the region of `lot` from `cut` on, which is all of it if that is its start.
    fn take_back(&mut self, lot: usize, cut: usize) -> Result<(), ShrinkError> {
        /// Does it on one heap.
        fn on<P: Platform>(
            arena: &Arena,
            heap: &HeapOn<P, impl Source>,
            region: &Range<usize>,
            cut: usize,
        ) -> Result<(), ShrinkError> {
            if cut > region.start {
                return arena.take_back(heap, cut..region.end);
            }
            let removed = arena.remove(heap, cut);
            removed.map(|len| assert_eq!(len, region.len()))
        }

        let region = self.regions[lot].clone().unwrap();
        let result = on(self.arena, self.heap, &region, cut);
        if !matches!(result, Err(ShrinkError::InUse { .. })) {
            assert_eq!(result, on(&self.twin_arena, &self.twin, &region, cut));
        }
        result?;
        self.regions[lot] = (cut > region.start).then_some(region.start..cut);
        Ok(())
    }
}

/// Takes back part of the region of `lot`, or with no `seed` all of it, and checks the answer.
fn take_back<P: Platform, S: Source>(
    lots: &mut Lots<'_, P, S>,
    shadow: &mut Shadow<'_, P, S>,
    reach: Reach,
    (lot, seed, clears): (usize, Option<u64>, bool),
) {
    let Some(region) = lots.regions[lot].clone() else {
        return;
    };
    let len = seed.map(|seed| any_size(&mut fastrand::Rng::with_seed(seed), 19));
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
            assert!(
                reach == Reach::ThisCpu || high_water > clear_from,
                "{bytes}"
            );
        }
        Err(error) => {
            assert_eq!(error, ShrinkError::TooLong);
            assert!(
                cut > region.start && clear_from == start,
                "{region:?} {cut}"
            );
        }
    }
}

/// Runs `program` on a heap whose source has `credit` bytes.
fn run<P: Platform>(program: &[(Option<usize>, Op)], reach: Reach, credit: usize, zeroed: bool) {
    let policy = Policy::new().discards();
    let lender = Lender::with_policy(credit, if zeroed { policy.zeroed() } else { policy });
    let (arena, heap) = (Arena::new(LOTS * LOT), HeapOn::<P, _>::with_source(&lender));
    let mut lots = Lots {
        arena: &arena,
        heap: &heap,
        twin: HeapOn::new(),
        twin_arena: Arena::new(LOTS * LOT),
        regions: Default::default(),
    };
    let credit = || credit - lender.lent();
    let mut shadow = Shadow::judged(&heap, reach, &credit);
    for (cpu, op) in program {
        on_cpu(*cpu, || match *op {
            Op::Churn { seed, steps, bits } => {
                let mut rng = fastrand::Rng::with_seed(seed);
                (0..steps).for_each(|_| shadow.step(&mut rng, bits));
            }
            Op::Burst { count, size } => {
                (0..count)
                    .map_while(|_| shadow.alloc(size, 1))
                    .for_each(drop);
            }
            Op::Crowd { size, align } => {
                (0..CROWD.min(LOTS * LOT / size))
                    .map_while(|_| shadow.alloc(size, align))
                    .for_each(drop);
            }
            Op::Thin(nth) => (0..shadow.count())
                .step_by(nth)
                .rev()
                .for_each(|i| shadow.free(i)),
            Op::Memory { lot, seed } => lots.add(lot, &mut fastrand::Rng::with_seed(seed)),
            Op::TakeBack { lot, seed, clears } => {
                take_back(&mut lots, &mut shadow, reach, (lot, seed, clears));
            }
            Op::Reclaim(level) => heap.reclaim(level),
            Op::Flush => heap.flush_this_cpu(),
        });
        let totals = totals(&heap);
        assert_eq!(totals.used, shadow.used());
        assert_eq!(totals.total, lots.twin.totals().total + lender.lent());
    }
    shadow.clear();
    heap.reclaim(Reclaim::DrainCpu);
    // How an extended region's map is divided depends on what was live at each step.
    let (after, twin) = (totals(&heap), lots.twin.totals());
    assert_eq!(
        (after.total, after.used, after.cached, lender.lent()),
        (twin.total, 0, 0, 0)
    );
    assert!(after.free + LOTS * 256 >= twin.free, "{after:?}, {twin:?}");
    assert!(
        after.largest_free + 256 >= twin.largest_free,
        "{after:?}, {twin:?}"
    );
    for (lot, region) in lots.regions.iter().enumerate() {
        let region = region.clone().unwrap_or(lot * LOT..lot * LOT);
        assert!(arena.is_untouched(lot * LOT..region.start));
        assert!(arena.is_untouched(region.end..(lot + 1) * LOT));
    }
}

/// Runs the program on `tape`, on the platform and with the source that it picks.
#[inline]
pub fn follow(mut tape: Tape<'_>) {
    let runs = [run::<Portable>, run::<HintedSim>, run::<PinnedSim>];
    let reaches = [Reach::AllCpus, Reach::AllCpus, Reach::ThisCpu];
    let platform = tape.within(0..runs.len());
    let (credit, zeroed) = (tape.pick(&[0, 100 * KIB, 16 * MIB]), tape.flag());
    let program: Vec<_> = std::iter::from_fn(|| tape.goes_on().then(|| step(&mut tape))).collect();
    runs[platform](&program, reaches[platform], credit, zeroed);
}
