//! Fragments a heap and a frame allocator, and has each draw itself, as it would on a serial console.
//!
//! `cargo run --example heap_map`

use std::alloc::Layout;
use std::error::Error;

use umalloc::frames::{FrameConfig, Frames, Request};
use umalloc::platform::Portable;
use umalloc::{AllocFlags, Cause, Heap, TypedZone};

fn main() -> Result<(), Box<dyn Error>> {
    heap()?;
    frames()
}

/// Leaves a heap with a third of its memory free, but none of it in one long range.
fn heap() -> Result<(), Box<dyn Error>> {
    static HEAP: Heap = Heap::new();
    HEAP.add_memory(vec![0_u8; 1 << 20].leak())?;
    let alloc = |size| {
        HEAP.try_alloc(Layout::array::<u8>(size).ok()?, AllocFlags::empty())
            .ok()
    };
    let mut random = fastrand::Rng::with_seed(1);

    let _ring_buffer = alloc(128 << 10);
    let inodes = TypedZone::<[u8; 320], _>::new(&HEAP, "inode");
    let mut open: Vec<_> = (0..700).map(|_| inodes.alloc([0; 320]).ok()).collect();

    // Each request takes a buffer for a moment, and leaves a small record behind it for good.
    let mut buffers = Vec::new();
    while let Some(buffer) = alloc(random.usize(1..40) << 10) {
        buffers.push(buffer);
        alloc(random.usize(2100..6000));
    }
    for buffer in buffers {
        if random.u8(..4) > 0 {
            // SAFETY: the buffer is this heap's, and is not used again.
            unsafe { HEAP.free(buffer) };
        }
    }
    // A slab stays for as long as one of its items does.
    open.retain(|_| random.u8(..8) == 0);

    println!("The heap: {}\n", HEAP.picture());
    let diagnosis = HEAP.diagnose(Layout::new::<[u8; 100 << 10]>());
    println!("{diagnosis}\n");
    assert_eq!(diagnosis.cause, Cause::Fragmented);
    Ok(())
}

/// Scatters page tables and huge pages over a PC's memory, with its hole below 4 GiB.
fn frames() -> Result<(), Box<dyn Error>> {
    const CONFIG: FrameConfig = FrameConfig::new();
    static FRAMES: Frames<Portable, 1> = Frames::new(CONFIG);
    let usable = [0x10_0000..0x1000_0000, 1 << 32..0x1_1000_0000];
    let tables = vec![0_u8; CONFIG.table_size(512 << 20, 3, 1)].leak();
    // SAFETY: nothing uses these frames; here they are only numbers.
    unsafe { FRAMES.add(usable, [0x100_0000..0x180_0000; 1], tables) }?;

    let mut random = fastrand::Rng::with_seed(2);
    let mut pages: Vec<_> = (0..30_000).map(|_| FRAMES.alloc()).collect();
    let mut huge: Vec<_> = (0..110)
        .map(|_| FRAMES.alloc_run(Request::HUGE_2M))
        .collect();
    huge.retain(|_| random.bool());
    pages.truncate(24_000);
    let mut kept = 0..8000;
    pages.retain(|_| kept.next().is_some() || random.u8(..4) == 0);

    println!("The frames: {}", FRAMES.picture());
    Ok(())
}
