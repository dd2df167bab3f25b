//! The pinned guard.

use core::ptr;

use super::Access;
use super::{Cache, Cpus, Guard};
use crate::platform::Platform;
use crate::platform::sync::{Ordering, compiler_fence};

/// Plain loads and stores. It rests on the promise that CPU numbers are exact and that the caller
/// stays on its CPU; see [`Platform`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Pinned;

impl Guard for Pinned {}

// SAFETY: by the platform's promise only this CPU enters its cache, so the only rivals are its own
// interrupt handlers. They see its accesses in program order, which the compiler fences keep, and
// that is why relaxed accesses are enough. A handler that runs between the load and the store in
// `try_enter` has finished before the store, and the cache is read only after it.
unsafe impl Access for Pinned {
    const PINS: bool = true;

    #[inline(always)]
    fn find<P: Platform>(cpus: &Cpus) -> Option<&Cache> {
        cpus.numbered(P::cpu()?)
    }

    #[inline(always)]
    fn find_for_hit<P: Platform>(cpus: &Cpus) -> Option<&Cache> {
        if !(1..=cpus.by_cpu.len()).contains(&P::HEAP_WORDS) {
            return Self::find::<P>(cpus);
        }
        // SAFETY: the platform promises that the word is 0, or what `attach` gave this CPU. That
        // is the offset of a cache numbered below `HEAP_WORDS`, which is the same for all platforms
        // that share the word. This heap has such a cache too.
        Some(unsafe { &*ptr::from_ref(cpus).cast::<Cache>().byte_add(P::heap_word()) })
    }

    #[inline]
    fn attach<P: Platform>(cpus: &Cpus) -> Option<&Cache> {
        let cpu = P::cpu()?;
        let cache = cpus.numbered(cpu)?;
        if cpu < P::HEAP_WORDS {
            // SAFETY: only umalloc may set the word. The caller is pinned, so this is the offset of
            // the cache of the CPU whose word is written.
            unsafe { P::set_heap_word(ptr::from_ref(cache).addr() - ptr::from_ref(cpus).addr()) };
        }
        Some(cache)
    }

    #[inline(always)]
    fn try_enter<P: Platform>(cache: &Cache) -> bool {
        if !cache.ready.load(Ordering::Relaxed) {
            return false;
        }
        cache.ready.store(false, Ordering::Relaxed);
        compiler_fence(Ordering::SeqCst);
        true
    }

    #[inline(always)]
    unsafe fn leave(cache: &Cache) {
        compiler_fence(Ordering::SeqCst);
        cache.ready.store(true, Ordering::Relaxed);
    }

    fn try_seize<P: Platform>(_cache: &Cache) -> bool {
        false
    }
}
