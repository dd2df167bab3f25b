//! `instructions`: what a hit costs.

use std::array;
use std::hint::black_box;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use umalloc::hosted::HostedHeap;
use umalloc::{HeapRef, NoHooks, Zone, ZoneConfig};
use umalloc_measure::bare::Bare;
use umalloc_measure::classes::Table as ClassTable;
use umalloc_measure::subject::{Align, Block, Subject};

use super::domains::{self, Numa};
use super::{Count, count, discard, record, rows};
use crate::contender::{Contender, Hosted, Plain};
use crate::output::{Report, Section, Table, Verdict};
use crate::simulated::{self, Simulated};
use crate::zones::sockets::{counted_zfree, open};

/// Blocks that are allocated, then freed, in a stretch: few enough to stay in any bucket.
const BLOCKS: usize = 4;

/// The most instructions for a heap's hit on a small block, each way.
const HEAP_TARGET: f64 = 26.;

/// The most instructions for a zone's hit on a pinned platform, each way, without the loop around it.
const ZONE_TARGET: f64 = 16.;

/// The counts on x86_64 that the other hits must not slip past. They only catch a regression.
const CEILINGS: [(&str, f64); 7] = [
    ("pinned kernel, 360 bytes", 36.),
    ("pinned kernel zone", 26.),
    ("hosted, 5000 bytes", 37.),
    ("pinned kernel, 5000 bytes", 45.),
    ("heap, 360 bytes", 43.),
    ("heap, 5000 bytes", 53.),
    ("heap zone", 33.),
];

/// The results of `instructions`.
#[derive(Serialize, Deserialize)]
pub struct Hits(pub Vec<Count>);

/// Counts every kind of hit.
pub fn run() -> Result<Hits> {
    count(["hits"]).map(Hits)
}

/// Makes the hits that are counted.
pub fn probe() -> Result<()> {
    Contender::Heap.entry()?;
    Simulated::boot(64 << 20)?;
    heap_hits::<Hosted>("hosted");
    heap_hits::<Simulated>("pinned kernel");
    heap_hits::<Numa>(&Numa::boot()?);
    heap_hits::<Plain>("heap");
    heap_hits::<Bare<ClassTable<false>>>("bare");
    zone_hits("hosted zone", HostedHeap::new())?;
    zone_hits("pinned kernel zone", &simulated::HEAP)?;
    zone_hits("heap zone", Plain::heap())?;
    Ok(())
}

/// Makes hits on `S`, at a size below the short cut's limit and at one above it.
fn heap_hits<S: Subject>(name: &str) {
    for size in [360, 5000] {
        let layout = Align::eight().layout(black_box(size));
        // SAFETY: the size is not zero.
        let allocate = || unsafe { Block::new::<S>(layout) };
        // SAFETY: `hits` passes each block from `allocate` once.
        let free = |block: Block| unsafe { block.free::<S>(layout) };
        hits(&format!("{name}, {size} bytes"), allocate, free);
    }
}

/// Makes hits on a zone without hooks in `heap`.
fn zone_hits(row: &str, heap: impl HeapRef) -> Result<()> {
    let zone = Zone::create(heap, ZoneConfig::new("socket", 360), NoHooks)?;
    // SAFETY: `hits` passes each item from `open` once.
    let free = |item: Block| unsafe { counted_zfree(&zone, item.as_ptr()) };
    hits(row, || open(&zone), free);
    Ok(())
}

/// Warms a bucket up, and then records allocations and frees that stay within it.
fn hits(row: &str, allocate: impl Fn() -> Block, free: impl Fn(Block)) {
    for _ in 0..1000 {
        (array::from_fn::<_, BLOCKS, _>(|_| allocate()).into_iter()).for_each(&free);
    }
    discard();
    let blocks: [_; BLOCKS] = array::from_fn(|_| allocate());
    record(row, "allocate", BLOCKS);
    blocks.into_iter().for_each(&free);
    record(row, "free", BLOCKS);
}

/// The verdict on the dearer direction of `row`.
fn verdict(hits: Option<&Hits>, row: &str, bound: f64) -> Verdict {
    let counts = hits.iter().flat_map(|hits| &hits.0);
    let counts = counts.filter(|count| count.row == row);
    let dearer = counts.map(|count| count.instructions).reduce(f64::max);
    Verdict::at_most(format!("instructions for a hit, {row}"), dearer, bound)
}

/// The verdicts on the heap's hit with a run-time size.
pub fn heap_targets(hits: Option<&Hits>) -> [Verdict; 2] {
    ["hosted, 360 bytes", "pinned kernel, 360 bytes"].map(|row| verdict(hits, row, HEAP_TARGET))
}

impl Report for Hits {
    fn sections(&self) -> Vec<Section> {
        let mut table = Table::new("hit", ["allocate", "free"]);
        for row in rows(&self.0) {
            table.row(&row[0].row, row.iter().map(|count| count.instructions));
        }
        let caption = "Instructions in one out-of-line call, `ret` included";
        vec![Section::table("instructions", caption, &table)]
    }

    fn verdicts(&self) -> Vec<Verdict> {
        // `uma_zalloc` is inlined, so the `ret` belongs to the wrapper that is counted.
        let mut zone = verdict(Some(self), "hosted zone", ZONE_TARGET + 1.);
        zone.what.push_str(", with the wrapper's `ret`");
        let [hosted, _] = heap_targets(Some(self));
        let ceilings = CEILINGS.map(|(row, bound)| {
            let mut ceiling = verdict(Some(self), row, bound);
            ceiling.what.push_str(" (regression ceiling)");
            ceiling
        });
        [hosted, zone, domains::verdict(&self.0)]
            .into_iter()
            .chain(ceilings)
            .collect()
    }
}
