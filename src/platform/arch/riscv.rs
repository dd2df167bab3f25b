//! The interrupt-enable bits of RISC-V's supervisor and machine modes, in 32 and 64 bits.

use core::arch::asm;

/// The number of the `sstatus` register.
const SSTATUS: u16 = 0x100;
/// Its bit that enables supervisor interrupts.
const SIE: usize = 1 << 1;
/// The number of the `mstatus` register.
const MSTATUS: u16 = 0x300;
/// Its bit that enables machine interrupts.
const MIE: usize = 1 << 3;

platforms!(
    Kernel,
    PinnedKernel,
    mask::<SSTATUS, SIE>,
    restore::<SSTATUS, SIE>
);
platforms!(
    MachineMode,
    PinnedMachineMode,
    mask::<MSTATUS, MIE>,
    restore::<MSTATUS, MIE>
);

/// Clears the bit `ENABLED` of the register `STATUS`, and returns the register from before.
#[inline]
fn mask<const STATUS: u16, const ENABLED: usize>() -> usize {
    let status: usize;
    // SAFETY: changes only the enable bit. Without `nomem` it is also a compiler fence.
    unsafe {
        asm!("csrrci {}, {}, {}", out(reg) status, const STATUS, const ENABLED, options(nostack));
    }
    status
}

/// Unmasks interrupts if they were unmasked in `saved`.
///
/// # Safety
///
/// `saved` is from the matching [`mask`].
#[inline]
unsafe fn restore<const STATUS: u16, const ENABLED: usize>(saved: usize) {
    // SAFETY: the caller promises that `saved` is from the matching mask, so interrupts are
    // enabled only if they were before it.
    unsafe { asm!("csrs {}, {}", const STATUS, in(reg) saved & ENABLED, options(nostack)) };
}
