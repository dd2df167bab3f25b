//! The workload of growing vectors.

use std::array;
use std::hint::black_box;
use std::marker::PhantomData;

use super::Worker;
use crate::subject::{Align, Block, Subject};

/// How many vectors grow in turn.
const VECTORS: usize = 16;

/// The size that a vector starts with.
const FIRST: u32 = 16;

/// The size at which it is freed.
const LAST: u32 = 64 << 10;

/// Doubles vectors in turn by `realloc`, then frees them.
pub struct Grow<S>(PhantomData<fn() -> S>);

impl<S> Grow<S> {
    /// Takes every vector from first to last in each step.
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

impl<S: Subject> Worker for Grow<S> {
    fn run(&mut self, steps: u64) {
        let align = Align::eight();
        for _ in 0..steps {
            let mut size = black_box(FIRST);
            // SAFETY: the size is not zero.
            let mut vectors: [_; VECTORS] =
                array::from_fn(|_| unsafe { Block::new::<S>(align.layout(size)) });
            while size < LAST {
                for vector in &mut vectors {
                    // SAFETY: every vector has `size` bytes at the start of a turn.
                    unsafe { vector.resize::<S>(align.layout(size), 2 * size as usize) };
                }
                size *= 2;
            }
            for vector in &vectors {
                // SAFETY: as above.
                unsafe { vector.free::<S>(align.layout(size)) };
            }
        }
    }

    fn pairs(&self) -> u64 {
        VECTORS as u64 * u64::from((LAST / FIRST).ilog2() + 1)
    }
}
