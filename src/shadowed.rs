//! Finds CRDs that serve our group and version. An APIService takes the whole of both, and would hide them.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, Client, ResourceExt, core::PartialObjectMeta};
use objectset_openapi::VERSION;
use objectset_storage::new_metric;
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use tokio::sync::watch;

use crate::{
    mirror::{Mirror, mirror},
    server::Readiness,
};

const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The names of the CRDs that serve our group and version. `None` until they have been listed.
pub(crate) type Shadowed = watch::Receiver<Option<Vec<String>>>;

/// Starts to watch for CRDs that serve our group and version. Tells `readiness` of a failure from the start
/// until no such CRD is left. One that appears later is only logged and counted: by then the cluster depends
/// on our discovery.
pub(crate) fn check(client: Client, group: &str, registry: &mut Registry, readiness: Readiness) -> Shadowed {
    let gauge: Gauge = new_metric(registry, "shadowed_crds", "CRDs that serve the API group and version");
    readiness.set("crds", Err("the cluster's CRDs have not been listed yet".into()));
    let (group, mut candidates) = (group.to_owned(), candidates(&client, group.to_owned()));
    let (sender, receiver) = watch::channel(None);
    tokio::spawn(async move {
        let (api, mut starting) = (Api::all(client), true);
        while candidates.changed().await.is_ok() {
            let names: Vec<_> = candidates.borrow().iter().flatten().map(|(name, _)| name.clone()).collect();
            let shadowed = match serving_our_version(&api, &names).await {
                Ok(shadowed) => shadowed,
                Err(error) => {
                    tracing::warn!(%error, "cannot read a CRD; retrying");
                    tokio::time::sleep(RETRY_DELAY).await;
                    candidates.mark_changed();
                    continue;
                }
            };
            gauge.set(shadowed.len() as i64);
            let verdict = if shadowed.is_empty() { Ok(()) } else { Err(complaint(&group, &shadowed)) };
            if let Err(complaint) = &verdict {
                tracing::error!("{complaint}");
            }
            if starting {
                starting = verdict.is_err();
                readiness.set("crds", verdict);
            }
            sender.send_replace(Some(shadowed));
        }
    });
    receiver
}

/// Metadata is enough to pick them, since a CRD is named `<plural>.<group>`.
fn candidates(client: &Client, ours: String) -> Mirror<()> {
    mirror(Api::all(client.clone()), move |crd: PartialObjectMeta<CustomResourceDefinition>| {
        crd.name_any().split_once('.').is_some_and(|(_, group)| group == ours).then_some(())
    })
}

async fn serving_our_version(
    api: &Api<CustomResourceDefinition>,
    names: &[String],
) -> kube::Result<Vec<String>> {
    let mut serving = Vec::new();
    for name in names {
        let versions = api.get_opt(name).await?.map(|crd| crd.spec.versions).unwrap_or_default();
        if versions.iter().any(|version| version.served && version.name == VERSION) {
            serving.push(name.clone());
        }
    }
    Ok(serving)
}

/// Says which CRDs are in the way, and what to do.
pub(crate) fn complaint(group: &str, crds: &[String]) -> String {
    format!(
        "{group}/{VERSION} is also served by CRD {}, which the APIService would hide; beside OLM, apply \
         install-beside-olm.yaml, which serves another group with --api-group, or move off the CRD and delete it",
        crds.join(", CRD ")
    )
}
