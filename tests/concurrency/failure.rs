//! Failure at every point: each scenario runs with the first, second, ... call of a source or a
//! hook failing. The heap stays consistent, and everything comes back.

use std::alloc::Layout;
use std::collections::HashSet;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use umalloc::platform::Portable;
use umalloc::{
    AllocError, AllocFlags, HeapOn, HookError, Hooks, ItemStore, Zone, ZoneConfig, uma_zalloc,
};

use crate::support::{Block, Lender, assert_all_comes_back};

/// The heap under test.
type Heap = HeapOn<Portable, Lender>;

/// Runs `scenario` with no call failing, then with each one failing alone, then with all failing
/// from each one on. It returns the calls that it made, and the requests that failed.
fn at_every_call(least_calls: usize, scenario: impl Fn(Range<usize>) -> (usize, usize)) {
    let (calls, failures) = scenario(0..0);
    println!("{calls} calls");
    assert!(calls >= least_calls, "only {calls} calls");
    assert_eq!(failures, 0);
    for call in 0..calls {
        scenario(call..call + 1);
        let (_, failures) = scenario(call..usize::MAX);
        assert!(failures > 0 || call > 0, "nothing noticed the failures");
    }
}

/// Runs `scenario`, which returns its failed requests, on a heap whose source fails at every call.
fn at_every_growth(scenario: impl Fn(&Heap) -> usize) {
    at_every_call(3, |failing| {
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
        let align = if round % 5 == 0 {
            1 << random.u8(..15)
        } else {
            8
        };
        let block = Block::marked(
            heap,
            Layout::from_size_align(size, align).unwrap(),
            round as u8,
        );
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
    /// [`Hooks::init`].
    Init,
    /// [`Hooks::ctor`].
    Ctor,
    /// [`ItemStore::import`].
    Import,
}

/// What a [`Witness`] has seen.
#[derive(Default)]
struct Seen {
    /// The kind of call that is counted, and those that fail.
    plan: Option<(Call, Range<usize>)>,
    /// Calls of that kind so far.
    calls: usize,
    /// Items that the store has out.
    imported: HashSet<usize>,
    /// Items between `init` and `fini`.
    prepared: HashSet<usize>,
    /// Items between `ctor` and `dtor`.
    live: HashSet<usize>,
}

/// Hooks and a store that check the order of their calls, and fail when told to.
#[derive(Clone, Default)]
struct Witness(Arc<Mutex<Seen>>);

impl Witness {
    /// A witness whose calls of `kind` fail in `failing`.
    fn failing(kind: Call, failing: Range<usize>) -> Self {
        let witness = Self::default();
        witness.0.lock().unwrap().plan = Some((kind, failing));
        witness
    }

    /// Counts a call of `kind`, and says whether it fails.
    fn call(&self, kind: Call) -> Result<(), HookError> {
        let seen = &mut *self.0.lock().unwrap();
        let Some((_, failing)) = seen.plan.as_ref().filter(|plan| plan.0 == kind) else {
            return Ok(());
        };
        seen.calls += 1;
        (!failing.contains(&(seen.calls - 1)))
            .then_some(())
            .ok_or(HookError)
    }

    /// Checks that every call was undone and every clone dropped. Returns the counted calls.
    fn finish(self) -> usize {
        let seen = Arc::into_inner(self.0).expect("a zone outlives its end");
        let seen = seen.into_inner().unwrap();
        assert!(seen.imported.is_empty() && seen.prepared.is_empty() && seen.live.is_empty());
        seen.calls
    }
}

impl Hooks for Witness {
    unsafe fn init(&self, item: NonNull<u8>, _: AllocFlags) -> Result<(), HookError> {
        self.call(Call::Init)?;
        assert!(self.0.lock().unwrap().prepared.insert(item.addr().get()));
        Ok(())
    }

    unsafe fn fini(&self, item: NonNull<u8>) {
        let (seen, item) = (&mut *self.0.lock().unwrap(), item.addr().get());
        assert!(seen.prepared.remove(&item) && !seen.live.contains(&item));
    }

    unsafe fn ctor(&self, item: NonNull<u8>, _arg: *mut ()) -> Result<(), HookError> {
        self.call(Call::Ctor)?;
        let (seen, item) = (&mut *self.0.lock().unwrap(), item.addr().get());
        assert!(seen.prepared.contains(&item) && seen.live.insert(item));
        Ok(())
    }

    unsafe fn dtor(&self, item: NonNull<u8>, _arg: *mut ()) {
        assert!(self.0.lock().unwrap().live.remove(&item.addr().get()));
    }
}

// SAFETY: the items are numbers, each out once at a time, which the hooks never follow.
unsafe impl ItemStore for Witness {
    fn import(&self, places: &mut [MaybeUninit<NonNull<u8>>], _: AllocFlags) -> usize {
        if self.call(Call::Import).is_err() {
            return 0;
        }
        let imported = &mut self.0.lock().unwrap().imported;
        let mut numbers = (1..).filter(|&number| imported.insert(number));
        for (place, number) in places.iter_mut().zip(&mut numbers) {
            place.write(NonNull::new(std::ptr::without_provenance_mut(number)).unwrap());
        }
        places.len()
    }

    unsafe fn release(&self, items: &[NonNull<u8>]) {
        let imported = &mut self.0.lock().unwrap().imported;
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

/// Uses a zone of `config` with `hooks`, before and after it has a reserve, and then a secondary
/// zone with `second`.
fn use_keg(
    heap: &Heap,
    config: ZoneConfig,
    [hooks, second]: [&Witness; 2],
    expected: AllocError,
) -> usize {
    let zone = Zone::with_hooks(heap, config, hooks.clone());
    let mut failures = use_zone(heap, &zone, 10, expected);
    for stocked in [zone.reserve(4), zone.prealloc(30)] {
        failures += usize::from(
            stocked
                .inspect_err(|&error| assert_eq!(error, expected))
                .is_err(),
        );
    }
    failures += use_zone(heap, &zone, 20, expected);
    let secondary = zone.create_secondary(ZoneConfig::new("second", 8), second.clone());
    zone.destroy().unwrap();
    failures + secondary.map_or(1, |secondary| use_zone(heap, &secondary, 10, expected))
}

/// The zone of most scenarios.
const CONFIG: ZoneConfig = ZoneConfig::new("first", 1000);

/// Runs `scenario` with each call of `kind` failing in its witness.
fn at_every_hook(kind: Call, scenario: impl Fn(&Heap, &Witness) -> usize) {
    at_every_call(3, |failing| {
        let heap = Heap::with_source(Lender::new(usize::MAX));
        heap.add_chunk(1 << 20).unwrap();
        let witness = Witness::failing(kind, failing);
        let failures = scenario(&heap, &witness);
        assert_all_comes_back(&heap);
        (witness.finish(), failures)
    });
}

#[test]
fn the_source_fails_under_blocks() {
    at_every_growth(use_blocks);
}

#[test]
fn the_source_fails_under_zones() {
    at_every_growth(|heap| {
        let [first, second] = [Witness::default(), Witness::default()];
        let failures = use_keg(heap, CONFIG, [&first, &second], AllocError::OutOfMemory);
        first.finish();
        second.finish();
        failures
    });
}

#[test]
fn a_zones_own_source_fails() {
    at_every_call(3, |failing| {
        let heap = Heap::with_source(Lender::new(usize::MAX));
        let own: &Lender = Box::leak(Box::new(Lender::new(usize::MAX)));
        own.fail(failing);
        let [first, second] = [Witness::default(), Witness::default()];
        let failures = use_keg(
            &heap,
            CONFIG.source(own),
            [&first, &second],
            AllocError::OutOfMemory,
        );
        first.finish();
        second.finish();
        assert_all_comes_back(&heap);
        assert_eq!(own.lent(), 0);
        (own.calls(), failures)
    });
}

/// The hooks that can fail, each with the error that a request then gets.
const HOOKS: [(Call, AllocError); 2] = [
    (Call::Init, AllocError::InitFailed),
    (Call::Ctor, AllocError::CtorFailed),
];

#[test]
fn a_primary_or_a_secondary_zones_hook_fails() {
    for (kind, expected) in HOOKS {
        for failing in 0..2 {
            at_every_hook(kind, |heap, witness| {
                let sound = Witness::default();
                let mut hooks = [&sound; 2];
                hooks[failing] = witness;
                let failures = use_keg(heap, CONFIG, hooks, expected);
                sound.finish();
                failures
            });
        }
    }
}

#[test]
fn a_cache_zones_hook_or_store_fails() {
    for (kind, expected) in HOOKS
        .into_iter()
        .chain([(Call::Import, AllocError::OutOfMemory)])
    {
        at_every_hook(kind, |heap, witness| {
            use_zone(
                heap,
                &Zone::cache(heap, CONFIG, witness.clone()),
                20,
                expected,
            )
        });
    }
}
