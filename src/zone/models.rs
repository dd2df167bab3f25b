//! A loom model of the flag that lets a shortage skip the named zones.

use core::ptr::NonNull;

use super::Zones;
use crate::platform::Portable;
use crate::platform::guard::Port;
use crate::platform::model::{explore, race};

#[test]
fn a_shortage_never_skips_the_zones_that_another_cpu_is_still_sweeping() {
    explore(2, || {
        let zones: &Zones<Portable> = &Zones::<_, [Port; 1]>::new(None);
        zones.stir();
        let nothing = NonNull::slice_from_raw_parts(NonNull::dangling(), 0);
        // SAFETY: the race is told of no plain memory.
        let (is_stirred, sweep) =
            unsafe { race(nothing, || zones.is_stirred(), || zones.begin_full_sweep()) };
        assert!(is_stirred);
        drop(sweep);
        assert!(!zones.is_stirred());
    });
}
