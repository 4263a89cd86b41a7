//! Finds the commit for `--version`.

use std::{env, fs, path::Path, process::Command};

fn main() {
    println!("cargo::rerun-if-env-changed=OBJECTSET_COMMIT");
    let commit = env::var("OBJECTSET_COMMIT").ok().filter(|commit| !commit.is_empty());
    let commit = commit.or_else(packaged_commit).or_else(checked_out_commit).unwrap_or("unknown".into());
    println!("cargo::rustc-env=OBJECTSET_COMMIT={commit:.12}");
}

/// The commit that `cargo package` has noted.
fn packaged_commit() -> Option<String> {
    let note = fs::read_to_string(".cargo_vcs_info.json").ok()?;
    Some(note.split_once("\"sha1\"")?.1.split('"').nth(1)?.into())
}

fn checked_out_commit() -> Option<String> {
    let git = |args: &[&str]| {
        let output = Command::new("git").arg("--git-dir=.git").args(args).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    // The log of HEAD grows with every commit and checkout.
    let log = git(&["rev-parse", "--git-path", "logs/HEAD"])?;
    if Path::new(&log).exists() {
        println!("cargo::rerun-if-changed={log}");
    }
    git(&["rev-parse", "HEAD"])
}
