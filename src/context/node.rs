//! A context's state, and its place in the tree.
//!
//! A call to the heap can run the user's hooks, which may reach this tree again. So the tree is
//! whole, and nothing that could go stale is held, across every such call.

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
    /// What can be handed out. First, so that a hit needs the fewest cache lines.
    pub(super) chunks: Chunks,
    /// Where blocks come from.
    pub(super) heap: H,
    /// The settings, with the size that the first block really has.
    pub(super) config: ContextConfig,
    /// The node's own address, with the right to its whole first block.
    pub(super) this: NonNull<Self>,
    /// Every block but the first.
    pub(super) blocks: List<Block>,
    /// The size to try for the next shared block.
    pub(super) next_block: Cell<usize>,
    /// What it holds, and what it may.
    pub(super) account: Account<H>,
    /// In the root, how often a context of the tree was deleted. A walk of the tree watches it.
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
            block::acquire(heap, parent, size)
        })?;
        config.first_block = first.len();
        // SAFETY: the block is new, and has at least the size that was needed.
        Ok(unsafe { Self::build(heap, &config, parent, first) })
    }

    /// Writes a new node to the start of its `first` block. It has a frame of its own, which is not
    /// on the stack while the heap is asked for that.
    ///
    /// # Safety
    /// The block is the caller's, and has at least [`MIN_BLOCK`] bytes.
    #[inline(never)]
    unsafe fn build(
        heap: H,
        config: &ContextConfig,
        parent: Option<&Self>,
        first: NonNull<[u8]>,
    ) -> NonNull<Self> {
        let this = first.cast::<Self>();
        // SAFETY: the block is ours, and is large and aligned enough. The node stays there until
        // `destroy`, which takes it out of its parent's list.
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
            // SAFETY: the caller's promise.
            unsafe { Self::destroy(child) };
        }
        self.refund(self.total() - self.config.first_block);
        // SAFETY: the caller's promise. The chunks are forgotten before their blocks go.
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
        // SAFETY: the caller's promise.
        let node = unsafe { top.as_ref() };
        if let Some(parent) = node.parent() {
            // INVARIANT: the refund closes the node, so its parent's account no longer points to it.
            parent.refund(node.total());
            // SAFETY: a node is in its parent's list. Once it is out, no hook can reach it.
            unsafe { parent.children.remove(top) };
            node.deletions().set(node.deletions().get() + 1);
        }
        let mut next = Some(top);
        while let Some(this) = next {
            // SAFETY: a node is freed only after its children, and is not reached again.
            let node = unsafe { this.as_ref() };
            if let Some(child) = node.children.first() {
                // SAFETY: it is in this list.
                unsafe { node.children.remove(child) };
                next = Some(child);
                continue;
            }
            next = node.parent.filter(|_| this != top);
            let first = NonNull::slice_from_raw_parts(this.cast(), node.config.first_block);
            // SAFETY: the caller's promise. The first block, which holds the node, goes last.
            unsafe {
                node.release_blocks();
                block::release(node.heap, first);
            }
        }
    }

    /// The context above.
    pub(super) fn parent(&self) -> Option<&Self> {
        // SAFETY: the invariant.
        self.parent.map(|parent| unsafe { parent.as_ref() })
    }

    /// How often a context of this tree was deleted.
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
        // SAFETY: the rest of the first block is aligned like the node, and nobody uses it.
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
