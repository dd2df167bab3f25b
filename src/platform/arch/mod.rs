//! The kernel platforms, over each architecture's interrupt mask.
//!
//! The types exist on every target, so that they are documented everywhere. Each architecture's
//! file makes them platforms.

use core::marker::PhantomData;

use super::AnyCpu;

/// A kernel: safe in interrupt handlers, on any number of CPUs.
///
/// | architecture | runs in |
/// |---|---|
/// | x86, x86_64 | ring 0 |
/// | aarch64 | EL1 or above, **with the MMU and the data cache on** |
/// | riscv32, riscv64 | supervisor mode; see also [`MachineMode`] |
/// | loongarch64 | PLV0 |
///
/// It is a [`Platform`](super::Platform) only on these, and only with compare-and-swap.
///
/// In a process, such as a kernel's `cargo test` on the host, it masks nothing. On x86 the CPU says
/// which it is in. The other architectures cannot be asked without a trap, so there a process is a
/// build for Unix or Windows whose panics unwind, as those of tests always do, or that has the `std`
/// feature.
#[derive(Debug)]
pub struct Kernel<C = AnyCpu>(PhantomData<fn() -> C>);

/// [`Kernel`] with the faster, [`Pinned`](super::Pinned) guard.
#[derive(Debug)]
pub struct PinnedKernel<C>(PhantomData<fn() -> C>);

/// [`Kernel`] for firmware and kernels in RISC-V's machine mode, in 32 or 64 bits.
///
/// It is a [`Platform`](super::Platform) only on RISC-V with the A extension. Without that, masking
/// one hart's interrupts cannot keep another hart out, so use `CriticalSection`.
#[derive(Debug)]
pub struct MachineMode<C = AnyCpu>(PhantomData<fn() -> C>);

/// [`MachineMode`] with the faster, [`Pinned`](super::Pinned) guard.
#[derive(Debug)]
pub struct PinnedMachineMode<C>(PhantomData<fn() -> C>);

/// Whether this build is a process, on an architecture that cannot be asked. The target alone does not
/// say, since some kernels are built for their host's. But those abort on a panic.
#[allow(dead_code, reason = "some targets have no kernel platform")]
const IS_PROCESS: bool = cfg!(all(
    not(any(target_arch = "x86", target_arch = "x86_64")),
    any(unix, windows),
    any(panic = "unwind", feature = "std"),
));

/// The part of a platform that does not depend on the guard.
#[allow(unused_macros, reason = "some targets have no kernel platform")]
macro_rules! forward_to_cpu {
    ($cpu:ident, $mask:expr, $restore:expr) => {
        type Interrupts = usize;

        #[inline]
        unsafe fn mask_interrupts() -> usize {
            if super::IS_PROCESS { 0 } else { $mask() }
        }

        #[inline]
        unsafe fn restore_interrupts(saved: usize) {
            if !super::IS_PROCESS {
                // SAFETY: the caller promises that `saved` is from its latest mask that is not undone.
                unsafe { $restore(saved) }
            }
        }

        #[inline]
        fn cpu() -> Option<usize> {
            no_unwind($cpu::id)
        }

        #[inline]
        fn task() -> Option<usize> {
            no_unwind($cpu::task)
        }

        fn wait() -> bool {
            no_unwind($cpu::wait)
        }

        #[inline(always)]
        fn return_addresses(addresses: &mut [usize]) {
            no_unwind(|| $cpu::return_addresses(addresses));
        }

        fn fatal(fault: &Fault) -> ! {
            /// The C ABI turns any unwinding into an abort.
            extern "C" fn report<C: Cpu>(fault: &Fault) -> ! {
                C::fatal(fault)
            }
            report::<$cpu>(fault)
        }
    };
}

/// Makes platforms of a `$hinted` and a `$pinned` type, from the functions that mask and restore
/// interrupts.
#[allow(unused_macros, reason = "some targets have no kernel platform")]
macro_rules! platforms {
    ($hinted:ident, $pinned:ident, $mask:expr, $restore:expr) => {
        const _: () = {
            use crate::platform::fault::no_unwind;
            use crate::platform::{Cpu, Fault, Hinted, Pinned, PinnedCpu, Platform};

            // SAFETY: the hinted guard needs no promise, the target has compare-and-swap, and
            // nothing unwinds. `Cpu` is a safe trait, so its functions might use the heap. Such a
            // request could recurse or wait for a held lock, but could not enter a held guard.
            unsafe impl<C: Cpu> Platform for super::$hinted<C> {
                type Guard = Hinted;
                forward_to_cpu!(C, $mask, $restore);
            }

            // SAFETY: `PinnedCpu` promises unique CPU numbers and no preemption while pinned. The
            // target has compare-and-swap, and nothing unwinds.
            unsafe impl<C: PinnedCpu> Platform for super::$pinned<C> {
                type Guard = Pinned;
                forward_to_cpu!(C, $mask, $restore);

                const HEAP_WORDS: usize = C::HEAP_WORDS;

                #[inline]
                fn heap_word() -> usize {
                    no_unwind(C::heap_word)
                }

                #[inline]
                unsafe fn set_heap_word(word: usize) {
                    // SAFETY: the caller promises to be umalloc, which is all that `C`'s requires.
                    no_unwind(|| unsafe { C::set_heap_word(word) });
                }

                #[inline]
                fn pin() {
                    no_unwind(C::pin);
                }

                #[inline]
                unsafe fn unpin() {
                    // SAFETY: the caller promises that this matches its latest `pin`, which was `C`'s.
                    no_unwind(|| unsafe { C::unpin() });
                }

                fn cross_call(work: &(dyn Fn() + Sync)) {
                    no_unwind(|| C::cross_call(work));
                }
            }
        };
    };
}

// Masking keeps out only this CPU's handlers, so the locks need compare-and-swap.
#[cfg(all(target_has_atomic = "ptr", target_arch = "aarch64"))]
mod aarch64;
#[cfg(all(target_has_atomic = "ptr", target_arch = "loongarch64"))]
mod loongarch64;
#[cfg(target_has_atomic = "ptr")]
#[cfg(any(target_arch = "riscv32", target_arch = "riscv64"))]
mod riscv;
#[cfg(target_has_atomic = "ptr")]
#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
mod x86;
