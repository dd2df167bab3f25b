//! A reserve that has been used is restored, and a caller that may wait gets all of the limit.

use std::sync::atomic::{AtomicUsize, Ordering};

use umalloc::platform::Portable;
use umalloc::{AllocFlags, Zone, ZoneConfig};

use crate::reserve::exhaust;
use crate::rig::{Count, PLAIN, Rig, heap_of, on_all_cpus, take, take_all, try_take, with_hosted};
use crate::support::pinned::{self, Tasks};

/// Uses up a reserve of `reserved` items of `size`, and has `cpu` free `earlier` ones that were
/// allocated before it was set.
fn restore<H: Rig>(heap: H, size: usize, earlier: usize, reserved: usize, cpu: usize) {
    let zone = Zone::new(heap, ZoneConfig::new("reserved", size));
    let first = take(&zone, earlier);
    zone.reserve(reserved).unwrap();
    exhaust(heap);
    let _ordinary = take_all(&zone, PLAIN);
    let mut urgent = take_all(&zone, AllocFlags::USE_RESERVE);
    assert!(urgent.len() >= reserved);

    pinned::migrate(cpu);
    drop(first);
    pinned::migrate(0);
    // Ordinary requests, to the heap and to the zone, take all that they are allowed.
    exhaust(heap);
    let _ordinary = take_all(&zone, PLAIN);
    let again = take_all(&zone, AllocFlags::USE_RESERVE);
    let case = format!("{earlier} items of {size} freed, for a reserve of {reserved}");
    assert_eq!(again.len(), earlier.min(reserved), "{case}");

    urgent.extend(again);
    drop(urgent);
    exhaust(heap);
    let _ordinary = take_all(&zone, PLAIN);
    let last = take_all(&zone, AllocFlags::USE_RESERVE);
    assert_eq!(last.len(), reserved, "{case}");
    heap.facts().assert_consistent();
}

#[test]
fn items_from_before_the_reserve_restore_it() {
    for size in [8, 100, 300, 2000, 5000] {
        for (earlier, reserved) in [(8, 8), (1, 1), (3, 8), (40, 8), (50, 50)] {
            let cpu = earlier % 2;
            restore(heap_of::<Portable>(1 << 20), size, earlier, reserved, cpu);
            restore(heap_of::<Tasks>(1 << 20), size, earlier, reserved, cpu);
        }
    }
}

/// Has every CPU take and free items, with `WAIT`, never more than `limit` between them.
fn share_the_limit<H: Rig>(heap: H) {
    for limit in [100, 4, 33] {
        let config = ZoneConfig::new("shared", 72).limit(limit);
        let zone = Zone::new(heap, config);
        let permits = AtomicUsize::new(limit);
        on_all_cpus(&|cpu| {
            pinned::SLEEP.set(Some(std::thread::yield_now));
            let (mut rng, mut held) = (fastrand::Rng::with_seed(cpu as u64), Vec::new());
            for _ in 0..5000 {
                // Acquire and release: an item is freed before its permit is used again.
                let take = |left: usize| left.checked_sub(1);
                if rng.u8(..5) < 3
                    && (permits.fetch_update(Ordering::Acquire, Ordering::Relaxed, take)).is_ok()
                {
                    held.push(try_take(&zone, AllocFlags::WAIT).unwrap());
                } else if held.pop().is_some() {
                    permits.fetch_add(1, Ordering::Release);
                }
            }
            let count = held.len();
            drop(held);
            permits.fetch_add(count, Ordering::Release);
        });
        assert_eq!((zone.stats().failures, zone.stats().used), (0, 0));
    }
}

#[test]
fn callers_that_may_wait_are_never_refused_below_the_limit() {
    share_the_limit(heap_of::<Tasks>(16 << 20));
    with_hosted(share_the_limit);
}

#[test]
fn a_caller_that_may_wait_gets_what_idle_pinned_cpus_hold() {
    static SLEEPS: Count = Count::new();
    pinned::SLEEP.set(Some(|| {
        SLEEPS.bump();
        assert!(SLEEPS.get() < 100, "it waits for CPUs that are idle");
    }));
    for limit in [1, 8, 100, 1000] {
        let config = ZoneConfig::new("shared", 72).limit(limit);
        let zone = Zone::new(heap_of::<Tasks>(16 << 20), config);
        for cpu in 0..2 * pinned::CPUS {
            pinned::migrate(cpu);
            let items = (0..limit).map(|_| try_take(&zone, AllocFlags::WAIT).unwrap());
            drop(Vec::from_iter(items));
        }
        assert_eq!(zone.stats().failures, 0);
    }
}
