//! A damaged image is refused by name, or else is a page that works.

use crate::page::{Page, shuffled};
use crate::support::pattern;
use crate::support::tape::run_seeded;
use fastrand::Rng;
use umalloc::packed::{Corruption, PageError, SlottedPage};

/// Writes the 16-bit `value` at byte `at`.
fn poke(image: &mut [u8], at: usize, value: u16) {
    image[at..at + 2].copy_from_slice(&value.to_le_bytes());
}

/// Opens `image`. If that is allowed, checks that using the page disturbs no other record.
fn open_and_use(mut image: Vec<u8>) -> bool {
    let before = image.clone();
    if let Err(error) = SlottedPage::open(&mut image) {
        assert!(matches!(error, PageError::Corrupt(_)));
        assert_eq!(image, before);
        return false;
    }
    let original = Page::open(image).unwrap();
    for scratch in [false, true] {
        let mut page = original.clone();
        if scratch {
            page.compact_with(&mut before.clone()).unwrap();
        }
        let filler = pattern::bytes(1, page.free_bytes().saturating_sub(4));
        let added = page.insert(&filler);
        assert!(added.is_ok() || original.free_bytes() < 4);
        page.compact();
        for (slot, record) in original.iter() {
            assert_eq!(page.get(slot), Ok(record));
            page.remove(slot).unwrap();
        }
        assert!(page.iter().eq(added.map(|slot| (slot, &filler[..]))));
        Page::open(page.into_inner()).unwrap();
    }
    true
}

#[test]
fn each_kind_of_damage_has_its_name() {
    let mut page = Page::new(vec![0; 16384]).unwrap();
    for len in [8000, 300, 10, 10] {
        page.insert(&pattern::bytes(0, len)).unwrap();
    }
    page.remove(2).unwrap();
    for (at, value, cause) in [
        (0, 0, Corruption::Magic),
        (4, 8192, Corruption::PageSize),
        (6, 4000, Corruption::Bounds),
        (6, u16::MAX, Corruption::Bounds),
        (12, 31, Corruption::Bounds),
        (12, 16385, Corruption::Bounds),
        (6, 3, Corruption::Counts),
        (8, 4, Corruption::Counts),
        (10, 0, Corruption::Counts),
        (14, 3, Corruption::Counts),
        (12, 8065, Corruption::OutOfBounds { slot: 3 }),
        (16, 8385, Corruption::OutOfBounds { slot: 0 }),
        (22, u16::MAX, Corruption::OutOfBounds { slot: 1 }),
        (24, 9000, Corruption::OutOfBounds { slot: 2 }),
        (20, 8085, Corruption::Overlap { slot: 1 }),
        (28, 8075, Corruption::Overlap { slot: 3 }),
        (28, 16374, Corruption::Overlap { slot: 3 }),
    ] {
        let mut image = page.as_bytes().to_vec();
        poke(&mut image, at, value);
        let error = Page::open(image).unwrap_err();
        assert_eq!(error, PageError::Corrupt(cause), "{value} at {at}");
        assert_eq!(error.to_string(), format!("corrupt page: {cause}"));
    }
}

#[test]
fn blank_and_truncated_images_are_refused() {
    assert!(!open_and_use(vec![0; 8192]));
    assert!(!open_and_use(vec![0xff; 8192]));
    let page = Page::new(vec![0; 8192]).unwrap();
    assert!(!open_and_use(page.as_bytes()[..4096].to_vec()));
}

#[test]
fn no_flipped_bit_of_header_or_directory_breaks_a_page() {
    for records in [10, 60] {
        let image = shuffled(&mut Rng::with_seed(5), 1024, records, 8).into_inner();
        let bits = (16 + 4 * (records + records / 8 + 1)) * 8;
        let opened = (0..bits).filter(|bit| {
            let mut image = image.clone();
            image[bit / 8] ^= 1 << (bit % 8);
            open_and_use(image)
        });
        assert!((1..bits / 4).contains(&opened.count()));
    }
}

/// The counts are repaired after the damage, so that it reaches the deeper checks.
#[test]
fn no_damage_breaks_a_page() {
    run_seeded(1100, 400, |mut tape| {
        let (seed, records) = (tape.within(0..1 << 30) as u64, tape.within(0..80));
        let mut image = shuffled(&mut Rng::with_seed(seed), 1024, records, 5).into_inner();
        for _ in 0..tape.within(1..4) {
            let word = tape.within(2..200) % (12 + 2 * records);
            let value = tape.mix(&[(1, 0..20), (1, 500..1030), (1, 0..1 << 16)]);
            poke(&mut image, 2 * word, value as u16);
        }
        let slots = u16::from_le_bytes([image[6], image[7]]);
        let directory = || image[16..].as_chunks::<4>().0.iter().take(slots.into());
        let count = directory().filter(|slot| **slot != [0; 4]).count();
        let lengths = directory().map(|slot| u16::from_le_bytes([slot[2], slot[3]]));
        let bytes = lengths.fold(0, u16::wrapping_add);
        poke(&mut image, 8, count as u16);
        poke(&mut image, 10, bytes);
        open_and_use(image);
    });
}
