//! [`BareHeap`]: the range allocator alone, behind the heap's interface.

mod memory;
mod report;
mod requests;

use core::fmt;
use core::marker::PhantomData;

use crate::extent::{Claimable, Extents, NoHints, NoSource, Release, Source, StaticMemory, Tally};
use crate::platform::{Invariant, Platform, Portable};
use crate::reclaim::Reclaimer;

/// A heap without caches, for firmware and boot loaders, where code and static memory count for
/// more than speed. It is on platform `P`, and grows from source `S`.
///
/// It has the methods of [`HeapOn`](crate::HeapOn), but for those that concern CPUs' caches and
/// zones. Every request takes one lock, so it is right on any number of CPUs, and quick on one.
/// Blocks are rounded up to 16 bytes, and a freed one is at once a free range.
///
/// Zones, pools and contexts cannot live in it, and the `debug` feature does not watch it. In every
/// build, each free is checked against the address map, and a bad one that this shows goes to the
/// [fatal hook](Platform::fatal).
///
/// ```
/// use umalloc::{BareHeap, StaticMemory};
///
/// static MEMORY: StaticMemory<{ 1 << 20 }> = StaticMemory::new();
///
/// #[global_allocator]
/// static HEAP: BareHeap = BareHeap::with_memory(&MEMORY);
///
/// let answer = Box::new(42_u8);
/// assert!(HEAP.contains(&*answer));
/// ```
pub struct BareHeap<P: Platform = Portable, S: Source = NoSource> {
    /// The regions and their free ranges.
    extents: Extents<NoHints>,
    /// The bytes in live blocks.
    used: Tally,
    /// Where more memory comes from.
    source: S,
    /// Memory to claim on first use.
    initial: Option<&'static Claimable>,
    /// The low-memory hooks.
    reclaimer: Reclaimer<P>,
    /// The platform and the source stay what they are.
    invariant: Invariant<(P, S)>,
}

impl<P: Platform> BareHeap<P> {
    /// A heap with no memory yet. It is all zeroes, so a `static` one lands in `.bss`.
    #[must_use]
    pub const fn new() -> Self {
        const { Self::with_source(NoSource) }
    }

    /// A heap over `memory`, which works without any set-up call.
    #[must_use]
    pub const fn with_memory<const N: usize>(memory: &'static StaticMemory<N>) -> Self {
        let mut heap = Self::new();
        heap.initial = Some(&memory.0);
        heap
    }
}

impl<P: Platform, S: Source> BareHeap<P, S> {
    /// A heap that borrows from `source` as it needs to. Regions may be added too.
    #[must_use]
    pub const fn with_source(source: S) -> Self {
        Self {
            extents: Extents::empty(),
            used: Tally::new(),
            source,
            initial: None,
            reclaimer: Reclaimer::new(),
            invariant: PhantomData,
        }
    }

    /// The static memory that the heap was made with, if any.
    fn initial(&self) -> Option<&'static Claimable> {
        self.initial.or_else(|| self.source.static_memory())
    }

    /// The extents, once they have the static memory that the heap was made with.
    fn claimed(&self) -> &Extents<NoHints> {
        if let Some(memory) = self.initial() {
            self.extents.claim::<P>(memory);
        }
        &self.extents
    }
}

impl<P: Platform> Default for BareHeap<P> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P: Platform, S: Source> Drop for BareHeap<P, S> {
    fn drop(&mut self) {
        self.extents.release::<P, S>(&self.source, Release::ALL);
    }
}

impl<P: Platform, S: Source> fmt::Debug for BareHeap<P, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BareHeap").field(&self.totals()).finish()
    }
}
