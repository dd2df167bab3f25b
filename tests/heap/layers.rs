//! Each folder of `src/`, and each layer of the core, uses only those below it.

use std::fs;
use std::path::{Path, PathBuf};

/// The folders of `src/`, from the bottom.
const FOLDERS: [&[&str]; 4] = [&["platform"], &["core"], &["frames"], &["extras"]];

/// The folders of `src/core/`, from the bottom.
const CORE: [&[&str]; 8] = [
    &["size_class", "source"],
    &["region"],
    &["arena"],
    &["bucket"],
    &["debug"],
    &["zone"],
    &["heap"],
    &["report"],
];

/// The folders of `src/extras/`, from the bottom.
const EXTRAS: [&[&str]; 3] = [
    &["context", "hosted", "object", "packed", "trace"],
    &["domain"],
    &["capi"],
];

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

/// Checks the folders in `parent`, whose paths start with `prefix`, against `layers`.
fn check(parent: &str, prefix: &str, layers: &[&[&str]]) {
    let layer = |name: &str| layers.iter().position(|layer| layer.contains(&name));
    let mut uses = 0;
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(parent)).unwrap() {
        let folder = entry.unwrap().path();
        let name = folder.file_name().unwrap().to_str().unwrap();
        if !folder.is_dir() {
            continue;
        }
        let own = layer(name).unwrap_or_else(|| panic!("give {parent}/{name} a layer"));
        for file in files(&folder) {
            let source = fs::read_to_string(&file).unwrap();
            let code = source.lines().filter_map(|line| line.split("//").next());
            for path in code.flat_map(|line| line.split(prefix).skip(1)) {
                let used = path.split([':', ';', ' ', ')']).next().unwrap();
                let is_allowed = used == name || layer(used).is_none_or(|it| it < own);
                assert!(is_allowed, "{} uses {prefix}{used}", file.display());
                uses += usize::from(layer(used).is_some());
            }
        }
    }
    assert!(uses > 10, "the search found only {uses} paths");
}

#[test]
fn no_file_uses_a_layer_above_its_own() {
    check("src", "crate::", &FOLDERS);
    check("src/core", "crate::core::", &CORE);
    check("src/extras", "crate::extras::", &EXTRAS);
}
