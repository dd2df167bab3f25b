//! The tests' shadow models, on programs from libFuzzer. `UMALLOC_MODEL` names the model.
//!
//! Built without the fuzzer, it replays the files that it is given.

#![cfg_attr(fuzzing, no_main)]
#![allow(
    dead_code,
    unused_imports,
    unused_macros,
    reason = "the tests' files serve other tests too"
)]

#[macro_use]
#[path = "../../zones/rig/mod.rs"]
mod rig;

#[path = "../../packed/common.rs"]
mod common;
#[path = "../../packed/context_model.rs"]
mod context_model;
#[path = "../../frames/model.rs"]
mod frame_model;
#[path = "../../frames/frame_rig.rs"]
mod frame_rig;
#[path = "../../heap/model.rs"]
mod heap_model;
#[path = "../../packed/page_model.rs"]
mod page_model;
#[path = "../../packed/pool_model.rs"]
mod pool_model;
#[path = "../../heap/support/mod.rs"]
mod support;
#[path = "../../common/tape.rs"]
mod tape;
#[path = "../../zones/model.rs"]
mod zone_model;

use std::sync::LazyLock;

use umalloc::HeapOn;
use umalloc::platform::{Platform, Portable};

use tape::Tape;

/// The chosen model.
static MODEL: LazyLock<fn(Tape<'_>)> =
    LazyLock::new(|| match std::env::var("UMALLOC_MODEL").as_deref() {
        Ok("heap") => heap_model::follow,
        Ok("zones") => {
            |mut tape| tape.pick(&[zones::<Portable>, zones::<rig::pinned::Tasks>])(tape)
        }
        Ok("contexts") => context_model::follow,
        Ok("page") => page_model::follow,
        Ok("pool") => pool_model::follow,
        Ok("frames") => frame_model::follow,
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
        zone_model::follow(&*std::ptr::from_ref(&heap), tape);
    }
}

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| MODEL(Tape::new(bytes)));

#[cfg(not(fuzzing))]
fn main() -> std::io::Result<()> {
    let replay = |file| std::fs::read(file).map(|bytes| MODEL(Tape::new(&bytes)));
    std::env::args_os().skip(1).try_for_each(replay)
}
