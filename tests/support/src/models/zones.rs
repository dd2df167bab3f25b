//! Random operations on a zone, against a shadow model that knows only what is in use.

use umalloc::{AllocError, AllocFlags, Reclaim, Zone, ZoneConfig, ZoneFlags};

use crate::pinned;
use crate::tape::Tape;
use crate::zones::{Held, Ledger, PLAIN, Rig, try_take};

/// With more live items than this none is added, so that memory never runs out.
const MOST_LIVE: usize = 2000;

/// One step.
#[derive(Clone, Debug)]
enum Step {
    /// Request so many items, with these flags.
    Take(usize, AllocFlags),
    /// Free up to so many, from this place among the live ones.
    Free(usize, usize),
    /// Move to another CPU, where the platform has them.
    Migrate(usize),
    /// Reclaim: the heap if true, else the zone.
    Reclaim(bool, Reclaim),
    /// Change the maximum of items.
    Limit(Option<usize>),
    /// Change the maximum cached.
    Cache(usize),
    /// Change the reserve.
    Reserve(usize),
    /// Preallocate.
    Prealloc(usize),
    /// Make a request while `ctor` fails.
    FailCtor,
}

/// The next step on `tape`.
fn step(tape: &mut Tape<'_>) -> Step {
    let flags = [PLAIN, PLAIN, AllocFlags::USE_RESERVE, AllocFlags::NO_GROW];
    let levels = [Reclaim::Trim, Reclaim::Drain, Reclaim::DrainCpu];
    match tape.within(0..27) {
        0..8 => Step::Take(tape.within(1..80), tape.pick(&flags)),
        8..15 => Step::Free(tape.within(1..80), tape.within(0..500)),
        15..19 => Step::Migrate(tape.within(0..pinned::CPUS)),
        19..21 => Step::Reclaim(tape.flag(), tape.pick(&levels)),
        21..23 => Step::Limit(tape.flag().then(|| tape.within(0..300))),
        23 => Step::Cache(tape.within(0..200)),
        24 => Step::Reserve(tape.within(0..40)),
        25 => Step::Prealloc(tape.within(0..100)),
        _ => Step::FailCtor,
    }
}

/// A zone, and what must be true of it.
struct Model<'z, H: Rig> {
    /// The zone.
    zone: &'z Zone<H, Ledger>,
    /// Its item size.
    size: usize,
    /// Its live items, each filled with its mark.
    live: Vec<(Held<'z, H, Ledger>, u8)>,
    /// Its maximum of items.
    limit: Option<usize>,
    /// Its maximum cached, once that is in force on all CPUs.
    most_cached: usize,
    /// The free items that its keg must have.
    reserve: usize,
    /// Its failed requests.
    failures: usize,
}

impl<H: Rig> Model<'_, H> {
    /// Makes one request, and checks the answer.
    fn take(&mut self, flags: AllocFlags) {
        let full = self.limit.is_some_and(|limit| self.live.len() >= limit);
        let mut result = try_take(self.zone, flags);
        if !full && result.as_ref().err() == Some(&AllocError::LimitReached) {
            assert!(
                self.zone.stats().cached > 0,
                "only a pinned CPU's items excuse this"
            );
            self.failures += 1;
            self.zone.reclaim(Reclaim::DrainCpu);
            result = try_take(self.zone, flags);
        }
        match result {
            Ok(item) => {
                assert!(!full, "the limit is exceeded");
                let mark = (item.addr() / 8 + self.failures) as u8;
                item.fill(self.size, mark);
                self.live.push((item, mark));
                return;
            }
            Err(AllocError::LimitReached) => assert!(full),
            Err(error) => assert_eq!(
                (error, flags),
                (AllocError::OutOfMemory, AllocFlags::NO_GROW)
            ),
        }
        self.failures += 1;
    }

    /// Does `step` to zone and model.
    fn apply(&mut self, heap: H, step: Step) {
        let zone = self.zone;
        match step {
            Step::Take(..) if self.live.len() > MOST_LIVE => {}
            Step::Take(count, flags) => (0..count).for_each(|_| self.take(flags)),
            Step::Free(count, at) => {
                let start = at % (self.live.len() + 1);
                for (item, mark) in self.live.drain(start..(start + count).min(self.live.len())) {
                    assert!(item.holds(self.size, mark));
                }
            }
            Step::Migrate(cpu) => pinned::migrate(cpu),
            Step::Reclaim(true, level) => heap.facts().reclaim(level),
            Step::Reclaim(false, level) => zone.reclaim(level),
            Step::Limit(limit) => {
                zone.set_limit(limit).unwrap();
                self.limit = limit;
            }
            Step::Cache(most) => {
                zone.set_max_cached(Some(most)).unwrap();
                zone.reclaim(Reclaim::DrainCpu);
                self.most_cached = most;
            }
            Step::Reserve(count) => {
                zone.reserve(count).unwrap();
                self.reserve = count;
            }
            Step::Prealloc(count) => {
                zone.prealloc(count).unwrap();
                assert!(zone.stats().free >= count + self.reserve);
            }
            Step::FailCtor => {
                zone.hooks().book().ctor_fails = true;
                assert!(try_take(zone, PLAIN).is_err());
                zone.hooks().book().ctor_fails = false;
                self.failures += 1;
            }
        }
    }

    /// Compares the zone's figures with the model and the hooks' ledger.
    fn check(&self, is_debug: bool) {
        let stats = self.zone.stats();
        assert_eq!(
            (stats.used, stats.limit, stats.failures),
            (self.live.len(), self.limit, self.failures)
        );
        // With `debug`, the items in quarantine count as cached too.
        assert!(is_debug || stats.cached <= self.most_cached, "{stats:?}");
        // Memory never runs out here, so only a request that may not grow could need the reserve.
        assert!(stats.free >= self.reserve, "{stats:?}");
        let prepared = self.zone.hooks().book().items.len();
        assert_eq!(stats.used + stats.cached + stats.free, prepared);
    }
}

/// Runs the program on `tape`, on a zone of `heap` that it describes. `is_debug` says whether the
/// library has that feature.
pub fn follow<H: Rig>(heap: H, mut tape: Tape<'_>, is_debug: bool) {
    pinned::migrate(0);
    let size = tape.mix(&[(1, 0..300), (1, 300..3000)]);
    let flags = ZoneFlags::from_bits_truncate(tape.mix(&[(2, 0..1), (1, 0..32)]) as u32);
    let (before, ledger) = (heap.facts().taken(), Ledger::default());
    let config = ZoneConfig::new("model", size).flags(flags - ZoneFlags::ZERO_FIRST);
    let zone = Zone::with_hooks(heap, config, ledger.clone());
    let mut model = Model {
        zone: &zone,
        size,
        live: Vec::new(),
        limit: None,
        most_cached: usize::MAX,
        reserve: 0,
        failures: 0,
    };
    while tape.goes_on() {
        model.apply(heap, step(&mut tape));
        model.check(is_debug);
    }
    heap.facts().assert_consistent();
    drop(model);
    zone.destroy().unwrap();
    ledger.assert_closed();
    assert_eq!(heap.facts().taken(), before);
}
