//! Zones: one kind of item each, with a life cycle, a limit and a reserve.
//!
//! There are two kinds: the heap's size classes, which live in the heap's value, and named zones,
//! each with a record in the heap's memory. Both handle a miss through [`AnyZone`]. A zone
//! uses only free memory: when there is none, it says so, and its caller makes some.

mod account;
mod check;
mod class;
mod config;
mod error;
mod flags;
mod glance;
mod growth;
mod hooks;
mod limit;
mod miss;
#[cfg(all(test, loom))]
mod models;
mod named;
mod picture;
mod record;
mod registry;
mod reserve;
mod stats;
mod supply;
#[cfg(all(test, not(loom)))]
pub(crate) mod tests;
mod traffic;

pub(crate) use class::ClassZone;
pub use config::ZoneConfig;
pub use error::{AllocError, ZoneError, ZoneInUse};
pub use flags::{AllocFlags, ZoneFlags};
pub(crate) use hooks::{AsStore, Callbacks, Life, Plugged};
pub use hooks::{HookError, Hooks, ItemStore, NoHooks};
#[cfg(feature = "capi")]
pub(crate) use limit::{LimitWatcher, Watcher};
pub(crate) use miss::AnyZone;
pub(crate) use named::NamedZone;
pub(crate) use record::Record;
pub(crate) use stats::ZoneTable;
pub use stats::{ZoneKind, ZoneStats};

use crate::cache::{Caches, Reach};
use crate::extent::{Extents, Tally};
use crate::keg::Keg;
use crate::platform::Platform;
use crate::platform::guard::Port;
use crate::platform::lock::Lock;
use crate::platform::sync::{self, AtomicBool, AtomicUsize, Ordering};
use crate::policy::MAX_SLAB_ITEM;
use crate::size_class::{self, CLASSES, SizeClass};
use miss::Miss;
use registry::Registry;
use reserve::TendReserve;

/// The kegs of size classes: one for each that may have slabs, and an empty one for all the rest.
const KEGS: usize = size_class::count_up_to(MAX_SLAB_ITEM) + 1;

/// Gives the life cycle of a size class's items.
pub(crate) type ClassLife = fn(SizeClass) -> &'static dyn Life;

/// What every zone counts outside its keg and its caches.
struct Counts {
    /// Its items that are blocks of their own.
    singles: Tally,
    /// Requests that failed, wrapping. Relaxed: a statistic.
    failures: AtomicUsize,
}

impl Counts {
    /// None yet, all zeroes.
    const fn new() -> Self {
        Self {
            singles: Tally::new(),
            failures: AtomicUsize::new(0),
        }
    }
}

/// All zones of one heap, over the caches that they share. Nothing points into this value, so it
/// may move.
pub(crate) struct Zones<P, A: ?Sized = [Port]> {
    /// The size classes' kegs.
    kegs: [Keg; KEGS],
    /// Their counts.
    counts: [Counts; CLASSES],
    /// Their life cycle, which only the `debug` feature gives them. It takes no room otherwise.
    class_life: [Option<ClassLife>; cfg!(feature = "debug") as usize],
    /// The named zones.
    pub(crate) registry: Registry,
    /// Set when the first reserve is made, so that a kernel with none links little of their code.
    tend_reserve: Lock<Option<TendReserve<P>>>,
    /// A named zone may have gained something to reclaim since the last full sweep began.
    stirred: AtomicBool,
    /// Full sweeps under way.
    sweeps: AtomicUsize,
    /// The caches.
    pub(crate) caches: Caches<P, A>,
}

impl<P, const CPUS: usize> Zones<P, [Port; CPUS]> {
    /// No memory and no named zones; all zeroes without a `class_life`.
    pub(crate) const fn new(class_life: Option<ClassLife>) -> Self {
        Self {
            kegs: [const { Keg::new() }; KEGS],
            counts: [const { Counts::new() }; CLASSES],
            class_life: [class_life; cfg!(feature = "debug") as usize],
            registry: Registry::new(),
            tend_reserve: Lock::new(None),
            stirred: AtomicBool::new(false),
            sweeps: AtomicUsize::new(0),
            caches: Caches::new(),
        }
    }
}

impl<P: Platform> Zones<P> {
    /// The heap's raw memory.
    #[inline]
    pub(crate) fn extents(&self) -> &Extents {
        &self.caches.extents
    }

    /// The size classes, from the smallest.
    pub(crate) fn classes(&self) -> impl DoubleEndedIterator<Item = ClassZone<'_, P>> + Clone {
        SizeClass::all().map(|class| self.class(class))
    }

    /// Moves all buckets within `reach` to the depots, and says whether there may have been any.
    pub(crate) fn flush(&self, reach: Reach) -> bool {
        let flushed = self.caches.flush(None, reach);
        if flushed {
            self.stir();
        }
        flushed
    }

    /// Brings the size classes' depots back within their capacity, after whole buckets joined them.
    #[inline(never)]
    pub(crate) fn settle(&self) {
        self.stir();
        for zone in self.classes() {
            let line = zone.line();
            if line.depot.len() > 0 {
                zone.drain(line.depot.len().saturating_sub(self.caches.capacity(&line)));
                zone.after_release();
            }
        }
    }

    /// Does what a `miss` has left until its locks are open: it flushes this CPU's cache if another
    /// CPU has asked for that, and settles the depots if buckets have joined them.
    #[inline(always)]
    fn tidy(&self, miss: &Miss) {
        if miss.evicted || (!miss.entered && self.answer()) {
            self.settle();
        }
    }

    /// Flushes this CPU's cache if another CPU has asked for that, and says whether it did.
    #[inline(never)]
    fn answer(&self) -> bool {
        self.caches.is_asked() && self.flush(Reach::Own)
    }

    /// Notes that a named zone has just put something in its depot or its keg.
    #[inline]
    pub(crate) fn stir(&self) {
        // Relaxed: the depot's or keg's lock orders this. A sweep that held it before the caller had
        // already cleared the flag, which is seen here. One that holds it later finds the items.
        if !self.stirred.load(Ordering::Relaxed) {
            self.stirred.store(true, Ordering::Relaxed);
        }
    }

    /// Whether a sweep of the named zones could find anything.
    pub(crate) fn is_stirred(&self) -> bool {
        // Acquire: a sweep counts itself before it clears the flag. Relaxed for the count, since the
        // caller takes the extent lock before it looks for what a finished sweep has freed.
        self.stirred.load(Ordering::Acquire) || self.sweeps.load(Ordering::Relaxed) > 0
    }

    /// Begins a sweep that drains and trims every named zone that it may, each under its locks.
    pub(crate) fn begin_full_sweep(&self) -> FullSweep<'_, P> {
        sync::add::<P>(&self.sweeps, 1);
        // Release: see `is_stirred`.
        self.stirred.store(false, Ordering::Release);
        FullSweep(self)
    }
}

/// A full sweep is under way while this lives.
pub(crate) struct FullSweep<'a, P: Platform>(&'a Zones<P>);

impl<P: Platform> Drop for FullSweep<'_, P> {
    fn drop(&mut self) {
        sync::add::<P>(&self.0.sweeps, usize::MAX);
    }
}
