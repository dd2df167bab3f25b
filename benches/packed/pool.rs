//! What a pool and the plain heap still hold after 90% of a million records are removed.

use fastrand::Rng;
use std::alloc::{GlobalAlloc, Layout};
use umalloc::packed::PackedPool;
use umalloc::{Heap, Reclaim};
use umalloc_support::paired::nanos;

/// The records at the peak.
const RECORDS: usize = 1_000_000;
/// The records' bytes.
const BYTES: [u8; 200] = [7; 200];

/// The records' lengths, and the numbers of those to remove.
struct Workload {
    /// Each record's length.
    lengths: Vec<usize>,
    /// Nine in ten of the records' numbers, at random.
    doomed: Vec<usize>,
    /// The bytes of the others.
    live: usize,
}

/// A heap, and how much of it was free to begin with.
struct Bench {
    /// The heap.
    heap: Heap,
    /// Its free bytes before the first record.
    idle: usize,
}

impl Bench {
    /// A heap of 160 MiB, all of it touched.
    fn new() -> Self {
        let heap = Heap::new();
        heap.add_memory(vec![1u8; 160 << 20].leak()).unwrap();
        let idle = heap.totals().free;
        Self { heap, idle }
    }

    /// Prints a row. The bytes held are the heap's account: all that is no longer free.
    fn row(&self, name: &str, handles: usize, work: &Workload) {
        let held = self.idle - self.heap.totals().free - handles;
        let (ratio, each) = (
            held as f64 / work.live as f64,
            handles as f64 / RECORDS as f64,
        );
        println!("| {name} | {ratio:.2} | {each:.2} |");
    }
}

/// Prints the table.
pub fn run() {
    let mut rng = Rng::with_seed(4);
    let lengths: Vec<usize> = (0..RECORDS).map(|_| rng.usize(16..=200)).collect();
    let mut doomed: Vec<usize> = (0..RECORDS).collect();
    rng.shuffle(&mut doomed);
    let live = doomed
        .drain(..RECORDS / 10)
        .map(|number| lengths[number])
        .sum();
    let work = Workload {
        lengths,
        doomed,
        live,
    };

    println!("\nA million records of 16 to 200 bytes, of which a random 90% are removed:\n");
    println!("| store | bytes held over live bytes | handle table, bytes a handle |");
    println!("|---|---|---|");
    let ([insert, remove], [alloc, free]) = (in_pool(&work), in_heap(&work));
    println!(
        "\nAn insert takes {insert:.0} ns and a removal {remove:.0}, \
         where the heap takes {alloc:.0} and {free:.0}."
    );
}

/// Runs the workload in a pool, and returns the times of an insert and a removal.
fn in_pool(work: &Workload) -> [f64; 2] {
    let bench = Bench::new();
    let mut pool = PackedPool::new(&bench.heap);
    let mut handles = Vec::with_capacity(RECORDS);
    let insert = nanos(RECORDS, || {
        handles.extend(
            work.lengths
                .iter()
                .map(|len| pool.insert(&BYTES[..*len]).unwrap()),
        );
    });
    let remove = nanos(work.doomed.len(), || {
        for &number in &work.doomed {
            pool.remove(handles[number]).unwrap();
        }
    });
    assert_eq!(pool.stats().live, work.live);
    bench.row("`PackedPool`", pool.stats().handle_table, work);
    pool.compact();
    bench.row(
        "`PackedPool` after `compact`",
        pool.stats().handle_table,
        work,
    );
    [insert, remove]
}

/// Runs the workload with a block of the heap for each record, and returns the same times.
fn in_heap(work: &Workload) -> [f64; 2] {
    let bench = Bench::new();
    let layout = |number: usize| Layout::array::<u8>(work.lengths[number]).unwrap();
    let mut blocks = Vec::with_capacity(RECORDS);
    let insert = nanos(RECORDS, || {
        // SAFETY: no size is zero, and each block has room for its record.
        blocks.extend((0..RECORDS).map(|number| unsafe {
            let block = bench.heap.alloc(layout(number));
            assert!(!block.is_null());
            block.copy_from_nonoverlapping(BYTES.as_ptr(), work.lengths[number]);
            block
        }));
    });
    let remove = nanos(work.doomed.len(), || {
        for &number in &work.doomed {
            // SAFETY: each block is freed once, with its layout.
            unsafe { bench.heap.dealloc(blocks[number], layout(number)) };
        }
    });
    bench.heap.reclaim(Reclaim::Drain);
    bench.row("`Heap` after a full reclaim", 0, work);
    [insert, remove]
}
