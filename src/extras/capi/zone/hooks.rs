//! C's callbacks, as a zone's hooks and store.

use core::ffi::{c_int, c_void};
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};

use super::deferred::Deferral;
use super::supplier::SupplierRef;
use crate::core::HANDFUL;
use crate::core::{AllocFlags, HookError, Hooks, ItemStore};
use crate::extras::capi::abi::{
    M_NORECLAIM, M_NOWAIT, M_WAITOK, UMA_ANYDOMAIN, uma_ctor, uma_dtor, uma_fini, uma_import,
    uma_init, uma_release,
};

/// What the `arg` of [`Hooks::ctor`] points to.
pub(super) struct Request {
    /// The caller's argument.
    pub(super) arg: *mut c_void,
    /// The caller's flags.
    pub(super) flags: c_int,
}

/// The four hooks of an item's life, as C gives them.
pub type LifeCycle = (uma_ctor, uma_dtor, uma_init, uma_fini);

/// A cache zone's store, and the argument of both its functions.
pub type Store = (uma_import, uma_release, *mut c_void);

/// A zone's callbacks. The header requires C's hooks to suit the zone's items, and to work on any CPU.
#[derive(Clone, Copy)]
pub(super) struct Callbacks {
    /// Bytes in an item, not negative.
    pub(super) size: c_int,
    /// Items are zeroed before `init`.
    pub(super) zero_first: bool,
    /// The hooks.
    pub(super) life: LifeCycle,
    /// The store, if this is a cache zone.
    pub(super) store: Store,
    /// What else an SMR zone has. The hooks do not use it.
    pub(super) deferral: Option<Deferral>,
    /// The page supplier of the zone's keg, which the zone holds. The hooks do not use it either.
    pub(super) supplier: Option<SupplierRef>,
}

impl Callbacks {
    /// Those of a plain zone, whose items have `size` bytes and this `life`.
    pub(super) fn new(size: c_int, life: LifeCycle) -> Self {
        Self {
            size,
            zero_first: false,
            life,
            store: (None, None, ptr::null_mut()),
            deferral: None,
            supplier: None,
        }
    }
}

// SAFETY: the store's argument is only passed back to its functions, which work on any CPU. A
// deferral and a supplier keep their state behind locks and atomics.
unsafe impl Send for Callbacks {}
// SAFETY: no field is written after the zone is made, and any CPU may use each, as for `Send`.
unsafe impl Sync for Callbacks {}

/// The `flags` that an `init` or an import is given, in a request with these.
fn hook_flags(flags: AllocFlags) -> c_int {
    let wait = if flags.contains(AllocFlags::WAIT) {
        M_WAITOK
    } else {
        M_NOWAIT
    };
    wait | if flags.contains(AllocFlags::NO_RECLAIM) {
        M_NORECLAIM
    } else {
        0
    }
}

/// The result of a hook that returned `status`, if there is a hook.
#[inline]
fn outcome(status: Option<c_int>) -> Result<(), HookError> {
    match status {
        None | Some(0) => Ok(()),
        Some(_) => Err(HookError),
    }
}

impl Hooks for Callbacks {
    fn keeps_state(&self) -> bool {
        let (_, _, init, fini) = self.life;
        self.zero_first || init.is_some() || fini.is_some()
    }

    unsafe fn init(&self, item: NonNull<u8>, flags: AllocFlags) -> Result<(), HookError> {
        let (_, _, init, _) = self.life;
        // SAFETY: the caller has the item to itself, and it has this size. The header requires the
        // hook to accept such an item.
        unsafe {
            if self.zero_first {
                item.write_bytes(0, self.size as usize);
            }
            outcome(init.map(|init| init(item.as_ptr().cast(), self.size, hook_flags(flags))))
        }
    }

    unsafe fn fini(&self, item: NonNull<u8>) {
        if let (_, _, _, Some(fini)) = self.life {
            // SAFETY: the caller passes a free, built item, which the header requires `fini` to accept.
            unsafe { fini(item.as_ptr().cast(), self.size) }
        }
    }

    /// `arg` points to a [`Request`]. It is never null, since only `Library::take` allocates from
    /// these zones.
    #[inline]
    unsafe fn ctor(&self, item: NonNull<u8>, arg: *mut ()) -> Result<(), HookError> {
        let (ctor, ..) = self.life;
        // SAFETY: `Library::take` passes a live `Request`, whose argument suits C's hook.
        outcome(ctor.map(|ctor| unsafe {
            let Request { arg, flags } = arg.cast::<Request>().read();
            ctor(item.as_ptr().cast(), self.size, arg, flags)
        }))
    }

    #[inline]
    unsafe fn dtor(&self, item: NonNull<u8>, arg: *mut ()) {
        if let (_, Some(dtor), ..) = self.life {
            // SAFETY: the caller passes an item that is being freed, with the argument that C gave.
            unsafe { dtor(item.as_ptr().cast(), self.size, arg.cast()) }
        }
    }
}

// SAFETY: `import` counts only places that it has written. The header requires C's store to give
// items that suit the hooks, and none twice.
unsafe impl ItemStore for Callbacks {
    fn import(&self, places: &mut [MaybeUninit<NonNull<u8>>], flags: AllocFlags) -> usize {
        let (Some(import), _, arg) = self.store else {
            return 0;
        };
        // A count that is out of range, or a null item, must not reach a bucket.
        let (mut items, most) = (
            [ptr::null_mut(); HANDFUL],
            places.len().min(HANDFUL) as c_int,
        );
        // SAFETY: `items` has room for `most`, and `arg` is what C gave for this function.
        let count = unsafe {
            import(
                arg,
                items.as_mut_ptr(),
                most,
                UMA_ANYDOMAIN,
                hook_flags(flags),
            )
        };
        let items = items.into_iter().take(count.clamp(0, most) as usize);
        (items.filter_map(NonNull::new).zip(places)).fold(0, |count, (item, place)| {
            place.write(item.cast());
            count + 1
        })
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
