//! Label, annotation and finalizer keys. They stay the same whichever group serves the kinds.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// Label on installed objects and packed Secrets: the group that they belong to.
pub const OWNER_NAME: &str = "olm.operatorframework.io/owner-name";
/// Label on a revision: the hash of the template that it was made from.
pub const TEMPLATE_HASH: &str = "olm.operatorframework.io/template-hash";
/// Annotation on an installed object: the number of the revision that controls it.
pub const REVISION: &str = "olm.operatorframework.io/revision";
/// Annotation on a deployment or a set: `"true"` stops every write to the group's objects.
pub const PAUSED: &str = "olm.operatorframework.io/paused";
/// Annotation on a set: the Jobs that it saw complete, which it does not create again.
pub const COMPLETED_JOBS: &str = "olm.operatorframework.io/completed-jobs";
/// Annotation on a set with references: the kinds that it installs, for a teardown that has lost the Secrets.
pub const KINDS: &str = "olm.operatorframework.io/kinds";
/// Annotation on an object: `"true"` makes a teardown orphan it.
pub const KEEP: &str = "olm.operatorframework.io/keep";
/// Helm's form of [`KEEP`], with the value `"keep"`.
pub const HELM_RESOURCE_POLICY: &str = "helm.sh/resource-policy";
/// Finalizer that holds a set until its objects are gone.
pub const TEARDOWN: &str = "olm.operatorframework.io/teardown";
/// Type of the Secrets that hold packed manifests.
pub const OBJECT_DATA: &str = "olm.operatorframework.io/object-data";
/// The field manager under which objects are applied.
pub const FIELD_MANAGER: &str = "olm.operatorframework.io";
/// Where a reference that names no namespace looks, unless the server is told otherwise.
pub const DEFAULT_SECRET_NAMESPACE: &str = "objectset-data";
/// Where client-side `kubectl apply` keeps its copy of an object.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub const PACKAGE_NAME: &str = "olm.operatorframework.io/package-name";
pub const BUNDLE_NAME: &str = "olm.operatorframework.io/bundle-name";
pub const BUNDLE_VERSION: &str = "olm.operatorframework.io/bundle-version";
pub const BUNDLE_RELEASE: &str = "olm.operatorframework.io/bundle-release";
pub const BUNDLE_REFERENCE: &str = "olm.operatorframework.io/bundle-reference";
pub const PROPERTIES: &str = "olm.properties";

/// The annotations of a deployment that its revisions inherit.
pub const BUNDLE_ANNOTATIONS: [&str; 6] =
    [PACKAGE_NAME, BUNDLE_NAME, BUNDLE_VERSION, BUNDLE_RELEASE, BUNDLE_REFERENCE, PROPERTIES];

/// The annotations that speak of one revision, and so never pass to or from a template.
pub const REVISION_STATE_ANNOTATIONS: [&str; 4] = [PAUSED, COMPLETED_JOBS, KINDS, LAST_APPLIED];

/// The annotations, with their values, of which any one makes a teardown orphan an object.
pub const KEEP_MARKS: [(&str, &str); 2] = [(KEEP, "true"), (HELM_RESOURCE_POLICY, "keep")];

/// The fields of `metadata` that an export from a cluster carries, and that are never applied.
pub const SERVER_SET_METADATA: [&str; 8] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];

pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

pub fn is_paused(metadata: &ObjectMeta) -> bool {
    annotation(metadata, PAUSED) == Some("true")
}
