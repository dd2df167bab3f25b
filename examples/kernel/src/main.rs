//! The smallest whole kernel on `umalloc::Memory`, for 64-bit RISC-V under OpenSBI.
//!
//! With `qemu-system-riscv64` installed, in this folder:
//!
//! ```text
//! rustup target add riscv64imac-unknown-none-elf
//! cargo run
//! cargo run -- -m 32M
//! ```

#![no_std]
#![no_main]

extern crate alloc;

mod sbi;

use alloc::vec::Vec;
use core::ops::Range;

use fdt::Fdt;
use fdt::node::FdtNode;
use umalloc::{Memory, TypedZone};

use crate::sbi::println;

#[global_allocator]
static MEMORY: Memory = Memory::new();

struct Task {
    id: u32,
}

static TASKS: TypedZone<Task, &Memory> = TypedZone::new(&MEMORY, "task");

// OpenSBI starts one CPU here, with paging off, the CPU's number in a0 and the device tree in a1.
core::arch::global_asm!(
    ".section .text.start, \"ax\"",
    ".global _start",
    "_start:",
    "    la sp, stack_top",
    "    tail {main}",
    main = sym main,
);

extern "C" fn main(_cpu: usize, tree_start: *const u8) -> ! {
    // SAFETY: OpenSBI passes a device tree, which is reserved below and so never changes.
    let tree = unsafe { Fdt::from_ptr(tree_start) }.expect("no device tree");
    let usable = || tree.find_all_nodes("/memory").flat_map(ranges);
    // SAFETY: with paging off, all RAM is at its own address. The kernel has no other allocator,
    // and all that it and the firmware use is reserved.
    unsafe { MEMORY.init(0, usable, &reserved(&tree, tree_start)) }.expect("no memory");
    println!("at boot: {}", MEMORY.stats());

    let squares: Vec<u64> = (1..=1000).map(|n| n * n).collect();
    let task = TASKS.alloc(Task { id: 1 }).expect("no task");
    let frame = MEMORY.frames().alloc_zeroed().expect("no frame");
    println!("a frame at {:#x}", frame.address());

    // Take and overwrite all the remaining frames. The heap will have none left to grow by, so the
    // list gets its room first. Dropping a frame gives it back.
    let mut frames = Vec::with_capacity(MEMORY.stats().total / 4096);
    while let Ok(frame) = MEMORY.frames().alloc_zeroed() {
        frames.push(frame);
    }
    println!("when full: {}", MEMORY.stats());
    drop(frames);
    println!("at the end: {}", MEMORY.stats());

    let (id, sum) = (task.id, squares.iter().sum::<u64>());
    println!("task {id} on {} summed to {sum}", tree.root().model());
    sbi::shut_down()
}

/// What is in use, although the device tree lists it as memory. The spare entries are empty.
/// A kernel that has an initial RAM disk must add that.
fn reserved(tree: &Fdt, tree_start: *const u8) -> [Range<u64>; 32] {
    // The linker script defines these. The stack lies between them.
    unsafe extern "C" {
        static image_start: u8;
        static image_end: u8;
    }
    let image = &raw const image_start as u64..&raw const image_end as u64;
    let firmware = tree.find_node("/reserved-memory").into_iter();
    let firmware = firmware.flat_map(|node| node.children()).flat_map(ranges);
    let listed = tree.memory_reservations();

    let mut all = [image, range(tree_start, tree.total_size())]
        .into_iter()
        .chain(firmware)
        .chain(listed.map(|entry| range(entry.address(), entry.size())));
    let reserved = core::array::from_fn(|_| all.next().unwrap_or(0..0));
    assert!(all.next().is_none(), "too many reserved ranges");
    reserved
}

/// The addresses in a node's `reg` property.
fn ranges(node: FdtNode) -> impl Iterator<Item = Range<u64>> {
    let regions = node.reg().into_iter().flatten();
    regions.map(|region| range(region.starting_address, region.size.unwrap_or(0)))
}

fn range(start: *const u8, len: usize) -> Range<u64> {
    start as u64..start as u64 + len as u64
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    println!("{info}");
    sbi::shut_down()
}
