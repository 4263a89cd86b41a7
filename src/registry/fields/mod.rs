//! Field management: who set which field, and server-side apply. It knows kinds only by their schema.

mod managers;
mod steering;

use http::StatusCode;
use jiff::Timestamp;
use managers::{Manager, Managers};
use objectset_openapi::{keys::LAST_APPLIED, limits, v1::KindInfo};
use objectset_storage::{Part, format_time, json::Json};

use super::ApiError;
use crate::structured_merge::{Comparison, FieldSet, compare, fields_of, merge, remove, with_parents};

/// The manager of `kubectl apply --server-side`, which inherits from client-side apply.
const KUBECTL: &str = "kubectl";
/// Owns what an object held before anyone tracked its fields.
const BEFORE_FIRST_APPLY: &str = "before-first-apply";
const LAST_APPLIED_PATH: &[&str] = &["metadata", "annotations", LAST_APPLIED];
/// Members of `metadata` that identify the object or belong to the server. Nobody owns them.
const UNOWNED_METADATA: [&str; 8] = [
    "f:name",
    "f:namespace",
    "f:uid",
    "f:selfLink",
    "f:creationTimestamp",
    "f:generation",
    "f:resourceVersion",
    "f:managedFields",
];

/// Works out the `managedFields` of one write.
/// In its methods, `live` is the stored object, or `Null` if there is none yet.
pub(super) struct FieldManager<'a> {
    pub kind: &'static KindInfo,
    pub api_version: &'a str,
    pub part: Part,
    pub manager: &'a str,
    pub now: Timestamp,
}

impl FieldManager<'_> {
    /// Returns the `managedFields` after `live` is replaced with `new`.
    pub fn update(&self, live: &Json, new: &Json) -> Json {
        let given = &new["metadata"]["managedFields"];
        let mut managers = match (self.part, given.items()) {
            (Part::Status, _) | (_, []) => self.managers_of(live),
            // One empty entry is the way to clear them.
            (_, [only]) if only.members().is_empty() => Managers::default(),
            _ => Managers::decode(given, self.api_version).unwrap_or_else(|| self.managers_of(live)),
        };
        // An object whose entries were cleared stays untracked until somebody applies.
        if live.is_null() || !managers.0.is_empty() {
            self.record_update(&mut managers, self.manager, live, new);
            self.set_steering_apart(&mut managers, live, new);
        }
        managers.encode(self.api_version)
    }

    /// Merges `configuration` into `live` by server-side apply, and returns it with its `managedFields`.
    /// Changing another manager's field is a conflict, unless `force` is set.
    pub fn apply(&self, live: &Json, configuration: &Json, force: bool) -> Result<Json, ApiError> {
        let mut managers = self.managers_of(live);
        if managers.0.is_empty() && !live.is_null() {
            self.record_update(&mut managers, BEFORE_FIRST_APPLY, &Json::Null, live);
        }
        let me = self.identity(self.manager, true);
        let claimed = self.writable(fields_of(configuration, self.kind.schema));
        let previous = std::mem::replace(&mut managers.entry(&me).fields, claimed.clone());
        let mut object = self.prune(merge(Some(live), configuration, self.kind.schema), &previous, &managers);

        let Comparison { written, removed } = self.compare(live, &object);
        if !force {
            self.check_conflicts(&managers, &me, &written, live)?;
        }
        managers.take_from_all(&written.union(&removed));
        let entry = managers.entry(&me);
        entry.fields = without_unowned(claimed);
        if object != *live {
            entry.time = Some(format_time(self.now));
        }
        object.set(&["metadata", "managedFields"], managers.encode(self.api_version));
        if self.manager == KUBECTL && !object.at(LAST_APPLIED_PATH.iter().copied()).text().is_empty() {
            object.set(LAST_APPLIED_PATH, last_applied(configuration));
        }
        Ok(object)
    }

    fn managers_of(&self, object: &Json) -> Managers {
        Managers::decode(&object["metadata"]["managedFields"], self.api_version).unwrap_or_default()
    }

    fn identity(&self, name: &str, applies: bool) -> Manager {
        let subresource = if self.part == Part::Status { "status" } else { "" };
        Manager { name: name.into(), applies, subresource: subresource.into() }
    }

    /// Leaves out the part that this write cannot change. Kubernetes counts `metadata` as part of both.
    fn writable(&self, mut fields: FieldSet) -> FieldSet {
        fields.set_child(if self.part == Part::Status { "f:spec" } else { "f:status" }, FieldSet::default());
        fields
    }

    fn compare(&self, live: &Json, new: &Json) -> Comparison {
        let Comparison { written, removed } = compare(Some(live), Some(new), self.kind.schema);
        Comparison { written: self.writable(written), removed: self.writable(removed) }
    }

    fn record_update(&self, managers: &mut Managers, name: &str, live: &Json, new: &Json) {
        let Comparison { written, removed } = self.compare(live, new);
        managers.take_from_all(&removed.union(&written));
        let written = without_unowned(written);
        if !written.is_empty() {
            let entry = managers.entry(&self.identity(name, false));
            (entry.fields, entry.time) = (written.union(&entry.fields), Some(format_time(self.now)));
        }
        managers.cap_updaters();
    }

    /// Removes what the manager applied before and nobody claims now.
    fn prune(&self, merged: Json, previous: &FieldSet, managers: &Managers) -> Json {
        if previous.is_empty() {
            return merged;
        }
        let with_parents = |fields| with_parents(fields, self.kind.schema);
        let present = |object: &Json| with_parents(fields_of(object, self.kind.schema));
        let without = |fields: &FieldSet| present(&remove(&merged, fields, self.kind.schema));
        let (all, previous) = (present(&merged), with_parents(previous.clone()));
        let claimed =
            with_parents(managers.0.iter().fold(FieldSet::default(), |all, entry| all.union(&entry.fields)));
        let unclaimed = all.difference(&without(&previous).union(&claimed));
        // Whatever the manager never applied stays, unless it lies inside something that goes.
        let dropped = all.difference(&without(&unclaimed)).intersection(&previous);
        remove(&merged, &dropped, self.kind.schema)
    }

    fn check_conflicts(
        &self,
        managers: &Managers,
        me: &Manager,
        written: &FieldSet,
        live: &Json,
    ) -> Result<(), ApiError> {
        let others = managers.0.iter().filter(|entry| entry.manager != *me);
        let overlaps = others
            .map(|entry| (entry.manager.describe(self.api_version), entry.fields.intersection(written)));
        let overlaps: Vec<_> = overlaps.filter(|(_, fields)| !fields.is_empty()).collect();
        if overlaps.is_empty() {
            return Ok(());
        }
        let inherited = self.inherited_from_client_side(live).unwrap_or_default();
        let mut conflicts = Vec::new();
        for (manager, fields) in &overlaps {
            conflicts.extend(fields.difference(&inherited).paths().into_iter().map(|path| (manager, path)));
        }
        conflicts.sort_by_key(|(manager, _)| *manager);
        if conflicts.is_empty() { Ok(()) } else { Err(conflict_error(&conflicts)) }
    }

    /// The fields that client-side `kubectl apply` set and that nobody has changed since.
    fn inherited_from_client_side(&self, live: &Json) -> Option<FieldSet> {
        let text = live.at(LAST_APPLIED_PATH.iter().copied()).as_str().filter(|_| self.manager == KUBECTL)?;
        let (applied, _) = objectset_storage::open_partial(self.kind, &Json::parse(text).ok()?, live).ok()?;
        let Comparison { written, removed } = compare(Some(&applied), Some(live), self.kind.schema);
        Some(fields_of(&applied, self.kind.schema).difference(&written.union(&removed)))
    }
}

fn without_unowned(mut fields: FieldSet) -> FieldSet {
    let mut metadata = fields.child("f:metadata").clone();
    UNOWNED_METADATA.iter().for_each(|step| metadata.set_child(step, FieldSet::default()));
    (fields.member, metadata.member) = (false, false);
    fields.set_child("f:metadata", metadata);
    ["f:apiVersion", "f:kind"].iter().for_each(|step| fields.set_child(step, FieldSet::default()));
    fields
}

/// Keeps the annotation true, so that a user can go back to client-side apply. Dropped if it would not fit.
fn last_applied(configuration: &Json) -> Option<String> {
    let mut configuration = configuration.clone();
    configuration.set(LAST_APPLIED_PATH, Json::Null);
    (configuration.size() < limits::REQUEST_BYTES / 2).then(|| format!("{configuration}\n"))
}

/// Takes pairs of a manager and a field, grouped by manager.
fn conflict_error(conflicts: &[(&String, String)]) -> ApiError {
    let message = match conflicts {
        [(manager, path)] => format!("Apply failed with 1 conflict: conflict with {manager}: {path}"),
        _ => {
            let groups = conflicts.chunk_by(|a, b| a.0 == b.0).map(|group| {
                let heading = format!("conflicts with {}:", group[0].0);
                group.iter().fold(heading, |text, (_, path)| text + "\n- " + path)
            });
            format!("Apply failed with {} conflicts: {}", conflicts.len(), Vec::from_iter(groups).join("\n"))
        }
    };
    let error = ApiError::new(StatusCode::CONFLICT, "Conflict", message);
    conflicts.iter().fold(error, |error, (manager, path)| {
        error.with_cause("FieldManagerConflict", Some(path), &format!("conflict with {manager}"))
    })
}
