//! A PC in 32-bit protected mode, entered by Multiboot, with the local APIC's timer.

use core::arch::{asm, global_asm};

/// The timer's interrupt vector.
const VECTOR: u32 = 32;

global_asm!(
    ".section .text.boot, \"ax\"",
    // The Multiboot header: magic, flags and checksum.
    ".long 0x1badb002, 0, -0x1badb002",
    ".global _start",
    "_start:",
    "    mov $STACK_TOP, %esp",
    // Multiboot leaves no table of segments, and an interrupt reloads the code segment from it.
    "    lgdt gdt_place",
    "    ljmp $8, $2f",
    "2:  mov $on_timer, %eax",
    "    mov %ax, timer_gate",
    "    shr $16, %eax",
    "    mov %ax, timer_gate + 6",
    "    lidt idt_place",
    "    call {start}",
    "on_timer:",
    "    pushal",
    "    cld",
    "    mov %esp, %ebx",
    "    and $-16, %esp",
    "    call {timer}",
    "    mov %ebx, %esp",
    "    popal",
    "    iret",
    ".data",
    ".balign 8",
    "gdt: .quad 0, 0x00cf9b000000ffff",
    // Exceptions have no gates, so one resets the machine, and that ends QEMU.
    "idt: .fill {vector}, 8, 0",
    "timer_gate: .word 0, 8, 0x8e00, 0",
    "gdt_place: .word 15; .long gdt",
    "idt_place: .word {vector} * 8 + 7; .long idt",
    start = sym start,
    timer = sym on_interrupt,
    vector = const VECTOR,
    options(att_syntax),
);

/// Writes the local APIC's register at `offset`.
fn apic(offset: usize, value: u32) {
    // SAFETY: paging is off, and the APIC is at its default address.
    unsafe { ((0xfee0_0000 + offset) as *mut u32).write_volatile(value) };
}

/// Sets the timer up, and runs the checks.
extern "C" fn start() -> ! {
    apic(0xf0, 0x1ff); // Enabled.
    apic(0x350, 1 << 16); // No interrupts from the legacy controller.
    apic(0x3e0, 0xb); // The timer counts nanoseconds.
    apic(0x320, VECTOR); // It fires once.
    // SAFETY: the only interrupt has its gate.
    unsafe { asm!("sti") };
    crate::main()
}

/// Handles the timer's interrupt.
extern "C" fn on_interrupt() {
    apic(0xb0, 0); // End of interrupt.
    crate::timer::interrupt();
}

/// Has the timer interrupt once, after `nanoseconds`.
pub fn start_timer(nanoseconds: u32) {
    apic(0x380, nanoseconds);
}

/// Whether the interrupt flag is set.
pub fn are_interrupts_on() -> bool {
    let flags: u32;
    // SAFETY: it only reads the flags.
    unsafe { asm!("pushfd", "pop {}", out(reg) flags) };
    flags & 1 << 9 != 0
}

/// Writes `byte` to an I/O `port`.
fn out(port: u16, byte: u8) {
    // SAFETY: neither device that this program writes to touches memory.
    unsafe { asm!("out dx, al", in("dx") port, in("al") byte) };
}

/// Sends `byte` to the serial port.
pub fn put(byte: u8) {
    out(0x3f8, byte);
}

/// Ends QEMU, by its `isa-debug-exit` device.
pub fn power_off() -> ! {
    loop {
        out(0xf4, 0);
    }
}
