//! The platform: the kernel's hooks, and what stands in for those that are not set.

use core::ffi::{c_char, c_void};
use core::sync::atomic::{AtomicPtr, Ordering};
use core::{fmt, ptr};

use umalloc::capi::abi::umalloc_print;
use umalloc::capi::print_lines;
use umalloc::platform::{AnyCpu, Fault, Hinted, Kernel, Platform};

use crate::hook::hooks;
use crate::setup::{
    umalloc_cpu_hook, umalloc_fatal_hook, umalloc_mask_hook, umalloc_restore_hook,
    umalloc_task_hook, umalloc_wait_hook,
};

hooks! {
    /// This CPU's number.
    CPU: umalloc_cpu_hook;
    /// This task's number.
    TASK: umalloc_task_hook;
    /// Masks interrupts.
    MASK: umalloc_mask_hook;
    /// Undoes `MASK`.
    RESTORE: umalloc_restore_hook;
    /// Sleeps.
    WAIT: umalloc_wait_hook;
    /// Shows a line.
    PRINT: umalloc_print;
    /// Stops the kernel.
    FATAL: umalloc_fatal_hook;
}

/// The argument of [`PRINT`]. Relaxed: it is set before the hook, and read after it.
pub(crate) static PRINT_ARG: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

/// Shows `line`, if there is a hook for that.
pub(crate) fn complain(line: fmt::Arguments<'_>) {
    let (print, arg) = (PRINT.get(), PRINT_ARG.load(Ordering::Relaxed));
    // SAFETY: the hook was set with this argument.
    unsafe { print_lines(print, arg, format_args!("{line}\n")) }
}

/// Hands `report` to the fatal hook. If there is none, or it returns, shows it and traps.
pub(crate) fn die(report: fmt::Arguments<'_>) -> ! {
    /// Passes on a line of a report. The first says what happened, and normally does not return.
    unsafe extern "C" fn fatal(_: *mut c_void, text: *const c_char) {
        // SAFETY: `print_lines` passes a C string, and whoever set the hook vouches for it.
        FATAL.get().inspect(|hook| unsafe { hook(text) });
    }

    // SAFETY: `fatal` takes any argument.
    unsafe { print_lines(Some(fatal), ptr::null_mut(), report) };
    complain(report);
    loop {
        // SAFETY: each is its architecture's undefined instruction, and changes nothing.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            core::arch::asm!("ud2");
            #[cfg(target_arch = "aarch64")]
            core::arch::asm!("udf #0");
            #[cfg(target_arch = "riscv64")]
            core::arch::asm!("unimp");
        }
    }
}

/// Whether the caller may mask interrupts. Only x86 lets a process, such as a kernel's unit test,
/// find out that it may not.
#[inline(always)]
fn is_privileged() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        let selector: u32;
        // SAFETY: reading the code segment's selector is allowed in every ring.
        unsafe {
            core::arch::asm!("mov {:e}, cs", out(reg) selector, options(nomem, nostack, preserves_flags));
        }
        selector & 3 == 0
    }
    #[cfg(not(target_arch = "x86_64"))]
    true
}

/// The platform of a C kernel.
pub(crate) struct Machine;

// SAFETY: the hinted guard needs no promise, these targets have compare-and-swap, and C does not
// unwind. The header tells which hooks may use the heap.
unsafe impl Platform for Machine {
    type Guard = Hinted;
    /// The saved state, and what restores it, even if the hooks change meanwhile.
    type Interrupts = (usize, umalloc_restore_hook);

    #[inline]
    unsafe fn mask_interrupts() -> Self::Interrupts {
        // SAFETY: whoever set the hook vouches for it, and the caller undoes either mask.
        unsafe {
            match MASK.get() {
                Some(mask) => (mask(), RESTORE.get()),
                None if is_privileged() => (Kernel::<AnyCpu>::mask_interrupts(), None),
                None => (0, None),
            }
        }
    }

    #[inline]
    unsafe fn restore_interrupts((saved, restore): Self::Interrupts) {
        // SAFETY: the state goes back to the partner of what saved it.
        unsafe {
            match restore {
                Some(restore) => restore(saved),
                None if is_privileged() => Kernel::<AnyCpu>::restore_interrupts(saved),
                None => {}
            }
        }
    }

    #[inline(always)]
    fn cpu() -> Option<usize> {
        // SAFETY: whoever set the hook vouches for it.
        CPU.get().and_then(|cpu| unsafe { cpu() }.try_into().ok())
    }

    fn task() -> Option<usize> {
        // SAFETY: whoever set the hook vouches for it.
        TASK.get().map(|task| unsafe { task() })
    }

    fn wait() -> bool {
        // SAFETY: whoever set the hook vouches for it.
        WAIT.get().is_some_and(|wait| unsafe { wait() } != 0)
    }

    fn fatal(fault: &Fault) -> ! {
        die(format_args!("{fault}"))
    }
}
