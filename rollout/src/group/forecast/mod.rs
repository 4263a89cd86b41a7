//! What a template would do to the cluster: the controller's own steps, tried as dry runs.
//!
//! A [`Forecast`] says what it needs to know, and none of its requests writes anything. It takes every object
//! to pass its probes.

mod change;
mod trial;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

pub use change::{Change, Verb};
use jiff::Timestamp;
use k8s_openapi::api::rbac::v1::PolicyRule;
use objectset_openapi::{
    keys,
    v1::{ClusterObjectDeployment, ClusterObjectSet, FailurePolicy, LifecycleState},
};

use self::trial::{Prospects, Trial};
use super::{Group, declarations::index_other_groups};
use crate::{
    Account, Action, Apply, Failure, ObjectAction, ObjectId, Outcome, Plan, Reply, Request, Resource,
    Settings, Snapshot, Volumes,
    decide::{
        assessment::Steps,
        revision::Revision,
        step::{Release, Situation, Step, TemplateState, Unknown},
    },
    desired::{
        dependencies::has_started,
        hook::RECOVERY,
        index::{Declarations, Index},
        keep::Keep,
        meta,
        records::{Records, is_active},
    },
    rights::{
        least_rules,
        review::{Clearance, Review},
    },
};

/// The UID that stands for a record that does not exist yet.
const UNBORN: &str = "00000000-0000-0000-0000-000000000000";
/// Dry runs of an object that keeps changing, before it is left unchecked.
const TRIES: u32 = 3;

/// What a forecast needs next.
pub enum Need {
    /// The outcomes of these actions, for [`Forecast::answer`].
    Answers(Vec<Action>),
    /// The records of all other groups, for [`Forecast::see_other_groups`].
    OtherGroups,
    /// Nothing: this is the result.
    Nothing(Outlook),
}

/// What would happen.
#[derive(Default)]
pub struct Outlook {
    /// The number of the revision that would be made, if one would.
    pub revision: Option<i64>,
    /// The objects that would be touched or that stand in the way, in the order of the rollout.
    pub changes: Vec<Change>,
    /// What would keep the whole revision from rolling out.
    pub obstacles: Vec<String>,
    /// What it would wait for first.
    pub delay: Option<String>,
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
    /// The objects that would be released, and whether they would be marked as kept.
    released: Vec<(ObjectId, bool)>,
    /// The declared objects are done with, and the older revisions count as archived.
    tears_down: bool,
    /// The user may not list the claims that an object could own.
    is_blind_to_volumes: bool,
    outlook: Outlook,
}

impl Forecast {
    /// Starts from the `deployment` as it would be stored, and its revisions as they are.
    pub fn new(
        settings: Settings,
        mut deployment: ClusterObjectDeployment,
        sets: Vec<ClusterObjectSet>,
        coming_namespace: Option<String>,
        now: Timestamp,
    ) -> Self {
        let mut group = Group::new(deployment.name().into(), settings.into());
        deployment.metadata.uid.get_or_insert(UNBORN.into());
        let phases = deployment.phases().to_vec();
        group.see_deployment(Some(deployment));
        sets.into_iter().for_each(|set| group.see_set(set, now));
        let (records, mut outlook, mut number) = (group.records(), Outlook::default(), 0);
        if let Some(deployment) = &group.deployment {
            let current = deployment.current(&records).map(|set| set.spec.revision);
            number = current.unwrap_or(deployment.highest_number(&records).unwrap_or(0) + 1);
            if current.is_none() {
                let mut set = deployment.revision(number, &records);
                set.spec.phases = phases;
                (set.metadata.uid, outlook.revision) = (Some(UNBORN.into()), Some(number));
                group.see_set(set, now);
            }
        }
        let (index, trials, conflicts, released) = Default::default();
        Self {
            group,
            index,
            now,
            number,
            coming_namespace,
            knows_other_groups: false,
            trials,
            conflicts,
            released,
            tears_down: false,
            is_blind_to_volumes: false,
            outlook,
        }
    }

    /// The reads of kinds and Secrets that come first. None are left once the manifests are known.
    pub fn preparations(&mut self) -> Vec<Action> {
        // By the time that it matters, the revision will have stored all that it must.
        let declarations =
            Declarations { unknown_within: None, unknown_to_all: None, ..self.group.reshape() };
        self.index.update(&self.group.name, declarations);
        self.index.dependencies.update(&self.group.name, self.group.standing());

        let mut plan = Plan::new(self.now);
        self.group.secrets.plan_reads(&mut plan);
        self.group.cache.discover_new(&mut plan);
        plan.actions
    }

    /// The least rules that let the template's account roll it out, over the revisions that are there, and remove
    /// it. Call it once no [preparations](Self::preparations) are left. The error says what is not known.
    pub fn least_rules(&self) -> Result<BTreeMap<String, Vec<PolicyRule>>, String> {
        let Revision { content, rights, .. } = self.revision();
        let managed: HashSet<_> = rights.needs().iter().map(|need| &need.object).collect();
        if let Some(fault) = content.unresolved.as_ref().or(content.invalid.as_ref()) {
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

    /// What it needs next.
    pub fn need(&mut self) -> Need {
        let preparations = self.preparations();
        if !preparations.is_empty() {
            return Need::Answers(preparations);
        }
        let Revision { set, rights, .. } = self.revision();
        if let Some(review) = rights.action(self.revision().uid()).filter(|_| !rights.is_answered()) {
            return Need::Answers(vec![review]);
        }
        if let Clearance::Withheld(report) = rights.clearance(set, self.now, |_, _| true) {
            return Need::Nothing(Outlook {
                obstacles: vec![report.message],
                ..std::mem::take(&mut self.outlook)
            });
        }
        let (records, mut actions) = (self.group.records(), self.reads());
        if actions.is_empty() && self.revision().finds_group_running(&records, &self.group.cache) {
            let mut set = (*self.revision().set).clone();
            set.metadata.annotations.get_or_insert_default().insert(keys::OCCASION.into(), RECOVERY.into());
            self.group.see_set(set, self.now);
            return self.need();
        }
        if actions.is_empty() && !self.tears_down {
            actions = self.dry_runs(&records);
        }
        match (actions.is_empty(), self.tears_down) {
            (false, _) => Need::Answers(actions),
            _ if !self.knows_other_groups && self.concerns_other_groups() => Need::OtherGroups,
            (_, false) => self.roll_out(&records),
            (_, true) => self.tear_down(&records),
        }
    }

    /// Takes the outcome of an action. The error says why no forecast can be made.
    pub fn answer(&mut self, action: Action, mut outcome: Outcome) -> Result<(), String> {
        match (&action, &mut outcome) {
            (Action::FindVolumes { revision, scope }, Ok(Reply::Volumes(volumes))) => {
                self.group.see_volumes(revision, scope.clone(), volumes, self.now);
                return Ok(());
            }
            (Action::FindVolumes { revision, scope }, Err(failure)) if failure.is_lack_of_rights() => {
                self.group.see_volumes(revision, scope.clone(), &Volumes::default(), self.now);
                self.is_blind_to_volumes = true;
                return Ok(());
            }
            (Action::Object(ObjectAction { request: Request::Apply(_), .. }), Err(Failure::Immutable(_))) => {
            }
            (Action::Object(ObjectAction { id, request: Request::Apply(apply), .. }), _) => {
                self.see_trial(id, apply, outcome);
                return Ok(());
            }
            (_, Ok(Reply::Contents(contents))) => {
                self.released.iter().for_each(|(id, kept)| contents.assume_released(id, *kept))
            }
            // The review says so, with all else that the account lacks.
            (Action::FetchSecret { account: Account::Service(_), .. }, Err(failure))
                if failure.is_lack_of_rights() => {}
            (_, Err(failure)) => return Err(failure.message().unwrap_or("the cluster is changing").into()),
            _ => {}
        }
        self.group.finished(action, outcome, self.now);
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

    fn with_situation<T>(&self, records: &Records, decide: impl FnOnce(&Situation) -> T) -> T {
        let (Group { revisions, cache, .. }, changing_hands) = (&self.group, &HashMap::new());
        let template = TemplateState::HasRevision;
        decide(&Situation {
            records,
            revisions,
            cache,
            index: &self.index,
            changing_hands,
            template,
            now: self.now,
        })
    }

    fn request(
        &self,
        revision: &Revision,
        id: &ObjectId,
        resource: &Arc<Resource>,
        request: Request,
    ) -> Action {
        let subject = meta::as_subject(&*revision.set, &self.group.settings.api_version);
        // The rest is asked with the user's own rights, which stand in for the server's.
        let is_its_own = matches!(request, Request::Apply(_))
            || revision.content.manifest(id).is_some() && matches!(request, Request::Read);
        let account = if is_its_own { revision.rights.account().clone() } else { Account::Server };
        let action = ObjectAction::new(subject.into(), id.clone(), resource.clone(), request, account);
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
        addressed.map(|(id, resource)| self.request(self.revision(), id, resource, Request::Read)).collect()
    }

    fn prospects(&self) -> Prospects<'_> {
        Prospects::of(
            &self.revision().content,
            &self.group.cache,
            &self.trials,
            self.coming_namespace.as_deref(),
        )
    }

    /// A dry run of each write that has had none.
    fn dry_runs(&self, records: &Records) -> Vec<Action> {
        let (revision, cache, prospects) = (self.revision(), &self.group.cache, self.prospects());
        let steps = self.with_situation(records, |situation| Steps::of(revision, situation));
        let assessed =
            revision.content.manifests().zip(steps.into_iter().flat_map(|all| all.phases).flatten());
        let untried = assessed.filter(|(manifest, _)| !self.trials.contains_key(&manifest.id));
        let dry_runs = untried.filter_map(|(manifest, each)| {
            let (mut circumstances, resource) =
                (*each.circumstances?, cache.exact_resource(&manifest.type_)?);
            circumstances.previews = true;
            let stand_in = prospects.stand_in(manifest);
            let apply = Apply::new(
                stand_in.as_ref().unwrap_or(manifest),
                &revision.set,
                records,
                cache.live(&manifest.id),
                circumstances,
            );
            Some(self.request(
                revision,
                &manifest.id,
                resource,
                Request::Apply(Apply { dry_run: true, ..apply }.into()),
            ))
        });
        dry_runs.collect()
    }

    fn see_trial(&mut self, id: &ObjectId, apply: &Apply, outcome: Outcome) {
        let (is_stand_in, conflicts) =
            (apply.manifest.id != *id, self.conflicts.entry(id.clone()).or_default());
        if matches!(outcome, Err(Failure::Conflict)) && !is_stand_in && *conflicts < TRIES {
            *conflicts += 1;
            self.group.cache.objects.entry(id.clone()).or_default().stale = true;
        } else {
            self.trials.insert(id.clone(), Trial { outcome, is_stand_in });
        }
    }

    /// Whether anything would be deleted or waited for.
    fn concerns_other_groups(&self) -> bool {
        let (revision, cache) = (self.revision(), &self.group.cache);
        let may_go = |id: &ObjectId| {
            let live = cache.live(id);
            live.is_some_and(|live| {
                revision.content.manifest(id).is_none() || revision.requests.refusal(live).is_some()
            })
        };
        !has_started(&revision.set) || cache.objects.keys().any(may_go)
    }

    /// The search for the claims that these objects own, if there are any such objects.
    fn find_volumes(&self, revision: &Revision, objects: Vec<&ObjectId>) -> Option<Action> {
        let mut scope = revision.volumes.scope();
        objects.iter().for_each(|id| scope.add(id, self.group.cache.live(id)));
        (!objects.is_empty()).then(|| Action::FindVolumes { revision: revision.uid().into(), scope })
    }

    /// Takes the StatefulSets as they will be once their claims no longer go with them.
    fn assume_claims_retained(&mut self) {
        let lives = self.group.cache.objects.values_mut().filter_map(|cached| cached.live.as_mut());
        for live in lives {
            live.owners.retain(|owner| !(live.id.is_claim() && owner.kind == "StatefulSet"));
            live.claim_policy
                .iter_mut()
                .for_each(|policy| (policy.deletes, policy.is_changing) = (false, false));
        }
    }

    /// Sums the declared objects up, and goes on as if the revision had completed.
    fn roll_out(&mut self, records: &Records) -> Need {
        let (revision, prospects) = (self.revision(), self.prospects());
        let Some(steps) = self.with_situation(records, |situation| Steps::of(revision, situation)) else {
            let fault = revision.content.unresolved.as_ref().or(revision.content.invalid.as_ref());
            let obstacles = fault.map(|fault| fault.message.clone()).into_iter().collect();
            return Need::Nothing(Outlook { obstacles, ..std::mem::take(&mut self.outlook) });
        };
        let assessed = Vec::from_iter(revision.content.manifests().zip(steps.phases.into_iter().flatten()));
        let unsurveyed =
            assessed.iter().filter(|(_, each)| matches!(each.step, Step::Observe(Unknown::Volumes)));
        if let Some(search) =
            self.find_volumes(revision, unsurveyed.map(|(manifest, _)| &manifest.id).collect())
        {
            return Need::Answers(vec![search]);
        }
        let assessed = assessed.into_iter();
        let changes = assessed.filter_map(|(manifest, each)| {
            Change::of_declared(manifest, each.step, revision, &self.group, &prospects)
        });
        let changes = changes.collect();
        let unmet = self.index.dependencies.unmet(&self.group.name, &revision.set.spec.depends_on);
        match unmet.filter(|_| !has_started(&revision.set)) {
            Some(unmet) if unmet.is_lasting => self.outlook.obstacles.push(unmet.message),
            unmet => self.outlook.delay = unmet.map(|unmet| unmet.message),
        }
        (self.outlook.changes, self.tears_down) = (changes, true);
        let is_replaced = |set: &&ClusterObjectSet| records.successor(set).is_some();
        for mut set in records.active().filter(is_replaced).cloned() {
            set.spec.lifecycle_state = LifecycleState::Archived;
            self.group.see_set(set, self.now);
        }
        self.need()
    }

    /// Adds the objects that the older revisions would let go of.
    fn tear_down(&mut self, records: &Records) -> Need {
        self.assume_claims_retained();
        let teardowns = self.with_situation(records, |situation| self.group.teardowns(situation));
        let leaving = self.group.revisions.values().filter(|revision| !is_active(&revision.set));
        let (mut searches, mut surveys, mut released, mut changes) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (revision, teardown) in leaving.zip(teardowns) {
            let dropped =
                teardown.steps().filter(|(it, _)| self.revision().content.manifest(&it.id).is_none());
            let dropped: Vec<_> = dropped.collect();
            let unsurveyed =
                dropped.iter().filter(|(_, step)| matches!(step, Step::Observe(Unknown::Volumes)));
            searches.extend(self.find_volumes(revision, unsurveyed.map(|(entry, _)| &entry.id).collect()));
            for (entry, step) in dropped {
                match (&step, self.group.cache.resource(&entry.type_)) {
                    (&Step::Observe(Unknown::Contents { with_owners }), Some(resource)) => surveys
                        .push(self.request(revision, &entry.id, resource, Request::Survey { with_owners })),
                    (Step::Release(Release::Spared { mark_kept, .. }), _) => released.push((
                        entry.id.clone(),
                        *mark_kept == Some(Keep::Always) || (mark_kept.is_some() && entry.id.is_volume()),
                    )),
                    (Step::Release(Release::Claim { is_discarded: false, .. }), _) => {
                        released.push((entry.id.clone(), false))
                    }
                    _ => {}
                }
                changes
                    .extend(self.group.cache.live(&entry.id).and_then(|live| Change::of_dropped(live, step)));
            }
        }
        // What a container holds depends on what is released, and that on the claims.
        if !searches.is_empty() {
            return Need::Answers(searches);
        }
        if !surveys.is_empty() {
            self.released = released;
            return Need::Answers(surveys);
        }
        for change in
            changes.iter_mut().filter(|change| self.is_blind_to_volumes && change.verb == Verb::Delete)
        {
            change
                .note
                .get_or_insert_default()
                .push_str("; not checked: whether it owns a claim, and so stays");
        }
        self.outlook.changes.extend(changes.into_iter().rev());
        Need::Nothing(std::mem::take(&mut self.outlook))
    }
}
