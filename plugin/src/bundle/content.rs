//! From the objects of the input to the deployment that declares them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use objectset_openapi::{
    VERSION, keys,
    v1::{
        ClusterObjectDeployment, DeploymentSpec, FailurePolicy, HealthChecks, ReplacePolicy, TemplateMetadata,
    },
};
use objectset_rollout::{ObjectId, default_probes};

use super::{
    Allowance, CRD, ChartSource, IgnoreRule, Input, KindName, Manifest, Placement, Scope, Scopes, Selector,
    Settings, crd, hooks, input, kinds, olm, pack, phases,
};

/// The objects of the input. Some may still lack a namespace.
pub(crate) struct Content {
    pub objects: Vec<Manifest>,
    /// The CRDs among them that are from a chart's `crds/`.
    pub definitions: BTreeSet<ObjectId>,
    chart: Option<ChartSource>,
    is_upgrade: bool,
    /// The scopes that the user has given.
    scopes: Scopes,
    annotations: BTreeMap<String, String>,
    /// Where those go.
    pub namespace: String,
    /// How an OLM bundle got its namespace.
    pub placement: Option<Placement>,
    pub warnings: Vec<String>,
}

/// What `apply` sends: the ClusterObjectDeployment, and the Secrets that hold its packed objects.
pub(crate) struct Rendered {
    pub deployment: ClusterObjectDeployment,
    pub secrets: Vec<Secret>,
    /// Every object, packed or not.
    pub objects: Vec<Manifest>,
}

impl Rendered {
    /// Whether the deployment makes this Namespace itself, or a managed one in its place.
    pub(crate) fn brings_namespace(&self, name: &str) -> bool {
        matches!(Placement::of(&self.deployment.spec.template), Some(Placement::Managed(_)))
            || self.objects.iter().any(|object| object.identity().is_namespace() && object.name() == name)
    }
}

impl Content {
    /// Parses the input, and renders its OLM bundle if it has one.
    /// `earlier` is the bundle's namespace as the first `apply` fixed it.
    pub(crate) fn read(input: &Input, settings: &Settings, earlier: Option<&Placement>) -> Result<Self> {
        let mut content = Self {
            objects: Vec::new(),
            definitions: BTreeSet::new(),
            chart: input.chart.clone(),
            is_upgrade: input.is_upgrade,
            scopes: Scopes::new(),
            annotations: BTreeMap::new(),
            namespace: settings.namespace.as_ref().unwrap_or(&settings.default_namespace).clone(),
            placement: None,
            warnings: Vec::new(),
        };
        let allowance = &mut Allowance::new(settings.pack);
        ensure!(
            settings.deployment_config.is_none() || input.bundle.is_some(),
            "--deployment-config is for an OLM bundle, and the input has none; --deployment-config= clears it"
        );
        if let Some(files) = &input.bundle {
            let operator = olm::render(files, settings, earlier, allowance, &mut content.warnings)?;
            content.objects = operator.objects;
            content.annotations = operator.annotations;
            content.namespace = operator.placement.name().into();
            content.placement = Some(operator.placement);
        }
        if !input.images.is_empty() {
            content.annotations.insert(keys::BUNDLE_REFERENCE.into(), input.images.join(","));
        }
        content.objects.extend(input::manifests(&input.files, allowance, &mut content.warnings)?);
        content.add_definitions(input::manifests(&input.definitions, allowance, &mut Vec::new())?);
        ensure!(!content.objects.is_empty(), "the input holds no objects");
        settings.scopes.iter().try_for_each(|(kind, scope)| content.give_scope(kind, *scope))?;
        let cause = settings.cause.clone().filter(|cause| !cause.is_empty());
        content.annotations.extend(cause.map(|cause| (keys::CHANGE_CAUSE.into(), cause)));
        settings.ignore.iter().try_for_each(|rule| rule.annotate(&mut content.objects))?;
        for selector in &settings.no_wait_for {
            ensure!(
                content.objects.iter().any(|it| selector.selects(it)),
                "--no-wait-for: the input has no {selector}"
            );
        }
        content.skip_waiting_for(&settings.no_wait_for);
        refuse_unknown_settings(&content.objects)?;
        refuse_removed_versions(&content.objects)?;
        Ok(content)
    }

    /// Adds the objects of a chart's `crds/`. As in Helm, the first of a name counts, and other releases may have it too.
    fn add_definitions(&mut self, definitions: Vec<Manifest>) {
        let mut known = BTreeSet::from_iter(self.objects.iter().map(Manifest::id));
        for mut definition in definitions.into_iter().filter(|each| known.insert(each.id())) {
            if definition.annotation(keys::SHARED).is_none() {
                definition.annotate(keys::SHARED, "true");
            }
            self.definitions.extend(definition.is(CRD).then(|| definition.identity()));
            self.objects.push(definition);
        }
    }

    /// Takes the user's word for the scope of a kind, in any spelling, unless something else says otherwise.
    fn give_scope(&mut self, kind: &KindName, scope: Scope) -> Result<()> {
        let (defined, is_it) =
            (self.known_scopes(), |it: KindName| it.to_string().eq_ignore_ascii_case(&kind.to_string()));
        if let Some(object) = self.objects.iter().find(|object| is_it(object.kind_name())) {
            let flag = if scope == Scope::Cluster { "cluster-scoped" } else { "namespaced" };
            ensure!(
                object.known_scope(&defined).is_none_or(|known| known == scope),
                "--{flag}: {kind} is not {flag}, by its definition or by another flag"
            );
            self.scopes.insert(object.kind_name(), scope);
        }
        Ok(())
    }

    /// Whether a rule would add a field to those that the manifests ignore.
    pub(crate) fn lacks(&self, rule: &IgnoreRule) -> bool {
        rule.adds_to(&self.objects)
    }

    /// Adds the fields that an earlier command has had ignored.
    pub(crate) fn ignore(&mut self, remembered: &[IgnoreRule]) {
        remembered.iter().for_each(|rule| rule.annotate_any(&mut self.objects));
    }

    /// Exempts the selected objects from their health checks and probes.
    pub(crate) fn skip_waiting_for(&mut self, selectors: &[Selector]) {
        let selected = self.objects.iter_mut().filter(|object| selectors.iter().any(|it| it.selects(object)));
        selected.for_each(|object| object.annotate(keys::WAIT, "false"));
    }

    /// Adds an annotation to the deployment.
    pub(crate) fn annotate_deployment(&mut self, key: &str, value: String) {
        self.annotations.insert(key.into(), value);
    }

    /// Drops the hooks of an install or an upgrade, for objects that are installed already.
    pub(crate) fn skip_rollout_hooks(&mut self) {
        hooks::drop_install_and_upgrade(&mut self.objects);
    }

    /// Whether [`Content::settle`] needs scopes that only a cluster knows.
    pub(crate) fn needs_discovery(&self) -> bool {
        let defined = self.known_scopes();
        let mut unplaced = self.objects.iter().filter(|object| object.namespace().is_none());
        unplaced.any(|object| object.known_scope(&defined).is_none())
    }

    fn defined_kinds(&self) -> Scopes {
        self.objects.iter().filter_map(crd::defined_kind).collect()
    }

    fn known_scopes(&self) -> Scopes {
        self.scopes.clone().into_iter().chain(self.defined_kinds()).collect()
    }

    /// Gives each object its namespace, and a name that no other has. `discovered` holds the scopes that the cluster
    /// reported.
    pub(crate) fn settle(&mut self, discovered: &Scopes) -> Result<()> {
        let defined = self.known_scopes();
        for object in self.objects.iter_mut().filter(|object| object.namespace().is_none()) {
            let scope = object.known_scope(&defined).or_else(|| discovered.get(&object.kind_name()).copied());
            // Its kind may be served only by the time that it runs. The controller drops a namespace that is too much.
            let scope = scope.or(object.is_hook().then_some(Scope::Namespaced));
            let scope = scope.with_context(|| {
                format!(
                    "{}: cannot tell whether {kind} is namespaced. Check its spelling, include its CRD, use a cluster \
                     that serves it, or add --cluster-scoped {kind} or --namespaced {kind}",
                    object.origin,
                    kind = object.kind_name()
                )
            })?;
            if scope == Scope::Namespaced {
                object.set_namespace(&self.namespace);
            }
        }
        let occasion = if self.is_upgrade { "upgrade" } else { "install" };
        let objects = hooks::separate(std::mem::take(&mut self.objects), occasion, &mut self.warnings);
        self.objects = without_duplicates(objects)?;
        Ok(())
    }

    /// Builds the deployment from the [settled](Self::settle) objects: sorts them into phases, packs them and adds probes.
    pub(crate) fn render(self, settings: &Settings) -> Result<Rendered> {
        let (name, defined) = (&settings.name, self.defined_kinds());
        ensure!(!settings.depends_on.contains(name), "--depends-on: {name} cannot depend on itself");
        ensure!(!self.objects.is_empty(), "the input holds no objects of its own");
        let managed = self.placement.as_ref().and_then(Placement::managed);
        let (phases, mut secrets) =
            pack::pack(&phases::sort(&self.objects, &defined, self.placement.is_some()), managed, settings)?;
        let kinds: BTreeSet<_> = self.objects.iter().map(Manifest::kind_name).collect();
        let adopted = settings.helm_release.clone().map(|release| (keys::HELM_RELEASE.into(), release));
        let mut spec = DeploymentSpec::default();
        spec.revision_history_limit = settings.history_limit;
        spec.failure_policy = Some(settings.on_failure).filter(|policy| *policy != FailurePolicy::Wait);
        spec.approval = Some(settings.approval).filter(|approval| *approval != Default::default());
        spec.drift_policy = Some(settings.drift).filter(|policy| *policy != Default::default());
        spec.template.metadata = TemplateMetadata {
            labels: [(keys::OWNER_NAME.into(), settings.name.clone())].into(),
            annotations: self.placement.iter().map(Placement::annotation).chain(adopted).collect(),
        };
        let template = &mut spec.template.spec;
        template.collision_protection = settings.collision_protection;
        template.progress_deadline_minutes = settings.progress_deadline_minutes;
        template.replace_policy = Some(settings.replace).filter(|policy| *policy != ReplacePolicy::Never);
        template.min_ready_seconds = settings.min_ready_seconds.filter(|seconds| *seconds > 0);
        template.depends_on = settings.depends_on.iter().cloned().collect();
        template.service_account = settings.service_account.clone();
        template.phases = phases;
        if let Some((chart, secret)) =
            self.chart.map(|chart| pack::pack_chart(chart, settings)).transpose()?
        {
            template.chart = Some(chart);
            secrets.push(secret);
        }
        template.progression_probes =
            default_probes(|group, kind| kinds.contains(&KindName::new(group, kind)));
        template.health_checks = Some(settings.health_checks).filter(|it| *it != HealthChecks::Standard);
        let deployment = deployment(&settings.api_group, &settings.name, self.annotations, spec);
        Ok(Rendered { deployment, secrets, objects: self.objects })
    }
}

/// Builds a ClusterObjectDeployment in `api_group`.
pub(crate) fn deployment(
    api_group: &str,
    name: &str,
    annotations: BTreeMap<String, String>,
    spec: DeploymentSpec,
) -> ClusterObjectDeployment {
    let mut deployment = ClusterObjectDeployment::new(name, spec);
    deployment.api_version = format!("{api_group}/{VERSION}");
    deployment.metadata.annotations = (!annotations.is_empty()).then_some(annotations);
    deployment
}

/// Refuses an annotation of ours with a value that means nothing. The server cannot see into a packed manifest.
fn refuse_unknown_settings(objects: &[Manifest]) -> Result<()> {
    for object in objects {
        for (key, _) in keys::SETTINGS {
            if let Some(value) = object.annotation(key)
                && let Err(supported) = keys::check_setting(key, value)
            {
                bail!("{}: the annotation {key} cannot be {value:?}; {supported}", object.origin);
            }
        }
    }
    Ok(())
}

/// Keeps one of identical objects, and refuses two different manifests of one object.
fn without_duplicates(objects: Vec<Manifest>) -> Result<Vec<Manifest>> {
    let (mut unique, mut positions) = (Vec::<Manifest>::new(), BTreeMap::new());
    for object in objects {
        match unique.get(*positions.entry(object.id()).or_insert(unique.len())) {
            None => unique.push(object),
            Some(first) if first.value == object.value => {}
            Some(first) => bail!(
                "{} is declared twice, and differently: in {} and in {}",
                object.id(),
                first.origin,
                object.origin
            ),
        }
    }
    Ok(unique)
}

/// Fails if any object has an API version that Kubernetes no longer serves, and says what to use instead.
fn refuse_removed_versions(objects: &[Manifest]) -> Result<()> {
    let finding = |object: &Manifest| {
        let version = object.api_version();
        let replacement = kinds::replacement_of_removed(version, &object.kind_name().kind)?;
        Some(format!("\n  {}: {} is {version}; use {replacement}", object.origin, object.id()))
    };
    let findings: String = objects.iter().filter_map(finding).collect();
    ensure!(findings.is_empty(), "Kubernetes has removed these API versions:{findings}");
    Ok(())
}
