//! The types and constants of `umalloc.h`, with FreeBSD's names and values. The header is generated
//! from this file, so its comments are for C programmers.

#![allow(non_camel_case_types, reason = "they are C's names")]

use core::ffi::{c_char, c_int, c_void};

/// Return NULL rather than wait. This is also the meaning of flags without `M_WAITOK`.
pub const M_NOWAIT: c_int = 0x0001;
/// Wait for memory, or for a zone at its limit. Where the caller cannot wait, that is fatal.
pub const M_WAITOK: c_int = 0x0002;
/// Use only what is cached or free at once, in a bounded time: reclaim nothing, call no source,
/// and run no `fini` or low-memory hook. For handlers, and callers that hold locks.
pub const M_NORECLAIM: c_int = 0x0080;
/// Return zeroes. In a zone this comes last, and wipes what `init` and `ctor` wrote.
pub const M_ZERO: c_int = 0x0100;
/// Use only items that the zone already has. For zones only.
pub const M_NOVM: c_int = 0x0200;
/// Use the zone's reserve, if no other item can be had at once. The heap has no reserve.
pub const M_USE_RESERVE: c_int = 0x0400;
/// Accepted, and changes nothing: there are no crash dumps to leave memory out of.
pub const M_NODUMP: c_int = 0x0800;

/// Leave the zone out of `uma_reclaim`, and of the reclaims that a shortage sets off.
pub const UMA_ZONE_UNMANAGED: u32 = 0x0001;
/// Zero each item when its memory joins the zone. A zone with an `init`, a `fini` or `UMA_ZONE_NOFREE`
/// does so without this flag.
pub const UMA_ZONE_ZINIT: u32 = 0x0002;
/// Keep each item of up to 4,096 bytes within one page, by aligning it to its size rounded up to a
/// power of two. A larger one lies within one region or chunk, and is as contiguous as that is.
pub const UMA_ZONE_CONTIG: u32 = 0x0004;
/// Keep every item until the zone is destroyed, so that a freed item stays one of its type.
pub const UMA_ZONE_NOFREE: u32 = 0x0020;
/// Keep no free items in per-CPU buckets.
pub const UMA_ZONE_NOBUCKET: u32 = 0x0400;
/// Give the zone an SMR context of its own, for `uma_zfree_smr`.
pub const UMA_ZONE_SMR: u32 = 0x40000;

/// Accepted, and changes nothing: there is no lock-order checker.
pub const UMA_ZONE_MTXCLASS: u32 = 0x0040;
/// Accepted, and changes nothing: no zone calls a source to get a bucket.
pub const UMA_ZONE_VM: u32 = 0x0080;
/// Accepted, and changes nothing: an `allocf` may give any memory.
pub const UMA_ZONE_NOTPAGE: u32 = 0x0100;
/// Accepted, and changes nothing: every zone's buckets deepen as they are used.
pub const UMA_ZONE_MAXBUCKET: u32 = 0x0800;
/// Accepted, and changes nothing: items lie end to end.
pub const UMA_ZONE_CACHESPREAD: u32 = 0x2000;
/// Accepted, and changes nothing, as `M_NODUMP`.
pub const UMA_ZONE_NODUMP: u32 = 0x4000;
/// Accepted, and changes nothing: there is no KASAN.
pub const UMA_ZONE_NOKASAN: u32 = 0x80000;

/// For an `allocf` to tell its `freef`: the pages are boot pages. The library only passes it on.
pub const UMA_SLAB_BOOT: u8 = 0x01;
/// Likewise: the pages are the kernel's.
pub const UMA_SLAB_KERNEL: u8 = 0x04;
/// Likewise: the pages are from a private allocator.
pub const UMA_SLAB_PRIV: u8 = 0x08;

/// The alignment mask for a cache line.
pub const UMA_ALIGN_CACHE: c_int = -1;
/// The `domain` that a `uma_import` or a `uma_alloc` is given.
pub const UMA_ANYDOMAIN: c_int = -1;

/// Free what zones have cached, but for the CPUs' own buckets.
pub const UMA_RECLAIM_DRAIN: c_int = 1;
/// Free the CPUs' buckets too.
pub const UMA_RECLAIM_DRAIN_CPU: c_int = 2;
/// Free what has not been needed since the last trim. Call it every few seconds.
pub const UMA_RECLAIM_TRIM: c_int = 3;

/// From `umalloc_diagnose`: the block could be had now.
pub const UMALLOC_CAUSE_AVAILABLE: c_int = 0;
/// The memory is in another CPU's cache, which no request on this one can empty.
pub const UMALLOC_CAUSE_OUT_OF_REACH: c_int = 1;
/// The source refused when it was last asked.
pub const UMALLOC_CAUSE_SOURCE_REFUSED: c_int = 2;
/// The source or the caches may have it, but the request had `M_NORECLAIM` or a zone is unmanaged.
pub const UMALLOC_CAUSE_NOT_RECLAIMED: c_int = 3;
/// Fewer bytes are free than the block needs.
pub const UMALLOC_CAUSE_OUT_OF_MEMORY: c_int = 4;
/// Enough bytes are free, but the free ranges stayed locked, so no more can be said.
pub const UMALLOC_CAUSE_LOCKED: c_int = 5;
/// Enough bytes are free, but no free range is long enough.
pub const UMALLOC_CAUSE_FRAGMENTED: c_int = 6;
/// A free range is long enough, but not from an address with that alignment.
pub const UMALLOC_CAUSE_ALIGNMENT: c_int = 7;

/// A named cache of equal items.
pub struct uma_zone(());

/// A zone's handle.
pub type uma_zone_t = *mut uma_zone;

/// The readers of some data, who take no lock.
pub struct smr(());

/// An SMR context's handle.
pub type smr_t = *mut smr;

/// The end of a grace period, from `smr_advance`.
pub type smr_seq_t = u32;

/// No grace period has this end.
pub const SMR_SEQ_INVALID: u32 = 0;

/// Runs on every allocation, with its `arg` and `flags`. Anything but 0 fails the request.
pub type uma_ctor = Option<
    unsafe extern "C" fn(mem: *mut c_void, size: c_int, arg: *mut c_void, flags: c_int) -> c_int,
>;

/// Runs on every free, with its `arg`. It leaves the item as `init` did.
pub type uma_dtor = Option<unsafe extern "C" fn(mem: *mut c_void, size: c_int, arg: *mut c_void)>;

/// Runs when an item's memory joins the zone, which has zeroed it unless it is from a `uma_import` or
/// has had a primary's `init`. `flags` is `M_WAITOK` if it may sleep, and otherwise `M_NOWAIT`, with
/// `M_NORECLAIM` if the request has it. Anything but 0 fails the request.
pub type uma_init =
    Option<unsafe extern "C" fn(mem: *mut c_void, size: c_int, flags: c_int) -> c_int>;

/// Runs when an item's memory leaves the zone, which may be in any allocation on any CPU.
pub type uma_fini = Option<unsafe extern "C" fn(mem: *mut c_void, size: c_int)>;

/// Writes up to `count` items, none NULL, to `store`, and returns how many. `flags` is as for
/// `uma_init`.
pub type uma_import = Option<
    unsafe extern "C" fn(
        arg: *mut c_void,
        store: *mut *mut c_void,
        count: c_int,
        domain: c_int,
        flags: c_int,
    ) -> c_int,
>;

/// Takes back the `count` items in `store`.
pub type uma_release =
    Option<unsafe extern "C" fn(arg: *mut c_void, store: *mut *mut c_void, count: c_int)>;

/// Gives `zone` `size` bytes aligned to 16 or more, or returns NULL. `size` is any multiple of 4,096,
/// and after a refusal less is asked for, down to what one item or slab needs. The zone writes its
/// bookkeeping there too. `wait` is always `M_NOWAIT`, since the zone does any waiting itself.
///
/// What it stores in `*pflag` goes to `freef`. `zone` is NULL once only secondary zones are left. It
/// runs with no lock held, on any CPU, and may use the heap.
pub type uma_alloc = Option<
    unsafe extern "C" fn(
        zone: uma_zone_t,
        size: usize,
        domain: c_int,
        pflag: *mut u8,
        wait: c_int,
    ) -> *mut c_void,
>;

/// Takes back exactly what a `uma_alloc` gave, with its `pflag`.
pub type uma_free = Option<unsafe extern "C" fn(mem: *mut c_void, size: usize, pflag: u8)>;

/// Runs in a request that has met the limit of `zone`, with no lock held. `pending` is always 1.
pub type uma_maxaction_t = Option<unsafe extern "C" fn(zone: uma_zone_t, pending: c_int)>;

/// Shows `text`, which lasts only for the call. A line ends in a newline, and one of more than 255
/// bytes comes in pieces. No lock is held.
pub type umalloc_print = Option<unsafe extern "C" fn(arg: *mut c_void, text: *const c_char)>;

/// Where the heap's bytes are. While nobody is using it, the four parts add up to `total`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct umalloc_totals {
    /// All regions and borrowed chunks.
    pub total: usize,
    /// Live blocks and items, at their usable size.
    pub used: usize,
    /// Free items in buckets and slabs.
    pub cached: usize,
    /// Free ranges.
    pub free: usize,
    /// Address maps, slab headers, buckets and zones.
    pub metadata: usize,
}
