//! The two kinds of memory that a request can be short of: the heap's, and a zone's own.

use super::sweep::Sweep;
use super::{Reclaim, Reclaimer};
use crate::cache::Reach;
use crate::extent::{Extents, Policy, Source};
use crate::platform::Platform;
use crate::policy;
use crate::zone::{NamedZone, Zones};

/// Memory, with the zones that use it. Each method says whether it may have freed anything.
pub(crate) trait Memory<P> {
    /// The type of its source.
    type Source: Source + ?Sized;

    /// Its free ranges.
    fn extents(&self) -> &Extents;

    /// Its source.
    fn source(&self) -> &Self::Source;

    /// With `all`, frees everything that is cached within reach. Otherwise it frees only what can
    /// be had without disturbing another CPU or running a hook.
    fn empty_caches(&self, reclaimer: &Reclaimer<P>, all: bool) -> bool;

    /// Whether it should borrow although its own CPU's cache has just been emptied.
    fn is_cramped(&self) -> bool {
        false
    }

    /// Dissolves one slab, unless all of them together could not free `lack` bytes.
    fn dissolve(&self, _lack: usize) -> bool {
        false
    }
}

/// The heap's memory, and its source.
pub(crate) struct HeapMemory<'a, P, S>(pub(crate) &'a Zones<P>, pub(crate) &'a S);

impl<P: Platform, S: Source> Memory<P> for HeapMemory<'_, P, S> {
    type Source = S;

    fn extents(&self) -> &Extents {
        self.0.extents()
    }

    fn source(&self) -> &S {
        self.1
    }

    #[inline(always)]
    fn empty_caches(&self, reclaimer: &Reclaimer<P>, all: bool) -> bool {
        let (reach, sweep) = if all {
            (Reach::Others, Sweep::Full)
        } else {
            (Reach::Own, Sweep::Gentle)
        };
        reclaimer.sweep(self.0, Some(reach), sweep)
    }

    #[inline(always)]
    fn is_cramped(&self) -> bool {
        let plenty = Policy::of(self.1).plenty;
        let budget = || self.0.caches.pressure().budget();
        plenty > 0 && policy::is_cramped(self.extents().size(), budget(), plenty)
    }

    #[inline(never)]
    fn dissolve(&self, lack: usize) -> bool {
        let places = self
            .0
            .classes()
            .map(|zone| zone.keg().free() * zone.class.size());
        // The largest places make the most useful holes.
        places.sum::<usize>() >= lack && self.0.classes().rev().any(|zone| zone.dissolve())
    }
}

/// A zone, and the source that its keg has to itself.
pub(crate) struct ZoneMemory<'a, P>(
    pub(crate) &'a NamedZone<'a, P>,
    pub(crate) &'static dyn Source,
);

impl<P: Platform> Memory<P> for ZoneMemory<'_, P> {
    type Source = dyn Source;

    fn extents(&self) -> &Extents {
        self.0.extents()
    }

    fn source(&self) -> &Self::Source {
        self.1
    }

    #[inline(never)]
    fn empty_caches(&self, reclaimer: &Reclaimer<P>, all: bool) -> bool {
        if !all {
            return false;
        }
        let mut freed = false;
        self.0.for_each_on_keg(
            #[inline(always)]
            |zone| {
                freed |= zone.flush(Reach::Others);

                if zone.record.is_managed() || core::ptr::eq(zone.record, self.0.record) {
                    reclaimer.fini_calls.run::<P>(
                        #[inline(always)]
                        || freed |= zone.shed(Reclaim::Drain),
                    );
                }
            },
        );
        freed
    }
}
