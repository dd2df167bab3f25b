//! The workloads that free everything they allocate within a step.

use std::hint::black_box;
use std::marker::PhantomData;

use super::{Worker, padded};
use crate::subject::{Align, Block, Subject};

/// The sizes of a socket, its protocol block and its TCP block.
pub const SOCKET_SIZES: [u32; 3] = [360, 184, 464];

/// Allocates a block and frees it at once, for each of a list of sizes.
pub struct Pair<S> {
    /// The sizes of one step.
    sizes: Vec<u32>,
    /// The allocator.
    subject: PhantomData<fn() -> S>,
}

impl<S> Pair<S> {
    /// Goes through `sizes`, repeated if they are few, in each step. None may be zero.
    pub fn new(sizes: &[u32]) -> Self {
        assert!(!sizes.contains(&0), "a request cannot be empty");
        Self {
            sizes: sizes.repeat(256usize.div_ceil(sizes.len())),
            subject: PhantomData,
        }
    }
}

impl<S: Subject> Worker for Pair<S> {
    fn run(&mut self, steps: u64) {
        let align = Align::eight();
        for _ in 0..steps {
            for &size in &self.sizes {
                let layout = align.layout(size);
                // SAFETY: `new` checked the size, and the block goes straight back.
                unsafe { Block::new::<S>(layout).free::<S>(layout) };
            }
        }
    }

    fn pairs(&self) -> u64 {
        self.sizes.len() as u64
    }
}

/// Opens a number of sockets, then closes them in the same order.
pub struct Sockets<S> {
    /// How many are open at once.
    depth: usize,
    /// Empty, with room for `depth` sockets.
    table: Vec<[Block; 3]>,
    /// The allocator.
    subject: PhantomData<fn() -> S>,
}

impl<S> Sockets<S> {
    /// Opens `depth` sockets in each step.
    pub fn new(depth: usize) -> Self {
        Self {
            depth,
            table: padded(depth),
            subject: PhantomData,
        }
    }
}

impl<S: Subject> Worker for Sockets<S> {
    fn run(&mut self, steps: u64) {
        let align = Align::eight();
        let [socket, protocol, tcp] = black_box(SOCKET_SIZES).map(|size| align.layout(size));
        let table = &mut self.table.spare_capacity_mut()[..self.depth];
        for _ in 0..steps {
            for slot in &mut *table {
                // SAFETY: no size is zero.
                slot.write(unsafe {
                    [
                        Block::new::<S>(socket),
                        Block::new::<S>(protocol),
                        Block::new::<S>(tcp),
                    ]
                });
            }
            for slot in &*table {
                // SAFETY: the loop above filled each slot with blocks of these layouts.
                unsafe {
                    let blocks = slot.assume_init_ref();
                    blocks[2].free::<S>(tcp);
                    blocks[1].free::<S>(protocol);
                    blocks[0].free::<S>(socket);
                }
            }
        }
    }

    fn pairs(&self) -> u64 {
        3 * self.depth as u64
    }
}
