//! Stacks. Each CPU's two are static, because it needs them before there is a heap.

#[cfg_attr(pooled_stacks, path = "pooled.rs")]
#[cfg_attr(not(pooled_stacks), path = "boxed.rs")]
pub mod tasks;

use core::mem::MaybeUninit;

use crate::machine::MAX_CPUS;

/// Room for one stack, aligned to its size.
#[repr(C, align(32768))]
pub struct Stack(MaybeUninit<[u8; 32768]>);

/// One CPU's stacks, in the order that the assembly code expects.
#[repr(C)]
pub struct CpuStacks {
    /// Where its interrupt handlers run.
    interrupt: Stack,
    /// The stack of the task that boots it, which may later move to another CPU.
    boot: Stack,
}

/// Every CPU's stacks. Only assembly code and the CPU use them.
pub static mut STACKS: MaybeUninit<[CpuStacks; MAX_CPUS]> = MaybeUninit::uninit();

/// A number for the stack that this runs on, and so for the running task or handler.
pub fn current() -> usize {
    let local = 0_u8;
    (&raw const local).addr() / size_of::<Stack>()
}
