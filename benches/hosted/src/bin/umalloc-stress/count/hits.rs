//! `instructions`: what a hit costs.

use std::array;
use std::hint::black_box;
use std::ptr::NonNull;

use anyhow::Result;
use serde_json::json;
use umalloc::hosted::HostedHeap;
use umalloc::{HeapRef, NoHooks, Zone, ZoneConfig};
use umalloc_measure::bare::Bare;
use umalloc_measure::classes::Table as ClassTable;
use umalloc_measure::subject::{Align, Block, Subject};

use super::domains::{self, Numa};
use super::{count, discard, record, rows};
use crate::contender::{Contender, Hosted, Pinned, Plain};
use crate::output::{Report, Section, Table, Verdict};
use crate::simulated::{self, Simulated};
use crate::targets;
use crate::zones::sockets::{counted_zfree, open};

/// Blocks that are allocated, then freed, in a stretch: few enough to stay in any bucket.
const BLOCKS: usize = 4;

/// The two directions of a hit.
const DIRECTIONS: [&str; 2] = ["allocate", "free"];

/// Counts every kind of hit.
pub fn run() -> Result<Report> {
    let counts = count(["hits"])?;
    let cells = rows(&counts).filter_map(|row| {
        let (heap, request) = row[0].row.split_once(", ")?;
        let counts = Vec::from_iter(row.iter().map(|count| count.instructions.to_string()));
        Some((heap, request, counts.join(" / ")))
    });
    let caption = "Instructions to allocate / to free, in one out-of-line call, `ret` included";
    let section = Section::table(caption, &Table::of_cells("hit", cells)).at("hits");

    let mut verdicts = targets::DOMAINS.verdicts(|_, _| domains::added(&counts));
    for (row, ceilings) in targets::HITS {
        for (column, ceiling) in DIRECTIONS.into_iter().zip(ceilings) {
            let count = (counts.iter()).find(|it| it.row == row && it.column == column);
            let what = format!("instructions to {column}: {row}");
            let instructions = count.map(|it| it.instructions);
            verdicts.push(Verdict::at_most(what, instructions, ceiling));
        }
    }
    Ok(Report::new(json!(counts), vec![section]).judged(verdicts))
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
    heap_hits::<Bare<ClassTable<false>>>("a bucket with nothing behind it");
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
