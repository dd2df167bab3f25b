//! Page frames. The header is generated from this file, so its comments are for C programmers.

#![allow(non_camel_case_types, reason = "they are C's names")]

use core::ffi::{c_int, c_void};
use core::mem::MaybeUninit;
use core::ptr::null_mut;
use core::slice;
use core::sync::atomic::Ordering;

use umalloc::frames::{FrameConfig, FrameError, FrameSize, Request, Watermark};

use crate::physical::{self, AllFrames, CPUS, Failure, IS_MAPPED, WATERMARK};
use crate::physical::{array, place, with_frames, write_address};
use crate::source;

/// Give each frame a reference count, for 4 more bytes of tables.
pub const UMALLOC_FRAMES_COUNTED: u32 = 0x0001;

/// Fewer frames are free than were asked for. Nothing is printed.
pub const UMALLOC_OUT_OF_FRAMES: c_int = -2;
/// Enough frames are free, but none of their runs meets the request. Nothing is printed.
pub const UMALLOC_NO_FIT: c_int = -3;

/// Physical addresses from `start` up to, but not including, `end`.
#[repr(C)]
pub struct umalloc_range {
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
}

/// What a run of frames must be like. Each constraint that is 0 does not apply.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct umalloc_run {
    /// Its length, in frames.
    pub count: u64,
    /// Its address is a multiple of these bytes, a power of two.
    pub align: u64,
    /// All of it lies below this address.
    pub below: u64,
    /// It crosses no multiple of these bytes, a power of two.
    pub boundary: u64,
}

impl umalloc_run {
    /// The same, as the allocator takes it.
    #[inline]
    fn request(self) -> Request {
        let mut request = Request::frames(self.count);
        if self.align != 0 {
            request = request.align(self.align);
        }
        if self.below != 0 {
            request = request.below(self.below);
        }
        if self.boundary != 0 {
            request = request.boundary(self.boundary);
        }
        request
    }
}

/// Where the frames are. The figures are exact while nobody is using the allocator.
#[repr(C)]
#[derive(Default)]
pub struct umalloc_frame_totals {
    /// All managed frames.
    pub total: u64,
    /// Those that are handed out.
    pub used: u64,
    /// The rest.
    pub free: u64,
}

/// Hears that the free frames have fallen below the low watermark (1), or have then risen to the
/// high one (0). It runs in the call that crossed the mark, with no lock held, and may allocate.
pub type umalloc_watermark_hook = Option<unsafe extern "C" fn(is_low: c_int)>;

/// Starts the frame allocator, once, with frames of 4,096, 16,384 or 65,536 bytes and any
/// `UMALLOC_FRAMES_*` flags. It needs no heap. `umalloc_memory_init` needs this first only for other
/// frames than those of 4,096 bytes with no flags.
///
/// This and each function on frames that returns `int` gives 0, or `UMALLOC_OUT_OF_FRAMES` or
/// `UMALLOC_NO_FIT` if it is a request, or else says why it refuses and gives -1.
#[unsafe(no_mangle)]
extern "C" fn umalloc_frames_init(frame_size: usize, flags: u32) -> c_int {
    let mut sizes = [FrameSize::Kib4, FrameSize::Kib16, FrameSize::Kib64].into_iter();
    let size = sizes.find(|size| size.bytes() == frame_size as u64);
    // SAFETY: the closure does nothing.
    let init = |config| unsafe { physical::init(config, |_| Ok(())) };
    let result = match (size.map(|size| FrameConfig::new().frame_size(size)), flags) {
        (None, _) => Err(Failure::Invalid("a frame has 4, 16 or 64 KiB")),
        (Some(config), 0) => init(config),
        (Some(config), UMALLOC_FRAMES_COUNTED) => init(config.counted()),
        _ => Err(Failure::Invalid("unsupported flags")),
    };
    physical::status("umalloc_frames_init", result)
}

/// Bytes of tables that are enough for the next `umalloc_frames_add`, of `bytes` of usable memory in
/// a map of `ranges` entries, usable and reserved together. Before `umalloc_frames_init` it says so,
/// and gives 0.
#[unsafe(no_mangle)]
extern "C" fn umalloc_frames_table_size(bytes: u64, ranges: usize) -> usize {
    let size = physical::get().map(|it| {
        let cpus = if it.frames.totals().total == 0 {
            CPUS
        } else {
            0
        };
        it.config.table_size(bytes, ranges, cpus)
    });
    physical::status("umalloc_frames_table_size", size.map(drop));
    size.unwrap_or(0)
}

/// Says, once, that each frame below the address `limit` stays mapped at its address plus `offset`.
/// `UINT64_MAX` is no limit.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_frames_set_direct_map(offset: usize, limit: u64) -> c_int {
    with_frames("umalloc_frames_set_direct_map", |frames| {
        // SAFETY: the header requires those frames to stay mapped at that offset.
        unsafe { frames.set_direct_map(offset, limit) }?;
        IS_MAPPED.store(true, Ordering::Relaxed);
        Ok(())
    })
}

/// Adds, for ever, the whole frames that lie in a `usable` range and in no `reserved` one. Ranges may
/// be in any order, unaligned, empty or overlapping. More may be added at any time.
///
/// The `size` bytes at `tables` become the allocator's, and no frame is touched. If `tables` is NULL,
/// they are taken from the highest of the new frames that the direct map covers.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_frames_add(
    usable: *const umalloc_range,
    usable_count: usize,
    reserved: *const umalloc_range,
    reserved_count: usize,
    tables: *mut c_void,
    size: usize,
) -> c_int {
    // SAFETY: the caller passes arrays of these lengths, and gives up the frames and the tables.
    with_frames("umalloc_frames_add", |frames| unsafe {
        let lists = [
            array(usable, usable_count)?,
            array(reserved, reserved_count)?,
        ];
        let [usable, reserved] = lists.map(|list| list.iter().map(|it| it.start..it.end));
        if tables.is_null() {
            frames.add_mapped(usable, reserved)?;
        } else {
            let tables = tables.cast::<MaybeUninit<u8>>();
            frames.add(usable, reserved, slice::from_raw_parts_mut(tables, size))?;
        }
        Ok(())
    })
}

/// Makes the frames of the direct map the heap's source, in place of `umalloc_set_source`. A request
/// for frames that is about to fail then has the heap give back all that it can.
#[unsafe(no_mangle)]
extern "C" fn umalloc_frames_supply_heap() -> c_int {
    with_frames("umalloc_frames_supply_heap", |_| {
        if !IS_MAPPED.load(Ordering::Relaxed) {
            return Err(FrameError::NoDirectMap.into());
        }
        source::set_frames(|| Ok(()))
    })
}

/// Allocates one frame, through this CPU's bucket, and writes its address to `address`.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_frame_alloc(address: *mut u64) -> c_int {
    let alloc = |frames: &AllFrames| Ok(frames.alloc()?.into_raw());
    // SAFETY: the caller passes a place for an address.
    unsafe { write_address("umalloc_frame_alloc", address, alloc) }
}

/// `umalloc_frame_alloc`, for a frame that is filled with zeroes, as a page table needs. It takes only
/// frames of the direct map.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_frame_alloc_zeroed(address: *mut u64) -> c_int {
    let alloc = |frames: &AllFrames| Ok(frames.alloc_zeroed()?.into_raw());
    // SAFETY: the caller passes a place for an address.
    unsafe { write_address("umalloc_frame_alloc_zeroed", address, alloc) }
}

/// Where the byte at the physical `address` is mapped, or NULL if the direct map does not cover it.
#[unsafe(no_mangle)]
extern "C" fn umalloc_frame_pointer(address: u64) -> *mut c_void {
    let pointer = physical::get().map(|it| it.frames.pointer(address));
    (pointer.ok().flatten()).map_or(null_mut(), |pointer| pointer.as_ptr().cast())
}

/// The physical address of `pointer`, or `UINT64_MAX` if it is in none of the mapped frames. For a heap
/// on these frames, that works for any of its blocks.
#[unsafe(no_mangle)]
extern "C" fn umalloc_frame_address(pointer: *const c_void) -> u64 {
    let address = physical::get().map(|it| it.frames.address_of(pointer));
    address.ok().flatten().unwrap_or(u64::MAX)
}

/// Allocates frames in a row, as `run` describes them, and writes the first's address to `address`.
/// One frame with no constraint comes through this CPU's bucket.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_frames_alloc_run(run: umalloc_run, address: *mut u64) -> c_int {
    let alloc = |frames: &AllFrames| Ok(frames.alloc_run(run.request())?.into_raw());
    // SAFETY: the caller passes a place for an address.
    unsafe { write_address("umalloc_frames_alloc_run", address, alloc) }
}

/// `umalloc_frames_alloc_run`, for frames that will stay in use for long, as page tables do. They are
/// kept together and away from the rest, so that huge pages come back when a page cache is dropped.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_frames_alloc_lasting(run: umalloc_run, address: *mut u64) -> c_int {
    let alloc = |frames: &AllFrames| Ok(frames.alloc_run(run.request().lasting())?.into_raw());
    // SAFETY: the caller passes a place for an address.
    unsafe { write_address("umalloc_frames_alloc_lasting", address, alloc) }
}

/// Allocates the `count` frames at `address`, or names the first that is not free.
#[unsafe(no_mangle)]
extern "C" fn umalloc_frames_alloc_at(address: u64, count: u64) -> c_int {
    with_frames("umalloc_frames_alloc_at", |frames| {
        _ = (frames.alloc_run(Request::frames(count).at(address))?).into_raw();
        Ok(())
    })
}

/// Allocates `count` single frames, or else none, and writes their addresses to `addresses`.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_frames_alloc_many(addresses: *mut u64, count: usize) -> c_int {
    with_frames("umalloc_frames_alloc_many", |frames| {
        if count == 0 {
            return Ok(());
        }
        let first = place(addresses)?;
        // SAFETY: the caller passes that many places, which are initialised before they are lent.
        let addresses = unsafe {
            first.write_bytes(0, count);
            slice::from_raw_parts_mut(first.as_ptr(), count)
        };
        Ok(frames.alloc_many(addresses)?)
    })
}

/// Frees the `count` frames at `address`: a run, any part of one, or several that touch. A single
/// frame with several owners loses one. If a frame is free already or was never added, it says which,
/// and frees none.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_frames_free(address: u64, count: u64) -> c_int {
    with_frames("umalloc_frames_free", |frames| {
        // SAFETY: the caller gives the frames up.
        Ok(unsafe { frames.free(address, count) }?)
    })
}

/// Gives the caller's frame at `address` one more owner, so that it takes one more free to free it.
/// It needs `UMALLOC_FRAMES_COUNTED`.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_frame_add_owner(address: u64) -> c_int {
    with_frames("umalloc_frame_add_owner", |frames| {
        // SAFETY: the caller is an owner.
        Ok(unsafe { frames.add_owner(address) }?)
    })
}

/// How many owners the frame at `address` has. If it is not in use or not counted, it says so and
/// gives 0.
#[unsafe(no_mangle)]
extern "C" fn umalloc_frame_owners(address: u64) -> u32 {
    let owners = physical::get().and_then(|it| Ok(it.frames.owners(address)?));
    physical::status("umalloc_frame_owners", owners.map(drop));
    owners.unwrap_or(0)
}

/// Has `hook` called once when fewer than `low` frames are free, and once more when `high` are free
/// again. Frames in CPUs' buckets, at most 256 for each, do not count as free. NULL ends the calls.
#[unsafe(no_mangle)]
unsafe extern "C" fn umalloc_frames_set_watermarks(
    low: u64,
    high: u64,
    hook: umalloc_watermark_hook,
) -> c_int {
    with_frames("umalloc_frames_set_watermarks", |frames| {
        WATERMARK.set(hook);
        frames.set_watermarks(low, high, |mark| {
            if let Some(hook) = WATERMARK.get() {
                // SAFETY: whoever set the hook vouches for it.
                unsafe { hook((mark == Watermark::Low).into()) };
            }
        });
        Ok(())
    })
}

/// How many frames there are, in use and free. Before `umalloc_frames_init`, all are 0.
#[unsafe(no_mangle)]
extern "C" fn umalloc_frames_get_totals() -> umalloc_frame_totals {
    let totals = physical::get().map(|it| it.frames.totals());
    totals.map_or_else(
        |_| umalloc_frame_totals::default(),
        |it| umalloc_frame_totals {
            total: it.total,
            used: it.used,
            free: it.free,
        },
    )
}

/// Checks the frame allocator's tables, while nobody is using it.
#[unsafe(no_mangle)]
extern "C" fn umalloc_frames_check() -> c_int {
    with_frames("umalloc_frames_check", |frames| {
        frames.check().map_err(Failure::Inconsistent)
    })
}
