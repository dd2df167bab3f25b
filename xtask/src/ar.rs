//! Static libraries of ELF objects, written without the system's `ar`.
//!
//! The one on macOS has no deterministic mode, and leaves an ELF object's symbols out of the index.

use std::fs;
use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result};
use ar_archive_writer::{
    ArchiveKind, DEFAULT_OBJECT_READER, NewArchiveMember, write_archive_to_stream,
};

/// Replaces `archive` by one that holds `object`, with an index of its symbols and no dates.
pub fn write(archive: &Path, object: &Path) -> Result<()> {
    let name = object.file_name().context("the object has no name")?;
    let contents = fs::read(object).with_context(|| object.display().to_string())?;
    let name = name.to_string_lossy().into_owned();
    let members = [NewArchiveMember::new(
        contents,
        &DEFAULT_OBJECT_READER,
        name,
    )];
    let mut bytes = Cursor::new(Vec::new());
    write_archive_to_stream(&mut bytes, &members, ArchiveKind::Gnu, false, None)?;
    fs::write(archive, bytes.into_inner()).with_context(|| archive.display().to_string())
}
