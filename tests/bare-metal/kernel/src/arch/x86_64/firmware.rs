//! Reading the machine's description from the PVH start info and from ACPI.

use core::ffi::{CStr, c_char};
use core::ptr::{self, NonNull};
use core::slice;

use acpi::madt::{Madt, MadtEntry};
use acpi::{AcpiHandler, AcpiTables, PhysicalMapping};

use super::MAPPED_GIB;
use super::apic::TRAMPOLINE;
use crate::machine::{Machine, MemoryMap};
use crate::options::Options;

/// What the PVH protocol hands to the kernel.
#[repr(C)]
struct StartInfo {
    /// Always [`Self::MAGIC`].
    magic: u32,
    /// The memory map came with version 1.
    version: u32,
    /// Flags and modules.
    _unused: [u64; 2],
    /// A C string, or null.
    command_line: *const c_char,
    /// The root of the ACPI tables.
    rsdp: usize,
    /// The memory map's first entry.
    map: *const MapEntry,
    /// How many entries the map has.
    map_len: u32,
}

impl StartInfo {
    /// Marks a start info.
    const MAGIC: u32 = 0x336e_c578;
}

/// One range of the memory map.
#[repr(C)]
struct MapEntry {
    /// Its first address.
    start: usize,
    /// Its length in bytes.
    len: usize,
    /// What it is for.
    kind: u32,
}

impl MapEntry {
    /// The kind of usable memory.
    const RAM: u32 = 1;
}

/// Copies what the kernel needs out of the start info at `address`.
///
/// The start info and the map lie in RAM that the map calls usable, so nothing may point at them
/// once the heap has it.
///
/// # Safety
/// `address` is what the firmware passed to the first CPU, and no RAM has been reused yet.
pub unsafe fn discover(address: usize) -> Machine {
    // SAFETY: by the caller's promise.
    let info = unsafe { &*ptr::with_exposed_provenance::<StartInfo>(address) };
    assert!(
        info.magic == StartInfo::MAGIC && info.version >= 1,
        "no PVH memory map"
    );

    let mut memory = MemoryMap::default();
    // SAFETY: a start info of this version points at that many entries.
    let map = unsafe { slice::from_raw_parts(info.map, info.map_len as usize) };
    for entry in map.iter().filter(|entry| entry.kind == MapEntry::RAM) {
        memory.add(entry.start..entry.start + entry.len);
    }
    // The null page and the BIOS's data lie below the trampoline.
    memory.reserve(0..TRAMPOLINE + 4096);
    memory.reserve(MAPPED_GIB << 30..usize::MAX);

    // SAFETY: the start info points at the ACPI root, and all tables are mapped.
    let tables = unsafe { AcpiTables::from_rsdp(IdentityMapped, info.rsdp) };
    let tables = tables.expect("ACPI's tables");
    super::srat::read(&tables, &mut memory);
    let madt = tables.find_table::<Madt>();
    let madt = madt.expect("ACPI's list of CPUs");
    let cpus = madt.get().entries().filter_map(|entry| match entry {
        MadtEntry::LocalApic(cpu) if cpu.flags & 1 != 0 => Some(cpu.apic_id.into()),
        _ => None,
    });

    let command_line = if info.command_line.is_null() {
        c""
    } else {
        // SAFETY: the protocol makes it a C string.
        unsafe { CStr::from_ptr(info.command_line) }
    };
    Machine {
        memory,
        cpus: cpus.collect(),
        options: Options::parse(command_line.to_str().expect("a UTF-8 command line")),
    }
}

/// Tells the `acpi` crate that physical memory is already mapped.
#[derive(Clone)]
struct IdentityMapped;

impl AcpiHandler for IdentityMapped {
    unsafe fn map_physical_region<T>(
        &self,
        address: usize,
        len: usize,
    ) -> PhysicalMapping<Self, T> {
        let table = NonNull::new(ptr::with_exposed_provenance_mut(address)).expect("an ACPI table");
        // SAFETY: the boot page tables map each physical address at itself.
        unsafe { PhysicalMapping::new(address, table, len, len, Self) }
    }

    fn unmap_physical_region<T>(_: &PhysicalMapping<Self, T>) {}
}
