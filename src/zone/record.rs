//! A named zone's record: its state. It lies in the heap's memory, so the zone's own value may move.

use core::alloc::Layout;
use core::num::NonZeroUsize;
use core::ptr::NonNull;

use super::account::Account;
use super::hooks::Callbacks;
use super::registry::Listing;
use super::reserve::{Chore, Reserve};
use super::{AllocFlags, AnyZone, Counts, NamedZone, ZoneConfig, ZoneFlags, Zones};
use crate::cache::Depot;
use crate::extent::{Extents, Release, Source, padded};
use crate::keg::Keg;
use crate::platform::Platform;
use crate::platform::fault::no_unwind;
use crate::policy;

/// The state of a named zone. Its block also holds the hooks, and any extents of its own.
pub(crate) struct Record {
    /// Its place in the registry.
    pub(super) listing: Listing,
    /// What it was made with.
    pub(crate) config: ZoneConfig,
    /// Its depot.
    pub(super) depot: Depot,
    /// Its count of items, and its limits.
    pub(super) account: Account,
    /// Its keg, which a cache zone or a secondary zone leaves empty.
    pub(super) keg: Keg,
    /// The distance between that keg's items, unless it is left empty.
    pub(super) stride: Option<NonZeroUsize>,
    /// What that keg sets aside.
    pub(super) reserve: Reserve,
    /// Its singles and its failures.
    pub(super) counts: Counts,
    /// What each item costs a CPU's budget.
    pub(super) weight: usize,
    /// The zone whose keg it uses, which it holds.
    pub(crate) primary: Option<NonNull<Record>>,
    /// Whether free items must keep their bytes.
    pub(crate) keeps_state: bool,
    /// Whether its owner's code, or its primary's, runs as items come and go.
    pub(super) has_hooks: bool,
    /// Its hooks.
    callbacks: NonNull<dyn Callbacks>,
    /// The memory from its own source.
    extents: Option<NonNull<Extents>>,
    /// The size of the block.
    size: usize,
}

/// Extents are large, so they are copied from here and never built on the stack.
static NO_EXTENTS: Extents = Extents::new();

impl Record {
    /// Room for one more of a reserve's buckets, with its header.
    pub(crate) const RESERVE_STEP: Layout = Layout::new::<[usize; 2 * policy::BATCH]>();

    /// The layout of the block for a zone with `config` and these hooks, and the offsets in it of the
    /// hooks and of any extents.
    #[inline(never)]
    pub(crate) fn layout<C>(config: &ZoneConfig, _callbacks: &C) -> Option<(Layout, usize, usize)> {
        let extents = config
            .source
            .map_or(Layout::new::<()>(), |_| Layout::new::<Extents>());
        let (layout, callbacks_at) = Layout::new::<Self>().extend(Layout::new::<C>()).ok()?;
        let (layout, extents_at) = layout.extend(extents).ok()?;
        Some((layout.pad_to_align(), callbacks_at, extents_at))
    }

    /// Makes a record that is not listed yet. If it has a keg of its own, its items are `stride`
    /// apart.
    ///
    /// # Safety
    ///
    /// `block` is fresh metadata of the heap, with [`Record::layout`]. `primary` is alive.
    #[inline(never)]
    pub(crate) unsafe fn write<C: Callbacks + 'static>(
        block: NonNull<u8>,
        (config, stride): (&ZoneConfig, usize),
        callbacks: C,
        keeps_state: bool,
        primary: Option<NonNull<Self>>,
    ) -> Option<NonNull<Self>> {
        let (layout, callbacks_at, extents_at) = Self::layout(config, &callbacks)?;
        let no_buckets = config.flags.contains(ZoneFlags::NO_BUCKETS);
        // SAFETY: the block has room for each part at its offset, and the primary is alive. Nobody
        // uses `NO_EXTENTS`, and extents may be moved, so a copy of its bytes is a new value.
        unsafe {
            let shared = primary.map(|primary| primary.as_ref());
            let is_cache = callbacks.store().is_some();
            let has_hooks = is_cache
                || callbacks.life().is_some()
                || shared.is_some_and(|other| other.has_hooks);
            let callbacks_place = block.add(callbacks_at).cast::<C>();
            callbacks_place.write(callbacks);
            let extents = config
                .source
                .map(|_| block.add(extents_at).cast::<Extents>());
            if let Some(extents) = extents {
                extents.copy_from_nonoverlapping(NonNull::from(&NO_EXTENTS), 1);
            }
            block.cast().write(Self {
                listing: Listing::new(),
                config: *config,
                depot: Depot::new(),
                account: Account::new(
                    config.max_items,
                    if no_buckets { 0 } else { config.max_cached },
                ),
                keg: Keg::new(),
                stride: NonZeroUsize::new(if is_cache || shared.is_some() {
                    0
                } else {
                    stride
                }),
                reserve: Reserve::new(),
                counts: Counts::new(),
                weight: match shared {
                    Some(primary) => primary.weight,
                    None if is_cache => policy::foreign_weight(config.size),
                    None => stride,
                },
                primary,
                keeps_state,
                has_hooks,
                callbacks: callbacks_place,
                extents,
                size: padded(layout.size()),
            });
        }
        Some(block.cast())
    }

    /// The zone whose keg it uses, if that is another.
    pub(super) fn primary(&self) -> Option<&Self> {
        // SAFETY: a listed secondary holds its primary. Until it is listed, `Record::write` requires
        // the primary to be alive.
        self.primary.map(|primary| unsafe { primary.as_ref() })
    }

    /// The zone whose keg it uses.
    #[inline]
    pub(crate) fn keg_record(&self) -> &Self {
        self.primary().unwrap_or(self)
    }

    /// Whether its items come from a keg.
    pub(crate) fn has_keg(&self) -> bool {
        self.keg_record().stride.is_some()
    }

    /// Whether the heap's reclaims include this zone. They leave out a secondary zone on an unmanaged
    /// keg too, since reclaiming it would trim that keg.
    pub(crate) fn is_managed(&self) -> bool {
        !(self.config.flags | self.keg_record().config.flags).contains(ZoneFlags::UNMANAGED)
    }

    /// Whether its free items are poisoned, by the `debug` feature or AddressSanitizer.
    pub(crate) fn is_poisoned(&self) -> bool {
        self.keg_record().config.allows_poison(self.keeps_state)
    }

    /// The memory from its own source, if it has one.
    pub(crate) fn own_extents(&self) -> Option<&Extents> {
        // SAFETY: `Record::write` put them in the record's own block, which is borrowed.
        self.extents.map(|extents| unsafe { extents.as_ref() })
    }

    /// The memory and the source of its keg, unless those are the heap's.
    pub(crate) fn own_memory(&self) -> Option<(&Extents, &'static dyn Source)> {
        let record = self.keg_record();
        record.own_extents().zip(record.config.source)
    }

    /// Its hooks.
    pub(crate) fn callbacks(&self) -> &dyn Callbacks {
        // SAFETY: `Record::write` put them in the record's own block, which is borrowed.
        unsafe { self.callbacks.as_ref() }
    }
}

impl<P: Platform> NamedZone<'_, P> {
    /// Sends every cached item out of the zone, and returns how many are in use.
    ///
    /// # Safety
    ///
    /// Nobody but a reclaim or a report is using the zone, and all earlier uses happened before.
    pub(crate) unsafe fn wind_down(&self) -> usize {
        // SAFETY: the caller promises that no CPU is using this zone's buckets.
        unsafe { self.zones.caches.confiscate(&self.line()) };
        self.drain(usize::MAX);
        self.record
            .depot
            .free_empty_buckets::<P>(self.zones.extents());
        self.zones.stir();
        // A reclaim may have items in transit, and may have flushed a bucket since the drain.
        self.record.account.in_use::<P>(|| self.record.depot.len())
    }
}

impl<P: Platform> Zones<P> {
    /// Gives back all that a record has, and frees it.
    ///
    /// # Safety
    ///
    /// It is not listed, has been wound down with no item in use, and is not used again.
    #[inline(never)]
    pub(crate) unsafe fn free_record(&self, record: NonNull<Record>) {
        // SAFETY: the caller gives up the record, which is alive until the end of this function.
        let zone = self.named(unsafe { record.as_ref() });
        debug_assert!(zone.record.depot.len() == 0);
        if zone.record.primary.is_some() {
            zone.trim();
        } else if let Some(supply) = zone.supply() {
            _ = zone.tend_reserve(Chore::Close, AllocFlags::empty());
            supply.keg.close();
            zone.unstock(0);
            if let Some((extents, source)) = zone.record.own_memory() {
                extents.release_to::<P, _>(source, Release::ALL);
            }
        }
        let (callbacks, size) = (zone.record.callbacks, zone.record.size);
        // SAFETY: the caller promises that the record is not used again, and the keg has run its last
        // hook.
        unsafe {
            #[cfg(feature = "debug")]
            while let Some((block, size)) = callbacks.as_ref().take_metadata() {
                self.extents().free_metadata::<P>(block, size);
            }
            no_unwind(|| callbacks.drop_in_place());
            self.extents().free_metadata::<P>(record.cast(), size);
        }
    }
}
