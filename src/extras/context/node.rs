//! A context's state: its blocks, its account, and its place in the tree.
//!
//! A call to the heap can run the user's hooks, which may use this tree of contexts. So the tree
//! must be consistent during every such call, and no value that a hook could change is kept across
//! one.

use core::alloc::{GlobalAlloc, Layout};
use core::cell::Cell;
use core::iter::successors;
use core::ptr::NonNull;

use super::chunk::{self, Chunks, GRAIN, MAX_SMALL};
use super::config::{ContextConfig, ContextError, MIN_BLOCK};
use crate::HeapRef;
use crate::extras::list::{Links, List};

/// The header of every block but a context's first, which starts with its [`Node`].
#[repr(C, align(8))]
struct Block {
    links: Links<Self>,
    /// The whole block's size.
    size: usize,
}

impl AsRef<Links<Self>> for Block {
    fn as_ref(&self) -> &Links<Self> {
        &self.links
    }
}

/// How far into its block a large chunk starts.
const LARGE_OFFSET: usize = size_of::<Block>() + GRAIN;

/// A context's state. It lies at the start of the first block, so it never moves.
///
/// # Invariants
///
/// A node's ancestors and children are live. One thread at a time uses a whole tree.
#[repr(C, align(8))]
pub(super) struct Node<H> {
    pub(super) chunks: Chunks,
    pub(super) heap: H,
    /// The settings, with the size that the first block really has.
    pub(super) config: ContextConfig,
    /// The node's own address, with provenance for its whole first block.
    pub(super) this: NonNull<Self>,
    /// Every block but the first.
    blocks: List<Block>,
    /// The size of the newest block that small chunks share.
    newest_size: Cell<usize>,
    /// The bytes in the blocks of this context and of all below it.
    pub(super) total: Cell<usize>,
    /// How many times a context below this one has been deleted. A walk of the tree reads it to learn
    /// whether its position may have been freed.
    pub(super) deletions: Cell<u64>,
    parent: Option<NonNull<Self>>,
    children: List<Self>,
    siblings: Links<Self>,
}

impl<H> AsRef<Links<Self>> for Node<H> {
    fn as_ref(&self) -> &Links<Self> {
        &self.siblings
    }
}

impl<H: HeapRef> Node<H> {
    /// Makes a context, below `parent` if there is one.
    pub(super) fn create(
        heap: H,
        mut config: ContextConfig,
        parent: Option<&Self>,
    ) -> Result<NonNull<Self>, ContextError> {
        const { assert!(size_of::<Self>() < MIN_BLOCK && align_of::<Self>() == GRAIN) };
        config.check()?;
        let (first, size) = largest(config.first_block, MIN_BLOCK, |size| {
            config.check_limit(0, size)?;
            acquire(heap, parent, size)
        })?;
        config.first_block = size;
        // SAFETY: the block was just acquired from `heap`, and has at least `MIN_BLOCK` bytes.
        unsafe { Self::build(first.cast(), heap, &config, parent) };
        Ok(first.cast())
    }

    /// Writes a new node to `this`. It is not inlined, so that its large stack frame does not lie
    /// beneath the call to the heap in [`create`](Self::create).
    ///
    /// # Safety
    ///
    /// The caller gives up `this`, a block of `heap` with `config.first_block` bytes, enough for a node.
    #[inline(never)]
    unsafe fn build(this: NonNull<Self>, heap: H, config: &ContextConfig, parent: Option<&Self>) {
        // SAFETY: the block is ours, and is aligned to the grain. A new node has no chunk in use. It
        // stays in place until `destroy`, which takes it out of its parent's list.
        unsafe {
            this.write(Self {
                chunks: Chunks::new(),
                heap,
                config: *config,
                this,
                blocks: List::new(),
                newest_size: Cell::new(0),
                total: Cell::new(config.first_block),
                deletions: Cell::new(0),
                parent: parent.map(|parent| parent.this),
                children: List::new(),
                siblings: Links::new(),
            });
            this.as_ref().reset();
            parent.inspect(|parent| parent.children.push(this));
        }
    }

    /// Deletes every child and frees every chunk. Only the first block stays.
    ///
    /// # Safety
    ///
    /// Nothing uses a chunk of this context, or a context below it, from now on.
    pub(super) unsafe fn reset(&self) {
        let first = self.config.first_block;
        // SAFETY: the caller gives up the children and the chunks. `this` has provenance for the whole
        // first block, and a node's size is a multiple of the grain, so the rest of that is aligned. The
        // free lists are cleared before the other blocks go, so they never lead into a freed one.
        unsafe {
            while let Some(child) = self.children.first() {
                Self::destroy(child);
            }
            self.refund(self.total.get() - first);
            self.newest_size.set(first);
            let (room, len) = (self.this.add(1).cast(), first - size_of::<Self>());
            (self.chunks).start_over(NonNull::slice_from_raw_parts(room, len));
            self.release_blocks();
        }
    }

    /// Deletes `top` and all below it, from the leaves up and without recursion.
    ///
    /// # Safety
    ///
    /// `top` is live, and nothing uses it, a context below it or their chunks from now on.
    pub(super) unsafe fn destroy(top: NonNull<Self>) {
        // SAFETY: the caller promises that `top` is live.
        let node = unsafe { top.as_ref() };
        if let Some(parent) = node.parent() {
            parent.refund(node.total.get());
            (parent.lineage()).for_each(|above| above.deletions.update(|count| count + 1));
            // SAFETY: `build` put the node in its parent's list, and only this takes it out. From
            // then on no hook can reach it or the nodes below it.
            unsafe { parent.children.remove(top) };
        }
        let mut next = Some(top);
        while let Some(this) = next {
            // SAFETY: `this` is `top`, a listed child, or the parent of the node that was just freed. A
            // node is freed only after its children, so each of those is live. The caller gives up
            // their chunks. The first block holds the node, so it goes last, after all use of `node`.
            unsafe {
                let node = this.as_ref();
                if let Some(child) = node.children.first() {
                    node.children.remove(child);
                    next = Some(child);
                } else {
                    next = node.parent.filter(|_| this != top);
                    node.release_blocks();
                    release(node.heap, this.cast(), node.config.first_block);
                }
            }
        }
    }

    /// The context above.
    pub(super) fn parent(&self) -> Option<&Self> {
        // SAFETY: by the invariant a node's ancestors are live.
        self.parent.map(|parent| unsafe { parent.as_ref() })
    }

    /// The newest context just below. It is live until the next deletion.
    pub(super) fn first_child(&self) -> Option<NonNull<Self>> {
        self.children.first()
    }

    /// The parent's next older child. It is live until the next deletion.
    pub(super) fn next_sibling(&self) -> Option<NonNull<Self>> {
        self.siblings.next()
    }

    /// This context and all above it.
    fn lineage(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |node| node.parent())
    }

    /// Counts `bytes` more for this context and those above it, or names the nearest limit in the way.
    fn charge(&self, bytes: usize) -> Result<(), ContextError> {
        (self.lineage()).try_for_each(|node| node.config.check_limit(node.total.get(), bytes))?;
        (self.lineage()).for_each(|node| node.total.update(|total| total + bytes));
        Ok(())
    }

    fn refund(&self, bytes: usize) {
        (self.lineage()).for_each(|node| node.total.update(|total| total - bytes));
    }

    /// A chunk for `size` bytes, from a new block if need be.
    pub(super) fn alloc(&self, size: usize) -> Result<NonNull<u8>, ContextError> {
        if size > MAX_SMALL {
            let size = large_block_size(size)?;
            // SAFETY: the block is fresh, and its size has room for both headers.
            return acquire(self.heap, Some(self), size)
                .map(|it| unsafe { self.adopt_large(it, size) });
        } else if let Some(chunk) = self.chunks.take(size) {
            return Ok(chunk);
        }
        let needed = size_of::<Block>() + GRAIN + (GRAIN << chunk::list_for(size));
        let mut wanted = (self.newest_size.get().saturating_mul(2)).min(self.config.max_block);
        while wanted < needed {
            wanted *= 2;
        }
        let (block, len) = largest(wanted, needed, |len| acquire(self.heap, Some(self), len))?;
        self.newest_size.set(len);
        // SAFETY: the block is fresh, and is longer than its header. That is a multiple of the grain,
        // so the rest is aligned. The block stays until a reset, which forgets the chunks first.
        unsafe {
            self.adopt(block, len);
            let (room, len) = (block.add(size_of::<Block>()), len - size_of::<Block>());
            (self.chunks).add_room(NonNull::slice_from_raw_parts(room, len));
        }
        (self.chunks.take(size)).ok_or(ContextError::OutOfMemory { needed })
    }

    /// Gives a large chunk's block back.
    ///
    /// # Safety
    ///
    /// `chunk` is a live large chunk of this context with its block's provenance, and is given up.
    #[cold]
    pub(super) unsafe fn free_large(&self, chunk: NonNull<u8>) {
        // SAFETY: such a chunk lies that far into a listed block, which holds nothing else.
        unsafe {
            let block = chunk.sub(LARGE_OFFSET);
            let size = self.disown(block.cast());
            self.refund(size);
            release(self.heap, block, size);
        }
    }

    /// Has the heap resize a large chunk's block, in place if it can. The new `size` is large too.
    ///
    /// # Safety
    ///
    /// As for [`free_large`](Self::free_large), except that `chunk` stays valid on an error.
    pub(super) unsafe fn resize_large(
        &self,
        chunk: NonNull<u8>,
        size: usize,
    ) -> Result<NonNull<u8>, ContextError> {
        let needed = large_block_size(size)?;
        // SAFETY: the chunk lies that far into a listed block, which came from this heap with the
        // layout of `old`. `needed` makes a valid layout, and has room for both headers. The block is
        // out of the list while it may move.
        unsafe {
            let (block, old) = (
                chunk.sub(LARGE_OFFSET),
                LARGE_OFFSET + *chunk::header(chunk),
            );
            let growth = needed.saturating_sub(old);
            self.charge(growth)?;
            self.disown(block.cast());
            let layout = Layout::from_size_align_unchecked(old, GRAIN);
            let moved = NonNull::new(self.heap.heap().realloc(block.as_ptr(), layout, needed));
            let (block, size) = moved.map_or((block, old), |moved| (moved, needed));
            block.as_ptr().expose_provenance();
            self.refund(old + growth - size);
            let chunk = self.adopt_large(block, size);
            if size < needed {
                return Err(ContextError::OutOfMemory { needed });
            }
            Ok(chunk)
        }
    }

    /// The number of this context's blocks, and their bytes.
    pub(super) fn count_blocks(&self) -> (usize, usize) {
        // SAFETY: the members of a list are live, and nothing frees one during this walk.
        let get = |block: NonNull<Block>| unsafe { block.as_ref() };
        let blocks = successors(self.blocks.first().map(get), |it| it.links.next().map(get));
        blocks.fold((1, self.config.first_block), |(count, bytes), block| {
            (count + 1, bytes + block.size)
        })
    }

    /// Makes `block` one of this context's.
    ///
    /// # Safety
    ///
    /// This context's heap gave it with `size` bytes, enough for a header, and it is in no list.
    unsafe fn adopt(&self, block: NonNull<u8>, size: usize) {
        let links = Links::new();
        // SAFETY: the block is ours, and is aligned to the grain. It is taken out of the list before
        // it moves or is freed.
        unsafe {
            block.cast().write(Block { links, size });
            self.blocks.push(block.cast());
        }
    }

    /// [`adopt`](Self::adopt), for a block that is one large chunk. It returns that chunk.
    ///
    /// # Safety
    ///
    /// As for `adopt`, and `size` is from [`large_block_size`].
    unsafe fn adopt_large(&self, block: NonNull<u8>, size: usize) -> NonNull<u8> {
        // SAFETY: such a size has room for the block's header and the chunk's.
        unsafe {
            self.adopt(block, size);
            let chunk = block.add(LARGE_OFFSET);
            chunk::header(chunk).write(size - LARGE_OFFSET);
            chunk
        }
    }

    /// Takes `block` out of this context's list, and returns its size.
    ///
    /// # Safety
    ///
    /// It is in that list.
    unsafe fn disown(&self, block: NonNull<Block>) -> usize {
        // SAFETY: a listed block is live, and has a header.
        unsafe {
            self.blocks.remove(block);
            block.as_ref().size
        }
    }

    /// Gives back every block but the first, without a refund.
    ///
    /// # Safety
    ///
    /// Nothing in those blocks is used again.
    unsafe fn release_blocks(&self) {
        while let Some(block) = self.blocks.first() {
            // SAFETY: the block is listed, so it came from this heap, and the caller gives it up.
            unsafe { release(self.heap, block.cast(), self.disown(block)) };
        }
    }
}

/// The size of the block for a large chunk of `size` bytes, checked to make a valid layout.
fn large_block_size(size: usize) -> Result<usize, ContextError> {
    let layout = Layout::from_size_align(size.saturating_add(LARGE_OFFSET), GRAIN);
    Ok((layout.map_err(|_| ContextError::TooLarge)?.pad_to_align()).size())
}

/// Tries for a block of `wanted` bytes, then of half as many, and so on down to `needed`. It returns
/// the block and its size.
#[inline(always)] // A frame of its own would lie beneath the heap's deepest call.
fn largest(
    mut wanted: usize,
    needed: usize,
    attempt: impl Fn(usize) -> Result<NonNull<u8>, ContextError>,
) -> Result<(NonNull<u8>, usize), ContextError> {
    loop {
        match attempt(wanted) {
            Err(_) if wanted > needed => wanted = needed.max(wanted / 2),
            result => return Ok((result?, wanted)),
        }
    }
}

/// Takes a block of `size` bytes from `heap`, and charges it to `payer`. Its provenance is exposed, for
/// [`chunk::outer`].
#[inline(always)] // As for `largest`.
fn acquire<H: HeapRef>(
    heap: H,
    payer: Option<&Node<H>>,
    size: usize,
) -> Result<NonNull<u8>, ContextError> {
    let layout = Layout::from_size_align(size.max(1), GRAIN).map_err(|_| ContextError::TooLarge)?;
    payer.map_or(Ok(()), |payer| payer.charge(size))?;
    // SAFETY: the layout is not empty.
    let Some(block) = NonNull::new(unsafe { heap.heap().alloc(layout) }) else {
        payer.inspect(|payer| payer.refund(size));
        return Err(ContextError::OutOfMemory { needed: size });
    };
    block.as_ptr().expose_provenance();
    Ok(block)
}

/// # Safety
///
/// `block` is one of `size` bytes that `heap` gave a context, and is not used again.
unsafe fn release<H: HeapRef>(heap: H, block: NonNull<u8>, size: usize) {
    // SAFETY: the block was allocated with this layout, which is therefore valid.
    unsafe {
        (heap.heap()).dealloc(
            block.as_ptr(),
            Layout::from_size_align_unchecked(size, GRAIN),
        )
    }
}
