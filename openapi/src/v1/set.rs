//! The `ClusterObjectSet` kind.

use std::sync::LazyLock;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Cell, Chart, CollisionProtection, Column, Condition, DNS_LABEL, HealthChecks, KindInfo, Phase, Probe,
    REASON, ReplacePolicy, ServiceAccountReference, TemplateSpec, is_default, resource,
};
use crate::{limits, meta, schema::Schema};

/// The form of a group's name, which is also the name of its deployment.
pub const GROUP_PATTERN: &str = "^[a-z]([a-z0-9-]*[a-z0-9])?$";
/// Leaves room for `-<revision>` in a 63-character name.
pub const GROUP_MAX_LENGTH: usize = 52;

/// The group and the revision in a name of the form `<group>-<revision>`.
pub fn split_set_name(name: &str) -> Option<(&str, i64)> {
    let (group, revision) = name.rsplit_once('-')?;
    Some((group, revision.parse().ok()?))
}

/// One immutable revision of a bundle of Kubernetes objects, applied phase by phase. Its name is its
/// group, a dash and its revision, or else just its group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClusterObjectSet {
    /// The API group and version of the object.
    #[schemars(with = "Option<String>")]
    pub api_version: String,
    /// Always ClusterObjectSet.
    #[schemars(with = "Option<String>")]
    pub kind: String,
    /// The object's name, labels, annotations and other standard metadata.
    #[schemars(with = "Option<meta::ObjectMeta>")]
    pub metadata: ObjectMeta,
    /// What the revision consists of.
    pub spec: SetSpec,
    /// Where the rollout stands.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("default" = {"observedGeneration": 0}))]
    pub status: SetStatus,
}

/// What a revision consists of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SetSpec {
    /// Revisions with the same group are siblings: a newer one takes objects over from an older one.
    /// Defaults to the label olm.operatorframework.io/owner-name, or else to the name, less a dash and the revision at its end. Immutable.
    #[schemars(with = "Option<String>", length(max = GROUP_MAX_LENGTH), pattern(GROUP_PATTERN))]
    pub group: String,
    /// The revision's place among its siblings. Higher is newer. Immutable.
    #[schemars(range(min = 1, max = limits::REVISION))]
    pub revision: i64,
    /// An Active revision maintains its objects, and an Archived one removes those that it still
    /// controls. Archiving cannot be undone.
    pub lifecycle_state: LifecycleState,
    /// What to do about an object that exists already: Prevent reports a collision, IfNoController
    /// adopts it unless something else controls it, and None takes it regardless. Immutable.
    pub collision_protection: CollisionProtection,
    /// Minutes after which an unfinished rollout reports ProgressDeadlineExceeded. They count from its
    /// creation or, with dependsOn, from its start.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = limits::DEADLINE_MINUTES))]
    pub progress_deadline_minutes: Option<i32>,
    /// The objects, in the order of their rollout. Immutable.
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
    /// Without one, the revision has the server's own rights. Immutable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account: Option<ServiceAccountReference>,
    /// The Helm chart that the phases were rendered from. Immutable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chart: Option<Chart>,
}

impl SetSpec {
    /// An active revision with the content of a template.
    pub fn new(group: impl Into<String>, revision: i64, template: TemplateSpec) -> Self {
        let TemplateSpec {
            collision_protection,
            progress_deadline_minutes,
            phases,
            progression_probes,
            health_checks,
            replace_policy,
            min_ready_seconds,
            depends_on,
            service_account,
            chart,
        } = template;
        Self {
            group: group.into(),
            revision,
            lifecycle_state: LifecycleState::Active,
            collision_protection,
            progress_deadline_minutes,
            phases,
            progression_probes,
            health_checks,
            replace_policy,
            min_ready_seconds,
            depends_on,
            service_account,
            chart,
        }
    }

    /// The template that would make a revision of this content.
    pub fn template(&self) -> TemplateSpec {
        TemplateSpec {
            collision_protection: self.collision_protection,
            progress_deadline_minutes: self.progress_deadline_minutes,
            phases: self.phases.clone(),
            progression_probes: self.progression_probes.clone(),
            health_checks: self.health_checks,
            replace_policy: self.replace_policy,
            min_ready_seconds: self.min_ready_seconds,
            depends_on: self.depends_on.clone(),
            service_account: self.service_account.clone(),
            chart: self.chart.clone(),
        }
    }
}

/// Whether a revision maintains its objects or lets go of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LifecycleState {
    /// It maintains its objects.
    #[default]
    Active,
    /// It lets go of them.
    Archived,
}

/// Where the rollout of a revision stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SetStatus {
    /// The metadata.generation that this status speaks of.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub observed_generation: Option<i64>,
    /// When the revision was first ready. Written once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<meta::DateTime>")]
    pub completed_at: Option<Time>,
    /// The Ready condition, whose reason says what the revision is doing or waiting for, and Drifted if its
    /// deployment has the driftPolicy Report.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// A digest of each phase's content, taken before anything was applied. Written once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = limits::PHASES), extend("x-kubernetes-list-map-keys" = ["name"]))]
    pub observed_phases: Vec<ObservedPhase>,
    /// How many objects the revision declares.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub total_objects: Option<i64>,
    /// How many of the objects exist.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub present_objects: Option<i64>,
    /// How many of the objects match their manifests.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub synced_objects: Option<i64>,
    /// How many of the objects pass their probes and health checks.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub healthy_objects: Option<i64>,
    /// How many of the objects have come how far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object_counts: Option<ObjectCounts>,
    /// A digest of the fields that the revision has applied, by which a new leader tells that none has drifted.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub applied_digest: Option<String>,
    /// The state of each phase.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = limits::PHASES), extend("x-kubernetes-list-map-keys" = ["name"]))]
    pub phases: Vec<PhaseStatus>,
    /// The containers that keep the revision from being ready by crashing. Their logs may tell why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = limits::CRASHED_CONTAINERS))]
    pub crashed_containers: Vec<CrashedContainer>,
    /// The hook that has failed, if its delete policy hook-failed has it deleted. The revision does not run it again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_hook: Option<FailedHook>,
    /// The user who wrote the template that it was made from, or who created it. Set by the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
    /// The user who approved its plan. Set by the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approver: Option<String>,
}

/// A Job or a Pod that has failed as a hook.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailedHook {
    /// Job or Pod.
    #[schemars(length(max = 63))]
    pub kind: String,
    /// Its namespace.
    #[schemars(length(max = 63))]
    pub namespace: String,
    /// Its name.
    #[schemars(length(max = 253))]
    pub name: String,
    /// How it has failed, for people.
    #[schemars(length(min = 1, max = limits::MESSAGE_CHARS))]
    pub message: String,
    /// When the failure was reported.
    #[schemars(with = "meta::DateTime")]
    pub failed_at: Time,
}

/// A container that has ended although it should be running, or has ended with an error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CrashedContainer {
    /// The namespace of its pod.
    #[schemars(length(max = 63))]
    pub namespace: String,
    /// The name of its pod.
    #[schemars(length(max = 253))]
    pub pod: String,
    /// Its name in that pod.
    #[schemars(length(max = 253))]
    pub name: String,
    /// The code with which it last exited.
    pub exit_code: i64,
}

/// How many of a revision's objects have come how far. Each count includes the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ObjectCounts {
    /// The objects that the revision declares.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub total: Option<i64>,
    /// Those that exist, and that the group owns. In a teardown, those that the revision still controls.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub present: Option<i64>,
    /// Those that match their manifests. 0 in a teardown.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub synced: Option<i64>,
    /// Those that match their manifests and are healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub ready: Option<i64>,
}

/// The pinned content of one phase.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ObservedPhase {
    /// The name of the phase.
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub name: String,
    /// The algorithm, a colon, and the digest in hexadecimal.
    #[schemars(length(max = 256), pattern("^[a-z0-9]+:[a-f0-9]+$"))]
    pub digest: String,
}

/// The state of one phase.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PhaseStatus {
    /// The name of the phase.
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub name: String,
    /// How far the phase has come.
    pub status: PhaseState,
    /// The cause of the status, in one CamelCase word.
    #[schemars(length(max = 1024), pattern(REASON))]
    pub reason: String,
    /// The cause of the status, for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = limits::MESSAGE_CHARS))]
    pub message: Option<String>,
    /// When the status last changed.
    #[schemars(with = "meta::DateTime")]
    pub last_transition_time: Time,
    /// The objects of the phase that have a problem, or that there is something to know about.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = limits::OBJECT_DETAILS))]
    pub object_details: Vec<ObjectDetail>,
}

/// How far a phase has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PhaseState {
    /// Its objects have not been looked at.
    Unknown,
    /// Its turn has not come.
    Pending,
    /// It is being applied, or an object is not healthy yet.
    Stabilizing,
    /// Every object is applied and healthy.
    Ready,
    /// An object cannot be applied.
    Blocked,
    /// A newer revision has taken objects over.
    Superseded,
    /// Its objects are being let go of.
    Archiving,
    /// None of its objects is left.
    Archived,
}

/// An object and its problems.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ObjectDetail {
    /// The object's API group. Absent for the core group.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub group: Option<String>,
    /// The plural name of the object's kind, such as deployments.
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub resource: String,
    /// The object's namespace. Absent for a cluster-scoped object.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub namespace: Option<String>,
    /// The object's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// What is wrong with the object.
    #[schemars(extend("x-kubernetes-list-map-keys" = ["reason"]))]
    pub diagnostics: Vec<Diagnostic>,
}

/// One problem of an object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Diagnostic {
    /// The kind of problem, in one CamelCase word.
    #[schemars(length(max = 1024), pattern(REASON))]
    pub reason: String,
    /// The particulars, such as each failing probe.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(length(min = 1, max = limits::MESSAGE_CHARS)))]
    pub messages: Vec<String>,
}

resource!(ClusterObjectSet, SetSpec, INFO, spec);

static SCHEMA: LazyLock<Schema> = LazyLock::new(Schema::of::<ClusterObjectSet>);

static INFO: KindInfo = KindInfo {
    kind: "ClusterObjectSet",
    plural: "clusterobjectsets",
    short_name: "cos",
    selectable_fields: &["spec.group", "spec.lifecycleState"],
    columns: &[
        Column { name: "Group", description: "The revision's group", cell: Cell::Text("spec.group") },
        Column { name: "Revision", description: "Its number", cell: Cell::Integer("spec.revision") },
        Column { name: "State", description: "Active or Archived", cell: Cell::Text("spec.lifecycleState") },
        Column {
            name: "Ready",
            description: "Whether every object is applied and healthy",
            cell: Cell::ConditionStatus(Condition::READY),
        },
        Column { name: "Reason", description: "Why", cell: Cell::ConditionReason(Condition::READY) },
        Column {
            name: "Healthy",
            description: "Objects that are healthy, of all objects",
            cell: Cell::Fraction("status.healthyObjects", "status.totalObjects"),
        },
    ],
    schema: &SCHEMA,
};
