//! The hit path: an item from this CPU's bucket, or into it.
//!
//! A hit takes no lock, writes only to this CPU's cache, calls nothing, cannot panic and never
//! touches the item.

use super::table::Header;
use super::{Pin, Slot};
use crate::keg::Item;
use crate::platform::Platform;
use crate::platform::guard::Access;
use crate::platform::guard::Ports;
use crate::platform::sync::Ordering;

/// Where a zone's slot is in every CPU's table: a [`slot_offset`](super::slot_offset).
#[derive(Clone, Copy)]
pub(crate) enum SlotAt {
    /// One that every table has: a size class's, or one of a frame allocator's two.
    Fixed(usize),
    /// That of a named zone, which a table may be too short for. It is `usize::MAX` for a zone that
    /// has no slot yet.
    Named(usize),
}

/// Runs `work` on one slot of this CPU's cache, unless the cache is busy or lacks that slot.
///
/// # Safety
///
/// `at` holds a slot's offset, which if `Fixed` is within every table of these ports. `P` is the
/// platform of `ports`.
#[inline(always)]
unsafe fn with_slot<P: Platform, R>(
    ports: &Ports,
    at: SlotAt,
    work: impl FnOnce(&Slot) -> Option<R>,
) -> Option<R> {
    let _pin = Pin::<P>::new();
    let port = P::Guard::find_for_hit::<P>(ports)?;
    if !P::Guard::try_enter::<P>(port) {
        return None;
    }
    // Relaxed: the guard orders this with the writes that set up the table.
    let slots = port.gate.load(Ordering::Relaxed);
    // SAFETY: by the contract of `Access`, the gate of an entered port is not null, and no other
    // hit is using its table. The caller promises that a fixed offset is in range. A named one is
    // tested against the header, which every heap's table has.
    let result = unsafe {
        match at {
            SlotAt::Named(offset) if offset >= (*slots.cast::<Header>().sub(1)).len => None,
            SlotAt::Fixed(offset) | SlotAt::Named(offset) => work(&*slots.add(offset).cast()),
        }
    };
    // SAFETY: the guard was taken above.
    unsafe { P::Guard::leave(port) };
    result
}

/// Takes the newest item from this CPU's bucket in the slot `at`, if there is one and it `fits`.
///
/// # Safety
///
/// `at` is that of a live zone of these ports, and `P` is their platform.
#[inline(always)]
pub(crate) unsafe fn pop<P: Platform>(
    ports: &Ports,
    at: SlotAt,
    fits: impl FnOnce(Item) -> bool,
) -> Option<Item> {
    // SAFETY: the caller promises a live zone's offset, and the platform of these ports.
    unsafe {
        with_slot::<P, _>(ports, at, |slot| {
            let item = slot.pop(fits)?;
            slot.count_request();
            Some(item)
        })
    }
}

/// Puts `item` in this CPU's bucket in the slot `at`, and says whether that had room.
///
/// # Safety
///
/// As for [`pop`]; `item` is that zone's, and is not used again if it was taken.
#[inline(always)]
pub(crate) unsafe fn push<P: Platform>(ports: &Ports, at: SlotAt, item: Item) -> bool {
    // SAFETY: the caller promises a live zone's offset, and the platform of these ports.
    unsafe { with_slot::<P, _>(ports, at, |slot| slot.push(item).then_some(())) }.is_some()
}
