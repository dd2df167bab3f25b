//! The hooks: watermarks, and the last resort before a request fails.

use super::state::{Allocator, Books};
use super::{FrameError, Frames, Request};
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

/// Whether a request that is about to fail runs the shortage hook.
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
        self.slow.spare.set(spare.try_into().unwrap_or(usize::MAX));
        Due(books.watermarks.as_mut().and_then(|marks| {
            marks.last = match marks.last {
                Watermark::High if spare < marks.low => Watermark::Low,
                Watermark::Low if spare >= marks.high => Watermark::High,
                _ => return None,
            };
            Some((marks.hook, marks.last))
        }))
    }

    /// Retries a `request` whose first `attempt` has failed. It tries once with the frames in all
    /// CPUs' buckets made findable, and once more after the shortage hook.
    pub(super) fn persist<T>(
        &self,
        request: Request,
        last_resort: LastResort,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        self.reveal_cached();
        if let Some(result) = attempt() {
            return Some(result);
        }
        let hook = self.lock().shortage_hook?;
        let calls = &self.slow.shortage_calls;
        if last_resort == LastResort::None || !calls.run::<P>(&mut || hook(request)) {
            return None;
        }
        self.reveal_cached();
        attempt()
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
    /// is the place for [`HeapOn::reclaim`](crate::HeapOn::reclaim). It replaces any earlier hook.
    ///
    /// The hook runs in the request's context, with no lock held. It may allocate, free and add
    /// frames; a request that it makes does not run it again. Nor does a heap's request for a chunk,
    /// as a heap has [hooks of its own](crate::HeapOn::on_low_memory). A panic in it aborts.
    pub fn on_shortage(&self, hook: fn(Request)) {
        self.inner().lock().shortage_hook = Some(hook);
    }
}
