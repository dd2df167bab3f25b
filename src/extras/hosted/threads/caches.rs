//! Which thread has which cache.

use core::cell::Cell;
use core::ffi::c_void;
use core::ptr::{self, NonNull};

use super::{HEAP, Threads, exit, os};
use crate::core::source::PAGE;
use crate::platform::guard::Cache;
use crate::platform::lock::Lock;
use crate::platform::sync::{AtomicPtr, Ordering};

/// A cache that one thread has at a time. It is never freed, so that other threads can visit it even
/// if its thread ends without notice.
#[repr(C, align(128))]
pub(super) struct ThreadCache {
    /// First, so that a hit needs no offset.
    pub(super) cache: Cache,
    /// Its thread's numbers, unless it is vacant. It is used under the lock of [`OWNERS`].
    owner: Cell<Option<[i32; 2]>>,
    /// The one that was made before it.
    older: Option<&'static ThreadCache>,
}

// SAFETY: the only cell is used under a lock.
unsafe impl Sync for ThreadCache {}

impl ThreadCache {
    /// A vacant one, which is closed.
    const fn new(older: Option<&'static Self>) -> Self {
        Self {
            cache: Cache::closed(),
            owner: Cell::new(None),
            older,
        }
    }

    /// Makes it vacant if its thread, which is gone, was not cut off in mid-hit. The next thread
    /// inherits its items. The lock of [`OWNERS`] is held.
    fn inherit(&self) {
        // Acquire: pairs with the end of the thread's last hit.
        if self.cache.ready.load(Ordering::Acquire) {
            self.owner.set(None);
        }
    }
}

/// That of every thread that has none. It never opens, so each hit misses.
static NO_CACHE: ThreadCache = ThreadCache::new(None);
/// The newest cache. It changes under the lock of [`OWNERS`].
static NEWEST: AtomicPtr<ThreadCache> = AtomicPtr::new(ptr::null_mut());
/// Guards the caches' owners. It is taken alone.
static OWNERS: Lock<()> = Lock::new(());

std::thread_local! {
    /// This thread's cache. It is a pointer because Rust 1.88 refuses a reference to the static here.
    static CACHE: Cell<NonNull<ThreadCache>> = const { Cell::new(NonNull::new((&raw const NO_CACHE).cast_mut()).unwrap()) };
    /// This thread has tried for a cache, and will not again: it has one, or is ending.
    static ASKED: Cell<bool> = const { Cell::new(false) };
}

/// This thread's cache, or [`NO_CACHE`].
#[inline(always)] // A hit calls nothing.
pub(super) fn current() -> &'static ThreadCache {
    // SAFETY: `CACHE` only ever holds the address of a cache, and caches are never freed.
    (CACHE.try_with(|own| unsafe { own.get().as_ref() })).unwrap_or(&NO_CACHE)
}

/// This thread's cache, if it has one.
#[inline]
pub(super) fn own() -> Option<&'static ThreadCache> {
    Some(current()).filter(|&cache| !ptr::eq(cache, &NO_CACHE))
}

/// Every cache, taken or vacant.
pub(super) fn all() -> impl Iterator<Item = &'static ThreadCache> {
    // SAFETY: `NEWEST` is null or a cache, and caches are never freed. Acquire: pairs with the store
    // in `take_vacant`, so the cache is initialised.
    let newest = unsafe { NEWEST.load(Ordering::Acquire).as_ref() };
    core::iter::successors(newest, |cache| cache.older)
}

/// A number that no other live thread has.
pub(super) fn thread_number() -> Option<usize> {
    ASKED.try_with(|asked| asked.as_ptr().addr()).ok()
}

/// Takes a vacant cache, making a page of them if there is none.
fn take_vacant() -> Option<&'static ThreadCache> {
    let vacant = || all().find(|cache| cache.owner.get().is_none());
    loop {
        let owners = OWNERS.lock::<Threads>();
        // glibc may call `free` after a thread's last destructor. If that is the thread's first request,
        // it takes a cache that no destructor will give back. Asking after every thread only when their
        // number has doubled keeps the average number of system calls constant.
        if vacant().is_none() && all().count().is_power_of_two() {
            let abandoned = all().filter(|cache| cache.owner.get().is_some_and(os::has_ended));
            abandoned.for_each(ThreadCache::inherit);
        }
        if let Some(cache) = vacant() {
            cache.owner.set(Some(os::this_thread()));
            return Some(cache);
        }
        // The system's allocator may be this very heap.
        drop(owners);
        let page: NonNull<ThreadCache> = os::map(PAGE)?.cast();
        let _owners = OWNERS.lock::<Threads>();
        for index in 0..PAGE / size_of::<ThreadCache>() {
            // SAFETY: `map` gave a fresh, aligned page, which is never unmapped.
            unsafe { page.add(index).write(ThreadCache::new(all().next())) };
            // Release: publishes the cache to `all`.
            NEWEST.store(page.as_ptr().wrapping_add(index), Ordering::Release);
        }
    }
}

/// Marks `cache` as vacant.
fn vacate(cache: &ThreadCache) {
    let _owners = OWNERS.lock::<Threads>();
    cache.owner.set(None);
}

/// Gives this thread a cache, the first time that it asks.
#[cold]
pub(super) fn claim() -> Option<&'static ThreadCache> {
    // The key's calls may allocate, and that request must find that the thread has asked.
    if ASKED.try_with(|asked| asked.replace(true)) != Ok(false) {
        return None;
    }
    let key = exit::Key::<GiveBack>::get()?;
    let cache = take_vacant()?;
    if CACHE.try_with(|own| own.set(cache.into())).is_err() {
        vacate(cache);
    } else if !key.arm(ptr::from_ref(cache).cast()) {
        give_back();
    }
    own()
}

/// Empties this thread's cache, and gives it up. Its later requests go straight to the depots.
fn give_back() {
    if let Some(cache) = own() {
        HEAP.flush_this_cpu();
        if CACHE.try_with(|own| own.set((&NO_CACHE).into())).is_ok() {
            vacate(cache);
        }
    }
}

/// Does that as a thread ends.
struct GiveBack;

impl exit::Destructor for GiveBack {
    fn run(cache: *const c_void) {
        // macOS has reset the thread-locals by now, so only the key's value still names the cache. On
        // Linux the value can be stale: glibc passes one that was set after a thread's last destructor on
        // to the next thread on that stack. On Windows it may be that of another thread's fiber.
        if cfg!(unix)
            && !os::IS_LINUX
            && let Some(cache) = NonNull::new(cache.cast_mut())
        {
            // Where a thread-local is out of reach, the thread has no way into the cache, which only leaks.
            let _ = ASKED.try_with(|asked| asked.set(true));
            let _ = CACHE.try_with(|own| own.set(cache.cast()));
        }
        give_back();
    }
}

/// Makes the caches of all other threads vacant, in the child of a fork.
pub(super) fn vacate_others() {
    let _owners = OWNERS.lock::<Threads>();
    all().for_each(ThreadCache::inherit);
    own().inspect(|cache| cache.owner.set(Some(os::this_thread())));
}

#[cfg(all(test, unix, any(umalloc_portable, not(target_os = "linux"))))]
mod tests {
    use super::*;

    /// macOS does this to a thread before it runs the destructors of keys.
    #[test]
    fn a_cache_comes_back_though_thread_locals_were_reset() {
        let thread = std::thread::spawn(|| {
            let cache = claim().unwrap();
            CACHE.set((&NO_CACHE).into());
            ASKED.set(false);
            cache
        });
        assert_eq!(thread.join().unwrap().owner.get(), None);
    }
}
