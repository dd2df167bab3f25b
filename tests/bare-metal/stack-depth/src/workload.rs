//! Seeded calls of every kind on a heap that keeps running out of memory.
//!
//! The deepest paths are those of a shortage: a request that needs a slab and a bucket, and has to
//! empty other CPUs' caches, run their hooks and return chunks to find them.

use core::alloc::Layout;
use core::cell::RefCell;
use core::ptr::{self, NonNull};

use arrayvec::ArrayVec;
use fastrand::Rng;
use umalloc::source::Source;
use umalloc::{AllocFlags, Reclaim, ZoneFlags};

use crate::ON_FRAMES;
use crate::gauge::{self, Row};
use crate::kernel::{self, CPUS, RAM, STATE};
use crate::machine::Alone;
use crate::subject::{Control, Family, Frames, Item, Plan, Subject};

/// Each stage's further bytes of region, and of credit at the source.
const STAGES: [(usize, usize); 4] = [
    (96 << 10, 0),
    (0, 512 << 10),
    (1 << 20, 2 << 20),
    (4 << 20, 16 << 20),
];

/// The bytes of a second range that each stage adds to a heap on frames. The first holds the tables.
const APART: usize = 256 << 10;

/// The times that a stage fills the heap and empties it.
const ROUNDS: usize = 8;

/// Steps between two phases of a round.
const STEPS: usize = 120;

/// Zones at one time.
const ZONES: usize = 10;

/// The levels of reclaim.
const LEVELS: [Reclaim; 3] = [Reclaim::Trim, Reclaim::Drain, Reclaim::DrainCpu];

/// What an item belongs to.
#[derive(Clone, Copy, PartialEq)]
enum Owner {
    /// The heap, as a block of this layout.
    Heap(Layout),
    /// The zone in this place.
    Zone(usize),
    /// The frame allocator, which was asked in this way.
    Frames(Frames),
}

/// Everything that is allocated.
static HELD: Alone<RefCell<ArrayVec<(Item, Owner), 8192>>> =
    Alone(RefCell::new(ArrayVec::new_const()));

/// A run on one heap.
struct Workload<'a, S: Subject> {
    /// The heap.
    subject: &'a S,
    /// Its zones.
    zones: [Option<S::Zone>; ZONES],
    /// The bytes that it can have.
    capacity: usize,
    /// The source of every choice.
    random: RefCell<Rng>,
}

/// Takes `subject`, which has no memory yet, through all the [`STAGES`].
pub fn run<S: Subject>(subject: &S) {
    let mut workload = Workload {
        subject,
        zones: [const { None }; ZONES],
        capacity: 0,
        random: RefCell::new(Rng::with_seed(1)),
    };
    let all = Layout::from_size_align(STAGES.iter().map(|stage| stage.0).sum(), 4096);
    let region = RAM.acquire(all.expect("a layout")).expect("a region");
    let mut added = 0;
    STATE.0.credit.set(0);
    for (bytes, credit) in STAGES {
        let start = region.cast::<u8>().as_ptr().wrapping_add(added);
        // SAFETY: this is the next part of memory that is never given back to `RAM`, and so is `apart`.
        let grew = unsafe {
            if ON_FRAMES {
                let apart = RAM.acquire(Layout::from_size_align(APART, 4096).expect("a layout"));
                let apart = apart.expect("a second range").cast::<u8>().as_ptr();
                let map = [(start, bytes), (apart, APART)].map(|(start, len)| {
                    start.expose_provenance() as u64..(start.addr() + len) as u64
                });
                subject.add_frames(&map, added == 0)
            } else {
                bytes == 0 || subject.add(start, bytes, added > 0)
            }
        };
        assert!(grew, "the heap refused its region");
        added += bytes;
        workload.capacity += bytes;
        if subject.has(Row::Borrowed) {
            STATE.0.credit.set(STATE.0.credit.get() + credit);
            workload.capacity += credit;
        }
        (0..ROUNDS).for_each(|_| workload.round());
    }
    (0..ZONES).for_each(|place| workload.destroy(place));
}

impl<S: Subject> Workload<'_, S> {
    /// Works with room, then in a full heap, then in one whose only free memory is cached.
    fn round(&mut self) {
        self.steps();
        self.fill();
        self.steps();
        self.fill();
        self.subject.report();
        if self.subject.has(Row::Waited) {
            let owner = self.owner(self.capacity / 64);
            kernel::while_waiting(&|| self.empty(), || _ = self.take(owner, AllocFlags::WAIT));
        }
        self.free_where(|_| self.below(2) == 0);
        self.steps();
        self.free_where(|_| true);
        // The whole heap, which only a thorough reclaim could find.
        self.take(Self::block(self.capacity, 8), AllocFlags::empty());
        if ON_FRAMES {
            // All pages leave the heap, which then starts again from nothing.
            while self.take(Owner::Frames(Frames::Single), AllocFlags::empty()) {}
            self.free_where(|owner| owner == Owner::Frames(Frames::Single));
        }
    }

    /// Makes [`STEPS`] random steps, each on some CPU.
    fn steps(&mut self) {
        for _ in 0..STEPS {
            STATE.0.cpu.set(self.below(CPUS));
            let place = self.below(ZONES);
            match self.below(32) {
                0..12 => self.burst(),
                12..17 => (0..self.spread(64)).for_each(|_| self.free_one()),
                17..22 => self.resize(),
                22..25 => self.replace(place),
                25..28 => self.control(place),
                28 => self.subject.reclaim(LEVELS.get(self.below(4)).copied()),
                _ => {
                    let (zone, layout) = (self.zones[place].as_ref(), self.layout(64 << 10));
                    (self.subject).others(zone, layout, &mut self.random.borrow_mut());
                }
            }
        }
    }

    /// Allocates some items of one kind.
    fn burst(&self) {
        let owner = self.owner(self.capacity / 4);
        let flags = match self.below(8) {
            0 => AllocFlags::ZERO,
            1 => AllocFlags::USE_RESERVE,
            2 => AllocFlags::NO_GROW,
            _ => AllocFlags::empty(),
        };
        for _ in 0..self.spread(128) {
            if HELD.0.borrow().len() > 4096 || !self.take(owner, flags) {
                break;
            }
        }
    }

    /// Allocates ever smaller blocks, until the heap refuses the smallest.
    fn fill(&self) {
        let mut size = self.capacity;
        while size >= 8 {
            if !self.take(Self::block(size, 8), AllocFlags::empty()) {
                size = size * 2 / 3;
            }
        }
    }

    /// Allocates and holds an item of `owner`. Returns whether it could.
    fn take(&self, owner: Owner, flags: AllocFlags) -> bool {
        if HELD.0.borrow().is_full() {
            return false;
        }
        let item = match owner {
            Owner::Heap(layout) => self.subject.alloc(layout, flags),
            Owner::Zone(place) => self.subject.zone_alloc(self.zone(place), flags),
            Owner::Frames(frames) => self.take_frames(frames),
        };
        HELD.0.borrow_mut().extend(item.map(|item| (item, owner)));
        item.is_some()
    }

    /// Allocates `frames`. If too few were free, they can only have come from the heap.
    fn take_frames(&self, frames: Frames) -> Option<Item> {
        let is_short = self.subject.frames_left() < frames.count();
        let address = self.subject.alloc_frames(frames)?;
        if is_short {
            gauge::count_last(Row::GaveWay);
        }
        NonNull::new(ptr::without_provenance_mut(address as usize))
    }

    /// Gives some block another size.
    fn resize(&self) {
        let mut held = HELD.0.borrow_mut();
        let index = self.below(held.len() + 1);
        if let Some((block, Owner::Heap(layout))) = held.get_mut(index) {
            let size = self.spread(self.capacity / 2);
            // SAFETY: the block is held with this layout.
            if let Some(resized) = unsafe { self.subject.realloc(*block, *layout, size) } {
                *block = resized;
                *layout = Layout::from_size_align(size, layout.align()).expect("a layout");
            }
        }
    }

    /// Frees an item that was held.
    fn free(&self, (item, owner): (Item, Owner)) {
        let sized = self.below(2) == 0;
        // SAFETY: the item is live, and is its owner's.
        unsafe {
            match owner {
                Owner::Heap(layout) => self.subject.free(item, sized.then_some(layout)),
                Owner::Zone(place) => self.subject.zone_free(self.zone(place), item),
                Owner::Frames(frames) => {
                    (self.subject).free_frames(item.addr().get() as u64, frames.count());
                }
            }
        }
    }

    /// Frees some item.
    fn free_one(&self) {
        let mut held = HELD.0.borrow_mut();
        let index = self.below(held.len() + 1);
        if let Some(entry) = held.swap_pop(index) {
            self.free(entry);
        }
    }

    /// Frees the items whose owner is `chosen`.
    fn free_where(&self, chosen: impl Fn(Owner) -> bool) {
        HELD.0.borrow_mut().retain(|&mut entry| {
            let goes = chosen(entry.1);
            if goes {
                self.free(entry);
            }
            !goes
        });
    }

    /// Frees everything, and has every zone give it back.
    fn empty(&self) {
        self.free_where(|_| true);
        for zone in self.zones.iter().flatten() {
            (self.subject).control(zone, Control::Reserve(0));
            (self.subject).control(zone, Control::Reclaim(Reclaim::DrainCpu));
        }
        self.subject.reclaim(Some(Reclaim::DrainCpu));
        // A zone over a source of its own cannot use the regions.
        STATE.0.credit.set(STATE.0.credit.get().max(128 << 10));
    }

    /// Destroys the zone in `place`, if there is one.
    fn destroy(&mut self, place: usize) {
        self.free_where(|owner| owner == Owner::Zone(place));
        if let Some(zone) = self.zones[place].take() {
            self.subject.destroy(zone);
        }
    }

    /// Makes a new zone in `place`.
    fn replace(&mut self, place: usize) {
        use Family::{Cache, Hooked, Lazy, OwnSource, Pool, Secondary, Typed};

        self.destroy(place);
        let families = [Hooked, Secondary, Cache, OwnSource, Lazy, Typed, Pool];
        let plan = Plan {
            family: families[self.below(families.len())],
            layout: self.layout(self.capacity.min(1 << 20) / 32),
            flags: match self.below(8) {
                0 => ZoneFlags::NO_BUCKETS,
                1 => ZoneFlags::UNMANAGED,
                _ => ZoneFlags::empty(),
            },
        };
        let other = self.zones[self.below(ZONES)].as_ref();
        self.zones[place] = self.subject.create(plan, other);
    }

    /// Does something to the zone in `place`, if there is one.
    fn control(&self, place: usize) {
        let control = match self.below(5) {
            0 => Control::Limit(16 + self.spread(256)),
            1 => Control::MaxCached(self.spread(64) - 1),
            2 => Control::Reserve(self.below(16)),
            3 => Control::Prealloc(self.spread(64)),
            _ => Control::Reclaim(LEVELS[self.below(LEVELS.len())]),
        };
        if let Some(zone) = &self.zones[place] {
            self.subject.control(zone, control);
        }
    }

    /// The zone in `place`.
    fn zone(&self, place: usize) -> &S::Zone {
        self.zones[place].as_ref().expect("owners are live zones")
    }

    /// Some zone, or the heap or the frames with a size of at most `most`.
    fn owner(&self, most: usize) -> Owner {
        use Frames::{Lasting, Many, Run, Single, Zeroed};

        if ON_FRAMES && self.below(4) == 0 {
            let count = self.spread(most.div_ceil(4096).max(2)) as u64;
            let ways = [Single, Zeroed, Many, Run(count), Lasting(count)];
            return Owner::Frames(ways[self.below(ways.len())]);
        }
        let place = self.below(2 * ZONES);
        match self.zones.get(place) {
            Some(Some(_)) => Owner::Zone(place),
            _ => Owner::Heap(self.layout(most)),
        }
    }

    /// The heap, as the owner of such a block.
    fn block(size: usize, align: usize) -> Owner {
        Owner::Heap(Layout::from_size_align(size, align).expect("a layout"))
    }

    /// A layout of at most `most` bytes, which now and then is strictly aligned.
    fn layout(&self, most: usize) -> Layout {
        let shift = if self.below(4) == 0 {
            self.below(11)
        } else {
            0
        };
        Layout::from_size_align(self.spread(most), 8 << shift).expect("a layout")
    }

    /// A number from 1 to `most`, with each doubling about equally likely.
    fn spread(&self, most: usize) -> usize {
        1 + self.below(most >> self.below(most.ilog2() as usize))
    }

    /// A number below `end`.
    fn below(&self, end: usize) -> usize {
        self.random.borrow_mut().usize(..end)
    }
}
