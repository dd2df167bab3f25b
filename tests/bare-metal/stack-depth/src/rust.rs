//! The Rust interface, as a subject.

use core::alloc::{GlobalAlloc, Layout};
use core::fmt::{self, Write};
use core::hint::black_box;
use core::mem::MaybeUninit;
use core::ops::Range;

use fastrand::Rng;
use umalloc::context::{Context, ContextConfig};
use umalloc::frames::Request;
use umalloc::platform::Platform;
use umalloc::source::Source;
use umalloc::{AllocFlags, HeapOn, HeapRef, Pool, PoolBox, Reclaim, TypedZone, Zone, ZoneBox};
use umalloc::{Memory, ZoneConfig, uma_zalloc, uma_zfree};

use crate::gauge::{Row, measure, note, pointer, request};
use crate::kernel::{Life, Object, Pages};
use crate::subject::{Control, Family, Frames, Item, Plan, Subject};

/// A heap, and the rows that it cannot reach.
pub struct Rust<P: Platform, S: Source + 'static> {
    /// The heap.
    heap: &'static HeapOn<P, S>,
    /// What it is part of, if it is on frames.
    memory: Option<&'static Memory<P>>,
    /// The rows.
    lacks: &'static [Row],
}

impl<P: Platform, S: Source> Rust<P, S> {
    /// Gives `heap` a low-memory hook.
    pub fn new(heap: &'static HeapOn<P, S>, lacks: &'static [Row]) -> Self {
        (heap.on_low_memory(|_| note(Row::LowMemory))).expect("room for a hook");
        let memory = None;
        Self {
            heap,
            memory,
            lacks,
        }
    }

    /// What the heap is part of.
    fn memory(&self) -> &'static Memory<P> {
        self.memory.expect("a heap on frames")
    }

    /// Fills a child context with chunks of `layout` and larger, and ends both.
    fn use_contexts(&self, layout: Layout) -> Option<()> {
        /// Measures a call that may be refused.
        fn call<T, E>(call: impl FnOnce() -> Result<T, E>) -> Option<T> {
            request(Row::Context, || call().ok(), Option::is_some)
        }

        let config = ContextConfig::new("stack").blocks(512, 16 << 10);
        let mut parent = call(|| Context::new(self.heap, config))?;
        if let Some(child) = call(|| parent.child(config).map(|child| child.keep())) {
            let larger = Layout::from_size_align(3 * layout.size(), layout.align()).ok()?;
            let chunks = [(); 3].map(|()| call(|| child.alloc(layout)));
            // SAFETY: the chunks are the child's, and each is given up once.
            unsafe {
                if let [Some(first), Some(second), _] = chunks {
                    call(|| child.realloc(first, larger));
                    measure(Row::Context, || child.free(second));
                }
            }
        }
        measure(Row::Context, || parent.reset());
        measure(Row::Context, || drop(parent));
        Some(())
    }
}

impl<P: Platform> Rust<P, umalloc::frames::Frames<P>> {
    /// [`Rust::new`], for the heap of `memory`.
    pub fn on_frames(memory: &'static Memory<P>, lacks: &'static [Row]) -> Self {
        Self {
            memory: Some(memory),
            ..Self::new(memory, lacks)
        }
    }
}

/// A zone of any [`Family`].
pub enum AnyZone<H: HeapRef> {
    /// One of raw items.
    Raw(Zone<H, Life>),
    /// One of values.
    Typed(TypedZone<Object, H>),
    /// One of objects that stay built.
    Pool(Pool<Object, H>),
}

/// `$work` on the zone in `$any`, whatever its type.
macro_rules! with_zone {
    ($any:expr, |$zone:ident| $work:expr) => {
        match $any {
            AnyZone::Raw($zone) => $work,
            AnyZone::Typed($zone) => $work,
            AnyZone::Pool($zone) => $work,
        }
    };
}

/// Text that nobody reads.
struct Sink;

impl Write for Sink {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        black_box(text);
        Ok(())
    }
}

impl<P: Platform, S: Source> Subject for Rust<P, S> {
    type Zone = AnyZone<&'static HeapOn<P, S>>;

    fn has(&self, row: Row) -> bool {
        row != Row::BadArgument && !self.lacks.contains(&row)
    }

    unsafe fn add(&self, start: *mut u8, len: usize, ends: bool) -> bool {
        // SAFETY: the caller gives up the memory, which is part of one allocation.
        measure(Row::Region, || unsafe {
            match ends {
                true => self.heap.extend(start, len).is_ok(),
                false => self.heap.add_region(start, len).is_ok(),
            }
        })
    }

    unsafe fn add_frames(&self, map: &[Range<u64>; 2], starts: bool) -> bool {
        let memory = self.memory();
        // SAFETY: the caller gives up the memory, which is mapped at its address.
        unsafe {
            if starts {
                return measure(Row::SetUp, || memory.init(0, || map.clone(), &[]).is_ok());
            }
            let mut ranges = map.iter().filter(|range| !range.is_empty());
            ranges.all(|range| measure(Row::Region, || memory.add(range.clone()).is_ok()))
        }
    }

    fn alloc_frames(&self, frames: Frames) -> Option<u64> {
        /// Measures a request.
        fn call(call: impl FnOnce() -> Option<u64>) -> Option<u64> {
            request(Row::FrameAlloc, call, Option::is_some)
        }

        let (from, run) = (self.memory().frames(), Request::frames(frames.count()));
        match frames {
            Frames::Single => call(|| Some(from.alloc().ok()?.into_raw())),
            Frames::Zeroed => call(|| Some(from.alloc_zeroed().ok()?.into_raw())),
            Frames::Many => call(|| {
                let mut addresses = [0];
                from.alloc_many(&mut addresses).ok().map(|()| addresses[0])
            }),
            Frames::Run(_) => call(|| Some(from.alloc_run(run).ok()?.into_raw())),
            Frames::Lasting(_) => call(|| Some(from.alloc_run(run.lasting()).ok()?.into_raw())),
        }
    }

    unsafe fn free_frames(&self, address: u64, count: u64) {
        let frames = self.memory().frames();
        // SAFETY: the caller gives up the frames.
        let freed = measure(Row::FrameFree, || unsafe { frames.free(address, count) });
        freed.expect("frames in use");
    }

    fn frames_left(&self) -> u64 {
        self.memory().frames().totals().free
    }

    fn alloc(&self, layout: Layout, flags: AllocFlags) -> Option<Item> {
        // SAFETY: the workload asks for no empty block.
        unsafe {
            if flags == AllocFlags::ZERO {
                pointer(Row::Alloc, || self.heap.alloc_zeroed(layout))
            } else {
                pointer(Row::Alloc, || self.heap.alloc(layout))
            }
        }
    }

    unsafe fn realloc(&self, block: Item, layout: Layout, size: usize) -> Option<Item> {
        // SAFETY: the caller passes a live block with its layout, and a size above zero.
        pointer(Row::Realloc, || unsafe {
            self.heap.realloc(block.as_ptr(), layout, size)
        })
    }

    unsafe fn free(&self, block: Item, layout: Option<Layout>) {
        // SAFETY: the caller passes a live block, with its layout if any.
        unsafe {
            match layout {
                Some(layout) => measure(Row::Free, || self.heap.dealloc(block.as_ptr(), layout)),
                None => measure(Row::SizelessFree, || self.heap.free(block)),
            }
        }
    }

    fn create(&self, plan: Plan, other: Option<&Self::Zone>) -> Option<Self::Zone> {
        let (heap, layout) = (self.heap, plan.layout);
        let raw = ZoneConfig::new("raw", layout.size()).flags(plan.flags);
        let raw = raw.align(layout.align());
        let small = ZoneConfig::new("small", 1).align(1);
        // On frames, about half of the zones with a source of their own have the frames as that.
        let lent = match self.memory.filter(|_| layout.size() % 2 == 1) {
            Some(memory) => raw.source(memory.frames()),
            None => raw.source(&Pages),
        };
        let typed = ZoneConfig::of::<Object>("typed").flags(plan.flags);
        let (row, made) = (Row::Create, Result::is_ok);
        let zone = match (plan.family, other) {
            (Family::Typed, _) => return Some(AnyZone::Typed(TypedZone::with_config(heap, typed))),
            (Family::Pool, _) => return Some(AnyZone::Pool(Pool::with_config(heap, typed))),
            (Family::Lazy, _) => Ok(Zone::with_hooks(heap, raw, Life)),
            (Family::Cache, _) => request(row, || Zone::create_cache(heap, small, Life), made),
            (Family::OwnSource, _) => request(row, || Zone::create(heap, lent, Life), made),
            (Family::Secondary, Some(AnyZone::Raw(primary))) => {
                request(row, || primary.create_secondary(small, Life), made)
            }
            _ => request(row, || Zone::create(heap, raw, Life), made),
        };
        zone.ok().map(AnyZone::Raw)
    }

    fn destroy(&self, zone: Self::Zone) {
        let gone = with_zone!(zone, |zone| measure(Row::Destroy, || zone
            .destroy()
            .is_ok()));
        assert!(gone, "a zone has items in use");
    }

    fn zone_alloc(&self, zone: &Self::Zone, flags: AllocFlags) -> Option<Item> {
        let (row, null) = (Row::ZoneAlloc, core::ptr::null_mut());
        match zone {
            AnyZone::Raw(zone) => request(row, || uma_zalloc(zone, flags).ok(), Option::is_some),
            AnyZone::Typed(zone) => pointer(row, || {
                (zone.alloc_with_flags(Object([0; 3]), flags)).map_or(null, ZoneBox::into_raw)
            }),
            AnyZone::Pool(pool) => pointer(row, || {
                pool.get_with_flags(flags).map_or(null, PoolBox::into_raw)
            }),
        }
    }

    unsafe fn zone_free(&self, zone: &Self::Zone, item: Item) {
        let (row, object) = (Row::ZoneFree, item.as_ptr().cast());
        // SAFETY: the caller passes a live item of this zone, which `zone_alloc` made.
        unsafe {
            match zone {
                AnyZone::Raw(zone) => measure(row, || uma_zfree(zone, item)),
                AnyZone::Typed(zone) => measure(row, || drop(ZoneBox::from_raw(object, zone))),
                AnyZone::Pool(pool) => measure(row, || drop(PoolBox::from_raw(object, pool))),
            }
        }
    }

    fn control(&self, zone: &Self::Zone, control: Control) {
        let row = control.row();
        with_zone!(zone, |zone| match control {
            Control::Limit(items) => _ = measure(row, || zone.set_limit(Some(items))),
            Control::MaxCached(items) => _ = measure(row, || zone.set_max_cached(Some(items))),
            Control::Reserve(items) => _ = measure(row, || zone.reserve(items)),
            Control::Prealloc(items) => _ = measure(row, || zone.prealloc(items)),
            Control::Reclaim(level) => measure(row, || zone.reclaim(level)),
        });
    }

    fn reclaim(&self, level: Option<Reclaim>) {
        match level {
            Some(level) => measure(Row::Reclaim, || self.heap.reclaim(level)),
            None => measure(Row::Reclaim, || self.heap.flush_this_cpu()),
        }
    }

    fn report(&self) {
        measure(Row::Report, || _ = black_box(self.heap.totals()));
        let table = measure(Row::Report, || write!(Sink, "{}", self.heap.zone_table()));
        let why = || write!(Sink, "{}", self.heap.diagnose(Layout::new::<[u8; 5000]>()));
        measure(Row::Report, why).expect("the sink takes anything");
        let picture = || write!(Sink, "{}", self.heap.picture().with_size(16, 1));
        measure(Row::Report, picture).expect("the sink takes anything");
        let sound = measure(Row::Report, || self.heap.check().is_ok());
        assert!(table.is_ok() && sound, "the heap is inconsistent");
        if let Some(memory) = self.memory {
            let stats = measure(Row::Report, || write!(Sink, "{}", memory.stats()));
            let sound = measure(Row::Report, || memory.frames().check().is_ok());
            assert!(stats.is_ok() && sound, "the frames are inconsistent");
        }
    }

    fn others(&self, zone: Option<&Self::Zone>, layout: Layout, random: &mut Rng) {
        match (random.u8(..8), zone) {
            (0, _) => measure(Row::Reclaim, || self.heap.tick()),
            // SAFETY: no other CPU runs.
            (1, _) => measure(Row::Reclaim, || unsafe { self.heap.flush_offline_cpu(1) }),
            (2, _) => _ = measure(Row::Region, || self.heap.add_chunk(layout.size())),
            (3, Some(zone)) => {
                with_zone!(zone, |zone| measure(Row::Report, || _ =
                    black_box(zone.stats())));
            }
            (4 | 5, Some(AnyZone::Raw(zone))) => {
                let mut places = [MaybeUninit::uninit(); 100];
                let (places, flags) = (&mut places[random.usize(..100)..], AllocFlags::empty());
                let row = Row::ZoneAlloc;
                if let Ok(items) = request(row, || zone.alloc_bulk(places, flags), Result::is_ok) {
                    // SAFETY: they are this zone's, and are not used again.
                    measure(Row::ZoneFree, || unsafe { zone.free_bulk(items) });
                }
            }
            _ => _ = self.use_contexts(layout),
        }
    }
}
