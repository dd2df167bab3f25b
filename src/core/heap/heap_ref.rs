//! [`HeapRef`]: how a zone, context or pool reaches its heap.

use core::alloc::GlobalAlloc;

use super::Core;
use crate::core::source::Source;
use crate::platform::Platform;
use crate::platform::guard::Cpus;

/// A handle on the heap that a zone, context or pool lives in: a reference to any
/// [`HeapOn`](crate::HeapOn), or a `HostedHeap`. This trait is sealed.
///
/// ```compile_fail,E0624
/// fn inside(heap: impl umalloc::HeapRef) {
///     heap.cpus();
/// }
/// ```
#[expect(
    private_bounds,
    reason = "it seals the trait, and hides the heap's parts"
)]
pub trait HeapRef: Copy + Send + Sync + Backing {}

/// The parts of a heap.
///
/// # Safety
///
/// Every copy of a value gives the parts of one heap, every time.
pub(crate) unsafe trait Backing {
    /// The heap's platform.
    type Platform: Platform;

    /// The heap's source.
    type Source: Source;

    /// The heap.
    type Heap: GlobalAlloc;

    /// The heap, for blocks of any size.
    fn heap(&self) -> &Self::Heap;

    /// The caches, for a hit.
    fn cpus(&self) -> &Cpus;

    /// Everything, for the slow path.
    fn core(&self) -> &Core<Self::Platform, Self::Source>;
}
