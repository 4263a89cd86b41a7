//! The plugin's requests for our own kinds and their Secrets. Those of a rollout go through [`objectset_cluster`].

use std::collections::{BTreeMap, btree_map::Entry};

use anyhow::{Context, Result, anyhow, bail};
use futures::AsyncReadExt;
use http::header::{ACCEPT, HeaderValue};
use k8s_openapi::{
    api::core::v1::{Namespace, Secret},
    apimachinery::pkg::apis::meta::v1::ListMeta,
};
use kube::{
    Client, Resource,
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
    core::{Request, request},
};
use objectset_cluster::Cluster as Requests;
use objectset_openapi::{
    VERSION, keys, progress,
    v1::{ClusterObjectDeployment, ClusterObjectSet, Condition, Kind, Phase},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};

use crate::{
    args::Target,
    bundle::{self, KindName, Manifest, Scope, Scopes},
    connection::{self, PrintWarnings},
};

/// The field manager under which the plugin writes.
pub(super) const FIELD_MANAGER: &str = "kubectl-cod";
const PAGE_SIZE: u32 = 500;
const TABLE: &str = "application/json;as=Table;g=meta.k8s.io;v=v1";

/// A client for the cluster, with the API group that serves our kinds there.
#[derive(Clone)]
pub(super) struct Cluster {
    pub client: Client,
    pub requests: Requests,
    pub api_group: String,
    /// The flags that the client was made from.
    pub target: Target,
}

/// What kube's request builder returns.
type Built = Result<http::Request<Vec<u8>>, request::Error>;

#[derive(Deserialize)]
struct List<T> {
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

/// The server's refusal of a request.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Refusal {
    code: u16,
    message: String,
}

/// Whether `error` is the server's refusal with this HTTP status code.
pub(super) fn has_code(error: &anyhow::Error, code: u16) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code == code)
}

/// Escapes a name for use as one segment of a URL path.
pub(super) fn segment(name: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(name, RESERVED).to_string()
}

/// The requests for one of Kubernetes' own kinds, in a namespace if it has one.
pub(super) fn collection_of<K: Resource<DynamicType = ()>>(namespace: Option<&str>) -> Request {
    Request::new(K::url_path(&(), namespace.map(segment).as_deref()))
}

/// The requests for any kind, in a namespace if it has one.
pub(super) fn collection_for(resource: &objectset_rollout::Resource, namespace: &str) -> Request {
    let (type_, plural) = (&resource.type_, segment(&resource.plural));
    let group = if type_.group.is_empty() { "api".into() } else { format!("apis/{}", segment(&type_.group)) };
    let namespace =
        if resource.namespaced { format!("/namespaces/{}", segment(namespace)) } else { String::new() };
    Request::new(format!("/{group}/{}{namespace}/{plural}", segment(&type_.version)))
}

/// Asks discovery for the scope of every kind that the cluster serves outside the core group.
pub(super) async fn discover(client: &Client) -> Result<Scopes> {
    let groups = client.list_api_groups_aggregated().await.map_err(explain)?;
    let mut scopes = Scopes::new();
    for group in groups.items {
        let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
        for resource in group.versions.into_iter().flat_map(|version| version.resources) {
            let scope =
                if resource.scope.as_deref() == Some("Cluster") { Scope::Cluster } else { Scope::Namespaced };
            let kind = resource.response_kind.and_then(|kind| kind.kind);
            scopes.extend(kind.map(|kind| (KindName::new(&name, &kind), scope)));
        }
    }
    Ok(scopes)
}

/// kube's errors repeat their sources, so the chain would say everything thrice.
fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!(Refusal { code: status.code, message: status.message }),

        error => anyhow!("cannot reach the cluster: {}", anyhow!(error).root_cause()),
    }
}

fn write_params(dry_run: bool) -> PatchParams {
    PatchParams { dry_run, ..PatchParams::apply(FIELD_MANAGER).validation_strict() }
}

async fn find_group(client: &Client) -> Result<String> {
    let kind = ClusterObjectDeployment::INFO.kind;
    let serving = discover(client).await?.into_keys().filter(|name| name.kind == kind).map(|name| name.group);
    match &serving.collect::<Vec<_>>()[..] {
        [] => bail!("the cluster does not serve {kind}; is objectset-apiserver installed and running?"),
        [group] => Ok(group.clone()),
        groups => bail!("several groups serve {kind} ({}); choose one with --api-group", groups.join(", ")),
    }
}

impl Cluster {
    /// Builds the client, and finds the API group through discovery unless `--api-group` names it.
    pub(super) async fn connect(target: &Target) -> Result<Self> {
        let client = connection::client(target)?;
        let api_group = match &target.api_group {
            Some(group) => group.clone(),
            None => find_group(&client).await?,
        };
        Ok(Self { requests: Requests::new(client.clone()), client, api_group, target: target.clone() })
    }

    /// Where a reference that names no namespace looks.
    pub(super) fn secret_namespace(&self) -> &str {
        let given = self.target.secret_namespace.as_ref().and_then(|given| given.0.as_deref());
        given.unwrap_or(keys::DEFAULT_SECRET_NAMESPACE)
    }

    /// The requests for one of our kinds.
    pub(super) fn collection<K: Kind>(&self) -> Request {
        Request::new(format!("/apis/{}/{VERSION}/{}", segment(&self.api_group), K::INFO.plural))
    }

    /// Sends a request, and returns the text of the answer.
    pub(super) async fn text(&self, request: Built) -> Result<String> {
        let mut request = request?;
        request.extensions_mut().insert(PrintWarnings);
        let mut body = Vec::new();
        let mut answer = self.client.request_stream(request).await.map_err(explain)?;
        answer.read_to_end(&mut body).await.context("cannot reach the cluster")?;
        // A container's log may hold any bytes.
        Ok(String::from_utf8_lossy(&body).into())
    }

    /// Sends a request, and decodes the answer.
    pub(super) async fn send<T: DeserializeOwned>(&self, request: Built) -> Result<T> {
        Ok(serde_json::from_str(&self.text(request).await?)?)
    }

    /// Gets an object. `None` if it does not exist.
    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        collection: &Request,
        name: &str,
    ) -> Result<Option<T>> {
        match self.send(collection.get(name, &GetParams::default())).await {
            Err(error) if has_code(&error, 404) => Ok(None),
            found => found.map(Some),
        }
    }

    /// Passes each object of a collection to `visit`, a page at a time.
    pub(super) async fn for_each<T: DeserializeOwned>(
        &self,
        collection: &Request,
        mut visit: impl FnMut(T),
    ) -> Result<()> {
        let mut params = ListParams::default().limit(PAGE_SIZE);
        loop {
            let page: List<T> = self.send(collection.list(&params)).await?;
            page.items.into_iter().flatten().for_each(&mut visit);
            let Some(next) = page.metadata.continue_.filter(|next| !next.is_empty()) else { return Ok(()) };
            params = params.continue_token(&next);
        }
    }

    /// Creates an object, unless somebody else has just done so.
    pub(super) async fn ensure_created(&self, collection: &Request, object: &impl Serialize) -> Result<()> {
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false };
        match self.text(collection.create(&params, serde_json::to_vec(object)?)).await {
            Err(error) if !has_code(&error, 409) => Err(error),
            _ => Ok(()),
        }
    }

    /// The requests for the kind of a manifest, in its namespace. `None` if the kind is not served.
    pub(super) async fn collection_with(&self, object: &Manifest) -> Result<Option<Request>> {
        let resource = self.requests.discover(&object.object_type()).await?;
        Ok(resource.map(|resource| collection_for(&resource, object.namespace().unwrap_or_default())))
    }

    /// The object in the cluster that a manifest stands for.
    pub(super) async fn live(&self, object: &Manifest) -> Result<Option<Value>> {
        let Some(collection) = self.collection_with(object).await? else { return Ok(None) };
        self.get(&collection, object.name()).await
    }

    /// Sends an object by server-side apply, and takes any field that another manager owns.
    pub(super) async fn force_apply(&self, collection: &Request, name: &str, object: &Value) -> Result<()> {
        self.text(collection.patch(name, &write_params(false).force(), &Patch::Apply(object))).await.map(drop)
    }

    /// Deletes an object.
    pub(super) async fn delete(&self, collection: &Request, name: &str, params: &DeleteParams) -> Result<()> {
        self.text(collection.delete(name, params)).await.map(drop)
    }

    /// Starts to delete a deployment, which stays until its revisions are gone.
    pub(super) async fn delete_deployment(&self, deployment: &ClusterObjectDeployment) -> Result<()> {
        let preconditions = Preconditions { uid: deployment.metadata.uid.clone(), resource_version: None };
        let params = DeleteParams::foreground().preconditions(preconditions);
        self.delete(&self.collection::<ClusterObjectDeployment>(), deployment.name(), &params).await
    }

    /// Whether a namespace exists. One that the user may not read is taken to.
    pub(super) async fn has_namespace(&self, name: &str) -> Result<bool> {
        match self.get::<IgnoredAny>(&collection_of::<Namespace>(None), name).await {
            Err(error) if has_code(&error, 403) => Ok(true),
            found => Ok(found?.is_some()),
        }
    }

    /// Sets an annotation on an object of our kinds, or removes it.
    pub(super) async fn annotate<K: Kind>(&self, name: &str, key: &str, value: Option<&str>) -> Result<K> {
        self.patch(name, &json!({"metadata": {"annotations": {key: value}}}), false).await
    }

    /// Sends a merge patch to the object `name` of one of our kinds.
    pub(super) async fn patch<K: Kind>(&self, name: &str, patch: &Value, dry_run: bool) -> Result<K> {
        self.send(self.collection::<K>().patch(name, &write_params(dry_run), &Patch::Merge(patch))).await
    }

    /// Sends the deployment by server-side apply, and takes any field that another manager owns.
    pub(super) async fn apply(
        &self,
        deployment: &ClusterObjectDeployment,
        dry_run: bool,
    ) -> Result<ClusterObjectDeployment> {
        let (collection, params) =
            (self.collection::<ClusterObjectDeployment>(), write_params(dry_run).force());
        self.send(collection.patch(deployment.name(), &params, &Patch::Apply(deployment))).await
    }

    /// Gets a deployment, or `None` if it does not exist.
    pub(super) async fn find_deployment(&self, name: &str) -> Result<Option<ClusterObjectDeployment>> {
        self.get(&self.collection::<ClusterObjectDeployment>(), name).await
    }

    /// Whether the deployment's READY column says `True`, which is cheap to read however large it is.
    /// A failed request gives false.
    pub(super) async fn looks_ready_or_gone(&self, name: &str) -> bool {
        let mut request = self.collection::<ClusterObjectDeployment>().get(name, &GetParams::default());
        if let Ok(request) = &mut request {
            request.headers_mut().insert(ACCEPT, HeaderValue::from_static(TABLE));
        }
        let table: Result<Value> = self.send(request).await;
        table.map_or_else(|error| has_code(&error, 404), |table| table["rows"][0]["cells"][1] == "True")
    }

    /// Gets a deployment, and fails if it does not exist.
    pub(super) async fn deployment(&self, name: &str) -> Result<ClusterObjectDeployment> {
        self.find_deployment(name).await?.with_context(|| format!("there is no deployment named {name}"))
    }

    /// One revision of a group, if it exists.
    pub(super) async fn find_revision(&self, name: &str, number: i64) -> Result<Option<ClusterObjectSet>> {
        for set_name in [&format!("{name}-{number}"), name] {
            let found: Option<ClusterObjectSet> =
                self.get(&self.collection::<ClusterObjectSet>(), set_name).await?;
            if found.as_ref().is_some_and(|set| set.spec.group == name && set.spec.revision == number) {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// One revision of a group, which must exist.
    pub(super) async fn revision(&self, name: &str, number: i64) -> Result<ClusterObjectSet> {
        self.find_revision(name, number).await?.with_context(|| {
            format!("{name} has no revision {number}; `kubectl cod history {name}` lists those that it has")
        })
    }

    /// The revision with this number, or else the newest active one.
    pub(super) async fn revision_or_latest(
        &self,
        name: &str,
        number: Option<i64>,
    ) -> Result<ClusterObjectSet> {
        let Some(number) = number else {
            let latest = self.revisions(name, true).await?.pop();
            if latest.is_none() {
                self.find_deployment(name).await?;
            }
            return latest.with_context(|| format!("there is no active revision of {name}"));
        };
        self.revision(name, number).await
    }

    /// Whether a revision of the deployment has completed, so that the next is an upgrade.
    pub(super) async fn has_completed(&self, deployment: &ClusterObjectDeployment) -> Result<bool> {
        let progressing = Condition::find(&deployment.status.conditions, Condition::PROGRESSING);
        Ok(progressing.is_some_and(|condition| condition.reason == progress::PROGRESSED)
            || self
                .revisions(deployment.name(), false)
                .await?
                .iter()
                .any(|set| set.status.completed_at.is_some()))
    }

    /// The group's revisions, oldest first.
    pub(super) async fn revisions(&self, name: &str, only_active: bool) -> Result<Vec<ClusterObjectSet>> {
        let state = if only_active { ",spec.lifecycleState=Active" } else { "" };
        let params = ListParams::default().fields(&format!("spec.group={name}{state}"));
        let list: List<ClusterObjectSet> =
            self.send(self.collection::<ClusterObjectSet>().list(&params)).await?;
        let mut revisions = list.items.unwrap_or_default();
        revisions.sort_by_key(|set| set.spec.revision);
        Ok(revisions)
    }

    /// The objects of some phases or, if a packed Secret cannot be read, those that are inline.
    pub(super) async fn readable_objects(&self, phases: &[Phase]) -> Vec<Manifest> {
        let inline = bundle::entries(phases).filter_map(|entry| entry.object.as_ref());
        let inline = inline.filter_map(|json| Manifest::new(json.decode().ok()?, String::new()).ok());
        self.objects(phases).await.unwrap_or_else(|_| inline.collect())
    }

    /// Returns the objects of some phases, and reads the packed ones from their Secrets.
    pub(super) async fn objects(&self, phases: &[Phase]) -> Result<Vec<Manifest>> {
        let (mut objects, mut secrets) = (Vec::new(), BTreeMap::<_, Secret>::new());
        for (phase, entry) in
            phases.iter().flat_map(|phase| phase.objects.iter().map(move |entry| (phase, entry)))
        {
            if let Some(object) = &entry.object {
                objects.push(Manifest::new(object.decode()?, format!("phase {}", phase.name))?);
            }
            let Some(reference) = &entry.reference else { continue };
            let (namespace, name) =
                (reference.namespace.as_deref().unwrap_or(self.secret_namespace()), &reference.name);
            let secret = match secrets.entry((namespace, name)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(slot) => {
                    let secret = self.get(&collection_of::<Secret>(Some(namespace)), name).await?;
                    let missing = || format!("the packed Secret {namespace}/{name} is missing");
                    slot.insert(secret.with_context(missing)?)
                }
            };
            objects.push(bundle::unpack(secret, reference)?);
        }
        Ok(objects)
    }
}
