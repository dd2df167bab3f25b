//! What the tests of frames share: allocators over numbers, over real memory, and a page table.

use std::collections::BTreeMap;
use std::ops::{Deref, Range};
use std::ptr;
use std::sync::{Mutex, MutexGuard};

use umalloc::HookError;
use umalloc::frames::{FrameConfig, FrameError, FrameSize, Frames, Mapper, Request};
use umalloc::platform::Platform;

pub use crate::arena::Ram;

/// Bytes in a small frame.
pub const FRAME: u64 = 4096;
/// Bytes in a mebibyte.
pub const MIB: u64 = 1 << 20;
/// Bytes in a gibibyte.
pub const GIB: u64 = 1 << 30;
/// Each frame size.
pub const FRAME_SIZES: [FrameSize; 3] = [FrameSize::Kib4, FrameSize::Kib16, FrameSize::Kib64];
/// CPUs with buckets.
pub const CPUS: usize = 4;

/// An allocator, with the memory that it must not outlive.
pub struct Rig<P: Platform> {
    frames: Frames<P, CPUS>,
    config: FrameConfig,
    tables: Mutex<Vec<Vec<u8>>>,
    /// The memory behind its frames, if there is any.
    pub ram: Option<Ram>,
}

impl<P: Platform> Deref for Rig<P> {
    type Target = Frames<P, CPUS>;

    fn deref(&self) -> &Self::Target {
        &self.frames
    }
}

impl<P: Platform> Rig<P> {
    /// No frames yet.
    pub fn empty(config: FrameConfig) -> Self {
        Self {
            frames: Frames::new(config),
            config,
            tables: Mutex::default(),
            ram: None,
        }
    }

    /// Frames of 4 KiB in `usable`, with nothing behind them.
    pub fn new(usable: &[Range<u64>]) -> Self {
        Self::with(FrameConfig::new(), usable)
    }

    /// Frames of any kind in `usable`, with nothing behind them.
    pub fn with(config: FrameConfig, usable: &[Range<u64>]) -> Self {
        let rig = Self::empty(config);
        rig.add(usable, &[]).unwrap();
        rig
    }

    /// No frames yet, but a direct map of real memory at the `physical` addresses below `limit`.
    pub fn backed(config: FrameConfig, physical: Range<u64>, limit: u64) -> Self {
        let (mut rig, ram) = (Self::empty(config), Ram::new(physical.end - physical.start));
        let offset = ram.addresses().start.wrapping_sub(physical.start) as usize;
        // SAFETY: the tests add only frames in `physical`, or from `limit` on.
        unsafe { rig.set_direct_map(offset, limit) }.unwrap();
        rig.ram = Some(ram);
        rig
    }

    /// Frames of 4 KiB at the `physical` addresses, with real memory behind them.
    pub fn mapped(physical: Range<u64>) -> Self {
        let rig = Self::backed(FrameConfig::new(), physical.clone(), u64::MAX);
        rig.add(&[physical], &[]).unwrap();
        rig
    }

    /// Virtual pages, in a window of `bytes` of real memory.
    pub fn window(config: FrameConfig, bytes: u64) -> Self {
        let ram = Ram::new(bytes);
        let mut rig = Self::with(config, &[ram.addresses()]);
        rig.ram = Some(ram);
        rig
    }

    /// Adds a map, with tables of exactly the stated size, at an odd address and full of rubbish.
    pub fn add(&self, usable: &[Range<u64>], reserved: &[Range<u64>]) -> Result<u64, FrameError> {
        let len = |range: &Range<u64>| range.end.saturating_sub(range.start);
        let bytes = usable.iter().map(len).sum();
        let cpus = if self.totals().total == 0 { CPUS } else { 0 };
        let size = (self.config).table_size(bytes, usable.len() + reserved.len(), cpus);
        let mut memory = vec![0xa5_u8; size + 1];
        let tables = ptr::slice_from_raw_parts_mut(memory.as_mut_ptr().wrapping_add(1), size);
        self.tables.lock().unwrap().push(memory);
        // SAFETY: nothing else uses the frames, and the tables live as long as the allocator.
        unsafe { (self.frames).add(usable.to_vec(), reserved.to_vec(), &mut *tables) }
    }

    /// Frees frames that the test owns, or that are not in use.
    pub fn put(&self, address: u64, count: u64) -> Result<(), FrameError> {
        // SAFETY: the tests name no frame that a handle or a heap has, unless they say so.
        unsafe { self.free(address, count) }
    }

    /// Frees single frames that the test owns, one by one.
    pub fn put_all(&self, frames: &[u64]) {
        frames.iter().for_each(|&frame| self.put(frame, 1).unwrap());
    }

    /// The address of a run for `request`, which the test then owns.
    pub fn take(&self, request: Request) -> Result<u64, FrameError> {
        self.alloc_run(request).map(|run| run.into_raw())
    }

    /// The addresses of all free frames, in the order that they are handed out.
    pub fn take_all(&self) -> Vec<u64> {
        std::iter::from_fn(|| Some(self.alloc().ok()?.into_raw())).collect()
    }

    /// The frames in use, by totals that pass the check.
    #[track_caller]
    pub fn used(&self) -> u64 {
        assert_eq!(self.check(), Ok(()));
        self.totals().used
    }
}

/// A page table that only keeps notes, and holds its user to the rules.
#[derive(Default)]
pub struct Table(Mutex<Notes>);

/// What a [`Table`] knows.
#[derive(Default)]
pub struct Notes {
    /// The frame at each mapped page.
    pub mapped: BTreeMap<usize, u64>,
    /// The frame of each page that has been unmapped, and not flushed.
    pub stale: BTreeMap<usize, u64>,
    /// Calls of `map` so far.
    pub maps: usize,
    /// Calls of `flush` so far.
    pub flushes: usize,
    /// The call of `map` that fails.
    pub failing: Option<usize>,
    /// Is given each frame as its page is flushed.
    pub on_flush: Option<Box<dyn Fn(u64) + Send>>,
}

impl Table {
    /// The notes.
    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().unwrap()
    }
}

// SAFETY: the tests' pages are in a window of real memory, which is always there.
unsafe impl Mapper for &Table {
    unsafe fn map(&self, page: usize, frame: u64) -> Result<(), HookError> {
        let mut notes = self.notes();
        notes.maps += 1;
        if notes.failing == Some(notes.maps) {
            return Err(HookError);
        }
        assert!(!notes.stale.contains_key(&page), "mapped before a flush");
        assert_eq!(notes.mapped.insert(page, frame), None);
        Ok(())
    }

    unsafe fn unmap(&self, page: usize) -> u64 {
        let mut notes = self.notes();
        let frame = notes.mapped.remove(&page).unwrap();
        notes.stale.insert(page, frame);
        frame
    }

    fn flush(&self, addresses: Range<usize>) {
        let notes = &mut *self.notes();
        notes.flushes += 1;
        for page in addresses.step_by(FRAME as usize) {
            if let (Some(frame), Some(hook)) = (notes.stale.remove(&page), &notes.on_flush) {
                hook(frame);
            }
        }
    }
}
