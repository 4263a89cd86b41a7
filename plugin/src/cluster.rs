//! The plugin's requests to the cluster.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashSet, btree_map::Entry},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use http::{Method, Request, header};
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ListMeta};
use kube::{Client, core::Status};
use objectset_openapi::{
    VERSION, keys,
    v1::{ClusterObjectDeployment, ClusterObjectSet, Kind, Phase},
};
use objectset_rollout::{Live, ObjectType, Observation, Version};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json, value::RawValue};

use super::{args::Target, connection, output};
use crate::bundle::{self, KindName, Manifest, Scope, Scopes};

/// The field manager under which the plugin writes.
pub(super) const FIELD_MANAGER: &str = "kubectl-cod";
/// The URL path of the namespaces.
pub(super) const NAMESPACES: &str = "/api/v1/namespaces";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
const PAGE_SIZE: usize = 500;
const TABLE: &str = "application/json;as=Table;g=meta.k8s.io;v=v1";

/// A client for the cluster, with the API group that serves our kinds there.
#[derive(Clone)]
pub(super) struct Cluster {
    pub client: Client,
    pub api_group: String,
    /// The flags that the client was made from.
    pub target: Target,
    /// A dry run and the write after it earn the same warnings.
    warned: RefCell<HashSet<String>>,
}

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

/// The URL path of a namespace's Secrets.
pub(super) fn secrets_path(namespace: &str) -> String {
    format!("/api/v1/namespaces/{}/secrets", segment(namespace))
}

/// Asks discovery for the scope of every kind that the cluster serves outside the core group.
pub(super) async fn discover(client: &Client) -> Result<Scopes> {
    let groups = client.list_api_groups_aggregated().await;
    let groups = groups.map_err(|error| anyhow!("cannot reach the cluster: {}", root_cause(error)))?;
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
fn root_cause(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        error => anyhow!(error).root_cause().to_string(),
    }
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
        Ok(Self { client, api_group, target: target.clone(), warned: RefCell::default() })
    }

    /// Where a reference that names no namespace looks.
    pub(super) fn secret_namespace(&self) -> &str {
        self.target
            .secret_namespace
            .as_ref()
            .and_then(|given| given.0.as_deref())
            .unwrap_or(keys::DEFAULT_SECRET_NAMESPACE)
    }

    /// The URL path of one of our kinds.
    pub(super) fn collection<K: Kind>(&self) -> String {
        format!("/apis/{}/{VERSION}/{}", segment(&self.api_group), K::INFO.plural)
    }

    /// The URL path of one object of our kinds.
    pub(super) fn path<K: Kind>(&self, name: &str) -> String {
        format!("{}/{name}", self.collection::<K>())
    }

    fn write_uri<K: Kind>(&self, name: &str, dry_run: bool) -> String {
        let dry_run = if dry_run { "&dryRun=All" } else { "" };
        format!("{}?fieldManager={FIELD_MANAGER}&fieldValidation=Strict{dry_run}", self.path::<K>(name))
    }

    async fn send<T: DeserializeOwned>(&self, request: http::request::Builder, body: Vec<u8>) -> Result<T> {
        Ok(serde_json::from_slice(&self.exchange(request, body).await?)?)
    }

    /// Gets the plain text at `path`.
    pub(super) async fn text(&self, path: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.exchange(Request::get(path), Vec::new()).await?).into())
    }

    async fn exchange(&self, request: http::request::Builder, body: Vec<u8>) -> Result<Bytes> {
        let failed = |error| anyhow!("cannot reach the cluster: {}", root_cause(error));
        let (head, body) = self.client.send(request.body(body.into())?).await.map_err(failed)?.into_parts();
        let body = body.collect_bytes().await.map_err(failed)?;
        if !head.status.is_success() {
            let status = serde_json::from_slice::<Status>(&body).map(|status| status.message);
            let message = status
                .unwrap_or_else(|_| format!("{}: {}", head.status, String::from_utf8_lossy(&body).trim()));
            bail!(Refusal { code: head.status.as_u16(), message });
        }
        for warning in head.headers.get_all(header::WARNING) {
            let warning = String::from_utf8_lossy(warning.as_bytes());
            let quoted = warning.trim_start_matches("299 - ");
            self.warn_once(&serde_json::from_str::<String>(quoted).unwrap_or_else(|_| quoted.into()));
        }
        Ok(body)
    }

    /// Prints a warning, unless this command has done so before.
    pub(super) fn warn_once(&self, warning: &str) {
        if self.warned.borrow_mut().insert(warning.into()) {
            output::warn(warning);
        }
    }

    /// Gets the object at `path`. `None` for a 404.
    pub(super) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        match self.send(Request::get(path), Vec::new()).await {
            Err(error) if has_code(&error, 404) => Ok(None),
            found => found.map(Some),
        }
    }

    /// The metadata of the objects at a URL path, which are of this type.
    pub(super) async fn list_metadata(&self, path: &str, type_: ObjectType) -> Result<Vec<Live>> {
        let request = Request::get(path).header(header::ACCEPT, METADATA_LIST);
        let (list, type_): (List<Box<RawValue>>, _) =
            (self.send(request, Vec::new()).await?, Arc::new(type_));
        list.items
            .into_iter()
            .flatten()
            .map(|item| Ok(Observation::parse(&type_, item.get().into())?.live))
            .collect()
    }

    /// Passes each object of the collection at `path` to `visit`, a page at a time.
    pub(super) async fn for_each<T: DeserializeOwned>(
        &self,
        path: &str,
        mut visit: impl FnMut(T),
    ) -> Result<()> {
        let mut token = String::new();
        loop {
            let request = Request::get(format!("{path}?limit={PAGE_SIZE}&continue={}", segment(&token)));
            let page: List<T> = self.send(request, Vec::new()).await?;
            page.items.into_iter().flatten().for_each(&mut visit);
            let Some(next) = page.metadata.continue_.filter(|next| !next.is_empty()) else { return Ok(()) };
            token = next;
        }
    }

    /// Deletes the object at `path`, if it is still in this state.
    pub(super) async fn delete(&self, path: &str, version: &Version) -> Result<()> {
        let options =
            json!({"preconditions": {"uid": version.uid, "resourceVersion": version.resource_version}});
        self.write::<Value>(Method::DELETE, path.into(), "application/json", &options).await.map(drop)
    }

    /// Starts to delete a deployment, which stays until its revisions are gone.
    pub(super) async fn delete_deployment(&self, deployment: &ClusterObjectDeployment) -> Result<()> {
        let options =
            json!({"propagationPolicy": "Foreground", "preconditions": {"uid": deployment.metadata.uid}});
        let path = self.path::<ClusterObjectDeployment>(deployment.name());
        self.write::<IgnoredAny>(Method::DELETE, path, "application/json", &options).await.map(drop)
    }

    /// Whether a namespace exists. One that the user may not read is taken to.
    pub(super) async fn has_namespace(&self, name: &str) -> Result<bool> {
        match self.get::<IgnoredAny>(&format!("{NAMESPACES}/{}", segment(name))).await {
            Err(error) if has_code(&error, 403) => Ok(true),
            found => Ok(found?.is_some()),
        }
    }

    /// Sets an annotation on an object of our kinds, or removes it.
    pub(super) async fn annotate<K: Kind>(&self, name: &str, key: &str, value: Option<&str>) -> Result<K> {
        self.patch(name, &json!({"metadata": {"annotations": {key: value}}}), false).await
    }

    async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        uri: String,
        format: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        let request = Request::builder().method(method).uri(uri).header(header::CONTENT_TYPE, format);
        self.send(request, serde_json::to_vec(body)?).await
    }

    /// Creates `object` in the collection at `path`.
    pub(super) async fn create<T: Serialize + DeserializeOwned>(&self, path: &str, object: &T) -> Result<T> {
        self.write(Method::POST, format!("{path}?fieldManager={FIELD_MANAGER}"), "application/json", object)
            .await
    }

    /// Sends a merge patch to the object `name` of one of our kinds.
    pub(super) async fn patch<K: Kind>(&self, name: &str, patch: &Value, dry_run: bool) -> Result<K> {
        let uri = self.write_uri::<K>(name, dry_run);
        self.write(Method::PATCH, uri, "application/merge-patch+json", patch).await
    }

    /// Sends the deployment by server-side apply, and takes any field that another manager owns.
    pub(super) async fn apply(
        &self,
        deployment: &ClusterObjectDeployment,
        dry_run: bool,
    ) -> Result<ClusterObjectDeployment> {
        let uri = self.write_uri::<ClusterObjectDeployment>(deployment.name(), dry_run) + "&force=true";
        self.write(Method::PATCH, uri, "application/apply-patch+yaml", deployment).await
    }

    /// Gets a deployment, or `None` if it does not exist.
    pub(super) async fn find_deployment(&self, name: &str) -> Result<Option<ClusterObjectDeployment>> {
        self.get(&self.path::<ClusterObjectDeployment>(name)).await
    }

    /// Whether the deployment's READY column says `True`, which is cheap to read however large it is.
    /// A failed request gives false.
    pub(super) async fn looks_ready_or_gone(&self, name: &str) -> bool {
        let request = Request::get(self.path::<ClusterObjectDeployment>(name)).header(header::ACCEPT, TABLE);
        let table: Result<Value> = self.send(request, Vec::new()).await;
        table.map_or_else(|error| has_code(&error, 404), |table| table["rows"][0]["cells"][1] == "True")
    }

    /// Gets a deployment, and fails if it does not exist.
    pub(super) async fn deployment(&self, name: &str) -> Result<ClusterObjectDeployment> {
        self.find_deployment(name).await?.with_context(|| format!("there is no deployment named {name}"))
    }

    /// One revision of a group, if it exists.
    pub(super) async fn find_revision(&self, name: &str, number: i64) -> Result<Option<ClusterObjectSet>> {
        self.get(&self.path::<ClusterObjectSet>(&format!("{name}-{number}"))).await
    }

    /// One revision of a group, which must exist.
    pub(super) async fn revision(&self, name: &str, number: i64) -> Result<ClusterObjectSet> {
        self.find_revision(name, number).await?.with_context(|| {
            format!("{name} has no revision {number}; `kubectl cod history {name}` lists those that it has")
        })
    }

    /// The group's revisions, oldest first.
    pub(super) async fn revisions(&self, name: &str, only_active: bool) -> Result<Vec<ClusterObjectSet>> {
        let state = if only_active { ",spec.lifecycleState%3DActive" } else { "" };
        let uri =
            format!("{}?fieldSelector=spec.group%3D{name}{state}", self.collection::<ClusterObjectSet>());
        let list: List<ClusterObjectSet> = self.send(Request::get(uri), Vec::new()).await?;
        let mut revisions = list.items.unwrap_or_default();
        revisions.sort_by_key(|set| set.spec.revision);
        Ok(revisions)
    }

    /// The objects of some phases or, if a packed Secret cannot be read, those that are inline.
    pub(super) async fn readable_objects(&self, phases: &[Phase]) -> Vec<Manifest> {
        let inline = phases.iter().flat_map(|phase| &phase.objects).filter_map(|entry| entry.object.as_ref());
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
                    let secret = self.get(&format!("{}/{}", secrets_path(namespace), segment(name))).await?;
                    slot.insert(
                        secret.with_context(|| format!("the packed Secret {namespace}/{name} is missing"))?,
                    )
                }
            };
            objects.push(bundle::unpack(secret, reference)?);
        }
        Ok(objects)
    }
}
