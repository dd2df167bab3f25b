//! Requests to a zone that state a layout.

use core::alloc::Layout;
use core::ptr::NonNull;

use crate::core::{AllocError, AllocFlags, HeapRef, Hooks, ZoneFlags};
use crate::extras::object::{Zone, uma_zalloc};
use crate::platform::CACHE_LINE;

impl<H: HeapRef, L: Hooks> Zone<H, L> {
    /// Whether an item can hold `layout`.
    #[inline]
    pub(super) fn fits(&self, layout: Layout) -> bool {
        let on_lines = self.config.flags.contains(ZoneFlags::CACHE_ALIGN);
        layout.size() <= self.config.size
            && (layout.align() <= self.config.align || (on_lines && layout.align() <= CACHE_LINE))
    }

    /// [`uma_zalloc`], for a caller that needs the item to hold `layout`.
    ///
    /// With one of the `Allocator` features, a zone without hooks serves `Box::new_in` this way.
    ///
    /// # Errors
    ///
    /// [`AllocError::DoesNotFit`] if the layout exceeds the size or the alignment in the zone's
    /// configuration; otherwise as for [`uma_zalloc`].
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn try_alloc(&self, layout: Layout, flags: AllocFlags) -> Result<NonNull<u8>, AllocError> {
        if !self.fits(layout) {
            return Err(AllocError::DoesNotFit);
        }
        uma_zalloc(self, flags)
    }
}
