//! `ArcZone`, `ZoneArc` and `ZoneWeak`.

use std::fmt::Debug;
use std::marker::PhantomPinned;
use std::sync::{Arc, Weak};
use std::thread;

use umalloc::platform::Portable;
use umalloc::{
    AllocError, AllocFlags, ArcZone, Heap, ZoneArc, ZoneConfig, ZoneError, ZoneWeak, in_place,
    init, unsize,
};

use crate::support::{BOMB, Counted, MIB, Tally, dirty_heap_of, panic_of};

/// The heap of these tests.
type H = &'static Heap;

/// A zone in a heap of its own.
fn zone<T>() -> ArcZone<T, H> {
    ArcZone::new(dirty_heap_of::<Portable>(4 * MIB), "counted")
}

#[test]
fn a_pointer_is_one_word_and_an_item_three_more_than_its_value() {
    let word = size_of::<usize>();
    assert_eq!(size_of::<Option<ZoneArc<[u64; 9], H>>>(), word);
    assert_eq!(size_of::<Option<ZoneWeak<[u64; 9], H>>>(), word);
    assert_eq!(size_of::<ZoneArc<dyn Debug, H>>(), 2 * word);
    assert_eq!(zone::<[usize; 9]>().stats().size, 12 * word);
}

#[test]
fn random_programs_do_what_they_do_with_arc() {
    for seed in 0..50 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let drops = [Tally::new(), Tally::new()];
        let zone = zone();
        let mut strong: Vec<(ZoneArc<Counted, H>, Arc<Counted>)> = Vec::new();
        let mut weak: Vec<(ZoneWeak<Counted, H>, Weak<Counted>)> = Vec::new();
        let number = |value: Counted| value.0;
        for step in 0..1000 {
            if strong.is_empty() || rng.u8(..8) == 0 {
                strong.push((
                    zone.alloc(drops[0].of(step)).unwrap(),
                    drops[1].of(step).into(),
                ));
            }
            let (mut ours, mut theirs) = strong.swap_remove(rng.usize(..strong.len()));
            assert_eq!(ours.0, theirs.0);
            assert_eq!(ZoneArc::strong_count(&ours), Arc::strong_count(&theirs));
            assert_eq!(ZoneArc::weak_count(&ours), Arc::weak_count(&theirs));
            assert_eq!(
                ZoneArc::get_mut(&mut ours).map(|value| value.0 += 1),
                Arc::get_mut(&mut theirs).map(|value| value.0 += 1),
            );
            match rng.u8(..7) {
                0 | 1 => strong.extend([(ours.clone(), theirs.clone()), (ours, theirs)]),
                2 => {
                    weak.push((ZoneArc::downgrade(&ours), Arc::downgrade(&theirs)));
                    strong.push((ours, theirs));
                }
                3 => assert_eq!(
                    ZoneArc::into_inner(ours).map(number),
                    Arc::into_inner(theirs).map(number)
                ),
                4 => match (ZoneArc::try_unwrap(ours), Arc::try_unwrap(theirs)) {
                    (Err(ours), Err(theirs)) => strong.push((ours, theirs)),
                    (ours, theirs) => assert_eq!(ours.unwrap().0, theirs.unwrap().0),
                },
                _ => drop((ours, theirs)),
            }
            if !weak.is_empty() && rng.u8(..4) == 0 {
                let (ours, theirs) = weak.swap_remove(rng.usize(..weak.len()));
                assert_eq!(ours.strong_count(), theirs.strong_count());
                let upgraded = (ours.upgrade(), theirs.upgrade());
                assert_eq!(upgraded.0.is_some(), upgraded.1.is_some());
                strong.extend(upgraded.0.zip(upgraded.1));
                if rng.bool() {
                    weak.push((ours.clone(), theirs.clone()));
                }
            }
            assert_eq!(drops[0].get(), drops[1].get());
        }
        drop((strong, weak));
        assert_eq!(drops[0].get(), drops[1].get());
        zone.destroy().unwrap();
    }
}

#[test]
fn a_weak_pointer_keeps_the_item_but_not_the_value() {
    let drops = Tally::new();
    let zone = zone();
    let weak = ZoneArc::downgrade(&zone.alloc(drops.of(1)).unwrap());
    assert_eq!((drops.get(), zone.stats().used), (1, 1));
    assert!(weak.upgrade().is_none() && weak.ptr_eq(&weak.clone()));
    assert!(!weak.ptr_eq(&ZoneWeak::new()));
    drop(weak);
    assert_eq!((drops.get(), zone.stats().used), (1, 0));
}

#[test]
fn a_cyclic_value_finds_itself_and_is_still_freed() {
    struct Task<'z>(ZoneWeak<'z, Task<'z>, H>);

    let zone = zone();
    let task: ZoneArc<Task, H> = zone
        .alloc_cyclic(|me| Task(me.clone()), AllocFlags::empty())
        .unwrap();
    assert!(ZoneArc::ptr_eq(&task.0.upgrade().unwrap(), &task));
    drop(task);
    assert_eq!(zone.stats().used, 0);
}

#[test]
fn a_panic_while_building_leaves_weak_pointers_that_never_upgrade() {
    let (zone, mut escaped) = (zone::<String>(), None);
    let make = |me: &_| -> String {
        assert!(escaped.insert(ZoneWeak::clone(me)).upgrade().is_none());
        panic!("no value")
    };
    assert_eq!(
        panic_of(|| zone.alloc_cyclic(make, AllocFlags::empty())),
        "no value"
    );
    assert!(escaped.take().unwrap().upgrade().is_none());
    assert_eq!(zone.stats().used, 0);
}

#[test]
fn a_drop_that_panics_still_frees_the_item() {
    let drops = Tally::new();
    let zone = zone();
    panic_of(|| drop(zone.alloc(drops.of(BOMB))));
    assert_eq!((drops.get(), zone.stats().used), (1, 0));
}

#[test]
fn a_value_larger_than_the_stack_is_built_in_place() {
    struct Task {
        id: u8,
        stack: [u8; MIB],
    }

    let zone = zone::<Task>();
    let build = || {
        let task = in_place!(Task {
            id: 7,
            stack: init::array(|at| at as u8)
        });
        let task = zone.alloc_in_place(task, AllocFlags::empty()).unwrap();
        assert_eq!((task.id, task.stack[MIB - 1]), (7, 0xff));
    };
    let small = thread::Builder::new().stack_size(128 << 10);
    thread::scope(|scope| drop(small.spawn_scoped(scope, build).unwrap()));
}

#[test]
fn raw_pointers_come_back_at_every_alignment() {
    #[derive(Clone, Copy, Debug, PartialEq)]
    #[repr(align(256))]
    struct Aligned(u8);

    fn round_trip<T: Copy + Debug + PartialEq + 'static>(value: T) {
        let zone = zone();
        let strong = zone.alloc(value).unwrap();
        let weak = ZoneArc::downgrade(&strong).into_raw();
        let raw = ZoneArc::into_raw(strong);
        assert!(raw.is_aligned() && raw == weak);
        // SAFETY: each is taken back once, while the zone stays where it is.
        let (strong, weak, nothing) = unsafe {
            let nothing = ZoneWeak::<T, H>::from_raw(ZoneWeak::<T, H>::new().into_raw());
            let weak = ZoneWeak::<T, H>::from_raw(weak);
            (ZoneArc::<dyn Debug, H>::from_raw(raw), weak, nothing)
        };
        assert_eq!(format!("{strong:?}"), format!("{value:?}"));
        assert_eq!(*weak.upgrade().unwrap(), value);
        assert!(nothing.clone().upgrade().is_none() && nothing.strong_count() == 0);
        drop((strong, weak));
        assert_eq!(zone.stats().used, 0);
    }

    round_trip(());
    round_trip(1_u8);
    round_trip(2_u128);
    round_trip(Aligned(3));
}

#[test]
fn trait_objects_of_several_zones_share_a_list_and_go_home() {
    let drops = Tally::new();
    let (counted, arrays) = (zone(), zone());
    let first = counted.alloc(drops.of(5)).unwrap();
    let slice = unsize!(arrays.alloc([1_u8, 2]).unwrap() => [u8]);
    let list = [
        unsize!(first.clone() => dyn Debug + Sync),
        unsize!(arrays.alloc([3, 4]).unwrap() => dyn Debug + Sync),
    ];
    assert_eq!(
        (&*slice, format!("{:?}", list[1])),
        (&[1, 2][..], "[3, 4]".into())
    );
    assert_eq!(ZoneArc::strong_count(&first), 2);
    let weak = ZoneArc::downgrade(&list[0]);
    drop((first, slice));
    assert!(weak.upgrade().is_some() && drops.get() == 0);
    drop(list);
    assert!(weak.upgrade().is_none() && drops.get() == 1);
    drop(weak);
    assert_eq!((counted.stats().used, arrays.stats().used), (0, 0));
}

#[test]
fn the_clones_of_a_pinned_pointer_are_pinned() {
    let zone = zone();
    let pinned = zone.pin((2, PhantomPinned)).unwrap();
    assert!(pinned.0 == 2 && std::ptr::eq(&*pinned, &*pinned.clone()));
}

#[test]
fn refusals_name_the_cause_and_lose_nothing() {
    let heap = dirty_heap_of::<Portable>(MIB);
    let config = ZoneConfig::of::<String>("one").limit(1);
    let bad = ArcZone::<String, _>::create(heap, config.align(24));
    assert_eq!(bad.unwrap_err(), ZoneError::AlignNotPowerOfTwo);

    let zone = ArcZone::create(heap, config).unwrap();
    std::mem::forget(zone.alloc("first".to_owned()));
    let rejected = zone.alloc("second".to_owned()).unwrap_err();
    assert_eq!(rejected.error(), AllocError::LimitReached);
    assert_eq!(rejected.into_value(), "second");
    assert_eq!(zone.destroy().unwrap_err().live(), 1);
}
