//! Schemas of the standard Kubernetes types that the kinds embed. Programs use k8s-openapi's types;
//! these exist only to be described.
#![expect(dead_code, reason = "the structs are never built")]

use std::collections::BTreeMap;

use schemars::JsonSchema;

#[derive(JsonSchema)]
#[schemars(extend("format" = "date-time"))]
pub(crate) struct DateTime(String);

#[derive(JsonSchema)]
#[schemars(extend("x-kubernetes-embedded-resource" = true, "x-kubernetes-preserve-unknown-fields" = true))]
pub(crate) struct EmbeddedResource {}

#[derive(JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
struct AnyObject {}

/// The metadata that every stored object has.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
pub(crate) struct ObjectMeta {
    /// Identifies the object among those of its kind. It cannot change.
    name: Option<String>,
    /// A prefix from which the server makes a name, if none is given.
    generate_name: Option<String>,
    /// Empty for cluster-scoped objects.
    namespace: Option<String>,
    /// No longer used.
    self_link: Option<String>,
    /// Tells this object from any earlier or later one of the same name. Set by the server.
    uid: Option<String>,
    /// Changes with every write. Send it back to make a write conditional. Set by the server.
    resource_version: Option<String>,
    /// Counts the changes of the spec. Set by the server.
    generation: Option<i64>,
    /// When the object was created. Set by the server.
    creation_timestamp: Option<DateTime>,
    /// When deletion was requested. The object stays until its finalizers are gone. Set by the server.
    deletion_timestamp: Option<DateTime>,
    /// Seconds allowed for a graceful deletion. Set by the server.
    deletion_grace_period_seconds: Option<i64>,
    /// Keys and values by which objects can be selected.
    labels: Option<BTreeMap<String, String>>,
    /// Keys and values that tools attach to the object.
    annotations: Option<BTreeMap<String, String>>,
    /// The objects that this one depends on. It is garbage collected when all of them are gone.
    #[schemars(extend("x-kubernetes-list-map-keys" = ["uid"]))]
    owner_references: Option<Vec<OwnerReference>>,
    /// Names of the clean-ups that must finish before the object is removed.
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    finalizers: Option<Vec<String>>,
    /// Which client set which fields. Kept by the server.
    managed_fields: Option<Vec<ManagedFieldsEntry>>,
}

/// An owner of the object.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase", extend("x-kubernetes-map-type" = "atomic"))]
struct OwnerReference {
    /// The owner's API group and version.
    api_version: String,
    /// The owner's kind.
    kind: String,
    /// The owner's name.
    name: String,
    /// The owner's UID.
    uid: String,
    /// Whether the owner manages the object. At most one owner does.
    controller: Option<bool>,
    /// Whether a foreground deletion of the owner waits for this object.
    block_owner_deletion: Option<bool>,
}

/// The fields that one client has set.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
struct ManagedFieldsEntry {
    /// The name that the client goes by.
    manager: Option<String>,
    /// Apply or Update.
    operation: Option<String>,
    /// The API version that the fields belong to.
    api_version: Option<String>,
    /// When the client last changed a field.
    time: Option<DateTime>,
    /// Always FieldsV1.
    fields_type: Option<String>,
    /// The fields, as a tree.
    fields_v1: Option<AnyObject>,
    /// The subresource that the client wrote through, if any.
    subresource: Option<String>,
}

/// The metadata of a list.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
pub(crate) struct ListMeta {
    /// The version of the collection, from which a watch can continue.
    resource_version: Option<String>,
    /// Send this to get the next page.
    r#continue: Option<String>,
    /// How many objects follow this page, when that is known.
    remaining_item_count: Option<i64>,
}

/// Options of a deletion.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
pub(crate) struct DeleteOptions {
    /// What happens to dependents: Background, Foreground or Orphan.
    propagation_policy: Option<String>,
    /// The older way to ask for the Orphan policy.
    orphan_dependents: Option<bool>,
    /// Accepted and ignored: these kinds have no grace period.
    grace_period_seconds: Option<i64>,
    /// The uid and resourceVersion that the object must have.
    preconditions: Option<BTreeMap<String, String>>,
    /// With All, the request is checked and nothing is deleted.
    dry_run: Option<Vec<String>>,
}

/// The outcome of a request that returns no object.
#[derive(JsonSchema)]
pub(crate) struct Status {
    /// Success or Failure.
    status: Option<String>,
    /// The HTTP status code.
    code: Option<i32>,
    /// The cause of a failure, in one CamelCase word.
    reason: Option<String>,
    /// The cause of a failure, for people.
    message: Option<String>,
    /// The object concerned, and each field at fault.
    details: Option<AnyObject>,
}
