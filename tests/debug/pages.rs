//! Page-aligned blocks and items, whose entries are apart from them.

use std::alloc::{GlobalAlloc, Layout};
use std::iter;
use std::ptr::NonNull;

use umalloc::platform::FaultKind;
use umalloc::{AllocFlags, NoHooks, Reclaim, Zone, ZoneConfig, ZoneFlags, uma_zalloc};

use crate::support::fatal::{Heap, fault_of, heap, layout};
use crate::support::{PAGE, fill};

/// A zone of single pages.
const PAGES: ZoneConfig = ZoneConfig::new("page", PAGE).align(PAGE);

/// Every item that `zone` will give to requests with `flags`.
pub fn all(zone: &Zone<&Heap>, flags: AllocFlags) -> Vec<NonNull<u8>> {
    iter::from_fn(|| uma_zalloc(zone, flags).ok()).collect()
}

/// Without the feature, no heap holds more than its free bytes in blocks. So this bounds what the
/// feature adds, with entries, gaps and buckets all counted.
#[test]
fn the_feature_adds_at_most_a_tenth() {
    let pages = [1, 2, 3, 4, 8, 9, 16, 31, 32, 64].map(|pages| (pages * PAGE, PAGE));
    for (size, align) in pages
        .into_iter()
        .chain([(2 * PAGE, 2 * PAGE), (16 * PAGE, 16 * PAGE)])
    {
        for zoned in [false, true] {
            let heap = heap(24 << 20);
            let (empty, shape) = (heap.totals(), Layout::from_size_align(size, align).unwrap());
            let zone = Zone::new(heap, ZoneConfig::new("pages", size).align(align));
            let blocks = if zoned {
                all(&zone, AllocFlags::empty())
            } else {
                iter::from_fn(|| NonNull::new(unsafe { heap.alloc(shape) })).collect()
            };
            let added = empty.free as f64 / (blocks.len() * size) as f64 - 1.;
            println!(
                "{size} aligned to {align}, zoned {zoned}: {:.1}%",
                100. * added
            );
            assert!(added <= 0.1, "{shape:?}, zoned {zoned}: {added}");
            assert!(blocks.iter().all(|block| block.addr().get() % align == 0));
            assert_eq!(heap.live_items(..).count(), blocks.len());

            if zoned {
                unsafe { zone.free_bulk(&blocks) };
            } else {
                blocks.iter().for_each(|&block| unsafe { heap.free(block) });
            }
            drop(zone);
            heap.reclaim(Reclaim::DrainCpu);
            assert_eq!(heap.totals(), empty, "{shape:?}, zoned {zoned}");
        }
    }
}

#[test]
fn a_reserve_needs_no_memory_wherever_its_entries_are() {
    for config in [PAGES, ZoneConfig::new("framed", 1500)] {
        let heap = heap(400 << 10);
        let zone = Zone::new(heap, config);
        let sharer = zone.create_secondary(config, NoHooks).unwrap();
        zone.reserve(30).unwrap();
        all(&zone, AllocFlags::empty());
        for taker in [&zone, &sharer, &zone] {
            fill(heap, layout(1));
            assert!(uma_zalloc(taker, AllocFlags::empty()).is_err());
            let items = all(taker, AllocFlags::USE_RESERVE);
            assert_eq!(items.len(), 30, "{config:?}");
            unsafe { taker.free_bulk(&items) };
        }
        assert_eq!(heap.check(), Ok(()));
    }
}

#[test]
fn preallocated_pages_need_no_memory_even_once_they_have_been_cached() {
    for (bytes, count, is_cached) in [(400 << 10, 30, false), (4 << 20, 300, true)] {
        let heap = heap(bytes);
        let zone = Zone::new(heap, PAGES.flags(ZoneFlags::NEVER_FREE));
        zone.prealloc(count).unwrap();
        if is_cached {
            unsafe { zone.free_bulk(&all(&zone, AllocFlags::NO_GROW)) };
        }
        fill(heap, layout(1));
        assert_eq!(all(&zone, AllocFlags::NO_GROW).len(), count);
    }
}

#[test]
fn a_request_that_did_not_need_the_reserve_leaves_it_its_entries() {
    let heap = heap(1 << 20);
    let zone = Zone::new(heap, PAGES);
    zone.reserve(30).unwrap();
    for _ in 0..40 {
        uma_zalloc(&zone, AllocFlags::USE_RESERVE).unwrap();
    }
    fill(heap, layout(1));
    assert_eq!(all(&zone, AllocFlags::USE_RESERVE).len(), 30);
}

#[test]
fn spare_entries_go_back_with_their_items() {
    let heap = heap(4 << 20);
    let zone = Zone::new(heap, PAGES);
    unsafe { zone.free_bulk(&[uma_zalloc(&zone, AllocFlags::empty()).unwrap()]) };
    heap.reclaim(Reclaim::DrainCpu);
    let empty = heap.totals();
    for zone_alone in [false, true] {
        unsafe { zone.free_bulk(&all(&zone, AllocFlags::empty())) };
        if zone_alone {
            zone.reclaim(Reclaim::DrainCpu);
            // That leaves this CPU's table of buckets.
            heap.flush_this_cpu();
        } else {
            heap.reclaim(Reclaim::DrainCpu);
        }
        assert_eq!(heap.totals(), empty, "{zone_alone}");
    }
}

#[test]
fn spare_entries_go_back_with_the_last_zone_of_the_keg() {
    let heap = heap(1 << 20);
    let empty = heap.totals();
    let zone = Zone::new(heap, PAGES);
    let sharer = zone.create_secondary(PAGES, NoHooks).unwrap();
    zone.reserve(10).unwrap();
    drop(zone);
    sharer.reserve(20).unwrap();
    drop(sharer);
    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!(heap.totals(), empty);
}

#[test]
fn an_overrun_into_the_entries_is_corruption() {
    let heap = heap(1 << 20);
    let page = Layout::from_size_align(PAGE, PAGE).unwrap();
    let pages = [(); 100].map(|()| unsafe { heap.alloc(page) });
    // The first gap between two pages is where entries are.
    let mut sorted = pages;
    sorted.sort();
    let before_gap = sorted
        .windows(2)
        .find(|pair| pair[1].addr() - pair[0].addr() > PAGE);
    unsafe { before_gap.unwrap()[0].add(PAGE).write_bytes(0x41, 8) };
    let fault = fault_of(|| _ = heap.live_items(..).count());
    assert_eq!(fault.kind, FaultKind::Corruption);
}
