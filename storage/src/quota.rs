//! The limits on a replica's memory, so that a store that was accepted can always be started on.
//!
//! Content that nobody is using stays in etcd. What must be in memory is each record's *weight*: its head and,
//! unless it is archived, what the controller keeps of each of its objects.

use std::{cell::LazyCell, collections::HashMap};

use objectset_openapi::v1::{ClusterObjectSet, Kind, KindInfo};

use crate::{
    Account, Effect, Head, Part, Store, Write, account_of, blocking,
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
    /// The share of that, in percent, for the records whose ServiceAccounts are in one namespace.
    pub team_percent: u8,
    /// For the whole objects that are kept at hand.
    pub content_cache: usize,
}

/// What fits into 1 GiB, beside the requests in progress.
impl Default for Limits {
    fn default() -> Self {
        Self { quota: 750 << 20, team_percent: 25, content_cache: 96 << 20 }
    }
}

/// Why a write is refused.
#[derive(Debug, thiserror::Error)]
#[error(
    "exceeded quota: {holder} {} KiB of {} KiB, and this would add {} KiB. Delete what you no longer need, or \
     raise {flag}",
    weight >> 10, quota >> 10, growth >> 10
)]
pub struct OverQuota {
    holder: String,
    flag: &'static str,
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

/// What the records count against the quota.
#[derive(Default)]
pub(crate) struct Weights {
    pub total: usize,
    /// By the namespace of their accounts.
    teams: HashMap<String, usize>,
}

fn team(account: &Account) -> Option<&String> {
    account.as_ref().map(|account| &account.namespace)
}

impl Weights {
    pub fn add(&mut self, head: &Head) {
        self.total += head.weight();
        if let Some(team) = team(head.account()) {
            *self.teams.entry(team.clone()).or_default() += head.weight();
        }
    }

    pub fn remove(&mut self, head: &Head) {
        self.total -= head.weight();
        if let Some((team, weight)) = team(head.account()).and_then(|team| self.teams.remove_entry(team)) {
            self.teams.extend((weight > head.weight()).then(|| (team, weight - head.weight())));
        }
    }
}

impl Store {
    /// Fails if the write would take the store past its quota, or a team past its share. Status, and a record that is being deleted, are
    /// always written.
    pub fn check_quota(&self, write: &Write, part: Part) -> Result<(), OverQuota> {
        let Write { kind, new, .. } = write;
        let is_deleting = !new["metadata"]["deletionTimestamp"].is_null();
        if write.effect() != Effect::Put || part == Part::Status || is_deleting {
            return Ok(());
        }
        let account = account_of(kind, new);
        let (total, of_team, old) = {
            let cache = self.shared.cache.read();
            let old = cache.get(kind, new["metadata"]["name"].text()).map(|entry| entry.head().clone());
            (cache.weights.total, team(&account).and_then(|team| cache.weights.teams.get(team).copied()), old)
        };
        let (content, head_size) = (Content::of(kind, new), head_of(kind, new).size());
        let most = weight(kind, new, head_size, &content.uncompressed_extent(kind));
        // Compressing is worth its time only near a limit.
        let exact = LazyCell::new(|| {
            weight(kind, new, head_size, &blocking(content.size(), || content.extent(kind)))
        });
        let excess = |used: usize, quota: usize, replaced: Option<&Head>| {
            let growth = |weight: usize| weight.saturating_sub(replaced.map_or(0, Head::weight));
            let fits = |weight| growth(weight) <= FREE_GROWTH || used + growth(weight) <= quota;
            (!fits(most) && !fits(*exact)).then(|| growth(*exact))
        };
        let Limits { quota, team_percent, .. } = self.shared.limits;
        if let Some(growth) = excess(total, quota, old.as_deref()) {
            let flag = "--store-quota together with the server's memory";
            return Err(OverQuota { holder: "the store weighs".into(), flag, weight: total, quota, growth });
        }
        let Some(namespace) = team(&account) else { return Ok(()) };
        let (weight, quota) = (of_team.unwrap_or(0), quota / 100 * usize::from(team_percent));
        let replaced = old.as_deref().filter(|old| team(old.account()) == Some(namespace));
        excess(weight, quota, replaced).map_or(Ok(()), |growth| {
            let holder = format!("the records of the ServiceAccounts in {namespace} weigh");
            Err(OverQuota { holder, flag: "the server's --team-quota", weight, quota, growth })
        })
    }
}
