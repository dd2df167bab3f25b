//! The C interface over the kernel's own heap, called by its symbols as C code would.

use core::ffi::{c_char, c_int, c_void};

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
    /// Makes an SMR context.
    fn smr_create(name: *const c_char, limit: c_int, flags: c_int) -> *mut c_void;
    /// Gives one up.
    fn smr_destroy(smr: *mut c_void);
    /// Enters a read section.
    fn smr_enter(smr: *mut c_void);
    /// Leaves it.
    fn smr_exit(smr: *mut c_void);
    /// Begins a grace period.
    fn smr_advance(smr: *mut c_void) -> u32;
    /// Whether one has passed.
    fn smr_poll(smr: *mut c_void, goal: u32, wait: c_int) -> c_int;
}

/// Runs both parts.
pub fn run(worker: &mut Worker) {
    blocks(worker);
    sections();
}

/// Enters and leaves sections, whose exits must find their entries although ticks move the task.
fn sections() {
    // SAFETY: the name is a C string, the context is live until its end, and each entry has an exit.
    unsafe {
        let smr = smr_create(c"sections".as_ptr(), 0, 0);
        for _ in 0..50 {
            smr_enter(smr);
            let goal = smr_advance(smr);
            assert_eq!(smr_poll(smr, goal, 0), 0, "a reader was missed");
            smr_exit(smr);
            assert_eq!(smr_poll(smr, goal, 0), 1, "a reader stayed");
        }
        smr_destroy(smr);
    }
}

/// Allocates, resizes and frees blocks without a layout.
fn blocks(worker: &mut Worker) {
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
