//! A cache zone of physical frames: per-CPU buckets in front of a frame allocator's lock.
//!
//! The items are physical addresses. Nothing is mapped there, and the zone never touches them.
//!
//! Run with `cargo run --example frame_cache`.

use core::mem::MaybeUninit;
use core::num::NonZero;
use core::ptr::NonNull;
use std::sync::Mutex;

use umalloc::{
    AllocError, AllocFlags, Heap, Hooks, ItemStore, Reclaim, StaticMemory, Zone, ZoneConfig,
    uma_zalloc, uma_zfree,
};

/// Bytes in a frame.
const FRAME: usize = 4096;
/// The number of frames.
const FRAMES: usize = 1024;
/// The first frame's address. An item is never null, so frame 0 would need an offset.
const BASE: usize = 0x10_0000;

/// The kernel's frame allocator.
struct Frames {
    /// Which frames are out.
    taken: [bool; FRAMES],
    /// Times that the zone has come here.
    visits: usize,
}

/// The allocator, behind one lock. A kernel would mask interrupts while it holds it.
static PHYSICAL: Mutex<Frames> = Mutex::new(Frames {
    taken: [false; FRAMES],
    visits: 0,
});

/// The zone's way to [`PHYSICAL`].
#[derive(Clone)]
struct FrameStore;

impl Hooks for FrameStore {}

// SAFETY: `import` counts the places that it writes, and a frame is taken until it is released.
unsafe impl ItemStore for FrameStore {
    fn import(&self, places: &mut [MaybeUninit<NonNull<u8>>], _: AllocFlags) -> usize {
        let mut frames = PHYSICAL.lock().unwrap();
        frames.visits += 1;
        let free = frames
            .taken
            .iter_mut()
            .enumerate()
            .filter(|(_, taken)| !**taken);
        let mut count = 0;
        for (place, (index, taken)) in places.iter_mut().zip(free) {
            *taken = true;
            place.write(NonNull::dangling().with_addr(NonZero::new(BASE + index * FRAME).unwrap()));
            count += 1;
        }
        count
    }

    unsafe fn release(&self, items: &[NonNull<u8>]) {
        let mut frames = PHYSICAL.lock().unwrap();
        frames.visits += 1;
        for item in items {
            frames.taken[(item.addr().get() - BASE) / FRAME] = false;
        }
    }
}

/// The heap's memory, which holds only the zone's buckets and record.
static MEMORY: StaticMemory<{ 4 << 20 }> = StaticMemory::new();
/// The heap.
static HEAP: Heap = Heap::with_memory(&MEMORY);
/// The cache, which keeps at most a quarter of the frames from the allocator.
static CACHE: Zone<&Heap, FrameStore> = Zone::cache(
    &HEAP,
    ZoneConfig::new("frame", FRAME).max_cached(FRAMES / 4),
    FrameStore,
);

/// A physical frame, freed on drop.
struct Frame(NonNull<u8>);

impl Frame {
    /// Takes a frame.
    fn new() -> Result<Self, AllocError> {
        uma_zalloc(&CACHE, AllocFlags::empty()).map(Self)
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        // SAFETY: the frame came from this zone, and this is its only owner.
        unsafe { uma_zfree(&CACHE, self.0) };
    }
}

fn main() -> Result<(), AllocError> {
    println!("the first frame is at {:p}", Frame::new()?.0);
    for _ in 0..10_000 {
        let _page_tables = [Frame::new()?, Frame::new()?, Frame::new()?, Frame::new()?];
    }
    let visits = PHYSICAL.lock().unwrap().visits;
    println!("visits to the frame allocator for 40,000 frames: {visits}");

    let all: Vec<Frame> = core::iter::from_fn(|| Frame::new().ok()).collect();
    assert_eq!(all.len(), FRAMES);
    drop(all);
    print!("\n{}", HEAP.zone_table());

    CACHE.reclaim(Reclaim::DrainCpu);
    assert_eq!(PHYSICAL.lock().unwrap().taken, [false; FRAMES]);
    Ok(())
}
