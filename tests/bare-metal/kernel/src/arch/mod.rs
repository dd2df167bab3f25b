//! Everything that differs between architectures, behind one set of names.
//!
//! Each architecture's `boot.s` sends every CPU through `_start`, where it takes the next free CPU
//! number and its [stacks](crate::stack), and goes on to [`crate::start`] with interrupts masked.
//! RAM is mapped at its physical address.
//!
//! An interrupt saves a [`Frame`] on the interrupted stack, moves to the CPU's interrupt stack,
//! calls [`crate::interrupt`], and resumes whichever frame that returns. Interrupts do not nest,
//! but for x86_64's non-maskable ones, which stay on the stack that they find.
//! The targets are soft-float, so there are only integer registers to save.

#[cfg(not(target_arch = "x86_64"))]
mod device_tree;

#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "riscv64", path = "riscv64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod this;

pub use this::cpu::{cpu_number, init_cpu, pin_depth, set_pin_depth};
#[cfg(target_arch = "x86_64")]
pub use this::cpu::{heap_word, set_heap_word};
pub use this::cpu::{mask_interrupts, unmask_interrupts, wait_for_interrupt};
#[cfg(target_arch = "x86_64")]
pub use this::nmi_others;
pub use this::trap::Frame;
pub use this::{NAME, arm_timer, discover, exit, interrupt_others, start_others, write_byte};

/// Runs `f` with this CPU's interrupts masked.
pub fn without_interrupts<T>(f: impl FnOnce() -> T) -> T {
    let were_unmasked = mask_interrupts();
    let result = f();
    if were_unmasked {
        unmask_interrupts();
    }
    result
}

/// Whether this CPU takes interrupts.
pub fn interrupts_unmasked() -> bool {
    let were_unmasked = mask_interrupts();
    if were_unmasked {
        unmask_interrupts();
    }
    were_unmasked
}
