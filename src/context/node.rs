//! A context's state, and its place in the tree.
//!
//! A call to the heap can run the user's hooks, which may reach this tree again. So the tree is
//! whole, and nothing that could go stale is held, across every such call.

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
    /// The bytes of the blocks of this context and of all below it.
    pub(super) total: Cell<usize>,
    /// How often a context was deleted below this one. A walk of the tree watches it.
    pub(super) deletions: Cell<u64>,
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
        let this = first.cast::<Self>();
        // SAFETY: the block is ours, and is large and aligned enough. The node stays there until
        // `destroy`, which takes it out of its parent's list.
        unsafe {
            this.write(Self {
                chunks: Chunks::new(),
                heap,
                config,
                this,
                blocks: List::new(),
                next_block: Cell::new(0),
                total: Cell::new(first.len()),
                deletions: Cell::new(0),
                parent: parent.map(|parent| parent.this),
                children: List::new(),
                siblings: Links::new(),
            });
            this.as_ref().start_over();
            parent.inspect(|parent| parent.children.push(this));
        }
        Ok(this)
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
        self.refund(self.total.get() - self.config.first_block);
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
            // SAFETY: a node is in its parent's list. Once it is out, no hook can reach it.
            unsafe { parent.children.remove(top) };
            parent.refund(node.total.get());
            for above in parent.lineage() {
                above.deletions.set(above.deletions.get() + 1);
            }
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

    /// Counts `bytes` more for this context and those above it, if all their limits allow.
    pub(super) fn charge(&self, bytes: usize) -> Result<(), ContextError> {
        for node in self.lineage() {
            check_limit(&node.config, node.total.get(), bytes)?;
        }
        for node in self.lineage() {
            node.total.set(node.total.get() + bytes);
        }
        Ok(())
    }

    /// Counts `bytes` fewer for this context and those above it.
    pub(super) fn refund(&self, bytes: usize) {
        for node in self.lineage() {
            node.total.set(node.total.get() - bytes);
        }
    }

    /// This context, its parent, and so on up.
    fn lineage(&self) -> impl Iterator<Item = &Self> {
        core::iter::successors(Some(self), |node| node.parent())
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

/// Checks that a context with `config`, which holds `total` bytes, may take `needed` more.
fn check_limit(config: &ContextConfig, total: usize, needed: usize) -> Result<(), ContextError> {
    match (config.limit, total.checked_add(needed)) {
        (_, None) => Err(ContextError::TooLarge),
        (Some(limit), Some(sum)) if sum > limit => Err(ContextError::LimitExceeded {
            context: config.name,
            limit,
            needed,
        }),
        _ => Ok(()),
    }
}
