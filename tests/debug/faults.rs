//! Every fault, on heap blocks of each shape and on zones' items.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;

use umalloc::platform::FaultKind::{self, *};
use umalloc::{AllocFlags, NoHooks, Reclaim, Zone, ZoneConfig, uma_zalloc, uma_zfree};

use crate::support::fatal::{Heap, fault_of, heap, layout};
use crate::support::sim::move_to;

/// Something that hands out blocks of one size, in a heap of its own.
struct Subject {
    /// Its heap.
    heap: &'static Heap,
    /// The size and alignment of its blocks.
    layout: Layout,
    /// The zone, unless it is the heap itself.
    zone: Option<&'static Zone<&'static Heap>>,
}

impl Subject {
    fn alloc(&self) -> *mut u8 {
        match self.zone {
            Some(zone) => uma_zalloc(zone, AllocFlags::empty()).unwrap().as_ptr(),
            None => unsafe { self.heap.alloc(self.layout) },
        }
    }

    fn free(&self, block: *mut u8) {
        match self.zone {
            Some(zone) => unsafe { uma_zfree(zone, NonNull::new(block).unwrap()) },
            None => unsafe { self.heap.dealloc(block, self.layout) },
        }
    }

    /// Frees `block`, and enough others after it that it leaves the quarantine.
    fn free_and_age(&self, block: *mut u8) {
        let others = [(); 256].map(|()| self.alloc());
        self.free(block);
        others.into_iter().for_each(|other| self.free(other));
    }

    /// Asserts that `misuse` is reported as `kind`, for `block` and at `offset`.
    #[track_caller]
    fn expect(
        &self,
        kind: FaultKind,
        block: *mut u8,
        offset: Option<isize>,
        misuse: impl FnOnce(),
    ) {
        let (fault, name) = (fault_of(misuse), self.zone.map_or("heap", |_| "widget"));
        let found = (fault.kind, fault.zone, fault.address, fault.offset);
        assert_eq!(
            found,
            (kind, name, block.addr(), offset),
            "{:?}",
            self.layout
        );
    }

    /// Asserts that a free of `block` is reported as `kind`, at `offset`.
    #[track_caller]
    fn expect_on_free(&self, kind: FaultKind, block: *mut u8, offset: Option<isize>) {
        self.expect(kind, block, offset, || self.free(block));
    }

    /// Asserts that a free of `block` is reported as its second, on this CPU and on another.
    #[track_caller]
    fn expect_double_free(&self, block: *mut u8) {
        for cpu in [0, 1] {
            self.expect(DoubleFree, block, None, || {
                move_to(cpu);
                self.free(block);
            });
        }
    }
}

/// The heap and a zone, for each size and alignment of `shapes`.
fn subjects(shapes: &[(usize, usize)]) -> impl Iterator<Item = Subject> {
    let both = shapes
        .iter()
        .flat_map(|&shape| [(shape, false), (shape, true)]);
    both.map(|((size, align), zoned)| {
        let (heap, config) = (heap(32 << 20), ZoneConfig::new("widget", size).align(align));
        Subject {
            heap,
            layout: Layout::from_size_align(size, align).unwrap(),
            zone: zoned.then(|| &*Box::leak(Box::new(Zone::new(heap, config)))),
        }
    })
}

/// Shapes that buckets cache.
const SMALL: &[(usize, usize)] = &[(2, 1), (64, 8), (361, 64), (200, 256), (4096, 4096)];
/// Shapes with both red zones.
const FENCED: &[(usize, usize)] = &[
    (2, 1),
    (64, 8),
    (361, 64),
    (200, 256),
    (2048, 2048),
    (100_001, 8),
    (128 << 10, 4096),
];
/// Page-aligned shapes, which have no red zone in front.
const PAGES: &[(usize, usize)] = &[(100, 4096), (4096, 4096), (5000, 8192), (64 << 10, 4096)];

/// The heap and a zone, for every shape.
fn all_subjects() -> impl Iterator<Item = Subject> {
    subjects(FENCED).chain(subjects(PAGES))
}

#[test]
fn double_free_at_once_on_any_cpu() {
    for subject in all_subjects() {
        let block = subject.alloc();
        subject.free(block);
        subject.expect_double_free(block);
        subject.heap.reclaim(Reclaim::DrainCpu);
        subject.expect_on_free(DoubleFree, block, None);
    }
}

#[test]
fn double_free_of_an_item_in_a_bucket_on_any_cpu() {
    for subject in subjects(SMALL) {
        let block = subject.alloc();
        subject.free_and_age(block);
        assert_eq!(
            subject.alloc(),
            block,
            "it was at the top of this CPU's bucket"
        );
        subject.free_and_age(block);
        subject.expect_double_free(block);
    }
}

#[test]
fn foreign_and_interior_pointers() {
    for subject in all_subjects() {
        let [_, block, _] = [(); 3].map(|()| subject.alloc());
        let mut local = 0_u8;
        let elsewhere = unsafe { heap(1 << 20).alloc(subject.layout) };
        for foreign in [
            &raw mut local,
            std::ptr::without_provenance_mut(8),
            elsewhere,
        ] {
            subject.expect_on_free(ForeignPointer, foreign, None);
        }
        let size = subject.layout.size() as isize;
        let fenced = FENCED.contains(&(subject.layout.size(), subject.layout.align()));
        for offset in if fenced {
            [-8, 1, size]
        } else {
            [1, 8, size - 1]
        } {
            let inside = block.wrapping_offset(offset);
            subject.expect_on_free(InteriorPointer, inside, Some(offset));
        }
        subject.free(block);
        assert_eq!(subject.heap.check(), Ok(()));
    }
}

#[test]
fn a_size_that_is_wrong_by_one_byte() {
    for subject in all_subjects().filter(|subject| subject.zone.is_none()) {
        let (heap, block) = (subject.heap, subject.alloc());
        for wrong in [subject.layout.size() - 1, subject.layout.size() + 1].map(layout) {
            subject.expect(WrongSize, block, None, || unsafe {
                heap.dealloc(block, wrong)
            });
            subject.expect(WrongSize, block, None, || unsafe {
                _ = heap.realloc(block, wrong, 9)
            });
        }
    }
}

#[test]
fn the_wrong_zone() {
    let heap = heap(1 << 20);
    let [own, other, unused] =
        ["own", "other", "unused"].map(|name| Zone::new(heap, ZoneConfig::new(name, 64)));
    let sibling = own
        .create_secondary(ZoneConfig::new("sibling", 64), NoHooks)
        .unwrap();
    other.prealloc(1).unwrap();
    let item = uma_zalloc(&own, AllocFlags::empty()).unwrap();
    let block = NonNull::new(unsafe { heap.alloc(layout(64)) }).unwrap();
    for (zone, stray) in [
        (&other, item),
        (&unused, item),
        (&sibling, item),
        (&own, block),
    ] {
        let fault = fault_of(|| unsafe { uma_zfree(zone, stray) });
        let expected = (WrongZone, zone.stats().name, stray.addr().get());
        assert_eq!((fault.kind, fault.zone, fault.address), expected);
    }
    let fault = fault_of(|| unsafe { heap.free(item) });
    assert_eq!((fault.kind, fault.zone), (WrongZone, "heap"));
}

#[test]
fn one_byte_past_either_end() {
    for subject in subjects(FENCED) {
        let size = subject.layout.size() as isize;
        for (kind, offset) in [
            (Overflow, size),
            (Overflow, size + 15),
            (Underflow, -1),
            (Underflow, -16),
        ] {
            let block = subject.alloc();
            let saved = unsafe { block.offset(offset).replace(0) };
            let found = subject.heap.check().unwrap_err();
            assert_eq!(
                (found.what, found.address),
                (&*kind.to_string(), block.wrapping_offset(offset).addr())
            );
            subject.expect_on_free(kind, block, Some(offset));
            unsafe { block.offset(offset).write(saved) };
        }
    }
}

#[test]
fn one_byte_past_a_page_aligned_item_that_does_not_fill_its_last_page() {
    for subject in subjects(&[(100, 4096), (4095, 4096), (5000, 4096), (70_000, 4096)]) {
        let (block, size) = (subject.alloc(), subject.layout.size());
        unsafe { block.add(size).write(0) };
        subject.expect_on_free(Overflow, block, Some(size as isize));
    }
}

#[test]
fn a_write_to_the_first_words_of_a_free_page() {
    for offset in [0, size_of::<usize>()] {
        for subject in subjects(&[(4096, 4096)]) {
            let block = subject.alloc();
            subject.free_and_age(block);
            unsafe { block.add(offset).write(0) };
            let reclaim = || subject.heap.reclaim(Reclaim::DrainCpu);
            subject.expect(WriteAfterFree, block, Some(offset as isize), reclaim);
        }
    }
}

#[test]
fn an_underflow_through_the_red_zone() {
    // With this alignment the frame starts 256 bytes before the block, and its entry has over 20 words.
    for (bytes, kind) in [
        (256 - 20 * size_of::<usize>(), Underflow),
        (256, Corruption),
    ] {
        let heap = heap(1 << 20);
        let block = unsafe { heap.alloc(Layout::from_size_align(64, 256).unwrap()) };
        unsafe { block.sub(bytes).write_bytes(0x41, bytes) };
        let fault = fault_of(|| unsafe { heap.dealloc(block, layout(64)) });
        assert_eq!(fault.kind, kind);
        assert!(heap.check().is_err());
    }
}

#[test]
fn a_write_in_quarantine_is_found_when_it_ends() {
    for by_reclaim in [true, false] {
        for subject in all_subjects() {
            let (block, last) = (subject.alloc(), subject.layout.size() as isize - 1);
            subject.free(block);
            unsafe { block.offset(last).write(0) };
            assert_eq!(subject.heap.check().unwrap_err().what, "write after free");
            let find = || match by_reclaim {
                true => subject.heap.reclaim(Reclaim::Trim),
                false => (0..256).for_each(|_| subject.free(subject.alloc())),
            };
            subject.expect(WriteAfterFree, block, Some(last), find);
        }
    }
}

#[test]
fn a_write_after_the_quarantine_is_found_on_reuse_and_on_reclaim() {
    for by_reclaim in [true, false] {
        for subject in subjects(SMALL) {
            let block = subject.alloc();
            subject.free_and_age(block);
            unsafe { block.add(1).write(0) };
            let find = || match by_reclaim {
                true => subject.heap.reclaim(Reclaim::DrainCpu),
                false => _ = subject.alloc(),
            };
            subject.expect(WriteAfterFree, block, Some(1), find);
        }
    }
}

#[test]
fn the_quarantine_delays_reuse() {
    for subject in subjects(SMALL) {
        let block = subject.alloc();
        subject.free(block);
        for _ in 0..256 {
            let other = subject.alloc();
            assert_ne!(other, block);
            subject.free(other);
        }
        assert_eq!(subject.alloc(), block);
    }
}
