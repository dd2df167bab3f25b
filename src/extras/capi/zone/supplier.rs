//! A zone's own page supplier: C's `allocf` and `freef`, as the source of its keg.

use core::alloc::Layout;
use core::marker::PhantomData;
use core::ptr::{self, NonNull};

use crate::core::size_class::QUANTUM;
use crate::core::source::{PAGE, Policy, Source};
use crate::core::{AllocError, Arena, padded};
use crate::extras::capi::abi::{M_NOWAIT, UMA_ANYDOMAIN, uma_alloc, uma_free, uma_zone_t};
use crate::extras::capi::{Library, Refusal};
use crate::platform::Platform;
use crate::platform::lock::Lock;

/// The most that is asked for at once, unless one slab or item needs more. Suppliers often hand out
/// physically contiguous pages, and long runs of those are scarce.
const LARGEST_CHUNK: usize = 256 << 10;

/// A chunk that the supplier must remember.
#[derive(Clone, Copy)]
struct Note {
    /// The next in its list.
    next: Option<NonNull<Note>>,
    /// The chunk.
    chunk: NonNull<[u8]>,
    /// The `pflag` that `allocf` gave it.
    flag: u8,
}

/// A list of notes.
///
/// # Invariants
///
/// Each note is valid, and only the list uses it.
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
struct State {
    /// The zone that owns the keg, or null once that is destroyed and only secondary zones are left.
    zone: uma_zone_t,
    /// Gives pages.
    alloc: uma_alloc,
    /// Takes them back.
    free: uma_free,
    /// The zones on the keg. The last to be destroyed frees the supplier.
    holders: usize,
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

/// The source of a keg whose pages come from C. It lies in a block of the heap's metadata.
struct Supplier<P> {
    /// Its functions, and its notes.
    state: Lock<State>,
    /// The heap's own memory.
    heap: &'static Arena,
    /// The platform of both locks.
    platform: PhantomData<fn() -> P>,
}

/// A zone's hold on a [`Supplier`] of its library's platform.
#[derive(Clone, Copy)]
pub(super) struct SupplierRef(NonNull<()>);

impl SupplierRef {
    /// The supplier.
    ///
    /// # Safety
    ///
    /// It was made for `P`, and a zone holds it for `'a`.
    unsafe fn get<'a, P>(self) -> &'a Supplier<P> {
        // SAFETY: the caller promises that it has this type, and is held.
        unsafe { self.0.cast().as_ref() }
    }
}

impl<P: Platform> Supplier<P> {
    /// Remembers the `flag` of the new `chunk`, and says whether there was memory for that.
    fn remember(&self, chunk: NonNull<[u8]>, flag: u8) -> bool {
        if *self.state.lock::<P>().usual_flag.get_or_insert(flag) == flag {
            return true;
        }
        let Some(place) = (self.heap).alloc_metadata::<P>(padded(size_of::<Note>()), QUANTUM)
        else {
            return false;
        };
        // SAFETY: the block is fresh, and has a note's size.
        unsafe { (self.state.lock::<P>().unusual).add(place.cast(), chunk, flag) };
        true
    }

    /// The `pflag` of `chunk`, which is forgotten.
    fn recall(&self, chunk: NonNull<[u8]>) -> u8 {
        let mut state = self.state.lock::<P>();
        let Some((place, note)) = state.unusual.take(|noted| noted.addr() == chunk.addr()) else {
            return state.usual_flag.unwrap_or(0);
        };
        drop(state);
        // SAFETY: `remember` allocated the block with this size, and it has just been unlisted.
        unsafe { (self.heap).free_metadata::<P>(place.cast(), padded(size_of::<Note>())) };
        note.flag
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
        let mut state = self.state.lock::<P>();
        // A longer chunk comes second, or a later request for its size would need a new one.
        let spare = (state.spare.take(|chunk| chunk.len() == layout.size()))
            .or_else(|| state.spare.take(|chunk| chunk.len() > layout.size()));
        let (zone, alloc) = (state.zone, state.alloc?);
        drop(state);
        let (chunk, flag) = match spare {
            Some((_, note)) => (note.chunk, note.flag),
            None => {
                let (size, mut flag) = (layout.size(), 0);
                // SAFETY: whoever set `allocf` promises that it may be called like this, on any CPU.
                let start = unsafe { alloc(zone, size, UMA_ANYDOMAIN, &raw mut flag, M_NOWAIT) };
                let start = NonNull::new(start.cast())?;
                (NonNull::slice_from_raw_parts(start, size), flag)
            }
        };
        if !self.remember(chunk, flag) {
            // SAFETY: the chunk is from `allocf`, and has not been lent.
            unsafe { self.give_back(chunk, flag) };
            return None;
        }
        Some(chunk)
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>, _: Layout) {
        // SAFETY: the caller promises that this source lent the chunk, and that it is not in use.
        unsafe { self.give_back(chunk, self.recall(chunk)) }
    }

    fn policy(&self) -> Policy {
        Policy::new().chunk_sizes(4 * PAGE, LARGEST_CHUNK)
    }
}

impl<P: Platform, S: Source, const CPUS: usize> Library<P, S, CPUS> {
    /// `uma_zone_set_allocf`.
    pub unsafe fn set_allocf(self, handle: uma_zone_t, alloc: uma_alloc) {
        let set = || {
            // SAFETY: the header requires the handle to be null or a live zone.
            let zone = unsafe { Self::zone(handle) }?;
            if alloc.is_none() {
                return Err(Refusal::Invalid("allocf is NULL"));
            } else if zone.hooks().supplier.is_some() {
                return Err(Refusal::Invalid("the zone already has an allocf"));
            }
            Self::check_unused(zone)?;
            // SAFETY: the handle is a live zone.
            let free = *unsafe { Self::early_free(handle) }.lock::<P>();
            let supplier = self.new_part(|| Supplier::<P> {
                state: Lock::new(State {
                    zone: handle,
                    alloc,
                    free,
                    holders: 1,
                    usual_flag: None,
                    unusual: Notes(None),
                    spare: Notes(None),
                }),
                heap: self.heap.core().arena(),
                platform: PhantomData,
            });
            let supplier = supplier.ok_or(Refusal::Failed(AllocError::OutOfMemory))?;
            // SAFETY: the header requires that nobody else is using the zone, which was checked
            // above. The source stands for `'static`, since every zone on the keg holds it until
            // that zone has let go of the keg. Without the new zone, nothing leads to it.
            unsafe {
                let replaced = self.replace_zone(handle, |config, hooks| {
                    *config = config.source(supplier.as_ref());
                    hooks.supplier = Some(SupplierRef(supplier.cast()));
                });
                if replaced.is_err() {
                    self.free_part(supplier);
                }
                replaced
            }
        };
        self.answer("uma_zone_set_allocf", set(), ());
    }

    /// `uma_zone_set_freef`.
    pub unsafe fn set_freef(self, handle: uma_zone_t, free: uma_free) {
        // SAFETY: the header requires the handle to be null or a live zone, which holds its supplier.
        unsafe {
            self.control("uma_zone_set_freef", handle, |zone| {
                if free.is_none() {
                    return Err(Refusal::Invalid("freef is NULL"));
                }
                let Some(supplier) = zone.hooks().supplier else {
                    // It is of use only to a zone that may yet get an `allocf`.
                    Self::check_unused(zone)?;
                    *Self::early_free(handle).lock::<P>() = free;
                    return Ok(());
                };
                let supplier = supplier.get::<P>();
                supplier.state.lock::<P>().free = free;
                // It also gets the chunks that were kept for want of it, with no lock held.
                let take_spare = || supplier.state.lock::<P>().spare.take(|_| true);
                while let Some((_, note)) = take_spare() {
                    supplier.give_back(note.chunk, note.flag);
                }
                Ok(())
            });
        }
    }

    /// Counts one more zone on the keg of `supplier`.
    ///
    /// # Safety
    ///
    /// A live zone of this library holds it.
    pub(super) unsafe fn hold_supplier(supplier: SupplierRef) {
        // SAFETY: the caller promises that it is held, and this library made it for `P`.
        unsafe { supplier.get::<P>() }.state.lock::<P>().holders += 1;
    }

    /// Stops `supplier` from passing `handle` to `allocf`, since that zone is being destroyed.
    ///
    /// # Safety
    ///
    /// That zone holds it.
    pub(super) unsafe fn forget_supplied_zone(supplier: SupplierRef, handle: uma_zone_t) {
        // SAFETY: the caller promises that it is held, and this library made it for `P`.
        let mut state = unsafe { supplier.get::<P>() }.state.lock::<P>();
        if state.zone == handle {
            state.zone = ptr::null_mut();
        }
    }

    /// Gives up a zone's hold on `supplier`, and frees it if that was the last.
    ///
    /// # Safety
    ///
    /// That zone was one of this library, has been dropped, and had waited for reclaims to leave it.
    pub(super) unsafe fn let_go_of_supplier(self, supplier: SupplierRef) {
        // SAFETY: the caller's hold keeps the supplier until the count falls. With the last zone
        // dropped, the keg has given back every chunk, and nothing leads to the supplier.
        unsafe {
            let mut state = supplier.get::<P>().state.lock::<P>();
            state.holders -= 1;
            let is_last = state.holders == 0;
            drop(state);
            if is_last {
                self.free_part(supplier.0.cast::<Supplier<P>>());
            }
        }
    }
}
