//! The C interface over the kernel's own heap, called by its symbols as C code would.

use core::ffi::c_int;

use super::block::spread;
use super::worker::Worker;
use crate::heap::HEAP;

umalloc::export_c!(HEAP, |line| panic!("{line}"));

/// From `umalloc.h`.
const M_ZERO: c_int = 0x100;

unsafe extern "C" {
    /// Allocates a block.
    safe fn kmalloc(size: usize, flags: c_int) -> *mut u8;
    /// Resizes one.
    fn krealloc(block: *mut u8, size: usize, flags: c_int) -> *mut u8;
    /// Frees one, without its size.
    fn kfree(block: *mut u8);
}

/// Allocates, resizes and frees blocks without a layout.
pub fn run(worker: &mut Worker) {
    for _ in 0..200 {
        let [old, new] = [(); 2].map(|()| spread(&mut worker.rng, worker.plan.budget / 8).max(1));
        let block = kmalloc(old, M_ZERO);
        assert!(HEAP.contains(block) && block.addr().is_multiple_of(16));
        // SAFETY: each block is live and has its size, and is given up once.
        unsafe {
            assert_eq!(block.add(old - 1).read(), 0);
            block.write(0x5a);
            let block = krealloc(block, new, 0);
            assert!(HEAP.contains(block) && block.read() == 0x5a);
            kfree(block);
        }
    }
}
