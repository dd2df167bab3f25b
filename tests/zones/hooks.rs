//! The life cycle of a raw zone's items.

use std::ptr;

use umalloc::{
    AllocError, Heap, NoHooks, Reclaim, Zone, ZoneConfig, ZoneFlags, uma_zalloc_arg, uma_zfree_arg,
};

use crate::rig::{
    Call, Ledger, PLAIN, Rig, heap_of, last_words, on_all_cpus, pinned, refusal, take, take_all,
};
use crate::support::panic_of;
use crate::support::pinned::Tasks;
use crate::support::sim::cost;

on_every_heap!(
    the_life_cycle_holds_on_many_cpus,
    ctor_and_dtor_get_the_argument,
    a_failing_init_fails_a_request_only_if_it_built_nothing,
    a_request_succeeds_if_one_init_does,
    init_never_runs_beyond_the_limit,
    hooks_may_allocate;
    without_debug:
    init_and_fini_run_once_and_ctor_and_dtor_each_time,
    a_failing_ctor_keeps_the_item,
);

/// A zone of 200-byte items with `flags`, and its ledger.
fn watched<H: Rig>(heap: H, flags: ZoneFlags) -> (Zone<H, Ledger>, Ledger) {
    let (config, ledger) = (ZoneConfig::new("watched", 200), Ledger::default());
    let zone = Zone::create(heap, config.flags(flags), ledger.clone());
    (zone.unwrap(), ledger)
}

fn init_and_fini_run_once_and_ctor_and_dtor_each_time<H: Rig>(heap: H) {
    let (zone, ledger) = watched(heap, ZoneFlags::empty());
    drop(take(&zone, 5));
    let inits = ledger.book().inits;
    (0..100).for_each(|_| drop(take(&zone, 5)));
    let book = ledger.book();
    assert_eq!((book.inits, book.finis), (inits, 0));
    assert_eq!((book.ctors, book.dtors), (505, 505));
    drop(book);
    zone.reclaim(Reclaim::DrainCpu);
    ledger.assert_closed();
}

fn the_life_cycle_holds_on_many_cpus<H: Rig>(heap: H) {
    let (zone, ledger) = watched(heap, ZoneFlags::empty());
    let passed_on = std::sync::Mutex::new(Vec::new());
    on_all_cpus(&|cpu| {
        for round in 0..40 {
            let items = take(&zone, 10 + 7 * round);
            let others = std::mem::replace(&mut *passed_on.lock().unwrap(), items);
            drop(others);
            if round % 4 == cpu {
                heap.facts().reclaim(Reclaim::DrainCpu);
            }
        }
    });
    drop(passed_on);
    zone.destroy().unwrap();
    ledger.assert_closed();
    assert_eq!(ledger.book().ctors, 4 * (400 + 7 * 780));
}

fn ctor_and_dtor_get_the_argument<H: Rig>(heap: H) {
    let (zone, ledger) = watched(heap, ZoneFlags::empty());
    // SAFETY: the ledger never follows an argument, and the item is freed once.
    unsafe {
        let item = uma_zalloc_arg(&zone, ptr::without_provenance_mut(11), PLAIN).unwrap();
        assert_eq!(ledger.book().latest, (item.addr().get(), 11));
        uma_zfree_arg(&zone, item, ptr::without_provenance_mut(22));
        assert_eq!(ledger.book().latest, (item.addr().get(), 22));
    }
    drop(take(&zone, 1));
    assert_eq!(ledger.book().latest.1, 0);
}

fn a_failing_init_fails_a_request_only_if_it_built_nothing<H: Rig>(heap: H) {
    for flags in [ZoneFlags::empty(), ZoneFlags::NEVER_FREE] {
        let (zone, ledger) = watched(heap, flags);
        ledger.book().init_fails_at = Some(3);
        assert_eq!(zone.prealloc(10), Err(AllocError::InitFailed));
        assert_eq!(ledger.book().finis, 3);
        ledger.assert_closed();
        assert_eq!(refusal(&zone, PLAIN), Some(AllocError::InitFailed));
        let stats = zone.stats();
        assert_eq!((stats.used, stats.bytes, stats.failures), (0, 0, 1));
        ledger.book().init_fails_at = Some(6);
        let _items = take(&zone, 3);
        assert_eq!(refusal(&zone, PLAIN), Some(AllocError::InitFailed));
        assert_eq!(ledger.book().finis, 3);
        ledger.book().init_fails_at = None;
        assert_eq!(refusal(&zone, PLAIN), None);
    }
}

fn a_request_succeeds_if_one_init_does<H: Rig>(heap: H) {
    for (size, allowance) in [
        (8, 1),
        (72, 2),
        (72, 17),
        (1000, 100),
        (5000, 3),
        (64, 1001),
    ] {
        let ledger = Ledger::default();
        ledger.book().init_fails_at = Some(allowance);
        let zone = Zone::with_hooks(heap, ZoneConfig::new("built", size), ledger.clone());
        let items = take_all(&zone, PLAIN);
        assert_eq!(items.len(), allowance, "items of {size}");
        assert_eq!(refusal(&zone, PLAIN), Some(AllocError::InitFailed));
        drop(items);
        zone.destroy().unwrap();
        ledger.assert_closed();
    }
}

fn init_never_runs_beyond_the_limit<H: Rig>(heap: H) {
    for (size, limit) in [(8, 1), (40, 100), (72, 17), (1000, 5), (64, 1001)] {
        let (config, ledger) = (ZoneConfig::new("built", size), Ledger::default());
        let zone = Zone::with_hooks(heap, config.limit(limit), ledger.clone());
        for cpu in 0..2 * pinned::CPUS {
            pinned::migrate(cpu);
            drop(take(&zone, 1));
            let _items = take_all(&zone, PLAIN);
            let built = ledger.book().items.len();
            assert!(built <= limit, "{built} items of {size}, not {limit}");
            zone.reclaim(Reclaim::DrainCpu);
        }
    }
}

fn a_failing_ctor_keeps_the_item<H: Rig>(heap: H) {
    let (zone, ledger) = watched(heap, ZoneFlags::empty());
    ledger.book().ctor_fails = true;
    assert_eq!(refusal(&zone, PLAIN), Some(AllocError::CtorFailed));
    assert_eq!((zone.stats().used, zone.stats().failures), (0, 1));
    let mut book = ledger.book();
    assert_eq!((book.dtors, book.finis), (0, 0));
    let kept = book.latest.0;
    book.ctor_fails = false;
    drop(book);
    assert!(take(&zone, 100).iter().any(|item| item.addr() == kept));
}

fn hooks_may_allocate<H: Rig>(heap: H) {
    let other = &*Box::leak(Box::new(Zone::new(heap, ZoneConfig::new("other", 40))));
    let ledger = Ledger::after(move |_| {
        assert!(heap.facts().serves(200) && heap.facts().serves(100_000));
        drop(take(other, 2));
        heap.facts().reclaim(Reclaim::Trim);
        Ok(())
    });
    let zone = Zone::with_hooks(heap, ZoneConfig::new("greedy", 2000), ledger.clone());
    drop(take(&zone, 40));
    heap.facts().reclaim(Reclaim::DrainCpu);
    ledger.assert_closed();
    assert_eq!((ledger.book().ctors, other.stats().used), (40, 0));
}

#[test]
#[cfg_attr(feature = "debug", ignore = "items are framed and quarantined")]
fn a_zone_without_hooks_stores_none_and_hits_without_locks() {
    assert_eq!(size_of::<NoHooks>(), 0);
    let zone = Zone::new(heap_of::<Tasks>(16 << 20), ZoneConfig::new("bare", 64));
    drop(take(&zone, 4));
    let hits = || (0..1000).for_each(|_| drop(take(&zone, 4)));
    assert_eq!(cost(hits).locks, 0);
}

/// A zone of `heap` whose hook for `doomed` calls panics.
fn panicky(heap: &Heap, doomed: Call) -> Zone<&Heap, Ledger> {
    let hooks = Ledger::after(move |call| {
        assert!(call != doomed, "the hook gives up");
        Ok(())
    });
    Zone::with_hooks(heap, ZoneConfig::new("panicky", 8), hooks)
}

#[test]
fn a_panic_in_ctor_leaks_only_its_item() {
    let heap: &Heap = heap_of(1 << 20);
    let zone = panicky(heap, Call::Ctor);
    panic_of(|| refusal(&zone, PLAIN));
    assert_eq!(zone.destroy().unwrap_err().live(), 1);
    assert!(heap.facts().serves(8));
}

#[test]
fn a_panic_in_init_aborts() {
    let zone = panicky(heap_of(1 << 20), Call::Init);
    assert!(last_words(|| drop(take(&zone, 1))).contains("the hook gives up"));
}
