//! Which files of a folder count, and a folder that is held in memory, as an image's is.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};

use crate::bundle::{BundleFiles, File, check_input_size};

// The parts of an OLM bundle.
pub(super) const MANIFESTS: &str = "manifests";
pub(super) const ANNOTATIONS: &str = "metadata/annotations.yaml";
pub(super) const PROPERTIES: &str = "metadata/properties.yaml";
pub(super) const DEPENDENCIES: &str = "metadata/dependencies.yaml";
/// Files that mark a folder as the input of another tool, and what to do with it.
pub(super) const TEMPLATED: [(&str, &str); 2] = [
    ("Chart.yaml", "use --chart for a Helm chart"),
    ("kustomization.yaml", "use -k, which runs `kubectl kustomize`"),
];

pub(super) fn is_manifest(path: &Path) -> bool {
    path.extension().is_some_and(|extension| ["yaml", "yml", "json"].iter().any(|known| extension == *known))
}

/// OLM reads every file of a bundle's manifests, whatever its name. What editors and file managers hide there is left out.
pub(super) fn is_bundle_manifest(path: &Path) -> bool {
    is_manifest(path) || path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
}

/// Files by their paths, under the name that messages call the whole by.
pub(crate) struct Folder {
    pub name: String,
    pub entries: BTreeMap<PathBuf, Entry>,
}

#[derive(Clone)]
pub(crate) enum Entry {
    File(Vec<u8>),
    /// A symbolic link, a device or the like.
    Special,
}

impl Folder {
    /// The OLM bundle at the root, or in the one folder that holds everything.
    pub(super) fn bundle(&self) -> Result<Option<BundleFiles>> {
        let root = self.root();
        let Some(annotations) = self.file(&root.join(ANNOTATIONS))? else { return Ok(None) };
        Ok(Some(BundleFiles {
            folder: self.name.clone(),
            manifests: self.manifests_in(&root.join(MANIFESTS), is_bundle_manifest)?,
            annotations,
            properties: self.file(&root.join(PROPERTIES))?,
            dependencies: self.file(&root.join(DEPENDENCIES))?,
        }))
    }

    /// Every file of manifests.
    pub(super) fn manifests(&self) -> Result<Vec<File>> {
        self.manifests_in(self.root(), is_manifest)
    }

    /// The deepest folder that holds all the files.
    fn root(&self) -> &Path {
        let ends = self.entries.keys().next().zip(self.entries.keys().next_back());
        let shared =
            ends.and_then(|(first, last)| first.ancestors().skip(1).find(|folder| last.starts_with(folder)));
        shared.unwrap_or(Path::new(""))
    }

    fn manifests_in(&self, folder: &Path, counts: fn(&Path) -> bool) -> Result<Vec<File>> {
        let is_marked = |(marker, _): &&(&str, &str)| self.entries.contains_key(&folder.join(marker));
        if let Some((marker, advice)) = TEMPLATED.iter().find(is_marked) {
            bail!("{} has a {marker}; pull it into a folder, and {advice}", self.name);
        }
        // A link may stand for a folder of manifests, which must not go missing unnoticed.
        let is_wanted = |(path, entry): &(&PathBuf, &Entry)| {
            path.starts_with(folder) && (counts(path) || matches!(entry, Entry::Special))
        };
        let wanted = self.entries.iter().filter(is_wanted);
        let size = |(_, entry): (_, &Entry)| if let Entry::File(bytes) = entry { bytes.len() } else { 0 };
        check_input_size(wanted.clone().map(size).sum(), &self.name)?;
        let files = wanted.map(|(path, entry)| self.open(path, entry));
        let files = files.collect::<Result<Vec<_>>>()?;
        ensure!(!files.is_empty(), "{} holds no .yaml, .yml or .json files", self.name_of(folder));
        Ok(files)
    }

    fn file(&self, path: &Path) -> Result<Option<File>> {
        self.entries.get(path).map(|entry| self.open(path, entry)).transpose()
    }

    fn open(&self, path: &Path, entry: &Entry) -> Result<File> {
        let name = self.name_of(path);
        let Entry::File(bytes) = entry else { bail!("{name} is a link or a device, and not a file") };
        Ok(File { name, bytes: bytes.clone() })
    }

    fn name_of(&self, path: &Path) -> String {
        format!("{}/{}", self.name, path.display()).trim_end_matches('/').into()
    }
}
