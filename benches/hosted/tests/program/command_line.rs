//! The subcommands, as a user runs them. No test here depends on how fast anything is.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::{program, stdout};

/// The shortest races.
const QUICK: &str = "--rounds 3 --slice 1";

/// The output of a command line that must succeed.
pub fn text(line: &str) -> String {
    stdout(program(line.split(' ')))
}

/// The same, as JSON.
pub fn json(line: &str) -> Value {
    serde_json::from_str(&text(&format!("{line} --json"))).unwrap()
}

/// The member `key` of each element of `array`.
pub fn each<'a>(array: &'a Value, key: &str) -> Vec<&'a Value> {
    let elements = array.as_array().unwrap();
    elements.iter().map(|element| &element[key]).collect()
}

#[test]
fn help_names_the_subcommands() {
    let help = text("--help");
    for word in ["sockloop", "replay", "stress", "compare", "space", "--json"] {
        assert!(help.contains(word), "{help}");
    }
}

#[test]
fn bad_options_are_named_and_fail() {
    for (line, words) in [
        ("--fast", "unexpected argument '--fast'"),
        ("sockloop --rounds 2", "invalid value '2' for '--rounds"),
        ("stress --threads 0", "invalid value '0' for '--threads"),
        ("stress --seed x", "invalid value 'x' for '--seed"),
        ("compare -w nothing", "possible values: pair, sock1"),
        ("compare -a hinted", "only plays traces"),
        ("ministat no-such-file other", "cannot read no-such-file"),
        ("sockloop --samples Cargo.toml/x", "cannot make the folder"),
        ("replay no-such-file", "cannot read no-such-file"),
        ("replay -w boot", "possible values: boot.heap"),
        ("replay --room 0.5", "from 1 to a million"),
        ("replay --room nan", "from 1 to a million"),
        ("crowded --rounds 0", "invalid value '0' for '--rounds"),
        ("space -a hosted", "possible values: heap, hinted"),
        #[cfg(not(feature = "c-peers"))]
        ("compare -a mimalloc", "--features c-peers"),
    ] {
        let output = program(line.split(' '));
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success(), "{line}");
        assert!(complaint.contains(words), "{line}: {complaint}");
    }
}

#[test]
fn sockloop_races_each_depth_on_each_number_of_threads() {
    let report = json(&format!("sockloop --threads 1,2 {QUICK}"));
    let races = &report["results"]["races"];
    assert_eq!(each(races, "name").len(), 8);
    assert_eq!(races[5]["name"], "depth 10, 2 threads");
    let times = &races[5]["times"];
    assert_eq!(each(times, "name")[..2], ["heap", "pinned"]);
    for rounds in each(times, "nanoseconds") {
        assert!(rounds[2].as_f64().unwrap() > 0.);
    }
}

#[test]
fn zones_stop_at_their_limit_and_print_their_statistics() {
    let report = json(&format!("zones {QUICK}"));
    let table = report["results"]["table"].as_str().unwrap();
    let is_socket = |line: &str| {
        line.starts_with("socket") && line.contains(" 360 ") && line.contains(" 5000 ")
    };
    assert!(table.lines().any(is_socket), "{table}");
}

#[test]
fn compare_runs_every_workload() {
    let report = json(&format!("compare -s -a hosted,heap,rlsf {QUICK}"));
    assert_eq!(each(&report["results"]["races"], "name").len(), 12);
    assert_eq!(report["verdicts"], serde_json::json!([]));
}

#[test]
fn a_target_that_a_run_left_out_is_not_met() {
    let line = format!("compare -s -w pair -a hosted {QUICK} --check --json");
    let checked = program(line.split(' '));
    assert!(!checked.status.success());
    let report: Value = serde_json::from_slice(&checked.stdout).unwrap();
    let verdict = &report["verdicts"][0];
    assert!(verdict["measured"].is_null() && verdict["met"] == false);
}

#[test]
fn compare_observes_memory_and_latency() {
    let report = json(&format!("compare -w churn32k -a talc {QUICK}"));
    let seen = &report["results"]["observations"][0];
    let [median, tail, worst] = ["median_ns", "tail_ns", "worst_ns"].map(|key| seen[key].as_u64());
    assert!(median.is_some() && median <= tail && tail <= worst);
    // 4,096 blocks of 4 KiB on average are live.
    let resident = seen["peak_kib"].as_u64().is_some_and(|kib| kib > 14 << 10);
    assert_eq!(resident, Path::new("/proc/self/status").exists(), "{seen}");
}

#[test]
fn two_variants_are_compared_as_ministat_does_from_their_sample_files() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("samples");
    let args = QUICK
        .split(' ')
        .chain(["--samples", folder.to_str().unwrap()]);
    let live = stdout(program(["post-increment"].into_iter().chain(args)));

    let files = ["reload", "post-increment"].map(|form| folder.join(format!("sock10.{form}.txt")));
    assert_eq!(fs::read_to_string(&files[0]).unwrap().lines().count(), 3);
    let [before, after] = files.each_ref().map(|file| file.to_str().unwrap());
    let saved = stdout(program(["ministat", before, after]));
    let (_, plot_and_verdict) = saved.split_once("+---").unwrap();
    assert!(plot_and_verdict.contains("% confidence"), "{saved}");
    assert!(live.contains(plot_and_verdict.trim_end()), "{live}{saved}");
}
