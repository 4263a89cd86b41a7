//! Rolls an active revision out, phase by phase, and keeps its objects as declared.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use objectset_openapi::v1::ClusterObjectSet;

use crate::{
    Apply, Circumstances, Container, Deletion, Failure, Live, ObjectId, Observation, Request, Resource,
    decide::{
        assessment::{Assessed, Steps},
        diagnosis::Diagnosis,
        plan::Plan,
        requests::Requests,
        revision::Revision,
        step::{Cause, Obstacle, Settled, Step, Unknown},
        volume_search::VolumeSearch,
    },
    desired::{anchor::anchored, content::Content, manifest::Manifest, meta, records::Records},
    observed::{
        cache::Cache,
        ownership::{Ownership, under_control_of},
    },
    status::report::{PhaseReport, Problem, Reason, Report, State},
};

/// Misses of discovery, about six seconds' worth, that are normal after a definition was applied.
const MISSES_AFTER_DEFINITION: u32 = 7;

/// How far the first writes of a phase may go.
#[derive(Clone, Copy, PartialEq)]
enum Preflight {
    Closed,
    DryRun,
    Open,
}

/// Takes the steps whose turn has come. Also returns the objects whose probes must run elsewhere.
pub fn roll_out(
    revision: &mut Revision,
    steps: Option<Steps>,
    records: &Records,
    cache: &mut Cache,
    plan: &mut Plan,
) -> (Report, Vec<Observation>) {
    // A Job that is unchanged counts as this revision's run too.
    let assessed = steps.iter().flat_map(|steps| steps.phases.iter().flatten());
    let ready = revision
        .content
        .manifests()
        .zip(assessed)
        .filter(|(_, each)| matches!(each.step, Step::Leave(Settled::Ready)));
    let runs: Vec<_> =
        ready.filter(|(each, _)| each.id.is_job()).filter_map(|(each, _)| cache.live(&each.id)).collect();
    runs.into_iter().for_each(|live| revision.count_run(live));

    let Revision { set, content, requests, probes, replacing, inspections, volumes, .. } = revision;
    replacing.clear();
    let Some(Steps { phases, may_write, completed }) = steps else {
        return (
            Report::of_content(set, content.unresolved.as_ref().or(content.invalid.as_ref())),
            Vec::new(),
        );
    };
    let mut rollout = Rollout {
        diagnosis: Diagnosis::new(set, inspections, records.successor(set).is_some()),
        completed,
        replacing,
        probes: probes.key,
        lacking: HashSet::new(),
        unprobed: Vec::new(),
        may_write,
        set,
        content,
        requests,
        volumes,
        records,
        cache,
        plan,
    };
    let mut earlier_done = true;
    let phases = phases.into_iter().zip(&content.phases).map(|(steps, manifests)| {
        let report = rollout.phase(manifests.iter().flatten().zip(steps).collect(), earlier_done);
        earlier_done &= report.is_done();
        report
    });
    let mut report = Report::of_rollout(set, phases.collect());
    rollout.volumes.plan(meta::uid(&set.metadata), rollout.plan);
    if let (Some(newer), None, Reason::ObjectsNotReady) =
        (records.successor(set), &set.status.completed_at, report.reason)
    {
        report.add_note(&format!("No further phase starts, since {} is newer.", newer.name()));
    }
    (report, rollout.unprobed)
}

/// What is needed to apply one manifest.
struct Write<'a> {
    manifest: &'a Manifest,
    resource: &'a Arc<Resource>,
    circumstances: Box<Circumstances>,
}

/// One pass over the phases of a revision.
struct Rollout<'a> {
    set: &'a ClusterObjectSet,
    content: &'a Content,
    requests: &'a mut Requests,
    volumes: &'a mut VolumeSearch,
    diagnosis: Diagnosis<'a>,
    replacing: &'a mut BTreeSet<String>,
    records: &'a Records,
    cache: &'a mut Cache,
    plan: &'a mut Plan,
    probes: u64,
    may_write: bool,
    completed: bool,
    /// The Namespaces and definitions of the phases so far that are not in place.
    lacking: HashSet<Container<'a>>,
    unprobed: Vec<Observation>,
}

impl<'a> Rollout<'a> {
    fn phase(&mut self, objects: Vec<(&'a Manifest, Assessed)>, earlier_done: bool) -> PhaseReport {
        let lacking: Vec<_> =
            objects.iter().filter_map(|(manifest, each)| self.lacking_container(manifest, each)).collect();
        self.lacking.extend(lacking);

        let may_start =
            self.records.successor(self.set).is_none() || objects.iter().any(|(_, each)| each.started);
        let mut report = PhaseReport::default();
        report.reached = self.completed || (earlier_done && may_start);
        let preflight = if report.reached { self.preflight(&objects) } else { Preflight::Closed };
        let others_are_written = objects.iter().all(|(manifest, each)| {
            manifest.id.intercepts_requests() || each.is_in_hand() || self.awaits_container(manifest)
        });
        let mut hooks_are_done = true;
        for (manifest, assessed) in objects {
            let preflight = match preflight {
                Preflight::Closed => Preflight::Closed,
                // Hooks run one after the other, and each may need those before it.
                _ if manifest.hook.is_some() && hooks_are_done => Preflight::Open,
                _ if manifest.hook.is_some() => Preflight::Closed,
                // A new webhook must not turn away the workload that is to answer it.
                Preflight::Open
                    if manifest.id.intercepts_requests()
                        && matches!(assessed.step, Step::Create(Cause::NewRevision))
                        && !others_are_written
                        && !self.completed =>
                {
                    Preflight::Closed
                }
                preflight => preflight,
            };
            self.count(manifest, &assessed.step, &mut report);
            let state = self.act(manifest, assessed, preflight);
            hooks_are_done &= manifest.hook.is_none() || matches!(state, State::Done);
            report.add(&manifest.id, self.cache.resource(&manifest.type_), state);
        }
        report
    }

    /// Whether it is a hook that only remains to be deleted, which holds nothing up.
    fn is_spent(&self, manifest: &Manifest, step: &Step) -> bool {
        let may_be_deleted = matches!(step, Step::Delete(_) | Step::Observe(Unknown::Volumes));
        may_be_deleted && self.completed && manifest.hook.is_some()
    }

    /// Adds an object to the counts of its phase.
    fn count(&self, manifest: &Manifest, step: &Step, report: &mut PhaseReport) {
        let live = self.cache.live(&manifest.id);
        let is_spent = self.is_spent(manifest, step);
        let is_ready = is_spent || matches!(step, Step::Leave(Settled::Ready | Settled::Idle));
        let is_synced =
            is_ready || matches!(step, Step::Wait(Obstacle::Probes(_)) | Step::Observe(Unknown::Probes));
        report.present += i64::from(live.is_some());
        report.synced += i64::from(is_synced);
        // The revision that took an object over answers for its health.
        report.healthy += i64::from(is_spent || matches!(step, Step::Leave(_)));
        let ownership = |live| Ownership::of(live, self.set.spec.revision, manifest.shared, self.records);
        if live.map(ownership).is_some_and(Ownership::is_the_groups) {
            for (count, holds) in report.owned.iter_mut().zip([true, is_synced, is_ready]) {
                *count += i64::from(holds);
            }
        }
    }

    fn lacking_container(&self, manifest: &'a Manifest, assessed: &Assessed) -> Option<Container<'a>> {
        let container = manifest.as_container()?;
        let exists = self.cache.live(&manifest.id).is_some_and(|live| live.terminating.is_none());
        (!exists || !(self.completed || assessed.is_in_hand())).then_some(container)
    }

    fn awaits_container(&self, manifest: &Manifest) -> bool {
        !self.lacking.is_empty() && manifest.id.containers().iter().any(|each| self.lacking.contains(each))
    }

    /// Opens when every pending write has passed its dry run. A single write is its own dry run.
    fn preflight(&self, objects: &[(&Manifest, Assessed)]) -> Preflight {
        let mut pending = objects.iter().filter(|(manifest, each)| {
            manifest.hook.is_none() && !each.is_in_hand() && !self.awaits_container(manifest)
        });
        let checked = |(manifest, each): &(&Manifest, Assessed)| {
            matches!(each.step, Step::Replace(_))
                || (each.step.cause() == Some(Cause::NewRevision) && self.requests.is_checked(&manifest.id))
        };
        if self.completed || pending.clone().nth(1).is_none() || pending.all(checked) {
            Preflight::Open
        } else {
            Preflight::DryRun
        }
    }

    fn act(
        &mut self,
        manifest: &Manifest,
        Assessed { step, started, replacing, circumstances }: Assessed,
        preflight: Preflight,
    ) -> State {
        let (id, waits) =
            (&manifest.id, (preflight == Preflight::Closed && !started) || self.awaits_container(manifest));
        match step {
            Step::Leave(Settled::Idle) => return State::Done,
            Step::Observe(Unknown::Volumes) if self.is_spent(manifest, &step) => {
                self.volumes.want(id, None);
                return State::Done;
            }
            _ => {}
        }
        self.replacing.extend(replacing.then(|| id.digest()));
        let Some(resource) = self.cache.exact_resource(&manifest.type_).cloned() else {
            return if waits { State::Waiting } else { self.discover(manifest) };
        };
        let write = Write { manifest, resource: &resource, circumstances: circumstances.unwrap_or_default() };
        match step {
            Step::Leave(Settled::Superseded) => State::Superseded,
            Step::Leave(_) => {
                self.requests.settle(id);
                if self.cache.live(id).is_some_and(|live| live.group.is_none()) {
                    self.requests.poll(id, &resource, self.cache, self.plan);
                }
                State::Done
            }
            Step::Observe(Unknown::Probes) => {
                self.unprobed.extend(self.unprobed_object(manifest));
                State::Working
            }
            Step::Update(Cause::Restart) => self.apply(write, false, true),
            Step::Observe(Unknown::Reply) => State::Working,
            _ if waits && !(started && matches!(step, Step::Wait(Obstacle::Probes(_)))) => State::Waiting,
            Step::Wait(obstacle) => {
                if matches!(obstacle, Obstacle::Fact(_)) {
                    self.plan.look_again_soon();
                }
                self.requests.poll(id, &resource, self.cache, self.plan);
                match (obstacle.into(), self.cache.objects.get(id)) {
                    (State::Problem(problem), Some(cached))
                        if [Problem::PROBE_FAILED, Problem::HOOK_FAILED].contains(&problem.code) =>
                    {
                        self.diagnosis.explain(problem, cached, &resource, self.plan)
                    }
                    (state, _) => state,
                }
            }
            Step::Create(Cause::Drift) | Step::Update(Cause::Drift) | Step::Adopt(Cause::Drift) => {
                self.repair(write)
            }
            Step::Create(_) | Step::Update(_) | Step::Adopt(_) | Step::Replace(_) | Step::TakeControl
                if !self.may_write =>
            {
                State::Waiting
            }
            Step::TakeControl => self.take_control(id, &resource),
            Step::Update(Cause::Rerun) => self.apply(write, true, false),
            Step::Create(_) | Step::Update(_) | Step::Adopt(_) => {
                match preflight == Preflight::DryRun && !started {
                    true if self.requests.is_checked(id) => State::Waiting,
                    dry_run => self.apply(write, dry_run, self.completed),
                }
            }
            Step::Replace(_) if preflight == Preflight::DryRun && !started => State::Waiting,
            // After a restart, only this note keeps an older revision from creating the old object again.
            Step::Replace(_) if !replacing && manifest.hook.is_none() => {
                self.replacing.insert(id.digest());
                State::Working
            }
            Step::Replace(deletion) => self.delete(id, &resource, deletion),
            Step::Delete(deletion) => {
                self.delete(id, &resource, deletion);
                State::Done
            }
            Step::Observe(Unknown::Volumes) => self.volumes.want(id, None),
            Step::Observe(_) => self.requests.send(id, &resource, self.cache, self.plan, || Request::Read),
            // Only a teardown lets go of objects.
            Step::HandOver(..) | Step::Bequeath | Step::RetainClaims | Step::Release(_) => State::Waiting,
        }
    }

    fn take_control(&mut self, id: &ObjectId, resource: &Arc<Resource>) -> State {
        let Some(live) = self.cache.live(id) else { return State::Working };
        let controller =
            meta::as_written_by(self.set, meta::as_controller(self.set, &self.records.api_version));
        let owners = anchored(id, under_control_of(&live.owners, controller), &self.records.anchor);
        self.requests
            .send(id, resource, self.cache, self.plan, || Request::TakeControl(live.version.clone(), owners))
    }

    fn delete(&mut self, id: &ObjectId, resource: &Arc<Resource>, deletion: Box<Deletion>) -> State {
        let Some(live) = self.cache.live(id) else { return State::Working };
        self.requests
            .send(id, resource, self.cache, self.plan, || Request::Delete(live.version.clone(), deletion))
    }

    fn unprobed_object(&self, manifest: &Manifest) -> Option<Observation> {
        let cached = self.cache.objects.get(&manifest.id)?;
        let json = cached.verdict(self.probes, &manifest.type_)?.as_ref().err()?.clone();
        Some(Observation { live: Live { type_: manifest.type_.clone(), ..cached.live.clone()? }, json })
    }

    fn discover(&mut self, manifest: &Manifest) -> State {
        self.cache.discover_again(&manifest.type_, self.plan);
        let Some(attempt) = self.cache.kinds.get(&manifest.type_).map(|kind| &kind.attempt) else {
            return State::Working;
        };
        let [_, definition] = manifest.id.containers();
        let defined_here = || self.content.manifests().any(|each| each.as_container() == Some(definition));
        match &attempt.fault {
            None => State::Working,
            // The first miss may date from before an earlier phase.
            Some(Failure::Rejected(_)) if attempt.failures < 2 => State::Working,
            Some(Failure::Rejected(_)) if attempt.failures < MISSES_AFTER_DEFINITION && defined_here() => {
                State::Working
            }
            Some(failure @ Failure::Rejected(_)) => {
                State::Problem(Problem { code: "UnknownKind", ..Problem::of(failure) })
            }
            Some(failure) => State::Problem(Problem::of(failure)),
        }
    }

    fn repair(&mut self, write: Write) -> State {
        let Write { manifest, resource, .. } = write;
        let applied = self.cache.objects.get(&manifest.id).and_then(|cached| cached.applied.as_ref());
        let outlook = match applied.and_then(|applied| applied.delayed_until()) {
            _ if !self.may_write => "",
            Some(due) if !self.plan.reached(due) => {
                " again and again, so repairs are slowing down: stop that, or list the field in the annotation olm.operatorframework.io/ignore (kubectl cod apply --ignore)"
            }
            _ => return self.apply(write, false, true),
        };
        self.requests.poll(&manifest.id, resource, self.cache, self.plan);
        let live = self.cache.live(&manifest.id);
        let rival = live.and_then(Live::controller).filter(|owner| self.records.member(&owner.uid).is_none());
        let change = match (live.map(|live| &live.editor), rival) {
            (None, _) => "it was deleted".into(),
            (_, Some(owner)) => format!("it was taken by {} {}", owner.kind, owner.name),
            (Some(Some(editor)), _) => format!("it was changed by the manager {editor:?}"),
            (Some(None), _) => "it was changed".into(),
        };
        State::Problem(Problem::waiting("Drifted", change + outlook))
    }

    fn apply(&mut self, write: Write, dry_run: bool, repair: bool) -> State {
        let Write { manifest, resource, circumstances } = write;
        let request = || {
            let apply =
                Apply::new(manifest, self.set, self.records, self.cache.live(&manifest.id), *circumstances);
            Request::Apply(Box::new(Apply { dry_run, repair, ..apply }))
        };
        let state = self.requests.send(&manifest.id, resource, self.cache, self.plan, request);
        match (state, self.cache.live(&manifest.id).and_then(|live| live.migrated)) {
            (State::Working, Some(count)) => {
                let message = format!(
                    "its stored objects are moving to a version that stays: {count} rewritten so far"
                );
                State::Problem(Problem::waiting("Migrating", message))
            }
            (state, _) => state,
        }
    }
}
