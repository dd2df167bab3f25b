//! `libumalloc.a`: the functions of `umalloc.h` over one heap, whose platform is a set of C hooks.

#![no_std]

mod frames;
mod hook;
mod machine;
mod physical;
mod setup;
mod source;

use core::panic::PanicInfo;

use umalloc::HeapOn;

use machine::Machine;
use source::Chunks;

/// The heap. CPUs numbered from 64 have no cache.
static HEAP: HeapOn<Machine, Chunks, 64> = HeapOn::with_source(Chunks);

umalloc::export_c!(HEAP, machine::complain);

/// A panic is a bug in the library, and goes to the fatal hook.
#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    machine::die(format_args!("umalloc: {info}"))
}
