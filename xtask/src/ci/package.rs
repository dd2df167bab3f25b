//! The steps that use the crate as others get it: packaged, from git, and on an older compiler.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::command::{Run, cargo, command};
use crate::tools::{self, Tool};
use crate::{manifest, paths};

/// The most bytes that the packaged crate may have: its sources and its manual, and no traces.
const MOST_BYTES: u64 = 640 << 10;

/// A folder outside the checkout, which is removed when this is dropped.
struct Outside(PathBuf);

impl Outside {
    /// An empty one for `purpose`.
    fn new(purpose: &str) -> Result<Self> {
        let folder = env::temp_dir().join(format!("umalloc-{purpose}-{}", std::process::id()));
        fs::create_dir(&folder).with_context(|| folder.display().to_string())?;
        Ok(Self(folder))
    }

    /// `cargo`, in a project here that is `examples/consumer.rs` with this `dependency` on the library.
    fn consumer(&self, mut cargo: Command, dependency: &str) -> Result<Command> {
        let project = self.0.join("consumer");
        fs::create_dir_all(project.join("src"))?;
        fs::copy(
            paths::root().join("examples/consumer.rs"),
            project.join("src/main.rs"),
        )?;
        let manifest = format!(
            "[package]\nname = \"consumer\"\nedition = \"2021\"\nresolver = \"3\"\n\
             [dependencies]\numalloc = {{ {dependency} }}\n"
        );
        fs::write(project.join("Cargo.toml"), manifest)?;
        cargo
            .current_dir(project)
            .env("CARGO_TARGET_DIR", self.0.join("target"));
        Ok(cargo)
    }
}

impl Drop for Outside {
    fn drop(&mut self) {
        // What is left in a temporary folder does no harm.
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Tests the package, runs a consumer of it and one of a git repository, and installs
/// `umalloc-stress` from that.
pub fn consume() -> Result<()> {
    tools::require(&[Tool::program("git", "git"), Tool::program("tar", "tar")])?;
    let outside = Outside::new("package")?;
    let mut package = cargo("package --quiet --package umalloc --allow-dirty --no-verify");
    package.run()?;
    let name = format!("umalloc-{}", manifest::field("version")?);
    let packed = paths::target().join(format!("package/{name}.crate"));
    let bytes = packed.metadata()?.len();
    println!("The package has {bytes} bytes.");
    ensure!(
        bytes <= MOST_BYTES,
        "the package has more than {MOST_BYTES} bytes"
    );
    // A package's files all have one old date. `m` renews it, or cargo would reuse an earlier build.
    command("tar")
        .arg("-xzmf")
        .arg(packed)
        .arg("-C")
        .arg(&outside.0)
        .run()?;
    // The package has no features but the default, where the checkout's tests turn several on.
    cargo("test --no-fail-fast")
        .current_dir(outside.0.join(&name))
        // The checkout's tests have built its dependencies there.
        .env("CARGO_TARGET_DIR", paths::target())
        .run()?;
    outside
        .consumer(cargo("run"), &format!("path = '../{name}'"))?
        .run()?;

    let url = snapshot(&outside.0.join("umalloc.git"))?;
    outside
        .consumer(cargo("run"), &format!("git = '{url}'"))?
        .run()?;
    // From git these are built anew, and here their speed is of no account.
    let unoptimised = ["umalloc", "umalloc-hosted-tests", "umalloc-stress"]
        .map(|name| format!("--config=profile.release.package.{name}.opt-level=0"));
    cargo("install --locked umalloc-stress")
        .args(unoptimised)
        .arg("--git")
        .args([&url, "--root"])
        .arg(&outside.0)
        // The `stress` step shares its dependencies.
        .env("CARGO_TARGET_DIR", paths::target())
        .current_dir(&outside.0)
        .run()?;
    let table = command(outside.0.join("bin/umalloc-stress"))
        .args("replay --workloads files.pages --measure time --rounds 1".split(' '))
        .current_dir(&outside.0)
        .read()?;
    println!("{table}");
    ensure!(
        table.contains("talc"),
        "umalloc-stress did not play a built-in trace"
    );
    Ok(())
}

/// Commits the checkout's files to a new `repository`, and gives its URL.
fn snapshot(repository: &Path) -> Result<String> {
    command("git")
        .args(["init", "--quiet", "--bare"])
        .arg(repository)
        .run()?;
    for args in [
        "add --all",
        "commit --quiet --no-verify --no-gpg-sign --message snapshot",
    ] {
        command("git")
            .args("-c user.name=xtask -c user.email=xtask@example.com".split(' '))
            .args(["--work-tree", ".", "--git-dir"])
            .arg(repository)
            .args(args.split(' '))
            .run()?;
    }
    Ok(format!("file://{}", repository.display()))
}

/// Runs the consumer with every stable feature, by another version's `cargo`.
pub fn consume_with(cargo: fn(&str) -> Result<Command>) -> Result<()> {
    let mut features = manifest::features()?;
    features.retain(|name| name != "nightly");
    let dependency = format!(
        "path = '{}', features = {features:?}",
        paths::root().display()
    );
    let outside = Outside::new("oldest")?;
    let consumer = |verb| outside.consumer(cargo(verb)?, &dependency);
    consumer("run")?.run()?;
    // Some code is compiled only for a CPU with LZCNT, and only for a small size.
    let lzcnt = cfg!(target_arch = "x86_64").then_some("-Ctarget-feature=+lzcnt");
    consumer("check")?
        .env("CARGO_ENCODED_RUSTFLAGS", lzcnt.unwrap_or_default())
        .env("CARGO_PROFILE_DEV_OPT_LEVEL", "s")
        .run()
}
