//! The text of a trace, which docs/replay.md describes.

use std::collections::HashMap;
use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use lzma_rust2::XzReader;

use super::{Builder, Live, MOST_CPUS, Trace};

/// The first bytes of every xz file.
const XZ_MAGIC: &[u8] = b"\xfd7zXZ\0";

/// The kinds of Linux's page allocator, whose blocks are aligned to their size.
const PAGE_KINDS: [&str; 3] = ["unmovable", "movable", "reclaimable"];

/// The alignment of any other block whose line gives none.
const DEFAULT_ALIGN: u64 = 8;

/// The kind of a block that is older than the trace, and joins it by being resized.
const OLDER: &str = "older";

/// What to do with a free or a resize of a block that the trace has not allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnknownFrees {
    /// It is an error.
    Refuse,
    /// The block is older than the trace: leave a free out, and take a resize as an allocation.
    Skip,
}

impl Trace {
    /// Reads a file, plain or xz.
    pub fn read(file: &Path, unknown: UnknownFrees) -> Result<Self> {
        let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        Self::parse(&file.display().to_string(), &bytes, unknown)
    }

    /// Parses the contents of the file `name`, plain or xz. An error starts with `name:line`.
    pub fn parse(name: &str, bytes: &[u8], unknown: UnknownFrees) -> Result<Self> {
        let (mut bytes, mut unpacked) = (bytes, Vec::new());
        if bytes.starts_with(XZ_MAGIC) {
            (XzReader::new(bytes, true).read_to_end(&mut unpacked))
                .with_context(|| format!("{name}: the xz data is damaged or cut short"))?;
            bytes = &unpacked;
        }
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);

        let mut parser = Parser {
            builder: Builder::default(),
            live: HashMap::new(),
            kinds: HashMap::new(),
            unknown,
        };
        let mut fields = Vec::new();
        for (number, line) in (1..).zip(text.lines()) {
            ensure!(
                !line.trim().contains('\r'),
                "{name}:{number}: a carriage return alone does not end a line; use LF or CRLF"
            );
            fields.clear();
            fields.extend((line.split_whitespace()).take_while(|field| !field.starts_with('#')));
            if !fields.is_empty() {
                (parser.line(number, &fields)).with_context(|| format!("{name}:{number}"))?;
            }
        }
        let trace = parser.builder.finish(name);
        ensure!(!trace.events.is_empty(), "{name}: it has no allocation");
        Ok(trace)
    }
}

/// The state between the lines of one text.
struct Parser<'text> {
    /// The trace so far.
    builder: Builder,
    /// Each live id's block, and the line that gave it that id.
    live: HashMap<u128, (Live, usize)>,
    /// The number of each kind.
    kinds: HashMap<&'text str, u16>,
    /// What to do with a free of an id that is not live.
    unknown: UnknownFrees,
}

impl<'text> Parser<'text> {
    /// Adds the event of line `number`.
    fn line(&mut self, number: usize, fields: &[&'text str]) -> Result<()> {
        let &[cpu, context, sign, ref rest @ ..] = fields else {
            let found = quoted(&fields.join(" "));
            bail!("expected `CPU CONTEXT` and then `+`, `~` or `-`, but the line is {found}");
        };
        self.builder.cpu = match cpu.parse() {
            Ok(number) if usize::from(number) < MOST_CPUS => number,
            _ => bail!("the CPU {} is not a number below {MOST_CPUS}", quoted(cpu)),
        };
        // Both contexts are played alike.
        if !matches!(context, "t" | "i") {
            bail!("the context {} is not `t` or `i`", quoted(context));
        }
        match (sign, rest) {
            ("+", &[id, size, kind]) => self.allocate(number, id, size, kind, None),
            ("+", &[id, size, kind, align]) => self.allocate(number, id, size, kind, Some(align)),
            ("~", &[id, size]) => self.resize(number, id, size, id),
            ("~", &[id, size, new_id]) => self.resize(number, id, size, new_id),
            ("-", &[id]) => self.free(id),
            ("+", _) => bail!("an allocation is `CPU CONTEXT + ID BYTES KIND [ALIGNMENT]`"),
            ("~", _) => bail!("a resize is `CPU CONTEXT ~ ID BYTES [NEW_ID]`"),
            ("-", _) => bail!("a free is `CPU CONTEXT - ID`"),
            _ => bail!("the event {} is not `+`, `~` or `-`", quoted(sign)),
        }
    }

    /// Adds an allocation.
    fn allocate(
        &mut self,
        number: usize,
        id: &str,
        size: &str,
        kind: &'text str,
        align: Option<&str>,
    ) -> Result<()> {
        let size = bytes("size", size)?;
        let align = match align {
            Some(align) => bytes("alignment", align)?,
            None if PAGE_KINDS.contains(&kind) => size.checked_next_power_of_two().unwrap_or(size),
            None => DEFAULT_ALIGN,
        };
        let kind = self.kind(kind)?;
        let block = self.builder.allocate(size, align, kind)?;
        self.name(block, id, number)
    }

    /// Adds a resize, after which the block is called `new_id`. One to the same size only renames.
    fn resize(&mut self, number: usize, id: &str, size: &str, new_id: &str) -> Result<()> {
        let Some((mut block, _)) = self.live.remove(&key(id)?) else {
            ensure!(
                self.unknown == UnknownFrees::Skip,
                "the block {id} is resized, but is not allocated \
                 (if it is older than the trace, pass --skip-unknown-frees)"
            );
            return self.allocate(number, new_id, size, OLDER, None);
        };
        let size = bytes("size", size)?;
        if size != u64::from(block.size()) {
            self.builder.resize(&mut block, size)?;
        }
        self.name(block, new_id, number)
    }

    /// Adds a free.
    fn free(&mut self, id: &str) -> Result<()> {
        match self.live.remove(&key(id)?) {
            Some((block, _)) => self.builder.free(block),
            None => ensure!(
                self.unknown == UnknownFrees::Skip,
                "the block {id} is freed, but is not allocated \
                 (if it is older than the trace, pass --skip-unknown-frees)"
            ),
        }
        Ok(())
    }

    /// Notes that line `number` calls `block` by `id`.
    fn name(&mut self, block: Live, id: &str, number: usize) -> Result<()> {
        if let Some((_, earlier)) = self.live.insert(key(id)?, (block, number)) {
            bail!("the id {id} is still in use: its block from line {earlier} was not freed");
        }
        Ok(())
    }

    /// The number of the kind `name`.
    fn kind(&mut self, name: &'text str) -> Result<u16> {
        if let Some(&number) = self.kinds.get(name) {
            return Ok(number);
        }
        // An alignment in the kind's place would otherwise be dropped without a word.
        ensure!(
            bytes("kind", name).is_err(),
            "the kind {name} is a number; write a name, and any alignment after it"
        );
        let number = self.builder.add_kind(name)?;
        self.kinds.insert(name, number);
        Ok(number)
    }
}

/// What an id is looked up by. Decimal ids are read as hexadecimal too, which keeps them distinct,
/// and the longest 64-bit one then needs 80 bits.
fn key(id: &str) -> Result<u128> {
    let key = u128::from_str_radix(after_0x(id).unwrap_or(id), 16).ok();
    key.with_context(|| format!("the id {} is not a number or an address", quoted(id)))
}

/// A count of bytes, in decimal or after `0x`. `what` names it in an error.
fn bytes(what: &str, field: &str) -> Result<u64> {
    let count = match after_0x(field) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => field.parse().ok(),
    };
    count.with_context(|| format!("the {what} {} is not a number of bytes", quoted(field)))
}

/// The digits of `field`, if it is marked as hexadecimal.
fn after_0x(field: &str) -> Option<&str> {
    field.strip_prefix("0x").or(field.strip_prefix("0X"))
}

/// The start of `text`, fit for a terminal even if the file is not text at all.
fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(40).collect::<String>())
}
