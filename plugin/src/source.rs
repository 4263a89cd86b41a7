//! Turns `-f` into a deployment, and runs the commands that only show manifests: `render`, `diff` and `manifests`.

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use objectset_openapi::{
    DEFAULT_GROUP, keys,
    v1::{ClusterObjectDeployment, CollisionProtection, FailurePolicy, ReplacePolicy},
    yaml,
};
use serde_json::{
    json,
    value::{RawValue, to_raw_value},
};

use super::{
    args::{Consent, Format, Risk, Source, Target, TemplateOptions},
    checks,
    choices::{ChangedSetting, Choices},
    cluster::{self, Cluster},
    connection, declared, files, home, output,
};
use crate::bundle::{self, Content, Manifest, Placement, Rendered, Scopes, Settings};

/// A deployment that is rendered for a cluster, beside the deployment that is there now.
pub(super) struct Proposal {
    pub cluster: Cluster,
    pub current: Option<ClusterObjectDeployment>,
    pub rendered: Rendered,
    /// The namespace that `--create-namespace` has to make.
    pub new_namespace: Option<String>,
    pub changed_settings: Vec<ChangedSetting>,
}

impl Proposal {
    /// Reads the files, fetches the current deployment and renders the new one. It writes nothing.
    pub(super) async fn new(source: &Source, target: &Target, consent: &Consent) -> Result<Self> {
        let input = files::read(source).await?;
        let cluster = Cluster::connect(target).await?;
        let current = cluster.find_deployment(&source.name).await?;
        let (mut remembered, mut home) = (Choices::default(), None);
        if let Some(current) = &current {
            (remembered, home) = recall(&cluster, current, &source.options, consent).await?;
        }
        let earlier = current.as_ref().and_then(|current| Placement::of(&current.spec.template));
        let mut settings =
            settings_of(source, &remembered.clone().with_source(source, target), target, &cluster.api_group);
        settings.helm_release = current.as_ref().and_then(helm_release).cloned();
        // A bundle that is given no namespace would get a managed one.
        if !matches!(earlier, Some(Placement::Managed(_))) && (earlier.is_some() || input.bundle.is_none()) {
            settings.namespace = settings.namespace.or(home.clone());
        }
        let mut content = Content::read(&input, &settings, earlier.as_ref())?;
        if current.as_ref().is_some_and(|current| !Choices::are_noted(current)) {
            // What the manifests themselves ignore came from no flag.
            remembered.ignore.retain(|rule| !source.options.ignore.is_empty() || content.lacks(rule));
        }
        let choices = remembered.clone().with_source(source, target);
        content.ignore(if source.options.ignore.is_empty() { &choices.ignore } else { &[] });
        let home = home.filter(|_| !consent.allows(Risk::Move)).unwrap_or(content.namespace.clone());
        content.annotate_deployment(keys::NAMESPACE, home);
        content.annotate_deployment(keys::FLAGS, choices.note());
        let changed_settings = current.as_ref().map_or(Vec::new(), |_| choices.changes_from(&remembered));
        let rendered = build(content, &settings, cluster::discover(&cluster.client)).await?;
        let namespace = settings.namespace.unwrap_or(settings.default_namespace);
        let is_declared = |object: &Manifest| object.identity().is_namespace() && object.name() == namespace;
        let is_managed =
            matches!(Placement::of(&rendered.deployment.spec.template), Some(Placement::Managed(_)));
        let is_wanted = source.create_namespace && !is_managed && !rendered.objects.iter().any(is_declared);
        let new_namespace = (is_wanted && !cluster.has_namespace(&namespace).await?).then_some(namespace);
        Ok(Self { cluster, current, rendered, new_namespace, changed_settings })
    }

    /// Refuses a bundle whose namespace is missing, and warns of one that is older than the installed one.
    pub(super) async fn check_bundle(&self) -> Result<()> {
        let deployment = &self.rendered.deployment;
        if let Some(Placement::Given(name)) = Placement::of(&deployment.spec.template) {
            ensure!(
                self.new_namespace.is_some() || self.cluster.has_namespace(&name).await?,
                "the namespace {name} does not exist; add --create-namespace, or leave out -n to have one managed"
            );
        }
        let downgrade = self.current.as_ref().and_then(|current| checks::downgrade(current, deployment));
        downgrade.inspect(|warning| output::warn(warning));
        Ok(())
    }
}

/// The Helm release that a deployment has adopted.
pub(super) fn helm_release(deployment: &ClusterObjectDeployment) -> Option<&String> {
    deployment.spec.template.metadata.annotations.get(keys::HELM_RELEASE)
}

/// The settings and the namespace of a deployment. Fails if `-n` does not fit it.
async fn recall(
    cluster: &Cluster,
    current: &ClusterObjectDeployment,
    options: &TemplateOptions,
    consent: &Consent,
) -> Result<(Choices, Option<String>)> {
    if !consent.allows(Risk::Move) {
        let checked = home::check_deployment(cluster, current).await;
        checked.map_err(|error| anyhow!("{error:#}. To move it, add --allow=move"))?;
    }
    let mut objects = Vec::new();
    if !Choices::are_noted(current) {
        objects = cluster.readable_objects(current.phases()).await;
    }
    let home = match home::recorded(current) {
        None => home::of(current, declared::by_deployment(cluster, current).await.unwrap_or_default().keys()),
        recorded => recorded,
    };
    match Choices::of(current, &objects) {
        Err(_) if options.reset_settings => Ok((Choices::default(), home)),
        choices => Ok((choices?, home)),
    }
}

fn settings_of(source: &Source, choices: &Choices, target: &Target, api_group: &str) -> Settings {
    Settings {
        collision_protection: source.collision_protection,
        ..settings(&source.name, &source.options, choices, target, api_group)
    }
}

/// The settings that need no files. Only the ignored fields in `options` must be found in the input.
pub(super) fn settings(
    name: &str,
    options: &TemplateOptions,
    choices: &Choices,
    target: &Target,
    api_group: &str,
) -> Settings {
    Settings {
        name: name.into(),
        api_group: api_group.into(),
        namespace: target.namespace.clone(),
        default_namespace: connection::default_namespace(target),
        watch_namespace: choices.watch_namespace.clone(),
        certificates: choices.certificates.unwrap_or_default(),
        pack: choices.pack.unwrap_or_default(),
        secret_namespace: choices.packs_into().into(),
        service_account: choices.service_account.clone(),
        collision_protection: CollisionProtection::Prevent,
        progress_deadline_minutes: choices.deadline_minutes(),
        min_ready_seconds: choices.min_ready,
        on_failure: choices.on_failure.unwrap_or(FailurePolicy::Wait),
        depends_on: choices.depends_on.iter().cloned().collect(),
        history_limit: choices.history_limit,
        replace: choices.replace.unwrap_or(ReplacePolicy::Safe),
        ignore: options.ignore.iter().filter_map(|rule| rule.0.clone()).collect(),
        helm_release: None,
    }
}

/// Prints the content's warnings, and renders it. `discovery` runs only if it is needed.
pub(super) async fn build(
    content: Content,
    settings: &Settings,
    discovery: impl Future<Output = Result<Scopes>>,
) -> Result<Rendered> {
    content.warnings.iter().for_each(|warning| output::warn(warning));
    let discovered = if content.needs_discovery() { discovery.await? } else { Scopes::new() };
    content.render(settings, &discovered)
}

/// Runs `kubectl cod render`: prints the Secrets and the deployment that `apply` would send.
pub(super) async fn render(source: &Source, target: &Target, format: Format) -> Result<()> {
    let choices = Choices::default().with_source(source, target);
    let settings =
        settings_of(source, &choices, target, target.api_group.as_deref().unwrap_or(DEFAULT_GROUP));
    // With no cluster to ask, the error names the kind whose scope is unknown.
    let discovery = async { cluster::discover(&connection::client(target)?).await };
    let discovery = async { Ok(discovery.await.unwrap_or_default()) };
    let mut content = Content::read(&files::read(source).await?, &settings, None)?;
    target.namespace.iter().for_each(|name| content.annotate_deployment(keys::NAMESPACE, name.clone()));
    content.annotate_deployment(keys::FLAGS, choices.note());
    let rendered = build(content, &settings, discovery).await?;
    let secrets = rendered.secrets.iter().map(to_raw_value);
    let items = secrets.chain([to_raw_value(&rendered.deployment)]).collect::<Result<Vec<_>, _>>()?;
    print_objects(&items, format)
}

/// Prints objects as a YAML stream, or as a JSON list.
pub(super) fn print_objects(items: &[Box<RawValue>], format: Format) -> Result<()> {
    match format {
        Format::Yaml => print_documents(items.iter().map(|item| item.get())),
        Format::Json => Ok(output::json(&json!({"apiVersion": "v1", "kind": "List", "items": items}))?),
    }
}

/// Prints JSON objects as a YAML stream.
fn print_documents(objects: impl Iterator<Item = impl AsRef<str>>) -> Result<()> {
    let documents = objects.map(|object| yaml::from_json(object.as_ref())).collect::<Result<Vec<_>, _>>()?;
    Ok(output::print(documents.join("---\n").trim_end_matches('\n'))?)
}

/// Runs `kubectl cod manifests`: prints the objects of a revision.
pub(super) async fn manifests(cluster: &Cluster, name: &str, revision: Option<i64>) -> Result<()> {
    let set = match revision {
        Some(number) => cluster.revision(name, number).await?,
        None => {
            let latest = cluster.revisions(name, true).await?.pop();
            latest.with_context(|| format!("there is no active revision of {name}"))?
        }
    };
    print_documents(cluster.objects(&set.spec.phases).await?.iter().map(|object| object.value.to_string()))
}

/// Runs `kubectl cod diff`: prints the objects that `apply` would change, and exits 1 if there are any.
pub(super) async fn diff(source: &Source, target: &Target, consent: &Consent) -> Result<ExitCode> {
    let Proposal { cluster, current, rendered, .. } = Proposal::new(source, target, consent).await?;
    let current = cluster.objects(current.as_ref().map_or(&[], ClusterObjectDeployment::phases)).await?;
    let diffs = bundle::diff(&current, &rendered.objects)?;
    output::print_all(diffs.iter().flat_map(|diff| diff.lines()).map(output::diff_line))?;
    Ok(ExitCode::from(u8::from(!diffs.is_empty())))
}
