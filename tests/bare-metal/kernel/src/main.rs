//! A small SMP kernel that runs on umalloc, for x86_64, aarch64 and riscv64.
//!
//! `cargo xtask boot` builds it and boots it in QEMU. To put umalloc in your own kernel, start
//! from [`heap`]. The pinned guard also wants [`scheduler::pin`] and [`smp::call_all`].
//! [`scenario`] is what the kernel does in place of running programs.

#![no_std]
#![no_main]

extern crate alloc;

#[macro_use]
mod console;

mod arch;
mod heap;
mod interrupt;
mod machine;
mod numa;
mod options;
mod scenario;
mod scheduler;
mod smp;
mod stack;

use core::fmt;
use core::panic::PanicInfo;
use core::sync::atomic::{AtomicBool, Ordering};

use spin::Once;

use crate::machine::Machine;

/// The machine, as the first CPU found it.
static MACHINE: Once<Machine> = Once::new();

/// Where each CPU's `_start` leads. `boot_info` is the firmware's, on CPU 0.
///
/// # Safety
/// Only `_start` calls this.
unsafe extern "C" fn start(cpu: usize, boot_info: usize) -> ! {
    // SAFETY: `_start` runs once on each CPU, and gives each a number of its own.
    unsafe { arch::init_cpu(cpu) };
    smp::come_online();

    if cpu == 0 {
        // SAFETY: it comes straight from the firmware.
        let machine = MACHINE.call_once(|| unsafe { Machine::discover(boot_info) });
        println!(
            "boot: {}, {} CPUs, {} guard",
            arch::NAME,
            machine.cpus.len(),
            heap::GUARD
        );
        // SAFETY: the map holds only RAM that nothing uses, and this runs once.
        unsafe { heap::init(&machine.memory) };
        scenario::prepare(machine);
        arch::start_others(machine);
    }

    interrupt::start_timer();
    stack::tasks::enter(scenario::work)
}

/// The machine that the kernel runs on.
fn machine() -> &'static Machine {
    MACHINE.get().expect("CPU 0 reads the machine first")
}

/// How the kernel ended, as QEMU's exit status. x86's exit device can only make odd ones.
#[derive(Clone, Copy)]
enum Exit {
    /// Every scenario passed.
    Passed = 33,
    /// A check failed, or the CPU raised an exception.
    Panicked = 35,
    /// The allocator called its fatal hook.
    Fatal = 37,
}

/// Prints the kernel's last line and ends it. If several CPUs do so at once, the first one wins.
fn shut_down(status: Exit, message: fmt::Arguments<'_>) -> ! {
    /// Relaxed: it picks one CPU, and guards no data.
    static STOPPING: AtomicBool = AtomicBool::new(false);

    arch::mask_interrupts();
    while STOPPING.swap(true, Ordering::Relaxed) {
        arch::wait_for_interrupt();
    }
    println!("{message}");
    arch::exit(status)
}

/// Reports a failed check.
#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    shut_down(
        Exit::Panicked,
        format_args!("CPU {} {info}", arch::cpu_number()),
    )
}
