//! What umalloc's tests share: simulated machines, a source that keeps accounts, blocks that check
//! their contents, and the shadow models that `cargo test` and the fuzzer both run.
//!
//! | platform | for tests that need |
//! |---|---|
//! | [`sim::Sim`] | to choose CPU numbers, raise interrupts, count locks or [catch a fault](fatal) |
//! | [`pinned::Tasks`] | real threads that take turns on pinned CPUs |
//! | `stepper::Stepped` | an interrupt after each instruction; x86_64 Linux only |
//! | `two_cpus::TwoCpus` | every schedule of two CPUs; under `--cfg loom` only |

mod arena;
mod block;
mod drops;
pub mod fatal;
pub mod frames;
mod heaps;
mod judge;
mod lender;

#[cfg(not(loom))]
pub mod models;
pub mod paired;
pub mod pattern;
pub mod pinned;
pub mod process;
mod shadow;
pub mod sim;
#[cfg(target_os = "linux")]
pub mod stack;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub mod stepper;
pub mod tape;
#[cfg(loom)]
pub mod two_cpus;
pub mod zones;

use std::alloc::Layout;
use std::thread;

pub use arena::Arena;
pub use block::Block;
pub use drops::{BOMB, Counted, Tally, panic_of};
pub use heaps::*;
pub use judge::Reach;
pub use lender::{Accounts, Borrowing, Lender, Misdeed};
pub use shadow::Shadow;

/// Bytes in a kibibyte.
pub const KIB: usize = 1 << 10;
/// Bytes in a mebibyte.
pub const MIB: usize = 1 << 20;
/// Bytes in a page.
pub const PAGE: usize = 4096;

/// The layout of `size` bytes aligned to `align`.
pub fn layout(size: usize, align: usize) -> Layout {
    Layout::from_size_align(size, align).unwrap()
}

/// A size from 1 to `2^bits`, as likely to be in one doubling as in another.
pub fn any_size(rng: &mut fastrand::Rng, bits: u32) -> usize {
    let most = 1 << rng.u32(3..=bits);
    rng.usize(1..=most)
}

/// Runs `work` on `count` threads at once, each with its number, until they have ended.
pub fn on_threads(count: usize, work: &(dyn Fn(usize) + Sync)) {
    thread::scope(|scope| {
        // A thousand stacks must fit in a 32-bit address space.
        let small = || thread::Builder::new().stack_size(512 * KIB);
        let spawn = |nth| small().spawn_scoped(scope, move || work(nth)).unwrap();
        let threads = Vec::from_iter((0..count).map(spawn));
        // Unlike the scope's end, joining waits for thread-local destructors.
        threads.into_iter().for_each(|it| it.join().unwrap());
    });
}

/// Makes a test for each guard out of a function that is generic over the platform.
#[macro_export]
macro_rules! on_both_guards {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use $crate::sim::{HintedSim, PinnedSim};

            #[test]
            fn hinted() {
                super::$name::<HintedSim>();
            }

            #[test]
            fn pinned() {
                super::$name::<PinnedSim>();
            }
        }
    )+};
}
