//! `cargo xtask api`: the listings in `api/` of all that users may rely on.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};
use public_api::PublicItem;
use public_api::tokens::Token;

use crate::capi::header;
use crate::command::{Run, cargo};
use crate::{compiler, manifest, paths};

/// Traits that the compiler implements unasked, and that differ between its versions.
const UNSTABLE: [&str; 3] = ["Freeze", "UnsafeUnpin", "StructuralPartialEq"];

/// What a line shows in place of a type or a trait that no user can name, such as a trait's seal.
const PRIVATE: &str = "{private}";

/// Splits a line into whole paths, such as `umalloc::Zone`, and the single tokens between them.
fn pieces(item: &PublicItem) -> Vec<Vec<&Token>> {
    let tokens: Vec<_> = item.tokens().collect();
    let is_joint = |token: &Token| token.text() == "::";
    let pieces = tokens.chunk_by(|left, right| is_joint(left) || is_joint(right));
    pieces.map(<[_]>::to_vec).collect()
}

/// The text of some tokens.
fn text(tokens: &[&Token]) -> String {
    tokens.iter().map(|token| token.text()).collect()
}

/// The type or trait of this crate that `path` names or is a member of. rustdoc gives no path for
/// some private ones, so a bare name is this crate's too.
fn own_type(path: &[&Token]) -> Option<String> {
    let end = path
        .iter()
        .position(|token| matches!(token, Token::Type(_)))?;
    (end == 0 || path[0].text() == "umalloc").then(|| text(&path[..=end]))
}

/// The type or trait that `item` declares.
fn declared(item: &PublicItem) -> Option<String> {
    let pieces = pieces(item);
    let is_kind = |piece: &Vec<&Token>| matches!(piece[0], Token::Kind(_));
    let mut after_kind = pieces.iter().skip_while(|piece| !is_kind(piece)).skip(2);
    own_type(after_kind.next()?)
}

/// The line of `item`, without the names of the types that are not in `public`. Those can be
/// renamed or moved, and no program would notice.
fn line(item: &PublicItem, public: &BTreeSet<String>) -> String {
    let shown = |piece: &Vec<&Token>| match own_type(piece) {
        Some(name) if !public.contains(&name) => PRIVATE.to_owned(),
        _ => text(piece),
    };
    pieces(item).iter().map(shown).collect()
}

/// The Rust interface, an item to a line: every public feature, and all that those bring.
fn rust() -> Result<String> {
    let mut features = manifest::features()?;
    features.retain(|name| !name.starts_with('_'));
    let folder = paths::scratch("api");
    cargo("rustdoc --lib --package umalloc --features")
        .args([
            &features.join(","),
            "--",
            "-Zunstable-options",
            "--output-format=json",
        ])
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_TARGET_DIR", &folder)
        .run()?;
    let api = public_api::Builder::from_rustdoc_json(folder.join("doc/umalloc.json"))
        .omit_blanket_impls(true)
        .build()?;
    let is_stable = |line: &String| {
        !UNSTABLE
            .iter()
            .any(|name| line.contains(&format!("::{name} for")))
    };
    let features = features.iter().map(|name| format!("feature {name}"));
    let public = api.items().filter_map(declared).collect();
    let items = api.items().map(|item| line(item, &public));
    let items = items.filter(is_stable);
    Ok(features.chain(items).map(|line| line + "\n").collect())
}

/// The listing of the Rust interface.
const RUST: &str = "api/rust.txt";
/// The listing of the C interface.
const C: &str = "api/umalloc.h";

/// Rewrites the listings.
pub fn run() -> Result<()> {
    let write = |(file, text)| fs::write(paths::root().join(file), text);
    let listings = [(RUST, rust()?), (C, header::generate()?)];
    Ok(listings.into_iter().try_for_each(write)?)
}

/// Checks that the committed listings describe the code.
pub fn check() -> Result<()> {
    compare(C, &header::generate()?)?;
    // Another compiler's rustdoc may write another format, or other paths for the same items.
    compiler::binding_on_own(rust().and_then(|text| compare(RUST, &text)))
}

/// Checks that `file` holds `text`, and shows the lines that differ.
fn compare(file: &str, text: &str) -> Result<()> {
    let committed = fs::read_to_string(paths::root().join(file))?;
    let [old, new] = [&*committed, text].map(|text| text.lines().collect::<BTreeSet<_>>());
    old.difference(&new).for_each(|line| println!("- {line}"));
    new.difference(&old).for_each(|line| println!("+ {line}"));
    ensure!(
        committed == text,
        "the interface differs from {file}; if that is meant, run `cargo xtask api`"
    );
    Ok(())
}
