//! Counted pointers: strong against weak ones.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use umalloc::platform::Hinted;
use umalloc::{AllocFlags, ArcZone, SmrCell, SmrZone, ZoneArc, ZoneWeak};

use super::watched::Watched;
use super::{explore, race};

#[test]
fn the_last_strong_pointer_against_an_upgrade() {
    explore::<Hinted>(2, |heap| {
        let (zone, taken) = (ArcZone::new(heap, "counted"), AtomicUsize::new(0));
        let strong = zone.alloc(Watched::new(1)).unwrap();
        let weak = ZoneArc::downgrade(&strong);
        let finish = |strong: ZoneArc<Watched, _>| {
            strong.get();
            taken.fetch_add(ZoneArc::into_inner(strong).is_some().into(), Relaxed);
        };
        race(heap, || finish(strong), move || weak.upgrade().map(finish));
        assert_eq!((taken.into_inner(), zone.stats().used), (1, 0));
    });
}

#[test]
fn get_mut_against_a_rival_that_turns_weak_and_back() {
    explore::<Hinted>(2, |heap| {
        let zone = ArcZone::new(heap, "counted");
        let mut own = zone.alloc(Watched::new(1)).unwrap();
        let rival = own.clone();
        let hide = || {
            let weak = ZoneArc::downgrade(&rival);
            drop(rival);
            let again = weak.upgrade().unwrap();
            drop(weak);
            assert_eq!(again.get(), 1);
        };
        let write = || ZoneArc::get_mut(&mut own).map(|sole| sole.set(2));
        race(heap, write, hide);
        assert!(ZoneArc::get_mut(&mut own).is_some());
    });
}

#[test]
fn try_unwrap_against_a_last_reader() {
    explore::<Hinted>(2, |heap| {
        let zone = ArcZone::new(heap, "counted");
        let own = zone.alloc(Watched::new(1)).unwrap();
        let rival = own.clone();
        let unwrap = || ZoneArc::try_unwrap(own).map(drop);
        drop(race(heap, unwrap, move || rival.get()));
        assert_eq!(zone.stats().used, 0);
    });
}

#[test]
fn an_item_is_reused_only_after_its_values_drop() {
    explore::<Hinted>(2, |heap| {
        let zone = ArcZone::new(heap, "counted");
        let strong = super::on_second_cpu(|| zone.alloc(Watched::new(1)).unwrap());
        let (weak, reuse) = (ZoneArc::downgrade(&strong), strong.reuser());
        let address = weak.as_ptr().addr();
        let free_and_allocate = || {
            drop(weak);
            let next = zone.alloc(Watched::new(2)).unwrap();
            if ZoneArc::as_ptr(&next).addr() == address {
                reuse();
            }
        };
        race(heap, || drop(strong), free_and_allocate);
        assert_eq!(zone.stats().used, 0);
    });
}

#[test]
fn an_upgrade_against_the_building_of_its_value() {
    explore::<Hinted>(2, |heap| {
        let zone = ArcZone::new(heap, "counted");
        let shelves = SmrZone::<ZoneWeak<u64, _>, _, 2>::new(heap, "shelf");
        let shelf = SmrCell::new(&shelves);
        let mut place = shelves.alloc(ZoneWeak::new()).unwrap();
        drop(zone.alloc(1));
        let build = || {
            let shelve = |me| {
                *place = me;
                shelf.replace(place);
                2
            };
            zone.alloc_cyclic(|me| shelve(me.clone()), AllocFlags::empty())
        };
        let upgrade = || shelf.load(&shelves.enter())?.upgrade().map(|value| *value);
        let (_built, seen) = race(heap, build, upgrade);
        assert!(seen.is_none_or(|value| value == 2));
    });
}
