//! The interrupt controller, a GICv2. It serves at most eight CPUs.

use core::arch::asm;
use core::ptr;

/// The software interrupt of calls from other CPUs.
pub const CALL: u32 = 0;
/// The virtual timer's interrupt.
pub const TIMER: u32 = 27;
/// What the controller answers when nothing is pending.
pub const SPURIOUS: u32 = 1023;

/// A register of the distributor or of this CPU's interface, by its address.
#[derive(Clone, Copy)]
#[repr(usize)]
enum Register {
    /// The distributor's enable bit.
    DistributorControl = 0x0800_0000,
    /// One enable bit for each of this CPU's own interrupts.
    Enable = 0x0800_0100,
    /// Written to send an interrupt to other CPUs.
    SoftwareInterrupt = 0x0800_0f00,
    /// The interface's enable bit.
    InterfaceControl = 0x0801_0000,
    /// The priority that an interrupt must beat.
    PriorityMask = 0x0801_0004,
    /// Read to take the pending interrupt.
    Acknowledge = 0x0801_000c,
    /// Written to end an interrupt.
    EndOfInterrupt = 0x0801_0010,
}

impl Register {
    /// The register's value.
    fn read(self) -> u32 {
        // SAFETY: the boot page table maps the GIC, which is outside any Rust object.
        unsafe { ptr::with_exposed_provenance::<u32>(self as usize).read_volatile() }
    }

    /// Sets the register.
    fn write(self, value: u32) {
        // SAFETY: as in `read`.
        unsafe { ptr::with_exposed_provenance_mut::<u32>(self as usize).write_volatile(value) }
    }
}

/// Lets the timer and other CPUs interrupt this CPU.
pub fn init() {
    Register::DistributorControl.write(1);
    Register::Enable.write(1 << CALL | 1 << TIMER);
    Register::PriorityMask.write(0xff);
    Register::InterfaceControl.write(1);
}

/// Calls `handler` with the number of the pending interrupt, then ends that interrupt.
pub fn serve<T>(handler: impl FnOnce(u32) -> T) -> T {
    let token = Register::Acknowledge.read();
    let result = handler(token & 0x3ff);
    Register::EndOfInterrupt.write(token);
    result
}

/// Makes every other CPU run [`crate::interrupt::on_call`].
pub fn interrupt_others() {
    /// The destination "all but this CPU".
    const TO_OTHERS: u32 = 1 << 24;
    // SAFETY: it only makes earlier stores visible before the interrupt is.
    unsafe { asm!("dsb ishst", options(nostack)) };
    Register::SoftwareInterrupt.write(TO_OTHERS | CALL);
}
