//! The frame allocators that are compared, each behind direct, out-of-line calls.

use std::mem::MaybeUninit;
use std::{ptr, thread};

use bitmap_allocator::{BitAlloc, BitAlloc1M};
use buddy_system_allocator::FrameAllocator;
use spin::mutex::SpinMutex;
use umalloc::frames::{FrameConfig, Frames, Request};
use umalloc::platform::Guard;

use crate::recorded::Recorded;

/// Bytes in a frame.
pub const FRAME: u64 = 4096;

/// Frames in a huge page.
pub const HUGE: u64 = 512;

/// CPUs with buckets: those of the traces.
const CPUS: usize = 4;

/// Where umalloc's frames start.
const BASE: u64 = 4 << 30;

/// An allocator of frames. It names a run by any number that it likes, and panics if it has none.
pub trait Pager: Send + Sync + 'static {
    /// An allocator of `bytes` of frames, from a multiple of 1 GiB.
    fn new(bytes: u64) -> Self;

    /// Takes a frame.
    fn take(&self) -> u64;

    /// Frees a frame.
    fn put(&self, frame: u64);

    /// Takes `count` frames in a row, at a multiple of 2^`order` frames.
    fn take_run(&self, count: u64, order: u32) -> u64;

    /// Frees such a run.
    fn put_run(&self, run: u64, count: u64);

    /// [`take_any`](Self::take_any), with the hint that the run will last if the allocator has one.
    fn take_lasting(&self, order: u32) -> u64 {
        self.take_any(order)
    }

    /// How far into the memory `run` is, in frames.
    fn place(run: u64) -> u64 {
        run
    }

    /// Takes an aligned run of 2^`order` frames, by the call for single frames if it is one.
    fn take_any(&self, order: u32) -> u64 {
        if order == 0 {
            self.take()
        } else {
            self.take_run(1 << order, order)
        }
    }

    /// Frees what [`take_any`](Self::take_any) gave.
    fn put_any(&self, run: u64, order: u32) {
        if order == 0 {
            self.put(run);
        } else {
            self.put_run(run, 1 << order);
        }
    }
}

/// umalloc's allocator, with the guard `G`.
pub struct Ours<G: Guard> {
    /// The allocator.
    frames: Frames<Recorded<G>, CPUS>,
    /// Its tables, which are dropped after it.
    tables: Vec<MaybeUninit<u8>>,
}

impl<G: Guard> Pager for Ours<G> {
    fn new(bytes: u64) -> Self {
        let config = FrameConfig::new();
        let mut ours = Self {
            frames: Frames::new(config),
            tables: vec![MaybeUninit::new(1); config.table_size(bytes, 1, CPUS)],
        };
        let tables = ptr::slice_from_raw_parts_mut(ours.tables.as_mut_ptr(), ours.tables.len());
        // SAFETY: the frames are only numbers. The tables outlive every use of the allocator.
        let added = unsafe { ours.frames.add(Some(BASE..BASE + bytes), [], &mut *tables) };
        added.expect("the tables have the stated size");
        ours
    }

    #[inline(never)]
    fn take(&self) -> u64 {
        self.frames.alloc().expect("a free frame").into_raw()
    }

    #[inline(never)]
    fn put(&self, frame: u64) {
        // SAFETY: nothing is behind the frames.
        unsafe { self.frames.free(frame, 1) }.expect("a frame in use");
    }

    #[inline(never)]
    fn take_run(&self, count: u64, order: u32) -> u64 {
        let run = (self.frames).alloc_run(Request::frames(count).align(FRAME << order));
        run.expect("a free run").into_raw()
    }

    #[inline(never)]
    fn put_run(&self, run: u64, count: u64) {
        // SAFETY: nothing is behind the frames.
        unsafe { self.frames.free(run, count) }.expect("a run in use");
    }

    #[inline(never)]
    fn take_lasting(&self, order: u32) -> u64 {
        let request = Request::frames(1 << order).align(FRAME << order);
        let run = self.frames.alloc_run(request.lasting());
        run.expect("a free run").into_raw()
    }

    fn place(run: u64) -> u64 {
        (run - BASE) / FRAME
    }
}

/// `bitmap-allocator`, with the tree `T`. The default holds up to 4 GiB.
pub struct Bitmap<T = BitAlloc1M>(Box<SpinMutex<T>>);

impl<T: BitAlloc + Send + 'static> Pager for Bitmap<T> {
    fn new(bytes: u64) -> Self {
        // A large tree passes through the stack, several times over if the build is not optimised.
        let builder = thread::Builder::new().stack_size(8 * size_of::<T>() + (1 << 20));
        let made = builder.spawn(|| Self(Box::new(SpinMutex::new(T::DEFAULT))));
        let bitmap = made.expect("a thread").join().expect("no panic");
        bitmap.0.lock().insert(0..(bytes / FRAME) as usize);
        bitmap
    }

    #[inline(never)]
    fn take(&self) -> u64 {
        self.0.lock().alloc().expect("a free frame") as u64
    }

    #[inline(never)]
    fn put(&self, frame: u64) {
        assert!(self.0.lock().dealloc(frame as usize));
    }

    #[inline(never)]
    fn take_run(&self, count: u64, order: u32) -> u64 {
        let run = (self.0.lock()).alloc_contiguous(None, count as usize, order as usize);
        run.expect("a free run") as u64
    }

    #[inline(never)]
    fn put_run(&self, run: u64, count: u64) {
        assert!((self.0.lock()).dealloc_contiguous(run as usize, count as usize));
    }
}

/// The `FrameAllocator` of `buddy_system_allocator`, whose lists are in the system's heap.
pub struct Buddy(SpinMutex<FrameAllocator<32>>);

impl Pager for Buddy {
    fn new(bytes: u64) -> Self {
        let mut buddy = FrameAllocator::new();
        buddy.insert(0..(bytes / FRAME) as usize);
        Self(SpinMutex::new(buddy))
    }

    #[inline(never)]
    fn take(&self) -> u64 {
        self.0.lock().alloc(1).expect("a free frame") as u64
    }

    #[inline(never)]
    fn put(&self, frame: u64) {
        self.0.lock().dealloc(frame as usize, 1);
    }

    /// It aligns every run to its length, which is all that any workload asks.
    #[inline(never)]
    fn take_run(&self, count: u64, _order: u32) -> u64 {
        self.0.lock().alloc(count as usize).expect("a free run") as u64
    }

    #[inline(never)]
    fn put_run(&self, run: u64, count: u64) {
        self.0.lock().dealloc(run as usize, count as usize);
    }
}
