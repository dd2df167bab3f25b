//! `scaling`: whether an operation costs more in a heap with more live blocks.

use anyhow::Result;
use fastrand::Rng;
use serde_json::json;
use statrs::statistics::Statistics;
use umalloc::Heap;
use umalloc_hosted_tests::sizes::spread;
use umalloc_measure::peers::OnRegion;
use umalloc_measure::play::{counted_alloc, counted_dealloc};
use umalloc_measure::subject::{Align, Block};

use super::{Count, count, discard, record, rows, table};
use crate::output::{Report, Section, range};
use crate::targets;

/// The numbers of live blocks.
pub const LIVE: [usize; 3] = [10_000, 100_000, 1_000_000];

/// The region's bytes for each live block.
pub const ROOM: usize = 384;

/// Puts blocks, which are in order of allocation, in the order to free them.
type Order = fn(&mut [(Block, u32)]);

/// The orders, none of which gives a slab back early or a bucket its own items.
const ORDERS: [(&str, Order); 3] = [
    ("random", |blocks| Rng::with_seed(1).shuffle(blocks)),
    ("every other address first", |blocks| {
        blocks.sort_unstable_by_key(|(block, _)| block.as_ptr());
        (0..blocks.len().div_ceil(2)).for_each(|index| blocks.swap(index, 2 * index));
    }),
    ("oldest first", |_| ()),
];

/// The row whose region grows with the number of blocks. The others have the largest throughout.
const IN_PROPORTION: &str = "random, with the region in proportion";

/// Counts every order at every size.
pub fn run() -> Result<Report> {
    let counts = count(["scaling"])?;
    let [roomy, tight] = [false, true].map(|is_tight| {
        let counts = (counts.iter()).filter(|count| (count.row == IN_PROPORTION) == is_tight);
        range(counts.map(|count| count.instructions))
    });
    let summary = format!(
        "A request averages {roomy} instructions in a region of {ROOM} MB, and {tight} with only {ROOM} bytes for each block."
    );
    let caption = "Instructions for each allocation or free in plain `Heap::new()`";
    let sections = vec![
        Section::table(caption, &table("order of freeing / live blocks", &counts)),
        Section::words(summary).at("scaling-summary"),
    ];

    let spread = |row: &[Count]| {
        let costs = || row.iter().map(|count| count.instructions);
        let ratio = Statistics::max(costs()) / Statistics::min(costs());
        (row[0].row.clone(), ratio)
    };
    // A small region also changes how much is cached, so that row varies two things at once.
    let same_region = || rows(&counts).filter(|row| row[0].row != IN_PROPORTION);
    let verdicts = targets::SCALING.verdicts(|_, _| same_region().map(spread).collect());
    Ok(Report::new(json!(counts), sections).judged(verdicts))
}

/// Fills a fresh heap, frees half in an unfriendly order, refills the holes, and frees it all.
pub fn probe() -> Result<()> {
    for (name, order) in ORDERS.into_iter().chain([(IN_PROPORTION, ORDERS[0].1)]) {
        for live in LIVE {
            let room_for = if name == IN_PROPORTION {
                live
            } else {
                LIVE[LIVE.len() - 1]
            };
            let owner = OnRegion::<Heap>::new(room_for * ROOM);
            let (heap, align, rng) = (owner.heap(), Align::eight(), &mut Rng::with_seed(0));
            let mut allocate = || {
                let size = spread(rng, 8, 1 << 10);
                // SAFETY: the size is not zero.
                let block = unsafe { Block::written(counted_alloc(heap, align.layout(size))) };
                (block, size)
            };
            // SAFETY: each block is live, is paired with its size, and is passed once.
            let free = |(block, size): &(Block, u32)| unsafe {
                counted_dealloc(heap, block.as_ptr(), align.layout(*size))
            };
            discard();
            let mut blocks: Vec<_> = (0..live).map(|_| allocate()).collect();
            order(&mut blocks);
            blocks[..live / 2].iter().for_each(free);
            blocks[..live / 2].fill_with(allocate);
            blocks.rotate_left(live / 2);
            blocks.iter().for_each(free);
            record(name, &live.to_string(), 3 * live);
        }
    }
    Ok(())
}
