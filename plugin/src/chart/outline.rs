//! A chart without its templates: its `crds/`, and what decides which of its subcharts are enabled.

use std::{
    collections::BTreeMap,
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;
use walkdir::WalkDir;

use crate::{bundle::File, folder::is_manifest};

/// The most that a chart's archives may unpack to, all together.
const UNPACKED_BYTES: u64 = 256 << 20;
const NESTED_ARCHIVES: usize = 16;
const SETTINGS: [&str; 4] = [".helmignore", "Chart.yaml", "requirements.yaml", "values.yaml"];

/// Files by their paths in the chart. The archive of a subchart counts as a folder.
#[derive(Default)]
pub(super) struct Outline {
    files: BTreeMap<PathBuf, Vec<u8>>,
    unpacked: u64,
}

/// The part of a path that is inside of its own chart or subchart.
fn inner(path: &Path) -> &Path {
    let mut parts = path.iter();
    match (parts.next(), parts.next(), parts.as_path()) {
        (Some(folder), Some(_), rest) if folder == "charts" && rest != Path::new("") => inner(rest),
        _ => path,
    }
}

fn is_definition(path: &Path) -> bool {
    inner(path).starts_with("crds") && is_manifest(path)
}

impl Outline {
    /// Reads a chart's folder or archive.
    pub(super) fn read(chart: &Path) -> Result<Self> {
        let mut outline = Self::default();
        if !chart.is_dir() {
            outline.unpack(Path::new(""), &mut fs::File::open(chart)?, 0)?;
            return Ok(outline);
        }
        let matters = |entry: &walkdir::DirEntry| {
            entry.depth() != 1
                || !entry.file_type().is_dir()
                || ["charts", "crds"].iter().any(|it| entry.file_name() == *it)
        };
        for entry in WalkDir::new(chart).follow_links(true).into_iter().filter_entry(matters) {
            let entry = entry?;
            if entry.file_type().is_file() {
                outline.add(entry.path().strip_prefix(chart)?, &mut fs::File::open(entry.path())?, 0)?;
            }
        }
        Ok(outline)
    }

    fn add(&mut self, path: &Path, content: &mut dyn Read, depth: usize) -> Result<()> {
        let inner = inner(path);
        let is_archive =
            inner.parent() == Some(Path::new("charts")) && inner.extension() == Some("tgz".as_ref());
        if is_archive {
            self.unpack(&path.with_extension(""), content, depth + 1)
                .with_context(|| path.display().to_string())?;
        } else if is_definition(path) || SETTINGS.iter().any(|name| inner == Path::new(name)) {
            content.take(UNPACKED_BYTES).read_to_end(self.files.entry(path.into()).or_default())?;
        }
        Ok(())
    }

    fn unpack(&mut self, folder: &Path, zipped: &mut dyn Read, depth: usize) -> Result<()> {
        ensure!(depth <= NESTED_ARCHIVES, "its archives are nested more than {NESTED_ARCHIVES} deep");
        for entry in tar::Archive::new(MultiGzDecoder::new(zipped).take(2 * UNPACKED_BYTES)).entries()? {
            let mut entry = entry?;
            self.unpacked = self.unpacked.saturating_add(entry.size());
            ensure!(self.unpacked <= UNPACKED_BYTES, "it unpacks to more than {} MiB", UNPACKED_BYTES >> 20);
            // The first part is the chart's name.
            let path = PathBuf::from_iter(entry.path()?.iter().skip(1));
            ensure!(path.iter().all(|part| part != ".."), "{} leaves the chart", path.display());
            if entry.header().entry_type().is_file() {
                self.add(&folder.join(path), &mut entry, depth)?;
            }
        }
        Ok(())
    }

    /// The files of every `crds/`, whether or not its subchart is enabled.
    pub(super) fn definitions(&self) -> Vec<File> {
        let file = |(path, bytes): (&PathBuf, &Vec<u8>)| File {
            name: path.display().to_string(),
            bytes: bytes.clone(),
        };
        self.files.iter().filter(|(path, _)| is_definition(path)).map(file).collect()
    }

    pub(super) fn has_definitions_in_subcharts(&self) -> bool {
        self.files.keys().any(|path| is_definition(path) && path.starts_with("charts"))
    }

    /// Writes it out as a chart, which renders to the `crds/` alone.
    pub(super) fn write(&self, folder: &Path) -> Result<()> {
        for (path, bytes) in self.files.iter().map(|(path, bytes)| (folder.join(path), bytes)) {
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            fs::write(path, bytes)?;
        }
        Ok(())
    }
}
