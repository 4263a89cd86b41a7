//! Tells an install from a recovery. With its records lost, a group starts at revision 1 again, although its objects
//! are running. The install's hooks would then set up anew what is in use.

use objectset_openapi::keys;
use serde_json::json;

use crate::{
    Live, Plan, Purpose, Request,
    decide::{record_writes::RecordWrites, revision::Revision},
    desired::{
        anchor::is_revision,
        hook::{Occasion, RECOVERY},
        keep::Keep,
        manifest::Manifest,
        records::Records,
    },
    observed::cache::Cache,
    status::report::{Reason, Report, State},
};

impl Revision {
    /// Whether it is an install that should be an upgrade, by the objects that are known so far.
    pub fn finds_group_running(&self, records: &Records, cache: &Cache) -> bool {
        let mut lives = self.content.manifests().filter_map(|manifest| cache.live(&manifest.id));
        self.may_run_install_hooks() && lives.any(|live| is_left_running(live, records))
    }

    fn may_run_install_hooks(&self) -> bool {
        self.set.status.completed_at.is_none()
            && Occasion::of(&self.set) == Occasion::Install
            && self.content.manifests().any(|manifest| manifest.hook.is_some())
    }

    /// Makes sure of the occasion before anything is written. Returns what to report for as long as that takes.
    pub fn settle_occasion(
        &mut self,
        records: &Records,
        cache: &Cache,
        writes: &mut RecordWrites,
        plan: &mut Plan,
    ) -> Option<Report> {
        let is_running = self.finds_group_running(records, cache);
        let state = match is_running {
            true => {
                let note = json!({"metadata": {"annotations": {keys::OCCASION: RECOVERY}}});
                writes.patch(plan, &self.set, Purpose::RememberHooks, note);
                State::Working
            }
            false => self.may_run_install_hooks().then(|| self.read_ahead(cache, plan))??,
        };
        let message = "Looking for objects of an earlier installation.";
        let mut report = Report::of_wait(&self.set, Reason::ObjectsNotReady, message.into());
        match state {
            State::Problem(problem) => report.add_note(&problem.messages.join(", ")),
            _ => report.working = true,
        }
        Some(report)
    }

    /// Reads every object, if a hook comes before some of them. Otherwise the rollout meets them in time.
    fn read_ahead(&mut self, cache: &Cache, plan: &mut Plan) -> Option<State> {
        let phases = || self.content.phases.iter().map(|phase| phase.iter().flatten());
        let first_hook = phases().position(|mut phase| phase.any(|each| each.hook.is_some()))?;
        phases().skip(first_hook).flatten().find(|each| each.hook.is_none())?;
        let states = self.content.manifests().filter_map(|Manifest { id, type_, .. }| {
            let is_known = cache.objects.contains_key(id);
            match cache.resource(type_) {
                None => cache.is_discovering(type_).then_some(State::Working),
                Some(_) if is_known => None,
                Some(resource) => Some(self.requests.send(id, resource, cache, plan, || Request::Read)),
            }
        });
        states.max_by_key(|state| matches!(state, State::Problem(_)))
    }
}

/// Whether an object of the group has outlived its revision other than as the data of an uninstall.
fn is_left_running(live: &Live, records: &Records) -> bool {
    let has_revision =
        live.owners.iter().any(|owner| is_revision(owner) && records.member(&owner.uid).is_some());
    let is_the_groups = live.group.as_deref() == Some(&*records.group) && live.revision.is_some();
    let was_kept = !live.is_anchored
        && !live.id.is_workload()
        && (live.released_by().is_some() || live.keep == Keep::Always);
    is_the_groups && live.is_written_by_us && !has_revision && !live.is_terminating() && !was_kept
}
