//! `instructions`: what a hit costs.

use std::array;
use std::hint::black_box;
use std::ptr::NonNull;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use umalloc::hosted::HostedHeap;
use umalloc::{HeapRef, NoHooks, Zone, ZoneConfig};
use umalloc_stress::bare::Bare;
use umalloc_stress::classes::Table as ClassTable;
use umalloc_stress::subject::{Align, Block, Subject};

use super::domains::{self, Numa};
use super::{Count, count, discard, record, rows};
use crate::contender::{Contender, Hosted, Pinned, Plain};
use crate::output::{Report, Section, Table, Verdict};
use crate::simulated::{self, Simulated};
use crate::zones::sockets::{counted_zfree, open};

/// Blocks that are allocated, then freed, in a stretch: few enough to stay in any bucket.
const BLOCKS: usize = 4;

/// The most instructions on x86_64 that each hit may take, to allocate and to free.
const CEILINGS: [(&str, [f64; 2]); 16] = [
    ("heap, 360 bytes", [35., 36.]),
    ("heap, 5000 bytes", [45., 46.]),
    ("heap, 360 bytes, no size", [35., 46.]),
    ("heap, zone", [29., 31.]),
    ("pinned kernel, 360 bytes", [28., 29.]),
    ("pinned kernel, 5000 bytes", [37., 38.]),
    ("pinned kernel, 360 bytes, no size", [28., 39.]),
    ("pinned kernel, zone", [22., 24.]),
    ("pinned kernel with a word, 360 bytes", [25., 26.]),
    ("pinned kernel with a word, 5000 bytes", [35., 36.]),
    ("pinned kernel with a word, 360 bytes, no size", [25., 36.]),
    ("pinned kernel with a word, zone", [19., 21.]),
    ("hosted, 360 bytes", [22., 23.]),
    ("hosted, 5000 bytes", [32., 33.]),
    ("hosted, 360 bytes, no size", [22., 34.]),
    ("hosted, zone", [16., 18.]),
];

/// The two directions of a hit.
const DIRECTIONS: [&str; 2] = ["allocate", "free"];

/// The results of `instructions`.
#[derive(Serialize, Deserialize)]
pub struct Hits(pub Vec<Count>);

/// Counts every kind of hit.
pub fn run() -> Result<Hits> {
    count(["hits"]).map(Hits)
}

/// Makes the hits that are counted.
pub fn probe() -> Result<()> {
    Contender::Pinned.entry()?;
    Contender::Heap.entry()?;
    Simulated::boot(64 << 20)?;
    all_hits::<Plain>("heap", Plain::heap())?;
    all_hits::<Simulated>("pinned kernel", &simulated::HEAP)?;
    all_hits::<Pinned>("pinned kernel with a word", Pinned::heap())?;
    heap_hits::<Numa>(&Numa::boot()?);
    all_hits::<Hosted>("hosted", HostedHeap::new())?;
    heap_hits::<Bare<ClassTable<false>>>("bare");
    Ok(())
}

/// One of umalloc's heaps, which can free a block without its size.
trait Sizeless: Subject {
    /// [`HeapOn::free`](umalloc::HeapOn::free).
    ///
    /// # Safety
    /// As for that method.
    unsafe fn free(block: NonNull<u8>);
}

/// Makes a subject [`Sizeless`], by its `$heap`.
macro_rules! sizeless {
    ($($subject:ty: $heap:expr),*) => {$(
        impl Sizeless for $subject {
            #[inline(always)]
            unsafe fn free(block: NonNull<u8>) {
                // SAFETY: the caller gives up a live block of this heap.
                unsafe { $heap.free(block) }
            }
        }
    )*};
}

sizeless!(Pinned: Pinned::heap(), Simulated: simulated::HEAP, Hosted: HostedHeap::new(), Plain: Plain::heap());

/// [`Sizeless::free`], out of line, where callgrind counts it.
///
/// # Safety
/// As for that function.
#[inline(never)]
unsafe fn counted_free<S: Sizeless>(block: NonNull<u8>) {
    // SAFETY: the caller gives up a live block of this heap.
    unsafe { S::free(block) }
}

/// Makes every kind of hit on `S`, which is this `heap`.
fn all_hits<S: Sizeless>(name: &str, heap: impl HeapRef) -> Result<()> {
    heap_hits::<S>(name);
    let layout = Align::eight().layout(black_box(360));
    // SAFETY: the size is not zero.
    let allocate = || unsafe { Block::new::<S>(layout) };
    // SAFETY: `hits` passes each block from `allocate` once, and no block is null.
    let free = |block: Block| unsafe { counted_free::<S>(NonNull::new_unchecked(block.as_ptr())) };
    hits(&format!("{name}, 360 bytes, no size"), allocate, free);
    zone_hits(&format!("{name}, zone"), heap)
}

/// Makes hits on `S`, at a size whose class is read from a table and at one whose class is scanned for.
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
    record(row, DIRECTIONS[0], BLOCKS);
    blocks.into_iter().for_each(&free);
    record(row, DIRECTIONS[1], BLOCKS);
}

impl Report for Hits {
    fn sections(&self) -> Vec<Section> {
        let mut table = Table::new("hit", DIRECTIONS);
        for row in rows(&self.0) {
            table.row(&row[0].row, row.iter().map(|count| count.instructions));
        }
        let caption = "Instructions in one out-of-line call, `ret` included";
        vec![Section::table("instructions", caption, &table)]
    }

    fn verdicts(&self) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        for (row, ceilings) in CEILINGS {
            for (column, ceiling) in DIRECTIONS.into_iter().zip(ceilings) {
                let count = self
                    .0
                    .iter()
                    .find(|it| it.row == row && it.column == column);
                let what = format!("instructions to {column}: {row}");
                verdicts.push(Verdict::at_most(
                    what,
                    count.map(|it| it.instructions),
                    ceiling,
                ));
            }
        }
        verdicts.push(domains::verdict(&self.0));
        verdicts
    }
}
