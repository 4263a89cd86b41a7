//! `status` and `list`.

use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use console::{measure_text_width, style};
use objectset_openapi::v1::{ClusterObjectDeployment, ClusterObjectSet, PhaseStatus};
use serde::Serialize;

use crate::{
    args::Output,
    cluster::Cluster,
    declared,
    follow::{Expected, follow},
    home,
    logs::Logs,
    output::{self, clipped, one_line},
    released,
    report::{Package, Snapshot, State, tree},
};

/// The rows and columns that the status of a broken deployment keeps to, where there is no terminal to ask.
const SCREEN: (usize, usize) = (24, 80);
/// The rows that the phases get, however little room there is.
const LEAST_ROWS: usize = 4;
const LOG_LINES: usize = 5;

/// A deployment in a few words, in the shape of `-o json`.
#[derive(Serialize)]
struct Summary {
    name: String,
    namespace: Option<String>,
    revision: Option<i64>,
    #[serde(flatten)]
    package: Package,
    state: String,
    paused: bool,
    drifted: bool,
    /// What is wrong, in one word.
    reason: Option<String>,
    cause: Option<String>,
}

impl Summary {
    fn of(snapshot: &Snapshot) -> Self {
        let (deployment, state) = (&snapshot.deployment, snapshot.state());
        let reason = deployment.status.cause.as_deref().unwrap_or(snapshot.reason());
        let causes = if state == State::Deleting { snapshot.teardown() } else { snapshot.obstacles() };
        Self {
            name: deployment.name().into(),
            namespace: home::recorded(deployment)
                .or_else(|| home::of(deployment, declared::inline(deployment.phases()).keys())),
            revision: deployment.status.revision,
            package: snapshot.latest().map_or_else(|| Package::of_template(deployment), Package::of_revision),
            state: state.to_string(),
            paused: snapshot.pause_notice().is_some(),
            drifted: snapshot.drift().is_some(),
            reason: (![State::Ready, State::Deleting].contains(&state) && !reason.is_empty())
                .then(|| reason.into()),
            cause: causes.into_iter().next(),
        }
    }

    fn state(&self) -> String {
        let marks = [(self.paused, ", paused"), (self.drifted, ", drifted")];
        marks
            .into_iter()
            .filter(|(holds, _)| *holds)
            .fold(self.state.clone(), |state, (_, mark)| state + mark)
    }
}

/// Runs `kubectl cod list`.
pub(super) async fn list(cluster: &Cluster, format: Output) -> Result<()> {
    let mut summaries = Vec::new();
    let is_selected = |deployment: &ClusterObjectDeployment| {
        cluster.target.namespace.as_deref().is_none_or(|given| {
            home::recorded(deployment).as_deref() == Some(given)
                || home::namespaces(declared::inline(deployment.phases()).keys()).contains(given)
        })
    };
    let summarize = |deployment| {
        let selected = Some(deployment).filter(is_selected);
        summaries
            .extend(selected.map(|deployment| Summary::of(&Snapshot { deployment, revisions: Vec::new() })));
    };
    cluster.for_each(&cluster.collection::<ClusterObjectDeployment>(), summarize).await?;
    // The cause is in the revisions.
    for summary in summaries.iter_mut().filter(|summary| summary.state != State::Ready.to_string()) {
        if let Some(snapshot) = Snapshot::find(cluster, &summary.name, true).await? {
            *summary = Summary::of(&snapshot);
        }
    }
    if format.is_json {
        return Ok(output::json(&summaries)?);
    }
    if summaries.is_empty() {
        let place = cluster.target.namespace.as_ref().map(|name| format!(" in the namespace {name}"));
        output::log(&format!("There are no deployments{}.", place.unwrap_or_default()));
        return Ok(());
    }
    let row = |each: Summary| {
        let state = Some(each.state());
        let revision = each.revision.map(|number| number.to_string());
        [Some(each.name), revision, each.package.label(), state, each.namespace, each.cause]
    };
    let header = ["NAME", "REVISION", "VERSION", "STATE", "NAMESPACE", "CAUSE"];
    Ok(output::table(header, summaries.into_iter().map(row))?)
}

/// Runs `kubectl cod status --watch`.
pub(super) async fn watch(cluster: &Cluster, name: &str, timeout: Duration) -> Result<()> {
    let snapshot = Snapshot::read(cluster, name, false).await?;
    output::print(&format!("{}\n{}\n", field("Deployment:", name), revision_fields(&snapshot).join("\n")))?;
    follow(cluster, name, Some(timeout), Expected { is_patient: true, ..Expected::default() }).await.map(drop)
}

/// Runs `kubectl cod status`, and returns the code for `--exit-code`.
pub(super) async fn status(cluster: &Cluster, name: &str, format: Output) -> Result<ExitCode> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Status<'a> {
        #[serde(flatten)]
        summary: &'a Summary,
        installed_revision: Option<i64>,
        phases: &'a [PhaseStatus],
    }

    let snapshot = Snapshot::read(cluster, name, false).await?;
    let summary = Summary::of(&snapshot);
    if format.is_json {
        let phases = snapshot.latest().map_or(&[][..], |set| &set.status.phases);
        let installed_revision = installed(&snapshot).map(|set| set.spec.revision);
        output::json(&Status { summary: &summary, installed_revision, phases })?;
    } else {
        let log = Logs::default().next_lines(cluster, &snapshot, LOG_LINES).await;
        output::print(&page(&snapshot, &summary, &log).join("\n"))?;
    }
    Ok(ExitCode::from(match snapshot.state() {
        State::Ready => 0,
        State::Progressing | State::Deleting if !summary.paused => 1,
        _ => 2,
    }))
}

fn installed(snapshot: &Snapshot) -> Option<&ClusterObjectSet> {
    snapshot.revisions.iter().rfind(|set| set.status.completed_at.is_some())
}

fn field(label: &str, value: &str) -> String {
    format!("{} {value}", style(format!("{label:<12}")).bold())
}

fn revision_fields(snapshot: &Snapshot) -> [String; 2] {
    let describe = |set: Option<&ClusterObjectSet>| {
        let Some(set) = set else { return "none".to_owned() };
        let version = Package::of_revision(set).label().map(|version| format!(", version {version}"));
        let completed = set.status.completed_at.as_ref().map(|time| format!(", completed {}", time.0));
        let details: String = version.into_iter().chain(completed).collect();
        one_line(&format!("revision {}{details}", set.spec.revision))
    };
    let rolling_out = snapshot.latest().filter(|set| set.status.completed_at.is_none());
    [field("Installed:", &describe(installed(snapshot))), field("Rolling out:", &describe(rolling_out))]
}

/// The status for people. If something is wrong, the cause comes first and the whole fits the screen.
fn page(snapshot: &Snapshot, summary: &Summary, log: &[String]) -> Vec<String> {
    let mut head = vec![field("Deployment:", &summary.name), field("State:", &summary.state())];
    head.extend(summary.cause.iter().map(|cause| field("Cause:", cause)));
    head.extend(revision_fields(snapshot));
    let mut notes: Vec<_> = snapshot.revisions.iter().flat_map(released::lines).collect();
    if !snapshot.is_ready() && notes.len() > 1 {
        notes = vec![format!("{}, and {} more", notes[0], notes.len() - 1)];
    }
    notes.extend(snapshot.notes().iter().filter(|_| snapshot.is_ready()).map(|note| format!("Note: {note}")));
    let has_remedy = ![State::Ready, State::Deleting].contains(&snapshot.state());
    let advice = snapshot.pause_notice().or_else(|| has_remedy.then(|| snapshot.remedy()));
    let advice = advice.iter().flat_map(|advice| advice.lines()).map(String::from).collect();
    let mut sections = [head, log.iter().map(|line| clipped(line)).collect(), Vec::new(), notes, advice];

    let (rows, columns) = output::screen().unwrap_or(SCREEN);
    let height = |lines: &Vec<String>| -> usize {
        lines.iter().map(|line| measure_text_width(line).div_ceil(columns)).sum()
    };
    let taken: usize = sections.iter().filter(|lines| !lines.is_empty()).map(|lines| height(lines) + 1).sum();
    // The shell's prompt takes a row too.
    let room = if snapshot.is_ready() { usize::MAX } else { rows.saturating_sub(taken + 1).max(LEAST_ROWS) };
    let tree = snapshot.latest().map(|set| tree::lines(set, '…', room)).unwrap_or_default();
    sections[2] = tree.iter().map(|line| clipped(line)).collect();
    sections.into_iter().filter(|lines| !lines.is_empty()).collect::<Vec<_>>().join(&String::new())
}
