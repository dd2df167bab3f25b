//! Tasks' stacks from umalloc's cache, each above unmapped guard pages. Only x86_64 has a mapper.

use core::arch::asm;
use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering};

use spin::mutex::SpinMutex;
use umalloc::HookError;
use umalloc::frames::{FrameConfig, Frames, Mapper, StackConfig, Stacks};
use x86_64::instructions::tlb;
use x86_64::registers::control::Cr3;
use x86_64::structures::paging::{
    FrameAllocator, Mapper as _, OffsetPageTable, Page, PageTableFlags, PhysFrame, Size4KiB,
};
use x86_64::{PhysAddr, VirtAddr};

use super::Stack;
use crate::heap::{FRAMES, Platform};
use crate::{arch, smp};

/// The virtual addresses for stacks, which the boot page tables leave unmapped.
pub const WINDOW: Range<u64> = 0xffff_c000_0000_0000..0xffff_c000_4000_0000;

/// The allocator of those. It serves only runs, so it needs few buckets.
pub static PAGES: Frames<Platform, 1> = Frames::new(FrameConfig::new());

/// The guard is as long as the stack, since this target's code may step over a page.
const CONFIG: StackConfig = StackConfig::new(size_of::<Stack>()).guard(size_of::<Stack>());

/// The cache.
// SAFETY: `FRAMES` has physical memory, and `PAGES` the window, which only this cache maps.
pub static STACKS: Stacks<Platform, PageTable> =
    unsafe { Stacks::new(FRAMES, &PAGES, PageTable, CONFIG) };

/// Frames in stacks and in their page tables. Relaxed: it is read while no stack is changing.
static HELD: AtomicUsize = AtomicUsize::new(0);

/// Gives [`PAGES`] the window.
pub fn init() {
    /// The bytes of its tables.
    const SIZE: usize = FrameConfig::new().table_size(WINDOW.end - WINDOW.start, 1, 1);
    let tables = alloc::vec![0_u8; SIZE].leak();
    // SAFETY: nothing else uses the window.
    unsafe { PAGES.add([WINDOW], [], tables) }.expect("tables of the stated size");
}

/// The frames in stacks and in their page tables.
pub fn frames() -> usize {
    HELD.load(Ordering::Relaxed)
}

/// The top of a new stack, which is never freed.
pub fn new() -> *mut u8 {
    STACKS.alloc().expect("a stack for a task").into_raw()
}

/// Makes the code that booted this CPU the task `entry`, on a new stack.
pub fn enter(entry: extern "C" fn() -> !) -> ! {
    // SAFETY: the stack is new and aligned, and nothing returns to the old one.
    unsafe { asm!("mov rsp, {}", "call {}", in(reg) new(), in(reg) entry, options(noreturn)) }
}

/// The page table that all CPUs share.
pub struct PageTable;

impl PageTable {
    /// Runs `change` on the table, which nobody else changes meanwhile.
    fn with<R>(change: impl FnOnce(&mut OffsetPageTable<'_>) -> R) -> R {
        /// Held, with interrupts masked, for each change.
        static LOCK: SpinMutex<()> = SpinMutex::new(());
        arch::without_interrupts(|| {
            let _locked = LOCK.lock();
            let root = VirtAddr::new(Cr3::read().0.start_address().as_u64());
            // SAFETY: RAM is mapped at its physical address, and the lock makes the reference unique.
            change(&mut unsafe { OffsetPageTable::new(&mut *root.as_mut_ptr(), VirtAddr::zero()) })
        })
    }
}

// SAFETY: these are the frames of `FRAMES`.
unsafe impl FrameAllocator<Size4KiB> for PageTable {
    fn allocate_frame(&mut self) -> Option<PhysFrame> {
        let frame = { FRAMES }.allocate_frame()?;
        HELD.fetch_add(1, Ordering::Relaxed);
        Some(frame)
    }
}

/// The page at `address`.
fn page_at(address: usize) -> Page {
    Page::containing_address(VirtAddr::new(address as u64))
}

// SAFETY: no x86 CPU caches an absent entry, so all see a new one. `flush` reaches every CPU.
unsafe impl Mapper for PageTable {
    unsafe fn map(&self, page: usize, frame: u64) -> Result<(), HookError> {
        let frame = PhysFrame::containing_address(PhysAddr::new(frame));
        let flags = PageTableFlags::PRESENT | PageTableFlags::WRITABLE;
        // SAFETY: the caller owns the page and the frame.
        let mapped = Self::with(|it| unsafe { it.map_to(page_at(page), frame, flags, &mut Self) });
        mapped.map_err(|_| HookError)?.ignore();
        HELD.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    unsafe fn unmap(&self, page: usize) -> u64 {
        let (frame, flush) = Self::with(|it| it.unmap(page_at(page))).expect("a mapped page");
        flush.ignore();
        HELD.fetch_sub(1, Ordering::Relaxed);
        frame.start_address().as_u64()
    }

    fn flush(&self, _addresses: Range<usize>) {
        smp::call_all(&tlb::flush_all);
    }
}
