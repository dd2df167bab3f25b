//! Random operations on a zone, against a shadow model that knows only what is in use.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use umalloc::{AllocError, AllocFlags, Reclaim, Zone, ZoneConfig, ZoneFlags};

use crate::rig::{Held, Ledger, PLAIN, Rig, pinned, try_take};

on_every_heap!(a_zone_agrees_with_its_model);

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

/// Any step.
fn steps() -> impl Strategy<Value = Step> {
    use proptest::sample::select;
    let flags = select(&[PLAIN, PLAIN, AllocFlags::USE_RESERVE, AllocFlags::NO_GROW][..]);
    let level = select(&[Reclaim::Trim, Reclaim::Drain, Reclaim::DrainCpu][..]);
    prop_oneof![
        8 => (1..80_usize, flags).prop_map(|(count, flags)| Step::Take(count, flags)),
        7 => (1..80_usize, 0..500_usize).prop_map(|(count, at)| Step::Free(count, at)),
        4 => (0..pinned::CPUS).prop_map(Step::Migrate),
        2 => (any::<bool>(), level).prop_map(|(all, level)| Step::Reclaim(all, level)),
        2 => proptest::option::of(0..300_usize).prop_map(Step::Limit),
        1 => (0..200_usize).prop_map(Step::Cache),
        1 => (0..40_usize).prop_map(Step::Reserve),
        1 => (0..100_usize).prop_map(Step::Prealloc),
        1 => Just(Step::FailCtor),
    ]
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
            Step::Take(count, flags) => (0..count).for_each(|_| self.take(flags)),
            Step::Free(count, at) => {
                let start = at % (self.live.len() + 1);
                for (item, mark) in self.live.drain(start..(start + count).min(self.live.len())) {
                    assert!(item.is_all(self.size, mark));
                }
            }
            Step::Migrate(cpu) => pinned::migrate(cpu),
            Step::Reclaim(true, level) => heap.facts().reclaim(level),
            Step::Reclaim(false, level) => zone.reclaim(level),
            Step::Limit(limit) => {
                zone.set_max_items(limit).unwrap();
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
    fn check(&self) {
        let stats = self.zone.stats();
        assert_eq!(
            (stats.used, stats.limit, stats.failures),
            (self.live.len(), self.limit, self.failures)
        );
        // With `debug`, the items in quarantine count as cached too.
        assert!(
            cfg!(feature = "debug") || stats.cached <= self.most_cached,
            "{stats:?}"
        );
        // Memory never runs out here, so only a request that may not grow could need the reserve.
        assert!(stats.free >= self.reserve, "{stats:?}");
        let prepared = self.zone.hooks().book().items.len();
        assert_eq!(stats.used + stats.cached + stats.free, prepared);
    }
}

fn a_zone_agrees_with_its_model<H: Rig>(heap: H) {
    let config = Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        max_shrink_iters: 300,
        ..Config::default()
    };
    let sizes = prop_oneof![0..300_usize, 300..3000_usize];
    let flags = (0..32_u32, 0..3).prop_map(|(bits, odds)| match odds {
        0 => ZoneFlags::from_bits_truncate(bits) - ZoneFlags::ZERO_FIRST,
        _ => ZoneFlags::empty(),
    });
    let cases = (sizes, flags, proptest::collection::vec(steps(), 1..80));
    let outcome = TestRunner::new(config).run(&cases, |(size, flags, steps)| {
        pinned::migrate(0);
        let (before, ledger) = (heap.facts().taken(), Ledger::default());
        let config = ZoneConfig::new("model", size).flags(flags);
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
        for step in steps {
            model.apply(heap, step);
            model.check();
        }
        heap.facts().assert_consistent();
        drop(model);
        zone.destroy().unwrap();
        ledger.assert_closed();
        assert_eq!(heap.facts().taken(), before);
        Ok(())
    });
    outcome.unwrap();
}
