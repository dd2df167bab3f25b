//! A slotted page's limits, and compaction of every shape of page.

use crate::support::pattern;
use fastrand::Rng;
use umalloc::packed::{PageError, SlottedPage};

/// A page that owns its bytes.
pub type Page = SlottedPage<Vec<u8>>;

/// A page of `records` records of 1 to `longest` bytes, whose slot numbers say nothing about their
/// offsets, with holes among them.
pub fn shuffled(rng: &mut Rng, size: usize, records: usize, longest: usize) -> Page {
    let mut page = Page::new(vec![0xa5; size]).unwrap();
    let mut slots: Vec<u16> = (0..records + records / 8 + 1)
        .map(|_| page.insert(&[]).unwrap())
        .collect();
    rng.shuffle(&mut slots);
    for &slot in &slots {
        let record = pattern::bytes(slot.into(), rng.usize(1..=longest));
        page.update(slot, &record).unwrap();
    }
    // The first to be filled lies at the page's end, so removing it always leaves a hole.
    rng.shuffle(&mut slots[1..]);
    for &slot in &slots[..slots.len() - records] {
        page.remove(slot).unwrap();
    }
    page
}

/// The slots that hold bytes, by falling offset.
fn layout(page: &Page) -> Vec<u16> {
    let mut records: Vec<_> = page.iter().filter(|(_, bytes)| !bytes.is_empty()).collect();
    records.sort_by_key(|(_, bytes)| std::cmp::Reverse(bytes.as_ptr()));
    records.into_iter().map(|(slot, _)| slot).collect()
}

/// Compacts `before` in both ways, and checks the results.
fn check_compaction(before: &Page) {
    assert!(before.fragmented_bytes() > 0);
    let (mut slid, mut copied) = (before.clone(), before.clone());
    slid.compact();
    copied.compact_with(&mut [0x5a; 32768]).unwrap();
    assert_eq!(layout(&slid), layout(before));
    for after in [slid, copied] {
        assert!(after.iter().eq(before.iter()));
        assert_eq!(after.fragmented_bytes(), 0);
        assert_eq!(after.free_bytes(), before.free_bytes());
        SlottedPage::open(after.as_bytes()).unwrap();
    }
}

#[test]
fn every_count_around_the_sorts_limits_is_compacted() {
    let mut rng = Rng::with_seed(1);
    for records in (1..=70).chain(380..=388).chain(766..=770) {
        for size in [8192, 10_001, 32768] {
            let longest = (size - 16) / (records + records / 8 + 1) - 4;
            for _ in 0..if records <= 48 { 6 } else { 1 } {
                check_compaction(&shuffled(&mut rng, size, records, longest));
            }
        }
    }
}

#[test]
fn pages_crowded_with_single_bytes_are_compacted() {
    let mut rng = Rng::with_seed(2);
    for size in [1024, 1025, 8192, 32767, 32768] {
        let records = (size - 16) / 5 * 8 / 9 - 1;
        check_compaction(&shuffled(&mut rng, size, records, 1));
    }
}

#[test]
fn ordered_reversed_and_nearly_ordered_pages_are_compacted() {
    for records in [3u16, 17, 48, 49, 50, 290, 700] {
        let ordered: Vec<u16> = (0..records).collect();
        let reversed = ordered.iter().rev().copied().collect();
        let (mut swapped, mut rotated) = (ordered.clone(), ordered.clone());
        swapped.swap(1, usize::from(records) - 1);
        rotated.rotate_left(usize::from(records) / 2);
        for order in [ordered, reversed, swapped, rotated] {
            let mut page = Page::new(vec![0; 8192]).unwrap();
            (0..records).for_each(|slot| assert_eq!(page.insert(&[]), Ok(slot)));
            for &slot in &order {
                page.update(slot, &pattern::bytes(slot.into(), 7)).unwrap();
            }
            page.remove(order[order.len() / 2]).unwrap();
            check_compaction(&page);
        }
    }
}

#[test]
fn a_mostly_empty_page_is_compacted() {
    let mut page = shuffled(&mut Rng::with_seed(3), 8192, 400, 12);
    let slots = layout(&page);
    for some in slots.chunks(8) {
        some[1..]
            .iter()
            .for_each(|&slot| page.remove(slot).unwrap());
    }
    check_compaction(&page);
}

#[test]
fn only_sizes_from_1_to_32_kib_make_a_page() {
    for size in [0, 15, 1023, 32769, 65536 + 8192] {
        let error = PageError::BadPageSize { size };
        assert_eq!(Page::new(vec![0; size]).unwrap_err(), error);
        assert_eq!(Page::open(vec![0; size]).unwrap_err(), error);
    }
}

#[test]
fn a_page_needs_no_alignment() {
    let mut bytes = [0u8; 1032];
    for start in 0..8 {
        let mut page = SlottedPage::new(&mut bytes[start..start + 1024]).unwrap();
        let slot = page.insert(b"abc").unwrap();
        page.get_mut(slot).unwrap()[1] = b'x';
        let page = SlottedPage::open(&bytes[start..start + 1024]).unwrap();
        assert_eq!(page.get(slot).unwrap(), b"axc");
    }
}

#[test]
fn the_longest_record_fits_once_many_small_ones_are_gone() {
    for size in [1024, 32768] {
        let mut page = Page::new(vec![0; size]).unwrap();
        while page.insert(b"x").is_ok() {}
        assert_eq!(page.len(), (size - 16) / 5);
        (0..page.len()).for_each(|slot| page.remove(slot as u16).unwrap());

        let (len, max) = (size - 19, size - 20);
        assert_eq!(page.max_record_len(), max);
        let refused = page.insert(&pattern::bytes(0, len));
        assert_eq!(refused, Err(PageError::RecordTooLarge { len, max }));
        assert_eq!(page.insert(&pattern::bytes(0, max)), Ok(0));
        let error = page.insert(&[]).unwrap_err();
        assert_eq!(
            error.to_string(),
            "the page is full: 4 bytes needed, 0 free"
        );
        assert_eq!(page.get(0).unwrap(), pattern::bytes(0, max));
    }
}

#[test]
fn a_short_scratch_page_is_refused() {
    let mut page = shuffled(&mut Rng::with_seed(4), 1024, 10, 20);
    let (before, slot) = (page.as_bytes().to_vec(), layout(&page)[0]);
    let (len, needed) = (1023, 1024);
    let error = PageError::ScratchTooSmall { len, needed };
    assert_eq!(page.compact_with(&mut [0; 1023]), Err(error));
    assert_eq!(page.insert_with(b"a", &mut [0; 1023]), Err(error));
    assert_eq!(page.update_with(slot, b"a", &mut [0; 1023]), Err(error));
    assert_eq!(page.as_bytes(), before);
}

#[test]
fn the_format_is_as_documented() {
    let mut page = Page::new(vec![0; 1024]).unwrap();
    for record in [&b"gone"[..], b"abc", b""] {
        page.insert(record).unwrap();
    }
    page.remove(0).unwrap();
    let words = [1024u16, 3, 2, 3, 1017, 0, 0, 0, 1017, 3, 16, 0];
    assert_eq!(&page.as_bytes()[..4], b"ump1");
    assert_eq!(
        &page.as_bytes()[4..28],
        words.map(u16::to_le_bytes).as_flattened()
    );
    assert_eq!(&page.as_bytes()[1017..1020], b"abc");
}

/// The image was written by commit 9b91be1, and must never be written anew. Record `n` had `3 * n`
/// bytes of `n`. Some were removed before a compaction, and one was updated and one removed after it.
#[test]
fn an_image_from_the_first_release_opens_whole() {
    let mut page = Page::open(include_bytes!("ump1.page").to_vec()).unwrap();
    let record = |n: u8| match n {
        2 => b"longer than it was".to_vec(),
        _ => vec![n; 3 * usize::from(n)],
    };
    let slots = (0..20).filter(|n| n % 4 != 1 && *n != 10);
    let expected = Vec::from_iter(slots.map(|n| (u16::from(n), record(n))));
    let records = |page: &Page| Vec::from_iter(page.iter().map(|(n, bytes)| (n, bytes.to_vec())));
    assert_eq!(records(&page), expected);
    page.compact();
    assert_eq!(records(&page), expected);
}

#[test]
#[cfg(target_os = "linux")]
fn compaction_stays_within_4_kib_of_stack() {
    use crate::support::stack::depth;
    use std::hint::black_box;

    let known = depth(|| _ = black_box(&[black_box(1u8); 5000]));
    assert!(known >= 5000, "the probe saw only {known} bytes");

    let mut rng = Rng::with_seed(6);
    for (size, records, longest) in [(8192, 48, 100), (8192, 290, 20), (32768, 5800, 1)] {
        let mut page = shuffled(&mut rng, size, records, longest);
        let used = depth(|| page.compact());
        println!("{records} records: {used} bytes of stack");
        assert_eq!(page.fragmented_bytes(), 0);
        assert!(used <= 4096, "{records} records took {used} bytes");
    }
}
