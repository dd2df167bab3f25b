//! The one frame allocator, whose options C gives at run time, and how its refusals reach C.

use core::cell::UnsafeCell;
use core::ffi::c_int;
use core::ptr::NonNull;
use core::slice;
use core::sync::atomic::{AtomicBool, Ordering};

use umalloc::Inconsistency;
use umalloc::frames::{FrameConfig, FrameError, Frames};

use crate::frames::{UMALLOC_NO_FIT, UMALLOC_OUT_OF_FRAMES, umalloc_watermark_hook};
use crate::hook::{Claim, hooks};
use crate::machine::{Machine, complain};

/// CPUs with buckets, as for the heap.
pub(crate) const CPUS: usize = 64;

/// The frame allocator.
pub(crate) type AllFrames = Frames<Machine, CPUS>;

hooks! {
    /// Hears of the watermarks.
    WATERMARK: umalloc_watermark_hook;
}

/// A direct map has been set. Relaxed: it guards no data.
pub(crate) static IS_MAPPED: AtomicBool = AtomicBool::new(false);

/// The allocator, and its options.
pub(crate) struct Physical {
    /// The allocator.
    pub(crate) frames: AllFrames,
    /// Its options.
    pub(crate) config: FrameConfig,
}

/// The allocator, behind the flags that start it once.
///
/// # Invariants
///
/// Until `is_ready` is set, only the holder of `claim` uses `value`. It lets go only of an allocator with
/// no frames and no direct map. From then on `value` is shared.
struct Once {
    /// Held by whoever starts the allocator.
    claim: Claim,
    /// Release and Acquire: whoever sees it set sees the value.
    is_ready: AtomicBool,
    /// The value. It is built here, since it is larger than a small stack.
    value: UnsafeCell<Physical>,
}

// SAFETY: by the invariant the value is shared only once it is no longer written, and it is `Sync`.
unsafe impl Sync for Once {}

/// The allocator's place.
static PHYSICAL: Once = Once {
    claim: Claim::new(),
    is_ready: AtomicBool::new(false),
    value: UnsafeCell::new(Physical {
        frames: Frames::new(FrameConfig::new()),
        config: FrameConfig::new(),
    }),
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

/// Starts the allocator with `config`, unless it has been started or `fill` fails.
///
/// # Safety
///
/// `fill` keeps no reference. If it fails, it leaves no frames and no direct map.
#[inline(always)]
pub(crate) unsafe fn init(
    config: FrameConfig,
    fill: impl FnOnce(&AllFrames) -> Result<(), Failure>,
) -> Result<(), Failure> {
    if !PHYSICAL.claim.take() {
        return Err(Failure::Invalid(
            "the frame allocator has been started already",
        ));
    }
    // SAFETY: by the invariant the claim makes the value ours, and it has no frames and no direct map.
    let physical = unsafe {
        let physical = &mut *PHYSICAL.value.get();
        physical.frames.set_config(config);
        physical
    };
    physical.config = config;
    // INVARIANT: the caller promises that a failure leaves the allocator empty.
    fill(&physical.frames).inspect_err(|_| PHYSICAL.claim.give_up())?;
    PHYSICAL.is_ready.store(true, Ordering::Release);
    Ok(())
}

/// The allocator.
#[inline(always)]
pub(crate) fn get() -> Result<&'static Physical, Failure> {
    if !PHYSICAL.is_ready.load(Ordering::Acquire) {
        return Err(Failure::Invalid(
            "call umalloc_memory_init or umalloc_frames_init first",
        ));
    }
    // SAFETY: by the invariant it is shared from now on.
    Ok(unsafe { &*PHYSICAL.value.get() })
}

/// Runs `work` on the allocator, and gives the status of `call`.
#[inline(always)]
pub(crate) fn with_frames(
    call: &str,
    work: impl FnOnce(&'static AllFrames) -> Result<(), Failure>,
) -> c_int {
    status(call, get().and_then(|it| work(&it.frames)))
}

/// [`with_frames`], for a request that gives an `address`.
///
/// # Safety
///
/// That is null or writable.
#[inline(always)] // One frame fewer under a shortage.
pub(crate) unsafe fn write_address(
    call: &str,
    address: *mut u64,
    alloc: impl FnOnce(&AllFrames) -> Result<u64, Failure>,
) -> c_int {
    with_frames(call, |frames| {
        let address = place(address)?;
        // SAFETY: the caller promises that it is writable, since it is not null.
        unsafe { address.write(alloc(frames)?) };
        Ok(())
    })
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
