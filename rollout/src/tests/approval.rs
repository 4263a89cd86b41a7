//! The promises about approval and reported drift, and the end of a history that holds a plan against what happens.

use std::collections::{BTreeMap, BTreeSet};

use objectset_openapi::{
    keys,
    progress::State,
    v1::{Approval, ClusterObjectSet, Condition, DriftPolicy, Plan, PlannedObject},
};
use rand::{Rng, seq::IteratorRandom};

use super::{
    cluster::Cluster,
    controller::GROUPS,
    history::History,
    objects::{HOOK, Name, OBJECTS, Object, id, name_of},
};
use crate::{
    act::{Forecast, Question},
    base::{Failure, Outcome},
    desired::{meta, rolled_back_by},
    request::{Action, ObjectAction, PlanRequest, Request},
    state::Outline,
};

const GROUP: &str = GROUPS[0];
/// More than a rollout takes that nothing holds up.
const MOVES: usize = 3_000;

impl Cluster {
    /// Makes a plan, all at one moment.
    pub fn plan(&mut self, request: &mut PlanRequest) -> Outcome<Result<Outline, String>> {
        let deployment =
            self.deployments.get(request.template.name()).filter(|it| request.template.is(&it.metadata));
        let sets: Option<Vec<_>> = request.sets.iter().map(|name| self.sets.get(name).cloned()).collect();
        let (deployment, sets) = deployment.cloned().zip(sets).ok_or(Failure::Conflict)?;
        let mut forecast = Forecast::for_approval(request, deployment, sets, self.now);
        // What a plan has looked at, no teardown has.
        let (version, looks) = (self.version, (self.surveyed.clone(), self.volumes_surveyed.clone()));
        let outcome = loop {
            let actions = match forecast.next_question() {
                Question::Answers(actions) => actions,
                Question::Nothing(preview) => break Ok(preview.outline()),
                Question::OtherGroups => self.fail("a plan asks for all other groups"),
            };
            let answered = actions.into_iter().try_for_each(|mut action| {
                let outcome = self.answer(&mut action);
                forecast.answer(action, outcome)
            });
            if let Err(why) = answered {
                break Err(Failure::Transient(why));
            }
        };
        if self.version != version {
            self.fail("a plan writes");
        }
        (self.surveyed, self.volumes_surveyed) = looks;
        outcome
    }

    /// A template that needs approval gets one revision for each time that its plan was approved.
    pub fn check_approval(&mut self, set: &ClusterObjectSet) {
        let deployment = &self.deployments[&set.spec.group];
        if !deployment.needs_approval() || rolled_back_by(set).is_some() {
            return;
        }
        let subject = (
            meta::uid(&deployment.metadata).to_owned(),
            set.metadata.labels.as_ref().unwrap()["template"].clone(),
        );
        let Some(position) = self.approvals.iter().position(|approval| *approval == subject) else {
            self.fail(&format!("{} is made with no approval", set.name()));
        };
        self.approvals.swap_remove(position);
        self.coverage.approvals += 1;
    }

    /// A completed revision that reports drift neither creates an object nor writes over a change.
    pub fn check_no_repair(&self, action: &Action) {
        let Action::Object(action @ ObjectAction { request: Request::Apply(apply, _), .. }) = action else {
            return;
        };
        let set = self.sets.values().find(|set| meta::uid(&set.metadata) == action.revision_uid());
        let Some(set) = set.filter(|set| set.status.completed_at.is_some() && !apply.dry_run) else { return };
        let policy = self.deployments.get(&set.spec.group).and_then(|it| it.spec.drift_policy);
        let overwrites = self.objects.get(&name_of(&action.id)).is_some_and(|live| {
            Some(&live.version) == apply.target.as_ref()
                && live.drifted
                && live.revision == Some(set.spec.revision)
        });
        let repairs = apply.target.is_none() || (overwrites && apply.comparison().is_none());
        if policy == Some(DriftPolicy::Report) && repairs {
            self.fail(&format!("{} repairs {}, although it is only to report", set.name(), action.id));
        }
    }

    /// The plan of the group's present template.
    fn waiting_plan(&self, group: &str) -> Option<Plan> {
        let deployment = self.deployments.get(group).filter(|it| State::of(it) == State::AwaitingApproval)?;
        deployment.status.plan.clone()
    }
}

/// The objects that get one of these actions.
fn planned(plan: &Plan, actions: &[&str]) -> BTreeSet<Name> {
    let objects = plan.objects.iter().filter(|it| actions.contains(&&*it.action));
    let position = |it: &PlannedObject| {
        OBJECTS
            .iter()
            .position(|(id, _)| (&id.kind, &id.namespace, &id.name) == (&it.kind, &it.namespace, &it.name))
    };
    objects.filter_map(position).collect()
}

impl History {
    /// Approves the plan that the status shows, even if that is of an earlier template.
    pub fn approve(&mut self, group: &str) {
        let Some(deployment) = self.cluster.deployments.get(group) else { return };
        let Some(plan) = deployment.status.plan.clone() else { return };
        if keys::annotation(&deployment.metadata, keys::APPROVED) == Some(&plan.id) {
            return;
        }
        let uid = meta::uid(&deployment.metadata).to_owned();
        self.cluster.approvals.push((uid.clone(), self.cluster.planned_templates[&uid].clone()));
        self.cluster.log.push(format!("user: approve {group}: {:?}", plan.objects));
        self.annotate(group, keys::APPROVED, plan.id);
    }

    /// Makes moves until the condition holds. Returns whether it came to.
    fn run_until(&mut self, holds: impl Fn(&Cluster) -> bool) -> bool {
        (0..MOVES).any(|_| holds(&self.cluster) || !self.make_move()) && holds(&self.cluster)
    }

    /// Drift of the one group that is rolled out stays, and is reported, also by a new leader.
    pub fn drift_with_report(&mut self) {
        let is_installed =
            |name: &Name| *name != HOOK && self.cluster.objects.contains_key(name) && !id(*name).is_job();
        let declared = self.cluster.declared_by_template(&self.cluster.deployments[GROUP]);
        let Some(name) = declared.iter().map(|it| it.name).filter(is_installed).choose(&mut self.random)
        else {
            return;
        };
        self.cluster.log.push(format!("user: report drift, and change {}", id(name)));
        self.cluster.edit_deployment(GROUP, |it| it.spec.drift_policy = Some(DriftPolicy::Report));
        self.cluster.edit(name, |it| it.drifted = true);
        if self.random.random() {
            self.restart();
        }
        self.run_until(|_| false);
        let deployment = &self.cluster.deployments[GROUP];
        let drifted = deployment.current_condition(Condition::DRIFTED);
        let is_reported =
            drifted.is_some_and(|it| it.is_true() && it.message.contains(&id(name).to_string()));
        if !is_reported || !self.cluster.objects[&name].drifted || State::of(deployment) != State::Ready {
            self.cluster.fail(&format!("the drift is not just reported: {:?}", deployment.status));
        }
        self.cluster.coverage.reported_drifts += 1;
    }

    /// Upgrades the one group that is rolled out. A change of the cluster ends an approval, and else the plan comes true.
    pub fn upgrade_by_approval(&mut self) {
        self.set_template(GROUP, true);
        self.cluster.edit_deployment(GROUP, |it| {
            (it.spec.approval, it.spec.failure_policy) = (Some(Approval::Manual), None)
        });
        let newest = |cluster: &Cluster| cluster.newest_active(GROUP).map(|set| set.spec.revision);
        let installed = newest(&self.cluster);
        // Repairs come first, since they change the plan.
        (0..300).all(|_| self.make_move());
        if !self.run_until(|cluster| cluster.waiting_plan(GROUP).is_some()) {
            return;
        }
        let first = self.cluster.waiting_plan(GROUP).unwrap();
        let has_place =
            |name: &Name| self.cluster.has_place_for(*name) && !self.cluster.objects.contains_key(name);
        if let Some(name) =
            planned(&first, &["create"]).into_iter().find(has_place).filter(|_| self.random.random())
        {
            self.cluster.log.push(format!("user: create {} behind the plan's back", id(name)));
            self.create_as_user(name);
            self.approve(GROUP);
            let has_lapsed =
                self.run_until(|it| it.waiting_plan(GROUP).is_some_and(|plan| plan.id != first.id));
            if !has_lapsed || newest(&self.cluster) != installed {
                self.cluster.fail("the approval has not lapsed");
            }
            self.cluster.coverage.lapses += 1;
        }
        let (plan, before) = (self.cluster.waiting_plan(GROUP).unwrap(), self.cluster.objects.clone());
        (self.cluster.created, self.cluster.deleted) = Default::default();
        self.approve(GROUP);
        self.run_until(|_| false);
        let cluster = &self.cluster;
        let is_stuck = !planned(&plan, &["collide", "rejected"]).is_empty();
        if State::of(&cluster.deployments[GROUP]) != State::Ready || is_stuck {
            return;
        }
        let is_changed = |(name, live): &(&Name, &Object)| {
            before
                .get(name)
                .is_some_and(|it| it.version.uid == live.version.uid && it.spec.value != live.spec.value)
        };
        let changed = BTreeSet::from_iter(cluster.objects.iter().filter(is_changed).map(|(name, _)| *name));
        // Kubernetes may be the one to delete an object, with its namespace or its definition.
        let uid = |objects: &BTreeMap<Name, Object>, name| objects.get(name).map(|it| it.version.uid.clone());
        let deleted = planned(&plan, &["delete", "replace"]);
        if cluster.created != planned(&plan, &["create", "replace"])
            || !cluster.deleted.is_subset(&deleted)
            || deleted.iter().any(|name| uid(&before, name) == uid(&cluster.objects, name))
            || !changed.is_subset(&planned(&plan, &["update", "adopt"]))
        {
            let [created, deleted, changed] = [&cluster.created, &cluster.deleted, &changed]
                .map(|names| Vec::from_iter(names.iter().map(|name| id(*name).to_string())));
            cluster.fail(&format!(
                "the plan has not come true: {:?}, but created {created:?}, deleted {deleted:?}, changed {changed:?}",
                plan.objects
            ));
        }
        self.cluster.coverage.true_plans += 1;
    }
}
