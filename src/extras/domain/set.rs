//! [`Domains`]: setting a set up, its rules, and its reports.

use core::fmt;

use super::one::Domain;
use super::owners::Owners;
use crate::core::source::NoSource;
use crate::platform::Platform;
use crate::platform::local::{self, OwnLine};
use crate::platform::lock::Lock;
use crate::platform::sync::{self, AtomicBool, AtomicU8, AtomicUsize, Ordering::Relaxed};
use crate::{Byte, HeapOn, Inconsistency, Reclaim, RegionError};

/// Why a set of domains refused a call. Nothing has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DomainError {
    /// The set has no domain with this number.
    NoSuchDomain(usize),
    /// This CPU's number is not below the set's `CPUS`.
    NoSuchCpu(usize),
    /// This domain is kept for requests that name it, so it cannot be a home or a fallback.
    Kept(usize),
    /// The domain cannot be kept, since it is the home of the CPU with this number.
    HomeOf(usize),
    /// This domain would be tried twice.
    Repeated(usize),
    /// The memory cannot be added.
    Region(RegionError),
}

impl fmt::Display for DomainError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSuchDomain(domain) => write!(f, "the set has no domain {domain}"),
            Self::NoSuchCpu(cpu) => write!(f, "the set has no room for CPU {cpu}"),
            Self::Kept(domain) => write!(f, "domain {domain} is kept for those who name it"),
            Self::HomeOf(cpu) => write!(f, "the domain is the home of CPU {cpu}"),
            Self::Repeated(domain) => write!(f, "domain {domain} would be tried twice"),
            Self::Region(error) => error.fmt(f),
        }
    }
}

impl core::error::Error for DomainError {}

impl From<RegionError> for DomainError {
    fn from(error: RegionError) -> Self {
        Self::Region(error)
    }
}

/// In a list of fallbacks: place `n` has its default, the domain `n + 1` further on, wrapping. It is 0
/// so that a new set is all zeroes.
const DEFAULT: u8 = 0;
/// In a list of fallbacks: the end. Any value but these two is a domain's number plus one.
const END: u8 = u8::MAX;

/// How requests treat one domain.
struct Rules<const N: usize> {
    /// It serves only requests that name it.
    kept: AtomicBool,
    /// In the first `N - 1` places.
    fallbacks: [AtomicU8; N],
    /// Requests that tried it first, and were served by another.
    spills: OwnLine<AtomicUsize>,
}

/// `N` domains on platform `P`, numbered from 0, with caches for CPUs numbered below `CPUS`.
///
/// It is a [`GlobalAlloc`](core::alloc::GlobalAlloc) that serves requests as
/// [`Placement::Local`](super::Placement::Local). A new set is all zeroes, so a `static` one lands
/// in `.bss`: `N` heaps and, on 64-bit machines, a table of 16 KiB. It has no source, but a
/// [low-memory hook](Domain::on_low_memory) may add memory.
// The atomics here are all relaxed, since they guard no other data and every value ever stored is valid.
// A request that races with a change at worst tries a mixture of the old order and the new.
pub struct Domains<P: Platform, const N: usize, const CPUS: usize = 32> {
    /// Users never get a reference to one. They could add memory to it without marking that in
    /// `owners`, and its blocks could then be freed to another domain.
    pub(super) heaps: [HeapOn<P, NoSource, CPUS>; N],
    pub(super) owners: Owners,
    rules: [Rules<N>; N],
    /// Each CPU's home. Invariant: it is below `N`.
    homes: [AtomicUsize; CPUS],
    /// The domain at which each CPU's next round-robin request starts to look.
    turns: [OwnLine<AtomicUsize>; CPUS],
    /// Held to change homes or rules, so that no kept domain becomes a home. No other lock is taken
    /// under it.
    changing: Lock<()>,
}

impl<P: Platform, const N: usize, const CPUS: usize> Domains<P, N, CPUS> {
    /// A set with no memory yet. Domain 0 is every CPU's home, and each domain falls back on those
    /// after it and then on those before. An `N` of 0 or over 64 does not compile.
    #[must_use]
    pub const fn new() -> Self {
        // A constant is written straight to its place, even unoptimised, and spares a small stack.
        const {
            assert!(N > 0 && N <= 64, "a set has 1 to 64 domains");
            assert!(CPUS > 0, "a set needs at least one CPU");
            Self {
                heaps: [const { HeapOn::new() }; N],
                owners: Owners::new(),
                rules: [const {
                    Rules {
                        kept: AtomicBool::new(false),
                        fallbacks: [const { AtomicU8::new(DEFAULT) }; N],
                        spills: OwnLine(AtomicUsize::new(0)),
                    }
                }; N],
                homes: [const { AtomicUsize::new(0) }; CPUS],
                turns: [const { OwnLine(AtomicUsize::new(0)) }; CPUS],
                changing: Lock::new(()),
            }
        }
    }

    /// Gives `domain` the `len` bytes at `start`; see [`HeapOn::add_region`].
    ///
    /// A free is quickest where no other domain has memory in the same aligned 64 MiB, or
    /// 16 MiB on a 32-bit machine. Elsewhere it searches each domain's 16 largest regions, and for
    /// the rest takes the heaps' locks.
    ///
    /// # Safety
    ///
    /// As for [`HeapOn::add_region`]. No other domain gets any of it during the call.
    pub unsafe fn add_region(
        &self,
        domain: usize,
        start: *mut u8,
        len: usize,
    ) -> Result<(), DomainError> {
        let heap = (self.heaps.get(domain)).ok_or(DomainError::NoSuchDomain(domain))?;
        // Marks cannot be undone, so a malformed range is refused before any is made.
        let range = match start.addr().checked_add(len) {
            _ if start.is_null() => Err(RegionError::Null),
            _ if len == 0 => Err(RegionError::TooSmall),
            _ if len > isize::MAX as usize => Err(RegionError::TooLarge),
            Some(end) => Ok(start.addr()..end),
            None => Err(RegionError::Wraps),
        }?;
        let overlaps = |heap: &HeapOn<P, NoSource, CPUS>| heap.arena().overlaps::<P>(&range);
        if self.heaps.iter().any(overlaps) {
            return Err(RegionError::Overlaps.into());
        }
        // INVARIANT: the region overlaps no other domain's, and is marked before its heap gets it.
        self.owners.mark::<P>(range, domain);
        // SAFETY: the caller makes the promises of `HeapOn::add_region` for this memory.
        unsafe { heap.add_region(start, len) }?;
        heap.arena().offer_regions::<P>(&heap.core().lookup);
        Ok(())
    }

    /// [`add_region`](Self::add_region) for memory that the caller owns for ever.
    pub fn add_memory<B: Byte>(
        &self,
        domain: usize,
        memory: &'static mut [B],
    ) -> Result<(), DomainError> {
        // SAFETY: the reference is unique and `'static`, and is consumed, so nothing else can use
        // the memory or give it to another domain. `Byte` types are one byte long, so `len` counts
        // bytes.
        unsafe { self.add_region(domain, memory.as_mut_ptr().cast(), memory.len()) }
    }

    /// Makes `domain`, which must not be kept, the home of the CPU numbered `cpu`. A CPU with no
    /// number, or one not below `CPUS`, has the home of CPU 0.
    pub fn set_home(&self, cpu: usize, domain: usize) -> Result<(), DomainError> {
        let home = self.homes.get(cpu).ok_or(DomainError::NoSuchCpu(cpu))?;
        let _changing = self.changing.lock::<P>();
        self.check_not_kept(domain)?;
        // INVARIANT: the check found the domain's rules, so it is below `N`.
        home.store(domain, Relaxed);
        Ok(())
    }

    /// Sets the domains that a request tries, in `order`, when `domain` cannot serve it. The list
    /// may be empty, and may not have a kept domain. The fallbacks of those domains are not followed.
    pub fn set_fallbacks(&self, domain: usize, order: &[usize]) -> Result<(), DomainError> {
        let rules = self.rules(domain)?;
        let _changing = self.changing.lock::<P>();
        for (place, &other) in order.iter().enumerate() {
            self.check_not_kept(other)?;
            if other == domain || order[..place].contains(&other) {
                return Err(DomainError::Repeated(other));
            }
        }
        for (place, fallback) in rules.fallbacks.iter().enumerate() {
            fallback.store(order.get(place).map_or(END, |&it| it as u8 + 1), Relaxed);
        }
        Ok(())
    }

    /// Keeps `domain` for requests that name it. From now on no request falls back on it, and
    /// [round robin](super::Placement::RoundRobin) skips it. It must be no CPU's home, as domain 0 is at first.
    pub fn keep(&self, domain: usize) -> Result<(), DomainError> {
        let rules = self.rules(domain)?;
        let _changing = self.changing.lock::<P>();
        if let Some(cpu) = self.homes.iter().position(|it| it.load(Relaxed) == domain) {
            return Err(DomainError::HomeOf(cpu));
        }
        rules.kept.store(true, Relaxed);
        Ok(())
    }

    /// The domain numbered `domain`, for its reports or to hold zones.
    ///
    /// # Panics
    ///
    /// If there is none, which in a `static` is a compile error.
    pub const fn domain(&self, domain: usize) -> Domain<'_, P, CPUS> {
        assert!(domain < N, "the set has no such domain");
        let heap = &self.heaps[domain];
        Domain { heap }
    }

    /// The domain whose memory `pointer` is in, in use or not.
    pub fn domain_of<T: ?Sized>(&self, pointer: *const T) -> Option<usize> {
        self.heaps.iter().position(|heap| heap.contains(pointer))
    }

    /// For each domain, the requests that tried it first and were served by another, wrapping.
    pub fn spills(&self) -> [usize; N] {
        self.rules.each_ref().map(|it| it.spills.0.load(Relaxed))
    }

    /// A table with each domain's [totals](Domain::totals) and [spills](Self::spills).
    pub fn domain_table(&self) -> impl fmt::Display {
        Table(self)
    }

    /// [`HeapOn::reclaim`], in every domain.
    pub fn reclaim(&self, level: Reclaim) {
        self.heaps.iter().for_each(|heap| heap.reclaim(level));
    }

    /// [`HeapOn::tick`], in every domain.
    pub fn tick(&self) {
        self.heaps.iter().for_each(HeapOn::tick);
    }

    /// [`HeapOn::flush_this_cpu`], in every domain.
    pub fn flush_this_cpu(&self) {
        self.heaps.iter().for_each(HeapOn::flush_this_cpu);
    }

    /// [`HeapOn::flush_offline_cpu`], in every domain.
    ///
    /// # Safety
    ///
    /// As for [`HeapOn::flush_offline_cpu`].
    pub unsafe fn flush_offline_cpu(&self, cpu: usize) {
        for heap in &self.heaps {
            // SAFETY: the caller makes the promises of `HeapOn::flush_offline_cpu`, which are about
            // the CPU and so hold for every heap.
            unsafe { heap.flush_offline_cpu(cpu) };
        }
    }

    /// [`HeapOn::check`], in every domain.
    pub fn check(&self) -> Result<(), Inconsistency> {
        self.heaps.iter().try_for_each(HeapOn::check)
    }

    fn rules(&self, domain: usize) -> Result<&Rules<N>, DomainError> {
        (self.rules.get(domain)).ok_or(DomainError::NoSuchDomain(domain))
    }

    /// Checks that `domain` exists, and may serve requests that do not name it.
    pub(super) fn check_not_kept(&self, domain: usize) -> Result<(), DomainError> {
        if self.rules(domain)?.kept.load(Relaxed) {
            return Err(DomainError::Kept(domain));
        }
        Ok(())
    }

    /// The caller's home, which is below `N`.
    #[inline]
    pub(super) fn home(&self) -> usize {
        let home = self.homes.get(P::cpu().unwrap_or(0));
        home.unwrap_or(&self.homes[0]).load(Relaxed)
    }

    /// The caller's next domain in turn, or its home if none has memory.
    pub(super) fn take_turn(&self) -> usize {
        let turn = &self.turns[local::place::<P>(CPUS)].0;
        let start = turn.load(Relaxed);
        let takes_part = |&domain: &usize| {
            self.heaps[domain].arena().total.get() > 0 && self.check_not_kept(domain).is_ok()
        };
        let next = (start..start + N).map(|at| at % N).find(takes_part);
        let next = next.unwrap_or_else(|| self.home());
        turn.store(next + 1, Relaxed);
        next
    }

    /// The domains to try after `first`, which exists.
    pub(super) fn fallbacks(&self, first: usize) -> impl Iterator<Item = usize> + Clone {
        let places = self.rules[first].fallbacks[..N - 1].iter().zip(1..);
        let order = places.map_while(move |(fallback, ahead)| match fallback.load(Relaxed) {
            DEFAULT => Some((first + ahead) % N),
            END => None,
            other => Some(usize::from(other) - 1),
        });
        order.filter(|&domain| self.check_not_kept(domain).is_ok())
    }

    /// Counts a request that tried `first`, and was served by another domain.
    pub(super) fn count_spill(&self, first: usize) {
        sync::add::<P>(&self.rules[first].spills.0, 1);
    }
}

impl<P: Platform, const N: usize, const CPUS: usize> Default for Domains<P, N, CPUS> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P: Platform, const N: usize, const CPUS: usize> fmt::Debug for Domains<P, N, CPUS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Domains").field(&self.heaps).finish()
    }
}

/// See [`Domains::domain_table`].
struct Table<'d, P: Platform, const N: usize, const CPUS: usize>(&'d Domains<P, N, CPUS>);

impl<P: Platform, const N: usize, const CPUS: usize> fmt::Display for Table<'_, P, N, CPUS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DOMAIN")?;
        for heading in ["TOTAL", "USED", "CACHED", "FREE", "SPILLS"] {
            write!(f, " {heading:>13}")?;
        }
        for (domain, heap) in self.0.heaps.iter().enumerate() {
            let (bytes, spills) = (heap.totals(), self.0.spills()[domain]);
            write!(f, "\n{domain:<6}")?;
            for figure in [bytes.total, bytes.used, bytes.cached, bytes.free, spills] {
                write!(f, " {figure:>13}")?;
            }
        }
        Ok(())
    }
}
