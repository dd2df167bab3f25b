//! Where items come from: a store, a zone's own source, or another zone's keg.

use std::alloc::{self, Layout};
use std::collections::BTreeSet;
use std::mem::MaybeUninit;
use std::num::NonZero;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use umalloc::platform::Portable;
use umalloc::source::Source;
use umalloc::{
    AllocError, AllocFlags, Hooks, ItemStore, NoHooks, Reclaim, Zone, ZoneConfig, ZoneError,
    ZoneFlags, ZoneKind,
};

use crate::rig::{Count, Ledger, PLAIN, Rig, heap_of, on_all_cpus, refusal, take, take_all};
use crate::support::pinned::holds_nothing;

on_every_heap!(
    a_cache_zone_never_touches_its_items,
    a_cache_zone_serves_many_cpus,
    a_cache_zone_has_no_keg,
    secondary_zones_share_a_keg,
    a_keg_lasts_as_long_as_its_last_zone,
    a_secondary_zone_must_fit,
    a_failing_secondary_init_gives_the_items_back;
    without_debug:
    a_zone_may_have_its_own_source,
    a_shortage_in_a_zones_own_source_spares_its_unmanaged_sharer,
);

/// A store of the numbers from 1 to 1,000, at which there is no memory: touching one crashes.
#[derive(Clone)]
struct Numbers(Arc<Mutex<BTreeSet<NonZero<usize>>>>, Arc<Count>);

impl Numbers {
    /// A cache zone over a new store, and that store.
    fn zone<H: Rig>(heap: H) -> (Zone<H, Self>, Self) {
        let numbers = Mutex::new((1..=1000).filter_map(NonZero::new).collect());
        let store = Self(Arc::new(numbers), Arc::default());
        let zone = Zone::create_cache(heap, ZoneConfig::new("numbers", 4096), store.clone());
        (zone.unwrap(), store)
    }

    /// How many it has.
    fn left(&self) -> usize {
        self.0.lock().unwrap().len()
    }
}

impl Hooks for Numbers {}

// SAFETY: it counts the places that it writes, and a number is in the set or given out.
unsafe impl ItemStore for Numbers {
    fn import(&self, places: &mut [MaybeUninit<NonNull<u8>>], _: AllocFlags) -> usize {
        assert!(holds_nothing());
        self.1.bump();
        let mut free = self.0.lock().unwrap();
        let items = std::iter::from_fn(|| free.pop_first())
            .map(|address| NonNull::dangling().with_addr(address));
        places
            .iter_mut()
            .zip(items)
            .map(|(place, item)| place.write(item))
            .count()
    }

    unsafe fn release(&self, items: &[NonNull<u8>]) {
        assert!(holds_nothing());
        let mut free = self.0.lock().unwrap();
        assert!(items.iter().all(|item| free.insert(item.addr())));
    }
}

fn a_cache_zone_never_touches_its_items<H: Rig>(heap: H) {
    let (zone, store) = Numbers::zone(heap);
    (0..500).for_each(|_| drop(take(&zone, 4)));
    assert_eq!(store.1.get(), 4, "the buckets serve the rest");
    let items = take_all(&zone, PLAIN);
    assert_eq!(
        BTreeSet::from_iter(items.iter().map(|item| item.addr())),
        (1..=1000).collect()
    );
    assert_eq!(refusal(&zone, PLAIN), Some(AllocError::OutOfMemory));
    drop(items);
    heap.facts().reclaim(Reclaim::DrainCpu);
    assert_eq!(store.left(), 1000);
}

fn a_cache_zone_serves_many_cpus<H: Rig>(heap: H) {
    let (zone, store) = Numbers::zone(heap);
    let live = Mutex::new(BTreeSet::new());
    on_all_cpus(&|_| {
        for round in 0..50 {
            let items = take(&zone, 2 * round);
            assert!(
                items
                    .iter()
                    .all(|item| live.lock().unwrap().insert(item.addr()))
            );
            assert!(
                items
                    .iter()
                    .all(|item| live.lock().unwrap().remove(&item.addr()))
            );
        }
    });
    assert_eq!(zone.stats().cached + store.left(), 1000);
    zone.destroy().unwrap();
    assert_eq!(store.left(), 1000);
}

fn a_cache_zone_has_no_keg<H: Rig>(heap: H) {
    let (zone, store) = Numbers::zone(heap);
    assert_eq!(zone.stats().kind, ZoneKind::Cache);
    assert_eq!(
        refusal(&zone, AllocFlags::ZERO),
        Some(AllocError::ZeroingRefused)
    );
    assert_eq!(
        refusal(&zone, AllocFlags::NO_GROW),
        Some(AllocError::OutOfMemory)
    );
    assert_eq!(
        [zone.reserve(1), zone.prealloc(1)],
        [Err(AllocError::NoKeg); 2]
    );
    let config = ZoneConfig::new("kegless", 8);
    assert_eq!(
        zone.create_secondary(config, NoHooks).err(),
        Some(ZoneError::NoKeg)
    );
    let aligned = Zone::create_cache(heap, config.flags(ZoneFlags::CACHE_ALIGN), store);
    assert_eq!(aligned.err(), Some(ZoneError::NoKeg));
    zone.set_limit(Some(77)).unwrap();
    assert_eq!(take_all(&zone, PLAIN).len(), 77);
}

/// A source that lists its loans by address and size, and makes up to so many, of 1 MiB in all.
struct Dma(Mutex<BTreeSet<(usize, usize)>>, usize);

impl Dma {
    fn lending(chunks: usize) -> &'static Self {
        Box::leak(Box::new(Self(Mutex::default(), chunks)))
    }
}

// SAFETY: the chunks are the system allocator's.
unsafe impl Source for Dma {
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
        let mut loans = self.0.lock().unwrap();
        let lent: usize = loans.iter().map(|loan| loan.1).sum();
        if loans.len() == self.1 || lent + layout.size() > 1 << 20 {
            return None;
        }
        // SAFETY: a chunk is never empty.
        let start = NonNull::new(unsafe { alloc::alloc(layout) })?;
        loans.insert((start.addr().get(), layout.size()));
        Some(NonNull::slice_from_raw_parts(start, layout.size()))
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>, layout: Layout) {
        assert!(
            self.0
                .lock()
                .unwrap()
                .remove(&(chunk.addr().get(), chunk.len()))
        );
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(chunk.as_ptr().cast(), layout) };
    }
}

fn a_zone_may_have_its_own_source<H: Rig>(heap: H) {
    let dma = Dma::lending(usize::MAX);
    let zone = Zone::new(heap, ZoneConfig::new("dma", 2048).align(2048).source(dma));
    let items = take_all(&zone, PLAIN);
    assert!((400..512).contains(&items.len()), "{}", items.len());
    let loans = dma.0.lock().unwrap().clone();
    for item in &items {
        let &(start, len) = loans
            .range(..(item.addr(), usize::MAX))
            .next_back()
            .unwrap();
        assert!(item.addr() + 2048 <= start + len && !heap.facts().has(item.item.as_ptr()));
    }
    drop(items);
    heap.facts().reclaim(Reclaim::DrainCpu);
    assert!(dma.0.lock().unwrap().is_empty());
    on_all_cpus(&|_| (0..20).for_each(|_| drop(take(&zone, 20))));
    zone.reserve(10).unwrap();
    zone.destroy().unwrap();
    assert!(dma.0.lock().unwrap().is_empty());
}

fn a_shortage_in_a_zones_own_source_spares_its_unmanaged_sharer<H: Rig>(heap: H) {
    for (flags, spared) in [(ZoneFlags::UNMANAGED, true), (ZoneFlags::empty(), false)] {
        let dma = Dma::lending(usize::MAX);
        let zone = Zone::new(heap, ZoneConfig::new("dma", 256).source(dma));
        let config = ZoneConfig::new("sharer", 256).flags(flags);
        let sharer = zone.create_secondary(config, Ledger::default()).unwrap();
        drop(take(&sharer, 1));
        let before = sharer.hooks().book().finis;
        drop(take_all(&zone, PLAIN));
        assert_eq!(sharer.hooks().book().finis == before, spared);
    }
}

#[test]
fn a_reserve_is_made_from_what_a_zone_with_its_own_source_has_cached() {
    let config = ZoneConfig::new("dma", 256).source(Dma::lending(1));
    let zone = Zone::new(heap_of::<Portable>(4 << 20), config);
    assert!(take_all(&zone, PLAIN).len() >= 16);
    assert_eq!(zone.reserve(4), Ok(()));
}

/// A primary zone and its secondary, each with a ledger.
fn pair<H: Rig>(heap: H) -> [Zone<H, Ledger>; 2] {
    let primary = Zone::with_hooks(heap, ZoneConfig::new("mbuf", 256), Ledger::default());
    let config = ZoneConfig::new("packet", 200).limit(300);
    let secondary = primary.create_secondary(config, Ledger::default()).unwrap();
    [primary, secondary]
}

fn secondary_zones_share_a_keg<H: Rig>(heap: H) {
    let [primary, secondary] = pair(heap);
    primary.prealloc(1000).unwrap();
    let bytes = primary.stats().bytes;
    let (own, shared) = (
        take(&primary, 100),
        take_all(&secondary, AllocFlags::NO_GROW),
    );
    assert_eq!((primary.stats().used, secondary.stats().used), (100, 300));
    assert_eq!((primary.stats().bytes, secondary.stats().bytes), (bytes, 0));
    assert_eq!(secondary.stats().kind, ZoneKind::Secondary);
    let book = primary.hooks().book();
    assert!(
        shared
            .iter()
            .all(|item| book.items.get(&item.addr()) == Some(&false))
    );
    drop((book, own, shared));
    on_all_cpus(&|cpu| (0..30).for_each(|n| drop(take([&primary, &secondary][cpu % 2], n))));
    heap.facts().reclaim(Reclaim::DrainCpu);
    secondary.hooks().assert_closed();
    primary.hooks().assert_closed();
}

fn a_keg_lasts_as_long_as_its_last_zone<H: Rig>(heap: H) {
    let [primary, secondary] = pair(heap);
    let ledger = primary.hooks().clone();
    let items = take(&secondary, 50);
    items.iter().for_each(|item| item.fill(200, 5));
    primary.destroy().unwrap();
    heap.facts().reclaim(Reclaim::DrainCpu);
    assert!(items.iter().all(|item| item.holds(200, 5)));
    drop((take(&secondary, 200), items));
    secondary.destroy().unwrap();
    ledger.assert_closed();
}

fn a_secondary_zone_must_fit<H: Rig>(heap: H) {
    let [primary, secondary] = pair(heap);
    let config = ZoneConfig::new("misfit", 256);
    for (config, error) in [
        (ZoneConfig::new("misfit", 257), ZoneError::DoesNotFitKeg),
        (config.align(16), ZoneError::DoesNotFitKeg),
        (config.flags(ZoneFlags::NEVER_FREE), ZoneError::NoKeg),
    ] {
        assert_eq!(primary.create_secondary(config, NoHooks).err(), Some(error));
    }
    let third = secondary.create_secondary(config, NoHooks).unwrap();
    assert_eq!(refusal(&third, PLAIN), None);
}

fn a_failing_secondary_init_gives_the_items_back<H: Rig>(heap: H) {
    let [primary, secondary] = pair(heap);
    secondary.hooks().book().init_fails_at = Some(2);
    let items = take(&secondary, 2);
    assert_eq!(refusal(&secondary, PLAIN), Some(AllocError::InitFailed));
    drop(items);
    secondary.reclaim(Reclaim::DrainCpu);
    secondary.hooks().assert_closed();
    primary.reclaim(Reclaim::Drain);
    primary.hooks().assert_closed();
}
