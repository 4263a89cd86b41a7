//! Drops the fields that the cluster does not know from the manifests of a Helm release, as the cluster did when Helm
//! sent them.

use futures::{StreamExt, stream};
use kube::api::PostParams;
use serde_json::Value;

use crate::{bundle::Manifest, cluster::Cluster, output};

const CONCURRENT_REQUESTS: usize = 16;

/// Asks the cluster about each object, and warns of each field that is dropped.
pub(super) async fn drop_from(cluster: &Cluster, objects: impl Iterator<Item = &mut Manifest>) {
    let prune = async |object: &mut Manifest| {
        for path in unknown(cluster, object).await.unwrap_or_default() {
            if remove(&mut object.value, &path) {
                output::warn(&format!(
                    "{}: dropped {path}, which the cluster does not know",
                    object.identity()
                ));
            }
        }
    };
    stream::iter(objects).for_each_concurrent(CONCURRENT_REQUESTS, prune).await;
}

/// The paths that a strict dry run objects to. Any other refusal is for the rollout to report.
async fn unknown(cluster: &Cluster, object: &Manifest) -> Option<Vec<String>> {
    let collection = cluster.collection_with(object).await.ok()??;
    let params = PostParams { dry_run: true, field_manager: None };
    let mut request = collection.create(&params, object.value.to_string().into()).ok()?;
    *request.uri_mut() = format!("{}&fieldValidation=Strict", request.uri()).parse().ok()?;
    let refusal = cluster.text(Ok(request)).await.err()?.to_string();
    let paths = refusal.split("unknown field \"").skip(1).filter_map(|rest| rest.split_once('"'));
    Some(paths.map(|(path, _)| path.into()).collect())
}

/// Removes the field at a path such as `a.b[0].c`, whose keys may have dots. Returns whether it was there.
fn remove(value: &mut Value, path: &str) -> bool {
    let path = path.strip_prefix('.').unwrap_or(path);
    match value {
        Value::Object(members) => {
            members.remove(path).is_some()
                || members.iter_mut().any(|(key, member)| {
                    let rest = path.strip_prefix(key.as_str()).filter(|rest| rest.starts_with(['.', '[']));
                    rest.is_some_and(|rest| remove(member, rest))
                })
        }
        Value::Array(items) => {
            let step = path.strip_prefix('[').and_then(|rest| rest.split_once(']'));
            let item =
                step.and_then(|(index, rest)| Some((items.get_mut(index.parse::<usize>().ok()?)?, rest)));
            item.is_some_and(|(item, rest)| remove(item, rest))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_path_may_lead_through_lists_and_keys_with_dots() {
        let mut value = json!({"a": {"b.c": [{"d": 1, "e.f": 2}], "b": {"c": 3}}});
        assert_eq!(
            ["a.b.c[0].e.f", "a.b.c[1].d", "a.x"].map(|path| remove(&mut value, path)),
            [true, false, false]
        );
        assert_eq!(value, json!({"a": {"b.c": [{"d": 1}], "b": {"c": 3}}}));
    }
}
