//! QEMU's `virt` machine for loongarch64, at PLV0 with direct addressing.

use core::arch::{asm, global_asm};

global_asm!(
    ".section .text.boot, \"ax\"",
    ".global _start",
    "_start:",
    "    la.pcrel $sp, STACK_TOP",
    "    la.pcrel $t0, 2f",
    "    csrwr $t0, 0xc", // EENTRY: where exceptions and interrupts enter.
    "    li.w $t0, 1 << 11",
    "    csrwr $t0, 0x4", // ECFG: only the timer interrupts.
    "    li.w $t0, 0xac",
    "    csrwr $t0, 0x0", // CRMD: direct, cached addressing, with interrupts enabled.
    "    bl {start}",
    // Saves or loads the registers that a call may change.
    ".macro each_register operation",
    ".irp n, 1, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20",
    r"    \operation $r\n, $sp, 8 * \n",
    ".endr",
    ".endm",
    ".balign 4096",
    "2:  addi.d $sp, $sp, -176",
    "    each_register st.d",
    "    csrrd $a0, 0x5", // ESTAT.
    "    bl {trap}",
    "    each_register ld.d",
    "    addi.d $sp, $sp, 176",
    "    ertn",
    start = sym start,
    trap = sym on_trap,
);

/// Runs the checks.
extern "C" fn start() -> ! {
    crate::main()
}

/// Handles the timer's interrupt. `status` is the register ESTAT.
extern "C" fn on_trap(status: usize) {
    assert_eq!(status >> 16 & 0x3f, 0, "the CPU raised an exception");
    // SAFETY: writing TICLR only acknowledges the interrupt.
    unsafe { asm!("csrwr {}, 0x44", inout(reg) 1usize => _) };
    crate::timer::interrupt();
}

/// Has the timer interrupt once, after about `nanoseconds`.
pub fn start_timer(nanoseconds: u32) {
    // It counts at 100 MHz, from a multiple of 4. The lowest bit starts it.
    let config = (nanoseconds as usize / 10) & !3 | 1;
    // SAFETY: writing TCFG changes only the timer.
    unsafe { asm!("csrwr {}, 0x41", inout(reg) config => _) };
}

/// Whether CRMD enables interrupts.
pub fn are_interrupts_on() -> bool {
    let mode: usize;
    // SAFETY: it only reads the register.
    unsafe { asm!("csrrd {}, 0x0", out(reg) mode) };
    mode & 1 << 2 != 0
}

/// Sends `byte` to the serial port.
pub fn put(byte: u8) {
    // SAFETY: the machine has its UART there.
    unsafe { (0x1fe0_01e0 as *mut u8).write_volatile(byte) };
}

/// Ends QEMU, by asking ACPI's sleep register for state 5.
pub fn power_off() -> ! {
    loop {
        // SAFETY: the machine has that register there.
        unsafe { (0x100e_001c as *mut u8).write_volatile(0x34) };
    }
}
