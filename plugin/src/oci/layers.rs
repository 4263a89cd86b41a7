//! Stacks an image's layers in memory. Nothing is written to the disk.

use std::{
    collections::BTreeMap,
    io::Read,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;
use tar::{Archive, EntryType};

use super::manifest::Descriptor;
use crate::folder::{Entry, Folder};

/// The most that the layers of one image may hold together, once they are unpacked.
const UNPACKED_BYTES: u64 = 128 << 20;
const ENTRIES: usize = 20_000;
const PATH_BYTES: usize = 4_096;
/// An entry with this before its name removes the file of that name from the layers below.
const WHITEOUT: &str = ".wh.";
/// An entry of this name empties its folder in the layers below.
const OPAQUE: &str = ".wh..wh..opq";

/// The files of the layers that were added so far.
#[derive(Default)]
pub(super) struct Layers {
    entries: BTreeMap<PathBuf, Entry>,
    seen: usize,
    unpacked: u64,
}

impl Layers {
    /// Puts a layer on top: an archive, or one file as `oras push` sends it.
    pub(super) fn add(&mut self, layer: &Descriptor, bytes: &[u8]) -> Result<()> {
        let title = layer.title();
        // `oras push` calls any file a tar archive, so there the name decides.
        let is_named =
            |endings: &[&str]| title.is_some_and(|title| endings.iter().any(|end| title.ends_with(end)));
        let media_type = &layer.media_type;
        if media_type.ends_with("gzip") || is_named(&[".tar.gz", ".tgz"]) {
            self.unpack(MultiGzDecoder::new(bytes))
        } else if media_type.ends_with("zstd") {
            self.unpack(zstd::Decoder::new(bytes)?)
        } else if let Some(title) = title.filter(|_| !is_named(&[".tar"])) {
            self.count(bytes.len() as u64)?;
            self.entries.insert(inside(Path::new(title))?, Entry::File(bytes.to_vec()));
            Ok(())
        } else {
            ensure!(
                media_type.ends_with("tar"),
                "its media type {media_type} is no archive, and it has no title"
            );
            self.unpack(bytes)
        }
    }

    fn count(&mut self, bytes: u64) -> Result<()> {
        self.unpacked = self.unpacked.saturating_add(bytes);
        let mebibytes = UNPACKED_BYTES >> 20;
        ensure!(self.unpacked <= UNPACKED_BYTES, "the image unpacks to more than {mebibytes} MiB");
        Ok(())
    }

    fn unpack(&mut self, stream: impl Read) -> Result<()> {
        let room = UNPACKED_BYTES - self.unpacked + 1;
        let mut stream = stream.take(room);
        let read = self.read_archive(&mut stream);
        // An archive that the limit cut off looks damaged, or complete.
        self.count(room - stream.limit())?;
        for (path, entry) in read? {
            self.remove_below(&path);
            self.entries.insert(path, entry);
        }
        Ok(())
    }

    /// Returns the archive's files, and carries out its whiteouts, which do not concern those files.
    fn read_archive(&mut self, stream: impl Read) -> Result<BTreeMap<PathBuf, Entry>> {
        let mut added = BTreeMap::new();
        for entry in Archive::new(stream).entries()? {
            let mut entry = entry.context("it is not a sound archive")?;
            self.seen += 1;
            ensure!(self.seen <= ENTRIES, "the image has more than {ENTRIES} files");
            let path = inside(&entry.path()?)?;
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if let Some(removed) = name.strip_prefix(WHITEOUT) {
                self.remove_below(&path.with_file_name(if name == OPAQUE { "" } else { removed }));
                continue;
            }
            let content = match entry.header().entry_type() {
                EntryType::Directory | EntryType::XGlobalHeader => continue,
                EntryType::Regular => {
                    let mut bytes = Vec::new();
                    entry.read_to_end(&mut bytes)?;
                    ensure!(bytes.len() as u64 == entry.size(), "{} is cut short", path.display());
                    Entry::File(bytes)
                }
                EntryType::Link => {
                    let target = inside(&entry.link_name()?.unwrap_or_default())?;
                    let content = added.get(&target).cloned().unwrap_or(Entry::Special);
                    if let Entry::File(bytes) = &content {
                        self.count(bytes.len() as u64)?;
                    }
                    content
                }
                _ => Entry::Special,
            };
            added.insert(path, content);
        }
        Ok(added)
    }

    fn remove_below(&mut self, root: &Path) {
        let below = self.entries.range(root.to_owned()..).map(|(path, _)| path);
        let below: Vec<_> = below.take_while(|path| path.starts_with(root)).cloned().collect();
        for path in below {
            self.entries.remove(&path);
        }
    }

    pub(super) fn into_folder(self, name: String) -> Folder {
        Folder { name, entries: self.entries }
    }
}

/// A path from the image's root. Docker writes some with a leading slash.
fn inside(path: &Path) -> Result<PathBuf> {
    ensure!(path.as_os_str().len() <= PATH_BYTES, "a path is longer than {PATH_BYTES} bytes");
    let mut inside = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => inside.push(name),
            Component::CurDir | Component::RootDir => {}
            Component::ParentDir | Component::Prefix(_) => {
                bail!("the path {} leaves the archive", path.display())
            }
        }
    }
    Ok(inside)
}

#[cfg(test)]
mod tests {
    use std::io;

    use tar::{Builder, Header};

    use super::*;

    fn header(path: &str, kind: EntryType, size: u64) -> Header {
        let mut header = Header::new_gnu();
        // `set_path` would refuse the paths that these tests are about.
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        header
    }

    fn archive(files: &[(&str, &str)]) -> Vec<u8> {
        let mut archive = Builder::new(Vec::new());
        for (path, text) in files {
            archive.append(&header(path, EntryType::Regular, text.len() as u64), text.as_bytes()).unwrap();
        }
        archive.into_inner().unwrap()
    }

    fn listing(layers: &Layers) -> Vec<String> {
        let line = |(path, entry): (&PathBuf, &Entry)| match entry {
            Entry::File(bytes) => format!("{}={}", path.display(), String::from_utf8_lossy(bytes)),
            Entry::Special => format!("{} is special", path.display()),
        };
        layers.entries.iter().map(line).collect()
    }

    #[test]
    fn a_layer_replaces_and_removes_only_what_lies_below_it() {
        let mut layers = Layers::default();
        let lower = [
            ("./a/1", "old"),
            ("a/2", "old"),
            ("/b/1", "old"),
            ("bb", "old"),
            ("c/1", "old"),
            ("d/1", "old"),
        ];
        layers.unpack(&archive(&lower)[..]).unwrap();
        let upper = [("a/1", "new"), (".wh.b", ""), ("c/2", "new"), ("c/.wh..wh..opq", ""), ("d", "new")];
        layers.unpack(&archive(&upper)[..]).unwrap();
        assert_eq!(listing(&layers), ["a/1=new", "a/2=old", "bb=old", "c/2=new", "d=new"]);
    }

    #[test]
    fn hard_links_are_copies_and_symbolic_links_are_not_followed() {
        let mut archive = Builder::new(Vec::new());
        archive.append(&header("a", EntryType::Regular, 1), &b"1"[..]).unwrap();
        archive.append_link(&mut header("", EntryType::Link, 0), "b", "a").unwrap();
        archive.append_link(&mut header("", EntryType::Symlink, 0), "c", "../a").unwrap();
        let mut layers = Layers::default();
        layers.unpack(&archive.into_inner().unwrap()[..]).unwrap();
        assert_eq!(listing(&layers), ["a=1", "b=1", "c is special"]);
    }

    #[test]
    fn bad_archives_are_refused_by_name() {
        let refusal = |stream: &mut dyn Read| format!("{:#}", Layers::default().unpack(stream).unwrap_err());
        assert_eq!(refusal(&mut &archive(&[("a/../../b", "")])[..]), "the path a/../../b leaves the archive");
        assert_eq!(refusal(&mut &archive(&[("a", "text")])[..514]), "a is cut short");
        let many = archive(&vec![("a", ""); ENTRIES + 1]);
        assert_eq!(refusal(&mut &many[..]), "the image has more than 20000 files");

        let mut nearly_full = Layers { unpacked: UNPACKED_BYTES - 1_024, ..Layers::default() };
        let endless = header("a", EntryType::Regular, 1 << 32);
        let error = nearly_full.unpack(endless.as_bytes().chain(io::repeat(0))).unwrap_err();
        assert_eq!(error.to_string(), "the image unpacks to more than 128 MiB");
    }
}
