//! Making zones, setting them up before their first request, and destroying them.

use core::ffi::{c_char, c_int, c_void};
use core::ptr::NonNull;

use super::abi::*;
use super::handle::{Handle, with_link};
use super::hooks::Callbacks;
use super::smr::Context;
use super::supplier::SupplierRef;
use super::{Answer, Argument, Library, Refusal, allow, valid_start};
use crate::core::source::{PAGE, Source};
use crate::core::{ZoneConfig, ZoneError, ZoneFlags};
use crate::extras::object::Zone;
use crate::platform::lock::Lock;
use crate::platform::sync::Ordering;
use crate::platform::{CACHE_LINE, Platform, rmw};

/// The flags that are accepted and change nothing.
const HINTS: u32 = UMA_ZONE_CACHESPREAD
    | UMA_ZONE_MAXBUCKET
    | UMA_ZONE_MTXCLASS
    | UMA_ZONE_NODUMP
    | UMA_ZONE_NOKASAN
    | UMA_ZONE_NOTPAGE
    | UMA_ZONE_VM;
/// The flags that only a zone with a keg of its own may have.
const KEG_FLAGS: u32 = UMA_ZONE_ZINIT | UMA_ZONE_NOFREE | UMA_ZONE_CONTIG | UMA_ZONE_SMR;

/// Those of the `UMA_ZONE_*` flags that have a [`ZoneFlags`], if each is for any zone or is `allowed`.
fn zone_flags(flags: u32, allowed: u32) -> Answer<ZoneFlags> {
    allow(
        flags,
        allowed | HINTS | UMA_ZONE_UNMANAGED | UMA_ZONE_NOBUCKET,
    )?;
    let mut ours = ZoneFlags::empty();
    ours.set(ZoneFlags::UNMANAGED, flags & UMA_ZONE_UNMANAGED != 0);
    ours.set(ZoneFlags::NO_BUCKETS, flags & UMA_ZONE_NOBUCKET != 0);
    ours.set(ZoneFlags::NEVER_FREE, flags & UMA_ZONE_NOFREE != 0);
    Ok(ours)
}

/// The alignment, in bytes, of items of `size` in a zone with this `mask` and these `flags`.
fn alignment(size: usize, mask: c_int, flags: u32) -> Answer<usize> {
    let align = match usize::try_from(mask) {
        _ if mask == UMA_ALIGN_CACHE => CACHE_LINE,
        Ok(mask) if (mask + 1).is_power_of_two() => mask + 1,
        _ => {
            let reason = "the alignment is not a mask, one less than a power of two";
            return Err(Refusal::Invalid(reason));
        }
    };
    // An item that is aligned to at least its size crosses no page.
    if flags & UMA_ZONE_CONTIG != 0 && size <= PAGE {
        return Ok(align.max(size.next_power_of_two()));
    }
    Ok(align)
}

/// A name is cut to this many bytes.
const LONGEST_NAME: usize = 63;

/// A copy of a zone's name. It is kept for ever, because Rust code may keep a zone's statistics, name
/// and all, after the zone and C's string are gone.
struct Name {
    older: Option<&'static Name>,
    len: usize,
    bytes: [u8; LONGEST_NAME],
}

/// The newest. A program has one library, since the functions' symbols would clash.
static NAMES: Lock<Option<&'static Name>> = Lock::new(None);

impl<P: Platform, S: Source, const CPUS: usize> Library<P, S, CPUS> {
    /// The copy of `name`, as far as it is UTF-8. CPUs that race for a new name each make one.
    ///
    /// # Safety
    ///
    /// `name` is null or a C string.
    #[inline(never)] // One copy for the whole archive.
    unsafe fn keep_name(self, name: *const c_char) -> Answer<&'static str> {
        if name.is_null() {
            return Err(Refusal::Invalid("the name is NULL"));
        }
        // SAFETY: the caller promises a C string, and no byte after its zero is read.
        let name = unsafe {
            let len = (0..LONGEST_NAME).take_while(|&at| *name.add(at) != 0);
            core::slice::from_raw_parts(name.cast::<u8>(), len.count())
        };
        let text = |kept: &'static Name| &kept.bytes[..kept.len];
        let newest = *NAMES.lock::<P>();
        let mut known = core::iter::successors(newest, |kept| kept.older).map(text);
        // Bytes are compared one by one, which spares a kernel `memcmp`.
        if let Some(known) = known.find(|known| known.iter().eq(name)) {
            return Ok(valid_start(known));
        }
        let (place, mut newest) = (self.alloc_part()?, NAMES.lock::<P>());
        // SAFETY: the block is fresh, has a name's layout, and is never freed. The heap lasts for ever.
        let kept = unsafe {
            place.write(Name {
                older: *newest,
                len: name.len(),
                bytes: core::array::from_fn(|at| name.get(at).copied().unwrap_or(0)),
            });
            place.as_ref()
        };
        *newest = Some(kept);
        Ok(valid_start(text(kept)))
    }

    /// A page supplier for a new zone, with no `allocf` yet.
    fn new_supplier(self) -> Answer<SupplierRef<P>> {
        // SAFETY: the block is fresh, and is from that arena.
        Ok(unsafe { SupplierRef::new(self.alloc_part()?, self.heap.arena()) })
    }

    pub unsafe fn uma_zcreate(
        self,
        name: *const c_char,
        size: usize,
        ctor: uma_ctor,
        dtor: uma_dtor,
        init: uma_init,
        fini: uma_fini,
        mask: c_int,
        flags: u32,
    ) -> Answer<uma_zone_t> {
        let (ours, is_smr) = (zone_flags(flags, KEG_FLAGS)?, flags & UMA_ZONE_SMR != 0);
        // FreeBSD zeroes the pages of every slab, and lets these zones count on it. Its checking
        // kernels fill the items of any other with junk.
        let zero_first =
            flags & (UMA_ZONE_ZINIT | UMA_ZONE_NOFREE) != 0 || init.is_some() || fini.is_some();
        let int_size = c_int::try_from(size).or(Err(ZoneError::SizeTooLarge))?;
        let align = alignment(size, mask, flags)?;
        // SAFETY: the header requires the name to be null or a C string. There is no primary, and
        // nobody else has seen the handle.
        unsafe {
            let (name, supplier) = (self.keep_name(name)?, self.new_supplier()?);
            let handle = self.new_handle(None, move || {
                let config = ZoneConfig::new(name, size).flags(ours).align(align);
                let config = if is_smr { with_link(config) } else { config };
                config.check()?;
                let mut hooks = Callbacks::new(int_size, (ctor, dtor, init, fini), supplier);
                hooks.zero_first = zero_first;
                Ok(Zone::with_hooks(self.heap, config, hooks))
            })?;
            if is_smr {
                let context = self.new_context(false);
                (*handle.as_ptr()).context =
                    Some(context.inspect_err(|_| self.drop_handle(handle))?);
            }
            Ok(handle.as_ptr().cast())
        }
    }

    pub unsafe fn uma_zsecond_create(
        self,
        name: *const c_char,
        ctor: uma_ctor,
        dtor: uma_dtor,
        init: uma_init,
        fini: uma_fini,
        primary: &Handle<P, S, CPUS>,
    ) -> Answer<uma_zone_t> {
        let size = primary.zone.hooks().size;
        // SAFETY: the header requires the name to be null or a C string. `primary` holds the record of
        // its keg's owner.
        unsafe {
            let config = ZoneConfig::new(self.keep_name(name)?, size as usize).align(1);
            let record = primary.zone.keg_owner_for(&config)?;
            let keg = record.as_ref();
            let handle = self.new_handle(Some(record), move || {
                let supplier = primary.zone.hooks().supplier.clone();
                let mut hooks = Callbacks::new(size, (ctor, dtor, init, fini), supplier);
                // Otherwise the keg's owner has zeroed the item, and may have built on that.
                hooks.zero_first = (init.is_some() || fini.is_some()) && !keg.keeps_state;
                let config = config.flags(keg.config.flags & ZoneFlags::NO_BUCKETS);
                Ok(Zone::with_hooks(self.heap, config, hooks))
            })?;
            Ok(handle.as_ptr().cast())
        }
    }

    pub unsafe fn uma_zcache_create(
        self,
        name: *const c_char,
        size: c_int,
        ctor: uma_ctor,
        dtor: uma_dtor,
        init: uma_init,
        fini: uma_fini,
        import: uma_import,
        release: uma_release,
        arg: *mut c_void,
        flags: c_int,
    ) -> Answer<uma_zone_t> {
        let flags = zone_flags(flags as u32, 0)?;
        if import.is_none() || release.is_none() {
            return Err(Refusal::Invalid("zimport or zrelease is NULL"));
        } else if size < 0 {
            return Err(Refusal::Invalid("the size is negative"));
        }
        // SAFETY: the header requires the name to be null or a C string. There is no primary.
        let handle = unsafe {
            let (name, supplier) = (self.keep_name(name)?, self.new_supplier()?);
            self.new_handle(None, move || {
                let config = ZoneConfig::new(name, size as usize).flags(flags);
                config.check_without_keg()?;
                let mut hooks = Callbacks::new(size, (ctor, dtor, init, fini), supplier);
                hooks.store = (import, release, arg);
                Ok(Zone::cache(self.heap, config, hooks))
            })
        };
        Ok(handle?.as_ptr().cast())
    }

    pub unsafe fn uma_zone_set_smr(self, zone: uma_zone_t, smr: smr_t) -> Answer {
        // SAFETY: the header requires both handles to be null or live, and that nobody else is using
        // the zone. The context that it gets is not null, and it takes a hold on that.
        unsafe {
            let (context, handle) = (
                <&Context>::from_c(smr)?,
                <&Handle<P, S, CPUS>>::from_c(zone)?,
            );
            if handle.context.is_some() {
                return Err(Refusal::Invalid("the zone already has a context"));
            }
            handle.check_unused()?;
            self.replace_zone(zone.cast(), with_link)?;
            // Relaxed: another hold keeps the context alive during this call.
            rmw::fetch_add::<P>(&context.holders, 1, Ordering::Relaxed);
            (*zone.cast::<Handle<P, S, CPUS>>()).context = NonNull::new(smr.cast());
        }
        Ok(())
    }

    pub unsafe fn uma_zone_set_allocf(self, zone: uma_zone_t, alloc: uma_alloc) -> Answer {
        // SAFETY: the header requires a null or live zone that nobody else is using, and a proper
        // `alloc`. The supplier stands for `'static`, since the hooks of the keg's record hold it.
        // After a failure no zone has it as a source, so no chunk is on loan.
        unsafe {
            let handle = <&Handle<P, S, CPUS>>::from_c(zone)?;
            if alloc.is_none() {
                return Err(Refusal::Invalid("allocf is NULL"));
            } else if handle.supplier().has_alloc() {
                return Err(Refusal::Invalid("the zone already has an allocf"));
            }
            handle.check_unused()?;
            let supplier = handle.zone.hooks().supplier.get();
            supplier.set_alloc(zone, alloc);
            (self.replace_zone(zone.cast(), |config| config.source(supplier)))
                .inspect_err(|_| supplier.set_alloc(zone, None))
        }
    }

    pub unsafe fn uma_zone_set_freef(self, handle: &Handle<P, S, CPUS>, free: uma_free) -> Answer {
        free.ok_or(Refusal::Invalid("freef is NULL"))?;
        if !handle.supplier().has_alloc() {
            // It is of use only to a zone that may yet get an `allocf`.
            handle.check_unused()?;
        }
        // SAFETY: the header requires a proper `free`, which is not null.
        unsafe { handle.supplier().set_free(free) };
        Ok(())
    }

    pub unsafe fn uma_zdestroy(self, zone: uma_zone_t) -> Answer {
        let Some(handle) = NonNull::new(zone.cast::<Handle<P, S, CPUS>>()) else {
            return Ok(());
        };
        // SAFETY: the header requires a live zone that nobody else is using, or will once it is gone.
        // `finish` empties its limbo, and `retire` waits for reclaims to leave it.
        unsafe {
            if let Ok(writer) = handle.as_ref().writer() {
                writer.finish();
            }
            match (*handle.as_ptr()).zone.retire() {
                0 => self.drop_handle(handle),
                live => return Err(Refusal::InUse(live)),
            }
        }
        Ok(())
    }
}
