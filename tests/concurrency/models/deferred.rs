//! Deferred reuse: readers against writers.

use std::sync::atomic::Ordering::Relaxed;

use umalloc::capi::{Argument, Library};
use umalloc::platform::Hinted;
use umalloc::{SmrCell, SmrZone};

use super::watched::Watched;
use super::{Heap, explore, race};

/// Races `read` with a writer that replaces the value and collects, on `CPUS` lines of marks.
fn against_a_writer<const CPUS: usize>(
    heap: &Heap<Hinted>,
    read: fn(&SmrZone<Watched, &Heap<Hinted>, CPUS>, &dyn Fn()),
) {
    let zone = SmrZone::<_, _, CPUS>::new(heap, "deferred");
    let cell = SmrCell::from(zone.alloc(Watched::new(1)).unwrap());
    let next = zone.alloc(Watched::new(2)).unwrap();
    let section = || {
        let guard = zone.enter();
        assert!([1, 3].contains(&cell.load(&guard).unwrap().get()));
    };
    let write = || {
        next.set(3);
        cell.replace(next);
        zone.collect();
    };
    race(heap, || read(&zone, &section), write);
    assert_eq!((zone.collect(), zone.stats().used), (0, 1));
}

#[test]
fn a_reader_against_a_writer() {
    explore::<Hinted>(2, |heap| {
        against_a_writer::<2>(heap, |_, section| section());
    });
}

#[test]
fn a_reader_that_finds_another_in_its_place() {
    explore::<Hinted>(2, |heap| {
        let zone = SmrZone::<_, _, 1>::new(heap, "deferred");
        let cell = SmrCell::from(zone.alloc(Watched::new(1)).unwrap());
        let first = zone.enter();
        let read = || cell.load(&zone.enter()).map(Watched::get);
        let write = || {
            cell.replace(None);
            drop(first);
            zone.collect();
        };
        race(heap, read, write);
        assert_eq!((zone.collect(), zone.stats().used), (0, 0));
    });
}

#[test]
fn a_reader_that_has_stepped_the_clock_itself() {
    explore::<Hinted>(2, |heap| {
        against_a_writer::<1>(heap, |zone, section| {
            zone.synchronize();
            section();
        });
    });
}

#[test]
fn two_writers_copy_and_change_a_value() {
    explore::<Hinted>(1, |heap| {
        let zone = SmrZone::<_, _, 2>::new(heap, "deferred");
        let cell = SmrCell::from(zone.alloc(Watched::new(1)).unwrap());
        let add_one = || {
            let mut next = Some(zone.alloc(Watched::new(1)).unwrap());
            let (zone, cell) = (&zone, &cell);
            move || {
                while let Some(new) = next.take() {
                    let guard = zone.enter();
                    let seen = cell.load(&guard).unwrap();
                    new.set(seen.get() + 1);
                    next = cell.replace_if(Some(seen), new).err().flatten();
                }
                zone.collect();
            }
        };
        race(heap, add_one(), add_one());
        assert_eq!(cell.load(&zone.enter()).unwrap().get(), 3);
    });
}

#[test]
fn a_reader_in_c_against_a_goal() {
    explore::<Hinted>(2, |heap| {
        // SAFETY: the heap outlives the context, which is live between its making and its end. The
        // reader leaves on the CPU that it entered on.
        unsafe {
            let heap = &*std::ptr::from_ref(heap);
            let complain = |line: std::fmt::Arguments| panic!("{line}");
            let library = Library { heap, complain };
            let handle = library.smr_create(c"model".as_ptr(), 0, 0).unwrap();
            let smr = Argument::from_c(handle).unwrap();
            let (value, linked) = (Watched::new(1), loom::sync::atomic::AtomicBool::new(true));
            let read = || {
                library.smr_enter(smr).unwrap();
                if linked.load(Relaxed) {
                    assert_eq!(value.get(), 1);
                }
                library.smr_exit(smr).unwrap();
            };
            let write = || {
                linked.store(false, Relaxed);
                if library.smr_poll(smr, library.smr_advance(smr).unwrap(), 0) == Ok(1) {
                    value.set(2);
                }
            };
            race(heap, read, write);
            library.smr_destroy(handle).unwrap();
        }
    });
}
