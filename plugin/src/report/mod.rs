//! Puts the state of a rollout into words.

pub(super) mod tree;
mod version;

use anyhow::{Context, Result};
use objectset_openapi::{
    keys::is_paused,
    progress,
    v1::{
        ClusterObjectDeployment, ClusterObjectSet, Condition, FailedTemplate, FailurePolicy, LifecycleState,
        ObjectDetail, Plan,
    },
};
use objectset_rollout::without_remedy;
pub(super) use progress::State;
pub(super) use version::Package;

use crate::{bundle::Placement, cluster::Cluster, output::one_line};

/// A deployment with its revisions, oldest first. Some may be left out.
pub(super) struct Snapshot {
    pub deployment: ClusterObjectDeployment,
    pub revisions: Vec<ClusterObjectSet>,
}

/// A revision's Ready condition.
pub(super) fn readiness(set: &ClusterObjectSet) -> Option<&Condition> {
    Condition::find(&set.status.conditions, Condition::READY)
}

/// What a revision is busy with, if its Ready condition has one of these reasons.
fn activity(set: &ClusterObjectSet, reasons: &[&str]) -> Option<String> {
    let ready = readiness(set).filter(|ready| reasons.contains(&&*ready.reason))?;
    Some(one_line(&format!("{}: {}", set.name(), ready.message)))
}

impl Snapshot {
    /// Reads a deployment and its revisions, if it exists.
    pub(super) async fn find(cluster: &Cluster, name: &str, only_active: bool) -> Result<Option<Self>> {
        let Some(deployment) = cluster.find_deployment(name).await? else { return Ok(None) };
        Ok(Some(Self { deployment, revisions: cluster.revisions(name, only_active).await? }))
    }

    /// Reads a deployment that must exist, and its revisions.
    pub(super) async fn read(cluster: &Cluster, name: &str, only_active: bool) -> Result<Self> {
        let found = Self::find(cluster, name, only_active).await?;
        found.with_context(|| format!("there is no deployment named {name}"))
    }

    /// Whether the status speaks of the current template.
    fn is_observed(&self) -> bool {
        self.deployment.status.observed_generation >= self.deployment.metadata.generation
    }

    fn condition(&self, name: &str) -> Option<&Condition> {
        self.deployment.current_condition(name)
    }

    pub(super) fn is_ready(&self) -> bool {
        self.condition(Condition::READY).is_some_and(Condition::is_true)
    }

    pub(super) fn reason(&self) -> &str {
        self.condition(Condition::PROGRESSING).map_or("", |progressing| &progressing.reason)
    }

    pub(super) fn latest(&self) -> Option<&ClusterObjectSet> {
        self.revisions.iter().find(|set| Some(set.spec.revision) == self.deployment.status.revision)
    }

    /// The revision of the current template, once there is one.
    pub(super) fn rolling(&self) -> Option<&ClusterObjectSet> {
        let reason = self.reason();
        self.latest().filter(|set| {
            !reason.is_empty()
                && self.plan().is_none()
                && (set.status.completed_at.is_none()
                    || [progress::PROGRESSED, progress::ROLLED_BACK].contains(&reason))
        })
    }

    /// The plan of the current template, until that has its revision.
    pub(super) fn plan(&self) -> Option<&Plan> {
        self.deployment.status.plan.as_ref().filter(|_| self.is_observed())
    }

    /// What differs from the manifests, if the deployment reports any such thing.
    pub(super) fn drift(&self) -> Option<&str> {
        self.condition(Condition::DRIFTED)
            .filter(|drifted| drifted.is_true())
            .map(|drifted| &*drifted.message)
    }

    pub(super) fn pause_notice(&self) -> Option<String> {
        let active = self.revisions.iter().filter(|set| set.spec.lifecycle_state == LifecycleState::Active);
        let name = self.deployment.name();
        let paused = active.map(|set| &set.metadata).chain([&self.deployment.metadata]).any(is_paused);
        paused.then(|| format!("{name} is paused: nothing rolls out until `kubectl cod resume {name}`"))
    }

    pub(super) fn state(&self) -> State {
        State::of(&self.deployment)
    }

    /// Whether the latest revision has an object that has failed.
    pub(super) fn has_failed_object(&self) -> bool {
        let ready = self.rolling().and_then(readiness);
        let may_roll_back = self.deployment.spec.failure_policy == Some(FailurePolicy::Rollback)
            && self.reason() != progress::PROGRESSED;
        ready.is_some_and(|ready| ready.reason == progress::OBJECT_FAILED) && !may_roll_back
    }

    /// Whether there is something to retry.
    pub(super) fn has_failed(&self) -> bool {
        matches!(self.state(), State::Failed | State::RolledBack | State::RollingBack)
            || self.reason() == progress::DEADLINE_EXCEEDED
            || self.has_failed_object()
    }

    /// The failure that has led to a rollback.
    fn failed_template(&self) -> Option<&FailedTemplate> {
        self.deployment.status.failed_template.as_ref().filter(|_| self.is_observed())
    }

    /// The line that announces a rollback.
    pub(super) fn rollback_notice(&self) -> Option<String> {
        let FailedTemplate { revision, restored_revision: restored, .. } = self.failed_template()?;
        let name = self.deployment.name();
        Some(format!("{name}-{revision} has failed, so {name} returns to the content of {name}-{restored}"))
    }

    /// What the latest revision waits for, where no phase shows it.
    pub(super) fn activity(&self) -> Option<String> {
        activity(self.rolling()?, &["Soaking", "WaitingForDependencies"])
    }

    /// The objects of the latest revision that have something to complain of.
    fn troubled_objects(&self) -> impl Iterator<Item = &ObjectDetail> {
        self.rolling().into_iter().flat_map(|set| &set.status.phases).flat_map(|phase| &phase.object_details)
    }

    /// What there is to know about objects that hold nothing up, in printable lines.
    pub(super) fn notes(&self) -> Vec<String> {
        self.troubled_objects().filter(|object| tree::is_note(object)).map(tree::describe).collect()
    }

    /// What holds the rollout up, the root cause first, in printable lines. A deployment that is Ready has none.
    pub(super) fn obstacles(&self) -> Vec<String> {
        let phases = self.rolling().map(tree::phases).unwrap_or_default();
        let failure = self.failed_template().map(|failed| one_line(&failed.message));
        let mut lines = Vec::from_iter(failure);
        let waiting = self.plan().filter(|_| self.state() == State::AwaitingApproval);
        lines.extend(waiting.map(|plan| one_line(&format!("Its plan awaits approval: {}", plan.summary()))));
        lines.extend(phases.iter().flat_map(|phase| phase.problems(tree::DETAILS)));
        if lines.is_empty() && !self.is_ready() {
            let ready =
                self.condition(Condition::READY).map(|ready| one_line(without_remedy(&ready.message)));
            lines.push(ready.unwrap_or_else(|| "The controller has not seen this change.".into()));
        }
        lines
    }

    /// What holds up an uninstall.
    pub(super) fn teardown(&self) -> Vec<String> {
        self.revisions.iter().rev().filter_map(|set| activity(set, &["Archiving"])).collect()
    }

    pub(super) fn remedy(&self) -> String {
        let name = self.deployment.name();
        if let Some(plan) = self.plan().filter(|_| self.state() == State::AwaitingApproval) {
            let id = one_line(&plan.id);
            return format!(
                "`kubectl cod plan {name}` shows the plan, and `kubectl cod approve {name} --id {id}` approves it."
            );
        }
        let objects = || self.troubled_objects();
        let placement = Placement::of(&self.deployment.spec.template);
        let is_managed = |object: &ObjectDetail| {
            object.resource == "namespaces" && placement == Some(Placement::Managed(object.name.clone()))
        };
        let is_certificate = |object: &ObjectDetail| object.group.as_deref() == Some("cert-manager.io");
        let mut advice = match self.reason() {
            "" => "Check that objectset-apiserver runs with its controllers.".into(),
            progress::COLLISION if objects().any(is_managed) => format!(
                "A managed namespace is never adopted.\nTo share it, run `kubectl delete cod {name}` and install \
                 into it with -n."
            ),
            progress::COLLISION => "To adopt the object, apply with another --collision-protection:\n\
                          IfNoController adopts an object that nothing controls, and None takes any."
                .into(),
            _ if matches!(self.state(), State::Failed | State::RolledBack) || self.has_failed_object() => {
                format!(
                    "Correct the manifests and apply again, or remove the cause and run `kubectl cod retry {name}`."
                )
            }
            progress::INVALID => "Correct the manifests and apply again.".into(),
            progress::PRECONDITIONS_NOT_MET if placement.is_some() && objects().any(is_certificate) => {
                "Install cert-manager, or choose another provider with --certificates.".into()
            }
            progress::PRECONDITIONS_NOT_MET => {
                "Provide what is missing, or correct the manifests and apply again.".into()
            }
            _ => format!("The controller keeps trying; `kubectl cod status {name} --watch` follows it."),
        };
        let completed = |set: &ClusterObjectSet| set.status.completed_at.is_some();
        if self.revisions.iter().any(completed)
            && !self.rolling().is_some_and(completed)
            && self.failed_template().is_none()
        {
            advice += &format!("\n`kubectl cod undo {name}` returns to the last completed revision.");
        }
        advice
    }
}
