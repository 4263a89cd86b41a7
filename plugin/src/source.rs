//! Turns `-f` or `--chart` into a deployment.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use objectset_openapi::{
    keys,
    v1::{Chart, ClusterObjectDeployment, CollisionProtection, FailurePolicy, ReplacePolicy},
};

use crate::{
    args::{Consent, Risk, Source, Target, TemplateOptions},
    bundle::{Content, Input, KindName, Manifest, Placement, Rendered, Scope, Scopes, Settings},
    chart::{self, Installed, Renderer},
    checks,
    choices::{ChangedSetting, Choices},
    cluster::{self, Cluster},
    connection, declared, files, home, output, unknown_fields,
};

/// A deployment that is rendered for a cluster, beside the deployment that is there now.
pub(super) struct Proposal {
    pub cluster: Cluster,
    pub current: Option<ClusterObjectDeployment>,
    pub rendered: Rendered,
    /// The namespace that `--create-namespace` has to make.
    pub new_namespace: Option<String>,
    pub changed_settings: Vec<ChangedSetting>,
    /// The chart that it was rendered from, and its notes.
    pub chart: Option<Renderer>,
    pub notes: String,
}

impl Proposal {
    /// For content that comes from the cluster.
    pub(super) fn of(
        cluster: &Cluster,
        current: Option<ClusterObjectDeployment>,
        rendered: Rendered,
    ) -> Self {
        let (new_namespace, changed_settings, chart, notes) = Default::default();
        Self { cluster: cluster.clone(), current, rendered, new_namespace, changed_settings, chart, notes }
    }

    /// Reads the files, fetches the current deployment and renders the new one. It writes nothing.
    pub(super) async fn new(source: &Source, target: &Target, consent: &Consent) -> Result<Self> {
        let mut input =
            if source.chart.reference.is_some() { Input::default() } else { files::read(source).await? };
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
        let namespace = settings.namespace.clone().unwrap_or(settings.default_namespace.clone());
        let mut chart = None;
        if let Some(reference) = &source.chart.reference {
            let installed = Installed::of(&cluster, current.as_ref()).await?;
            let renderer =
                Renderer::new(reference, source, &namespace, Some(cluster.client.clone()), installed);
            input = chart.insert(renderer.await?).render().await?;
        } else if let Some(current) = &current {
            input.is_upgrade = cluster.has_completed(current).await?;
        }
        let mut content = Content::read(&input, &settings, earlier.as_ref())?;
        if current.as_ref().is_some_and(|current| !Choices::are_noted(current)) {
            // What the manifests themselves ignore came from no flag.
            remembered.ignore.retain(|rule| !source.options.ignore.is_empty() || content.lacks(rule));
        }
        let choices = remembered.clone().with_source(source, target);
        content.skip_waiting_for(&choices.no_wait_for);
        content.ignore(if source.options.ignore.is_empty() { &choices.ignore } else { &[] });
        let home = home.filter(|_| !consent.allows(Risk::Move)).unwrap_or(content.namespace.clone());
        content.annotate_deployment(keys::NAMESPACE, home);
        content.annotate_deployment(keys::FLAGS, choices.note());
        let changed_settings = current.as_ref().map_or(Vec::new(), |_| choices.changes_from(&remembered));
        settle(&mut content, cluster::discover(&cluster.client)).await?;
        fit_to_cluster(&mut content, &cluster, current.as_ref(), &settings).await?;
        let mut rendered = content.render(&settings)?;
        let (earlier, next) =
            (chart.as_ref().and_then(|it| it.current.as_ref()), input.chart.map(|it| it.stored));
        let mut notes = next.as_ref().map(|stored| stored.notes.clone()).unwrap_or_default();
        if let (Some(current), Some(earlier), Some(next)) = (&current, earlier, &next)
            && current.status.failed_template.is_none()
            && next.has_same_input(earlier)
            && keep_stored_values(&mut rendered, current)
        {
            notes.clone_from(&earlier.notes);
        }
        let is_wanted = source.create_namespace && !rendered.brings_namespace(&namespace);
        let new_namespace = (is_wanted && !cluster.has_namespace(&namespace).await?).then_some(namespace);
        Ok(Self { cluster, current, rendered, new_namespace, changed_settings, chart, notes })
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

/// Takes out what Helm would not have sent, or the cluster would not have kept.
async fn fit_to_cluster(
    content: &mut Content,
    cluster: &Cluster,
    current: Option<&ClusterObjectDeployment>,
    settings: &Settings,
) -> Result<()> {
    let (is_adopted, mut installed) = (settings.helm_release.is_some(), BTreeMap::new());
    if let Some(current) = current.filter(|_| is_adopted || !content.definitions.is_empty()) {
        let objects = cluster.readable_objects(current.phases()).await;
        installed.extend(objects.into_iter().map(|object| (object.identity(), object.value)));
    }
    chart::leave_foreign_definitions_out(cluster, content, settings, |id| installed.contains_key(id)).await?;
    let is_changed =
        |object: &&mut Manifest| is_adopted && installed.get(&object.identity()) != Some(&object.value);
    unknown_fields::drop_from(cluster, content.objects.iter_mut().filter(is_changed)).await;
    Ok(())
}

/// Refers to the values that are stored, if the template is then the current one. Notes that depend on the time, or on
/// whether it is an upgrade, must not make a revision. Returns whether it does.
fn keep_stored_values(rendered: &mut Rendered, current: &ClusterObjectDeployment) -> bool {
    let (template, current) = (&mut rendered.deployment.spec.template, &current.spec.template);
    let Some((fresh, stored)) = template.spec.chart.clone().zip(current.spec.chart.as_ref()) else {
        return false;
    };
    template.spec.chart = Some(Chart { values_ref: stored.values_ref.clone(), ..fresh.clone() });
    let is_unchanged = template == current && fresh.values_ref.namespace == stored.values_ref.namespace;
    match is_unchanged {
        true => {
            rendered.secrets.retain(|secret| secret.metadata.name.as_ref() != Some(&fresh.values_ref.name))
        }
        false => template.spec.chart = Some(fresh),
    }
    is_unchanged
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

/// The settings of a command that has an input.
pub(super) fn settings_of(source: &Source, choices: &Choices, target: &Target, api_group: &str) -> Settings {
    let with = |kinds: &[KindName], scope| Vec::from_iter(kinds.iter().map(|kind| (kind.clone(), scope)));
    Settings {
        cause: source.why.cause.clone(),
        scopes: [with(&source.cluster_scoped, Scope::Cluster), with(&source.namespaced, Scope::Namespaced)]
            .concat(),
        collision_protection: source.collision_protection,
        ..settings(&source.name, &source.options, choices, target, api_group)
    }
}

/// The settings that need no files. Only the objects that `options` name must be found in the input.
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
        deployment_config: choices.deployment_config.clone(),
        pack: choices.pack.unwrap_or_default(),
        secret_namespace: choices.packs_into().into(),
        service_account: choices.service_account.clone(),
        collision_protection: CollisionProtection::Prevent,
        progress_deadline_minutes: choices.deadline_minutes(),
        min_ready_seconds: choices.min_ready,
        on_failure: choices.on_failure.unwrap_or(FailurePolicy::Wait),
        approval: choices.approval.unwrap_or_default(),
        drift: choices.drift.unwrap_or_default(),
        cause: None,
        scopes: Vec::new(),
        depends_on: choices.depends_on.iter().cloned().collect(),
        history_limit: choices.history_limit,
        replace: choices.replace.unwrap_or(ReplacePolicy::Safe),
        ignore: options.ignore.iter().filter_map(|rule| rule.0.clone()).collect(),
        no_wait_for: options.no_wait_for.iter().filter_map(|selector| selector.0.clone()).collect(),
        health_checks: choices.health_checks.unwrap_or_default(),
        helm_release: None,
    }
}

/// [Settles](Content::settle) the content, and prints its warnings. `discovery` runs only if it is needed.
pub(super) async fn settle(
    content: &mut Content,
    discovery: impl Future<Output = Result<Scopes>>,
) -> Result<()> {
    let discovered = if content.needs_discovery() { discovery.await? } else { Scopes::new() };
    let settled = content.settle(&discovered);
    content.warnings.iter().for_each(|warning| output::warn(warning));
    settled
}
