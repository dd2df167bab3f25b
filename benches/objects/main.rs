//! Counted pointers, deferred reuse and per-CPU counters beside their peers.
//!
//! `cargo bench --features std --bench objects`

mod counted;
mod lookups;

use std::sync::Barrier;
use std::thread;

use umalloc::hosted::HostedHeap;
use umalloc_support::paired::{Times, nanos};

/// The peers get their memory from the same heap as the zones do.
#[global_allocator]
static HEAP: HostedHeap = HostedHeap::new();

/// Operations of one thread in a slice.
const SLICE: usize = 400_000;
/// Slices for each rival.
const ROUNDS: usize = 41;

/// A name, and what each thread does in a slice.
type Rival<'a> = (&'a str, &'a (dyn Fn(usize) + Sync));

/// Times `rivals`, ours first, on that many `threads`, and prints a row for each peer.
fn compare(work: &str, threads: usize, rivals: &[Rival]) {
    let barrier = Barrier::new(threads);
    let time = |thread: usize| {
        Times::measure(rivals.len(), ROUNDS, |rival, _| {
            barrier.wait();
            nanos(SLICE, || {
                rivals[rival].1(thread);
                barrier.wait();
            })
        })
    };
    let times = thread::scope(|scope| {
        (1..threads).for_each(|thread| drop(scope.spawn(move || time(thread))));
        time(0)
    });
    for (peer, (name, _)) in rivals.iter().enumerate().skip(1) {
        let (ours, theirs, ratio) = (times.median(0), times.median(peer), times.ratio(peer, 0));
        let own = rivals[0].0;
        println!("| {work} | {threads} | {own} | {ours:.1} | {name} | {theirs:.1} | {ratio:.2} |");
    }
}

fn main() {
    println!("| work | threads | ours | ns | peer | ns | peer's time over ours |");
    println!("|---|---:|---|---:|---|---:|---:|");
    counted::pointers();
    lookups::run();
    counted::counters();
}
