//! Threads that share counted, deferred and per-CPU values.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use umalloc::hosted::HostedHeap;
use umalloc::{ArcZone, PerCpuZone, SmrCell, SmrZone, ZoneArc};

use super::take_the_hosted_heap;
use crate::support::on_threads;

/// Plain words that agree, until they are dropped.
struct Record([usize; 4]);

impl Drop for Record {
    fn drop(&mut self) {
        // SAFETY: the place is valid. Volatile, so that the dead store stays.
        unsafe { (&raw mut self.0).write_volatile([1, 2, 3, 4]) };
    }
}

#[test]
fn readers_see_whole_values_and_writers_lose_no_change() {
    const CHANGES: usize = 5000;
    let _turn = take_the_hosted_heap();
    // Two CPUs' lines for four threads, so that marks and queues are shared too.
    let zone = SmrZone::<_, _, 2>::new(HostedHeap::new(), "record");
    let cell = SmrCell::from(zone.alloc(Record([0; 4])).unwrap());
    on_threads(4, &|number| {
        let mut changes = 0;
        loop {
            let guard = zone.enter();
            let seen = cell.load(&guard).unwrap();
            let count = seen.0[0];
            if number < 2 && changes < CHANGES {
                let next = zone.alloc(Record([count + 1; 4])).unwrap();
                changes += usize::from(cell.replace_if(Some(seen), next).is_ok());
            } else {
                thread::yield_now();
                zone.collect();
            }
            assert_eq!(std::hint::black_box(seen).0, [count; 4]);
            if count == 2 * CHANGES {
                break;
            }
        }
    });
    assert_eq!(zone.collect(), 0);
    assert_eq!(zone.stats().used, 1);
}

#[test]
fn one_holder_gets_a_shared_value_and_only_when_the_rest_are_done() {
    let _turn = take_the_hosted_heap();
    let zone = ArcZone::new(HostedHeap::new(), "shared");
    let values = Vec::from_iter((0..2000).map(|at| zone.alloc(Record([at; 4])).unwrap()));
    let copies = [(); 4].map(|()| std::sync::Mutex::new(values.clone()));
    drop(values);
    let taken = AtomicUsize::new(0);
    on_threads(4, &|number| {
        for (at, mut value) in copies[number].lock().unwrap().drain(..).enumerate() {
            assert_eq!(value.0, [at; 4]);
            if let Some(sole) = ZoneArc::get_mut(&mut value) {
                sole.0 = [0; 4];
            }
            let weak = ZoneArc::downgrade(&value);
            taken.fetch_add(ZoneArc::into_inner(value).is_some().into(), Relaxed);
            if let Some(again) = weak.upgrade() {
                assert_eq!(again.0, [at; 4]);
                taken.fetch_add(ZoneArc::into_inner(again).is_some().into(), Relaxed);
            }
        }
    });
    assert_eq!(taken.into_inner(), 2000);
    assert_eq!(zone.stats().used, 0);
}

#[test]
fn per_cpu_handles_come_and_go_on_every_thread() {
    let _turn = take_the_hosted_heap();
    let zone = PerCpuZone::<AtomicBool, _>::new(HostedHeap::new(), "flag", 4);
    on_threads(4, &|_| {
        for _ in 0..20 {
            let handles = [(); 100].map(|()| zone.alloc(|_| AtomicBool::new(false)).unwrap());
            for flag in handles.iter().flat_map(|handle| handle.iter()) {
                assert!(!flag.swap(true, Relaxed), "two handles share a value");
            }
        }
    });
    assert_eq!(zone.stats().used, 0);
}
