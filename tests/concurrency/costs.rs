//! Calls whose instructions, counted by single-stepping, do not grow with what the heap holds.

use umalloc::platform::Portable;
use umalloc::{NoHooks, Zone, ZoneConfig};

use crate::support::heap_of;
use crate::support::stepper::storm;

/// The instructions that `work` runs.
pub fn instructions(work: impl FnOnce()) -> usize {
    storm(work, &|| ())
}

#[test]
fn making_and_destroying_a_zone_costs_the_same_among_many() {
    let heap = heap_of::<Portable>(256 << 20);
    let create = || Zone::create(heap, ZoneConfig::new("one of many", 100), NoHooks).unwrap();
    let mut zones = Vec::with_capacity(4000);
    let [few, many] = [50, 3000].map(|count| {
        zones.resize_with(count, create);
        // The least of a few, as a table may double now and then.
        let mut least = [usize::MAX; 4];
        for _ in 0..2 {
            let counts = [
                instructions(|| zones.push(create())),
                instructions(|| drop(zones.pop())),
                // An old zone goes, and a new one may take its number.
                instructions(|| drop(zones.swap_remove(zones.len() / 2))),
                instructions(|| zones.push(create())),
            ];
            least = std::array::from_fn(|nth| least[nth].min(counts[nth]));
        }
        least
    });
    println!("instructions: {few:?} and {many:?}");
    let is_alike = |(few, many): (&usize, usize)| many < 2 * few;
    assert!(few.iter().zip(many).all(is_alike), "{few:?}, {many:?}");
}
