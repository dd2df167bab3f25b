//! Dead stacks: those that were dropped when the cache had enough.
//!
//! A flush waits for other CPUs, which a drop must not. So a dead stack is unmapped and its frames
//! are freed at once, and only its addresses wait for a flush. Other CPUs may still have the old
//! translations, but nothing uses those addresses until then. Linux's `vunmap` does the same.
//!
//! There is no heap in which to list dead stacks. So now and then one keeps its highest page, as a
//! *roll* that names hundreds of others.

use core::ptr;

use super::{Mapper, Stacks};
use crate::platform::Platform;

/// The tops that a roll has room for, in the smallest page.
const ROOM: usize = 4096 / size_of::<usize>() - 2;

/// The end of the one page that a dead stack still has.
#[repr(C)]
struct Roll {
    /// The tops of other dead stacks, which are wholly unmapped. The first `len` have values.
    tops: [usize; ROOM],
    /// How many there are.
    len: usize,
    /// The top of the next roll's stack, or 0.
    next: usize,
}

/// The roll of the stack that ends at `top`.
fn roll(top: usize) -> *mut Roll {
    ptr::with_exposed_provenance_mut(top - size_of::<Roll>())
}

/// A list of rolls, as the top of the first one's stack, or 0.
///
/// # Invariants
///
/// Each listed roll is mapped, and is used only through this value. It owns the addresses of its
/// own stack, and of those that it names.
pub(super) struct Rolls(usize);

impl Rolls {
    /// No dead stacks.
    pub(super) const fn new() -> Self {
        Self(0)
    }

    /// Takes the first roll off the list, and returns the top of its stack.
    fn pop(&mut self) -> Option<usize> {
        let first = Some(self.0).filter(|&top| top != 0)?;
        // SAFETY: by the invariant the roll is mapped, and is ours.
        self.0 = unsafe { (*roll(first)).next };
        Some(first)
    }

    /// Lists the roll of the stack that ends at `top`.
    ///
    /// # Safety
    ///
    /// The caller owns the roll, whose `len` is set, and gives it up.
    unsafe fn push(&mut self, top: usize) {
        // SAFETY: the caller promises to own the roll.
        unsafe { (*roll(top)).next = self.0 };
        self.0 = top;
    }
}

impl<P: Platform, M: Mapper> Stacks<'_, P, M> {
    /// Unmaps the stack that ends at `top` and frees its frames, without a flush.
    ///
    /// # Safety
    ///
    /// The caller owns the stack, which is wholly mapped and not in use, and gives it up.
    pub(super) unsafe fn kill(&self, top: usize) {
        let highest = top - self.page();
        // SAFETY: the caller gives up the pages, and each is unmapped once. A roll is ours from `pop`
        // to `push`, which lets the mapper run with no lock held. This stack is named only once it is
        // wholly unmapped, or else becomes a roll, for which it has kept its highest page.
        unsafe {
            for page in (top - self.size()..highest).step_by(self.page()) {
                self.drop_page(page);
            }
            let first = self.dead.lock::<P>().pop();
            if let Some(first) = first
                && let len @ ..ROOM = (*roll(first)).len
            {
                self.drop_page(highest);
                ((*roll(first)).tops[len], (*roll(first)).len) = (top, len + 1);
                return self.dead.lock::<P>().push(first);
            }
            (*roll(top)).len = 0;
            let mut rolls = self.dead.lock::<P>();
            first.into_iter().chain([top]).for_each(|it| rolls.push(it));
        }
    }

    /// Flushes and frees the addresses of a dead stack, and returns whether there was one.
    pub(super) fn bury_one(&self) -> bool {
        let mut rolls = self.dead.lock::<P>();
        let Some(first) = rolls.pop() else {
            return false;
        };
        // SAFETY: `pop` has made the roll ours, with the stacks that it names. The one that is chosen
        // is in no roll afterwards, is wholly unmapped, and is flushed before its addresses are freed.
        unsafe {
            let top = if let Some(len) = (*roll(first)).len.checked_sub(1) {
                let top = (*roll(first)).tops[len];
                (*roll(first)).len = len;
                rolls.push(first);
                drop(rolls);
                top
            } else {
                drop(rolls);
                self.drop_page(first - self.page());
                first
            };
            self.mapper.flush(top - self.size()..top);
            self.free_addresses(top);
        }
        true
    }

    /// Unmaps `page`, and frees its frame.
    ///
    /// # Safety
    ///
    /// This cache mapped the page, and nothing uses its addresses again before they are flushed.
    unsafe fn drop_page(&self, page: usize) {
        // SAFETY: the caller promises that the page is mapped and unused. `Mapper` promises that
        // `unmap` returns the frame that was allocated for it, and no access goes through a stale
        // translation, since nothing uses the page.
        unsafe {
            let frame = self.mapper.unmap(page) >> self.frames.config.size.shift();
            self.frames.free_owned(frame, 1);
        }
    }
}
