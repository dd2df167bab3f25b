//! Programs of allocations, regions and reclaims against the shadow model, which checks every
//! refusal too.

use umalloc::platform::{Platform, Portable};
use umalloc::source::Policy;
use umalloc::{HeapOn, Reclaim, RegionError};

use crate::support::sim::{HintedSim, PinnedSim, on_cpu};
use crate::support::{Arena, KIB, Lender, MIB, Reach, Shadow, any_size, totals};
use crate::tape::{Tape, run_seeded};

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
    let op = match tape.within(0..19) {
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
        _ => Op::Flush,
    };
    (cpu, op)
}

/// Runs `program` on a heap whose source has `credit` bytes.
fn run<P: Platform>(program: &[(Option<usize>, Op)], reach: Reach, credit: usize, zeroed: bool) {
    let policy = Policy::new().discards();
    let lender = Lender::with_policy(credit, if zeroed { policy.zeroed() } else { policy });
    let (arena, heap) = (Arena::new(LOTS * LOT), HeapOn::<P, _>::with_source(&lender));
    // A twin gets the same memory and no requests, and so knows what "all returned" means.
    let (twin_arena, twin) = (Arena::new(LOTS * LOT), HeapOn::<P>::new());
    let credit = || credit - lender.lent();
    let (mut shadow, mut ends) = (Shadow::judged(&heap, reach, &credit), [None; LOTS]);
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
            Op::Memory { lot, seed } => {
                let mut rng = fastrand::Rng::with_seed(seed);
                let start = ends[lot].unwrap_or(lot * LOT + rng.usize(..5000));
                let len = any_size(&mut rng, 19).max(any_size(&mut rng, 19));
                let part = start..(start + len).min((lot + 1) * LOT - 1);
                let added = match ends[lot] {
                    None => [
                        arena.give(&heap, part.clone()),
                        twin_arena.give(&twin, part.clone()),
                    ],
                    Some(_) => [
                        arena.extend(&heap, part.clone()),
                        twin_arena.extend(&twin, part.clone()),
                    ],
                };
                match added {
                    [Ok(()), Ok(())] => ends[lot] = Some(part.end),
                    _ => assert_eq!(added, [Err(RegionError::TooSmall); 2]),
                }
            }
            Op::Reclaim(level) => heap.reclaim(level),
            Op::Flush => heap.flush_this_cpu(),
        });
        let totals = totals(&heap);
        assert_eq!(totals.used, shadow.used());
        assert_eq!(totals.total, twin.totals().total + lender.lent());
    }
    shadow.clear();
    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!((totals(&heap), lender.lent()), (twin.totals(), 0));
    for (lot, end) in ends.into_iter().enumerate() {
        assert!(arena.is_untouched(end.unwrap_or(lot * LOT)..(lot + 1) * LOT));
    }
}

/// Runs the program on `tape`, on the platform and with the source that it picks.
pub fn follow(mut tape: Tape<'_>) {
    let runs = [run::<Portable>, run::<HintedSim>, run::<PinnedSim>];
    let reaches = [Reach::AllCpus, Reach::AllCpus, Reach::ThisCpu];
    let platform = tape.within(0..runs.len());
    let (credit, zeroed) = (tape.pick(&[0, 100 * KIB, 16 * MIB]), tape.flag());
    let program: Vec<_> = std::iter::from_fn(|| tape.goes_on().then(|| step(&mut tape))).collect();
    runs[platform](&program, reaches[platform], credit, zeroed);
}

#[test]
fn blocks_are_disjoint_aligned_kept_and_returned() {
    run_seeded(96, 200, follow);
}
