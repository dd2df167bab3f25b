//! From a firmware's memory map to frames, huge pages, copy-on-write and a heap.
//!
//! A block from the system plays the machine's RAM, so that it runs anywhere:
//! `cargo run --example frames`.

use std::alloc::{GlobalAlloc, Layout};
use std::error::Error;

use umalloc::frames::{FrameConfig, Frames, Request};
use umalloc::platform::Portable;
use umalloc::{HeapOn, Reclaim};

/// Bytes in a mebibyte.
const MIB: u64 = 1 << 20;

/// All physical memory. A kernel names its own platform, such as `Kernel<ThisCpu>`.
static FRAMES: Frames<Portable, 4> = Frames::new(FrameConfig::new().counted());

/// The heap, which borrows frames. A kernel makes it the `#[global_allocator]`.
static HEAP: HeapOn<Portable, &Frames<Portable, 4>> = HeapOn::with_source(&FRAMES);

fn main() -> Result<(), Box<dyn Error>> {
    boot()?;
    runs()?;
    copy_on_write()?;
    shortage()?;
    assert_eq!(FRAMES.totals().used, 0);
    Ok(FRAMES.check()?)
}

/// Gives the allocator the map as the firmware has it: unsorted, unaligned and overlapping.
fn boot() -> Result<(), Box<dyn Error>> {
    let usable = [24 * MIB..64 * MIB, 0x500..0x9fc00, MIB..30 * MIB];
    let (image, initrd) = (MIB..3 * MIB + 0x321, 40 * MIB..42 * MIB);
    let layout = Layout::from_size_align(64 << 20, 2 << 20)?;
    // SAFETY: the layout is not empty. The RAM is never freed, so each of those physical addresses
    // stays mapped at that offset, and nothing else uses it.
    let added = unsafe {
        let ram = std::alloc::alloc(layout);
        assert!(!ram.is_null());
        FRAMES.set_direct_map(ram.expose_provenance(), u64::MAX)?;
        FRAMES.add_mapped(usable, [image, initrd])?
    };
    println!("{added} frames");
    FRAMES.set_watermarks(added / 8, added / 4, |mark| println!("watermark: {mark:?}"));
    Ok(())
}

/// Takes runs with constraints, frees part of one, and frees a frame twice.
fn runs() -> Result<(), Box<dyn Error>> {
    let mut huge = FRAMES.alloc_run(Request::HUGE_2M)?;
    let isa = FRAMES.alloc_run(Request::bytes(48 << 10).below(16 * MIB).boundary(64 << 10))?;
    let trampoline = FRAMES.alloc_run(Request::frames(1).at(0x8000))?;
    println!("{huge:?}, {isa:?}, {trampoline:?}");
    // A page table will outlive the page cache, so it is kept away from that.
    let table = FRAMES.alloc_run(Request::frames(1).lasting())?;
    println!("a lasting {table:?}, and an ordinary {:?}", FRAMES.alloc()?);
    drop(huge.split_off(100));
    println!("after a split: {huge:?}");
    println!("1 GiB: {}", FRAMES.alloc_run(Request::HUGE_1G).unwrap_err());

    let address = FRAMES.alloc()?.into_raw();
    // SAFETY: the frame is ours at the first call, and nobody takes it before the second.
    let again = unsafe {
        FRAMES.free(address, 1)?;
        FRAMES.free(address, 1)
    };
    println!("a second free: {}", again.unwrap_err());
    Ok(())
}

/// Shares a frame between a parent and a child, which then each write to it.
fn copy_on_write() -> Result<(), Box<dyn Error>> {
    let parent = FRAMES.alloc()?.share().map_err(|(error, _)| error)?;
    let child = parent.clone();
    for (name, mapping) in [("child", child), ("parent", parent)] {
        let own = match mapping.into_unique() {
            Ok(own) => own,
            // A kernel copies the contents here, before it lets go of the shared frame.
            Err(_shared) => FRAMES.alloc()?,
        };
        println!("the {name} writes to {own:?}");
    }
    Ok(())
}

/// Lets the heap borrow most frames, and takes them back when they are wanted.
fn shortage() -> Result<(), Box<dyn Error>> {
    FRAMES.on_shortage(|request| {
        println!("short of frames for {request:x?}");
        HEAP.reclaim(Reclaim::DrainCpu);
    });
    let layout = Layout::new::<[u64; 500]>();
    // SAFETY: the layout is not empty, and each block is freed once.
    unsafe {
        let allocate = || Some(HEAP.alloc(layout)).filter(|block| !block.is_null());
        let blocks: Vec<_> = std::iter::from_fn(allocate).take(13_000).collect();
        blocks.iter().for_each(|&block| HEAP.dealloc(block, layout));
    }
    println!("with an idle heap: {:?}", FRAMES.totals());
    let framebuffer = FRAMES.alloc_run(Request::bytes(32 * MIB))?;
    println!("{framebuffer:?}: {:?}", FRAMES.totals());
    Ok(())
}
