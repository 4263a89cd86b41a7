//! The check `secret-change`: finds the values of Secrets that a chart has made up anew.

use std::collections::BTreeMap;

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use objectset_openapi::{
    keys,
    v1::{ClusterObjectDeployment, CollisionProtection},
};
use objectset_rollout::is_anchor;
use serde_json::{Value, json};

use crate::{
    bundle::{self, Manifest, Rendered, SECRET},
    chart::Renderer,
    cluster::{Cluster, collection_of, has_code},
};

const CONCURRENT_READS: usize = 16;
/// How the salted hashes start that charts make: bcrypt, crypt, Apache's, Argon2, PBKDF2, LDAP's and PostgreSQL's.
const HASHES: [&str; 11] =
    ["$2a$", "$2b$", "$2y$", "$5$", "$6$", "$apr1$", "$argon2", "$pbkdf2", "$scrypt$", "{SSHA", "SCRAM-SHA-"];

/// One key of a Secret.
pub(super) struct Key<'a> {
    secret: &'a Manifest,
    name: String,
    value: Vec<u8>,
}

impl Key<'_> {
    pub(super) fn describe(&self) -> String {
        format!("the key {} of {}", self.name, self.secret.identity())
    }

    /// Whether it is a certificate, a key in PEM or a salted hash. Those may change, as they do under Helm.
    pub(super) fn may_change(&self) -> bool {
        let text = String::from_utf8_lossy(&self.value);
        let is_hash = |line: &str| {
            let hash = line.split_once(':').map_or(line, |(_, hash)| hash);
            HASHES.iter().any(|start| line.starts_with(start) || hash.starts_with(start))
        };
        let text = text.trim();
        (text.starts_with("-----BEGIN ") && text.ends_with("-----"))
            || (!text.is_empty() && text.lines().all(is_hash))
    }

    /// How to keep the value that the cluster has.
    fn remedy(&self) -> String {
        let (id, key) = (self.secret.identity(), self.name.replace('.', "\\."));
        format!(
            "To pin it, give the chart the present value in its values. This prints it: \
             kubectl get secret {} -n {} -o jsonpath='{{.data.{key}}}' | base64 -d",
            id.name, id.namespace
        )
    }
}

/// The values of a Secret, by key.
fn data(secret: &Value) -> BTreeMap<String, Vec<u8>> {
    let entries = |field: &str| secret[field].as_object().into_iter().flatten();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let decode = |value: String| BASE64.decode(value.replace(['\r', '\n'], "")).unwrap_or(value.into());
    let encoded = entries("data").map(|(key, value)| (key.clone(), decode(text(value))));
    encoded.chain(entries("stringData").map(|(key, value)| (key.clone(), text(value).into()))).collect()
}

/// The keys of the Secrets among the objects. An empty one is left for others to fill.
pub(super) fn keys_of<'a>(objects: impl IntoIterator<Item = &'a Manifest>) -> Vec<Key<'a>> {
    let keys = |secret: &'a Manifest| {
        data(&secret.value).into_iter().map(move |(name, value)| Key { secret, name, value })
    };
    let secrets = objects.into_iter().filter(|object| object.is(SECRET));
    secrets.flat_map(keys).filter(|key| !key.value.is_empty()).collect()
}

/// Those of the keys to which a second rendering gives another value.
pub(super) async fn generated<'a>(mut keys: Vec<Key<'a>>, chart: &Renderer) -> Result<Vec<Key<'a>>> {
    if keys.is_empty() {
        return Ok(keys);
    }
    let objects =
        bundle::manifests(&chart.render().await?.files, &mut bundle::Allowance::default(), &mut Vec::new())?;
    let again = keys_of(&objects);
    // A hook may have been renamed, and the namespaces are not filled in yet.
    let is_same = |first: &Key, second: &Key| {
        (&first.name, &first.value) == (&second.name, &second.value)
            && (first.secret.name() == second.secret.name() || first.secret.is_hook())
    };
    keys.retain(|key| !again.iter().any(|second| is_same(key, second)));
    Ok(keys)
}

/// A message for each value that the rollout would replace by accident.
pub(super) async fn findings(
    cluster: &Cluster,
    current: Option<&ClusterObjectDeployment>,
    rendered: &Rendered,
    chart: Option<&Renderer>,
) -> Result<Vec<String>> {
    let is_helms = |object: &&Manifest| {
        chart.is_some()
            || object.is_from_helm
            || object.value["metadata"]["labels"]["app.kubernetes.io/managed-by"] == "Helm"
    };
    let secrets = Vec::from_iter(rendered.objects.iter().filter(|object| object.is(SECRET)).filter(is_helms));
    if secrets.is_empty() {
        return Ok(Vec::new());
    }
    let (mut declared, mut is_upgrade) = (BTreeMap::new(), false);
    if let Some(current) = current {
        let objects = cluster.readable_objects(current.phases()).await.into_iter();
        declared.extend(
            objects.filter(|it| it.is(SECRET)).map(|secret| (secret.identity(), data(&secret.value))),
        );
        is_upgrade = cluster.has_completed(current).await?;
    }
    let check = Check { cluster, deployment: &rendered.deployment, is_upgrade, is_new: current.is_none() };
    let replaced =
        stream::iter(secrets).map(|secret| check.replaced(secret, declared.get(&secret.identity())));
    let replaced = replaced.buffered(CONCURRENT_READS).try_concat().await?;
    let Some(chart) = chart else {
        let advice = "Helm's output has a new value wherever a chart makes one up. Use --chart, so that the chart can \
                      look the present one up";
        return Ok(replaced
            .iter()
            .map(|key| format!("{} would change. {advice}. {}", key.describe(), key.remedy()))
            .collect());
    };
    let message = |key: &Key| {
        format!(
            "{} would change, since the chart makes it up anew each time. {}",
            key.describe(),
            key.remedy()
        )
    };
    Ok(generated(replaced, chart).await?.iter().map(message).collect())
}

struct Check<'a> {
    cluster: &'a Cluster,
    deployment: &'a ClusterObjectDeployment,
    /// A revision has completed.
    is_upgrade: bool,
    /// There is no deployment yet.
    is_new: bool,
}

impl Check<'_> {
    /// The keys of a manifest that would overwrite another value. `declared` is what the current template says.
    async fn replaced<'a>(
        &self,
        secret: &'a Manifest,
        declared: Option<&BTreeMap<String, Vec<u8>>>,
    ) -> Result<Vec<Key<'a>>> {
        let mut keys = keys_of([secret]);
        keys.retain(|key| {
            !key.may_change() && declared.and_then(|data| data.get(&key.name)) != Some(&key.value)
        });
        if keys.is_empty() {
            return Ok(keys);
        }
        let live = match self
            .cluster
            .get::<Secret>(&collection_of::<Secret>(secret.namespace()), secret.name())
            .await
        {
            Err(error) if has_code(&error, 403) => {
                declared.filter(|_| self.is_applied(secret, None)).cloned()
            }
            live => live?.filter(|live| self.is_applied(secret, Some(live))).map(|live| data(&json!(live))),
        };
        let present = live.unwrap_or_default();
        keys.retain(|key| {
            present.get(&key.name).is_some_and(|value| !value.is_empty() && *value != key.value)
        });
        Ok(keys)
    }

    /// Whether the rollout would write the manifest over the `live` Secret.
    fn is_applied(&self, secret: &Manifest, live: Option<&Secret>) -> bool {
        let Some(Secret { metadata, .. }) = live else {
            return !secret.is_hook() || secret.runs_on("upgrade");
        };
        let group = metadata.labels.as_ref().and_then(|labels| labels.get(keys::OWNER_NAME));
        let is_ours = group.is_some_and(|group| group == self.deployment.name());
        let is_recovery = self.is_new && is_ours && metadata.owner_references.iter().flatten().any(is_anchor);
        let adopts = self.deployment.spec.template.spec.collision_protection != CollisionProtection::Prevent;
        match secret.is_hook() {
            true => secret.runs_on(if self.is_upgrade || is_recovery { "upgrade" } else { "install" }),
            false => is_ours || adopts,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_certificates_keys_and_salted_hashes_may_change() {
        let pem = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
        let may_change = |text: &str| {
            let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": {"key": text}});
            keys_of([&Manifest::new(secret, String::new()).unwrap()])[0].may_change()
        };
        for text in [pem, "admin:$2a$10$abc\nuser:$apr1$x$y\n", "$2y$05$abc", "SCRAM-SHA-256$4096:a$b:c"] {
            assert!(may_change(text), "{text}");
        }
        for text in
            ["hunter2", " ", "admin:hunter2", "a:$2a$10$abc\npassword: x", &format!("{pem}password: x")]
        {
            assert!(!may_change(text), "{text}");
        }
    }
}
