//! Renders an OLM registry+v1 bundle into plain objects, as OLM v1 does.

mod certificates;
mod config;
mod csv;
mod install;
mod namespace;
mod prune;
mod rbac;
mod webhooks;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
pub(crate) use config::DeploymentConfig;
use csv::{Csv, InstallMode};
use install::Install;
pub(crate) use namespace::Placement;
use objectset_openapi::{keys, limits};
pub(crate) use rbac::bound_role;
use serde_json::{Value, json};

use super::{
    Allowance, BundleFiles, CRD, File, Manifest, Scope, Scopes, Settings, crd, input,
    manifest::{items, mapping_at},
};

const PACKAGE: &str = "operators.operatorframework.io.bundle.package.v1";
const MEDIA_TYPE: &str = "operators.operatorframework.io.bundle.mediatype.v1";
/// The annotation of an operator's pods that names the namespace to watch.
const TARGET_NAMESPACES: &str = "olm.targetNamespaces";

/// What a bundle comes to.
pub(super) struct Operator {
    pub objects: Vec<Manifest>,
    /// For the deployment.
    pub annotations: BTreeMap<String, String>,
    pub placement: Placement,
}

/// Renders a bundle. `earlier` is its namespace as the first `apply` fixed it.
pub(super) fn render(
    files: &BundleFiles,
    settings: &Settings,
    earlier: Option<&Placement>,
    allowance: &mut Allowance,
    warnings: &mut Vec<String>,
) -> Result<Operator> {
    let package = package_name(&files.annotations, warnings)?;
    let mut objects = input::manifests(&files.manifests, allowance, warnings)?;
    let csv = Csv::take_from(&mut objects, warnings).with_context(|| files.folder.clone())?;
    let mut generate = || {
        check_renderable(&csv, &objects)?;
        webhooks::check_rules(&csv, &settings.api_group)?;
        let (placement, managed) =
            namespace::place(&csv, &package, settings.namespace.as_deref(), earlier, warnings)?;
        let watched = watched_namespace(&csv, placement.name(), settings.watch_namespace.as_deref())?;
        let install = Install {
            csv: &csv,
            namespace: placement.name(),
            watched,
            certificates: settings.certificates,
            config: settings.deployment_config.as_ref(),
        };
        install.add_objects(&mut objects, allowance)?;
        objects.extend(managed);
        anyhow::Ok(placement)
    };
    let placement = generate().with_context(|| csv.origin.clone())?;
    if !csv.spec.customresourcedefinitions.required.is_empty()
        || !list(files.dependencies.as_ref(), "dependencies", warnings)?.is_empty()
    {
        warnings.push(format!("{package} declares dependencies, which are not installed with it"));
    }
    let annotations = annotations(&csv, package, list(files.properties.as_ref(), "properties", warnings)?)?;
    Ok(Operator { objects, annotations, placement })
}

fn metadata(file: &File, field: &str, warnings: &mut Vec<String>) -> Result<Value> {
    Ok(file.documents(warnings)?.first().map(|(_, document)| document[field].clone()).unwrap_or_default())
}

fn list(file: Option<&File>, field: &str, warnings: &mut Vec<String>) -> Result<Vec<Value>> {
    file.map_or(Ok(Vec::new()), |file| Ok(items(&metadata(file, field, warnings)?).to_vec()))
}

fn package_name(file: &File, warnings: &mut Vec<String>) -> Result<String> {
    let annotations = metadata(file, "annotations", warnings)?;
    let format = annotations[MEDIA_TYPE].as_str().unwrap_or("registry+v1");
    let name = &file.name;
    ensure!(format == "registry+v1", "{name}: the bundle is {format}, and only registry+v1 is supported");
    let package = annotations[PACKAGE].as_str().filter(|name| !name.is_empty());
    Ok(package.with_context(|| format!("{name}: the annotation {PACKAGE} is missing"))?.into())
}

fn annotations(csv: &Csv, package: String, mut properties: Vec<Value>) -> Result<BTreeMap<String, String>> {
    if let Some(declared) = csv.annotations.get(keys::PROPERTIES) {
        ensure!(
            declared.len() <= limits::ANNOTATION_BYTES,
            "{}: the annotation {} is too long",
            csv.origin,
            keys::PROPERTIES
        );
        let declared: Vec<Value> = serde_json::from_str(declared).with_context(|| {
            format!("{}: the annotation {} is not a JSON list", csv.origin, keys::PROPERTIES)
        })?;
        properties.retain(|property| !declared.contains(property));
        properties.splice(..0, declared);
    }
    let annotations = [
        (keys::PACKAGE_NAME, Some(package)),
        (keys::BUNDLE_NAME, Some(csv.name.clone())),
        (keys::BUNDLE_VERSION, csv.spec.version.clone()),
        (keys::BUNDLE_RELEASE, csv.spec.release.clone()),
        (keys::PROPERTIES, (!properties.is_empty()).then(|| Value::from(properties).to_string())),
    ];
    Ok(annotations.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect())
}

fn check_renderable(csv: &Csv, shipped: &[Manifest]) -> Result<()> {
    let services =
        csv.spec.apiservicedefinitions.owned.iter().map(|api| format!("{}.{}", api.version, api.group));
    let services: Vec<_> = services.collect();
    ensure!(services.is_empty(), "owned API services cannot be rendered: {}", services.join(", "));
    let strategy = csv.spec.install.strategy.as_str();
    ensure!(matches!(strategy, "deployment" | ""), "the install strategy {strategy} cannot be rendered");
    for owned in &csv.spec.customresourcedefinitions.owned {
        let is_shipped = shipped.iter().any(|object| object.is(CRD) && object.name() == owned.name);
        ensure!(is_shipped, "the owned CRD {} is not in the bundle", owned.name);
    }
    Ok(())
}

/// The one namespace that an installed operator watches, unless that is all.
pub(crate) fn watched_by(objects: &[Manifest]) -> Option<&str> {
    let pods = objects.iter().map(|object| &object.value["spec"]["template"]["metadata"]);
    pods.filter_map(|pod| pod["annotations"][TARGET_NAMESPACES].as_str()).find(|name| !name.is_empty())
}

fn watched_namespace<'a>(csv: &Csv, own: &'a str, asked: Option<&'a str>) -> Result<Option<&'a str>> {
    let supported = csv.supported_modes();
    let (mode, watched) = match asked {
        Some(asked) if asked == own => (InstallMode::OwnNamespace, Some(own)),
        Some(asked) => (InstallMode::SingleNamespace, Some(asked)),
        None if supported.contains(&InstallMode::AllNamespaces) => (InstallMode::AllNamespaces, None),
        None => (InstallMode::OwnNamespace, Some(own)),
    };
    if !supported.contains(&mode) {
        bail!(
            "the bundle supports the install modes {supported:?}, and not {mode:?}; choose with --watch-namespace"
        );
    }
    Ok(watched)
}

impl Install<'_> {
    /// Moves the shipped objects into the namespace, and adds those that the ClusterServiceVersion describes.
    fn add_objects(&self, objects: &mut Vec<Manifest>, allowance: &mut Allowance) -> Result<()> {
        let defined: Scopes = objects.iter().filter_map(crd::defined_kind).collect();
        for object in objects.iter_mut() {
            if object.namespace().is_some() && object.known_scope(&defined) != Some(Scope::Cluster) {
                object.set_namespace(self.namespace);
            }
        }
        let shipped =
            |kind, name: &str| objects.iter().any(|object| object.is(("", kind)) && object.name() == name);
        let mut generated = rbac::service_accounts(self, |name| !shipped("ServiceAccount", name));
        generated.extend(rbac::roles(self)?);
        for deployment in &self.csv.spec.install.spec.deployments {
            let context = || format!("deployment {}", deployment.name);
            // Each gets a copy of the annotations and of the user's settings.
            let made = self.deployment(deployment).with_context(context)?;
            allowance.take_values(&made.to_string()).with_context(context)?;
            generated.push(made);
        }
        generated.extend(webhooks::render(self, objects)?);

        // A webhook needs the generated Service, whatever the bundle ships under its name.
        let services = generated.iter().filter(|object| object["kind"] == "Service");
        let services: BTreeSet<_> =
            services.filter_map(|service| service["metadata"]["name"].as_str()).collect();
        objects.retain(|object| !(object.is(("", "Service")) && services.contains(object.name())));
        for object in generated {
            objects.push(Manifest::new(object, self.csv.origin.clone())?);
        }
        Ok(())
    }

    fn deployment(&self, described: &csv::Deployment) -> Result<Value> {
        let mut deployment = self.object("apps/v1", "Deployment", &described.name);
        deployment["metadata"]["labels"] = json!(described.label);
        deployment["spec"] = described.spec.clone().into();
        deployment["spec"]["revisionHistoryLimit"] = 1.into();
        // Operators read these through the downward API.
        let annotations = mapping_at(&mut deployment, &["spec", "template", "metadata", "annotations"])?;
        for (key, value) in &self.csv.annotations {
            annotations.entry(key).or_insert(value.as_str().into());
        }
        annotations.insert("olm.operatorNamespace".into(), self.namespace.into());
        annotations.insert(TARGET_NAMESPACES.into(), self.watched.unwrap_or_default().into());
        if self.csv.webhooks_of(&described.name).next().is_some() {
            certificates::mount(self, &mut deployment, &webhooks::service_name(&described.name))?;
        }
        self.config.iter().try_for_each(|config| config.apply(&mut deployment))?;
        Ok(deployment)
    }
}
