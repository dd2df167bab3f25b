//! C's callbacks, as a zone's hooks, its store, and the watcher of its limit.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};

use super::abi::{M_NORECLAIM, M_NOWAIT, M_WAITOK, UMA_ANYDOMAIN, uma_maxaction_t, uma_zone_t};
use super::abi::{uma_ctor, uma_dtor, uma_fini, uma_import, uma_init, uma_release};
use super::{Complain, valid_start};
use crate::core::{AllocFlags, HANDFUL, HookError, Hooks, ItemStore, LimitWatcher};
use crate::platform::Platform;
use crate::platform::lock::Lock;

/// A zone's callbacks. The header requires C's hooks to suit the zone's items, and to work on any CPU.
#[derive(Clone)]
pub(super) struct Callbacks<K> {
    /// Bytes in an item, not negative.
    pub(super) size: c_int,
    /// Items are zeroed before `init`.
    pub(super) zero_first: bool,
    ctor: uma_ctor,
    dtor: uma_dtor,
    init: uma_init,
    fini: uma_fini,
    /// A cache zone's store, and the argument of both its functions.
    pub(super) store: (uma_import, uma_release, *mut c_void),
    /// The page supplier of the zone's keg, which the hooks only keep alive.
    pub(super) supplier: K,
}

impl<K> Callbacks<K> {
    /// Those of a plain zone, whose items have `size` bytes.
    pub(super) fn new(
        size: c_int,
        (ctor, dtor, init, fini): (uma_ctor, uma_dtor, uma_init, uma_fini),
        supplier: K,
    ) -> Self {
        Self {
            size,
            zero_first: false,
            ctor,
            dtor,
            init,
            fini,
            store: (None, None, ptr::null_mut()),
            supplier,
        }
    }
}

// SAFETY: the store's argument is only passed back to its functions, which work on any CPU.
unsafe impl<K: Send> Send for Callbacks<K> {}
// SAFETY: no field is written after the zone is made, and any CPU may use each, as for `Send`.
unsafe impl<K: Sync> Sync for Callbacks<K> {}

/// What the `arg` of [`Hooks::ctor`] points to: the caller's argument and flags.
pub(super) type Request = (*mut c_void, c_int);

/// The `flags` that an `init` or an import is given, in a request with these.
fn hook_flags(flags: AllocFlags) -> c_int {
    let mut theirs = M_NOWAIT;
    if flags.contains(AllocFlags::WAIT) {
        theirs = M_WAITOK;
    }
    if flags.contains(AllocFlags::NO_RECLAIM) {
        theirs |= M_NORECLAIM;
    }
    theirs
}

/// The result of a hook that returned `status`, if there is a hook.
#[inline]
fn outcome(status: Option<c_int>) -> Result<(), HookError> {
    match status {
        None | Some(0) => Ok(()),
        Some(_) => Err(HookError),
    }
}

impl<K: Clone + Send + Sync + 'static> Hooks for Callbacks<K> {
    fn keeps_state(&self) -> bool {
        self.zero_first || self.init.is_some() || self.fini.is_some()
    }

    unsafe fn init(&self, item: NonNull<u8>, flags: AllocFlags) -> Result<(), HookError> {
        let mem = item.as_ptr().cast();
        // SAFETY: the caller has the item to itself, and it has this size. The header requires the
        // hook to accept such an item.
        unsafe {
            if self.zero_first {
                item.write_bytes(0, self.size as usize);
            }
            outcome(
                self.init
                    .map(|init| init(mem, self.size, hook_flags(flags))),
            )
        }
    }

    unsafe fn fini(&self, item: NonNull<u8>) {
        if let Some(fini) = self.fini {
            // SAFETY: the caller passes a free, built item, which the header requires `fini` to accept.
            unsafe { fini(item.as_ptr().cast(), self.size) }
        }
    }

    /// `arg` points to a [`Request`]. It is never null, since only `Handle::take` allocates from
    /// these zones.
    #[inline]
    unsafe fn ctor(&self, item: NonNull<u8>, arg: *mut ()) -> Result<(), HookError> {
        // SAFETY: `Handle::take` passes a live `Request`, whose argument suits C's hook.
        outcome(self.ctor.map(|ctor| unsafe {
            let (arg, flags) = arg.cast::<Request>().read();
            ctor(item.as_ptr().cast(), self.size, arg, flags)
        }))
    }

    #[inline]
    unsafe fn dtor(&self, item: NonNull<u8>, arg: *mut ()) {
        if let Some(dtor) = self.dtor {
            // SAFETY: the caller passes an item that is being freed, with the argument that C gave.
            unsafe { dtor(item.as_ptr().cast(), self.size, arg.cast()) }
        }
    }
}

// SAFETY: `import` counts only places that hold an item. The header requires C's store to give items
// that suit the hooks, and none twice.
unsafe impl<K: Sync> ItemStore for Callbacks<K> {
    fn import(&self, places: &mut [MaybeUninit<NonNull<u8>>], flags: AllocFlags) -> usize {
        let (Some(import), _, arg) = self.store else {
            return 0;
        };
        let (store, most) = (places.as_mut_ptr().cast(), places.len().min(HANDFUL));
        // SAFETY: `store` has room for `most` pointers, which are initialised before C sees them. `arg`
        // is what C gave for this function.
        unsafe {
            ptr::write_bytes(store, 0, most);
            let count = import(arg, store, most as c_int, UMA_ANYDOMAIN, hook_flags(flags));
            // A count that is out of range, or a null item, must not reach a bucket.
            let mut kept = 0;
            for index in 0..count.clamp(0, most as c_int) as usize {
                store.add(kept).write(store.add(index).read());
                kept += usize::from(!store.add(kept).read().is_null());
            }
            kept
        }
    }

    unsafe fn release(&self, items: &[NonNull<u8>]) {
        let (_, Some(release), arg) = self.store else {
            return;
        };
        for items in items.chunks(HANDFUL) {
            // C may write to the array, so it gets a copy.
            let mut copy = [ptr::null_mut(); HANDFUL];
            (copy.iter_mut().zip(items)).for_each(|(place, item)| *place = item.as_ptr().cast());
            // SAFETY: the caller promises that the items came from this store, and are not in use.
            unsafe { release(arg, copy.as_mut_ptr(), items.len() as c_int) };
        }
    }
}

/// What a zone does when a request meets its limit.
#[derive(Clone, Copy)]
pub(super) struct AtLimit {
    /// The zone's handle, for the action.
    pub(super) zone: uma_zone_t,
    pub(super) action: uma_maxaction_t,
    /// Null, or a C string that lasts as long as the zone.
    pub(super) warning: *const c_char,
    /// Shows it.
    pub(super) complain: Complain,
    /// Requests that have met the limit since it was set.
    pub(super) requests: u64,
}

// SAFETY: the pointers are to a zone and to a constant string, which any CPU may use.
unsafe impl Send for AtLimit {}

/// That, as the zone's watcher.
pub(super) struct Alarm<P>(pub(super) Lock<AtLimit>, pub(super) PhantomData<fn() -> P>);

impl<P: Platform> LimitWatcher for Alarm<P> {
    fn limit_met(&self, name: &'static str) {
        let mut locked = self.0.lock::<P>();
        locked.requests += 1;
        let at_limit = *locked;
        drop(locked);
        // There is no clock to ration warnings by, so the gap between them doubles.
        if !at_limit.warning.is_null() && at_limit.requests.is_power_of_two() {
            // SAFETY: the header requires the warning to be a C string that lasts as long as the zone.
            let text = valid_start(unsafe { CStr::from_ptr(at_limit.warning) }.to_bytes());
            (at_limit.complain)(format_args!("[zone: {name}] {text}"));
        }
        if let Some(action) = at_limit.action {
            // SAFETY: whoever set the action promises that it may be called with its zone, which is
            // live since it is serving a request.
            unsafe { action(at_limit.zone, 1) };
        }
    }
}
