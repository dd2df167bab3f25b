//! What a zone's owner may plug into it: the items' life cycle, and a store in place of a keg.

use core::fmt;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use super::AllocFlags;
use crate::core::arena::Item;
use crate::platform::asan;
use crate::platform::fault::no_unwind;

/// A hook could not do its work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct HookError;

impl fmt::Display for HookError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a zone's hook failed")
    }
}

impl core::error::Error for HookError {}

/// The life cycle of a zone's items: `init`, any number of `ctor` and `dtor` pairs, then `fini`.
///
/// Hooks run with no lock or guard held, and may allocate. `init` and `fini` run on a clone that
/// the heap keeps, wherever memory is taken or reclaimed, which may be in another task's
/// allocation, in a free to the zone or in an interrupt handler; a panic in them aborts. A panic in
/// `ctor` or `dtor` leaks the item.
///
/// Safe code chooses a zone's size and alignment. Hooks that touch an item rely on both, so their
/// type, and any zone that would show them through [`hooks`](crate::Zone::hooks), stay private to
/// the module that makes the zone.
pub trait Hooks: Clone + Send + Sync + 'static {
    /// Whether a free item holds state that its next user relies on. Such items are never zeroed.
    /// Hooks without an `init` can say no.
    fn keeps_state(&self) -> bool {
        true
    }

    /// Runs once, when the item's memory joins the zone. `flags` are for any request that the hook
    /// makes: they have [`WAIT`](AllocFlags::WAIT) if its caller may sleep, and
    /// [`NO_RECLAIM`](AllocFlags::NO_RECLAIM) if its caller's have.
    ///
    /// # Errors
    ///
    /// On failure the zone keeps the items that it has built, and the request fails if there are none.
    ///
    /// # Safety
    ///
    /// `item` is an item of the zone, with any contents, that nothing else is using.
    unsafe fn init(&self, item: NonNull<u8>, flags: AllocFlags) -> Result<(), HookError> {
        let _ = (item, flags);
        Ok(())
    }

    /// Runs once, when the item's memory leaves the zone.
    ///
    /// # Safety
    ///
    /// `item` is a free item of the zone, on which `init` succeeded.
    unsafe fn fini(&self, item: NonNull<u8>) {
        let _ = item;
    }

    /// Runs on every allocation, with the caller's argument, or null.
    ///
    /// # Errors
    ///
    /// On failure the zone keeps the item, without `dtor`, and the request fails.
    ///
    /// # Safety
    ///
    /// `item` is a free item of the zone, on which `init` succeeded. `arg` is null, or what these
    /// hooks document.
    #[inline]
    unsafe fn ctor(&self, item: NonNull<u8>, arg: *mut ()) -> Result<(), HookError> {
        let _ = (item, arg);
        Ok(())
    }

    /// Runs on every free, with the caller's argument, or null.
    ///
    /// # Safety
    ///
    /// `item` is an item of the zone that is being freed. `arg` is as for `ctor`.
    #[inline]
    unsafe fn dtor(&self, item: NonNull<u8>, arg: *mut ()) {
        let _ = (item, arg);
    }
}

/// No hooks, at no cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoHooks;

impl Hooks for NoHooks {
    fn keeps_state(&self) -> bool {
        false
    }
}

/// Where a cache zone gets its items, which may be anything that fits a non-null pointer: the zone
/// never follows one.
///
/// It is called as [`Hooks::init`] is: on a clone, with no lock held, and a panic aborts.
///
/// # Safety
///
/// [`import`](Self::import) initialises as many places as it says. The items are what the zone's
/// hooks expect, and none is given out again before it is released.
pub unsafe trait ItemStore: Sync {
    /// Writes items to the first of `places`, and returns how many; 0 if it has none. `flags` are
    /// as for [`Hooks::init`].
    fn import(&self, places: &mut [MaybeUninit<NonNull<u8>>], flags: AllocFlags) -> usize;

    /// Takes items back.
    ///
    /// # Safety
    ///
    /// They came from `import`, and are no longer in use.
    unsafe fn release(&self, items: &[NonNull<u8>]);
}

/// What happens to an item when its memory joins a zone and when it leaves.
pub(crate) trait Life: Sync {
    /// Prepares `item` for a request with `flags`, and says whether that worked.
    ///
    /// # Safety
    ///
    /// `item` is the caller's, and not prepared. No lock or guard is held.
    unsafe fn begin(&self, item: Item, flags: AllocFlags) -> bool;

    /// Undoes [`Life::begin`].
    ///
    /// # Safety
    ///
    /// `item` is the caller's, and prepared. No lock or guard is held.
    unsafe fn end(&self, item: Item);
}

/// Views a zone's hooks as its store.
pub(crate) type AsStore<L> = fn(&L) -> &dyn ItemStore;

/// A zone's hooks with their type erased, for the slow paths that all zones share.
pub(crate) trait Callbacks: Sync {
    /// The life cycle, unless there is nothing to do.
    fn life(&self) -> Option<&dyn Life>;

    /// The store of a cache zone.
    fn store(&self) -> Option<&dyn ItemStore>;
}

/// The heap's clone of a zone's hooks.
pub(crate) struct Plugged<L> {
    /// The hooks.
    pub(crate) hooks: L,
    /// Bytes of the heap in an item: none in a cache zone.
    pub(crate) size: usize,
    /// Items are zeroed before `init`.
    pub(crate) zero_first: bool,
    /// The hooks as a store, for a cache zone.
    pub(crate) as_store: Option<AsStore<L>>,
}

impl<L: Hooks> Callbacks for Plugged<L> {
    fn life(&self) -> Option<&dyn Life> {
        let has_hooks = core::any::TypeId::of::<L>() != core::any::TypeId::of::<NoHooks>();
        (has_hooks || self.zero_first).then_some(self)
    }

    fn store(&self) -> Option<&dyn ItemStore> {
        self.as_store.map(|as_store| as_store(&self.hooks))
    }
}

impl<L: Hooks> Life for Plugged<L> {
    unsafe fn begin(&self, item: Item, flags: AllocFlags) -> bool {
        asan::unpoison(item.addr().get(), self.size);
        // SAFETY: the item is the caller's, and one that is zeroed is a keg's, with this size.
        no_unwind(|| unsafe {
            if self.zero_first {
                item.write_bytes(0, self.size);
            }
            self.hooks.init(item, flags.for_hook()).is_ok()
        })
    }

    unsafe fn end(&self, item: Item) {
        asan::unpoison(item.addr().get(), self.size);
        // SAFETY: the item is the caller's, and `init` succeeded on it.
        no_unwind(|| unsafe { self.hooks.fini(item) });
    }
}
