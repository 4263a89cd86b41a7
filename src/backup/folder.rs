//! A folder of backups, whose names sort by time.

use std::{
    fs,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use tempfile::NamedTempFile;
use uuid::Uuid;

const NAME: &str = "objectset-%Y%m%dT%H%M%S%.3fZ.jsonl.gz";
/// What the name of an encrypted backup has after that.
const ENCRYPTED: &str = "age";
/// The file that tells this folder from any other.
const IDENTITY: &str = ".objectset-folder";

/// The path for a backup that is made now.
pub(super) fn next(folder: &Path) -> PathBuf {
    folder.join(Timestamp::now().strftime(NAME).to_string())
}

/// The path of a backup once it is encrypted.
pub(super) fn encrypted(path: &Path) -> PathBuf {
    path.with_added_extension(ENCRYPTED)
}

pub(super) fn is_encrypted(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == ENCRYPTED)
}

/// The folder's UUID, which it gets on first use.
pub(super) fn identity(folder: &Path) -> Result<String> {
    let path = folder.join(IDENTITY);
    let read = || {
        if !path.try_exists()? {
            let partial = partial_file(&path)?;
            fs::write(&partial, Uuid::new_v4().to_string())?;
            persist(partial, &path)?;
        }
        anyhow::Ok(fs::read_to_string(&path)?.trim().parse::<Uuid>()?.to_string())
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}

/// A file beside `path` that only its owner can read, and that goes unless it is persisted.
pub(super) fn partial_file(path: &Path) -> Result<NamedTempFile> {
    let folder = std::path::absolute(path)?.parent().context("it is no file")?.to_owned();
    Ok(tempfile::Builder::new().prefix(".partial-").tempfile_in(folder)?)
}

/// Gives a whole file its name. Both are on the disk when this returns, so an older backup may go.
pub(super) fn persist(partial: NamedTempFile, path: &Path) -> Result<()> {
    partial.as_file().sync_all()?;
    let folder = fs::File::open(partial.path().parent().context("it is no file")?)?;
    partial.persist(path)?;
    Ok(folder.sync_all()?)
}

/// The folder's backups, oldest first. Files with other names are not among them.
pub(super) fn backups(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.with_context(|| format!("cannot read {}", folder.display()))?;
    let is_backup = |path: &PathBuf| {
        let name = if is_encrypted(path) { path.file_stem() } else { path.file_name() };
        name.is_some_and(|name| jiff::fmt::strtime::parse(NAME, name.as_encoded_bytes()).is_ok())
    };
    let mut paths: Vec<_> = entries.iter().map(fs::DirEntry::path).filter(is_backup).collect();
    paths.sort();
    Ok(paths)
}

/// Deletes all but the newest backups.
pub(super) fn prune(folder: &Path, keep: NonZeroUsize) -> Result<()> {
    for path in backups(folder)?.iter().rev().skip(keep.get()) {
        fs::remove_file(path).with_context(|| format!("cannot delete {}", path.display()))?;
    }
    Ok(())
}
