//! Memory contexts, after PostgreSQL's AllocSet: memory that dies together.
//!
//! A [`Context`] takes blocks of doubling size from a heap and carves chunks from them. A chunk of
//! up to 8 KiB is rounded up to a power of two and has an 8-byte header; if freed, it waits on one
//! of eleven lists. A larger one has a block to itself. [`Context::reset`] frees everything at once.

mod account;
#[cfg(any(
    feature = "allocator-api2",
    feature = "allocator-api2-v02",
    feature = "nightly"
))]
mod allocator;
mod block;
mod child;
mod chunk;
mod config;
mod error;
mod list;
mod node;
mod raw;
mod usage;

pub use child::Child;
pub use config::ContextConfig;
pub use error::ContextError;
pub use usage::Usage;

use crate::{Heap, HeapRef};
use core::alloc::Layout;
use core::fmt;
use core::ptr::NonNull;
use node::Node;

/// Memory with one lifetime: that of a system call, a request or a process.
///
/// It takes no lock, so it can move between threads but not be shared by them. With the feature
/// `allocator-api2`, `allocator-api2-v02` or `nightly`, `&Context` is an `Allocator`.
///
/// ```
/// use umalloc::context::Context;
/// # static MEMORY: umalloc::StaticMemory<65536> = umalloc::StaticMemory::new();
/// # static HEAP: umalloc::Heap = umalloc::Heap::with_memory(&MEMORY);
///
/// let mut syscall = Context::new(&HEAP, "syscall")?;
/// for _ in 0..3 {
///     let path = syscall.copy_str("/etc/motd")?;
///     let offsets = syscall.store([0u64; 16])?;
///     offsets[0] = path.len() as u64;
///     syscall.reset();
/// }
/// # Ok::<(), umalloc::context::ContextError>(())
/// ```
///
/// Nothing that it lent can be used after a reset:
///
/// ```compile_fail,E0502
/// fn open(syscall: &mut umalloc::context::Context) {
///     let path = syscall.copy_str("/etc/motd").unwrap();
///     syscall.reset();
///     path.make_ascii_uppercase();
/// }
/// ```
///
/// Nor can a child:
///
/// ```compile_fail,E0502
/// fn exec(process: &mut umalloc::context::Context) {
///     let files = process.child("files").unwrap().keep();
///     process.reset();
///     files.store(0).unwrap();
/// }
/// ```
#[repr(transparent)]
pub struct Context<H: HeapRef = &'static Heap> {
    /// Invariant: a live node. A `Context` that is owned, by the user or by a [`Child`], is that
    /// node's only owner.
    node: NonNull<Node<H>>,
}

// SAFETY: a `Child` is not `Send` and never lends its context mutably, so only a root can be sent.
// Every handle to a context below the root borrows it, so the whole tree changes threads together.
// The heap is `Send` and `Sync`.
unsafe impl<H: HeapRef> Send for Context<H> {}

impl<H: HeapRef> Context<H> {
    /// Makes a context from a name or a [`ContextConfig`], and takes its first block from `heap`.
    ///
    /// # Errors
    /// If the block sizes are bad, or the heap or the limit does not allow a first block of even
    /// 512 bytes.
    pub fn new(heap: H, config: impl Into<ContextConfig>) -> Result<Self, ContextError> {
        Node::create(heap, config.into(), None).map(|node| Self { node })
    }

    /// The context's name.
    pub fn name(&self) -> &'static str {
        self.node().config.name
    }

    /// Frees every chunk and deletes every child. The first block is kept for the next round.
    ///
    /// It takes time for each block, not for each chunk, and runs no destructor.
    pub fn reset(&mut self) {
        // SAFETY: every reference to a chunk and every handle to a child borrows `self`, so none is
        // left. `alloc` says that its raw chunks end at a reset.
        unsafe { self.node().reset() }
    }

    /// Moves `value` into the context. Its destructor will not run.
    ///
    /// # Errors
    /// Those of [`alloc`](Self::alloc). The value is then dropped.
    #[inline]
    #[allow(clippy::mut_from_ref, reason = "each call lends a new chunk")]
    pub fn store<T>(&self, value: T) -> Result<&mut T, ContextError> {
        let mut chunk = self.alloc(Layout::new::<T>())?.cast();
        // SAFETY: the chunk was just allocated with the layout of `T`. It lasts until a reset or
        // drop, which cannot happen while the result borrows `self`.
        unsafe {
            chunk.write(value);
            Ok(chunk.as_mut())
        }
    }

    /// Copies `items` into the context.
    ///
    /// # Errors
    /// Those of [`alloc`](Self::alloc).
    #[inline]
    #[allow(clippy::mut_from_ref, reason = "each call lends a new chunk")]
    pub fn copy_slice<T: Copy>(&self, items: &[T]) -> Result<&mut [T], ContextError> {
        let chunk = self.alloc(Layout::for_value(items))?.cast::<T>();
        // SAFETY: the chunk was just allocated with the layout of `items`, so it does not overlap
        // them, and `T` is `Copy`. It lasts until a reset or drop, which cannot happen while the
        // result borrows `self`.
        unsafe {
            chunk.copy_from_nonoverlapping(NonNull::from(items).cast(), items.len());
            Ok(NonNull::slice_from_raw_parts(chunk, items.len()).as_mut())
        }
    }

    /// Copies `text` into the context.
    ///
    /// # Errors
    /// Those of [`alloc`](Self::alloc).
    #[inline]
    #[allow(clippy::mut_from_ref, reason = "each call lends a new chunk")]
    pub fn copy_str(&self, text: &str) -> Result<&mut str, ContextError> {
        let bytes = self.copy_slice(text.as_bytes())?;
        // SAFETY: the bytes were copied from a `str`, so they are UTF-8.
        Ok(unsafe { core::str::from_utf8_unchecked_mut(bytes) })
    }

    /// The state.
    #[inline(always)]
    fn node(&self) -> &Node<H> {
        // SAFETY: by the invariant of `node` it is live. It is changed only through its cells, so a
        // shared reference stays valid.
        unsafe { self.node.as_ref() }
    }
}

impl<H: HeapRef> Drop for Context<H> {
    fn drop(&mut self) {
        // SAFETY: by the invariant of `node` this is the live node's only owner. Every reference to
        // its chunks and every handle to a context below it borrowed this, so none is left.
        unsafe { Node::destroy(self.node) }
    }
}

impl<H: HeapRef> fmt::Debug for Context<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(&self.usage()).finish()
    }
}
