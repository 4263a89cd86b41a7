//! The watches on the cluster: one for each managed kind, and one for each namespace of referenced Secrets.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::{Stream, StreamExt, stream};
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{
    Api,
    core::{DynamicResourceScope, PartialObjectMeta},
    runtime::watcher::{self, Event, watcher},
};
use objectset_cluster::{Cluster, transient};
use objectset_openapi::keys;
use objectset_rollout::{Failure, GroupName, ObjectId, ObjectType, Observation, Resource, SecretId};
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

/// Bounds the memory that a list of large objects takes.
const PAGE_SIZE: u32 = 100;
const FIRST_RETRY: Duration = Duration::from_millis(25);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

/// What a watch reports.
pub enum Notice {
    /// A labelled object was listed, created or changed. It was last labelled for `previous`.
    Object {
        observation: Box<Observation>,
        previous: Option<GroupName>,
    },
    /// An object was deleted or lost its label, in this last state.
    ObjectLost {
        observation: Box<Observation>,
        previous: Option<GroupName>,
    },
    /// Events of the kind were missed. These are the objects that are there now.
    Gap(Arc<ObjectType>, HashSet<ObjectId>),
    KindLost(Arc<ObjectType>),
    SecretChanged(SecretId, u64),
    /// Events of this namespace's Secrets were missed.
    SecretGap(String),
}

/// The start of a watch. It is set once: when the watch has listed what exists, or cannot start.
type Start<T> = watch::Sender<Option<Result<T, Failure>>>;

struct Watch<T> {
    /// Closes when the watch ends.
    start: watch::Receiver<Option<Result<T, Failure>>>,
    _task: AbortOnDropHandle<()>,
}

impl<T: Clone + Send + Sync> Watch<T> {
    fn spawn<F: Future<Output = ()> + Send + 'static>(run: impl FnOnce(Start<T>) -> F) -> Self {
        let (sender, start) = watch::channel(None);
        Self { start, _task: AbortOnDropHandle::new(tokio::spawn(run(sender))) }
    }

    fn is_alive(&self) -> bool {
        self.start.has_changed().is_ok()
    }

    fn started(&self) -> impl Future<Output = Result<T, Failure>> + use<T> {
        let mut start = self.start.clone();
        async move {
            let outcome = start.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
            outcome.unwrap_or(Err(Failure::Outdated))
        }
    }
}

/// The watches that are running.
pub struct Watches {
    cluster: Cluster,
    notices: mpsc::Sender<Notice>,
    kinds: HashMap<Arc<ObjectType>, Watch<Option<Arc<Resource>>>>,
    secrets: HashMap<String, Watch<()>>,
}

impl Watches {
    pub fn new(cluster: Cluster, notices: mpsc::Sender<Notice>) -> Self {
        Self { cluster, notices, kinds: HashMap::new(), secrets: HashMap::new() }
    }

    /// Watches a kind, and resolves once no change of its labelled objects can be missed. A running watch
    /// is also the cache of discovery.
    pub fn kind(
        &mut self,
        type_: &Arc<ObjectType>,
    ) -> impl Future<Output = Result<Option<Arc<Resource>>, Failure>> + use<> {
        if !self.has_kind(type_) {
            let run = |start| watch_kind(self.cluster.clone(), type_.clone(), start, self.notices.clone());
            self.kinds.insert(type_.clone(), Watch::spawn(run));
        }
        self.kinds[type_].started()
    }

    /// Whether the watch of a kind is running.
    pub fn has_kind(&self, type_: &ObjectType) -> bool {
        self.kinds.get(type_).is_some_and(Watch::is_alive)
    }

    /// Watches a namespace's Secrets, and resolves once no change of them can be missed.
    pub fn secrets(&mut self, namespace: &str) -> impl Future<Output = Result<(), Failure>> + use<> {
        if !self.secrets.get(namespace).is_some_and(Watch::is_alive) {
            let run =
                |start| watch_secrets(self.cluster.clone(), namespace.into(), start, self.notices.clone());
            self.secrets.insert(namespace.into(), Watch::spawn(run));
        }
        self.secrets[namespace].started()
    }

    /// Stops all other watches, and returns how many are left.
    pub fn retain(&mut self, kinds: &HashSet<&Arc<ObjectType>>, namespaces: &HashSet<&str>) -> usize {
        self.kinds.retain(|type_, watch| kinds.contains(type_) && watch.is_alive());
        self.secrets.retain(|namespace, watch| namespaces.contains(namespace.as_str()) && watch.is_alive());
        self.kinds.len() + self.secrets.len()
    }
}

async fn watch_kind(
    cluster: Cluster,
    type_: Arc<ObjectType>,
    start: Start<Option<Arc<Resource>>>,
    notices: mpsc::Sender<Notice>,
) {
    let resource = match cluster.discover(&type_).await.map(|found| found.map(Arc::new)) {
        Ok(Some(resource)) if resource.watched => resource,
        other => return drop(start.send(Some(other))),
    };
    let config = watcher::Config::default().labels(keys::OWNER_NAME).page_size(PAGE_SIZE);
    let mut events = pin!(paced(watcher(Api::<Unparsed>::all_with(cluster.client(), &resource), config)));
    let mut router = Router { type_: type_.clone(), groups: HashMap::new(), notices };
    while let Some(event) = events.next().await {
        let started = start.borrow().is_some();
        match event {
            Ok(Event::Init) => router.groups.clear(),
            Ok(Event::InitApply(object) | Event::Apply(object)) => router.route(object, false).await,
            Ok(Event::Delete(object)) => router.route(object, true).await,
            Ok(Event::InitDone) if started => {
                router.send(Notice::Gap(type_.clone(), router.groups.keys().cloned().collect())).await
            }
            Ok(Event::InitDone) => drop(start.send(Some(Ok(Some(resource.clone()))))),
            Err(error) => match (code(&error), started) {
                // The server says 429 until it has filled its cache of a new kind.
                (Some(410 | 429), _) => {}
                (Some(404), false) => return drop(start.send(Some(Ok(None)))),
                (_, false) => return drop(start.send(Some(Err(transient(&error))))),
                (Some(404), true) => break,
                (_, true) => tracing::warn!(%error, kind = type_.kind, "a watch failed; retrying"),
            },
        }
    }
    drop(start);
    router.send(Notice::KindLost(type_)).await;
}

/// Turns the events of one kind into notices. It remembers the group that each object is labelled for.
struct Router {
    type_: Arc<ObjectType>,
    groups: HashMap<ObjectId, GroupName>,
    notices: mpsc::Sender<Notice>,
}

impl Router {
    async fn route(&mut self, object: Unparsed, deleted: bool) {
        let Ok(observation) = Observation::parse(&self.type_, object.json.get().into()).map(Box::new) else {
            return tracing::warn!(kind = self.type_.kind, "ignoring an object with unreadable metadata");
        };
        let id = observation.live.id.clone();
        let notice = match observation.live.group.as_deref().filter(|_| !deleted) {
            Some(group) => Notice::Object { previous: self.groups.insert(id, group.into()), observation },
            None => Notice::ObjectLost { previous: self.groups.remove(&id), observation },
        };
        self.send(notice).await;
    }

    async fn send(&self, notice: Notice) {
        // The receiver goes only when this task is about to be aborted.
        self.notices.send(notice).await.ok();
    }
}

/// A referenced Secret need not carry our label, so this sees the metadata of all in the namespace.
async fn watch_secrets(cluster: Cluster, namespace: String, start: Start<()>, notices: mpsc::Sender<Notice>) {
    let api = Api::<PartialObjectMeta<Secret>>::namespaced(cluster.client(), &namespace);
    let mut events = pin!(paced(watcher(api, watcher::Config::default())));
    while let Some(event) = events.next().await {
        let started = start.borrow().is_some();
        match event {
            Ok(Event::Init | Event::InitApply(_)) => {}
            Ok(Event::Apply(secret) | Event::Delete(secret)) => {
                let order = secret.metadata.resource_version.and_then(|version| version.parse().ok());
                let id =
                    SecretId { namespace: namespace.clone(), name: secret.metadata.name.unwrap_or_default() };
                notices.send(Notice::SecretChanged(id, order.unwrap_or(0))).await.ok();
            }
            Ok(Event::InitDone) if started => drop(notices.send(Notice::SecretGap(namespace.clone())).await),
            Ok(Event::InitDone) => drop(start.send(Some(Ok(())))),
            Err(error) if matches!(code(&error), Some(410 | 429)) => {}
            Err(error) if !started => return drop(start.send(Some(Err(transient(&error))))),
            Err(error) => tracing::warn!(%error, namespace, "the watch of Secrets failed; retrying"),
        }
    }
}

/// Backs off after errors. kube's own backoff starts near a second, which a rollout would feel.
fn paced<K>(
    events: impl Stream<Item = watcher::Result<Event<K>>>,
) -> impl Stream<Item = watcher::Result<Event<K>>> {
    stream::unfold((Box::pin(events), FIRST_RETRY, false), |(mut events, mut delay, failed)| async move {
        if failed {
            tokio::time::sleep(delay).await;
            delay = LONGEST_RETRY.min(delay * 2);
        }
        let event = events.next().await?;
        if matches!(event, Ok(Event::Apply(_) | Event::Delete(_))) {
            delay = FIRST_RETRY;
        }
        let failed = event.is_err();
        Some((event, (events, delay, failed)))
    })
}

fn code(error: &watcher::Error) -> Option<u16> {
    use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchError(status) => Some(status.code),
        _ => None,
    }
}

/// An object of any kind, of which only the version that the watcher resumes from is parsed.
#[derive(Clone, Debug)]
struct Unparsed {
    metadata: ObjectMeta,
    json: Box<RawValue>,
}

impl<'de> Deserialize<'de> for Unparsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata {
            resource_version: Option<String>,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Object { metadata: Metadata { resource_version } } =
            serde_json::from_str(json.get()).map_err(de::Error::custom)?;
        Ok(Self { metadata: ObjectMeta { resource_version, ..Default::default() }, json })
    }
}

impl kube::Resource for Unparsed {
    type DynamicType = Arc<Resource>;
    type Scope = DynamicResourceScope;

    fn kind(resource: &Arc<Resource>) -> Cow<'_, str> {
        Cow::from(&resource.type_.kind)
    }

    fn group(resource: &Arc<Resource>) -> Cow<'_, str> {
        Cow::from(&*resource.type_.group)
    }

    fn version(resource: &Arc<Resource>) -> Cow<'_, str> {
        Cow::from(&resource.type_.version)
    }

    fn plural(resource: &Arc<Resource>) -> Cow<'_, str> {
        Cow::from(&resource.plural)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
