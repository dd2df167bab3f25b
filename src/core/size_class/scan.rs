//! The position of a number's highest set bit, by the best means that the target has.

pub(super) use imp::highest_bit;

/// The index of the highest set bit of `value`, which is not zero.
///
/// Without LZCNT the compiler gets there by counting zeros, which takes two more instructions.
#[inline(always)]
pub(super) fn highest_bit_of_word(value: usize) -> u32 {
    #[cfg(all(target_arch = "x86_64", not(target_feature = "lzcnt"), not(miri)))]
    {
        let mut bit = value;
        // SAFETY: as in `highest_bit`.
        unsafe { core::arch::asm!("bsr {0}, {0}", inout(reg) bit, options(pure, nomem, nostack)) };
        bit as u32
    }
    #[cfg(not(all(target_arch = "x86_64", not(target_feature = "lzcnt"), not(miri))))]
    value.ilog2()
}

#[cfg(all(any(target_arch = "x86", target_arch = "x86_64"), not(miri)))]
/// LZCNT where the build assumes it, else BSR.
mod imp {
    /// The index of the highest set bit of `value`, which is not zero and below 2^15.
    #[inline(always)]
    #[cfg(target_feature = "lzcnt")]
    pub(in crate::core::size_class) fn highest_bit(value: u32) -> u32 {
        // SAFETY: the feature is on. A CPU without it runs BSR instead, whose wrong answer is
        // never used: see `cpu_is_supported`.
        31 ^ unsafe { super::x86::_lzcnt_u32(value) }
    }

    /// The index of the highest set bit of `value`, which is not zero and below 2^15.
    #[inline(always)]
    #[cfg(not(target_feature = "lzcnt"))]
    pub(in crate::core::size_class) fn highest_bit(mut value: u32) -> u32 {
        // SAFETY: touches one register and the flags. BSR waits for its destination, so that is
        // made the source.
        unsafe {
            core::arch::asm!("bsr {0:e}, {0:e}", inout(reg) value, options(pure, nomem, nostack));
        }
        value
    }
}

#[cfg(any(
    all(target_arch = "arm", not(target_has_atomic = "8")),
    all(
        any(target_arch = "riscv32", target_arch = "riscv64"),
        not(target_feature = "zbb")
    )
))]
/// A table, for ARMv6-M and for RISC-V without Zbb, which cannot count leading zeros.
mod imp {
    /// The index of the highest set bit of `value`, which is at least 2^6 and below 2^15.
    #[inline(always)]
    pub(in crate::core::size_class) fn highest_bit(value: u32) -> u32 {
        super::by_table(value)
    }
}

#[cfg(not(any(
    all(any(target_arch = "x86", target_arch = "x86_64"), not(miri)),
    all(target_arch = "arm", not(target_has_atomic = "8")),
    all(
        any(target_arch = "riscv32", target_arch = "riscv64"),
        not(target_feature = "zbb")
    )
)))]
/// The target's CLZ.
mod imp {
    /// The index of the highest set bit of `value`, which is not zero.
    #[inline(always)]
    pub(in crate::core::size_class) fn highest_bit(value: u32) -> u32 {
        31 ^ value.leading_zeros()
    }
}

#[cfg(all(target_arch = "x86", target_feature = "lzcnt"))]
use core::arch::x86;
#[cfg(all(target_arch = "x86_64", target_feature = "lzcnt"))]
use core::arch::x86_64 as x86;

/// The index of the highest set bit of `value`, which is at least 2^6 and below 2^15.
#[allow(
    dead_code,
    reason = "tested everywhere, used only where there is no CLZ"
)]
#[inline(always)]
pub(super) fn by_table(value: u32) -> u32 {
    /// The answer for each value of bits 7 to 14.
    static TABLE: [u8; 256] = {
        let mut table = [6; 256];
        let mut top: usize = 1;
        while top < 256 {
            table[top] = 7 + top.ilog2() as u8;
            top += 1;
        }
        table
    };
    TABLE[usize::from((value >> 7) as u8)].into()
}

/// Whether the CPU has the bit scan that this build assumes.
///
/// LZCNT runs as BSR on a CPU that lacks it, with a wrong answer and no fault.
#[cfg(target_feature = "lzcnt")]
pub(crate) fn cpu_is_supported() -> bool {
    use crate::platform::sync::{AtomicBool, Ordering};

    /// The extended leaf that holds the LZCNT bit, bit 5 of ECX.
    const LEAF: u32 = 0x8000_0001;
    /// Remembers a good answer, since CPUID traps under a hypervisor. Relaxed: it guards no data.
    static SUPPORTED: AtomicBool = AtomicBool::new(false);

    if SUPPORTED.load(Ordering::Relaxed) {
        return true;
    }
    // SAFETY: a CPU that this build is meant for has CPUID, as has every one since the Pentium.
    #[allow(unused_unsafe, reason = "the minimum Rust version needs it")]
    let cpuid = |leaf| unsafe { x86::__cpuid(leaf) };
    let supported = cpuid(0x8000_0000).eax >= LEAF && cpuid(LEAF).ecx & (1 << 5) != 0;
    SUPPORTED.store(supported, Ordering::Relaxed);
    supported
}

/// Whether the CPU has the bit scan that this build assumes: every CPU does.
#[cfg(not(target_feature = "lzcnt"))]
#[inline(always)]
pub(crate) fn cpu_is_supported() -> bool {
    true
}
