//! `test`: runs the test hooks of the installed revision, one after the other and with the user's rights.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    api::{DeleteParams, ListParams, PostParams, Preconditions},
    core::Request,
};
use objectset_openapi::{keys, v1::ClusterObjectDeployment};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    bundle::Manifest,
    cluster::{Cluster, FIELD_MANAGER, collection_of, has_code},
    delete, logs,
    output::{self, counted, one_line},
};

const POLL: Duration = Duration::from_millis(200);
const LOG_LINES: usize = 200;

/// A hook that this command has created.
struct Run<'a> {
    hook: &'a Manifest,
    collection: Request,
    created: Value,
}

/// Runs `kubectl cod test`, up to the first hook that fails. Each gets the `timeout`.
pub(super) async fn test(cluster: &Cluster, name: &str, timeout: Duration) -> Result<()> {
    let deployment = cluster.deployment(name).await?;
    let installed =
        cluster.revisions(name, true).await?.into_iter().rfind(|set| set.status.completed_at.is_some());
    let installed = installed.with_context(|| format!("{name} has no completed revision to test"))?;
    let mut hooks = cluster.objects(installed.phases()).await?;
    hooks.retain(Manifest::is_test);
    if hooks.is_empty() {
        return Ok(output::print(&format!("{name} has no test hooks"))?);
    }
    let mut passed = Vec::new();
    let outcome = run_all(cluster, &deployment, &hooks, timeout, &mut passed).await;
    for run in passed.iter().rev() {
        run.remove_if(cluster, "hook-succeeded").await?;
    }
    outcome?;
    let tests = hooks.iter().filter(|hook| hook.identity().runs_once()).count();
    Ok(output::print(&format!("{name} has passed {}", counted(tests, "test")))?)
}

async fn run_all<'a>(
    cluster: &Cluster,
    deployment: &ClusterObjectDeployment,
    hooks: &'a [Manifest],
    timeout: Duration,
    passed: &mut Vec<Run<'a>>,
) -> Result<()> {
    for hook in hooks {
        let (id, deadline) = (hook.identity(), delete::deadline(Some(timeout)));
        let started = Run::start(cluster, deployment, hook, deadline).await;
        let Some(run) = started.with_context(|| format!("cannot create {id}"))? else { continue };
        if id.runs_once() {
            if let Some(failure) = run.failure(cluster, deadline).await? {
                output::print_all(run.logs(cluster).await?)?;
                run.remove_if(cluster, "hook-failed").await?;
                bail!("the test {id} {failure}");
            }
            output::print(&one_line(&format!("{id} passed")))?;
        }
        passed.push(run);
    }
    Ok(())
}

/// Deletes an object as it was read, and waits until it is gone.
async fn remove(
    cluster: &Cluster,
    collection: &Request,
    object: &Value,
    deadline: Option<Instant>,
) -> Result<()> {
    let (name, uid) = (object["metadata"]["name"].as_str().unwrap_or_default(), &object["metadata"]["uid"]);
    let preconditions = Preconditions { uid: uid.as_str().map(String::from), resource_version: None };
    match cluster.delete(collection, name, &DeleteParams::background().preconditions(preconditions)).await {
        Err(error) if !has_code(&error, 404) => return Err(error),
        _ => {}
    }
    let Some(deadline) = deadline else { return Ok(()) };
    while cluster.get::<Value>(collection, name).await?.is_some_and(|live| live["metadata"]["uid"] == *uid) {
        ensure!(Instant::now() < deadline, "its earlier run is still being deleted");
        sleep(POLL).await;
    }
    Ok(())
}

impl<'a> Run<'a> {
    /// Creates the hook in place of an earlier run. `None` if it exists and must stay: it may hold data, or is a hook
    /// of the rollout too.
    async fn start(
        cluster: &Cluster,
        deployment: &ClusterObjectDeployment,
        hook: &'a Manifest,
        deadline: Instant,
    ) -> Result<Option<Self>> {
        let collection = cluster.collection_with(hook).await?.context("its kind is not served")?;
        if let Some(live) = cluster.get::<Value>(&collection, hook.name()).await? {
            let metadata = &live["metadata"];
            let is_installed = metadata["labels"][keys::OWNER_NAME].is_string();
            if !hook.identity().runs_once() && (is_installed || hook.identity().is_holder()) {
                return Ok(None);
            }
            let is_earlier_run = metadata["annotations"][keys::HELM_HOOK].is_string() && !is_installed;
            ensure!(is_earlier_run, "an object of that name exists, and is no test hook");
            remove(cluster, &collection, &live, Some(deadline)).await?;
        }
        // So the garbage collector removes it after an uninstall.
        let owner = json!({
            "apiVersion": deployment.api_version, "kind": deployment.kind,
            "name": deployment.name(), "uid": deployment.metadata.uid,
        });
        let mut object = hook.value.clone();
        if !hook.identity().is_holder() {
            object["metadata"]["ownerReferences"] = json!([owner]);
        }
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false };
        let created = cluster.send(collection.create(&params, object.to_string().into())).await?;
        Ok(Some(Self { hook, collection, created }))
    }

    /// Waits for the end of a Job or a Pod, and says how it has failed, if it has.
    async fn failure(&self, cluster: &Cluster, deadline: Instant) -> Result<Option<String>> {
        while let Some(live) = cluster.get::<Value>(&self.collection, self.hook.name()).await? {
            let (status, conditions) = (&live["status"], live["status"]["conditions"].as_array());
            let holds =
                |type_: &str| conditions?.iter().find(|it| it["type"] == type_ && it["status"] == "True");
            if status["phase"] == "Succeeded" || holds("Complete").is_some() {
                return Ok(None);
            }
            if let Some(failed) = holds("Failed").or((status["phase"] == "Failed").then_some(status)) {
                let reason = failed["reason"].as_str().map(|reason| format!(" ({reason})"));
                return Ok(Some(format!("has failed{}", reason.unwrap_or_default())));
            }
            if Instant::now() >= deadline {
                return Ok(Some("has not finished in time".into()));
            }
            sleep(POLL).await;
        }
        Ok(Some("was deleted before its end was seen".into()))
    }

    /// The ends of the logs of the Pod, or of the Job's last one.
    async fn logs(&self, cluster: &Cluster) -> Result<Vec<String>> {
        let mut pod = self.created.clone();
        if self.hook.identity().is_job() {
            let uid = self.created["metadata"]["uid"].as_str().unwrap_or_default();
            let params = ListParams::default().labels(&format!("batch.kubernetes.io/controller-uid={uid}"));
            let list: Value = cluster.send(collection_of::<Pod>(self.hook.namespace()).list(&params)).await?;
            let pods = list["items"].as_array().into_iter().flatten();
            pod = pods
                .max_by_key(|pod| pod["metadata"]["creationTimestamp"].as_str())
                .cloned()
                .unwrap_or_default();
        }
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (namespace, name, mut lines) =
            (text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]), Vec::new());
        for container in
            ["initContainers", "containers"].iter().flat_map(|list| pod["spec"][list].as_array()).flatten()
        {
            lines.extend(logs::tail(cluster, &namespace, &name, &text(&container["name"]), LOG_LINES).await);
        }
        Ok(lines)
    }

    async fn remove_if(&self, cluster: &Cluster, policy: &str) -> Result<()> {
        if !self.hook.lists(keys::HELM_HOOK_DELETE_POLICY, policy) {
            return Ok(());
        }
        let removed = remove(cluster, &self.collection, &self.created, None).await;
        removed.with_context(|| format!("cannot delete {}", self.hook.identity()))
    }
}
