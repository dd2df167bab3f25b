//! The description of a zone.

use core::fmt;

use super::{ZoneError, ZoneFlags};
use crate::core::source::Source;
use crate::platform::CACHE_LINE;

/// The largest alignment of an item.
const MAX_ALIGN: usize = 64 << 10;
/// The largest size of an item, which keeps every sum over a slab from overflowing.
const MAX_SIZE: usize = usize::MAX / 4;

/// What a zone holds and how it behaves.
///
/// ```
/// use umalloc::{ZoneConfig, ZoneError, ZoneFlags};
///
/// let config = ZoneConfig::new("socket", 360).flags(ZoneFlags::CACHE_ALIGN).limit(1000);
/// assert_eq!(config.check(), Ok(()));
/// assert_eq!(config.align(24).check(), Err(ZoneError::AlignNotPowerOfTwo));
/// ```
#[derive(Clone, Copy)]
#[must_use]
pub struct ZoneConfig {
    /// The name in reports.
    pub(crate) name: &'static str,
    /// Bytes in an item.
    pub(crate) size: usize,
    /// The alignment of an item.
    pub(crate) align: usize,
    /// The flags.
    pub(crate) flags: ZoneFlags,
    /// The most items; `usize::MAX` is no limit.
    pub(crate) max_items: usize,
    /// The most items in buckets; `usize::MAX` is no limit.
    pub(crate) max_cached: usize,
    /// Called when a request meets the limit.
    pub(crate) on_limit: Option<fn(&'static str)>,
    /// Where the items' memory comes from, if not from the heap.
    pub(crate) source: Option<&'static dyn Source>,
}

impl ZoneConfig {
    /// A zone called `name`, of items with `size` bytes aligned to 8. Any size from 0 works.
    pub const fn new(name: &'static str, size: usize) -> Self {
        Self {
            name,
            size,
            align: 8,
            flags: ZoneFlags::empty(),
            max_items: usize::MAX,
            max_cached: usize::MAX,
            on_limit: None,
            source: None,
        }
    }

    /// A zone called `name`, of items with the size and alignment of `T`.
    pub const fn of<T>(name: &'static str) -> Self {
        Self::new(name, 0).fitting::<T>()
    }

    /// This, with items at least as large and as aligned as `T`. A bad alignment stays bad.
    pub(crate) const fn fitting<T>(mut self) -> Self {
        if self.size < size_of::<T>() {
            self.size = size_of::<T>();
        }
        if self.align < align_of::<T>() && self.align.is_power_of_two() {
            self.align = align_of::<T>();
        }
        self
    }

    /// Aligns items to `align` bytes, a power of two up to 64 KiB.
    pub const fn align(self, align: usize) -> Self {
        Self { align, ..self }
    }

    /// Sets the flags.
    pub const fn flags(self, flags: ZoneFlags) -> Self {
        Self { flags, ..self }
    }

    /// Never has more than `items` in use.
    #[doc(alias = "max_items")]
    pub const fn limit(self, items: usize) -> Self {
        Self {
            max_items: items,
            ..self
        }
    }

    /// Never keeps more than `items` in buckets, on all CPUs and in the depot together.
    pub const fn max_cached(self, items: usize) -> Self {
        Self {
            max_cached: items,
            ..self
        }
    }

    /// Calls `action` with the zone's name when a request finds the maximum of items in use, and
    /// then tries once more. It runs with no lock held and may free items. A panic in it aborts.
    /// Actions do not nest: a request made inside one runs none, even in another zone.
    pub const fn on_limit(self, action: fn(&'static str)) -> Self {
        Self {
            on_limit: Some(action),
            ..self
        }
    }

    /// Takes the items' memory from `source` alone, as for DMA, and not from the heap.
    pub const fn source(self, source: &'static dyn Source) -> Self {
        Self {
            source: Some(source),
            ..self
        }
    }

    /// Checks that a zone can be made like this.
    ///
    /// # Errors
    ///
    /// Names the bad size, alignment or combination of flags.
    pub const fn check(&self) -> Result<(), ZoneError> {
        let caches = self.max_cached != 0 && self.max_cached != usize::MAX;
        if self.size > MAX_SIZE {
            Err(ZoneError::SizeTooLarge)
        } else if !self.align.is_power_of_two() {
            Err(ZoneError::AlignNotPowerOfTwo)
        } else if self.align > MAX_ALIGN {
            Err(ZoneError::AlignTooLarge)
        } else if !ZoneFlags::all().contains(self.flags) {
            Err(ZoneError::UnknownFlags)
        } else if caches && self.flags.contains(ZoneFlags::NO_BUCKETS) {
            Err(ZoneError::CachedWithoutBuckets)
        } else {
            Ok(())
        }
    }

    /// [`ZoneConfig::check`] for a zone without a keg of its own.
    pub(crate) const fn check_without_keg(&self) -> Result<(), ZoneError> {
        let of_keg = ZoneFlags::ZERO_FIRST
            .union(ZoneFlags::NEVER_FREE)
            .union(ZoneFlags::CACHE_ALIGN);
        if self.source.is_some() || self.flags.intersects(of_keg) {
            return Err(ZoneError::NoKeg);
        }
        self.check()
    }

    /// The alignment of items in the keg.
    pub(crate) fn keg_align(&self) -> usize {
        self.align
            .max(if self.flags.contains(ZoneFlags::CACHE_ALIGN) {
                CACHE_LINE
            } else {
                8
            })
    }

    /// The distance between items in the keg.
    pub(crate) fn stride(&self) -> usize {
        self.size.max(1).next_multiple_of(self.keg_align())
    }

    /// Whether a zone on the keg made with this may have its free items poisoned.
    pub(crate) fn allows_poison(&self, keeps_state: bool) -> bool {
        !keeps_state
            && !self
                .flags
                .intersects(ZoneFlags::ZERO_FIRST | ZoneFlags::NEVER_FREE)
    }
}

impl fmt::Debug for ZoneConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ZoneConfig")
            .field("name", &self.name)
            .field("size", &self.size)
            .field("align", &self.align)
            .field("flags", &self.flags)
            .field("max_items", &self.max_items)
            .field("max_cached", &self.max_cached)
            .finish_non_exhaustive()
    }
}
