//! The kernel platforms, over each architecture's interrupt mask.

use core::marker::PhantomData;

use super::fault::no_unwind;
use super::{AnyCpu, Cpu, Fault, Hinted, Pinned, PinnedCpu, Platform};

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "riscv64", path = "riscv64.rs")]
mod interrupts;

/// A kernel on x86_64 (ring 0), aarch64 (EL1 or above) or riscv64 (supervisor mode): safe in
/// interrupt handlers, on any number of CPUs.
///
/// It executes privileged instructions, which trap in a user program.
#[derive(Debug)]
pub struct Kernel<C = AnyCpu>(PhantomData<fn() -> C>);

/// [`Kernel`] with the faster, [`Pinned`] guard.
#[derive(Debug)]
pub struct PinnedKernel<C>(PhantomData<fn() -> C>);

/// The part of [`Platform`] that does not depend on the guard.
macro_rules! forward_to_cpu {
    ($cpu:ident) => {
        type Interrupts = usize;

        #[inline]
        unsafe fn mask_interrupts() -> usize {
            interrupts::mask()
        }

        #[inline]
        unsafe fn restore_interrupts(saved: usize) {
            // SAFETY: `saved` is from the matching `mask`, by this function's contract.
            unsafe { interrupts::restore(saved) }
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

        fn fatal(fault: &Fault) -> ! {
            /// The C ABI turns any unwinding into an abort.
            extern "C" fn report<C: Cpu>(fault: &Fault) -> ! {
                C::fatal(fault)
            }
            report::<$cpu>(fault)
        }
    };
}

// SAFETY: the hinted guard needs no promise, these targets have compare-and-swap, and nothing
// unwinds. `C::id` and `C::task` run with no lock or guard held, so one that used the heap would
// only recurse.
unsafe impl<C: Cpu> Platform for Kernel<C> {
    type Guard = Hinted;
    forward_to_cpu!(C);
}

// SAFETY: `PinnedCpu` makes the pinned guard's promises; the rest is as for `Kernel`.
unsafe impl<C: PinnedCpu> Platform for PinnedKernel<C> {
    type Guard = Pinned;
    forward_to_cpu!(C);

    #[inline]
    fn pin() {
        no_unwind(C::pin);
    }

    #[inline]
    unsafe fn unpin() {
        // SAFETY: the contract is the same.
        no_unwind(|| unsafe { C::unpin() });
    }

    fn cross_call(work: &(dyn Fn() + Sync)) {
        no_unwind(|| C::cross_call(work));
    }
}
