//! Serving certificates for an operator's webhooks.

use anyhow::Result;
use serde_json::{Value, json};

use super::install::{Install, suffixed};
use crate::bundle::Certificates;
use crate::bundle::manifest::{Manifest, items, list_in, mapping_at};

/// The annotations that have a certificate's authority injected.
const INJECT_BY_OPENSHIFT: &str = "service.beta.openshift.io/inject-cabundle";
const INJECT_BY_CERT_MANAGER: &str = "cert-manager.io/inject-ca-from";

impl Certificates {
    /// Who provides the certificates of an installed operator.
    pub(crate) fn of(objects: &[Manifest]) -> Self {
        let calls_operator = |object: &&Manifest| {
            object.value["webhooks"].is_array() || object.value["spec"]["conversion"]["strategy"] == "Webhook"
        };
        let callers = Vec::from_iter(objects.iter().filter(calls_operator));
        let has = |key| callers.iter().any(|caller| caller.annotation(key).is_some());
        if callers.is_empty() || has(INJECT_BY_CERT_MANAGER) {
            return Self::CertManager;
        }
        if has(INJECT_BY_OPENSHIFT) { Self::Openshift } else { Self::None }
    }
}

/// Where operators look for their certificate: the volume, its path, and the stem of the file names.
const MOUNTS: [(&str, &str, &str); 2] = [
    ("webhook-cert", "/tmp/k8s-webhook-server/serving-certs", "tls"),
    ("apiservice-cert", "/apiserver.local.config/certificates", "apiserver"),
];

/// The name of a Service's certificate, and of the Secret that holds it.
fn certificate_name(service: &str) -> String {
    suffixed(service, "cert")
}

/// Requests a certificate for the Service: annotates it for OpenShift, or returns cert-manager's objects.
pub(super) fn request(install: &Install, service: &mut Value, service_name: &str) -> Vec<Value> {
    let name = certificate_name(service_name);
    match install.certificates {
        Certificates::None => Vec::new(),
        Certificates::Openshift => {
            service["metadata"]["annotations"]["service.beta.openshift.io/serving-cert-secret-name"] =
                name.into();
            Vec::new()
        }
        Certificates::CertManager => {
            let issuer_name = suffixed(&name, "selfsigned-issuer");
            let mut issuer = install.object("cert-manager.io/v1", "Issuer", &issuer_name);
            issuer["spec"] = json!({"selfSigned": {}});
            let host = format!("{service_name}.{}", install.namespace);
            let mut certificate = install.object("cert-manager.io/v1", "Certificate", &name);
            certificate["spec"] = json!({
                "secretName": name,
                "issuerRef": {"name": issuer_name},
                "commonName": service_name,
                "dnsNames": [host, format!("{host}.svc"), format!("{host}.svc.cluster.local")],
                "usages": ["server auth"],
            });
            vec![issuer, certificate]
        }
    }
}

/// Annotates a webhook configuration or a CRD, so that the CA of the Service's certificate is injected.
pub(super) fn trust(install: &Install, object: &mut Value, service: &str) {
    let (key, value) = match install.certificates {
        Certificates::None => return,
        Certificates::Openshift => (INJECT_BY_OPENSHIFT, "true".into()),
        Certificates::CertManager => {
            (INJECT_BY_CERT_MANAGER, format!("{}/{}", install.namespace, certificate_name(service)))
        }
    };
    object["metadata"]["annotations"][key] = value.into();
}

/// Mounts the certificate into every container, in place of whatever the bundle mounts at those paths.
pub(super) fn mount(install: &Install, deployment: &mut Value, service: &str) -> Result<()> {
    if install.certificates == Certificates::None {
        return Ok(());
    }
    let is_ours = |each: &Value| {
        let path = each["mountPath"].as_str().map(|path| path.trim_end_matches('/'));
        MOUNTS.iter().any(|&(name, ours, _)| each["name"] == name || path == Some(ours))
    };
    let pod = mapping_at(deployment, &["spec", "template", "spec"])?;
    let mut unmounted = Vec::new();
    for container in list_in(pod, "containers")? {
        let mounts = list_in(mapping_at(container, &[])?, "volumeMounts")?;
        unmounted.extend(mounts.extract_if(.., |each| is_ours(each)).map(|each| each["name"].clone()));
        mounts
            .extend(MOUNTS.map(|(name, path, _)| json!({"name": name, "mountPath": path, "readOnly": true})));
    }
    let containers = ["containers", "initContainers"].iter().filter_map(|key| pod.get(*key)).flat_map(items);
    for still_mounted in containers.flat_map(|container| items(&container["volumeMounts"])) {
        unmounted.retain(|name| *name != still_mounted["name"]);
    }
    let volumes = list_in(pod, "volumes")?;
    volumes.retain(|volume| !is_ours(volume) && !unmounted.contains(&volume["name"]));
    volumes.extend(MOUNTS.map(|(name, _, stem)| {
        let files = ["crt", "key"]
            .map(|part| json!({"key": format!("tls.{part}"), "path": format!("{stem}.{part}")}));
        json!({"name": name, "secret": {"secretName": certificate_name(service), "items": files}})
    }));
    Ok(())
}
