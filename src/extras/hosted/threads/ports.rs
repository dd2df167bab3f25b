//! Which thread has which port.

use core::cell::Cell;
use core::ffi::c_void;
use core::ptr::{self, NonNull};

use super::{HEAP, Threads, exit, os};
use crate::core::source::PAGE;
use crate::platform::guard::Port;
use crate::platform::lock::Lock;
use crate::platform::sync::{AtomicPtr, Ordering};

/// A port that one thread has at a time. It is never freed, so that other threads can visit it even
/// if its thread ends without notice.
#[repr(C, align(128))]
pub(super) struct ThreadPort {
    /// First, so that a hit needs no offset.
    pub(super) port: Port,
    /// Its thread's numbers, unless it is vacant. It is used under the lock of [`OWNERS`].
    owner: Cell<Option<[i32; 2]>>,
    /// The one that was made before it.
    older: Option<&'static ThreadPort>,
}

// SAFETY: the only cell is used under a lock.
unsafe impl Sync for ThreadPort {}

impl ThreadPort {
    /// A vacant one, which is closed.
    const fn new(older: Option<&'static Self>) -> Self {
        Self {
            port: Port::closed(),
            owner: Cell::new(None),
            older,
        }
    }

    /// Makes it vacant if its thread, which is gone, was not cut off in mid-hit. The next thread
    /// inherits its cache. The lock of [`OWNERS`] is held.
    fn inherit(&self) {
        // Acquire: pairs with the end of the thread's last hit.
        if self.port.ready.load(Ordering::Acquire) {
            self.owner.set(None);
        }
    }
}

/// That of every thread that has none. It never opens, so each hit misses.
static NO_PORT: ThreadPort = ThreadPort::new(None);
/// The newest port. It changes under the lock of [`OWNERS`].
static NEWEST: AtomicPtr<ThreadPort> = AtomicPtr::new(ptr::null_mut());
/// Guards the ports' owners. It is taken alone.
static OWNERS: Lock<()> = Lock::new(());

std::thread_local! {
    /// This thread's port. It is a pointer because Rust 1.88 refuses a reference to the static here.
    static PORT: Cell<NonNull<ThreadPort>> = const { Cell::new(NonNull::new((&raw const NO_PORT).cast_mut()).unwrap()) };
    /// This thread has tried for a port, and will not again: it has one, or is ending.
    static ASKED: Cell<bool> = const { Cell::new(false) };
}

/// This thread's port, or [`NO_PORT`].
#[inline(always)] // A hit calls nothing.
pub(super) fn current() -> &'static ThreadPort {
    // SAFETY: `PORT` only ever holds the address of a port, and ports are never freed.
    (PORT.try_with(|own| unsafe { own.get().as_ref() })).unwrap_or(&NO_PORT)
}

/// This thread's port, if it has one.
#[inline]
pub(super) fn own() -> Option<&'static ThreadPort> {
    Some(current()).filter(|&port| !ptr::eq(port, &NO_PORT))
}

/// Every port, taken or vacant.
pub(super) fn all() -> impl Iterator<Item = &'static ThreadPort> {
    // SAFETY: `NEWEST` is null or a port, and ports are never freed. Acquire: pairs with the store
    // in `take_vacant`, so the port is initialised.
    let newest = unsafe { NEWEST.load(Ordering::Acquire).as_ref() };
    core::iter::successors(newest, |port| port.older)
}

/// A number that no other live thread has.
pub(super) fn thread_number() -> Option<usize> {
    ASKED.try_with(|asked| asked.as_ptr().addr()).ok()
}

/// Takes a vacant port, making a page of them if there is none.
fn take_vacant() -> Option<&'static ThreadPort> {
    let vacant = || all().find(|port| port.owner.get().is_none());
    loop {
        let owners = OWNERS.lock::<Threads>();
        // glibc may call `free` after a thread's last destructor. If that is the thread's first request,
        // it takes a port that no destructor will give back. Asking after every thread only when their
        // number has doubled keeps the average number of system calls constant.
        if vacant().is_none() && all().count().is_power_of_two() {
            let abandoned = all().filter(|port| port.owner.get().is_some_and(os::has_ended));
            abandoned.for_each(ThreadPort::inherit);
        }
        if let Some(port) = vacant() {
            port.owner.set(Some(os::this_thread()));
            return Some(port);
        }
        // The system's allocator may be this very heap.
        drop(owners);
        let page: NonNull<ThreadPort> = os::map(PAGE)?.cast();
        let _owners = OWNERS.lock::<Threads>();
        for index in 0..PAGE / size_of::<ThreadPort>() {
            // SAFETY: `map` gave a fresh, aligned page, which is never unmapped.
            unsafe { page.add(index).write(ThreadPort::new(all().next())) };
            // Release: publishes the port to `all`.
            NEWEST.store(page.as_ptr().wrapping_add(index), Ordering::Release);
        }
    }
}

/// Marks `port` as vacant.
fn vacate(port: &ThreadPort) {
    let _owners = OWNERS.lock::<Threads>();
    port.owner.set(None);
}

/// Gives this thread a port, the first time that it asks.
#[cold]
pub(super) fn claim() -> Option<&'static ThreadPort> {
    // The key's calls may allocate, and that request must find that the thread has asked.
    if ASKED.try_with(|asked| asked.replace(true)) != Ok(false) {
        return None;
    }
    let key = exit::Key::<GiveBack>::get()?;
    let port = take_vacant()?;
    if PORT.try_with(|own| own.set(port.into())).is_err() {
        vacate(port);
    } else if !key.arm(ptr::from_ref(port).cast()) {
        give_back();
    }
    own()
}

/// Gives back this thread's cache and port. Its later requests go straight to the depots.
fn give_back() {
    if let Some(port) = own() {
        HEAP.flush_this_cpu();
        if PORT.try_with(|own| own.set((&NO_PORT).into())).is_ok() {
            vacate(port);
        }
    }
}

/// Does that as a thread ends.
struct GiveBack;

impl exit::Destructor for GiveBack {
    fn run(port: *const c_void) {
        // macOS has reset the thread-locals by now, so only the key's value still names the port. On
        // Linux the value can be stale: glibc passes one that was set after a thread's last destructor on
        // to the next thread on that stack. On Windows it may be that of another thread's fiber.
        if cfg!(unix)
            && !os::IS_LINUX
            && let Some(port) = NonNull::new(port.cast_mut())
        {
            // Where a thread-local is out of reach, the thread has no way into the port, which only leaks.
            let _ = ASKED.try_with(|asked| asked.set(true));
            let _ = PORT.try_with(|own| own.set(port.cast()));
        }
        give_back();
    }
}

/// Makes the ports of all other threads vacant, in the child of a fork.
pub(super) fn vacate_others() {
    let _owners = OWNERS.lock::<Threads>();
    all().for_each(ThreadPort::inherit);
    own().inspect(|port| port.owner.set(Some(os::this_thread())));
}

#[cfg(all(test, unix, any(umalloc_portable, not(target_os = "linux"))))]
mod tests {
    use super::*;

    /// macOS does this to a thread before it runs the destructors of keys.
    #[test]
    fn a_port_comes_back_though_thread_locals_were_reset() {
        let thread = std::thread::spawn(|| {
            let port = claim().unwrap();
            PORT.set((&NO_PORT).into());
            ASKED.set(false);
            port
        });
        assert_eq!(thread.join().unwrap().owner.get(), None);
    }
}
