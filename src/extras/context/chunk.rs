//! Chunks: their headers, their free lists, and carving them from a block.

use core::cell::Cell;
use core::ptr::NonNull;

/// The size of a chunk's header, of the smallest chunk, and the alignment of every chunk.
pub(super) const GRAIN: usize = 8;
/// The number of free lists.
const CLASSES: usize = 11;
/// The largest chunk that is carved from a shared block: 8 KiB.
pub(super) const MAX_SMALL: usize = GRAIN << (CLASSES - 1);

/// One of the powers of two from [`GRAIN`] to [`MAX_SMALL`].
///
/// # Invariants
/// The index is below [`CLASSES`].
#[derive(Clone, Copy)]
pub(super) struct Class(usize);

impl Class {
    /// The smallest class that holds `size` bytes, if any does.
    #[inline(always)]
    pub(super) fn of(size: usize) -> Option<Self> {
        // The low bits give every size up to the grain, zero included, the first class.
        let scan = || (size.saturating_sub(1) | (GRAIN - 1)).ilog2() + 1 - GRAIN.ilog2();
        (size <= MAX_SMALL).then(|| Self(scan() as usize))
    }

    /// The bytes that a chunk offers.
    #[inline(always)]
    pub(super) fn size(self) -> usize {
        GRAIN << self.0
    }

    /// The bytes that a chunk takes from its block.
    #[inline(always)]
    pub(super) fn footprint(self) -> usize {
        GRAIN + self.size()
    }
}

/// What the eight bytes before a chunk say about it.
#[derive(Clone, Copy)]
pub(super) enum Header {
    /// It was carved from a shared block.
    Small(Class),
    /// It has a block to itself.
    Large,
    /// It lies this many bytes into an outer chunk, to meet an alignment. The distance is a
    /// multiple of the grain, and not 0.
    Inside(usize),
}

impl Header {
    /// The header word for [`Self::Large`]. A smaller word is a class, and a larger one is this
    /// plus the distance of [`Self::Inside`].
    const LARGE: usize = CLASSES;

    /// Reads the header of `chunk`.
    ///
    /// # Safety
    /// The header was written by [`Self::write`], its block is live, and `chunk` has that
    /// block's provenance.
    #[inline(always)]
    pub(super) unsafe fn read(chunk: NonNull<u8>) -> Self {
        // SAFETY: the caller promises that `write` put a header in the grain before `chunk`, in a
        // live block whose provenance `chunk` has.
        match unsafe { chunk.sub(GRAIN).cast::<usize>().read() } {
            class @ ..Self::LARGE => Self::Small(Class(class)),
            Self::LARGE => Self::Large,
            word => Self::Inside(word - Self::LARGE),
        }
    }

    /// Makes this the header of `chunk`.
    ///
    /// # Safety
    /// `chunk` is aligned to the grain, and the caller owns the grain before it.
    #[inline(always)]
    pub(super) unsafe fn write(self, chunk: NonNull<u8>) {
        let word = match self {
            Self::Small(class) => class.0,
            Self::Large => Self::LARGE,
            Self::Inside(distance) => Self::LARGE + distance,
        };
        // SAFETY: the caller promises to own the grain before `chunk`, which is aligned and so
        // holds a word.
        unsafe { chunk.sub(GRAIN).cast().write(word) }
    }
}

/// A free chunk's first word: the next one in its list.
type Link = Option<NonNull<u8>>;

/// The small chunks that a context can hand out without a new block.
///
/// # Invariants
/// The room, and each chunk on a list, lie in live blocks and are used by nobody else. The cursor
/// is aligned to the grain. A chunk on a list has that list's class in its header.
pub(super) struct Chunks {
    /// The start of the newest block's unused room.
    cursor: Cell<NonNull<u8>>,
    /// The address at which that room ends.
    end: Cell<usize>,
    /// The free chunks of each class.
    lists: [Cell<Link>; CLASSES],
}

impl Chunks {
    /// No chunks and no room.
    pub(super) fn new() -> Self {
        let nowhere = NonNull::<u64>::dangling().cast();
        Self {
            cursor: Cell::new(nowhere),
            end: Cell::new(nowhere.addr().get()),
            lists: Default::default(),
        }
    }

    /// Forgets every chunk and the room.
    pub(super) fn clear(&self) {
        self.lists.iter().for_each(|list| list.set(None));
        self.end.set(self.cursor.get().addr().get());
    }

    /// A free chunk of `class`, or else a new one if there is room.
    #[inline(always)]
    pub(super) fn take(&self, class: Class) -> Option<NonNull<u8>> {
        let list = self.list(class);
        let Some(chunk) = list.get() else {
            return self.carve(class);
        };
        // SAFETY: by the type's invariant a listed chunk is live and otherwise unused, and `give`
        // wrote a link at its start.
        list.set(unsafe { chunk.cast::<Link>().read() });
        Some(chunk)
    }

    /// Puts `chunk` on its free list.
    ///
    /// # Safety
    /// It came from this value since the last [`Self::clear`], has `class`, and is no longer used.
    /// It has its block's provenance, since it is handed out again for any size of the class.
    #[inline(always)]
    pub(super) unsafe fn give(&self, chunk: NonNull<u8>, class: Class) {
        let next = self.list(class).replace(Some(chunk));
        // SAFETY: the caller gives up the chunk, which is aligned to the grain and at least that
        // long, so it holds a link.
        unsafe { chunk.cast::<Link>().write(next) }
    }

    /// Carves from `room` from now on. What is left of the old room goes to the free lists.
    ///
    /// # Safety
    /// `room` is aligned to the grain, and is this value's until the next [`Self::clear`].
    pub(super) unsafe fn add_room(&self, room: NonNull<[u8]>) {
        while self.room() >= 2 * GRAIN {
            let fits = (self.room() - GRAIN).min(MAX_SMALL);
            let class = Class((fits / GRAIN).ilog2() as usize);
            let Some(chunk) = self.carve(class) else {
                break;
            };
            // SAFETY: the chunk was just carved from this value's room with this class, and nothing
            // else has it.
            unsafe { self.give(chunk, class) };
        }
        self.cursor.set(room.cast());
        self.end.set(room.addr().get() + room.len());
    }

    /// The bytes of the room and of the free chunks, headers included. It walks the lists.
    pub(super) fn free_bytes(&self) -> usize {
        let lists = self.lists.iter().enumerate().map(|(class, list)| {
            // SAFETY: by the type's invariant a listed chunk is live and otherwise unused, and
            // `give` wrote a link at its start.
            let next = |chunk: &NonNull<u8>| unsafe { chunk.cast::<Link>().read() };
            core::iter::successors(list.get(), next).count() * Class(class).footprint()
        });
        self.room() + lists.sum::<usize>()
    }

    /// A new chunk of `class`, if there is room.
    #[inline(always)]
    fn carve(&self, class: Class) -> Option<NonNull<u8>> {
        if self.room() < class.footprint() {
            return None;
        }
        // SAFETY: by the type's invariant the room is live, unused and aligned. It was just checked
        // to hold the header and the chunk.
        unsafe {
            let chunk = self.cursor.get().add(GRAIN);
            self.cursor.set(chunk.add(class.size()));
            Header::Small(class).write(chunk);
            Some(chunk)
        }
    }

    /// The bytes left to carve.
    #[inline(always)]
    fn room(&self) -> usize {
        self.end.get() - self.cursor.get().addr().get()
    }

    /// The free list of `class`.
    #[inline(always)]
    fn list(&self, class: Class) -> &Cell<Link> {
        // SAFETY: by the invariant of `Class` the index is below `CLASSES`, the length of `lists`.
        unsafe { self.lists.get_unchecked(class.0) }
    }
}
