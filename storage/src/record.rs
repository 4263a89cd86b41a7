//! What the values in etcd hold, inside their envelope. An object is split into a small head and its large content, so that a write of
//! status or labels costs the same whatever the object holds. `docs/contributing/storage.md` describes the format.

use std::{cell::RefCell, io, sync::Arc};

use objectset_openapi::{
    RawJson,
    keys::LAST_APPLIED,
    limits,
    v1::{KindInfo, PhaseObject},
};
use uuid::Uuid;
use zstd::bulk::{Compressor, Decompressor};

use crate::{Error, Result, json::Json, rules};

const COMPRESSION_LEVEL: i32 = 3;
/// Well under etcd's default limit of 1.5 MiB a request.
pub(crate) const CHUNK_BYTES: usize = 1 << 20;
/// Escapes can make JSON up to six times as long as [`Json::size`] says.
const MAX_PLAIN_BYTES: usize = 6 * limits::REQUEST_BYTES;

thread_local! {
    // Setting one up costs more than a head's compression.
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// A head's reference to its content: the content's UUID, and its number of chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ContentId {
    pub id: Uuid,
    pub chunks: u32,
}

/// An object's phases and last-applied annotation, which its head leaves out.
/// They stand at their places in an otherwise empty object.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Content(Json);

/// The measures of a content.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Extent {
    /// The length of its JSON.
    pub text: usize,
    /// What its manifests take, each compressed by itself.
    pub packed: usize,
    pub entries: usize,
    pub has_last_applied: bool,
}

fn content_paths(kind: &KindInfo) -> [&'static [&'static str]; 2] {
    [rules::of(kind).phases, &["metadata", "annotations", LAST_APPLIED]]
}

fn copy_content(kind: &KindInfo, from: &Json, to: &mut Json) {
    for path in content_paths(kind) {
        to.set(path, from.at(path.iter().copied()).clone());
    }
}

impl Content {
    /// Picks the content out of a whole object.
    pub fn of(kind: &KindInfo, object: &Json) -> Self {
        let mut content = Json::empty_object();
        copy_content(kind, object, &mut content);
        Self(content)
    }

    /// The estimated length of the content as JSON, before compression.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    pub fn phases(&self, kind: &KindInfo) -> &Json {
        self.0.at(rules::of(kind).phases.iter().copied())
    }

    pub fn entries(&self, kind: &KindInfo) -> impl Iterator<Item = &Json> {
        self.phases(kind).items().iter().flat_map(|phase| phase["objects"].items())
    }

    pub fn manifests(&self, kind: &KindInfo) -> impl Iterator<Item = &RawJson> {
        self.entries(kind).filter_map(|entry| match &entry[rules::manifest_field(entry)] {
            Json::Raw(manifest) => Some(manifest),
            _ => None,
        })
    }

    /// Its measures, if no manifest could be compressed.
    pub fn uncompressed_extent(&self, kind: &KindInfo) -> Extent {
        Extent {
            text: self.size(),
            packed: self.manifests(kind).map(|manifest| manifest.as_str().len()).sum(),
            entries: self.entries(kind).count(),
            has_last_applied: !self.0["metadata"].is_null(),
        }
    }

    pub fn extent(&self, kind: &KindInfo) -> Extent {
        let packed = self.manifests(kind).map(AsRef::as_ref).map(|text: &[u8]| match text.len() {
            limits::COMPRESSED_FROM_BYTES.. => compress_bytes(text, limits::MANIFEST_COMPRESSION_LEVEL).len(),
            short => short,
        });
        Extent { packed: packed.sum(), ..self.uncompressed_extent(kind) }
    }

    /// Puts the content back into `head`, which gives the whole object.
    pub fn join(&self, kind: &KindInfo, mut head: Json) -> Json {
        copy_content(kind, &self.0, &mut head);
        head
    }

    /// Compresses the content with its `id`. It is stored in chunks of [`CHUNK_BYTES`].
    pub fn encode(&self, kind: &KindInfo, id: Uuid) -> Vec<u8> {
        let stored_names = PhaseObject::SYNONYMS.map(|(stored, served)| (served, stored));
        compress(id.as_bytes(), &Self(self.0.clone()).with_renamed_fields(kind, stored_names).0)
    }

    /// Reads a content from its chunks. Fails if one is missing, damaged or another object's.
    pub fn decode(kind: &'static KindInfo, id: ContentId, chunks: &[&[u8]]) -> Result<Self, String> {
        if chunks.len() != id.chunks as usize {
            return Err(format!("it has {} of its {} chunks", chunks.len(), id.chunks));
        }
        let plain = decompress(&chunks.concat())?;
        let json = plain.strip_prefix(id.id.as_bytes()).ok_or("it holds another object's content")?;
        Ok(Self(read(kind, json)?).with_renamed_fields(kind, PhaseObject::SYNONYMS))
    }

    /// Renames fields in the entries that have a `type`. The store has those with `object` and `ref`.
    fn with_renamed_fields(mut self, kind: &KindInfo, names: [(&'static str, &'static str); 2]) -> Self {
        let has_type = |entry: &Json| !entry["type"].is_null();
        if !self.entries(kind).any(has_type) {
            return self;
        }
        map_entries(kind, &mut self.0, |entry| {
            for (from, to) in names {
                if has_type(entry) && !entry[from].is_null() {
                    entry.set(&[to], entry[from].clone());
                    entry.set(&[from], Json::Null);
                }
            }
        });
        self
    }
}

/// Changes each entry of an object's phases.
pub(crate) fn map_entries(kind: &KindInfo, object: &mut Json, mut change: impl FnMut(&mut Json)) {
    let phases = rules::of(kind).phases.iter().try_fold(object, |parent, key| member(parent, key));
    for phase in items(phases) {
        items(member(phase, "objects")).iter_mut().for_each(&mut change);
    }
}

fn member<'a>(object: &'a mut Json, key: &str) -> Option<&'a mut Json> {
    if let Json::Object(members) = object { members.get_mut(key) } else { None }
}

fn items(array: Option<&mut Json>) -> &mut [Json] {
    if let Some(Json::Array(items)) = array { Arc::make_mut(items).as_mut_slice() } else { &mut [] }
}

pub(crate) fn head_of(kind: &KindInfo, object: &Json) -> Json {
    let mut head = object.clone();
    copy_content(kind, &Json::Null, &mut head);
    head.set(&["metadata", "resourceVersion"], Json::Null);
    head
}

/// Fails if the object's content or its head is over its size limit.
pub(crate) fn check_size(kind: &KindInfo, object: &Json) -> Result<()> {
    let within =
        |what, size, limit| if size > limit { Err(Error::TooLarge { what, size, limit }) } else { Ok(()) };
    let content = Content::of(kind, object);
    within("the phases and the last-applied annotation", content.size(), limits::REQUEST_BYTES)?;
    within("an object without its phases", head_of(kind, object).size(), limits::HEAD_BYTES)
}

/// Encodes the head record: the reference to `content`, and the object without content or `resourceVersion`.
pub(crate) fn encode_head(kind: &KindInfo, object: &Json, content: ContentId) -> Vec<u8> {
    let reference = [&content.id.as_bytes()[..], &content.chunks.to_be_bytes()].concat();
    compress(&reference, &head_of(kind, object))
}

/// Reads a head record into the object without its content, and the reference to that content.
pub(crate) fn decode_head(kind: &'static KindInfo, record: &[u8]) -> Result<(Json, ContentId), String> {
    let plain = decompress(record)?;
    let (id, rest) = plain.split_first_chunk().ok_or("it is cut short")?;
    let (chunks, json) = rest.split_first_chunk().ok_or("it is cut short")?;
    Ok((read(kind, json)?, ContentId { id: Uuid::from_bytes(*id), chunks: u32::from_be_bytes(*chunks) }))
}

fn read(kind: &'static KindInfo, json: &[u8]) -> Result<Json, String> {
    Json::read(str::from_utf8(json).map_err(|error| error.to_string())?, kind.schema)
        .map_err(|error| error.to_string())
}

fn compress(preamble: &[u8], json: &Json) -> Vec<u8> {
    let mut plain = preamble.to_vec();
    json.append_to(&mut plain);
    compress_bytes(&plain, COMPRESSION_LEVEL)
}

fn compress_bytes(plain: &[u8], level: i32) -> Vec<u8> {
    let compress = |compressor: &mut Compressor| -> io::Result<_> {
        compressor.set_compression_level(level)?;
        compressor.include_checksum(true)?;
        compressor.compress(plain)
    };
    COMPRESSOR.with_borrow_mut(compress).expect("compressing in memory cannot fail")
}

fn decompress(frame: &[u8]) -> Result<Vec<u8>, String> {
    let size =
        zstd::zstd_safe::get_frame_content_size(frame).ok().flatten().ok_or("it is not a zstd frame")?;
    if size > MAX_PLAIN_BYTES as u64 {
        return Err("it has the wrong length".into());
    }
    let mut plain = Vec::with_capacity(size as usize);
    let decoded = DECOMPRESSOR.with_borrow_mut(|each| each.decompress_to_buffer(frame, &mut plain));
    decoded.map(|_| plain).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use objectset_openapi::v1::{ClusterObjectSet, Kind};

    use super::*;

    #[test]
    fn no_damaged_byte_and_no_cut_goes_unnoticed() {
        let kind = ClusterObjectSet::INFO;
        let head =
            Json::read(r#"{"metadata":{"name":"a-1"},"spec":{"group":"a","revision":1}}"#, kind.schema)
                .unwrap();
        let content = ContentId { id: Uuid::from_u128(7), chunks: 1 };
        let record = encode_head(kind, &head, content);
        let intact = Ok((head, content));
        assert_eq!(decode_head(kind, &record), intact);
        for at in 0..record.len() {
            assert!(decode_head(kind, &record[..at]).is_err(), "cut at {at}");
            for bit in 0..8 {
                let mut damaged = record.clone();
                damaged[at] ^= 1 << bit;
                let read = decode_head(kind, &damaged);
                assert!(read.is_err() || read == intact, "bit {bit} of byte {at}");
            }
        }
    }
}
