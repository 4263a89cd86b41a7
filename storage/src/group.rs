//! The records of one group: a deployment, and the sets that share its name.

use std::sync::Arc;

use etcd_client::{Compare, CompareOp};
use objectset_openapi::v1::{ClusterObjectDeployment, ClusterObjectSet, KINDS, Kind, split_set_name};

use crate::{
    Accounts, Head, Result, Store,
    cache::{Cache, Entry},
    keys::Keys,
};

/// A group's records, as one replica holds them. A damaged one is there as its placeholder.
pub struct GroupRecords {
    /// The deployment, if there is one, and the sets.
    pub objects: Vec<Arc<Head>>,
    /// The accounts that they name.
    pub accounts: Accounts,
    pub(crate) group: String,
    /// The etcd revision that they reflect.
    pub(crate) revision: i64,
}

/// The group that a record of either kind belongs to, as far as its name tells. A set that is named as its group
/// may only look like a revision of another, so prefer [`Head::group`].
pub fn group_of<'a>(kind: &str, name: &'a str) -> &'a str {
    if kind == ClusterObjectSet::INFO.kind {
        split_set_name(name).map_or(name, |(group, _)| group)
    } else {
        name
    }
}

/// The bounds of the names of a group's numbered sets. Those of a group such as `<group>-1` lie between them too.
fn set_names(group: &str) -> [String; 2] {
    [format!("{group}-0"), format!("{group}-:")]
}

/// The conditions that hold if no record of the group was created after `revision`.
pub(crate) fn has_gained_nothing(keys: &Keys, group: &str, revision: i64) -> [Compare; 3] {
    let is_older = |key| Compare::create_revision(key, CompareOp::Less, revision + 1);
    let [first, end] = set_names(group).map(|name| keys.head(ClusterObjectSet::INFO, &name));
    let [deployment, set] =
        [ClusterObjectDeployment::INFO, ClusterObjectSet::INFO].map(|it| keys.head(it, group));
    [is_older(deployment), is_older(set), is_older(first).with_range(end)]
}

impl Cache {
    /// The heads of a group's deployment and sets.
    pub fn group(&self, group: &str) -> Vec<Arc<Head>> {
        let [first, end] = set_names(group);
        let sets = self.after(ClusterObjectSet::INFO, &first).map(Entry::head);
        let sets = sets.take_while(|set| set.name() < end.as_str());
        let namesakes = [ClusterObjectDeployment::INFO, ClusterObjectSet::INFO].map(|it| self.get(it, group));
        let all = namesakes.into_iter().flatten().map(Entry::head).chain(sets);
        all.filter(|record| record.group() == group).cloned().collect()
    }
}

impl Store {
    /// The records of a group, from the cache, which may lag: see [`Write::provided_no_more_than`](crate::Write).
    pub async fn group(&self, group: &str) -> Result<GroupRecords> {
        let records = self.shared.read_at(0, |cache| {
            let (objects, accounts) = (cache.group(group), cache.accounts(group));
            Ok(GroupRecords { objects, accounts, group: group.into(), revision: cache.revision })
        });
        records.await
    }

    /// The records of either kind whose UIDs are wanted. It looks at all that the cache holds.
    pub async fn with_uids(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Arc<Head>>> {
        let found = self.shared.read_at(0, |cache| {
            let all = KINDS.iter().flat_map(|kind| cache.after(kind, "")).map(Entry::head);
            Ok(all.filter(|each| is_wanted(each.summary()["metadata"]["uid"].text())).cloned().collect())
        });
        found.await
    }
}
