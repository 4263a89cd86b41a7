//! What is known about kinds without asking a cluster.

use std::{collections::BTreeMap, fmt};

/// The API group and kind of a CustomResourceDefinition.
pub(crate) const CRD: (&str, &str) = ("apiextensions.k8s.io", "CustomResourceDefinition");
/// The API group and kind of a Namespace.
pub(super) const NAMESPACE: (&str, &str) = ("", "Namespace");
/// The API group and kind of a Secret.
pub(crate) const SECRET: (&str, &str) = ("", "Secret");

/// A kind with its API group, which is empty for the core group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KindName {
    pub group: String,
    pub kind: String,
}

/// Whether the objects of a kind are cluster-scoped or live in a namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Cluster,
    Namespaced,
}

/// The scope of each of some kinds.
pub(crate) type Scopes = BTreeMap<KindName, Scope>;

/// Each group's namespaced kinds, then its cluster-scoped ones: Kubernetes' own, then cert-manager's
/// and those that OLM allows in a bundle.
#[rustfmt::skip]
const SCOPES: &[(&str, &str, &str)] = &[
    ("", "ConfigMap Endpoints Event LimitRange PersistentVolumeClaim Pod PodTemplate ReplicationController \
          ResourceQuota Secret Service ServiceAccount", "Namespace Node PersistentVolume"),
    ("admissionregistration.k8s.io", "", "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding \
          MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding \
          ValidatingWebhookConfiguration"),
    ("apiextensions.k8s.io", "", "CustomResourceDefinition"),
    ("apiregistration.k8s.io", "", "APIService"),
    ("apps", "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet", ""),
    ("autoscaling", "HorizontalPodAutoscaler", ""),
    ("batch", "CronJob Job", ""),
    ("certificates.k8s.io", "", "CertificateSigningRequest ClusterTrustBundle"),
    ("coordination.k8s.io", "Lease", ""),
    ("discovery.k8s.io", "EndpointSlice", ""),
    ("events.k8s.io", "Event", ""),
    ("flowcontrol.apiserver.k8s.io", "", "FlowSchema PriorityLevelConfiguration"),
    ("networking.k8s.io", "Ingress NetworkPolicy", "IPAddress IngressClass ServiceCIDR"),
    ("node.k8s.io", "", "RuntimeClass"),
    ("policy", "PodDisruptionBudget", ""),
    ("rbac.authorization.k8s.io", "Role RoleBinding", "ClusterRole ClusterRoleBinding"),
    ("resource.k8s.io", "ResourceClaim ResourceClaimTemplate", "DeviceClass ResourceSlice"),
    ("scheduling.k8s.io", "", "PriorityClass"),
    ("storage.k8s.io", "CSIStorageCapacity", "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass"),

    ("autoscaling.k8s.io", "VerticalPodAutoscaler", ""),
    ("cert-manager.io", "Certificate Issuer", "ClusterIssuer"),
    ("console.openshift.io", "", "ConsoleCLIDownload ConsoleLink ConsolePlugin ConsoleQuickStart ConsoleYAMLSample"),
    ("monitoring.coreos.com", "PodMonitor PrometheusRule ServiceMonitor", ""),
];

/// Versions that Kubernetes no longer serves: the version, its kinds (`*` for all), and what to use.
#[rustfmt::skip]
const REMOVED: &[(&str, &str, &str)] = &[
    ("admissionregistration.k8s.io/v1beta1", "MutatingWebhookConfiguration ValidatingWebhookConfiguration \
          ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding", "admissionregistration.k8s.io/v1"),
    ("apiregistration.k8s.io/v1beta1", "*", "apiregistration.k8s.io/v1"),
    ("apps/v1beta1 apps/v1beta2", "*", "apps/v1"),
    ("autoscaling/v2beta1 autoscaling/v2beta2", "*", "autoscaling/v2"),
    ("batch/v1beta1 batch/v2alpha1", "*", "batch/v1"),
    ("certificates.k8s.io/v1beta1", "CertificateSigningRequest", "certificates.k8s.io/v1"),
    ("coordination.k8s.io/v1beta1", "Lease", "coordination.k8s.io/v1"),
    ("discovery.k8s.io/v1beta1", "*", "discovery.k8s.io/v1"),
    ("events.k8s.io/v1beta1", "*", "events.k8s.io/v1"),
    ("extensions/v1beta1", "DaemonSet Deployment ReplicaSet", "apps/v1"),
    ("extensions/v1beta1 networking.k8s.io/v1beta1", "Ingress IngressClass NetworkPolicy", "networking.k8s.io/v1"),
    ("extensions/v1beta1 policy/v1beta1", "PodSecurityPolicy", "Pod Security labels on the Namespace"),
    ("flowcontrol.apiserver.k8s.io/v1beta1 flowcontrol.apiserver.k8s.io/v1beta2 \
      flowcontrol.apiserver.k8s.io/v1beta3", "*", "flowcontrol.apiserver.k8s.io/v1"),
    ("node.k8s.io/v1beta1", "*", "node.k8s.io/v1"),
    ("policy/v1beta1", "PodDisruptionBudget", "policy/v1"),
    ("rbac.authorization.k8s.io/v1alpha1 rbac.authorization.k8s.io/v1beta1", "*", "rbac.authorization.k8s.io/v1"),
    ("scheduling.k8s.io/v1alpha1 scheduling.k8s.io/v1beta1", "PriorityClass", "scheduling.k8s.io/v1"),
    ("storage.k8s.io/v1beta1", "CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment", "storage.k8s.io/v1"),
];

/// Whether `words`, separated by white space, include `word` or `*`.
pub(super) fn lists(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|each| each == word || each == "*")
}

impl KindName {
    /// Names `kind` in `group`.
    pub(crate) fn new(group: &str, kind: &str) -> Self {
        Self { group: group.into(), kind: kind.into() }
    }

    /// The kind's scope, if it is one of Kubernetes' own or a common add-on's.
    pub(super) fn well_known_scope(&self) -> Option<Scope> {
        let (_, namespaced, cluster) = SCOPES.iter().find(|(group, ..)| *group == self.group)?;
        let scopes = [(namespaced, Scope::Namespaced), (cluster, Scope::Cluster)];
        scopes.into_iter().find(|(kinds, _)| lists(kinds, &self.kind)).map(|(_, scope)| scope)
    }
}

impl fmt::Display for KindName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}{}", self.kind, if self.group.is_empty() { "" } else { "." }, self.group)
    }
}

/// What to use instead, if Kubernetes no longer serves the kind in this API version.
pub(super) fn replacement_of_removed(api_version: &str, kind: &str) -> Option<&'static str> {
    let removed =
        REMOVED.iter().find(|(versions, kinds, _)| lists(versions, api_version) && lists(kinds, kind));
    removed.map(|(.., replacement)| *replacement)
}
