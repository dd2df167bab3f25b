//! [`Domains`]: setting a set up, a request's way through it, and its reports.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};
use core::{fmt, iter};

use super::one::Domain;
use super::owners::Owners;
use crate::core::debug::Site;
use crate::core::source::NoSource;
use crate::core::{AllocError, AllocFlags, is_shortage, until_served};
use crate::platform::local::{self, OwnLine};
use crate::platform::lock::Lock;
use crate::platform::sync::{self, AtomicBool, AtomicU8, AtomicUsize, Ordering::Relaxed};
use crate::platform::{Fault, FaultKind, Platform};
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

/// Where a request looks for memory. It tries the first domain and then that one's
/// [fallbacks](Domains::set_fallbacks), in order. Only if none has room does it try them again,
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
/// It is a [`GlobalAlloc`] that serves requests as
/// [`Placement::Local`]. A new set is all zeroes, so a `static` one lands
/// in `.bss`: `N` heaps and, on 64-bit machines, a table of 16 KiB. It has no source, but a
/// [low-memory hook](Domain::on_low_memory) may add memory.
// The atomics here are all relaxed, since they guard no other data and every value ever stored is valid.
// A request that races with a change at worst tries a mixture of the old order and the new.
pub struct Domains<P: Platform, const N: usize, const CPUS: usize = 32> {
    /// Users never get a reference to one. They could add memory to it without marking that in
    /// `owners`, and its blocks could then be freed to another domain.
    heaps: [HeapOn<P, NoSource, CPUS>; N],
    owners: Owners,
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
    /// [`Placement::RoundRobin`] skips it. It must be no CPU's home, as domain 0 is at first.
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

    /// [`HeapOn::try_alloc`], in the domains of `placement`. With [`WAIT`](AllocFlags::WAIT) it
    /// waits only once all of them are short, and only if one could ever hold the block. The
    /// set's `dealloc` frees the block.
    ///
    /// # Errors
    ///
    /// Names the cause: there is no such domain, or else why the first domain that was tried had no
    /// block.
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn try_alloc(
        &self,
        layout: Layout,
        placement: Placement,
        flags: AllocFlags,
    ) -> Result<NonNull<u8>, AllocError> {
        let site = Site::here();
        let attempt = |domain: usize, flags| self.heaps[domain].try_alloc_at(layout, flags, site);
        self.serve((layout, Fault::HEAP), placement, flags, attempt)
    }

    /// An allocator that serves every request as `placement` says, for `Vec::new_in` and its like.
    pub const fn placed(
        &self,
        placement: Placement,
    ) -> Result<Placed<'_, P, N, CPUS>, DomainError> {
        match placement {
            Placement::Prefer(domain) | Placement::Only(domain) if domain >= N => {
                Err(DomainError::NoSuchDomain(domain))
            }
            _ => Ok(Placed {
                set: self,
                placement,
            }),
        }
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
    fn check_not_kept(&self, domain: usize) -> Result<(), DomainError> {
        if self.rules(domain)?.kept.load(Relaxed) {
            return Err(DomainError::Kept(domain));
        }
        Ok(())
    }

    /// The caller's home, which is below `N`.
    #[inline]
    fn home(&self) -> usize {
        let home = self.homes.get(P::cpu().unwrap_or(0));
        home.unwrap_or(&self.homes[0]).load(Relaxed)
    }

    /// The caller's next domain in turn, or its home if none has memory.
    fn take_turn(&self) -> usize {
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
    fn fallbacks(&self, first: usize) -> impl Iterator<Item = usize> + Clone {
        let places = self.rules[first].fallbacks[..N - 1].iter().zip(1..);
        let order = places.map_while(move |(fallback, ahead)| match fallback.load(Relaxed) {
            DEFAULT => Some((first + ahead) % N),
            END => None,
            other => Some(usize::from(other) - 1),
        });
        order.filter(|&domain| self.check_not_kept(domain).is_ok())
    }

    /// Calls `attempt` with each domain of `placement` in turn, until one succeeds or fails for a
    /// reason other than a shortage. No domain reclaims until all have been tried without.
    ///
    /// `layout` is what the attempts ask for, and decides whether waiting could help. `name` names
    /// the zone in a fault.
    #[inline]
    pub(super) fn serve<R>(
        &self,
        (layout, name): (Layout, &'static str),
        placement: Placement,
        flags: AllocFlags,
        mut attempt: impl FnMut(usize, AllocFlags) -> Result<R, AllocError>,
    ) -> Result<R, AllocError> {
        let first = match placement {
            Placement::Local | Placement::LocalOnly => self.home(),
            Placement::Prefer(domain) | Placement::Only(domain) if domain < N => domain,
            Placement::Prefer(_) | Placement::Only(_) => return Err(AllocError::NoSuchDomain),
            Placement::RoundRobin => self.take_turn(),
        };
        if matches!(placement, Placement::LocalOnly | Placement::Only(_)) {
            return attempt(first, flags);
        }
        let order = iter::once(first).chain(self.fallbacks(first));
        let heaps = order.clone().map(|domain| self.heaps[domain].core());
        until_served(heaps, flags, (Some(layout), name), |flags| {
            let (quick, mut shortage) = (flags | AllocFlags::NO_RECLAIM, AllocError::OutOfMemory);
            for flags in iter::once(quick).chain((flags != quick).then_some(flags)) {
                for domain in order.clone() {
                    match attempt(domain, flags) {
                        Err(error) if !is_shortage(error) => return Err(error),
                        Err(error) if domain == first => shortage = error,
                        Err(_) => {}
                        Ok(served) => {
                            if domain != first {
                                sync::add::<P>(&self.rules[first].spills.0, 1);
                            }
                            return Ok(served);
                        }
                    }
                }
            }
            Err(shortage)
        })
    }

    /// The set with [`Placement::Local`], which is how its own `GlobalAlloc` serves requests.
    fn local(&self) -> Placed<'_, P, N, CPUS> {
        let (set, placement) = (self, Placement::Local);
        Placed { set, placement }
    }

    /// The heap of the live `block`, unless several domains have memory near it.
    #[inline]
    fn sole_owner(&self, block: *mut u8) -> Option<&HeapOn<P, NoSource, CPUS>> {
        self.heaps.get(self.owners.find(block.addr()))
    }

    /// The heap of the live `block`. It takes locks only as a last resort.
    fn owner(&self, block: *mut u8) -> &HeapOn<P, NoSource, CPUS> {
        let (heaps, address) = (|| self.heaps.iter(), block.addr());
        (self.sole_owner(block))
            .or_else(|| heaps().find(|heap| heap.arena().is_offered(&heap.core().lookup, address)))
            .or_else(|| heaps().find(|heap| heap.contains(block)))
            .unwrap_or_else(|| P::fatal(&Fault::new(FaultKind::ForeignPointer, address)))
    }

    /// Frees after a miss, out of line so that a hit stays short.
    ///
    /// # Safety
    ///
    /// As for [`GlobalAlloc::dealloc`].
    #[cold]
    #[inline(never)]
    unsafe fn dealloc_missed(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a live block with this layout, and `owner` finds its heap.
        unsafe { self.owner(block).dealloc(block, layout) }
    }

    /// Allocates after a miss, out of line so that a hit stays short.
    #[cold]
    #[inline(never)]
    fn alloc_missed(&self, layout: Layout) -> *mut u8 {
        self.local().block(layout, AllocFlags::empty())
    }
}

// SAFETY: each block comes from one of the heaps, which meet this contract. By the invariant of
// `Owners` their regions do not overlap, so a block goes back to the heap that it came from.
unsafe impl<P: Platform, const N: usize, const CPUS: usize> GlobalAlloc for Domains<P, N, CPUS> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: a home is below `N`, by the invariant of `homes`.
        let home = unsafe { self.heaps.get_unchecked(self.home()) };
        (home.hit(layout)).map_or_else(|| self.alloc_missed(layout), NonNull::as_ptr)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a live block with this layout, which is therefore not null. If
        // `sole_owner` names a heap, the block came from that one.
        unsafe {
            let (sole, live) = (self.sole_owner(block), NonNull::new_unchecked(block));
            if !sole.is_some_and(|heap| heap.free_hit(live, layout)) {
                self.dealloc_missed(block, layout);
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.local().block(layout, AllocFlags::ZERO)
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller promises a live block of this set with this layout, and a valid new
        // size. A `Placed` takes any block of its set.
        unsafe { self.local().realloc(block, layout, new_size) }
    }
}

/// A set of domains with a [`Placement`], from [`Domains::placed`].
///
/// It is a `GlobalAlloc`, and with one of the `Allocator` features an `Allocator`. A block that is
/// resized stays in its domain while that has room, and is otherwise placed anew.
pub struct Placed<'d, P: Platform, const N: usize, const CPUS: usize = 32> {
    set: &'d Domains<P, N, CPUS>,
    placement: Placement,
}

impl<P: Platform, const N: usize, const CPUS: usize> Placed<'_, P, N, CPUS> {
    /// A block of `layout`, or null.
    fn block(&self, layout: Layout, flags: AllocFlags) -> *mut u8 {
        let block = self.set.try_alloc(layout, self.placement, flags);
        block.map_or(ptr::null_mut(), NonNull::as_ptr)
    }
}

// SAFETY: every block comes from one of the set's heaps, which meet this contract, and is resized
// or freed by the heap that it came from.
unsafe impl<P: Platform, const N: usize, const CPUS: usize> GlobalAlloc for Placed<'_, P, N, CPUS> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.block(layout, AllocFlags::empty())
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a live block of this allocator with this layout, and those
        // are all blocks of the set.
        unsafe { self.set.dealloc(block, layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.block(layout, AllocFlags::ZERO)
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let owner = self.set.owner(block);
        // SAFETY: the caller promises a live block with this layout, and a new size that makes a
        // valid layout and is not 0. The block came from `owner`, and stays live if that cannot
        // resize it. `moved` is then a separate block, and both have at least the smaller size.
        unsafe {
            let live = NonNull::new_unchecked(block);
            let new = Layout::from_size_align_unchecked(new_size, layout.align());
            for flags in [AllocFlags::NO_RECLAIM, AllocFlags::empty()] {
                if let Some(resized) = owner.realloc_now(live, layout, new, flags) {
                    return resized.as_ptr();
                }
                let moved = self.block(new, flags);
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(block, layout.size().min(new_size));
                    owner.dealloc(block, layout);
                    return moved;
                }
            }
        }
        ptr::null_mut()
    }
}

impl<P: Platform, const N: usize, const CPUS: usize> Clone for Placed<'_, P, N, CPUS> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P: Platform, const N: usize, const CPUS: usize> Copy for Placed<'_, P, N, CPUS> {}

impl<P: Platform, const N: usize, const CPUS: usize> fmt::Debug for Placed<'_, P, N, CPUS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Placed").field(&self.placement).finish()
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
