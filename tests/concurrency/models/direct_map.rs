//! A frame allocator's direct map, which is read without the lock.

use std::ptr::NonNull;

use umalloc::frames::{FrameConfig, Frames};
use umalloc::platform::{Pinned, model};

use super::{TwoCpus, on_second_cpu};

#[test]
fn a_direct_map_is_never_found_without_its_offset() {
    model::explore(2, || {
        let frames = Frames::<TwoCpus<Pinned>, 2>::new(FrameConfig::new());
        let find = || frames.pointer(0x1000).map(|it| it.addr().get());
        // SAFETY: no frames are ever added.
        let set = || on_second_cpu(|| unsafe { frames.set_direct_map(0x8000, 0x2000) }.unwrap());
        let no_memory = NonNull::slice_from_raw_parts(NonNull::dangling(), 0);
        // SAFETY: the memory is empty.
        let (found, ()) = unsafe { model::race(no_memory, find, set) };
        assert!(found.is_none_or(|address| address == 0x9000));
    });
}
