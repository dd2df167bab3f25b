//! aarch64 at EL1, on QEMU's `virt` machine, whose devices have fixed addresses.

pub mod cpu;
mod gic;
pub mod trap;

use core::arch::{asm, global_asm};
use core::{hint, ptr};

pub use self::gic::interrupt_others;
pub use super::device_tree::discover;
use crate::Exit;
use crate::machine::Machine;
use crate::stack::{CpuStacks, STACKS};

/// The architecture's name.
pub const NAME: &str = "aarch64";

global_asm!(
    include_str!("boot.s"),
    start = sym crate::start,
    stacks = sym STACKS,
    stacks_size = const size_of::<CpuStacks>(),
    ram = const 0x4000_0000,
);

/// Sends every other CPU to `_start`.
pub fn start_others(machine: &Machine) {
    /// The PSCI function that starts a CPU.
    const CPU_ON: isize = 0xc400_0003;
    /// Its answer for the CPU that asks.
    const ALREADY_ON: isize = -4;
    unsafe extern "C" {
        /// The entry point in `boot.s`.
        fn _start() -> !;
    }

    for &id in &machine.cpus {
        let status: isize;
        // SAFETY: `_start` takes any CPU from reset. The call keeps what a C function would.
        unsafe {
            asm!(
                "hvc #0",
                inout("x0") CPU_ON => status,
                in("x1") id,
                in("x2") _start as *const (),
                clobber_abi("C"),
            );
        }
        assert!(
            matches!(status, 0 | ALREADY_ON),
            "CPU {id}: PSCI error {status}"
        );
    }
}

/// Asks for one timer interrupt on this CPU, `micros` from now.
pub fn arm_timer(micros: u32) {
    let hertz: u64;
    // SAFETY: the virtual timer's registers touch no memory.
    unsafe {
        asm!("mrs {}, cntfrq_el0", out(reg) hertz, options(nomem, nostack));
        asm!(
            "msr cntv_tval_el0, {ticks}",
            "msr cntv_ctl_el0, {enable}",
            "isb",
            ticks = in(reg) hertz * u64::from(micros) / 1_000_000,
            enable = in(reg) 1_u64,
            options(nostack),
        );
    }
}

/// Sends `byte` to the PL011 serial port.
pub fn write_byte(byte: u8) {
    /// The flag that says there is no room for a byte.
    const FULL: u32 = 1 << 5;
    let data = ptr::with_exposed_provenance_mut::<u32>(0x0900_0000);
    let flags = ptr::with_exposed_provenance::<u32>(0x0900_0018);
    // SAFETY: the boot page table maps the port's registers, which are outside any Rust object.
    unsafe {
        while flags.read_volatile() & FULL != 0 {
            hint::spin_loop();
        }
        data.write_volatile(byte.into());
    }
}

/// Ends QEMU, with `status` as its exit status.
pub fn exit(status: Exit) -> ! {
    /// The semihosting call that exits.
    const SYS_EXIT: usize = 0x18;
    /// The reason that comes with a status.
    const APPLICATION_EXIT: usize = 0x2_0026;
    let block = [APPLICATION_EXIT, status as usize];
    // SAFETY: the call reads the block and does not return.
    unsafe { asm!("hlt #0xf000", in("x0") SYS_EXIT, in("x1") &block, options(noreturn, nostack)) }
}
