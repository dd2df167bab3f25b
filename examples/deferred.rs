//! A routing table that is read without locks while it changes.
//!
//! Run with `cargo run --example deferred`.

use std::sync::LazyLock;
use std::thread;

use umalloc::{AllocError, ArcZone, Heap, SmrCell, SmrZone, StaticMemory, ZoneArc};

/// The memory of this small kernel.
static MEMORY: StaticMemory<{ 8 << 20 }> = StaticMemory::new();
/// Its heap.
static HEAP: Heap = Heap::with_memory(&MEMORY);

/// A network interface, which lives while any route leads to it.
struct Interface {
    /// What `ifconfig` calls it.
    name: &'static str,
}

/// Where packets for a network go.
struct Route {
    /// The way out.
    interface: ZoneArc<'static, Interface, &'static Heap>,
    /// How often the route has changed.
    changes: u32,
}

/// The interfaces.
static INTERFACES: ArcZone<Interface, &Heap> = ArcZone::new(&HEAP, "interface");
/// The routes.
static ROUTES: SmrZone<Route, &Heap> = SmrZone::new(&HEAP, "route");
/// The route for each network.
static TABLE: LazyLock<[SmrCell<Route, &Heap>; 16]> =
    LazyLock::new(|| std::array::from_fn(|_| SmrCell::new(&ROUTES)));

/// The interface for `network`. It takes no lock, so a handler could call it.
fn look_up(network: usize) -> Option<&'static str> {
    let guard = ROUTES.enter();
    Some(TABLE[network].load(&guard)?.interface.name)
}

/// Points `network` at `interface`: reads, copies and updates, again if another writer came first.
fn change(
    network: usize,
    interface: &ZoneArc<'static, Interface, &'static Heap>,
) -> Result<(), AllocError> {
    let interface = interface.clone();
    let mut new = ROUTES.alloc(Route {
        interface,
        changes: 0,
    })?;
    let guard = ROUTES.enter();
    loop {
        let old = TABLE[network].load(&guard);
        new.changes = old.map_or(1, |old| old.changes + 1);
        match TABLE[network].replace_if(old, new) {
            Err(Some(back)) => new = back,
            _ => return Ok(()),
        }
    }
}

fn main() -> Result<(), AllocError> {
    let wired = INTERFACES.alloc(Interface { name: "em0" })?;
    let radio = INTERFACES.alloc(Interface { name: "wlan0" })?;
    (0..TABLE.len()).try_for_each(|network| change(network, &wired))?;

    thread::scope(|scope| {
        let writers = [&wired, &radio].map(|interface| {
            scope.spawn(move || (0..16_000).try_for_each(|step| change(step % 16, interface)))
        });
        assert!((0..200_000).all(|packet| look_up(packet % 16).is_some()));
        (writers.into_iter()).try_for_each(|writer| writer.join().unwrap())
    })?;

    // This reader stalls, and keeps its route and that route's interface alive.
    change(0, &radio)?;
    let (stalled, unplugged) = (ROUTES.enter(), ZoneArc::downgrade(&radio));
    let route = TABLE[0].load(&stalled).unwrap();
    (0..TABLE.len()).try_for_each(|network| change(network, &wired))?;
    drop(radio);
    let (name, changes) = (route.interface.name, route.changes);
    println!("a reader still sees {name}, after {changes} changes");
    println!("it holds back {} routes", ROUTES.collect());
    assert_eq!(changes, 2002);

    drop(stalled);
    println!("once it has left, {} wait", ROUTES.collect());
    assert!(unplugged.upgrade().is_none());
    println!("{}", HEAP.zone_table());
    Ok(())
}
