//! Label, annotation and finalizer keys. They stay the same whichever group serves the kinds.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// Label on installed objects and packed Secrets: the group that they belong to.
pub const OWNER_NAME: &str = "olm.operatorframework.io/owner-name";
/// Label on a packed Secret that the plugin has created, until a record owns it. One that stays unclaimed is deleted.
pub const UNCLAIMED: &str = "olm.operatorframework.io/unclaimed";
/// Label on a revision: the hash of the template that it was made from or, for a rollback, stands in for.
pub const TEMPLATE_HASH: &str = "olm.operatorframework.io/template-hash";
/// Annotation on an installed object: the number of the revision that controls it.
pub const REVISION: &str = "olm.operatorframework.io/revision";
/// Annotation on a deployment or a set: `"true"` stops every write to the group's objects.
pub const PAUSED: &str = "olm.operatorframework.io/paused";
/// Annotation on a set: the Jobs that it saw complete, which it does not create again.
pub const COMPLETED_JOBS: &str = "olm.operatorframework.io/completed-jobs";
/// Annotation on a set with references: the kinds that it installs, for a teardown that has lost the Secrets.
pub const KINDS: &str = "olm.operatorframework.io/kinds";
/// Annotation on a set with references: the objects that they stand for, noted before any is written.
pub const INVENTORY: &str = "olm.operatorframework.io/inventory";
/// Annotation on a set that is being deleted: `"true"` if the deletion orphans its objects.
pub const ORPHANING: &str = "olm.operatorframework.io/orphaning";
/// Annotation on a deployment, as `<generation>:<uid>,<uid>`: objects whose data this generation gives up.
pub const DISCARD: &str = "olm.operatorframework.io/discard";
/// Annotation on a StatefulSet's claim: the UID of the revision that deletes it once the StatefulSet is gone.
pub const DISCARDED_BY: &str = "olm.operatorframework.io/discarded-by";
/// Annotation on an object: `"true"` makes a teardown release it, and `"false"` gives its data up. On a deployment
/// or a set it stands for all of their objects.
pub const KEEP: &str = "olm.operatorframework.io/keep";
/// The value of [`KEEP`] that spells the default out: an object stays while it is data.
pub const IN_USE: &str = "in-use";
/// Annotation on a set: the [`KEEP`] that its deployment had when that was deleted.
pub const DEPLOYMENT_KEEP: &str = "olm.operatorframework.io/deployment-keep";
/// Annotation on an object that a teardown has left in the cluster: why.
pub const RELEASED: &str = "olm.operatorframework.io/released";
/// Annotation on an installed object: the number of the upgrade that found it in the cluster.
pub const ADOPTED: &str = "olm.operatorframework.io/adopted";
/// Annotation on a set, as JSON: hooks of earlier revisions, which it looks after until the uninstall.
pub const INHERITED_HOOKS: &str = "olm.operatorframework.io/inherited-hooks";
/// Annotation on a manifest: the safety check that it waives.
pub const ALLOW: &str = "olm.operatorframework.io/allow";
/// The value of [`ALLOW`] that lets a definition change although its stored objects lose fields.
pub const CRD_CHANGE: &str = "crd-change";
/// Annotation on a deployment: the namespace that it was applied with.
pub const NAMESPACE: &str = "olm.operatorframework.io/namespace";
/// Annotation on a deployment, as JSON: the plugin's flags that its spec does not show.
pub const FLAGS: &str = "olm.operatorframework.io/flags";
/// Annotation on a manifest: `"true"` lets other groups declare the object too, if they say the same.
pub const SHARED: &str = "olm.operatorframework.io/shared";
/// Annotation on a manifest: the `replacePolicy` of this one object.
pub const REPLACE: &str = "olm.operatorframework.io/replace";
/// Annotation on a manifest: the fields that others may overwrite, as comma-separated JSON pointers with `*`
/// for any item.
pub const IGNORE: &str = "olm.operatorframework.io/ignore";
/// Annotation on a manifest: `"false"` exempts the object from its health check and its probes.
pub const WAIT: &str = "olm.operatorframework.io/wait";
/// Annotation on a manifest: `"true"` gives its [`HELM_HOOK`] the meaning that it has in Helm.
pub const HOOK: &str = "olm.operatorframework.io/hook";
/// Annotation on a manifest that is no hook: `"true"` has it outlast the `post-delete` hooks, which need it too.
pub const FOR_HOOKS: &str = "olm.operatorframework.io/for-hooks";
/// Annotation on a deployment: the generation that returns to earlier content, and so runs the rollback hooks.
pub const UNDO: &str = "olm.operatorframework.io/undo";
/// Annotation on a set: `install`, `upgrade` or `rollback`, where its number would have the wrong hooks run.
pub const OCCASION: &str = "olm.operatorframework.io/occasion";
/// Annotation on a set: with any value, its uninstall runs no `pre-delete` hooks, or no more.
pub const PRE_DELETE: &str = "olm.operatorframework.io/pre-delete";
/// Annotation on a set: the same for the `post-delete` hooks.
pub const POST_DELETE: &str = "olm.operatorframework.io/post-delete";
/// Annotation on a set: digests of the objects that it is replacing or displacing, which older revisions must not create.
pub const REPLACING: &str = "olm.operatorframework.io/replacing";
/// Annotation on a set that is a rollback: the deployment's `status.failedTemplate`, as JSON.
pub const ROLLBACK: &str = "olm.operatorframework.io/rollback";
/// Annotation on a deployment: the UID of a revision, after which its template is to get another.
pub const RETRY: &str = "olm.operatorframework.io/retry";
/// Annotation on a set that a [`RETRY`] has made: the number of the revision that was named.
pub const RETRY_OF: &str = "olm.operatorframework.io/retry-of";
/// Annotation on a deployment, as `<generation>:<revision>`: the revision that an undo has taken this template from.
/// On the set that is made from it, the number alone.
pub const UNDO_TO: &str = "olm.operatorframework.io/undo-to";
/// Annotation on a deployment: the ID of the plan that may be rolled out.
pub const APPROVED: &str = "olm.operatorframework.io/approved";
/// Kubernetes' annotation for why a change was made. A revision inherits it from its deployment.
pub const CHANGE_CAUSE: &str = "kubernetes.io/change-cause";
/// Annotation on a set: when it started, if that was once its dependencies were Ready, or after a pause.
pub const STARTED: &str = "olm.operatorframework.io/started";
/// Annotation on a CustomResourceDefinition: why a rollback has left it in its newer form.
pub const NOT_ROLLED_BACK: &str = "olm.operatorframework.io/not-rolled-back";
/// Annotation on a CustomResourceDefinition: how far the migration of its stored objects has come.
pub const MIGRATION: &str = "olm.operatorframework.io/migration";
/// Annotation on a template, as `namespace/name`: the Helm release that the deployment has adopted.
pub const HELM_RELEASE: &str = "olm.operatorframework.io/helm-release";
/// Helm's annotation that makes an object a hook, and says when it runs.
pub const HELM_HOOK: &str = "helm.sh/hook";
/// Helm's annotation that says when a hook is deleted.
pub const HELM_HOOK_DELETE_POLICY: &str = "helm.sh/hook-delete-policy";
/// Helm's form of [`KEEP`], with the value `"keep"`.
pub const HELM_RESOURCE_POLICY: &str = "helm.sh/resource-policy";
/// Finalizer that holds a set until its objects are gone.
pub const TEARDOWN: &str = "olm.operatorframework.io/teardown";
/// Type of the Secrets that hold packed manifests.
pub const OBJECT_DATA: &str = "olm.operatorframework.io/object-data";
/// The field manager under which objects are applied.
pub const FIELD_MANAGER: &str = "olm.operatorframework.io";
/// The field manager of the few writes that a server-side apply cannot make.
pub const IN_PLACE_MANAGER: &str = "olm.operatorframework.io/in-place";
/// The field manager of the annotations by which kubectl's users steer a deployment.
pub const STEERING_MANAGER: &str = "olm.operatorframework.io/steering";
/// Where a reference that names no namespace looks, unless the server is told otherwise.
pub const DEFAULT_SECRET_NAMESPACE: &str = "objectset-data";
/// Where client-side `kubectl apply` keeps its copy of an object.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Annotation on a deployment: the name of the OLM package.
pub const PACKAGE_NAME: &str = "olm.operatorframework.io/package-name";
/// Annotation on a deployment: the name of the OLM bundle.
pub const BUNDLE_NAME: &str = "olm.operatorframework.io/bundle-name";
/// Annotation on a deployment: the bundle's version.
pub const BUNDLE_VERSION: &str = "olm.operatorframework.io/bundle-version";
/// Annotation on a deployment: the bundle's release, within its version.
pub const BUNDLE_RELEASE: &str = "olm.operatorframework.io/bundle-release";
/// Annotation on a deployment: where the bundle came from.
pub const BUNDLE_REFERENCE: &str = "olm.operatorframework.io/bundle-reference";
/// Annotation on a deployment: the bundle's properties, as JSON.
pub const PROPERTIES: &str = "olm.properties";

/// The annotations of a deployment that its revisions inherit.
pub const BUNDLE_ANNOTATIONS: [&str; 6] =
    [PACKAGE_NAME, BUNDLE_NAME, BUNDLE_VERSION, BUNDLE_RELEASE, BUNDLE_REFERENCE, PROPERTIES];

/// Argo CD's annotation for how it syncs an object.
pub const ARGO_SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
/// The annotations that keep Argo CD and Flux from deleting an object, and Argo CD from reporting that Git lacks it.
pub const NEVER_PRUNED: [(&str, &str); 3] = [
    (ARGO_SYNC_OPTIONS, "Prune=false,Delete=false"),
    ("argocd.argoproj.io/compare-options", "IgnoreExtraneous"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
];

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

/// The annotations that are settings of one object, each with the values that it can have. [`IGNORE`] has
/// too many to list.
pub const SETTINGS: &[(&str, &[&str])] = &[
    (KEEP, &["true", "false", IN_USE]),
    (SHARED, &["true", "false"]),
    (REPLACE, &["Never", "Safe", "Always"]),
    (WAIT, &["true", "false"]),
    (HOOK, &["true", "false"]),
    (FOR_HOOKS, &["true", "false"]),
    (ALLOW, &[CRD_CHANGE]),
    (IGNORE, &[]),
];

/// Refuses a value that is not among the [`SETTINGS`], with the values that are.
pub fn check_setting(key: &str, value: &str) -> Result<(), String> {
    if key == IGNORE {
        return ignored_fields(value).map(drop);
    }
    match SETTINGS.iter().find(|(setting, values)| *setting == key && !values.contains(&value)) {
        Some((_, values)) => Err(format!("supported values: \"{}\"", values.join("\", \""))),
        None => Ok(()),
    }
}

/// The pointers in a value of [`IGNORE`], each as its steps. What makes the object ours cannot be ignored.
pub fn ignored_fields(value: &str) -> Result<Vec<Vec<String>>, String> {
    const MOST: usize = 100;
    let steps = |pointer: &str| {
        let unescape = |step: &str| step.replace("~1", "/").replace("~0", "~");
        let steps: Vec<_> = pointer.trim().strip_prefix('/')?.split('/').map(unescape).collect();
        let is_allowed = match Vec::from_iter(steps.iter().map(String::as_str))[..] {
            ["metadata", "labels" | "annotations", key] => key != "*" && !key.starts_with(FIELD_MANAGER),
            ["metadata" | "apiVersion" | "kind" | "*", ..] => false,
            ref all => !all.contains(&""),
        };
        is_allowed.then_some(steps)
    };
    let pointers: Option<Vec<_>> = value.split(',').take(MOST + 1).map(steps).collect();
    pointers.filter(|all| all.len() <= MOST).ok_or_else(|| {
        format!(
            "supported values: up to {MOST} comma-separated JSON pointers such as /webhooks/*/failurePolicy, \
             and in metadata only single labels and annotations"
        )
    })
}

/// Whether an annotation speaks of one revision, and so never passes to or from a template.
pub fn is_revision_state(key: &str) -> bool {
    const STATE: &[&str] = &[
        COMPLETED_JOBS,
        DEPLOYMENT_KEEP,
        INHERITED_HOOKS,
        INVENTORY,
        KINDS,
        LAST_APPLIED,
        OCCASION,
        ORPHANING,
        PAUSED,
        POST_DELETE,
        PRE_DELETE,
        REPLACING,
        RETRY_OF,
        ROLLBACK,
        STARTED,
        UNDO_TO,
    ];
    STATE.contains(&key)
}

/// The value of an annotation.
pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

/// Whether a deployment or a set is [`PAUSED`].
pub fn is_paused(metadata: &ObjectMeta) -> bool {
    annotation(metadata, PAUSED) == Some("true")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_fields_that_others_may_own_can_be_ignored() {
        let expected = [vec!["a", "*"], vec!["metadata", "labels", "b/c~"]];
        assert_eq!(ignored_fields("/a/*, /metadata/labels/b~1c~0").unwrap(), expected);
        let ours = "/metadata/annotations/olm.operatorframework.io~1keep";
        for bad in ["", "a", "/a,", "/a//b", "/*", "/metadata", "/metadata/labels/*", "/kind", ours] {
            assert!(check_setting(IGNORE, bad).is_err(), "{bad}");
        }
    }
}
