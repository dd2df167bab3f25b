//! No page of the manual escapes the doctests.

use std::fs;

#[test]
fn every_page_is_listed_for_the_doctests() {
    let listed = include_str!("../../src/manual.rs");
    let docs = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap();
    let names = docs.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let pages = names
        .filter(|name| name.ends_with(".md"))
        // Its snippets need other crates, so `tests/boot-maps` has them.
        .filter(|name| name != "boot.md")
        .map(|name| format!("docs/{name}"));
    for page in pages.chain(["README.md".into()]) {
        let line = format!("#[doc = include_str!(\"../{page}\")]");
        assert!(
            listed.lines().any(|other| other == line),
            "add `{line}` to src/manual.rs"
        );
    }
}
