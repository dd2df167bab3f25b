//! The interrupt handlers. Each takes the interrupted frame and returns the one to resume.

use crate::arch::{self, Frame};
use crate::scenario::interrupts;
use crate::{scheduler, smp};

/// Starts this CPU's ticks, and unmasks its interrupts.
pub fn start_timer() {
    arm_timer();
    arch::unmask_interrupts();
}

/// Serves a timer tick: allocates, frees, and switches tasks.
pub fn on_timer(frame: &'static mut Frame) -> &'static mut Frame {
    interrupts::on_tick(frame);
    let task = scheduler::preempt(frame);
    interrupts::on_resume(&task);
    // Armed last, so that tasks get their time however slow the handler was.
    arm_timer();
    task.frame
}

/// Serves a call from another CPU.
pub fn on_call(frame: &'static mut Frame) -> &'static mut Frame {
    smp::serve_call();
    frame
}

/// Asks for the next tick. The machine as a whole gets about 4,000 a second, so that a host with
/// few cores can emulate many CPUs.
fn arm_timer() {
    arch::arm_timer(250 * crate::machine().cpus.len() as u32);
}
