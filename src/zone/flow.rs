//! The slow path of every zone: from the buckets down to the keg or store, and back.

use super::record::Record;
use super::view::HeapView;
use super::{AllocError, AllocFlags, ItemStore};
use crate::cache::{Limits, Line};
use crate::keg::{self, Batch, InitFailed, Item, KegRef, Life};
use crate::platform::Platform;
use crate::platform::fault::no_unwind;

/// Where a zone's items come from.
pub(crate) enum Supply<'a, P, const ANY: bool = true> {
    /// A keg: its own, or its primary's.
    Keg(KegRef<'a, P, ANY>),
    /// The owner's store.
    Store(&'a dyn ItemStore),
}

/// A size class or a named zone, with all that it needs to work.
///
/// Unless it may be `ANY` zone, it is a size class and its requests have no flags. Then all that
/// only named zones need compiles to nothing, and a kernel without them does not link it.
pub(crate) struct Flow<'a, P, const ANY: bool = true> {
    /// Its heap.
    pub(super) view: HeapView<'a, P>,
    /// Its name.
    pub(super) name: &'static str,
    /// Its place in the caches.
    pub(super) line: Line<'a>,
    /// Where its items come from.
    pub(super) supply: Supply<'a, P, ANY>,
    /// The life cycle of a zone that has no keg of its own to run it.
    pub(super) life: Option<&'a dyn Life>,
    /// The record of a named zone.
    pub(super) record: Option<&'a Record>,
}

impl From<InitFailed> for AllocError {
    fn from(InitFailed: InitFailed) -> Self {
        Self::InitFailed
    }
}

impl<'a, P: Platform, const ANY: bool> Flow<'a, P, ANY> {
    /// The keg, unless this is a cache zone.
    pub(super) fn keg(&self) -> Option<&KegRef<'a, P, ANY>> {
        match &self.supply {
            Supply::Keg(keg) => Some(keg),
            Supply::Store(_) => None,
        }
    }

    /// The record of a named zone.
    pub(super) fn record(&self) -> Option<&'a Record> {
        self.record.filter(|_| ANY)
    }

    /// The limits of a named zone.
    pub(super) fn limits(&self) -> Option<&'a Limits> {
        self.line.limits.filter(|_| ANY)
    }

    /// The life cycle of a zone that has no keg of its own to run it.
    fn life(&self) -> Option<&'a dyn Life> {
        self.life.filter(|_| ANY)
    }

    /// Serves a request that missed.
    pub(crate) fn alloc(&self, flags: AllocFlags) -> Result<Item, AllocError> {
        if cfg!(feature = "count-requests") {
            self.line
                .depot
                .with_stats::<P, _>(|stats| stats.requests = stats.requests.wrapping_add(1));
        }
        let refilled = self
            .view
            .caches()
            .refill(&self.line, &|| self.view.settle_depots());
        let result = refilled
            .and_then(|item| self.admit(item).ok_or(1))
            .or_else(|want| self.import(want, flags));
        result
            .or_else(|error| self.persist(error, flags))
            .inspect_err(|_| self.count_failure())
    }

    /// Counts a request that failed.
    pub(crate) fn count_failure(&self) {
        self.line
            .depot
            .with_stats::<P, _>(|stats| stats.failures = stats.failures.wrapping_add(1));
    }

    /// Tries for one item, without spending memory on buckets.
    pub(super) fn retry(&self, flags: AllocFlags) -> Result<Item, AllocError> {
        if super::debug::ON {
            self.end_quarantine();
        }
        let cached = self.line.depot.take_one::<P>(&self.view.shared.extents);
        let admitted = cached.and_then(|item| self.admit(item));
        let import = || match self.record() {
            // The reserve may have changed while the request waited, or ran a hook.
            Some(record) => self.view.named(record).import(1, flags),
            None => self.import(1, flags),
        };
        admitted.map_or_else(import, Ok)
    }

    /// Passes on the cached `item`, or another once the zone has shed what it has beyond its limit.
    ///
    /// A CPU that was out of reach when the limit was lowered brings such items to the depot later.
    #[inline]
    fn admit(&self, mut item: Item) -> Option<Item> {
        while self.is_over_limit() {
            // SAFETY: the item has left the caches, and nobody else has seen it.
            unsafe { self.free_uncached(item) };
            item = self.line.depot.take_one::<P>(&self.view.shared.extents)?;
        }
        Some(item)
    }

    /// Whether the zone has more items than a lowered limit allows. It is tight all that time.
    #[inline]
    pub(super) fn is_over_limit(&self) -> bool {
        let (depot, limits) = (self.line.depot, self.limits());
        limits.is_some_and(|limits| {
            limits.is_tight() && depot.with_stats::<P, _>(|stats| stats.items > limits.max_items())
        })
    }

    /// Brings up to `want` items into the zone: one for the caller, the rest for this CPU's bucket.
    fn import(&self, want: usize, flags: AllocFlags) -> Result<Item, AllocError> {
        let (depot, limits) = (self.line.depot, self.limits());
        let allowed = depot.with_stats::<P, _>(|stats| {
            let allowed = limits.map_or(want, |limits| limits.allow(stats, want));
            stats.items += allowed;
            allowed
        });
        if allowed == 0 {
            return Err(AllocError::LimitReached);
        }
        let mut batch = Batch::new();
        let fetched = self.fetch(allowed, flags, &mut batch);
        let (count, item) = (batch.len(), batch.pop());
        if !batch.is_empty() {
            self.view.caches().stock(&self.line, &mut batch);
        }
        let unused = allowed - count + batch.len();
        if unused > 0 || limits.is_some() {
            depot.with_stats::<P, _>(|stats| {
                stats.items = stats.items.saturating_sub(unused);
                limits.inspect(|limits| limits.arrived(stats, allowed));
            });
        }
        // SAFETY: nobody has seen what did not fit the bucket.
        unsafe { self.release(&mut batch) };
        fetched?;
        item.ok_or(AllocError::OutOfMemory)
    }

    /// Fills the empty `batch` with up to `want` prepared items from the supply.
    fn fetch(&self, want: usize, flags: AllocFlags, batch: &mut Batch) -> Result<(), InitFailed> {
        let flags = if ANY { flags } else { AllocFlags::empty() };
        let expand = !flags.contains(AllocFlags::NO_GROW);
        let may_wait = flags.contains(AllocFlags::WAIT);
        match &self.supply {
            Supply::Keg(keg) => {
                let imported = keg.import(want, expand, may_wait, batch);
                let may_dip = flags.contains(AllocFlags::USE_RESERVE) && batch.is_empty();
                match may_dip.then(|| keg.take_reserved()).flatten() {
                    Some(item) => {
                        batch.push(item);
                        // Frees must reach the keg now, to make the reserve whole again.
                        self.tighten();
                        self.for_each_on_keg(&|zone| _ = zone.tighten());
                    }
                    None => imported?,
                }
            }
            // SAFETY: a store initialises as many places as it says.
            Supply::Store(store) if ANY && expand => unsafe {
                let flags = AllocFlags::for_hook(may_wait);
                batch.fill(want, |places| no_unwind(|| store.import(places, flags)));
            },
            Supply::Store(_) => {}
        }
        // SAFETY: the items are ours, and no lock is held.
        let begun = unsafe { keg::begin_all(self.life(), batch.iter().copied(), may_wait) };
        begun.inspect_err(|InitFailed| {
            // SAFETY: nobody else has seen them, and their preparation has been undone.
            unsafe { self.return_to_supply(batch) };
        })
    }

    /// Takes back an item that missed. This never fails and needs no memory.
    ///
    /// # Safety
    ///
    /// `item` is a live item of this zone, and is not used again.
    pub(crate) unsafe fn free(&self, item: Item) {
        let mut excess = Batch::new();
        self.view
            .caches()
            .stash(&self.line, item, &|| self.view.settle_depots(), &mut excess);
        // SAFETY: these were free items of this zone.
        unsafe { self.release(&mut excess) };
        self.loosen();
    }

    /// Takes back an item straight to the keg.
    ///
    /// # Safety
    ///
    /// As for [`Flow::free`].
    pub(crate) unsafe fn free_uncached(&self, item: Item) {
        self.line
            .depot
            .with_stats::<P, _>(|stats| stats.items = stats.items.saturating_sub(1));
        let mut batch = Batch::new();
        batch.push(item);
        // SAFETY: by the caller's promise.
        unsafe { self.release(&mut batch) };
    }

    /// Sends the items of `batch` out of the zone, and empties it.
    ///
    /// # Safety
    ///
    /// They are this zone's, free, and no longer counted. No lock or guard is held.
    pub(super) unsafe fn release(&self, batch: &mut Batch) {
        if !batch.is_empty() {
            // SAFETY: by the caller's promise.
            unsafe {
                keg::end_all(self.life(), batch.iter().copied());
                self.return_to_supply(batch);
            }
        }
    }

    /// Gives the items of `batch` to the keg or store, and empties it.
    ///
    /// # Safety
    ///
    /// They came from there, and are not used again. No lock or guard is held.
    unsafe fn return_to_supply(&self, batch: &mut Batch) {
        match &self.supply {
            Supply::Keg(keg) => {
                // SAFETY: by the caller's promise.
                if let Err(fault) = unsafe { keg.release(batch) } {
                    P::fatal(&fault.in_zone(self.name));
                }
            }
            // SAFETY: by the caller's promise.
            Supply::Store(store) if ANY => no_unwind(|| unsafe { store.release(batch) }),
            Supply::Store(_) => {}
        }
        batch.truncate(0);
    }

    /// Counts a block, allocated or resized by the heap, as a single item of this size class.
    pub(crate) fn adopt(&self) {
        self.line.depot.with_stats::<P, _>(|stats| stats.items += 1);
        self.keg().inspect(|keg| keg.adopt());
    }

    /// Stops counting a single item that the heap has resized.
    pub(crate) fn disown(&self) {
        self.line
            .depot
            .with_stats::<P, _>(|stats| stats.items = stats.items.saturating_sub(1));
        self.keg().inspect(|keg| keg.disown());
    }
}
