//! Makes an earlier installer's fields ours, so that the next apply removes what the manifest leaves out.

use objectset_openapi::keys;
use serde_json::{Value, json};

use crate::{
    base::items,
    write::{
        ACCOUNT_FIELDS, Apply,
        fields::{self, is_leaf},
        pod_spec,
    },
};

/// The field managers of kubectl, Helm, Flux and Argo CD. Those of hand edits, such as `kubectl-edit` and
/// `kubectl-rollout`, are not among them.
const INSTALLERS: [&str; 10] = [
    "kubectl",
    "kubectl-client-side-apply",
    "kubectl-create",
    "kubectl-last-applied",
    "kubectl-replace",
    "helm",
    "helm-controller",
    "kustomize-controller",
    "argocd-application-controller",
    "argocd-controller",
];
/// How the names of OLM's field managers start.
const OLM_PREFIX: &str = "cos-group/";

impl Apply {
    /// The merge patch that moves the fields of installers, and of our in-place writes, to our own manager.
    /// `None` if there is nothing to move.
    pub fn takeover(&self, live: &Value) -> Option<Value> {
        let mut entries = items(&live["metadata"]["managedFields"]).to_vec();
        let is_ours =
            |each: &mut Value| each["manager"] == keys::FIELD_MANAGER && each["operation"] == "Apply";
        let ours = entries.extract_if(.., is_ours).next();
        let mut ours = ours.or_else(|| {
            let version = &entries.iter().find(|entry| self.takes_from(entry))?["apiVersion"];
            Some(json!({
                "manager": keys::FIELD_MANAGER, "operation": "Apply", "apiVersion": version,
                "fieldsType": "FieldsV1", "fieldsV1": {},
            }))
        })?;
        let (left_alone, mut has_moved) = (self.left_alone(), false);
        // A set of fields has its meaning in one API version.
        let version = ours["apiVersion"].clone();
        for entry in entries.iter_mut().filter(|each| self.takes_from(each) && each["apiVersion"] == version)
        {
            let mut taken = std::mem::replace(&mut entry["fieldsV1"], json!({}));
            for path in &left_alone {
                if let Some(part) = cut(&mut taken, path) {
                    *path.iter().fold(&mut entry["fieldsV1"], |set, key| &mut set[format!("f:{key}")]) = part;
                }
            }
            has_moved |= !is_leaf(&taken);
            self.add_aliases(&mut taken);
            fields::merge(&mut ours["fieldsV1"], &taken);
        }
        entries.retain(|entry| !is_leaf(&entry["fieldsV1"]));
        entries.push(ours);
        let Value::Object(metadata) = &live["metadata"] else { return None };
        let (uid, version) = (metadata.get("uid"), metadata.get("resourceVersion"));
        has_moved
            .then(|| json!({"metadata": {"uid": uid, "resourceVersion": version, "managedFields": entries}}))
    }

    fn takes_from(&self, entry: &Value) -> bool {
        let manager = entry["manager"].as_str().unwrap_or_default();
        let is_installer = INSTALLERS.contains(&manager) || manager.starts_with(OLM_PREFIX);
        entry["subresource"].is_null()
            && (manager == keys::IN_PLACE_MANAGER || (self.options.adopts && is_installer))
    }

    /// The fields that must not go just because the manifest is silent about them.
    fn left_alone(&self) -> Vec<Vec<&'static str>> {
        let mut paths = vec![vec!["status"]];
        paths.extend(keys::KEEP_MARKS.map(|(key, _)| vec!["metadata", "annotations", key]));
        if self.manifest.id.is_volume() {
            paths.push(vec!["spec"]);
        } else if self.object(None).is_ok_and(|object| object["spec"]["replicas"].is_null()) {
            paths.push(vec!["spec", "replicas"]);
        }
        paths
    }

    /// Adds the fields that the server has derived from those of the set.
    fn add_aliases(&self, set: &mut Value) {
        if let Some(keys) = self.manifest.id.is_secret().then(|| cut(set, &["stringData"])).flatten() {
            fields::merge(set, &json!({"f:data": keys}));
        }
        let pod = pod_spec(&self.manifest.id).and_then(|at| set.pointer_mut(&at.replace('/', "/f:")));
        let accounts = ACCOUNT_FIELDS.map(|field| format!("f:{field}"));
        if let Some(Value::Object(pod)) = pod
            && accounts.iter().any(|field| pod.contains_key(field))
        {
            pod.extend(accounts.map(|field| (field, json!({}))));
        }
    }
}

/// Takes a part out of a set. A parent that is left empty goes too, since it would stand for a whole value.
fn cut(set: &mut Value, path: &[&str]) -> Option<Value> {
    let ((key, rest), members) = (path.split_first()?, set.as_object_mut()?);
    let key = format!("f:{key}");
    if rest.is_empty() {
        return members.remove(&key);
    }
    let part = cut(members.get_mut(&key)?, rest)?;
    if is_leaf(&members[&key]) {
        members.remove(&key);
    }
    Some(part)
}
