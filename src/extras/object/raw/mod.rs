//! [`Zone`]: making one, its first use, managing it, and its end.

#[cfg(feature = "capi")]
mod for_c;
mod request;

use core::fmt;
use core::ptr::{self, NonNull};

pub use request::{uma_zalloc, uma_zalloc_arg, uma_zfree, uma_zfree_arg};

use crate::core::{
    AllocError, AllocFlags, AsStore, HeapRef, Hooks, ItemStore, NamedZone, NoHooks, Plugged,
    Reclaim, Record, ZoneConfig, ZoneError, ZoneFlags, ZoneInUse, ZoneKind, ZoneStats, slot_offset,
};
use crate::platform::sync::{AtomicPtr, AtomicUsize, Ordering};

/// A named cache of equal items, handed out as raw pointers by [`uma_zalloc`].
///
/// `H` is its heap and `L` its life cycle. A zone from a `const` constructor takes no memory until
/// it is first used.
///
/// ```
/// use umalloc::{AllocFlags, Heap, StaticMemory, Zone, ZoneConfig, uma_zalloc, uma_zfree};
///
/// static MEMORY: StaticMemory<{ 1 << 20 }> = StaticMemory::new();
/// static HEAP: Heap = Heap::with_memory(&MEMORY);
/// static SOCKETS: Zone<&Heap> = Zone::new(&HEAP, ZoneConfig::new("socket", 360));
///
/// let socket = uma_zalloc(&SOCKETS, AllocFlags::ZERO)?;
/// assert_eq!(SOCKETS.stats().used, 1);
/// // SAFETY: the item is this zone's, and is not used again.
/// unsafe { uma_zfree(&SOCKETS, socket) };
/// # Ok::<(), umalloc::AllocError>(())
/// ```
pub struct Zone<H: HeapRef, L: Hooks = NoHooks> {
    /// The offset of its slot in every CPU's table. Before the first use it is `usize::MAX`, which is
    /// beyond every table, so that requests miss. It is published after `record`.
    offset: AtomicUsize,
    /// Its record, which it holds, or null before the first use.
    record: AtomicPtr<Record>,
    pub(super) heap: H,
    hooks: L,
    /// The hooks as a store, for a cache zone.
    as_store: Option<AsStore<L>>,
    /// What it was made with, already checked.
    pub(crate) config: ZoneConfig,
}

/// Stops, at compile time in a `static`, if `checked` is an error.
pub(super) const fn expect_valid(checked: Result<(), ZoneError>) {
    if let Err(error) = checked {
        panic!("{}", error.message());
    }
}

impl<H: HeapRef> Zone<H> {
    /// A zone without hooks.
    ///
    /// # Panics
    ///
    /// If `config` is bad, which in a `static` is a compile error. [`Zone::create`] returns an
    /// error instead.
    pub const fn new(heap: H, config: ZoneConfig) -> Self {
        Self::with_hooks(heap, config, NoHooks)
    }
}

impl<H: HeapRef, L: Hooks> Zone<H, L> {
    /// A zone that has no record yet.
    const fn unused(heap: H, config: ZoneConfig, hooks: L, as_store: Option<AsStore<L>>) -> Self {
        Self {
            offset: AtomicUsize::new(usize::MAX),
            record: AtomicPtr::new(ptr::null_mut()),
            heap,
            hooks,
            as_store,
            config,
        }
    }

    /// A zone whose items have the life cycle of `hooks`. It panics as [`Zone::new`] does.
    ///
    /// The hooks cannot be asked anything at compile time. If they keep state and `config` has
    /// [`ZERO_FIRST`](ZoneFlags::ZERO_FIRST), every request fails with
    /// [`AllocError::ZeroingRefused`].
    pub const fn with_hooks(heap: H, config: ZoneConfig, hooks: L) -> Self {
        expect_valid(config.check());
        Self::unused(heap, config, hooks, None)
    }

    /// A cache zone: buckets over `store`, whose items it never touches. It panics as
    /// [`Zone::new`] does.
    pub const fn cache(heap: H, config: ZoneConfig, store: L) -> Self
    where
        L: ItemStore,
    {
        expect_valid(config.check_without_keg());
        Self::unused(heap, config, store, Some(|store| store))
    }

    /// Makes a zone now, with [`NoHooks`] or the life cycle of `hooks`.
    ///
    /// # Errors
    ///
    /// Names what is wrong with `config`, or says that there is no memory for the zone.
    pub fn create(heap: H, config: ZoneConfig, hooks: L) -> Result<Self, ZoneError> {
        config.check()?;
        Self::unused(heap, config, hooks, None).started(None)
    }

    /// Makes a [cache zone](Zone::cache) now, or fails as [`Zone::create`] does.
    pub fn create_cache(heap: H, config: ZoneConfig, store: L) -> Result<Self, ZoneError>
    where
        L: ItemStore,
    {
        config.check_without_keg()?;
        Self::cache(heap, config, store).started(None)
    }

    /// Makes a zone that shares this one's keg, with its own buckets, limits and `hooks`.
    ///
    /// Its items have had the `init` of the zone that owns the keg, which is not this one if this
    /// is a secondary zone too. Then its own `init` runs as it takes them from the keg, and its
    /// `fini` as it gives them back. The keg lasts until its last zone is destroyed.
    ///
    /// # Errors
    ///
    /// As for [`Zone::create`]. The items must fit the keg's, and a cache zone has no keg.
    pub fn create_secondary<M: Hooks>(
        &self,
        config: ZoneConfig,
        hooks: M,
    ) -> Result<Zone<H, M>, ZoneError> {
        let primary = self.keg_owner_for(&config)?;
        Zone::unused(self.heap, config, hooks, None).started(Some(primary))
    }

    /// The record of the zone that owns this one's keg, if the items of `config` fit that keg's.
    #[inline]
    pub(crate) fn keg_owner_for(&self, config: &ZoneConfig) -> Result<NonNull<Record>, ZoneError> {
        config.check_without_keg()?;
        if self.as_store.is_some() {
            return Err(ZoneError::NoKeg);
        }
        let own = self.start(None, AllocFlags::empty())?;
        // SAFETY: a zone holds its record until it is dropped, and this one is borrowed.
        let record = unsafe { own.as_ref() };
        let keg = &record.keg_record().config;
        if config.size > keg.size || config.align > keg.keg_align() {
            return Err(ZoneError::DoesNotFitKeg);
        }
        Ok(record.primary.unwrap_or(own))
    }

    /// This zone, with its record made.
    fn started(self, primary: Option<NonNull<Record>>) -> Result<Self, ZoneError> {
        self.start(primary, AllocFlags::empty())?;
        Ok(self)
    }

    /// The record, if the zone has been used.
    fn record(&self) -> Option<NonNull<Record>> {
        // Acquire: pairs with the store in `start`.
        NonNull::new(self.record.load(Ordering::Acquire))
    }

    /// The record, made now if need be, for a request with `flags`. CPUs that race here each make
    /// one, and the first wins. The caller keeps a `primary` alive meanwhile.
    #[inline(never)]
    #[cold]
    pub(crate) fn start(
        &self,
        primary: Option<NonNull<Record>>,
        flags: AllocFlags,
    ) -> Result<NonNull<Record>, ZoneError> {
        if let Some(record) = self.record() {
            return Ok(record);
        }
        // SAFETY: every caller that passes a primary has borrowed a zone that holds it.
        let inherited = primary.is_some_and(|primary| unsafe { primary.as_ref() }.keeps_state);
        let keeps_state = inherited || self.keeps_state();
        let zero_first = self.config.flags.contains(ZoneFlags::ZERO_FIRST);
        if zero_first && keeps_state {
            return Err(ZoneError::ZeroingRefused);
        }
        let plugged = || Plugged {
            hooks: self.hooks.clone(),
            size: self.as_store.map_or(self.config.size, |_| 0),
            zero_first,
            as_store: self.as_store,
        };
        let core = self.heap.core();
        // SAFETY: the caller keeps the primary alive.
        let record = unsafe { core.new_record(&self.config, flags, plugged, keeps_state, primary) };
        // SAFETY: the record has just been made for this zone, and nobody else has seen it.
        unsafe { self.adopt(record.ok_or(ZoneError::OutOfMemory)?) }
    }

    /// Makes `record` the zone's, unless another CPU has been quicker, and returns the one that is.
    ///
    /// # Safety
    ///
    /// It was made for this zone, and nobody else has seen it.
    #[inline(never)]
    unsafe fn adopt(&self, record: NonNull<Record>) -> Result<NonNull<Record>, ZoneError> {
        let core = self.heap.core();
        let publish = |slot| {
            // Release: whoever sees either also sees the record, and the slot as its last zone
            // left it.
            self.record.store(record.as_ptr(), Ordering::Release);
            self.offset.store(slot_offset(slot), Ordering::Release);
        };
        // SAFETY: the caller promises that the record is fresh, so unless it gets listed it is ours.
        unsafe {
            if !core
                .zones
                .list(record, &|| self.record().is_none(), &publish)
            {
                core.zones.free_record(record);
            }
        }
        self.record().ok_or(ZoneError::OutOfMemory)
    }

    /// Whether free items must keep their bytes.
    pub(crate) fn keeps_state(&self) -> bool {
        match self.named() {
            Some(zone) => zone.record.keeps_state,
            None => self.as_store.is_some() || self.hooks.keeps_state(),
        }
    }

    /// The slow path of a zone that has been used.
    #[inline]
    fn named(&self) -> Option<NamedZone<'_, H::Platform>> {
        // SAFETY: a zone holds its record until it is dropped, and this one is borrowed.
        let record = unsafe { self.record()?.as_ref() };
        Some(self.heap.core().zones.named(record))
    }

    /// The slow path, setting the zone up if this is its first use, by a request with `flags`.
    #[inline]
    fn named_or_start(&self, flags: AllocFlags) -> Result<NamedZone<'_, H::Platform>, AllocError> {
        if self.record().is_none() && self.start(None, flags) == Err(ZoneError::ZeroingRefused) {
            return Err(AllocError::ZeroingRefused);
        }
        self.named().ok_or(AllocError::OutOfMemory)
    }

    /// The zone's hooks, or its store.
    pub fn hooks(&self) -> &L {
        &self.hooks
    }

    /// The zone's figures, which are exact while nobody is using it.
    pub fn stats(&self) -> ZoneStats {
        let kind = self.as_store.map_or(ZoneKind::Primary, |_| ZoneKind::Cache);
        self.named().map_or_else(
            || ZoneStats::unused(&self.config, kind),
            |zone| self.heap.core().stats_of(&zone),
        )
    }

    /// Reclaims this zone alone, even if it is [`UNMANAGED`](ZoneFlags::UNMANAGED). What it frees
    /// goes to the heap, or to the zone's own source or store.
    pub fn reclaim(&self, level: Reclaim) {
        if let Some(zone) = self.named() {
            self.heap.core().reclaim_zone(&zone, level);
        }
    }

    /// Changes the maximum of items; `None` is no limit. If more are in use, requests fail until
    /// enough are freed. The call fails only if it is the zone's first use and cannot set it up.
    #[doc(alias = "uma_zone_set_max")]
    pub fn set_limit(&self, items: Option<usize>) -> Result<(), AllocError> {
        let zone = self.named_or_start(AllocFlags::empty())?;
        self.heap.core().end_quarantine(&zone);
        zone.set_limit(items.unwrap_or(usize::MAX));
        Ok(())
    }

    /// Changes the maximum of items in buckets, and empties them; `None` is no limit. A zone with
    /// [`NO_BUCKETS`](ZoneFlags::NO_BUCKETS) stays without. It fails as [`Zone::set_limit`] does.
    ///
    /// With the pinned guard, what other CPUs hold stays cached until it is used or reclaimed.
    pub fn set_max_cached(&self, items: Option<usize>) -> Result<(), AllocError> {
        let zone = self.named_or_start(AllocFlags::empty())?;
        if !self.config.flags.contains(ZoneFlags::NO_BUCKETS) {
            self.heap.core().end_quarantine(&zone);
            zone.set_max_cached(items.unwrap_or(usize::MAX));
        }
        Ok(())
    }

    /// Sets `items` aside, now, for requests with [`USE_RESERVE`](AllocFlags::USE_RESERVE).
    /// No reclaim and no other request takes them, and frees restore them. Zones that share a keg
    /// share its reserve.
    ///
    /// # Errors
    ///
    /// As for [`Zone::prealloc`]; the reserve then stays as it was.
    pub fn reserve(&self, items: usize) -> Result<(), AllocError> {
        let zone = self.named_or_start(AllocFlags::empty())?;
        self.heap.core().reserve(&zone, items)
    }

    /// Makes sure that `items` are ready besides the reserve, so that as many requests need
    /// no memory. A reclaim may take them away again.
    ///
    /// # Errors
    ///
    /// If memory runs out, an `init` hook fails, or this is a cache zone. What the call took then
    /// goes back, even from a [`NEVER_FREE`](ZoneFlags::NEVER_FREE) zone.
    pub fn prealloc(&self, items: usize) -> Result<(), AllocError> {
        let zone = self.named_or_start(AllocFlags::empty())?;
        self.heap.core().prealloc(&zone, items)
    }

    /// Sends every free item out of the zone, and returns how many are in use.
    fn wind_down(&mut self) -> usize {
        self.named().map_or(0, |zone| {
            self.heap.core().settle_zone(&zone);
            self.heap.core().end_quarantine(&zone);
            // SAFETY: the zone is borrowed mutably, so nobody is using it.
            unsafe { zone.wind_down() }
        })
    }

    /// Destroys the zone and gives all its memory back, as dropping it does.
    ///
    /// It waits for nobody. If a reclaim or a report on another CPU is at this zone just then,
    /// that one finishes the work, with the last `fini` calls, and drops the heap's clone of the
    /// hooks.
    ///
    /// # Errors
    ///
    /// With items in use it says how many, and returns the zone. Dropping such a zone leaks those
    /// items, and it stays in the statistics.
    pub fn destroy(mut self) -> Result<(), ZoneInUse<Self>> {
        match self.wind_down() {
            0 => Ok(()),
            live => Err(ZoneInUse::new(self, live)),
        }
    }
}

impl<H: HeapRef, L: Hooks> Drop for Zone<H, L> {
    fn drop(&mut self) {
        let live = self.wind_down();
        // The record may stay, for leaked items or for secondary zones.
        if let Some(zone) = self.named() {
            self.heap.core().reclaim_zone(&zone, Reclaim::Drain);
        }
        if live == 0
            && let Some(record) = self.record()
        {
            let zones = &self.heap.core().zones;
            // SAFETY: this is the zone's hold, and its last use of the record.
            unsafe {
                zones.registry.retire::<H::Platform>(record.as_ref());
                zones.let_go(record);
            }
        }
    }
}

impl<H: HeapRef, L: Hooks> fmt::Debug for Zone<H, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Zone").field(&self.config).finish()
    }
}
