//! Plays a trace on one allocator, on one thread.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr;
use std::time::{Duration, Instant};

use crate::trace::{Action, Event, Trace};

thread_local! {
    /// The CPU that the event being played was recorded on.
    static RECORDED_CPU: Cell<usize> = const { Cell::new(0) };
}

/// The CPU number of the event that this thread is playing, or 0 if it plays none.
#[inline(always)]
pub fn recorded_cpu() -> usize {
    RECORDED_CPU.get()
}

/// Makes [`recorded_cpu`] give `cpu` on this thread.
#[inline(always)]
pub fn become_cpu(cpu: usize) {
    RECORDED_CPU.set(cpu);
}

/// How far to play.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    /// To the end. A refused block's later events are left out, and a refused resize changes
    /// nothing.
    End,
    /// To the first refusal.
    Refusal,
}

/// What happened in one pass over a trace.
#[derive(Clone, Debug)]
pub struct Pass {
    /// The time of the events, without that of freeing what the trace leaves live.
    pub time: Duration,
    /// The index of each event that was refused.
    pub refused: Vec<usize>,
}

/// A block, or null if there is none, with its size and the logarithm of its alignment.
#[derive(Clone, Copy)]
struct Slot(*mut u8, u32, u8);

impl Slot {
    /// No block.
    const VACANT: Self = Self(ptr::null_mut(), 1, 0);

    /// The block's layout.
    #[inline(always)]
    fn layout(self) -> Layout {
        // SAFETY: both come from a trace, whose invariant keeps them from 1 to 1 GiB.
        unsafe { Layout::from_size_align_unchecked(self.1 as usize, 1 << self.2) }
    }
}

/// Plays `trace` on `heap`, writing each block's first byte, and then frees what is still live.
///
/// `foreign` is as [`Subject::FOREIGN`](crate::subject::Subject::FOREIGN).
pub fn play<H: GlobalAlloc>(heap: &H, foreign: bool, trace: &Trace, until: Until) -> Pass {
    let mut slots = vec![Slot::VACANT; trace.slots()];
    let start = Instant::now();
    let refused = match foreign {
        true => events::<H, true>(heap, trace.events(), until, &mut slots),
        false => events::<H, false>(heap, trace.events(), until, &mut slots),
    };
    let time = start.elapsed();
    finish(heap, &slots);
    Pass { time, refused }
}

/// Plays a trace on a heap a part at a time. Dropping it frees what is still live.
pub struct Player<'a, H: GlobalAlloc> {
    /// The heap.
    heap: &'a H,
    /// The events that are still to come.
    rest: &'a [Event],
    /// The blocks, as the earlier events left them.
    slots: Vec<Slot>,
}

impl<'a, H: GlobalAlloc> Player<'a, H> {
    /// Stands at the start of `trace`.
    pub fn new(heap: &'a H, trace: &'a Trace) -> Self {
        let (rest, slots) = (trace.events(), vec![Slot::VACANT; trace.slots()]);
        Self { heap, rest, slots }
    }

    /// Plays one of the `parts` equal parts that are left. Gives how many events that had, and how
    /// many of them were refused.
    pub fn play_one_of(&mut self, parts: usize) -> (usize, usize) {
        let (next, rest) = self.rest.split_at(self.rest.len().div_ceil(parts));
        self.rest = rest;
        let refused = events::<H, false>(self.heap, next, Until::End, &mut self.slots);
        (next.len(), refused.len())
    }
}

impl<H: GlobalAlloc> Drop for Player<'_, H> {
    fn drop(&mut self) {
        finish(self.heap, &self.slots);
    }
}

/// Frees the blocks that playing on `heap` has left in `slots`.
fn finish(heap: &impl GlobalAlloc, slots: &[Slot]) {
    for slot in slots.iter().filter(|slot| !slot.0.is_null()) {
        // SAFETY: a slot that is not null holds a live block of `heap`, and its layout.
        unsafe { heap.dealloc(slot.0, slot.layout()) };
    }
    RECORDED_CPU.set(0);
}

/// The timed loop of [`play`]. `slots` is as the trace's earlier events left it. Gives the events that were refused.
#[inline(never)]
fn events<H: GlobalAlloc, const FOREIGN: bool>(
    heap: &H,
    events: &[Event],
    until: Until,
    slots: &mut [Slot],
) -> Vec<usize> {
    let mut refused = Vec::new();
    for (index, event) in events.iter().enumerate() {
        RECORDED_CPU.set(event.cpu.into());
        let slot = &mut slots[event.slot as usize];
        let wanted = Slot(ptr::null_mut(), event.size, event.align_log);
        // SAFETY: a slot that is not null holds a live block of `heap`, and its layout. By the
        // trace's invariant no size is zero, and a resize keeps the alignment and a valid layout.
        let block = unsafe {
            match event.action {
                Action::Allocate if FOREIGN => heap.alloc(wanted.layout()),
                Action::Allocate => counted_alloc(heap, wanted.layout()),
                _ if slot.0.is_null() => continue,
                Action::Resize if FOREIGN => heap.realloc(slot.0, slot.layout(), wanted.1 as usize),
                Action::Resize => counted_realloc(heap, slot.0, slot.layout(), wanted.1 as usize),
                Action::Free => {
                    match FOREIGN {
                        true => heap.dealloc(slot.0, slot.layout()),
                        false => counted_dealloc(heap, slot.0, slot.layout()),
                    }
                    slot.0 = ptr::null_mut();
                    continue;
                }
            }
        };
        if block.is_null() {
            refused.push(index);
            if until == Until::Refusal {
                break;
            }
        } else {
            // SAFETY: the block is ours, and has at least one byte.
            unsafe { block.write_volatile(1) };
            *slot = Slot(block, wanted.1, wanted.2);
        }
    }
    refused
}

/// [`GlobalAlloc::alloc`], out of line, where callgrind counts it.
///
/// # Safety
/// As for that method.
#[inline(never)]
pub unsafe fn counted_alloc(heap: &impl GlobalAlloc, layout: Layout) -> *mut u8 {
    // SAFETY: the caller keeps `alloc`'s contract.
    unsafe { heap.alloc(layout) }
}

/// [`GlobalAlloc::dealloc`], likewise.
///
/// # Safety
/// As for that method.
#[inline(never)]
pub unsafe fn counted_dealloc(heap: &impl GlobalAlloc, block: *mut u8, layout: Layout) {
    // SAFETY: the caller keeps `dealloc`'s contract.
    unsafe { heap.dealloc(block, layout) }
}

/// [`GlobalAlloc::realloc`], likewise.
///
/// # Safety
/// As for that method.
#[inline(never)]
unsafe fn counted_realloc(
    heap: &impl GlobalAlloc,
    block: *mut u8,
    layout: Layout,
    size: usize,
) -> *mut u8 {
    // SAFETY: the caller keeps `realloc`'s contract.
    unsafe { heap.realloc(block, layout, size) }
}

#[cfg(test)]
mod tests {
    use std::alloc::System;
    use std::cell::RefCell;

    use super::*;
    use crate::trace::UnknownFrees;

    /// Refuses more than 1,000 bytes, and writes down each call as `CPU SIGN SIZE/ALIGNMENT`.
    #[derive(Default)]
    struct Diary(RefCell<Vec<String>>);

    impl Diary {
        fn note(&self, sign: &str, layout: Layout) {
            let (cpu, size, align) = (recorded_cpu(), layout.size(), layout.align());
            (self.0.borrow_mut()).push(format!("{cpu}{sign}{size}/{align}"));
        }
    }

    // SAFETY: the system allocator does the work.
    unsafe impl GlobalAlloc for Diary {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            self.note("+", layout);
            match layout.size() {
                // SAFETY: the caller's layout is not empty.
                ..=1000 => unsafe { System.alloc(layout) },
                _ => ptr::null_mut(),
            }
        }

        unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
            self.note("-", layout);
            // SAFETY: `alloc` had the block from the system, with this layout.
            unsafe { System.dealloc(block, layout) }
        }
    }

    /// The refusals and the calls of a trace with a refused allocation and a refused resize.
    fn diary(foreign: bool, until: Until) -> (Vec<usize>, String) {
        let text = "1 t + a 10 k 64\n2 t + b 2000 k\n2 t ~ b 20\n2 t - b\n3 t ~ a 30\n\
            3 t ~ a 3000\n1 t + c 40 k\n2 i - a";
        let trace = Trace::parse("", text.as_bytes(), UnknownFrees::Refuse).unwrap();
        let heap = Diary::default();
        let pass = play(&heap, foreign, &trace, until);
        (pass.refused, heap.0.into_inner().join(" "))
    }

    #[test]
    fn refusals_are_counted_and_every_block_is_freed_with_its_layout() {
        let calls = "1+10/64 2+2000/8 3+30/64 3-10/64 3+3000/64 1+40/8 2-30/64 2-40/8";
        for foreign in [false, true] {
            assert_eq!(diary(foreign, Until::End), (vec![1, 5], calls.into()));
        }
        let calls = "1+10/64 2+2000/8 2-10/64";
        assert_eq!(diary(false, Until::Refusal), (vec![1], calls.into()));
    }
}
