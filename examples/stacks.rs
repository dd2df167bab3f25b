//! A cache of kernel stacks, each above an unmapped guard page.
//!
//! [`PageTable`] is what a kernel would write. Here it only keeps notes, over a block from the system
//! that plays the virtual addresses, so that it runs anywhere: `cargo run --example stacks`.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::error::Error;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use umalloc::HookError;
use umalloc::frames::{FrameConfig, Frames, Mapper, StackConfig, Stacks};
use umalloc::platform::Portable;

/// Bytes of physical memory, which is only numbers here.
const RAM: u64 = 256 << 10;
/// Bytes of virtual addresses for stacks.
const WINDOW: u64 = 4 << 20;

/// The allocator of frames.
static FRAMES: Frames<Portable, 1> = Frames::new(FrameConfig::new());
/// The allocator of virtual pages, which is of the same type.
static PAGES: Frames<Portable, 1> = Frames::new(FrameConfig::new());

/// The stacks. With its guard page, each takes 32 KiB of addresses.
// SAFETY: `FRAMES` gets the physical memory, and `PAGES` the window, which only this cache maps.
static STACKS: Stacks<Portable, PageTable> = unsafe {
    let table = PageTable(Mutex::new(BTreeMap::new()));
    Stacks::new(&FRAMES, &PAGES, table, StackConfig::new(28 << 10))
};

/// The frame at each mapped page.
struct PageTable(Mutex<BTreeMap<usize, u64>>);

impl PageTable {
    /// Takes the lock.
    fn entries(&self) -> MutexGuard<'_, BTreeMap<usize, u64>> {
        self.0.lock().expect("no holder panics")
    }
}

// SAFETY: the window is real memory, so every page is always there, and none reaches a frame.
unsafe impl Mapper for PageTable {
    unsafe fn map(&self, page: usize, frame: u64) -> Result<(), HookError> {
        // A kernel writes an entry, and fails if it has no frame for a table.
        self.entries().insert(page, frame);
        Ok(())
    }

    unsafe fn unmap(&self, page: usize) -> u64 {
        self.entries().remove(&page).expect("a mapped page")
    }

    fn flush(&self, _addresses: Range<usize>) {
        // A kernel has every CPU flush these from its TLB.
    }
}

/// Gives `allocator` these `addresses`, with tables from the system.
///
/// # Safety
///
/// Nothing else uses the addresses.
unsafe fn add(allocator: &Frames<Portable, 1>, addresses: Range<u64>) {
    let size = FrameConfig::new().table_size(addresses.end - addresses.start, 1, 1);
    // SAFETY: the caller gives the addresses up.
    unsafe { allocator.add([addresses], [], vec![0_u8; size].leak()) }.expect("a valid range");
}

/// Prints where the stacks and the frames are.
fn report(when: &str) {
    let (idle, mapped) = (STACKS.idle(), STACKS.mapper().entries().len());
    let free = FRAMES.totals().free;
    println!("{when:<10} {idle} idle stacks, {mapped:>2} mapped pages, {free:>2} free frames");
}

fn main() -> Result<(), Box<dyn Error>> {
    // SAFETY: the layout is not empty, and the window is never freed or used for anything else.
    unsafe {
        let window = std::alloc::alloc(Layout::from_size_align(WINDOW as usize, 4096)?);
        assert!(!window.is_null());
        let window = window.expose_provenance() as u64;
        add(&PAGES, window..window + WINDOW);
        add(&FRAMES, 0..RAM);
    }
    report("at boot");

    let stack = STACKS.alloc()?;
    let (top, guard) = (stack.top(), stack.guard());
    println!("{stack:?}, whose overflow would fault in {guard:x?}");
    assert_eq!(STACKS.mapper().entries().range(guard).count(), 0);
    drop(stack);
    // It comes back as it is, with no call of the mapper.
    assert_eq!(STACKS.alloc()?.top(), top);

    let mut tasks = Vec::new();
    let error = loop {
        match STACKS.alloc() {
            Ok(stack) => tasks.push(stack),
            Err(error) => break error,
        }
    };
    println!("after {} stacks: {error}", tasks.len());
    // A few stay mapped for the next tasks, and the frames of the rest go back at once.
    drop(tasks);
    report("all freed");
    STACKS.reclaim(2);
    report("trimmed");
    STACKS.reclaim(0);
    report("reclaimed");
    assert_eq!((FRAMES.totals().used, PAGES.totals().used), (0, 0));
    Ok(())
}
