//! A context's state, and its place in the tree.
//!
//! A call to the heap can run the user's hooks, which may use this tree of contexts. So the tree
//! must be consistent during every such call, and no value that a hook could change is kept across
//! one.

use super::account::{Account, check_limit};
use super::block::{self, Block};
use super::chunk::{Chunks, GRAIN};
use super::config::{ContextConfig, MIN_BLOCK};
use super::error::ContextError;
use super::list::{Links, List};
use crate::HeapRef;
use core::cell::Cell;
use core::ptr::NonNull;

/// A context's state. It lies at the start of the first block, so it never moves.
///
/// # Invariants
/// A node's ancestors and children are live. One thread at a time uses a whole tree.
#[repr(C, align(8))]
pub(super) struct Node<H> {
    /// The free chunks and the room to carve. It comes first, so that a hit touches the fewest
    /// cache lines.
    pub(super) chunks: Chunks,
    /// Where blocks come from.
    pub(super) heap: H,
    /// The settings, with the size that the first block really has.
    pub(super) config: ContextConfig,
    /// The node's own address, with provenance for its whole first block.
    pub(super) this: NonNull<Self>,
    /// Every block but the first.
    pub(super) blocks: List<Block>,
    /// The size to try for the next shared block.
    pub(super) next_block: Cell<usize>,
    /// The bytes that the context holds, and how many the limits allow.
    pub(super) account: Account<H>,
    /// Used only in the root: how many times a context of the tree has been deleted. A walk of the
    /// tree reads it to learn whether its position may have been freed.
    deletions: Cell<u64>,
    /// The top of the tree, which may be this context.
    root: NonNull<Self>,
    /// The context above.
    parent: Option<NonNull<Self>>,
    /// The contexts just below.
    pub(super) children: List<Self>,
    /// The place among the parent's children.
    pub(super) siblings: Links<Self>,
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
        let first = block::largest(config.first_block, MIN_BLOCK, |size| {
            check_limit(&config, 0, size)?;
            // SAFETY: `config.check` and `largest` keep the size at `MIN_BLOCK` or more.
            unsafe { block::acquire(heap, parent, size) }
        })?;
        config.first_block = first.len();
        // SAFETY: the block was just acquired from `heap`, and `largest` gives at least `MIN_BLOCK`
        // bytes.
        Ok(unsafe { Self::build(heap, &config, parent, first) })
    }

    /// Writes a new node to the start of its `first` block. It is not inlined, so that its large
    /// stack frame does not lie beneath the call to the heap in [`create`](Self::create).
    ///
    /// # Safety
    /// `first` is a whole block from `heap`, of `config.first_block` bytes and at least
    /// [`MIN_BLOCK`]. The caller gives it up.
    #[inline(never)]
    unsafe fn build(
        heap: H,
        config: &ContextConfig,
        parent: Option<&Self>,
        first: NonNull<[u8]>,
    ) -> NonNull<Self> {
        let this = first.cast::<Self>();
        // SAFETY: the caller gives up a block of at least `MIN_BLOCK` bytes, aligned to the grain,
        // and `create` asserts that a node fits such a block. A new node has no chunk in use. It
        // stays in place until `destroy`, which takes it out of its parent's list.
        unsafe {
            this.write(Self {
                chunks: Chunks::new(),
                heap,
                config: *config,
                this,
                blocks: List::new(),
                next_block: Cell::new(0),
                account: Account::new(config, first.len()),
                deletions: Cell::new(0),
                root: parent.map_or(this, |parent| parent.root),
                parent: parent.map(|parent| parent.this),
                children: List::new(),
                siblings: Links::new(),
            });
            this.as_ref().start_over();
            if let Some(parent) = parent {
                parent.children.push(this);
            }
        }
        this
    }

    /// Deletes every child and frees every chunk. Only the first block stays.
    ///
    /// # Safety
    /// Nothing uses a chunk of this context, or a context below it, from now on.
    pub(super) unsafe fn reset(&self) {
        while let Some(child) = self.children.first() {
            // SAFETY: a listed child is live, and the caller promises that nothing uses a context
            // below this one again.
            unsafe { Self::destroy(child) };
        }
        self.refund(self.total() - self.config.first_block);
        // SAFETY: the caller promises that no chunk is used again. The free lists are cleared
        // first, so they never lead into a freed block.
        unsafe {
            self.start_over();
            self.release_blocks();
        }
    }

    /// Deletes `top` and all below it, from the leaves up and without recursion.
    ///
    /// # Safety
    /// `top` is live, and nothing uses it, a context below it or their chunks from now on.
    pub(super) unsafe fn destroy(top: NonNull<Self>) {
        // SAFETY: the caller promises that `top` is live.
        let node = unsafe { top.as_ref() };
        if let Some(parent) = node.parent() {
            // INVARIANT: the refund ends the open path at the parent, so the parent's `Account` no
            // longer points to this node.
            parent.refund(node.total());
            // SAFETY: `build` put the node in its parent's list, and only this takes it out. From
            // then on no hook can reach it or the nodes below it.
            unsafe { parent.children.remove(top) };
            node.deletions().set(node.deletions().get() + 1);
        }
        let mut next = Some(top);
        while let Some(this) = next {
            // SAFETY: `this` is `top`, a listed child, or the parent of the node that was just
            // freed. A node is freed only after its children, so each of those is live.
            let node = unsafe { this.as_ref() };
            if let Some(child) = node.children.first() {
                // SAFETY: `child` heads this list.
                unsafe { node.children.remove(child) };
                next = Some(child);
                continue;
            }
            next = if this == top { None } else { node.parent };
            let first = NonNull::slice_from_raw_parts(this.cast(), node.config.first_block);
            // SAFETY: the caller promises that nothing uses this context's chunks again. The first
            // block holds the node, so it is freed last, and `node` is not used after that.
            unsafe {
                node.release_blocks();
                block::release(node.heap, first);
            }
        }
    }

    /// The context above.
    pub(super) fn parent(&self) -> Option<&Self> {
        // SAFETY: by the type's invariant a node's ancestors are live.
        self.parent.map(|parent| unsafe { parent.as_ref() })
    }

    /// The tree's count of deleted contexts.
    pub(super) fn deletions(&self) -> &Cell<u64> {
        // SAFETY: the root is this node or an ancestor, which by the invariant is live.
        &unsafe { self.root.as_ref() }.deletions
    }

    /// Forgets every chunk, and carves from the start of the first block.
    ///
    /// # Safety
    /// No chunk is in use.
    unsafe fn start_over(&self) {
        let first = self.config.first_block;
        self.grow_from(first);
        self.chunks.clear();
        // SAFETY: `this` has provenance for the whole first block, which is longer than a node. A
        // node's size is a multiple of the grain, so the rest is aligned. The caller promises that
        // no chunk in it is in use.
        unsafe {
            let start = self.this.add(1).cast();
            let room = NonNull::slice_from_raw_parts(start, first - size_of::<Self>());
            self.chunks.add_room(room);
        }
    }

    /// Makes the next shared block twice `size`, if the settings allow.
    pub(super) fn grow_from(&self, size: usize) {
        let doubled = size.saturating_mul(2);
        self.next_block.set(doubled.min(self.config.max_block));
    }
}
