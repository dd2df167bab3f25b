//! Borrowing pages from the frame allocator, and giving them back singly. They join a [`Window`].
//!
//! The frame allocator is called with no lock held. A window stays for as long as it holds any page,
//! so whoever has just made pages owned may keep a reference to it between holds.

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;

use super::walk::Cursor;
use super::{Arena, Free, Held};
use crate::core::region::{RegionError, Window};
use crate::core::size_class::QUANTUM;
use crate::core::source::{Pages, SourceError};
use crate::platform::Platform;

/// Borrows the pages that hold `len` bytes.
fn lend(pages: &dyn Pages, len: usize) -> Result<Range<usize>, SourceError> {
    pages.lend(
        Layout::from_size_align(len, 1).map_err(|_| SourceError::TooLarge)?,
        0,
    )
}

impl<P: Platform> Held<'_, P> {
    /// The window whose bounds include `at`.
    fn window_at(&self, at: usize) -> Option<&'static Window> {
        self.regions.holding(at)?.window()
    }

    /// Counts `len` more bytes as borrowed.
    fn count_in(&self, len: usize) {
        self.arena.total.add(len);
        self.arena.on_loan.add(len);
    }

    /// Opens the lock, and gives back `run`, which has been counted in.
    ///
    /// # Safety
    ///
    /// It is whole pages from `pages`, in one extent, and nothing leads to them any more.
    unsafe fn return_run(self, pages: &dyn Pages, run: Range<usize>) {
        self.arena.total.sub(run.len());
        self.arena.on_loan.sub(run.len());
        drop(self);
        // SAFETY: the caller promises that the run is on loan, and unused.
        unsafe { pages.take_back(run) }
    }
}

impl Arena {
    /// Borrows up to `step` bytes of pages, and at least those that hold `block`, and frees them into the
    /// ranges. The caller then tries its request again.
    #[inline]
    pub(super) fn borrow_pages<P: Platform>(
        &self,
        pages: &dyn Pages,
        block: Layout,
        step: usize,
    ) -> Result<(), SourceError> {
        let least = Layout::from_size_align(block.size().max(1), block.align());
        let (least, mut most) = (least.map_err(|_| SourceError::TooLarge)?, step);
        loop {
            let run = pages.lend(least, most)?;
            // SAFETY: the run has just been lent.
            match unsafe { self.add_run::<P>(pages, run) } {
                // A long run may have left no page for its own map.
                Err(_) if most > 0 => most = 0,
                result => return result,
            }
        }
    }

    /// Borrows a run of free pages that holds `block` together with the free ranges that it touches, and
    /// says whether it did. Giving pages back leaves such ranges, of less than a page.
    #[inline(never)]
    pub(crate) fn borrow_gap<P: Platform>(&self, pages: &dyn Pages, block: Layout) -> bool {
        let (page, mut cursor) = (pages.page_size(), Cursor::new(QUANTUM));
        let is_edge = |at: &usize| at & (page - 1) == 0;
        let at_edge = &mut |range: Free| is_edge(&range.start) || is_edge(&range.end());
        // Bounded, since others may keep freeing.
        for _ in 0..self.free.get() / QUANTUM {
            let Some(range) = self
                .pick_next::<P>(&mut cursor, None, at_edge)
                .map(|it| it.1)
            else {
                break;
            };
            let holds = |run: Range<usize>| {
                let end = self
                    .lock::<P>()
                    .range_at(run.end)
                    .map_or(run.end, Free::end);
                let start = run.start.min(range.start);
                let len = end - start;
                Free { start, len }
                    .place(block.size(), block.align())
                    .is_some()
            };
            let beside = [range.start.wrapping_sub(page), range.end()].into_iter();
            if let Some(run) = beside
                .filter(is_edge)
                .find_map(|at| pages.lend_around(at, &holds))
            {
                // SAFETY: the run has just been lent.
                return unsafe { self.add_run::<P>(pages, run) }.is_ok();
            }
        }
        false
    }

    /// Frees `run` into the ranges. If there are no pages for the map of some, those go back.
    ///
    /// # Safety
    ///
    /// `pages` has lent it to the caller.
    #[inline(never)]
    unsafe fn add_run<P: Platform>(
        &self,
        pages: &dyn Pages,
        mut run: Range<usize>,
    ) -> Result<(), SourceError> {
        while !run.is_empty() {
            let held = self.lock::<P>();
            let result = match held.window_at(run.start) {
                Some(window) => {
                    let part = run.start..run.end.min(window.region.top.get());
                    run.start = part.end;
                    // SAFETY: the part is the caller's, and lies in that window.
                    unsafe { self.add_part(held, pages, window.into(), part) }
                }
                None => {
                    drop(held);
                    self.add_window::<P>(pages, &run)
                }
            };
            if result.is_err() {
                if !run.is_empty() {
                    // SAFETY: what is left of the run is still the caller's.
                    unsafe { pages.take_back(run) };
                }
                return result;
            }
        }
        Ok(())
    }

    /// Frees `part` into the ranges, once the map has leaves for it, or else gives it back.
    ///
    /// # Safety
    ///
    /// `pages` has lent it to the caller, and it lies in `window`, which was found in this hold.
    #[inline(always)] // Here and in the next, so that one frame fewer lies on the stack under a loan.
    unsafe fn add_part<'a, P: Platform>(
        &'a self,
        mut held: Held<'a, P>,
        pages: &dyn Pages,
        window: NonNull<Window>,
        part: Range<usize>,
    ) -> Result<(), SourceError> {
        // SAFETY: the window was found in this hold. It is no reference argument, since it may go.
        let window = unsafe { window.as_ref() };
        window.own(part.clone());
        held.count_in(part.len());
        // SAFETY: the owned pages keep the window and, once they are there, these groups' leaves. Until
        // the part is freed, it lies within a block that nobody has.
        unsafe {
            for group in window.groups_for(&part) {
                if window.leaves(group) != 0 {
                    continue;
                }
                drop(held);
                let page = lend(pages, 1);
                held = self.lock();
                let Ok(page) = page else {
                    self.remove_part(held, pages, window.into(), part);
                    return page.map(drop);
                };
                held.count_in(page.len());
                if window.leaves(group) == 0 {
                    window.set_leaves(group, page.start);
                } else {
                    // Another CPU was quicker.
                    held.return_run(pages, page);
                    held = self.lock();
                }
            }
            held.release(part.start, part.len());
        }
        Ok(())
    }

    /// Adds a window around the start of `run`, which is on loan, unless another CPU does.
    #[inline(always)]
    fn add_window<P: Platform>(
        &self,
        pages: &dyn Pages,
        run: &Range<usize>,
    ) -> Result<(), SourceError> {
        let (Some(widest), page) = (self.room_for_window::<P>(pages, run)?, pages.page_size())
        else {
            return Ok(());
        };
        // The header needs pages in a row. Where those are short, a narrower window needs fewer.
        let mut reach = widest
            .len()
            .min((isize::MAX as usize).saturating_sub(run.len()) / 2);
        let (header, bounds) = loop {
            let around = |end: usize| end & !(page - 1);
            let bounds = widest.start.max(around(run.start.saturating_sub(reach)))
                ..widest.end.min(around(run.end.saturating_add(reach)));
            let len = Window::header_len(bounds.len(), page);
            let can_narrow = len > page && reach > 0;
            // The run's leaves need pages too.
            if !can_narrow || len + Window::leaves_len(run.len(), page) <= pages.available() {
                match lend(pages, len) {
                    Err(_) if can_narrow => {}
                    header => break (header?, bounds),
                }
            }
            reach /= 2;
        };
        // SAFETY: the header has just been lent, with that length.
        unsafe { self.open_window::<P>(pages, header, bounds) };
        Ok(())
    }

    /// The addresses around the start of `run` that a window may have, unless one has it already.
    #[inline(never)] // Here and in the next, so that the frame is not on the stack under a loan.
    fn room_for_window<P: Platform>(
        &self,
        pages: &dyn Pages,
        run: &Range<usize>,
    ) -> Result<Option<Range<usize>>, SourceError> {
        let (mut widest, page, held) = (pages.extent(run), pages.page_size(), self.lock::<P>());
        if held.window_at(run.start).is_some() {
            return Ok(None);
        }
        let [below, above] = held.regions.around(run.start);
        if let Some(below) = below {
            widest.start = widest.start.max((below.last() | (page - 1)) + 1);
        }
        if let Some(above) = above {
            widest.end = widest.end.min(above.start & !(page - 1));
        }
        match widest.contains(&run.start) {
            true => Ok(Some(widest)),
            false => Err(SourceError::Region(RegionError::Overlaps)),
        }
    }

    /// Adds a window with these `bounds`, or gives its `header` back if another CPU has been quicker.
    ///
    /// # Safety
    ///
    /// `pages` has lent the header to the caller, and it is long enough for such a window.
    #[inline(never)]
    unsafe fn open_window<P: Platform>(
        &self,
        pages: &dyn Pages,
        header: Range<usize>,
        bounds: Range<usize>,
    ) {
        // SAFETY: the caller gives up the header. If the window is not added, nobody else has seen it.
        unsafe {
            let window = Window::write(header.clone(), bounds.clone(), pages.page_size());
            let mut held = self.lock::<P>();
            held.count_in(header.len());
            if held.regions.overlaps(bounds.start, bounds.end - 1) {
                held.return_run(pages, header);
            } else {
                held.regions.insert(&window.region);
            }
        }
    }

    /// Gives back `part`, then the leaves that only it needed, and the window if that leaves it empty.
    ///
    /// # Safety
    ///
    /// It is owned by `window`, and is one block that nobody has, or was never freed.
    #[inline(never)]
    unsafe fn remove_part<'a, P: Platform>(
        &'a self,
        mut held: Held<'a, P>,
        pages: &dyn Pages,
        window: NonNull<Window>,
        part: Range<usize>,
    ) {
        // SAFETY: the part keeps the window, until that goes at the end.
        let window = unsafe { window.as_ref() };
        let (groups, page) = (window.groups_for(&part), pages.page_size());
        // SAFETY: the caller gives up the part. Leaves that no owned page needs are read by nobody
        // without the lock, and nor is the directory of a window that holds nothing.
        unsafe {
            window.disown(part.clone());
            // One more byte is held meanwhile, which keeps the window between holds.
            window.held.set(window.held.get() + 1);
            held.return_run(pages, part);
            held = self.lock();
            for group in groups {
                let leaves = window.leaves(group);
                if leaves != 0 && !window.needs_leaves(group) {
                    window.set_leaves(group, 0);
                    held.return_run(pages, leaves..leaves + page);
                    held = self.lock();
                }
            }
            window.held.set(window.held.get() - 1);
            if window.held.get() == 0 {
                held.regions.remove(&window.region);
                held.changed(None);
                held.return_run(pages, window.header.clone());
            }
        }
    }

    /// Gives back the wholly free pages in the free ranges of at least `shortest` bytes.
    #[inline(never)]
    pub(super) fn give_back_pages<P: Platform>(&self, pages: &dyn Pages, shortest: usize) {
        let page = pages.page_size();
        let mut cursor = Cursor::new(shortest.max(page));
        // Bounded, since others may keep freeing.
        let mut budget = self.free.get();
        let has_page = &mut |range: Free| range.place(page, page).is_some();
        while budget > 0
            && let Some((mut held, range)) = self.pick_next::<P>(&mut cursor, None, has_page)
        {
            let part = range.start.next_multiple_of(page)..range.end() & !(page - 1);
            if let Some(window) = held.window_at(part.start) {
                budget = budget.saturating_sub(part.len());
                // SAFETY: the pages lie in that free range, so the window owns them. They become one
                // block.
                unsafe {
                    held.take(range, part.start, part.len());
                    self.remove_part(held, pages, window.into(), part);
                }
            }
        }
        let (available, _held) = (pages.available(), self.lock::<P>());
        self.credit.set(self.credit.get().min(available));
    }
}
