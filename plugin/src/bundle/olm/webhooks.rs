//! An operator's webhook configurations, conversion settings and the Services behind them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use objectset_openapi::DEFAULT_GROUP;
use serde_json::{Value, json};

use super::{
    certificates,
    csv::{Csv, Deployment, Webhook, WebhookType},
    install::{Install, suffixed},
};
use crate::bundle::{
    CRD, Manifest,
    manifest::{items, mapping_at},
};

const SHARED_FIELDS: [&str; 7] = [
    "admissionReviewVersions",
    "failurePolicy",
    "matchPolicy",
    "objectSelector",
    "rules",
    "sideEffects",
    "timeoutSeconds",
];

/// The name of the Service in front of a Deployment's webhooks.
pub(super) fn service_name(deployment: &str) -> String {
    suffixed(&deployment.replace('.', "-"), "service")
}

/// Refuses, as OLM does, a webhook that could block its own removal once it is down. `api_group` is that of our kinds.
pub(super) fn check_rules(csv: &Csv, api_group: &str) -> Result<()> {
    let admits = |webhook: &&Webhook| webhook.r#type != WebhookType::Conversion;
    for webhook in csv.spec.webhookdefinitions.iter().filter(admits) {
        for rule in webhook.rest.get("rules").into_iter().flat_map(items) {
            let [groups, resources] = ["apiGroups", "resources"]
                .map(|field| Vec::from_iter(items(&rule[field]).iter().filter_map(Value::as_str)));
            let is_configuration = |resource: &&str| {
                let resource = resource.to_lowercase();
                let kinds = ["*", "*/*", "mutatingwebhookconfiguration", "validatingwebhookconfiguration"];
                groups.contains(&"admissionregistration.k8s.io")
                    && kinds.contains(&resource.trim_end_matches('s'))
            };
            let group = groups.iter().find(|group| ["*", DEFAULT_GROUP, api_group].contains(group));
            let forbidden = group.map(|group| format!("the API group {group}"));
            let forbidden = forbidden.or(resources
                .into_iter()
                .find(is_configuration)
                .map(|it| format!("the resource {it} of admission")));
            if let Some(forbidden) = forbidden {
                bail!(
                    "the webhook {} matches {forbidden}, so it could block its own uninstall",
                    webhook.generate_name
                );
            }
        }
    }
    Ok(())
}

/// Builds the webhook configurations, their Services and certificates, and points the `shipped` CRDs at their
/// conversion webhooks.
pub(super) fn render(install: &Install, shipped: &mut [Manifest]) -> Result<Vec<Value>> {
    let deployments = &install.csv.spec.install.spec.deployments;
    let mut objects = Vec::new();
    for webhook in &install.csv.spec.webhookdefinitions {
        let (name, deployment) = (&webhook.generate_name, &webhook.deployment_name);
        let is_served = deployments.iter().any(|each| each.name == *deployment);
        ensure!(is_served, "the webhook {name} names the deployment {deployment}, which the bundle lacks");
        match webhook.r#type {
            WebhookType::Validating | WebhookType::Mutating => objects.push(configuration(install, webhook)),
            WebhookType::Conversion => convert_through(install, webhook, shipped)?,
        }
    }
    for deployment in deployments.iter().filter(|each| install.csv.webhooks_of(&each.name).next().is_some()) {
        let mut service = service(install, deployment);
        objects.extend(certificates::request(install, &mut service, &service_name(&deployment.name)));
        objects.push(service);
    }
    Ok(objects)
}

fn client_config(install: &Install, webhook: &Webhook) -> Value {
    let name = service_name(&webhook.deployment_name);
    let mut service = json!({"namespace": install.namespace, "name": name, "port": webhook.port()});
    if let Some(path) = &webhook.webhook_path {
        service["path"] = path.as_str().into();
    }
    json!({"service": service})
}

fn configuration(install: &Install, webhook: &Webhook) -> Value {
    let name = webhook.generate_name.trim_end_matches('-');
    let mut entry = json!({"name": name, "clientConfig": client_config(install, webhook)});
    let is_mutating = webhook.r#type == WebhookType::Mutating;
    let own_field = is_mutating.then_some("reinvocationPolicy");
    for field in SHARED_FIELDS.into_iter().chain(own_field) {
        if let Some(value) = webhook.rest.get(field) {
            entry[field] = value.clone();
        }
    }
    if let Some(watched) = install.watched {
        let only_watched =
            json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": [watched]});
        entry["namespaceSelector"] = json!({"matchExpressions": [only_watched]});
    }
    let kind = if is_mutating { "MutatingWebhookConfiguration" } else { "ValidatingWebhookConfiguration" };
    let mut configuration = install.object("admissionregistration.k8s.io/v1", kind, name);
    configuration["webhooks"] = json!([entry]);
    certificates::trust(install, &mut configuration, &service_name(&webhook.deployment_name));
    configuration
}

fn convert_through(install: &Install, webhook: &Webhook, shipped: &mut [Manifest]) -> Result<()> {
    for name in &webhook.conversion_crds {
        ensure!(
            install.watched.is_none(),
            "the conversion webhook of {name} needs the AllNamespaces install mode"
        );
        let crd = shipped.iter_mut().find(|object| object.is(CRD) && object.name() == name);
        let crd = crd
            .with_context(|| format!("a conversion webhook names the CRD {name}, which the bundle lacks"))?;
        let settings = json!({
            "clientConfig": client_config(install, webhook),
            "conversionReviewVersions": webhook.rest.get("admissionReviewVersions"),
        });
        let conversion = json!({"strategy": "Webhook", "webhook": settings});
        mapping_at(&mut crd.value, &["spec"])?.insert("conversion".into(), conversion);
        certificates::trust(install, &mut crd.value, &service_name(&webhook.deployment_name));
    }
    Ok(())
}

fn service(install: &Install, deployment: &Deployment) -> Value {
    let port = |webhook: &Webhook| {
        let (port, target) = (webhook.port(), webhook.target_port.clone());
        (port, json!({"name": port.to_string(), "port": port, "targetPort": target.unwrap_or(port.into())}))
    };
    let ports: BTreeMap<_, _> = install.csv.webhooks_of(&deployment.name).map(port).collect();
    let selector = deployment.spec.get("selector").map(|selector| &selector["matchLabels"]);
    let mut service = install.object("v1", "Service", &service_name(&deployment.name));
    service["spec"] = json!({"selector": selector, "ports": Value::from_iter(ports.into_values())});
    service
}
