//! The life cycle of a raw zone's items.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{self, NonNull};

use umalloc::{
    AllocError, AllocFlags, Heap, HookError, Hooks, NoHooks, Reclaim, Zone, ZoneConfig, ZoneFlags,
    uma_zalloc_arg, uma_zfree_arg,
};

use crate::rig::{Ledger, PLAIN, Rig, heap_of, last_words, on_all_cpus, refusal, take};
use crate::support::pinned::{LOCKS_TAKEN, Tasks};

on_every_heap!(
    the_life_cycle_holds_on_many_cpus,
    ctor_and_dtor_get_the_argument,
    a_failing_init_fails_a_request_only_if_it_built_nothing,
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

/// Hooks that each use the heap and another zone, and reclaim.
#[derive(Clone)]
struct Greedy<H: Rig>(H, &'static Zone<H>, Ledger);

impl<H: Rig> Greedy<H> {
    /// Allocates, frees and reclaims.
    fn work(&self) {
        assert!(self.0.facts().serves(200) && self.0.facts().serves(100_000));
        drop(take(self.1, 2));
        self.0.facts().reclaim(Reclaim::Trim);
    }
}

// SAFETY (each call): the ledger has no needs.
#[allow(clippy::undocumented_unsafe_blocks, reason = "see above")]
impl<H: Rig> Hooks for Greedy<H> {
    unsafe fn init(&self, item: NonNull<u8>, flags: AllocFlags) -> Result<(), HookError> {
        self.work();
        unsafe { self.2.init(item, flags) }
    }

    unsafe fn fini(&self, item: NonNull<u8>) {
        self.work();
        unsafe { self.2.fini(item) }
    }

    unsafe fn ctor(&self, item: NonNull<u8>, arg: *mut ()) -> Result<(), HookError> {
        self.work();
        unsafe { self.2.ctor(item, arg) }
    }

    unsafe fn dtor(&self, item: NonNull<u8>, arg: *mut ()) {
        self.work();
        unsafe { self.2.dtor(item, arg) }
    }
}

fn hooks_may_allocate<H: Rig>(heap: H) {
    let other = Box::leak(Box::new(Zone::new(heap, ZoneConfig::new("other", 40))));
    let ledger = Ledger::default();
    let hooks = Greedy(heap, other, ledger.clone());
    let zone = Zone::with_hooks(heap, ZoneConfig::new("greedy", 2000), hooks);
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
    let before = LOCKS_TAKEN.get();
    (0..1000).for_each(|_| drop(take(&zone, 4)));
    assert_eq!(LOCKS_TAKEN.get(), before);
}

/// Hooks that panic: in `init` if true, else in `ctor`.
#[derive(Clone)]
struct Panicky(bool);

impl Hooks for Panicky {
    unsafe fn init(&self, _: NonNull<u8>, _: AllocFlags) -> Result<(), HookError> {
        assert!(!self.0, "init gives up");
        Ok(())
    }

    unsafe fn ctor(&self, _: NonNull<u8>, _: *mut ()) -> Result<(), HookError> {
        panic!("ctor gives up")
    }
}

#[test]
fn a_panic_in_ctor_leaks_only_its_item() {
    let heap: &Heap = heap_of(1 << 20);
    let zone = Zone::with_hooks(heap, ZoneConfig::new("panicky", 8), Panicky(false));
    catch_unwind(AssertUnwindSafe(|| refusal(&zone, PLAIN))).unwrap_err();
    assert_eq!(zone.destroy().unwrap_err().live(), 1);
    assert!(heap.facts().serves(8));
}

#[test]
fn a_panic_in_init_aborts() {
    let heap: &Heap = heap_of(1 << 20);
    let zone = Zone::with_hooks(heap, ZoneConfig::new("panicky", 8), Panicky(true));
    assert!(last_words(|| drop(take(&zone, 1))).contains("init gives up"));
}
