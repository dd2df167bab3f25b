//! Kegs: slabs of equal items.
//!
//! A keg never touches an item, and runs no hook. It makes a slab only when it is told to, and only
//! from free memory.

mod check;
mod geometry;
mod items;
mod picture;
mod slab;
mod slabs;
#[cfg(all(test, not(loom)))]
mod tests;

use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

pub(crate) use geometry::Geometry;
pub(crate) use items::Subset;
use slab::SlabList;

use crate::extent::Extents;
use crate::platform::Platform;
use crate::platform::lock::Lock;
use crate::platform::sync::Gauge;

/// An item of a zone.
pub(crate) type Item = NonNull<u8>;

/// A place for an item, in a bucket or on the stack.
pub(crate) type Place = MaybeUninit<Item>;

/// The items in `places`.
///
/// # Safety
///
/// Each has been written.
#[inline]
pub(crate) unsafe fn items_in(places: &[Place]) -> &[Item] {
    // SAFETY: a place has an item's layout, and the caller promises that it holds one.
    unsafe { core::slice::from_raw_parts(places.as_ptr().cast(), places.len()) }
}

/// The tag of every named zone's keg. A size class's is its index.
pub(crate) const NAMED: u8 = u8::MAX;

/// What a keg holds. It is the same on every call.
#[derive(Clone, Copy)]
pub(crate) struct Spec {
    /// The distance between items: a multiple of 8 and of `align`.
    pub(crate) size: usize,
    /// The alignment of items.
    pub(crate) align: usize,
    /// What the address map says of this keg's slabs.
    pub(crate) tag: u8,
    /// Once an item has left a slab, that slab is never freed until the keg is closed. It stays in
    /// the list of part-used ones.
    pub(crate) keeps_slabs: bool,
}

/// What a keg's lock guards. A slab without a free item is in neither list.
struct State {
    /// Slabs with both free and used items.
    partial: SlabList,
    /// Slabs with no used item.
    unused: SlabList,
    /// Items in all slabs, free or not.
    items: usize,
}

// SAFETY: the slabs are the heap's memory, used only through this value.
unsafe impl Send for State {}

/// The slabs of one kind of item. A size class's keg may move, so nothing points at it.
#[repr(align(64))]
pub(crate) struct Keg {
    /// The lists.
    state: Lock<State>,
    /// All slabs.
    slabs: Gauge,
    /// Slabs in the list of unused ones.
    unused: Gauge,
    /// Bytes in all slabs.
    bytes: Gauge,
    /// Free items.
    free: Gauge,
}

impl Keg {
    /// An empty keg, all zeroes.
    pub(crate) const fn new() -> Self {
        Self {
            state: Lock::new(State {
                partial: SlabList::new(),
                unused: SlabList::new(),
                items: 0,
            }),
            slabs: Gauge::new(0),
            unused: Gauge::new(0),
            bytes: Gauge::new(0),
            free: Gauge::new(0),
        }
    }

    /// How many slabs it has. If that is 0, an item that the caller has is in no slab of this keg.
    #[inline]
    pub(crate) fn slabs(&self) -> usize {
        self.slabs.get()
    }

    /// How many of them could be freed.
    #[inline]
    pub(crate) fn unused_slabs(&self) -> usize {
        self.unused.get()
    }

    /// The bytes in its slabs.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes.get()
    }

    /// The free items in its slabs.
    #[inline]
    pub(crate) fn free(&self) -> usize {
        self.free.get()
    }

    /// The items in its slabs, free or not.
    pub(crate) fn items<P: Platform>(&self) -> usize {
        self.state.lock::<P>().items
    }

    /// The items that are out of its slabs.
    pub(crate) fn lent<P: Platform>(&self) -> usize {
        let state = self.state.lock::<P>();
        state.items - self.free()
    }
}

/// A keg, with what it holds and where its memory comes from. Both are the same on every call.
pub(crate) struct KegRef<'a, P> {
    /// The keg.
    pub(crate) keg: &'a Keg,
    /// What it holds.
    pub(crate) spec: Spec,
    /// Where its memory comes from.
    pub(crate) extents: &'a Extents,
    /// The platform of their locks.
    platform: PhantomData<fn() -> P>,
}

impl<'a, P: Platform> KegRef<'a, P> {
    /// `keg`, which holds `spec` in `extents`.
    #[inline]
    pub(crate) fn new(keg: &'a Keg, spec: Spec, extents: &'a Extents) -> Self {
        Self {
            keg,
            spec,
            extents,
            platform: PhantomData,
        }
    }

    /// What this keg's slabs carry to tell them from others with the same tag.
    #[inline]
    fn id(&self) -> usize {
        if self.spec.tag == NAMED {
            core::ptr::from_ref(self.keg).addr()
        } else {
            0
        }
    }
}
