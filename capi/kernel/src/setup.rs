//! Regions and platform hooks. The header is generated from this file, so its comments are for C
//! programmers.

#![allow(non_camel_case_types, reason = "they are C's names")]

use core::ffi::{c_char, c_int, c_void};
use core::fmt::Display;
use core::sync::atomic::Ordering;

use umalloc::capi::abi::umalloc_print;

use crate::{HEAP, guard, machine, source};

/// Returns this CPU's number, counted from 0, or -1 if it has none yet. A stale or wrong answer
/// only costs time, but see `umalloc_set_pinning`. It must not use the heap.
pub type umalloc_cpu_hook = Option<unsafe extern "C" fn() -> c_int>;

/// Disables preemption, or enables it again. Calls nest, and come in interrupt handlers too. Disabling
/// must not use the heap. No lock is held when it is enabled, so that may switch tasks.
pub type umalloc_pin_hook = Option<unsafe extern "C" fn()>;

/// Calls `work(arg)` on every CPU, this one too, as an inter-processor interrupt would. It returns
/// when all have finished, and must serve another CPU's call while it waits.
pub type umalloc_cross_call_hook =
    Option<unsafe extern "C" fn(work: unsafe extern "C" fn(arg: *mut c_void), arg: *mut c_void)>;

/// Returns a number that differs between tasks, such as the address of the current one. It must
/// not use the heap.
pub type umalloc_task_hook = Option<unsafe extern "C" fn() -> usize>;

/// Masks the interrupts whose handlers use the heap, and returns the state before. Calls nest. It
/// must not use the heap.
pub type umalloc_mask_hook = Option<unsafe extern "C" fn() -> usize>;

/// Restores the `state` that a `umalloc_mask_hook` returned. It must not use the heap.
pub type umalloc_restore_hook = Option<unsafe extern "C" fn(state: usize)>;

/// Sleeps for a short while, such as a tick, and returns 1. Returns 0 if the caller cannot sleep.
pub type umalloc_wait_hook = Option<unsafe extern "C" fn() -> c_int>;

/// Stops the kernel, as the heap cannot go on. No lock is held.
pub type umalloc_fatal_hook = Option<unsafe extern "C" fn(report: *const c_char)>;

/// Lends the heap `size` bytes aligned to 16, or returns NULL. `size` is a multiple of 4,096.
/// It runs with no lock held, on any CPU, and in interrupt handlers that allocate.
pub type umalloc_acquire_hook = Option<unsafe extern "C" fn(size: usize) -> *mut c_void>;

/// Takes back exactly what a `umalloc_acquire_hook` lent.
pub type umalloc_release_hook = Option<unsafe extern "C" fn(chunk: *mut c_void, size: usize)>;

/// The source's hooks never use the heap. No call of them is then refused for seeming to be nested
/// in another, which can happen to tasks whose stacks lie close together.
pub const UMALLOC_SOURCE_NEVER_USES_HEAP: u32 = 0x0001;
/// Chunks follow each other and cannot go back, as those of `sbrk` do. The heap joins and keeps
/// them, so a block may span several. `release` may be NULL.
pub const UMALLOC_SOURCE_CONTIGUOUS: u32 = 0x0002;

/// 0 for success. Otherwise says why `call` failed, and gives -1.
fn status(call: &str, result: Result<(), impl Display>) -> c_int {
    let complain = |error| machine::complain(format_args!("umalloc: {call}: {error}"));
    result.map_err(complain).map_or(-1, |()| 0)
}

/// Gives the heap the `size` bytes at `start`, for ever. Any number of regions may be added, at any
/// time. Returns 0, or says why the region is refused and returns -1.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_add_region(start: *mut c_void, size: usize) -> c_int {
    // SAFETY: the header requires the caller to give up these bytes for ever.
    status("umalloc_add_region", unsafe {
        HEAP.add_region(start.cast(), size)
    })
}

/// Adds the `size` bytes at `end` to the region that ends there. Returns as `umalloc_add_region`.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_extend_region(end: *mut c_void, size: usize) -> c_int {
    // SAFETY: the header requires the caller to give up these bytes, which continue a region.
    status("umalloc_extend_region", unsafe {
        HEAP.extend(end.cast(), size)
    })
}

/// Has the heap borrow chunks as it needs them, and give free ones back on `uma_reclaim`. Returns
/// 0. With a NULL hook, or a second time, it says so and returns -1.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_set_source(
    acquire: umalloc_acquire_hook,
    release: umalloc_release_hook,
) -> c_int {
    // SAFETY: the header requires hooks that lend and take back chunks, and flags that are true.
    status("umalloc_set_source", unsafe {
        source::set(acquire, release, 0)
    })
}

/// `umalloc_set_source`, with `UMALLOC_SOURCE_*` flags that describe the source. It refuses any
/// other flag.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_set_source_with_flags(
    acquire: umalloc_acquire_hook,
    release: umalloc_release_hook,
    flags: u32,
) -> c_int {
    // SAFETY: the header requires hooks that lend and take back chunks, and flags that are true.
    status("umalloc_set_source_with_flags", unsafe {
        source::set(acquire, release, flags)
    })
}

/// Replaces the masking of interrupts, which by default is the architecture's own. Call it before
/// other CPUs or handlers use the heap. Returns 0. With a NULL hook it says so and returns -1.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_set_interrupt_hooks(
    mask: umalloc_mask_hook,
    restore: umalloc_restore_hook,
) -> c_int {
    if mask.is_none() || restore.is_none() {
        return status("umalloc_set_interrupt_hooks", Err("a hook is NULL"));
    }
    machine::RESTORE.set(restore);
    machine::MASK.set(mask);
    0
}

/// Gives each CPU numbered below 64 its own cache. Without it, caches are chosen by stack address,
/// which is right on any number of CPUs too. An archive with the pinned guard refuses it, and says so.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_set_cpu_hook(hook: umalloc_cpu_hook) {
    if guard::PINS {
        let reason = "the pinned guard takes CPU numbers only from umalloc_set_pinning";
        status("umalloc_set_cpu_hook", Err(reason));
    } else {
        machine::CPU.set(hook);
    }
}

/// Starts the pinned guard, whose hits need no atomic instruction. Until then, an archive with that
/// guard uses no cache. Call it once, outside any SMR section, while nobody is using the heap or
/// the frames.
///
/// You promise that no two CPUs ever get the same number from `cpu`, and that between `pin` and `unpin`
/// the caller is neither moved nor preempted by another task. A kernel that never preempts passes NULL
/// for both. Without `cross_call`, a CPU's cache is emptied only when that CPU next uses the heap.
///
/// Returns 0. It says why and returns -1 in an archive with another guard, or a second time, or if
/// `cpu` or only one of `pin` and `unpin` is NULL.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_set_pinning(
    cpu: umalloc_cpu_hook,
    pin: umalloc_pin_hook,
    unpin: umalloc_pin_hook,
    cross_call: umalloc_cross_call_hook,
) -> c_int {
    let result = if !guard::PINS {
        Err("this archive was not built with --guard pinned")
    } else if cpu.is_none() || pin.is_some() != unpin.is_some() {
        Err("a hook is NULL")
    } else if machine::CPU.get().is_some() {
        Err("the pinned guard has been started already")
    } else {
        guard::PIN.set(pin);
        guard::UNPIN.set(unpin);
        guard::CROSS_CALL.set(cross_call);
        machine::CPU.set(cpu);
        Ok(())
    };
    status("umalloc_set_pinning", result)
}

/// Lets the heap tell a source that allocates from another task that is growing the heap. Without
/// it, they are told apart by CPU number and stack address. It also gives SMR readers cache lines of
/// their own, so call it outside any section.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_set_task_hook(hook: umalloc_task_hook) {
    machine::TASK.set(hook);
}

/// Lets requests with `M_WAITOK` wait. Without it, one that finds no memory is fatal.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_set_wait_hook(hook: umalloc_wait_hook) {
    machine::WAIT.set(hook);
}

/// Has `print` show why a call was refused. Call it before other CPUs or handlers use the heap.
/// Without it, nothing is shown.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_set_print_hook(print: umalloc_print, arg: *mut c_void) {
    machine::PRINT_ARG.store(arg, Ordering::Relaxed);
    machine::PRINT.set(print);
}

/// Has `hook` told of a fault, such as a free of a foreign pointer. Without it, or if it returns, the
/// report is printed and an undefined instruction runs.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_set_fatal_hook(hook: umalloc_fatal_hook) {
    machine::FATAL.set(hook);
}

/// Empties the calling CPU's cache, before it goes offline or idles for long.
#[unsafe(no_mangle)]
extern "C" fn umalloc_flush_this_cpu() {
    HEAP.flush_this_cpu();
}
