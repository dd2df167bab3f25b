//! Two CPUs on one frame allocator: its bits, its reference counts, and a range that is added.

use std::ops::Range;
use std::ptr::{self, NonNull};

use umalloc::frames::{FrameConfig, FrameError, Frames, Request};
use umalloc::platform::{Pinned, model};

use super::{TwoCpus, on_second_cpu};
use crate::support::frames::FRAME;

/// The frames that there are at first.
const FIRST: u64 = 4;
/// Bytes for the tables of each range.
const TABLES: usize = 6 << 10;

/// An allocator, and the plain memory that each CPU has its own view of.
struct Machine {
    frames: Frames<TwoCpus<Pinned>, 2>,
    /// The tables of two ranges, and then a byte that stands for the contents of a frame.
    memory: NonNull<[u8]>,
}

// SAFETY: a model runs on one real thread, and finds what the allocator fails to order.
unsafe impl Sync for Machine {}

impl Machine {
    /// Adds the frames with these `numbers`, as the range with this `index`.
    fn add(&self, index: usize, numbers: Range<u64>) {
        let start = self.memory.as_ptr().cast::<u8>();
        let tables = ptr::slice_from_raw_parts_mut(start.wrapping_add(index * TABLES), TABLES);
        let range = numbers.start * FRAME..numbers.end * FRAME;
        // SAFETY: the frames are only numbers, and these tables are used once and outlive the model.
        unsafe { self.frames.add([range], [], &mut *tables) }.unwrap();
    }

    /// The contents of the frame that is being handed over.
    fn contents(&self) -> *mut u8 {
        self.memory.as_ptr().cast::<u8>().wrapping_add(2 * TABLES)
    }

    /// Writes the contents, as the frame's owner.
    fn write(&self) {
        // SAFETY: the byte is in the memory.
        unsafe { self.contents().write_volatile(1) };
    }

    /// Checks, as the frame's next owner, that they have been written.
    fn read(&self) {
        // SAFETY: the byte is in the memory.
        assert_eq!(unsafe { self.contents().read_volatile() }, 1);
    }

    /// Takes a frame through the bucket.
    fn take(&self) -> Option<u64> {
        Some(self.frames.alloc().ok()?.into_raw())
    }

    /// Takes the `count` frames at `address`.
    fn take_at(&self, address: u64, count: u64) -> Option<u64> {
        let run = self.frames.alloc_run(Request::frames(count).at(address));
        Some(run.ok()?.into_raw())
    }

    /// Frees the frame at `address`.
    fn put(&self, address: u64) -> Result<(), FrameError> {
        // SAFETY: nothing is behind the frames.
        unsafe { self.frames.free(address, 1) }
    }

    /// Races `first` and `second`, each on its CPU.
    fn race<A, B: Send>(
        &self,
        first: impl FnOnce() -> A,
        second: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        // SAFETY: the memory is initialised, and only this model uses it.
        unsafe { model::race(self.memory, first, || on_second_cpu(second)) }
    }
}

/// Runs `scenario` for every schedule, on an allocator whose frames are all in use and whose buckets
/// are open. Then it checks the allocator, and that as many frames are free as `scenario` says.
fn explore(config: FrameConfig, scenario: fn(&Machine) -> u64) {
    model::explore(2, move || {
        let mut memory = vec![0xa5; 2 * TABLES + 1];
        let machine = Machine {
            frames: Frames::new(config),
            memory: NonNull::from(&mut *memory),
        };
        machine.add(0, 0..FIRST);
        machine.take_at(0, FIRST).unwrap();
        assert_eq!(machine.take(), None);
        assert_eq!(on_second_cpu(|| machine.take()), None);
        let free = scenario(&machine);
        assert_eq!(machine.frames.check(), Ok(()));
        assert_eq!(std::iter::from_fn(|| machine.take()).count() as u64, free);
    });
}

#[test]
fn contents_pass_with_a_frame_that_another_cpus_stale_entry_finds() {
    explore(FrameConfig::new(), |it| {
        on_second_cpu(|| it.put(0)).unwrap();
        it.take_at(0, 1).unwrap();
        let give = || (it.write(), it.put(0).unwrap());
        let (_, taken) = it.race(give, || it.take().inspect(|_| it.read()));
        taken.is_none().into()
    });
}

#[test]
fn contents_pass_with_a_frame_that_a_run_takes_from_a_bucket() {
    explore(FrameConfig::new(), |it| {
        let give = || (it.write(), it.put(0).unwrap());
        let (_, taken) = it.race(give, || it.take_at(0, 1).inspect(|_| it.read()));
        taken.is_none().into()
    });
}

#[test]
fn one_of_two_frees_of_a_frame_is_refused() {
    explore(FrameConfig::new(), |it| {
        let (first, second) = it.race(|| it.put(FRAME), || it.put(FRAME));
        assert_eq!(first.and(second), Err(FrameError::NotAllocated(FRAME)));
        assert_eq!(first.or(second), Ok(()));
        1
    });
}

#[test]
fn one_of_two_requests_gets_the_last_frame_from_a_bucket() {
    explore(FrameConfig::new(), |it| {
        it.put(FRAME).unwrap();
        let (first, second) = it.race(|| it.take(), || it.take());
        assert_eq!(first.xor(second), Some(FRAME));
        0
    });
}

#[test]
fn a_run_and_a_hit_never_share_a_frame() {
    explore(FrameConfig::new(), |it| {
        (0..2).for_each(|frame| it.put(frame * FRAME).unwrap());
        let run = || Some(it.frames.alloc_run(Request::frames(2)).ok()?.into_raw());
        match it.race(|| it.take(), run) {
            (Some(_), None) => 1,
            (None, Some(0)) => 0,
            outcome => panic!("{outcome:?}"),
        }
    });
}

#[test]
fn the_last_owner_sees_what_the_other_did() {
    explore(FrameConfig::new().counted(), |it| {
        it.put(0).unwrap();
        let shared = it.frames.alloc().unwrap().share().unwrap();
        let other = shared.clone();
        let last = || drop(other.into_unique().inspect(|_| it.read()));
        it.race(|| (it.write(), drop(shared)), last);
        1
    });
}

#[test]
fn a_range_is_whole_when_it_is_found_and_hides_no_other() {
    explore(FrameConfig::new(), |it| {
        let new = 1000 * FRAME;
        let frees = || (it.put(new).unwrap_err(), it.put(0));
        let ((), (stray, old)) = it.race(|| it.add(1, 1000..1020), frees);
        assert!([FrameError::Unmanaged(new), FrameError::NotAllocated(new)].contains(&stray));
        assert_eq!(old, Ok(()));
        21
    });
}
