//! Real threads that use every shared part at once. The sanitizers run these too.

mod frames;
pub mod heap;
mod objects;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

/// Runs `work` on `count` threads, each with its number, until they have ended.
pub fn on_threads(count: usize, work: impl Fn(usize) + Sync) {
    let work = &work;
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..count).map(|number| scope.spawn(move || work(number))));
        // Joining also waits for thread-local destructors, which a scope does not.
        threads.into_iter().for_each(|it| it.join().unwrap());
    });
}

/// Keeps other tests off the hosted heap, whose figures are exact only while nobody reclaims it.
fn take_the_hosted_heap() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}
