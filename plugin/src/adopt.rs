//! `adopt`: takes a Helm release over.

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    api::{DeleteParams, Preconditions},
    core::Request,
};
use objectset_cluster::Selection;
use objectset_openapi::{keys, v1::CollisionProtection};
use objectset_rollout::{Identity, Live, Resource};
use serde_json::Value;

use crate::{
    apply::roll_out,
    args::{Rollout, Target, TemplateOptions},
    bundle::{Content, HelmRelease, Settings},
    choices::Choices,
    cluster::{self, Cluster, collection_of},
    connection,
    follow::{Expected, follow},
    home,
    output::{self, counted},
    rehearsal::Change,
    source::{self, Proposal},
};

/// Makes the deployment `name` from a release, and removes Helm's records once that is ready.
/// After an interruption, the same command goes on.
pub(super) async fn adopt(
    name: &str,
    release: &str,
    options: &TemplateOptions,
    target: &Target,
    rollout: &Rollout,
) -> Result<()> {
    let cluster = Cluster::connect(target).await?;
    let current = cluster.find_deployment(name).await?;
    let namespace = target.namespace.clone().or_else(|| home::recorded(current.as_ref()?));
    let namespace = namespace.unwrap_or_else(|| connection::default_namespace(target));
    let (records, adopted) =
        (records(&cluster, &namespace, release).await?, format!("{namespace}/{release}"));
    if cluster.revisions(name, false).await?.iter().any(|set| set.status.completed_at.is_some()) {
        let noted = current.as_ref().and_then(source::helm_release);
        ensure!(
            noted == Some(&adopted),
            "{name} is installed already, and not from the Helm release {adopted}; choose another name"
        );
        if rollout.waiting.wait && !rollout.dry_run {
            follow(&cluster, name, rollout.waiting.timeout, Expected::default()).await?;
        }
    } else {
        let latest = records
            .last()
            .with_context(|| format!("there is no Helm release {release} in the namespace {namespace}"))?;
        let choices = Choices::default().with_options(options, target);
        let settings = Settings {
            collision_protection: CollisionProtection::IfNoController,
            namespace: Some(namespace.clone()),
            helm_release: Some(adopted.clone()),
            ..source::settings(name, options, &choices, target, &cluster.api_group)
        };
        let input = read(&cluster, latest).await?.into_input(&latest.id.to_string());
        let mut content = Content::read(&input, &settings, None)?;
        content.skip_rollout_hooks();
        content.annotate_deployment(keys::NAMESPACE, namespace.clone());
        content.annotate_deployment(keys::FLAGS, choices.note());
        let rendered = source::build(content, &settings, cluster::discover(&cluster.client)).await?;
        let proposal = Proposal {
            cluster: cluster.clone(),
            current,
            rendered,
            new_namespace: None,
            changed_settings: Vec::new(),
        };
        roll_out(proposal, Change::Apply(options), rollout).await?;
    }
    if rollout.dry_run || !rollout.waiting.wait {
        return Ok(output::print("Helm's records stay until this command has seen the deployment Ready")?);
    }
    let versions = |records: &[Live]| records.last().map(|latest| latest.version.clone());
    ensure!(
        versions(&self::records(&cluster, &namespace, release).await?) == versions(&records),
        "Helm has changed the release {adopted} meanwhile, so its records stay; stop whatever runs Helm, and try again"
    );
    for Live { id, version, .. } in &records {
        let preconditions = Preconditions {
            uid: Some(version.uid.clone()),
            resource_version: Some(version.resource_version.clone()),
        };
        let params = DeleteParams::default().preconditions(preconditions);
        let deleted = cluster.delete(&collection(id), &id.name, &params).await;
        deleted.with_context(|| format!("cannot delete {id}"))?;
    }
    let removed = counted(records.len(), "record");
    Ok(output::print(&format!("Helm no longer knows {adopted}: removed {removed}"))?)
}

/// Helm's record of each version of the release, oldest first.
async fn records(cluster: &Cluster, namespace: &str, release: &str) -> Result<Vec<Live>> {
    let labels = &format!("owner=helm,name={release}");
    for kind in ["Secret", "ConfigMap"] {
        let (resource, selection) =
            (Resource::built_in("v1", kind, true), Selection { namespace, labels, is_whole: false });
        let mut found = cluster.requests.list_all(&resource, selection).await?;
        // The names differ only in the version at their end.
        found.sort_by_key(|live| (live.id.name.len(), live.id.clone()));
        if !found.is_empty() {
            return Ok(found);
        }
    }
    Ok(Vec::new())
}

fn collection(record: &Identity) -> Request {
    match record.is_secret() {
        true => collection_of::<Secret>(Some(&record.namespace)),
        false => collection_of::<ConfigMap>(Some(&record.namespace)),
    }
}

/// The release in a record, if the cluster is known to be as that says.
async fn read(cluster: &Cluster, live: &Live) -> Result<HelmRelease> {
    let record: Option<Value> = cluster.get(&collection(&live.id), &live.id.name).await?;
    let record = record.with_context(|| format!("{} has just been deleted", live.id))?;
    let text = record["data"]["release"].as_str().unwrap_or_default();
    let stored = if live.id.is_secret() { BASE64.decode(text)? } else { text.into() };
    let release = HelmRelease::decode(&stored).with_context(|| format!("cannot read {}", live.id))?;
    match release.status() {
        "deployed" => Ok(release),
        status => bail!(
            "the release's last version is {status:?}, so its objects may not be as its manifest says; \
             finish it with helm upgrade or helm rollback first"
        ),
    }
}
