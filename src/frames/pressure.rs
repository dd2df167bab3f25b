//! The hooks: watermarks, and the last resort before a request fails.

use core::alloc::Layout;

use super::state::{Allocator, Books};
use super::{FrameError, Frames, Request};
use crate::core::source::Source;
use crate::core::{Borrower, HeapOn, TooManyHooks};
use crate::platform::Platform;
use crate::platform::fault::no_unwind;
use crate::platform::lock::Locked;

/// Which watermark was crossed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Watermark {
    /// The free frames have fallen below the low one.
    Low,
    /// After that, they have risen to the high one.
    High,
}

/// An allocator's watermarks.
pub(super) struct Watermarks {
    /// The low one, in frames.
    low: u64,
    /// The high one; at least `low`.
    high: u64,
    /// The watermark that was crossed last.
    last: Watermark,
    /// Called at each crossing.
    hook: fn(Watermark),
}

/// A call of the watermark hook that is due, once no lock or guard is held.
#[must_use]
pub(super) struct Due(Option<(fn(Watermark), Watermark)>);

impl Due {
    /// Makes the call, if one is due. A panic aborts, since unwinding would leak the frames that
    /// the caller has just taken.
    #[inline]
    pub(super) fn run(self) {
        if let Some((hook, mark)) = self.0 {
            no_unwind(|| hook(mark));
        }
    }
}

/// Who is asked for frames before a request fails, in this order.
pub(super) struct Relief {
    /// The heap that has borrowed some.
    heap: Option<&'static dyn Borrower>,
    /// The shortage hooks.
    hooks: [Option<fn(Request)>; 8],
}

impl Relief {
    /// Nobody.
    pub(super) const fn new() -> Self {
        Self {
            heap: None,
            hooks: [None; 8],
        }
    }
}

/// Whether a request that is about to fail asks for [`Relief`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LastResort {
    /// The hook runs, and the request is tried once more.
    Hook,
    /// The request fails without the hook.
    None,
}

impl<P: Platform> Allocator<P> {
    /// Adds `change` to [`Books::spare`], opens the lock, and reports any watermark that was crossed.
    #[inline]
    pub(super) fn account(&self, mut books: Locked<'_, Books, P>, change: i64) {
        books.spare += change;
        let due = self.publish(&mut books);
        drop(books);
        due.run();
    }

    /// Follows up a change of [`Books::spare`]. If that has crossed a watermark, the result is the
    /// call of the hook, for the caller to make once it has released the lock.
    #[inline]
    pub(super) fn publish(&self, books: &mut Books) -> Due {
        let spare = books.spare.max(0) as u64;
        let (before, after) = (
            self.slow.spare.get(),
            spare.try_into().unwrap_or(usize::MAX),
        );
        self.slow.spare.set(after);
        if let Some(heap) = books.relief.heap.filter(|_| after < before) {
            self.note_available(heap.available());
        }
        Due(books.watermarks.as_mut().and_then(|marks| {
            marks.last = match marks.last {
                Watermark::High if spare < marks.low => Watermark::Low,
                Watermark::Low if spare >= marks.high => Watermark::High,
                _ => return None,
            };
            Some((marks.hook, marks.last))
        }))
    }

    /// Retries a `request` whose first `attempt` has failed: with the frames in all CPUs' buckets made
    /// findable, as the heap gives pages back, and after each shortage hook.
    #[inline(always)]
    pub(super) fn persist<T>(
        &self,
        request: &Request,
        last_resort: LastResort,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let mut result = None;
        self.relieve(request, last_resort, &mut || {
            self.reveal_cached();
            result = attempt();
            result.is_some()
        });
        result
    }

    /// The one copy of [`persist`](Self::persist).
    #[cold]
    #[inline(never)]
    fn relieve(
        &self,
        request: &Request,
        last_resort: LastResort,
        attempt: &mut dyn FnMut() -> bool,
    ) {
        if attempt() || last_resort == LastResort::None {
            return;
        }
        let heap = self.lock().relief.heap;
        let gives_way = |heap: &dyn Borrower| {
            if self.could_any_help(request) {
                return heap.give_way(self.layout_of(request), attempt);
            }
            // The heap's hooks would run until they had nothing left to free.
            heap.give_all();
            attempt()
        };
        if !heap.is_some_and(gives_way) {
            let mut nth = 0;
            while self.run_hook(nth, request) && !attempt() {
                nth += 1;
            }
        }
    }

    /// Whether any frames, if enough of them were freed, could serve `request`.
    #[inline(never)]
    fn could_any_help(&self, request: &Request) -> bool {
        let shape = request.shape(self.config.size);
        shape.is_ok_and(|(shape, at)| at.is_none() && shape.count <= self.lock().total)
    }

    /// Runs the `nth` shortage hook, if there is one and the caller is in none, and says whether it did.
    #[inline(never)] // Its stack and that of the heap's shortage then do not add up.
    fn run_hook(&self, nth: usize, request: &Request) -> bool {
        let hook = self.lock().relief.hooks.get(nth).copied().flatten();
        hook.is_some_and(|hook| self.slow.shortage_calls.run::<P>(|| hook(*request)))
    }

    /// What a caller is told when its `request` has ended in `error`.
    #[cold]
    pub(super) fn refuse(&self, request: &Request, error: FrameError) -> FrameError {
        if self.config.awaits_init && self.slow.total.get() == 0 {
            return FrameError::NotInitialized;
        }
        if let FrameError::OutOfFrames | FrameError::NoFit | FrameError::Impossible = error {
            self.slow
                .records
                .note_refusal(self.layout_of(request).size());
        }
        error
    }

    /// The size and the alignment of `request`, which is well formed, as far as a layout can say them.
    #[inline(never)]
    fn layout_of(&self, request: &Request) -> Layout {
        let shape = request.shape(self.config.size).map(|(shape, _)| shape);
        let (count, align) = shape.map_or((1, 1), |shape| (shape.count, shape.align));
        let most = 1 << (usize::BITS - 2);
        let [size, align] = [count, align].map(|frames| self.bytes(frames).min(most));
        Layout::from_size_align(size, align).unwrap_or(Layout::new::<u8>())
    }

    /// The error for a request of `count` contiguous frames that found no run, although it would
    /// have with every frame free.
    pub(super) fn cause_of_shortage(&self, count: u64) -> FrameError {
        if self.lock().free() < count {
            FrameError::OutOfFrames
        } else {
            FrameError::NoFit
        }
    }
}

impl<P: Platform, const CPUS: usize> Frames<P, CPUS> {
    /// Has `hook` called once when fewer than `low` frames are free, and once more when `high` are
    /// free again. A `high` below `low` counts as `low`. This replaces any earlier watermarks.
    ///
    /// Frames in CPUs' buckets, at most 256 for each, do not count as free here. So
    /// [`Low`](Watermark::Low) may come early but never late. If too few frames are free already,
    /// it comes during this call.
    ///
    /// The hook runs in the call that crossed the mark, which may be an interrupt handler's or a
    /// growing heap's, with no lock held. It may allocate and free. Calls on two CPUs may overtake
    /// each other. A panic in it aborts.
    pub fn set_watermarks(&self, low: u64, high: u64, hook: fn(Watermark)) {
        let mut books = self.inner().lock();
        books.watermarks = Some(Watermarks {
            low,
            high: high.max(low),
            last: Watermark::High,
            hook,
        });
        self.inner().account(books, 0);
    }

    /// Has `hook` called with a request that is about to fail, which is then tried once more. This
    /// is the place for [`HeapOn::reclaim`](crate::HeapOn::reclaim). Hooks run in the order given,
    /// until the request is served. A ninth is not kept, and gets the error back.
    ///
    /// A hook runs in the request's context, with no lock held. It may allocate, free and add
    /// frames; a request that it makes does not run it again. Nor does a heap's request for pages,
    /// as a heap has [hooks of its own](crate::HeapOn::on_low_memory). A panic in it aborts.
    pub fn on_shortage(&self, hook: fn(Request)) -> Option<TooManyHooks> {
        let mut books = self.inner().lock();
        match books.relief.hooks.iter_mut().find(|it| it.is_none()) {
            Some(place) => *place = Some(hook),
            None => return Some(TooManyHooks),
        }
        None
    }

    /// Has `heap`, whose source this is, give pages back before a request fails. Returns `false`,
    /// and changes nothing, if a heap does already.
    #[doc(hidden)]
    pub fn lend_to<S: Source, const N: usize>(&self, heap: &'static HeapOn<P, S, N>) -> bool {
        // SAFETY: the reference is for ever.
        unsafe { self.set_borrower(heap) }
    }

    /// [`lend_to`](Self::lend_to), for any lifetime.
    ///
    /// # Safety
    ///
    /// The heap stays where it is for as long as this allocator serves requests.
    pub(crate) unsafe fn set_borrower(&self, heap: &(dyn Borrower + 'static)) -> bool {
        let mut books = self.inner().lock();
        let is_first = books.relief.heap.is_none();
        if is_first {
            // SAFETY: the caller promises that the heap outlasts every use of the reference.
            books.relief.heap = Some(unsafe { &*core::ptr::from_ref(heap) });
        }
        is_first
    }

    /// The frames that are managed and the ones that are free, and the least that has been available and
    /// the most that has been refused, all in bytes. `in_heap` bytes are free in the heap.
    pub(crate) fn figures(&self, in_heap: usize) -> [usize; 4] {
        let (frames, books) = (self.inner(), self.inner().lock());
        let (records, free) = (&frames.slow.records, frames.bytes(books.free()));
        let least = records.least_available().min(free.saturating_add(in_heap));
        if books.total > 0 {
            records.set_least_available(least);
        }
        [
            frames.bytes(books.total),
            free,
            least,
            records.largest_refused.get(),
        ]
    }
}
