//! Keeps a pause, a retry and an approval out of a GitOps tool's hands.
//!
//! Flux makes itself the owner of all that a field manager named `kubectl…` has written, and its next apply then
//! removes whatever Git lacks. So these annotations get a manager of their own.

use objectset_openapi::{
    keys,
    v1::{ClusterObjectDeployment, Kind},
};
use objectset_storage::{format_time, json::Json};

use super::{FieldManager, FieldSet, KUBECTL, Managers, fields_of};

const STEERING: [&str; 4] = [keys::PAUSED, keys::RETRY, keys::APPROVED, keys::KEEP];
/// What this manager writes comes from a file, which may well move into Git.
const CLIENT_SIDE_APPLY: &str = "kubectl-client-side-apply";

impl FieldManager<'_> {
    /// Moves the steering annotations of `new` that kubectl has set, in this update or before it, to their own manager.
    pub(super) fn set_steering_apart(&self, managers: &mut Managers, live: &Json, new: &Json) {
        let mut steering = Json::Null;
        for key in STEERING.into_iter().filter(|_| self.kind == ClusterObjectDeployment::INFO) {
            // Giving data up must not outlast the wish to.
            let value =
                new["metadata"]["annotations"][key].as_str().filter(|it| (key, *it) != (keys::KEEP, "false"));
            steering.set(&["metadata", "annotations", key], value);
        }
        if steering.is_null() {
            return;
        }
        let earlier = self.managers_of(live);
        let by_hand = earlier.0.iter().chain(&managers.0).filter(|entry| {
            let manager = &entry.manager;
            !manager.applies && manager.name.starts_with(KUBECTL) && manager.name != CLIENT_SIDE_APPLY
        });
        let by_hand = by_hand.fold(FieldSet::default(), |all, entry| all.union(&entry.fields));
        let moved = fields_of(&steering, self.kind.schema).intersection(&by_hand);
        if !moved.is_empty() {
            managers.take_from_all(&moved);
            let entry = managers.entry(&self.identity(keys::STEERING_MANAGER, false));
            (entry.fields, entry.time) = (moved.union(&entry.fields), Some(format_time(self.now)));
        }
    }
}
