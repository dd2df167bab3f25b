//! umalloc on a microcontroller: a heap over a static array, locked by `critical-section`.
//!
//! It needs no compare-and-swap, no 64-bit atomics and no init call.

#![no_std]
#![no_main]

extern crate alloc;

#[cfg_attr(target_arch = "arm", path = "cortex_m.rs")]
#[cfg_attr(target_arch = "riscv32", path = "riscv32.rs")]
mod arch;
mod one_core;
#[cfg(target_arch = "riscv32")]
mod top;

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::vec::Vec;
use core::hint::black_box;

use semihosting::{println, process};
use umalloc::platform::CriticalSection;
use umalloc::source::NoSource;
use umalloc::{HeapOn, Reclaim, StaticMemory};

/// The heap's size in bytes.
const SIZE: usize = 16 << 10;

/// The heap's memory.
static MEMORY: StaticMemory<SIZE> = StaticMemory::new();

/// The heap, with room for one CPU's cache.
#[global_allocator]
static HEAP: HeapOn<CriticalSection, NoSource, 1> = HeapOn::with_memory(&MEMORY);

/// Uses the heap, exhausts it, and checks that it all comes back.
extern "C" fn main() -> ! {
    for _ in 0..3 {
        use_collections();
        let taken = exhaust();
        println!("exhausted after {taken} of {SIZE} bytes");
        assert!(taken > SIZE / 2);
    }
    #[cfg(target_arch = "riscv32")]
    top::run();
    HEAP.reclaim(Reclaim::DrainCpu);
    let totals = HEAP.totals();
    assert_eq!((totals.used, totals.cached), (0, 0));
    println!("passed");
    process::exit(0)
}

/// Builds a map of strings, thins it out and reads it back.
fn use_collections() {
    let mut map: BTreeMap<u32, _> = (0..100).map(|key| (key, format!("{key}"))).collect();
    black_box(&mut map).retain(|key, _| key % 2 == 0);
    assert!(map.keys().copied().eq((0..100).step_by(2)));
    assert!(map.iter().all(|(key, text)| text.parse() == Ok(*key)));
}

/// Allocates until the heap refuses, checks every block, and returns how many bytes it got.
fn exhaust() -> usize {
    let mut blocks = Vec::with_capacity(SIZE / 128);
    loop {
        let (size, tag) = (128 + blocks.len() * 37 % 128, blocks.len() as u8);
        let mut block = Vec::new();
        if block.try_reserve_exact(size).is_err() {
            break;
        }
        block.resize(size, tag);
        blocks.push(black_box(block));
    }
    for (tag, block) in (0..).zip(&blocks) {
        assert!(block.iter().all(|&byte| byte == tag));
    }
    blocks.iter().map(Vec::len).sum()
}

/// Where the CPU's exceptions lead.
extern "C" fn fault() -> ! {
    panic!("the CPU raised an exception");
}
