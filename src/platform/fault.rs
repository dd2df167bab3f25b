//! Faults from which the heap cannot go on, and how they stop the program.

use core::fmt;

/// What went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FaultKind {
    /// The block is already free.
    DoubleFree,
    /// The pointer is not in this heap's memory.
    ForeignPointer,
    /// The pointer is in this heap's memory, but not at the start of a live block.
    InteriorPointer,
    /// The block was freed with a size other than its own.
    WrongSize,
    /// The item was freed to a zone other than its own.
    WrongZone,
    /// A request with [`WAIT`](crate::AllocFlags::WAIT) found no item, and the platform cannot
    /// wait.
    CannotWait,
    /// This build assumes LZCNT, and the CPU lacks it.
    MissingLzcnt,
    /// A byte after the block's end was written. Only the `debug` feature finds this and the next
    /// two.
    Overflow,
    /// A byte before the block's start was written.
    Underflow,
    /// The block was written after it was freed.
    WriteAfterFree,
    /// What is kept about a block was overwritten. The address is that of the damage.
    Corruption,
    /// An item has too many pointers to count, or a zone too many readers: some were forgotten.
    CountOverflow,
    /// A fault or a non-maskable interrupt inside the heap freed an item that must keep its contents,
    /// which can neither be done nor put off.
    NestedFree,
}

impl FaultKind {
    /// The fault in words.
    pub(crate) const fn words(self) -> &'static str {
        match self {
            Self::DoubleFree => "double free",
            Self::ForeignPointer => "free of a foreign pointer",
            Self::InteriorPointer => "free of a pointer that starts no live block",
            Self::WrongSize => "free with the wrong size",
            Self::WrongZone => "free to the wrong zone",
            Self::CannotWait => "a waiting request is out of memory, and the platform cannot wait",
            Self::MissingLzcnt => "this build needs LZCNT, which the CPU lacks",
            Self::Overflow => "overflow",
            Self::Underflow => "underflow",
            Self::WriteAfterFree => "write after free",
            Self::Corruption => "a block's bookkeeping was overwritten",
            Self::NestedFree => "free of an item that keeps state, from inside the heap",
            Self::CountOverflow => "too many pointers or readers to count",
        }
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words())
    }
}

/// A bad free's kind and address. It is found under a lock and returned to a caller that holds
/// none, so it is kept to two words, which fit in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BadFree(pub(crate) FaultKind, pub(crate) usize);

impl BadFree {
    /// Stops at the fatal hook, blaming the zone called `name`. No lock is held.
    #[cold]
    #[inline(never)]
    pub(crate) fn report<P: super::Platform>(self, name: &'static str) -> ! {
        P::fatal(&Fault::new(self.0, self.1).in_zone(name))
    }
}

/// The report that goes to [`Platform::fatal`](super::Platform::fatal).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Fault {
    /// What went wrong.
    pub kind: FaultKind,
    /// The zone's name; the heap's own blocks are in `"heap"`.
    pub zone: &'static str,
    /// The block's address, or 0 if no block is involved.
    pub address: usize,
    /// With the `debug` feature, how far from the block's start the first damaged byte or the
    /// interior pointer is. For the latter, `address` is the pointer.
    pub offset: Option<isize>,
}

impl Fault {
    /// The zone name of the heap's own blocks.
    pub(crate) const HEAP: &'static str = "heap";

    /// A fault at `address`, not yet blamed on a named zone.
    pub(crate) const fn new(kind: FaultKind, address: usize) -> Self {
        Self {
            kind,
            zone: Self::HEAP,
            address,
            offset: None,
        }
    }

    /// The same fault, `offset` bytes from the block's start.
    pub(crate) const fn at_offset(self, offset: isize) -> Self {
        Self {
            offset: Some(offset),
            ..self
        }
    }

    /// The same fault, in the zone named `zone`.
    pub(crate) const fn in_zone(self, zone: &'static str) -> Self {
        Self { zone, ..self }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "umalloc: {} (zone {}", self.kind, self.zone)?;
        if self.address != 0 {
            write!(f, ", address {:#x}", self.address)?;
        }
        if cfg!(feature = "debug")
            && let Some(offset) = self.offset
        {
            write!(f, ", offset {offset}")?;
        }
        f.write_str(")")
    }
}

impl core::error::Error for Fault {}

/// Panics with `fault`. The C ABI turns any unwinding into an abort.
#[cold]
pub(crate) extern "C" fn halt(fault: &Fault) -> ! {
    panic!("{fault}")
}

/// Runs a user's code where unwinding would be unsound, and aborts if it unwinds.
#[inline(always)]
#[allow(improper_ctypes_definitions, reason = "only Rust calls it")]
pub(crate) extern "C" fn no_unwind<R>(work: impl FnOnce() -> R) -> R {
    work()
}
