//! x86_64 on QEMU's PC, entered by the PVH protocol.

mod apic;
pub mod cpu;
mod fault;
mod firmware;
mod srat;
pub mod trap;

use core::arch::global_asm;
use core::hint;

use x86_64::instructions::port::Port;

pub use self::apic::{arm_timer, interrupt_others, nmi_others, start_others};
pub use self::firmware::discover;
use crate::Exit;
use crate::stack::{CpuStacks, STACKS};

/// The architecture's name.
pub const NAME: &str = "x86_64";

/// How much of the address space the boot page tables map.
const MAPPED_GIB: usize = 8;

global_asm!(
    include_str!("boot.s"),
    start = sym crate::start,
    stacks = sym STACKS,
    stacks_size = const size_of::<CpuStacks>(),
    mapped_gib = const MAPPED_GIB,
    options(att_syntax),
);

/// Sends `byte` to the first serial port.
pub fn write_byte(byte: u8) {
    /// The line status bit that says there is room for a byte.
    const READY: u8 = 1 << 5;
    let (mut data, mut status) = (Port::<u8>::new(0x3f8), Port::<u8>::new(0x3fd));
    // SAFETY: these are the ports of COM1, which touches no memory.
    unsafe {
        while status.read() & READY == 0 {
            hint::spin_loop();
        }
        data.write(byte);
    }
}

/// Ends QEMU, with `status` as its exit status.
pub fn exit(status: Exit) -> ! {
    // SAFETY: the port is QEMU's `isa-debug-exit`, which exits with twice the value, plus one.
    unsafe { Port::new(0xf4).write(status as u32 / 2) };
    loop {
        cpu::wait_for_interrupt();
    }
}
