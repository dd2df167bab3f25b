//! Counted pointers into a zone: [`ArcZone`], [`ZoneArc`] and [`ZoneWeak`].

mod counts;
mod strong;
mod weak;
mod zone;

use core::ptr::NonNull;

pub use strong::ZoneArc;
pub use weak::ZoneWeak;
pub use zone::ArcZone;

use crate::heap::HeapRef;
use crate::object::Zone;
use crate::platform::{Fault, FaultKind, Platform};
use counts::Counts;

/// An item of an [`ArcZone`]. No reference to a whole one is made, as its value may be gone.
#[repr(C)]
struct Item<T: ?Sized> {
    /// What its pointers share.
    header: Header,
    /// Valid while the strong count is above zero.
    value: T,
}

/// The start of an [`Item`].
struct Header {
    /// Its pointers.
    counts: Counts,
    /// Its `Zone`, which every one of its pointers borrows.
    zone: NonNull<()>,
}

/// An item that a strong or weak pointer keeps from being freed, in a zone of the heap `H`.
struct Held<'a, H: HeapRef> {
    /// Its counts.
    counts: &'a Counts,
    /// Its zone.
    zone: &'a Zone<H>,
}

impl<H: HeapRef> Held<'_, H> {
    /// The header of `item`.
    ///
    /// # Safety
    ///
    /// It is an item of an `ArcZone<_, H>`, on which the caller has a count while it uses this.
    #[inline]
    unsafe fn of<T: ?Sized>(item: NonNull<Item<T>>) -> Self {
        let header = item.cast::<Header>().as_ptr();
        // SAFETY: the caller's count keeps the header alive, and its pointer borrows the zone.
        unsafe {
            Self {
                counts: &(*header).counts,
                zone: (*header).zone.cast().as_ref(),
            }
        }
    }

    /// Reports that a count of this item is too high.
    #[cold]
    #[inline(never)]
    fn overflow(self) -> ! {
        let fault = Fault::new(FaultKind::CountOverflow, (&raw const *self.counts).addr());
        H::Platform::fatal(&fault.in_zone(self.zone.config.name))
    }
}

/// The item whose value is at `value` and is aligned to `align`.
///
/// # Safety
///
/// `value` was derived from a pointer to a whole [`Item`].
#[inline]
unsafe fn item_of<T: ?Sized>(value: *const T, align: usize) -> NonNull<Item<T>> {
    // This is where `repr(C)` puts the second field.
    let offset = size_of::<Header>().next_multiple_of(align);
    // SAFETY: by the caller's promise the item starts there, and an item is not null.
    unsafe { NonNull::new_unchecked(value.byte_sub(offset) as *mut Item<T>) }
}
