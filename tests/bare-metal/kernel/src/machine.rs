//! What the firmware says about the machine, held without a heap.

use core::mem;
use core::ops::Range;

use arrayvec::ArrayVec;

use crate::arch;
use crate::options::Options;

/// The most CPUs that the kernel boots on.
pub const MAX_CPUS: usize = 32;

/// A copy of the firmware's description, so that the original's memory can go to the heap.
pub struct Machine {
    /// The RAM that nothing uses.
    pub memory: MemoryMap,
    /// The hardware's name for each CPU. The kernel numbers them itself, in the order they start.
    pub cpus: ArrayVec<usize, MAX_CPUS>,
    /// The command line.
    pub options: Options,
}

impl Machine {
    /// Asks the firmware.
    ///
    /// # Safety
    /// `boot_info` is what the firmware passed to the first CPU, and no RAM has been reused yet.
    pub unsafe fn discover(boot_info: usize) -> Self {
        unsafe extern "C" {
            /// The kernel's first byte, from `link.ld`.
            static IMAGE_START: u8;
            /// The byte after its last.
            static IMAGE_END: u8;
        }

        // SAFETY: by the caller's promise.
        let mut machine = unsafe { arch::discover(boot_info) };
        // Firmware calls the RAM that holds the kernel usable.
        let image = (&raw const IMAGE_START).addr()..(&raw const IMAGE_END).addr();
        machine.memory.reserve(image);
        machine
    }
}

/// Disjoint ranges of physical addresses.
#[derive(Default)]
pub struct MemoryMap(ArrayVec<Range<usize>, 32>);

impl MemoryMap {
    /// Adds `range`, which overlaps nothing in the map.
    pub fn add(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.0.push(range);
        }
    }

    /// Takes `hole` out, splitting the range that it lies in.
    pub fn reserve(&mut self, hole: Range<usize>) {
        for range in mem::take(&mut self.0) {
            self.add(range.start..range.end.min(hole.start));
            self.add(range.start.max(hole.end)..range.end);
        }
    }

    /// The ranges, none of them empty.
    pub fn ranges(&self) -> &[Range<usize>] {
        &self.0
    }
}
