//! Gets of objects, and lists of their heads, which are all in memory.

use std::{pin::pin, sync::Arc};

use futures::TryStreamExt;
use objectset_openapi::v1::KindInfo;

use crate::{
    Account, Detail, Error, Freshness, Head, Object, Result, Store,
    cache::{Cache, Entry},
};

/// Which heads a list wants.
pub struct HeadRange<'a> {
    /// Only names that sort after this one.
    pub after: &'a str,
    /// The most heads to return.
    pub limit: Option<usize>,
    /// Only heads that pass this.
    pub filter: &'a Filter<'a>,
}

/// Judges a head, given the accounts that its group has now.
type Filter<'a> = dyn Fn(&Head, &[Account]) -> bool + Sync + 'a;

impl HeadRange<'_> {
    /// Every head.
    pub const ALL: HeadRange<'static> = HeadRange { after: "", limit: None, filter: &|_, _| true };
}

/// The answer to a list.
#[derive(Debug)]
pub struct Page {
    /// The heads of the objects, in the order of their names.
    pub objects: Vec<Arc<Head>>,
    /// The etcd revision that the page reflects.
    pub revision: i64,
    /// How many objects follow the page, whether or not they pass the filter.
    pub remaining: usize,
}

impl Page {
    fn is_full(&self, limit: Option<usize>) -> bool {
        limit.is_some_and(|limit| self.objects.len() >= limit)
    }

    fn offer(&mut self, object: &Arc<Head>, filter: &Filter, cache: &Cache) {
        if filter(object, &cache.accounts(object.group())) {
            self.objects.push(object.clone());
        }
    }
}

impl Store {
    /// The object of this name, if there is one. A record that cannot be read is an [`Error::Damaged`], and
    /// never `None`.
    pub async fn get(
        &self,
        kind: &KindInfo,
        name: &str,
        freshness: Freshness,
    ) -> Result<Option<Arc<Object>>> {
        self.get_with(Detail::Whole, kind, name, freshness).await
    }

    /// Like [`Self::get`], for a reader that may need less.
    pub async fn get_with(
        &self,
        detail: Detail,
        kind: &KindInfo,
        name: &str,
        freshness: Freshness,
    ) -> Result<Option<Arc<Object>>> {
        let found = self.shared.read(freshness, |cache| {
            Ok(cache.get(kind, name).map(Entry::intact).transpose()?.map(|head| (head, cache.revision)))
        });
        let Some((head, revision)) = found.await? else { return Ok(None) };
        self.object(&head, revision, detail).await.map(Some)
    }

    /// Lists heads in the order of their names. A damaged record has that of its
    /// [placeholder](crate::Damage::placeholder).
    pub async fn heads(
        &self,
        kind: &'static KindInfo,
        freshness: Freshness,
        range: &HeadRange<'_>,
    ) -> Result<Page> {
        let cached = self.shared.read(freshness, |cache| {
            if let Freshness::Exact(revision) = freshness
                && revision != cache.revision
            {
                return Ok(Err(revision));
            }
            let mut page = Page { objects: Vec::new(), revision: cache.revision, remaining: 0 };
            let mut entries = cache.after(kind, range.after);
            while !page.is_full(range.limit)
                && let Some(entry) = entries.next()
            {
                page.offer(entry.head(), range.filter, cache);
            }
            Ok(Ok(Page { remaining: entries.count(), ..page }))
        });
        match cached.await? {
            Ok(page) => Ok(page),
            Err(revision) => self.heads_from_etcd(kind, revision, range).await,
        }
    }

    async fn heads_from_etcd(
        &self,
        kind: &'static KindInfo,
        revision: i64,
        range: &HeadRange<'_>,
    ) -> Result<Page> {
        if !self.shared.etcd.sealing(revision).await?.is_opened_by(&self.shared.etcd.keyring) {
            return Err(Error::Expired(revision));
        }
        let mut page = Page { objects: Vec::new(), revision, remaining: 0 };
        let mut heads = pin!(self.shared.etcd.heads(kind, range.after, revision));
        while !page.is_full(range.limit)
            && let Some((head, following)) = heads.try_next().await?
        {
            let entry = self.shared.load(kind, &head, revision).await?.entry;
            page.offer(entry.head(), range.filter, &self.shared.cache.read());
            page.remaining = following;
        }
        Ok(page)
    }
}
