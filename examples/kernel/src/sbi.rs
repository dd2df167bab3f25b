//! The console and the power switch, through calls to the firmware.

use core::arch::asm;
use core::fmt;

const CONSOLE_PUTCHAR: usize = 1;
const SHUTDOWN: usize = 8;

/// Makes one of the two calls above.
fn call(extension: usize, argument: usize) {
    // SAFETY: neither call touches the kernel's memory, or changes a register other than a0.
    unsafe { asm!("ecall", in("a7") extension, inout("a0") argument => _) };
}

pub fn shut_down() -> ! {
    loop {
        call(SHUTDOWN, 0);
    }
}

pub struct Console;

impl fmt::Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            call(CONSOLE_PUTCHAR, byte.into());
        }
        Ok(())
    }
}

macro_rules! println {
    ($($argument:tt)*) => {{
        use core::fmt::Write;
        // The console never fails.
        let _ = writeln!($crate::sbi::Console, $($argument)*);
    }};
}
pub(crate) use println;
