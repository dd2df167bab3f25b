//! The kernel's page allocator, as the heap's source.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU32, Ordering};

use umalloc::capi::Refusal;
use umalloc::source::{NoSource, Pages, Policy, Source};

use crate::HEAP;
use crate::hook::{Claim, hooks};
use crate::physical::{self, Failure};
use crate::setup::{
    UMALLOC_SOURCE_CONTIGUOUS, UMALLOC_SOURCE_NEVER_USES_HEAP, umalloc_acquire_hook,
    umalloc_release_hook,
};

hooks! {
    /// Gives the source. It is set once, after all that the source needs.
    CHOSEN: Option<fn() -> Option<&'static dyn Source>>;
    /// Lends a chunk.
    ACQUIRE: umalloc_acquire_hook;
    /// Takes one back.
    RELEASE: umalloc_release_hook;
}

/// Held by whoever sets the source.
static CLAIM: Claim = Claim::new();

/// What the kernel says of its source. Relaxed: it is set before `CHOSEN`, and read after it.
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
    if !CLAIM.take() {
        return Err(Refusal::Invalid("the heap already has a source"));
    }
    FLAGS.store(flags, Ordering::Relaxed);
    RELEASE.set(release);
    ACQUIRE.set(acquire);
    CHOSEN.set(Some(|| Some(&Hooked)));
    Ok(())
}

/// Makes the frame allocator the source, unless there is one or `prepare` fails.
#[inline(always)]
pub(crate) fn set_frames(prepare: impl FnOnce() -> Result<(), Failure>) -> Result<(), Failure> {
    if !CLAIM.take() {
        return Err(Failure::Invalid("the heap already has a source"));
    }
    let physical = (prepare().and_then(|()| physical::get())).inspect_err(|_| CLAIM.give_up())?;
    physical.frames.lend_to(&HEAP);
    CHOSEN.set(Some(|| Some(&physical::get().ok()?.frames)));
    Ok(())
}

/// The heap's source, which stands for whichever the kernel sets.
pub(crate) struct Chunks;

impl Chunks {
    /// That source, if there is one yet.
    fn chosen() -> Option<&'static dyn Source> {
        CHOSEN.get()?()
    }
}

// SAFETY: every method goes to the one source that is ever set, which makes the same promises.
unsafe impl Source for Chunks {
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
        Self::chosen()?.acquire(layout)
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>, layout: Layout) {
        if let Some(source) = Self::chosen() {
            // SAFETY: the caller returns a chunk as `acquire` lent it, which was that source lending it.
            unsafe { source.release(chunk, layout) }
        }
    }

    #[inline(never)]
    fn policy(&self) -> Policy {
        Self::chosen().map_or(NoSource::default().policy(), Source::policy)
    }

    #[inline(never)]
    fn pages(&self) -> Option<&dyn Pages> {
        Self::chosen()?.pages()
    }
}

/// The chunks of the kernel's two hooks.
struct Hooked;

// SAFETY: `set` requires the hooks to do what the header asks, and the flags to be true.
unsafe impl Source for Hooked {
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
        // SAFETY: the header requires the hook to take any size, in any context.
        let start = NonNull::new(unsafe { ACQUIRE.get()?(layout.size()) })?;
        Some(NonNull::slice_from_raw_parts(start.cast(), layout.size()))
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>, _: Layout) {
        if let Some(release) = RELEASE.get() {
            // SAFETY: the caller promises that the chunk is from `acquire`, and no longer in use.
            unsafe { release(chunk.as_ptr().cast(), chunk.len()) }
        }
    }

    fn policy(&self) -> Policy {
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
