//! Printing to the serial port. It takes no lock: only one task prints at a time.

use core::fmt::{self, Write};

use crate::arch;

/// Prints a line to the serial port, without allocating.
macro_rules! println {
    ($($argument:tt)*) => {
        $crate::console::print_line(format_args!($($argument)*))
    };
}

/// The serial port.
struct Serial;

impl Write for Serial {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().for_each(arch::write_byte);
        Ok(())
    }
}

/// Does the work of `println!`.
pub fn print_line(line: fmt::Arguments<'_>) {
    // The port never fails, and there is nowhere else to report a `Display` that does.
    let _ = writeln!(Serial, "{line}");
}
