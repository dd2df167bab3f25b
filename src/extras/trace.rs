//! [`Recorder`]: writes any allocator's requests as a trace for `umalloc-stress replay`.

use core::alloc::{GlobalAlloc, Layout};
use core::cell::RefCell;
use core::fmt::{self, Write};
use core::marker::PhantomData;

use crate::platform::fault::no_unwind;
use crate::platform::lock::Lock;
use crate::platform::{Invariant, Platform};

/// A [`GlobalAlloc`] that passes each request to the allocator `A`, and writes it to the sink `W`
/// in the format of `umalloc-stress replay`. It allocates nothing, and needs no feature.
///
/// The platform `P` gives the CPU numbers and the interrupt mask, so the recorder may be used
/// wherever a heap on `P` may. `A` need not be one of this crate's heaps.
///
/// The sink gets each line in one call of `write_str`, under a lock and with interrupts masked. It
/// must not allocate through this recorder, which would deadlock. A panic in it aborts, or
/// deadlocks likewise if the panic's handler allocates. The first error from it ends the trace, so
/// what it has accepted has no gaps.
///
/// ```
/// use std::alloc::{GlobalAlloc, Layout, System};
/// use umalloc::{Recorder, platform::Portable};
///
/// // A `String` will do as the sink, since this recorder is not the global allocator.
/// let recorder = Recorder::<_, Portable, _>::new(&System, String::new());
/// // SAFETY: the layout is not empty.
/// let block = unsafe { recorder.alloc(Layout::new::<[u32; 50]>()) };
/// let trace = recorder.with_sink(|text| text.clone());
/// assert_eq!(trace, format!("0 t + {:x} 200 heap 4\n", block.addr()));
/// ```
pub struct Recorder<'a, A: ?Sized, P, W> {
    /// The allocator.
    heap: &'a A,
    /// Whether an interrupt handler is running on this CPU.
    in_interrupt: fn() -> bool,
    /// The sink. Without compare-and-swap the lock is only the interrupt mask, which would let a
    /// sink that allocates come in again. The cell makes that a panic.
    log: Lock<RefCell<Log<W>>>,
    /// The lock is always used with one platform.
    platform: Invariant<P>,
}

/// What a recorder's lock guards.
struct Log<W> {
    /// Where the lines go.
    sink: W,
    /// Lines that it has not taken: the one that it refused, and all since.
    lost: u64,
    /// Resizes begun so far.
    resizes: u64,
}

/// The longest line: an allocation with an id of 17 digits, and three decimal numbers of 20.
const LONGEST: usize = 17 + 3 * 20 + " t +   heap \n".len();

/// A line and its length, put together on the stack so that a sink takes all of it or none.
struct Line([u8; LONGEST], usize);

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let place = self.0.get_mut(self.1..self.1 + text.len());
        place.ok_or(fmt::Error)?.copy_from_slice(text.as_bytes());
        self.1 += text.len();
        Ok(())
    }
}

impl<'a, A: ?Sized, P: Platform, W: Write> Recorder<'a, A, P, W> {
    /// A recorder of the requests to `heap` that are made through it, from the first.
    #[must_use]
    pub const fn new(heap: &'a A, sink: W) -> Self {
        Self {
            heap,
            in_interrupt: || false,
            log: Lock::new(RefCell::new(Log {
                sink,
                lost: 0,
                resizes: 0,
            })),
            platform: PhantomData,
        }
    }

    /// Marks a request as an interrupt handler's whenever `in_interrupt` says so. Without this,
    /// all are marked as tasks'. It must not allocate, and a panic in it aborts.
    #[must_use]
    pub const fn marking_interrupts(mut self, in_interrupt: fn() -> bool) -> Self {
        self.in_interrupt = in_interrupt;
        self
    }

    /// Runs `work` on the sink, as to empty a buffer. Requests wait meanwhile and this CPU's
    /// interrupts are masked, so it must not allocate through this recorder.
    pub fn with_sink<R>(&self, work: impl FnOnce(&mut W) -> R) -> R {
        work(&mut self.log.lock::<P>().borrow_mut().sink)
    }

    /// How many lines are missing from the end of the trace, because the sink refused one.
    pub fn lost(&self) -> u64 {
        self.log.lock::<P>().borrow().lost
    }

    /// Writes the line of `event`, in the format of docs/replay.md.
    #[inline(never)] // The line must not lie on the stack while the allocator runs.
    fn write(&self, event: fmt::Arguments<'_>) {
        no_unwind(|| {
            let context = if (self.in_interrupt)() { 'i' } else { 't' };
            let (cpu, mut line) = (P::cpu().unwrap_or(0), Line([0; LONGEST], 0));
            let written = writeln!(line, "{cpu} {context} {event}");
            // Only whole strings are appended, so it is always UTF-8.
            let line = str::from_utf8(&line.0[..line.1]).unwrap_or_default();
            let locked = self.log.lock::<P>();
            let mut log = locked.borrow_mut();
            if log.lost > 0 || written.and_then(|()| log.sink.write_str(line)).is_err() {
                log.lost += 1;
            }
        });
    }

    /// Writes the allocation of `block`, unless it is null, and returns it.
    fn allocated(&self, block: *mut u8, layout: Layout) -> *mut u8 {
        let (id, size, align) = (block.addr(), layout.size(), layout.align());
        if !block.is_null() {
            self.write(format_args!("+ {id:x} {size} heap {align}"));
        }
        block
    }

    /// An id that no other block has had. It is above 2^64, so it is no address.
    fn temporary_id(&self) -> u128 {
        no_unwind(|| {
            let locked = self.log.lock::<P>();
            let mut log = locked.borrow_mut();
            log.resizes += 1;
            1 << 64 | u128::from(log.resizes)
        })
    }
}

// The allocator runs with no lock held, since its hooks may allocate and it may wait for other CPUs.
// The order of the lines is still one that could have happened: a block's address enters the trace
// after the allocator has handed it out, and leaves it before the allocator can hand it out again.
//
// SAFETY: each request goes unchanged to one `GlobalAlloc`, whose answer is returned unchanged. The
// sink and the platform run under `no_unwind`.
unsafe impl<A: GlobalAlloc + ?Sized, P: Platform, W: Write> GlobalAlloc for Recorder<'_, A, P, W> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller promises a layout that is not empty.
        self.allocated(unsafe { self.heap.alloc(layout) }, layout)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller promises a layout that is not empty.
        self.allocated(unsafe { self.heap.alloc_zeroed(layout) }, layout)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.write(format_args!("- {:x}", block.addr()));
        // SAFETY: the caller gives up a block of this layout, and all such come from `heap`.
        unsafe { self.heap.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // If the block moves, another CPU may get its old address before the call returns. So the
        // block goes by another id meanwhile.
        let (old, old_size, meanwhile) = (block.addr(), layout.size(), self.temporary_id());
        self.write(format_args!("~ {old:x} {old_size} {meanwhile:x}"));
        // SAFETY: the caller promises a valid size and a block of this layout, which is from `heap`.
        let moved = unsafe { self.heap.realloc(block, layout, new_size) };
        let (id, size) = match moved.addr() {
            0 => (old, old_size),
            new => (new, new_size),
        };
        self.write(format_args!("~ {meanwhile:x} {size} {id:x}"));
        moved
    }
}

impl<A: ?Sized, P, W> fmt::Debug for Recorder<'_, A, P, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_line_fits() {
        let most = u64::MAX;
        let line = std::format!("{most} t + 1{most:x} {most} heap {most}\n");
        assert_eq!(line.len(), LONGEST);
    }
}
