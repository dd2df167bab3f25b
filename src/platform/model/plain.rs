//! Plain memory as each of two CPUs may see it.
//!
//! A CPU's writes are found by comparing memory with a copy, whenever it releases or stops running.
//! They are taken out again while the other CPU runs, until that one has acquired them. Of all the
//! values that a racing read could return, this gives the oldest.

use core::ops::Range;
use core::ptr::NonNull;

use super::std::collections::BTreeSet;
use super::std::vec::Vec;

/// For each CPU, how many of its releases are known to have happened before.
pub(super) type Clock = [usize; 2];

/// Memory is compared in pieces of these sizes, and then by the byte.
const PIECES: [usize; 2] = [4096, 64];

/// A byte that one CPU changed.
#[derive(Clone, Copy)]
struct Write {
    /// Where it is in the memory.
    offset: usize,
    /// What it was.
    old: u8,
    /// What it became.
    new: u8,
    /// The number of the writer's release that publishes it.
    release: usize,
}

/// The memory of a race.
///
/// # Invariants
///
/// `memory` is valid for reads and writes, and is the running CPU's view. It differs from `copy`
/// only by that CPU's latest writes.
pub(super) struct Plain {
    /// The memory.
    memory: NonNull<[u8]>,
    /// What it held when it was last compared.
    copy: Vec<u8>,
    /// The CPU that is running.
    running: usize,
    /// What each CPU knows to have happened.
    clocks: [Clock; 2],
    /// Each CPU's writes that the other has not acquired, the oldest first.
    unseen: [Vec<Write>; 2],
    /// The numbers of the words that may have such writes.
    written: BTreeSet<usize>,
}

impl Plain {
    /// Starts with CPU 0 running, and all of `memory` seen by both.
    ///
    /// # Safety
    ///
    /// It is initialised and writable for as long as this value is used.
    pub(super) unsafe fn new(memory: NonNull<[u8]>) -> Self {
        Self {
            memory,
            // SAFETY: the caller promises that the memory is initialised.
            copy: unsafe { memory.as_ref() }.to_vec(),
            running: 0,
            clocks: Default::default(),
            unseen: Default::default(),
            written: BTreeSet::new(),
        }
    }

    /// The CPU that is running.
    pub(super) fn running(&self) -> usize {
        self.running
    }

    /// Notes the running CPU's writes to `range`, which is compared in `pieces`.
    fn note_writes(&mut self, range: Range<usize>, pieces: &[usize]) {
        // SAFETY: by the invariant `memory` is readable, and loom runs nothing else during this call.
        let memory = unsafe { self.memory.as_ref() };
        if memory[range.clone()] == self.copy[range.clone()] {
            return;
        }
        if let Some((&piece, smaller)) = pieces.split_first() {
            for start in range.clone().step_by(piece) {
                self.note_writes(start..range.end.min(start + piece), smaller);
            }
            return;
        }
        let release = self.clocks[self.running][self.running] + 1;
        for offset in range {
            let (old, new) = (self.copy[offset], memory[offset]);
            if old != new {
                self.copy[offset] = new;
                self.written.insert(offset / size_of::<usize>());
                self.unseen[self.running].push(Write {
                    offset,
                    old,
                    new,
                    release,
                });
            }
        }
    }

    /// Changes the byte at `offset`, which holds `old` unless both CPUs have written it.
    fn replace(&mut self, offset: usize, old: u8, new: u8) {
        assert_eq!(self.copy[offset], old, "unordered writes at {offset:#x}");
        self.copy[offset] = new;
        // SAFETY: by the invariant `memory` is writable. It is as long as `copy`, which has `offset`.
        unsafe { self.memory.cast::<u8>().add(offset).write(new) };
    }

    /// Makes memory what `cpu` sees.
    pub(super) fn switch_to(&mut self, cpu: usize) {
        if cpu == self.running {
            return;
        }
        self.note_writes(0..self.copy.len(), &PIECES);
        let unseen = core::mem::take(&mut self.unseen);
        for write in unseen[self.running].iter().rev() {
            self.replace(write.offset, write.new, write.old);
        }
        for write in &unseen[cpu] {
            self.replace(write.offset, write.old, write.new);
        }
        (self.unseen, self.running) = (unseen, cpu);
    }

    /// Returns what another CPU must [acquire](Self::acquire) to see all that this one does.
    pub(super) fn release(&mut self) -> Clock {
        self.note_writes(0..self.copy.len(), &PIECES);
        self.clocks[self.running][self.running] += 1;
        self.clocks[self.running]
    }

    /// Shows the running CPU the writes that came before the release that gave `clock`.
    pub(super) fn acquire(&mut self, clock: Clock) {
        let other = 1 - self.running;
        let known = &mut self.clocks[self.running][other];
        *known = clock[other].max(*known);
        let count = self.unseen[other].partition_point(|write| write.release <= clock[other]);
        if count > 0 {
            self.note_writes(0..self.copy.len(), &PIECES);
            let later = self.unseen[other].split_off(count);
            for write in core::mem::replace(&mut self.unseen[other], later) {
                self.replace(write.offset, write.old, write.new);
            }
        }
    }

    /// Notes that the word at `address` was just stored to as an atomic, and so is not plain memory.
    pub(super) fn stored_atomically(&mut self, address: usize) {
        let offset = address.wrapping_sub(self.memory.addr().get());
        if offset >= self.copy.len() {
            return;
        }
        let word = offset..offset + size_of::<usize>();
        // SAFETY: by the invariant `memory` is readable, and loom runs nothing else during this call.
        self.copy[word.clone()].copy_from_slice(&unsafe { self.memory.as_ref() }[word.clone()]);
        if !self.written.remove(&(offset / size_of::<usize>())) {
            return;
        }
        let is_apart = |write: &Write| !word.contains(&write.offset);
        self.unseen[self.running].retain(is_apart);
        let is_ordered = self.unseen[1 - self.running].iter().all(is_apart);
        assert!(is_ordered, "unordered writes at {offset:#x}");
    }
}
