//! Carries out actions, behind the checks that keep a deposed or lagging leader harmless.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use objectset_cluster::{Cluster, transient};
use objectset_openapi::v1::{ClusterObjectDeployment, ClusterObjectSet, Phase};
use objectset_rollout::{
    Account, Action, Disposal, Failure, Origin, Outcome, Precondition, RecordAction, RecordWrite, bounded,
};
use tokio::{
    sync::{OnceCell, mpsc, oneshot},
    time::timeout,
};

use super::{
    Config,
    events::Events,
    lanes::{Lanes, Ticket},
    leader::{Tenure, Term},
    planning::Planner,
    probing::Prober,
};
use crate::registry::ApiError;

const LOG_CHARS: usize = 1024;
/// kube-apiserver gives up after a minute.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(65);

/// What the actions of one schedule share.
pub struct Batch {
    pub precondition: Precondition,
    is_bulk: bool,
    /// The store's cache has reached etcd. One such read serves them all.
    caught_up: OnceCell<Result<(), Failure>>,
}

impl Batch {
    pub fn new(precondition: Precondition, is_bulk: bool) -> Self {
        Self { precondition, is_bulk, caught_up: OnceCell::new() }
    }
}

/// A question to the engine: does what an action rests on still hold?
pub struct Confirmation {
    pub precondition: Precondition,
    pub answer: oneshot::Sender<bool>,
}

/// Runs actions, a limited number at a time.
pub struct Executor {
    config: Config,
    cluster: Cluster,
    term: Term,
    events: Events,
    confirmations: mpsc::Sender<Confirmation>,
    pub lanes: Lanes,
    probes: Prober,
    plans: Planner,
    store_available: AtomicBool,
}

impl Executor {
    pub fn new(config: Config, term: Term, confirmations: mpsc::Sender<Confirmation>) -> Self {
        Self {
            cluster: Cluster::new(config.cluster.clone()),
            events: Events::start(config.cluster.clone()),
            lanes: Lanes::new(),
            probes: Prober::new(),
            plans: Planner::new(config.store.clone()),
            store_available: AtomicBool::new(false),
            config,
            term,
            confirmations,
        }
    }

    /// While the store is not available, nothing is sent.
    pub fn set_store_available(&self, available: bool) {
        self.store_available.store(available, Ordering::Relaxed);
    }

    /// Carries an action out, and tells of it in the log, the metrics and Events.
    pub async fn run(&self, action: &mut Action, batch: &Batch) -> Outcome {
        let outcome = match action {
            Action::Probe(job, reply) => {
                self.probes.run(job.clone()).await.map(|verdicts| reply.set(verdicts))
            }
            Action::Plan(request, reply) => {
                let send = |action| self.send_for_plan(action, batch);
                self.plans.plan(request, send).await.map(|outline| reply.set(outline))
            }
            _ => self.send_in_turn(action, batch).await,
        };
        self.config.metrics.acted(action, &outcome);
        let group = &*batch.precondition.group;
        match (&*action, &outcome) {
            (Action::Object(object), Ok(())) if let Some(repair) = object.repair() => {
                self.config
                    .metrics
                    .deployments
                    .repaired(&batch.precondition.group, &object.resource.type_.kind);
                self.events.publish(repair)
            }
            (_, Ok(())) => match action.disposal() {
                Some(Disposal { event: Some(event), .. }) => self.events.publish(event),
                Some(Disposal { message, .. }) => tracing::info!(group, "{}", bounded(&message, LOG_CHARS)),
                None => {}
            },
            // What happens to an object or a reference shows in status. Nothing else would tell of these.
            (Action::Record(_) | Action::OwnSecret { .. } | Action::DeleteSecret { .. }, Err(failure)) => {
                if let Some(mut cause) = failure.message().map(|message| bounded(message, LOG_CHARS)) {
                    if let Action::OwnSecret { id, .. } | Action::DeleteSecret { id, .. } = &*action {
                        // Its name is a digest of its content.
                        cause = cause.replace(&id.name, "…");
                    }
                    tracing::warn!(group, action = action.verb(), "a write failed; retrying: {cause}");
                }
            }
            _ => {}
        }
        outcome
    }

    async fn send_for_plan(&self, mut action: Action, batch: &Batch) -> (Action, Outcome) {
        let outcome = match &mut action {
            // A plan starts no watch.
            Action::Discover(type_, reply) => {
                within_time(self.cluster.discover(type_)).await.map(|found| reply.set(found.map(Into::into)))
            }
            action => self.send_in_turn(action, batch).await,
        };
        (action, outcome)
    }

    async fn send_in_turn(&self, action: &mut Action, batch: &Batch) -> Outcome {
        let is_bulk = batch.is_bulk && matches!(action, Action::Object(_));
        let (verb, bytes) = (action.verb(), action.manifest_size());
        let ticket = Ticket { group: &batch.precondition.group, verb, bytes, is_bulk };
        let sent =
            self.lanes.send(ticket, |has_queued| within_time(self.check_and_send(action, batch, has_queued)));
        sent.await
            .ok_or_else(|| Failure::Transient("the request hung, and has made room for others".into()))?
    }

    async fn check_and_send(&self, action: &mut Action, batch: &Batch, has_queued: bool) -> Outcome {
        self.may_act(action)?;
        // A store that lacks what this rests on must never be accepted again.
        if action.changes_cluster() {
            let unsecured = |error| Failure::Transient(format!("cannot record the store's mark: {error:#}"));
            self.config.mark.secure().await.map_err(unsecured)?;
        }
        // What has waited in a long queue must not outlive a pause or a deletion.
        if action.needs_confirmation() || has_queued {
            self.confirm(action, batch).await?;
        }
        self.may_act(action)?;
        let cluster = match action.account() {
            Account::Server => &self.cluster,
            Account::Service(account) => &Cluster::impersonating(self.config.impersonator.clone(), account),
        };
        match action {
            // These send nothing from here: the engine starts a watch, and probes and plans have places of their own.
            Action::Discover(..) | Action::Probe(..) | Action::Plan(..) => {}
            Action::FetchSecret { id, keys, budget, reply, .. } => {
                reply.set(cluster.fetch_secret(id, keys, *budget).await?.map(Box::new))
            }
            Action::OwnSecret { id, version, owners, reply, .. } => {
                reply.set(cluster.own_secret(id, version, owners).await?)
            }
            Action::DeleteSecret { id, version, deletion, .. } => {
                cluster.delete_secret(id, version, deletion).await?
            }
            Action::FindDependents { owner, kinds, reply } => {
                reply.set(cluster.find_dependents(owner, kinds).await?)
            }
            Action::FindReleased { group, reply, .. } => reply.set(cluster.find_released(group, "").await?),
            Action::FindVolumes { scope, reply, .. } => reply.set(cluster.find_volumes(scope).await?.into()),
            Action::ReviewRights { needs, reply, .. } => {
                reply.set(cluster.review_rights(needs, &self.cluster).await?)
            }
            Action::Ask(hint, reply) => reply.set(cluster.ask(hint).await?),
            Action::Object(action) => cluster.act(action).await?,
            Action::Record(action) => self.write(action).await?,
        }
        Ok(())
    }

    fn may_act(&self, action: &Action) -> Result<(), Failure> {
        let is_entitled =
            matches!(action, Action::FetchSecret { .. }) || self.term.get().is_some_and(Tenure::holds);
        (is_entitled && self.store_available.load(Ordering::Relaxed)).then_some(()).ok_or(Failure::Outdated)
    }

    /// Checks the action against every write to the store that had finished when its batch began to run.
    async fn confirm(&self, action: &Action, batch: &Batch) -> Result<(), Failure> {
        let catch_up = async || self.config.store.store().catch_up().await.map_err(|error| transient(&error));
        batch.caught_up.get_or_init(catch_up).await.clone()?;
        let (answer, holds) = oneshot::channel();
        let precondition = batch.precondition.of(action);
        self.confirmations.send(Confirmation { precondition, answer }).await.ok();
        holds.await.unwrap_or(false).then_some(()).ok_or(Failure::Outdated)
    }

    /// The phases for a new revision, unless their record has changed or gone.
    async fn phases_of(&self, origin: &Origin) -> Result<Option<Vec<Phase>>, ApiError> {
        let store = &self.config.store;
        Ok(match origin {
            Origin::Template(record, _) => {
                let found = store.get_cached::<ClusterObjectDeployment>(&record.name).await?;
                found.filter(|it| origin.is(&it.metadata)).map(|it| it.spec.template.spec.phases)
            }
            Origin::Revision(record) => {
                let found = store.get_cached::<ClusterObjectSet>(&record.name).await?;
                found.filter(|it| origin.is(&it.metadata)).map(|it| it.spec.phases)
            }
        })
    }

    async fn write(&self, RecordAction { name, version, write, .. }: &RecordAction) -> Outcome {
        let store = &self.config.store;
        let (written, transition) = match write {
            RecordWrite::CreateSet(set, origin) => {
                let mut set = (**set).clone();
                set.spec.phases = self.phases_of(origin).await?.ok_or(Failure::Conflict)?;
                let created = store.create(&set).await;
                if created.is_err()
                    && let Some(other) = store.get_cached::<ClusterObjectSet>(name).await?
                    && other.spec.group != set.spec.group
                {
                    return Err(Failure::Rejected("a set of another group has that name".into()));
                }
                return Ok(created.map(drop)?);
            }
            RecordWrite::DeleteSet(set) => return Ok(store.delete(&**set).await?),
            RecordWrite::PatchSet(patch) => {
                (store.patch::<ClusterObjectSet>(name, patch).await?.metadata, &None)
            }
            RecordWrite::SetStatus(set, transition) => {
                (store.update_status(&**set).await?.metadata, transition)
            }
            RecordWrite::DeploymentStatus(object, transition) => {
                (store.update_status(&**object).await?.metadata, transition)
            }
        };
        // The group would wait for ever to see a new version. The last finalizer's removal makes none.
        if written.resource_version == *version && written.deletion_timestamp.is_none() {
            let why = "the write changed nothing: an admission webhook may have undone it";
            return Err(Failure::Rejected(why.into()));
        }
        if let Some(transition) = transition {
            transition.completed_after.inspect(|seconds| self.config.metrics.completed(*seconds));
            self.events.publish((**transition).clone());
        }
        Ok(())
    }
}

/// Fails a request that takes longer than kube-apiserver would.
pub async fn within_time<T>(request: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    timeout(REQUEST_TIMEOUT, request).await.map_err(|_| Failure::Transient("the request timed out".into()))?
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        match error.code().as_u16() {
            404 | 409 => Self::Conflict,
            429 | 500.. => Self::Transient(error.to_string()),
            _ => Self::Rejected(error.to_string()),
        }
    }
}
