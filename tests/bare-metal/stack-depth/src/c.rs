//! `libumalloc.a`, as a subject.

use core::alloc::Layout;
use core::ffi::{c_char, c_int, c_void};
use core::ops::Range;
use core::ptr::{self, NonNull, null_mut};

use fastrand::Rng;
use umalloc::capi::abi::*;
use umalloc::platform::Cpu;
use umalloc::source::Source;
use umalloc::{AllocFlags, Reclaim, ZoneFlags};

use crate::ON_FRAMES;
use crate::gauge::{self, Row, measure, pointer};
use crate::kernel::{self, Pages, ThisCpu};
use crate::subject::{Control, Family, Frames, Item, Plan, Subject};

/// C's `void *`.
type Void = *mut c_void;

/// A struct of `umalloc.h` that has `N` words and nothing else.
#[repr(C)]
struct Words<const N: usize>([u64; N]);

// As in `umalloc.h`.
#[expect(improper_ctypes, reason = "a zone is only pointed to")]
unsafe extern "C" {
    fn umalloc_add_region(start: *mut u8, size: usize) -> c_int;
    fn umalloc_extend_region(end: *mut u8, size: usize) -> c_int;
    fn umalloc_set_source(
        acquire: extern "C" fn(usize) -> Void,
        release: unsafe extern "C" fn(Void, usize),
    ) -> c_int;
    fn umalloc_set_cpu_hook(hook: extern "C" fn() -> c_int);
    fn umalloc_set_wait_hook(hook: extern "C" fn() -> c_int);
    fn umalloc_set_print_hook(print: umalloc_print, arg: Void);
    fn umalloc_set_fatal_hook(hook: unsafe extern "C" fn(*const c_char));
    fn umalloc_print_stats(print: umalloc_print, arg: Void);
    fn umalloc_diagnose(size: usize, align: usize, print: umalloc_print, arg: Void) -> c_int;
    safe fn umalloc_flush_this_cpu();
    safe fn umalloc_get_totals() -> umalloc_totals;
    safe fn umalloc_check() -> c_int;
    fn umalloc_set_low_memory_hook(hook: extern "C" fn(usize, usize)) -> c_int;

    fn umalloc_memory_init(
        offset: usize,
        usable: *const Words<2>,
        usable_count: usize,
        reserved: *const Words<2>,
        reserved_count: usize,
    ) -> c_int;
    fn umalloc_frames_add(
        usable: *const Words<2>,
        usable_count: usize,
        reserved: *const Words<2>,
        reserved_count: usize,
        tables: Void,
        size: usize,
    ) -> c_int;
    safe fn umalloc_frames_init(frame_size: usize, flags: u32) -> c_int;
    safe fn umalloc_frame_alloc(address: &mut u64) -> c_int;
    safe fn umalloc_frame_alloc_zeroed(address: &mut u64) -> c_int;
    safe fn umalloc_frames_alloc_run(run: Words<4>, address: &mut u64) -> c_int;
    safe fn umalloc_frames_alloc_lasting(run: Words<4>, address: &mut u64) -> c_int;
    fn umalloc_frames_alloc_many(addresses: *mut u64, count: usize) -> c_int;
    fn umalloc_frames_free(address: u64, count: u64) -> c_int;
    safe fn umalloc_frames_get_totals() -> Words<3>;
    safe fn umalloc_memory_get_stats() -> Words<5>;
    safe fn umalloc_frames_check() -> c_int;

    safe fn kmalloc(size: usize, flags: c_int) -> Void;
    safe fn kmalloc_aligned(size: usize, align: usize, flags: c_int) -> Void;
    safe fn kcalloc(count: usize, size: usize, flags: c_int) -> Void;
    fn krealloc(block: *mut u8, size: usize, flags: c_int) -> Void;
    fn kfree(block: *mut u8);

    fn uma_zcreate(
        name: *const c_char,
        size: usize,
        ctor: uma_ctor,
        dtor: uma_dtor,
        init: uma_init,
        fini: uma_fini,
        align: c_int,
        flags: u32,
    ) -> uma_zone_t;
    fn uma_zsecond_create(
        name: *const c_char,
        ctor: uma_ctor,
        dtor: uma_dtor,
        init: uma_init,
        fini: uma_fini,
        primary: uma_zone_t,
    ) -> uma_zone_t;
    fn uma_zcache_create(
        name: *const c_char,
        size: c_int,
        ctor: uma_ctor,
        dtor: uma_dtor,
        init: uma_init,
        fini: uma_fini,
        import: uma_import,
        release: uma_release,
        arg: Void,
        flags: c_int,
    ) -> uma_zone_t;
    fn uma_zdestroy(zone: uma_zone_t);
    fn uma_zone_set_allocf(zone: uma_zone_t, allocf: uma_alloc);
    fn uma_zone_set_freef(zone: uma_zone_t, freef: uma_free);
    fn uma_zone_set_warning(zone: uma_zone_t, warning: *const c_char);
    fn uma_zalloc(zone: uma_zone_t, flags: c_int) -> Void;
    fn uma_zfree(zone: uma_zone_t, item: *mut u8);
    fn uma_zone_set_max(zone: uma_zone_t, items: c_int) -> c_int;
    fn uma_zone_set_maxcache(zone: uma_zone_t, items: c_int);
    fn uma_zone_get_cur(zone: uma_zone_t) -> c_int;
    fn uma_zone_reserve(zone: uma_zone_t, items: c_int);
    fn uma_prealloc(zone: uma_zone_t, items: c_int);
    fn uma_zone_reclaim(zone: uma_zone_t, request: c_int);
    safe fn uma_reclaim(request: c_int);
}

/// The kernel's hooks, with C's signatures.
mod hooks {
    use super::*;

    /// The layout of a chunk.
    fn chunk(size: usize) -> Layout {
        Layout::from_size_align(size, 16).expect("a layout")
    }

    /// Lends a chunk.
    pub extern "C" fn acquire(size: usize) -> Void {
        (Pages.acquire(chunk(size))).map_or(null_mut(), |chunk| chunk.as_ptr().cast())
    }

    /// Takes back what [`acquire`] lent for `size`.
    pub unsafe extern "C" fn release(start: Void, size: usize) {
        let start = NonNull::new(start.cast()).expect("a chunk");
        // SAFETY: the library returns exactly what was lent.
        unsafe { Pages.release(NonNull::slice_from_raw_parts(start, size), chunk(size)) }
    }

    /// [`acquire`], for one zone.
    pub extern "C" fn allocf(_: uma_zone_t, size: usize, _: c_int, _: *mut u8, _: c_int) -> Void {
        acquire(size)
    }

    /// Takes back what [`allocf`] lent for `size`.
    pub unsafe extern "C" fn freef(start: Void, size: usize, _: u8) {
        // SAFETY: the library returns exactly what was lent.
        unsafe { release(start, size) }
    }

    /// This CPU.
    pub extern "C" fn cpu() -> c_int {
        ThisCpu::id().map_or(-1, |cpu| cpu as c_int)
    }

    /// Sleeps.
    pub extern "C" fn wait() -> c_int {
        ThisCpu::wait().into()
    }

    /// Frees nothing.
    pub extern "C" fn low_memory(_: usize, _: usize) {
        gauge::note(Row::LowMemory);
    }

    /// Shows nothing.
    pub extern "C" fn print(_: Void, _: *const c_char) {}

    /// Ends the program with `report`, a C string.
    pub unsafe extern "C" fn fatal(report: *const c_char) {
        // SAFETY: the library passes a C string.
        panic!("{:?}", unsafe { core::ffi::CStr::from_ptr(report) });
    }

    /// Builds an item.
    pub extern "C" fn init(_: Void, _: c_int, _: c_int) -> c_int {
        kernel::init().is_err().into()
    }

    /// Takes one apart.
    pub extern "C" fn fini(_: Void, _: c_int) {
        kernel::fini();
    }

    /// Writes a fresh number to each of the `count` places in `store`.
    pub unsafe extern "C" fn import(
        _: Void,
        store: *mut Void,
        count: c_int,
        _: c_int,
        _: c_int,
    ) -> c_int {
        for place in 0..count as usize {
            let item = ptr::without_provenance_mut(kernel::fresh_number());
            // SAFETY: the library passes that many places.
            unsafe { store.add(place).write(item) };
        }
        count
    }

    /// Forgets numbers.
    pub extern "C" fn export(_: Void, _: *mut Void, _: c_int) {}
}

/// The library's heap.
pub struct C(());

impl C {
    /// Sets the library's hooks.
    pub fn new() -> Self {
        // SAFETY: each hook does what the header asks of it.
        unsafe {
            umalloc_set_fatal_hook(hooks::fatal);
            umalloc_set_print_hook(Some(hooks::print), null_mut());
            umalloc_set_cpu_hook(hooks::cpu);
            umalloc_set_wait_hook(hooks::wait);
            assert_eq!(umalloc_set_low_memory_hook(hooks::low_memory), 0);
            if !ON_FRAMES {
                assert_eq!(umalloc_set_source(hooks::acquire, hooks::release), 0);
                // It is measured here, since on frames `umalloc_memory_init` takes its place.
                assert_eq!(measure(Row::SetUp, || umalloc_frames_init(4096, 0)), 0);
            }
        }
        Self(())
    }
}

/// A live zone.
pub struct Zone(uma_zone_t);

/// `flags` as C has them.
fn m_flags(flags: AllocFlags) -> c_int {
    let pairs = [
        (AllocFlags::ZERO, M_ZERO),
        (AllocFlags::WAIT, M_WAITOK),
        (AllocFlags::NO_GROW, M_NOVM),
        (AllocFlags::USE_RESERVE, M_USE_RESERVE),
    ];
    let set = pairs.iter().filter(|pair| flags.contains(pair.0));
    set.map(|pair| pair.1).sum()
}

/// `level` as C has it.
fn request(level: Reclaim) -> c_int {
    match level {
        Reclaim::Trim => UMA_RECLAIM_TRIM,
        Reclaim::Drain => UMA_RECLAIM_DRAIN,
        _ => UMA_RECLAIM_DRAIN_CPU,
    }
}

impl Subject for C {
    type Zone = Zone;

    fn has(&self, row: Row) -> bool {
        !matches!(row, Row::Free | Row::Context)
    }

    unsafe fn add(&self, start: *mut u8, len: usize, ends: bool) -> bool {
        let add = if ends {
            umalloc_extend_region
        } else {
            umalloc_add_region
        };
        // SAFETY: the caller gives up the memory.
        measure(Row::Region, || unsafe { add(start, len) }) == 0
    }

    unsafe fn add_frames(&self, map: &[Range<u64>; 2], starts: bool) -> bool {
        let map = map.clone().map(|range| Words([range.start, range.end]));
        let (map, none) = (map.as_ptr(), ptr::null());
        // SAFETY: the caller gives up the memory, which is mapped at its address. An offset of 1 is refused.
        unsafe {
            if starts {
                measure(Row::BadArgument, || umalloc_memory_init(1, map, 2, none, 0));
                return measure(Row::SetUp, || umalloc_memory_init(0, map, 2, none, 0)) == 0;
            }
            let add = || umalloc_frames_add(map, 2, none, 0, null_mut(), 0);
            measure(Row::Region, add) == 0
        }
    }

    fn alloc_frames(&self, frames: Frames) -> Option<u64> {
        let (mut address, run) = (0, Words([frames.count(), 0, 0, 0]));
        let call = || match frames {
            Frames::Single => umalloc_frame_alloc(&mut address),
            Frames::Zeroed => umalloc_frame_alloc_zeroed(&mut address),
            // SAFETY: there is a place for one address.
            Frames::Many => unsafe { umalloc_frames_alloc_many(&mut address, 1) },
            Frames::Run(_) => umalloc_frames_alloc_run(run, &mut address),
            Frames::Lasting(_) => umalloc_frames_alloc_lasting(run, &mut address),
        };
        (gauge::request(Row::FrameAlloc, call, |&status| status == 0) == 0).then_some(address)
    }

    unsafe fn free_frames(&self, address: u64, count: u64) {
        // SAFETY: the caller gives up the frames, and the second free is refused.
        let free = || unsafe { umalloc_frames_free(address, count) };
        assert_eq!(measure(Row::FrameFree, free), 0);
        assert_eq!(measure(Row::BadArgument, free), -1);
    }

    fn frames_left(&self) -> u64 {
        let Words([_total, _used, free]) = umalloc_frames_get_totals();
        free
    }

    fn alloc(&self, layout: Layout, flags: AllocFlags) -> Option<Item> {
        let (size, align) = (layout.size(), layout.align());
        match m_flags(flags - AllocFlags::NO_GROW) {
            flags if align > 16 => pointer(Row::Alloc, || kmalloc_aligned(size, align, flags)),
            M_ZERO => pointer(Row::Alloc, || kcalloc(1, size, M_NOWAIT)),
            flags => pointer(Row::Alloc, || kmalloc(size, flags)),
        }
    }

    unsafe fn realloc(&self, block: Item, _: Layout, size: usize) -> Option<Item> {
        let flags = [M_NOWAIT, M_ZERO][size % 2];
        // SAFETY: the caller passes a live block.
        pointer(Row::Realloc, || unsafe {
            krealloc(block.as_ptr(), size, flags)
        })
    }

    unsafe fn free(&self, block: Item, _: Option<Layout>) {
        // SAFETY: the caller passes a live block.
        measure(Row::SizelessFree, || unsafe { kfree(block.as_ptr()) });
    }

    fn create(&self, plan: Plan, other: Option<&Zone>) -> Option<Zone> {
        let (size, mask) = (plan.layout.size(), plan.layout.align() as c_int - 1);
        let flags = match plan.flags {
            ZoneFlags::NO_BUCKETS => UMA_ZONE_NOBUCKET,
            ZoneFlags::UNMANAGED => UMA_ZONE_UNMANAGED,
            _ => 0,
        };
        // The library keeps each new name, which takes memory.
        let name = [b'a' + (size % 26) as u8, b'a' + (size % 7) as u8, 0];
        let name = name.as_ptr().cast();
        let (init, fini): (uma_init, uma_fini) = (Some(hooks::init), Some(hooks::fini));
        let (import, export): (uma_import, uma_release) =
            (Some(hooks::import), Some(hooks::export));
        // SAFETY: the name is a C string, the hooks touch no item, and `other` is live.
        let zone = unsafe {
            let deferred = pointer(Row::Create, || {
                uma_zcreate(name, size, None, None, init, fini, mask, UMA_ZONE_SMR)
            });
            if let Some(zone) = deferred {
                self.destroy(Zone(zone.as_ptr().cast()));
            }
            match (plan.family, other) {
                (Family::Secondary, Some(primary)) => pointer(Row::Create, || {
                    uma_zsecond_create(name, None, None, init, fini, primary.0)
                }),
                (Family::Cache, _) => pointer(Row::Create, || {
                    let (arg, flags) = (null_mut(), flags as c_int);
                    uma_zcache_create(name, 8, None, None, init, fini, import, export, arg, flags)
                }),
                _ => pointer(Row::Create, || {
                    uma_zcreate(name, size, None, None, init, fini, mask, flags)
                }),
            }
        };
        let zone: uma_zone_t = zone?.as_ptr().cast();
        // SAFETY: the zone is new, the hooks do what the header asks, and the warning is a constant.
        measure(Row::Create, || unsafe {
            uma_zone_set_warning(zone, c"full".as_ptr());
            if matches!(plan.family, Family::OwnSource) {
                uma_zone_set_allocf(zone, Some(hooks::allocf));
                uma_zone_set_freef(zone, Some(hooks::freef));
            }
        });
        Some(Zone(zone))
    }

    fn destroy(&self, zone: Zone) {
        // SAFETY: the zone is live, and this was its one handle.
        measure(Row::Destroy, || unsafe { uma_zdestroy(zone.0) });
    }

    fn zone_alloc(&self, zone: &Zone, flags: AllocFlags) -> Option<Item> {
        // A cache zone's items are no memory to zero.
        let flags = m_flags(flags - AllocFlags::ZERO);
        // SAFETY: the zone is live.
        pointer(Row::ZoneAlloc, || unsafe { uma_zalloc(zone.0, flags) })
    }

    unsafe fn zone_free(&self, zone: &Zone, item: Item) {
        // SAFETY: the caller passes a live item of this live zone.
        measure(Row::ZoneFree, || unsafe {
            uma_zfree(zone.0, item.as_ptr())
        });
    }

    fn control(&self, zone: &Zone, control: Control) {
        // SAFETY: the zone is live.
        measure(control.row(), || unsafe {
            match control {
                Control::Limit(items) => _ = uma_zone_set_max(zone.0, items as c_int),
                Control::MaxCached(items) => uma_zone_set_maxcache(zone.0, items as c_int),
                Control::Reserve(items) => uma_zone_reserve(zone.0, items as c_int),
                Control::Prealloc(items) => uma_prealloc(zone.0, items as c_int),
                Control::Reclaim(level) => uma_zone_reclaim(zone.0, request(level)),
            }
        });
    }

    fn reclaim(&self, level: Option<Reclaim>) {
        match level.map(request) {
            Some(request) => measure(Row::Reclaim, || uma_reclaim(request)),
            None => measure(Row::Reclaim, || umalloc_flush_this_cpu()),
        }
    }

    fn report(&self) {
        measure(Row::Report, || umalloc_get_totals());
        // SAFETY: the callback takes any argument.
        measure(Row::Report, || unsafe {
            umalloc_print_stats(Some(hooks::print), null_mut());
            umalloc_diagnose(5000, 16, Some(hooks::print), null_mut());
        });
        let status = measure(Row::Report, || umalloc_check());
        assert_eq!(status, 0, "the heap is inconsistent");
        measure(Row::Report, || umalloc_memory_get_stats());
        let status = measure(Row::Report, || umalloc_frames_check());
        assert_eq!(status, 0, "the frames are inconsistent");
    }

    fn others(&self, zone: Option<&Zone>, layout: Layout, random: &mut Rng) {
        let (row, zone) = (Row::BadArgument, zone.map_or(null_mut(), |zone| zone.0));
        // SAFETY: the zone is live or null, and each bad argument is one that the library refuses.
        unsafe {
            match random.u8(..6) {
                0 => _ = measure(Row::Report, || uma_zone_get_cur(zone)),
                1 => _ = measure(row, || kmalloc(layout.size(), -1)),
                2 => _ = measure(row, || uma_zalloc(zone, -1)),
                3 => _ = measure(row, || umalloc_add_region(null_mut(), 1)),
                4 => measure(row, || uma_zone_reserve(zone, -1)),
                _ => {
                    let name = c"bad".as_ptr();
                    measure(row, || uma_zcreate(name, 0, None, None, None, None, 7, 0));
                }
            }
        }
    }
}
