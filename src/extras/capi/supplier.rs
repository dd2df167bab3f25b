//! A zone's own page supplier: C's `allocf` and `freef`, as the source of its keg.

use core::alloc::Layout;
use core::marker::PhantomData;
use core::ptr::NonNull;

use super::abi::{M_NOWAIT, UMA_ANYDOMAIN, uma_alloc, uma_free, uma_zone_t};
use crate::core::size_class::QUANTUM;
use crate::core::source::{PAGE, Policy, Source};
use crate::core::{Arena, padded};
use crate::platform::lock::Lock;
use crate::platform::sync::{AtomicUsize, Ordering};
use crate::platform::{Platform, rmw};

/// The most that is asked for at once, unless one slab or item needs more. Suppliers often hand out
/// physically contiguous pages, and long runs of those are scarce.
const LARGEST_CHUNK: usize = 256 << 10;

/// A chunk that the supplier must remember, with the `pflag` that `allocf` gave it.
#[derive(Clone, Copy)]
struct Note {
    next: Option<NonNull<Note>>,
    chunk: NonNull<[u8]>,
    flag: u8,
}

/// The length of a block for one.
const NOTE: usize = padded(size_of::<Note>());

/// A list of notes.
///
/// # Invariants
///
/// Each note is valid, and only the list uses it.
#[derive(Default)]
struct Notes(Option<NonNull<Note>>);

impl Notes {
    /// Writes a note of `chunk` and its `flag` to `place`, and lists it.
    ///
    /// # Safety
    ///
    /// `place` has room for a note, and nothing else uses it until [`Notes::take`] returns it.
    unsafe fn add(&mut self, place: NonNull<Note>, chunk: NonNull<[u8]>, flag: u8) {
        let next = self.0.replace(place);
        // SAFETY: the caller gives the list a place that has room.
        unsafe { place.write(Note { next, chunk, flag }) };
    }

    /// Unlists the first note whose chunk is `wanted`, and returns its place and its contents.
    fn take(&mut self, wanted: impl Fn(NonNull<[u8]>) -> bool) -> Option<(NonNull<Note>, Note)> {
        let mut link = &mut self.0;
        loop {
            let place = (*link)?;
            // SAFETY: by the invariant, a listed note is valid and ours.
            let note = unsafe { &mut *place.as_ptr() };
            if wanted(note.chunk) {
                *link = note.next;
                return Some((place, *note));
            }
            link = &mut note.next;
        }
    }
}

/// What a supplier's lock guards.
#[derive(Default)]
struct State {
    /// The zone that owns the keg, or null once that is destroyed and only secondary zones are left.
    zone: uma_zone_t,
    alloc: uma_alloc,
    free: uma_free,
    /// The `pflag` of the first chunk. Nearly every `allocf` gives all its chunks the same one.
    usual_flag: Option<u8>,
    /// The chunks that have another, with each note in a block of the heap's metadata.
    unusual: Notes,
    /// The chunks that the keg has given back while there was no `freef`, each with its note at its
    /// own start. They are lent again.
    spare: Notes,
}

// SAFETY: the notes are used only through this value, and any CPU may use a zone.
unsafe impl Send for State {}

/// The source of a keg, once C has given it an `allocf`. It lies in a block of the heap's metadata.
pub(super) struct Supplier<P> {
    state: Lock<State>,
    /// How many [`SupplierRef`]s lead to it.
    holders: AtomicUsize,
    /// The heap's own memory.
    heap: &'static Arena,
    platform: PhantomData<fn() -> P>,
}

/// A counted reference to one. It is kept in the hooks of each zone on the keg. The heap drops its
/// clone of those last, so the supplier outlasts any reclaim that is still at the keg.
pub(super) struct SupplierRef<P: Platform>(NonNull<Supplier<P>>);

// SAFETY: it gives only shared access to a supplier, which is `Sync`, and any CPU may free that.
unsafe impl<P: Platform> Send for SupplierRef<P> {}
// SAFETY: as for `Send`.
unsafe impl<P: Platform> Sync for SupplierRef<P> {}

impl<P: Platform> SupplierRef<P> {
    /// Writes a supplier with neither function to `place`.
    ///
    /// # Safety
    ///
    /// That is a fresh block for one, from the metadata of `heap`.
    pub(super) unsafe fn new(place: NonNull<Supplier<P>>, heap: &'static Arena) -> Self {
        // SAFETY: the caller gives up a block that fits.
        unsafe {
            place.write(Supplier {
                state: Lock::new(State::default()),
                holders: AtomicUsize::new(1),
                heap,
                platform: PhantomData,
            });
        }
        Self(place)
    }

    /// The supplier.
    ///
    /// # Safety
    ///
    /// Some reference to it lasts for as long as the result is used.
    pub(super) unsafe fn get(&self) -> &'static Supplier<P> {
        // SAFETY: the caller promises that it is held.
        unsafe { self.0.as_ref() }
    }
}

impl<P: Platform> Clone for SupplierRef<P> {
    fn clone(&self) -> Self {
        // SAFETY: this reference lasts for the call. Relaxed: so the count cannot fall to 0 meanwhile.
        rmw::fetch_add::<P>(unsafe { &self.get().holders }, 1, Ordering::Relaxed);
        Self(self.0)
    }
}

impl<P: Platform> Drop for SupplierRef<P> {
    fn drop(&mut self) {
        // SAFETY: this reference keeps the block until it is counted down, and the last one owns it.
        unsafe {
            let heap = self.get().heap;
            if rmw::count_down::<P>(&(*self.0.as_ptr()).holders, 1) {
                heap.free_metadata::<P>(self.0.cast(), padded(size_of::<Supplier<P>>()));
            }
        }
    }
}

impl<P: Platform> Supplier<P> {
    /// Whether it has an `allocf`.
    pub(super) fn has_alloc(&self) -> bool {
        self.state.lock::<P>().alloc.is_some()
    }

    /// Starts anew with `alloc`, which is given `zone`.
    ///
    /// # Safety
    ///
    /// No chunk is on loan, and `alloc` does what the header asks.
    pub(super) unsafe fn set_alloc(&self, zone: uma_zone_t, alloc: uma_alloc) {
        let mut state = self.state.lock::<P>();
        *state = State {
            zone,
            alloc,
            free: state.free,
            ..State::default()
        };
    }

    /// Gives chunks to `free` from now on, and at once those that were kept for want of it.
    ///
    /// # Safety
    ///
    /// `free` is not null, and takes what `allocf` gives.
    pub(super) unsafe fn set_free(&self, free: uma_free) {
        self.state.lock::<P>().free = free;
        let take_spare = || self.state.lock::<P>().spare.take(|_| true);
        while let Some((_, note)) = take_spare() {
            // SAFETY: a spare chunk is from `allocf`, and is not in use.
            unsafe { self.give_back(note.chunk, note.flag) };
        }
    }

    /// Stops passing `zone` to `allocf`, since it is being destroyed.
    pub(super) fn forget(&self, zone: uma_zone_t) {
        let mut state = self.state.lock::<P>();
        if state.zone == zone {
            state.zone = core::ptr::null_mut();
        }
    }

    /// Gives `chunk`, which has this `flag`, to `freef`, or else keeps it to lend again.
    ///
    /// # Safety
    ///
    /// The chunk is from `allocf`, and is no longer in use.
    unsafe fn give_back(&self, chunk: NonNull<[u8]>, flag: u8) {
        let mut state = self.state.lock::<P>();
        if let Some(free) = state.free {
            drop(state);
            // SAFETY: whoever set `freef` promises that it takes what `allocf` gave.
            unsafe { free(chunk.as_ptr().cast(), chunk.len(), flag) };
        } else if chunk.addr().get().is_multiple_of(QUANTUM) {
            // SAFETY: the caller gives up the chunk, which is aligned and at least a page long.
            unsafe { state.spare.add(chunk.cast(), chunk, flag) };
        }
    }
}

// SAFETY: the header requires `allocf` to give `size` bytes that nothing else uses until `freef` has
// them. A spare chunk is unlisted before it is lent again. The policy promises nothing.
unsafe impl<P: Platform> Source for Supplier<P> {
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
        let (size, mut state) = (layout.size(), self.state.lock::<P>());
        // A longer chunk comes second, or a later request for its size would need a new one.
        let spare = (state.spare.take(|chunk| chunk.len() == size))
            .or_else(|| state.spare.take(|chunk| chunk.len() > size));
        let (zone, alloc) = (state.zone, state.alloc?);
        drop(state);
        let mut flag = spare.map_or(0, |(_, note)| note.flag);
        let chunk = spare.map(|(_, note)| note.chunk).or_else(|| {
            // SAFETY: whoever set `allocf` promises that it may be called like this, on any CPU.
            let start = unsafe { alloc(zone, size, UMA_ANYDOMAIN, &raw mut flag, M_NOWAIT) };
            NonNull::new(core::ptr::slice_from_raw_parts_mut(start.cast(), size))
        })?;
        if *self.state.lock::<P>().usual_flag.get_or_insert(flag) == flag {
            return Some(chunk);
        }
        let place = self.heap.alloc_metadata::<P>(NOTE, QUANTUM);
        // SAFETY: the block is fresh, and has a note's size. The chunk has not been lent.
        unsafe {
            match place {
                Some(place) => (self.state.lock::<P>().unusual).add(place.cast(), chunk, flag),
                None => self.give_back(chunk, flag),
            }
        }
        place.and(Some(chunk))
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>, _: Layout) {
        let mut state = self.state.lock::<P>();
        let noted = state.unusual.take(|noted| noted.addr() == chunk.addr());
        let flag = noted.map(|(_, note)| note.flag).or(state.usual_flag);
        drop(state);
        // SAFETY: `acquire` allocated any note with this size, and it has just been unlisted. The
        // caller promises that this source lent the chunk, and that it is not in use.
        unsafe {
            if let Some((place, _)) = noted {
                self.heap.free_metadata::<P>(place.cast(), NOTE);
            }
            self.give_back(chunk, flag.unwrap_or(0));
        }
    }

    fn policy(&self) -> Policy {
        Policy::new().chunk_sizes(4 * PAGE, LARGEST_CHUNK)
    }
}
