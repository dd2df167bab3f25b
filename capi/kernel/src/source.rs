//! The kernel's page allocator, as the heap's source.

use core::alloc::Layout;
use core::hint::black_box;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use umalloc::capi::Refusal;
use umalloc::source::{NoSource, Policy, Source};

use crate::hook::hooks;
use crate::physical::{self, Failure};
use crate::setup::{
    UMALLOC_SOURCE_CONTIGUOUS, UMALLOC_SOURCE_NEVER_USES_HEAP, umalloc_acquire_hook,
    umalloc_release_hook,
};

hooks! {
    /// Lends a chunk. It is set once, after `RELEASE` and `FLAGS`.
    ACQUIRE: umalloc_acquire_hook;
    /// Takes one back.
    RELEASE: umalloc_release_hook;
    /// Gives the frame allocator, if that is the source. It is a function, so that a kernel that does
    /// not set it links none of that.
    FRAMES: Option<fn() -> Option<&'static dyn Source>>;
}

/// What the kernel says of its source. Relaxed: it is set before `ACQUIRE`, and read after it.
static FLAGS: AtomicU32 = AtomicU32::new(0);

/// Makes these hooks the source, unless there is one.
///
/// # Safety
///
/// The hooks do what the header asks of them, and `flags` are true of them.
pub(crate) unsafe fn set(
    acquire: umalloc_acquire_hook,
    release: umalloc_release_hook,
    flags: u32,
) -> Result<(), Refusal> {
    let unsupported = flags & !(UMALLOC_SOURCE_NEVER_USES_HEAP | UMALLOC_SOURCE_CONTIGUOUS);
    if unsupported != 0 {
        return Err(Refusal::Flags(unsupported));
    }
    if acquire.is_none() || (release.is_none() && flags & UMALLOC_SOURCE_CONTIGUOUS == 0) {
        return Err(Refusal::Invalid("a hook is NULL"));
    }
    if !claim() {
        return Err(Refusal::Invalid("the heap already has a source"));
    }
    FLAGS.store(flags, Ordering::Relaxed);
    RELEASE.set(release);
    ACQUIRE.set(acquire);
    Ok(())
}

/// Whether the caller is the first to set a source.
fn claim() -> bool {
    /// Relaxed: it only picks one caller.
    static TAKEN: AtomicBool = AtomicBool::new(false);
    !TAKEN.swap(true, Ordering::Relaxed)
}

/// Makes the frame allocator the source, unless there is one.
pub(crate) fn set_frames() -> Result<(), Failure> {
    if !claim() {
        return Err(Failure::Invalid("the heap already has a source"));
    }
    // Hidden from the optimiser, which would see that the hook has only this value, and put direct
    // calls of the frame allocator in every kernel's heap.
    FRAMES.set(black_box(Some(|| Some(&physical::get().ok()?.frames))));
    Ok(())
}

/// The frame allocator, if it is the source.
fn frames() -> Option<&'static dyn Source> {
    FRAMES.get()?()
}

/// The chunks of the two hooks, or of the frame allocator.
pub(crate) struct Chunks;

// SAFETY: whoever set the hooks vouches for their chunks and for the flags.
unsafe impl Source for Chunks {
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
        if let Some(frames) = frames() {
            return frames.acquire(layout);
        }
        // SAFETY: see above.
        let start = NonNull::new(unsafe { ACQUIRE.get()?(layout.size()) })?;
        Some(NonNull::slice_from_raw_parts(start.cast(), layout.size()))
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>, layout: Layout) {
        if let Some(frames) = frames() {
            // SAFETY: the chunk came from this source, and is no longer in use.
            unsafe { frames.release(chunk, layout) }
        } else if let Some(release) = RELEASE.get() {
            // SAFETY: the chunk came from this hook's partner, and is no longer in use.
            unsafe { release(chunk.as_ptr().cast(), chunk.len()) }
        }
    }

    fn policy(&self) -> Policy {
        if let Some(frames) = frames() {
            return frames.policy();
        }
        if ACQUIRE.get().is_none() {
            return NoSource::default().policy();
        }
        let (mut policy, flags) = (Policy::new(), FLAGS.load(Ordering::Relaxed));
        if flags & UMALLOC_SOURCE_NEVER_USES_HEAP != 0 {
            policy = policy.never_uses_heap();
        }
        if flags & UMALLOC_SOURCE_CONTIGUOUS != 0 {
            policy = policy.contiguous();
        }
        policy
    }
}
