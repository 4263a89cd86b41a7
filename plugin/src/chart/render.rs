//! Fetches a chart, and renders it as `helm upgrade --install` would.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use kube::Client;
use objectset_openapi::yaml;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{discovery, helm::Helm, outline::Outline, stored::Installed, values, view::View};
use crate::{
    args::{ChartOptions, Source},
    bundle::{self, ChartSource, File, HelmRelease, Input, StoredValues},
    output,
};

/// A chart on this machine, with all that its rendering depends on.
pub(crate) struct Renderer {
    path: PathBuf,
    /// Holds a chart that was downloaded, its outline and the release's history. It gets no values.
    scratch: TempDir,
    release_name: String,
    namespace: String,
    /// What is to be stored, apart from the notes.
    next: StoredValues,
    /// What is stored now.
    pub current: Option<StoredValues>,
    /// The command counts on stored values: it gives no values file, and does not reset them.
    pub builds_on_stored: bool,
    /// It gives any values at all.
    pub has_values: bool,
    is_upgrade: bool,
    /// `None` if there is no cluster.
    view: Option<Arc<View>>,
    /// The `crds/` of the chart and of its enabled subcharts, if it takes more than the release to know them.
    definitions: Option<Result<Vec<File>>>,
}

impl Renderer {
    /// Reads the values and fetches the chart that `reference` names.
    pub(crate) async fn new(
        reference: &str,
        source: &Source,
        namespace: &str,
        client: Option<Client>,
        installed: Installed,
    ) -> Result<Self> {
        let Installed { release_name, stored, revision } = installed;
        let current = match stored.transpose() {
            Err(_) if values::replaces_stored(source) => None,
            stored => stored.context("give the values with -f, or add --reset-values")?,
        };
        let earlier = current.clone().unwrap_or_default();
        let values = values::given(source, &earlier.values)?;
        if revision.is_some() && current.is_none() && !values::replaces_stored(source) {
            output::warn(&format!(
                "{} has no stored values, so the chart gets only those given now",
                source.name
            ));
        }
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let mut renderer = Self {
            path: fetch(reference, &source.chart, source.plain_http, scratch.path()).await?,
            scratch,
            release_name: source.chart.release_name.clone().or(release_name).unwrap_or(source.name.clone()),
            namespace: namespace.into(),
            has_values: !values.tree.is_empty(),
            next: StoredValues { values, ..earlier },
            current,
            builds_on_stored: !values::replaces_stored(source),
            is_upgrade: revision.is_some(),
            view: None,
            definitions: None,
        };
        if let Some(client) = client {
            let defined = renderer.read_definitions(&client).await;
            renderer.view = Some(View { client, defined }.into());
            let history = Vec::from_iter(revision.map(|number| renderer.record(number)));
            fs::write(renderer.history(), json!(history).to_string())
                .context("cannot write to a temporary folder")?;
        }
        Ok(renderer)
    }

    /// Returns the kinds that the chart's `crds/` define. A fault waits until Helm has had its say on the chart.
    async fn read_definitions(&mut self, client: &Client) -> Vec<objectset_rollout::Resource> {
        let outline =
            Outline::read(&self.path).with_context(|| format!("cannot read {}", self.path.display()));
        let mut files = outline.as_ref().map(Outline::definitions).unwrap_or_default();
        self.definitions = match outline {
            Ok(outline) if !outline.has_definitions_in_subcharts() => None,
            Ok(outline) => Some(self.enabled_definitions(&outline, client).await),
            Err(error) => Some(Err(error)),
        };
        if let Some(Ok(enabled)) = &self.definitions {
            files.clone_from(enabled);
        }
        discovery::defined_by(
            &bundle::manifests(&files, &mut bundle::Allowance::default(), &mut Vec::new())
                .unwrap_or_default(),
        )
    }

    /// Only Helm knows which subcharts the values enable.
    async fn enabled_definitions(&self, outline: &Outline, client: &Client) -> Result<Vec<File>> {
        let (folder, version) = (self.scratch.path().join("outline"), client.apiserver_version().await?);
        outline.write(&folder).context("cannot write to a temporary folder")?;
        // A definition's file may itself be output of Helm's, and so look like that of templates.
        let Input { definitions, files, .. } = self.template(&folder, Some(&version.git_version)).await?;
        Ok([definitions, files].concat())
    }

    fn history(&self) -> PathBuf {
        self.scratch.path().join("history.json")
    }

    /// As much of Helm's record of a revision as it takes to render the next.
    fn record(&self, revision: i64) -> Value {
        let (name, version) = (&self.release_name, revision.saturating_add(self.next.earlier_versions));
        json!({
            "name": name, "namespace": self.namespace, "version": version, "info": {"status": "deployed"},
            "chart": {"metadata": {"apiVersion": "v2", "name": name, "version": "0.0.0"}},
        })
    }

    /// Renders the chart, anew at each call.
    pub(crate) async fn render(&self) -> Result<Input> {
        let mut input = match &self.view {
            Some(view) => view.during(async |server| self.dry_run(server).await).await?,
            None => self.render_without_cluster().await?,
        };
        input.is_upgrade = self.is_upgrade;
        match &self.definitions {
            Some(Ok(definitions)) => input.definitions.clone_from(definitions),
            Some(Err(error)) => anyhow::bail!("{error:#}"),
            None => {}
        }
        if let Some(ChartSource { stored, .. }) = &mut input.chart {
            (stored.values, stored.earlier_versions) = (self.next.values.clone(), self.next.earlier_versions);
        }
        Ok(input)
    }

    fn helm(&self, command: &str, chart: &Path, all_integers: bool) -> Result<Helm> {
        let helm = Helm::new(&[command, &self.release_name, "--namespace", &self.namespace]);
        helm.argument(chart).values(&self.next.values, all_integers)
    }

    /// Runs a command that renders. Small integers stay off Helm's command line, unless the chart turns out to need
    /// them as such: Go's templates then name the type that they have got.
    async fn run(&self, command: &str, chart: &Path, more: impl Fn(Helm) -> Helm) -> Result<String> {
        let printed = more(self.helm(command, chart, false)?).run().await;
        let needs_integers = match &printed {
            Ok(text) => text.contains("(float64="),
            Err(error) => ["float64", "incompatible types"].iter().any(|it| error.to_string().contains(it)),
        };
        if needs_integers { more(self.helm(command, chart, true)?).run().await } else { printed }
    }

    async fn dry_run(&self, server: &str) -> Result<Input> {
        let command = if self.is_upgrade { "upgrade" } else { "install" };
        let flags = ["--dry-run=server", "--output=json", "--skip-crds"];
        let printed = self
            .run(command, &self.path, |helm| {
                flags.iter().fold(helm.against(server, &self.history()), Helm::argument)
            })
            .await?;
        let json = printed.lines().find(|line| line.starts_with('{')).unwrap_or_default();
        Ok(HelmRelease::parse(json.as_bytes()).context("cannot read the output of helm")?.into_input())
    }

    async fn template(&self, chart: &Path, kubernetes: Option<&str>) -> Result<Input> {
        let flags = |helm: Helm| helm.argument("--include-crds").option("--kube-version", kubernetes);
        Ok(bundle::template_output(&self.run("template", chart, flags).await?))
    }

    async fn render_without_cluster(&self) -> Result<Input> {
        output::warn_once(
            "there is no cluster, so lookup finds nothing, and .Capabilities are Helm's defaults",
        );
        let input = self.template(&self.path, None).await?;
        let description = Helm::new(&["show", "chart"]).argument(&self.path).run().await?;
        let description = yaml::documents(&description, usize::MAX)?.pop().unwrap_or_default();
        let description: Value =
            serde_json::from_str(&description).context("cannot read the output of helm")?;
        let [name, version] =
            ["name", "version"].map(|key| description[key].as_str().unwrap_or_default().into());
        let (release_name, stored) = (self.release_name.clone(), StoredValues::default());
        Ok(Input { chart: Some(ChartSource { name, version, release_name, stored }), ..input })
    }
}

/// The path of the chart. One that is not on this machine is downloaded into `folder`, so that it is fetched once.
async fn fetch(reference: &str, options: &ChartOptions, plain_http: bool, folder: &Path) -> Result<PathBuf> {
    let path = Path::new(reference);
    let keyring = options.keyring.as_ref();
    if options.repo.is_none() && (path.exists() || path.is_absolute() || reference.starts_with('.')) {
        let path = path.canonicalize().with_context(|| format!("cannot read the chart {reference}"))?;
        if options.verify {
            Helm::new(&["verify"]).option("--keyring", keyring).argument(&path).run().await?;
        }
        return Ok(path);
    }
    let pull = Helm::new(&["pull"]).option("--destination", Some(folder)).option("--keyring", keyring);
    let pull = pull.option("--version", options.version.as_ref()).option("--repo", options.repo.as_ref());
    let pull = pull.switch("--verify", options.verify).switch("--plain-http", plain_http);
    pull.argument("--").argument(reference).quietly().run().await?;
    let mut files = Vec::from_iter(folder.read_dir()?.flatten().map(|entry| entry.path()));
    files.retain(|file| file.extension().is_none_or(|extension| extension != "prov"));
    ensure!(files.len() == 1, "helm has pulled no archive for {reference}");
    Ok(files.swap_remove(0))
}
