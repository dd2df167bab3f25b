//! The tests' shadow models, on programs from libFuzzer. `UMALLOC_MODEL` names the model.
//!
//! Built without the fuzzer, it replays the files that it is given.

#![cfg_attr(fuzzing, no_main)]

use std::sync::LazyLock;

use umalloc::HeapOn;
use umalloc::platform::{Platform, Portable};
use umalloc_support::models::{self, contexts, frames, heap, page, pool};
use umalloc_support::pinned::Tasks;
use umalloc_support::tape::Tape;

/// The chosen model.
static MODEL: LazyLock<fn(Tape<'_>)> =
    LazyLock::new(|| match std::env::var("UMALLOC_MODEL").as_deref() {
        Ok("heap") => heap::follow,
        Ok("zones") => |mut tape| tape.pick(&[zones::<Portable>, zones::<Tasks>])(tape),
        Ok("contexts") => contexts::follow,
        Ok("page") => page::follow,
        Ok("pool") => pool::follow,
        Ok("frames") => frames::follow,
        _ => panic!("set UMALLOC_MODEL to heap, zones, contexts, page, pool or frames"),
    });

/// The zones' model on a new heap, so that a run does not depend on those before it.
fn zones<P: Platform>(tape: Tape<'_>) {
    let mut memory = Vec::<u8>::with_capacity(16 << 20);
    let heap = HeapOn::<P>::new();
    // SAFETY: the memory outlives the heap, and the model keeps nothing once it returns.
    unsafe {
        heap.add_region(memory.as_mut_ptr(), memory.capacity())
            .unwrap();
        models::zones::follow(&*std::ptr::from_ref(&heap), tape, cfg!(feature = "debug"));
    }
}

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| MODEL(Tape::new(bytes)));

#[cfg(not(fuzzing))]
fn main() -> std::io::Result<()> {
    let replay = |file| std::fs::read(file).map(|bytes| MODEL(Tape::new(&bytes)));
    std::env::args_os().skip(1).try_for_each(replay)
}
