//! Contexts that belong to another.

use super::node::Node;
use super::{Context, ContextConfig, ContextError};
use crate::{Heap, HeapRef};
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Deref;
use core::ptr::NonNull;

/// A context below another. It counts towards its parent's limit, and never outlives its parent's
/// next reset.
///
/// Dropping it frees its memory at once; after [`keep`](Self::keep), that is left to the parent.
/// It shares accounts with its parent, so it cannot go to another thread on its own:
///
/// ```compile_fail,E0277
/// fn send(_: impl Send) {}
/// fn spawn(process: &umalloc::context::Context) {
///     send(process.child("thread").unwrap());
/// }
/// ```
///
/// It borrows its parent until it is dropped or kept, even if it is never used again:
///
/// ```compile_fail,E0502
/// fn exec(process: &mut umalloc::context::Context) {
///     let _files = process.child("files").unwrap();
///     process.reset();
/// }
/// ```
///
/// ```compile_fail,E0505
/// fn exit(process: umalloc::context::Context) {
///     let _files = process.child("files").unwrap();
///     drop(process);
/// }
/// ```
///
/// So there is never a second handle to it:
///
/// ```compile_fail,E0499
/// fn twice(process: &mut umalloc::context::Context) {
///     let _first = process.take_child("files");
///     let _second = process.take_child("files");
/// }
/// ```
#[derive(Debug)]
pub struct Child<'parent, H: HeapRef = &'static Heap> {
    /// The context. No `&mut` to it is given out, since the user could swap it for a root, and so
    /// own a child that does not borrow its parent.
    context: Context<H>,
    /// Keeps the parent from being reset, dropped or sent away.
    parent: PhantomData<&'parent Context<H>>,
}

impl<H: HeapRef> Context<H> {
    /// Makes a context below this one, from a name or a [`ContextConfig`].
    ///
    /// # Errors
    /// Those of [`Context::new`], or a limit above the child leaves no room for its first block.
    pub fn child(&self, config: impl Into<ContextConfig>) -> Result<Child<'_, H>, ContextError> {
        let parent = self.node();
        let node = Node::create(parent.heap, config.into(), Some(parent))?;
        // SAFETY: the node is new, and the result borrows its parent.
        Ok(unsafe { Child::new(node) })
    }

    /// Takes back the newest child called `name` that was left to this context by [`Child::keep`].
    pub fn take_child(&mut self, name: &str) -> Option<Child<'_, H>> {
        // SAFETY: by the invariant of `Node` its children are live, and nothing frees one during
        // this walk.
        let get = |child: NonNull<Node<H>>| unsafe { child.as_ref() };
        let first = self.node().children.first().map(get);
        let child = core::iter::successors(first, |child| child.siblings.next().map(get))
            .find(|child| child.config.name == name)?;
        // SAFETY: every `Child` of this context, and every reference from `keep`, borrowed `self`.
        // That is now borrowed mutably, for as long as the result lives, so none is left.
        Some(unsafe { Child::new(child.this) })
    }
}

impl<'parent, H: HeapRef> Child<'parent, H> {
    /// The owner of `node`.
    ///
    /// # Safety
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

    #[inline]
    fn deref(&self) -> &Context<H> {
        &self.context
    }
}
