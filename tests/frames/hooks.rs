//! Watermarks, and the hook that runs before a request fails.

use std::cell::{Cell, RefCell};

use umalloc::frames::Watermark::{High, Low};
use umalloc::frames::{FrameError, Request, Watermark};

use crate::Rig;
use crate::support::frames::{GIB, MIB};
use crate::support::sim::holds_nothing;

thread_local! {
    /// This test's allocator, of 2,048 frames.
    static RIG: Rig = Rig::new(&[GIB..GIB + 8 * MIB]);
    /// Each crossing, and the frames that were free then.
    static CROSSINGS: RefCell<Vec<(Watermark, u64)>> = RefCell::default();
    /// Frames that the shortage hook may free.
    static SPARE: RefCell<Vec<u64>> = RefCell::default();
    /// The last request that it was given, and how many there were.
    static ASKED: Cell<(Option<Request>, usize)> = Cell::default();
}

/// The watermark hook.
fn note(mark: Watermark) {
    assert!(holds_nothing());
    let free = RIG.with(|rig| rig.totals().free);
    CROSSINGS.with_borrow_mut(|seen| seen.push((mark, free)));
}

/// The shortage hook, which first makes a request that fails.
fn give_up_spares(request: Request) {
    assert!(holds_nothing());
    ASKED.set((Some(request), ASKED.get().1 + 1));
    RIG.with(|rig| {
        assert!(rig.alloc_run(Request::HUGE_2M).is_err());
        rig.put_all(&SPARE.take());
    });
}

#[test]
fn each_watermark_is_reported_once_for_each_crossing() {
    RIG.with(|rig| {
        rig.set_watermarks(500, 1000, note);
        for _ in 0..3 {
            let all = rig.take_all();
            rig.put_all(&all);
            let seen = CROSSINGS.take();
            let expected = matches!(seen[..], [(Low, 499..=607), (High, 1000..=1216)]);
            assert!(expected, "{seen:?}");
        }
    });
}

#[test]
fn runs_cross_watermarks_exactly() {
    RIG.with(|rig| {
        rig.set_watermarks(48, 0, note);
        let mut run = rig.alloc_run(Request::frames(2000)).unwrap();
        assert_eq!(CROSSINGS.take(), []);
        let _more = rig.alloc_run(Request::frames(2)).unwrap();
        drop(run.split_off(1998));
        assert_eq!(CROSSINGS.take(), [(Low, 46), (High, 48)]);
        rig.set_watermarks(49, 100, note);
        rig.add(&[0..MIB], &[]).unwrap();
        assert_eq!(CROSSINGS.take(), [(Low, 48), (High, 304)]);
    });
}

#[test]
fn the_shortage_hook_saves_each_kind_of_request_and_does_not_nest() {
    RIG.with(|rig| {
        rig.on_shortage(give_up_spares);
        let mut all = vec![0; 2048];
        rig.alloc_many(&mut all).unwrap();
        all.sort_unstable();
        let mut spare = |count| SPARE.set(all.split_off(all.len() - count));

        spare(1);
        let _one = rig.alloc().unwrap();
        assert_eq!(ASKED.take(), (Some(Request::frames(1)), 1));
        spare(9);
        let _run = rig.alloc_run(Request::frames(9)).unwrap();
        assert_eq!(ASKED.take(), (Some(Request::frames(9)), 1));
        spare(200);
        rig.alloc_many(&mut [0; 200]).unwrap();
        assert_eq!(ASKED.take().1, 1);

        assert_eq!(rig.alloc().unwrap_err(), FrameError::OutOfFrames);
        assert_eq!(rig.take(Request::HUGE_1G), Err(FrameError::Impossible));
        assert_eq!((ASKED.take().1, rig.used()), (1, 2048));
    });
}

#[test]
fn shortage_hooks_run_in_turn_and_a_ninth_is_refused() {
    static ORDER: std::sync::Mutex<Vec<u8>> = std::sync::Mutex::new(Vec::new());

    let rig = Rig::new(&[0..4096]);
    assert_eq!(rig.on_shortage(|_| ORDER.lock().unwrap().push(1)), None);
    (0..7).for_each(|_| assert_eq!(rig.on_shortage(|_| ORDER.lock().unwrap().push(2)), None));
    assert!(rig.on_shortage(|_| unreachable!()).is_some());
    assert_eq!(rig.take_all().len(), 1);
    assert_eq!(*ORDER.lock().unwrap(), [1, 2, 2, 2, 2, 2, 2, 2]);
}
