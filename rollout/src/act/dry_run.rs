//! Acts on assessments with reads and dry runs alone, to find out what a template would do.
//!
//! Where the controller would write to a record and go on, this assumes that the write has been made, and assesses
//! again. It takes every object to be healthy, and a pause to be over.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use k8s_openapi::api::rbac::v1::PolicyRule;
use objectset_openapi::{
    keys,
    v1::{ClusterObjectDeployment, ClusterObjectSet, DriftPolicy, FailurePolicy, LifecycleState},
};

use crate::{
    act::{finished, look_up, review_rights, revision_of_template},
    assess::{
        Assessed, ObjectStep, Release, Stage, Step, Steps, Target, Teardown, Unknown, UnsettledOccasion,
        Wait, assess,
    },
    base::{Account, Failure, ObjectId, Outcome, Resource},
    desired::{
        Declarations, Index, Keep, Manifest, RECOVERY, Records, Unmet, inventory::Entry, is_active, meta,
    },
    forecast::{Change, Preview, Trial, Trials, Verb},
    request::{Action, ObjectAction, PlanRequest, Reply, Request},
    rights::{AccessCheck, Review, least_rules},
    schedule::Schedule,
    state::{Group, Revision, Settings, Snapshot, index_other_groups},
    status::Report,
    write::{Apply, ApplyOptions, ApplyReply, ClaimChange},
};

/// The UID that stands for a record that does not exist yet.
const UNBORN: &str = "00000000-0000-0000-0000-000000000000";
/// Dry runs of an object that keeps changing, before it is left unchecked.
const TRIES: u32 = 3;

/// What a forecast needs next.
pub enum Question {
    /// The outcomes of these actions, for [`Forecast::answer`].
    Answers(Vec<Action>),
    /// The records of all other groups, for [`Forecast::see_other_groups`].
    OtherGroups,
    /// Nothing: this is the result.
    Nothing(Preview),
}

/// The forecast for one group.
pub struct Forecast {
    group: Group,
    index: Index,
    now: Timestamp,
    /// The revision of the template.
    number: i64,
    /// A Namespace that will be there, although no revision declares it.
    coming_namespace: Option<String>,
    knows_other_groups: bool,
    trials: HashMap<ObjectId, Trial>,
    conflicts: HashMap<ObjectId, u32>,
    /// By StatefulSet, what would become of its claims, or why that is not known.
    claims: HashMap<ObjectId, Outcome<Vec<ClaimChange>>>,
    /// The objects that would be released, and whether they would be marked as kept.
    released: Vec<(ObjectId, bool)>,
    /// The declared objects are done with, and the older revisions count as archived.
    tears_down: bool,
    /// The user may not list the claims that an object could own.
    is_blind_to_volumes: bool,
    preview: Preview,
}

impl Forecast {
    /// Starts from the `deployment` as it would be stored, and its revisions as they are.
    pub fn new(
        settings: impl Into<Arc<Settings>>,
        mut deployment: ClusterObjectDeployment,
        mut sets: Vec<ClusterObjectSet>,
        coming_namespace: Option<String>,
        now: Timestamp,
    ) -> Self {
        let mut group = Group::new(deployment.name().into(), settings.into());
        deployment.metadata.uid.get_or_insert(UNBORN.into());
        // A pause lets objects drift as that policy does, so that none can be taken to be as it was applied.
        if sets.iter().map(|set| &set.metadata).chain([&deployment.metadata]).any(keys::is_paused) {
            deployment.spec.drift_policy = Some(DriftPolicy::Report);
        }
        for record in sets.iter_mut().map(|set| &mut set.metadata).chain([&mut deployment.metadata]) {
            record.annotations.iter_mut().for_each(|annotations| drop(annotations.remove(keys::PAUSED)));
        }
        let phases = deployment.phases().to_vec();
        group.see_deployment(Some(deployment));
        sets.into_iter().for_each(|set| group.see_set(set, now));
        let (records, mut preview, mut number) = (group.records(), Preview::default(), 0);
        if let Some(deployment) = &mut group.deployment {
            let current = deployment.current(&records).map(|set| set.spec.revision);
            number = current.unwrap_or(deployment.highest_number(&records).unwrap_or(0) + 1);
            if current.is_none() {
                let mut set = revision_of_template(deployment, number, &records);
                set.spec.phases = phases;
                (set.metadata.uid, preview.revision) = (Some(UNBORN.into()), Some(number));
                group.see_set(set, now);
            } else {
                // Drift shows as the repairs that would undo it.
                Arc::make_mut(&mut deployment.object).spec.drift_policy = None;
            }
        }
        let (index, trials, conflicts, claims, released) = Default::default();
        Self {
            group,
            index,
            now,
            number,
            coming_namespace,
            knows_other_groups: false,
            trials,
            conflicts,
            claims,
            released,
            tears_down: false,
            is_blind_to_volumes: false,
            preview,
        }
    }

    /// The forecast that a request asks for, given the records that it names. It has no question about other groups,
    /// and leaves dependencies out.
    pub fn for_approval(
        request: &mut PlanRequest,
        deployment: ClusterObjectDeployment,
        mut sets: Vec<ClusterObjectSet>,
        now: Timestamp,
    ) -> Self {
        sets.extend(request.history.iter().map(|set| (**set).clone()));
        let mut forecast = Self::new(request.settings.clone(), deployment, sets, None, now);
        for (name, declarations) in std::mem::take(&mut request.neighbours) {
            forecast.index.update(&name, declarations);
        }
        if forecast.group.revisions.contains_key(&forecast.number) {
            forecast.assume_noted(keys::STARTED, &now.to_string());
        }
        Self { knows_other_groups: true, ..forecast }
    }

    /// The reads of kinds and Secrets that come first. None are left once the manifests are known.
    pub fn preparations(&mut self) -> Vec<Action> {
        // By the time that it matters, the revision will have stored all that it must.
        let declarations =
            Declarations { unknown_within: None, unknown_to_all: None, ..self.group.refresh() };
        self.index.update(&self.group.name, declarations);
        self.index.dependencies.update(&self.group.name, self.group.dependency_status());

        let mut schedule = Schedule::new(self.now, None);
        look_up(&mut self.group, &mut schedule);
        schedule.actions
    }

    /// The least rules that let the template's account roll it out, over the revisions that are there, and remove
    /// it. Call it once no [preparations](Self::preparations) are left. The error says what is not known.
    pub fn least_rules(&self) -> Result<BTreeMap<String, Vec<PolicyRule>>, String> {
        let Revision { content, rights, .. } = self.revision();
        let managed: HashSet<_> = rights.needs().iter().map(|need| &need.object).collect();
        if let Some(fault) = content.fault() {
            return Err(fault.message.clone());
        }
        if let Some(unknown) = content.manifests().find(|each| !managed.contains(&each.id)) {
            return Err(format!("{}: neither the cluster nor the input has its kind", unknown.id));
        }
        let reviews = self.group.revisions.values().map(|revision| &revision.rights);
        let needs = reviews.filter(|each| each.account() == rights.account()).flat_map(Review::needs);
        let policy = self.group.deployment.as_ref().and_then(|each| each.object.spec.failure_policy);
        Ok(least_rules(needs, policy == Some(FailurePolicy::Rollback)))
    }

    /// What it needs next. Answer that, and ask again until it needs nothing.
    pub fn next_question(&mut self) -> Question {
        loop {
            let preparations = self.preparations();
            if !preparations.is_empty() {
                return Question::Answers(preparations);
            }
            self.assume_claims_retained();
            let (records, reads) = (self.group.records(), self.reads());
            if reads.is_empty() {
                self.trust_applied_digest();
            }
            let mut stages = assess(&self.group, &records, &self.index, &HashMap::new(), self.now).revisions;
            let Some(Assessed { stage, .. }) = stages.remove(&self.number) else { return self.finish() };
            let question = match stage {
                Stage::LacksRights(AccessCheck::Pending | AccessCheck::Renewing) => Some(self.review()),
                Stage::LacksRights(_) => {
                    let message = Report::of(&stage, self.revision()).map(|report| report.message());
                    self.preview.obstacles.extend(message);
                    Some(self.finish())
                }
                Stage::Invalid => {
                    let fault = self.revision().content.fault().map(|fault| fault.message.clone());
                    self.preview.obstacles.extend(fault);
                    Some(self.finish())
                }
                _ if !reads.is_empty() => Some(Question::Answers(reads)),
                Stage::Waiting(Wait::Dependencies(_)) if !self.knows_other_groups => {
                    Some(Question::OtherGroups)
                }
                Stage::Waiting(Wait::Dependencies(unmet)) => self.assume_started(unmet),
                Stage::Waiting(Wait::Occasion(UnsettledOccasion::IsRecovery)) => {
                    self.assume_noted(keys::OCCASION, RECOVERY)
                }
                _ if self.tears_down => Some(self.see_teardowns(stages)),
                Stage::RollingOut(rollout) | Stage::Soaking(rollout, _) => {
                    self.see_rollout(rollout.steps, &records)
                }
                _ => Some(self.finish()),
            };
            if let Some(question) = question {
                return question;
            }
        }
    }

    /// Takes the end of an action, whose reply is set. The error says why no forecast can be made.
    pub fn answer(&mut self, action: Action, outcome: Outcome) -> Result<(), String> {
        let is_forbidden = outcome.as_ref().is_err_and(Failure::is_lack_of_rights);
        let is_refusal = action.was_refused();
        match (action, outcome) {
            (Action::FindVolumes { revision, scope, reply }, outcome) if outcome.is_ok() || is_forbidden => {
                let volumes = reply.resolve(outcome).unwrap_or_default();
                self.group.see_volumes(&revision, scope, &volumes, self.now);
                self.is_blind_to_volumes |= is_forbidden;
            }
            (Action::Object(ObjectAction { id, request: Request::Apply(apply, reply), .. }), outcome)
                if !is_refusal =>
            {
                self.see_trial(id, &apply, reply.resolve(outcome))
            }
            (Action::Object(ObjectAction { id, request: Request::GrowClaims(_, reply), .. }), outcome) => {
                self.claims.insert(id, reply.resolve(outcome));
            }
            // The review says so, with all else that the account lacks.
            (action @ Action::FetchSecret { account: Account::Service(_), .. }, outcome) if is_forbidden => {
                finished(&mut self.group, action, outcome, self.now)
            }
            (_, Err(failure)) => return Err(failure.message().unwrap_or("the cluster is changing").into()),
            (mut action, Ok(())) => {
                if let Action::Object(ObjectAction { request: Request::Survey { reply, .. }, .. }) =
                    &mut action
                    && let Some(Some(contents)) = reply.get_mut()
                {
                    self.released.iter().for_each(|(id, kept)| contents.assume_released(id, *kept));
                }
                finished(&mut self.group, action, Ok(()), self.now);
            }
        }
        Ok(())
    }

    /// Takes the records of the other groups. What they refer to is known from their inventories.
    pub fn see_other_groups(&mut self, snapshot: Snapshot) {
        index_other_groups(&mut self.index, snapshot, &self.group.name, &self.group.settings, self.now);
        self.knows_other_groups = true;
    }

    fn revision(&self) -> &Revision {
        &self.group.revisions[&self.number]
    }

    fn request(
        &self,
        revision: &Revision,
        id: &ObjectId,
        resource: &Arc<Resource>,
        request: Request,
    ) -> Action {
        // The rest is asked with the user's own rights, which stand in for the server's.
        let is_its_own = matches!(request, Request::Apply(..) | Request::GrowClaims(..))
            || revision.content.manifest(id).is_some() && matches!(request, Request::Read(_));
        let account = if is_its_own { revision.rights.account().clone() } else { Account::Server };
        let action =
            ObjectAction::new(revision.subject.clone(), id.clone(), resource.clone(), request, account);
        let changes = self.group.cache.objects.get(id).map_or(0, |cached| cached.changes);
        Action::Object(ObjectAction { changes, ..action })
    }

    /// A read of each object that some revision declares, unless it is known.
    fn reads(&self) -> Vec<Action> {
        let cache = &self.group.cache;
        let entries = self.group.revisions.values().flat_map(|each| each.objects());
        let unknown =
            entries.filter(|entry| cache.objects.get(&entry.id).is_none_or(|it| it.needs_reading()));
        let served: BTreeMap<_, _> =
            unknown.filter_map(|entry| Some((&entry.id, cache.resource(&entry.type_)?))).collect();
        let addressed =
            served.into_iter().filter(|(id, resource)| !resource.namespaced || !id.namespace.is_empty());
        addressed.map(|(id, resource)| self.request(self.revision(), id, resource, Request::read())).collect()
    }

    fn judge(&self) -> Trials<'_> {
        let content = &self.revision().content;
        Trials::of(content, &self.group.cache, &self.trials, self.coming_namespace.as_deref())
    }

    /// Whether anything would be deleted.
    fn concerns_other_groups(&self) -> bool {
        let (revision, cache) = (self.revision(), &self.group.cache);
        let may_go = |id: &ObjectId| {
            let live = cache.live(id);
            live.is_some_and(|live| {
                revision.content.manifest(id).is_none() || revision.requests.refusal(live).is_some()
            })
        };
        cache.objects.keys().any(may_go)
    }

    fn finish(&mut self) -> Question {
        let revision = self.group.revisions.get(&self.number);
        self.preview.content = revision.map(|it| it.content.digests.clone()).unwrap_or_default();
        Question::Nothing(std::mem::take(&mut self.preview))
    }

    fn review(&mut self) -> Question {
        let mut schedule = Schedule::new(self.now, None);
        if let Some(revision) = self.group.revisions.get_mut(&self.number) {
            review_rights(meta::uid(&revision.set.metadata), &mut revision.rights, &mut schedule);
        }
        if schedule.actions.is_empty() { self.finish() } else { Question::Answers(schedule.actions) }
    }

    fn assume_started(&mut self, unmet: Option<Unmet>) -> Option<Question> {
        match unmet {
            Some(unmet) if unmet.is_lasting => self.preview.obstacles.push(unmet.message),
            unmet => self.preview.delay = unmet.map(|unmet| unmet.message),
        }
        self.assume_noted(keys::STARTED, &self.now.to_string())
    }

    /// Annotates the revision, which leaves nothing to ask.
    fn assume_noted(&mut self, key: &str, value: &str) -> Option<Question> {
        let mut set = (*self.revision().set).clone();
        set.metadata.annotations.get_or_insert_default().insert(key.into(), value.into());
        self.group.see_set(set, self.now);
        None
    }

    /// Archives the older revisions, and takes their accounts to have their rights.
    fn assume_completed(&mut self, records: &Records) {
        for mut set in records.active().filter(|set| records.successor(set).is_some()).cloned() {
            set.spec.lifecycle_state = LifecycleState::Archived;
            self.group.see_set(set, self.now);
        }
        let leaving = self.group.revisions.values_mut().filter(|revision| !is_active(&revision.set));
        leaving.for_each(|revision| revision.rights = Review::new(Account::Server));
        self.tears_down = true;
    }

    /// Spares the dry runs of an installed revision whose objects are as it has applied them. Health is no part of
    /// a plan, so one with an object that has failed gets them all the same.
    fn trust_applied_digest(&mut self) {
        let Group { revisions, cache, .. } = &mut self.group;
        let has_failure = cache.objects.values().flat_map(|it| &it.live).any(|live| live.failure.is_some());
        if let Some(revision) = revisions.get_mut(&self.number).filter(|_| !has_failure) {
            revision.compare_applied_digest(cache, self.now);
        }
    }

    /// Takes the StatefulSets of a teardown as they will be once their claims no longer go with them.
    fn assume_claims_retained(&mut self) {
        let lives = self.group.cache.objects.values_mut().filter_map(|cached| cached.live.as_mut());
        for live in lives.filter(|_| self.tears_down) {
            live.owners.retain(|owner| !(live.id.is_claim() && owner.kind == "StatefulSet"));
            live.claim_policy
                .iter_mut()
                .for_each(|policy| (policy.deletes, policy.is_changing) = (false, false));
        }
    }

    /// Asks for what the steps of the template's revision leave open, and then sums them up.
    fn see_rollout(&mut self, steps: Steps, records: &Records) -> Option<Question> {
        let steps = Vec::from_iter(steps.phases.into_iter().flatten());
        let (revision, judge) = (self.revision(), self.judge());
        let objects = || revision.content.manifests().zip(&steps);
        let is_tried = |id| self.trials.contains_key(id) || revision.requests.predecessor(id).is_some();
        let untried = objects().filter(|(manifest, _)| !is_tried(&manifest.id));
        let dry_runs = untried.filter_map(|(manifest, next)| self.dry_run(manifest, next, &judge, records));
        let dry_runs = Vec::from_iter(
            dry_runs.chain(objects().filter_map(|(manifest, next)| self.growth(manifest, next))),
        );
        let own_steps = objects().map(|(manifest, next)| (manifest, &next.step));
        let displacements =
            steps.iter().flat_map(|next| &next.displacement).map(|it| (&it.predecessor, &it.step));
        let unsurveyed = own_steps
            .chain(displacements)
            .filter(|(_, step)| matches!(step, Step::Observe(Unknown::Volumes)));
        let unsurveyed = Vec::from_iter(unsurveyed.map(|(manifest, _)| manifest.id.clone()));
        if !dry_runs.is_empty() {
            return Some(Question::Answers(dry_runs));
        }
        if !self.knows_other_groups && self.concerns_other_groups() {
            return Some(Question::OtherGroups);
        }
        if !unsurveyed.is_empty() {
            return Some(Question::Answers(Vec::from_iter(self.find_volumes(self.number, &unsurveyed))));
        }
        let mut changes = Vec::new();
        for (manifest, next) in revision.content.manifests().zip(steps) {
            let first = next.displacement.as_ref().and_then(|displacement| {
                Change::of_predecessor(
                    displacement,
                    &manifest.id,
                    self.group.cache.live(&displacement.predecessor.id)?,
                )
            });
            changes.extend(first.filter(|first| changes.iter().all(|each: &Change| each.id != first.id)));
            let mut own = Change::of_declared(manifest, next, revision, &self.group, &judge);
            let claims = self.claims.get(&manifest.id);
            if let Some((own, Err(failure))) = own.as_mut().zip(claims) {
                own.note
                    .get_or_insert_default()
                    .push_str(&format!("; not checked: whether its claims grow: {failure}"));
            }
            changes
                .extend(own.into_iter().chain(claims.into_iter().flatten().flatten().map(Change::of_claim)));
        }
        self.preview.changes = changes;
        self.assume_completed(records);
        None
    }

    /// The dry run of a StatefulSet's wish for its claims, if the rollout would come to that.
    fn growth(&self, manifest: &Manifest, next: &ObjectStep) -> Option<Action> {
        let (revision, resource) = (self.revision(), self.group.cache.resource(&manifest.type_)?);
        let is_due = manifest.has_claim_templates
            && revision.set.status.completed_at.is_none()
            && !matches!(next.step, Step::Wait(_))
            && !self.claims.contains_key(&manifest.id);
        is_due.then(|| self.request(revision, &manifest.id, resource, Request::grow_claims(manifest, true)))
    }

    fn dry_run(
        &self,
        manifest: &Manifest,
        next: &ObjectStep,
        judge: &Trials,
        records: &Records,
    ) -> Option<Action> {
        let (revision, cache, stand_in) = (self.revision(), &self.group.cache, judge.stand_in(manifest));
        let options = ApplyOptions {
            previews: true,
            withholds_ttl: false,
            on_drift: None,
            ..next.options.as_deref()?.clone()
        };
        let tried = stand_in.as_ref().unwrap_or(manifest);
        let apply = Apply::new(tried, &revision.set, records, cache.live(&manifest.id), options);
        let request = Request::Apply(Apply { dry_run: true, ..apply }.into(), Reply::pending());
        Some(self.request(revision, &manifest.id, cache.exact_resource(&manifest.type_)?, request))
    }

    fn see_trial(&mut self, id: ObjectId, apply: &Apply, outcome: Outcome<ApplyReply>) {
        let (is_stand_in, conflicts) =
            (apply.manifest.id != id, self.conflicts.entry(id.clone()).or_default());
        if matches!(outcome, Err(Failure::Conflict)) && !is_stand_in && *conflicts < TRIES {
            *conflicts += 1;
            self.group.cache.objects.entry(id).or_default().stale = true;
        } else {
            self.trials.insert(id, Trial { outcome, is_stand_in });
        }
    }

    /// The search for the claims that these objects of a revision own.
    fn find_volumes(&mut self, number: i64, objects: &[ObjectId]) -> Option<Action> {
        let revision = self.group.revisions.get_mut(&number).filter(|_| !objects.is_empty())?;
        objects.iter().for_each(|id| revision.volumes.cover(id, self.group.cache.live(id)));
        Some(Action::FindVolumes {
            revision: revision.uid().into(),
            scope: revision.volumes.next().0.clone(),
            reply: Reply::pending(),
        })
    }

    /// The same for the objects that the older revisions would let go of.
    fn see_teardowns(&mut self, stages: BTreeMap<i64, Assessed>) -> Question {
        if !self.knows_other_groups && self.concerns_other_groups() {
            return Question::OtherGroups;
        }
        let (mut searches, mut surveys, mut released, mut changes) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (number, assessed) in stages {
            let Stage::TearingDown(Teardown { mut targets, .. }) = assessed.stage else { continue };
            let is_displaced =
                |id: &ObjectId| self.preview.changes.iter().any(|it| it.verb == Verb::Delete && it.id == *id);
            targets.retain(|Target { entry, .. }| {
                self.revision().content.manifest(&entry.id).is_none() && !is_displaced(&entry.id)
            });
            let unsurveyed =
                targets.iter().filter(|target| matches!(target.step, Step::Observe(Unknown::Volumes)));
            searches
                .extend(self.find_volumes(number, &Vec::from_iter(unsurveyed.map(|it| it.entry.id.clone()))));
            for Target { entry: Entry { id, type_, .. }, step, .. } in targets {
                match (&step, self.group.cache.resource(&type_)) {
                    (&Step::Observe(Unknown::Contents { with_owners }), Some(resource)) => {
                        let revision = &self.group.revisions[&number];
                        surveys.push(self.request(revision, &id, resource, Request::survey(with_owners)))
                    }
                    (Step::Release(Release::Spared { mark_kept, .. }), _) => released.push((
                        id.clone(),
                        *mark_kept == Some(Keep::Always) || (mark_kept.is_some() && id.is_volume()),
                    )),
                    (Step::Release(Release::Claim { is_discarded: false, .. }), _) => {
                        released.push((id.clone(), false))
                    }
                    _ => {}
                }
                changes.extend(self.group.cache.live(&id).and_then(|live| Change::of_dropped(live, step)));
            }
        }
        self.released = released;
        // What a container holds depends on what is released, and that on the claims.
        if let Some(actions) = [searches, surveys].into_iter().find(|actions| !actions.is_empty()) {
            return Question::Answers(actions);
        }
        let deletions = changes.iter_mut().filter(|change| change.verb == Verb::Delete);
        for Change { note, .. } in deletions.filter(|_| self.is_blind_to_volumes) {
            note.get_or_insert_default().push_str("; not checked: whether it owns a claim, and so stays");
        }
        self.preview.changes.extend(changes.into_iter().rev());
        self.finish()
    }
}
