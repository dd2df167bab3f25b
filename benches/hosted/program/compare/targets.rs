//! umalloc's speed targets, and how a comparison stands against each.

use clap::ValueEnum;
use umalloc_measure::workload::Workload::{self, *};

use super::{Compare, DOUBLED};
use crate::contender::Contender;
use crate::count::hits;
use crate::output::{Verdict, at_worst};

/// One of our heaps, some workloads, and the least that talc's time over ours may be on each.
#[rustfmt::skip]
const AGAINST_TALC: [(&str, &[Workload], f64); 7] = [
    ("pinned", &[Grow], 1.),
    ("hosted", &[Grow], 1.),
    ("hosted", &[Pair, Sock1, Sock10, Sock100, Sock1000], 4.),
    ("hosted", &[TwoSock100, TwoChurn1k], 20.),
    ("heap", &[Pair, Sock1, Sock10, Sock100], 1.4),
    ("heap", &[Sock1000], 1.2),
    ("heap", &[TwoSock100, TwoChurn1k], 2.),
];

/// A verdict for each target. Those that the run's filters left out are not measured.
pub fn verdicts(report: &Compare) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    let peers = Contender::C_PEERS.map(|peer| peer.to_string());
    for (ours, peers, floor) in [("pinned", &peers[..2], 0.85), ("hosted", &peers[..], 0.8)] {
        for peer in peers {
            let mean = report.mean_ratio(peer, ours);
            let count = mean.map_or(11, |mean| mean.1);
            let what = format!("{peer} over {ours}, geometric mean of {count}");
            verdicts.push(Verdict::at_least(what, mean.map(|mean| mean.0), 1.1));
        }
        let ratios = peers.iter().flat_map(|peer| {
            let ratios = report.standard_ratios(peer, ours).into_iter();
            ratios.map(move |(workload, ratio)| (format!("{peer} on {workload}"), ratio))
        });
        let what = format!("the fastest C peer over {ours}");
        verdicts.push(Verdict::least(&what, ratios, floor));
    }

    for ours in ["pinned", "hosted"] {
        for (workload, bound) in [(Server, 0.9), (FalseSharing, 0.7)] {
            let ratio = |peer| Some((peer, report.race(workload)?.ratio(peer, ours)?));
            let ratios = peers.iter().map(String::as_str).filter_map(ratio);
            let what = format!("the fastest C peer over {ours}, {workload}");
            verdicts.push(Verdict::least(&what, ratios, bound));
        }
        for (forms, bound) in DOUBLED.into_iter().zip([1.8, 1.8, 1.6]) {
            let what = format!("{ours}'s work on two threads over one, {}", forms[0]);
            verdicts.push(Verdict::at_least(what, report.gain(ours, forms), bound));
        }
    }

    let peak = |workload: Workload, who: &str| {
        let mut all = report.observations.iter();
        let seen = all.find(|seen| seen.workload == workload && seen.allocator == who)?;
        Some(seen.peak_kib? as f64)
    };
    let ratio = |&workload| {
        Some((
            workload,
            peak(workload, "hosted")? / peak(workload, "mimalloc")?,
        ))
    };
    let ratios = Workload::value_variants().iter().filter_map(ratio);
    let worst = ratios.max_by(|a, b| a.1.total_cmp(&b.1));
    let what = at_worst("hosted's peak memory over mimalloc's", worst.as_ref());
    verdicts.push(Verdict::at_most(what, worst.map(|worst| worst.1), 1.25));

    for (ours, workloads, bound) in AGAINST_TALC {
        let names: Vec<_> = workloads.iter().map(Workload::to_string).collect();
        let what = match &names[..] {
            [first, _, .., last] => format!("talc over {ours}, {first} to {last}"),
            _ => format!("talc over {ours}, {}", names.join(" and ")),
        };
        let ratio = |&workload| Some((workload, report.race(workload)?.ratio("talc", ours)?));
        verdicts.push(Verdict::least(
            &what,
            workloads.iter().filter_map(ratio),
            bound,
        ));
    }

    verdicts.extend(hits::verdicts(report.hits.as_ref()));
    verdicts
}
