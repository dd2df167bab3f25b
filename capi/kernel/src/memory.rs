//! A heap on frames, as `umalloc::Memory` is. The header is generated from this file, so its comments
//! are for C programmers.

#![allow(non_camel_case_types, reason = "they are C's names")]

use core::ffi::c_int;
use core::ops::Range;
use core::sync::atomic::Ordering;

use umalloc::MemoryStats;
use umalloc::frames::{FrameConfig, FrameError};

use crate::frames::umalloc_range;
use crate::hook::{Claim, hooks};
use crate::physical::{self, AllFrames, Failure, IS_MAPPED, array};
use crate::{HEAP, source};

/// How much memory there is, in bytes. While other CPUs are at work the figures are from slightly
/// different moments. One that does not fit is `SIZE_MAX`.
#[repr(C)]
pub struct umalloc_memory_stats {
    /// All that is managed.
    pub total: usize,
    /// What is free, in the frames and in the heap. Items in the heap's caches count as used.
    pub available: usize,
    /// What the heap uses: blocks and items, live or cached, and its own records.
    pub heap_used: usize,
    /// The least that has been available, to within what the caches hold.
    pub least_available: usize,
    /// The largest request that has been refused for lack of memory, or 0.
    pub largest_refused: usize,
}

/// Frees what it can, as a request for `size` bytes aligned to `align` is about to fail. It runs in that
/// request, with no lock held, and on frames again while it frees memory. It may allocate and free.
pub type umalloc_low_memory_hook = Option<unsafe extern "C" fn(size: usize, align: usize)>;

/// Takes over, for ever, the whole frames that lie in a `usable` range and in no `reserved` one. The heap
/// and the frames share them, and pages move to whichever needs them. Ranges may be in any order,
/// unaligned, empty or overlapping. Later ones go to `umalloc_frames_add`, with NULL for `tables`.
///
/// Each frame stays mapped at its address plus `offset`, and nothing else uses it. So reserve the
/// kernel's image, and these two arrays if they lie in a usable range.
///
/// Returns 0. It says why and returns -1 if the heap has a source or the frames a direct map, as after a
/// first success, or if `offset` is not a multiple of the frame size, a range is reversed, or the map has
/// no frame to spare. Nothing has then changed, and it may be called again.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_memory_init(
    offset: usize,
    usable: *const umalloc_range,
    usable_count: usize,
    reserved: *const umalloc_range,
    reserved_count: usize,
) -> c_int {
    // SAFETY: the caller passes arrays of these lengths, and gives up frames that are mapped at `offset`.
    // `source::set_frames` lets one call in at a time.
    let fill = |frames: &AllFrames| unsafe {
        let usable = visitor(array(usable, usable_count)?);
        let reserved = visitor(array(reserved, reserved_count)?);
        (frames.init(offset, &usable, &reserved)).map_err(|error| match error {
            FrameError::AlreadyInitialized => FrameError::DirectMapSet,
            error => error,
        })?;
        IS_MAPPED.store(true, Ordering::Relaxed);
        Ok(())
    };
    let result = source::set_frames(|| match physical::get() {
        Ok(started) => fill(&started.frames),
        // SAFETY: `fill` keeps no reference, and a failed `Frames::init` changes nothing.
        Err(_) => unsafe { physical::init(FrameConfig::new(), fill) },
    });
    physical::status("umalloc_memory_init", result)
}

/// `ranges`, as the frame allocator reads a map.
fn visitor(ranges: &[umalloc_range]) -> impl Fn(&mut dyn FnMut(Range<u64>)) {
    move |visit| ranges.iter().for_each(|it| visit(it.start..it.end))
}

/// The figures of a heap on frames. It takes one lock and walks nothing. Before the frame allocator is
/// started, all are 0.
#[unsafe(no_mangle)]
extern "C" fn umalloc_memory_get_stats() -> umalloc_memory_stats {
    let stats = physical::get().map(|it| MemoryStats::of(&HEAP, &it.frames));
    let stats = stats.unwrap_or_default();
    umalloc_memory_stats {
        total: stats.total,
        available: stats.available,
        heap_used: stats.heap_used,
        least_available: stats.least_available,
        largest_refused: stats.largest_refused,
    }
}

/// Has `hook` called before a request to the heap or a zone fails for lack of memory, unless it has
/// `M_NORECLAIM`. If the heap is on frames, the hook hears of requests for those too. Returns 0. With a
/// NULL hook, or a second time, it says so and returns -1.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_set_low_memory_hook(hook: umalloc_low_memory_hook) -> c_int {
    static CLAIM: Claim = Claim::new();
    hooks! {
        LOW_MEMORY: umalloc_low_memory_hook;
    }

    let result = if hook.is_none() {
        Err(Failure::Invalid("a hook is NULL"))
    } else if !CLAIM.take() {
        Err(Failure::Invalid("there is a low-memory hook already"))
    } else {
        LOW_MEMORY.set(hook);
        let added = HEAP.on_low_memory(|need| {
            if let Some(hook) = LOW_MEMORY.get() {
                // SAFETY: whoever set the hook vouches for it.
                unsafe { hook(need.size(), need.align()) };
            }
        });
        added.map_err(|error| FrameError::from(error).into())
    };
    physical::status("umalloc_set_low_memory_hook", result)
}
