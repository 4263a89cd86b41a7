//! Says whose turn it is in an active revision, phase by phase.

use std::collections::{BTreeSet, HashSet};

use objectset_openapi::{
    keys,
    progress::{ALTERED, CLAIMS_DIFFER, NOT_AWAITED, NOT_REPAIRED},
    v1::PhaseState,
};

use crate::{
    assess::{
        Cause, Diagnosis, Displacement, ObjectStep, Obstacle, PhaseProgress, Problem, RevisionTask, Settled,
        Situation, State, Step, Steps, Task, Unhealthy, Unknown, Work, failed_hook_expiry,
    },
    base::{Container, Failure, Identity},
    desired::{Manifest, Records},
    observed::{Cache, KnownDrift, Live, Ownership},
    state::{Revision, recorded},
    write::WAS_DELETED,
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

/// Where the rollout of one revision stands.
pub struct Rollout {
    /// The next step of each object, whether or not its turn has come.
    pub steps: Steps,
    pub phases: Vec<PhaseProgress>,
    /// The name of the newer revision that has overtaken it before it completed.
    pub overtaken_by: Option<String>,
}

impl Rollout {
    /// Adds the steps whose turn has come to `work`.
    pub fn of(steps: Steps, revision: &Revision, situation: &Situation, work: &mut Work) -> Self {
        let (set, successor) = (&*revision.set, situation.records.successor(&revision.set));
        let mut pass = Pass {
            revision,
            records: situation.records,
            cache: situation.cache,
            diagnosis: Diagnosis::new(revision, successor.is_some(), situation.now),
            may_write: steps.may_write,
            completed: steps.completed,
            replacing: BTreeSet::new(),
            lacking: HashSet::new(),
            work,
        };
        set.status.failed_hook.as_ref().map(|failed| pass.work.has_come(failed_hook_expiry(failed)));
        let (mut earlier_done, mut earlier_healthy, declared) = (true, true, &revision.content.phases);
        let last_of_objects =
            declared.iter().rposition(|phase| phase.iter().flatten().any(|it| it.hook.is_none()));
        let phases = steps.phases.iter().zip(declared).enumerate().map(|(index, (steps, manifests))| {
            // Hooks that come after all else wait until that is healthy.
            let is_due = earlier_done && (earlier_healthy || Some(index) <= last_of_objects);
            let mut phase = pass.phase(manifests.iter().flatten().zip(steps).collect(), is_due);
            let stored = set.status.phases.get(index).map(|stored| stored.status);
            phase.was_reached =
                stored.is_some_and(|it| !matches!(it, PhaseState::Pending | PhaseState::Unknown));
            phase.withhold_values(situation);
            earlier_done &= phase.is_done();
            earlier_healthy &= phase.unhealthy == 0;
            phase
        });
        let phases = phases.collect();
        pass.replacing.extend(displaced(revision, situation));
        pass.work.revision.push(RevisionTask::Replacing(pass.replacing));
        let overtaken_by =
            successor.filter(|_| set.status.completed_at.is_none()).map(|newer| newer.name().into());
        Self { steps, phases, overtaken_by }
    }

    /// Whether every object is applied and healthy.
    pub fn is_ready(&self) -> bool {
        self.phases.iter().all(|phase| phase.reached && phase.is_done() && phase.unhealthy == 0)
    }
}

/// The digests of the dropped objects that the revision has noted as going ahead of their turn.
fn displaced<'a>(
    revision: &'a Revision,
    situation: &Situation<'a>,
) -> impl Iterator<Item = String> + use<'a> {
    let has_note = revision.set.status.completed_at.is_none()
        && recorded(&revision.set, keys::REPLACING).next().is_some();
    let older = situation.revisions.range(..revision.set.spec.revision).filter(move |_| has_note);
    let ids = older.flat_map(|(_, older)| older.content.manifests()).map(|manifest| &manifest.id);
    ids.filter(|id| revision.content.manifest(id).is_none() && revision.is_replacing(id))
        .map(|id| id.digest())
}

/// One pass over the phases of a revision.
struct Pass<'a> {
    revision: &'a Revision,
    records: &'a Records,
    cache: &'a Cache,
    diagnosis: Diagnosis<'a>,
    work: &'a mut Work,
    may_write: bool,
    completed: bool,
    replacing: BTreeSet<String>,
    /// The Namespaces and definitions of the phases so far that are not in place.
    lacking: HashSet<Container<'a>>,
}

impl<'a> Pass<'a> {
    fn phase(&mut self, objects: Vec<(&'a Manifest, &ObjectStep)>, earlier_done: bool) -> PhaseProgress {
        let lacking: Vec<_> =
            objects.iter().filter_map(|(manifest, each)| self.lacking_container(manifest, each)).collect();
        self.lacking.extend(lacking);

        let may_start = self.records.successor(&self.revision.set).is_none()
            || objects.iter().any(|(_, each)| each.started);
        let reached = self.completed || (earlier_done && may_start);
        let mut progress = PhaseProgress { reached, ..Default::default() };
        let preflight = if progress.reached { self.preflight(&objects) } else { Preflight::Closed };
        let others_are_written = objects.iter().all(|(manifest, each)| {
            manifest.id.intercepts_requests() || each.is_in_hand() || self.awaits_container(manifest)
        });
        let mut hooks_are_done = true;
        for (manifest, next) in objects {
            let preflight = match preflight {
                Preflight::Closed => Preflight::Closed,
                // Hooks run one after the other, and each may need those before it.
                _ if manifest.hook.is_some() && hooks_are_done => Preflight::Open,
                _ if manifest.hook.is_some() => Preflight::Closed,
                // A new webhook must not turn away the workload that is to answer it.
                Preflight::Open
                    if manifest.id.intercepts_requests()
                        && matches!(next.step, Step::Create(Cause::NewRevision))
                        && !others_are_written
                        && !self.completed =>
                {
                    Preflight::Closed
                }
                preflight => preflight,
            };
            self.count(manifest, &next.step, &mut progress);
            let compare_at =
                self.drift(&manifest.id).and_then(|drift| drift.due(self.cache.live(&manifest.id)?));
            compare_at.map(|due| self.work.has_come(due));
            let state = match next.displacement.as_ref().filter(|_| progress.reached && self.may_write) {
                Some(displacement) => self.displace(displacement, manifest, next, preflight),
                None => self.turn(manifest, next, preflight),
            };
            let state = match (state, self.revision.failed_hook(&manifest.id)) {
                (_, Some(failed)) if matches!(next.step, Step::Delete(_) | Step::Observe(_)) => {
                    State::Problem(Problem::of_failed_hook(failed))
                }
                (state, _) => state,
            };
            hooks_are_done &= manifest.hook.is_none() || matches!(state, State::Done);
            let resource = self.cache.resource(&manifest.type_);
            progress.add(&manifest.id, resource, state);
            self.notes(manifest, &next.step).for_each(|note| progress.note(&manifest.id, resource, note));
        }
        progress
    }

    /// How the object differs from its manifest, if that is known and is to stay so.
    fn drift(&self, id: &Identity) -> Option<&'a KnownDrift> {
        let cached = self.cache.objects.get(id).filter(|_| self.records.reports_drift(&self.revision.set))?;
        cached.drift_from(self.revision.uid())
    }

    /// What there is to know about an object that is as declared, beside its health.
    fn notes(&self, Manifest { id, .. }: &Manifest, step: &Step) -> impl Iterator<Item = Problem> + use<> {
        let exemption =
            if let Step::Leave(Settled::Exempt(why)) = step { vec![why.clone()] } else { Vec::new() };
        let cached = self.cache.objects.get(id).filter(|_| step.is_synced());
        let alteration = cached.and_then(|cached| cached.applied.as_ref()?.alteration.as_deref());
        let claims = self.revision.claims.get(id).map(|grown| grown.remarks.clone()).unwrap_or_default();
        let drift = self.drift(id).filter(|_| step.is_synced()).map(|drift| drift.fields.to_string());
        let notes = [
            (NOT_REPAIRED, Vec::from_iter(drift)),
            (NOT_AWAITED, exemption),
            (ALTERED, Vec::from_iter(alteration.map(String::from))),
            (CLAIMS_DIFFER, claims),
        ];
        notes
            .into_iter()
            .filter(|(_, messages)| !messages.is_empty())
            .map(|(code, messages)| Problem::note(code, messages))
    }

    /// Whether it is a hook that only remains to be deleted, which holds nothing up.
    fn is_spent(&self, manifest: &Manifest, step: &Step) -> bool {
        let may_be_deleted = matches!(step, Step::Delete(_) | Step::Observe(Unknown::Volumes));
        may_be_deleted && self.completed && manifest.hook.is_some()
    }

    /// Adds an object to the counts of its phase.
    fn count(&self, manifest: &Manifest, step: &Step, progress: &mut PhaseProgress) {
        let live = self.cache.live(&manifest.id);
        let is_spent = self.is_spent(manifest, step);
        let is_ready =
            is_spent || matches!(step, Step::Leave(Settled::Ready | Settled::Exempt(_) | Settled::Idle));
        let is_synced = is_spent || (step.is_synced() && self.drift(&manifest.id).is_none());
        progress.present += i64::from(live.is_some());
        progress.synced += i64::from(is_synced);
        // The revision that took an object over answers for its health.
        progress.healthy += i64::from(is_spent || matches!(step, Step::Leave(_)));
        let ownership =
            |live| Ownership::of(live, self.revision.set.spec.revision, manifest.shared, self.records);
        if live.map(ownership).is_some_and(Ownership::is_the_groups) {
            progress.owned.present += 1;
            progress.owned.synced += i64::from(is_synced);
            progress.owned.ready += i64::from(is_ready && is_synced);
        }
    }

    fn lacking_container(&self, manifest: &'a Manifest, next: &ObjectStep) -> Option<Container<'a>> {
        let container = manifest.as_container()?;
        let exists = self.cache.live(&manifest.id).is_some_and(|live| live.terminating.is_none());
        (!exists || !(self.completed || next.is_in_hand())).then_some(container)
    }

    fn awaits_container(&self, manifest: &Manifest) -> bool {
        !self.lacking.is_empty() && manifest.id.containers().iter().any(|each| self.lacking.contains(each))
    }

    /// Opens when every pending write has passed its dry run. A single write is its own dry run.
    fn preflight(&self, objects: &[(&Manifest, &ObjectStep)]) -> Preflight {
        let mut pending = objects.iter().filter(|(manifest, each)| {
            manifest.hook.is_none() && !each.is_in_hand() && !self.awaits_container(manifest)
        });
        let checked = |(manifest, each): &(&Manifest, &ObjectStep)| {
            matches!(each.step, Step::Replace(_))
                || each
                    .displacement
                    .as_ref()
                    .is_some_and(|it| matches!(it.step, Step::Delete(_) | Step::Observe(_)))
                || (each.step.cause() == Some(Cause::NewRevision)
                    && self.revision.requests.is_checked(&manifest.id))
        };
        if self.completed || pending.clone().nth(1).is_none() || pending.all(checked) {
            Preflight::Open
        } else {
            Preflight::DryRun
        }
    }

    /// Adds the object's task, if its turn has come, and says where it stands.
    fn turn(&mut self, manifest: &Manifest, next: &ObjectStep, preflight: Preflight) -> State {
        let (Manifest { id, type_, .. }, &ObjectStep { ref step, started, replacing, .. }) = (manifest, next);
        let waits = (preflight == Preflight::Closed && !started) || self.awaits_container(manifest);
        match step {
            Step::Leave(Settled::Idle) => return State::Done,
            Step::Observe(Unknown::Volumes) if self.is_spent(manifest, step) => {
                self.work.add(id, type_, Task::FindVolumes);
                return State::Done;
            }
            _ => {}
        }
        self.replacing.extend(replacing.then(|| id.digest()));
        if self.cache.exact_resource(type_).is_none() {
            return if waits { State::Waiting } else { self.discover(manifest) };
        }
        let is_dry_run = preflight == Preflight::DryRun && !started;
        match step {
            Step::Leave(Settled::Superseded) => State::Superseded,
            Step::Leave(_) => self.settle(manifest),
            Step::Observe(Unknown::Probes) => {
                self.work.add(id, type_, Task::Probe);
                State::Working
            }
            Step::Update(Cause::Restart) => self.apply(manifest, next, false, true),
            Step::Observe(Unknown::Reply) => State::Working,
            Step::Wait(obstacle @ Obstacle::Health(unhealthy)) if started || !waits => {
                self.wait_for_health(manifest, obstacle.problem(), unhealthy)
            }
            _ if waits && !(started && matches!(step, Step::Wait(Obstacle::Probes(_)))) => State::Waiting,
            Step::Wait(obstacle) => self.wait(manifest, obstacle),
            Step::Create(Cause::Drift) | Step::Update(Cause::Drift) | Step::Adopt(Cause::Drift) => {
                self.repair(manifest, next)
            }
            Step::Create(_)
            | Step::Update(_)
            | Step::Adopt(_)
            | Step::Replace(_)
            | Step::TakeControl
            | Step::GrowClaims
                if !self.may_write =>
            {
                State::Waiting
            }
            Step::TakeControl => self.request(manifest, Task::TakeControl),
            Step::GrowClaims => self.request(manifest, Task::GrowClaims),
            Step::Update(Cause::Rerun) => self.apply(manifest, next, true, false),
            Step::Create(_) | Step::Update(_) | Step::Adopt(_)
                if is_dry_run && self.revision.requests.is_checked(id) =>
            {
                State::Waiting
            }
            Step::Create(_) | Step::Update(_) | Step::Adopt(_) => {
                self.apply(manifest, next, is_dry_run, self.completed)
            }
            Step::Replace(_) if is_dry_run => State::Waiting,
            // After a restart, only this note keeps an older revision from creating the old object again.
            Step::Replace(_) if !replacing && manifest.hook.is_none() => {
                self.replacing.insert(id.digest());
                State::Working
            }
            Step::Replace(deletion) => self.request(manifest, Task::Delete(deletion.clone())),
            Step::Delete(deletion) => {
                self.work.add(id, type_, Task::Delete(deletion.clone()));
                State::Done
            }
            Step::Observe(Unknown::Volumes) => {
                self.work.add(id, type_, Task::FindVolumes);
                State::awaiting(self.revision.volumes.fault())
            }
            Step::Observe(_) => self.request(manifest, Task::Read),
            // Only a teardown lets go of objects.
            Step::HandOver(..) | Step::PassOn | Step::RetainClaims | Step::Release(_) => State::Waiting,
        }
    }

    /// Adds the task for the object's predecessor, and says where the object stands.
    fn displace(
        &mut self,
        displacement: &Displacement,
        manifest: &Manifest,
        next: &ObjectStep,
        preflight: Preflight,
    ) -> State {
        let Displacement { predecessor, step, .. } = displacement;
        match step {
            Step::Wait(obstacle) => {
                self.work.await_other_groups(obstacle);
                // The object goes on trying, since room may be made in another way.
                match (self.turn(manifest, next, preflight), obstacle.problem()) {
                    (State::Problem(own) | State::Unhealthy(Some(own)), Some(problem))
                        if next.step.is_synced() =>
                    {
                        let is_held = matches!(next.step, Step::Wait(Obstacle::Probes(_)));
                        let problem = Problem { root: own.root, reason: own.reason, ..problem };
                        if is_held { State::Problem(problem) } else { State::Unhealthy(Some(problem)) }
                    }
                    (state, problem) => {
                        problem.filter(|_| !next.step.is_synced()).map_or(state, State::Problem)
                    }
                }
            }
            Step::Observe(Unknown::Volumes) => {
                self.work.add(&predecessor.id, &predecessor.type_, Task::FindVolumes);
                State::awaiting(self.revision.volumes.fault())
            }
            Step::Delete(_) if preflight != Preflight::Open => State::Waiting,
            // Only this note keeps the older revision from creating it again.
            Step::Delete(_) if !self.revision.is_replacing(&predecessor.id) => {
                self.replacing.insert(predecessor.id.digest());
                State::Working
            }
            Step::Delete(deletion) => self.request(predecessor, Task::Delete(deletion.clone())),
            _ => self.request(predecessor, Task::Read),
        }
    }

    fn request(&mut self, manifest: &Manifest, task: Task) -> State {
        self.work.add(&manifest.id, &manifest.type_, task);
        State::awaiting(self.revision.requests.fault(&manifest.id))
    }

    fn settle(&mut self, Manifest { id, type_, expires, hook, .. }: &Manifest) -> State {
        if self.revision.requests.knows(id) {
            self.work.add(id, type_, Task::Settle);
        }
        // A Job that is unchanged counts as this revision's run too.
        if id.is_job() && !self.revision.has_run(id) {
            let has_expired = *expires && hook.is_none() && self.cache.live(id).is_none();
            self.work.add(id, type_, if has_expired { Task::InheritRun } else { Task::CountRun });
        }
        if self.cache.live(id).is_some_and(|live| live.group.is_none()) {
            self.work.add(id, type_, Task::Poll);
        }
        State::Done
    }

    fn wait(&mut self, Manifest { id, type_, .. }: &Manifest, obstacle: &Obstacle) -> State {
        self.work.await_other_groups(obstacle);
        self.work.poll(id, type_, self.cache);
        match (obstacle.problem(), self.cache.objects.get(id)) {
            (Some(problem), Some(cached))
                if [Problem::PROBE_FAILED, Problem::HOOK_FAILED].contains(&problem.code) =>
            {
                self.diagnosis
                    .explain(problem, cached, type_, true, self.work)
                    .map_or(State::Working, State::Problem)
            }
            (problem, _) => problem.map_or(State::Waiting, State::Problem),
        }
    }

    fn wait_for_health(
        &mut self,
        manifest: &Manifest,
        problem: Option<Problem>,
        unhealthy: &Unhealthy,
    ) -> State {
        let (Manifest { id, type_, .. }, Unhealthy { hint, until, predates_upgrade, .. }) =
            (manifest, unhealthy);
        self.work.poll(id, type_, self.cache);
        hint.iter().for_each(|hint| self.work.add(id, type_, Task::Ask(hint.clone())));
        until.map(|time| self.work.has_come(time));
        let explain = |(problem, cached): (_, &Box<_>)| {
            self.diagnosis.explain(problem, cached, type_, !predates_upgrade, self.work)
        };
        State::Unhealthy(problem.zip(self.cache.objects.get(id)).and_then(explain))
    }

    fn apply(&mut self, manifest: &Manifest, next: &ObjectStep, dry_run: bool, repair: bool) -> State {
        let options = next.options.clone().unwrap_or_default();
        let state = self.request(manifest, Task::Apply { options, dry_run, repair });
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

    fn discover(&mut self, manifest: &Manifest) -> State {
        self.work.add(&manifest.id, &manifest.type_, Task::Discover);
        let Some(attempt) = self.cache.kinds.get(&manifest.type_).map(|kind| &kind.attempt) else {
            return State::Working;
        };
        let [_, definition] = manifest.id.containers();
        let defined_here =
            || self.revision.content.manifests().any(|each| each.as_container() == Some(definition));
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

    fn repair(&mut self, manifest: &Manifest, next: &ObjectStep) -> State {
        let applied = self.cache.objects.get(&manifest.id).and_then(|cached| cached.applied.as_ref());
        let advice = match applied.and_then(|applied| applied.delayed_until()) {
            _ if !self.may_write => "",
            Some(due) if !self.work.has_come(due) => {
                " again and again, so repairs are slowing down: stop that, or list the field in the annotation olm.operatorframework.io/ignore (kubectl cod apply --ignore)"
            }
            _ => return self.apply(manifest, next, false, true),
        };
        self.work.poll(&manifest.id, &manifest.type_, self.cache);
        let live = self.cache.live(&manifest.id);
        let rival = live.and_then(Live::controller).filter(|owner| self.records.member(&owner.uid).is_none());
        let change = match (live.map(|live| &live.editor), rival) {
            (None, _) => WAS_DELETED.into(),
            (_, Some(owner)) => format!("it was taken by {} {}", owner.kind, owner.name),
            (Some(Some(editor)), _) => format!("it was changed by the manager {editor:?}"),
            (Some(None), _) => "it was changed".into(),
        };
        State::Problem(Problem::waiting(Problem::DRIFTED, change + advice))
    }
}
