//! A read-mostly table on two threads: each operation is a lookup in a section of its own, and one
//! in a thousand replaces an entry instead.

use std::hint::black_box;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use crossbeam_epoch::{Atomic, Owned};
use umalloc::{SmrCell, SmrZone};

use crate::{HEAP, SLICE, compare};

/// Entries in the table.
const ENTRIES: usize = 1024;
/// Operations for each replacement.
const READS: usize = 1000;

/// An entry.
type Route = [usize; 4];

/// A slice of operations on the `keys` of a thread.
fn mix(
    keys: &[Vec<u16>],
    read: impl Fn(usize) -> usize + Sync,
    write: impl Fn(usize, Route) + Sync,
) -> impl Fn(usize) + Sync {
    move |thread| {
        for keys in keys[thread].chunks(READS) {
            let mut keys = keys.iter().map(|&key| usize::from(key));
            let written = keys.next().unwrap();
            write(written, [written; 4]);
            assert!(keys.all(|key| black_box(read(key)) == key));
        }
    }
}

/// Prints the rows.
pub fn run() {
    let mut rng = fastrand::Rng::with_seed(1);
    let keys: [Vec<_>; 2] =
        [(); 2].map(|()| (0..SLICE).map(|_| rng.u16(..ENTRIES as u16)).collect());
    let routes = || (0..ENTRIES).map(|key| [key; 4]);

    let zone = SmrZone::<Route, _>::new(HEAP, "route");
    let cells: Vec<_> = routes()
        .map(|route| SmrCell::from(zone.alloc(route).unwrap()))
        .collect();
    let ours = mix(
        &keys,
        |key| cells[key].load(&zone.enter()).unwrap()[0],
        |key, route| cells[key].replace(zone.alloc(route).unwrap()),
    );

    let atomics: Vec<_> = routes().map(Atomic::new).collect();
    let epochs = mix(
        &keys,
        // SAFETY: an entry is never null, and is destroyed only after every pin that saw it.
        |key| unsafe { atomics[key].load(Acquire, &crossbeam_epoch::pin()).deref()[0] },
        |key, route| {
            let guard = crossbeam_epoch::pin();
            // SAFETY: the swap unlinks the entry, and gives it to this thread alone.
            unsafe { guard.defer_destroy(atomics[key].swap(Owned::new(route), AcqRel, &guard)) }
        },
    );

    let table = spin::RwLock::new(routes().map(Box::new).collect::<Vec<_>>());
    let locked = mix(
        &keys,
        |key| table.read()[key][0],
        |key, route| {
            let route = Box::new(route);
            let old = std::mem::replace(&mut table.write()[key], route);
            drop(old);
        },
    );

    let peers = [
        ("`crossbeam-epoch`", &epochs as _),
        ("`spin::RwLock`", &locked as _),
    ];
    compare("lookup", 2, &[("`SmrCell`", &ours), peers[0], peers[1]]);
}
