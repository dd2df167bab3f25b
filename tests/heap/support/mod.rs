//! What the tests share: memory, a simulated machine, a source and a shadow model.

mod arena;
mod judge;
mod lender;
pub mod meter;
mod shadow;
pub mod sim;

use std::alloc::Layout;

use umalloc::platform::Platform;
use umalloc::source::{NoSource, Source};
use umalloc::{HeapOn, Reclaim, Totals};

pub use arena::Arena;
pub use judge::Reach;
pub use lender::{Lender, Misdeed};
pub use shadow::{Block, Shadow};

/// Bytes in a kibibyte.
pub const KIB: usize = 1 << 10;
/// Bytes in a mebibyte.
pub const MIB: usize = 1 << 20;
/// Bytes in a page.
pub const PAGE: usize = 4096;

/// The layout of `size` bytes aligned to `align`.
pub fn layout(size: usize, align: usize) -> Layout {
    Layout::from_size_align(size, align).unwrap()
}

/// A size from 1 to `2^bits`, as likely to be in one doubling as in another.
pub fn any_size(rng: &mut fastrand::Rng, bits: u32) -> usize {
    let most = 1 << rng.u32(3..=bits);
    rng.usize(1..=most)
}

/// The heap's totals, which must add up.
#[track_caller]
pub fn totals<P: Platform, S: Source>(heap: &HeapOn<P, S>) -> Totals {
    assert_eq!(heap.check(), Ok(()));
    let totals = heap.totals();
    let sum = totals.used + totals.cached + totals.free + totals.metadata;
    assert_eq!(sum, totals.total, "{totals:?}");
    totals
}

/// Checks that a full reclaim brings the heap back to the state that it had `before`.
#[track_caller]
pub fn assert_all_returned<P: Platform, S: Source>(heap: &HeapOn<P, S>, before: Totals) {
    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!(totals(heap), before);
}

/// Runs `test` with every refusal checked, on a heap of `len` bytes, which must all come back.
pub fn on_judged_heap<P: Platform>(
    len: usize,
    test: impl FnOnce(&HeapOn<P>, &mut Shadow<'_, P, NoSource>),
) {
    let (_arena, heap) = Arena::with_heap::<P>(len);
    let before = heap.totals();
    test(&heap, &mut Shadow::judged(&heap, Reach::AllCpus, &|| 0));
    assert_all_returned(&heap, before);
}

/// Makes a test for each guard out of a function that is generic over the platform.
macro_rules! on_both_guards {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use $crate::support::sim::{HintedSim, PinnedSim};

            #[test]
            fn hinted() {
                super::$name::<HintedSim>();
            }

            #[test]
            fn pinned() {
                super::$name::<PinnedSim>();
            }
        }
    )+};
}
pub(crate) use on_both_guards;
