//! A bug planted on purpose, for umalloc's `debug` feature to report.

use alloc::vec::Vec;
use core::hint::black_box;

/// Writes one byte past the end of a block, and frees it.
pub fn plant() {
    let mut buffer = black_box(Vec::<u8>::with_capacity(33));
    let block = buffer.as_mut_ptr();
    println!("overflowing: {block:p}");
    // SAFETY: none, since this is the bug. The byte is padding, which no other block owns.
    unsafe { block.wrapping_add(buffer.capacity()).write_volatile(b'!') };
}
