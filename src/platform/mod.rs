//! What the allocator needs to know about the machine: which CPU, interrupts and locks.
//!
//! | platform | guard | safe in interrupt handlers | you supply |
//! |---|---|---|---|
//! | [`Portable`] | hinted | no | nothing |
//! | `Kernel` | hinted | yes | nothing, or a CPU number ([`Cpu`]) |
//! | `PinnedKernel` | pinned | yes | a CPU number and pinning ([`PinnedCpu`]) |
//! | [`MachineMode`], [`PinnedMachineMode`] | as those two | yes | the same, in RISC-V's machine mode |
//! | `CriticalSection` | hinted | yes | an implementation of the `critical-section` crate |
//!
//! Anything else implements [`Platform`].

mod arch;
pub(crate) mod asan;
pub(crate) mod callout;
mod cpu;
#[cfg(feature = "critical-section")]
mod critical;
pub(crate) mod fault;
pub(crate) mod guard;
pub(crate) mod inconsistency;
pub(crate) mod local;
pub(crate) mod lock;
#[cfg(loom)]
#[doc(hidden)]
pub mod model;
mod portable;
pub(crate) mod rmw;
pub(crate) mod sync;

pub use arch::{Kernel, MachineMode, PinnedKernel, PinnedMachineMode};
pub use cpu::{AnyCpu, Cpu, PinnedCpu};
#[cfg(feature = "critical-section")]
pub use critical::CriticalSection;
pub use fault::{Fault, FaultKind};
pub use guard::{Guard, Hinted, Pinned};
pub use portable::Portable;

/// The size of a cache line on most hardware.
pub(crate) const CACHE_LINE: usize = 64;

/// Has the hardware start to fetch the cache line of `place`, on x86_64. It is no access, so it
/// cannot fault.
#[inline(always)]
pub(crate) fn prefetch(place: core::ptr::NonNull<u8>) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: every such CPU has the instruction, and it changes nothing that a program can see.
    unsafe {
        core::arch::asm!(
            "prefetcht0 [{}]",
            in(reg) place.as_ptr(),
            options(readonly, nostack, preserves_flags),
        );
    }
    let _ = place;
}

/// An address on the caller's stack.
///
/// It is read from the register where that is known. The address of a variable would give the caller a
/// frame, and turn its tail calls into calls.
#[inline(always)]
pub(crate) fn stack_address() -> usize {
    /// Returns what `$instruction` writes, on these architectures.
    macro_rules! read {
        ($instruction:literal on $($arch:literal)+) => {
            #[cfg(all(any($(target_arch = $arch),+), not(miri)))]
            {
                let address;
                // SAFETY: it only copies the stack pointer.
                unsafe {
                    core::arch::asm!($instruction, out(reg) address, options(pure, nomem, nostack, preserves_flags));
                }
                return address;
            }
        };
    }
    read!("mov {}, rsp" on "x86_64");
    read!("mov {}, sp" on "aarch64");
    read!("mv {}, sp" on "riscv32" "riscv64");
    #[allow(unreachable_code, reason = "it is for the other architectures")]
    {
        let marker = core::mem::MaybeUninit::<u8>::uninit();
        marker.as_ptr().addr()
    }
}

/// A field that keeps a value from being coerced to one over a supertype of `T`. That type may
/// have other `impl`s: another guard, or a source that never lent the heap's chunks.
///
/// ```compile_fail
/// use umalloc::{HeapOn, platform::Portable, source::NoSource};
/// fn coerce<'a>(heap: HeapOn<Portable, &'static NoSource>) -> HeapOn<Portable, &'a NoSource> {
///     heap
/// }
/// ```
pub(crate) type Invariant<T> = core::marker::PhantomData<fn(T) -> T>;

/// The machine under a heap. It is a type, never a value, so every call is direct.
///
/// # Safety
///
/// - No function unwinds, and none but [`wait`](Self::wait), [`unpin`](Self::unpin),
///   [`cross_call`](Self::cross_call) and [`fatal`](Self::fatal) uses the heap.
/// - With the [`Pinned`] guard, no two CPUs ever get the same number from [`cpu`](Self::cpu), and
///   between [`pin`](Self::pin) and [`unpin`](Self::unpin) the caller is neither moved to another
///   CPU nor preempted by another task. Interrupt handlers may run there, each to its end.
/// - If [`HEAP_WORDS`](Self::HEAP_WORDS) is not 0, [`heap_word`](Self::heap_word) returns 0 or a
///   value that [`set_heap_word`](Self::set_heap_word) was given on the caller's CPU. Platforms
///   that share a word have the same `HEAP_WORDS` and the same CPU numbers.
/// - On a target without compare-and-swap, [`mask_interrupts`](Self::mask_interrupts) also keeps
///   out every other CPU, and orders memory as a lock does.
pub unsafe trait Platform: Sized + 'static {
    /// What protects a CPU's cache: [`Hinted`] or [`Pinned`].
    type Guard: Guard;

    /// The interrupt state that masking saves.
    type Interrupts: Copy;

    /// The CPUs numbered below this each lend the heap a word; see [`PinnedCpu::HEAP_WORDS`]. Only
    /// the [`Pinned`] guard uses it.
    const HEAP_WORDS: usize = 0;

    /// Masks the interrupts whose handlers use the heap. Calls nest, one for each lock taken.
    ///
    /// # Safety
    ///
    /// The caller undoes it on this CPU, before anything that was masked earlier is undone.
    unsafe fn mask_interrupts() -> Self::Interrupts;

    /// Undoes [`mask_interrupts`](Self::mask_interrupts).
    ///
    /// # Safety
    ///
    /// `saved` comes from the caller's latest call that has not been undone.
    unsafe fn restore_interrupts(saved: Self::Interrupts);

    /// This CPU's number, or `None` if it has none yet.
    ///
    /// With the [`Pinned`] guard, a number beyond the heap's `CPUS` gets no cache. That is slow, never
    /// unsound.
    #[inline]
    fn cpu() -> Option<usize> {
        None
    }

    /// Keeps the caller on this CPU. Only the [`Pinned`] guard calls it. Calls nest.
    #[inline]
    fn pin() {}

    /// Undoes [`pin`](Self::pin). No lock is held, so it may switch tasks.
    ///
    /// # Safety
    ///
    /// It matches the caller's latest `pin` that has not been undone.
    #[inline]
    unsafe fn unpin() {}

    /// See [`PinnedCpu::heap_word`].
    #[inline]
    fn heap_word() -> usize {
        0
    }

    /// See [`PinnedCpu::set_heap_word`].
    ///
    /// # Safety
    ///
    /// As there.
    #[inline]
    unsafe fn set_heap_word(word: usize) {
        let _ = word;
    }

    /// A number that differs between tasks, if the platform has tasks.
    ///
    /// It tells a source that allocates from another task that is growing the heap. Without it
    /// the two are told apart by CPU number and stack address.
    #[inline]
    fn task() -> Option<usize> {
        None
    }

    /// Called now and then while spinning, possibly with interrupts masked.
    #[inline]
    fn relax() {
        core::hint::spin_loop();
    }

    /// Sleeps until memory may have been freed, for a request with
    /// [`WAIT`](crate::AllocFlags::WAIT). Returns `false` if the caller cannot sleep.
    #[inline]
    fn wait() -> bool {
        false
    }

    /// Runs `work` on every CPU, and returns when all have finished. A kernel whose tasks never
    /// move between CPUs may leave the caller's out.
    ///
    /// Only an explicit reclaim or a waiting request calls it, and only with the [`Pinned`]
    /// guard. By default it does nothing, and other CPUs flush when they next use the heap.
    #[inline]
    fn cross_call(work: &(dyn Fn() + Sync)) {
        let _ = work;
    }

    /// Writes the caller's return addresses to the start of `addresses`, innermost first and as
    /// many as fit. The rest stay zero. By default it writes none.
    ///
    /// Only the `debug` feature calls it, once for each allocation and with no lock held, to say
    /// who made each live item. The numbers are only compared and printed.
    #[inline]
    fn return_addresses(addresses: &mut [usize]) {
        let _ = addresses;
    }

    /// Is told of each lock taken: its address, and the type that it guards.
    #[cfg(feature = "_trace-locks")]
    #[doc(hidden)]
    #[inline(always)]
    fn lock_taken(_address: usize, _guarded: &'static str) {}

    /// Reports a fault from which the heap cannot go on. No lock is held.
    ///
    /// By default it panics without unwinding.
    fn fatal(fault: &Fault) -> ! {
        fault::halt(fault)
    }
}
