//! Handlers that use counted, deferred and per-CPU values, after every instruction of code that
//! does the same.

use std::cell::{Cell, RefCell};
use std::hint::black_box;

use umalloc::platform::{Guard, Pinned};
use umalloc::source::NoSource;
use umalloc::{ArcZone, Counter, HeapOn, PerCpuZone, SmrCell, SmrZone, ZoneArc};

use crate::support::stepper::{Stepped, at_every_point, storm};

/// A heap for one CPU.
fn heap<G: Guard>() -> HeapOn<Stepped<G>, NoSource, 1> {
    let heap = HeapOn::new();
    heap.add_memory(vec![0_u8; 8 << 20].leak()).unwrap();
    heap
}

/// A number that is zeroed when it is dropped.
struct Live(usize);

impl Drop for Live {
    fn drop(&mut self) {
        // SAFETY: the place is valid. Volatile, so that the dead store stays.
        unsafe { (&raw mut self.0).write_volatile(0) };
    }
}

/// A reader that also writes, under a handler that reads, writes and collects.
fn deferred<G: Guard>() {
    let heap = heap::<G>();
    let zone = SmrZone::<_, _, 1>::new(&heap, "deferred");
    let (cell, next) = (SmrCell::from(zone.alloc(Live(1)).unwrap()), Cell::new(2));
    let read_and_write = || {
        let guard = zone.enter();
        let seen = cell.load(&guard).unwrap();
        let number = seen.0;
        cell.replace(zone.alloc(Live(next.replace(next.get() + 1))).unwrap());
        assert!(number != 0 && black_box(seen).0 == number);
        drop(guard);
        zone.collect();
    };
    let verify = |()| assert_eq!((zone.collect(), zone.stats().used), (0, 1));
    read_and_write();
    assert!(at_every_point(read_and_write, &read_and_write, verify) > 10);
}

for_each_guard!(deferred);

#[test]
fn get_mut_neither_blocks_a_handler_nor_misses_one_that_hides() {
    let heap = heap::<Pinned>();
    let zone = ArcZone::new(&heap, "counted");
    // The rival changes between strong and weak at every instruction, starting at any.
    for (period, delay) in (1..40).flat_map(|period| (0..3).map(move |delay| (period, delay))) {
        let mut own = zone.alloc(1).unwrap();
        let (rival, tick) = (RefCell::new(Ok(own.clone())), Cell::new(delay * period / 3));
        // A handler that never stopped changing the word would starve any retry.
        let handler = || {
            let now = tick.replace(tick.get() + 1);
            if now < 2000 && now % period == 0 {
                _ = rival.replace_with(|rival| match rival {
                    Ok(strong) => Err(ZoneArc::downgrade(strong)),
                    Err(weak) => Ok(weak.upgrade().unwrap()),
                });
            }
        };
        assert!(storm(|| assert!(ZoneArc::get_mut(&mut own).is_none()), &handler) > 3);
        drop(rival);
        assert!(ZoneArc::get_mut(&mut own).is_some());
    }
}

#[test]
fn a_counter_loses_no_handlers_addition() {
    let heap = heap::<Pinned>();
    let zone = PerCpuZone::new(&heap, "counter", 1);
    let counter = Counter::new(&zone).unwrap();
    let work = || {
        let other = Counter::new(&zone).unwrap();
        other.add(5);
        counter.add(other.sum() / 5);
    };
    let interrupts = storm(work, &work);
    assert_eq!((counter.sum(), zone.stats().used), (interrupts + 1, 1));
}
