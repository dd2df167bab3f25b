//! The flags of requests and of zones.

bitflags::bitflags! {
    /// How one request is to be served.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct AllocFlags: u32 {
        /// Zero the item, before `ctor` sees it. Refused where items keep state between uses.
        const ZERO = 1 << 0;
        /// Dip into the zone's reserve, if no other item can be had at once.
        const USE_RESERVE = 1 << 1;
        /// Use only items that the zone already has: take no memory for new ones.
        const NO_GROW = 1 << 2;
        /// At the limit or out of memory, retry after
        /// [`Platform::wait`](crate::platform::Platform::wait) until an item comes free. Where the
        /// platform cannot wait, that is fatal. A failing hook still fails the request.
        const WAIT = 1 << 3;
        /// Use only what is cached or free at once, in a bounded time: reclaim nothing, call no
        /// source, and run no `fini`, low-memory hook or limit's action. For interrupt handlers, and
        /// callers that hold a lock which those may take. The item's own `init` and `ctor` still run,
        /// and a heap on [`Frames`](crate::frames::Frames) still takes free frames.
        const NO_RECLAIM = 1 << 4;
    }
}

impl AllocFlags {
    /// The request has a better way to go on than a search or a shortage, and is no failure yet.
    pub(crate) const AT_ONCE: Self = Self::from_bits_retain(1 << 31);

    /// Whether the request may reclaim, and take the time to look everywhere.
    #[inline]
    pub(crate) const fn may_reclaim(self) -> bool {
        !self.contains(Self::NO_RECLAIM)
    }

    /// What a hook is told of the request that it runs for.
    pub(super) const fn for_hook(self) -> Self {
        self.intersection(Self::WAIT.union(Self::NO_RECLAIM))
    }
}

bitflags::bitflags! {
    /// How a zone behaves.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct ZoneFlags: u32 {
        /// Zero each item when its memory joins the zone, not on every allocation. Refused where
        /// items keep state between uses.
        const ZERO_FIRST = 1 << 0;
        /// Never give an item's memory back until the zone is destroyed, so that a freed item's memory stays
        /// an item of this zone, with the bytes that it had.
        const NEVER_FREE = 1 << 1;
        /// Keep no free items in buckets: every request takes locks.
        const NO_BUCKETS = 1 << 2;
        /// Align items to a 64-byte cache line, so that no two share one.
        const CACHE_ALIGN = 1 << 3;
        /// Leave the zone's depot and slabs out of the heap's reclaims. Its own still work.
        /// Secondary zones on its keg are unmanaged too.
        const UNMANAGED = 1 << 4;
    }
}
