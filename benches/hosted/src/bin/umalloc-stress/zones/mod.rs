//! `zones`: the socket loop on zones beside the heap, a zone's limit, and the table of statistics.

pub mod sockets;

use std::iter;
use std::sync::atomic::Ordering;

use anyhow::{Result, ensure};
use serde_json::json;
use umalloc::hosted::HostedHeap;
use umalloc::{AllocFlags, NoHooks, Reclaim, Zone, ZoneConfig, uma_zalloc, uma_zfree};
use umalloc_measure::tables;
use umalloc_measure::workload::{SOCKET_SIZES, team};

use self::sockets::{CONSTRUCTED, Lifecycle, Trio, ZoneSockets};
use crate::contender::Contender;
use crate::output::{Report, Section, range};
use crate::timing::Timing;

/// The most sockets that may exist.
const LIMIT: usize = 5000;

/// The heap of every zone here.
const HEAP: HostedHeap = HostedHeap::new();

/// A zone for the socket's object number `object`, without hooks or a limit.
const fn plain(name: &'static str, object: usize) -> Zone<HostedHeap> {
    Zone::new(
        HEAP,
        ZoneConfig::new(name, SOCKET_SIZES[object] as usize).align(8),
    )
}

/// The same with hooks and a limit.
const fn hooked(name: &'static str, object: usize) -> Zone<HostedHeap, Lifecycle> {
    let config = ZoneConfig::new(name, SOCKET_SIZES[object] as usize);
    Zone::with_hooks(HEAP, config.align(8).limit(LIMIT), Lifecycle)
}

/// The zones that are compared with the heap.
static PLAIN: Trio<NoHooks> = [
    plain("plain socket", 0),
    plain("plain inpcb", 1),
    plain("plain tcpcb", 2),
];

/// The zones as a kernel would have them.
static HOOKED: Trio<Lifecycle> = [hooked("socket", 0), hooked("inpcb", 1), hooked("tcpcb", 2)];

/// Runs the races, fills a zone to its limit, and checks that every hook was matched.
pub fn run(timing: &Timing) -> Result<Report> {
    let shapes = [(1, 1), (1, 10), (1, 100), (1, 1000), (2, 100)];
    let track = timing.track(shapes.len())?;
    let mut races = Vec::new();
    for (threads, depth) in shapes {
        let teams = [
            (
                "hosted",
                (Contender::Hosted.entry()?.sockets)(threads, depth),
            ),
            ("zones", team(threads, |_| ZoneSockets::new(&PLAIN, depth))),
            (
                "hooks and limit",
                team(threads, |_| ZoneSockets::new(&HOOKED, depth)),
            ),
        ];
        let prefix = if threads == 2 { "2x-" } else { "" };
        let teams = teams.map(|(name, team)| (name.to_owned(), team));
        races.push(track.race(format!("{prefix}sock{depth}"), teams.into())?);
    }

    let allocate = || uma_zalloc(&HOOKED[0], AllocFlags::empty()).ok();
    let open: Vec<_> = iter::from_fn(allocate).take(2 * LIMIT).collect();
    let count = open.len();
    ensure!(
        count == LIMIT,
        "a zone with a limit of {LIMIT} gave {count} items"
    );
    let table = HEAP.zone_table().to_string();
    for item in open {
        // SAFETY: the item is this zone's, and is not used again.
        unsafe { uma_zfree(&HOOKED[0], item) };
    }

    HEAP.reclaim(Reclaim::DrainCpu);
    let left = CONSTRUCTED.load(Ordering::Relaxed);
    ensure!(
        left == 0,
        "{left} items had `init` and no `fini` after a full reclaim"
    );

    let [plain, hooked] = ["zones", "hooks and limit"].map(|kind| {
        let ratios = tables::ratios(&races, kind, "hosted");
        range(ratios.iter().map(|ratio| ratio.1))
    });
    let summary = format!(
        "On the socket loop, zones take {plain} times the heap's time, and {hooked} with all four hooks and a limit."
    );
    let mut sections = tables::sections("zones", "workload", "a pair", &races);
    sections.extend([
        Section::words(summary).at("zones-summary"),
        Section::text("Statistics, with the socket zone at its limit", &table),
    ]);
    Ok(Report::new(
        json!({ "races": races, "table": table }),
        sections,
    ))
}
