//! A kernel's own `cargo test`, on the host: its `KernelHeap` is the process's global allocator.

#![cfg(any(
    target_arch = "x86",
    target_arch = "x86_64",
    target_arch = "aarch64",
    target_arch = "riscv64",
    target_arch = "loongarch64"
))]

use std::thread;

use umalloc::{KernelHeap, StaticMemory};

static MEMORY: StaticMemory<{ 32 << 20 }> = StaticMemory::new();

#[global_allocator]
static HEAP: KernelHeap = KernelHeap::with_memory(&MEMORY);

#[test]
fn threads_share_the_kernels_heap() {
    let fill = || (0..2000).map(|len| vec![7_u8; 1 + len]).collect::<Vec<_>>();
    for worker in [(); 3].map(|()| thread::spawn(fill)) {
        for block in worker.join().unwrap() {
            assert!(HEAP.contains(block.as_ptr()) && block.iter().all(|&byte| byte == 7));
        }
    }
}
