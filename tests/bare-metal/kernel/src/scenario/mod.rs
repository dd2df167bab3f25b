//! What the kernel runs. Every task goes through every scenario, in step with the others, while
//! timer handlers allocate and free. A failed check panics.

mod accounts;
mod block;
mod churn;
mod collections;
mod contexts;
mod counter;
mod domains;
mod exhaustion;
mod exported;
#[cfg(feature = "frames")]
mod frames;
pub mod interrupts;
#[cfg(target_arch = "x86_64")]
pub mod nmi;
mod objects;
mod overflow;
mod packed;
mod sockets;
#[cfg(pooled_stacks)]
mod stacks;
mod worker;
mod zones;

use self::worker::Worker;
use crate::machine::Machine;
use crate::{Exit, arch, scheduler};

/// A name to report, and what each task does.
type Scenario = (&'static str, fn(&mut Worker));

/// Every scenario, in order.
const SCENARIOS: &[Scenario] = &[
    ("sockets", sockets::on_the_heap),
    ("zones", zones::run),
    ("collections", collections::run),
    ("contexts", contexts::run),
    ("slotted page", packed::page),
    ("packed pool", packed::pool),
    ("C interface", exported::run),
    ("counted", objects::counted),
    ("deferred", objects::deferred),
    ("per-CPU", objects::per_cpu),
    ("domains", domains::run),
    #[cfg(feature = "frames")]
    ("frames", frames::run),
    #[cfg(pooled_stacks)]
    ("stacks", stacks::run),
    ("churn", churn::run),
    ("handoff", churn::hand_off),
    ("interrupts", interrupts::provoke),
    ("exhaustion", exhaustion::run),
    ("recovery", churn::run),
];

/// Sets the scenarios up, on CPU 0, before any other CPU runs.
pub fn prepare(machine: &Machine) {
    if machine.options.overflow_stack {
        #[cfg(pooled_stacks)]
        crate::stack::tasks::enter(stacks::overflow);
        #[cfg(not(pooled_stacks))]
        panic!("this kernel's stacks have no guards");
    }
    let cpus = machine.cpus.len();
    let spare_tasks = if machine.options.preempt {
        cpus / 2 + 1
    } else {
        0
    };
    for _ in 0..spare_tasks {
        scheduler::spawn(work);
    }
    worker::plan(cpus + spare_tasks);
    objects::prepare(cpus);
    if machine.options.nmi {
        #[cfg(target_arch = "x86_64")]
        nmi::prepare();
    }
    accounts::open();
}

/// The life of every task.
pub extern "C" fn work() -> ! {
    let mut worker = Worker::join();
    for (name, scenario) in SCENARIOS {
        scenario(&mut worker);
        worker.one_does(|| println!("ok: {name}"));
    }
    if crate::machine().options.nmi {
        #[cfg(target_arch = "x86_64")]
        nmi::run(&mut worker);
    }
    worker.one_does(|| {
        interrupts::finish();
        churn::finish();
        accounts::close();
        #[cfg(feature = "frames")]
        frames::finish();
        #[cfg(feature = "record")]
        crate::heap::recorded::print_trace();
        if crate::machine().options.overflow {
            overflow::plant();
        }
        crate::shut_down(Exit::Passed, format_args!("passed"));
    });
    loop {
        arch::wait_for_interrupt();
    }
}
