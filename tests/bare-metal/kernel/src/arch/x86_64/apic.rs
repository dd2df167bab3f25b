//! The local APIC: the timer, interrupts between CPUs, and starting them.

use core::{hint, ptr};

use x86_64::instructions::port::Port;

use super::trap::{CALL_VECTOR, SPURIOUS_VECTOR, TIMER_VECTOR};
use crate::machine::Machine;
use crate::smp;

/// The page below 1 MiB where the other CPUs start.
pub const TRAMPOLINE: usize = 0x8000;

/// A register of this CPU's APIC, by its address.
#[derive(Clone, Copy)]
#[repr(usize)]
enum Register {
    /// Written to end the interrupt being served.
    EndOfInterrupt = 0xfee0_00b0,
    /// The spurious interrupt's vector, and the enable bit.
    Spurious = 0xfee0_00f0,
    /// Written to send an interrupt to other CPUs.
    Command = 0xfee0_0300,
    /// The timer's vector and mode.
    Timer = 0xfee0_0320,
    /// Written to start the timer.
    TimerCount = 0xfee0_0380,
    /// What the timer divides its clock by.
    TimerDivisor = 0xfee0_03e0,
}

impl Register {
    /// The register's value.
    fn read(self) -> u32 {
        // SAFETY: the boot page tables map the APIC, which is outside any Rust object.
        unsafe { ptr::with_exposed_provenance::<u32>(self as usize).read_volatile() }
    }

    /// Sets the register.
    fn write(self, value: u32) {
        // SAFETY: as in `read`.
        unsafe { ptr::with_exposed_provenance_mut::<u32>(self as usize).write_volatile(value) }
    }
}

/// Turns this CPU's APIC on, and the legacy interrupt controllers off.
pub fn init() {
    for mask_port in [0x21, 0xa1] {
        // SAFETY: these are the mask registers of the two 8259s, which touch no memory.
        unsafe { Port::<u8>::new(mask_port).write(0xff) };
    }
    Register::Spurious.write(1 << 8 | u32::from(SPURIOUS_VECTOR));
    Register::TimerDivisor.write(0b1011); // by one
    Register::Timer.write(TIMER_VECTOR.into()); // one shot
}

/// Asks for one timer interrupt on this CPU, `micros` from now.
pub fn arm_timer(micros: u32) {
    // QEMU's timer counts nanoseconds. On hardware, calibrate it.
    Register::TimerCount.write(micros * 1000);
}

/// Lets the APIC deliver the next interrupt.
pub fn end_interrupt() {
    Register::EndOfInterrupt.write(0);
}

/// Makes every other CPU run [`crate::interrupt::on_call`].
pub fn interrupt_others() {
    broadcast(CALL_VECTOR.into());
}

/// Sends every other CPU a non-maskable interrupt.
pub fn nmi_others() {
    /// The delivery mode for that.
    const NMI: u32 = 0b100 << 8;
    broadcast(NMI);
}

/// Sends every other CPU to `_start`.
pub fn start_others(machine: &Machine) {
    /// The command that resets a CPU and leaves it waiting.
    const INIT: u32 = 0b101 << 8;
    /// The command that starts a waiting CPU at a page. A running CPU ignores it.
    const STARTUP: u32 = 0b110 << 8;
    unsafe extern "C" {
        /// The first byte of the real-mode code in `boot.s`.
        static TRAMPOLINE_START: u8;
        /// The byte after its last.
        static TRAMPOLINE_END: u8;
    }

    let code = &raw const TRAMPOLINE_START;
    let len = (&raw const TRAMPOLINE_END).addr() - code.addr();
    // SAFETY: the code is shorter than the page, which `discover` kept from the heap.
    unsafe { ptr::copy_nonoverlapping(code, ptr::with_exposed_provenance_mut(TRAMPOLINE), len) };

    broadcast(INIT);
    while smp::online() < machine.cpus.len() {
        for _ in 0..10_000 {
            // SAFETY: the POST code port does nothing, and takes about a microsecond to.
            unsafe { Port::<u8>::new(0x80).write(0) };
        }
        broadcast(STARTUP | (TRAMPOLINE >> 12) as u32);
    }
}

/// Sends `command` to every other CPU.
fn broadcast(command: u32) {
    /// The destination "all but this CPU", and the level "assert".
    const TO_OTHERS: u32 = 0b11 << 18 | 1 << 14;
    /// Set while the last command is on its way.
    const PENDING: u32 = 1 << 12;
    while Register::Command.read() & PENDING != 0 {
        hint::spin_loop();
    }
    Register::Command.write(TO_OTHERS | command);
}
