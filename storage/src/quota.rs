//! The limits on a replica's memory, so that a store that was accepted can always be started on.
//!
//! Content that nobody is using stays in etcd. What must be in memory is each record's *weight*: its head and,
//! unless it is archived, what the controller keeps of each of its objects.

use objectset_openapi::v1::{ClusterObjectSet, Kind, KindInfo};

use crate::{
    Effect, Head, Part, Store, Write, blocking,
    head::is_archived,
    json::Json,
    record::{Content, Extent, head_of},
};

/// What a leader takes for each record, and for each object that a set or a template declares. They are measured.
const RECORD_BYTES: usize = 4_096;
const SET_ENTRY_BYTES: usize = 2_560;
const TEMPLATE_ENTRY_BYTES: usize = 768;
/// A write that adds no more than this always passes, as those on the way to a deletion must.
const FREE_GROWTH: usize = 2 << 10;

/// How much memory a store may take, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For the weight of all records.
    pub quota: usize,
    /// For the whole objects that are kept at hand.
    pub content_cache: usize,
}

/// What fits into 1 GiB, beside the requests in progress.
impl Default for Limits {
    fn default() -> Self {
        Self { quota: 750 << 20, content_cache: 96 << 20 }
    }
}

/// Why a write is refused.
#[derive(Debug, thiserror::Error)]
#[error(
    "exceeded quota: the store weighs {} KiB of {} KiB, and this would add {} KiB. Delete what you no longer \
     need, or raise --store-quota together with the server's memory",
    weight >> 10, quota >> 10, growth >> 10
)]
pub struct OverQuota {
    weight: usize,
    quota: usize,
    growth: usize,
}

/// `summary` may be the whole object.
fn weight(kind: &KindInfo, summary: &Json, head_size: usize, extent: &Extent) -> usize {
    let entry = if kind == ClusterObjectSet::INFO { SET_ENTRY_BYTES } else { TEMPLATE_ENTRY_BYTES };
    RECORD_BYTES + head_size + if is_archived(summary) { 0 } else { extent.entries * entry + extent.packed }
}

impl Head {
    pub(crate) fn weight(&self) -> usize {
        weight(self.kind, self.summary(), self.size, &self.extent)
    }
}

impl Store {
    /// Fails if the write would take the store past its quota. Status, and a record that is being deleted, are
    /// always written.
    pub fn check_quota(&self, write: &Write, part: Part) -> Result<(), OverQuota> {
        let Write { kind, new, .. } = write;
        let is_deleting = !new["metadata"]["deletionTimestamp"].is_null();
        if write.effect() != Effect::Put || part == Part::Status || is_deleting {
            return Ok(());
        }
        let (total, old) = {
            let cache = self.shared.cache.read();
            (cache.weight, cache.get(kind, new["metadata"]["name"].text()).map(|entry| entry.head().weight()))
        };
        let (quota, content) = (self.shared.limits.quota, Content::of(kind, new));
        let head_size = head_of(kind, new).size();
        let growth = |extent| weight(kind, new, head_size, &extent).saturating_sub(old.unwrap_or(0));
        // Compressing is worth its time only near the quota.
        if total + growth(content.uncompressed_extent(kind)) <= quota {
            return Ok(());
        }
        match growth(blocking(content.size(), || content.extent(kind))) {
            growth if growth <= FREE_GROWTH || total + growth <= quota => Ok(()),
            growth => Err(OverQuota { weight: total, quota, growth }),
        }
    }
}
