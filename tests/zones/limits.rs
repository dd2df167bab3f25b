//! The maximum of items, the maximum cached, the limit's action, and bulk requests.

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering};

use umalloc::platform::Portable;
use umalloc::{AllocError, Zone, ZoneConfig};

use crate::rig::{
    Ledger, PLAIN, Rig, beside_idle_cpu, heap_of, on_all_cpus, refusal, take, take_all, try_take,
};
use crate::support::pinned::{self, Tasks};

on_every_heap!(
    the_limit_is_exact,
    the_limit_holds_on_many_cpus,
    the_limit_can_change,
    a_lowered_limit_covers_other_cpus_caches,
    the_action_runs_at_the_limit_and_may_free,
    bulk_is_all_or_nothing;
    without_debug:
    the_maximum_cached_holds,
);

/// A zone of at most `items`.
fn limited<H: Rig>(heap: H, items: usize) -> Zone<H> {
    Zone::new(heap, ZoneConfig::new("limited", 72).limit(items))
}

fn the_limit_is_exact<H: Rig>(heap: H) {
    for limit in [0, 1, 2, 15, 16, 17, 100, 1001] {
        let zone = limited(heap, limit);
        for _ in 0..3 {
            let items = take_all(&zone, PLAIN);
            assert_eq!((items.len(), zone.stats().used), (limit, limit));
            assert_eq!(refusal(&zone, PLAIN), Some(AllocError::LimitReached));
        }
    }
}

fn the_limit_holds_on_many_cpus<H: Rig>(heap: H) {
    let (zone, live) = (limited(heap, 100), AtomicUsize::new(0));
    on_all_cpus(&|_| {
        for _ in 0..60 {
            let items = Vec::from_iter((0..70).filter_map(|_| try_take(&zone, PLAIN).ok()));
            // Relaxed: the zone orders a free before the request that it makes room for.
            assert!(live.fetch_add(items.len(), Ordering::Relaxed) + items.len() <= 100);
            std::thread::yield_now();
            live.fetch_sub(items.len(), Ordering::Relaxed);
        }
    });
    zone.reclaim(umalloc::Reclaim::DrainCpu);
    assert_eq!(take_all(&zone, PLAIN).len(), 100);
}

/// Checks that the items cached by an idle CPU are had before a request is refused.
fn takes_from_an_idle_cpu<H: Rig>(heap: H) {
    let zone = limited(heap, 200);
    beside_idle_cpu(
        || drop(take(&zone, 150)),
        || {
            assert!(zone.stats().cached > 0);
            assert_eq!(take_all(&zone, PLAIN).len(), 200);
        },
    );
}

/// Checks that CPUs whose needs add up to the limit are never refused.
fn never_refuses_below_the_limit<H: Rig>(heap: H) {
    let zone = limited(heap, 40 * pinned::CPUS);
    on_all_cpus(&|_| (0..200).for_each(|_| drop(take(&zone, 40))));
    assert_eq!(zone.stats().failures, 0);
}

#[test]
fn no_request_is_refused_while_caches_can_be_flushed() {
    takes_from_an_idle_cpu(heap_of::<Portable>(16 << 20));
    never_refuses_below_the_limit(heap_of::<Portable>(16 << 20));
}

#[test]
#[cfg(target_os = "linux")]
fn no_hosted_request_is_refused_while_caches_can_be_flushed() {
    use crate::rig::with_hosted;

    with_hosted(takes_from_an_idle_cpu);
    with_hosted(never_refuses_below_the_limit);
}

#[test]
fn a_pinned_cpu_gives_up_its_items_when_it_next_allocates() {
    let heap = heap_of::<Tasks>(16 << 20);
    let zone = limited(heap, 200);
    pinned::migrate(1);
    drop(take(&zone, 150));
    pinned::migrate(0);
    let first = take_all(&zone, PLAIN);
    assert!(first.len() >= 200 - 200 / 8, "one bucket is out of reach");
    pinned::migrate(1);
    assert!(heap.facts().serves(8));
    pinned::migrate(0);
    assert_eq!(first.len() + take_all(&zone, PLAIN).len(), 200);
}

fn the_limit_can_change<H: Rig>(heap: H) {
    let zone = limited(heap, 500);
    let mut items = take(&zone, 300);
    items.truncate(100);
    zone.set_limit(Some(50)).unwrap();
    assert_eq!(zone.stats().limit, Some(50));
    items.truncate(50);
    assert_eq!(refusal(&zone, PLAIN), Some(AllocError::LimitReached));
    items.truncate(45);
    assert_eq!(take_all(&zone, PLAIN).len(), 5);
    zone.set_limit(None).unwrap();
    drop(take(&zone, 1000));
    assert!(zone.stats().limit.is_none() && zone.stats().cached > 0);
}

fn a_lowered_limit_covers_other_cpus_caches<H: Rig>(heap: H) {
    for limit in [0, 3, 20, 40] {
        let zone = limited(heap, 10_000);
        on_all_cpus(&|_| (0..5).for_each(|_| drop(take(&zone, 200))));
        zone.set_limit(Some(limit)).unwrap();
        let mut items = Vec::new();
        for cpu in (0..pinned::CPUS).rev() {
            pinned::migrate(cpu);
            assert!(heap.facts().serves(8));
            items.extend(take_all(&zone, PLAIN));
        }
        assert_eq!(items.len(), limit);
    }
}

fn the_maximum_cached_holds<H: Rig>(heap: H) {
    for most in [0, 1, 8, 50, 300] {
        let zone = Zone::new(heap, ZoneConfig::new("lean", 72).max_cached(most));
        on_all_cpus(&|_| (0..4).for_each(|_| drop(take(&zone, 400))));
        for item in take(&zone, 500) {
            drop(item);
            assert!(zone.stats().cached <= most, "{:?}", zone.stats());
        }
        assert!(most < 300 || zone.stats().cached > 0);
        zone.reclaim(umalloc::Reclaim::DrainCpu);
        zone.set_max_cached(Some(0)).unwrap();
        drop(take(&zone, 50));
        assert_eq!(zone.stats().cached, 0);
    }
}

fn the_action_runs_at_the_limit_and_may_free<H: Rig>(heap: H) {
    thread_local! {
        /// The names that the action has heard.
        static HEARD: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) };
        /// What the action drops.
        static SPARE: RefCell<Option<Box<dyn Send>>> = const { RefCell::new(None) };
    }
    let config = ZoneConfig::new("acting", 72).limit(40).on_limit(|name| {
        assert!(pinned::holds_nothing());
        HEARD.with_borrow_mut(|heard| heard.push(name));
        SPARE.take();
    });
    let zone = Box::leak(Box::new(Zone::new(heap, config)));
    let mut items = take(zone, 40);
    assert!(HEARD.take().is_empty());
    assert_eq!(refusal(zone, PLAIN), Some(AllocError::LimitReached));
    assert_eq!(HEARD.take(), ["acting"]);
    SPARE.set(Some(Box::new(items.pop())));
    assert_eq!(refusal(zone, PLAIN), None);
    assert_eq!(HEARD.take(), ["acting"]);
}

fn bulk_is_all_or_nothing<H: Rig>(heap: H) {
    let (config, ledger) = (ZoneConfig::new("bulk", 72), Ledger::default());
    let zone = Zone::with_hooks(heap, config.limit(300), ledger.clone());
    let [mut first, mut second] = [[MaybeUninit::uninit(); 200]; 2];
    assert!(zone.alloc_bulk(&mut [], PLAIN).unwrap().is_empty());
    let items = zone.alloc_bulk(&mut first, PLAIN).unwrap();
    assert_eq!((items.len(), ledger.book().ctors), (200, 200));
    assert_eq!(
        zone.alloc_bulk(&mut second, PLAIN),
        Err(AllocError::LimitReached)
    );
    assert_eq!(zone.stats().used, 200);
    // SAFETY: the items are this zone's, and are not used again.
    unsafe { zone.free_bulk(items) };
    zone.destroy().unwrap();
    ledger.assert_closed();
}

#[test]
#[cfg_attr(feature = "debug", ignore = "items are framed and quarantined")]
fn a_new_limit_bounds_a_bucket_that_was_filled_before_it() {
    let heap = heap_of::<Tasks>(8 << 20);
    let zone = Zone::new(heap, ZoneConfig::new("limited", 64));
    let shared = std::sync::OnceLock::new();
    beside_idle_cpu(
        || {
            drop(take(&zone, 100));
            let limit = zone.stats().cached;
            zone.set_limit(Some(limit)).unwrap();
            drop(take(&zone, 1));
            shared.set(limit).unwrap();
        },
        || {
            let limit = *shared.wait();
            assert!(take_all(&zone, PLAIN).len() >= limit - limit / 8);
        },
    );
}
