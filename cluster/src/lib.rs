//! A rollout's requests to kube-apiserver, for the controller and for the plugin's dry runs.
//!
//! Bodies stay text, so that numbers stay exact and no Secret is logged.

mod apply;
mod growth;
mod inspection;
mod kinds;
mod migration;
mod predecessor;
mod refusal;
mod rights;
mod sight;
mod stored_objects;
mod survey;
mod volumes;

use std::{error::Error, iter, sync::Arc};

use bytes::Bytes;
use http::{
    Method,
    header::{ACCEPT, CONTENT_TYPE},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList, OwnerReference};
pub use kinds::DeletableKinds;
use kube::{Client, core::Status};
use objectset_openapi::{keys, v1::ServiceAccountReference};
use objectset_rollout::{
    Deleted, Deletion, Failure, Hint, Identity, Live, ObjectAction, ObjectType, Observation, Outcome, Patch,
    Request, Resource, SecretContent, SecretId, Version, owned_by,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use refusal::Setback;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
pub use sight::{lists_all_records, rights_to_see_all};
pub use survey::Selection;

const IMPERSONATE_USER: &str = "impersonate-user";
const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const APPLY_PATCH: &str = "application/apply-patch+yaml";
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');

/// A client of kube-apiserver that answers in the terms of a rollout.
#[derive(Clone)]
pub struct Cluster {
    client: Client,
    /// The user that each request is made as, if that is not the client's own.
    impersonated: Option<String>,
}

/// The URL path of an object, and whether answers about it may quote a Secret's values.
struct Address {
    path: String,
    secret: bool,
}

impl Address {
    fn of(resource: &Resource, id: &Identity) -> Self {
        let collection = Self::of_all(resource, &id.namespace);
        Self { path: format!("{}/{}", collection.path, escape(&id.name)), ..collection }
    }

    /// The objects of a kind in one namespace or, with none, in all.
    fn of_all(resource: &Resource, namespace: &str) -> Self {
        let Resource { type_, plural, namespaced, .. } = resource;
        let root = api_path(&type_.group, &type_.version);
        let path = match *namespaced && !namespace.is_empty() {
            true => format!("{root}/namespaces/{}/{}", escape(namespace), escape(plural)),
            false => format!("{root}/{}", escape(plural)),
        };
        Self { path, secret: type_.group.is_empty() && type_.kind == "Secret" }
    }

    fn of_secret(id: &SecretId) -> Self {
        let path = format!("/api/v1/namespaces/{}/secrets/{}", escape(&id.namespace), escape(&id.name));
        Self { path, secret: true }
    }

    fn request(&self, method: Method, query: &str) -> http::request::Builder {
        http::Request::builder().method(method).uri(format!("{}{query}", self.path))
    }
}

/// What the server said: a body, or 404.
enum Answer {
    Found(Bytes),
    NotFound(Box<Status>),
}

impl Answer {
    fn decode<T: DeserializeOwned>(self) -> Result<Option<T>, Failure> {
        match self {
            Self::Found(body) => serde_json::from_slice(&body).map(Some).map_err(unreadable),
            Self::NotFound(_) => Ok(None),
        }
    }

    fn into_observation(self, resource: &Resource) -> Result<Option<Box<Observation>>, Failure> {
        let Self::Found(body) = self else { return Ok(None) };
        let observation = Observation::parse(&resource.type_, String::from_utf8_lossy(&body).into());
        Ok(Some(observation.map_err(unreadable)?.into()))
    }
}

impl Cluster {
    /// Acts with the client's own rights.
    pub fn new(client: Client) -> Self {
        Self { client, impersonated: None }
    }

    /// Acts as a ServiceAccount.
    pub fn impersonating(client: Client, account: &ServiceAccountReference) -> Self {
        Self { client, impersonated: Some(account.user_name()) }
    }

    /// The client, with its own rights.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// How a kind is served, in this version or else in another. It asks for the one API group alone, so
    /// that a dead APIService elsewhere does not matter.
    pub async fn discover(&self, type_: &Arc<ObjectType>) -> Result<Option<Resource>, Failure> {
        if let Some(resource) = self.find_in_version(type_.clone()).await? {
            return Ok(Some(resource));
        }
        if type_.group.is_empty() {
            return Ok(None);
        }
        let group: Option<APIGroup> = self.get(format!("/apis/{}", escape(&type_.group))).await?;
        let versions = group.unwrap_or_default().versions;
        for other in versions.into_iter().filter(|each| each.version != type_.version) {
            let other = ObjectType { version: other.version, ..(**type_).clone() };
            if let Some(resource) = self.find_in_version(Arc::new(other)).await? {
                return Ok(Some(Resource { watched: false, ..resource }));
            }
        }
        Ok(None)
    }

    async fn find_in_version(&self, type_: Arc<ObjectType>) -> Result<Option<Resource>, Failure> {
        let list: Option<APIResourceList> = self.get(api_path(&type_.group, &type_.version)).await?;
        let mut resources = list.unwrap_or_default().resources.into_iter();
        Ok(resources.find(|each| each.kind == type_.kind && !each.name.contains('/')).map(|found| Resource {
            watched: found.verbs.iter().any(|verb| verb == "watch"),
            namespaced: found.namespaced,
            plural: found.name,
            type_,
        }))
    }

    /// Sends a request about one object, and sets its reply.
    pub async fn act(&self, ObjectAction { id, resource, request, .. }: &mut ObjectAction) -> Outcome {
        let address = Address::of(resource, id);
        match request {
            Request::Read(reply) => reply.set(self.read(&address).await?.into_observation(resource)?),
            Request::Inspect(reply) => reply.set(self.inspect(resource, id).await?.map(Box::new)),
            Request::Apply(apply, reply) => reply.set(self.apply(resource, apply).await?),
            Request::GrowClaims(growth, reply) => reply.set(self.grow_claims(id, growth).await?),
            Request::Survey { with_owners, reply } => {
                reply.set(self.survey(resource, id, *with_owners).await?.map(Box::new))
            }
            Request::Patch(patch, reply) => {
                reply.set(self.patch_object(resource, id, patch).await?.into_observation(resource)?)
            }
            Request::Delete(version, deletion, reply) => {
                reply.set(self.delete(&address, version, deletion).await?)
            }
        }
        Ok(())
    }

    /// Reads an object, unless it or its kind is gone.
    pub async fn read_object(&self, resource: &Resource, id: &Identity) -> Result<Option<Live>, Failure> {
        let observation = self.read(&Address::of(resource, id)).await?.into_observation(resource)?;
        Ok(observation.map(|observation| observation.live))
    }

    /// Finds the answer to a hint.
    pub async fn ask(&self, hint: &Hint) -> Result<bool, Failure> {
        let (resource, name) = hint.source();
        let address = Address::of(&resource, &Identity::new(&resource.type_, String::new(), name.into()));
        hint.answer(self.read(&address).await?.decode()?)
    }

    /// Reads a Secret, and unpacks the manifests in these keys.
    pub async fn fetch_secret(
        &self,
        id: &SecretId,
        keys: &[String],
        budget: usize,
    ) -> Result<Option<SecretContent>, Failure> {
        let Some(secret) = self.read(&Address::of_secret(id)).await?.decode()? else {
            return Ok(None);
        };
        let keys = keys.to_vec();
        let unpacked = tokio::task::spawn_blocking(move || SecretContent::unpack(secret, &keys, budget));
        unpacked.await.map(Some).map_err(|error| transient(&error))
    }

    /// Deletes a packed Secret.
    pub async fn delete_secret(&self, id: &SecretId, version: &Version, deletion: &Deletion) -> Outcome {
        self.delete(&Address::of_secret(id), version, deletion).await.map(drop)
    }

    /// Replaces the owners of a packed Secret, and returns its new state unless it is gone.
    pub async fn own_secret(
        &self,
        id: &SecretId,
        version: &Version,
        owners: &[OwnerReference],
    ) -> Result<Option<Version>, Failure> {
        let mut patch = json!({"metadata": owned_by(version, owners)});
        patch["metadata"]["labels"] = json!({keys::UNCLAIMED: null});
        let answer =
            self.patch_as(keys::FIELD_MANAGER, &Address::of_secret(id), &patch, METADATA_ONLY).await?;
        let secret: Option<Value> = answer.decode()?;
        let written = secret.as_ref().and_then(|secret| secret["metadata"]["resourceVersion"].as_str());
        Ok(written.map(|written| Version { resource_version: written.into(), ..version.clone() }))
    }

    async fn get<T: DeserializeOwned>(&self, path: String) -> Result<Option<T>, Failure> {
        self.read(&Address { path, secret: false }).await?.decode()
    }

    async fn read(&self, address: &Address) -> Result<Answer, Failure> {
        self.send(address, address.request(Method::GET, "").header(ACCEPT, JSON), String::new()).await
    }

    async fn patch_object(
        &self,
        resource: &Resource,
        id: &Identity,
        patch: &Patch,
    ) -> Result<Answer, Failure> {
        let (address, mut body) = (Address::of(resource, id), patch.body());
        if let Some(mut metadata) = patch.lasting_metadata() {
            metadata["name"] = json!(id.name);
            let object =
                json!({"apiVersion": resource.type_.api_version(), "kind": id.kind, "metadata": metadata});
            let request = address.request(Method::PATCH, &format!("?fieldManager={}&force=true", keys::KEEP));
            let request = request.header(ACCEPT, METADATA_ONLY).header(CONTENT_TYPE, APPLY_PATCH);
            let mut written: Value = match self.send(&address, request, object.to_string()).await? {
                missing @ Answer::NotFound(_) => return Ok(missing),
                answer => answer.decode()?.unwrap_or_default(),
            };
            body["metadata"]["resourceVersion"] = written["metadata"]["resourceVersion"].take();
        }
        self.patch_as(patch.manager(), &address, &body, JSON).await
    }

    /// Sends a JSON merge patch.
    async fn patch_as(
        &self,
        manager: &str,
        address: &Address,
        patch: &Value,
        accept: &str,
    ) -> Result<Answer, Failure> {
        let request = address.request(Method::PATCH, &format!("?fieldManager={manager}"));
        let request = request.header(ACCEPT, accept).header(CONTENT_TYPE, MERGE_PATCH);
        self.send(address, request, patch.to_string()).await
    }

    /// The one place that deletes an object of the cluster. It takes the gate's permission to get here.
    async fn delete(
        &self,
        address: &Address,
        version: &Version,
        deletion: &Deletion,
    ) -> Result<Deleted, Failure> {
        let policy = if deletion.orphans_dependents { "Orphan" } else { "Background" };
        let options = json!({"propagationPolicy": policy, "preconditions": version.preconditions()});
        let request =
            address.request(Method::DELETE, "").header(ACCEPT, METADATA_ONLY).header(CONTENT_TYPE, JSON);
        // The answer is the object itself if it may still be there.
        let answer: Option<Value> = self.send(address, request, options.to_string()).await?.decode()?;
        let is_gone = answer.is_none_or(|answer| answer["kind"] == "Status");
        Ok(if is_gone { Deleted::Gone } else { Deleted::Terminating })
    }

    async fn send(
        &self,
        address: &Address,
        request: http::request::Builder,
        body: String,
    ) -> Result<Answer, Failure> {
        self.exchange(request, body).await.map_err(|setback| setback.into_failure(address))
    }

    /// Sends a request, for a caller that reads the server's refusal itself.
    async fn exchange(&self, request: http::request::Builder, body: String) -> Result<Answer, Setback> {
        let request =
            self.impersonated.iter().fold(request, |request, user| request.header(IMPERSONATE_USER, user));
        let request =
            request.body(body.into_bytes().into()).map_err(|error| Failure::Rejected(error.to_string()))?;
        let (head, body) = self.client.send(request).await.map_err(|error| transient(&error))?.into_parts();
        let body = body.collect_bytes().await.map_err(|error| transient(&error))?;
        if head.status.is_success() {
            return Ok(Answer::Found(body));
        }
        let status =
            Status { code: head.status.as_u16(), ..serde_json::from_slice(&body).unwrap_or_default() };
        if status.code == 404 {
            Ok(Answer::NotFound(status.into()))
        } else {
            Err(Setback::Refused(status.into()))
        }
    }
}

/// The failure of an answer that cannot be parsed. It gives the position alone, since the text may be a Secret.
fn unreadable(error: serde_json::Error) -> Failure {
    Failure::Transient(format!("the server's answer is unreadable at column {}", error.column()))
}

/// A failure that may pass, in the words of its root cause.
pub fn transient(error: &(dyn Error + 'static)) -> Failure {
    let root = iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    Failure::Transient(root.to_string())
}

/// The objects in the answer to a list.
fn into_items(mut list: Value) -> Vec<Value> {
    list.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default()
}

fn api_path(group: &str, version: &str) -> String {
    if group.is_empty() {
        format!("/api/{}", escape(version))
    } else {
        format!("/apis/{}/{}", escape(group), escape(version))
    }
}

fn escape(segment: &str) -> impl std::fmt::Display {
    utf8_percent_encode(segment, ESCAPED)
}
