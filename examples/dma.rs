//! A driver's pool of descriptors, for a device with 32 address bits that sees memory at an offset.
//!
//! A block from the system plays the machine's RAM, and [`device`] the device, so that it runs
//! anywhere: `cargo run --example dma`.

use std::alloc::{Layout, System};
use std::error::Error;

use umalloc::frames::{DmaBlock, DmaConfig, DmaPool, FrameConfig, Frames};
use umalloc::platform::Portable;

/// Bytes of RAM, from the physical address 0.
const RAM: usize = 8 << 20;
/// Where the device sees that address. So it reaches only the first 4 MiB.
const BUS: u64 = (1 << 32) - (4 << 20);

/// All physical memory.
static FRAMES: Frames<Portable, 1> = Frames::new(FrameConfig::new());

/// What the driver and the device share.
#[derive(Clone, Copy)]
#[repr(C)]
struct Descriptor {
    /// The bus address of the next one, or 0.
    next: u32,
    /// The device sets it.
    done: u32,
    /// A packet.
    data: [u8; 88],
}

/// Follows the chain from the bus address `next`, marks each descriptor, and reports their addresses.
///
/// # Safety
///
/// `ram` is the machine's, and the chain's descriptors are the device's for now.
unsafe fn device(ram: *mut u8, mut next: u32) -> Vec<u32> {
    let mut completed = Vec::new();
    while next != 0 {
        let offset = (u64::from(next) - BUS) as usize;
        // SAFETY: the caller has given us the descriptor at that bus address.
        let descriptor = unsafe { &mut *ram.add(offset).cast::<Descriptor>() };
        descriptor.done = 1;
        completed.push(std::mem::replace(&mut next, descriptor.next));
    }
    completed
}

fn main() -> Result<(), Box<dyn Error>> {
    // SAFETY: the layout is not empty, and the RAM is never freed or used for anything else.
    let ram = unsafe {
        let ram = std::alloc::alloc(Layout::from_size_align(RAM, 4096)?);
        assert!(!ram.is_null());
        FRAMES.set_direct_map(ram.expose_provenance(), u64::MAX)?;
        FRAMES.add_mapped(Some(0..RAM as u64), [])?;
        ram
    };

    // The device is coherent, so its descriptors may share cache lines.
    let config = (DmaConfig::new(size_of::<Descriptor>()).align(32).packed())
        .boundary(1024)
        .below(1 << 32)
        .bus_offset(BUS as i64);
    // The pool's records go to the heap, where the device has no business.
    let pool = DmaPool::new(&FRAMES, &System, config)?;

    let mut next = 0;
    for number in 0..100 {
        let block = pool.alloc()?;
        let (done, data) = (0, [number; 88]);
        // SAFETY: the block is ours, with a descriptor's size and alignment.
        unsafe { (block.as_ptr().cast()).write_volatile(Descriptor { next, done, data }) };
        next = block.into_raw().try_into()?;
    }
    let (blocks, frames) = (pool.used(), FRAMES.totals().used);
    println!("{blocks} descriptors in {frames} frames, from the bus address {next:#x}");

    // SAFETY: the driver has given up the chain.
    for address in unsafe { device(ram, next) } {
        // SAFETY: the device has done with the block, which was given up above and holds a descriptor.
        let descriptor: Descriptor = unsafe {
            let block = DmaBlock::from_raw(&pool, address.into())?;
            block.as_ptr().cast().read_volatile()
        };
        assert_eq!(descriptor.done, 1);
    }
    // SAFETY: no block is in use.
    let twice = unsafe { DmaBlock::from_raw(&pool, next.into()) };
    println!("a second completion: {}", twice.unwrap_err());

    // Each frame went back with its last block.
    assert_eq!(FRAMES.totals().used, 0);
    Ok(())
}
