//! A named zone's record: its state. It lies in the heap's memory, so the zone's own value may move.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::registry::Listing;
use super::{Callbacks, ZoneConfig, ZoneFlags};
use crate::core::arena::{Arena, Item, Keg, Shape};
use crate::core::bucket::{Depot, Stock};
use crate::core::debug::{self, Account, Frame, IfOn, Queue};
use crate::core::region::padded;
use crate::core::size_class::QUANTUM;
use crate::core::source::Source;
use crate::platform::CACHE_LINE;
use crate::platform::fault::no_unwind;
use crate::platform::lock::Lock;
use crate::platform::sync::{AtomicUsize, Gauge};

/// Hears when a request meets a zone's limit. Unlike [`ZoneConfig::on_limit`] it has state, and can be
/// set while the zone is in use.
pub(crate) trait LimitWatcher: Sync {
    /// Runs in a request to the zone called `name`, with no lock held. It may free items.
    fn limit_met(&self, name: &'static str);
}

/// A zone's watcher, if it has one.
pub(crate) type Watcher = Option<NonNull<dyn LimitWatcher>>;

/// The state of a named zone. Its block also holds the hooks, and any arena of its own.
pub(crate) struct Record {
    /// Its depot, whose lock also guards `items`, `leaving`, `limit`, `max_cached` and `at_limit`.
    pub(crate) depot: Depot,
    /// What its keg has set aside, with `init` done. Its lock also guards `reserve`, `made` and `stocking`.
    pub(crate) stock: Stock,
    /// The items that it has imported: those in use, and those cached.
    pub(crate) items: Gauge,
    /// The items that have left those, but whose hooks have yet to run.
    pub(super) leaving: Gauge,
    /// The most of both together.
    pub(crate) limit: Gauge,
    /// The most that are cached.
    pub(crate) max_cached: Gauge,
    /// Not 0 from when it meets its limit until it is well below. It has no buckets meanwhile, so
    /// that any CPU finds every free item.
    pub(super) at_limit: Gauge,
    /// The items of the stock that only a request with `USE_RESERVE` may take.
    pub(crate) reserve: Gauge,
    /// With `NEVER_FREE`, the items that exist. The stock has a place for each.
    pub(super) made: Gauge,
    /// The calls that are adding to the stock. No reclaim trims it meanwhile.
    pub(super) stocking: Gauge,
    /// Its raw memory, which a cache zone or a secondary zone leaves empty.
    pub(crate) keg: Keg,
    /// Requests that failed, wrapping.
    pub(crate) failures: AtomicUsize,
    /// Its items whose free had to wait.
    pub(crate) deferred: super::Deferred,
    /// Its place in the registry.
    pub(super) listing: Listing,
    /// What it was made with.
    pub(crate) config: ZoneConfig,
    /// What else hears of its limit.
    pub(crate) watcher: Lock<Watcher>,
    /// The bytes that each item of its keg takes, or 0 for a cache zone.
    pub(crate) stride: usize,
    /// The zone whose keg it uses, which it holds.
    pub(crate) primary: Option<NonNull<Record>>,
    /// Whether free items must keep their bytes.
    pub(crate) keeps_state: bool,
    /// Whether its owner's code, or its primary's, runs as items come and go.
    pub(crate) has_hooks: bool,
    /// Its hooks.
    pub(super) callbacks: NonNull<dyn Callbacks>,
    /// The memory from its own source.
    arena: Option<NonNull<Arena>>,
    /// What the `debug` feature keeps about it.
    pub(crate) account: IfOn<Account>,
    /// The length of its block.
    pub(crate) len: usize,
}

/// An arena is large, so it is copied from here and never built on the stack.
static NO_MEMORY: Arena = Arena::new();

impl Record {
    /// The layout of the block for a zone with `config` and hooks of type `C`, and the offsets in it of
    /// the hooks and of any arena.
    pub(crate) fn layout<C>(config: &ZoneConfig) -> Option<(Layout, usize, usize)> {
        let arena = config
            .source
            .map_or(Layout::new::<()>(), |_| Layout::new::<Arena>());
        let (layout, callbacks_at) = Layout::new::<Self>().extend(Layout::new::<C>()).ok()?;
        let (layout, arena_at) = layout.extend(arena).ok()?;
        // Its depot is written by every CPU, so it shares no cache line with a neighbour.
        Some((
            layout.align_to(CACHE_LINE).ok()?.pad_to_align(),
            callbacks_at,
            arena_at,
        ))
    }

    /// Makes a record that is not listed yet. The `callbacks` are made here, and so are not on the stack
    /// while the caller looks for memory.
    ///
    /// # Safety
    ///
    /// `block` is fresh metadata of the heap, with [`Record::layout`]. `primary` is alive.
    #[inline(never)]
    pub(crate) unsafe fn write<C: Callbacks + 'static>(
        block: Item,
        config: &ZoneConfig,
        callbacks: impl FnOnce() -> C,
        keeps_state: bool,
        primary: Option<NonNull<Self>>,
    ) -> Option<NonNull<Self>> {
        let (layout, callbacks_at, arena_at) = Self::layout::<C>(config)?;
        let callbacks = no_unwind(callbacks);
        let no_buckets = config.flags.contains(ZoneFlags::NO_BUCKETS);
        // SAFETY: the block has room for each part at its offset, and the primary is alive. Nobody
        // uses `NO_MEMORY`, and an arena may be moved, so a copy of its bytes is a new value.
        unsafe {
            let shared = primary.map(|primary| primary.as_ref());
            let is_cache = callbacks.store().is_some();
            let has_hooks =
                is_cache || callbacks.life().is_some() || shared.is_some_and(|it| it.has_hooks);
            let keg = shared.map_or(config, |primary| &primary.config);
            let frame = Frame::new(keg.size, keg.keg_align(), keg.keg_align());
            let callbacks_place = block.add(callbacks_at).cast::<C>();
            callbacks_place.write(callbacks);
            let arena = config.source.map(|_| block.add(arena_at).cast::<Arena>());
            if let Some(arena) = arena {
                arena.copy_from_nonoverlapping(NonNull::from(&NO_MEMORY), 1);
            }
            block.cast().write(Self {
                depot: Depot::new(),
                stock: Stock::new(),
                items: Gauge::new(0),
                leaving: Gauge::new(0),
                limit: Gauge::new(config.max_items),
                max_cached: Gauge::new(if no_buckets { 0 } else { config.max_cached }),
                at_limit: Gauge::new(0),
                reserve: Gauge::new(0),
                made: Gauge::new(0),
                stocking: Gauge::new(0),
                keg: Keg::new(),
                failures: AtomicUsize::new(0),
                deferred: super::Deferred::new(),
                listing: Listing::new(),
                config: *config,
                watcher: Lock::new(None),
                stride: match shared {
                    Some(primary) => primary.stride,
                    None if is_cache => 0,
                    None if debug::ON => padded(frame.len),
                    None => padded(config.stride()),
                },
                primary,
                keeps_state,
                has_hooks,
                callbacks: callbacks_place,
                arena,
                account: IfOn::with(|| Account {
                    name: config.name,
                    frame: if is_cache { Frame::NONE } else { frame },
                    keg_size: keg.size,
                    is_poisoned: keg.allows_poison(keeps_state),
                    imports_poison: shared.is_some_and(Self::is_poisoned),
                    quarantine: Queue::new(),
                    spares: Queue::new(),
                }),
                len: layout.size(),
            });
        }
        Some(block.cast())
    }

    /// The zone whose keg it uses.
    #[inline]
    pub(crate) fn keg_record(&self) -> &Self {
        // SAFETY: a listed secondary holds its primary. Until it is listed, `Record::write` requires
        // the primary to be alive.
        self.primary
            .map_or(self, |primary| unsafe { primary.as_ref() })
    }

    /// Whether its items come from a keg.
    pub(crate) fn has_keg(&self) -> bool {
        self.stride != 0
    }

    /// What the items of the keg that it uses are.
    pub(crate) fn shape(&self) -> Shape {
        Shape {
            size: self.stride,
            owner: core::ptr::from_ref(&self.keg_record().keg).addr(),
        }
    }

    /// The layout of one of those.
    pub(crate) fn item_layout(&self) -> Option<Layout> {
        let align = self.keg_record().config.keg_align().max(QUANTUM);
        Layout::from_size_align(self.stride, align)
            .ok()
            .filter(|_| self.has_keg())
    }

    /// Whether the heap's reclaims include this zone. They leave out a secondary zone on an unmanaged
    /// keg too, since reclaiming it would run that keg's hooks.
    pub(crate) fn is_managed(&self) -> bool {
        !(self.config.flags | self.keg_record().config.flags).contains(ZoneFlags::UNMANAGED)
    }

    /// Whether its free items are poisoned, by the `debug` feature or AddressSanitizer.
    pub(crate) fn is_poisoned(&self) -> bool {
        self.keg_record().config.allows_poison(self.keeps_state)
    }

    /// The arena and the source of the keg that it uses, unless those are the heap's.
    pub(crate) fn own_memory(&self) -> Option<(&Arena, &'static dyn Source)> {
        let record = self.keg_record();
        // SAFETY: `Record::write` put the arena in that record's own block, which is held.
        (record.arena.map(|arena| unsafe { arena.as_ref() })).zip(record.config.source)
    }

    /// Its hooks.
    pub(crate) fn callbacks(&self) -> &dyn Callbacks {
        // SAFETY: `Record::write` put them in the record's own block, which is borrowed.
        unsafe { self.callbacks.as_ref() }
    }
}
