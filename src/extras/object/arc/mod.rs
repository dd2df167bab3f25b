//! Counted pointers into a zone: [`ArcZone`], [`ZoneArc`] and [`ZoneWeak`].

mod counts;
mod strong;
mod weak;
mod zone;

use core::ptr::NonNull;

pub use strong::ZoneArc;
pub use weak::ZoneWeak;
pub use zone::ArcZone;

use crate::core::HeapRef;
use crate::extras::object::Zone;
use crate::platform::{Fault, FaultKind, Platform};
use counts::Counts;

/// An item of an [`ArcZone`]. No reference to a whole one is made, as its value may be gone.
#[repr(C)]
struct Item<T: ?Sized> {
    /// The counts and the zone.
    header: Header,
    /// Valid while the strong count is above zero.
    value: T,
}

/// The start of an [`Item`].
struct Header {
    /// How many strong and weak pointers lead to the item.
    counts: Counts,
    /// The item's `Zone`, with its type erased. Every pointer to the item borrows that zone.
    zone: NonNull<()>,
}

/// A view of an item's header, in a zone of the heap `H`. It is valid while a strong or weak
/// pointer keeps the item from being freed.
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
    /// `item` is an item of an `ArcZone<_, H>`, and the caller holds a strong or weak count on it
    /// for as long as it uses the result.
    #[inline]
    unsafe fn of<T: ?Sized>(item: NonNull<Item<T>>) -> Self {
        let header = item.cast::<Header>().as_ptr();
        // SAFETY: the caller promises to hold a count, which keeps the header allocated. The
        // pointer that owns that count borrows the zone, which therefore has not moved.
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
/// `value` was derived from a pointer to a whole [`Item`], and `align` is the alignment of the
/// value's type.
#[inline]
unsafe fn item_of<T: ?Sized>(value: *const T, align: usize) -> NonNull<Item<T>> {
    // This is where `repr(C)` puts the second field.
    let offset = size_of::<Header>().next_multiple_of(align);
    // SAFETY: the caller promises that `value` is the field of an `Item` and has that item's
    // provenance. So the item starts `offset` bytes earlier, and is not null.
    unsafe { NonNull::new_unchecked(value.byte_sub(offset) as *mut Item<T>) }
}
