//! A live item remembers who allocated it.

use std::alloc::GlobalAlloc;
use std::mem::{ManuallyDrop, MaybeUninit};

use umalloc::domain::{DomainZone, Domains, Placement};
use umalloc::platform::{Platform, Portable};
use umalloc::{
    AllocFlags, ArcZone, HeapOn, HookError, PerCpuZone, Pool, Pooled, SmrZone, TypedZone, Zone,
    ZoneBox, ZoneConfig, uma_zalloc, uma_zalloc_arg,
};

use crate::support::fatal::{heap, layout};
use crate::support::sim::{HintedSim, STACK};

const NONE: AllocFlags = AllocFlags::empty();
const CONFIG: ZoneConfig = ZoneConfig::new("widget", 64);

/// Leaks what each request returns, and asserts that `heap` blames its line for one new item.
macro_rules! blames {
    ($heap:expr; $($request:expr;)*) => {$({
        let before = $heap.moment();
        let _leaked = ManuallyDrop::new($request.unwrap());
        let [item] = Vec::from_iter($heap.live_items(before..))[..] else {
            panic!("`{}` did not leave one item", stringify!($request))
        };
        let at = item.caller.location().unwrap();
        assert_eq!(at.file(), file!(), "{}", stringify!($request));
        let line = include_str!("callers.rs").lines().nth(at.line() as usize - 1).unwrap();
        assert_eq!(line.trim(), concat!(stringify!($request), ";"));
    })*};
}

/// An object for a pool.
struct Buffer;

impl Pooled for Buffer {
    fn create() -> Result<impl umalloc::init::Init<Self>, HookError> {
        Ok(Self)
    }
}

#[test]
fn every_way_to_ask_a_zone_blames_its_caller() {
    let heap = heap(4 << 20);
    let raw = Zone::new(heap, CONFIG);
    let page = Zone::new(heap, CONFIG.align(4096));
    let typed = TypedZone::<u64, _>::create(heap, CONFIG).unwrap();
    let counted = ArcZone::<u64, _>::create(heap, CONFIG).unwrap();
    let deferred = SmrZone::<u64, _>::create(heap, CONFIG).unwrap();
    let pool = Pool::<Buffer, _>::create(heap, CONFIG).unwrap();
    let per_cpu = PerCpuZone::<u64, _>::create(heap, "per-CPU", 2).unwrap();
    let (boxed, mut places) = (typed.alloc(1).unwrap(), [MaybeUninit::uninit()]);
    let null = std::ptr::null_mut();
    blames! { heap;
        heap.try_alloc(layout(8), NONE);
        uma_zalloc(&raw, NONE);
        uma_zalloc(&raw, AllocFlags::ZERO);
        uma_zalloc(&page, NONE);
        unsafe { uma_zalloc_arg(&raw, null, NONE) };
        raw.try_alloc(layout(8), NONE);
        raw.alloc_bulk(&mut places, NONE);
        typed.alloc(1);
        typed.pin(1);
        typed.alloc_in_place(1, NONE);
        ZoneBox::try_clone(&boxed);
        counted.alloc(1);
        counted.pin(1);
        counted.alloc_in_place(1, NONE);
        deferred.alloc(1);
        deferred.alloc_in_place(1, NONE);
        pool.get();
        per_cpu.alloc(|_| 1);
    }
}

#[test]
fn a_request_to_a_set_of_domains_blames_its_caller() {
    let set = Domains::<Portable, 1>::new();
    set.add_memory(0, vec![0; 1 << 20].leak()).unwrap();
    let zone = DomainZone::<u64, _, 1>::new(&set, "widget");
    blames! { set.domain(0);
        set.try_alloc(layout(8), Placement::Local, NONE);
        zone.alloc(1);
        zone.alloc_in_place(1, Placement::Only(0), NONE);
    }
}

#[test]
fn leaks_are_grouped_by_zone_and_caller() {
    let heap = HeapOn::<HintedSim>::new();
    heap.add_memory(vec![0; 1 << 20].leak()).unwrap();
    let leak = |stack, size| {
        STACK.set(stack);
        unsafe { heap.alloc(layout(size)) }
    };
    leak(&[0x10, 0x30], 100);
    leak(&[0x10, 0x20], 1);
    leak(&[], 7);
    leak(&[0x10, 0x30], 200);
    let resized = leak(&[0x99], 5);
    STACK.set(&[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13]);
    unsafe { heap.realloc(resized, layout(5), 50) };
    STACK.set(&[0xabc]);
    let zone = Zone::new(&heap, CONFIG);
    let line = line!() + 1;
    let _items = [(); 3].map(|()| uma_zalloc(&zone, NONE));

    assert_eq!(
        heap.live_items(..).caller_table().to_string(),
        format!(
            "ZONE                 LIVE      BYTES  CALLER\n\
             heap                    1          7  unknown\n\
             heap                    1         50  0x1 0x2 0x3 0x4 0x5 0x6 0x7 0x8 0x9 0xa 0xb 0xc\n\
             heap                    1          1  0x10 0x20\n\
             heap                    2        300  0x10 0x30\n\
             widget                  3        192  {}:{line}:35 0xabc\n",
            file!()
        )
    );
    let worst = heap
        .live_items(..)
        .by_caller()
        .max_by_key(|sum| sum.bytes)
        .unwrap();
    assert_eq!((worst.items, worst.caller.location()), (2, None));
    assert_eq!(worst.caller.return_addresses(), [0x10, 0x30]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_kernel_platform_asks_its_cpu() {
    use umalloc::platform::{Cpu, Kernel};

    struct ThisCpu;

    impl Cpu for ThisCpu {
        fn id() -> Option<usize> {
            None
        }

        fn return_addresses(addresses: &mut [usize]) {
            addresses[0] = 7;
        }
    }

    let mut addresses = [0; 2];
    Kernel::<ThisCpu>::return_addresses(&mut addresses);
    assert_eq!(addresses, [7, 0]);
}
