//! A slab's share of a picture of memory.

use super::slab::Slab;
use super::{Geometry, KegRef};
use crate::extent::{Canvas, Part};
use crate::platform::Platform;

impl<P: Platform> KegRef<'_, P> {
    /// Paints the header, the padding and the free items of the slab at `start`, if there is one
    /// and it is this keg's. Says whether it was.
    pub(crate) fn paint_slab(&self, canvas: &mut Canvas, start: usize) -> bool {
        let _state = self.keg.state.lock::<P>();
        let ranges = self.extents.lock::<P>();
        let slab = match ranges.slab_at(start) {
            // SAFETY: the address map gave the slab, and this keg's lock is held. The extent lock
            // keeps it alive, even if it is another keg's or is on its way out of this one.
            Some((slab, tag)) if tag == self.spec.tag => unsafe { Slab::at(slab, self.id()) },
            _ => None,
        };
        let Some(slab) = slab.filter(|slab| slab.start() == start) else {
            return false;
        };
        let (Geometry { len, first, count }, size) = (slab.geometry(), self.spec.size);
        let end = start + first + count * size;
        canvas.paint(start, first, Part::Metadata);
        canvas.paint(end, start + len - end, Part::Metadata);
        if slab.free() > 0 {
            let mut free = start + first;
            for lent in slab.lent(size).chain([end]) {
                canvas.paint(free, lent - free, Part::Cached);
                free = lent.saturating_add(size);
            }
        }
        true
    }
}
