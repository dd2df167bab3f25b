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
        const _: () = {
            use ::core::ffi::{c_char, c_int, c_void};
            use ::core::ptr::null_mut;
            use $crate::capi::abi::*;

            static UMALLOC_NAMES: $crate::capi::Names = $crate::capi::Names::new();
            const UMALLOC_COMPLAIN: fn(::core::fmt::Arguments<'_>) = $complain;
            // Named here, where no `unsafe` block could hide a `static mut`.
            const _: fn() = || _ = &$heap;

            macro_rules! library {
                () => {
                    $crate::capi::Library {
                        heap: &$heap,
                        complain: UMALLOC_COMPLAIN,
                    }
                };
            }

            // The header's functions begin.

            /// Makes a zone of items with `size` bytes. `align` is a mask, such as `UMA_ALIGN_PTR`, up to
            /// 0xffff. Any hook may be NULL. The name is copied, up to 63 bytes.
            ///
            /// Returns NULL, and says why, for a bad argument, an unsupported flag or no memory.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zcreate(
                name: *const c_char,
                size: usize,
                ctor: uma_ctor,
                dtor: uma_dtor,
                uminit: uma_init,
                fini: uma_fini,
                align: c_int,
                flags: u32,
            ) -> uma_zone_t {
                let life = (ctor, dtor, uminit, fini);
                // SAFETY: C passes a null or valid string and hooks that suit the items.
                unsafe { library!().zcreate(&UMALLOC_NAMES, name, size, life, align, flags) }
            }

            /// Makes a zone on the keg of `primary`. Its items have had the `init` of the keg's owner;
            /// `zinit` runs as it takes them from the keg, and `zfini` as it gives them back. It has the
            /// `UMA_ZONE_NOBUCKET` and `UMA_ZONE_UNMANAGED` of `primary`. Fails as `uma_zcreate`.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zsecond_create(
                name: *const c_char,
                ctor: uma_ctor,
                dtor: uma_dtor,
                zinit: uma_init,
                zfini: uma_fini,
                primary: uma_zone_t,
            ) -> uma_zone_t {
                // SAFETY: C passes a null or valid string, a null or live zone and hooks that suit the
                // items.
                unsafe {
                    library!().zsecond_create(
                        &UMALLOC_NAMES,
                        name,
                        (ctor, dtor, zinit, zfini),
                        primary,
                    )
                }
            }

            /// Makes per-CPU caches over the items of `zimport` and `zrelease`, which are given `arg`.
            /// `flags` may have `UMA_ZONE_UNMANAGED`, `UMA_ZONE_NOBUCKET`, and those that change nothing.
            /// Fails as `uma_zcreate`.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zcache_create(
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
            ) -> uma_zone_t {
                let (life, store) = ((ctor, dtor, zinit, zfini), (zimport, zrelease, arg));
                // SAFETY: C passes a null or valid string and hooks that suit the items.
                unsafe { library!().zcache_create(&UMALLOC_NAMES, name, size, life, store, flags) }
            }

            /// Destroys `zone`, which nobody else is using, and frees its memory. NULL does nothing. With
            /// items in use it says how many, and the zone stays usable.
            ///
            /// It waits for any reclaim or report that is at the zone, so that no hook runs afterwards but
            /// for a secondary zone's sake. So it is not for interrupt handlers, hooks or print callbacks.
            /// An SMR zone also waits for the readers of its freed items.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zdestroy(zone: uma_zone_t) {
                // SAFETY: C passes a null or live zone, and has the zone alone.
                unsafe { library!().zdestroy(zone) }
            }

            /// Allocates an item, with `M_*` flags. With `M_WAITOK`, only a failing hook or a bad argument
            /// gives NULL. An SMR zone needs `uma_zalloc_smr`, as in FreeBSD.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zalloc(zone: uma_zone_t, flags: c_int) -> *mut c_void {
                // SAFETY: C passes a null or live zone.
                unsafe { library!().zalloc(zone, null_mut(), flags) }
            }

            /// `uma_zalloc`, with `arg` for the `ctor`.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zalloc_arg(
                zone: uma_zone_t,
                arg: *mut c_void,
                flags: c_int,
            ) -> *mut c_void {
                // SAFETY: C passes a null or live zone and an `arg` for its hook.
                unsafe { library!().zalloc(zone, arg, flags) }
            }

            /// Frees a live item of `zone`, on any CPU. NULL does nothing. It waits for no SMR reader, so an
            /// item that one may have seen goes to `uma_zfree_smr`.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zfree(zone: uma_zone_t, item: *mut c_void) {
                // SAFETY: C passes a null or live zone and a null or live item of it.
                unsafe { library!().zfree(zone, item, null_mut()) }
            }

            /// `uma_zfree`, with `arg` for the `dtor`.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zfree_arg(
                zone: uma_zone_t,
                item: *mut c_void,
                arg: *mut c_void,
            ) {
                // SAFETY: C passes a null or live zone, a null or live item of it and an `arg` for its
                // hook.
                unsafe { library!().zfree(zone, item, arg) }
            }

            /// Limits the items in use to exactly `nitems`, and returns that. 0 or less is no limit.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zone_set_max(zone: uma_zone_t, nitems: c_int) -> c_int {
                // SAFETY: C passes a null or live zone.
                unsafe { library!().set_max(zone, nitems) }
            }

            /// The limit on items in use, or 0 if there is none.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zone_get_max(zone: uma_zone_t) -> c_int {
                // SAFETY: C passes a null or live zone.
                unsafe { library!().get_max(zone) }
            }

            /// Limits the free items in all of the zone's buckets. Less than 0 is no limit.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zone_set_maxcache(zone: uma_zone_t, nitems: c_int) {
                // SAFETY: C passes a null or live zone.
                unsafe { library!().set_maxcache(zone, nitems) }
            }

            /// The items in use, less those given to `uma_zfree_smr`. It is exact while nobody is using the zone.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zone_get_cur(zone: uma_zone_t) -> c_int {
                // SAFETY: C passes a null or live zone.
                unsafe { library!().get_cur(zone) }
            }

            /// Returns 1 if the zone has a limit and that many items are in use, and otherwise 0. Items that
            /// wait for SMR readers count. It is exact while nobody is using the zone.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zone_exhausted(zone: uma_zone_t) -> c_int {
                // SAFETY: C passes a null or live zone.
                unsafe { library!().exhausted(zone) }
            }

            /// Waits until the zone can give an item, as `M_WAITOK` does, but keeps none and runs no `ctor`.
            /// Another CPU may get that item first.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zwait(zone: uma_zone_t) {
                // SAFETY: C passes a null or live zone.
                unsafe { library!().zwait(zone) }
            }

            /// Has `warning` printed when a request meets the zone's limit: for the 1st, 2nd, 4th, 8th such
            /// request and so on, but for none with `M_NORECLAIM`. The string is not copied, and must last as
            /// long as the zone. NULL ends the warnings.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zone_set_warning(
                zone: uma_zone_t,
                warning: *const c_char,
            ) {
                // SAFETY: C passes a null or valid string and a null or live zone.
                unsafe { library!().set_warning(zone, warning) }
            }

            /// Has `action` run when a request without `M_NORECLAIM` meets the zone's limit. It runs in that
            /// request and may free items, since the request then tries once more. A request made inside an
            /// action runs none. NULL ends the calls.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zone_set_maxaction(
                zone: uma_zone_t,
                action: uma_maxaction_t,
            ) {
                // SAFETY: C passes a null or live zone and hooks that suit it.
                unsafe { library!().set_maxaction(zone, action) }
            }

            /// The bytes in the zone's keg: its slabs, and items that are blocks of their own. A secondary
            /// zone gives those of the keg that it shares, and a cache zone those of the items that it caches.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zone_memory(zone: uma_zone_t) -> usize {
                // SAFETY: C passes a null or live zone.
                unsafe { library!().memory(zone) }
            }

            /// Has the zone take its items' memory from `allocf` alone. Call it once, before the zone's first
            /// request. A reserve, and what was preallocated, are taken again from `allocf`. It waits for
            /// any reclaim or report that is at the zone, as `uma_zdestroy` does.
            ///
            /// It says why, and changes nothing, if the zone has items in use or a secondary zone, is itself
            /// a secondary or cache zone, or finds no memory.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zone_set_allocf(zone: uma_zone_t, allocf: uma_alloc) {
                // SAFETY: C passes a null or live zone and hooks that suit it, and has the zone alone.
                unsafe { library!().set_allocf(zone, allocf) }
            }

            /// Has a reclaim, and `uma_zdestroy`, give the wholly free pages of `allocf` to `freef`. It may come
            /// before `uma_zone_set_allocf` or at any time after. Without it the zone keeps its pages to use
            /// again, and leaks them at its end.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zone_set_freef(zone: uma_zone_t, freef: uma_free) {
                // SAFETY: C passes a null or live zone and hooks that suit it.
                unsafe { library!().set_freef(zone, freef) }
            }

            /// Sets `nitems` aside, at once, for requests with `M_USE_RESERVE`. If that fails it says why,
            /// and the reserve stays as it was.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zone_reserve(zone: uma_zone_t, nitems: c_int) {
                // SAFETY: C passes a null or live zone.
                unsafe { library!().reserve(zone, nitems) }
            }

            /// Takes memory for `nitems` requests now, besides the reserve, or says why it cannot.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_prealloc(zone: uma_zone_t, nitems: c_int) {
                // SAFETY: C passes a null or live zone.
                unsafe { library!().prealloc(zone, nitems) }
            }

            /// Frees what the heap and all managed zones have cached. `req` is a `UMA_RECLAIM_*` value.
            #[unsafe(no_mangle)]
            pub extern "C" fn uma_reclaim(req: c_int) {
                library!().reclaim(req)
            }

            /// `uma_reclaim` for one zone, even an unmanaged one. In an SMR zone it first frees the items
            /// whose readers have left, which `uma_reclaim` does not.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zone_reclaim(zone: uma_zone_t, req: c_int) {
                // SAFETY: C passes a null or live zone.
                unsafe { library!().zone_reclaim(zone, req) }
            }

            /// Makes an SMR context, for `uma_zone_set_smr` or for data of your own. `limit` is not used,
            /// and `flags` must be 0. Returns NULL, and says why, for a bad argument or no memory.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn smr_create(
                name: *const c_char,
                limit: c_int,
                flags: c_int,
            ) -> smr_t {
                let _ = limit;
                // SAFETY: C passes a null or valid string.
                unsafe { library!().smr_create(&UMALLOC_NAMES, name, flags) }
            }

            /// Gives up a context from `smr_create`, once. It lasts while any zone has it, and must have no
            /// reader when it ends. NULL does nothing.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn smr_destroy(smr: smr_t) {
                // SAFETY: C passes a null or live context.
                unsafe { library!().smr_destroy(smr) }
            }

            /// Enters a read section: an item that the caller finds from now on stays as it is, even if it
            /// is given to `uma_zfree_smr`, until `smr_exit`. It takes no lock, and sections may nest.
            ///
            /// With the pinned guard the task is pinned until then, and so must not sleep. With any other
            /// it may sleep or move, and readers are told apart by the task hook. Without that hook they
            /// all count as one, which stalls for as long as their sections overlap.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn smr_enter(smr: smr_t) {
                // SAFETY: C passes a null or live context.
                unsafe { library!().smr_enter(smr) }
            }

            /// Leaves the section that this task or handler entered last.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn smr_exit(smr: smr_t) {
                // SAFETY: C passes a null or live context, which it has entered.
                unsafe { library!().smr_exit(smr) }
            }

            /// Begins a grace period, and returns its end. By then, every reader that is inside now has
            /// left.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn smr_advance(smr: smr_t) -> smr_seq_t {
                // SAFETY: C passes a null or live context.
                unsafe { library!().smr_advance(smr) }
            }

            /// Returns 1 if `goal` has been reached, and otherwise 0. With `wait` other than 0 it is
            /// `smr_wait`.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn smr_poll(smr: smr_t, goal: smr_seq_t, wait: c_int) -> c_int {
                // SAFETY: C passes a null or live context.
                unsafe { library!().smr_poll("smr_poll", smr, goal, wait != 0) }
            }

            /// Waits until `goal` has been reached. Inside a section, or in a handler that may have
            /// interrupted one, that is never.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn smr_wait(smr: smr_t, goal: smr_seq_t) {
                // SAFETY: C passes a null or live context.
                unsafe { library!().smr_poll("smr_wait", smr, goal, true) };
            }

            /// `smr_wait` for a goal from `smr_advance`.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn smr_synchronize(smr: smr_t) {
                // SAFETY: C passes a null or live context.
                unsafe { library!().smr_synchronize(smr) }
            }

            /// Makes `zone` an SMR zone of the context `smr`, which other zones may share. Call it before
            /// the zone's first request. It waits and is refused as `uma_zone_set_allocf`, and also if the
            /// zone has a context.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zone_set_smr(zone: uma_zone_t, smr: smr_t) {
                // SAFETY: C passes a null or live zone and a null or live context, and has the zone
                // alone.
                unsafe { library!().set_smr(zone, smr) }
            }

            /// The zone's SMR context, or NULL if it has none.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zone_get_smr(zone: uma_zone_t) -> smr_t {
                // SAFETY: C passes a null or live zone.
                unsafe { library!().get_smr(zone) }
            }

            /// `uma_zalloc` for an SMR zone. If the zone is short, it frees the items whose readers have
            /// left. With `M_WAITOK` it may wait for readers, so that is not for use inside a section.
            ///
            /// While readers hold back more memory than the heap has left, the zone does not grow, and a
            /// request that fails says so.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zalloc_smr(zone: uma_zone_t, flags: c_int) -> *mut c_void {
                // SAFETY: C passes a null or live zone.
                unsafe { library!().zalloc_smr(zone, flags) }
            }

            /// Frees a live item of an SMR zone, which new readers can no longer find. It stays untouched,
            /// and counts towards the limit, until every reader that is inside now has left. Then this
            /// call or a later one runs its `dtor`. It never fails or waits. NULL does nothing.
            ///
            /// A reader that stalls holds back all that the zones of its context free until it leaves.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn uma_zfree_smr(zone: uma_zone_t, item: *mut c_void) {
                // SAFETY: C passes a null or live zone and a null or live item of it.
                unsafe { library!().zfree_smr(zone, item) }
            }

            /// Allocates `size` bytes aligned to 16, with `M_*` flags. Size 0 gives a block too. With
            /// `M_WAITOK`, only bad flags give NULL, or a size that no region or source could ever hold.
            #[unsafe(no_mangle)]
            pub extern "C" fn kmalloc(size: usize, flags: c_int) -> *mut c_void {
                library!().alloc(size, flags)
            }

            /// `kmalloc`, aligned to `align` bytes: a power of two, and not a mask.
            #[unsafe(no_mangle)]
            pub extern "C" fn kmalloc_aligned(
                size: usize,
                align: usize,
                flags: c_int,
            ) -> *mut c_void {
                library!().alloc_aligned(size, align, flags)
            }

            /// `kmalloc` of `count` times `size` bytes, all zero. A product that overflows gives NULL.
            #[unsafe(no_mangle)]
            pub extern "C" fn kcalloc(count: usize, size: usize, flags: c_int) -> *mut c_void {
                library!().alloc_array(count, size, flags)
            }

            /// Resizes `block`, which may move to any address aligned to 16. NULL is allocated anew, and
            /// size 0 frees the block and returns NULL. A failure leaves the block as it was, and making
            /// one smaller never fails. New bytes are zero if this and all earlier calls had `M_ZERO`.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn krealloc(
                block: *mut c_void,
                size: usize,
                flags: c_int,
            ) -> *mut c_void {
                // SAFETY: C passes a null or live block.
                unsafe { library!().realloc(block, size, flags) }
            }

            /// Frees a live block, on any CPU. NULL does nothing. A zone's items go to `uma_zfree`. A second
            /// free in a row is fatal. Only the debug build is sure to notice any other double free.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn kfree(block: *mut c_void) {
                // SAFETY: C passes a null or live block.
                unsafe { library!().free(block) }
            }

            /// The bytes of a live block that may be used: at least what was asked for. 0 for NULL.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn ksize(block: *const c_void) -> usize {
                // SAFETY: C passes a null or live block.
                unsafe { library!().usable_size(block) }
            }

            /// Hands `print` a table of the zones and size classes, like that of `vmstat -z`.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn umalloc_print_stats(print: umalloc_print, arg: *mut c_void) {
                // SAFETY: C passes a `print` that takes `arg`.
                unsafe { library!().print_stats(print, arg) }
            }

            /// Hands `print` a few lines on why a block of `size` bytes aligned to `align` cannot be had now,
            /// with the figures and the largest zones. Returns the `UMALLOC_CAUSE_*` value. `print` may be NULL.
            /// An `align` that is not a power of two is refused with -1.
            ///
            /// It is fit for a panic handler: it allocates nothing, calls no source or `fini`, and gives up on
            /// a lock that stays held.
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn umalloc_diagnose(
                size: usize,
                align: usize,
                print: umalloc_print,
                arg: *mut c_void,
            ) -> c_int {
                // SAFETY: C passes a `print` that takes `arg`.
                unsafe { library!().diagnose(size, align, print, arg) }
            }

            /// Where the heap's bytes are.
            #[unsafe(no_mangle)]
            pub extern "C" fn umalloc_get_totals() -> umalloc_totals {
                library!().totals()
            }

            /// Checks all of the heap's structures, while nobody is using it. Returns 0, or says what is
            /// wrong and returns -1.
            #[unsafe(no_mangle)]
            pub extern "C" fn umalloc_check() -> c_int {
                library!().check()
            }

            // The header's functions end.
        };
    };
}
