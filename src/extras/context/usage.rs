//! What a context and those below it hold.

use super::Context;
use super::node::Node;
use crate::HeapRef;
use core::fmt;
use core::ptr::NonNull;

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
    /// The usage of `node`.
    fn of<H: HeapRef>(node: &Node<H>, depth: usize) -> Self {
        let (blocks, held) = node.count_blocks();
        Self {
            name: node.config.name,
            depth,
            blocks,
            held,
            free: node.chunks.free_bytes(),
            total: node.total(),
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

impl<H: HeapRef> Context<H> {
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
        let (mut given, mut deletions) = (0usize, top.deletions().get());
        core::iter::from_fn(move || {
            let mut steps = 1;
            if deletions != top.deletions().get() {
                // The last node may be gone, so find the place again by counting.
                (last, steps, deletions) = (None, given + 1, top.deletions().get());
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
    if let Some(child) = node.children.first() {
        return Some((child, depth + 1));
    }
    for depth in (1..=depth).rev() {
        if let Some(sibling) = node.siblings.next() {
            return Some((sibling, depth));
        }
        node = node.parent()?;
    }
    None
}
