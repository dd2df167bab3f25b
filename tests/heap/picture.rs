//! A heap's picture: its figures against the live blocks and the totals, and its text.

use std::any::TypeId;
use std::fmt::{self, Write};

use fastrand::Rng;
use umalloc::platform::{Hinted, Platform, Portable};
use umalloc::source::Source;
use umalloc::{Heap, HeapOn, Picture, PictureCell, TypedZone, Zone, ZoneConfig};

use crate::support::sim::{self, HintedSim, on_cpu};
use crate::support::{Arena, KIB, Lender, MIB, PAGE, Shadow, on_both_guards, serves, totals};

/// What the `len` bytes at `start` are.
fn usage(picture: Picture, start: usize, len: usize) -> PictureCell {
    let mut cell = [PictureCell::default()];
    picture.sample(start as u64, len as u64, &mut cell);
    cell[0]
}

/// Checks that the picture adds up to the totals, however it is cut. What other pinned CPUs have
/// cached is drawn as used.
fn assert_adds_up<P: Platform, S: Source>(heap: &HeapOn<P, S>) {
    let (picture, totals) = (heap.picture(), totals(heap));
    let pieces = picture.regions().flat_map(|region| {
        let (start, end) = (*region.start() as usize, *region.end() as usize + 1);
        let piece = move |at: usize| usage(picture, at, 77_777.min(end - at));
        (start..end).step_by(77_777).map(piece)
    });
    let sum: PictureCell = pieces.sum();
    assert_eq!(sum, usage(picture, 0, usize::MAX));
    let (total, free) = (totals.total as u64, totals.free as u64);
    assert_eq!((sum.total(), sum.free), (total, free));
    assert_eq!(picture.free_ranges(..).1, free);
    let is_exact = TypeId::of::<P::Guard>() == TypeId::of::<Hinted>();
    let (used, cached) = (totals.used as u64, totals.cached as u64);
    assert!(sum.used >= used && sum.cached <= cached, "{sum:?}");
    assert!(!is_exact || (sum.used, sum.cached) == (used, cached));
}

fn every_byte_is_drawn_as_what_it_is<P: Platform>() {
    let (arena, heap) = (Arena::new(9 * MIB), HeapOn::<P>::new());
    arena.give(&heap, 3..5 * MIB + 9).unwrap();
    arena.give(&heap, 6 * MIB..7 * MIB).unwrap();
    arena.extend(&heap, 7 * MIB..8 * MIB).unwrap();
    assert_eq!(heap.picture().regions().count(), 2);
    assert_adds_up(&heap);

    let mut rng = Rng::with_seed(1);
    let zones = ["inode", "dentry"].map(|name| TypedZone::<[u8; 208], _>::new(&heap, name));
    let mut items = Vec::from_iter((0..3000).map(|n| zones[n % 2].alloc([0; 208]).unwrap()));
    let mut shadow = Shadow::new(&heap);
    for cpu in 0..3 {
        on_cpu(Some(cpu), || {
            for size in [16, 48, 256, 1024, 5120, 40 * KIB] {
                shadow.alloc_many((400 * KIB / size).min(1500), size);
            }
            shadow.free_where(|_| rng.u8(..3) > 0);
            items.retain(|_| rng.u8(..4) > 0);
        });
        assert!(heap.totals().cached > 0 && zones[0].stats().slabs > 0);
        assert_adds_up(&heap);
    }
    for index in (0..shadow.count()).step_by(23) {
        let block = shadow.extent(index);
        let drawn = usage(heap.picture(), block.start, block.len());
        assert_eq!(drawn.used, block.len() as u64);
    }
    shadow.alloc_many(100, 24);
    assert_adds_up(&heap);
    let between = usage(heap.picture(), arena.at(5 * MIB + 9).addr(), MIB - 9);
    assert_eq!(between.total(), 0);
}

on_both_guards!(every_byte_is_drawn_as_what_it_is);

#[test]
fn a_long_item_in_a_slab_is_drawn_far_from_its_start() {
    let (_arena, heap) = Arena::with_heap::<Portable>(4 * MIB);
    let zone = Zone::new(&heap, ZoneConfig::new("buffer", 500 * KIB));
    zone.prealloc(3).unwrap();
    assert_adds_up(&heap);
}

#[test]
fn chunks_are_drawn_with_the_ranges_that_a_very_large_block_keeps() {
    let lender = Lender::new(64 * MIB);
    let heap = lender.heap::<Portable>();
    assert_eq!(heap.picture().to_string(), "no memory");
    let mut shadow = Shadow::new(&heap);
    shadow.alloc_many(300, 1024);
    shadow.alloc_many(2, 3 * MIB + 16);
    assert!(heap.picture().regions().count() > 3);
    assert_adds_up(&heap);
}

#[test]
fn the_text_shows_each_hole_where_it_is() {
    let (arena, heap) = (Arena::new(MIB + 32 * KIB), Heap::new());
    let start = arena.at(0).align_offset(32 * KIB);
    arena.give(&heap, start..start + MIB).unwrap();
    let mut shadow = Shadow::new(&heap);
    let blocks = [(); 7].map(|()| shadow.alloc(128 * KIB, 32 * KIB).unwrap());
    shadow.free_where(|block| [blocks[1], blocks[3], blocks[4]].contains(&block));

    let text = heap.picture().with_size(16, 2).to_string();
    let lines: Vec<_> = text.lines().collect();
    let row = |offset, cells| format!("{:x} |{cells}|", arena.at(start + offset).addr());
    assert_eq!(lines[0], "1 MiB, at 32 KiB a character");
    assert_eq!(lines[1].trim_start_matches('0'), row(0, "M####....####..."));
    assert_eq!(lines[2], row(MIB / 2, ".....########..."));
    for line in [
        "  # used       512 KiB  50%   + mostly used",
        "            64 KiB        2     224 KiB  ==============",
        "           256 KiB        1     256 KiB  =================",
    ] {
        assert!(text.contains(line), "no {line:?} in\n{text}");
    }
    let long = heap.picture().free_ranges(128 << 10..=256 << 10);
    assert_eq!(long, (2, 384 << 10));
}

#[test]
fn odd_sizes_and_addresses_are_drawn_without_harm() {
    let (arena, heap) = Arena::with_heap::<Portable>(PAGE);
    for (columns, rows) in [(0, 0), (1, u16::MAX), (u16::MAX, 1), (7, 3)] {
        let text = heap.picture().with_size(columns, rows).to_string();
        let cells = text.lines().nth(1).unwrap().split('|').nth(1).unwrap();
        assert_eq!(cells.len(), columns.max(1).into());
    }
    let (start, mut cells) = (arena.at(0).addr() as u64, [PictureCell::default(); 3]);
    for (start, step, total) in [
        (0, u64::MAX, PAGE),
        (start, 0, 0),
        (start, 1, 3),
        (u64::MAX, 9, 0),
    ] {
        heap.picture().sample(start, step, &mut cells);
        assert_eq!(cells.into_iter().sum::<PictureCell>().total(), total as u64);
    }
    heap.picture().sample(start, 1, &mut []);
}

#[test]
fn a_console_may_use_the_heap_that_it_is_showing() {
    /// Allocates for each write, which must come with no lock held.
    struct Console<'a>(&'a HeapOn<HintedSim>, usize);

    impl Write for Console<'_> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            assert!(sim::holds_nothing() && serves(self.0, 40 * KIB));
            self.1 += text.len();
            Ok(())
        }
    }

    let (_arena, heap) = Arena::with_heap::<HintedSim>(MIB);
    let mut console = Console(&heap, 0);
    write!(console, "{}", heap.picture()).unwrap();
    assert!(console.1 > 64 * 16);
}
