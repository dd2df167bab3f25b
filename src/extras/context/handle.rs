//! What users hold: a [`Context`], a [`Child`], and the [`Usage`] of either.

use core::alloc::Layout;
use core::fmt;
use core::iter::successors;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Deref;
use core::ptr::NonNull;

use super::chunk::{self, GRAIN, INNER, MAX_SMALL};
use super::config::{ContextConfig, ContextError};
use super::node::Node;
use crate::core::widened;
use crate::{Heap, HeapRef};

/// Memory with one lifetime: that of a system call, a request or a process.
///
/// It takes no lock, so it can move between threads but not be shared by them. With the feature
/// `allocator-api2`, `allocator-api2-v02` or `nightly`, `&Context` is an `Allocator`.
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

#[allow(clippy::mut_from_ref, reason = "each call lends a new chunk")]
impl<H: HeapRef> Context<H> {
    /// Makes a context from a name or a [`ContextConfig`], and takes its first block from `heap`.
    ///
    /// # Errors
    ///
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

    /// Moves `value` into the context. Its destructor will not run, unless there is no chunk for it.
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
    pub fn copy_str(&self, text: &str) -> Result<&mut str, ContextError> {
        let bytes = self.copy_slice(text.as_bytes())?;
        // SAFETY: the bytes were copied from a `str`, so they are UTF-8.
        Ok(unsafe { core::str::from_utf8_unchecked_mut(bytes) })
    }

    /// Allocates a chunk, which lives until it is freed or the context is reset or dropped.
    ///
    /// Any alignment works, and so does a size of zero.
    ///
    /// # Errors
    ///
    /// The heap is exhausted, a limit would be exceeded, or the layout is too large.
    #[inline]
    pub fn alloc(&self, layout: Layout) -> Result<NonNull<u8>, ContextError> {
        if layout.align() <= GRAIN
            && layout.size() <= MAX_SMALL
            && let Some(chunk) = self.node().chunks.take(layout.size())
        {
            return Ok(chunk);
        }
        self.alloc_slowly(layout)
    }

    /// Serves a request that needs a block or padding.
    #[cold]
    fn alloc_slowly(&self, layout: Layout) -> Result<NonNull<u8>, ContextError> {
        // This cannot overflow: a `Layout`'s size, rounded up to its alignment, is within `isize::MAX`.
        let outer = (self.node()).alloc(layout.size() + layout.align().saturating_sub(GRAIN))?;
        let distance = outer.addr().get().wrapping_neg() & (layout.align() - 1);
        // SAFETY: `outer` is fresh and aligned to the grain, so `distance` is a multiple of the grain
        // that is at most the padding added above. Unless it is 0, the header lies in `outer` too.
        unsafe {
            let chunk = outer.add(distance);
            if distance > 0 {
                chunk::header(chunk).write(distance + INNER);
            }
            Ok(chunk)
        }
    }

    /// As [`alloc`](Self::alloc), with `layout.size()` bytes set to zero.
    pub fn alloc_zeroed(&self, layout: Layout) -> Result<NonNull<u8>, ContextError> {
        let chunk = self.alloc(layout)?;
        // SAFETY: the chunk was just allocated with at least `layout.size()` bytes.
        unsafe { chunk.write_bytes(0, layout.size()) };
        Ok(chunk)
    }

    /// Frees a chunk early. A small one waits for the next request of its size, and a large one
    /// goes back to the heap.
    ///
    /// # Safety
    ///
    /// `chunk` has an address that this context returned, and has not been freed by any means.
    /// It is not used again.
    #[inline]
    pub unsafe fn free(&self, chunk: NonNull<u8>) {
        // SAFETY: the caller gives up a live chunk of this context, whose header is its size if that is
        // small.
        unsafe {
            let chunk = widened(chunk);
            match *chunk::header(chunk) {
                size @ ..=MAX_SMALL => self.node().chunks.give(chunk, size),
                _ => self.free_slowly(chunk),
            }
        }
    }

    /// Frees a chunk that is large, or lies inside another.
    ///
    /// # Safety
    ///
    /// As for [`free`](Self::free).
    #[cold]
    unsafe fn free_slowly(&self, chunk: NonNull<u8>) {
        // SAFETY: the caller gives up a live chunk of this context, and any that it lies in holds
        // nothing else. `outer` gives that one's size, and its block's provenance.
        unsafe {
            match chunk::outer(chunk) {
                (outer, size @ ..=MAX_SMALL) => self.node().chunks.give(outer, size),
                (outer, _) => self.node().free_large(outer),
            }
        }
    }

    /// Makes a chunk fit `layout`, moving it if need be. Its bytes are kept, up to the new size.
    ///
    /// Shrinking without a stricter alignment never fails. After an error the chunk is as it was.
    ///
    /// # Safety
    ///
    /// As for [`free`](Self::free), except that `chunk` stays valid on an error.
    pub unsafe fn realloc(
        &self,
        chunk: NonNull<u8>,
        layout: Layout,
    ) -> Result<NonNull<u8>, ContextError> {
        // SAFETY: the caller promises a live chunk of this context.
        let ((outer, size), usable) = unsafe { (chunk::outer(chunk), self.usable_size(chunk)) };
        if chunk == outer && size.min(layout.size()) > MAX_SMALL && layout.align() <= GRAIN {
            // SAFETY: the chunk is large, has its block's provenance, and is given up on success.
            return unsafe { self.node().resize_large(outer, layout.size()) };
        }
        let chunk = outer.with_addr(chunk.addr());
        let fits = layout.size() <= usable && chunk.addr().get() & (layout.align() - 1) == 0;
        // A chunk that already fits is moved only if that frees over 8 KiB and over half of it.
        if fits && usable - layout.size() <= MAX_SMALL.max(usable / 2) {
            return Ok(chunk);
        }
        let new = match self.alloc(layout) {
            Err(_) if fits => return Ok(chunk),
            result => result?,
        };
        // SAFETY: `new` was just allocated while `chunk` was live, so they do not overlap, and each
        // has at least the bytes that are copied. The caller gives up `chunk` on success.
        unsafe {
            new.copy_from_nonoverlapping(chunk, usable.min(layout.size()));
            self.free(chunk);
        }
        Ok(new)
    }

    /// The bytes that a chunk offers: at least those that were asked for.
    ///
    /// # Safety
    ///
    /// `chunk` has an address that this context returned, and has not been freed by any means.
    pub unsafe fn usable_size(&self, chunk: NonNull<u8>) -> usize {
        // SAFETY: the caller promises a live chunk.
        let (outer, size) = unsafe { chunk::outer(chunk) };
        size - (chunk.addr().get() - outer.addr().get())
    }

    /// Makes a context below this one, from a name or a [`ContextConfig`].
    ///
    /// # Errors
    ///
    /// Those of [`Context::new`], or a limit above the child leaves no room for its first block.
    pub fn child(&self, config: impl Into<ContextConfig>) -> Result<Child<'_, H>, ContextError> {
        let parent = self.node();
        let node = Node::create(parent.heap, config.into(), Some(parent))?;
        // SAFETY: the node is new, and the result borrows its parent.
        Ok(unsafe { Child::new(node) })
    }

    /// Takes back the newest child called `name` that was left to this context by [`Child::keep`].
    pub fn take_child(&mut self, name: &str) -> Option<Child<'_, H>> {
        // SAFETY: a node's children are live, and nothing frees one during this walk.
        let get = |child: NonNull<Node<H>>| unsafe { child.as_ref() };
        let first = self.node().first_child().map(get);
        let child = successors(first, |child| child.next_sibling().map(get))
            .find(|child| child.config.name == name)?;
        // SAFETY: every `Child` of this context, and every reference from `keep`, borrowed `self`.
        // That is now borrowed mutably, for as long as the result lives, so none is left.
        Some(unsafe { Child::new(child.this) })
    }

    /// What this context holds. It walks the blocks and the free lists.
    pub fn usage(&self) -> Usage {
        Usage::of(self.node(), 0)
    }

    /// The usage of this context and of all below it: parents first, and newer children first.
    ///
    /// If contexts come or go during the walk, it may miss or repeat some.
    pub fn tree(&self) -> impl Iterator<Item = Usage> {
        let top = self.node();
        let mut last: Option<(NonNull<Node<H>>, usize)> = None;
        let (mut given, mut deletions) = (0usize, top.deletions.get());
        core::iter::from_fn(move || {
            let mut steps = 1;
            if deletions != top.deletions.get() {
                // The last node may be gone, so find the place again by counting.
                (last, steps, deletions) = (None, given + 1, top.deletions.get());
            }
            for _ in 0..steps {
                last = Some(match last {
                    None => (top.this, 0),
                    // SAFETY: the node was live when it was reached, and the count of deletions has
                    // not changed since.
                    Some((node, depth)) => following(unsafe { node.as_ref() }, depth)?,
                });
            }
            given += 1;
            // SAFETY: the node is `top`, which is borrowed, or was just reached from a live node.
            // By the invariant of `Node` it is then live too.
            last.map(|(node, depth)| Usage::of(unsafe { node.as_ref() }, depth))
        })
    }

    /// The [`tree`](Self::tree) as text, with an indented line for each context. It allocates nothing.
    pub fn report(&self) -> impl fmt::Display {
        Report(self)
    }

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

/// A context below another. It counts towards its parent's limit, and never outlives its parent's
/// next reset.
///
/// Dropping it frees its memory at once; after [`keep`](Self::keep), that is left to the parent.
/// It shares accounts with its parent, so it cannot go to another thread on its own.
#[derive(Debug)]
pub struct Child<'parent, H: HeapRef = &'static Heap> {
    /// The context. No `&mut` to it is given out, since the user could swap it for a root, and so
    /// own a child that does not borrow its parent.
    context: Context<H>,
    /// Keeps the parent from being reset, dropped or sent away.
    parent: PhantomData<&'parent Context<H>>,
}

impl<'parent, H: HeapRef> Child<'parent, H> {
    /// The owner of `node`.
    ///
    /// # Safety
    ///
    /// `node` is a live context whose parent is borrowed for `'parent`. It has no other handle.
    unsafe fn new(node: NonNull<Node<H>>) -> Self {
        Self {
            context: Context { node },
            parent: PhantomData,
        }
    }

    /// As [`Context::reset`].
    pub fn reset(&mut self) {
        self.context.reset();
    }

    /// As [`Context::take_child`].
    pub fn take_child(&mut self, name: &str) -> Option<Child<'_, H>> {
        self.context.take_child(name)
    }

    /// Leaves this context to its parent, whose reset or drop will free it.
    pub fn keep(self) -> &'parent Context<H> {
        let node = ManuallyDrop::new(self).context.node;
        // SAFETY: `Context` is a `repr(transparent)` pointer to its node, so the node's field
        // `this` is a valid one, and it never changes. The node is freed only by its parent's reset
        // or drop, or after `take_child`. None of those can happen while the parent is borrowed.
        unsafe { &*(&raw const (*node.as_ptr()).this).cast::<Context<H>>() }
    }
}

impl<H: HeapRef> Drop for Child<'_, H> {
    /// Does nothing: the drop of the field `context` frees the memory. That field's type does not
    /// name `'parent`, so without this impl the parent's borrow could end before then.
    fn drop(&mut self) {}
}

impl<H: HeapRef> Deref for Child<'_, H> {
    type Target = Context<H>;

    fn deref(&self) -> &Context<H> {
        &self.context
    }
}

/// What one context holds. Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Usage {
    /// The context's name.
    pub name: &'static str,
    /// How far it is below the context that was asked.
    pub depth: usize,
    /// The number of its blocks.
    pub blocks: usize,
    /// The size of its blocks.
    pub held: usize,
    /// The part of `held` that is in free chunks or not yet carved.
    pub free: usize,
    /// `held`, summed over this context and all below it. This is what the limit applies to.
    pub total: usize,
    /// Its limit.
    pub limit: Option<usize>,
}

impl Usage {
    fn of<H: HeapRef>(node: &Node<H>, depth: usize) -> Self {
        let (blocks, held) = node.count_blocks();
        Self {
            name: node.config.name,
            depth,
            blocks,
            held,
            free: node.chunks.free_bytes(),
            total: node.total.get(),
            limit: node.config.limit,
        }
    }

    /// The bytes in live chunks and in headers.
    pub fn used(&self) -> usize {
        self.held - self.free
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, held, blocks) = (self.name, self.held, self.blocks);
        let plural = if blocks == 1 { "" } else { "s" };
        write!(f, "{name}: {held} bytes in {blocks} block{plural}, ")?;
        write!(f, "{} used, {} free", self.used(), self.free)?;
        if self.total != held {
            write!(f, "; {} with children", self.total)?;
        }
        self.limit
            .map_or(Ok(()), |limit| write!(f, "; limit {limit}"))
    }
}

/// A context's tree as text.
struct Report<'a, H: HeapRef>(&'a Context<H>);

impl<H: HeapRef> fmt::Display for Report<'_, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.tree().try_for_each(|usage| {
            (0..usage.depth).try_for_each(|_| f.write_str("  "))?;
            writeln!(f, "{usage}")
        })
    }
}

/// The node after `node` in a walk that began `depth` levels above it, and its depth.
fn following<H: HeapRef>(mut node: &Node<H>, depth: usize) -> Option<(NonNull<Node<H>>, usize)> {
    if let Some(child) = node.first_child() {
        return Some((child, depth + 1));
    }
    for depth in (1..=depth).rev() {
        if let Some(sibling) = node.next_sibling() {
            return Some((sibling, depth));
        }
        node = node.parent()?;
    }
    None
}
