//! Reading objects out of etcd.

use std::collections::HashMap;

use etcd_client::{GetOptions, KeyValue};
use futures::{Stream, TryStreamExt, stream};
use objectset_openapi::v1::KindInfo;
use uuid::Uuid;

use crate::{
    Error, Head, Object, Result, blocking,
    cache::Entry,
    etcd::Etcd,
    head::is_archived,
    json::Json,
    keys::end_of,
    object::with_revision,
    record::{self, Content, ContentId, Extent},
    seal::Opened,
    store::Shared,
};

const HEADS_PER_REQUEST: i64 = 500;
/// Each may have 1 MiB.
pub(crate) const CONTENTS_PER_REQUEST: usize = 16;

/// The chunks of contents that were read ahead.
pub(crate) type Prefetched = HashMap<Uuid, Vec<KeyValue>>;

impl Etcd {
    /// The heads whose names sort after `after`, each with the number of those that follow it.
    pub(crate) fn heads(
        &self,
        kind: &KindInfo,
        after: &str,
        revision: i64,
    ) -> impl Stream<Item = Result<(KeyValue, usize)>> {
        let end = end_of(&self.keys.heads(kind));
        let options = GetOptions::new().with_range(end).with_limit(HEADS_PER_REQUEST);
        let pages = stream::try_unfold(Some((self.keys.head(kind, after), revision)), move |position| {
            let options = options.clone();
            async move {
                let Some((last_key, revision)) = position else { return Result::<_>::Ok(None) };
                let mut page = self.get(&format!("{last_key}\0"), options, revision).await?;
                let current = page.header().map_or(0, |header| header.revision());
                let revision = if revision == 0 { current } else { revision };
                let (heads, count) = (page.take_kvs(), page.count() as usize);
                let last = heads.last().filter(|_| page.more());
                let next = last.map(|last| (String::from_utf8_lossy(last.key()).into_owned(), revision));
                Ok(Some((stream::iter(heads.into_iter().zip((0..count).rev()).map(Ok)), next)))
            }
        });
        pages.try_flatten()
    }

    /// Opens and decodes a head. The error says how it is damaged.
    pub(crate) fn decode_head<'a>(
        &self,
        kind: &'static KindInfo,
        stored: &'a KeyValue,
    ) -> Result<(Opened<'a>, Json, ContentId), String> {
        let opened = self.open(stored)?;
        let (json, content) = record::decode_head(kind, &opened.payload)?;
        Ok((opened, json, content))
    }

    /// The chunks of several contents, in one request. Those that have more than one chunk are left out.
    pub(crate) async fn prefetch(
        &self,
        contents: impl Iterator<Item = ContentId>,
        revision: i64,
    ) -> Result<Prefetched> {
        let ids: Vec<_> = contents.filter(|each| each.chunks == 1).map(|each| each.id).collect();
        if ids.is_empty() {
            return Ok(Prefetched::new());
        }
        let found = self.get_prefixes(ids.iter().map(|id| self.keys.chunks(*id)), revision).await?;
        Ok(ids.into_iter().zip(found).collect())
    }

    /// The content of the object `name` as of `revision` or, with 0, now.
    pub(crate) async fn content(
        &self,
        (kind, name): (&'static KindInfo, &str),
        id: ContentId,
        revision: i64,
        prefetched: &mut Prefetched,
    ) -> Result<Content> {
        let prefix = self.keys.chunks(id.id);
        let found = match prefetched.remove(&id.id) {
            Some(found) => found,
            None => self.get(&prefix, GetOptions::new().with_prefix(), revision).await?.take_kvs(),
        };
        let decode = || {
            let chunks = found.iter().map(|chunk| self.open(chunk)).collect::<Result<Vec<_>, _>>()?;
            Content::decode(kind, id, &Vec::from_iter(chunks.iter().map(|chunk| &*chunk.payload)))
        };
        blocking(found.iter().map(|chunk| chunk.value().len()).sum(), decode).map_err(|problem| {
            Error::Damaged {
                key: prefix,
                problem: format!("{problem} (it is the content of {:?})", self.keys.head(kind, name)),
            }
        })
    }
}

/// What etcd holds under a name, as far as it can be read.
pub(crate) struct Loaded {
    pub name: String,
    pub entry: Entry,
    /// The whole object, if its content was not known.
    pub object: Option<Object>,
}

impl Shared {
    /// Decodes a head, and checks and measures its content if that is new.
    pub(crate) async fn load(
        &self,
        kind: &'static KindInfo,
        stored: &KeyValue,
        revision: i64,
    ) -> Result<Loaded> {
        self.complete(kind, self.decode(kind, stored), revision, &mut Prefetched::new()).await
    }

    /// The same for several heads, whose contents are read in one request. `take` gets them one by one.
    pub(crate) async fn load_all(
        &self,
        kind: &'static KindInfo,
        stored: &[KeyValue],
        revision: i64,
        mut take: impl FnMut(Loaded),
    ) -> Result<()> {
        let decoded = Vec::from_iter(stored.iter().map(|stored| self.decode(kind, stored)));
        let heads = decoded.iter().flat_map(|each| &each.head);
        let unknown = heads.filter(|(.., known)| known.is_none()).map(|(.., id, _)| *id);
        let mut prefetched = self.etcd.prefetch(Vec::from_iter(unknown).into_iter(), revision).await?;
        for each in decoded {
            take(self.complete(kind, each, revision, &mut prefetched).await?);
        }
        Ok(())
    }

    fn decode<'a>(&self, kind: &'static KindInfo, stored: &'a KeyValue) -> Decoded<'a> {
        let name = self.etcd.keys.parse_head(stored.key()).map_or("", |it| it.1).to_owned();
        let head = self
            .etcd
            .decode_head(kind, stored)
            .map(|(opened, json, id)| (opened, json, id, self.known(kind, &name, id)));
        Decoded { stored, name, head }
    }

    async fn complete(
        &self,
        kind: &'static KindInfo,
        Decoded { stored, name, head }: Decoded<'_>,
        revision: i64,
        prefetched: &mut Prefetched,
    ) -> Result<Loaded> {
        let whole = async {
            let key = || self.etcd.keys.head(kind, &name);
            let (opened, json, id, known) = head.map_err(|problem| Error::Damaged { key: key(), problem })?;
            let content = match known {
                Some(Known::Measured(extent)) => {
                    return Ok((Head::new(kind, (stored, opened), &json, id, extent), None));
                }
                Some(Known::Committing(content)) => content,
                None => self.etcd.content((kind, &name), id, revision, prefetched).await?,
            };
            let extent = match is_archived(&json) {
                true => content.uncompressed_extent(kind),
                false => blocking(content.size(), || content.extent(kind)),
            };
            let head = Head::new(kind, (stored, opened), &json, id, extent);
            let object = head.join(with_revision(json, head.revision), &content);
            Ok((head, Some(object)))
        };
        let (entry, object) = match whole.await {
            Ok((head, object)) => (Entry::Intact(head.into()), object),
            Err(Error::Damaged { key, problem }) => {
                (Entry::Damaged(self.etcd.damage(kind, stored, key, problem).into()), None)
            }
            Err(error) => return Err(error),
        };
        Ok(Loaded { name, entry, object })
    }

    /// What spares the reading of a content.
    fn known(&self, kind: &KindInfo, name: &str, id: ContentId) -> Option<Known> {
        let current = self.cache.read().get(kind, name).map(|entry| entry.head().clone());
        let measured = current.filter(|head| head.content == id).map(|head| Known::Measured(head.extent));
        measured.or_else(|| self.committing.lock().get(&id.id).cloned().map(Known::Committing))
    }
}

/// A stored head, before its content is read.
struct Decoded<'a> {
    stored: &'a KeyValue,
    name: String,
    head: Result<(Opened<'a>, Json, ContentId, Option<Known>), String>,
}

enum Known {
    Measured(Extent),
    Committing(Content),
}

impl Head {
    /// The whole object, from this head's `json`.
    pub(crate) fn join(&self, json: Json, content: &Content) -> Object {
        let json = content.join(self.kind, json);
        Object { kind: self.kind, json, revision: self.revision, content: self.content }
    }
}
