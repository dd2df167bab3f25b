//! Shelves: the large blocks that one CPU has freed, kept for its next requests.
//!
//! A large block has no size class, so it keeps its exact size. A CPU lists its freed blocks by
//! size, and a request takes one that is not much too large. No hit uses the shelves, so their
//! port's lock is enough, and any CPU can empty any other's.

use core::ptr::{self, NonNull};

use super::{Caches, Pin, pinned};
use crate::extent::{Canvas, Kept, KeptList, Part};
use crate::platform::guard::{Access, Port, PortState};
use crate::platform::lock::Locked;
use crate::platform::sync::{self, Ordering};
use crate::platform::{CACHE_LINE, Platform};
use crate::policy::{self, HANDFUL, MAX_SHELVED, SHELVES, SHELVES_SEARCHED};

/// One CPU's shelves, in the heap's own memory. All zeroes are empty ones.
#[repr(align(64))]
struct Shelves {
    /// The blocks, by [`policy::shelf`].
    lists: [KeptList; SHELVES],
    /// How many more blocks each list will accept. A request for that size adds one, and a shelved
    /// block uses one. So a CPU keeps no blocks of a size that it never allocates.
    vacancies: [u8; SHELVES],
    /// The bytes in all of them.
    bytes: usize,
    /// The most that they may hold: the CPU's budget when it last found no block.
    budget: usize,
}

impl Shelves {
    /// Takes a block that `suits` from `shelf`, and returns it with its size.
    #[inline(always)]
    fn take(
        &mut self,
        shelf: usize,
        suits: impl Fn(&Kept) -> bool,
    ) -> Option<(NonNull<u8>, usize)> {
        let (block, len) = self.lists.get_mut(shelf)?.take(HANDFUL, suits)?.revive();
        self.bytes -= len;
        Some((block, len))
    }

    /// Has `shelf` take one more block.
    #[inline(always)]
    fn add_vacancy(&mut self, shelf: usize) {
        if let Some(vacancies) = self.vacancies.get_mut(shelf) {
            *vacancies = vacancies.saturating_add(1);
        }
    }
}

/// The shelves of `port`, if it has any. `_locked` is its state.
#[inline(always)]
fn shelves<'a>(port: &Port, _locked: &'a mut PortState) -> Option<&'a mut Shelves> {
    // SAFETY: the pointer is null or to the port's shelves, and only the holder of its lock uses
    // either. That lock also orders this relaxed load.
    unsafe {
        port.shelves
            .load(Ordering::Relaxed)
            .cast::<Shelves>()
            .as_mut()
    }
}

/// The bytes on the shelves of `port`. `locked` is its state.
pub(super) fn shelved_at(port: &Port, locked: &mut PortState) -> usize {
    shelves(port, locked).map_or(0, |shelves| shelves.bytes)
}

impl<P: Platform> Caches<P> {
    /// Whether a request for `size` bytes may have been served from a shelf. If not, its block has
    /// exactly that size.
    #[inline]
    pub(crate) fn may_be_shelved(&self, size: usize) -> bool {
        // Relaxed: the figure is raised before a request of that size takes a port's lock to look
        // at its shelves. So whoever has a block from a shelf sees it raised.
        P::Guard::HAS_PORTS && size <= self.shelved_up_to.load(Ordering::Relaxed) as usize
    }

    /// Whether any CPU has shelves.
    #[inline]
    fn has_shelves(&self) -> bool {
        // Relaxed: shelves are counted before a block is put on them, so a caller that comes after
        // that block's free sees them.
        P::Guard::HAS_PORTS && self.shelving.load(Ordering::Relaxed) > 0
    }

    /// The caller's port, with its lock.
    #[inline(never)]
    fn lock_own(&self) -> Option<(&Port, Locked<'_, PortState, P>)> {
        // Any port's shelves would do, so the caller need not stay on this CPU.
        let port = {
            let _pin = Pin::<P>::new();
            P::Guard::attach::<P>(&self.ports)?
        };
        if port.state.is_locked() {
            P::Guard::collided::<P>(&self.ports);
        }
        Some((port, port.state.lock()))
    }

    /// Takes a block of at least `size` bytes, and under twice that, aligned to `align`, from this
    /// CPU's shelves. If there is none and memory is ample, it makes a vacancy, so that the shelves
    /// keep such a block when it is freed.
    #[inline(never)]
    pub(crate) fn unshelve(&self, size: usize, align: usize) -> Option<NonNull<u8>> {
        if !P::Guard::HAS_PORTS {
            return None;
        }
        let first = policy::shelf(size)?;
        let ample_budget =
            || Some(self.pressure().shelf_budget()).filter(|&it| policy::may_shelve(size, it));
        if !self.may_be_shelved(size) {
            ample_budget()?;
            // This lock orders the writers, so a relaxed store will do and the figure only rises.
            let _ranges = self.extents.lock::<P>();
            if !self.may_be_shelved(size) {
                // A size that has a shelf fits 32 bits.
                self.shelved_up_to.store(size as u32, Ordering::Relaxed);
            }
        }
        let (port, mut locked) = self.lock_own()?;
        if let Some(shelves) = shelves(port, &mut locked) {
            let slack = policy::shelf_slack(shelves.bytes);
            let suits = |block: &Kept| {
                block.len().wrapping_sub(size) <= slack && block.address() & (align - 1) == 0
            };
            for shelf in first..first + SHELVES_SEARCHED {
                if let Some((block, _)) = shelves.take(shelf, suits) {
                    shelves.add_vacancy(shelf);
                    return Some(block);
                }
            }
        }
        let budget = ample_budget()?;
        // Relaxed: it is written under the lock, which is held.
        if port.shelves.load(Ordering::Relaxed).is_null() {
            let new = self
                .extents
                .alloc_metadata::<P>(size_of::<Shelves>(), CACHE_LINE)?;
            // SAFETY: the block is fresh, and has this size.
            unsafe { new.write_bytes(0, size_of::<Shelves>()) };
            port.shelves.store(new.as_ptr(), Ordering::Relaxed);
            sync::add::<P>(&self.shelving, 1);
        }
        let shelves = shelves(port, &mut locked)?;
        shelves.budget = budget;
        shelves.add_vacancy(first);
        None
    }

    /// Puts `block` on this CPU's shelves, if they want it, and says whether it did.
    ///
    /// # Safety
    ///
    /// It is a live large block of exactly `len` bytes. If it is shelved, it is not used again.
    #[inline(never)]
    pub(crate) unsafe fn shelve(&self, block: NonNull<u8>, len: usize) -> Option<()> {
        if !P::Guard::HAS_PORTS {
            return None;
        }
        let shelf = policy::shelf(len)?;
        let (port, mut locked) = self.lock_own()?;
        let shelves = shelves(port, &mut locked)?;
        let vacancies = shelves.vacancies[shelf].checked_sub(1)?;
        if shelves.bytes + len > shelves.budget {
            // The shelves are full. Free a block of another size too, so that sizes which are no
            // longer asked for make way in time.
            self.free_shelved(shelves, shelf);
            return None;
        }
        // SAFETY: the caller gives up a live block of `len` bytes. That size has a shelf, so it is
        // more than a page.
        shelves.lists[shelf].push(unsafe { self.extents.keep(block, len) }?);
        shelves.vacancies[shelf] = vacancies;
        shelves.bytes += len;
        Some(())
    }

    /// Frees one block of `shelves`, from the first shelf `after` this one that has any, going
    /// round. Says whether there was one.
    #[inline(never)]
    fn free_shelved(&self, shelves: &mut Shelves, after: usize) -> bool {
        let found =
            (1..SHELVES + 1).find_map(|step| shelves.take((after + step) % SHELVES, |_| true));
        // SAFETY: the shelf has given up this block, which has that size.
        found.is_some_and(|(block, len)| unsafe { self.free_large(block, len) })
    }

    /// Frees the blocks on the shelves of `port`, one for each hold of its lock, and then the shelves.
    /// If their CPU keeps refilling them, it stops once it has freed as many as they can hold. Says
    /// whether there were any shelves.
    #[inline(never)]
    fn clear_shelves_at(&self, port: &Port) -> bool {
        for round in 0..MAX_SHELVED + 1 {
            let mut locked = port.state.lock::<P>();
            let Some(shelves) = shelves(port, &mut locked) else {
                return round > 0;
            };
            // Their CPU adds no more meanwhile, unless it misses.
            shelves.budget = 0;
            if !self.free_shelved(shelves, 0) {
                // Relaxed: it is used under the lock, which is held.
                let empty = port.shelves.load(Ordering::Relaxed);
                port.shelves.store(ptr::null_mut(), Ordering::Relaxed);
                sync::add::<P>(&self.shelving, 1_usize.wrapping_neg());
                // SAFETY: `unshelve` allocated them with this size, and nothing leads to them now.
                unsafe {
                    (self.extents)
                        .free_metadata::<P>(NonNull::new_unchecked(empty), size_of::<Shelves>());
                }
                break;
            }
        }
        true
    }

    /// The ports that have shelves, or had them a moment ago.
    pub(super) fn ports_with_shelves(&self) -> impl Iterator<Item = &Port> {
        // Relaxed: shelves that are being made just now have nothing on them yet.
        P::Guard::all(&self.ports).filter(|port| !port.shelves.load(Ordering::Relaxed).is_null())
    }

    /// Empties every CPU's shelves, and says whether there were any. It waits for no CPU.
    #[inline(never)]
    pub(crate) fn clear_shelves(&self) -> bool {
        // Its own come first. If they were the only ones, no other CPU's port is looked at.
        let mut any = self.clear_own_shelves();
        if self.has_shelves() {
            for port in self.ports_with_shelves() {
                any |= self.clear_shelves_at(port);
            }
        }
        any
    }

    /// Empties this CPU's shelves, and says whether there were any.
    #[inline]
    pub(crate) fn clear_own_shelves(&self) -> bool {
        self.has_shelves()
            && pinned::<P, _>(|| P::Guard::find::<P>(&self.ports))
                .is_some_and(|port| self.clear_shelves_at(port))
    }

    /// Paints every CPU's shelves on `canvas`, and the blocks on them.
    pub(crate) fn paint_shelves(&self, canvas: &mut Canvas) {
        for port in self.ports_with_shelves() {
            if let Some(shelves) = shelves(port, &mut port.state.lock::<P>()) {
                canvas.paint(
                    ptr::from_mut(shelves).addr(),
                    size_of::<Shelves>(),
                    Part::Metadata,
                );
                for list in &mut shelves.lists {
                    list.for_each(|block| canvas.paint(block.address(), block.len(), Part::Cached));
                }
            }
        }
    }

    /// The bytes on all CPUs' shelves.
    pub(crate) fn shelved(&self) -> usize {
        let at = |port: &Port| shelved_at(port, &mut port.state.lock::<P>());
        self.ports_with_shelves().map(at).sum()
    }

    /// Gives the large `block` of `len` bytes back to the free ranges, if the address map has such
    /// a block. Says whether it did.
    ///
    /// # Safety
    ///
    /// If the address map has such a block, it is the caller's, and is not used again.
    #[inline(never)]
    pub(crate) unsafe fn free_large(&self, block: NonNull<u8>, len: usize) -> bool {
        let mut ranges = self.extents.lock::<P>();
        // SAFETY: the caller gives the block up.
        let freed = unsafe { ranges.free(block.addr().get(), len) };
        if freed {
            self.large.sub(&ranges, len);
        }
        freed
    }
}
