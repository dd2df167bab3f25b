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

/// Leave the zone out of `uma_reclaim`, and of the reclaims that a shortage sets off.
pub const UMA_ZONE_UNMANAGED: u32 = 0x0001;
/// Zero each item when its memory joins the zone, before `init`.
pub const UMA_ZONE_ZINIT: u32 = 0x0002;
/// Keep all slabs until the zone is destroyed, so that a freed item stays one of its type.
pub const UMA_ZONE_NOFREE: u32 = 0x0020;
/// Keep no free items in per-CPU buckets.
pub const UMA_ZONE_NOBUCKET: u32 = 0x0400;
/// Give the zone an SMR context of its own, for `uma_zfree_smr`.
pub const UMA_ZONE_SMR: u32 = 0x40000;

/// The alignment mask for a cache line.
pub const UMA_ALIGN_CACHE: c_int = -1;
/// The `domain` that a `uma_import` is given.
pub const UMA_ANYDOMAIN: c_int = -1;

/// Free what zones have cached, but for the CPUs' own buckets.
pub const UMA_RECLAIM_DRAIN: c_int = 1;
/// Free the CPUs' buckets too.
pub const UMA_RECLAIM_DRAIN_CPU: c_int = 2;
/// Free what has not been needed since the last trim. Call it every few seconds.
pub const UMA_RECLAIM_TRIM: c_int = 3;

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

/// Runs when an item's memory joins the zone. `flags` is `M_WAITOK` if it may sleep, and otherwise
/// `M_NOWAIT`, with `M_NORECLAIM` if the request has it. Anything but 0 fails the request.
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
