//! `bounded`: the dearest single request with `NO_RECLAIM`, in heaps of many sizes and states.
//!
//! The first CPU makes all requests and the second all frees. So the first one's buckets hold less
//! than a batch, and a run of requests that is longer includes a refill.

use std::alloc::Layout;
use std::ptr::NonNull;

use anyhow::Result;
use fastrand::Rng;
use serde_json::json;
use statrs::statistics::Statistics;
use umalloc::platform::{Guard, Hinted, Pinned};
use umalloc::{AllocFlags, Reclaim, Zone, ZoneConfig, ZoneFlags, uma_zalloc, uma_zfree};
use umalloc_hosted_tests::sizes::spread;
use umalloc_measure::peers::OnRegion;
use umalloc_measure::play::become_cpu;

use super::{Count, count, record, table};
use crate::output::{Report, Section};
use crate::recorded::RecordedHeap;
use crate::targets;

/// The sizes of the heaps. Buckets are at their deepest in both of the last two.
const HEAPS: [(&str, usize); 4] = [
    ("128 KiB", 128 << 10),
    ("8 MiB", 8 << 20),
    ("320 MiB", 320 << 20),
    ("1 GiB", 1 << 30),
];

/// A run of requests that empties a bucket which was refilled with a batch.
const RUN: usize = 65;

/// The size and alignment of the blocks that are asked for, and how many in a row.
const BLOCKS: [(usize, usize, usize); 8] = [
    (8, 8, RUN),
    (360, 8, RUN),
    (2048, 8, RUN),
    (5000, 8, 17),
    (64, 4096, 4),
    (5000, 64 << 10, 4),
    (40_000, 8, 4),
    (3 << 20, 2 << 20, 2),
];

/// The items in the first zone's reserve.
const RESERVE: usize = 4;

/// The zones, and how many items are asked for in a row.
const ZONES: [(ZoneConfig, usize); 4] = [
    (ZoneConfig::new("reserved", 1000), RUN),
    (ZoneConfig::new("small", 24), RUN),
    (ZoneConfig::new("limited", 360).limit(40), 41),
    (
        ZoneConfig::new("kept", 5000).flags(ZoneFlags::NEVER_FREE),
        8,
    ),
];

/// The heap that is counted.
type Heap<G> = RecordedHeap<G, 2>;

/// What is asked for.
#[derive(Clone, Copy)]
enum Request {
    /// A block of the heap.
    Block(Layout),
    /// An item of the zone at this index.
    Item(usize),
}

/// A request that was served.
type Live = (Request, NonNull<u8>);

/// A heap and its zones.
struct Machine<'a, G: Guard> {
    /// The heap.
    heap: &'a Heap<G>,
    /// Its zones.
    zones: [Zone<&'a Heap<G>>; ZONES.len()],
    /// The name of its guard, and of its size.
    names: (&'a str, &'a str),
}

/// `try_alloc` out of line.
#[inline(never)]
fn counted_try_alloc<G: Guard>(heap: &Heap<G>, layout: Layout) -> Option<NonNull<u8>> {
    heap.try_alloc(layout, AllocFlags::NO_RECLAIM).ok()
}

/// [`uma_zalloc`] out of line.
#[inline(never)]
fn counted_try_zalloc<G: Guard>(zone: &Zone<&Heap<G>>) -> Option<NonNull<u8>> {
    uma_zalloc(zone, AllocFlags::NO_RECLAIM | AllocFlags::USE_RESERVE).ok()
}

/// A request for a block.
fn block(size: usize, align: usize) -> Request {
    Request::Block(Layout::from_size_align(size, align).expect("these layouts are valid"))
}

/// Each request that is counted, and how many of it in a row.
fn runs() -> Vec<(Request, usize)> {
    let blocks = BLOCKS.map(|(size, align, run)| (block(size, align), run));
    let items = (ZONES.iter().enumerate()).map(|(index, zone)| (Request::Item(index), zone.1));
    blocks.into_iter().chain(items).collect()
}

impl<G: Guard> Machine<'_, G> {
    /// Makes an ordinary request, which is not counted.
    fn ask(&self, request: Request) -> Option<Live> {
        let result = match request {
            Request::Block(layout) => self.heap.try_alloc(layout, AllocFlags::empty()),
            Request::Item(index) => uma_zalloc(&self.zones[index], AllocFlags::empty()),
        };
        Some((request, result.ok()?))
    }

    /// Frees what this machine has served, on the second CPU, which then keeps none of it.
    fn free(&self, live: impl IntoIterator<Item = Live>) {
        become_cpu(1);
        for (request, start) in live {
            // SAFETY: callers pass each result of a request once, with that request.
            unsafe {
                match request {
                    Request::Block(_) => self.heap.free(start),
                    Request::Item(index) => uma_zfree(&self.zones[index], start),
                }
            }
        }
        self.heap.flush_this_cpu();
        become_cpu(0);
    }

    /// Allocates about `bytes` more: half the time what will be counted, and otherwise any size.
    fn fill(&self, live: &mut Vec<Live>, bytes: usize, rng: &mut Rng) {
        let mut common = runs();
        common.retain(|&(_, run)| run == RUN);
        let goal = self.heap.totals().used + bytes;
        while self.heap.totals().used < goal {
            for _ in 0..(bytes >> 16).max(1) {
                let any = block(spread(rng, 8, 32 << 10) as usize, 8);
                live.extend(self.ask(common[rng.usize(..common.len())].0));
                live.extend(self.ask(any));
            }
        }
    }

    /// Gives the first CPU deep buckets, with ordinary requests that stay `live`.
    fn warm(&self, live: &mut Vec<Live>) {
        for (request, run) in runs().into_iter().filter(|&(_, run)| run == RUN) {
            let count = (self.heap.totals().total >> 16).min(4 * run);
            live.extend((0..count).map_while(|_| self.ask(request)));
        }
    }

    /// Counts each request of each run by itself.
    fn count(&self, state: &str) {
        let (guard, size) = self.names;
        for (request, run) in runs() {
            let mut served = Vec::new();
            for _ in 0..run {
                let (call, start) = match request {
                    Request::Block(layout) => ("try_alloc", counted_try_alloc(self.heap, layout)),
                    Request::Item(index) => ("uma_zalloc", counted_try_zalloc(&self.zones[index])),
                };
                record(&format!("{call}, {guard}, {state}"), size, 1);
                let Some(start) = start else { break };
                served.push((request, start));
            }
            self.free(served);
        }
    }
}

/// Takes a heap of `len` bytes through every state.
fn probe_heap<G: Guard>(names: (&str, &str), len: usize) -> Result<()> {
    let owner = OnRegion::<Heap<G>>::new(len);
    let (heap, rng, mut live) = (owner.heap(), &mut Rng::with_seed(0), Vec::new());
    let zones = ZONES.map(|(config, _)| Zone::new(heap, config));
    let machine = Machine { heap, zones, names };
    // This includes each zone's first use, which makes its record.
    machine.count("fresh");

    machine.zones[0].reserve(RESERVE)?;
    machine.fill(&mut live, len / 3, rng);
    machine.warm(&mut live);
    machine.count("busy");

    // With few holes, a batch comes from many slabs.
    for (state, part) in [("a few holes", 32), ("fragmented", 2)] {
        machine.warm(&mut live);
        rng.shuffle(&mut live);
        machine.free(live.split_off(live.len() - live.len() / part));
        heap.reclaim(Reclaim::Drain);
        machine.count(state);
    }

    for size in (3..=20).rev().map(|bits| 1 << bits) {
        live.extend(std::iter::from_fn(|| machine.ask(block(size, 8))));
    }
    live.extend(std::iter::from_fn(|| machine.ask(Request::Item(0))));
    machine.count("full");
    machine.free(live);
    Ok(heap.check()?)
}

/// Makes the requests that are counted.
pub fn probe() -> Result<()> {
    for (size, len) in HEAPS {
        probe_heap::<Hinted>(("hinted", size), len)?;
        probe_heap::<Pinned>(("pinned", size), len)?;
    }
    Ok(())
}

/// Counts every request, and keeps the dearest.
pub fn run() -> Result<Report> {
    let mut dearest: Vec<Count> = Vec::new();
    for count in count(["bounded"])? {
        let is_same = |old: &&mut Count| old.row == count.row && old.column == count.column;
        match dearest.iter_mut().find(is_same) {
            Some(old) => old.instructions = old.instructions.max(count.instructions),
            None => dearest.push(count),
        }
    }
    dearest.sort_by(|a, b| a.row.cmp(&b.row));

    let most = HEAPS.map(|(heap, _)| {
        let counts = dearest.iter().filter(|count| count.column == heap);
        (
            heap,
            Statistics::max(counts.map(|count| count.instructions)),
        )
    });
    let listed = most.map(|(heap, most)| format!("{most} in {heap}"));
    let summary = format!(
        "The most instructions, by the heap's size: {}.",
        listed.join(", ")
    );
    let caption = "Instructions in the dearest single request with `NO_RECLAIM`";
    let sections = vec![
        Section::table(caption, &table("call, guard, state / heap", &dearest)),
        Section::words(summary).at("bounded-summary"),
    ];
    let verdicts = targets::NO_RECLAIM.verdicts(|_, _| most.to_vec());
    Ok(Report::new(json!(dearest), sections).judged(verdicts))
}
