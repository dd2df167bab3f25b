//! Threads that share counted, deferred and per-CPU values. They run under the sanitizers too.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use umalloc::hosted::HostedHeap;
use umalloc::{ArcZone, PerCpuZone, SmrCell, SmrZone, ZoneArc};

/// Runs `work` on four threads, each with its number.
fn on_four_threads(work: impl Fn(usize) + Sync) {
    let work = &work;
    thread::scope(|scope| (0..4).for_each(|number| drop(scope.spawn(move || work(number)))));
}

/// Checks that a zone's count of items in use comes to be `expected`.
///
/// It is exact only while nobody moves the zone's buckets. A thread that is ending does that, and
/// so do other tests when they reclaim the hosted heap.
fn assert_settles(used: impl Fn() -> usize, expected: usize) {
    let looks = (0..5000).inspect(|_| thread::sleep(Duration::from_millis(1)));
    assert!(
        looks.map(|_| used()).any(|used| used == expected),
        "{} in use",
        used()
    );
}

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
    // Two CPUs' lines for four threads, so that marks and queues are shared too.
    let zone = SmrZone::<_, _, 2>::new(HostedHeap::new(), "record");
    let cell = SmrCell::from(zone.alloc(Record([0; 4])).unwrap());
    on_four_threads(|number| {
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
    assert_settles(|| zone.stats().used, 1);
}

#[test]
fn one_holder_gets_a_shared_value_and_only_when_the_rest_are_done() {
    let zone = ArcZone::new(HostedHeap::new(), "shared");
    let values: Vec<_> = (0..2000)
        .map(|at| zone.alloc(Record([at; 4])).unwrap())
        .collect();
    let copies = [(); 4].map(|()| std::sync::Mutex::new(values.clone()));
    drop(values);
    let taken = AtomicUsize::new(0);
    on_four_threads(|number| {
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
    assert_settles(|| zone.stats().used, 0);
}

#[test]
fn per_cpu_handles_come_and_go_on_every_thread() {
    let zone = PerCpuZone::<AtomicBool, _>::new(HostedHeap::new(), "flag", 4);
    on_four_threads(|_| {
        for _ in 0..20 {
            let handles = [(); 100].map(|()| zone.alloc(|_| AtomicBool::new(false)).unwrap());
            for flag in handles.iter().flat_map(|handle| handle.iter()) {
                assert!(!flag.swap(true, Relaxed), "two handles share a value");
            }
        }
    });
    assert_settles(|| zone.stats().used, 0);
}
