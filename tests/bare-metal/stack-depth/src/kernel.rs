//! The kernel's side of every heap: CPUs, pages to lend, sleeping, and the hooks of zones.
//!
//! CPUs are only numbers, which the workload changes between calls.

use core::alloc::Layout;
use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};

use umalloc::platform::{Cpu, PinnedCpu};
use umalloc::source::{LinkedListSource, Policy, Source};
use umalloc::{AllocFlags, HookError, Hooks, ItemStore, Pooled, init::Init};

use crate::gauge::{Row, aside, note};
use crate::machine::Alone;

/// The number of CPUs.
pub const CPUS: usize = 4;

/// What the hooks work with.
pub struct State {
    /// The running CPU.
    pub cpu: Cell<usize>,
    /// The bytes that [`Pages`] may still lend.
    pub credit: Cell<usize>,
    /// What other tasks do while a request waits.
    others: Cell<Option<NonNull<dyn Fn()>>>,
    /// Calls of `init` and `import` so far.
    built: Cell<usize>,
}

/// The one [`State`].
pub static STATE: Alone<State> = Alone(State {
    cpu: Cell::new(0),
    credit: Cell::new(0),
    others: Cell::new(None),
    built: Cell::new(0),
});

/// Makes `request`, with `others` run the first time that it waits.
pub fn while_waiting(others: &dyn Fn(), request: impl FnOnce()) {
    // SAFETY: only the lifetime changes, and the pointer is withdrawn below.
    let others = unsafe { core::mem::transmute::<&dyn Fn(), NonNull<dyn Fn()>>(others) };
    STATE.0.others.set(Some(others));
    request();
    STATE.0.others.set(None);
}

/// The kernel's answers about CPUs.
pub struct ThisCpu;

impl Cpu for ThisCpu {
    fn id() -> Option<usize> {
        Some(STATE.0.cpu.get())
    }

    fn task() -> Option<usize> {
        Some(1)
    }

    fn wait() -> bool {
        note(Row::Waited);
        let Some(others) = STATE.0.others.take() else {
            return false;
        };
        // SAFETY: it is listed only while `while_waiting` borrows it.
        aside(&mut || unsafe { others.as_ref()() });
        true
    }
}

// SAFETY: one CPU runs, with no interrupts and no other task. Its number changes only between
// calls, and in `wait` and `cross_call`, where the heap holds no pin.
unsafe impl PinnedCpu for ThisCpu {
    fn pin() {}

    unsafe fn unpin() {}

    /// `work` is the allocator's, so it counts, as it does where a kernel runs it for its own CPU.
    fn cross_call(work: &(dyn Fn() + Sync)) {
        for _ in 0..CPUS {
            STATE.0.cpu.set((STATE.0.cpu.get() + 1) % CPUS);
            work();
        }
    }
}

/// The memory behind [`Pages`], and behind every region.
pub static RAM: LinkedListSource = LinkedListSource::new();

/// Gives [`RAM`] its memory.
///
/// # Safety
/// This runs once.
pub unsafe fn find_ram() {
    /// The bytes of it.
    const SIZE: usize = 160 << 20;
    /// The memory.
    static mut MEMORY: MaybeUninit<[u8; SIZE]> = MaybeUninit::uninit();
    // SAFETY: nothing else names the memory, and by the caller's promise none is on loan.
    unsafe { RAM.with(|list| list.init((&raw mut MEMORY).cast(), SIZE)) };
}

/// A source that lends up to [`State::credit`].
pub struct Pages;

// SAFETY: the chunks are those of another source.
unsafe impl Source for Pages {
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
        let left = STATE.0.credit.get().checked_sub(layout.size())?;
        let mut chunk = None;
        aside(&mut || chunk = RAM.acquire(layout));
        if chunk.is_some() {
            STATE.0.credit.set(left);
            note(Row::Borrowed);
        }
        chunk
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>, layout: Layout) {
        STATE.0.credit.set(STATE.0.credit.get() + layout.size());
        note(Row::Returned);
        // SAFETY: the caller returns what `RAM` lent for this layout.
        aside(&mut || unsafe { RAM.release(chunk, layout) });
    }

    fn policy(&self) -> Policy {
        Policy::new().releases_after(256 << 10).discards()
    }
}

/// A number that no earlier call gave.
pub fn fresh_number() -> usize {
    STATE.0.built.set(STATE.0.built.get() + 1);
    STATE.0.built.get()
}

/// Builds an item, and now and then fails to.
pub fn init() -> Result<(), HookError> {
    match fresh_number() % 211 {
        0 => Err(HookError),
        _ => Ok(()),
    }
}

/// Takes an item apart.
pub fn fini() {
    note(Row::Fini);
}

/// A zone's hooks, and a store whose items are numbers.
#[derive(Clone)]
pub struct Life;

impl Hooks for Life {
    unsafe fn init(&self, _: NonNull<u8>, _: AllocFlags) -> Result<(), HookError> {
        init()
    }

    unsafe fn fini(&self, _: NonNull<u8>) {
        fini();
    }
}

// SAFETY: every place gets a number of its own, which no hook follows.
unsafe impl ItemStore for Life {
    fn import(&self, places: &mut [MaybeUninit<NonNull<u8>>], _: AllocFlags) -> usize {
        for place in &mut *places {
            let item = NonNull::new(ptr::without_provenance_mut(fresh_number()));
            place.write(item.expect("numbers start at 1"));
        }
        places.len()
    }

    unsafe fn release(&self, _: &[NonNull<u8>]) {}
}

/// What typed zones and pools hold. It is small, since a value passes through its caller's stack.
pub struct Object(pub [usize; 3]);

impl Pooled for Object {
    fn create() -> Result<impl Init<Self>, HookError> {
        init().map(|()| Self([0; 3]))
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        core::hint::black_box(&self.0);
    }
}
