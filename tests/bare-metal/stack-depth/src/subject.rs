//! What the workload asks of a heap, in Rust or in C. Each method measures the calls that it makes.

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;

use fastrand::Rng;
use umalloc::{AllocFlags, Reclaim, ZoneFlags};

use crate::gauge::Row;

/// A block, or a zone's item.
pub type Item = NonNull<u8>;

/// Where a zone's items come from, and what they are. C takes the last three as [`Family::Hooked`].
#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    /// A keg of its own, and hooks.
    Hooked,
    /// Another zone's keg.
    Secondary,
    /// A store.
    Cache,
    /// A keg over a source of its own.
    OwnSource,
    /// As `Hooked`, but its first use creates it.
    Lazy,
    /// A typed zone, which its first use creates.
    Typed,
    /// A pool, which its first use creates.
    Pool,
}

/// A zone to make.
#[derive(Clone, Copy)]
pub struct Plan {
    /// Its family.
    pub family: Family,
    /// Its items, where the family leaves a choice.
    pub layout: Layout,
    /// Its flags.
    pub flags: ZoneFlags,
}

/// Something to do to a zone.
#[derive(Clone, Copy)]
pub enum Control {
    /// Limit the items in use.
    Limit(usize),
    /// Limit the cached items.
    MaxCached(usize),
    /// Set items aside.
    Reserve(usize),
    /// Take memory for items.
    Prealloc(usize),
    /// Give memory back.
    Reclaim(Reclaim),
}

impl Control {
    /// Where it counts.
    pub fn row(self) -> Row {
        match self {
            Self::Reclaim(_) => Row::Reclaim,
            _ => Row::Control,
        }
    }
}

/// A way to ask for frames.
#[derive(Clone, Copy, PartialEq)]
pub enum Frames {
    /// One.
    Single,
    /// One that is zeroed.
    Zeroed,
    /// One, by the call for many.
    Many,
    /// This many in a row.
    Run(u64),
    /// The same, with the hint that they will stay.
    Lasting(u64),
}

impl Frames {
    /// How many it gives.
    pub fn count(self) -> u64 {
        match self {
            Self::Run(count) | Self::Lasting(count) => count,
            _ => 1,
        }
    }
}

/// A heap. Frames are mapped at their addresses, and only a heap on frames is asked about them.
pub trait Subject {
    /// Its zones.
    type Zone;

    /// Whether the workload can reach `row` here. It fails if it does not.
    fn has(&self, row: Row) -> bool;

    /// Adds `len` bytes at `start`, as a new region or to the one that `ends` there.
    ///
    /// # Safety
    /// The memory is the heap's for ever.
    unsafe fn add(&self, start: *mut u8, len: usize, ends: bool) -> bool;

    /// Adds the frames of `map`. The first call `starts` the heap.
    ///
    /// # Safety
    /// The memory is the heap's for ever.
    unsafe fn add_frames(&self, map: &[Range<u64>; 2], starts: bool) -> bool;

    /// The address of some frames.
    fn alloc_frames(&self, frames: Frames) -> Option<u64>;

    /// Frees the `count` frames at `address`.
    ///
    /// # Safety
    /// They are the caller's.
    unsafe fn free_frames(&self, address: u64, count: u64);

    /// How many frames are free. This is not measured.
    fn frames_left(&self) -> u64;

    /// A block, which is not empty. It heeds those of `flags` that it can.
    fn alloc(&self, layout: Layout, flags: AllocFlags) -> Option<Item>;

    /// Gives `block` another `size`, which is not zero.
    ///
    /// # Safety
    /// It is a live block of `layout`.
    unsafe fn realloc(&self, block: Item, layout: Layout, size: usize) -> Option<Item>;

    /// Frees `block`.
    ///
    /// # Safety
    /// It is a live block, of `layout` if there is one.
    unsafe fn free(&self, block: Item, layout: Option<Layout>);

    /// Makes a zone. A secondary one is on the keg of `other`.
    fn create(&self, plan: Plan, other: Option<&Self::Zone>) -> Option<Self::Zone>;

    /// Destroys `zone`, which has no item in use.
    fn destroy(&self, zone: Self::Zone);

    /// An item of `zone`.
    fn zone_alloc(&self, zone: &Self::Zone, flags: AllocFlags) -> Option<Item>;

    /// Frees `item`.
    ///
    /// # Safety
    /// It is a live item of `zone`.
    unsafe fn zone_free(&self, zone: &Self::Zone, item: Item);

    /// Does `control` to `zone`.
    fn control(&self, zone: &Self::Zone, control: Control);

    /// Reclaims at `level`, or else flushes this CPU.
    fn reclaim(&self, level: Option<Reclaim>);

    /// Asks for every report, and checks the heap.
    fn report(&self);

    /// Makes some of the calls that only this language has, with `zone` and requests of `layout`.
    fn others(&self, zone: Option<&Self::Zone>, layout: Layout, random: &mut Rng);
}
