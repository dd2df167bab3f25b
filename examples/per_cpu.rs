//! Statistics and run queues that each CPU keeps for itself.
//!
//! Run with `cargo run --example per_cpu`.

mod cpus;

use std::error::Error;
use std::sync::Mutex;

use cpus::{CPUS, Cpus};
use umalloc::{Count, Counter, HeapOn, PerCpuZone, StaticMemory};

/// The memory of this small kernel.
static MEMORY: StaticMemory<{ 1 << 20 }> = StaticMemory::new();
/// Its heap.
static HEAP: HeapOn<Cpus> = HeapOn::with_memory(&MEMORY);

/// All counters. One CPU's parts of 64 of them lie side by side.
static COUNTERS: PerCpuZone<Count, &HeapOn<Cpus>> = PerCpuZone::new(&HEAP, "counter", CPUS);
/// Run queues. Other CPUs may look at one, so it has a lock, which is seldom contended.
static QUEUES: PerCpuZone<Mutex<Vec<usize>>, &HeapOn<Cpus>> = PerCpuZone::new(&HEAP, "runq", CPUS);

fn main() -> Result<(), Box<dyn Error>> {
    let packets_by_port: Result<Vec<_>, _> = (0..1000).map(|_| Counter::new(&COUNTERS)).collect();
    let (packets_by_port, runnable) = (packets_by_port?, QUEUES.alloc(|_| Mutex::default())?);

    cpus::on_each(|cpu| {
        for packet in 0..10_000 * (cpu + 1) {
            packets_by_port[packet % 1000].add(1);
        }
        runnable.local().lock().unwrap().extend(0..=cpu);
    });

    let web = &packets_by_port[80];
    println!("port 80 had {} packets, by CPU {web:?}", web.sum());
    assert!(web.iter().map(Count::get).eq([10, 20, 30, 40]));

    let lengths: Vec<_> = runnable
        .iter()
        .map(|queue| queue.lock().unwrap().len())
        .collect();
    println!("runnable tasks by CPU: {lengths:?}");
    assert_eq!(lengths, [1, 2, 3, 4]);

    println!(
        "1,000 counters on {CPUS} CPUs take {} bytes",
        COUNTERS.stats().bytes
    );
    Ok(())
}
