//! `Recorder`: what it writes, and in which order.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::collections::HashSet;
use std::sync::OnceLock;
use std::{fmt, ptr};

use umalloc::Recorder;
use umalloc::platform::Portable;
use umalloc_support::{KIB, heap_of, layout, on_threads};

/// The ids that `trace` leaves live. Panics if one is reused while live, or used while not.
fn live_after(trace: &str) -> HashSet<&str> {
    let mut live = HashSet::new();
    for line in trace.lines() {
        let in_order = match line.split(' ').collect::<Vec<_>>()[2..] {
            ["+", id, _, "heap", _] => live.insert(id),
            ["~", id, _, new] => live.remove(id) && live.insert(new),
            ["-", id] => live.remove(id),
            _ => false,
        };
        assert!(in_order, "{line}");
    }
    live
}

#[test]
fn each_request_is_written_unless_it_failed() {
    thread_local!(static IN_HANDLER: Cell<bool> = const { Cell::new(false) });
    let recorder = Recorder::<_, Portable, _>::new(heap_of::<Portable>(100 * KIB), String::new())
        .marking_interrupts(|| IN_HANDLER.get());
    let (first, moved, other);
    // SAFETY: no layout is empty, and each block is given back with its own.
    unsafe {
        first = recorder.alloc_zeroed(layout(100, 64));
        assert_eq!(first.cast::<[u8; 100]>().read(), [0; 100]);
        assert!(recorder.alloc(layout(200 * KIB, 8)).is_null());
        let refused = recorder.realloc(first, layout(100, 64), 200 * KIB);
        assert!(refused.is_null());
        IN_HANDLER.set(true);
        other = recorder.alloc(layout(1, 1));
        moved = recorder.realloc(first, layout(100, 64), 5000);
        IN_HANDLER.set(false);
        recorder.dealloc(moved, layout(5000, 64));
    }
    let [first, moved, other] = [first, moved, other].map(<*mut u8>::addr);
    let expected = format!(
        "0 t + {first:x} 100 heap 64\n\
         0 t ~ {first:x} 100 10000000000000001\n\
         0 t ~ 10000000000000001 100 {first:x}\n\
         0 i + {other:x} 1 heap 1\n\
         0 i ~ {first:x} 100 10000000000000002\n\
         0 i ~ 10000000000000002 5000 {moved:x}\n\
         0 t - {moved:x}\n"
    );
    assert_eq!(recorder.with_sink(|text| text.clone()), expected);
    assert_eq!(recorder.lost(), 0);
}

#[test]
fn the_first_refusal_ends_the_trace() {
    /// Refuses its second line, and counts them all.
    struct Fickle(usize);

    impl fmt::Write for Fickle {
        fn write_str(&mut self, line: &str) -> fmt::Result {
            assert_eq!(line.find('\n'), Some(line.len() - 1));
            self.0 += 1;
            if self.0 == 2 { Err(fmt::Error) } else { Ok(()) }
        }
    }

    let recorder = Recorder::<_, Portable, _>::new(heap_of::<Portable>(100 * KIB), Fickle(0));
    for _ in 0..5 {
        // SAFETY: the layout is not empty.
        assert!(!unsafe { recorder.alloc(layout(8, 8)) }.is_null());
    }
    assert_eq!((recorder.with_sink(|sink| sink.0), recorder.lost()), (2, 4));
}

/// Plays the worst that another CPU or a handler can do. Each time that an address comes free, it
/// is allocated again through the recorder before the call that freed it has returned.
struct Hasty;

/// The recorder of [`Hasty`].
static OF_HASTY: OnceLock<Recorder<Hasty, Portable, String>> = OnceLock::new();

thread_local! {
    /// The address that [`Hasty`] hands out next.
    static NEXT: Cell<usize> = const { Cell::new(0x100) };
}

// SAFETY: not a real allocator; only the test below calls it, and never touches a block.
unsafe impl GlobalAlloc for Hasty {
    unsafe fn alloc(&self, _: Layout) -> *mut u8 {
        ptr::without_provenance_mut(NEXT.get())
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        NEXT.set(block.addr());
        // SAFETY: the layout was a block's, so it is not empty.
        unsafe { OF_HASTY.wait().alloc(layout) };
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, _: usize) -> *mut u8 {
        // SAFETY: the caller gives the block up.
        unsafe { self.dealloc(block, layout) };
        block.wrapping_add(0x100)
    }
}

#[test]
fn an_address_that_is_reused_during_the_call_that_frees_it_stays_in_order() {
    let recorder = OF_HASTY.get_or_init(|| Recorder::new(&Hasty, String::new()));
    // SAFETY: the layouts are not empty, and the block is given back with its own.
    unsafe {
        let block = recorder.alloc(layout(8, 8));
        let moved = recorder.realloc(block, layout(8, 8), 16);
        recorder.dealloc(moved, layout(16, 8));
    }
    let trace = recorder.with_sink(|text| text.clone());
    assert_eq!(live_after(&trace), HashSet::from(["100", "200"]));
}

#[test]
fn the_lines_of_several_threads_are_whole_and_in_order() {
    let recorder = Recorder::<_, Portable, _>::new(heap_of::<Portable>(1024 * KIB), String::new());
    let rounds = if cfg!(miri) { 10 } else { 1000 };
    on_threads(4, &|_| {
        for _ in 0..rounds {
            // SAFETY: the layouts are not empty, and the block is given back with its own.
            unsafe {
                let block = recorder.alloc(layout(40 * KIB, 8));
                let moved = recorder.realloc(block, layout(40 * KIB, 8), 64);
                recorder.dealloc(moved, layout(64, 8));
            }
        }
    });
    let trace = recorder.with_sink(|text| text.clone());
    assert_eq!(trace.lines().count(), 4 * rounds * 4);
    assert_eq!(live_after(&trace), HashSet::new());
}
