//! The one frame allocator, whose options C gives at run time, and how its refusals reach C.

use core::cell::UnsafeCell;
use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::slice;
use core::sync::atomic::{AtomicBool, Ordering};

use umalloc::Inconsistency;
use umalloc::frames::{FrameConfig, FrameError, Frames};

use crate::frames::{UMALLOC_NO_FIT, UMALLOC_OUT_OF_FRAMES, umalloc_watermark_hook};
use crate::hook::hooks;
use crate::machine::{Machine, complain};

/// CPUs with buckets, as for the heap.
pub(crate) const CPUS: usize = 64;

hooks! {
    /// Hears of the watermarks.
    WATERMARK: umalloc_watermark_hook;
}

/// A direct map has been set. Relaxed: it guards no data.
pub(crate) static IS_MAPPED: AtomicBool = AtomicBool::new(false);

/// The allocator, and its options.
pub(crate) struct Physical {
    /// The allocator.
    pub(crate) frames: Frames<Machine, CPUS>,
    /// Its options.
    pub(crate) config: FrameConfig,
}

/// A place that is filled once. It is all zeroes, so that it takes no room in a kernel's file.
///
/// # Invariants
///
/// Only the caller that set `is_claimed` writes `value`, and then it sets `is_ready`.
struct Once {
    /// Relaxed: it only picks one caller.
    is_claimed: AtomicBool,
    /// Release and Acquire: whoever sees it set sees the value.
    is_ready: AtomicBool,
    /// The value.
    value: UnsafeCell<MaybeUninit<Physical>>,
}

// SAFETY: by the invariant the value is shared only once it is written, and it is `Sync`.
unsafe impl Sync for Once {}

/// The allocator's place.
static PHYSICAL: Once = Once {
    is_claimed: AtomicBool::new(false),
    is_ready: AtomicBool::new(false),
    value: UnsafeCell::new(MaybeUninit::uninit()),
};

/// Why a call on frames did nothing.
#[derive(Clone, Copy)]
pub(crate) enum Failure {
    /// The allocator refused.
    Frames(FrameError),
    /// Its check failed.
    Inconsistent(Inconsistency),
    /// An argument is bad, or the call is out of turn.
    Invalid(&'static str),
}

impl From<FrameError> for Failure {
    fn from(error: FrameError) -> Self {
        Self::Frames(error)
    }
}

/// Makes the allocator, unless there is one.
pub(crate) fn init(config: FrameConfig) -> Result<(), Failure> {
    if PHYSICAL.is_claimed.swap(true, Ordering::Relaxed) {
        return Err(Failure::Invalid(
            "the frame allocator has been started already",
        ));
    }
    let place = PHYSICAL.value.get().cast::<Physical>();
    // SAFETY: we have the claim, and nobody reads the value until it is ready. This writes both fields.
    unsafe {
        Frames::<Machine, CPUS>::new_in(&mut *(&raw mut (*place).frames).cast(), config);
        (&raw mut (*place).config).write(config);
    }
    PHYSICAL.is_ready.store(true, Ordering::Release);
    Ok(())
}

/// The allocator.
#[inline(always)]
pub(crate) fn get() -> Result<&'static Physical, Failure> {
    if !PHYSICAL.is_ready.load(Ordering::Acquire) {
        return Err(Failure::Invalid("umalloc_frames_init has not been called"));
    }
    // SAFETY: by the invariant it has been written, and is not written again.
    Ok(unsafe { (*PHYSICAL.value.get()).assume_init_ref() })
}

/// Runs `work` on the allocator, and gives the status of `call`.
#[inline(always)]
pub(crate) fn with_frames(
    call: &str,
    work: impl FnOnce(&'static Frames<Machine, CPUS>) -> Result<(), Failure>,
) -> c_int {
    status(call, get().and_then(|it| work(&it.frames)))
}

/// 0 for success, or the code of a shortage. Otherwise says why `call` failed, and gives -1.
#[inline(always)]
pub(crate) fn status(call: &str, result: Result<(), Failure>) -> c_int {
    result.map_or_else(|failure| explain(call, &failure), |()| 0)
}

/// [`status`], for a failure.
#[cold]
#[inline(never)]
fn explain(call: &str, failure: &Failure) -> c_int {
    let reason: &dyn core::fmt::Display = match failure {
        Failure::Frames(FrameError::OutOfFrames) => return UMALLOC_OUT_OF_FRAMES,
        Failure::Frames(FrameError::NoFit) => return UMALLOC_NO_FIT,
        Failure::Frames(error) => error,
        Failure::Inconsistent(inconsistency) => inconsistency,
        Failure::Invalid(reason) => reason,
    };
    complain(format_args!("umalloc: {call}: {reason}"));
    -1
}

/// `pointer`, unless it is null.
pub(crate) fn place<T>(pointer: *mut T) -> Result<NonNull<T>, Failure> {
    NonNull::new(pointer).ok_or(Failure::Invalid("a pointer is NULL"))
}

/// The C array of `count` values at `first`, which may be null if there are none.
///
/// # Safety
///
/// Unless it is null, `first` points to that many values, which stay as they are for `'a`.
pub(crate) unsafe fn array<'a, T>(first: *const T, count: usize) -> Result<&'a [T], Failure> {
    if count == 0 {
        return Ok(&[]);
    }
    // SAFETY: `place` refuses null, and the caller promises that any other pointer has that many values.
    Ok(unsafe { slice::from_raw_parts(place(first.cast_mut())?.as_ptr(), count) })
}
