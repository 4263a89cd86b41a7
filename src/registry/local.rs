//! The controllers' client. It goes through the same verbs as any request, but inside the process,
//! so that it works while the APIService is down.

use std::sync::Arc;

use k8s_openapi::{api::authentication::v1::UserInfo, apimachinery::pkg::apis::meta::v1 as meta};
use objectset_openapi::{CONTROLLER_USER, keys, v1::Kind};
use objectset_storage::{
    Part, Store,
    json::{Json, JsonPatch},
    typed,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{ApiError, Body, FieldValidation, Patch, Registry, WriteRequest};

/// A typed client of the registry. Objects come without their `managedFields`.
#[derive(Clone)]
pub struct Local {
    registry: Registry,
    user: Arc<UserInfo>,
}

impl Local {
    /// A client that acts as the controllers' user.
    pub fn new(registry: Registry) -> Self {
        let groups = Some(vec!["system:authenticated".into()]);
        Self {
            registry: Registry { is_controllers: true, ..registry },
            user: Arc::new(UserInfo { username: Some(CONTROLLER_USER.into()), groups, ..Default::default() }),
        }
    }

    /// The API group and version, as objects carry it.
    pub fn api_version(&self) -> &str {
        self.registry.api_version()
    }

    /// The store behind the registry, for reading.
    pub(crate) fn store(&self) -> &Store {
        &self.registry.store
    }

    fn request<K: Kind>(&self, part: Part) -> WriteRequest<'_> {
        WriteRequest {
            kind: K::INFO,
            part,
            user: &self.user,
            manager: keys::FIELD_MANAGER,
            validation: FieldValidation::Strict,
            dry_run: false,
            warnings: Vec::new(),
        }
    }

    /// The object of this name, as this replica holds it.
    pub async fn get_cached<K: Kind>(&self, name: &str) -> Result<Option<K>, ApiError> {
        match self.registry.get(&self.user, K::INFO, name, "0").await {
            Err(error) if error.reason() == "NotFound" => Ok(None),
            found => decode(found?.json()).map(Some),
        }
    }

    /// Creates an object, in the registry's API group.
    pub async fn create<K: Kind>(&self, object: &K) -> Result<K, ApiError> {
        let mut body = Body::parse(&encode(object)?)?;
        body.set_api_version(self.api_version())?;
        decode(&self.registry.create(&mut self.request::<K>(Part::Main), &body).await?.object)
    }

    /// A merge patch. `metadata.resourceVersion` in it makes it conditional.
    pub async fn patch<K: Kind>(&self, name: &str, patch: &Value) -> Result<K, ApiError> {
        let patch = Patch::Merge(Body::parse(&encode(patch)?)?);
        decode(&self.registry.patch(&mut self.request::<K>(Part::Main), name, &patch).await?.object)
    }

    /// Replaces the status, if the object is still at its `resourceVersion`.
    pub async fn update_status<K: Kind>(&self, object: &K) -> Result<K, ApiError> {
        let metadata = object.metadata();
        let patch = json!([
            {"op": "add", "path": "/metadata/resourceVersion", "value": metadata.resource_version},
            {"op": "add", "path": "/status", "value": object.status()},
        ]);
        let (name, patch) =
            (metadata.name.as_deref().unwrap_or_default(), Patch::Json(JsonPatch::parse(&encode(&patch)?)?));
        decode(&self.registry.patch(&mut self.request::<K>(Part::Status), name, &patch).await?.object)
    }

    /// Deletes in the background, if the object is still at its `resourceVersion`.
    pub async fn delete<K: Kind>(&self, object: &K) -> Result<(), ApiError> {
        let meta::ObjectMeta { name, uid, resource_version, .. } = object.metadata().clone();
        let options = meta::DeleteOptions {
            preconditions: Some(meta::Preconditions { uid, resource_version }),
            propagation_policy: Some("Background".into()),
            ..Default::default()
        };
        let name = name.unwrap_or_default();
        self.registry.delete(&mut self.request::<K>(Part::Main), &name, &options.try_into()?).await.map(drop)
    }
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>, ApiError> {
    serde_json::to_vec(value).map_err(ApiError::internal)
}

fn decode<K: Kind>(object: &Json) -> Result<K, ApiError> {
    typed(object).map_err(ApiError::internal)
}
