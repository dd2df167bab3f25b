//! [`PerCpuZone`]: a zone that hands out one value for each CPU.

use core::alloc::Layout;
use core::fmt;
use core::marker::PhantomData;

use super::PerCpu;
use super::chunks::{Chunks, Shape};
use crate::core::debug::Site;
use crate::core::until_served;
use crate::core::{AllocError, AllocFlags, HeapRef, NoHooks, ZoneError, ZoneStats};
use crate::extras::object::Zone;
use crate::extras::object::init::Init;

/// A named cache of memory for per-CPU values of `T`, in the heap `H`, handed out as [`PerCpu`]s.
///
/// No cache line holds values of two CPUs. One CPU's values of up to 256 bytes are packed side by
/// side, so a counter costs each CPU a word and not a line.
///
/// ```
/// use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
/// use umalloc::{Heap, PerCpuZone, StaticMemory};
///
/// static MEMORY: StaticMemory<{ 1 << 20 }> = StaticMemory::new();
/// static HEAP: Heap = Heap::with_memory(&MEMORY);
/// static PEAKS: PerCpuZone<AtomicU32, &Heap> = PerCpuZone::new(&HEAP, "peak", 4);
///
/// let peak = PEAKS.alloc(|_cpu| AtomicU32::new(0))?;
/// peak.local().fetch_max(17, Relaxed);
/// assert_eq!(peak.iter().map(|each| each.load(Relaxed)).max(), Some(17));
/// # Ok::<(), umalloc::AllocError>(())
/// ```
///
/// The zone holds no values, so it is `Send` and `Sync` whatever `T` is.
pub struct PerCpuZone<T, H: HeapRef> {
    /// The allocator of columns. Invariant: its shape is [`Self::SHAPE`].
    chunks: Chunks<H>,
    /// The type of the values.
    values: PhantomData<fn() -> T>,
}

impl<T, H: HeapRef> PerCpuZone<T, H> {
    /// How values of `T` are laid out in a chunk's rows.
    pub(super) const SHAPE: Shape = Shape::of(Layout::new::<T>());

    /// A zone called `name`, for CPUs numbered below `cpus`. It takes no memory until it is first
    /// used.
    ///
    /// # Panics
    ///
    /// Where [`PerCpuZone::create`] refuses the arguments. In a `static` that is a compile error.
    pub const fn new(heap: H, name: &'static str, cpus: usize) -> Self {
        assert!(cpus > 0, "{}", ZoneError::NoCpus.message());
        let zone = Zone::new(heap, Self::SHAPE.config(name, cpus));
        Self {
            // SAFETY: the zone was just made with `SHAPE.config` for `cpus`, which was checked not
            // to be 0.
            chunks: unsafe { Chunks::new(zone, Self::SHAPE, cpus) },
            values: PhantomData,
        }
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
        let zone = Zone::create(heap, Self::SHAPE.config(name, cpus), NoHooks)?;
        Ok(Self {
            // SAFETY: the zone was just made with `SHAPE.config` for `cpus`, which was checked not
            // to be 0.
            chunks: unsafe { Chunks::new(zone, Self::SHAPE, cpus) },
            values: PhantomData,
        })
    }

    /// Gives each CPU the value, or the [`Init`], that `make` returns for its number. If that
    /// panics, the values so far are dropped and the memory is freed.
    ///
    /// # Errors
    ///
    /// If there is no memory. `make` has not run.
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn alloc<I: Init<T>>(
        &self,
        make: impl FnMut(usize) -> I,
    ) -> Result<PerCpu<'_, T, H>, AllocError> {
        self.alloc_with_flags(make, AllocFlags::empty())
    }

    /// [`PerCpuZone::alloc`], served as `flags` say.
    ///
    /// # Errors
    ///
    /// Names the cause. `make` has not run.
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn alloc_with_flags<I: Init<T>>(
        &self,
        make: impl FnMut(usize) -> I,
        flags: AllocFlags,
    ) -> Result<PerCpu<'_, T, H>, AllocError> {
        let (heap, need) = (self.chunks.zone.heap.core(), self.chunks.zone.awaited());
        let site = Site::here();
        let column = until_served([heap], flags, need, |flags| self.chunks.take(flags, site))?;
        // SAFETY: the column was just taken from `chunks`, which by its invariant has the shape of
        // `T`.
        Ok(unsafe { PerCpu::build(column.cast(), &self.chunks, make) })
    }

    /// The zone's figures. Its items are chunks, each with the values of up to 64 handles.
    pub fn stats(&self) -> ZoneStats {
        self.chunks.zone.stats()
    }
}

impl<T, H: HeapRef> fmt::Debug for PerCpuZone<T, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerCpuZone")
            .field("name", &self.chunks.zone.config.name)
            .field("cpus", &self.chunks.cpus)
            .finish_non_exhaustive()
    }
}
