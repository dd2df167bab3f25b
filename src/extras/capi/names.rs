//! The names of C's zones. Each is copied once and kept for ever, because Rust code may keep a
//! zone's statistics, name and all, after the zone and C's string are gone.

use core::cell::UnsafeCell;
use core::ffi::c_char;
use core::ptr::NonNull;
use core::{slice, str};

use super::{Library, Refusal};
use crate::core::ZoneError;
use crate::core::source::Source;
use crate::platform::Platform;
use crate::platform::lock::Lock;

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

// SAFETY: by the invariant, each byte is either never written again or used only under the lock.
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

    /// This page's copy of `name`, made now if there is room. Otherwise the next page, if any.
    fn find_or_add<P: Platform>(
        &'static self,
        name: &str,
    ) -> Result<&'static str, Option<&'static Self>> {
        let mut fill = self.fill.lock::<P>();
        let first = self.bytes.get().cast::<u8>();
        // SAFETY: by the invariant, the filled bytes never change and are UTF-8, as is any piece of
        // them between zeroes. The rest are ours under the lock, and the name fits them with a zero.
        unsafe {
            let mut known = slice::from_raw_parts(first, fill.len).split(|&byte| byte == 0);
            // Bytes are compared one by one, which spares a kernel `memcmp`.
            if let Some(kept) = known.find(|known| known.iter().copied().eq(name.bytes())) {
                return Ok(str::from_utf8_unchecked(kept));
            }
            if fill.len + name.len() >= PAGE {
                return Err(fill.next);
            }
            let place = first.add(fill.len);
            place.copy_from_nonoverlapping(name.as_ptr(), name.len());
            fill.len += name.len() + 1;
            Ok(str::from_utf8_unchecked(slice::from_raw_parts(
                place,
                name.len(),
            )))
        }
    }
}

/// The start of `bytes`, as far as it is UTF-8.
pub(super) fn valid_start(bytes: &[u8]) -> &str {
    bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid())
}

impl<P: Platform, S: Source, const CPUS: usize> Library<P, S, CPUS> {
    /// The copy of `name` in `names`, as far as it is UTF-8 and no longer than [`LONGEST`].
    ///
    /// # Safety
    ///
    /// `name` is null or a C string. `names` is used with this heap alone.
    #[inline(never)]
    pub(super) unsafe fn keep_name(
        self,
        names: &'static Names,
        name: *const c_char,
    ) -> Result<&'static str, Refusal> {
        if name.is_null() {
            return Err(Refusal::Invalid("the name is NULL"));
        }
        // SAFETY: the caller promises a C string, and no byte after its zero is read.
        let name = valid_start(unsafe {
            let len = (0..LONGEST).take_while(|&at| *name.add(at) != 0).count();
            slice::from_raw_parts(name.cast(), len)
        });
        let mut page = names;
        loop {
            page = match page.find_or_add::<P>(name) {
                Ok(kept) => return Ok(kept),
                Err(Some(next)) => next,
                Err(None) => self.add_names(page).ok_or(ZoneError::OutOfMemory)?,
            };
        }
    }

    /// The page of names after `last`, which is made now unless another CPU is quicker.
    fn add_names(self, last: &Names) -> Option<&'static Names> {
        let new = self.new_part(Names::new)?;
        // SAFETY: the block has just been written, and the heap lasts for ever. It is freed only if
        // it was not linked, and then nobody else has seen it.
        unsafe {
            let next = *last.fill.lock::<P>().next.get_or_insert(new.as_ref());
            if NonNull::from(next) != new {
                self.free_part(new);
            }
            Some(next)
        }
    }
}
