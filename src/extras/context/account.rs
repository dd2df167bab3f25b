//! Accounts: the bytes that each context holds, together with all contexts below it, and the limits
//! on them.
//!
//! Charging each block to every ancestor would take time in proportion to the depth. So one path
//! down from the root is *open*, and it ends at the context that was used last. An open context
//! knows how much its ancestors' limits leave it. Its total is left out of its parent's, and is
//! added back when it is closed. So a charge takes a step for each context between this one and the
//! one that was used last, and none if they are the same.

use super::config::ContextConfig;
use super::error::ContextError;
use super::node::Node;
use crate::HeapRef;
use core::cell::Cell;
use core::ptr::NonNull;

/// A context's part of the accounts.
///
/// # Invariants
/// `open` is a live child, and is set only in the root and in contexts that are open themselves.
pub(super) struct Account<H> {
    /// The bytes in the blocks of this context and of all below it, minus the open child's total.
    total: Cell<usize>,
    /// The highest that `total` may go, under this context's limit and all its ancestors'. It is
    /// valid only in the root and in open contexts.
    ceiling: Cell<usize>,
    /// The open child.
    open: Cell<Option<NonNull<Node<H>>>>,
}

impl<H> Account<H> {
    /// The account of a new context that holds `bytes`, which its parent has been charged.
    pub(super) fn new(config: &ContextConfig, bytes: usize) -> Self {
        Self {
            total: Cell::new(bytes),
            ceiling: Cell::new(config.limit.unwrap_or(usize::MAX)),
            open: Cell::new(None),
        }
    }
}

impl<H: HeapRef> Node<H> {
    /// The bytes of the blocks of this context and of all below it. No child is open afterwards.
    pub(super) fn total(&self) -> usize {
        self.end_path_here();
        self.account.total.get()
    }

    /// Counts `bytes` more for this context and those above it, if all their limits allow.
    pub(super) fn charge(&self, bytes: usize) -> Result<(), ContextError> {
        let total = self.total();
        if bytes > self.account.ceiling.get() - total {
            return Err(self.refusal(bytes));
        }
        self.account.total.set(total + bytes);
        Ok(())
    }

    /// Counts `bytes` fewer for this context and those above it. No child is open afterwards.
    pub(super) fn refund(&self, bytes: usize) {
        self.account.total.set(self.total() - bytes);
    }

    /// The error for a charge of `bytes` that was refused. It names the nearest limit that would be
    /// exceeded. The open path must end at this context.
    #[cold]
    fn refusal(&self, bytes: usize) -> ContextError {
        let mut total = 0;
        let mut lineage = core::iter::successors(Some(self), |node| node.parent());
        let nearest = lineage.find_map(|node| {
            total += node.account.total.get();
            check_limit(&node.config, total, bytes).err()
        });
        nearest.unwrap_or(ContextError::TooLarge)
    }

    /// Makes the open path end at this context.
    fn end_path_here(&self) {
        // Climb until the old open path is reached, and link each context to the child that we came
        // from. Then close the old path below that point, and go down those links to open the new
        // one.
        let (mut node, mut below) = (self, None);
        while let Some(parent) = node.parent()
            && parent.account.open.get() != Some(node.this)
        {
            node.account.open.set(below);
            (node, below) = (parent, Some(node.this));
        }
        node.close_below();
        node.account.open.set(below);
        while let Some(child) = node.open_child() {
            let (above, account) = (&node.account, &child.account);
            above.total.set(above.total.get() - account.total.get());
            let left = above.ceiling.get() - above.total.get();
            let limit = child.config.limit.unwrap_or(usize::MAX);
            account.ceiling.set(left.min(limit));
            node = child;
        }
    }

    /// Closes the open contexts below this one, from the bottom.
    fn close_below(&self) {
        let mut node = self;
        while let Some(child) = node.open_child() {
            node = child;
        }
        while node.this != self.this
            && let Some(parent) = node.parent()
        {
            let above = &parent.account;
            above
                .total
                .set(above.total.get() + node.account.total.get());
            above.open.set(None);
            node = parent;
        }
    }

    /// The open child.
    fn open_child(&self) -> Option<&Self> {
        let child = self.account.open.get()?;
        // SAFETY: by the invariant of `Account`, `open` is a live child.
        Some(unsafe { child.as_ref() })
    }
}

/// Checks that a context with `config`, which holds `total` bytes, may take `needed` more.
pub(super) fn check_limit(
    config: &ContextConfig,
    total: usize,
    needed: usize,
) -> Result<(), ContextError> {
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
