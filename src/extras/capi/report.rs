//! What the heap tells C about itself.

use core::ffi::{c_int, c_void};
use core::fmt::{self, Write};

use super::abi::{self, umalloc_print, umalloc_totals};
use super::blocks::layout;
use super::{Answer, Library, Refusal};
use crate::core::Cause;
use crate::core::source::Source;
use crate::platform::Platform;
use crate::platform::fault::no_unwind;

/// The most bytes that a callback is given at once, without their closing zero.
const LINE: usize = 255;

/// Gathers text until a line is whole.
struct Lines<F> {
    /// The line so far, and room for a zero.
    bytes: [u8; LINE + 1],
    len: usize,
    /// Takes each line, which ends in a zero.
    show: F,
}

impl<F: Fn(&[u8])> Lines<F> {
    /// Shows what has been gathered.
    fn flush(&mut self) {
        if self.len > 0 {
            self.bytes[core::mem::take(&mut self.len)] = 0;
            (self.show)(&self.bytes);
        }
    }
}

impl<F: Fn(&[u8])> Write for Lines<F> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            self.bytes[self.len] = byte;
            self.len += 1;
            if byte == b'\n' || self.len == LINE {
                self.flush();
            }
        }
        Ok(())
    }
}

/// Hands `text` to the callback `print`, a line at a time, or drops it if there is none.
///
/// # Safety
///
/// The callback may be called with `arg`.
#[inline(never)] // Its buffer must not lie in the frame of a request.
pub unsafe fn print_lines(print: umalloc_print, arg: *mut c_void, text: fmt::Arguments<'_>) {
    let Some(print) = print else { return };
    let mut lines = Lines {
        bytes: [0; LINE + 1],
        len: 0,
        // SAFETY: the caller promises that `print` takes `arg`, and `flush` ends the line in a zero.
        show: |line: &[u8]| unsafe { print(arg, line.as_ptr().cast()) },
    };
    // Writing here never fails, and neither does any `Display` of this crate.
    let _ = lines.write_fmt(text);
    lines.flush();
}

impl<P: Platform, S: Source, const CPUS: usize> Library<P, S, CPUS> {
    pub unsafe fn umalloc_print_stats(self, print: umalloc_print, arg: *mut c_void) -> Answer {
        print.ok_or(Refusal::Invalid("the callback is NULL"))?;
        // SAFETY: the header requires that `print` takes `arg`.
        unsafe { print_lines(print, arg, format_args!("{}", self.heap.zone_table())) };
        Ok(())
    }

    pub unsafe fn umalloc_diagnose(
        self,
        size: usize,
        align: usize,
        print: umalloc_print,
        arg: *mut c_void,
    ) -> Answer<c_int> {
        // SAFETY: the header requires that `print` takes `arg`.
        let show = |text: fmt::Arguments| unsafe { print_lines(print, arg, text) };
        let diagnosis = match layout(size, align) {
            Ok(layout) => self.heap.diagnose(layout),
            Err(Refusal::Unserved) => {
                show(format_args!(
                    "umalloc: {size} bytes: no block can be so large\n"
                ));
                return Ok(abi::UMALLOC_CAUSE_OUT_OF_MEMORY);
            }
            Err(refusal) => {
                refusal.explain("umalloc_diagnose", self.complain);
                return Ok(-1);
            }
        };
        show(format_args!("{diagnosis}\n"));
        Ok(match diagnosis.cause {
            Cause::Available => abi::UMALLOC_CAUSE_AVAILABLE,
            Cause::OutOfReach => abi::UMALLOC_CAUSE_OUT_OF_REACH,
            Cause::SourceRefused => abi::UMALLOC_CAUSE_SOURCE_REFUSED,
            Cause::NotReclaimed => abi::UMALLOC_CAUSE_NOT_RECLAIMED,
            Cause::OutOfMemory => abi::UMALLOC_CAUSE_OUT_OF_MEMORY,
            Cause::Locked => abi::UMALLOC_CAUSE_LOCKED,
            Cause::Fragmented => abi::UMALLOC_CAUSE_FRAGMENTED,
            Cause::Alignment => abi::UMALLOC_CAUSE_ALIGNMENT,
        })
    }

    pub fn umalloc_get_totals(self) -> Answer<umalloc_totals> {
        let totals = self.heap.totals();
        Ok(umalloc_totals {
            total: totals.total,
            used: totals.used,
            cached: totals.cached,
            free: totals.free,
            metadata: totals.metadata,
        })
    }

    pub fn umalloc_check(self) -> Answer<c_int> {
        let Err(error) = self.heap.check() else {
            return Ok(0);
        };
        no_unwind(|| (self.complain)(format_args!("{error}")));
        Ok(-1)
    }
}
