//! [`Domain`]: a handle on one domain of a set.

use core::alloc::Layout;
use core::fmt;

use crate::core::source::NoSource;
use crate::core::{Backing, Core, HeapRef, ZoneStats};
use crate::platform::Platform;
use crate::platform::guard::Cpus;
use crate::{HeapOn, TooManyHooks, Totals};

/// One domain of a set. It is a [`HeapRef`], so zones, pools and contexts of every kind can live
/// in it, and take memory from it alone.
pub struct Domain<'d, P: Platform, const CPUS: usize = 32> {
    pub(super) heap: &'d HeapOn<P, NoSource, CPUS>,
}

impl<'d, P: Platform, const CPUS: usize> Domain<'d, P, CPUS> {
    /// See [`HeapOn::totals`].
    pub fn totals(self) -> Totals {
        self.heap.totals()
    }

    /// See [`HeapOn::zones`].
    pub fn zones(self) -> impl Iterator<Item = ZoneStats> {
        self.heap.zones()
    }

    /// See [`HeapOn::zone_table`].
    pub fn zone_table(self) -> impl fmt::Display {
        self.heap.zone_table()
    }

    /// See [`HeapOn::moment`]. Each domain has its own history.
    #[cfg(feature = "debug")]
    pub fn moment(self) -> crate::core::debug::Moment {
        self.heap.moment()
    }

    /// See [`HeapOn::live_items`].
    #[cfg(feature = "debug")]
    pub fn live_items(
        self,
        during: impl core::ops::RangeBounds<crate::core::debug::Moment>,
    ) -> crate::core::debug::LiveItems<'d, P> {
        self.heap.live_items(during)
    }

    /// See [`HeapOn::on_low_memory`]. The hooks run only for a request that none of its domains has
    /// room for, or to resize a block of a kept domain.
    pub fn on_low_memory(self, hook: fn(Layout)) -> Result<(), TooManyHooks> {
        self.heap.on_low_memory(hook)
    }
}

impl<P: Platform, const CPUS: usize> Clone for Domain<'_, P, CPUS> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P: Platform, const CPUS: usize> Copy for Domain<'_, P, CPUS> {}

impl<P: Platform, const CPUS: usize> fmt::Debug for Domain<'_, P, CPUS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Domain").field(&self.totals()).finish()
    }
}

impl<P: Platform, const CPUS: usize> HeapRef for Domain<'_, P, CPUS> {}

// SAFETY: every copy borrows the same heap, which therefore cannot move, and each method returns
// that heap or a part of it.
unsafe impl<P: Platform, const CPUS: usize> Backing for Domain<'_, P, CPUS> {
    type Platform = P;
    type Source = NoSource;
    type Heap = HeapOn<P, NoSource, CPUS>;

    #[inline]
    fn heap(&self) -> &Self::Heap {
        self.heap
    }

    #[inline]
    fn cpus(&self) -> &Cpus {
        self.heap.cpus()
    }

    #[inline]
    fn core(&self) -> &Core<P, NoSource> {
        self.heap.core()
    }
}
