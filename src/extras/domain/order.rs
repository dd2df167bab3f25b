//! Which domains a request tries, and in what order.
//!
//! All atomic accesses here are relaxed, since they guard no other data and every value ever stored
//! is valid. A request that races with a change at worst tries a mixture of the old order and the
//! new.

use super::DomainError;
use crate::platform::Platform;
use crate::platform::local::{self, OwnLine};
use crate::platform::lock::Lock;
use crate::platform::sync::{self, AtomicBool, AtomicU8, AtomicUsize, Ordering::Relaxed};

/// Where a request looks for memory. It tries the first domain and then that one's
/// [fallbacks](super::Domains::set_fallbacks), in order. Only if none has room does it try them again,
/// with each reclaiming what it can.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Placement {
    /// This CPU's home, then its fallbacks.
    #[default]
    Local,
    /// This CPU's home alone.
    LocalOnly,
    /// This domain, then its fallbacks.
    Prefer(usize),
    /// This domain alone.
    Only(usize),
    /// The next in turn of the domains that have been given memory and are not kept, then its
    /// fallbacks. Each CPU keeps its own turn.
    RoundRobin,
}

/// In a list of fallbacks: use the default for this place, where place `n` is `n + 1` domains
/// further on, wrapping. It is 0 so that a new set is all zeroes.
const DEFAULT: u8 = 0;
/// In a list of fallbacks: the end of the list. Any value but these two is a domain's number plus
/// one.
const NONE: u8 = u8::MAX;

/// What is known of one domain.
struct Entry<const N: usize> {
    /// It serves only requests that name it.
    kept: AtomicBool,
    /// It has been given memory.
    has_memory: AtomicBool,
    /// Its fallbacks, in the first `N - 1` places.
    fallbacks: [AtomicU8; N],
    /// Requests that tried it first, and were served by another.
    spills: OwnLine<AtomicUsize>,
}

/// The orders of `N` domains, for CPUs numbered below `CPUS`.
///
/// # Invariants
///
/// Every home is below `N`.
pub(super) struct Orders<const N: usize, const CPUS: usize> {
    /// Each CPU's home. It is a word and not a byte, so that a hit can index with it directly.
    homes: [AtomicUsize; CPUS],
    /// The domain at which each CPU's next round-robin request starts to look.
    turns: [OwnLine<AtomicU8>; CPUS],
    /// Each domain's entry.
    entries: [Entry<N>; N],
    /// Held for a change, so that no kept domain becomes a home. No other lock is taken under it.
    changing: Lock<()>,
}

impl<const N: usize, const CPUS: usize> Orders<N, CPUS> {
    /// The default orders, all zeroes.
    pub(super) const fn new() -> Self {
        const { assert!(N > 0 && N <= super::MOST, "a set has 1 to 64 domains") };
        const { assert!(CPUS > 0, "a set needs at least one CPU") };
        Self {
            homes: [const { AtomicUsize::new(0) }; CPUS],
            turns: [const { OwnLine(AtomicU8::new(0)) }; CPUS],
            entries: [const {
                Entry {
                    kept: AtomicBool::new(false),
                    has_memory: AtomicBool::new(false),
                    fallbacks: [const { AtomicU8::new(DEFAULT) }; N],
                    spills: OwnLine(AtomicUsize::new(0)),
                }
            }; N],
            changing: Lock::new(()),
        }
    }

    /// The entry of `domain`.
    fn entry(&self, domain: usize) -> Result<&Entry<N>, DomainError> {
        (self.entries.get(domain)).ok_or(DomainError::NoSuchDomain(domain))
    }

    /// Checks that `domain` may serve requests that do not name it.
    fn check_open(&self, domain: usize) -> Result<(), DomainError> {
        if self.entry(domain)?.kept.load(Relaxed) {
            return Err(DomainError::Kept(domain));
        }
        Ok(())
    }

    /// The caller's home, which is below `N`. A CPU with no number or too high a one has CPU 0's.
    #[inline(always)]
    pub(super) fn home<P: Platform>(&self) -> usize {
        let cpu = P::cpu().unwrap_or(0);
        let home = self.homes.get(cpu).unwrap_or(&self.homes[0]);
        home.load(Relaxed)
    }

    /// See [`Domains::set_home`](super::Domains::set_home).
    pub(super) fn set_home<P: Platform>(
        &self,
        cpu: usize,
        domain: usize,
    ) -> Result<(), DomainError> {
        let home = self.homes.get(cpu).ok_or(DomainError::NoSuchCpu(cpu))?;
        let _changing = self.changing.lock::<P>();
        self.check_open(domain)?;
        // INVARIANT: `check_open` found an entry for the domain, so it is below `N`.
        home.store(domain, Relaxed);
        Ok(())
    }

    /// See [`Domains::keep`](super::Domains::keep).
    pub(super) fn keep<P: Platform>(&self, domain: usize) -> Result<(), DomainError> {
        let entry = self.entry(domain)?;
        let _changing = self.changing.lock::<P>();
        let is_it = |home: &AtomicUsize| home.load(Relaxed) == domain;
        if let Some(cpu) = self.homes.iter().position(is_it) {
            return Err(DomainError::HomeOf(cpu));
        }
        entry.kept.store(true, Relaxed);
        Ok(())
    }

    /// See [`Domains::set_fallbacks`](super::Domains::set_fallbacks).
    pub(super) fn set_fallbacks<P: Platform>(
        &self,
        domain: usize,
        order: &[usize],
    ) -> Result<(), DomainError> {
        let entry = self.entry(domain)?;
        let _changing = self.changing.lock::<P>();
        for (place, &other) in order.iter().enumerate() {
            self.check_open(other)?;
            if other == domain || order[..place].contains(&other) {
                return Err(DomainError::Repeated(other));
            }
        }
        for (place, fallback) in entry.fallbacks.iter().enumerate() {
            fallback.store(
                order.get(place).map_or(NONE, |&other| other as u8 + 1),
                Relaxed,
            );
        }
        Ok(())
    }

    /// Notes that `domain`, which exists, has been given memory.
    pub(super) fn note_memory(&self, domain: usize) {
        self.entries[domain].has_memory.store(true, Relaxed);
    }

    /// How many requests tried `domain`, which exists, first and were served by another.
    pub(super) fn spills(&self, domain: usize) -> usize {
        self.entries[domain].spills.0.load(Relaxed)
    }

    /// The domains to try after `first`, which exists.
    pub(super) fn fallbacks(&self, first: usize) -> impl Iterator<Item = usize> + Clone {
        let places = self.entries[first].fallbacks[..N - 1].iter().zip(1..);
        let order = places.map_while(move |(fallback, ahead)| match fallback.load(Relaxed) {
            DEFAULT => Some((first + ahead) % N),
            NONE => None,
            other => Some(usize::from(other) - 1),
        });
        order.filter(|&domain| self.check_open(domain).is_ok())
    }

    /// The caller's next domain in turn, or its home if none has memory.
    fn take_turn<P: Platform>(&self) -> usize {
        let turn = &self.turns[local::place::<P>(CPUS)].0;
        let start = usize::from(turn.load(Relaxed));
        let takes_part = |&domain: &usize| {
            self.entries[domain].has_memory.load(Relaxed) && self.check_open(domain).is_ok()
        };
        let next = (start..start + N).map(|at| at % N).find(takes_part);
        let next = next.unwrap_or_else(|| self.home::<P>());
        turn.store(next as u8 + 1, Relaxed);
        next
    }

    /// The domain that a request with `placement` tries first.
    #[inline]
    pub(super) fn first<P: Platform>(&self, placement: Placement) -> usize {
        match placement {
            Placement::Local | Placement::LocalOnly => self.home::<P>(),
            Placement::Prefer(domain) | Placement::Only(domain) => domain,
            Placement::RoundRobin => self.take_turn::<P>(),
        }
    }

    /// Counts a request that tried `domain`, which exists, first and was served by another.
    pub(super) fn count_spill<P: Platform>(&self, domain: usize) {
        sync::add::<P>(&self.entries[domain].spills.0, 1);
    }
}
