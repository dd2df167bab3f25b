//! Sizes and alignments that work, and descriptions that are refused by name.

use umalloc::{Heap, NoHooks, TypedZone, Zone, ZoneConfig, ZoneError, ZoneFlags};

use crate::rig::{Ledger, Rig, heap_of, take};

on_every_heap!(odd_sizes_work, bad_descriptions_are_named);

fn odd_sizes_work<H: Rig>(heap: H) {
    let before = heap.facts().taken();
    for size in [0, 1, 3, 2049, 4095, 4097, 70_000] {
        for align in [1, 8, 64, 4096, 64 << 10] {
            for flags in [ZoneFlags::empty(), ZoneFlags::NEVER_FREE] {
                let config = ZoneConfig::new("odd", size).align(align).flags(flags);
                let zone = Zone::create(heap, config, NoHooks).unwrap();
                let mut items = take(&zone, 80);
                items.sort_by_key(|item| item.addr());
                (1..).zip(&items).for_each(|(n, item)| item.fill(size, n));
                for (n, item) in (1..).zip(&items) {
                    assert!(item.holds(size, n), "{config:?}");
                    assert_eq!(item.addr() % align, 0, "{config:?}");
                }
                assert!(items.is_sorted_by(|a, b| a.addr() + size.max(1) <= b.addr()));
                drop(items);
                zone.destroy().unwrap();
            }
        }
    }
    assert_eq!(heap.facts().taken(), before);
}

fn bad_descriptions_are_named<H: Rig>(heap: H) {
    let good = ZoneConfig::new("bad", 64);
    let unknown = ZoneFlags::from_bits_retain(1 << 30);
    let contrary = good.flags(ZoneFlags::NO_BUCKETS).max_cached(5);
    let huge = ZoneConfig::new("bad", isize::MAX as usize);
    for (config, error, word) in [
        (huge, ZoneError::SizeTooLarge, "size"),
        (good.align(0), ZoneError::AlignNotPowerOfTwo, "power of two"),
        (good.align(3), ZoneError::AlignNotPowerOfTwo, "power of two"),
        (good.align(1 << 17), ZoneError::AlignTooLarge, "64 KiB"),
        (good.flags(unknown), ZoneError::UnknownFlags, "flag"),
        (contrary, ZoneError::CachedWithoutBuckets, "NO_BUCKETS"),
    ] {
        assert_eq!(Zone::create(heap, config, NoHooks).err(), Some(error));
        assert_eq!(TypedZone::<u64, H>::create(heap, config).err(), Some(error));
        assert!(error.to_string().contains(word), "{error}");
    }
    let zeroed = Zone::create(heap, good.flags(ZoneFlags::ZERO_FIRST), Ledger::default());
    assert_eq!(zeroed.err(), Some(ZoneError::ZeroingRefused));
    assert_eq!(heap.facts().row("bad"), None);
}

#[test]
fn the_largest_sizes_fail_cleanly() {
    let heap: &Heap = heap_of(1 << 20);
    for flags in [ZoneFlags::empty(), ZoneFlags::NEVER_FREE] {
        let config = ZoneConfig::new("vast", usize::MAX / 4).flags(flags);
        let zone = Zone::create(heap, config, NoHooks).unwrap();
        let no_memory = Some(umalloc::AllocError::OutOfMemory);
        assert_eq!(crate::rig::refusal(&zone, crate::rig::PLAIN), no_memory);
        for count in [1, 3, usize::MAX] {
            assert_eq!(zone.reserve(count).err(), no_memory);
            assert_eq!(zone.prealloc(count).err(), no_memory);
        }
    }
}

#[test]
fn a_zone_works_once_its_heap_has_memory() {
    let heap = Heap::new();
    let made = Zone::create(&heap, ZoneConfig::new("early", 8), NoHooks);
    assert_eq!(made.err(), Some(ZoneError::OutOfMemory));
    let zone = TypedZone::new(&heap, "early");
    assert_eq!(zone.alloc(7).unwrap_err().into_value(), 7);
    heap.add_memory(vec![0_u8; 4096].leak()).unwrap();
    assert_eq!(*zone.alloc(7).unwrap(), 7);
}

#[test]
#[should_panic(expected = "not a power of two")]
fn a_const_constructor_names_the_fault() {
    let _ = Zone::new(&Heap::new(), ZoneConfig::new("bad", 8).align(24));
}
