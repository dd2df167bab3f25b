//! The global allocator of a kernel that records its requests, for `umalloc-stress replay`.
//!
//! The serial port is far slower than the heap, so the trace waits in a buffer until the end.

use core::fmt::{self, Write};

use arrayvec::ArrayString;
use spin::mutex::SpinMutex;
use umalloc::Recorder;

use super::{HEAP, Heap, Platform};
use crate::arch;

/// The trace. It is all zeroes at first, so on its own it stays out of the kernel's file.
static TEXT: SpinMutex<ArrayString<{ 8 << 20 }>> = SpinMutex::new(ArrayString::new_const());

/// Appends to [`TEXT`], and refuses a line that does not fit.
struct Buffer;

impl Write for Buffer {
    fn write_str(&mut self, line: &str) -> fmt::Result {
        TEXT.lock().write_str(line)
    }
}

/// Zones and contexts use [`HEAP`] directly, so they are not in the trace. Only this kernel's
/// handlers allocate with interrupts masked, once it has booted.
#[global_allocator]
static RECORDER: Recorder<Heap, Platform, Buffer> =
    Recorder::new(&HEAP, Buffer).marking_interrupts(|| !arch::interrupts_unmasked());

/// Prints the trace between two marks, and how many lines did not fit.
pub fn print_trace() {
    RECORDER.with_sink(|_| println!("trace begins\n{}trace ends", TEXT.lock()));
    println!("lines lost: {}", RECORDER.lost());
}
