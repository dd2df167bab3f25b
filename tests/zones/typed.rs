//! Typed zones and their boxes.

use std::collections::HashSet;
use std::marker::PhantomPinned;
use std::task::{Context, Poll, Waker};

use umalloc::{AllocError, Heap, Reclaim, StaticMemory, TypedZone, ZoneBox, ZoneConfig, ZoneError};

use crate::rig::{Rig, heap_of, on_all_cpus};
use crate::support::{BOMB, Counted, Tally, panic_of};

on_every_heap!(
    each_value_is_dropped_once,
    a_failure_hands_the_value_back,
    items_fit_the_type_whatever_the_config,
    zero_sized_values_work_and_are_counted,
    a_forgotten_pinned_value_outlasts_its_zone,
    boxes_cross_cpus,
);

#[test]
fn a_static_zone_takes_one_line() {
    static MEMORY: StaticMemory<{ 64 << 10 }> = StaticMemory::new();
    static HEAP: Heap = Heap::with_memory(&MEMORY);
    static WORDS: TypedZone<String, &Heap> = TypedZone::new(&HEAP, "word");

    let word: &'static mut String = ZoneBox::leak(WORDS.alloc("for".to_owned()).unwrap());
    word.push_str(" ever");
    assert!(HEAP.contains(word) && word == "for ever");
    assert_eq!((WORDS.stats().name, WORDS.stats().used), ("word", 1));
}

fn each_value_is_dropped_once<H: Rig>(heap: H) {
    let drops = Tally::new();
    let zone = TypedZone::create(heap, ZoneConfig::of::<Counted>("once")).unwrap();
    let new = || zone.alloc(drops.of(0)).unwrap();
    drop(new());
    assert_eq!((drops.get(), zone.stats().used), (1, 0));
    let value = ZoneBox::into_inner(new());
    assert_eq!((drops.get(), zone.stats().used), (1, 0));
    drop(value);
    let raw = ZoneBox::into_raw(new());
    let in_use = zone.destroy().unwrap_err();
    assert_eq!((drops.get(), in_use.live()), (2, 1));
    let zone = in_use.into_zone();
    // SAFETY: the pointer is from a box of this zone.
    drop(unsafe { ZoneBox::from_raw(raw, &zone) });
    assert_eq!(drops.get(), 3);
    zone.destroy().unwrap();
}

fn a_failure_hands_the_value_back<H: Rig>(heap: H) {
    let zone = TypedZone::with_config(heap, ZoneConfig::of::<String>("one").limit(1));
    let first = zone.alloc("first".to_owned()).unwrap();
    let rejected = zone.pin("second".to_owned()).unwrap_err();
    assert_eq!(rejected.error(), AllocError::LimitReached);
    assert_eq!(rejected.into_value(), "second");
    assert_eq!(ZoneBox::try_clone(&first), Err(AllocError::LimitReached));
    zone.set_limit(Some(2)).unwrap();
    assert_eq!(ZoneBox::try_clone(&first), Ok(first));
}

fn items_fit_the_type_whatever_the_config<H: Rig>(heap: H) {
    #[repr(align(512))]
    struct Wide([u8; 1000]);
    #[repr(align(131072))]
    struct TooWide;

    let zone = TypedZone::with_config(heap, ZoneConfig::new("wide", 1).align(1));
    let boxes = Vec::from_iter((0..100).map(|n| zone.alloc(Wide([n; 1000])).unwrap()));
    for (n, wide) in (0..).zip(&boxes) {
        assert_eq!(((&raw const **wide).addr() % 512, wide.0), (0, [n; 1000]));
    }
    let too_wide = TypedZone::<TooWide, H>::create(heap, ZoneConfig::new("wide", 0));
    assert_eq!(too_wide.err(), Some(ZoneError::AlignTooLarge));
}

fn zero_sized_values_work_and_are_counted<H: Rig>(heap: H) {
    let zone = TypedZone::with_config(heap, ZoneConfig::of::<[u128; 0]>("unit").limit(1000));
    let boxes = Vec::from_iter(std::iter::from_fn(|| zone.alloc([0_u128; 0]).ok()));
    assert!(boxes.iter().all(|unit| unit.as_ptr().is_aligned()));
    assert_eq!((boxes.len(), zone.stats().size), (1000, 0));
    drop(boxes);
    zone.destroy().unwrap();
}

fn a_forgotten_pinned_value_outlasts_its_zone<H: Rig>(heap: H) {
    let zone = TypedZone::new(heap, "pinned");
    let pinned = zone.pin(([7_u64; 8], PhantomPinned)).unwrap();
    let place = &raw const pinned.0;
    std::mem::forget(pinned);
    drop(zone.destroy().unwrap_err());
    heap.facts().reclaim(Reclaim::DrainCpu);
    let next = TypedZone::new(heap, "next");
    let _boxes = Vec::from_iter((0..5000).map(|_| next.alloc([0_u64; 8]).unwrap()));
    // SAFETY: a pinned value's memory stays valid until it is dropped.
    assert_eq!(unsafe { *place }, [7; 8]);
    assert_eq!(heap.facts().row("pinned").unwrap().used, 1);
}

fn boxes_cross_cpus<H: Rig>(heap: H) {
    let (drops, zone) = (Tally::new(), TypedZone::new(heap, "crossing"));
    let queue = std::sync::Mutex::new(std::collections::VecDeque::new());
    on_all_cpus(&|cpu| {
        for n in 0..2000 {
            let new = zone.alloc(([cpu + n; 5], drops.of(0))).unwrap();
            let mut queue = queue.lock().unwrap();
            queue.push_back((cpu + n, new));
            let old = (queue.len() > 300).then(|| queue.pop_front().unwrap());
            drop(queue);
            assert!(old.is_none_or(|(mark, old)| old.0 == [mark; 5]));
        }
    });
    drop(queue);
    assert_eq!((drops.get(), zone.stats().used), (8000, 0));
}

#[test]
fn a_panicking_drop_still_frees_the_item() {
    let drops = Tally::new();
    let zone: TypedZone<_, &Heap> = TypedZone::new(heap_of(1 << 20), "bomb");
    panic_of(|| drop(zone.alloc(drops.of(BOMB))));
    zone.destroy().unwrap();
}

#[test]
#[allow(clippy::mutable_key_type, reason = "a box hashes only its value")]
fn a_box_stands_in_for_its_value() {
    let heap: &Heap = heap_of(1 << 20);
    let numbers = TypedZone::new(heap, "number");
    let [one, mut two] = [1_u32, 1].map(|n| numbers.alloc(n).unwrap());
    *two.as_mut() += 1;
    assert!(one < two && one != two && one.cmp(&two).is_lt());
    assert_eq!(format!("{one} {two:03?}"), "1 002");
    assert_eq!(format!("{one:p}"), format!("{:p}", &*one));
    assert!(HashSet::from([one, two]).contains(&2));
    assert_eq!(
        size_of::<Option<ZoneBox<u32, &Heap>>>(),
        2 * size_of::<usize>()
    );

    let ranges = TypedZone::new(heap, "range");
    assert!(ranges.alloc(1..4).unwrap().rev().eq([3, 2, 1]));

    let futures = TypedZone::new(heap, "future");
    let mut future = futures.pin(async { 5 }).unwrap();
    let context = &mut Context::from_waker(Waker::noop());
    assert_eq!(future.as_mut().poll(context), Poll::Ready(5));
}
