//! What the heap tells C about itself.

use core::ffi::{c_int, c_void};
use core::fmt::{self, Write};

use super::abi::{
    UMALLOC_CAUSE_ALIGNMENT, UMALLOC_CAUSE_AVAILABLE, UMALLOC_CAUSE_FRAGMENTED,
    UMALLOC_CAUSE_LOCKED, UMALLOC_CAUSE_NOT_RECLAIMED, UMALLOC_CAUSE_OUT_OF_MEMORY,
    UMALLOC_CAUSE_OUT_OF_REACH, UMALLOC_CAUSE_SOURCE_REFUSED, umalloc_print, umalloc_totals,
};
use super::blocks::layout;
use super::{Library, Refusal};
use crate::core::Cause;
use crate::core::source::Source;
use crate::platform::Platform;
use crate::platform::fault::no_unwind;

/// The most bytes that a callback is given at once, without their closing zero.
const LINE: usize = 255;

/// Hands `text` to the callback `print`, a line at a time, or drops it if there is none.
///
/// # Safety
///
/// The callback may be called with `arg`.
#[inline(never)]
pub unsafe fn print_lines(print: umalloc_print, arg: *mut c_void, text: fmt::Arguments<'_>) {
    /// Gathers text until a line is whole.
    struct Lines<F> {
        /// The line so far, and room for a zero.
        bytes: [u8; LINE + 1],
        /// Its length.
        len: usize,
        /// Takes each line.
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
    /// `umalloc_print_stats`.
    ///
    /// # Safety
    ///
    /// The callback may be called with `arg`.
    pub unsafe fn print_stats(self, print: umalloc_print, arg: *mut c_void) {
        if print.is_none() {
            Refusal::Invalid("the callback is NULL").explain("umalloc_print_stats", self.complain);
        }
        // SAFETY: the caller promises that `print` takes `arg`.
        unsafe { print_lines(print, arg, format_args!("{}", self.heap.zone_table())) }
    }

    /// `umalloc_diagnose`.
    ///
    /// # Safety
    ///
    /// The callback may be called with `arg`.
    pub unsafe fn diagnose(
        self,
        size: usize,
        align: usize,
        print: umalloc_print,
        arg: *mut c_void,
    ) -> c_int {
        let layout = match layout(size, align) {
            Ok(layout) => layout,
            Err(Refusal::Unserved) => {
                let why = "no block can be so large";
                // SAFETY: the caller promises that `print` takes `arg`.
                unsafe { print_lines(print, arg, format_args!("umalloc: {size} bytes: {why}\n")) };
                return UMALLOC_CAUSE_OUT_OF_MEMORY;
            }
            Err(refusal) => return self.answer("umalloc_diagnose", Err(refusal), -1),
        };
        let diagnosis = self.heap.diagnose(layout);
        // SAFETY: the caller promises that `print` takes `arg`.
        unsafe { print_lines(print, arg, format_args!("{diagnosis}\n")) };
        match diagnosis.cause {
            Cause::Available => UMALLOC_CAUSE_AVAILABLE,
            Cause::OutOfReach => UMALLOC_CAUSE_OUT_OF_REACH,
            Cause::SourceRefused => UMALLOC_CAUSE_SOURCE_REFUSED,
            Cause::NotReclaimed => UMALLOC_CAUSE_NOT_RECLAIMED,
            Cause::OutOfMemory => UMALLOC_CAUSE_OUT_OF_MEMORY,
            Cause::Locked => UMALLOC_CAUSE_LOCKED,
            Cause::Fragmented => UMALLOC_CAUSE_FRAGMENTED,
            Cause::Alignment => UMALLOC_CAUSE_ALIGNMENT,
        }
    }

    /// `umalloc_get_totals`.
    pub fn totals(self) -> umalloc_totals {
        let totals = self.heap.totals();
        umalloc_totals {
            total: totals.total,
            used: totals.used,
            cached: totals.cached,
            free: totals.free,
            metadata: totals.metadata,
        }
    }

    /// `umalloc_check`.
    pub fn check(self) -> c_int {
        self.heap.check().map_or_else(
            |error| {
                no_unwind(|| (self.complain)(format_args!("{error}")));
                -1
            },
            |()| 0,
        )
    }
}
