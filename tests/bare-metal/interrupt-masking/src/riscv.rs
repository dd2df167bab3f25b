//! QEMU's `virt` machine for RISC-V, with no firmware: first in machine mode, then in supervisor
//! mode. The program ends long before the time needs more than 32 bits.

use core::arch::{asm, global_asm};
use core::sync::atomic::{AtomicBool, Ordering};

use umalloc::platform::{MachineMode, PinnedMachineMode};

/// The low half of the time, which counts at 10 MHz.
const TIME: *const u32 = 0x200_bff8 as _;
/// The two halves of the time at which machine mode is interrupted.
const MACHINE_ALARM: *mut u32 = 0x200_4000 as _;

/// The program has left machine mode. Relaxed: no timer is running when it changes.
static IS_SUPERVISOR: AtomicBool = AtomicBool::new(false);

global_asm!(
    ".section .text.boot, \"ax\"",
    ".global _start",
    "_start:",
    "    la sp, STACK_TOP",
    "    la t0, mtrap",
    "    csrw mtvec, t0",
    "    la t0, strap",
    "    csrw stvec, t0",
    "    tail {machine}",
    // Saves or loads the registers that a call may change.
    ".macro each_register narrow, wide",
    ".irp n, 1, 5, 6, 7, 10, 11, 12, 13, 14, 15, 16, 17, 28, 29, 30, 31",
    ".if {bits} == 32",
    r"    \narrow x\n, 8 * \n(sp)",
    ".else",
    r"    \wide x\n, 8 * \n(sp)",
    ".endif",
    ".endr",
    ".endm",
    ".macro entry name, cause, return",
    ".balign 4",
    r"\name:",
    "    addi sp, sp, -256",
    "    each_register sw, sd",
    r"    csrr a0, \cause",
    "    call {trap}",
    "    each_register lw, ld",
    "    addi sp, sp, 256",
    r"    \return",
    ".endm",
    "entry mtrap, mcause, mret",
    "entry strap, scause, sret",
    bits = const usize::BITS,
    machine = sym machine,
    trap = sym on_trap,
);

/// Checks the platforms of machine mode, and goes on in supervisor mode.
extern "C" fn machine() -> ! {
    set_alarm(u32::MAX);
    // SAFETY: the machine has its alarm there, and the timer's interrupt has an entry.
    unsafe {
        MACHINE_ALARM.add(1).write_volatile(0);
        asm!("csrw mie, {}", "csrsi mstatus, 8", in(reg) 1 << 7);
    }
    check!(MachineMode);
    check!(PinnedMachineMode<crate::OneCpu>);

    IS_SUPERVISOR.store(true, Ordering::Relaxed);
    // SAFETY: supervisor mode gets all memory, and starts in a function that never returns.
    unsafe {
        asm!("csrw pmpaddr0, {}", "csrwi pmpcfg0, 0x1f", in(reg) usize::MAX);
        // Give it its own timer, by the Sstc extension, and that timer's interrupt.
        #[cfg(target_arch = "riscv32")]
        asm!("csrs menvcfgh, {}", "csrw stimecmph, zero", in(reg) isize::MIN);
        #[cfg(target_arch = "riscv64")]
        asm!("csrs menvcfg, {}", in(reg) isize::MIN);
        asm!("csrsi mcounteren, 2", "csrw mideleg, {0}", "csrw mie, {0}", in(reg) 1 << 5);
        // The mode to return to is supervisor.
        asm!(
            "csrw mstatus, {}",
            "csrw mepc, {}",
            "mret",
            in(reg) 1 << 11,
            in(reg) supervisor,
            options(noreturn),
        );
    }
}

/// Runs the checks that the other architectures run.
extern "C" fn supervisor() -> ! {
    set_alarm(u32::MAX);
    // SAFETY: the timer's interrupt has an entry.
    unsafe { asm!("csrsi sstatus, 2") };
    crate::main()
}

/// Handles the timer's interrupt, in either mode.
extern "C" fn on_trap(cause: isize) {
    assert!(cause < 0, "the CPU raised exception {cause}");
    set_alarm(u32::MAX);
    crate::timer::interrupt();
}

/// Has this mode's timer interrupt from `time` on.
fn set_alarm(time: u32) {
    // SAFETY: either write changes only this mode's timer.
    unsafe {
        if IS_SUPERVISOR.load(Ordering::Relaxed) {
            asm!("csrw stimecmp, {}", in(reg) time as usize);
        } else {
            MACHINE_ALARM.write_volatile(time);
        }
    }
}

/// Has the timer interrupt once, after about `nanoseconds`.
pub fn start_timer(nanoseconds: u32) {
    // SAFETY: the machine has its clock there.
    set_alarm(unsafe { TIME.read_volatile() } + nanoseconds / 100);
}

/// Whether this mode's status register enables interrupts.
pub fn are_interrupts_on() -> bool {
    let status: usize;
    // SAFETY: each only reads a register of the current mode.
    unsafe {
        if IS_SUPERVISOR.load(Ordering::Relaxed) {
            asm!("csrr {}, sstatus", out(reg) status);
            status & 2 != 0
        } else {
            asm!("csrr {}, mstatus", out(reg) status);
            status & 8 != 0
        }
    }
}

/// Sends `byte` to the serial port.
pub fn put(byte: u8) {
    // SAFETY: the machine has its UART there.
    unsafe { (0x1000_0000 as *mut u8).write_volatile(byte) };
}

/// Ends QEMU, by its test device.
pub fn power_off() -> ! {
    loop {
        // SAFETY: the machine has that device there.
        unsafe { (0x10_0000 as *mut u32).write_volatile(0x5555) };
    }
}
