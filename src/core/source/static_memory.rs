//! [`StaticMemory`]: a region that a heap claims on first use.

use core::cell::UnsafeCell;
use core::fmt;
use core::mem::MaybeUninit;

use crate::platform::Platform;
use crate::platform::sync::{self, AtomicBool, Ordering};

/// `N` bytes in `.bss`, for a heap that needs no set-up call.
///
/// The first heap to use it gets it.
///
/// ```
/// use umalloc::{Heap, StaticMemory};
///
/// static MEMORY: StaticMemory<{ 1 << 20 }> = StaticMemory::new();
///
/// #[global_allocator]
/// static HEAP: Heap = Heap::with_memory(&MEMORY);
///
/// let answer = Box::new(42_u8);
/// assert!(HEAP.contains(&*answer));
/// ```
pub struct StaticMemory<const N: usize>(pub(crate) Claimable<[MaybeUninit<u8>; N]>);

impl<const N: usize> StaticMemory<N> {
    /// Memory that no heap has claimed. An `N` under 512 does not compile.
    #[must_use]
    pub const fn new() -> Self {
        const { assert!(N >= 512, "a heap needs at least 512 bytes") };
        Self(Claimable {
            claimed: AtomicBool::new(false),
            bytes: UnsafeCell::new([MaybeUninit::zeroed(); N]),
        })
    }

    /// The memory without its size, for [`static_memory!`](crate::static_memory).
    #[doc(hidden)]
    pub const fn __claimable(&self) -> &Claimable {
        &self.0
    }
}

impl<const N: usize> Default for StaticMemory<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const N: usize> fmt::Debug for StaticMemory<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StaticMemory<{N}>")
    }
}

/// Declares a source with no fields that stands for `$bytes` of [`StaticMemory`].
///
/// A heap with this source works as one from `with_memory` does: it needs no set-up call, and takes
/// the memory as a region on first use. But its type says where the memory is, so its value is all
/// zeroes, and a `static` one lands in `.bss` and takes no room in the image.
///
/// ```
/// use umalloc::{HeapOn, platform::Portable};
///
/// umalloc::static_memory!(Ram, 1 << 20);
///
/// #[global_allocator]
/// static HEAP: HeapOn<Portable, Ram> = HeapOn::with_source(Ram);
///
/// let answer = Box::new(42_u8);
/// assert!(HEAP.contains(&*answer));
/// ```
#[macro_export]
macro_rules! static_memory {
    ($(#[$attribute:meta])* $visibility:vis $name:ident, $bytes:expr $(,)?) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug)]
        $visibility struct $name;

        // SAFETY: it lends nothing, and has the policy of the source that does so too.
        unsafe impl $crate::source::Source for $name {
            fn acquire(&self, _: ::core::alloc::Layout) -> ::core::option::Option<::core::ptr::NonNull<[u8]>> {
                ::core::option::Option::None
            }

            unsafe fn release(&self, _: ::core::ptr::NonNull<[u8]>, _: ::core::alloc::Layout) {}

            #[inline]
            fn policy(&self) -> $crate::source::Policy {
                let none: $crate::source::NoSource = ::core::default::Default::default();
                $crate::source::Source::policy(&none)
            }

            #[inline]
            fn static_memory(&self) -> ::core::option::Option<&'static $crate::source::__Claimable> {
                static __MEMORY: $crate::StaticMemory<{ $bytes }> = $crate::StaticMemory::new();
                ::core::option::Option::Some(__MEMORY.__claimable())
            }
        }
    };
}

/// Memory for whoever sets the flag first. It is public only for [`static_memory!`].
#[doc(hidden)]
pub struct Claimable<A: ?Sized = [MaybeUninit<u8>]> {
    /// A heap has the memory.
    claimed: AtomicBool,
    /// The memory.
    bytes: UnsafeCell<A>,
}

// SAFETY: only the heap that set `claimed` touches the bytes.
unsafe impl<A: ?Sized> Sync for Claimable<A> {}

impl Claimable {
    /// Whether some heap has the memory. If so, the caller's next hold of that heap's lock finds it
    /// in use.
    #[inline]
    pub(crate) fn is_claimed(&self) -> bool {
        // Relaxed: the flag is set under the arena's lock. If this load sees it, that hold of the
        // lock began first, so the caller's next hold comes after it.
        self.claimed.load(Ordering::Relaxed)
    }

    /// The memory, for the first caller only, who holds the lock of the arena that it goes to.
    pub(crate) fn claim<P: Platform>(&self) -> Option<*mut [MaybeUninit<u8>]> {
        (!sync::replace::<P>(&self.claimed, true)).then(|| self.bytes.get())
    }
}
