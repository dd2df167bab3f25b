//! The machine's NUMA nodes, where the firmware lists them. Only x86_64 asks.

use core::ops::Range;

use arrayvec::ArrayVec;
use spin::Once;

use crate::machine::MAX_CPUS;

/// How many nodes a machine has, if it has any.
pub const NODES: usize = 2;

/// Set before the heap gets its memory, or never.
pub static NUMA: Once<Numa> = Once::new();

/// What the firmware says about the nodes.
pub struct Numa {
    /// For each node, some of its RAM that the heap does not get.
    pub memory: [Range<usize>; NODES],
    /// The hardware's name for each CPU, and its node.
    pub cpus: ArrayVec<(usize, usize), MAX_CPUS>,
    /// The hardware's name for the CPU that calls it.
    pub hardware_id: fn() -> usize,
}

impl Numa {
    /// The node of the CPU that runs this.
    pub fn this_node(&self) -> usize {
        let this = (self.hardware_id)();
        let cpu = self.cpus.iter().find(|(id, _)| *id == this);
        cpu.expect("the firmware gives every CPU a node").1
    }
}
