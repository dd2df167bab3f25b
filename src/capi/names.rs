//! The names of C's zones. Each is copied once and kept for ever, because Rust code may keep a
//! zone's statistics, name and all, after the zone and C's string are gone.

use core::alloc::Layout;
use core::cell::UnsafeCell;
use core::ffi::CStr;
use core::{ptr, slice, str};

use crate::extent::{QUANTUM, Source};
use crate::heap::Core;
use crate::platform::Platform;
use crate::platform::lock::Lock;
use crate::zone::AllocFlags;

/// Bytes of names in a page.
const PAGE: usize = 2000;
/// A name is cut to this many bytes.
const LONGEST: usize = 63;

/// How far a page is filled.
struct Fill {
    /// Bytes written.
    len: usize,
    /// The next page, which is in the heap.
    next: Option<&'static Names>,
}

/// A page of names, each followed by a zero. The first page is a `static`.
///
/// # Invariants
///
/// The first `len` bytes are UTF-8 and never change. The rest are used only under the lock.
pub struct Names {
    /// How far it is filled.
    fill: Lock<Fill>,
    /// The names.
    bytes: UnsafeCell<[u8; PAGE]>,
}

// SAFETY: by the invariant.
unsafe impl Sync for Names {}

impl Names {
    /// No names.
    #[allow(clippy::new_without_default, reason = "only a `static` is of use")]
    pub const fn new() -> Self {
        Self {
            fill: Lock::new(Fill { len: 0, next: None }),
            bytes: UnsafeCell::new([0; PAGE]),
        }
    }

    /// A copy of `name`, as far as it is UTF-8 and short enough, unless there is no memory for it.
    pub(super) fn keep<P: Platform>(
        &'static self,
        name: &CStr,
        heap: &Core<P, impl Source>,
    ) -> Option<&'static str> {
        let name = &name.to_bytes()[..name.count_bytes().min(LONGEST)];
        let name = name.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let mut page = self;
        loop {
            page = match page.find_or_add::<P>(name) {
                Ok(kept) => return Some(kept),
                Err(Some(next)) => next,
                Err(None) => page.add_page(heap)?,
            };
        }
    }

    /// This page's copy of `name`, made now if there is room. Otherwise the next page, if any.
    fn find_or_add<P: Platform>(
        &'static self,
        name: &str,
    ) -> Result<&'static str, Option<&'static Self>> {
        let mut fill = self.fill.lock::<P>();
        let first = self.bytes.get().cast::<u8>();
        // SAFETY: by the invariant. The name goes to unused bytes, before a zero that is there.
        unsafe {
            let text = |start, len| str::from_utf8_unchecked(slice::from_raw_parts(start, len));
            let mut known = text(first, fill.len).split_terminator('\0');
            if let Some(kept) = known.find(|&known| known == name) {
                return Ok(kept);
            }
            if fill.len + name.len() >= PAGE {
                return Err(fill.next);
            }
            let place = first.add(fill.len);
            place.copy_from_nonoverlapping(name.as_ptr(), name.len());
            fill.len += name.len() + 1;
            Ok(text(place, name.len()))
        }
    }

    /// The page after this one, from `heap` unless another CPU is quicker.
    fn add_page<P: Platform>(&self, heap: &Core<P, impl Source>) -> Option<&'static Self> {
        let layout = Layout::new::<Self>().align_to(QUANTUM).ok()?.pad_to_align();
        let block = heap.alloc_metadata(layout, AllocFlags::empty())?;
        // SAFETY: the block is fresh, and the heap lasts for ever. It is freed only if it was not
        // linked, and so nobody else has seen it.
        unsafe {
            block.cast().write(Self::new());
            let new = block.cast().as_ref();
            let next = *self.fill.lock::<P>().next.get_or_insert(new);
            if !ptr::eq(next, block.as_ptr().cast()) {
                heap.extents().free_metadata::<P>(block, layout.size());
            }
            Some(next)
        }
    }
}
