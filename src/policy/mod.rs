//! Policy: every threshold of the heap, each with its reason.
//!
//! Nothing here is unsafe or has a side effect, and no answer can make the heap wrong: it only
//! trades speed against room. The layers above supply the numbers, and do as they are told.

#![forbid(unsafe_code)]

#[cfg(test)]
mod tests;

/// Slabs start and end on multiples of this. It need not be the hardware's page size.
pub(crate) const PAGE: usize = 4096;

// Bounds on the work done with interrupts masked, or before giving up.

/// The most items moved, or free ranges searched, in one hold of a lock.
pub(crate) const BATCH: usize = 64;
/// The most of a costlier step in one hold of a lock: blocks carved or merged, buckets evicted, or
/// places tried. It is also the most items that are ever kept on the stack.
pub(crate) const HANDFUL: usize = 16;
/// How often a caller looks for another CPU to finish something short. It cannot simply wait,
/// because it may have interrupted that work.
pub(crate) const PATIENCE: usize = 1 << 16;
/// Without task numbers, a call this far down a stack from another is taken to be inside it.
pub(crate) const NESTED_STACK: usize = 64 << 10;

// Caches.

/// All CPUs' buckets together may have places for the room divided by this. About half of the
/// places are filled.
const CACHE_SHARE: usize = 8;
/// In a small heap that share would be too little to be of use, so its buckets may have up to this
/// many bytes.
const SMALL_CACHE: usize = 128 << 10;
/// No bucket takes more than its CPU's budget divided by this, so that small items, which gain most
/// for each byte cached, are not crowded out.
const BUCKET_SHARE: usize = 16;
/// A typical small number of CPUs. One pinned CPU gets no more of the caches' share than it would
/// among this many, and a depot stops growing with the number of CPUs here.
const FEW_CPUS: usize = 4;
/// The most bytes in one CPU's buckets.
const MAX_BUDGET: usize = 32 << 20;
/// The most bytes in one bucket, and in a depot for each CPU.
const MAX_BUCKET: usize = 1 << 20;
/// The most places in a bucket. Deepening one copies half as many pointers under a lock.
pub(crate) const MAX_DEPTH: usize = 2048;
/// The fewest places in a bucket. A shallower one keeps holes open and saves few trips.
const MIN_DEPTH: usize = 4;
/// A depot may hold the room divided by this, for each CPU that it passes items between.
const DEPOT_SHARE: usize = 256;
/// A size class that is refused a bucket, or loses one, sends this many requests straight to the
/// free ranges before it asks again. Busy classes therefore ask first, and asking costs little.
pub(crate) const BACKOFF: u8 = 255;
/// A zone counts as busy if it gets through its [`BACKOFF`] requests before this many other rests
/// have begun.
pub(crate) const BUSY: u32 = 32;

// Slabs.

/// The usual size of a slab in a large heap.
pub(crate) const FULL_SLAB: usize = 16 * PAGE;
/// Larger items earn no slabs: a header would cost them more than the address map does.
pub(crate) const MAX_SLAB_ITEM: usize = 2048;
/// A slab, or a block from a shelf, may waste one part in this many.
const SLAB_WASTE: usize = 32;
/// Slabs and chunks grow in steps of what is already held divided by this, so that the unused end
/// costs little. It also serves wherever a small fraction is wanted.
const GROWTH: usize = 8;
/// A size class may have a slab of the room divided by this before it has earned one. Part-used
/// slabs of all classes then take about a hundredth of the room.
const SLAB_ALLOWANCE: usize = 4096;

// Blocks.

/// A block this long may be a short-lived buffer. Small blocks are not placed right behind it,
/// where they would split the free range that it leaves.
pub(crate) const BULKY: usize = 2 * PAGE;
/// A block this long is worth a borrowed chunk of its own.
const VERY_LARGE: usize = 1 << 20;

/// A CPU's shelves keep freed blocks above the first size and up to the second. Beyond that,
/// touching a block costs far more than the lock that a shelf would spare.
const SHELVED: (usize, usize) = (32 << 10, 1 << 20);
/// The shelves of one CPU: four for each doubling.
pub(crate) const SHELVES: usize = SHELVES_SEARCHED * (SHELVED.1 / SHELVED.0).ilog2() as usize;
/// The most blocks that one CPU's shelves can hold.
pub(crate) const MAX_SHELVED: usize = MAX_BUDGET / SHELVED.0;
/// A request looks at its own shelf and the next few, which span one doubling.
pub(crate) const SHELVES_SEARCHED: usize = 4;

/// The most items in one of the `debug` feature's quarantines.
pub(crate) const QUARANTINE: usize = 256;

/// A snapshot of how much a heap has to spare.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pressure {
    /// The memory still to be had: the free ranges, and what a source is expected to lend.
    pub(crate) room: usize,
    /// The bytes of its regions that are not free.
    pub(crate) taken: usize,
    /// A [large](is_large) request has lately left no free range for another like it, or a request
    /// has nearly failed.
    pub(crate) strained: bool,
    /// No CPU can empty another's cache.
    pub(crate) pinned: bool,
    /// CPUs that share the caches' budget; at least 1.
    pub(crate) cpus: usize,
}

impl Pressure {
    /// The bytes of items that one CPU's buckets may have places for.
    ///
    /// Cached items keep free ranges from merging, and new blocks land wherever the last one was
    /// freed. That wears down the long free ranges, so the budget is 0 while the heap is strained.
    /// It is also 0 in a heap of one page, a third of which a CPU's table alone would take.
    pub(crate) fn budget(&self) -> usize {
        let spare = self
            .room
            .saturating_sub((self.taken / BUCKET_SHARE).min(SMALL_CACHE));
        let all = spare.min(SMALL_CACHE.max(spare / CACHE_SHARE));
        // Items in an idle pinned CPU's cache cannot be flushed by others, so no one CPU may have
        // all of the share.
        let most = if self.pinned {
            (spare / CACHE_SHARE / FEW_CPUS).clamp(SMALL_CACHE / 2, MAX_BUDGET)
        } else {
            MAX_BUDGET
        };
        if self.strained || self.room.saturating_add(self.taken) <= PAGE {
            0
        } else {
            (all / self.cpus.max(1)).min(most)
        }
    }

    /// The bytes that one CPU's shelves may hold. Any CPU can empty them, so the cap on a pinned
    /// CPU's buckets does not apply.
    #[inline]
    pub(crate) fn shelf_budget(mut self) -> usize {
        self.pinned = false;
        self.budget()
    }

    /// Whether only a busy zone may have a bucket.
    ///
    /// Each item left in an idle pinned CPU's cache splits a free range. Where there is little room
    /// for each CPU, zones that are seldom used would leave most such items, and gain least from a
    /// bucket.
    #[inline]
    pub(crate) fn is_choosy(&self) -> bool {
        self.pinned && self.cpus > 1 && self.budget() < FEW_CPUS * SMALL_CACHE
    }

    /// The most items of `size` bytes that a depot keeps. With one CPU there is nobody to pass them
    /// to, and each may keep a slab from being freed, so it keeps few. It keeps more if they are
    /// `dear`: costly to build again.
    #[inline]
    pub(crate) fn depot_capacity(&self, size: usize, dear: bool) -> usize {
        let size = size.max(1);
        let bytes = match self.cpus {
            _ if dear => return (self.room / BUCKET_SHARE / size).min(MAX_BUCKET),
            _ if self.budget() == 0 => 0,
            1 => self.room / DEPOT_SHARE / GROWTH,
            cpus => self.room / DEPOT_SHARE * cpus.min(FEW_CPUS),
        };
        let for_each_cpu = (MAX_BUCKET / size).min(2 * MAX_DEPTH);
        (bytes / size).min(for_each_cpu.saturating_mul(self.cpus))
    }
}

/// The places that a bucket for items of `size` bytes should have after a miss, or 0 if requests
/// should go past the cache. It has `depth` now, and has `swung` from full to empty or back.
///
/// A bucket doubles until it moves whole batches. Beyond that, more depth helps only a workload
/// that comes back for what it has just freed.
#[inline]
pub(crate) fn bucket_depth(size: usize, depth: usize, swung: bool, budget: usize) -> usize {
    let size = size.max(1);
    let most = ((budget / BUCKET_SHARE).min(MAX_BUCKET) / size).min(MAX_DEPTH);
    let wanted = match depth {
        _ if most < MIN_DEPTH => return 0,
        0 => (most / 4)
            .min(FULL_SLAB / 2 / size)
            .clamp(MIN_DEPTH, HANDFUL),
        _ if swung || (depth < 2 * BATCH && depth * size < FULL_SLAB) => 2 * depth,
        _ => depth,
    };
    wanted.min(most)
}

/// Whether a cache or a bucket must shrink from what it `has` to what it `may` have. Budgets waver
/// with free memory, so it shrinks only when it is over by half.
#[inline]
pub(crate) fn is_over(has: usize, may: usize) -> bool {
    has > may + may / 2
}

/// Whether a cache may deepen a bucket, if it would then have `charged` bytes of its `budget` in
/// use. Having a bucket at all matters most, so the last of the budget is kept for zones that have
/// none.
#[inline]
pub(crate) fn may_deepen(charged: usize, budget: usize) -> bool {
    charged <= budget - budget / BUCKET_SHARE
}

/// How many items move at once for a bucket of `depth` places. Half leaves it as far from empty as
/// from full, so a workload that swings around either edge does not come back at once.
#[inline]
pub(crate) fn transfer(depth: usize) -> usize {
    (depth / 2).clamp(1, BATCH)
}

/// The shelf for a large block of `size` bytes, if such blocks have one.
#[inline]
pub(crate) fn shelf(size: usize) -> Option<usize> {
    let last = size.wrapping_sub(1);
    let doublings = (last / SHELVED.0).checked_ilog2()? as usize;
    let step = (last >> doublings) / (SHELVED.0 / SHELVES_SEARCHED) % SHELVES_SEARCHED;
    Some(doublings * SHELVES_SEARCHED + step).filter(|&shelf| shelf < SHELVES)
}

/// Whether shelves with this [`budget`](Pressure::shelf_budget) may keep blocks of `size` bytes.
/// They must have room for several.
#[inline]
pub(crate) fn may_shelve(size: usize, budget: usize) -> bool {
    size <= budget / GROWTH
}

/// How many bytes too long a block may be for a request, from shelves that hold `shelved` bytes.
///
/// The excess is lost for as long as the block lives. Where blocks come and go the shelves fill up,
/// and a loose fit spares the lock. Where they are mostly kept the shelves stay bare, and only a
/// close fit is taken.
#[inline]
pub(crate) fn shelf_slack(shelved: usize) -> usize {
    shelved / SLAB_WASTE
}

/// Whether a block of `len` bytes may have been given to a request for `size`: it is at least that
/// long, and under twice that. Only shelves hand out such blocks, so the waste arises only while
/// memory is ample.
#[inline]
pub(crate) fn stands_in(len: usize, size: usize) -> bool {
    len.wrapping_sub(size) < size
}

/// The most places in one bucket of a zone with these limits, so that an idle CPU strands few.
pub(crate) fn limited_depth(max_items: usize, max_cached: usize) -> usize {
    (max_items / GROWTH).min(max_cached / FEW_CPUS)
}

/// What a cache zone's item of `size` bytes costs a CPU's budget. Such items are not in the heap's
/// memory, so the cost is capped: a new bucket of them counts as a page at most.
pub(crate) fn foreign_weight(size: usize) -> usize {
    size.clamp(1, PAGE / HANDFUL)
}

/// Whether a zone that met its `limit` is far enough below it to use buckets again.
pub(crate) fn is_clear_of_limit(in_use: usize, limit: usize) -> bool {
    in_use <= limit - limit / FEW_CPUS
}

/// How many of `want` items to build at once for a zone that has `items`. An `init` hook may be
/// dear, or take memory of its own, so a zone builds little ahead of its need.
pub(crate) fn items_to_build(want: usize, items: usize) -> usize {
    want.min(items / 2 + 1)
}

/// How many of `want` items of `size` bytes to carve as blocks of their own. It is few, because any
/// that go unused are freed later and leave holes.
#[inline]
pub(crate) fn items_to_carve(want: usize, size: usize) -> usize {
    want.min((FULL_SLAB / 4 / size.max(1)).clamp(1, HANDFUL))
}

/// Whether a zone without buckets has slabs for items of `size` bytes. It has no buckets so that
/// each item reaches the heap when it is freed, and a large one should not wait for its neighbours.
pub(crate) fn has_slabs_without_buckets(size: usize) -> bool {
    size < MAX_SLAB_ITEM / 2
}

/// The least length of the next slab for a zone that holds `held` bytes in items of `size`, which
/// take `padding` more as blocks of their own. `None` means that such blocks waste less.
///
/// Size classes are few, so in ample `room` they get slabs at once. Named zones may be many, and
/// must earn theirs.
#[inline]
pub(crate) fn slab_len(
    (size, padding): (usize, usize),
    held: usize,
    room: usize,
    is_class: bool,
) -> Option<usize> {
    let allowance = if is_class { room / SLAB_ALLOWANCE } else { 0 };
    let earned = (held / GROWTH)
        .max(held / size.max(1) * padding)
        .max(allowance);
    let len = earned.min(room / SLAB_WASTE).min(FULL_SLAB) & !(PAGE - 1);
    (len > 0 && size <= MAX_SLAB_ITEM).then_some(len)
}

/// Whether a slab of `len` bytes is worth having, if `unused` of them hold no item and its items
/// would take `padding` in all as blocks of their own.
pub(crate) fn is_thrifty(len: usize, unused: usize, padding: usize) -> bool {
    unused <= padding.max(len / SLAB_WASTE)
}

/// Whether to put a single in a free range of `hole` bytes instead of making a slab. That is better
/// if the hole is too short for a slab, and free memory is fragmented: the `longest` range is under
/// half of what is `free`.
pub(crate) fn fills_holes(hole: usize, longest: usize, free: usize) -> bool {
    hole < BULKY && longest < free / 2
}

/// Whether CPUs should take fresh items from different slabs, which costs a slab for each.
///
/// CPUs that take runs from one slab in turn slow each other down for as long as they use them,
/// since the hardware's prefetcher runs on into the other's cache lines.
#[inline]
pub(crate) fn slabs_apart(room: usize) -> bool {
    room / SLAB_ALLOWANCE >= FULL_SLAB
}

/// Whether a request for `len` bytes is large for the `room`. If such a request leaves no free
/// range for another like it, the heap becomes [strained](Pressure::strained).
#[inline]
pub(crate) fn is_large(len: usize, room: usize) -> bool {
    len > room / GROWTH
}

/// How many bytes must be free for a heap of `total` bytes to stop being strained by a request for
/// `len` bytes.
pub(crate) fn relief(len: usize, total: usize) -> usize {
    len.saturating_mul(GROWTH).max(total / 2)
}

/// Whether a block of `size` bytes gets its class's alignment although less was asked for. The gaps
/// that it leaves wear down the free ranges, so in a `strained` heap only pages, and
/// larger blocks, get it.
#[inline]
pub(crate) fn keeps_alignment(size: usize, strained: bool) -> bool {
    !strained || size >= PAGE
}

/// Whether a block of `len` bytes is small enough to be kept away from the end of a [bulky](BULKY)
/// one of `bulky` bytes.
#[inline]
pub(crate) fn is_shy(len: usize, bulky: usize) -> bool {
    len <= bulky / GROWTH
}

/// The size of the free range that a growing block of `len` bytes should move to, and its offset
/// there. It can then double in place, as vectors do, and so can the block before it.
pub(crate) fn headroom(len: usize) -> (usize, usize) {
    (len.saturating_mul(3), len)
}

/// Whether a block that grows from `old` to `new` bytes should go to the free ranges, where it can
/// grow again in place, and not to a cache. Copying a page costs more than the lock. A smaller block
/// is cheap to copy, and placing it with room to grow would only scatter the free ranges.
#[inline]
pub(crate) fn grows_in_ranges(old: usize, new: usize) -> bool {
    new > old && old >= PAGE
}

/// Whether a block of `len` bytes could be worth a chunk of its own.
#[inline]
pub(crate) fn may_want_chunk_alone(len: usize) -> bool {
    len >= VERY_LARGE
}

/// Whether a block of `len` bytes should have its `chunk` to itself. A small block beside it would
/// keep all of the chunk on loan.
pub(crate) fn wants_chunk_alone(len: usize, chunk: usize) -> bool {
    may_want_chunk_alone(len) && len > chunk / 3
}

/// Whether a heap of `total` bytes should borrow more, although emptying its caches has just left
/// it `free` bytes. If that is little compared with the caches' `budget`, they would soon fill up
/// and be emptied again, over and over. `plenty` is what the source is expected to have.
pub(crate) fn is_cramped((total, free): (usize, usize), budget: usize, plenty: usize) -> bool {
    free < (budget / 2).min(plenty).min(total / FEW_CPUS)
}

/// The size of chunk to ask a source for, with `lent` bytes on loan. Memory that can never go back
/// is taken in smaller steps.
pub(crate) fn chunk_len(lent: usize, returnable: bool) -> usize {
    lent / if returnable { 2 } else { GROWTH }
}

/// The sizes of the pieces in which `free` memory is discarded: the least that is worth a call,
/// and the most, which leaves requests the rest meanwhile.
pub(crate) fn discard_pieces(free: usize) -> (usize, usize) {
    (FULL_SLAB, (free / GROWTH).max(FULL_SLAB))
}

/// The most bytes in one of the `debug` feature's quarantines.
pub(crate) fn quarantine_bytes(room: usize) -> usize {
    (room / BUCKET_SHARE).min(MAX_BUDGET / 2)
}
