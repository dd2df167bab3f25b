//! One CPU of QEMU's machine, started by the test kernel's boot code. Interrupts stay masked.

use core::arch::{asm, global_asm};
use core::fmt::{self, Write};
use core::mem::MaybeUninit;

/// Bytes of stack.
const STACK_SIZE: usize = 256 << 10;

/// The stack. Only the boot code names it.
static mut STACK: MaybeUninit<[u128; STACK_SIZE / 16]> = MaybeUninit::uninit();

/// The boot code in `file`, with its further `operands`.
macro_rules! boot {
    ($file:literal $($operands:tt)*) => {
        global_asm!(
            include_str!($file),
            start = sym crate::start,
            stacks = sym STACK,
            stacks_size = const STACK_SIZE
            $($operands)*
        );
    };
}

#[cfg(target_arch = "x86_64")]
boot!("../../kernel/src/arch/x86_64/boot.s", mapped_gib = const 1, options(att_syntax));
#[cfg(target_arch = "aarch64")]
boot!("../../kernel/src/arch/aarch64/boot.s", ram = const 0);
#[cfg(target_arch = "riscv64")]
boot!("../../kernel/src/arch/riscv64/boot.s");

/// The caller's stack pointer.
#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: each only reads a register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, rsp", out(reg) pointer);
        #[cfg(target_arch = "aarch64")]
        asm!("mov {}, sp", out(reg) pointer);
        #[cfg(target_arch = "riscv64")]
        asm!("mv {}, sp", out(reg) pointer);
    }
    pointer
}

/// QEMU's standard output.
struct Console;

impl Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        #[cfg(target_arch = "x86_64")]
        for byte in text.bytes() {
            // SAFETY: this is the data port of COM1, which touches no memory.
            unsafe { x86_64::instructions::port::Port::new(0x3f8).write(byte) };
        }
        #[cfg(not(target_arch = "x86_64"))]
        semihosting::print!("{text}");
        Ok(())
    }
}

/// Shows `text`.
pub fn print(text: fmt::Arguments<'_>) {
    // The console never fails.
    let _ = Console.write_fmt(text);
}

/// Ends QEMU. Whether the program finished is read from its last line.
pub fn exit() -> ! {
    #[cfg(target_arch = "x86_64")]
    loop {
        // SAFETY: the port is QEMU's `isa-debug-exit`, which touches no memory.
        unsafe { x86_64::instructions::port::Port::new(0xf4).write(0_u32) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    semihosting::process::exit(0)
}

/// A static that is not `Sync`, in a program that has one thread.
pub struct Alone<T>(pub T);

// SAFETY: one CPU runs, and takes no interrupt.
unsafe impl<T> Sync for Alone<T> {}
