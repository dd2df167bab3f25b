//! Per-CPU data, UMA's `UMA_ZONE_PCPU`: one handle for a value on each CPU.
//!
//! The zone's items are *chunks*. A chunk has a *row* of whole cache lines for each CPU, and then a
//! header. A handle owns one *column*: the same offset in every row. So a cache line holds only one
//! CPU's values.
//!
//! ```text
//! | CPU 0: a b c . . | CPU 1: a b c . . | CPU 2: a b c . . | header |
//! ```

use core::cell::Cell;
use core::marker::PhantomData;
use core::ops::Range;
use core::ptr::NonNull;
use core::{fmt, mem};

use super::init::Init;
use super::raw::{Zone, uma_zfree};
use crate::core::debug::Site;
use crate::core::{AllocError, AllocFlags, HeapRef, NoHooks};
use crate::core::{ZoneConfig, ZoneError, ZoneFlags, ZoneStats};
use crate::extras::list::{Links, List};
use crate::platform::lock::Lock;
use crate::platform::sync::{self, AtomicUsize, Ordering};
use crate::platform::{CACHE_LINE, local};

/// The length of a row that several handles share: a counter for each bit of [`Header::free`].
const SHARED_ROW: usize = 64 * size_of::<usize>();

/// How values of one type lie in a chunk.
#[derive(Clone, Copy)]
struct Shape {
    /// Bytes from one column to the next. A row has 1 to 64 columns.
    column: usize,
    /// Bytes in a row, a multiple of `align`.
    row: usize,
    /// The alignment of a chunk, at least a cache line. With several columns it equals `row`, and with
    /// one the value starts its row. Either way, a value's offset in its row is its address modulo this.
    align: usize,
}

impl Shape {
    const fn of<T>() -> Self {
        const fn max(a: usize, b: usize) -> usize {
            if a > b { a } else { b }
        }
        let column = max(max(size_of::<T>(), align_of::<T>()), SHARED_ROW / 64);
        let least = if column <= SHARED_ROW / 2 {
            SHARED_ROW
        } else {
            CACHE_LINE
        };
        let align = max(align_of::<T>(), least);
        let row = column.next_multiple_of(align);
        Self { column, row, align }
    }

    /// A bit for each column.
    const fn all(self) -> u64 {
        u64::MAX >> (64 - self.row / self.column)
    }
}

/// The end of a chunk.
struct Header {
    /// A bit for each free column.
    free: Cell<u64>,
    links: Links<Self>,
}

impl AsRef<Links<Self>> for Header {
    fn as_ref(&self) -> &Links<Self> {
        &self.links
    }
}

/// Exactly those chunks of a zone that have both a free column and one in use.
struct Partial(List<Header>);

// SAFETY: headers are plain data, and only the holder of the list's lock touches any of the zone's.
unsafe impl Send for Partial {}

/// An allocator of columns, each of which is known by the address of its value in the first row.
struct Columns<H: HeapRef> {
    /// Invariant: its items are chunks of `shape` with `cpus` rows, and `cpus` is not 0.
    zone: Zone<H>,
    shape: Shape,
    cpus: usize,
    /// No other lock is taken under this one.
    partial: Lock<Partial>,
}

impl<H: HeapRef> Columns<H> {
    /// Takes a column, from a new chunk if no other has one.
    fn take(&self, flags: AllocFlags, site: Site) -> Result<NonNull<u8>, AllocError> {
        let rows = self.shape.row * self.cpus;
        let partial = self.partial.lock::<H::Platform>();
        if let Some(header) = partial.0.first() {
            // SAFETY: the lock is held, and a listed header is valid and has a free column. Its chunk
            // starts `rows` bytes before it.
            unsafe {
                let free = &header.as_ref().free;
                let index = free.get().trailing_zeros() as usize;
                free.set(free.get() & !(1 << index));
                if free.get() == 0 {
                    partial.0.remove(header);
                }
                return Ok(header.cast::<u8>().sub(rows).add(index * self.shape.column));
            }
        }
        drop(partial);
        let chunk = self.zone.alloc_from(flags, site)?;
        let (free, links) = (Cell::new(self.shape.all() & !1), Links::new());
        // SAFETY: the chunk is fresh, and has room for a header after its rows. Those are whole cache
        // lines, so the header is aligned. `give` takes it out of the list before it frees the chunk.
        unsafe {
            let header = chunk.add(rows).cast();
            header.write(Header { free, links });
            if self.shape.all() != 1 {
                self.partial.lock::<H::Platform>().0.push(header);
            }
        }
        Ok(chunk)
    }

    /// Takes `column` back, and frees its chunk if no other column is in use.
    ///
    /// # Safety
    ///
    /// It is from [`Columns::take`] on this allocator, and is not used again.
    unsafe fn give(&self, column: NonNull<u8>) {
        let offset = column.addr().get() & (self.shape.align - 1);
        // SAFETY: the column lies `offset` bytes into a live chunk of this zone, whose header is used
        // under the lock. The chunk was listed exactly if it had a free column. Once none is in use and
        // it has left the list, nothing else leads to it.
        unsafe {
            let chunk = column.sub(offset);
            let header = chunk.add(self.shape.row * self.cpus).cast::<Header>();
            let partial = self.partial.lock::<H::Platform>();
            let before = header.as_ref().free.get();
            let free = before | 1 << (offset / self.shape.column);
            header.as_ref().free.set(free);
            if before == 0 {
                partial.0.push(header);
            }
            if free == self.shape.all() {
                partial.0.remove(header);
                drop(partial);
                uma_zfree(&self.zone, chunk);
            }
        }
    }
}

/// A named cache of memory for per-CPU values of `T`, in the heap `H`, handed out as [`PerCpu`]s.
///
/// No cache line holds values of two CPUs. One CPU's values of up to 32 words are packed side by
/// side, so a counter costs each CPU a word and not a line.
///
/// The zone holds no values, so it is `Send` and `Sync` whatever `T` is.
pub struct PerCpuZone<T, H: HeapRef> {
    /// Invariant: it has the shape of `T`.
    columns: Columns<H>,
    values: PhantomData<fn() -> T>,
}

impl<T, H: HeapRef> PerCpuZone<T, H> {
    /// A zone called `name`, for CPUs numbered below `cpus`. It takes no memory until it is first
    /// used.
    ///
    /// # Panics
    ///
    /// Where [`PerCpuZone::create`] refuses the arguments. In a `static` that is a compile error.
    pub const fn new(heap: H, name: &'static str, cpus: usize) -> Self {
        assert!(cpus > 0, "{}", ZoneError::NoCpus.message());
        Self::over(Zone::new(heap, Self::config(name, cpus)), cpus)
    }

    /// Makes a zone now.
    ///
    /// # Errors
    ///
    /// If `cpus` is 0, the values are too large or aligned to over 64 KiB, or there is no memory.
    pub fn create(heap: H, name: &'static str, cpus: usize) -> Result<Self, ZoneError> {
        if cpus == 0 {
            return Err(ZoneError::NoCpus);
        }
        Zone::create(heap, Self::config(name, cpus), NoHooks).map(|zone| Self::over(zone, cpus))
    }

    const fn config(name: &'static str, cpus: usize) -> ZoneConfig {
        let Shape { row, align, .. } = Shape::of::<T>();
        let size = row.saturating_mul(cpus).saturating_add(size_of::<Header>());
        // No buckets: an empty chunk is large, and should go back to the heap at once.
        (ZoneConfig::new(name, size).align(align)).flags(ZoneFlags::NO_BUCKETS)
    }

    /// Wraps `zone`, which was made with [`config`](Self::config) for `cpus`.
    const fn over(zone: Zone<H>, cpus: usize) -> Self {
        let (shape, partial) = (Shape::of::<T>(), Lock::new(Partial(List::new())));
        let columns = Columns {
            zone,
            shape,
            cpus,
            partial,
        };
        Self {
            columns,
            values: PhantomData,
        }
    }

    /// Gives each CPU the value, or the [`Init`], that `make` returns for its number. That runs only
    /// if there is memory. If it panics, the values so far are dropped and the memory is freed.
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn alloc<I: Init<T>>(
        &self,
        make: impl FnMut(usize) -> I,
    ) -> Result<PerCpu<'_, T, H>, AllocError> {
        self.alloc_with_flags(make, AllocFlags::empty())
    }

    /// [`PerCpuZone::alloc`], served as `flags` say.
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn alloc_with_flags<I: Init<T>>(
        &self,
        mut make: impl FnMut(usize) -> I,
        flags: AllocFlags,
    ) -> Result<PerCpu<'_, T, H>, AllocError> {
        let (columns, site) = (&self.columns, Site::here());
        let first = (columns.zone)
            .until_served(1, flags, |flags| columns.take(flags, site))?
            .cast();
        let mut built = Built(first, columns, 0..0);
        for cpu in 0..columns.cpus {
            // SAFETY: the column is ours and has the shape of `T`, and `cpu` is one of its rows. The
            // place is viewed as a `MaybeUninit<T>`, which needs no value.
            make(cpu).init(unsafe { &mut *place::<T>(first, cpu).cast() });
            built.2.end += 1;
        }
        mem::forget(built);
        Ok(PerCpu {
            first,
            columns,
            owns: PhantomData,
        })
    }

    /// The zone's figures. Its items are chunks, each with the values of up to 64 handles.
    pub fn stats(&self) -> ZoneStats {
        self.columns.zone.stats()
    }
}

impl<T, H: HeapRef> fmt::Debug for PerCpuZone<T, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Columns { zone, cpus, .. } = &self.columns;
        f.debug_tuple("PerCpuZone").field(zone).field(cpus).finish()
    }
}

/// The place of CPU number `cpu` in the column that starts at `first`.
fn place<T>(first: NonNull<T>, cpu: usize) -> *mut T {
    (first.as_ptr()).wrapping_byte_add(cpu * const { Shape::of::<T>().row })
}

/// A column that is being filled or emptied, its allocator, and the rows that have values. It owns the
/// column and those values.
struct Built<'z, T, H: HeapRef>(NonNull<T>, &'z Columns<H>, Range<usize>);

impl<T, H: HeapRef> Built<'_, T, H> {
    fn drop_values(&mut self) {
        for cpu in &mut self.2 {
            // SAFETY: the row has a value. The loop has just taken it out of the range, so it is not
            // dropped again after a panic.
            unsafe { place(self.0, cpu).drop_in_place() };
        }
    }
}

impl<T, H: HeapRef> Drop for Built<'_, T, H> {
    fn drop(&mut self) {
        self.drop_values();
        // SAFETY: this owns a column that came from that allocator, and this is its last use.
        unsafe { self.1.give(self.0.cast()) };
    }
}

/// A value for each CPU, in a [`PerCpuZone`]. It is two words. Dropping it drops them all.
///
/// A task may be interrupted, preempted or moved while it uses its CPU's value, and any CPU may
/// iterate. So the values are shared, like those of a slice: change them through atomics or a
/// lock, which stay cheap because they are seldom contended.
pub struct PerCpu<'z, T, H: HeapRef> {
    /// Invariant: a column of `columns`, which has the shape of `T`, with a valid value in each row.
    /// This handle owns it and them.
    first: NonNull<T>,
    columns: &'z Columns<H>,
    owns: PhantomData<T>,
}

// SAFETY: the handle owns its values, which are `Send`, and a column may be freed on any CPU.
unsafe impl<T: Send, H: HeapRef> Send for PerCpu<'_, T, H> {}
// SAFETY: a shared handle gives only shared values.
unsafe impl<T: Sync, H: HeapRef> Sync for PerCpu<'_, T, H> {}

impl<T, H: HeapRef> PerCpu<'_, T, H> {
    /// The value of the CPU that the caller is on, or has just been on.
    ///
    /// A CPU number beyond the zone's count wraps around. If the platform gives no CPU numbers,
    /// threads or tasks are spread over the values.
    pub fn local(&self) -> &T {
        let cpu = local::place::<H::Platform>(self.columns.cpus);
        // SAFETY: that number is below `cpus`, so its row has a value. The result borrows the handle.
        unsafe { &*place(self.first, cpu) }
    }

    /// The value of the CPU numbered `cpu`, if the zone has so many.
    pub fn get(&self, cpu: usize) -> Option<&T> {
        // SAFETY: each row below `cpus` has a value. The result borrows the handle.
        (cpu < self.columns.cpus).then(|| unsafe { &*place(self.first, cpu) })
    }

    /// Every CPU's value, by number.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &T> {
        // SAFETY: each row below `cpus` has a value. The results borrow the handle.
        (0..self.columns.cpus).map(|cpu| unsafe { &*place(self.first, cpu) })
    }

    /// Every CPU's value, by number, to change.
    pub fn iter_mut(&mut self) -> impl ExactSizeIterator<Item = &mut T> {
        // SAFETY: each row below `cpus` has a value, and is visited once. The results borrow the
        // handle mutably.
        (0..self.columns.cpus).map(|cpu| unsafe { &mut *place(self.first, cpu) })
    }
}

impl<T, H: HeapRef> Drop for PerCpu<'_, T, H> {
    fn drop(&mut self) {
        // If one value's drop panics, the drop of the `Built` still does the rest.
        Built(self.first, self.columns, 0..self.columns.cpus).drop_values();
    }
}

impl<T: fmt::Debug, H: HeapRef> fmt::Debug for PerCpu<'_, T, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// One CPU's part of a [`Counter`].
pub struct Count(AtomicUsize);

impl Count {
    /// What this CPU has added, less what it has subtracted, wrapping.
    pub fn get(&self) -> usize {
        // Relaxed: a counter guards no data.
        self.0.load(Ordering::Relaxed)
    }
}

impl Default for Count {
    fn default() -> Self {
        Self(AtomicUsize::new(0))
    }
}

impl fmt::Debug for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

/// A wrapping `usize` count that is cheap to change and costs a load for each CPU to read. No
/// change is lost to an interrupt or a move between CPUs. It orders no other memory.
pub type Counter<'z, H> = PerCpu<'z, Count, H>;

impl<'z, H: HeapRef> Counter<'z, H> {
    /// A counter at zero, if there is memory for one.
    pub fn new(zone: &'z PerCpuZone<Count, H>) -> Result<Self, AllocError> {
        zone.alloc(|_| Count::default())
    }

    /// Adds `amount` to this CPU's part.
    pub fn add(&self, amount: usize) {
        sync::add::<H::Platform>(&self.local().0, amount);
    }

    /// Subtracts `amount`, which another CPU may have added, from this CPU's part.
    pub fn sub(&self, amount: usize) {
        self.add(amount.wrapping_neg());
    }

    /// The sum of all parts. They are read one by one, so it is exact only while nobody changes
    /// them: it may see a subtraction and miss the addition before it.
    pub fn sum(&self) -> usize {
        self.iter().map(Count::get).fold(0, usize::wrapping_add)
    }
}
