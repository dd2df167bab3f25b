//! riscv64 in supervisor mode under OpenSBI, on QEMU's `virt` machine, whose devices have fixed
//! addresses.

pub mod cpu;
pub mod trap;

use core::arch::{asm, global_asm};
use core::{hint, ptr};

use sbi_rt::{HartMask, SbiRet};

pub use super::device_tree::discover;
use crate::Exit;
use crate::machine::Machine;
use crate::stack::{CpuStacks, STACKS};

/// The architecture's name.
pub const NAME: &str = "riscv64";

global_asm!(
    include_str!("boot.s"),
    start = sym crate::start,
    stacks = sym STACKS,
    stacks_size = const size_of::<CpuStacks>(),
);

/// Sends every other CPU to `_start`.
pub fn start_others(machine: &Machine) {
    unsafe extern "C" {
        /// The entry point in `boot.s`.
        fn _start() -> !;
    }

    for &hart in &machine.cpus {
        let status = sbi_rt::hart_start(hart, (_start as *const ()).addr(), 0);
        // The hart that asks is already running.
        let started = status.is_ok() || status.error == SbiRet::already_available().error;
        assert!(started, "hart {hart}: {status:?}");
    }
}

/// Makes every other CPU run [`crate::interrupt::on_call`]. This one runs it too, to no effect.
pub fn interrupt_others() {
    sbi_rt::send_ipi(HartMask::all()).expect("an interrupt to every hart");
}

/// Asks for one timer interrupt on this CPU, `micros` from now.
pub fn arm_timer(micros: u32) {
    /// This machine's time base is 10 MHz.
    const TICKS_PER_MICRO: u64 = 10;
    let now: u64;
    // SAFETY: it only reads the clock.
    unsafe { asm!("rdtime {}", out(reg) now, options(nomem, nostack)) };
    sbi_rt::set_timer(now + u64::from(micros) * TICKS_PER_MICRO).expect("the SBI timer");
}

/// Sends `byte` to the 16550 serial port.
pub fn write_byte(byte: u8) {
    /// The line status bit that says there is room for a byte.
    const READY: u8 = 1 << 5;
    let data = ptr::with_exposed_provenance_mut::<u8>(0x1000_0000);
    let status = ptr::with_exposed_provenance::<u8>(0x1000_0005);
    // SAFETY: these are the port's registers, which are outside any Rust object.
    unsafe {
        while status.read_volatile() & READY == 0 {
            hint::spin_loop();
        }
        data.write_volatile(byte);
    }
}

/// Ends QEMU, with `status` as its exit status.
pub fn exit(status: Exit) -> ! {
    let finisher = ptr::with_exposed_provenance_mut::<u32>(0x10_0000);
    // SAFETY: this is the test device, which exits with the upper half of such a word.
    unsafe { finisher.write_volatile((status as u32) << 16 | 0x3333) };
    loop {
        cpu::wait_for_interrupt();
    }
}
