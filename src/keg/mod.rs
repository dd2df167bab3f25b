//! Kegs: equal items, kept in slabs, or one to a block where slabs would waste memory.
//!
//! A keg takes memory only from free extents. When there is none, its zone reclaims and grows.

mod batch;
mod check;
mod geometry;
mod import;
mod release;
mod slab;

use core::alloc::Layout;

pub(crate) use batch::{BATCH, Batch, Item};
use geometry::Geometry;
use slab::SlabList;

use crate::extent::{Memory, PAGE};
use crate::platform::Platform;
use crate::platform::lock::Lock;

/// The tag of every named zone's keg. A size class's is its index.
pub(crate) const NAMED: u8 = u8::MAX;

/// What happens to an item when its memory joins a zone and when it leaves.
pub(crate) trait Life {
    /// Prepares `item`, for a caller that `may_wait`, and says whether that worked.
    ///
    /// # Safety
    ///
    /// `item` is the caller's, and not prepared. No lock or guard is held.
    unsafe fn begin(&self, item: Item, may_wait: bool) -> bool;

    /// Undoes [`Life::begin`].
    ///
    /// # Safety
    ///
    /// `item` is the caller's, and prepared. No lock or guard is held.
    unsafe fn end(&self, item: Item);
}

/// An item could not be prepared. Those prepared with it have been undone.
pub(crate) struct InitFailed;

/// Prepares `items` in order. If one fails, undoes those before it.
///
/// # Safety
///
/// As for [`Life::begin`], for each item.
#[inline]
pub(crate) unsafe fn begin_all(
    life: Option<&dyn Life>,
    items: impl Iterator<Item = Item> + Clone,
    may_wait: bool,
) -> Result<(), InitFailed> {
    // SAFETY: by the caller's promise.
    let fails = |life: &dyn Life, item| !unsafe { life.begin(item, may_wait) };
    let failed = life.and_then(|life| items.clone().position(|item| fails(life, item)));
    let Some(prepared) = failed else {
        return Ok(());
    };
    // SAFETY: these were just prepared.
    unsafe { end_all(life, items.take(prepared)) };
    Err(InitFailed)
}

/// Undoes the preparation of `items`.
///
/// # Safety
///
/// As for [`Life::end`], for each item.
#[inline]
pub(crate) unsafe fn end_all(life: Option<&dyn Life>, items: impl Iterator<Item = Item>) {
    if let Some(life) = life {
        // SAFETY: by the caller's promise.
        items.for_each(|item| unsafe { life.end(item) });
    }
}

/// When a keg uses slabs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Slabs {
    /// Never: every item is a block, which merges with its neighbours when freed.
    Never,
    /// Once the keg or the heap is large enough that a part-used slab does not matter.
    Earned,
    /// Always, because the keg must be able to hold free items.
    Always,
    /// Always, and one that an item has left stays until the keg ends. It counts as part-used from
    /// then on, so that a trim finds only slabs that nobody has seen.
    Forever,
}

/// What a keg holds. Its size, alignment, tag and life are the same on every call.
#[derive(Clone, Copy)]
pub(crate) struct Spec<'a> {
    /// The distance between items: a multiple of 8 and of `align`.
    pub(crate) size: usize,
    /// The alignment of items.
    pub(crate) align: usize,
    /// What the address map says of this keg's slabs.
    pub(crate) tag: u8,
    /// When to use slabs.
    pub(crate) slabs: Slabs,
    /// Free items that only [`KegRef::take_reserved`] may have.
    pub(crate) reserve: usize,
    /// The items' life cycle.
    pub(crate) life: Option<&'a dyn Life>,
}

/// A keg's figures.
#[derive(Clone, Copy, Default)]
pub(crate) struct KegStats {
    /// Slabs held.
    pub(crate) slabs: u32,
    /// Slabs ever made, wrapping: the next one's colour.
    made: u32,
    /// Bytes in slabs and in single items.
    pub(crate) bytes: usize,
    /// Free items in slabs.
    pub(crate) free: usize,
}

/// What a keg's lock guards. A slab without a free item is in neither list.
struct State {
    /// Slabs with both free and used items, and those kept [for ever](Slabs::Forever).
    partial: SlabList,
    /// Slabs with no used item.
    unused: SlabList,
    /// The figures.
    stats: KegStats,
}

// SAFETY: the slabs are the heap's memory, used only through this value.
unsafe impl Send for State {}

/// The slabs of one kind of item. A size class's keg may move, so nothing points at it.
pub(crate) struct Keg(Lock<State>);

impl Keg {
    /// An empty keg, all zeroes.
    pub(crate) const fn new() -> Self {
        Self(Lock::new(State {
            partial: SlabList::new(),
            unused: SlabList::new(),
            stats: KegStats {
                slabs: 0,
                made: 0,
                bytes: 0,
                free: 0,
            },
        }))
    }
}

/// A keg with all that it needs to work. Unless it may be `ANY` zone's, it is a size class's, and
/// what only named zones need compiles to nothing.
pub(crate) struct KegRef<'a, P, const ANY: bool = true> {
    /// The keg.
    pub(crate) keg: &'a Keg,
    /// What it holds.
    pub(crate) spec: Spec<'a>,
    /// Where its memory comes from, the same on every call.
    pub(crate) memory: Memory<'a, P>,
}

impl<P: Platform, const ANY: bool> KegRef<'_, P, ANY> {
    /// The items' life cycle. A size class has one only for the `debug` feature.
    fn life(&self) -> Option<&dyn Life> {
        self.spec.life.filter(|_| ANY || cfg!(feature = "debug"))
    }

    /// Whether it may not fall back on single items.
    fn needs_slabs(&self) -> bool {
        ANY && matches!(self.spec.slabs, Slabs::Always | Slabs::Forever)
    }

    /// Whether it keeps every slab that an item has left.
    fn keeps_slabs(&self) -> bool {
        ANY && self.spec.slabs == Slabs::Forever
    }

    /// What this keg's slabs carry to tell them from others with the same tag.
    fn id(&self) -> usize {
        if ANY && self.spec.tag == NAMED {
            core::ptr::from_ref(self.keg).addr()
        } else {
            0
        }
    }

    /// The figures.
    pub(crate) fn stats(&self) -> KegStats {
        self.keg.0.lock::<P>().stats
    }

    /// The least free extent with which the keg can get an item.
    pub(crate) fn need(&self) -> Layout {
        let Spec { size, align, .. } = self.spec;
        let (size, align) = if self.needs_slabs() {
            (Geometry::smallest(&self.spec).len, align.max(PAGE))
        } else {
            (size, align)
        };
        // Sizes and alignments of items are checked to be far below the limits of a layout.
        Layout::from_size_align(size, align).unwrap_or(Layout::new::<u8>())
    }

    /// Accounts for a block that has become one of this keg's single items.
    pub(crate) fn adopt(&self) {
        self.keg.0.lock::<P>().stats.bytes += crate::extent::padded(self.spec.size);
    }

    /// Accounts for a single item that has become something else.
    pub(crate) fn disown(&self) {
        let stats = &mut self.keg.0.lock::<P>().stats;
        stats.bytes = stats
            .bytes
            .saturating_sub(crate::extent::padded(self.spec.size));
    }
}
