//! Criterion benches of the hit path, the socket loop and the two experiments.
//!
//! They suit following one figure from change to change. To compare allocators, use
//! `umalloc-stress`, which pairs its measurements.

use std::alloc::GlobalAlloc;
use std::time::{Duration, Instant};

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, BenchmarkId, Criterion, Throughput};
use umalloc::Heap;
use umalloc::hosted::HostedHeap;
use umalloc_measure::bare::{Bare, PostIncrement, Reload};
use umalloc_measure::classes::{Alone, Classify, Shipped, Visitor, each_variant, inputs};
use umalloc_measure::peers::give_for_ever;
use umalloc_measure::subject::Subject;
use umalloc_measure::workload::{Pair, Sockets, Worker};

/// A group of benches that are timed by the wall clock.
type Group<'a> = BenchmarkGroup<'a, WallTime>;

/// `HostedHeap`.
struct Hosted;

impl Subject for Hosted {
    fn allocator() -> &'static (impl GlobalAlloc + Sync) {
        &const { HostedHeap::new() }
    }
}

/// Plain `Heap::new()`.
struct Plain;

/// The heap of [`Plain`].
static HEAP: Heap = Heap::new();

impl Subject for Plain {
    fn allocator() -> &'static (impl GlobalAlloc + Sync) {
        &HEAP
    }
}

/// Adds a bench whose iteration is one step of `worker`, and whose elements are its pairs.
fn bench(group: &mut Group<'_>, name: &str, input: impl ToString, worker: &mut dyn Worker) {
    group.throughput(Throughput::Elements(worker.pairs()));
    group.bench_function(BenchmarkId::new(name, input.to_string()), |bencher| {
        bencher.iter_custom(|steps| {
            let start = Instant::now();
            worker.run(steps);
            start.elapsed()
        });
    });
}

/// Allocates and frees one size.
fn hits<S: Subject>(group: &mut Group<'_>, name: &str) {
    for size in [64, 360, 5000] {
        bench(group, name, size, &mut Pair::<S>::new(&[size]));
    }
}

/// The socket loop at its four depths.
fn sockets<S: Subject>(group: &mut Group<'_>, name: &str) {
    for depth in [1, 10, 100, 1000] {
        bench(group, name, depth, &mut Sockets::<S>::new(depth));
    }
}

/// Adds each way to find a class, on each input.
struct Classes<'a>(Group<'a>);

impl Visitor for Classes<'_> {
    fn visit<C: Classify>(&mut self, name: &'static str) {
        for (input, sizes) in inputs() {
            bench(&mut self.0, name, input, &mut Alone::<C>::new(&sizes));
        }
    }
}

/// Runs the benches that the command line selects.
fn main() {
    give_for_ever(&HEAP, 64 << 20);
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(400))
        .nresamples(10_000)
        .configure_from_args();

    let mut group = criterion.benchmark_group("hit");
    hits::<Hosted>(&mut group, "hosted");
    hits::<Plain>(&mut group, "heap");
    group.finish();

    let mut group = criterion.benchmark_group("sockloop");
    sockets::<Hosted>(&mut group, "hosted");
    sockets::<Plain>(&mut group, "heap");
    group.finish();

    let mut group = criterion.benchmark_group("store");
    sockets::<Bare<Shipped, PostIncrement>>(&mut group, "post-increment");
    sockets::<Bare<Shipped, Reload>>(&mut group, "reload");
    group.finish();

    each_variant::<true>(&mut Classes(criterion.benchmark_group("class-powers")));
    each_variant::<false>(&mut Classes(criterion.benchmark_group("class-ours")));
    criterion.final_summary();
}
