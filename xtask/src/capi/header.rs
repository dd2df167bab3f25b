//! `umalloc.h`, generated from the Rust that defines it.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};

use crate::paths;

/// What comes before each exported function.
const EXPORT: &str = "#[unsafe(no_mangle)]";

/// The text of `file` in the checkout, without what only a file's start may have.
fn items(file: &str) -> Result<String> {
    let text = fs::read_to_string(paths::root().join(file)).with_context(|| file.to_owned())?;
    let is_item = |line: &&str| !line.starts_with("//!") && !line.starts_with("#![");
    Ok(text
        .lines()
        .filter(is_item)
        .flat_map(|line| [line, "\n"])
        .collect())
}

/// The `declarations` of `export_c!` as definitions, since cbindgen does not look into macros.
fn definitions(declarations: &str) -> String {
    let define = |line: &str| match line.trim() {
        line if line.starts_with("//") => format!("{line}\n"),
        line => {
            let start = format!("{EXPORT} extern \"C\" fn ");
            line.replace("fn ", &start).replace(';', " {}") + "\n"
        }
    };
    declarations.lines().map(define).collect()
}

/// The header's text.
pub fn generate() -> Result<String> {
    let exports = items("src/extras/capi/export.rs")?;
    let exports = (exports.split_once("// The header's functions begin."))
        .and_then(|(_, rest)| rest.split_once("// The header's functions end."))
        .context("src/extras/capi/export.rs lacks its two marks")?
        .0;
    let setup = ["setup", "memory", "frames"].map(|name| format!("capi/kernel/src/{name}.rs"));
    let setup: String = setup
        .iter()
        .map(|file| items(file))
        .collect::<Result<_>>()?;
    let setup = setup.replace(
        EXPORT,
        &format!("///\n/// Only libumalloc.a has this.\n{EXPORT}"),
    );
    // Both lanes of CI come here.
    let source = paths::scratch("capi").join(format!("header_{}.rs", std::process::id()));
    fs::create_dir_all(paths::scratch("capi"))?;
    fs::write(
        &source,
        items("src/extras/capi/abi.rs")? + &definitions(exports) + &setup,
    )?;

    let config = cbindgen::Config::from_file(paths::root().join("capi/cbindgen.toml"));
    let builder = cbindgen::Builder::new().with_config(config.map_err(|error| anyhow!(error))?);
    let mut header = Vec::new();
    builder.with_src(&source).generate()?.write(&mut header);
    fs::remove_file(source)?;
    Ok(String::from_utf8(header)?)
}

/// Writes the header beside the plain or the `debug` libraries, and gives its path.
pub fn write(debug: bool) -> Result<PathBuf> {
    let file = super::folder(debug)?.join("umalloc.h");
    fs::write(&file, generate()?)?;
    Ok(file)
}

/// The functions that `header` declares.
pub fn functions(header: &str) -> Vec<&str> {
    let is_declaration = |line: &&str| {
        line.starts_with(|first: char| first.is_ascii_lowercase()) && !line.starts_with("typedef")
    };
    (header.lines().filter(is_declaration))
        .filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next())
        .collect()
}

/// `header` with `prefix` before the name of each of its functions, in comments too.
pub fn with_prefix(header: &str, prefix: &str) -> String {
    let functions = functions(header);
    let ends_word = |letter: char| !letter.is_ascii_alphanumeric() && letter != '_';
    let mut prefixed = String::new();
    for piece in header.split_inclusive(ends_word) {
        if functions.contains(&piece.trim_end_matches(ends_word)) {
            prefixed += prefix;
        }
        prefixed += piece;
    }
    prefixed
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_prefix_goes_before_whole_names_only() {
        let header = " * See `free`.\ntypedef int free_t;\nvoid free(free_t unfree);\n";
        let expected = " * See `k_free`.\ntypedef int free_t;\nvoid k_free(free_t unfree);\n";
        assert_eq!(super::with_prefix(header, "k_"), expected);
    }

    #[test]
    fn finds_functions_and_nothing_else() {
        let header = "#define A(x) x\n * See b(1).\ntypedef int (*c)(void);\nvoid *d(int e,\n    int f);\n\
                      struct g {\nstruct g h(void);\n";
        assert_eq!(super::functions(header), ["d", "h"]);
    }
}
