//! Where things are in etcd. `docs/contributing/storage.md` describes the layout.

use objectset_openapi::v1::{KINDS, KindInfo};
use uuid::Uuid;

/// Builds the etcd keys of one API group.
#[derive(Clone, Debug)]
pub(crate) struct Keys {
    root: String,
    group: String,
}

impl Keys {
    /// Places all keys under `<prefix>/<group>/`.
    pub fn new(prefix: &str, group: &str) -> Self {
        Self { root: format!("{}/{group}", prefix.trim_end_matches('/')), group: group.into() }
    }

    /// The API group whose objects these keys hold.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// The prefix of the marker and the heads: all that the cache watches.
    pub fn index(&self) -> String {
        format!("{}/index/", self.root)
    }

    /// The key of the marker. Every write touches it, and its value is the store's identity.
    pub fn marker(&self) -> String {
        self.index() + "marker"
    }

    /// The key whose every change fails the transactions that were sent before it.
    pub fn fence(&self) -> String {
        self.index() + "fence"
    }

    /// The key of the note on which keys the records are sealed with.
    pub fn sealing(&self) -> String {
        self.index() + "sealing"
    }

    /// The key under which a transaction leaves its identifier. There are 256 of them.
    pub fn receipt(&self, transaction: Uuid) -> String {
        format!("{}/receipts/{:02x}", self.root, transaction.as_bytes()[0])
    }

    /// The key that a replica holds while it defragments a member.
    pub fn defragmenting(&self) -> String {
        format!("{}/defragmenting", self.root)
    }

    /// The prefix of the heads of one kind.
    pub fn heads(&self, kind: &KindInfo) -> String {
        format!("{}{}/", self.index(), kind.plural)
    }

    /// The key of an object's head: the record of all but its phases and last-applied annotation.
    pub fn head(&self, kind: &KindInfo, name: &str) -> String {
        self.heads(kind) + name
    }

    /// Reads the kind and the name from the key of a head. `None` for any other key.
    pub fn parse_head<'a>(&self, key: &'a [u8]) -> Option<(&'static KindInfo, &'a str)> {
        let (plural, name) = str::from_utf8(key).ok()?.strip_prefix(&self.index())?.split_once('/')?;
        Some((KINDS.iter().find(|kind| kind.plural == plural)?, name))
    }

    /// The prefix of all chunks.
    pub fn contents(&self) -> String {
        format!("{}/content/", self.root)
    }

    /// The prefix of the chunks of one content.
    pub fn chunks(&self, content: Uuid) -> String {
        format!("{}{content}/", self.contents())
    }

    /// The key of one chunk of a content.
    pub fn chunk(&self, content: Uuid, index: usize) -> String {
        format!("{}{index:04}", self.chunks(content))
    }

    /// The prefix of the keys that mark uploads in progress.
    pub fn uploads(&self) -> String {
        format!("{}/uploads/", self.root)
    }

    /// The key that marks an upload.
    /// It exists from the first chunk of large content until a head refers to it or it is swept.
    pub fn upload(&self, content: Uuid) -> String {
        format!("{}{content}", self.uploads())
    }
}

/// The end of the range of the keys under a prefix that ends in '/', after which comes '0'.
pub(crate) fn end_of(prefix: &str) -> String {
    format!("{}0", prefix.trim_end_matches('/'))
}
