//! The allocator's picture.

use umalloc::PictureCell;
use umalloc::frames::{FrameConfig, Request};

use crate::Rig;
use crate::support::frames::{FRAME, GIB, MIB};

/// What all of the memory of `rig` is.
fn whole(rig: &Rig) -> PictureCell {
    let mut all = [PictureCell::default()];
    rig.picture().sample(0, u64::MAX, &mut all);
    all[0]
}

#[test]
fn each_frame_is_drawn_as_what_it_is() {
    let rig = Rig::new(&[MIB..5 * MIB]);
    let (mut frames, mut rng) = (rig.take_all(), fastrand::Rng::with_seed(1));
    // Frames that are freed, taken as a run and freed again leave stale and double entries.
    for _ in 0..2 {
        let last = frames[frames.len() - 1];
        rig.put(last, 1).unwrap();
        assert_eq!(rig.take(Request::frames(1).below(last + FRAME)), Ok(last));
    }
    rig.put(frames.pop().unwrap(), 1).unwrap();
    frames.retain(|&frame| rng.bool() || rig.put(frame, 1).is_err());

    let mut cells = [PictureCell::default(); 1024];
    rig.picture().sample(MIB, FRAME, &mut cells);
    let mut runs = 0;
    for (index, cell) in cells.iter().enumerate() {
        let used = frames.contains(&(MIB + index as u64 * FRAME));
        assert_eq!((cell.used, cell.total()), (u64::from(used) * FRAME, FRAME));
        runs += u64::from(!used && (index == 0 || cells[index - 1].used > 0));
    }
    let sum = whole(&rig);
    assert!(sum.cached > 0 && sum.free > 0 && sum == cells.into_iter().sum());
    let free = rig.totals().free * FRAME;
    assert_eq!(rig.picture().free_ranges(..), (runs, free));
}

#[test]
fn ranges_that_touch_make_one_run_and_gaps_are_skipped() {
    let top = u64::MAX - 2 * MIB + 1;
    let rig = Rig::new(&[0..4 * MIB, top..top + MIB]);
    rig.add(&[4 * MIB..6 * MIB], &[]).unwrap();
    let picture = rig.picture().with_size(8, 1);
    assert_eq!(picture.regions().count(), 3);
    assert_eq!(picture.free_ranges(2 * MIB..), (1, 6 * MIB));
    assert_eq!(picture.free_ranges(..2 * MIB), (1, MIB));
    let text = picture.to_string();
    let map = "7 MiB, at 1 MiB a character\n\
               0000000000000000 |......  |\n                  (16 EiB skipped)\n\
               ffffffffffe00000 |.       |\n";
    assert!(text.starts_with(map), "{text}");
}

#[test]
fn frames_that_hold_the_tables_are_metadata() {
    let rig = Rig::backed(FrameConfig::new(), GIB..GIB + 8 * MIB, u64::MAX);
    // SAFETY: the rig's memory is behind these frames, and nothing else uses it.
    let added = unsafe { rig.add_mapped([GIB..GIB + 8 * MIB], []) }.unwrap();
    let sum = whole(&rig);
    assert!(sum.metadata > 0);
    assert_eq!((sum.free, sum.total()), (added * FRAME, 8 * MIB));
}
