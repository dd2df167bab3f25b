//! A zone takes no more memory than it needs.

use umalloc::platform::{Platform, Portable};
use umalloc::{NoHooks, Zone, ZoneConfig};

use crate::rig::{PLAIN, Rig, heap_of, take, take_all};
use crate::support::pinned::{self, Tasks};
use crate::support::{PAGE, empty, fill, layout};

/// A heap in which nothing is scarce. Several must fit in a 32-bit address space.
pub const AMPLE: usize = if usize::BITS > 32 { 1 << 30 } else { 128 << 20 };

on_fixed_heaps!(
    super::AMPLE;
    ;
    without_debug:
    a_zone_with_few_items_holds_little,
    a_zone_with_a_small_limit_holds_what_the_limit_needs,
);

fn a_zone_with_few_items_holds_little<H: Rig>(heap: H) {
    for (count, size, items) in [(10_000, 100, 1), (300, 8, 1), (300, 1000, 1), (300, 64, 5)] {
        let before = heap.facts().taken();
        let create = |_| Zone::create(heap, ZoneConfig::new("sparse", size), NoHooks).unwrap();
        let zones = Vec::from_iter((0..count).map(create));
        let _held = Vec::from_iter(zones.iter().map(|zone| take(zone, items)));
        let each = (heap.facts().taken() - before) / count;
        assert!(each <= 2048, "{each} bytes for {items} of {size}");
    }
}

fn a_zone_with_a_small_limit_holds_what_the_limit_needs<H: Rig>(heap: H) {
    for (size, limit) in [
        (40, 100_usize),
        (8, 3),
        (256, 1),
        (100, 500),
        (1000, 10),
        (2048, 33),
        (5000, 4),
    ] {
        let zone = Zone::new(heap, ZoneConfig::new("limited", size).limit(limit));
        // Items are at worst 16 bytes apart, and a slab has a header and is whole pages.
        let need = (limit * size.next_multiple_of(16) / 16 * 17).next_multiple_of(PAGE);
        for cpu in 0..pinned::CPUS {
            pinned::migrate(cpu);
            let _items = take_all(&zone, PLAIN);
            let stats = zone.stats();
            assert!(stats.bytes <= need, "{stats:?}");
        }
    }
}

/// Checks that a zone fills a heap with as many aligned blocks as plain requests do.
fn aligned_items_fill_the_heap<P: Platform>() {
    for (len, size) in [
        (64 << 20, PAGE),
        (4 << 20, PAGE),
        (256 << 10, PAGE),
        (16 << 20, 2 * PAGE),
        (16 << 20, 4 * PAGE),
        (16 << 20, 16 * PAGE),
    ] {
        let heap = heap_of::<P>(len);
        let blocks = fill(heap, layout(size, size));
        empty(heap, layout(size, size), blocks.iter().copied());
        let zone = Zone::new(heap, ZoneConfig::new("pages", size).align(size));
        let items = take_all(&zone, PLAIN).len();
        // The zone's own record may cost one.
        assert!(items + 1 >= blocks.len(), "{items} of {}", blocks.len());
    }
}

#[test]
fn a_zone_of_pages_gets_as_many_as_plain_requests_do() {
    aligned_items_fill_the_heap::<Portable>();
    aligned_items_fill_the_heap::<Tasks>();
}
