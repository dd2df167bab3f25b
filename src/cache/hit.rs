//! The hit path: an item from this CPU's bucket, or into it.
//!
//! A hit takes no lock, writes only to this CPU's cache, calls nothing, cannot panic and never
//! touches the item.

use super::{Pin, Slot};
use crate::keg::Item;
use crate::platform::Platform;
use crate::platform::guard::Access;
use crate::platform::guard::Ports;
use crate::platform::sync::Ordering;

/// Runs `work` on this CPU's slot at byte `offset`, if the cache is free and has one.
///
/// # Safety
///
/// `offset` is a multiple of a slot's size, or `usize::MAX`. `P` is the platform of `ports`.
#[inline(always)]
unsafe fn with_slot<P: Platform, R>(
    ports: &Ports,
    offset: usize,
    work: impl FnOnce(&Slot) -> Option<R>,
) -> Option<R> {
    let _pin = Pin::<P>::new();
    let port = P::Guard::find::<P>(ports)?;
    if !P::Guard::try_enter::<P>(port) {
        return None;
    }
    // Relaxed: the guard orders these with the writes that set up the table.
    let result = if offset < port.open.load(Ordering::Relaxed) {
        // SAFETY: the table has that many bytes of slots, and the guard makes them ours.
        work(unsafe { &*port.table.load(Ordering::Relaxed).add(offset).cast() })
    } else {
        None
    };
    // SAFETY: it was entered above.
    unsafe { P::Guard::leave(port) };
    result
}

/// Takes an item from this CPU's bucket for the zone whose slot is at `offset`, if the next one
/// `fits`.
///
/// # Safety
///
/// `offset` is from [`slot_offset`](super::slot_offset) for a live zone of these ports, or
/// `usize::MAX`. `P` is their platform.
#[inline(always)]
pub(crate) unsafe fn pop<P: Platform>(
    ports: &Ports,
    offset: usize,
    fits: impl FnOnce(Item) -> bool,
) -> Option<Item> {
    // SAFETY: the caller vouches for the offset and the platform.
    unsafe {
        with_slot::<P, _>(ports, offset, |slot| {
            let item = slot.pop(fits)?;
            slot.count_request();
            Some(item)
        })
    }
}

/// Puts `item` in this CPU's bucket for the zone whose slot is at `offset`, if there is room.
///
/// # Safety
///
/// As for [`pop`]; `item` is that zone's, and is not used again if it was taken.
#[inline(always)]
pub(crate) unsafe fn push<P: Platform>(ports: &Ports, offset: usize, item: Item) -> bool {
    // SAFETY: the caller vouches for the offset and the platform.
    unsafe { with_slot::<P, _>(ports, offset, |slot| slot.push(item).then_some(())) }.is_some()
}
