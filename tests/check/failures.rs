//! Failure at every point: each scenario runs with the first, second, ... call of a source or a
//! hook failing. The heap stays consistent, and everything comes back.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

use umalloc::{AllocError, AllocFlags, HookError, Zone, ZoneConfig, uma_zalloc};

use crate::support::sim::HintedSim;
use crate::support::zones::{Call, Ledger};
use crate::support::{Block, Borrowing, Lender, Tally, assert_all_comes_back, layout};

/// The heap under test.
type Heap<'a> = Borrowing<'a, HintedSim>;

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
        let lender = Lender::new(usize::MAX);
        let heap = lender.heap();
        lender.fail(failing);
        let failures = scenario(&heap);
        let calls = lender.calls();
        assert_all_comes_back(&heap);
        assert_eq!(lender.lent(), 0);
        lender.fail(0..0);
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

/// Takes `count` items from `zone` one by one, and as many in bulk, and frees them. Returns the
/// requests that failed, each with `expected`.
fn use_zone(heap: &Heap, zone: &Zone<&Heap, Ledger>, count: usize, expected: AllocError) -> usize {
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
/// secondary zone with the `second`. Returns the requests that failed.
fn use_keg(
    heap: &Heap,
    config: ZoneConfig,
    [first, second]: [Ledger; 2],
    expected: AllocError,
) -> usize {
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
    [first, second].into_iter().for_each(finish);
    failures
}

/// Checks that every call of `ledger` was undone, and every clone of it dropped.
fn finish(ledger: Ledger) {
    ledger.assert_closed();
    assert_eq!(Arc::strong_count(&ledger.0), 1, "a zone outlives its end");
}

/// The zone of most scenarios.
const CONFIG: ZoneConfig = ZoneConfig::new("first", 1000);

/// Runs `scenario`, which returns its failed requests, with each call of `kind` failing in its ledger.
fn at_every_hook(kind: Call, scenario: impl Fn(&Heap, Ledger) -> usize) {
    at_every_call(|failing| {
        let (lender, calls) = (Lender::new(usize::MAX), Arc::new(Tally::new()));
        let heap = lender.heap();
        heap.add_chunk(1 << 20).unwrap();
        let seen = calls.clone();
        let ledger = Ledger::after(move |call| {
            if call == kind {
                seen.bump();
                if failing.contains(&(seen.get() - 1)) {
                    return Err(HookError);
                }
            }
            Ok(())
        });
        let failures = scenario(&heap, ledger);
        assert_all_comes_back(&heap);
        (calls.get(), failures)
    });
}

#[test]
fn the_source_fails_under_blocks() {
    at_every_growth(use_blocks);
}

#[test]
fn the_source_fails_under_zones() {
    at_every_growth(|heap| use_keg(heap, CONFIG, Default::default(), AllocError::OutOfMemory));
}

#[test]
fn a_zones_own_source_fails() {
    at_every_call(|failing| {
        let (lender, own) = (Lender::new(usize::MAX), Lender::new(usize::MAX).leak());
        let heap = lender.heap();
        own.fail(failing);
        let config = CONFIG.source(own);
        let failures = use_keg(&heap, config, Default::default(), AllocError::OutOfMemory);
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
            at_every_hook(kind, |heap, ledger| {
                let mut hooks: [Ledger; 2] = Default::default();
                hooks[failing] = ledger;
                use_keg(heap, CONFIG, hooks, expected)
            });
        }
    }
}

#[test]
fn a_cache_zones_hook_or_store_fails() {
    for (kind, expected) in CALLS {
        at_every_hook(kind, |heap, ledger| {
            let zone = Zone::cache(heap, CONFIG, ledger.clone());
            let failures = use_zone(heap, &zone, 20, expected);
            drop(zone);
            finish(ledger);
            failures
        });
    }
}
