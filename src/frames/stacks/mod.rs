//! A cache of kernel stacks, each above unmapped guard pages.

mod dead;
mod list;

use core::fmt;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Range;
use core::ptr;

use super::buckets::Kind;
use super::pressure::LastResort;
use super::state::Allocator;
use super::{FrameError, Frames, Request};
use crate::core::HookError;
use crate::platform::lock::Lock;
use crate::platform::{Invariant, Platform};
use list::List;

/// The most pages that are unmapped for one [`Mapper::flush`].
const FLUSH_PAGES: usize = 16;

/// A kernel's page table, as far as [`Stacks`] needs it. A page has the size of a frame.
///
/// It is called with no lock held, on several CPUs at once. [`Stacks::alloc`], [`Stacks::reclaim`]
/// and the drop of the cache may call any method. The drop of a [`Stack`] calls only
/// [`unmap`](Self::unmap), which therefore should not wait for other CPUs. [`map`](Self::map) may
/// allocate frames for page tables. A panic in it leaks the stack that was being mapped or unmapped.
///
/// # Safety
///
/// After a successful [`map`](Self::map), and until [`unmap`](Self::unmap), every CPU can read and
/// write the page, as memory outside any Rust allocation or with exposed provenance. `unmap` returns
/// the frame that `map` was given. After [`flush`](Self::flush), no CPU reaches those frames through
/// those pages. Moving the mapper changes none of this.
pub unsafe trait Mapper {
    /// Maps the frame at the address `frame` at the virtual address `page`.
    ///
    /// # Errors
    ///
    /// If it cannot, as when no frame is free for a page table. The page then stays unmapped.
    ///
    /// # Safety
    ///
    /// The caller owns the page, which is unmapped, and the frame.
    unsafe fn map(&self, page: usize, frame: u64) -> Result<(), HookError>;

    /// Unmaps `page`, and returns the address of its frame.
    ///
    /// # Safety
    ///
    /// The caller mapped the page with this mapper, and it is no longer in use.
    unsafe fn unmap(&self, page: usize) -> u64;

    /// Makes every CPU forget the unmapped pages at these `addresses`. They may be mapped again next.
    fn flush(&self, addresses: Range<usize>);
}

/// The options of a cache of stacks. Each size is rounded up to whole pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct StackConfig {
    /// The mapped bytes.
    size: usize,
    /// The unmapped bytes beneath.
    guard: usize,
    /// The most idle stacks.
    keep: usize,
}

impl StackConfig {
    /// Stacks of `size` bytes, above one guard page, of which up to four are kept idle.
    pub const fn new(size: usize) -> Self {
        Self {
            size,
            guard: 1,
            keep: 4,
        }
    }

    /// Makes the guard `bytes` long, for code whose stack frames could step over one page.
    ///
    /// If a stack and its guard together are a power of two, they are aligned to that, so that a
    /// mask finds a stack's top from any address in it.
    pub const fn guard(self, bytes: usize) -> Self {
        Self {
            guard: bytes,
            ..self
        }
    }

    /// Keeps up to `count` dropped stacks mapped for later requests. With `usize::MAX` all are kept
    /// until [`Stacks::reclaim`], and dropping a stack never calls the mapper.
    pub const fn keep(self, count: usize) -> Self {
        Self {
            keep: count,
            ..self
        }
    }
}

/// A cache of equal stacks that grow down towards unmapped guard pages. A few freed stacks stay
/// mapped for the next requests. It needs no heap.
///
/// Dropping it reclaims the idle stacks, and leaks any that were forgotten or are in raw form.
pub struct Stacks<'a, P: Platform, M: Mapper> {
    /// Where the frames come from.
    frames: &'a Allocator<P>,
    /// Where the virtual addresses come from.
    pages: &'a Allocator<P>,
    /// The page table.
    mapper: M,
    /// Makes the type invariant in `M`. Otherwise subtyping could have one `impl Mapper` unmap what
    /// another has mapped.
    mapper_type: Invariant<M>,
    /// The sizes.
    config: StackConfig,
    /// The idle stacks, which are wholly mapped. No other lock is taken under this one.
    idle: Lock<List>,
    /// The [dead] stacks that have a roll. No other lock is taken under this one.
    rolls: Lock<List>,
}

impl<'a, P: Platform, M: Mapper> Stacks<'a, P, M> {
    /// An empty cache, which takes addresses from `pages` and maps frames from `frames` there.
    ///
    /// # Safety
    ///
    /// `frames` manages physical memory. `pages` manages virtual addresses of `mapper`'s page table,
    /// which are unmapped while they are free.
    pub const unsafe fn new<const CPUS: usize, const PAGE_CPUS: usize>(
        frames: &'a Frames<P, CPUS>,
        pages: &'a Frames<P, PAGE_CPUS>,
        mapper: M,
        config: StackConfig,
    ) -> Self {
        Self {
            frames: frames.inner(),
            pages: pages.inner(),
            mapper,
            mapper_type: PhantomData,
            config,
            idle: Lock::new(List::EMPTY),
            rolls: Lock::new(List::EMPTY),
        }
    }

    /// The mapper.
    pub const fn mapper(&self) -> &M {
        &self.mapper
    }

    /// How many stacks are mapped and waiting for a request.
    pub fn idle(&self) -> usize {
        self.idle.lock::<P>().len
    }

    /// Allocates a stack: the newest idle one, or else a newly mapped one. It is not cleared, and
    /// an idle stack keeps all that it held but for its highest word.
    ///
    /// # Errors
    ///
    /// If a size is 0, the allocators' frame sizes differ, addresses or frames have run out, or the
    /// mapper fails. All that was taken has been given back.
    pub fn alloc(&self) -> Result<Stack<'_, P, M>, FrameError> {
        let idle = self.idle.lock::<P>().pop(0);
        let top = idle.map_or_else(|| self.map_new(), Ok)?;
        // INVARIANT: the stack is mapped, and has just left the idle list or is new.
        Ok(Stack { stacks: self, top })
    }

    /// Unmaps all but `keep` of the idle stacks, frees their frames and addresses, and returns how
    /// many stacks that was. It also frees the addresses of stacks that were unmapped as they were
    /// dropped.
    pub fn reclaim(&self, keep: usize) -> usize {
        while self.bury_one() {}
        let idle = core::iter::from_fn(|| self.idle.lock::<P>().pop(keep)).take(self.idle());
        // SAFETY: an idle stack is wholly mapped and unused, and `pop` has taken it off the list.
        idle.map(|top| unsafe { self.destroy(top, top - self.size()) })
            .count()
    }

    /// Bytes in a page.
    fn page(&self) -> usize {
        self.pages.config.size.bytes() as usize
    }

    /// The mapped bytes of each stack. Call it only once addresses have been found for a stack,
    /// which shows that the rounding cannot overflow.
    fn size(&self) -> usize {
        self.config.size.next_multiple_of(self.page())
    }

    /// The pages of a stack and its guard.
    fn pages_with_guard(&self) -> u64 {
        let StackConfig { size, guard, .. } = self.config;
        (size.div_ceil(self.page()) + guard.div_ceil(self.page())) as u64
    }

    /// Maps a stack, and returns its top.
    fn map_new(&self) -> Result<usize, FrameError> {
        if self.config.size == 0 || self.config.guard == 0 {
            return Err(FrameError::ZeroSize);
        }
        if self.frames.config.size != self.pages.config.size {
            return Err(FrameError::SizeMismatch);
        }
        // Each new stack makes up for a dead one, so that those do not use up the addresses.
        self.bury_one();
        let count = self.pages_with_guard();
        let mut request = Request::frames(count).below(usize::MAX as u64);
        if count.is_power_of_two() {
            request = request.align(count.saturating_mul(self.page() as u64));
        }
        let pages = (self.pages.alloc_run(request, LastResort::Hook))
            .map_err(|_| FrameError::OutOfAddresses)?;
        let top = self.pages.address(pages.end) as usize;
        for page in (top - self.size()..top).step_by(self.page()).rev() {
            // SAFETY: the page is among those allocated above, and each is visited once.
            if let Err(error) = unsafe { self.map_page(page) } {
                // SAFETY: the stack's addresses were allocated above, and nothing else knows them.
                // Earlier rounds mapped exactly the pages above `page`.
                unsafe { self.destroy(top, page + self.page()) };
                return Err(error);
            }
        }
        Ok(top)
    }

    /// Allocates a frame, and maps it at `page`.
    ///
    /// # Safety
    ///
    /// The caller has allocated `page` from `pages`, and has not mapped it.
    unsafe fn map_page(&self, page: usize) -> Result<(), FrameError> {
        let frame = self.frames.alloc_one(Kind::Lasting, LastResort::Hook)?;
        // SAFETY: the frame was just allocated, and the caller promises to own the page and not to
        // have mapped it. The caller of `new` promised that free pages are unmapped.
        if unsafe { self.mapper.map(page, self.frames.address(frame)) }.is_err() {
            // SAFETY: the frame was allocated above, and `Mapper` promises that a failed `map`
            // leaves it unmapped.
            unsafe { self.frames.free_owned(frame, 1) };
            return Err(FrameError::MapFailed(page));
        }
        Ok(())
    }

    /// Unmaps a stack, and frees its frames and its addresses.
    ///
    /// # Safety
    ///
    /// The caller owns the stack that ends at `top`, which is not in use. Exactly its pages from
    /// `mapped` up have been mapped by this cache.
    unsafe fn destroy(&self, top: usize, mapped: usize) {
        let (page, shift) = (self.page(), self.pages.config.size.shift());
        for start in (mapped..top).step_by(FLUSH_PAGES * page) {
            let mut frames = [0; FLUSH_PAGES];
            let frames = &mut frames[..((top - start) / page).min(FLUSH_PAGES)];
            for (index, frame) in frames.iter_mut().enumerate() {
                // SAFETY: the caller promises that this cache's mapper mapped the page, and that it
                // is not in use.
                *frame = unsafe { self.mapper.unmap(start + index * page) };
            }
            self.mapper.flush(start..start + frames.len() * page);
            for &mut frame in frames {
                // SAFETY: `Mapper` promises that `unmap` returned the frame that `map_page`
                // allocated, and that no CPU reaches it after `flush`.
                unsafe { self.frames.free_owned(frame >> shift, 1) };
            }
        }
        // SAFETY: the caller promises to own the stack, which is now unmapped and flushed.
        unsafe { self.free_addresses(top) };
    }

    /// Frees the addresses of the stack that ends at `top`, and of its guard.
    ///
    /// # Safety
    ///
    /// The caller owns them, and no CPU reaches a frame through them.
    unsafe fn free_addresses(&self, top: usize) {
        let (count, shift) = (self.pages_with_guard(), self.pages.config.size.shift());
        // SAFETY: the caller promises to own the pages, and that they are as free pages must be.
        unsafe { self.pages.free_owned((top as u64 >> shift) - count, count) };
    }
}

impl<P: Platform, M: Mapper> Drop for Stacks<'_, P, M> {
    fn drop(&mut self) {
        self.reclaim(0);
    }
}

impl<P: Platform, M: Mapper> fmt::Debug for Stacks<'_, P, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Stacks").field("config", &self.config))
            .field("idle", &self.idle())
            .finish_non_exhaustive()
    }
}

/// A mapped stack. Dropping it puts it back in its cache, or unmaps it if that has enough. The drop
/// never waits for another CPU. No task may still be running on it.
#[must_use = "dropping it frees the stack"]
pub struct Stack<'a, P: Platform, M: Mapper> {
    /// Its cache.
    stacks: &'a Stacks<'a, P, M>,
    /// The address after its last byte. Invariant: the stack is mapped, and this handle owns it.
    top: usize,
}

impl<'a, P: Platform, M: Mapper> Stack<'a, P, M> {
    /// Takes charge of the stack that ends at `top`.
    ///
    /// # Safety
    ///
    /// `top` is from [`into_raw`](Self::into_raw) on a stack of `stacks`, and is used here once.
    pub unsafe fn from_raw(stacks: &'a Stacks<'a, P, M>, top: *mut u8) -> Self {
        let top = top.addr();
        Self { stacks, top }
    }

    /// Gives up the stack without freeing it, and returns its [`top`](Self::top).
    #[must_use = "the stack is lost without its top"]
    pub fn into_raw(self) -> *mut u8 {
        ManuallyDrop::new(self).top()
    }

    /// The byte after its last, which is the first value of the stack pointer.
    #[must_use]
    pub fn top(&self) -> *mut u8 {
        self.bottom().wrapping_add(self.stacks.size())
    }

    /// Its first byte.
    #[must_use]
    pub fn bottom(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.top - self.stacks.size())
    }

    /// The unmapped addresses beneath it. A page fault at one of these is an overflow.
    #[must_use]
    pub fn guard(&self) -> Range<usize> {
        let len = self.stacks.pages_with_guard() as usize * self.stacks.page();
        self.top - len..self.bottom().addr()
    }
}

impl<P: Platform, M: Mapper> Drop for Stack<'_, P, M> {
    fn drop(&mut self) {
        let mut idle = self.stacks.idle.lock::<P>();
        // SAFETY: by the invariant of `top` the stack is mapped and this handle owns it.
        unsafe {
            if idle.len < self.stacks.config.keep {
                idle.push(self.top);
            } else {
                drop(idle);
                self.stacks.kill(self.top);
            }
        }
    }
}

impl<P: Platform, M: Mapper> fmt::Debug for Stack<'_, P, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stack({:p}..{:p})", self.bottom(), self.top())
    }
}
