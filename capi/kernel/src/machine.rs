//! The platform: the kernel's hooks, and what stands in for those that are not set.

use core::ffi::{c_char, c_void};
use core::sync::atomic::{AtomicPtr, Ordering};
use core::{fmt, ptr};

use umalloc::capi::abi::umalloc_print;
use umalloc::capi::print_lines;
use umalloc::platform::{AnyCpu, Fault, Kernel, Platform};

use crate::guard::{self, PIN, UNPIN};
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
    // SAFETY: `umalloc_set_print_hook` was given this argument for this hook.
    unsafe { print_lines(print, arg, format_args!("{line}\n")) }
}

/// Hands `report` to the fatal hook. If there is none, or it returns, shows it and traps.
pub(crate) fn die(report: fmt::Arguments<'_>) -> ! {
    /// Passes on a line of a report. The first says what happened, and normally does not return.
    unsafe extern "C" fn fatal(_: *mut c_void, text: *const c_char) {
        if let Some(hook) = FATAL.get() {
            // SAFETY: the hook takes a C string, which is what `print_lines` passes.
            unsafe { hook(text) };
        }
    }

    // SAFETY: `fatal` takes any argument.
    unsafe { print_lines(Some(fatal), ptr::null_mut(), report) };
    complain(report);
    loop {
        // SAFETY: each is its architecture's undefined instruction, and changes nothing.
        unsafe {
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            core::arch::asm!("ud2");
            #[cfg(target_arch = "aarch64")]
            core::arch::asm!("udf #0");
            #[cfg(target_arch = "riscv64")]
            core::arch::asm!("unimp");
        }
    }
}

/// The platform of a C kernel.
pub(crate) struct Machine;

// SAFETY: these targets have compare-and-swap, and the header requires that no hook unwinds, and says
// which may use the heap. With the pinned guard only `umalloc_set_pinning` sets `CPU`, and its caller
// makes that guard's promises. Until then no CPU has a number.
unsafe impl Platform for Machine {
    type Guard = guard::Guard;
    type Interrupts = usize;

    // Not inlined: the heap takes and opens locks in a few hundred places.
    #[inline(never)]
    unsafe fn mask_interrupts() -> usize {
        match MASK.get() {
            // SAFETY: the header requires the hook to be callable in any context.
            Some(mask) => unsafe { mask() },
            // SAFETY: the caller promises to undo it, and the default is what undoes it.
            None => unsafe { Kernel::<AnyCpu>::mask_interrupts() },
        }
    }

    #[inline(never)]
    unsafe fn restore_interrupts(saved: usize) {
        // SAFETY: the header allows these hooks to change only while nobody is using the heap, so
        // `saved` goes back to the partner of the function that gave it.
        unsafe {
            match RESTORE.get() {
                Some(restore) => restore(saved),
                None => Kernel::<AnyCpu>::restore_interrupts(saved),
            }
        }
    }

    #[inline(always)]
    fn cpu() -> Option<usize> {
        // SAFETY: the header requires the hook to be callable in any context.
        usize::try_from(unsafe { CPU.get()?() }).ok()
    }

    #[inline(always)]
    fn pin() {
        if let Some(pin) = PIN.get() {
            // SAFETY: the header requires the hook to be callable in any context.
            unsafe { pin() };
        }
    }

    #[inline(always)]
    unsafe fn unpin() {
        if let Some(unpin) = UNPIN.get() {
            // SAFETY: the caller promises that this matches a `pin`, and the header requires the two
            // hooks to be set together, while nobody is using the heap.
            unsafe { unpin() };
        }
    }

    fn cross_call(work: &(dyn Fn() + Sync)) {
        guard::cross_call(work);
    }

    fn task() -> Option<usize> {
        // SAFETY: the header requires the hook to be callable in any context.
        TASK.get().map(|task| unsafe { task() })
    }

    fn wait() -> bool {
        // SAFETY: the header requires the hook to be callable in any context.
        WAIT.get().is_some_and(|wait| unsafe { wait() } != 0)
    }

    fn fatal(fault: &Fault) -> ! {
        die(format_args!("{fault}"))
    }
}
