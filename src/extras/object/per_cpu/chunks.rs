//! Chunks: the memory of per-CPU values.
//!
//! A chunk has a *row* of whole cache lines for each CPU, and then a header. A handle owns one
//! *column*: the same offset in every row. So a cache line holds only one CPU's values.
//!
//! ```text
//! | CPU 0: a b c . . | CPU 1: a b c . . | CPU 2: a b c . . | header |
//! ```

use core::alloc::Layout;
use core::ptr::NonNull;

use crate::core::debug::Site;
use crate::core::{AllocError, AllocFlags, HeapRef, ZoneConfig, ZoneFlags};
use crate::extras::object::{Zone, uma_zfree};
use crate::platform::CACHE_LINE;
use crate::platform::lock::Lock;

/// The longest row that several handles share. It holds 64 counters of 8 bytes, and keeps a chunk
/// for 32 CPUs near 16 KiB.
const SHARED_ROW: usize = 512;

/// How values of one layout lie in a row.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// Bytes from one column to the next; not 0.
    column: usize,
    /// Columns in a row: 1 to 64.
    columns: usize,
    /// Bytes in a row, a multiple of `align`.
    pub(super) row: usize,
    /// The alignment of a chunk, at least a cache line. With several columns it equals `row`, and
    /// with one the value starts its row. Either way, a value's offset in its row is its address
    /// modulo this.
    align: usize,
}

impl Shape {
    /// The shape for values of `layout`.
    pub(super) const fn of(layout: Layout) -> Self {
        let column = max(layout.size(), layout.align());
        if column > SHARED_ROW / 2 {
            let align = max(layout.align(), CACHE_LINE);
            return Self {
                column,
                columns: 1,
                row: column.next_multiple_of(align),
                align,
            };
        }
        // A row has at most 64 columns, because `Header::free` has a bit for each.
        let row = min(1 << (column * u64::BITS as usize).ilog2(), SHARED_ROW);
        Self {
            column,
            columns: row / column,
            row,
            align: row,
        }
    }

    /// A bit for each column.
    const fn all(self) -> u64 {
        u64::MAX >> (u64::BITS as usize - self.columns)
    }

    /// The configuration of a zone called `name`, whose items are chunks for `cpus`.
    pub(super) const fn config(self, name: &'static str, cpus: usize) -> ZoneConfig {
        let size = (self.row.saturating_mul(cpus)).saturating_add(size_of::<Header>());
        // No buckets: an empty chunk is large, and should go back to the heap at once.
        (ZoneConfig::new(name, size).align(self.align)).flags(ZoneFlags::NO_BUCKETS)
    }
}

/// The larger one, for `const` contexts.
const fn max(a: usize, b: usize) -> usize {
    if a > b { a } else { b }
}

/// The smaller one, for `const` contexts.
const fn min(a: usize, b: usize) -> usize {
    if a < b { a } else { b }
}

/// The end of a chunk.
struct Header {
    /// A bit for each free column.
    free: u64,
    /// The previous chunk in [`Partial`].
    previous: Option<NonNull<Header>>,
    /// The next one.
    next: Option<NonNull<Header>>,
}

/// The chunks that have a free column.
///
/// # Invariants
///
/// The list has exactly those chunks of the zone that have a free column, and each of them also has
/// a column in use. Every header of the zone, listed or not, is touched only under the list's lock.
struct Partial(Option<NonNull<Header>>);

// SAFETY: headers are plain data, and by the type's invariant only the holder of the list touches
// them.
unsafe impl Send for Partial {}

impl Partial {
    /// Sets the free columns of the chunk of `header` to `free`. The chunk joins the list if it was
    /// full, and leaves it if `free` is 0.
    ///
    /// # Safety
    ///
    /// `header` is a valid header of this list's zone, and is in the list exactly if its `free` is
    /// not 0.
    unsafe fn set_free(&mut self, header: NonNull<Header>, free: u64) {
        // SAFETY: the caller promises that `header` is valid, and that its links are current if it
        // has a free column. Its neighbours are listed, so by the type's invariant they are live
        // headers.
        unsafe {
            let Header {
                previous,
                next,
                free: before,
            } = header.read();
            (*header.as_ptr()).free = free;
            if before == 0 && free != 0 {
                let (previous, next) = (None, self.0.replace(header));
                header.write(Header {
                    free,
                    previous,
                    next,
                });
                if let Some(next) = next {
                    (*next.as_ptr()).previous = Some(header);
                }
            } else if before != 0 && free == 0 {
                match previous {
                    Some(previous) => (*previous.as_ptr()).next = next,
                    None => self.0 = next,
                }
                if let Some(next) = next {
                    (*next.as_ptr()).previous = previous;
                }
            }
        }
    }
}

/// An allocator of columns. A column is identified by the address of its value in the first row.
pub(super) struct Chunks<H: HeapRef> {
    /// The chunks, as `shape.config` describes them for `cpus`.
    pub(super) zone: Zone<H>,
    /// Their rows' shape.
    shape: Shape,
    /// Rows in each; not 0.
    pub(super) cpus: usize,
    /// Those with a free column. No other lock is taken under this one.
    partial: Lock<Partial>,
}

impl<H: HeapRef> Chunks<H> {
    /// An allocator over `zone`.
    ///
    /// # Safety
    ///
    /// `zone` was made with `shape.config` for `cpus`, and `cpus` is not 0.
    pub(super) const unsafe fn new(zone: Zone<H>, shape: Shape, cpus: usize) -> Self {
        Self {
            zone,
            shape,
            cpus,
            partial: Lock::new(Partial(None)),
        }
    }

    /// Bytes from a chunk's start to its header.
    fn rows(&self) -> usize {
        self.shape.row * self.cpus
    }

    /// Takes a column, from a new chunk if no other has one.
    pub(super) fn take(&self, flags: AllocFlags, site: Site) -> Result<NonNull<u8>, AllocError> {
        let mut partial = self.partial.lock::<H::Platform>();
        if let Some(header) = partial.0 {
            // SAFETY: by the invariant of `Partial`, whose lock is held, a listed header is valid
            // and has a free column. Its chunk starts `rows()` bytes before it.
            unsafe {
                let free = header.as_ref().free;
                partial.set_free(header, free & (free - 1));
                let offset = free.trailing_zeros() as usize * self.shape.column;
                return Ok(header.cast::<u8>().sub(self.rows()).add(offset));
            }
        }
        drop(partial);
        // SAFETY: all hooks accept a null argument.
        let chunk = unsafe { self.zone.alloc_at(core::ptr::null_mut(), flags, site) }?;
        // SAFETY: the chunk was just allocated, and the caller of `new` promised that chunks have
        // room for a header after their rows. Rows are whole cache lines, so the header is aligned.
        // It starts with no free column and unlisted, as `set_free` requires.
        unsafe {
            let header = chunk.add(self.rows()).cast();
            header.write(Header {
                free: 0,
                previous: None,
                next: None,
            });
            (self.partial.lock::<H::Platform>()).set_free(header, self.shape.all() & !1);
        }
        Ok(chunk)
    }

    /// Takes `column` back, and frees its chunk if no other column is in use.
    ///
    /// # Safety
    ///
    /// It is from [`Chunks::take`] on this allocator, and is not used again.
    pub(super) unsafe fn give(&self, column: NonNull<u8>) {
        let offset = column.addr().get() & (self.shape.align - 1);
        // SAFETY: the caller promises that the column is from `take`, so it lies `offset` bytes
        // into a live chunk of this zone. The header is read under the lock. Once no column is in
        // use and the chunk has left the list, nothing else leads to it, so it can be freed.
        unsafe {
            let chunk = column.sub(offset);
            let header = chunk.add(self.rows()).cast::<Header>();
            let mut partial = self.partial.lock::<H::Platform>();
            let free = header.as_ref().free | 1 << (offset / self.shape.column);
            let is_empty = free == self.shape.all();
            partial.set_free(header, if is_empty { 0 } else { free });
            drop(partial);
            if is_empty {
                uma_zfree(&self.zone, chunk);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_layout_gets_rows_of_whole_lines_that_hold_its_columns() {
        for align in (0..13).map(|bits| 1 << bits) {
            for size in (0..=8192).step_by(align) {
                let shape = Shape::of(Layout::from_size_align(size, align).unwrap());
                assert!((1..=64).contains(&shape.columns));
                assert!(shape.column >= size && shape.column.is_multiple_of(align));
                assert!(shape.columns * shape.column <= shape.row);
                assert!((shape.columns - 1) * shape.column < shape.align);
                assert!(shape.align >= CACHE_LINE.max(align) && shape.align.is_power_of_two());
                assert!(shape.row.is_multiple_of(shape.align));
            }
        }
    }
}
