//! The requests that move a definition's stored objects to another version, a page at a time.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, header::ACCEPT};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use objectset_openapi::keys::{FIELD_MANAGER, IN_PLACE_MANAGER};
use objectset_rollout::{
    Apply, ApplyReply, Bookmark, Failure, Identity, Migration, ObjectId, Resource, SchemaChange,
};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    Address, Cluster, JSON, METADATA_ONLY, api_path, escape, into_items, refusal::Setback,
    survey::METADATA_LIST,
};

const PAGE_SIZE: usize = 250;
const CONCURRENT_REWRITES: usize = 16;
const DISCOVERY_POLL: Duration = Duration::from_millis(100);
/// How long Kubernetes itself gives its other API servers to learn of a definition.
const PROPAGATION: Duration = Duration::from_secs(5);

/// Some objects, and where their list goes on. That is empty at its end.
struct Page {
    items: Vec<Value>,
    next: String,
}

impl Cluster {
    /// Takes the next step of the migration of the definition `id`.
    pub(super) async fn migrate(
        &self,
        migration: &Migration<'_>,
        resource: &Resource,
        id: &Identity,
        apply: &Apply,
    ) -> Result<ApplyReply, Failure> {
        let (mut address, bookmark) = (Address::of(resource, id), migration.bookmark());
        if bookmark.is_none() && !apply.options.accepts_loss {
            for change in migration.schema_changes() {
                self.refuse_loss(migration, &change).await?;
            }
        }
        let patch = match bookmark {
            _ if apply.dry_run => return Ok(ApplyReply::Accepted),
            None => migration.prepared(),
            Some(bookmark) => match self.rewrite_page(migration, bookmark).await? {
                Some(bookmark) => migration.noting(&bookmark),
                None => {
                    address.path += "/status";
                    migration.finished()
                }
            },
        };
        let definition =
            self.patch_as(IN_PLACE_MANAGER, &address, &patch, JSON).await?.into_observation(resource)?;
        definition.map(ApplyReply::Migrating).ok_or(Failure::Conflict)
    }

    /// Fails if the rewrite would prune a field of any object.
    async fn refuse_loss(&self, migration: &Migration<'_>, change: &SchemaChange<'_>) -> Result<(), Failure> {
        let resource = migration.resource(change.version);
        let found = self.find(&resource, |_, item| change.losses(item).pop()).await?;
        let Some((id, loss)) = found else { return Ok(()) };
        Err(Failure::Rejected(format!(
            "moving {id} to {} would lose data: {loss}; change that object, or apply with --allow=crd-change",
            migration.version()
        )))
    }

    /// Why the objects of the `live` definition could not stay as they are under the `declared` one, if so.
    pub(super) async fn stranded_objects(
        &self,
        live: &Value,
        declared: &Value,
    ) -> Result<Option<String>, Failure> {
        let search = async {
            if let Some(migration) = Migration::of(live, declared)
                && let Some((id, ())) =
                    self.find(&migration.resource(migration.stored_version()), |_, _| Some(())).await?
            {
                return Ok(Some(format!("{id} may be stored in a version that the older form lacks")));
            }
            for change in SchemaChange::all(live, declared) {
                let resource = Resource::defined_by(live, change.version);
                if let Some((id, harm)) = self.find(&resource, |_, item| change.harm(item).pop()).await? {
                    return Ok(Some(format!("under the older form, in {id}, {harm}")));
                }
            }
            Ok(None)
        };
        // The failure that is being rolled back may have taken the conversion webhook down.
        search.await.or_else(|failure: Failure| match failure.message() {
            Some(why) => Ok(Some(format!("its objects could not be checked: {why}"))),
            None => Err(failure),
        })
    }

    /// The first object of a kind that `judge` has something to say about.
    pub(super) async fn find<T>(
        &self,
        resource: &Resource,
        judge: impl FnMut(ObjectId, &Value) -> Option<T>,
    ) -> Result<Option<(ObjectId, T)>, Failure> {
        self.find_within(resource, "", judge).await
    }

    /// The same in one namespace.
    pub(super) async fn find_within<T>(
        &self,
        resource: &Resource,
        namespace: &str,
        mut judge: impl FnMut(ObjectId, &Value) -> Option<T>,
    ) -> Result<Option<(ObjectId, T)>, Failure> {
        let mut token = String::new();
        loop {
            let Page { items, next } = self.page(resource, namespace, &token, JSON).await?;
            let found = items
                .iter()
                .find_map(|item| Some((judge(identity(resource, item), item)?, identity(resource, item))));
            if found.is_some() || next.is_empty() {
                return Ok(found.map(|(verdict, id)| (id, verdict)));
            }
            token = next;
        }
    }

    /// Rewrites the objects after the bookmark, and returns the next one. `None` if no object is left.
    async fn rewrite_page(
        &self,
        migration: &Migration<'_>,
        bookmark: Bookmark,
    ) -> Result<Option<Bookmark>, Failure> {
        let resource = migration.resource(migration.version());
        if bookmark.next.is_empty() {
            while !self.stores(&resource, &migration.storage_version_hash()).await? {
                sleep(DISCOVERY_POLL).await;
            }
            sleep(PROPAGATION).await;
        }
        let Page { items, next } = self.page(&resource, "", &bookmark.next, METADATA_LIST).await?;
        let rewrites: Vec<_> =
            items.iter().map(|item| self.rewrite(&resource, identity(&resource, item))).collect();
        stream::iter(rewrites).buffer_unordered(CONCURRENT_REWRITES).try_collect::<()>().await?;
        let rewritten = bookmark.rewritten.saturating_add(items.len());
        Ok((!next.is_empty()).then_some(Bookmark { rewritten, next, ..bookmark }))
    }

    /// Whether discovery gives this hash for the version that the kind is stored in.
    async fn stores(&self, resource: &Resource, hash: &str) -> Result<bool, Failure> {
        let list: Option<APIResourceList> =
            self.get(api_path(&resource.type_.group, &resource.type_.version)).await?;
        let mut served = list.unwrap_or_default().resources.into_iter();
        Ok(served
            .any(|each| each.name == resource.plural && each.storage_version_hash.as_deref() == Some(hash)))
    }

    /// Has the server store an object again. An empty patch does that, and overwrites nobody's change.
    async fn rewrite(&self, resource: &Resource, id: ObjectId) -> Result<(), Failure> {
        match self.patch_as(FIELD_MANAGER, &Address::of(resource, &id), &json!({}), METADATA_ONLY).await {
            Err(Failure::Rejected(why)) => Err(Failure::Rejected(format!("cannot rewrite {id}: {why}"))),
            answer => answer.map(drop),
        }
    }

    async fn page(
        &self,
        resource: &Resource,
        namespace: &str,
        token: &str,
        accept: &str,
    ) -> Result<Page, Failure> {
        let address = Address::of_all(resource, namespace);
        let list = |token: &str| {
            let request =
                address.request(Method::GET, &format!("?limit={PAGE_SIZE}&continue={}", escape(token)));
            self.exchange(request.header(ACCEPT, accept), String::new())
        };
        let answer = match list(token).await {
            // For a token that has expired, the server offers one that goes on in the present. A list that
            // starts afresh does for any other.
            Err(Setback::Refused(status)) if matches!(status.code, 400 | 410) => {
                list(&status.metadata.and_then(|metadata| metadata.continue_).unwrap_or_default()).await
            }
            answer => answer,
        };
        let list: Option<Value> = answer.map_err(|setback| setback.into_failure(&address))?.decode()?;
        let list = list.ok_or_else(|| Failure::Transient(format!("{} is not served yet", address.path)))?;
        let next = list["metadata"]["continue"].as_str().unwrap_or_default().into();
        Ok(Page { items: into_items(list), next })
    }
}

fn identity(resource: &Resource, object: &Value) -> ObjectId {
    let [namespace, name] =
        ["namespace", "name"].map(|key| object["metadata"][key].as_str().unwrap_or_default().into());
    Identity::new(&resource.type_, namespace, name)
}
