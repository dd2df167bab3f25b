//! Round-robin preemption from one queue, so that tasks keep moving between CPUs.
//!
//! The code that boots each CPU is a task too. Tasks never end, so no CPU is ever without one,
//! and until [`spawn`] adds a spare nothing is switched.

use core::mem;

use arrayvec::ArrayVec;
use spin::mutex::SpinMutex;

use crate::arch::{self, Frame};
use crate::machine::MAX_CPUS;
use crate::stack;

/// A task that is not running.
pub struct Task {
    /// Its registers, on its own stack.
    pub frame: &'static mut Frame,
    /// Where it last ran, if it has.
    pub last_cpu: Option<usize>,
}

/// The waiting tasks, next one first. Locked only with interrupts masked.
static QUEUE: SpinMutex<ArrayVec<Task, MAX_CPUS>> = SpinMutex::new(ArrayVec::new_const());

/// Queues a task that runs `entry`, on a new stack.
pub fn spawn(entry: extern "C" fn() -> !) {
    let top = stack::tasks::new();
    // SAFETY: the stack is never freed, and its top has the room and the alignment for a frame.
    let frame = unsafe {
        let frame = top.cast::<Frame>().sub(1);
        frame.write(Frame::starting(entry, top.expose_provenance()));
        &mut *frame
    };
    let last_cpu = None;
    arch::without_interrupts(|| QUEUE.lock().push(Task { frame, last_cpu }));
}

/// Trades the interrupted task for the one that has waited longest, unless it is pinned.
///
/// The caller is on the interrupt stack, so another CPU may resume the old task at once.
pub fn preempt(frame: &'static mut Frame) -> Task {
    let last_cpu = Some(arch::cpu_number());
    let mut task = Task { frame, last_cpu };
    // A CPU that finds the queue busy skips a turn, and never waits in a handler.
    if arch::pin_depth() == 0
        && let Some(mut queue) = QUEUE.try_lock()
        && let Some(first) = queue.first_mut()
    {
        mem::swap(first, &mut task);
        queue.rotate_left(1);
    }
    task
}

/// Keeps the running task on this CPU, and other tasks off it, until the matching [`unpin`].
///
/// Interrupts still arrive. A task can move between the read and the write here, but only at depth
/// zero, which is then the new CPU's depth too.
#[inline]
pub fn pin() {
    arch::set_pin_depth(arch::pin_depth() + 1);
}

/// Undoes one [`pin`]. A switch that was put off happens at the next tick.
#[inline]
pub fn unpin() {
    arch::set_pin_depth(arch::pin_depth() - 1);
}
