//! Each folder of `src/` uses only the layers below it.

use std::fs;
use std::path::{Path, PathBuf};

/// The folders of each layer, from the bottom.
const LAYERS: [&[&str]; 13] = [
    &["policy"],
    &["platform"],
    &["size_class", "trace"],
    &["extent"],
    &["keg"],
    &["cache"],
    &["zone"],
    &["reclaim"],
    &["debug"],
    &["heap"],
    &["hosted", "context", "object", "packed"],
    &["domain", "frames"],
    &["capi"],
];

/// The layer of `name`. What the crate's root exports by any other name counts as the heap's.
fn layer(name: &str) -> usize {
    let find = |name| LAYERS.iter().position(|layer| layer.contains(&name));
    find(name).or_else(|| find("heap")).unwrap()
}

/// Every file below `folder`.
fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() {
                files(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

/// The first name of each path from the crate's root in `source`, outside comments and macros.
fn roots(source: &str) -> impl Iterator<Item = &str> {
    let code = source.lines().filter_map(|line| line.split("//").next());
    code.flat_map(|line| {
        let starts = line.match_indices("crate::");
        starts
            .filter(|(at, _)| !line[..*at].ends_with('$'))
            .filter_map(|(at, _)| line[at..].split([':', ';', ' ', ')']).nth(2))
    })
}

#[test]
fn no_file_uses_a_layer_above_its_own() {
    let mut uses = 0;
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let folder = entry.unwrap().path();
        if !folder.is_dir() {
            continue;
        }
        let own = folder.file_name().unwrap().to_str().unwrap();
        assert!(LAYERS.concat().contains(&own), "give src/{own} a layer");
        for file in files(&folder) {
            for used in roots(&fs::read_to_string(&file).unwrap()) {
                let allowed = used == own
                    || layer(used) < layer(own)
                    || (own, layer(used)) == ("heap", layer("heap"));
                assert!(allowed, "{} uses crate::{used}", file.display());
                uses += 1;
            }
        }
    }
    assert!(uses > 100, "the search found only {uses} paths");
}
