//! A named zone's record: its state, in the heap's memory, where moving the zone leaves it be.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::debug::Quarantine;
use super::flow::{Flow, Supply};
use super::hooks::Callbacks;
use super::reclaim::Depth;
use super::registry::Listing;
use super::view::HeapView;
use super::{ZoneConfig, ZoneFlags};
use crate::cache::{Depot, Limits, Line};
use crate::extent::{Extents, Memory, Release, padded};
use crate::keg::{Keg, KegRef, NAMED, Slabs, Spec};
use crate::platform::Platform;
use crate::platform::fault::no_unwind;
use crate::platform::sync::{AtomicUsize, Ordering};

/// A cache zone's items are not the heap's memory, so each costs a budget at most this.
const FOREIGN_WEIGHT: usize = 256;

/// In a zone without buckets, items this large have no slabs, so that each one that is freed
/// reaches the heap at once instead of waiting for its neighbours.
const MIN_UNPINNED: usize = 1024;

/// The state of a named zone. Its block also holds the hooks, and any extents of its own.
#[repr(align(64))]
pub(crate) struct Record {
    /// Its place in the registry.
    pub(super) listing: Listing,
    /// What it was made with.
    pub(super) config: ZoneConfig,
    /// Its depot.
    depot: Depot,
    /// Its limits.
    pub(super) limits: Limits,
    /// Its keg, which a cache zone or a secondary zone leaves empty.
    keg: Keg,
    /// Free items that the keg keeps for requests that may use the reserve. Relaxed: the keg's
    /// lock orders the items, and a request may as well have come before a change.
    pub(super) reserve: AtomicUsize,
    /// Free items that preallocations under way are adding to that. Relaxed likewise.
    pub(super) stocking: AtomicUsize,
    /// The zone whose keg it uses, which it holds.
    pub(super) primary: Option<NonNull<Record>>,
    /// Whether free items must keep their bytes.
    pub(super) keeps_state: bool,
    /// Its freed items, with the `debug` feature.
    pub(super) quarantine: Quarantine,
    /// Its hooks.
    callbacks: NonNull<dyn Callbacks>,
    /// The memory from its own source.
    extents: Option<NonNull<Extents>>,
    /// The size of the block.
    size: usize,
}

impl Record {
    /// The zone whose keg it uses, if that is another.
    pub(super) fn primary(&self) -> Option<&Record> {
        // SAFETY: the primary is held by its secondaries, or while one is made, by its zone.
        self.primary.map(|primary| unsafe { primary.as_ref() })
    }

    /// The zone whose keg it uses.
    pub(super) fn keg_record(&self) -> &Record {
        self.primary().unwrap_or(self)
    }

    /// Whether its free items are poisoned, by the `debug` feature or AddressSanitizer.
    pub(super) fn is_poisoned(&self) -> bool {
        self.keg_record().config.allows_poison(self.keeps_state)
    }

    /// The memory from its own source, if it has one.
    pub(super) fn own_extents(&self) -> Option<&Extents> {
        // SAFETY: they are in the record's block.
        self.extents.map(|extents| unsafe { extents.as_ref() })
    }

    /// Its hooks.
    pub(super) fn callbacks(&self) -> &dyn Callbacks {
        // SAFETY: they are in the record's block.
        unsafe { self.callbacks.as_ref() }
    }

    /// Free items that a reclaim leaves in its keg.
    pub(super) fn items_to_keep(&self) -> usize {
        if self.config.flags.contains(ZoneFlags::NEVER_FREE) {
            return usize::MAX;
        }
        self.items_promised()
    }

    /// Free items in its keg's reserve, and in the preallocations under way.
    pub(super) fn items_promised(&self) -> usize {
        self.reserve
            .load(Ordering::Relaxed)
            .saturating_add(self.stocking.load(Ordering::Relaxed))
    }
}

/// Extents are large, so they are copied from here and never built on the stack.
static NO_EXTENTS: Extents = Extents::new();

impl<'a, P: Platform> HeapView<'a, P> {
    /// Makes a record that is not listed yet.
    pub(super) fn new_record<C: Callbacks + 'static>(
        &self,
        config: &ZoneConfig,
        callbacks: C,
        keeps_state: bool,
        primary: Option<NonNull<Record>>,
    ) -> Option<NonNull<Record>> {
        let extents_layout = config
            .source
            .map_or(Layout::new::<()>(), |_| Layout::new::<Extents>());
        let (layout, callbacks_at) = Layout::new::<Record>().extend(Layout::new::<C>()).ok()?;
        let (layout, extents_at) = layout.extend(extents_layout).ok()?;
        let layout = layout.pad_to_align();
        let block = self.alloc_block(layout, false)?.start;
        let no_buckets = config.flags.contains(ZoneFlags::NO_BUCKETS);
        // SAFETY: the block is fresh, and has room for each part at its offset. Nobody uses
        // `NO_EXTENTS`, and extents may be moved, so a copy of its bytes is a new value.
        unsafe {
            let callbacks_place = block.add(callbacks_at).cast::<C>();
            callbacks_place.write(callbacks);
            let extents = config
                .source
                .map(|_| block.add(extents_at).cast::<Extents>());
            extents
                .inspect(|extents| extents.copy_from_nonoverlapping(NonNull::from(&NO_EXTENTS), 1));
            block.cast().write(Record {
                listing: Listing::new(),
                config: *config,
                depot: Depot::new(),
                limits: Limits::new(
                    config.max_items,
                    if no_buckets { 0 } else { config.max_cached },
                ),
                keg: Keg::new(),
                reserve: AtomicUsize::new(0),
                stocking: AtomicUsize::new(0),
                primary,
                keeps_state,
                quarantine: Quarantine::new(),
                callbacks: callbacks_place,
                extents,
                size: padded(layout.size()),
            });
        }
        Some(block.cast())
    }

    /// Gives back all that a record has, and frees it.
    ///
    /// # Safety
    ///
    /// It is not listed, has no item in use or in a CPU's bucket, and is not used again.
    pub(super) unsafe fn free_record(&self, record: NonNull<Record>) {
        // SAFETY: the record is ours.
        let (callbacks, size) = unsafe {
            let record = record.as_ref();
            let zone = self.named(record);
            zone.shed(Depth::All);
            if let Some(keg) = zone.keg().filter(|_| record.primary.is_none()) {
                keg.close();
                record.extents.inspect(|_| keg.memory.shrink(Release::ALL));
            }
            (record.callbacks, record.size)
        };
        // SAFETY: nothing uses the hooks or the block any more.
        unsafe {
            no_unwind(|| callbacks.drop_in_place());
            self.shared.extents.free_metadata::<P>(record.cast(), size);
        }
    }

    /// The zone of `record`.
    pub(super) fn named<'r>(&self, record: &'r Record) -> Flow<'r, P>
    where
        'a: 'r,
    {
        let (supply, weight) = match record.callbacks().store() {
            Some(store) => (
                Supply::Store(store),
                record.config.size.clamp(1, FOREIGN_WEIGHT),
            ),
            None => (
                Supply::Keg(self.keg_of(record.keg_record())),
                record.keg_record().config.stride(),
            ),
        };
        let own_keg = matches!(supply, Supply::Keg(_)) && record.primary.is_none();
        Flow {
            view: *self,
            name: record.config.name,
            line: Line {
                slot: record.listing.slot(),
                depot: &record.depot,
                weight,
                limits: Some(&record.limits),
            },
            supply,
            life: record.callbacks().life().filter(|_| !own_keg),
            record: Some(record),
        }
    }

    /// The keg of `record`.
    fn keg_of<'r>(&self, record: &'r Record) -> KegRef<'r, P>
    where
        'a: 'r,
    {
        let config = &record.config;
        let own = record
            .own_extents()
            .zip(config.source.as_ref())
            .map(|(extents, source)| Memory { extents, source });
        KegRef {
            keg: &record.keg,
            spec: Spec {
                size: config.stride(),
                align: config.keg_align(),
                tag: NAMED,
                slabs: if config.flags.contains(ZoneFlags::NEVER_FREE) {
                    Slabs::Forever
                } else if record.items_promised() > 0 {
                    Slabs::Always
                } else if config.flags.contains(ZoneFlags::NO_BUCKETS)
                    && config.stride() >= MIN_UNPINNED
                {
                    Slabs::Never
                } else {
                    Slabs::Earned
                },
                reserve: record.reserve.load(Ordering::Relaxed),
                life: record.callbacks().life(),
            },
            memory: own.unwrap_or(self.memory()),
        }
    }
}
