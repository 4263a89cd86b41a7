//! The `pre-delete` hooks, which run before an uninstall lets go of anything.

use std::collections::BTreeMap;

use objectset_openapi::{keys, v1::LifecycleState};
use serde_json::json;

use crate::{
    Plan, Purpose,
    decide::{
        assessment::Steps, phases::roll_out, record_writes::RecordWrites, revision::Revision, step::Situation,
    },
    desired::{
        dependencies::has_started,
        hook::Occasion,
        manifest::Manifest,
        records::{Records, is_active, is_torn_down},
    },
    observed::cache::Cache,
    rights::{Need, review::Clearance},
    status::report::{Reason, Report},
};

/// What an uninstall does about its hooks next.
pub enum Farewell {
    /// Nothing, until every revision is being deleted and has read its references.
    Wait,
    /// Run those of the revision with this number.
    Run(i64, Steps),
    /// Note their end on every revision, since each may be the last one left.
    Note,
}

/// Whether the revision was in service when the uninstall began.
fn was_in_service(revision: &Revision) -> bool {
    let set = &revision.set;
    set.spec.lifecycle_state == LifecycleState::Active
        && !set.status.observed_phases.is_empty()
        && !is_torn_down(set)
        && has_started(set)
}

fn is_noted(revision: &Revision) -> bool {
    keys::annotation(&revision.set.metadata, keys::PRE_DELETE).is_some()
}

fn is_farewell(manifest: &Manifest) -> bool {
    manifest.hook.is_some_and(|hook| hook.runs_on(Occasion::Uninstall))
}

fn skip_command(revision: &Revision) -> String {
    format!("kubectl annotate cos {} {}=skip", revision.set.name(), keys::PRE_DELETE)
}

/// Why an uninstall cannot tell what its hooks are. With no object left to remove, only a known hook counts.
pub(super) fn why_hooks_are_unknown(situation: &Situation, has_work: bool) -> Option<String> {
    let mut revisions = situation.revisions.values().filter(|revision| was_in_service(revision));
    if !situation.records.is_uninstall() || revisions.clone().any(|each| is_noted(each)) {
        return None;
    }
    revisions.find_map(|revision| {
        let secret = revision.content.unreadable.as_ref()?;
        (has_work || revision.content.manifests().any(is_farewell)).then(|| {
            let skip = skip_command(revision);
            format!("{secret} cannot be read, and may hold a pre-delete hook. To skip the hooks: {skip}")
        })
    })
}

impl Farewell {
    /// `None` if the teardowns need not wait.
    pub fn of(situation: &Situation) -> Option<Self> {
        let revisions = situation.revisions.values().filter(|revision| was_in_service(revision));
        if !situation.records.is_uninstall() || revisions.clone().all(|each| is_noted(each)) {
            return None;
        }
        if revisions.clone().any(|revision| revision.content.loading) {
            return Some(Self::Wait);
        }
        revisions.clone().find(|revision| revision.content.manifests().any(is_farewell))?;
        if revisions.clone().any(|each| is_noted(each)) {
            return Some(Self::Note);
        }
        if revisions.clone().any(|revision| is_active(&revision.set)) {
            return Some(Self::Wait);
        }
        let installed = revisions.max_by_key(|revision| revision.set.status.completed_at.is_some())?;
        match Steps::on(Occasion::Uninstall, installed, situation) {
            Some(steps) => Some(Self::Run(installed.set.spec.revision, steps)),
            // The teardowns wait for a Secret that cannot be read, but not for one that is lost.
            None => installed.content.unreadable.is_none().then_some(Self::Note),
        }
    }

    /// Takes the next step, and reports it on the revisions that are leaving.
    pub fn run(
        self,
        revisions: &mut BTreeMap<i64, Box<Revision>>,
        records: &Records,
        cache: &mut Cache,
        writes: &mut RecordWrites,
        plan: &mut Plan,
    ) {
        let (mut has_ended, mut trouble) = (matches!(self, Self::Note), None);
        if let Self::Run(number, steps) = self
            && let Some(revision) = revisions.get_mut(&number)
        {
            let is_for_hook =
                |need: &Need, _: &_| revision.content.manifest(&need.object).is_some_and(is_farewell);
            let report = match revision.rights.clearance(&revision.set, plan.now, is_for_hook) {
                Clearance::Granted => roll_out(revision, Some(steps), records, cache, plan).0,
                Clearance::Rechecking => return,
                Clearance::Withheld(report) => report,
            };
            has_ended = report.reason == Reason::AllObjectsReady;
            let message = format!(
                "The pre-delete hooks have not finished. To skip them: {}. {}",
                skip_command(revision),
                report.message
            );
            trouble = (!has_ended).then_some(message);
        }
        for revision in revisions.values_mut().filter(|revision| was_in_service(revision)) {
            if has_ended && !is_noted(revision) {
                let patch = json!({"metadata": {"annotations": {keys::PRE_DELETE: "done"}}});
                writes.patch(plan, &revision.set, Purpose::RememberHooks, patch);
            }
            if let Some(message) = &trouble {
                let report = Report::of_wait(&revision.set, Reason::Archiving, message.clone());
                revision.record(report, records, writes, plan);
            }
        }
    }
}
