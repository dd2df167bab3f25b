//! `check` passes on a sound heap, and names what a misuse has broken.

use std::alloc::GlobalAlloc;

use fastrand::Rng;
use umalloc::{AllocFlags, NoHooks, Reclaim, Zone, ZoneConfig, uma_zalloc, uma_zfree};

use crate::support::fatal::{Heap, heap, layout};
use crate::support::sim::move_to;
use crate::support::zones::{PLAIN, try_take};
use crate::support::{Arena, Shadow};

/// Asserts that `heap` fails its check with `words`, and returns the address that it names.
#[track_caller]
fn finding(heap: &Heap, words: &str) -> usize {
    let error = heap.check().expect_err("the damage went unnoticed");
    assert!(error.to_string().contains(words), "{error}");
    error.address
}

#[test]
fn a_heap_in_ordinary_use_is_consistent() {
    for bytes in [4 << 10, 100 << 10, 16 << 20] {
        let (arena, heap, mut rng) = (Arena::new(2 * bytes), Heap::new(), Rng::with_seed(1));
        assert_eq!(heap.check(), Ok(()));
        arena.give(&heap, 0..bytes).unwrap();
        let primary = Zone::create(&heap, ZoneConfig::new("primary", 72), NoHooks).unwrap();
        let secondary = primary.create_secondary(ZoneConfig::new("secondary", 40), NoHooks);
        let zones = [primary, secondary.unwrap()];
        let (mut blocks, mut items) = (Shadow::new(&heap), Vec::new());
        for step in 0..6000 {
            move_to(rng.usize(..3));
            match rng.u8(..8) {
                0 => items.extend(try_take(&zones[step % 2], PLAIN)),
                1 => drop(items.pop()),
                _ => blocks.step(&mut rng, 17),
            }
            match step {
                2000 => arena.extend(&heap, bytes..2 * bytes).unwrap(),
                4000 => heap.reclaim(Reclaim::DrainCpu),
                _ if step % 150 == 0 => assert_eq!(heap.check(), Ok(()), "{bytes}, step {step}"),
                _ => {}
            }
        }
    }
}

#[test]
fn a_keg_that_outlives_its_primary_zone_is_consistent() {
    let heap = heap(1 << 20);
    let primary = Zone::new(heap, ZoneConfig::new("primary", 72));
    let config = ZoneConfig::new("secondary", 72);
    let secondary = primary.create_secondary(config, NoHooks).unwrap();
    secondary.reserve(10).unwrap();
    drop(primary);
    assert_eq!(heap.check(), Ok(()));
}

#[test]
fn an_item_cached_twice_is_found_however_far_apart() {
    for (between, cpu) in [(0, 0), (0, 1), (700, 0), (700, 1)] {
        move_to(0);
        let heap = heap(16 << 20);
        let zone = Box::leak(Box::new(Zone::new(heap, ZoneConfig::new("twice", 64))));
        let items = [(); 1000].map(|()| uma_zalloc(zone, AllocFlags::empty()).unwrap());
        unsafe { zone.free_bulk(&items[..=between]) };
        assert_eq!(heap.check(), Ok(()));
        move_to(cpu);
        // A free that repeats the newest item would be reported at once.
        unsafe { uma_zfree(zone, items[999]) };
        unsafe { uma_zfree(zone, items[between]) };
        let found = finding(heap, "cached twice (zone twice");
        assert_eq!(found, items[between].addr().get());
    }
}

#[test]
fn a_stray_pointer_in_a_bucket_is_found() {
    let mut foreign = 0_u128;
    for case in 0..4 {
        let heap = heap(16 << 20);
        let [freed, live] = [(); 2].map(|()| unsafe { heap.alloc(layout(64)) });
        let others = [64, 128].map(|size| (unsafe { heap.alloc(layout(size)) }, size));
        unsafe { heap.dealloc(freed, layout(64)) };
        heap.reclaim(Reclaim::DrainCpu);
        // These make the buckets, without which a free would go past the cache.
        for (block, size) in others {
            unsafe { heap.dealloc(block, layout(size)) };
        }
        let strays = [
            (freed, 64),
            (live.wrapping_add(8), 64),
            (live, 128),
            ((&raw mut foreign).cast(), 64),
        ];
        let (stray, size) = strays[case];
        unsafe { heap.dealloc(stray, layout(size)) };
        assert_eq!(finding(heap, "not one that its keg has lent"), stray.addr());
    }
}

#[test]
fn a_write_to_a_free_range_is_found() {
    const LEN: usize = 64 << 10;
    for offset in [0, 2 * size_of::<usize>() - 1, 16, LEN - 1] {
        let words = if offset < 16 { "link" } else { "length" };
        let heap = heap(1 << 20);
        let [_, block, _] = [(); 3].map(|()| unsafe { heap.alloc(layout(LEN)) });
        unsafe { heap.dealloc(block, layout(LEN)) };
        assert_eq!(heap.check(), Ok(()));
        unsafe { *block.add(offset) ^= 0x40 };
        assert_eq!(finding(heap, words), block.addr());
    }
}

#[test]
fn a_write_to_a_slabs_header_is_found() {
    let heap = heap(16 << 20);
    let item = unsafe { heap.alloc(layout(64)) };
    let slab = item.map_addr(|address| address & !0x7fff).cast::<usize>();
    for word in 0..6 {
        let saved = unsafe { slab.add(word).replace(1) };
        finding(heap, "slab");
        unsafe { slab.add(word).write(saved) };
        assert_eq!(heap.check(), Ok(()));
    }
}

#[test]
fn an_overrun_of_buckets_and_tables_is_found() {
    let memory = vec![0_usize; 1 << 17].leak().as_mut_ptr_range();
    let heap = Heap::new();
    unsafe { heap.add_region(memory.start.cast(), size_of::<usize>() << 17) }.unwrap();
    let block = unsafe { heap.alloc(layout(64)) };
    unsafe { heap.dealloc(block, layout(64)) };
    // The bucket is where the block's address is kept, and a slot is where that place's end is.
    let words = (0..1 << 17).map(|index| memory.start.wrapping_add(index));
    let find = |value| words.clone().find(|&word| unsafe { *word } == value);
    let place = find(block.addr()).unwrap();
    let top = find(place.wrapping_add(1).addr()).unwrap();
    for (word, words) in [(place, "cached item"), (top, "a bucket")] {
        let saved = unsafe { word.replace(8) };
        finding(&heap, words);
        unsafe { word.write(saved) };
        assert_eq!(heap.check(), Ok(()));
    }
}
