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
use serde_json::{Value, json};

use crate::{
    apply::roll_out,
    args::{Rollout, Target, TemplateOptions},
    bundle::{Content, HelmRelease, Manifest, Rendered, Settings},
    chart::{self, Installed},
    choices::Choices,
    cluster::{self, Cluster, collection_of},
    connection,
    follow::{End, Expected, follow},
    output::{self, counted},
    rehearsal::Change,
    source::{self, Proposal},
    unknown_fields,
};

/// Makes the deployment `name` from a release, and removes Helm's records once that is ready.
/// After an interruption, the same command goes on.
pub(super) async fn adopt(
    name: &str,
    release: &str,
    options: &TemplateOptions,
    cause: Option<String>,
    target: &Target,
    rollout: &Rollout,
) -> Result<()> {
    let cluster = Cluster::connect(target).await?;
    let current = cluster.find_deployment(name).await?;
    let noted = current.as_ref().and_then(source::helm_release).cloned();
    let namespace = target.namespace.clone().or_else(|| Some(noted.as_ref()?.split_once('/')?.0.into()));
    let namespace = namespace.unwrap_or_else(|| connection::default_namespace(target));
    let (records, adopted) =
        (records(&cluster, &namespace, release).await?, format!("{namespace}/{release}"));
    let mut end = None;
    if cluster.revisions(name, false).await?.iter().any(|set| set.status.completed_at.is_some()) {
        ensure!(
            noted.as_ref() == Some(&adopted),
            "{name} is installed already, and not from the Helm release {adopted}; choose another name"
        );
        let version = Installed::of(&cluster, current.as_ref()).await?.adopted_version();
        let is_newer =
            |record: &Live| record.id.name.rsplit_once(".v").and_then(|(_, it)| it.parse().ok()) > version;
        ensure!(
            version.is_none() || !records.iter().any(is_newer),
            "Helm has upgraded the release {adopted} since {name} adopted it, so its records stay; \
             run `kubectl cod delete {name} --orphan`, and adopt it again"
        );
        if rollout.waiting.wait && !rollout.dry_run {
            end = Some(follow(&cluster, name, rollout.waiting.timeout, Expected::default()).await?);
        }
    } else {
        let latest = records
            .last()
            .with_context(|| format!("there is no Helm release {release} in the namespace {namespace}"))?;
        let mut rendered = first_revision(&cluster, name, latest, &adopted, options).await?;
        let annotations = rendered.deployment.metadata.annotations.get_or_insert_default();
        annotations.extend(cause.map(|cause| (keys::CHANGE_CAUSE.into(), cause)));
        end = roll_out(Proposal::of(&cluster, current, rendered), Change::Adopt(options), rollout).await?;
    }
    if end != Some(End::Ready) {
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

/// The deployment that has just what the release in a `record` has installed. `adopted` is how it names the release.
async fn first_revision(
    cluster: &Cluster,
    name: &str,
    record: &Live,
    adopted: &str,
    options: &TemplateOptions,
) -> Result<Rendered> {
    let (release, target) = (read(cluster, record).await?, &cluster.target);
    let namespace =
        if release.namespace.is_empty() { &record.id.namespace } else { &release.namespace }.clone();
    let choices = Choices::default().with_options(options, target);
    let settings = Settings {
        collision_protection: CollisionProtection::IfNoController,
        namespace: Some(namespace.clone()),
        helm_release: Some(adopted.into()),
        ..source::settings(name, options, &choices, target, &cluster.api_group)
    };
    let mut content = Content::read(&release.into_input(), &settings, None)?;
    content.skip_rollout_hooks();
    content.annotate_deployment(keys::NAMESPACE, namespace);
    content.annotate_deployment(keys::FLAGS, choices.note());
    source::settle(&mut content, cluster::discover(&cluster.client)).await?;
    chart::leave_foreign_definitions_out(cluster, &mut content, &settings, |_| false).await?;
    for object in std::mem::take(&mut content.objects) {
        let is_definition = content.definitions.contains(&object.identity());
        content.objects.extend(as_installed(cluster, object, is_definition).await?);
    }
    unknown_fields::drop_from(cluster, content.objects.iter_mut()).await;
    content.render(&settings)
}

/// The manifest, where Helm does not keep the cluster up to it. Helm installs the CRDs of `crds/` once and never upgrades
/// them, and a Job may be gone once it has run.
async fn as_installed(
    cluster: &Cluster,
    mut object: Manifest,
    is_definition: bool,
) -> Result<Option<Manifest>> {
    if !is_definition && (!object.identity().is_job() || object.is_hook()) {
        return Ok(Some(object));
    }
    let Some(mut live) = cluster.live(&object).await? else {
        output::warn(&format!("{} is not in the cluster, so it is left out", object.identity()));
        return Ok(None);
    };
    if is_definition {
        // An adoption that was interrupted has left our marks on it.
        let others = |field: &str| {
            let entries = live["metadata"][field].as_object().into_iter().flatten();
            let is_mark =
                |key: &str| [keys::OWNER_NAME, keys::REVISION, keys::ADOPTED, keys::RELEASED].contains(&key);
            Value::from_iter(
                entries.filter(|(key, _)| !is_mark(key)).map(|(key, value)| (key, value.clone())),
            )
        };
        let (labels, mut annotations) = (others("labels"), others("annotations"));
        annotations[keys::SHARED] = json!(object.annotation(keys::SHARED));
        object.value["metadata"] =
            json!({"name": object.name(), "labels": labels, "annotations": annotations});
        object.value["spec"] = live["spec"].take();
    }
    Manifest::new(object.value, object.origin).map(Some)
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
