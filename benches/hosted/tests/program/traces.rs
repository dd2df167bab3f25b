//! `replay`, `crowded` and `passing`, as a user runs them.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::command_line::{each, json, text};
use crate::{program, stdout};

/// Every allocator that takes a region.
const RIVALS: &str = "heap,hinted,pinned,memory,talc,rlsf,arceos,buddy,linked-list";

/// Saves `contents` as the file `name`, and gives its path.
fn save(name: &str, contents: &str) -> String {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::write(&file, contents).unwrap();
    file.into_os_string().into_string().unwrap()
}

/// The results of replaying `contents`, saved as `name`, with `options`.
fn replay(name: &str, contents: &str, options: &str) -> Value {
    let file = save(name, contents);
    let args = ["replay", &file, "--json", "--rounds=1"].into_iter();
    let report = stdout(program(args.chain(options.split(' '))));
    serde_json::from_str::<Value>(&report).unwrap()["results"].take()
}

/// 100 blocks of 5,000 bytes, on CPUs up to 99. The first grows by 1,000, and the second is freed.
fn hundred_blocks() -> String {
    let line = |n: u32| format!("{n} t + {:#x} 5000 kmalloc 16\n", 0x8000_0000 + 8192 * n);
    String::from_iter((0..100).map(line)) + "0 t ~ 0x80000000 6000 0x1000\n1 i - 0x80002000\n"
}

#[test]
fn the_svg_shows_memory_by_kind_and_where_requests_were_refused() {
    let file = save("drawn.svg", "");
    let draw = |options: &str| {
        let results = replay(
            "drawn.trace",
            &hundred_blocks(),
            &format!("--svg {file} {options}"),
        );
        assert_eq!(results["times"], json!([]), "nothing is measured unasked");
        fs::read_to_string(&file).unwrap()
    };
    // The key has one rectangle of each colour.
    let beyond_key = |svg: &str, colour| svg.matches(&format!("fill=\"#{colour}\"")).count() - 1;
    let (roomy, tight) = (draw("--room 2"), draw("--room 1 -a talc,pinned"));
    assert!(roomy.contains("on heap, in 978.52 KiB: 0 refused") && tight.contains("on pinned"));
    let [used, free, refused] = ["0072B2", "ECECEC", "D7191C"];
    assert!(beyond_key(&roomy, used) > 100 && beyond_key(&roomy, free) > 100);
    assert!(beyond_key(&roomy, refused) == 0 && beyond_key(&tight, refused) > 0);

    let (trace, tiny) = (
        save("undrawn.trace", &hundred_blocks()),
        save("tiny.trace", "0 t + 0 1 k"),
    );
    for (args, words) in [
        (
            [&trace, "--svg", &file, "-atalc"],
            "needs heap, hinted or pinned",
        ),
        (
            [&trace, "--svg", "Cargo.toml/x", "-aheap"],
            "cannot write Cargo.toml/x",
        ),
        ([&tiny, "--svg", &file, "-aheap"], "the region is too small"),
    ] {
        let output = program(["replay"].into_iter().chain(args));
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && complaint.contains(words),
            "{complaint}"
        );
    }
    assert_eq!(
        fs::read_to_string(&file).unwrap(),
        tight,
        "a failure leaves the file alone"
    );
}

#[test]
fn a_users_trace_is_sized_on_every_allocator() {
    let results = replay("sized.trace", &hundred_blocks(), &format!("-a {RIVALS}"));
    let trace = &results["traces"][0];
    assert!(
        trace["events"] == 102 && trace["peak"] == 501_000,
        "{trace}"
    );
    for (index, rival) in RIVALS.split(',').enumerate() {
        // A buddy system rounds each block to 8 KiB, and ArceOS's starts at a 2 MiB boundary.
        let expected = match rival {
            "buddy" => 819_200..850_000,
            "arceos" => 2_900_000..3_000_000,
            _ => 501_000..750_000,
        };
        let least = &trace["least"][index];
        assert!(
            least[0] == rival && expected.contains(&least[1].as_u64().unwrap()),
            "{least}"
        );
    }
    let timed = &results["times"][0];
    assert!(!each(&timed["times"], "name").contains(&&json!("arceos")));
    let refusers = timed["refused"].as_object().unwrap().keys();
    assert_eq!(Vec::from_iter(refusers), ["buddy"]);
}

#[test]
fn the_least_heap_refuses_nothing_and_the_peak_is_not_enough() {
    let run = |options: &str| replay("least.trace", &hundred_blocks(), options);
    let least = run("-a heap -m least")["traces"][0]["least"][0][1].take();
    let room = (least.as_f64().unwrap() - 0.5) / 501_000.;
    let refused =
        |room| run(&format!("-a heap -m time --room {room}"))["times"][0]["refused"].take();
    assert_eq!(refused(room), json!({}));
    assert!(refused(1.)["heap"].as_u64().unwrap() > 0);
}

#[test]
fn a_trace_of_one_byte_is_played_or_declined_by_every_allocator() {
    let options = format!("-a {RIVALS} -m time,least,ample --ample hosted,arceos");
    let results = replay("byte.trace", "0 t + 0 1 k", &options);
    let leasts = results["traces"][0]["least"].as_array().unwrap();
    assert!(leasts.iter().all(|least| least[1].is_u64()), "{results}");
    assert_eq!(
        each(&results["ample"][0]["times"], "name"),
        ["hosted", "arceos"]
    );
}

#[test]
fn a_bad_file_is_named_with_its_line_and_nothing_is_printed() {
    let good = save("good.trace", "0 t + 1 8 k\n");
    let bad = save("bad.trace", "0 t + 1 8 k\n\n0 t - 2\n");
    let output = program(["replay", &good, &bad]);
    let complaint = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && output.stdout.is_empty());
    let expected = format!("error: {bad}:3: the block 2 is freed, but is not allocated");
    assert!(complaint.starts_with(&expected), "{complaint}");
    stdout(program(["replay", "--skip-unknown-frees", &bad]));
}

#[test]
fn the_manuals_example_is_a_trace() {
    let page = include_str!("../../../../docs/replay.md");
    let example = page.split("```").find(|part| part.contains("# cpu"));
    let example = example.unwrap().trim_start_matches("text");
    let results = replay("manual.trace", example, "-a heap -m least");
    assert_eq!(results["traces"][0]["peak"], 8792);
}

#[test]
fn a_built_in_trace_is_the_same_as_its_xz_file() {
    let file = "../../benches/traces/files.pages.xz";
    let report = json(&format!("replay -w files.pages {file} -a buddy -m least"));
    let traces = &report["results"]["traces"];
    assert_eq!(each(traces, "name"), ["files.pages", file]);
    assert_eq!(each(traces, "events"), [15_878, 15_878]);
    assert_eq!(traces[0]["least"], traces[1]["least"]);
}

#[test]
fn crowded_runs_the_chosen_workloads_and_allocators() {
    let table = text("crowded -w 100k@50 -a heap,talc,arceos --rounds 1");
    assert!(
        table.contains("| 100K@50 ") && table.contains("heap, ns | talc"),
        "{table}"
    );
    assert!(
        !table.contains("arceos") && !table.contains("16K"),
        "{table}"
    );
}

#[test]
fn verdicts_appear_only_under_check() {
    let line = "passing -a talc";
    let report = json(line);
    assert_eq!(report["results"]["served"][0][1][0], 100.);
    assert_eq!(report["verdicts"], json!([]));
    assert!(!text(line).contains("target"));

    let checked = program(line.split(' ').chain(["--check"]));
    let table = String::from_utf8(checked.stdout).unwrap();
    assert!(
        !checked.status.success() && table.contains("not measured"),
        "{table}"
    );
}
