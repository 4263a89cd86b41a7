//! Brings the existing claims of a StatefulSet into line with its templates. Kubernetes never does.

use serde_json::{Value, json};

use crate::{
    base::{Identity, ObjectId, items, quantity},
    desired::{ANCHOR, Manifest},
};

/// The fields of a template that never reach a claim once it exists.
const FIXED_FIELDS: [&str; 4] =
    ["accessModes", "storageClassName", "volumeAttributesClassName", "volumeMode"];

/// A StatefulSet's wish for its claims. Nothing is remembered of it, so it can be repeated at any point.
#[derive(Debug)]
pub struct Growth {
    stateful_set: ObjectId,
    templates: Vec<Value>,
    /// The server is only to say whether it would accept the patches.
    pub dry_run: bool,
}

/// What is to become, or has become, of a claim that differs from its template.
#[derive(Clone, Debug)]
pub struct ClaimChange {
    /// The claim.
    pub id: ObjectId,
    /// Its size before and after, if it grows.
    pub sizes: Option<[Value; 2]>,
    /// What stays different, and why.
    pub remarks: Vec<String>,
}

impl Growth {
    pub(crate) fn new(stateful_set: &Manifest, dry_run: bool) -> Self {
        let manifest: Value = stateful_set.json.decode().unwrap_or_default();
        let templates = items(&manifest["spec"]["volumeClaimTemplates"]).to_vec();
        Self { stateful_set: stateful_set.id.clone(), templates, dry_run }
    }

    /// The change for a claim of the namespace, if it is the StatefulSet's and needs one.
    pub fn change(&self, id: &ObjectId, claim: &Value) -> Option<ClaimChange> {
        let (wanted, spec) = (&self.template_of(id, claim)?["spec"], &claim["spec"]);
        let differs = |field: &&str| !wanted[field].is_null() && wanted[field] != spec[field];
        let stays = |field| format!("its {field} stays {}", spec[field]);
        let remarks = Vec::from_iter(FIXED_FIELDS.into_iter().filter(differs).map(stays));
        let sizes = [spec, wanted].map(|each| each["resources"]["requests"]["storage"].clone());
        let grows = quantity(&sizes[0]) < quantity(&sizes[1]);
        let mut change = ClaimChange { id: id.clone(), sizes: grows.then_some(sizes), remarks };
        if claim["status"]["phase"] != "Bound" {
            change.refuse("it is not bound");
        }
        (grows || !change.remarks.is_empty()).then_some(change)
    }

    /// A claim that a revision declares has a manifest of its own.
    fn template_of(&self, id: &Identity, claim: &Value) -> Option<&Value> {
        let (name, metadata) = (id.claim_template_in(&self.stateful_set)?, &claim["metadata"]);
        let is_declared = items(&metadata["ownerReferences"])
            .iter()
            .any(|it| it["kind"] == "Namespace" && it["name"] == ANCHOR);
        let template = self.templates.iter().find(|template| template["metadata"]["name"] == name);
        template.filter(|_| !is_declared && metadata["deletionTimestamp"].is_null())
    }
}

impl ClaimChange {
    /// The merge patch that grows the claim, if that is still as it was listed.
    pub fn patch(&self, claim: &Value) -> Option<Value> {
        let ([_, size], metadata) = (self.sizes.as_ref()?, &claim["metadata"]);
        Some(json!({
            "metadata": {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]},
            "spec": {"resources": {"requests": {"storage": size}}},
        }))
    }

    /// Notes that it cannot grow.
    pub fn refuse(&mut self, why: &str) {
        let Some([size, wanted]) = self.sizes.take().map(|sizes| sizes.map(in_words)) else { return };
        self.remarks.insert(0, format!("it stays at {size}, and does not grow to {wanted}: {why}"));
    }

    /// All of it, for people.
    pub(crate) fn describe(&self) -> String {
        let growth = self.sizes.clone().map(|sizes| sizes.map(in_words));
        let growth = growth.map(|[from, to]| format!("it grows from {from} to {to}"));
        Vec::from_iter(growth.into_iter().chain(self.remarks.iter().cloned())).join(", ")
    }
}

fn in_words(size: Value) -> String {
    size.as_str().map_or_else(|| size.to_string(), String::from)
}
