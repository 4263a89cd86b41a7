//! Deletes what a group has released, once it has no revision left to do that.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use objectset_cluster::Cluster as Requests;
use objectset_rollout::{Failure, Fate, Found, Leftovers, Live, ObjectId, Resource, Scope};
use tokio::time::{Instant, sleep};

use crate::{cluster::Cluster, connection, disposal::Disposal, forecast, home, output};

const POLL: Duration = Duration::from_millis(100);
/// A kind cannot be listed while its definition is being deleted.
const DOUBT_PATIENCE: Duration = Duration::from_secs(15);
const SURVEY_PAUSE: Duration = Duration::from_secs(1);
/// How often to start over, since an object has changed between the look at it and its deletion.
const TRIES: usize = 5;

/// The objects that the group has released. A user who may not look everywhere gets those of one namespace:
/// that of `-n`, or else the group's `home`, or else the context's.
pub(super) async fn find(cluster: &Cluster, group: &str, home: Option<String>) -> Result<Vec<Live>> {
    let (requests, mut found) = (&cluster.requests, Vec::<Live>::new());
    let own = cluster
        .target
        .namespace
        .clone()
        .or(home)
        .unwrap_or_else(|| connection::default_namespace(&cluster.target));
    for namespace in ["", &own] {
        let Found { objects: more, gap } = requests.find_released(group, namespace).await?;
        found.retain(|known| more.iter().all(|live| live.id != known.id));
        found.extend(more);
        match gap.as_ref().and_then(Failure::message) {
            None => break,
            Some(why) if namespace.is_empty() => {
                output::warn_once(&format!("not every kind was searched: {why}"))
            }
            Some(_) => {}
        }
    }
    Ok(found)
}

/// Deletes them, as far as the gate allows, and adds the outcome to `disposal`. Returns whether there were any.
pub(super) async fn delete(
    cluster: &Cluster,
    group: &str,
    deadline: Instant,
    disposal: &mut Disposal,
) -> Result<bool> {
    for attempt in 0..TRIES {
        let objects = find(cluster, group, None).await?;
        if objects.is_empty() {
            return Ok(attempt > 0);
        }
        if let Some(given) =
            cluster.target.namespace.as_deref().filter(|_| attempt == 0 && disposal.kept.is_empty())
        {
            home::check_objects(group, given, None, objects.iter().map(|live| &live.id))?;
        }
        if delete_found(cluster, group, objects, deadline, disposal).await? {
            return Ok(true);
        }
    }
    bail!("what {group} has kept keeps changing; try again")
}

/// Returns false if an object has changed meanwhile.
async fn delete_found(
    cluster: &Cluster,
    group: &str,
    mut objects: Vec<Live>,
    deadline: Instant,
    disposal: &mut Disposal,
) -> Result<bool> {
    let (requests, mut resources) = (&cluster.requests, HashMap::new());
    for Live { type_, .. } in &objects {
        if !resources.contains_key(type_) {
            let resource = requests.discover(type_).await?;
            let resource = resource.context("a kind has just been removed; try again")?;
            resources.insert(type_.clone(), Arc::new(resource));
        }
    }
    // A StatefulSet would make its claims anew, and a container is judged by what is left in it.
    objects.sort_by_key(|Live { id, .. }| {
        (id.is_namespace(), id.is_definition(), !id.is_claim() && id.is_volume(), id.is_claim())
    });
    let volumes = requests.find_volumes(&Scope::of(objects.iter())).await;
    let volumes = volumes.context("cannot look for the claims that they own")?;
    let records = forecast::all_records(cluster).await?;
    let leftovers =
        Leftovers::new(forecast::settings(cluster), group, &objects, &volumes, records, Timestamp::now());
    let claims = Arc::new(Resource::built_in("v1", "PersistentVolumeClaim", true));
    for live in &objects {
        let resource = &resources[&live.type_];
        let fate = fate(requests, &leftovers, live, resource).await?;
        let owned = leftovers.claims_of(live).filter(|_| matches!(fate, Fate::Delete(_)));
        let owned =
            Vec::from_iter(owned.map(|claim| (claim, &claims, leftovers.fate(claim, &claims, None, false))));
        for (live, resource, fate) in owned.into_iter().chain([(live, resource, fate)]) {
            let outcome = match fate {
                _ if live.is_terminating() => Ok(()),
                Fate::Delete(mut deletion) => requests.act(&mut deletion).await,
                Fate::Survey(_) => Ok(()),
                Fate::Stays(reason) => {
                    disposal.keep(live, &reason);
                    continue;
                }
            };
            match outcome {
                Err(Failure::Conflict) => return Ok(false),
                outcome => outcome.with_context(|| format!("cannot delete {}", live.id))?,
            };
            disposal.delete(live, resource, true);
            if live.id.is_stateful_set() {
                until_gone(requests, &live.id, &live.version.uid, resource, deadline).await?;
            }
        }
    }
    Ok(true)
}

/// What is to become of an object, after a look inside if it needs one. Only a container that is gone asks for more.
async fn fate(
    requests: &Requests,
    leftovers: &Leftovers<'_>,
    live: &Live,
    resource: &Arc<Resource>,
) -> Result<Fate> {
    let (mut fate, until) = (leftovers.fate(live, resource, None, true), Instant::now() + DOUBT_PATIENCE);
    while let Fate::Survey(survey) = &mut fate {
        requests.act(survey).await?;
        let Some(contents) = survey.contents() else { break };
        fate = leftovers.fate(live, resource, Some(contents), Instant::now() < until);
        if matches!(fate, Fate::Survey(_)) {
            sleep(SURVEY_PAUSE).await;
        }
    }
    Ok(fate)
}

/// Waits until the data that was deleted is gone.
pub(super) async fn until_all_gone(cluster: &Cluster, disposal: &Disposal, deadline: Instant) -> Result<()> {
    for (id, (uid, resource)) in &disposal.deleted_data {
        until_gone(&cluster.requests, id, uid, resource, deadline).await?;
    }
    Ok(())
}

async fn until_gone(
    requests: &Requests,
    id: &ObjectId,
    uid: &str,
    resource: &Resource,
    deadline: Instant,
) -> Result<()> {
    let remains = |live: &Live| live.version.uid == uid && !live.stranded;
    while let Some(live) = requests.read_object(resource, id).await.ok().flatten().filter(remains) {
        if Instant::now() >= deadline {
            let finalizers = Some(live.held_by().join(", ")).filter(|list| !list.is_empty());
            let cause = finalizers.map(|list| format!(": it is held by the finalizer(s) {list}"));
            bail!("timed out waiting for {id} to go{}", cause.unwrap_or_default());
        }
        sleep(POLL).await;
    }
    Ok(())
}
