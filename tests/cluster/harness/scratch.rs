//! Temporary folders that do not pile up, even when a test run is killed.

use std::{
    fs::{self, File},
    ops::Deref,
    path::{Path, PathBuf},
    sync::LazyLock,
};

/// This run's folder, locked while we live. Making it sweeps away those of finished runs.
static RUN: LazyLock<(PathBuf, File)> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sandboxes");
    fs::create_dir_all(&root).unwrap();
    let sweeping = File::open(&root).unwrap();
    sweeping.lock().unwrap();
    for run in fs::read_dir(&root).unwrap().map(|entry| entry.unwrap().path()) {
        if File::open(&run).unwrap().try_lock().is_ok() {
            fs::remove_dir_all(run).unwrap();
        }
    }
    let run = tempfile::tempdir_in(root).unwrap().keep();
    let lock = File::open(&run).unwrap();
    lock.lock().unwrap();
    (run, lock)
});

/// A folder that goes when it is dropped. After a failure it stays, for its logs, until the next run.
pub struct Scratch(PathBuf);

impl Default for Scratch {
    fn default() -> Self {
        Self(tempfile::Builder::new().prefix("dir-").tempdir_in(&RUN.0).unwrap().keep())
    }
}

impl Scratch {
    /// Writes a file, with its folders, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.0.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path.display().to_string()
    }
}

impl Deref for Scratch {
    type Target = Path;
    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("kept {}", self.0.display());
        } else {
            let _ = fs::remove_dir_all(&self.0);
        }
    }
}
