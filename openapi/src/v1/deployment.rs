//! The `ClusterObjectDeployment` kind.

use std::{collections::BTreeMap, sync::LazyLock};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Cell, Chart, CollisionProtection, Column, Condition, GROUP_MAX_LENGTH, GROUP_PATTERN, HealthChecks,
    KindInfo, Phase, Plan, Probe, REASON, ReplacePolicy, ServiceAccountReference, is_default, resource,
};
use crate::{limits, meta, schema::Schema};

/// How many archived revisions a deployment keeps unless it says otherwise.
pub const DEFAULT_REVISION_HISTORY_LIMIT: i32 = 5;

/// A bundle of Kubernetes objects that can be upgraded. Each change of its template becomes a new
/// ClusterObjectSet. Its name is a DNS label of at most 52 characters that starts with a letter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClusterObjectDeployment {
    /// The API group and version of the object.
    #[schemars(with = "Option<String>")]
    pub api_version: String,
    /// Always ClusterObjectDeployment.
    #[schemars(with = "Option<String>")]
    pub kind: String,
    /// The object's name, labels, annotations and other standard metadata.
    #[schemars(with = "Option<meta::ObjectMeta>")]
    pub metadata: ObjectMeta,
    /// What should be installed.
    pub spec: DeploymentSpec,
    /// Where the rollout stands.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("default" = {"observedGeneration": 0}))]
    pub status: DeploymentStatus,
}

/// The desired state of a ClusterObjectDeployment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DeploymentSpec {
    /// How many archived revisions to keep.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 50), extend("default" = DEFAULT_REVISION_HISTORY_LIMIT))]
    pub revision_history_limit: Option<i32>,
    /// What each revision is made from. Changing it starts a rollout.
    pub template: Template,
    /// What to do when a revision fails before it has completed: Wait (the default) keeps trying, and
    /// Rollback makes a revision with the content of the last one that has completed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_policy: Option<FailurePolicy>,
    /// Takes the place of the progressDeadlineMinutes of every revision. A change applies at once, and makes no
    /// revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = limits::DEADLINE_MINUTES))]
    pub progress_deadline_minutes: Option<i32>,
    /// Whether a changed template rolls out by itself: Automatic (the default), or Manual, which shows a plan in
    /// the status and waits until that is approved. Leaving Manual takes the verb approve.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    /// What to do when somebody changes or deletes an object of a completed revision: Repair (the default) undoes
    /// that, and Report leaves it and sets the condition Drifted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drift_policy: Option<DriftPolicy>,
}

/// Whether a changed template rolls out by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Approval {
    /// It gets a revision at once.
    #[default]
    Automatic,
    /// It gets one when somebody has approved its plan.
    Manual,
}

/// What to do when an object of a completed revision no longer matches its manifest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DriftPolicy {
    /// Apply the manifest again.
    #[default]
    Repair,
    /// Say so, and leave the object alone until the next revision.
    Report,
}

/// What to do when a revision reports ObjectFailed or ProgressDeadlineExceeded before it has completed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FailurePolicy {
    /// Keep trying.
    #[default]
    Wait,
    /// Return to the content of the last revision that has completed, and leave the template alone.
    Rollback,
}

/// What each revision of a deployment is made from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Template {
    /// Labels and annotations for the revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: TemplateMetadata,
    /// What the revision consists of.
    pub spec: TemplateSpec,
}

/// The labels and annotations that a template gives its revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateMetadata {
    /// Labels for the revision.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 32))]
    pub labels: BTreeMap<String, String>,
    /// Annotations for the revision.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 32))]
    pub annotations: BTreeMap<String, String>,
}

/// The objects of a revision, and how to roll them out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TemplateSpec {
    /// What to do about an object that exists already: Prevent reports a collision, IfNoController
    /// adopts it unless something else controls it, and None takes it regardless.
    pub collision_protection: CollisionProtection,
    /// Minutes after which a revision's unfinished rollout reports ProgressDeadlineExceeded. They count from
    /// its creation or, with dependsOn, from its start.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = limits::DEADLINE_MINUTES))]
    pub progress_deadline_minutes: Option<i32>,
    /// The objects, in the order of their rollout.
    #[schemars(length(min = 1, max = limits::PHASES), extend("x-kubernetes-list-map-keys" = ["name"]))]
    pub phases: Vec<Phase>,
    /// Checks that the objects of a phase must pass before the next phase starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 20))]
    pub progression_probes: Vec<Probe>,
    /// How the objects that no probe selects are judged: Standard (the default) goes by what their status reports,
    /// and None takes them as ready once they are applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health_checks: Option<HealthChecks>,
    /// What to do about an object that cannot be updated, since a field is immutable: Never (the default)
    /// waits, Safe replaces it if that interrupts nothing, and Always replaces other kinds too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replace_policy: Option<ReplacePolicy>,
    /// Seconds for which every object must stay ready, with no container of its workloads restarting, before
    /// the revision completes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = limits::MIN_READY_SECONDS))]
    pub min_ready_seconds: Option<i32>,
    /// The groups that must be Ready before the revision starts. None of them is uninstalled ahead of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = limits::DEPENDENCIES), inner(length(max = GROUP_MAX_LENGTH), pattern(GROUP_PATTERN)))]
    pub depends_on: Vec<String>,
    /// The ServiceAccount that the revision acts as. Writing it takes the verb impersonate on that account.
    /// Without one, the revision has the server's own rights.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account: Option<ServiceAccountReference>,
    /// The Helm chart that the phases were rendered from. kubectl cod sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chart: Option<Chart>,
}

/// The observed state of a ClusterObjectDeployment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DeploymentStatus {
    /// The metadata.generation that this status speaks of.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub observed_generation: Option<i64>,
    /// The highest revision number used so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub revision: Option<i64>,
    /// Ready says whether the current template is rolled out, Available whether any revision works,
    /// and Progressing whether a rollout is under way or what stopped it. With the driftPolicy Report, Drifted
    /// says whether objects differ from their manifests.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// What keeps the deployment from being ready, in one CamelCase word such as ImagePullBackOff, where that
    /// says more than the reason of Progressing.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), pattern(REASON))]
    pub cause: Option<String>,
    /// How the current template has failed, if it is rolled back. It is not tried again until it changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_template: Option<FailedTemplate>,
    /// What the template would do, while it has no revision and the approval is Manual.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<Plan>,
    /// The user who last changed the template. Set by the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
    /// The user who set the annotation olm.operatorframework.io/approved. Set by the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approver: Option<String>,
}

impl ClusterObjectDeployment {
    /// The condition of this type, if the status speaks of the present generation.
    pub fn current_condition(&self, type_: &str) -> Option<&Condition> {
        let is_observed = self.status.observed_generation >= self.metadata.generation;
        Condition::find(&self.status.conditions, type_).filter(|_| is_observed)
    }

    /// Whether a changed template waits for approval.
    pub fn needs_approval(&self) -> bool {
        self.spec.approval == Some(Approval::Manual)
    }
}

/// A template whose revision has failed, and is rolled back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FailedTemplate {
    /// The hash of the template, as in its revision's label.
    #[schemars(length(max = 63))]
    pub template_hash: String,
    /// The revision that has failed.
    #[schemars(range(min = 0))]
    pub revision: i64,
    /// The revision whose content the rollback restores.
    #[schemars(range(min = 0))]
    pub restored_revision: i64,
    /// ObjectFailed or ProgressDeadlineExceeded.
    #[schemars(length(max = 1024), pattern(REASON))]
    pub reason: String,
    /// The cause, for people.
    #[schemars(length(min = 1, max = limits::MESSAGE_CHARS))]
    pub message: String,
}

resource!(ClusterObjectDeployment, DeploymentSpec, INFO, spec.template.spec);

static SCHEMA: LazyLock<Schema> = LazyLock::new(Schema::of::<ClusterObjectDeployment>);

static INFO: KindInfo = KindInfo {
    kind: "ClusterObjectDeployment",
    plural: "clusterobjectdeployments",
    short_name: "cod",
    selectable_fields: &[],
    columns: &[
        Column {
            name: "Ready",
            description: "Whether the current template is rolled out",
            cell: Cell::ConditionStatus(Condition::READY),
        },
        Column {
            name: "Available",
            description: "Whether any revision works",
            cell: Cell::ConditionStatus(Condition::AVAILABLE),
        },
        Column {
            name: "Progressing",
            description: "Whether a rollout is under way",
            cell: Cell::ConditionStatus(Condition::PROGRESSING),
        },
        Column { name: "Reason", description: "Why", cell: Cell::ConditionReason(Condition::PROGRESSING) },
        Column {
            name: "Revision",
            description: "The latest revision",
            cell: Cell::Integer("status.revision"),
        },
    ],
    schema: &SCHEMA,
};
