//! [`Core`]: all of a heap, whatever its number of CPUs, so that each slow path exists once.

use crate::debug::{self, Ledger};
use crate::extent::{Claimable, Extents, Source, Tally};
use crate::platform::Platform;
use crate::platform::callout::Callout;
use crate::platform::guard::Port;
use crate::reclaim::{HeapMemory, Reclaimer};
use crate::zone::Zones;

/// A heap. Nothing points into it, so it may move.
pub(crate) struct Core<P, S, A: ?Sized = [Port]> {
    /// Where more memory comes from.
    pub(crate) source: S,
    /// Memory to claim on first use.
    initial: Option<&'static Claimable>,
    /// The low-memory hooks, and what else a reclaim needs.
    pub(super) reclaimer: Reclaimer<P>,
    /// Calls in progress of the actions that zones run when they meet their limits.
    pub(super) limit_calls: Callout,
    /// What the `debug` feature knows.
    pub(super) ledger: Ledger,
    /// The zones, over the caches and the raw memory.
    pub(crate) zones: Zones<P, A>,
}

impl<P: Platform, S, const CPUS: usize> Core<P, S, [Port; CPUS]> {
    /// A heap with nothing in it; all zeroes without `initial` memory.
    pub(super) const fn new(source: S, initial: Option<&'static Claimable>) -> Self {
        Self {
            source,
            initial,
            reclaimer: Reclaimer::new(),
            limit_calls: Callout::new(),
            ledger: Ledger::new(),
            // A constant is written straight to its place, even unoptimised, and spares a small stack.
            zones: const { Zones::new(debug::class_life::<P>()) },
        }
    }
}

impl<P: Platform, S: Source> Core<P, S> {
    /// The raw memory.
    #[inline]
    pub(crate) fn extents(&self) -> &Extents {
        self.zones.extents()
    }

    /// The bytes in blocks that have no size class, shelved ones included.
    #[inline]
    pub(super) fn large(&self) -> &Tally {
        &self.zones.caches.large
    }

    /// The memory, for a shortage.
    pub(super) fn memory(&self) -> HeapMemory<'_, P, S> {
        HeapMemory(&self.zones, &self.source)
    }

    /// The static memory that the heap was made with, if any.
    #[inline(always)]
    pub(super) fn initial(&self) -> Option<&'static Claimable> {
        self.initial.or_else(|| self.source.static_memory())
    }

    /// Takes the memory that the heap was made with, if that is still to do. Says whether it was.
    pub(super) fn claim_initial(&self) -> bool {
        self.initial()
            .is_some_and(|memory| self.extents().claim::<P>(memory))
    }

    /// Forgets every call out that another task was in, after a fork.
    #[cfg(feature = "std")]
    pub(crate) fn forget_other_tasks(&self) {
        self.extents().source_calls.forget_other_tasks::<P>();
        self.limit_calls.forget_other_tasks::<P>();
        self.reclaimer.forget_other_tasks();
        self.zones.registry.for_each::<P>(|record| {
            if let Some(extents) = record.own_extents() {
                extents.source_calls.forget_other_tasks::<P>();
            }
        });
    }
}
