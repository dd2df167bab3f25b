//! The format, and the built-in traces.

use super::*;

/// One of each kind of line.
const SAMPLE: &str = "0 t + 7 100 kmalloc\n1 i + 8 64 skb 32\n0 t ~ 7 300\n2 t - 7\n";

/// Parses `bytes` as the file `f`.
fn parse(bytes: impl AsRef<[u8]>) -> Result<Trace> {
    Trace::parse("f", bytes.as_ref(), UnknownFrees::Refuse)
}

/// The whole message of the error that `bytes` must give.
fn error(bytes: impl AsRef<[u8]>) -> String {
    format!("{:#}", parse(bytes).unwrap_err())
}

#[test]
fn every_field_is_read() {
    let trace = parse(SAMPLE).unwrap();
    let fields = |event: &Event| {
        let (align, kind) = (1 << event.align_log, trace.kind(event));
        (event.action, event.cpu, event.slot, event.size, align, kind)
    };
    assert_eq!(
        Vec::from_iter(trace.events().iter().map(fields)),
        [
            (Action::Allocate, 0, 0, 100, 8, "kmalloc"),
            (Action::Allocate, 1, 1, 64, 32, "skb"),
            (Action::Resize, 0, 0, 300, 8, "kmalloc"),
            (Action::Free, 2, 0, 300, 8, "kmalloc"),
        ]
    );
    assert_eq!((trace.peak(), trace.slots(), trace.cpus()), (364, 2, 3));
}

#[test]
fn what_the_recorder_of_commit_9de68d7_wrote_is_read_whole() {
    use Action::{Allocate, Free, Resize};

    let trace = parse(include_str!("9de68d7.trace")).unwrap();
    let fields = |event: &Event| (event.action, event.size, 1 << event.align_log);
    assert_eq!(
        Vec::from_iter(trace.events().iter().map(fields)),
        [
            (Allocate, 100, 8),
            (Allocate, 4096, 4096),
            (Resize, 3000, 8),
            (Allocate, 24, 1),
            (Free, 4096, 4096),
            (Resize, 40, 8),
            (Free, 40, 8),
        ]
    );
}

#[test]
fn the_way_that_a_file_was_saved_changes_nothing() {
    let utf16 = format!("\u{feff}{SAMPLE}");
    let utf16 = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        SAMPLE.replace('\n', "\r\n"),
        format!("\u{feff}{SAMPLE}"),
        SAMPLE.replace(' ', "\t"),
        SAMPLE.replace(' ', "  ").replace('\n', " \n\n \t\r\n "),
        SAMPLE.trim_end().to_owned(),
        format!("# a heading\n{}", SAMPLE.replace('\n', " # a remark\n")),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(parse(&bytes).unwrap(), parse(SAMPLE).unwrap(), "{bytes:?}");
    }
}

#[test]
fn addresses_are_ids_and_a_resize_may_move_them() {
    let hexadecimal = "0 t + 0xffff888000001000 100 kmalloc\n1 i + ffff888000002000 0x40 skb 0x20\n\
        0 t ~ FFFF888000001000 300 0x000a0\n2 t - a0";
    let decimal = SAMPLE.replace('7', &u64::MAX.to_string());
    for text in [hexadecimal, &decimal] {
        assert_eq!(parse(text).unwrap(), parse(SAMPLE).unwrap());
    }
}

#[test]
fn pages_are_aligned_to_their_size_unless_the_line_says_otherwise() {
    let trace = parse("0 t + 0 8192 movable\n0 t + 1 8192 movable 4096\n0 t + 2 8192 kmalloc");
    let aligns = (trace.unwrap().events)
        .into_iter()
        .map(|event| 1 << event.align_log);
    assert_eq!(Vec::from_iter(aligns), [8192, 4096, 8]);
}

#[test]
fn a_bad_line_is_named_with_its_cause() {
    for (line, cause) in [
        ("0 t", "expected `CPU CONTEXT` and then"),
        ("0,t,+,2,8,k", "but the line is \"0,t,+,2,8,k\""),
        ("x t + 2 8 k", "the CPU \"x\" is not a number"),
        (
            "1024 t + 2 8 k",
            "the CPU \"1024\" is not a number below 1024",
        ),
        ("0 nmi + 2 8 k", "the context \"nmi\""),
        ("0 t * 2 8 k", "the event \"*\""),
        ("0 t + 2 8", "an allocation is `CPU"),
        ("0 t + 2 8 k 8 8", "an allocation is `CPU"),
        ("0 t + 2 8 64", "the kind 64 is a number"),
        ("0 t + (null) 8 k", "the id \"(null)\""),
        ("0 t + 2 -8 k", "the size \"-8\" is not a number"),
        ("0 t + 2 0 k", "the size 0 is not between"),
        ("0 t + 2 4294967304 k", "the size 4294967304 is not between"),
        ("0 t + 2 18446744073709551615 movable", "is not between"),
        ("0 t + 2 8 k 24", "the alignment 24 is not a power of two"),
        ("0 t + 2 8 k 0", "the alignment 0 is not between"),
        ("0 t + 0x1 8 k", "its block from line 1 was not freed"),
        ("0 t ~ 2 8", "the block 2 is resized, but is not allocated"),
        ("0 t ~ 1 0", "the size 0 is not between"),
        ("0 t ~ 1 8 f", "its block from line 2 was not freed"),
        ("0 t ~ 1", "a resize is `CPU"),
        ("0 t - 2", "the block 2 is freed, but is not allocated"),
        ("# a remark\r0 t - 1", "a carriage return alone"),
        ("0 t - 1 8", "a free is `CPU"),
    ] {
        let message = error(format!("0 t + 1 8 k\n0 t + f 8 k\r\n\n{line}\n0 t - 1\n"));
        let named = message.starts_with("f:4: ") && message.contains(cause);
        assert!(named, "{line}: {message}");
    }
}

#[test]
fn files_that_hold_no_trace_are_errors() {
    assert_eq!(error("\n# nothing\n"), "f: it has no allocation");
    assert!(error(&LINUX_PAGES[0].bytes[..9000]).starts_with("f: the xz data is damaged"));
    let binary = error([0x1b; 10_000]);
    assert!(binary.len() < 400 && !binary.contains('\x1b'), "{binary}");
}

#[test]
fn a_resize_to_the_same_size_only_renames() {
    let by_way_of_another_id = "0 t ~ 7 100 10000000000000001\n0 t ~ 10000000000000001 300 7";
    let text = SAMPLE.replace("0 t ~ 7 300", by_way_of_another_id);
    assert_eq!(parse(text).unwrap(), parse(SAMPLE).unwrap());
}

#[test]
fn an_older_block_that_is_resized_joins_the_trace() {
    let skipped = Trace::parse("f", b"0 t ~ 7 100 9\n0 t - 9", UnknownFrees::Skip);
    assert_eq!(
        skipped.unwrap(),
        parse("0 t + 9 100 older\n0 t - 9").unwrap()
    );
}

#[test]
fn frees_of_older_blocks_can_be_skipped() {
    let text = format!("0 t - 7\n{SAMPLE}0 t - 9\n");
    let skipped = Trace::parse("f", text.as_bytes(), UnknownFrees::Skip);
    assert_eq!(skipped.unwrap(), parse(SAMPLE).unwrap());
}

#[test]
fn the_built_in_traces_are_as_their_readme_says() {
    let shape = |trace: Trace| (trace.events().len(), trace.peak() >> 10);
    let traces = LINUX_HEAP.iter().chain(&LINUX_PAGES).map(BuiltIn::load);
    assert_eq!(
        Vec::from_iter(traces.map(shape)),
        [
            (399_172, 15_649),
            (172_274, 4_365),
            (95_839, 454),
            (40_776, 173_772),
            (41_348, 1_976),
            (15_878, 19_808),
        ]
    );
}
