//! ACPI's System Resource Affinity Table: the node of each CPU and of each range of memory.

use core::arch::x86_64::__cpuid;
use core::slice;

use acpi::sdt::{SdtHeader, Signature};
use acpi::{AcpiHandler, AcpiTable, AcpiTables};
use arrayvec::ArrayVec;

use crate::machine::MemoryMap;
use crate::numa::{NODES, NUMA, Numa};

/// The bytes of each node that are kept from the heap.
const SET_ASIDE: usize = 2 << 20;

/// The kind of an entry about a CPU.
const CPU: u8 = 0;
/// The kind of an entry about memory.
const MEMORY: u8 = 1;

/// The table's start. Entries follow, each beginning with its kind and its length.
#[repr(C, packed)]
struct Srat {
    /// What every table starts with.
    header: SdtHeader,
    /// Reserved.
    _reserved: [u8; 12],
}

// SAFETY: that is the layout of the table with this signature.
unsafe impl AcpiTable for Srat {
    const SIGNATURE: Signature = Signature::SRAT;

    fn header(&self) -> &SdtHeader {
        &self.header
    }
}

/// Sets [`NUMA`] if there is such a table, and takes the memory that it names out of `usable`.
pub fn read(tables: &AcpiTables<impl AcpiHandler>, usable: &mut MemoryMap) {
    let Ok(table) = tables.find_table::<Srat>() else {
        return;
    };
    let start = table.virtual_start().cast::<u8>().as_ptr();
    // SAFETY: the whole table is mapped, and its header has its length.
    let bytes = unsafe { slice::from_raw_parts(start, table.header.length as usize) };

    let (mut memory, mut cpus) = ([const { None }; NODES], ArrayVec::new());
    let mut rest = &bytes[size_of::<Srat>()..];
    while let [kind, len @ 2..=u8::MAX, ..] = *rest {
        let entry;
        (entry, rest) = rest.split_at(len.into());
        // The little-endian number in `len` bytes from `at`.
        let field = |at: usize, len: usize| {
            let bytes = entry[at..at + len].iter().rev();
            bytes.fold(0, |number, &byte| number << 8 | usize::from(byte))
        };
        // Bit 0 of an entry's flags says that it is in use.
        match kind {
            CPU if field(4, 4) & 1 != 0 => cpus.push((field(3, 1), field(2, 1) | field(9, 3) << 8)),
            MEMORY if field(28, 4) & 1 != 0 => {
                let (node, start, end) = (field(2, 4), field(8, 8), field(8, 8) + field(16, 8));
                let parts = usable.ranges().iter();
                let mut parts = parts.map(|part| part.start.max(start)..part.end.min(end));
                if let Some(part) = parts.rfind(|part| part.len() >= SET_ASIDE) {
                    memory[node] = Some(part.end - SET_ASIDE..part.end);
                }
            }
            _ => {}
        }
    }
    let memory = memory.map(|range| range.expect("usable memory on each node"));
    memory
        .iter()
        .for_each(|range| usable.reserve(range.clone()));
    NUMA.call_once(|| Numa {
        memory,
        cpus,
        hardware_id: apic_id,
    });
}

/// This CPU's APIC ID.
fn apic_id() -> usize {
    (__cpuid(1).ebx >> 24) as usize
}
