//! Lets go of the objects of the revisions that are archived or being deleted, in a safe order.

mod claims;
mod farewell;
mod memory;
mod order;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

pub use claims::{BESIDE_KEPT_CLAIM, keep_secrets_of_claims};
pub use farewell::Farewell;
use farewell::why_hooks_are_unknown;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
pub use memory::TeardownMemory;
use objectset_openapi::keys;
pub use order::Order;

use crate::{
    Action, Disowning, Identity, Live, Request, Resource, Trace,
    decide::{
        plan::Plan,
        revision::Revision,
        step::{HandOver, Obstacle, Release, Settled, Situation, Step, Unknown, Wanted, next_step},
    },
    desired::{
        anchor::{anchored, is_revision},
        inventory::Entry,
        keep::Keep,
        meta::{self, is_deleting},
        records::{Records, is_torn_down},
    },
    observed::{cache::Cache, live::controller, ownership::under_control_of},
    rights::review::Clearance,
    status::report::{PhaseReport, Problem, Reason, Report, State},
};

/// One revision's teardown: the next step of each of its objects.
pub struct Teardown {
    /// The revision's number.
    number: i64,
    targets: Vec<Target>,
    /// Why it may delete nothing, and must not end.
    missing_fact: Option<String>,
    paused: bool,
}

struct Target {
    entry: Entry,
    /// It is in the revision's inventory.
    is_declared: bool,
    /// What the manifests ask for.
    keep: Keep,
    step: Step,
    /// It is deleted ahead of everything else.
    goes_first: bool,
}

impl Teardown {
    /// `controlled` are the objects that watches show under the revision's control. They may be more than it
    /// declares, since a create can arrive late. `newer` are the revisions after it.
    pub fn of<'a>(
        revision: &'a Revision,
        controlled: &[&Live],
        newer: impl Iterator<Item = &'a Revision>,
        situation: &Situation,
    ) -> Self {
        let (set, records) = (&revision.set, situation.records);
        let mut wishes = HashMap::<&Identity, Keep>::new();
        let manifests = newer.chain([revision]).flat_map(|each| each.content.inventory.iter());
        for entry in manifests.filter(|entry| !entry.keep.is_unset()) {
            wishes.entry(&entry.id).and_modify(|keep| *keep = entry.keep.max(*keep)).or_insert(entry.keep);
        }
        let undeclared = controlled
            .iter()
            .map(|live| Entry::undeclared(live.id.clone(), live.type_.clone(), set.phases().len()));
        let declared: HashSet<_> = revision.content.inventory.iter().map(|entry| &entry.id).collect();
        let found = revision.objects().map(|entry| (entry.clone(), true));
        let mut seen = HashSet::new();
        let entries = found.chain(undeclared.map(|entry| (entry, false)));
        let targets = entries.filter(|(entry, _)| seen.insert(entry.id.clone())).map(|(entry, is_found)| {
            let keep = wishes.get(&*entry.id).copied().unwrap_or_default();
            let is_declared = declared.contains(&entry.id);
            let step = next_step(&Wanted::Absent { entry: &entry, keep, is_declared }, revision, situation);
            let is_anothers = is_anothers(&entry.id, is_found, &step, revision, situation.cache);
            Target {
                step: if is_anothers { Step::Leave(Settled::NotOwned) } else { step },
                entry,
                is_declared,
                keep,
                goes_first: false,
            }
        });
        let mut targets: Vec<_> = targets.collect();
        claims::see_to_stateful_sets(&mut targets, revision, situation);
        claims::see_to_owned_claims(&mut targets, revision, situation);

        let unlisted =
            revision.must_look_for_dependents().then(|| revision.teardown.why_dependents_are_unknown());
        let has_work = targets.iter().any(|target| !matches!(target.step, Step::Leave(_)));
        let follower = records.active().find(|other| has_work && records.is_uninstalling(other));
        let follower =
            follower.map(|other| format!("the garbage collector has yet to delete {}", other.name()));
        let paused = records.pause().is_some() && !is_deleting(&set.metadata);
        let unsearched = must_look_for_released(revision, records)
            .then(|| "what the group has kept is being looked for".into());
        let missing_fact = unlisted
            .or(unsearched)
            .or(follower)
            .or_else(|| why_hooks_are_unknown(situation, has_work))
            .or_else(|| older_under_protection(revision, records));
        Self { number: set.spec.revision, targets, missing_fact, paused }
    }

    /// Whether the revision's account has the rights for the objects that are left.
    pub fn clearance(&self, revision: &Revision, now: Timestamp) -> Clearance {
        let verb = |step: &Step| match step {
            Step::Delete(_) => Some("delete"),
            Step::HandOver(..) | Step::RetainClaims | Step::Release(_) => Some("patch"),
            Step::Wait(_) | Step::Observe(Unknown::Contents { .. } | Unknown::Volumes) => Some("get"),
            _ => None,
        };
        let limited = self.targets.iter().filter(|_| revision.set.spec.service_account.is_some());
        let verbs: HashMap<_, _> = limited.filter_map(|it| Some((&it.entry.id, verb(&it.step)?))).collect();
        if verbs.is_empty() {
            return Clearance::Granted;
        }
        revision.rights.clearance(&revision.set, now, |need, right| {
            let verb = verbs.get(&need.object).filter(|_| need.is_management());
            verb.is_some_and(|verb| right.verb == *verb || need.is_for_reading(right))
        })
    }

    /// The hooks that the newest revision is to look after.
    pub fn bequests(&self) -> impl Iterator<Item = &Entry> {
        let hooks =
            self.targets.iter().filter(|target| matches!(target.step, Step::Bequeath) && !self.paused);
        hooks.map(|target| &target.entry)
    }

    /// Each object with its next step, whether or not its turn has come.
    pub fn steps(self) -> impl Iterator<Item = (Entry, Step)> {
        self.targets.into_iter().map(|target| (target.entry, target.step))
    }

    /// Takes the steps whose turn has come.
    pub fn run(
        self,
        revision: &mut Revision,
        order: &Order,
        records: &Records,
        cache: &Cache,
        plan: &mut Plan,
    ) -> Report {
        if revision.must_look_for_dependents() && !revision.content.loading {
            let (uid, kinds) = (revision.uid().to_owned(), revision.noted_kinds());
            plan.start(&mut revision.teardown.search, || Action::FindDependents { owner: uid, kinds });
        }
        if must_look_for_released(revision, records) {
            let search =
                Action::FindReleased { revision: revision.uid().into(), group: records.group.clone() };
            plan.start(&mut revision.teardown.search_for_released, || search);
        }
        let turn = order.turn(&self);
        let mut phases: Vec<_> = revision.set.phases().iter().map(|_| PhaseReport::default()).collect();
        let holds = order.holds(&self);
        let mut pass = Pass { revision, records, cache, plan };
        for (target, hold) in self.targets.into_iter().zip(holds) {
            // A search may have been answered after the set had turned dormant, with one phase.
            let phase = target.entry.phase.min(phases.len() - 1);
            let (report, id) = (&mut phases[phase], &target.entry.id);
            report.reached |= turn == Some(target.rank());
            let controls = |live: &Live| {
                live.is_controlled_by(pass.revision.uid()) && !matches!(target.step, Step::Leave(_))
            };
            report.present += i64::from(cache.live(id).is_some_and(controls));
            report.owned[0] = report.present;
            let state = hold.unwrap_or_else(|| pass.act(&target.entry, target.step));
            report.add(id, cache.resource(&target.entry.type_), state);
        }
        pass.revision.volumes.plan(meta::uid(&pass.revision.set.metadata), pass.plan);
        let mut report = Report::of_teardown(&pass.revision.set, phases);
        if let Some(message) = self.missing_fact {
            (report.reason, report.message) =
                (Reason::Archiving, format!("Cannot tell yet what to remove: {message}."));
            report.working |= pass.revision.teardown.search.fault.is_none();
        }
        report
    }
}

/// Whether the revision is the newest of an uninstall that takes along what the group has released before.
fn must_look_for_released(revision: &Revision, records: &Records) -> bool {
    !revision.teardown.has_found_released
        && records.is_newest(&revision.set)
        && records.deletes_data(&revision.set)
}

/// Why a revision that keeps every object must outlast an older one, which would not know that without it.
fn older_under_protection(Revision { set, .. }: &Revision, records: &Records) -> Option<String> {
    let keeps_all = Keep::of_record(&set.metadata, keys::KEEP) == Keep::Always && is_deleting(&set.metadata);
    let mut older = records.sets.iter().filter(|each| keeps_all && each.spec.revision < set.spec.revision);
    let older = older.find(|each| records.is_leaving(each) && !is_torn_down(each))?;
    Some(format!("{} is releasing its objects", older.name()))
}

/// Whether an object would hold up a teardown although the revision has never written it. Anybody can name the
/// revision as the owner of an object of their own, and a revision can declare what it may not touch.
fn is_anothers(id: &Identity, is_found: bool, step: &Step, revision: &Revision, cache: &Cache) -> bool {
    let Some(live) = cache.live(id) else { return false };
    match step {
        Step::Wait(Obstacle::Object(_)) => !is_found && revision.content.inventory_is_complete,
        Step::Delete(_) | Step::HandOver(..) | Step::Release(_) if !is_found => {
            revision.requests.is_forbidden(id)
        }
        Step::Delete(_) | Step::Observe(Unknown::Volumes | Unknown::Contents { .. })
            if live.released_by().is_some() =>
        {
            revision.rights.lacks(id, "delete")
        }
        Step::Delete(_) | Step::Release(_) | Step::Observe(Unknown::Volumes) => {
            !live.is_owned_by(revision.uid()) && revision.rights.forbids(id)
        }
        _ => false,
    }
}

/// One pass over the objects of a teardown.
struct Pass<'a> {
    revision: &'a mut Revision,
    records: &'a Records,
    cache: &'a Cache,
    plan: &'a mut Plan,
}

impl Pass<'_> {
    fn act(&mut self, entry: &Entry, step: Step) -> State {
        let (id, cache) = (&entry.id, self.cache);
        let Some(resource) = cache.resource(&entry.type_) else {
            let fault = cache.kinds.get(&entry.type_).and_then(|kind| kind.attempt.fault.as_ref());
            return match step {
                Step::Leave(_) => State::Done,
                _ => fault.map_or(State::Working, |failure| State::Problem(Problem::of(failure))),
            };
        };
        let request = match (step, cache.live(id)) {
            (Step::Leave(Settled::Gone), _) if entry.aggregated => {
                return self.see_that_role_stays_gone(entry, resource);
            }
            (Step::Leave(Settled::Released(reason)), _) => return State::Released(reason),
            (Step::Leave(_), _) => return State::Done,
            (Step::Wait(obstacle), _) => {
                match obstacle {
                    Obstacle::Fact(_) => self.plan.look_again_soon(),
                    _ => self.revision.requests.poll(id, resource, cache, self.plan),
                }
                return obstacle.into();
            }
            (Step::Observe(Unknown::Reply), _) => {
                self.plan.look_again_soon();
                return State::Working;
            }
            (Step::Observe(Unknown::Volumes), live) => return self.revision.volumes.want(id, live),
            (Step::Delete(_), live) if self.revision.volumes.recent_survey(id, self.plan.now).is_none() => {
                return self.revision.volumes.want(id, live);
            }
            (Step::Bequeath, _) => return State::Working,
            (Step::RetainClaims, Some(live)) => Request::RetainClaims(live.version.clone()),
            (Step::Observe(unknown), _) => {
                return self.revision.requests.observe(id, resource, cache, self.plan, &unknown);
            }
            (Step::Delete(deletion), Some(live)) => Request::Delete(live.version.clone(), deletion),
            (Step::Release(release), Some(live)) => self.anchor(id, self.release(live, release)),
            (Step::HandOver(hand_over), Some(live)) => {
                let HandOver { heir, claims, mark_kept, unchanged_in } = *hand_over;
                let mut disowning = self.disowning(live);
                let is_other = heir.group != self.records.group;
                disowning.reason =
                    (is_other || heir.revision.is_none()).then(|| format!("{} declares it", heir.group));
                disowning.new_group = is_other.then_some(heir.group);
                (disowning.claims, disowning.mark_kept) = (Some(claims), mark_kept);
                disowning.unchanged_in = unchanged_in;
                if let Some(controller) = heir.revision {
                    let controller = meta::as_written_by(&self.revision.set, controller);
                    disowning.owners = under_control_of(&disowning.owners, controller);
                }
                self.anchor(id, disowning)
            }
            _ => return self.revision.requests.observe(id, resource, cache, self.plan, &Unknown::Object),
        };
        self.revision.requests.send(id, resource, cache, self.plan, || request)
    }

    fn release(&self, live: &Live, release: Release) -> Box<Disowning> {
        let mut disowning = self.disowning(live);
        match release {
            Release::NotInControl => {}
            Release::Spared { reason, mark_kept } => {
                (disowning.reason, disowning.mark_kept) = (Some(reason), mark_kept);
                let is_shared = controller(&disowning.owners).is_some_and(is_revision);
                disowning.trace = if is_shared { Trace::Unchanged } else { Trace::Released };
            }
            Release::Copy => {
                (disowning.reason, disowning.trace) = (Some("no revision declares it".into()), Trace::Erased)
            }
            Release::Claim { reason, outlives_owner, is_discarded } => {
                disowning.owners.retain(|owner| !(outlives_owner && claims::is_workload(owner)));
                disowning.reason = Some(reason);
                disowning.trace = Trace::ReleasedClaim {
                    group: self.records.group.clone(),
                    revision: self.revision.set.spec.revision,
                    discarded_by: is_discarded.then(|| self.revision.uid().into()),
                };
            }
        }
        disowning
    }

    /// The request for a change of owners. The anchor stays for as long as any revision does.
    fn anchor(&self, id: &Identity, mut disowning: Box<Disowning>) -> Request {
        disowning.owners = anchored(id, disowning.owners, &self.records.anchor);
        Request::Disown(disowning)
    }

    /// Drops the revision from the object's owners. Siblings that no longer exist go too: an object with
    /// none but those would be garbage.
    fn disowning(&self, live: &Live) -> Box<Disowning> {
        let is_gone = |owner: &OwnerReference| {
            self.records.would_include(owner) && self.records.member(&owner.uid).is_none()
        };
        let others = live.owners.iter().filter(|owner| owner.uid != self.revision.uid() && !is_gone(owner));
        Box::new(Disowning {
            version: live.version.clone(),
            owners: others.cloned().collect(),
            ..Default::default()
        })
    }

    /// Reads an aggregated ClusterRole once more, a little after all else is gone. Kubernetes fills its rules
    /// in by an apply, and one that was under way creates the role again.
    fn see_that_role_stays_gone(&mut self, entry: &Entry, resource: &Arc<Resource>) -> State {
        let due = self.revision.teardown.second_look(&entry.id, self.plan.now);
        match self.cache.objects.get(&entry.id).is_some_and(|cached| cached.seen_at >= due) {
            true => State::Done,
            false if !self.plan.reached(due) => State::Working,
            false => {
                self.revision.requests.observe(&entry.id, resource, self.cache, self.plan, &Unknown::Object)
            }
        }
    }
}
