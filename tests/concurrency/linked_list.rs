//! A `LinkedListSource` on its default platform, under a heap that interrupt handlers use.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::sync::Barrier;
use std::thread;

use umalloc::platform::{Platform, Portable};
use umalloc::source::{LinkedListSource, Source, SourceError};

use crate::support::sim::{self, HintedSim, cost};
use crate::support::{Borrowing, KIB, PAGE, layout};

/// A source with 256 KiB to lend.
fn source<P: Platform>() -> LinkedListSource<P> {
    let source = LinkedListSource::new();
    let memory = vec![MaybeUninit::uninit(); 256 * KIB].leak();
    // SAFETY: the lender is set up, not replaced.
    unsafe { source.with(|list| list.init_from_slice(memory)) };
    source
}

#[test]
fn every_call_masks_as_the_heap_does() {
    let source = source::<Portable>();
    Borrowing::<HintedSim>::with_source(&source)
        .add_chunk(1)
        .unwrap();
    let (page, mut chunk) = (layout(PAGE, 16), None);
    // SAFETY: the lender is not replaced.
    assert!(unsafe { source.with(|_| sim::is_masked()) });
    assert!(cost(|| _ = source.free_bytes()).locks > 0);
    assert!(cost(|| chunk = source.acquire(page)).locks > 0);
    // SAFETY: the chunk was lent for this layout.
    assert!(cost(|| unsafe { source.release(chunk.unwrap(), page) }).locks > 0);
    assert!(sim::holds_nothing());
}

#[test]
fn a_handler_never_waits_for_the_code_that_it_interrupted() {
    let source = source::<Portable>();
    let heap = Borrowing::<HintedSim>::with_source(&source);
    let grown = Cell::new(None);
    let mut handler = || grown.set(Some(heap.add_chunk(PAGE)));
    sim::with_handler(&mut handler, false, || {
        // The source has not met its heap yet, and so cannot mask.
        // SAFETY: the lender is not replaced.
        let interrupted = || unsafe { source.with(|_| sim::interrupt()) };
        interrupted();
        assert_eq!(grown.take(), Some(Err(SourceError::Nested)));
        interrupted();
        assert_eq!(grown.take(), None, "the interrupt was not masked");
        sim::interrupt();
        assert_eq!(grown.take(), Some(Ok(())));
    });
}

/// Another thread's first use of the source only delays the heap, where no handler is involved.
#[test]
fn a_heap_and_source_that_agree_on_their_platform_wait_for_each_other() {
    fn check<P: Platform>() {
        let (source, started) = (source::<P>(), Barrier::new(2));
        let heap = Borrowing::<P>::with_source(&source);
        let grow = || {
            started.wait();
            heap.add_chunk(PAGE)
        };
        let hold = |_: &mut _| {
            started.wait();
            (0..100).for_each(|_| thread::yield_now());
        };
        thread::scope(|scope| {
            let grower = scope.spawn(grow);
            // SAFETY: the lender is not replaced.
            unsafe { source.with(hold) };
            assert_eq!(grower.join().unwrap(), Ok(()));
        });
    }
    check::<Portable>();
    check::<HintedSim>();
}
