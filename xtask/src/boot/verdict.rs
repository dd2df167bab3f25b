//! Judging a boot by its serial output and its exit status.

use anyhow::{Context, Result, ensure};

use super::Args;
use super::kernel::Guard;
use crate::qemu::Outcome;

/// The kernel's exit status when every scenario passed.
const PASSED: i32 = 33;
/// Its status after a panic or an exception.
const PANICKED: i32 = 35;
/// Its status when the allocator called the fatal hook.
const FATAL: i32 = 37;

/// What every passing boot must report as done.
const SCENARIOS: &[&str] = &[
    "sockets",
    "zones",
    "collections",
    "contexts",
    "slotted page",
    "packed pool",
    "C interface",
    "counted",
    "deferred",
    "per-CPU",
    "domains",
    "churn",
    "handoff",
    "interrupts",
    "exhaustion",
    "recovery",
    "everything came back",
];

/// Checks that the boot ended as `args` expect.
pub fn check(args: &Args, outcome: &Outcome) -> Result<()> {
    let status = if args.expect_fatal.is_some() {
        FATAL
    } else if args.overflow_stack {
        PANICKED
    } else {
        PASSED
    };
    ensure!(
        outcome.status == Some(status),
        "QEMU's exit status is {}, not {status}",
        outcome
            .status
            .map_or("a signal".into(), |status| status.to_string())
    );
    match &args.expect_fatal {
        Some(fault) => {
            let report = outcome.value("fatal")?;
            ensure!(
                report.contains(fault),
                "the fatal hook did not name `{fault}`"
            );
            if args.overflow {
                let block = outcome.value("overflowing")?;
                ensure!(
                    report.contains(block),
                    "the fatal hook did not name {block}"
                );
            }
            Ok(())
        }
        None if args.overflow_stack => check_guard(outcome),
        None => check_passed(args, outcome),
    }
}

/// Checks that the kernel faulted at an address in the guard that it had named.
fn check_guard(outcome: &Outcome) -> Result<()> {
    let address = |name, index| {
        let word = outcome.value(name)?.split(' ').nth(index);
        let digits = word.and_then(|word| word.strip_prefix("0x"));
        anyhow::Ok(u64::from_str_radix(digits.context("no address")?, 16)?)
    };
    let guard = address("guard", 0)?..address("guard", 1)?;
    let fault = address("page fault", 0)?;
    ensure!(guard.contains(&fault), "{fault:#x} is not in {guard:#x?}");
    Ok(())
}

/// Checks that the kernel ran on the machine asked for, did everything, and proved something.
fn check_passed(args: &Args, outcome: &Outcome) -> Result<()> {
    let pinned = args.build.guard == Guard::Pinned;
    let guard = if pinned { "pinned" } else { "hinted" };
    let banner = format!(
        "boot: {}, {} CPUs, {guard} guard",
        args.build.arch.name(),
        args.cpus
    );
    let frames = args.build.has_frames().then_some(&"frames");
    let stacks = args.build.pools_stacks().then_some(&"stacks");
    let nmis = args.nmi.then_some(&"NMIs");
    let scenarios = SCENARIOS.iter().chain(frames).chain(stacks).chain(nmis);
    let scenarios = scenarios.map(|name| format!("ok: {name}"));
    for line in scenarios.chain([banner, "passed".into()]) {
        ensure!(
            outcome.serial.contains(&line),
            "the kernel did not print `{line}`"
        );
    }

    let in_table = |line: &String| line.starts_with("tcpcb ");
    ensure!(
        outcome.serial.iter().any(in_table),
        "the kernel did not print the zone table"
    );

    let several = args.cpus > 1;
    for (name, wanted) in [
        ("interrupts inside the allocator", true),
        ("blocks allocated by handlers", true),
        ("interrupts while pinned", pinned),
        ("freed on another CPU", several),
        ("task moves inside the allocator", several && args.preempt),
    ] {
        let count: u64 = outcome.value(name)?.parse()?;
        ensure!(count > 0 || !wanted, "the kernel counted no {name}");
    }
    if args.build.has_frames() {
        let count: u64 = outcome.value("frames allocated by handlers")?.parse()?;
        ensure!(count > 0, "the kernel's handlers got no frame");
    }
    super::numa::check(args, outcome)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a good boot with the options [`OPTIONS`] prints.
    fn good() -> Outcome {
        let mut serial: Vec<_> = SCENARIOS.iter().map(|name| format!("ok: {name}")).collect();
        serial.extend(
            [
                "boot: x86_64, 4 CPUs, pinned guard",
                "interrupts inside the allocator: 7",
                "blocks allocated by handlers: 7",
                "interrupts while pinned: 7",
                "freed on another CPU: 7",
                "task moves inside the allocator: 7",
                "tcpcb 464 4000",
                "passed",
            ]
            .map(String::from),
        );
        let status = Some(PASSED);
        Outcome { status, serial }
    }

    /// A boot that wants every count.
    const OPTIONS: &str = "--regions --guard pinned --preempt";

    fn passes(options: &str, outcome: &Outcome) -> bool {
        check(&Args::from_words(options).unwrap(), outcome).is_ok()
    }

    #[test]
    fn every_line_and_count_is_needed() {
        assert!(passes(OPTIONS, &good()));
        for index in 0..good().serial.len() {
            let mut outcome = good();
            let line = outcome.serial.remove(index);
            assert!(!passes(OPTIONS, &outcome), "passed without `{line}`");
            if let Some(name) = line.strip_suffix('7') {
                outcome.serial.push(format!("{name}0"));
                assert!(!passes(OPTIONS, &outcome), "passed with `{name}0`");
            }
        }
    }

    #[test]
    fn the_status_and_the_machine_must_match() {
        for status in [None, Some(0), Some(1), Some(35), Some(FATAL)] {
            assert!(!passes(OPTIONS, &Outcome { status, ..good() }));
        }
        assert!(!passes("--regions --guard hinted", &good()));
        assert!(!passes("--regions --guard pinned --cpus 16", &good()));
    }

    #[test]
    fn a_stack_overflow_must_fault_in_the_guard() {
        for (fault, in_guard) in [("0xfff", false), ("0x1ff8", true), ("0x2000", false)] {
            let lines = [
                "guard: 0x1000 0x2000",
                &format!("page fault: {fault} at 0x1800"),
            ];
            let (status, serial) = (Some(PANICKED), lines.map(String::from).into());
            let outcome = Outcome { status, serial };
            assert_eq!(passes("--overflow-stack", &outcome), in_guard);
        }
        assert!(!passes("--overflow-stack", &good()));
        assert!(!passes("--guard pinned", &good()));
    }

    #[test]
    fn an_expected_fault_must_be_the_one_named() {
        let serial = vec!["fatal: this CPU lacks LZCNT".into()];
        let outcome = Outcome {
            status: Some(FATAL),
            serial,
        };
        assert!(passes("--expect-fatal LZCNT", &outcome));
        assert!(!passes("--expect-fatal double", &outcome));
        assert!(!passes("--expect-fatal LZCNT", &good()));
    }
}
