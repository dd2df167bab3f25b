//! [`PerCpu`]: the owner of one value for each CPU.

use core::fmt;
use core::marker::PhantomData;
use core::mem;
use core::ops::Range;
use core::ptr::NonNull;

use super::PerCpuZone;
use super::chunks::Chunks;
use crate::core::HeapRef;
use crate::extras::object::init::Init;
use crate::platform::local;

/// A value for each CPU, in a [`PerCpuZone`]. It is two words. Dropping it drops them all.
///
/// A task may be interrupted, preempted or moved while it uses its CPU's value, and any CPU may
/// iterate. So the values are shared, like those of a slice: change them through atomics or a
/// lock, which stay cheap because they are seldom contended. That is sound under either guard.
pub struct PerCpu<'z, T, H: HeapRef> {
    /// Invariant: a column of `chunks` with a valid value in each of its `chunks.cpus` rows, all
    /// owned by this handle.
    first: NonNull<T>,
    /// The allocator, which has the shape of `T`.
    chunks: &'z Chunks<H>,
    /// Dropping the handle drops `T`s.
    owns: PhantomData<T>,
}

// SAFETY: the handle owns its values, which are `Send`, and `Chunks` takes a column back from any
// CPU.
unsafe impl<T: Send, H: HeapRef> Send for PerCpu<'_, T, H> {}
// SAFETY: a shared handle gives only shared values.
unsafe impl<T: Sync, H: HeapRef> Sync for PerCpu<'_, T, H> {}

/// The place of CPU number `cpu` in the column that starts at `first`.
#[inline]
fn place<T, H: HeapRef>(first: NonNull<T>, cpu: usize) -> *mut T {
    (first.as_ptr()).wrapping_byte_add(cpu * PerCpuZone::<T, H>::SHAPE.row)
}

impl<'z, T, H: HeapRef> PerCpu<'z, T, H> {
    /// Fills the column at `first` with what `make` describes.
    ///
    /// # Safety
    ///
    /// The caller owns the column and gives it up. `chunks` is its allocator, with the shape of `T`.
    pub(super) unsafe fn build<I: Init<T>>(
        first: NonNull<T>,
        chunks: &'z Chunks<H>,
        mut make: impl FnMut(usize) -> I,
    ) -> Self {
        let mut column = Column {
            first,
            chunks,
            valid: 0..0,
        };
        for cpu in 0..chunks.cpus {
            // SAFETY: the caller gives up a column with the shape of `T`, and `cpu` is one of its
            // rows. The place is viewed as a `MaybeUninit<T>`, which needs no value.
            make(cpu).init(unsafe { &mut *place::<T, H>(first, cpu).cast() });
            column.valid.end += 1;
        }
        mem::forget(column);
        Self {
            first,
            chunks,
            owns: PhantomData,
        }
    }

    /// The value of the CPU that the caller is on, or has just been on.
    ///
    /// A CPU number beyond the zone's count wraps around. If the platform gives no CPU numbers,
    /// threads or tasks are spread over the values.
    #[inline]
    pub fn local(&self) -> &T {
        let cpu = local::place::<H::Platform>(self.chunks.cpus);
        // SAFETY: `local::place` returns a number below `cpus`, and by the invariant of `first`
        // each such row has a valid value. The result borrows the handle.
        unsafe { &*place::<T, H>(self.first, cpu) }
    }

    /// The value of the CPU numbered `cpu`, if the zone has so many.
    #[inline]
    pub fn get(&self, cpu: usize) -> Option<&T> {
        // SAFETY: `cpu` is below `cpus`, and by the invariant of `first` each such row has a valid
        // value. The result borrows the handle.
        (cpu < self.chunks.cpus).then(|| unsafe { &*place::<T, H>(self.first, cpu) })
    }

    /// Every CPU's value, by number.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &T> {
        // SAFETY: by the invariant of `first` each row below `cpus` has a valid value. The results
        // borrow the handle.
        (0..self.chunks.cpus).map(|cpu| unsafe { &*place::<T, H>(self.first, cpu) })
    }

    /// Every CPU's value, by number, to change.
    #[inline]
    pub fn iter_mut(&mut self) -> impl ExactSizeIterator<Item = &mut T> {
        // SAFETY: by the invariant of `first` each row below `cpus` has a valid value. Each is
        // visited once, and the results borrow the handle mutably.
        (0..self.chunks.cpus).map(|cpu| unsafe { &mut *place::<T, H>(self.first, cpu) })
    }
}

impl<T, H: HeapRef> Drop for PerCpu<'_, T, H> {
    fn drop(&mut self) {
        let mut column = Column {
            first: self.first,
            chunks: self.chunks,
            valid: 0..self.chunks.cpus,
        };
        // If one value's drop panics, the column's own drop still does the rest.
        column.drop_values();
    }
}

impl<T: fmt::Debug, H: HeapRef> fmt::Debug for PerCpu<'_, T, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// The owner of a column that is being filled or emptied.
struct Column<'z, T, H: HeapRef> {
    /// The column.
    first: NonNull<T>,
    /// Its allocator.
    chunks: &'z Chunks<H>,
    /// Invariant: these rows have valid values, which nothing else will drop.
    valid: Range<usize>,
}

impl<T, H: HeapRef> Column<'_, T, H> {
    /// Drops the values.
    fn drop_values(&mut self) {
        for cpu in &mut self.valid {
            // SAFETY: by the invariant of `valid` the row has a value. The loop has just taken it
            // out of that range, so it is not dropped again after a panic.
            unsafe { place::<T, H>(self.first, cpu).drop_in_place() };
        }
    }
}

impl<T, H: HeapRef> Drop for Column<'_, T, H> {
    fn drop(&mut self) {
        self.drop_values();
        // SAFETY: a `Column` owns a column that came from `chunks.take`, and this is its last use.
        unsafe { self.chunks.give(self.first.cast()) };
    }
}
