//! OLM's `deploymentConfig`: the user's settings for the Deployments of an operator.

use std::{collections::BTreeMap, fmt};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{
    Affinity, EnvFromSource, EnvVar, ResourceRequirements, Toleration, Volume, VolumeMount,
};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    csv::drop_nulls,
    prune::{Typed, retain, typed},
};
use crate::bundle::{
    File,
    manifest::{items, list_in, mapping_at},
};

const FIELDS: [(&str, Typed); 9] = [
    ("affinity", typed::<Affinity>),
    ("annotations", typed::<BTreeMap<String, String>>),
    ("env", typed::<Vec<EnvVar>>),
    ("envFrom", typed::<Vec<EnvFromSource>>),
    ("nodeSelector", typed::<BTreeMap<String, String>>),
    ("resources", typed::<ResourceRequirements>),
    ("tolerations", typed::<Vec<Toleration>>),
    ("volumeMounts", typed::<Vec<VolumeMount>>),
    ("volumes", typed::<Vec<Volume>>),
];
/// The lists in which an item takes the place of the bundle's with its name.
const NAMED: [&str; 3] = ["env", "volumeMounts", "volumes"];

/// A `deploymentConfig` whose fields have been checked.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "Value")]
pub(crate) struct DeploymentConfig(Map<String, Value>);

impl TryFrom<Value> for DeploymentConfig {
    type Error = anyhow::Error;

    fn try_from(mut config: Value) -> Result<Self> {
        drop_nulls(&mut config);
        for amounts in ["/resources/limits", "/resources/requests"] {
            let amounts = config.pointer_mut(amounts).and_then(Value::as_object_mut).into_iter().flatten();
            amounts.filter(|(_, it)| it.is_number()).for_each(|(_, it)| *it = it.to_string().into());
        }
        let Value::Object(mut fields) = config else { bail!("it is not a mapping") };
        for (field, value) in &mut fields {
            let known = FIELDS.iter().find(|(known, _)| known == field);
            let (_, typed) = known.with_context(|| {
                format!("unknown field {field:?}; there are {}", FIELDS.map(|(name, _)| name).join(", "))
            })?;
            let (understood, mut unknown) = (typed(value).with_context(|| field.clone())?, Vec::new());
            retain(value, &understood, field, &mut unknown);
            ensure!(unknown.is_empty(), "unknown field {}", unknown.join(", "));
            let unnamed = items(value).iter().position(|item| item["name"].is_null());
            if let Some(position) = unnamed.filter(|_| NAMED.contains(&&**field)) {
                bail!("{field}[{position}] has no name");
            }
        }
        Ok(Self(fields))
    }
}

/// Names its fields and a digest, and none of its values.
impl fmt::Display for DeploymentConfig {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let fields = Vec::from_iter(self.0.keys().map(String::as_str)).join(",");
        let digest = hex::encode(digest(&SHA256, json!(self).to_string().as_bytes()));
        write!(formatter, "{fields} ({digest:.8})")
    }
}

impl DeploymentConfig {
    /// The most bytes of its file. A deployment remembers it in an annotation.
    pub(crate) const BYTES: usize = 64 << 10;

    /// Reads the fields from a file. They may stand under the key `deploymentConfig`, as in a ClusterExtension.
    pub(crate) fn read(file: &File, warnings: &mut Vec<String>) -> Result<Self> {
        let name = &file.name;
        ensure!(file.bytes.len() <= Self::BYTES, "{name} is larger than {} KiB", Self::BYTES >> 10);
        let Ok([(_, mut config)]) = <[_; 1]>::try_from(file.documents(warnings)?) else {
            bail!("{name} must hold one document");
        };
        if config.as_object().is_some_and(|fields| fields.keys().eq(["deploymentConfig"])) {
            config = config["deploymentConfig"].take();
        }
        ensure!(
            config.to_string().len() <= Self::BYTES,
            "{name} expands to more than {} KiB",
            Self::BYTES >> 10
        );
        config.try_into().with_context(|| name.clone())
    }

    /// Changes a Deployment as OLM does.
    pub(super) fn apply(&self, deployment: &mut Value) -> Result<()> {
        for path in [&["metadata", "annotations"][..], &["spec", "template", "metadata", "annotations"]] {
            for (key, value) in self.0.get("annotations").and_then(Value::as_object).into_iter().flatten() {
                mapping_at(deployment, path)?.entry(key).or_insert(value.clone());
            }
        }
        let pod = mapping_at(deployment, &["spec", "template", "spec"])?;
        for container in list_in(pod, "containers")? {
            self.set(mapping_at(container, &[])?, &["env", "envFrom", "volumeMounts", "resources"])?;
        }
        self.set(pod, &["volumes", "tolerations", "nodeSelector"])?;
        if let Some(affinity) = self.0.get("affinity").and_then(Value::as_object) {
            let earlier = pod.remove("affinity").filter(|_| !affinity.is_empty());
            let mut kinds = earlier.and_then(|it| it.as_object().cloned()).unwrap_or_default();
            kinds.extend(affinity.clone());
            kinds.retain(|_, terms| !is_hollow(terms));
            pod.extend((!kinds.is_empty()).then(|| ("affinity".into(), kinds.into())));
        }
        Ok(())
    }

    /// A list adds to that of `target`, and anything else replaces its field.
    fn set(&self, target: &mut Map<String, Value>, fields: &[&str]) -> Result<()> {
        for (field, value) in self.0.iter().filter(|(field, _)| fields.contains(&field.as_str())) {
            if !value.is_array() {
                target.insert(field.clone(), value.clone());
            }
            let of_bundle = target.get(field).map_or(0, |list| items(list).len());
            for item in items(value) {
                let list = list_in(target, field)?;
                let replaced = match NAMED.contains(&&**field) {
                    true => list[..of_bundle].iter().rposition(|it| it["name"] == item["name"]),
                    false => list.iter().position(|it| it == item),
                };
                match replaced {
                    Some(position) => list[position] = item.clone(),
                    None => list.push(item.clone()),
                }
            }
        }
        Ok(())
    }
}

/// Whether a kind of affinity has no term.
fn is_hollow(value: &Value) -> bool {
    value.as_object().map_or(items(value).is_empty(), |fields| fields.values().all(is_hollow))
}
