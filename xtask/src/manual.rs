//! Rewriting the manual's figures.
//!
//! A place is between the lines `<!-- begin NAME -->` and `<!-- end NAME -->`, in the README or in
//! a page under `docs/`.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::paths;

/// The Markdown for each place, by its name.
pub type Texts = BTreeMap<String, String>;

/// Every page.
pub fn pages() -> Result<Vec<PathBuf>> {
    let mut pages = paths::files_in(&paths::root().join("docs"))?;
    pages.retain(|file| file.extension().is_some_and(|kind| kind == "md"));
    pages.push(paths::root().join("README.md"));
    Ok(pages)
}

/// Puts `texts` in their places. Gives the names of the places that got none.
pub fn rewrite(texts: &Texts) -> Result<Vec<String>> {
    let mut left = Vec::new();
    for page in pages()? {
        let filled = fill(&fs::read_to_string(&page)?, texts, &mut left);
        fs::write(&page, filled.with_context(|| page.display().to_string())?)?;
    }
    Ok(left)
}

/// `page` with `texts` in their places. Its other places stay as they are, and are added to `left`.
fn fill(page: &str, texts: &Texts, left: &mut Vec<String>) -> Result<String> {
    let (mut filled, mut lines) = (String::new(), page.lines());
    while let Some(line) = lines.next() {
        filled += &format!("{line}\n");
        let name = line.strip_prefix("<!-- begin ");
        let Some(name) = name.and_then(|rest| rest.strip_suffix(" -->")) else {
            continue;
        };
        let Some(text) = texts.get(name) else {
            left.push(name.to_owned());
            continue;
        };
        let end = format!("<!-- end {name} -->");
        let found = lines.find(|&line| line == end);
        found.with_context(|| format!("the page lacks `{end}`"))?;
        filled += &format!("{}\n{end}\n", text.trim());
    }
    Ok(filled)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_places_change() {
        let place = |name, text| format!("<!-- begin {name} -->\n{text}\n<!-- end {name} -->\n");
        let page = |text| format!("above\n{}{}", place("a", text), place("b", "kept"));
        let (texts, mut left) = (Texts::from([("a".into(), "new\n".into())]), Vec::new());
        assert_eq!(fill(&page("old"), &texts, &mut left).unwrap(), page("new"));
        assert_eq!(left, ["b"]);
        assert!(fill("<!-- begin a -->\nrest\n", &texts, &mut left).is_err());
    }
}
