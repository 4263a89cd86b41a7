//! The promises about rollbacks, soaks and dependencies, judged by the true state.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use objectset_openapi::{
    keys,
    v1::{ClusterObjectDeployment, ClusterObjectSet, Condition},
};

use super::{
    cluster::Cluster,
    objects::{Declared, STATEFUL_SET, TEMPLATED_CLAIM},
    promises::is_active,
};
use crate::desired::{
    meta::{self, is_deleting},
    rolled_back_by, template_hash,
};

/// What has been true at some time in the life of a set.
#[derive(Default)]
pub struct Milestones {
    /// When each of its objects had been healthy.
    all_passed_at: Option<Timestamp>,
    /// No claim has been smaller than its template.
    has_grown_claim: bool,
    /// The groups that have been Ready.
    ready_groups: BTreeSet<String>,
}

fn label<'a>(set: &'a ClusterObjectSet, key: &str) -> Option<&'a String> {
    set.metadata.labels.as_ref()?.get(key)
}

pub fn is_retry(set: &ClusterObjectSet) -> bool {
    keys::annotation(&set.metadata, keys::RETRY_OF).is_some()
}

fn is_ready(conditions: &[Condition], generation: Option<i64>) -> bool {
    Condition::find(conditions, Condition::READY)
        .is_some_and(|it| it.is_true() && it.observed_generation == generation)
}

impl Cluster {
    pub fn newest_active(&self, group: &str) -> Option<&ClusterObjectSet> {
        self.sets
            .values()
            .filter(|set| set.spec.group == group && is_active(set))
            .max_by_key(|set| set.spec.revision)
    }

    /// The rollback that stands in for the template, until the user asks for a retry.
    pub fn rollback_of(&self, deployment: &ClusterObjectDeployment) -> Option<&ClusterObjectSet> {
        self.newest_active(deployment.name()).filter(|set| {
            rolled_back_by(set)
                .is_some_and(|failed| failed.template_hash == template_hash(&deployment.spec.template))
                && meta::controller_uid(&set.metadata) == deployment.metadata.uid.as_deref()
                && keys::annotation(&deployment.metadata, keys::RETRY) != set.metadata.uid.as_deref()
        })
    }

    /// What the deployment wants in the cluster.
    pub fn wanted_by(&self, deployment: &ClusterObjectDeployment) -> &[Declared] {
        self.rollback_of(deployment)
            .map_or(self.declared_by_template(deployment), |set| self.declared_by_set(set))
    }

    pub fn note_milestones(&mut self) {
        let group_is_ready = |group: &String| match self.deployments.get(group) {
            Some(it) => is_ready(&it.status.conditions, it.metadata.generation),
            None => self
                .newest_active(group)
                .is_some_and(|it| is_ready(&it.status.conditions, it.metadata.generation)),
        };
        let event = |set: &ClusterObjectSet| {
            let uid = meta::uid(&set.metadata).to_owned();
            let has_passed = self.passed[&uid].len() == self.declared_by_set(set).len();
            let template =
                self.declared_by_set(set).iter().find(|it| it.name == STATEFUL_SET && !it.spec.shared);
            let lags = template
                .zip(self.objects.get(&TEMPLATED_CLAIM))
                .is_some_and(|(it, claim)| claim.size < it.spec.value);
            let is_overtaken =
                self.newest_active(&set.spec.group).is_some_and(|it| it.spec.revision > set.spec.revision);
            (
                uid,
                has_passed,
                !lags || is_overtaken,
                Vec::from_iter(set.spec.depends_on.iter().filter(|it| group_is_ready(it)).cloned()),
            )
        };
        for (uid, has_passed, has_grown_claim, ready_groups) in Vec::from_iter(self.sets.values().map(event))
        {
            let milestones = self.milestones.entry(uid).or_default();
            milestones.all_passed_at = milestones.all_passed_at.or(has_passed.then_some(self.now));
            milestones.has_grown_claim |= has_grown_claim;
            milestones.ready_groups.extend(ready_groups);
        }
    }

    /// A rollback restores what has completed, and only a retry gives its template another revision.
    pub fn check_new_set(&mut self, set: &ClusterObjectSet) {
        let newest = self.newest_active(&set.spec.group);
        let follows_rollback = newest.is_some_and(|newest| {
            rolled_back_by(newest).is_some()
                && label(newest, keys::TEMPLATE_HASH) == label(set, keys::TEMPLATE_HASH)
        });
        if follows_rollback && !is_retry(set) {
            self.fail(&format!("{} tries a template that was rolled back", set.name()));
        }
        self.coverage.retries += u64::from(is_retry(set));
        let Some(failed) = rolled_back_by(set) else { return };
        self.coverage.rollbacks += 1;
        let [bad, good] = [failed.revision, failed.restored_revision]
            .map(|number| self.sets.get(&format!("{}-{number}", set.spec.group)));
        if bad.is_some_and(|bad| bad.status.completed_at.is_some())
            || good
                .is_some_and(|good| good.status.completed_at.is_none() || good.spec.phases != set.spec.phases)
        {
            self.fail(&format!("{} is no rollback from a failure to a completed revision", set.name()));
        }
    }

    /// A revision completes only after its soak, and after its dependencies.
    pub fn check_first_completion(&mut self, set: &ClusterObjectSet) {
        let soak = SignedDuration::from_secs(set.spec.min_ready_seconds.unwrap_or(0).into());
        let since = self.milestones[meta::uid(&set.metadata)].all_passed_at.unwrap_or(Timestamp::MAX);
        if self.now.duration_since(since) < soak {
            self.fail(&format!("{} completes before its soak is over", set.name()));
        }
        if !self.milestones[meta::uid(&set.metadata)].has_grown_claim {
            self.fail(&format!("{} completes before its claim has grown", set.name()));
        }
        self.unmet_dependency(set)
            .inspect(|why| self.fail(&format!("{} completes, although {why}", set.name())));
        self.coverage.soaks += u64::from(!soak.is_zero());
        self.coverage.met_dependencies += u64::from(!set.spec.depends_on.is_empty());
        self.coverage.completed_rollbacks += u64::from(rolled_back_by(set).is_some());
    }

    /// Why the set must not have started.
    pub fn unmet_dependency(&self, set: &ClusterObjectSet) -> Option<String> {
        let ready = &self.milestones[meta::uid(&set.metadata)].ready_groups;
        let unmet =
            set.spec.depends_on.iter().find(|group| !ready.contains(*group) && rolled_back_by(set).is_none());
        unmet.map(|group| format!("{group} has never been Ready"))
    }

    /// Whether a set depends on the group.
    pub fn is_needed(&self, group: &str) -> bool {
        self.sets.values().any(|set| set.spec.depends_on.iter().any(|it| it == group))
    }

    /// An installed group that is staying, and depends on one that is being uninstalled.
    pub fn staying_dependent(&self, group: &str) -> Option<&str> {
        let stays = |name: &str| self.deployments.get(name).is_some_and(|it| !is_deleting(&it.metadata));
        let depends = |set: &&ClusterObjectSet| {
            let is_installed =
                is_active(set) && set.status.completed_at.is_some() && rolled_back_by(set).is_none();
            is_installed && stays(&set.spec.group) && set.spec.depends_on.iter().any(|it| it == group)
        };
        let is_uninstall = !stays(group) && self.newest_active(group).is_none();
        self.sets.values().find(depends).filter(|_| is_uninstall).map(|set| &*set.spec.group)
    }
}
