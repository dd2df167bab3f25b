//! The kernel platforms of 32-bit x86, loongarch64 and RISC-V, on one CPU whose timer allocates.
//!
//! QEMU runs it with `-icount`, so that a nanosecond is one instruction however busy the host is,
//! and an interrupt can land between any two.

#![no_std]
#![no_main]

/// Prints a line on the serial port.
macro_rules! println {
    ($($words:tt)*) => {
        _ = core::fmt::write(&mut crate::Serial, format_args!("{}\n", format_args!($($words)*)))
    };
}

/// Runs every check of [`checks`] on a new heap over `platform`.
macro_rules! check {
    ($platform:ty) => {{
        // Enough that the small blocks, wherever they lie, leave room for the two large ones.
        static MEMORY: umalloc::StaticMemory<{ 4 << 20 }> = umalloc::StaticMemory::new();
        static HEAP: umalloc::HeapOn<$platform> = umalloc::HeapOn::with_memory(&MEMORY);
        println!("{}", stringify!($platform));
        crate::checks::masks_nest::<$platform>();
        crate::checks::handlers_share(&HEAP);
    }};
}

#[cfg_attr(target_arch = "x86", path = "x86.rs")]
#[cfg_attr(target_arch = "loongarch64", path = "loongarch64.rs")]
#[cfg_attr(
    any(target_arch = "riscv32", target_arch = "riscv64"),
    path = "riscv.rs"
)]
mod arch;
mod checks;
mod timer;

use core::fmt;
use core::sync::atomic::{AtomicUsize, Ordering};

use umalloc::platform::{Cpu, Hinted, Kernel, PinnedCpu, PinnedKernel, Platform};
use umalloc::{HeapOn, StaticMemory};

/// The only CPU.
struct OneCpu;

impl Cpu for OneCpu {
    fn id() -> Option<usize> {
        Some(0)
    }
}

// SAFETY: there is one CPU and one task, and each handler runs to its end.
unsafe impl PinnedCpu for OneCpu {
    fn pin() {}

    unsafe fn unpin() {}
}

/// A platform that masks nothing. The program passes only once this one deadlocks, which shows that
/// the checks would catch a mask that did not work.
struct Unmasked;

// SAFETY: the hinted guard needs no promise, the targets have compare-and-swap, and nothing here
// unwinds or uses the heap.
unsafe impl Platform for Unmasked {
    type Guard = Hinted;
    type Interrupts = ();

    unsafe fn mask_interrupts() {}

    unsafe fn restore_interrupts((): ()) {}

    fn relax() {
        /// Calls so far. Relaxed: there is one CPU.
        static SPINS: AtomicUsize = AtomicUsize::new(0);
        if SPINS.fetch_add(1, Ordering::Relaxed) == 1000 {
            println!("a heap that masks nothing deadlocks\npassed");
            arch::power_off();
        }
    }
}

/// Checks both guards, in the mode that a kernel runs in. Interrupts are enabled.
fn main() -> ! {
    static MEMORY: StaticMemory<{ 512 << 10 }> = StaticMemory::new();
    static UNMASKED: HeapOn<Unmasked> = HeapOn::with_memory(&MEMORY);

    check!(Kernel);
    check!(PinnedKernel<OneCpu>);
    checks::handlers_share(&UNMASKED);
    panic!("no interrupt landed under a lock");
}

/// The serial port.
struct Serial;

impl fmt::Write for Serial {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().for_each(arch::put);
        Ok(())
    }
}

/// Shows the failure, and ends QEMU.
#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    println!("{info}");
    arch::power_off()
}
