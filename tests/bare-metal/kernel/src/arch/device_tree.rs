//! Reading the machine's description from a flattened device tree.

use core::ops::Range;
use core::ptr;

use fdt::Fdt;
use fdt::standard_nodes::MemoryRegion;

use crate::machine::{Machine, MemoryMap};
use crate::options::Options;

/// Copies what the kernel needs out of the tree at `address`, whose memory may then be reused.
///
/// # Safety
/// `address` is where the firmware left a device tree, and nothing has overwritten it.
pub unsafe fn discover(address: usize) -> Machine {
    // SAFETY: by the caller's promise.
    let tree = unsafe { Fdt::from_ptr(ptr::with_exposed_provenance(address)) };
    let tree = tree.expect("the firmware's device tree");

    let mut memory = MemoryMap::default();
    let banks = tree.find_all_nodes("/memory");
    for bank in banks.filter_map(|node| node.reg()).flatten() {
        memory.add(range(bank));
    }
    let reserved = tree.find_all_nodes("/reserved-memory");
    let reserved = reserved.flat_map(|node| node.children());
    for region in reserved.filter_map(|node| node.reg()).flatten() {
        memory.reserve(range(region));
    }
    for entry in tree.memory_reservations() {
        let start = entry.address().addr();
        memory.reserve(start..start + entry.size());
    }

    let arguments = tree
        .find_node("/chosen")
        .and_then(|node| node.property("bootargs"));
    Machine {
        memory,
        cpus: tree.cpus().map(|cpu| cpu.ids().first()).collect(),
        options: Options::parse(arguments.and_then(|text| text.as_str()).unwrap_or("")),
    }
}

/// The addresses of `region`.
fn range(region: MemoryRegion) -> Range<usize> {
    let start = region.starting_address.addr();
    start..start + region.size.unwrap_or(0)
}
