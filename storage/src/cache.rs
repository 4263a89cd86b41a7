//! The head of every object, with the recent changes that watches are served from.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    ops::Bound,
    sync::Arc,
    time::Duration,
};

use objectset_openapi::v1::KindInfo;
use tokio::time::Instant;

use crate::{Accounts, Damage, Error, Head, Result, Sealing, Stamp, quota::Weights, record::ContentId};

/// History beyond this size is dropped, once it is old enough for every live watcher to have read it.
const HISTORY_BYTES: usize = 8 << 20;
const HISTORY_MIN_AGE: Duration = Duration::from_secs(5);
/// History beyond this size is dropped at any age.
const HISTORY_MAX_BYTES: usize = 128 << 20;
/// What remembering a change takes, besides the old head's text.
const CHANGE_BYTES: usize = 256;

/// Whether the cache can be served from.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Health {
    /// Requests wait a moment, and watches stay open.
    #[default]
    Connecting,
    Serving,
    Unavailable(String),
}

/// What is stored under a name. A damaged record keeps its place, so that it never reads as "not found".
#[derive(Clone)]
pub(crate) enum Entry {
    Intact(Arc<Head>),
    Damaged(Arc<Damage>),
}

impl Entry {
    /// The head, or the error that names the damage.
    pub fn intact(&self) -> Result<Arc<Head>> {
        match self {
            Self::Intact(head) => Ok(head.clone()),
            Self::Damaged(damage) => Err(damage.error()),
        }
    }

    /// The head of the object, or of its placeholder.
    pub fn head(&self) -> &Arc<Head> {
        match self {
            Self::Intact(head) => head,
            Self::Damaged(damage) => &damage.listed,
        }
    }

    fn is_damaged(&self) -> bool {
        matches!(self, Self::Damaged(_))
    }
}

/// One change of one object. `old` is absent for a creation, and `new` for a removal. The old head was current up
/// to the revision before.
#[derive(Clone, Debug)]
pub struct Change {
    /// The object's kind.
    pub kind: &'static KindInfo,
    /// The etcd revision of the change.
    pub revision: i64,
    /// The head before it.
    pub old: Option<Arc<Head>>,
    /// The head after it.
    pub new: Option<Arc<Head>>,
    /// The accounts of the object's group, before and after it.
    pub accounts: [Accounts; 2],
}

impl Change {
    /// Whether the group lives on with other accounts.
    pub fn changes_accounts(&self) -> bool {
        let [before, after] = &self.accounts;
        before != after && !before.is_empty() && !after.is_empty()
    }
}

struct Remembered {
    event: Change,
    at: Instant,
    bytes: usize,
}

/// The entries by resource and name.
pub(crate) type Objects = BTreeMap<&'static str, BTreeMap<String, Entry>>;

/// The store as of one revision, and the changes that led there.
#[derive(Default)]
pub(crate) struct Cache {
    pub health: Health,
    /// The etcd revision of the last change that the cache holds.
    pub revision: i64,
    /// The store that the objects came from. `None` until they are loaded.
    pub stamp: Option<Stamp>,
    pub sealing: Sealing,
    /// Counts the loads. No watch continues from one into the next.
    pub epoch: u64,
    pub weights: Weights,
    objects: Objects,
    /// Those of each group that has records.
    accounts: HashMap<Box<str>, Accounts>,
    /// How many entries of each resource are damaged.
    damaged: BTreeMap<&'static str, usize>,
    history: VecDeque<Remembered>,
    history_bytes: usize,
    /// History holds every change after this revision.
    history_start: i64,
}

impl Cache {
    pub fn replace(&mut self, objects: Objects, revision: i64, stamp: Option<Stamp>, sealing: Sealing) {
        let (health, epoch) = (self.health.clone(), self.epoch + 1);
        let count =
            |entries: &BTreeMap<String, Entry>| entries.values().filter(|each| each.is_damaged()).count();
        let damaged = objects.iter().map(|(resource, entries)| (*resource, count(entries))).collect();
        *self = Self {
            health,
            epoch,
            objects,
            damaged,
            revision,
            stamp,
            sealing,
            history_start: revision,
            ..Self::default()
        };
        let heads = self.objects.values().flat_map(BTreeMap::values).map(|entry| entry.head().clone());
        for head in Vec::from_iter(heads) {
            self.weights.add(&head);
            if !self.accounts.contains_key(head.group()) {
                self.recount_accounts(head.group());
            }
        }
    }

    pub fn get(&self, kind: &KindInfo, name: &str) -> Option<&Entry> {
        self.objects.get(kind.plural)?.get(name)
    }

    pub fn accounts(&self, group: &str) -> Accounts {
        self.accounts.get(group).cloned().unwrap_or_default()
    }

    fn recount_accounts(&mut self, group: &str) {
        let heads = self.group(group);
        let accounts = BTreeSet::from_iter(heads.iter().map(|head| head.account()));
        match heads.is_empty() {
            true => self.accounts.remove(group),
            false => self.accounts.insert(group.into(), accounts.into_iter().cloned().collect()),
        };
    }

    pub fn count(&self, kind: &KindInfo) -> usize {
        self.objects.get(kind.plural).map_or(0, BTreeMap::len)
    }

    pub fn count_damaged(&self, kind: &KindInfo) -> usize {
        self.damaged.get(kind.plural).copied().unwrap_or(0)
    }

    /// The entries whose names sort after `name`.
    pub fn after<'a>(&'a self, kind: &KindInfo, name: &'a str) -> impl Iterator<Item = &'a Entry> {
        let range = (Bound::Excluded(name), Bound::Unbounded);
        let objects = self.objects.get(kind.plural).into_iter();
        objects.flat_map(move |objects| objects.range::<str, _>(range)).map(|(_, entry)| entry)
    }

    pub fn apply(&mut self, kind: &'static KindInfo, name: &str, new: Option<Entry>, revision: i64) {
        let objects = self.objects.entry(kind.plural).or_default();
        let old = match &new {
            Some(entry) => objects.insert(name.into(), entry.clone()),
            None => objects.remove(name),
        };
        let [was, is] = [&old, &new].map(|entry| usize::from(entry.as_ref().is_some_and(Entry::is_damaged)));
        let damaged = self.damaged.entry(kind.plural).or_default();
        *damaged = *damaged + is - was;
        let [before, after] = [&old, &new].map(|entry| entry.as_ref().map(Entry::head));
        before.into_iter().for_each(|head| self.weights.remove(head));
        after.into_iter().for_each(|head| self.weights.add(head));
        let group = &after.or(before).map_or(name, |head| head.group()).to_owned();
        let earlier_accounts = self.accounts(group);
        // The group of a damaged record is a guess.
        if before.map(|head| (head.group(), head.account()))
            != after.map(|head| (head.group(), head.account()))
        {
            before.into_iter().chain(after).for_each(|head| self.recount_accounts(head.group()));
        }
        match [old, new].map(|entry| entry.map(|entry| entry.intact()).transpose()) {
            // It has only been sealed anew.
            [Ok(Some(old)), Ok(Some(new))] if old.revision == new.revision => {}
            [Ok(old), Ok(new)] => {
                let bytes = CHANGE_BYTES + old.as_ref().map_or(0, |old| old.size);
                self.history_bytes += bytes;
                let event =
                    Change { kind, revision, old, new, accounts: [earlier_accounts, self.accounts(group)] };
                self.history.push_back(Remembered { event, at: Instant::now(), bytes });
            }
            // No event can describe damage, so watchers must list again.
            _ => {
                self.history.clear();
                (self.history_bytes, self.history_start) = (0, revision);
            }
        }
        self.trim();
    }

    pub fn trim(&mut self) {
        while let Some(oldest) = self.history.front() {
            let limit = if oldest.at.elapsed() > HISTORY_MIN_AGE { HISTORY_BYTES } else { HISTORY_MAX_BYTES };
            if self.history_bytes <= limit {
                break;
            }
            self.history_bytes -= oldest.bytes;
            self.history_start = oldest.event.revision;
            self.history.pop_front();
        }
    }

    pub fn events_after(&self, revision: i64) -> Result<impl Iterator<Item = &Change>> {
        if revision < self.history_start {
            return Err(Error::Expired(revision));
        }
        let first = self.history.partition_point(|each| each.event.revision <= revision);
        Ok(self.history.range(first..).map(|each| &each.event))
    }

    /// The last revision at which a content was stored, if history tells of its end.
    pub fn last_held(&self, content: ContentId) -> Option<i64> {
        let has_it = |head: &Option<Arc<Head>>| head.as_ref().is_some_and(|head| head.content == content);
        let mut changes = self.history.iter().rev().map(|each| &each.event);
        changes.find(|change| has_it(&change.old) && !has_it(&change.new)).map(|change| change.revision - 1)
    }
}
