//! `libumalloc.a`: the functions of `umalloc.h` over one heap, whose platform is a set of C hooks.

#![no_std]

mod frames;
mod guard;
mod hook;
mod machine;
mod memory;
mod physical;
mod setup;
mod source;

use core::panic::PanicInfo;

use umalloc::HeapOn;

use machine::Machine;
use source::Chunks;

/// The heap.
static HEAP: HeapOn<Machine, Chunks, { guard::CPUS }> = HeapOn::with_source(Chunks);

umalloc::export_c!(HEAP, machine::complain);

/// A panic is a bug in the library, and goes to the fatal hook. Only the debug build says where and
/// why, since the messages and places would add 6 KiB to every kernel.
#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    if cfg!(feature = "debug") {
        machine::die(format_args!("umalloc: {info}"))
    }
    machine::die(format_args!(
        "umalloc: internal error; the debug build says more"
    ))
}
