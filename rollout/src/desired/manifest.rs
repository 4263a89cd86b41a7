//! A declared object. Its JSON stays text, so numbers stay exact.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use objectset_openapi::{
    RawJson, keys, limits,
    v1::{GroupKind, ReplacePolicy},
};
use ring::digest::{Digest, SHA256, digest};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use crate::{
    base::{Container, Identity, ObjectId, ObjectType, items},
    desired::{Hook, Keep, Occasion, Text, Values},
};

/// The members of a JSON object, unparsed.
pub(crate) type Members<'a> = BTreeMap<String, &'a RawValue>;
/// Labels, annotations or the data of a Secret.
pub(crate) type Strings = BTreeMap<String, Option<String>>;

/// The field of a Job's spec that has it deleted after its end.
pub const TTL: &str = "ttlSecondsAfterFinished";

/// One declared object.
#[derive(Clone, Debug)]
pub struct Manifest {
    pub id: ObjectId,
    pub type_: Arc<ObjectType>,
    pub digest: Digest,
    pub keep: Keep,
    /// Other groups may declare the object too.
    pub shared: bool,
    /// A definition that may change although its stored objects lose fields.
    pub allows_loss: bool,
    /// A ClusterRole whose rules Kubernetes fills in.
    pub aggregated: bool,
    pub hook: Option<Hook>,
    /// It is no hook, but hooks need it.
    pub is_for_hooks: bool,
    /// A Job with `ttlSecondsAfterFinished`.
    pub expires: bool,
    /// A StatefulSet that makes claims.
    pub has_claim_templates: bool,
    /// Its probes and its health check count.
    pub is_awaited: bool,
    /// The claims that its pods are going to mount.
    pub mounts: Box<[ObjectId]>,
    /// Its own policy, which overrides the revision's.
    pub replace: Option<ReplacePolicy>,
    /// The workload whose replicas it sets, if it is an autoscaler.
    pub scales: Option<ObjectId>,
    /// It may have fields that others overwrite.
    pub may_ignore: bool,
    /// Names an annotation of ours that has a value which we do not know.
    pub unknown_setting: Option<String>,
    /// The kind that a CustomResourceDefinition adds.
    defines: Option<Arc<GroupKind>>,
    pub json: Text,
    /// If it comes from a Secret, what no message may quote. That is worked out on first use.
    withheld: Option<Arc<OnceLock<Values>>>,
}

impl Manifest {
    /// Checks a manifest, and reads what decisions need of it. The error quotes nothing
    /// from the manifest, which may be a Secret.
    pub fn parse(json: RawJson) -> Result<Self, String> {
        limits::check_manifest(json.as_str())?;
        let top: Members = json.decode().map_err(|_| "the manifest is not a JSON object")?;
        let metadata: Members = member(&top, "", "metadata")?;
        let type_ =
            ObjectType::new(&member::<String>(&top, "", "apiVersion")?, &member::<String>(&top, "", "kind")?);
        let (namespace, name) =
            (member(&metadata, "metadata.", "namespace")?, member(&metadata, "metadata.", "name")?);
        let id = Identity::new(&type_, namespace, name);
        check_address(&id, &type_)?;
        member::<Strings>(&metadata, "metadata.", "labels")?;
        if !member::<Vec<&RawValue>>(&metadata, "metadata.", "ownerReferences")?.is_empty() {
            return Err("metadata.ownerReferences is not allowed".into());
        }
        let is_empty = |value: &Option<String>| value.as_ref().is_none_or(String::is_empty);
        let has_empty_value = id.is_secret() && secret_data(&top)?.values().any(is_empty);
        let spec: Members = member(&top, "", "spec").unwrap_or_default();
        let annotations: Strings = member(&metadata, "metadata.", "annotations")?;
        let annotation = |key: &str| annotations.get(key)?.as_deref();
        let unknown_value = |(key, _): &(&str, _)| {
            let supported = keys::check_setting(key, annotation(key)?).err()?;
            Some(format!("the annotation {key} has an unsupported value ({supported})"))
        };
        let digest = digest(&SHA256, json.as_ref());
        Ok(Self {
            keep: Keep::of(annotation),
            hook: Hook::of(annotation),
            expires: id.is_job() && spec.get(TTL).is_some_and(|ttl| ttl.get() != "null"),
            has_claim_templates: id.is_stateful_set()
                && member::<Vec<&RawValue>>(&spec, "", "volumeClaimTemplates")
                    .is_ok_and(|all| !all.is_empty()),
            is_for_hooks: annotation(keys::FOR_HOOKS) == Some("true"),
            replace: annotation(keys::REPLACE).and_then(|policy| serde_json::from_value(policy.into()).ok()),
            is_awaited: annotation(keys::WAIT) != Some("false"),
            mounts: if json.as_str().contains("\"claimName\"") {
                mounted_claims(&id, &top)
            } else {
                Box::default()
            },
            scales: scale_target(&id, &spec),
            may_ignore: has_empty_value
                || annotation(keys::IGNORE).is_some()
                || json.as_str().contains("\"caBundle\""),
            shared: annotation(keys::SHARED) == Some("true"),
            allows_loss: annotation(keys::ALLOW) == Some(keys::CRD_CHANGE),
            aggregated: id.is_cluster_role()
                && top.get("aggregationRule").is_some_and(|rule| rule.get() != "null"),
            unknown_setting: keys::SETTINGS.iter().find_map(unknown_value),
            defines: if id.is_definition() { Some(Arc::new(defined_kind(&top)?)) } else { None },
            digest,
            type_: Arc::new(type_),
            id,
            json: Text::new(json.clone(), digest),
            withheld: None,
        })
    }

    /// The same, as one that comes from a Secret.
    pub fn referenced(self) -> Self {
        Self { withheld: Some(Arc::default()), ..self }
    }

    /// The values that no message may quote, if it comes from a Secret.
    pub fn withheld_values(&self) -> Option<&Values> {
        Some(self.withheld.as_ref()?.get_or_init(|| Values::of(&self.json.decode().unwrap_or_default())))
    }

    /// Whether it is a hook of this occasion.
    pub fn runs_on(&self, occasion: Occasion) -> bool {
        self.hook.is_some_and(|hook| hook.runs_on(occasion))
    }

    /// Whether its manifest alone tells that the object would not be deleted ahead of a teardown.
    pub fn is_likely_to_stay(&self) -> bool {
        self.keep == Keep::Always || self.has_claim_templates || self.replace == Some(ReplacePolicy::Never)
    }

    /// The length of its JSON.
    pub fn size(&self) -> usize {
        self.json.size()
    }

    /// What it holds, if it is a Namespace or a definition.
    pub fn as_container(&self) -> Option<Container<'_>> {
        Container::of(&self.id, self.defines.as_deref())
    }
}

/// Decodes a member. One that is absent or null has its default value.
pub fn member<'a, T: Deserialize<'a> + Default>(
    of: &Members<'a>,
    path: &str,
    key: &str,
) -> Result<T, String> {
    let value = of.get(key).map_or(Ok(None), |raw| serde_json::from_str(raw.get()));
    value.map(Option::unwrap_or_default).map_err(|_| format!("{path}{key} has a value of the wrong type"))
}

/// Checks that each part can be a segment of a URL.
pub(super) fn check_address(id: &Identity, type_: &ObjectType) -> Result<(), String> {
    let parts = [
        ("apiVersion", type_.version.as_str(), true),
        ("apiVersion", &id.group, false),
        ("kind", &id.kind, true),
        ("metadata.name", &id.name, true),
        ("metadata.namespace", &id.namespace, false),
    ];
    for (field, value, required) in parts {
        if required && value.is_empty() {
            return Err(format!("{field} is missing"));
        }
        if matches!(value, "." | "..") || value.contains(['/', '%']) || value.len() > 1024 {
            return Err(format!("{field} is not a valid name"));
        }
    }
    Ok(())
}

/// The `data` of a Secret, with its `stringData` merged in.
pub fn secret_data(top: &Members) -> Result<Strings, String> {
    let mut data: Strings = member(top, "", "data")?;
    let plain: Strings = member(top, "", "stringData")?;
    data.extend(plain.into_iter().map(|(key, text)| (key, Some(BASE64.encode(text.unwrap_or_default())))));
    Ok(data)
}

fn scale_target(id: &Identity, spec: &Members) -> Option<ObjectId> {
    if !id.is("autoscaling", "HorizontalPodAutoscaler") && !id.is("keda.sh", "ScaledObject") {
        return None;
    }
    let target: Value = member(spec, "spec.", "scaleTargetRef").ok()?;
    let text = |key: &str, default| target[key].as_str().unwrap_or(default);
    let type_ = ObjectType::new(text("apiVersion", "apps/v1"), text("kind", "Deployment"));
    Some(Identity::new(&type_, id.namespace.clone(), target["name"].as_str()?.into()))
}

fn mounted_claims(id: &Identity, top: &Members) -> Box<[ObjectId]> {
    let spec: Value = member(top, "", "spec").unwrap_or_default();
    let makes_pods = (id.is_workload() || id.is_job())
        && spec["replicas"] != 0
        && spec["suspend"] != true
        && spec["paused"] != true;
    let pod = if id.is("", "Pod") { &spec } else { &spec["template"]["spec"] };
    let volumes = items(&pod["volumes"]).iter().filter(|_| makes_pods);
    let names = volumes.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
    let type_ = ObjectType::new("v1", "PersistentVolumeClaim");
    names.map(|name| Identity::new(&type_, id.namespace.clone(), name.into())).collect()
}

fn defined_kind(top: &Members) -> Result<GroupKind, String> {
    let spec: Members = member(top, "", "spec")?;
    let names: Members = member(&spec, "spec.", "names")?;
    Ok(GroupKind { group: member(&spec, "spec.", "group")?, kind: member(&names, "spec.names.", "kind")? })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(json: &str) -> Result<Manifest, String> {
        Manifest::parse(RawJson::parse(json).unwrap())
    }

    #[test]
    fn a_fault_names_the_field_and_no_value() {
        let fault =
            |rest: &str| parse(&format!(r#"{{"apiVersion":"v1","kind":"Secret",{rest}}}"#)).unwrap_err();
        assert_eq!(fault(r#""metadata":{}"#), "metadata.name is missing");
        assert_eq!(fault(r#""metadata":{"name":"../x"}"#), "metadata.name is not a valid name");
        assert_eq!(
            fault(r#""metadata":{"name":"n","labels":[]}"#),
            "metadata.labels has a value of the wrong type"
        );
        assert_eq!(
            fault(r#""metadata":{"name":"n"},"stringData":{"pin":1234}"#),
            "stringData has a value of the wrong type"
        );
        assert_eq!(parse("[]").unwrap_err(), "the manifest is not a JSON object");
    }
}
