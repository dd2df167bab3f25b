//! Why a zone could not be made, or a request served.

use core::fmt;

/// Why a zone cannot be made as described.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ZoneError {
    /// The item size is over a quarter of the address space.
    SizeTooLarge,
    /// The alignment is not a power of two.
    AlignNotPowerOfTwo,
    /// The alignment is over 64 KiB.
    AlignTooLarge,
    /// A flag is set that this version does not know.
    UnknownFlags,
    /// [`ZERO_FIRST`](super::ZoneFlags::ZERO_FIRST) would wipe the state that items keep.
    ZeroingRefused,
    /// [`NO_BUCKETS`](super::ZoneFlags::NO_BUCKETS) contradicts a maximum cached above zero.
    CachedWithoutBuckets,
    /// A cache zone has no keg, and a secondary zone none of its own, for a source or for
    /// `ZERO_FIRST`, `NEVER_FREE` or `CACHE_ALIGN` to apply to.
    NoKeg,
    /// A secondary zone's items are larger or more aligned than its keg's.
    DoesNotFitKeg,
    /// The heap has no memory for the zone's own record.
    OutOfMemory,
    /// A per-CPU zone was given a count of 0 CPUs.
    NoCpus,
}

impl ZoneError {
    /// The cause in words, for `const` contexts too.
    pub(crate) const fn message(self) -> &'static str {
        match self {
            Self::SizeTooLarge => "the zone's item size is too large",
            Self::AlignNotPowerOfTwo => "the zone's alignment is not a power of two",
            Self::AlignTooLarge => "the zone's alignment is over 64 KiB",
            Self::UnknownFlags => "the zone has an unknown flag",
            Self::ZeroingRefused => "ZERO_FIRST would wipe the state that the zone's items keep",
            Self::CachedWithoutBuckets => "NO_BUCKETS contradicts a maximum cached above zero",
            Self::NoKeg => {
                "a source, ZERO_FIRST, NEVER_FREE and CACHE_ALIGN need a zone with its own keg"
            }
            Self::DoesNotFitKeg => {
                "the secondary zone's items are larger or more aligned than its keg's"
            }
            Self::OutOfMemory => "the heap has no memory for the zone",
            Self::NoCpus => "a per-CPU zone needs at least one CPU",
        }
    }
}

impl fmt::Display for ZoneError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl core::error::Error for ZoneError {}

/// Why a zone did not serve a request. The zone is as usable as before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
// A word wide, so that a result with a pointer fits two registers.
#[repr(usize)]
pub enum AllocError {
    /// No memory could be had.
    OutOfMemory,
    /// The zone has its maximum of items, in use, in other pinned CPUs' caches, or in `init` or `fini`.
    LimitReached,
    /// An `init` hook failed.
    InitFailed,
    /// The `ctor` hook failed.
    CtorFailed,
    /// Zeroing was asked for, and the items keep state or are not the zone's to touch.
    ZeroingRefused,
    /// A cache zone has no keg in which to keep items aside.
    NoKeg,
    /// The layout is larger or more aligned than the zone's items.
    DoesNotFit,
    /// The request named a domain that the set does not have.
    NoSuchDomain,
    /// The readers of an SMR zone hold back more memory than the heap has left, so the zone may not
    /// grow.
    HeldByReaders,
}

impl fmt::Display for AllocError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OutOfMemory => "out of memory",
            Self::LimitReached => "the zone is at its limit",
            Self::InitFailed => "the zone's init hook failed",
            Self::CtorFailed => "the zone's ctor hook failed",
            Self::ZeroingRefused => "the zone's items may not be zeroed",
            Self::NoKeg => "a cache zone has no keg to keep items in",
            Self::HeldByReaders => "readers hold back more memory than the heap has left",
            Self::NoSuchDomain => "the set has no such domain",
            Self::DoesNotFit => "the layout is larger or more aligned than the zone's items",
        })
    }
}

impl core::error::Error for AllocError {}

/// A zone that was not destroyed, because some of its items are in use.
pub struct ZoneInUse<Z> {
    /// The zone, unharmed.
    zone: Z,
    /// Items in use.
    live: usize,
}

impl<Z> ZoneInUse<Z> {
    /// `zone`, with `live` items in use.
    pub(crate) fn new(zone: Z, live: usize) -> Self {
        Self { zone, live }
    }

    /// The same report, of the zone that `wrap` makes of this one.
    pub(crate) fn map<Y>(self, wrap: impl FnOnce(Z) -> Y) -> ZoneInUse<Y> {
        ZoneInUse::new(wrap(self.zone), self.live)
    }

    /// How many items are in use.
    pub fn live(&self) -> usize {
        self.live
    }

    /// The zone, as usable as before.
    pub fn into_zone(self) -> Z {
        self.zone
    }
}

impl<Z> fmt::Debug for ZoneInUse<Z> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ZoneInUse")
            .field("live", &self.live)
            .finish_non_exhaustive()
    }
}

impl<Z> fmt::Display for ZoneInUse<Z> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the zone still has {} items in use", self.live)
    }
}

impl<Z> core::error::Error for ZoneInUse<Z> {}
