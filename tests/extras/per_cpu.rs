//! `PerCpuZone`, `PerCpu` and `Counter`.

use std::collections::HashMap;
use std::ptr;

use umalloc::hosted::HostedHeap;
use umalloc::platform::{Guard, Portable};
use umalloc::{AllocError, Count, Counter, Heap, HeapRef, PerCpuZone, Reclaim, ZoneError};

use crate::support::pinned::{Tasks, migrate};
use crate::support::sim::{HintedSim, Sim, on_cpu};
use crate::support::{BOMB, Counted, MIB, Tally, dirty_heap_of, on_threads, panic_of};

#[test]
fn ten_thousand_counters_on_32_cpus_take_under_3_mb() {
    for bytes in [4 * MIB, 256 * MIB] {
        let heap = Heap::new();
        heap.add_memory(vec![0_u8; bytes].leak()).unwrap();
        let (zone, free) = (PerCpuZone::new(&heap, "counter", 32), heap.totals().free);
        let counters: Vec<_> = (0..10_000).map(|_| Counter::new(&zone).unwrap()).collect();
        let taken = free - heap.totals().free;
        println!("{taken} bytes of a heap of {bytes}");
        assert!((10_000 * 32 * size_of::<usize>()..3_000_000).contains(&taken));
        drop(counters);
        drop(zone);
        heap.reclaim(Reclaim::DrainCpu);
        assert_eq!(heap.totals().free, free);
    }
}

/// Churns handles of `make`'s values, and checks their contents and their cache lines.
fn churn<T: PartialEq>(make: fn(u8) -> T) {
    let heap = dirty_heap_of::<Portable>(8 * MIB);
    let mut rng = fastrand::Rng::with_seed(1);
    let (zone, mut live) = (PerCpuZone::<T, _>::new(heap, "churn", 5), Vec::new());
    for round in 0..6 {
        while live.len() < 300 {
            let tag = rng.u8(..200);
            live.push((tag, zone.alloc(|cpu| make(tag + cpu as u8)).unwrap()));
        }
        let mut lines = HashMap::new();
        for (tag, handle) in &live {
            for (cpu, value) in handle.iter().enumerate() {
                let start = ptr::from_ref(value);
                assert!(start.is_aligned() && *value == make(tag + cpu as u8));
                for line in start.addr() / 64..(start.addr() + size_of::<T>()).div_ceil(64) {
                    assert_eq!(*lines.entry(line).or_insert(cpu), cpu);
                }
            }
        }
        let chunks = zone.stats().used;
        rng.shuffle(&mut live);
        live.truncate(50 * round);
        // Holes are filled before a chunk is added.
        let again: Vec<_> = (live.len()..300).map(|_| zone.alloc(|_| make(0))).collect();
        assert_eq!(
            (zone.stats().used, again.iter().flatten().count()),
            (chunks, again.len())
        );
    }
    drop(live);
    assert_eq!(zone.stats().used, 0);
    heap.check().unwrap();
}

#[test]
fn no_two_cpus_share_a_line_at_any_size() {
    #[derive(PartialEq)]
    #[repr(align(128))]
    struct Aligned<T>(T);

    churn(|_| ());
    churn(|tag| tag);
    churn(|tag| [tag; 3]);
    churn(u64::from);
    churn(|tag| [tag; 72]);
    churn(|tag| [tag; 256]);
    churn(|tag| [tag; 257]);
    churn(|tag| [tag; 1500]);
    churn(Aligned);
    churn(|_| Aligned(()));
}

#[test]
fn local_is_the_value_of_the_callers_cpu_under_both_guards() {
    fn under<G: Guard>() {
        let zone = PerCpuZone::<usize, _>::new(dirty_heap_of::<Sim<G>>(MIB), "number", 3);
        let mut numbers = zone.alloc(|cpu| cpu).unwrap();
        numbers.iter_mut().for_each(|number| *number += 10);
        let local = [0, 1, 2, 3, 100].map(|cpu| on_cpu(Some(cpu), || *numbers.local()));
        assert_eq!(local, [10, 11, 12, 10, 11]);
        assert!((10..13).contains(on_cpu(None, || numbers.local())));
        assert_eq!((numbers.get(2), numbers.get(3)), (Some(&12), None));
        assert_eq!(format!("{numbers:?}"), "[10, 11, 12]");
    }

    under::<umalloc::platform::Hinted>();
    under::<umalloc::platform::Pinned>();
}

#[test]
fn a_counter_loses_nothing_among_tasks_that_move() {
    fn count(heap: impl HeapRef) {
        let zone = PerCpuZone::new(heap, "counter", 3);
        let counter = Counter::new(&zone).unwrap();
        on_threads(4, &|_| {
            for step in 0..20_000 {
                migrate(step / 7);
                counter.add(3);
                counter.sub(1);
            }
        });
        assert_eq!(counter.sum(), 4 * 20_000 * 2);
    }

    count(dirty_heap_of::<Tasks>(MIB));
    count(dirty_heap_of::<Portable>(MIB));
    count(HostedHeap::new());
}

#[test]
fn one_cpu_may_subtract_what_another_added() {
    let zone = PerCpuZone::new(dirty_heap_of::<HintedSim>(MIB), "gauge", 2);
    let gauge = Counter::new(&zone).unwrap();
    gauge.add(5);
    on_cpu(Some(1), || gauge.sub(2));
    assert!(gauge.iter().map(Count::get).eq([5, 2_usize.wrapping_neg()]));
    assert_eq!(gauge.sum(), 3);
}

#[test]
fn panics_drop_each_value_once_and_free_the_memory() {
    let drops = Tally::new();
    let zone = PerCpuZone::<Counted, _>::new(dirty_heap_of::<Portable>(MIB), "values", 4);
    panic_of(|| zone.alloc(|cpu| drops.of([0, 1][cpu])));
    assert_eq!((drops.get(), zone.stats().used), (2, 0));
    panic_of(|| drop(zone.alloc(|cpu| drops.of([0, BOMB, 2, 3][cpu]))));
    assert_eq!((drops.get(), zone.stats().used), (6, 0));
}

#[test]
fn refusals_name_the_cause() {
    let heap = dirty_heap_of::<Portable>(64 << 10);
    let create = |cpus| PerCpuZone::<Count, _>::create(heap, "bad", cpus);
    assert_eq!(create(0).unwrap_err(), ZoneError::NoCpus);
    assert_eq!(create(usize::MAX).unwrap_err(), ZoneError::SizeTooLarge);
    assert!(panic_of(|| PerCpuZone::<u8, _>::new(heap, "bad", 0)).contains("at least one CPU"));
    assert_eq!(
        Counter::new(&create(1000).unwrap()).unwrap_err(),
        AllocError::OutOfMemory
    );
}
