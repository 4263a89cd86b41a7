//! Records that cannot be read, and what can be proved about them all the same.

use objectset_openapi::{
    progress,
    v1::{ClusterObjectDeployment, ClusterObjectSet, Condition, split_set_name},
};

use crate::desired::{Records, is_active, meta::is_deleting};

/// A deployment or a set that the store cannot read. Its group stands still.
pub struct DamagedRecord {
    /// Its name.
    name: String,
    /// Its revision number, if it is a set.
    revision: Option<i64>,
    group: String,
    evidence: Evidence,
}

/// What shows which objects the record declares.
enum Evidence {
    Nothing,
    /// It declares none, or its last intact version was passed in as an ordinary record.
    Known,
    /// A deployment whose template is the content of this revision.
    SameAs(i64),
}

impl DamagedRecord {
    /// A damaged deployment. `head` is the record without its phases, if that much can be read.
    pub fn deployment(name: &str, head: Option<&ClusterObjectDeployment>) -> Self {
        let evidence = match head {
            Some(head) if is_deleting(&head.metadata) => Evidence::Known,
            head => head.and_then(settled_revision).map_or(Evidence::Nothing, Evidence::SameAs),
        };
        Self { name: name.into(), revision: None, group: name.into(), evidence }
    }

    /// A damaged set. `head` is the record without its phases, if that much can be read.
    pub fn set(name: &str, head: Option<&ClusterObjectSet>) -> Self {
        let (group, number) = head
            .map(|head| (&*head.spec.group, head.spec.revision))
            .or(split_set_name(name))
            .unwrap_or((name, i64::MAX));
        let evidence =
            if head.is_some_and(|head| !is_active(head)) { Evidence::Known } else { Evidence::Nothing };
        Self { name: name.into(), revision: Some(number), group: group.into(), evidence }
    }

    /// Says that the record's last intact version is among the ordinary ones.
    pub fn with_last_version(self) -> Self {
        Self { evidence: Evidence::Known, ..self }
    }

    /// The group that it belongs to.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// Why it may declare any object at all, unless the group's other `records` rule that out.
    pub(crate) fn doubt(&self, records: &Records) -> Option<String> {
        let settled = records.deployment.as_deref().and_then(settled_revision);
        let known = match (&self.evidence, self.revision) {
            (Evidence::Known, _) => true,
            (Evidence::SameAs(number), _) => records.active().any(|set| set.spec.revision == *number),
            // It is the template's own revision, or one which that has replaced.
            (Evidence::Nothing, revision) => revision.is_some_and(|number| Some(number) <= settled),
        };
        let kind = if self.revision.is_some() { "ClusterObjectSet" } else { "ClusterObjectDeployment" };
        (!known).then(|| format!("nothing is deleted while the record of {kind} {} is damaged", self.name))
    }
}

/// The revision that has completed with the deployment's current template.
fn settled_revision(deployment: &ClusterObjectDeployment) -> Option<i64> {
    let progressing = Condition::find(&deployment.status.conditions, Condition::PROGRESSING)?;
    let is_current = deployment.status.observed_generation == deployment.metadata.generation;
    deployment.status.revision.filter(|_| is_current && progressing.reason == progress::PROGRESSED)
}
