//! The objects that put the server behind kube-apiserver.

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::{
    api::{core::v1::Service, rbac::v1::ClusterRoleBinding},
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, Patch, PatchParams},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::access::get;

/// The user name under which the server calls kube-apiserver.
pub(super) const USER: &str = "objectset-apiserver";
const NAMESPACE: &str = "kube-system";
const NAME: &str = "objectset-sandbox";

/// The name that kube-apiserver expects in the server's certificate.
pub(super) fn host() -> String {
    format!("{NAME}.{NAMESPACE}.svc")
}

/// Creates the ClusterRoleBinding and the Service that the server needs, and deletes any old APIService.
pub(super) async fn prepare(client: &Client, group: &str) -> Result<()> {
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "User", "name": USER}],
    });
    apply(Api::<ClusterRoleBinding>::all(client.clone()), NAME, binding).await?;
    let service = json!({"spec": {"type": "ExternalName", "externalName": "localhost"}});
    apply(Api::<Service>::namespaced(client.clone(), NAMESPACE), NAME, service).await?;
    // The last run's APIService names a dead port, and a failed OpenAPI download is retried only after a minute.
    let api_services = Api::<APIService>::all(client.clone());
    match api_services.delete(&format!("v1.{group}"), &DeleteParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        deleted => Ok(deleted.map(drop)?),
    }
}

/// Points the APIService at `port`, and tries a request through it.
pub(super) async fn register(client: &Client, group: &str, port: u16, ca: &str) -> Result<()> {
    let service = json!({
        // Any change makes kube-apiserver check availability again, without its backoff.
        "metadata": {"annotations": {"sandbox.olm.operatorframework.io/checked": jiff::Timestamp::now().as_second().to_string()}},
        "spec": {
            "group": group,
            "version": "v1",
            "groupPriorityMinimum": 1000,
            "versionPriority": 15,
            "service": {"namespace": NAMESPACE, "name": NAME, "port": port},
            "caBundle": BASE64_STANDARD.encode(ca),
        },
    });
    apply(Api::<APIService>::all(client.clone()), &format!("v1.{group}"), service).await?;
    get(client, &format!("/apis/{group}/v1/clusterobjectsets?limit=1")).await.map(drop)
}

/// Fails unless discovery and OpenAPI list the group, as kubectl and the garbage collector need.
pub(super) async fn check_published(client: &Client, group: &str) -> Result<()> {
    let discovery = client.list_api_groups_aggregated().await?;
    let groups = discovery.items.iter();
    let ours =
        groups.filter(|each| each.metadata.as_ref().and_then(|meta| meta.name.as_deref()) == Some(group));
    let versions = ours.flat_map(|each| &each.versions);
    let mut verbs = versions.flat_map(|version| &version.resources).flat_map(|resource| &resource.verbs);
    ensure!(verbs.any(|verb| verb == "list"), "discovery offers no list in {group}");
    let index = get(client, "/openapi/v3").await?;
    ensure!(index.contains(&format!("apis/{group}/v1")), "/openapi/v3 lacks {group}");
    Ok(())
}

async fn apply<K>(api: Api<K>, name: &str, mut object: Value) -> Result<()>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug,
{
    object["apiVersion"] = K::api_version(&()).into();
    object["kind"] = K::kind(&()).into();
    object["metadata"]["name"] = name.into();
    api.patch(name, &PatchParams::apply(NAME).force(), &Patch::Apply(object)).await?;
    Ok(())
}
