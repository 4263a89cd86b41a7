//! Sorts objects into phases, so that what an object needs comes before it.

use objectset_openapi::{keys, limits};

use super::{
    Manifest, Scopes,
    hooks::{self, Stage},
    kinds::lists,
    manifest::items,
};

const OTHER_KINDS: &str = "deploy";
/// The input's own custom resources come last, since they may need their operator's webhooks.
const OWN_KINDS: &str = "resources";
const DEFINITIONS: &str = "crds";
const PRE_HOOKS: &str = "pre-install";
const POST_HOOKS: &str = "post-install";
const PRE_DELETE_HOOKS: &str = "pre-delete";
const POST_DELETE_HOOKS: &str = "post-delete";
const TEST_HOOKS: &str = "test-hooks";
/// Ahead of the usual phase's name, for an object that hooks need too.
const EARLY: &str = "early-";

/// The phases in order, each with groups and their kinds.
#[rustfmt::skip]
const PHASES: &[(&str, &[(&str, &str)])] = &[
    ("namespaces", &[("", "Namespace")]),
    (PRE_HOOKS, &[]),
    ("policies", &[
        ("", "LimitRange ResourceQuota"),
        ("networking.k8s.io", "NetworkPolicy"),
        ("policy", "PodDisruptionBudget"),
        ("scheduling.k8s.io", "PriorityClass"),
    ]),
    ("identity", &[("", "ServiceAccount")]),
    ("configuration", &[("", "ConfigMap Secret")]),
    ("storage", &[("", "PersistentVolume PersistentVolumeClaim"), ("storage.k8s.io", "StorageClass")]),
    (DEFINITIONS, &[("apiextensions.k8s.io", "CustomResourceDefinition")]),
    ("roles", &[("rbac.authorization.k8s.io", "ClusterRole Role")]),
    ("bindings", &[("rbac.authorization.k8s.io", "ClusterRoleBinding RoleBinding")]),
    ("infrastructure", &[("", "Service"), ("cert-manager.io", "Certificate ClusterIssuer Issuer")]),
    (OTHER_KINDS, &[]),
    ("scaling", &[("autoscaling", "HorizontalPodAutoscaler"), ("autoscaling.k8s.io", "VerticalPodAutoscaler")]),
    ("publish", &[
        ("apiregistration.k8s.io", "APIService"),
        ("console.openshift.io", "*"),
        ("monitoring.coreos.com", "PodMonitor PrometheusRule ServiceMonitor"),
        ("networking.k8s.io", "Ingress"),
        ("route.openshift.io", "Route"),
    ]),
    ("admission", &[("admissionregistration.k8s.io", "*")]),
    (OWN_KINDS, &[]),
    (POST_HOOKS, &[]),
    (PRE_DELETE_HOOKS, &[]),
    (POST_DELETE_HOOKS, &[]),
    (TEST_HOOKS, &[]),
];

/// Sorts objects into phases, and returns those that have any. One that is too full continues as `<name>-2`.
/// `defined` holds the kinds that the input's own CRDs define.
/// A workload that is `from_olm` cannot count on its webhook configurations to come with it.
pub(super) fn sort<'a>(
    objects: &'a [Manifest],
    defined: &Scopes,
    from_olm: bool,
) -> Vec<(String, Vec<&'a Manifest>)> {
    let prefix =
        |object: &Manifest| if object.annotation(keys::FOR_HOOKS) == Some("true") { EARLY } else { "" };
    let place = |object| (prefix(object), phase_of(object, defined, from_olm));
    let mut objects = Vec::from_iter(objects.iter().map(|object| (place(object), object)));
    objects.sort_by_cached_key(|(_, object)| (hooks::rank(object), object.id()));
    let mut places = Vec::from_iter(PHASES.iter().map(|(name, _)| ("", *name)));
    if objects.iter().any(|((prefix, name), _)| *prefix == EARLY || *name == PRE_HOOKS) {
        places.retain(|(_, name)| *name != DEFINITIONS);
        let early = PHASES.iter().map(|(name, _)| (EARLY, *name));
        places.splice(1..1, [("", DEFINITIONS)].into_iter().chain(early));
    }
    let mut phases = Vec::new();
    for place @ (prefix, name) in places {
        let members =
            Vec::from_iter(objects.iter().filter(|(each, _)| *each == place).map(|(_, object)| *object));
        for (part, members) in (1..).zip(members.chunks(limits::OBJECTS_PER_PHASE)) {
            let part = if part == 1 { String::new() } else { format!("-{part}") };
            phases.push((format!("{prefix}{name}{part}"), members.to_vec()));
        }
    }
    phases
}

fn phase_of(object: &Manifest, defined: &Scopes, from_olm: bool) -> &'static str {
    match hooks::stage(object) {
        Some(Stage::Before) => return PRE_HOOKS,
        Some(Stage::After) => return POST_HOOKS,
        Some(Stage::PreDelete) => return PRE_DELETE_HOOKS,
        Some(Stage::PostDelete) => return POST_DELETE_HOOKS,
        Some(Stage::Test) => return TEST_HOOKS,
        // The workload behind the Service may not turn ready until it has put its certificate in there.
        None if calls_service(object) && !from_olm => return OTHER_KINDS,
        None => {}
    }
    let kind = &object.kind_name();
    if defined.contains_key(kind) {
        return OWN_KINDS;
    }
    let holds = |&(group, kinds): &(&str, &str)| group == kind.group && lists(kinds, &kind.kind);
    PHASES.iter().find(|(_, groups)| groups.iter().any(holds)).map_or(OTHER_KINDS, |(name, _)| name)
}

/// Whether it is a webhook configuration or an APIService that sends requests to a Service.
fn calls_service(object: &Manifest) -> bool {
    let clients = items(&object.value["webhooks"]).iter().map(|webhook| &webhook["clientConfig"]);
    object.identity().intercepts_requests()
        && clients.chain([&object.value["spec"]]).any(|client| client["service"].is_object())
}
