//! Allocation traces: a kernel's requests, or a workload's, in order and ready to play.
//!
//! [`Trace::read`] takes a file in the format of docs/replay.md, [`LINUX_HEAP`] and [`LINUX_PAGES`]
//! are the built-in ones, and `Builder` makes the workloads' own.

mod parse;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, ensure};

pub use self::parse::UnknownFrees;

/// CPU numbers are below this.
pub const MOST_CPUS: usize = 1024;

/// The largest size or alignment. Any two such values make a valid `Layout`, even on 32 bits.
const LARGEST: u32 = 1 << 30;

/// A trace that is part of the program.
#[derive(Clone, Copy, Debug)]
pub struct BuiltIn {
    /// The file's name in benches/traces, without `.xz`.
    pub name: &'static str,
    /// The file's contents.
    bytes: &'static [u8],
}

/// The [`BuiltIn`] traces of these names.
macro_rules! built_in {
    ($($name:literal),*) => {
        [$(BuiltIn {
            name: $name,
            bytes: include_bytes!(concat!("../../../traces/", $name, ".xz")),
        }),*]
    };
}

/// Linux's requests to `kmalloc` and its slab caches.
pub static LINUX_HEAP: [BuiltIn; 3] = built_in!("boot.heap", "sockets.heap", "processes.heap");

/// Linux's requests to its page allocator.
pub static LINUX_PAGES: [BuiltIn; 3] = built_in!("boot.pages", "processes.pages", "files.pages");

impl BuiltIn {
    /// Unpacks and parses it.
    pub fn load(&self) -> Trace {
        Trace::parse(self.name, self.bytes, UnknownFrees::Refuse).expect("a test parses each one")
    }
}

/// What an event does to its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Makes it.
    Allocate,
    /// Changes its size, and keeps its alignment.
    Resize,
    /// Frees it.
    Free,
}

/// One request. A free repeats its block's size, alignment and kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    /// What is asked for.
    pub action: Action,
    /// The number of the CPU that asks.
    pub cpu: u16,
    /// The block's number, below [`Trace::slots`]. No two live blocks share one.
    pub slot: u32,
    /// The block's size in bytes: after the event, if that is a resize.
    pub size: u32,
    /// The base-2 logarithm of the block's alignment.
    pub align_log: u8,
    /// The block's kind, for [`Trace::kind`].
    kind: u16,
}

/// A sequence of requests.
///
/// # Invariants
///
/// An allocation names a slot that is not live, and a resize or free one that is, with that
/// block's alignment. Sizes and alignments are from 1 to 1 GiB.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    /// What reports call it.
    pub name: String,
    /// The requests, in order.
    events: Vec<Event>,
    /// The names of the kinds.
    kinds: Vec<String>,
    /// The most blocks that are live at once.
    slots: usize,
    /// The most bytes that are live at once.
    peak: u64,
    /// The highest CPU number, plus one.
    cpus: usize,
}

impl Trace {
    /// The requests, in order. Blocks may be left live at the end.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// The kind of the block of `event`, which is one of this trace's.
    pub fn kind(&self, event: &Event) -> &str {
        &self.kinds[usize::from(event.kind)]
    }

    /// The most blocks that are live at once, which bounds [`Event::slot`].
    pub fn slots(&self) -> usize {
        self.slots
    }

    /// The most requested bytes that are live at once.
    pub fn peak(&self) -> u64 {
        self.peak
    }

    /// The highest CPU number, plus one.
    pub fn cpus(&self) -> usize {
        self.cpus
    }
}

/// A live block of a [`Builder`]. It cannot be copied, so it is freed at most once.
#[derive(Debug)]
pub(crate) struct Live(Event);

impl Live {
    /// The block's size in bytes.
    pub(crate) fn size(&self) -> u32 {
        self.0.size
    }
}

/// Makes a [`Trace`], one request at a time. Its blocks must go to no other builder.
#[derive(Debug, Default)]
pub(crate) struct Builder {
    /// The trace so far.
    trace: Trace,
    /// The slots of freed blocks.
    vacant: Vec<u32>,
    /// The bytes that are live now.
    live_bytes: u64,
    /// The CPU of the next events, which is below [`MOST_CPUS`].
    pub(crate) cpu: u16,
}

impl Builder {
    /// The bytes that are live now.
    pub(crate) fn live_bytes(&self) -> u64 {
        self.live_bytes
    }

    /// Adds a kind of block, and gives its number.
    pub(crate) fn add_kind(&mut self, name: &str) -> Result<u16> {
        let number = u16::try_from(self.trace.kinds.len()).ok();
        let number = number.context("there are more than 65,536 kinds")?;
        self.trace.kinds.push(name.to_owned());
        Ok(number)
    }

    /// Adds an allocation. `kind` is from [`Self::add_kind`].
    pub(crate) fn allocate(&mut self, size: u64, align: u64, kind: u16) -> Result<Live> {
        let size = in_range("size", size)?;
        let align = in_range("alignment", align)?;
        ensure!(
            align.is_power_of_two(),
            "the alignment {align} is not a power of two"
        );
        if self.vacant.is_empty() {
            self.vacant.push(self.trace.slots.try_into()?);
            self.trace.slots += 1;
        }
        let block = Live(Event {
            action: Action::Allocate,
            cpu: self.cpu,
            slot: self.vacant.pop().expect("one was just made"),
            size,
            align_log: align.ilog2() as u8,
            kind,
        });
        self.live_bytes += u64::from(size);
        self.push(Action::Allocate, &block);
        Ok(block)
    }

    /// Adds a resize of `block`.
    pub(crate) fn resize(&mut self, block: &mut Live, size: u64) -> Result<()> {
        let old = u64::from(block.size());
        block.0.size = in_range("size", size)?;
        self.live_bytes = self.live_bytes - old + size;
        self.push(Action::Resize, block);
        Ok(())
    }

    /// Adds a free of `block`.
    pub(crate) fn free(&mut self, block: Live) {
        self.live_bytes -= u64::from(block.size());
        self.vacant.push(block.0.slot);
        self.push(Action::Free, &block);
    }

    /// The finished trace.
    pub(crate) fn finish(mut self, name: impl ToString) -> Trace {
        self.trace.name = name.to_string();
        self.trace
    }

    /// Appends an event on `block`.
    fn push(&mut self, action: Action, block: &Live) {
        let (trace, cpu) = (&mut self.trace, self.cpu);
        trace.peak = trace.peak.max(self.live_bytes);
        trace.cpus = trace.cpus.max(usize::from(cpu) + 1);
        trace.events.push(Event {
            action,
            cpu,
            ..block.0
        });
    }
}

/// `bytes`, if it may be a size or an alignment. `what` says which.
fn in_range(what: &str, bytes: u64) -> Result<u32> {
    ensure!(
        (1..=LARGEST.into()).contains(&bytes),
        "the {what} {bytes} is not between 1 byte and 1 GiB"
    );
    Ok(bytes as u32)
}
