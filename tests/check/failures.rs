//! Failure at every point: each scenario runs with the first, second, ... call of a source or a
//! hook failing. The heap stays consistent, and everything comes back.

use std::collections::HashSet;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use umalloc::{
    AllocError, AllocFlags, HeapOn, HookError, Hooks, ItemStore, Zone, ZoneConfig, uma_zalloc,
};

use crate::support::sim::HintedSim;
use crate::support::zones::Ledger;
use crate::support::{Block, Lender, assert_all_comes_back, layout};

/// The heap under test.
type Heap = HeapOn<HintedSim, Lender>;

/// Runs `scenario` with no call failing, then with each one failing alone, then with all failing
/// from each one on. It returns the calls that it made, and the requests that failed.
fn at_every_call(scenario: impl Fn(Range<usize>) -> (usize, usize)) {
    let (calls, failures) = scenario(0..0);
    assert!(calls >= 3, "only {calls} calls");
    assert_eq!(failures, 0);
    for call in 0..calls {
        scenario(call..call + 1);
        let (_, failures) = scenario(call..usize::MAX);
        assert!(failures > 0 || call > 0, "nothing noticed the failures");
    }
}

/// Runs `scenario`, which returns its failed requests, on a heap whose source fails at every call.
fn at_every_growth(scenario: impl Fn(&Heap) -> usize) {
    at_every_call(|failing| {
        let heap = Heap::with_source(Lender::new(usize::MAX));
        heap.source().fail(failing);
        let failures = scenario(&heap);
        let calls = heap.source().calls();
        assert_all_comes_back(&heap);
        assert_eq!(heap.source().lent(), 0);
        heap.source().fail(0..0);
        assert_eq!(scenario(&heap), 0, "the heap did not recover");
        assert_all_comes_back(&heap);
        (calls, failures)
    });
}

/// Allocates, resizes and frees blocks of every route.
fn use_blocks(heap: &Heap) -> usize {
    let (mut random, mut blocks, mut failures) = (fastrand::Rng::with_seed(7), Vec::new(), 0);
    for round in 0..120_usize {
        let size = random.usize(1..16 << (round % 14));
        let bits = if round % 5 == 0 { random.u8(..15) } else { 3 };
        let block = Block::marked(heap, layout(size, 1 << bits), round as u8);
        failures += usize::from(block.is_none());
        blocks.extend(block);
        if round % 3 == 0 && !blocks.is_empty() {
            let mut block = blocks.swap_remove(random.usize(..blocks.len()));
            failures += usize::from(!block.resize(heap, size * 2));
            blocks.push(block);
        }
    }
    heap.check().unwrap();
    blocks.into_iter().for_each(|block| block.free(heap));
    failures
}

/// The calls that may fail.
#[derive(Clone, Copy, PartialEq)]
enum Call {
    Init,
    Ctor,
    Import,
}

/// Hooks and a store that check the order of their calls, and fail when told to.
#[derive(Clone, Default)]
struct Witness {
    ledger: Ledger,
    /// The kind of call that is counted, and those that fail.
    plan: Option<(Call, Range<usize>)>,
    /// Calls of that kind so far.
    calls: Arc<AtomicUsize>,
    /// Items that the store has out.
    imported: Arc<Mutex<HashSet<usize>>>,
}

impl Witness {
    /// Counts a call of `kind`, and says whether it fails.
    fn call(&self, kind: Call) -> Result<(), HookError> {
        match self.plan.as_ref().filter(|plan| plan.0 == kind) {
            Some((_, failing)) if failing.contains(&self.calls.fetch_add(1, Relaxed)) => {
                Err(HookError)
            }
            _ => Ok(()),
        }
    }

    /// Checks that every call was undone and every clone dropped. Returns the counted calls.
    fn finish(self) -> usize {
        self.ledger.assert_closed();
        assert!(self.imported.lock().unwrap().is_empty());
        let calls = Arc::into_inner(self.calls).expect("a zone outlives its end");
        calls.into_inner()
    }
}

impl Hooks for Witness {
    unsafe fn init(&self, item: NonNull<u8>, flags: AllocFlags) -> Result<(), HookError> {
        self.call(Call::Init)?;
        // SAFETY: the contract is the same.
        unsafe { self.ledger.init(item, flags) }
    }

    unsafe fn fini(&self, item: NonNull<u8>) {
        // SAFETY: the contract is the same.
        unsafe { self.ledger.fini(item) }
    }

    unsafe fn ctor(&self, item: NonNull<u8>, arg: *mut ()) -> Result<(), HookError> {
        self.call(Call::Ctor)?;
        // SAFETY: the contract is the same.
        unsafe { self.ledger.ctor(item, arg) }
    }

    unsafe fn dtor(&self, item: NonNull<u8>, arg: *mut ()) {
        // SAFETY: the contract is the same.
        unsafe { self.ledger.dtor(item, arg) }
    }
}

// SAFETY: the items are numbers, each out once at a time, which the hooks never follow.
unsafe impl ItemStore for Witness {
    fn import(&self, places: &mut [MaybeUninit<NonNull<u8>>], _: AllocFlags) -> usize {
        if self.call(Call::Import).is_err() {
            return 0;
        }
        let imported = &mut self.imported.lock().unwrap();
        let mut numbers = (1..).filter(|&number| imported.insert(number));
        for (place, number) in places.iter_mut().zip(&mut numbers) {
            place.write(NonNull::new(std::ptr::without_provenance_mut(number)).unwrap());
        }
        places.len()
    }

    unsafe fn release(&self, items: &[NonNull<u8>]) {
        let imported = &mut self.imported.lock().unwrap();
        assert!(items.iter().all(|item| imported.remove(&item.addr().get())));
    }
}

/// Takes `count` items from `zone` one by one, and as many in bulk, and frees them. Returns the
/// requests that failed, each with `expected`.
fn use_zone(heap: &Heap, zone: &Zone<&Heap, Witness>, count: usize, expected: AllocError) -> usize {
    let (mut items, mut failures) = (Vec::new(), 0);
    let mut note = |error| {
        assert_eq!(error, expected);
        failures += 1;
    };
    for _ in 0..count {
        items.extend(uma_zalloc(zone, AllocFlags::empty()).map_err(&mut note));
    }
    match zone.alloc_bulk(&mut vec![MaybeUninit::uninit(); count], AllocFlags::empty()) {
        Ok(bulk) => items.extend(bulk.iter()),
        Err(error) => note(error),
    }
    assert_eq!(zone.stats().used, items.len());
    heap.check().unwrap();
    // SAFETY: the items are the zone's, and are not used again.
    unsafe { zone.free_bulk(&items) };
    failures
}

/// Uses a zone of `config` with the `first` hooks, before and after it has a reserve, and then a
/// secondary zone with the `second`. Returns the counted calls, and the requests that failed.
fn use_keg(
    heap: &Heap,
    config: ZoneConfig,
    [first, second]: [Witness; 2],
    expected: AllocError,
) -> (usize, usize) {
    let zone = Zone::with_hooks(heap, config, first.clone());
    let mut failures = use_zone(heap, &zone, 10, expected);
    for stocked in [zone.reserve(4), zone.prealloc(30)] {
        assert!(stocked.is_ok() || stocked == Err(expected));
        failures += usize::from(stocked.is_err());
    }
    failures += use_zone(heap, &zone, 20, expected);
    let secondary = zone.create_secondary(ZoneConfig::new("second", 8), second.clone());
    zone.destroy().unwrap();
    failures += secondary.map_or(1, |secondary| use_zone(heap, &secondary, 10, expected));
    (first.finish() + second.finish(), failures)
}

/// The zone of most scenarios.
const CONFIG: ZoneConfig = ZoneConfig::new("first", 1000);

/// Runs `scenario` with each call of `kind` failing in its witness.
fn at_every_hook(kind: Call, scenario: impl Fn(&Heap, Witness) -> (usize, usize)) {
    at_every_call(|failing| {
        let (heap, mut witness) = (
            Heap::with_source(Lender::new(usize::MAX)),
            Witness::default(),
        );
        heap.add_chunk(1 << 20).unwrap();
        witness.plan = Some((kind, failing));
        let counts = scenario(&heap, witness);
        assert_all_comes_back(&heap);
        counts
    });
}

#[test]
fn the_source_fails_under_blocks() {
    at_every_growth(use_blocks);
}

#[test]
fn the_source_fails_under_zones() {
    at_every_growth(|heap| use_keg(heap, CONFIG, Default::default(), AllocError::OutOfMemory).1);
}

#[test]
fn a_zones_own_source_fails() {
    at_every_call(|failing| {
        let heap = Heap::with_source(Lender::new(usize::MAX));
        let own: &Lender = Box::leak(Box::new(Lender::new(usize::MAX)));
        own.fail(failing);
        let config = CONFIG.source(own);
        let (_, failures) = use_keg(&heap, config, Default::default(), AllocError::OutOfMemory);
        assert_all_comes_back(&heap);
        assert_eq!(own.lent(), 0);
        (own.calls(), failures)
    });
}

/// The calls that can fail, each with the error that a request then gets.
const CALLS: [(Call, AllocError); 3] = [
    (Call::Init, AllocError::InitFailed),
    (Call::Ctor, AllocError::CtorFailed),
    (Call::Import, AllocError::OutOfMemory),
];

#[test]
fn a_primary_or_a_secondary_zones_hook_fails() {
    for &(kind, expected) in &CALLS[..2] {
        for failing in 0..2 {
            at_every_hook(kind, |heap, witness| {
                let mut hooks: [Witness; 2] = Default::default();
                hooks[failing] = witness;
                use_keg(heap, CONFIG, hooks, expected)
            });
        }
    }
}

#[test]
fn a_cache_zones_hook_or_store_fails() {
    for (kind, expected) in CALLS {
        at_every_hook(kind, |heap, witness| {
            let zone = Zone::cache(heap, CONFIG, witness.clone());
            let failures = use_zone(heap, &zone, 20, expected);
            drop(zone);
            (witness.finish(), failures)
        });
    }
}
