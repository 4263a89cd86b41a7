//! Passes the store's deployments and sets on to the groups, in the order in which they changed.
//!
//! A record comes with its phases only if its group lacks them, so most changes read no content.

use std::{collections::HashSet, pin::pin, sync::Arc, time::Duration};

use futures::TryStreamExt;
use jiff::Timestamp;
use objectset_openapi::v1::{ClusterObjectDeployment, ClusterObjectSet, Kind, KindInfo};
use objectset_rollout::{DamagedRecord, Groups};
use objectset_storage::{Change, Damage, Detail, Error, Follower, Head, Store, Update, json::Json, typed};
use tokio::{task::coop::consume_budget, time::sleep};

const RETRY_DELAY: Duration = Duration::from_millis(100);

/// The controller's position in the store.
pub struct Records {
    store: Store,
    follower: Follower,
    /// The groups have heard of everything up to that position.
    pub known: bool,
}

/// A record of either kind.
enum Record {
    Deployment(Box<ClusterObjectDeployment>),
    Set(Box<ClusterObjectSet>),
}

impl Records {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), follower: store.follow(), known: false }
    }

    /// Waits for the next update. Cancel safe.
    pub async fn next(&mut self) -> Update {
        self.follower.next().await
    }

    /// Tells the groups of all that this replica's cache holds by now.
    pub async fn catch_up(&mut self, groups: &mut Groups) {
        if let Some(update) = self.follower.try_next() {
            self.pass_on(update, groups).await;
        }
    }

    pub async fn pass_on(&mut self, update: Update, groups: &mut Groups) {
        let passed = match update {
            Update::Snapshot { heads, revision, damaged } => {
                self.pass_on_snapshot(&heads, revision, &damaged, groups).await.map(|()| true)
            }
            Update::Changes(changes) => self.pass_on_changes(changes, groups).await,
            Update::Unavailable => return self.known = false,
        };
        self.known = matches!(passed, Ok(true));
        if let Err(error) = passed {
            tracing::warn!(%error, "the controllers cannot read a record; starting from a new snapshot");
            sleep(RETRY_DELAY).await;
        }
        if !self.known {
            self.follower = self.store.follow();
        }
    }

    /// Returns false if it takes a snapshot to tell what a change means, as when a record cannot be decoded.
    async fn pass_on_changes(&self, changes: Vec<Change>, groups: &mut Groups) -> Result<bool, Error> {
        for Change { kind, revision, old, new, .. } in changes {
            // What is now whole may replace what could not be decoded.
            if old.as_ref().is_some_and(|old| groups.is_damaged(old.group())) {
                return Ok(false);
            }
            let Some(head) = new else {
                old.inspect(|old| lose(old, groups));
                continue;
            };
            let mut record = Record::decode(kind, &head.json());
            if record.as_ref().is_ok_and(|record| record.needs_phases(groups)) {
                record =
                    Record::decode(kind, self.store.object(&head, revision, Detail::Whole).await?.json());
            }
            let Ok(record) = record else { return Ok(false) };
            record.pass_on(groups);
        }
        Ok(true)
    }

    async fn pass_on_snapshot(
        &self,
        heads: &[Arc<Head>],
        revision: i64,
        damages: &[Arc<Damage>],
        groups: &mut Groups,
    ) -> Result<(), Error> {
        let (mut uids, mut damaged, mut wanted) = (HashSet::new(), Vec::new(), Vec::new());
        for head in heads {
            uids.insert(uid(head.summary()));
            // A restore can give a generation another template, so only an archived set may do without its phases.
            match head.is_archived().then(|| Record::decode(head.kind(), &head.json())) {
                Some(Ok(record)) if !record.needs_phases(groups) => record.pass_on(groups),
                _ => wanted.push(head.clone()),
            }
            consume_budget().await;
        }
        let mut objects = pin!(self.store.objects(wanted, revision, Detail::Whole));
        while let Some(object) = objects.try_next().await? {
            match Record::decode(object.kind(), object.json()) {
                Ok(record) => record.pass_on(groups),
                Err(error) => {
                    tracing::error!(%error, kind = object.kind().kind, name = object.name(), "cannot decode a record");
                    uids.remove(uid(object.json()));
                    damaged.push(damaged_record(object.kind(), object.name(), None));
                }
            }
            consume_budget().await;
        }
        for Damage { placeholder, head, last_intact, .. } in damages.iter().map(Arc::as_ref) {
            let mut record = damaged_record(placeholder.kind(), placeholder.name(), head.as_ref());
            tracing::error!(
                group = record.group(),
                record = placeholder.name(),
                "a group stands still: a record is damaged"
            );
            if let Some(object) = last_intact
                && let Ok(last) = Record::decode(object.kind(), object.json())
            {
                last.pass_on(groups);
                uids.insert(uid(object.json()));
                record = record.with_last_version();
            }
            damaged.push(record);
        }
        groups.end_snapshot(&uids, damaged);
        Ok(())
    }
}

impl Record {
    fn decode(kind: &KindInfo, json: &Json) -> serde_json::Result<Self> {
        match kind == ClusterObjectSet::INFO {
            true => typed(json).map(|set| Self::Set(Box::new(set))),
            false => typed(json).map(|deployment| Self::Deployment(Box::new(deployment))),
        }
    }

    fn needs_phases(&self, groups: &Groups) -> bool {
        match self {
            Self::Deployment(deployment) => groups.needs_template(deployment),
            Self::Set(set) => groups.needs_phases(set),
        }
    }

    fn pass_on(self, groups: &mut Groups) {
        match self {
            Self::Deployment(deployment) => groups.see_deployment(*deployment),
            Self::Set(set) => groups.see_set(*set, Timestamp::now()),
        }
    }
}

fn lose(head: &Head, groups: &mut Groups) {
    match head.kind() == ClusterObjectSet::INFO {
        true => groups.lose_set(head.group(), head.name()),
        false => groups.lose_deployment(head.name()),
    }
}

fn uid(object: &Json) -> &str {
    object["metadata"]["uid"].text()
}

fn damaged_record(kind: &KindInfo, name: &str, head: Option<&Json>) -> DamagedRecord {
    if kind == ClusterObjectSet::INFO {
        DamagedRecord::set(name, head.and_then(|head| typed(head).ok()).as_ref())
    } else {
        DamagedRecord::deployment(name, head.and_then(|head| typed(head).ok()).as_ref())
    }
}
