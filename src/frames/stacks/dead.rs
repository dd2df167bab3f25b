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
    /// The word that the list of rolls uses.
    _link: usize,
}

/// The roll of the stack that ends at `top`.
fn roll(top: usize) -> *mut Roll {
    ptr::with_exposed_provenance_mut(top - size_of::<Roll>())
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
            let first = self.rolls.lock::<P>().pop(0);
            if let Some(first) = first
                && let len @ ..ROOM = (*roll(first)).len
            {
                self.drop_page(highest);
                ((*roll(first)).tops[len], (*roll(first)).len) = (top, len + 1);
                return self.rolls.lock::<P>().push(first);
            }
            (*roll(top)).len = 0;
            let mut rolls = self.rolls.lock::<P>();
            first.into_iter().chain([top]).for_each(|it| rolls.push(it));
        }
    }

    /// Flushes and frees the addresses of a dead stack, and returns whether there was one.
    pub(super) fn bury_one(&self) -> bool {
        let Some(first) = self.rolls.lock::<P>().pop(0) else {
            return false;
        };
        // SAFETY: `pop` has made the roll ours, with the stacks that it names. The one that is chosen
        // is in no roll afterwards, is wholly unmapped, and is flushed before its addresses are freed.
        unsafe {
            let mut top = first;
            if let Some(len) = (*roll(first)).len.checked_sub(1) {
                (top, (*roll(first)).len) = ((*roll(first)).tops[len], len);
                self.rolls.lock::<P>().push(first);
            } else {
                self.drop_page(first - self.page());
            }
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
