//! The fields that others rightly add to: the size of a volume, and the pull secrets of a ServiceAccount.

use serde_json::Value;

use crate::{
    base::{Identity, items, quantity},
    write::fields,
};

const PULL_SECRETS: &str = "imagePullSecrets";

/// Whether a write of the object depends on what it has now.
pub fn has_any(id: &Identity) -> bool {
    id.is_volume() || id.is_service_account()
}

/// Changes `object` so that applying it takes nothing of theirs away. `previous` is what we have applied last.
pub fn spare(id: &Identity, object: &mut Value, previous: Option<&Value>, live: &Value) {
    if id.is_volume() {
        keep_size(id, object, live);
    } else if id.is_service_account() {
        keep_pull_secrets(object, previous, live);
    }
}

fn keep_size(id: &Identity, object: &mut Value, live: &Value) {
    let pointer = if id.is_claim() { "/spec/resources/requests/storage" } else { "/spec/capacity/storage" };
    let (Some(declared), Some(size)) = (object.pointer_mut(pointer), live.pointer(pointer)) else { return };
    // After an expansion that cannot succeed, Kubernetes takes a smaller request.
    let status = &live["status"];
    let has_failed =
        status["allocatedResourceStatuses"]["storage"].as_str().is_some_and(|it| it.ends_with("Infeasible"));
    let recovers = has_failed && quantity(declared) > quantity(&status["capacity"]["storage"]);
    if !recovers && quantity(declared).is_some_and(|declared| Some(declared) < quantity(size)) {
        declared.clone_from(size);
    }
}

/// The list is written as a whole, so we must write the entries of others along with ours.
fn keep_pull_secrets(object: &mut Value, previous: Option<&Value>, live: &Value) {
    let (declared, current) = (items(&object[PULL_SECRETS]), items(&live[PULL_SECRETS]));
    if declared.is_empty() && fields::of_member(&fields::sets(live, true), PULL_SECRETS).is_empty() {
        object.as_object_mut().map(|members| members.remove(PULL_SECRETS));
        return;
    }
    let is_dropped = |entry: &&Value| {
        previous.is_some_and(|previous| items(&previous[PULL_SECRETS]).contains(entry))
            && !declared.contains(entry)
    };
    let staying = current.iter().filter(|entry| !is_dropped(entry));
    let entries = staying.chain(declared.iter().filter(|entry| !current.contains(entry))).cloned().collect();
    object[PULL_SECRETS] = entries;
}
