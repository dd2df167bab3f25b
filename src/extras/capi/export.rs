//! The exported functions. `umalloc.h` is generated from their signatures and comments.

/// Exports the functions of `umalloc.h` over a `static` heap, for a Rust kernel with C code in it.
///
/// `complain` is a `fn(fmt::Arguments)` that shows one line, which says why a call was refused. Use
/// the macro once in a program. Regions and platform hooks stay the Rust code's business, so the
/// header's functions for those are left out.
///
/// ```
/// use core::ffi::{c_int, c_void};
/// use umalloc::{Heap, StaticMemory};
///
/// static MEMORY: StaticMemory<{ 1 << 20 }> = StaticMemory::new();
/// static HEAP: Heap = Heap::with_memory(&MEMORY);
///
/// umalloc::export_c!(HEAP, |line| eprintln!("{line}"));
///
/// unsafe extern "C" {
///     safe fn kmalloc(size: usize, flags: c_int) -> *mut c_void;
/// }
/// assert!(HEAP.contains(kmalloc(360, 0)));
/// ```
#[macro_export]
macro_rules! export_c {
    ($heap:path, $complain:expr $(,)?) => {
        $crate::__export_functions! { $heap, $complain;
            // The header's functions begin.

            /// Makes a zone of items with `size` bytes. `align` is a mask, such as `UMA_ALIGN_PTR`, up to
            /// 0xffff. Any hook may be NULL. The name is copied, up to 63 bytes.
            ///
            /// Returns NULL, and says why, for a bad argument, an unsupported flag or no memory.
            fn uma_zcreate(
                name: *const c_char,
                size: usize,
                ctor: uma_ctor,
                dtor: uma_dtor,
                uminit: uma_init,
                fini: uma_fini,
                align: c_int,
                flags: u32,
            ) -> uma_zone_t;

            /// Makes a zone on the keg of `primary`. Its items have had the `init` of the keg's owner;
            /// `zinit` runs as it takes them from the keg, and `zfini` as it gives them back. It has the
            /// `UMA_ZONE_NOBUCKET` and `UMA_ZONE_UNMANAGED` of `primary`. Fails as `uma_zcreate`.
            fn uma_zsecond_create(
                name: *const c_char,
                ctor: uma_ctor,
                dtor: uma_dtor,
                zinit: uma_init,
                zfini: uma_fini,
                primary: uma_zone_t,
            ) -> uma_zone_t;

            /// Makes per-CPU caches over the items of `zimport` and `zrelease`, which are given `arg`.
            /// `flags` may have `UMA_ZONE_UNMANAGED`, `UMA_ZONE_NOBUCKET`, and those that change nothing.
            /// Fails as `uma_zcreate`.
            fn uma_zcache_create(
                name: *const c_char,
                size: c_int,
                ctor: uma_ctor,
                dtor: uma_dtor,
                zinit: uma_init,
                zfini: uma_fini,
                zimport: uma_import,
                zrelease: uma_release,
                arg: *mut c_void,
                flags: c_int,
            ) -> uma_zone_t;

            /// Destroys `zone`, which nobody else is using, and frees its memory. NULL does nothing. With
            /// items in use it says how many, and the zone stays usable. If it has an `allocf`, which is
            /// passed the zone, nobody is using its secondary zones during the call either.
            ///
            /// It waits for any reclaim or report that is at the zone, so that no hook runs afterwards but
            /// for a secondary zone's sake. So it is not for interrupt handlers, hooks or print callbacks.
            /// An SMR zone also waits for the readers of its freed items.
            fn uma_zdestroy(zone: uma_zone_t);

            /// Allocates an item, with `M_*` flags. With `M_WAITOK`, only a failing hook or a bad argument
            /// gives NULL. An SMR zone needs `uma_zalloc_smr`, as in FreeBSD.
            fn uma_zalloc(zone: uma_zone_t, flags: c_int) -> *mut c_void;

            /// `uma_zalloc`, with `arg` for the `ctor`.
            fn uma_zalloc_arg(zone: uma_zone_t, arg: *mut c_void, flags: c_int) -> *mut c_void;

            /// Frees a live item of `zone`, on any CPU. NULL does nothing. It waits for no SMR reader, so an
            /// item that one may have seen goes to `uma_zfree_smr`.
            fn uma_zfree(zone: uma_zone_t, item: *mut c_void);

            /// `uma_zfree`, with `arg` for the `dtor`.
            fn uma_zfree_arg(zone: uma_zone_t, item: *mut c_void, arg: *mut c_void);

            /// Limits the items in use to exactly `nitems`, and returns that. 0 or less is no limit.
            fn uma_zone_set_max(zone: uma_zone_t, nitems: c_int) -> c_int;

            /// The limit on items in use, or 0 if there is none.
            fn uma_zone_get_max(zone: uma_zone_t) -> c_int;

            /// Limits the free items in all of the zone's buckets. Less than 0 is no limit.
            fn uma_zone_set_maxcache(zone: uma_zone_t, nitems: c_int);

            /// The items in use, less those given to `uma_zfree_smr`. It is exact while nobody is using the zone.
            fn uma_zone_get_cur(zone: uma_zone_t) -> c_int;

            /// Returns 1 if the zone has a limit and that many items are in use, and otherwise 0. Items that
            /// wait for SMR readers count. It is exact while nobody is using the zone.
            fn uma_zone_exhausted(zone: uma_zone_t) -> c_int;

            /// Waits until the zone can give an item, as `M_WAITOK` does, but keeps none and runs no `ctor`.
            /// Another CPU may get that item first.
            fn uma_zwait(zone: uma_zone_t);

            /// Has `warning` printed when a request meets the zone's limit: for the 1st, 2nd, 4th, 8th such
            /// request and so on, but for none with `M_NORECLAIM`. The string is not copied, and must last as
            /// long as the zone. NULL ends the warnings.
            fn uma_zone_set_warning(zone: uma_zone_t, warning: *const c_char);

            /// Has `action` run when a request without `M_NORECLAIM` meets the zone's limit. It runs in that
            /// request and may free items, since the request then tries once more. A request made inside an
            /// action runs none. NULL ends the calls.
            fn uma_zone_set_maxaction(zone: uma_zone_t, action: uma_maxaction_t);

            /// The bytes in the zone's keg: its slabs, and items that are blocks of their own. A secondary
            /// zone gives those of the keg that it shares, and a cache zone those of the items that it caches.
            fn uma_zone_memory(zone: uma_zone_t) -> usize;

            /// Has the zone take its items' memory from `allocf` alone. Call it once, before the zone's first
            /// request. A reserve, and what was preallocated, are taken again from `allocf`. It waits for
            /// any reclaim or report that is at the zone, as `uma_zdestroy` does.
            ///
            /// It says why, and changes nothing, if the zone has items in use or a secondary zone, is itself
            /// a secondary or cache zone, or finds no memory. In the last case, any pages that `allocf` has
            /// given go back only if `freef` was set first.
            fn uma_zone_set_allocf(zone: uma_zone_t, allocf: uma_alloc);

            /// Has a reclaim, and `uma_zdestroy`, give the wholly free pages of `allocf` to `freef`. It may come
            /// before `uma_zone_set_allocf` or at any time after. Without it the zone keeps its pages to use
            /// again, and leaks them at its end.
            fn uma_zone_set_freef(zone: uma_zone_t, freef: uma_free);

            /// Sets `nitems` aside, at once, for requests with `M_USE_RESERVE`. If that fails it says why,
            /// and the reserve stays as it was.
            fn uma_zone_reserve(zone: uma_zone_t, nitems: c_int);

            /// Takes memory for `nitems` requests now, besides the reserve, or says why it cannot.
            fn uma_prealloc(zone: uma_zone_t, nitems: c_int);

            /// Frees what the heap and all managed zones have cached. `req` is a `UMA_RECLAIM_*` value.
            fn uma_reclaim(req: c_int);

            /// `uma_reclaim` for one zone, even an unmanaged one. In an SMR zone it first frees the items
            /// whose readers have left, which `uma_reclaim` does not.
            fn uma_zone_reclaim(zone: uma_zone_t, req: c_int);

            /// Makes an SMR context, for `uma_zone_set_smr` or for data of your own. `limit` is not used,
            /// and `flags` must be 0. Returns NULL, and says why, for a bad argument or no memory.
            fn smr_create(name: *const c_char, limit: c_int, flags: c_int) -> smr_t;

            /// Gives up a context from `smr_create`, once. It lasts while any zone has it, and must have no
            /// reader when it ends. NULL does nothing.
            fn smr_destroy(smr: smr_t);

            /// Enters a read section: an item that the caller finds from now on stays as it is, even if it
            /// is given to `uma_zfree_smr`, until `smr_exit`. It takes no lock, and sections may nest.
            ///
            /// With the pinned guard the task is pinned until then, and so must not sleep. With any other
            /// it may sleep or move, and readers are told apart by the task hook. Without that hook they
            /// all count as one, which stalls for as long as their sections overlap.
            fn smr_enter(smr: smr_t);

            /// Leaves the section that this task or handler entered last.
            fn smr_exit(smr: smr_t);

            /// Begins a grace period, and returns its end. By then, every reader that is inside now has
            /// left.
            fn smr_advance(smr: smr_t) -> smr_seq_t;

            /// Returns 1 if `goal` has been reached, and otherwise 0. With `wait` other than 0 it is
            /// `smr_wait`.
            fn smr_poll(smr: smr_t, goal: smr_seq_t, wait: c_int) -> c_int;

            /// Waits until `goal` has been reached. Inside a section, or in a handler that may have
            /// interrupted one, that is never.
            fn smr_wait(smr: smr_t, goal: smr_seq_t);

            /// `smr_wait` for a goal from `smr_advance`.
            fn smr_synchronize(smr: smr_t);

            /// Makes `zone` an SMR zone of the context `smr`, which other zones may share. Call it before
            /// the zone's first request. It waits and is refused as `uma_zone_set_allocf`, and also if the
            /// zone has a context.
            fn uma_zone_set_smr(zone: uma_zone_t, smr: smr_t);

            /// The zone's SMR context, or NULL if it has none.
            fn uma_zone_get_smr(zone: uma_zone_t) -> smr_t;

            /// `uma_zalloc` for an SMR zone. If the zone is short, it frees the items whose readers have
            /// left. With `M_WAITOK` it may wait for readers, so that is not for use inside a section.
            ///
            /// While readers hold back more memory than the heap has left, the zone does not grow, and a
            /// request that fails says so.
            fn uma_zalloc_smr(zone: uma_zone_t, flags: c_int) -> *mut c_void;

            /// Frees a live item of an SMR zone, which new readers can no longer find. It stays untouched,
            /// and counts towards the limit, until every reader that is inside now has left. Then this
            /// call or a later one runs its `dtor`. It never fails or waits. NULL does nothing.
            ///
            /// A reader that stalls holds back all that the zones of its context free until it leaves.
            fn uma_zfree_smr(zone: uma_zone_t, item: *mut c_void);

            /// Allocates `size` bytes aligned to 16, with `M_*` flags. Size 0 gives a block too. With
            /// `M_WAITOK`, only bad flags give NULL, or a size that no region or source could ever hold.
            fn kmalloc(size: usize, flags: c_int) -> *mut c_void;

            /// `kmalloc`, aligned to `align` bytes: a power of two, and not a mask.
            fn kmalloc_aligned(size: usize, align: usize, flags: c_int) -> *mut c_void;

            /// `kmalloc` of `count` times `size` bytes, all zero. A product that overflows gives NULL.
            fn kcalloc(count: usize, size: usize, flags: c_int) -> *mut c_void;

            /// Resizes `block`, which may move to any address aligned to 16. NULL is allocated anew, and
            /// size 0 frees the block and returns NULL. A failure leaves the block as it was, and making
            /// one smaller never fails. New bytes are zero if this and all earlier calls had `M_ZERO`.
            fn krealloc(block: *mut c_void, size: usize, flags: c_int) -> *mut c_void;

            /// Frees a live block, on any CPU. NULL does nothing. A zone's items go to `uma_zfree`. A second
            /// free in a row is fatal. Only the debug build is sure to notice any other double free.
            fn kfree(block: *mut c_void);

            /// The bytes of a live block that may be used: at least what was asked for. 0 for NULL.
            fn ksize(block: *const c_void) -> usize;

            /// Hands `print` a table of the zones and size classes, like that of `vmstat -z`.
            fn umalloc_print_stats(print: umalloc_print, arg: *mut c_void);

            /// Hands `print` a few lines on why a block of `size` bytes aligned to `align` cannot be had now,
            /// with the figures and the largest zones. Returns the `UMALLOC_CAUSE_*` value. `print` may be NULL.
            /// An `align` that is not a power of two is refused with -1.
            ///
            /// It is fit for a panic handler: it allocates nothing, calls no source or `fini`, and gives up on
            /// a lock that stays held.
            fn umalloc_diagnose(
                size: usize,
                align: usize,
                print: umalloc_print,
                arg: *mut c_void,
            ) -> c_int;

            /// Where the heap's bytes are.
            fn umalloc_get_totals() -> umalloc_totals;

            /// Checks all of the heap's structures, while nobody is using it. Returns 0, or says what is
            /// wrong and returns -1.
            fn umalloc_check() -> c_int;

            // The header's functions end.
        }
    };
}

/// Exports each function as a call of the `Library`'s method of that name.
#[doc(hidden)]
#[macro_export]
macro_rules! __export_functions {
    ($heap:path, $complain:expr;
     $($(#[$doc:meta])* fn $name:ident($($arg:ident: $type:ty),* $(,)?) $(-> $result:ty)?;)*) => {
        const _: () = {
            use ::core::ffi::{c_char, c_int, c_void};
            use $crate::capi::abi::*;

            const UMALLOC_COMPLAIN: fn(::core::fmt::Arguments<'_>) = $complain;

            $(#[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($arg: $type),*) $(-> $result)? {
                let library = $crate::capi::Library {
                    heap: &$heap,
                    complain: UMALLOC_COMPLAIN,
                };
                // SAFETY: the caller keeps the contract that the header gives this function, which is
                // also that of the method and of each conversion.
                #[allow(unused_unsafe)]
                library.answer(::core::stringify!($name), move || unsafe {
                    library.$name($($crate::capi::Argument::from_c($arg)?),*)
                })
            })*
        };
    };
}
