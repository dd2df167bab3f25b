//! [`Domains`]: setting a set up, managing it, and its reports.

use core::fmt;

use super::order::Orders;
use super::owners::Owners;
use super::{Domain, DomainError};
use crate::core::source::NoSource;
use crate::platform::Platform;
use crate::{Byte, HeapOn, Inconsistency, Reclaim, RegionError};

/// `N` domains on platform `P`, numbered from 0, with caches for CPUs numbered below `CPUS`.
///
/// It is a [`GlobalAlloc`](core::alloc::GlobalAlloc) that serves requests as
/// [`Placement::Local`](super::Placement::Local). A new set is all zeroes, so a `static` one lands
/// in `.bss`: `N` heaps and, on 64-bit machines, a table of 64 KiB. It has no source, but a
/// [low-memory hook](Domain::on_low_memory) may add memory.
pub struct Domains<P: Platform, const N: usize, const CPUS: usize = 32> {
    /// Each domain's heap. Users never get a reference to one. They could add memory to it without
    /// marking that in `owners`, and its blocks could then be freed to another domain.
    pub(super) heaps: [HeapOn<P, NoSource, CPUS>; N],
    /// Which domains a request tries.
    pub(super) orders: Orders<N, CPUS>,
    /// Which domain a freed block belongs to. Invariant: it is marked only with the
    /// [tags](Self::tag) of domains below `N`.
    pub(super) owners: Owners,
}

impl<P: Platform, const N: usize, const CPUS: usize> Domains<P, N, CPUS> {
    /// A set with no memory yet. Domain 0 is every CPU's home, and each domain falls back on those
    /// after it and then on those before. An `N` of 0 or over 64 does not compile.
    #[must_use]
    pub const fn new() -> Self {
        // A constant is written straight to its place, even unoptimised, and spares a small stack.
        const {
            Self {
                heaps: [const { HeapOn::new() }; N],
                orders: Orders::new(),
                owners: Owners::new(),
            }
        }
    }

    /// The *tag* that stands for `domain` in the table of owners: the offset in `heaps` of the end
    /// of its heap. An offset spares each free a multiplication, and that of the end is never 0 or
    /// 1, which the table reserves.
    const fn tag(domain: usize) -> u32 {
        const { assert!(size_of::<Self>() <= u32::MAX as usize, "too many CPUs") };
        ((domain + 1) * size_of::<HeapOn<P, NoSource, CPUS>>()) as u32
    }

    /// The heap of the live block at `address`, unless another domain has memory under the same
    /// entry of the table of owners.
    #[inline(always)]
    pub(super) fn sole_owner(&self, address: usize) -> Option<&HeapOn<P, NoSource, CPUS>> {
        let tag = self.owners.sole(address)?;
        // SAFETY: `sole` returns only tags that were marked. By the invariant of `owners`, each is
        // the offset of the end of an element of `heaps`.
        Some(unsafe { &*self.heaps.as_ptr().byte_add(tag).sub(1) })
    }

    /// Gives `domain` the `len` bytes at `start`; see [`HeapOn::add_region`].
    ///
    /// A free is quickest where no other domain has memory in the same aligned 64 MiB, or
    /// 16 MiB on a 32-bit machine. Elsewhere it searches each domain's 16 largest regions, and for
    /// the rest takes the heaps' locks.
    ///
    /// # Errors
    ///
    /// Names the bad domain, or what is wrong with the region. Nothing has been written to it.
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
        let heap = self.try_domain(domain)?.heap;
        // Marks cannot be undone, so a malformed range is refused before any is made.
        let range = match start.addr().checked_add(len) {
            _ if start.is_null() => Err(RegionError::Null),
            _ if len == 0 => Err(RegionError::TooSmall),
            _ if len > isize::MAX as usize => Err(RegionError::TooLarge),
            Some(end) => Ok(start.addr()..end),
            None => Err(RegionError::Wraps),
        }?;
        let overlaps = |heap: &HeapOn<P, NoSource, CPUS>| heap.core().arena().overlaps::<P>(&range);
        if self.heaps.iter().any(overlaps) {
            return Err(RegionError::Overlaps.into());
        }
        // INVARIANT: the region overlaps no other domain's, and is marked before its heap gets it.
        self.owners.mark::<P>(range, Self::tag(domain));
        // SAFETY: the caller makes the promises of `HeapOn::add_region` for this memory.
        unsafe { heap.add_region(start, len) }?;
        heap.core().arena().offer_regions::<P>(&heap.core().lookup);
        self.orders.note_memory(domain);
        Ok(())
    }

    /// [`add_region`](Self::add_region) for memory that the caller owns for ever.
    ///
    /// # Errors
    ///
    /// If there is no such domain, or the memory is too small or is a leaked block of this set.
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

    /// Makes `domain` the home of the CPU numbered `cpu`. A CPU with no number, or one not below
    /// `CPUS`, has the home of CPU 0.
    ///
    /// # Errors
    ///
    /// If there is no such CPU or domain, or the domain is kept.
    pub fn set_home(&self, cpu: usize, domain: usize) -> Result<(), DomainError> {
        self.orders.set_home::<P>(cpu, domain)
    }

    /// The home of the CPU that the caller is on, or has just been on.
    #[inline]
    pub fn home(&self) -> usize {
        self.orders.home::<P>()
    }

    /// Sets the domains that a request tries, in `order`, when `domain` cannot serve it. The list
    /// may be empty. The fallbacks of those domains are not followed.
    ///
    /// # Errors
    ///
    /// If a domain does not exist, is kept, or would be tried twice.
    pub fn set_fallbacks(&self, domain: usize, order: &[usize]) -> Result<(), DomainError> {
        self.orders.set_fallbacks::<P>(domain, order)
    }

    /// Keeps `domain` for requests that name it. From now on no request falls back on it, and
    /// [`RoundRobin`](super::Placement::RoundRobin) skips it.
    ///
    /// # Errors
    ///
    /// If it does not exist, or is some CPU's home, as domain 0 is at first.
    pub fn keep(&self, domain: usize) -> Result<(), DomainError> {
        self.orders.keep::<P>(domain)
    }

    /// The domain numbered `domain`, for its reports or to hold zones.
    ///
    /// # Panics
    ///
    /// If there is none, which in a `static` is a compile error. [`Domains::try_domain`] returns an
    /// error instead.
    pub const fn domain(&self, domain: usize) -> Domain<'_, P, CPUS> {
        assert!(domain < N, "the set has no such domain");
        Domain {
            heap: &self.heaps[domain],
        }
    }

    /// [`Domains::domain`], for a number that may be wrong.
    ///
    /// # Errors
    ///
    /// If there is no such domain.
    pub const fn try_domain(&self, domain: usize) -> Result<Domain<'_, P, CPUS>, DomainError> {
        if domain >= N {
            return Err(DomainError::NoSuchDomain(domain));
        }
        Ok(self.domain(domain))
    }

    /// The domain whose memory `pointer` is in, in use or not.
    pub fn domain_of<T: ?Sized>(&self, pointer: *const T) -> Option<usize> {
        self.heaps.iter().position(|heap| heap.contains(pointer))
    }

    /// For each domain, the requests that tried it first and were served by another, wrapping.
    pub fn spills(&self) -> [usize; N] {
        core::array::from_fn(|domain| self.orders.spills(domain))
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
    ///
    /// # Errors
    ///
    /// The first thing that is wrong.
    pub fn check(&self) -> Result<(), Inconsistency> {
        self.heaps.iter().try_for_each(HeapOn::check)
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
            let (bytes, spills) = (heap.totals(), self.0.orders.spills(domain));
            write!(f, "\n{domain:<6}")?;
            for figure in [bytes.total, bytes.used, bytes.cached, bytes.free, spills] {
                write!(f, " {figure:>13}")?;
            }
        }
        Ok(())
    }
}
