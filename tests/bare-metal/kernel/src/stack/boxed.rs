//! Tasks' stacks from the heap, with nothing to catch an overflow.

use alloc::boxed::Box;

use super::Stack;

/// These stacks have no frames but the heap's.
#[cfg(feature = "frames")]
pub fn frames() -> usize {
    0
}

/// The top of a new stack, which is never freed.
pub fn new() -> *mut u8 {
    let stack = Box::into_raw(Box::<Stack>::new_uninit());
    stack.wrapping_add(1).cast()
}

/// Makes the code that booted this CPU the task `entry`, on the stack that it has.
pub fn enter(entry: extern "C" fn() -> !) -> ! {
    entry()
}
