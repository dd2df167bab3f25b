//! Counted pointers, deferred reuse and per-CPU counters beside their peers.
//!
//! `cargo bench --features std --bench objects`

use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Arc, Barrier};
use std::thread;

use crossbeam_epoch::{Atomic, Owned};
use umalloc::hosted::HostedHeap;
use umalloc::{ArcZone, Counter, PerCpuZone, SmrCell, SmrZone};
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

/// A slice of calls to `step`, whose results are dropped.
fn repeat<R>(step: impl Fn() -> R + Sync) -> impl Fn(usize) + Sync {
    move |_| (0..SLICE).for_each(|_| drop(black_box(step())))
}

/// Prints the rows of the pointers.
fn pointers() {
    let (zone, value) = (ArcZone::new(HEAP, "task"), [1_u64; 8]);
    let (ours, theirs) = (zone.alloc(value).unwrap(), Arc::new(value));
    let (ours, theirs) = (repeat(|| ours.clone()), repeat(|| theirs.clone()));
    compare(
        "clone and drop",
        1,
        &[("`ZoneArc`", &ours), ("`Arc`", &theirs)],
    );

    let (ours, theirs) = (
        repeat(|| zone.alloc(value).unwrap()),
        repeat(|| Arc::new(value)),
    );
    compare(
        "make and drop",
        1,
        &[("`ZoneArc`", &ours), ("`Arc`", &theirs)],
    );
}

/// Prints the row of the counters.
fn counters() {
    let zone = PerCpuZone::new(HEAP, "counter", 32);
    let (counter, shared) = (Counter::new(&zone).unwrap(), AtomicUsize::new(0));
    let ours = repeat(|| counter.add(1));
    let theirs = repeat(|| _ = shared.fetch_add(1, Relaxed));
    compare("count", 2, &[("`Counter`", &ours), ("one atomic", &theirs)]);
    assert_eq!(counter.sum(), shared.load(Relaxed));
}

/// Entries in the table.
const ENTRIES: usize = 1024;
/// Operations for each replacement.
const READS: usize = 1000;

/// An entry.
type Route = [usize; 4];

/// A slice of operations on the `keys` of a thread.
fn mix(
    keys: &[Vec<u16>],
    read: impl Fn(usize) -> usize + Sync,
    write: impl Fn(usize, Route) + Sync,
) -> impl Fn(usize) + Sync {
    move |thread| {
        for keys in keys[thread].chunks(READS) {
            let mut keys = keys.iter().map(|&key| usize::from(key));
            let written = keys.next().unwrap();
            write(written, [written; 4]);
            assert!(keys.all(|key| black_box(read(key)) == key));
        }
    }
}

/// Prints the rows of a table that two threads read. Each lookup has a section of its own, and one
/// operation in a thousand replaces an entry instead.
fn lookups() {
    let mut rng = fastrand::Rng::with_seed(1);
    let keys: [Vec<_>; 2] =
        [(); 2].map(|()| (0..SLICE).map(|_| rng.u16(..ENTRIES as u16)).collect());
    let routes = || (0..ENTRIES).map(|key| [key; 4]);

    let zone = SmrZone::<Route, _>::new(HEAP, "route");
    let cells: Vec<_> = routes()
        .map(|route| SmrCell::from(zone.alloc(route).unwrap()))
        .collect();
    let ours = mix(
        &keys,
        |key| cells[key].load(&zone.enter()).unwrap()[0],
        |key, route| cells[key].replace(zone.alloc(route).unwrap()),
    );

    let atomics: Vec<_> = routes().map(Atomic::new).collect();
    let epochs = mix(
        &keys,
        // SAFETY: an entry is never null, and is destroyed only after every pin that saw it.
        |key| unsafe { atomics[key].load(Acquire, &crossbeam_epoch::pin()).deref()[0] },
        |key, route| {
            let guard = crossbeam_epoch::pin();
            // SAFETY: the swap unlinks the entry, and gives it to this thread alone.
            unsafe { guard.defer_destroy(atomics[key].swap(Owned::new(route), AcqRel, &guard)) }
        },
    );

    let table = spin::RwLock::new(routes().map(Box::new).collect::<Vec<_>>());
    let locked = mix(
        &keys,
        |key| table.read()[key][0],
        |key, route| {
            let route = Box::new(route);
            let old = std::mem::replace(&mut table.write()[key], route);
            drop(old);
        },
    );

    let peers = [
        ("`crossbeam-epoch`", &epochs as _),
        ("`spin::RwLock`", &locked as _),
    ];
    compare("lookup", 2, &[("`SmrCell`", &ours), peers[0], peers[1]]);
}

fn main() {
    println!("| work | threads | ours | ns | peer | ns | peer's time over ours |");
    println!("|---|---:|---|---:|---|---:|---:|");
    pointers();
    lookups();
    counters();
}
