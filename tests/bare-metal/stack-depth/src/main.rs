//! Measures the stack that each kind of call takes, on three Rust heaps and on `libumalloc.a`. With
//! the `frames` feature, the heaps are on frames.
//!
//! `cargo xtask stack` builds it, boots it in QEMU, and judges its last line.

#![no_std]
#![no_main]

mod c;
mod gauge;
mod kernel;
mod machine;
mod rust;
mod subject;
mod workload;

use core::panic::PanicInfo;

use umalloc::platform::{Kernel, PinnedKernel};
use umalloc::{HeapOn, KernelHeap, Memory};

use crate::c::C;
use crate::gauge::{Figures, ROWS, Row};
use crate::kernel::{Pages, ThisCpu};
use crate::machine::print;
use crate::rust::Rust;
use crate::subject::Subject;

/// The heap of a kernel that tells it nothing.
static PLAIN: KernelHeap = KernelHeap::new();
/// The hinted guard, with CPU numbers and a source.
static HINTED: KernelHeap<ThisCpu, Pages> = KernelHeap::with_source(Pages);
/// The pinned guard, likewise.
static PINNED: HeapOn<PinnedKernel<ThisCpu>, Pages> = HeapOn::with_source(Pages);

/// The same three, on frames.
static MEMORIES: (
    Memory,
    Memory<Kernel<ThisCpu>>,
    Memory<PinnedKernel<ThisCpu>>,
) = (Memory::new(), Memory::new(), Memory::new());

/// Whether the heaps are on frames.
const ON_FRAMES: bool = cfg!(feature = "frames");

/// Where the boot code leads.
///
/// # Safety
/// Only that calls this, once.
unsafe extern "C" fn start() -> ! {
    // SAFETY: this function runs once.
    unsafe { kernel::find_ram() };
    gauge::calibrate();
    let no_hooks = &[Row::Borrowed, Row::Returned, Row::Waited];
    let columns = if ON_FRAMES {
        [
            survey("plain", &Rust::on_frames(&MEMORIES.0, no_hooks)),
            survey("hinted", &Rust::on_frames(&MEMORIES.1, &[])),
            survey("pinned", &Rust::on_frames(&MEMORIES.2, &[])),
            survey("C", &C::new()),
        ]
    } else {
        [
            survey("plain", &Rust::new(&PLAIN, no_hooks)),
            survey("hinted", &Rust::new(&HINTED, &[])),
            survey("pinned", &Rust::new(&PINNED, &[])),
            survey("C", &C::new()),
        ]
    };

    let title = if ON_FRAMES { "on frames" } else { "on regions" };
    print(format_args!("bytes of stack, {title:16}"));
    for (name, _) in &columns {
        print(format_args!("{name:>8}"));
    }
    for &(row, label) in ROWS {
        print(format_args!("\n{label:32}"));
        for (_, figures) in &columns {
            match figures[row as usize] {
                0 => print(format_args!("{:>8}", "-")),
                bytes => print(format_args!("{bytes:8}")),
            }
        }
    }
    let deepest = columns.iter().flat_map(|(_, figures)| figures).max();
    print(format_args!("\ndeepest: {}\n", deepest.expect("figures")));
    machine::exit()
}

/// Runs the workload on `subject`, and checks that it reached every row.
fn survey(name: &'static str, subject: &impl Subject) -> (&'static str, Figures) {
    workload::run(subject);
    let figures = gauge::take();
    for &(row, label) in ROWS {
        let reached = figures[row as usize] > 0;
        assert!(
            reached || !subject.has(row) || (row.needs_frames() && !ON_FRAMES),
            "{name} never reached: {label}"
        );
    }
    (name, figures)
}

/// Reports a failed check.
#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    print(format_args!("{info}\n"));
    machine::exit()
}
