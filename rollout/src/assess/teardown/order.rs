//! When each deletion has its turn.
//!
//! Definitions go first, while their operator still runs to lift finalizers. Then come the phases in reverse, but
//! no workload goes before an object that has an operator's finalizer.
//! A Namespace waits for what the group has in it. Hand-overs and releases wait for nothing, and come before any
//! deletion that they could have a bearing on.

use std::collections::HashSet;

use crate::{
    assess::{Obstacle, Problem, Settled, State, Step, Target, Teardown, Unknown},
    base::ObjectId,
    observed::Cache,
};

/// The place of an object in its revision's teardown. The highest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    goes_first: bool,
    definition: bool,
    phase: usize,
    /// For an object that goes ahead of that phase, its own.
    own_phase: Option<usize>,
    /// An aggregated ClusterRole goes ahead of those whose deletion would make Kubernetes write to it.
    aggregated: bool,
}

impl Target {
    pub fn rank(&self) -> Rank {
        let definition = self.entry.id.is_definition();
        Rank {
            goes_first: self.goes_first,
            definition,
            phase: if definition { 0 } else { self.ahead_of.unwrap_or(self.entry.phase) },
            own_phase: self.ahead_of.map(|_| self.entry.phase),
            aggregated: self.entry.aggregated,
        }
    }

    pub fn is_unknown(&self) -> bool {
        matches!(
            self.step,
            Step::Observe(Unknown::Kind | Unknown::Object | Unknown::Reply | Unknown::Volumes)
        )
    }

    /// Whether it, or a claim of it, is to stay and has not been let go of yet.
    fn is_unsettled(&self) -> bool {
        let waits_for_claims = self.entry.id.is_stateful_set()
            && matches!(self.step, Step::Wait(Obstacle::ClaimPolicy | Obstacle::Turn));
        waits_for_claims
            || matches!(self.step, Step::HandOver(..) | Step::PassOn | Step::RetainClaims | Step::Release(_))
    }

    /// Whether it cannot go without an operator. A claim or a Namespace cannot go while workloads use it.
    fn needs_operator(&self, cache: &Cache) -> bool {
        !self.entry.id.is_holder()
            && cache.live(&self.entry.id).is_some_and(|live| live.has_operators_finalizer)
    }

    /// Whether the revision is, or may be, among the owners of the object.
    fn remains(&self) -> bool {
        !matches!(self.step, Step::Leave(_) | Step::Wait(Obstacle::OlderRevision))
    }
}

/// Moves the objects with an operator's finalizer ahead of the last phase that has workloads. The custom resources in
/// between move too, since a finalizer may wait for them.
pub fn put_ahead_of_workloads(targets: &mut [Target], cache: &Cache) {
    let phases = |wanted: &dyn Fn(&Target) -> bool| {
        Vec::from_iter(targets.iter().filter(|it| it.remains() && wanted(it)).map(|it| it.entry.phase))
    };
    let last = phases(&|target| target.entry.id.is_workload()).into_iter().max();
    let first = phases(&|target| target.needs_operator(cache)).into_iter().min();
    let Some((first, last)) = first.zip(last) else { return };
    for target in targets.iter_mut().filter(|target| (first..=last).contains(&target.entry.phase)) {
        target.ahead_of = (target.needs_operator(cache) || !target.entry.id.is_built_in()).then_some(last);
    }
}

impl Teardown {
    /// Whether it is known to have let go of all its targets.
    pub fn is_through(&self) -> bool {
        self.missing_fact.is_none() && !self.targets.iter().any(Target::remains)
    }
}

/// What the teardowns of one group must know of each other.
pub struct Order {
    /// Every object that is to stay has been let go of, so a look into a container tells the truth.
    settled: bool,
    /// The namespaces that objects remain in.
    occupied: HashSet<String>,
    /// The definitions that remain, each with the number of its revision.
    definitions: Vec<(i64, ObjectId)>,
    /// The same for the other objects that need an operator.
    finalized: Vec<(i64, ObjectId)>,
}

impl Order {
    pub fn of(teardowns: &[Teardown], cache: &Cache) -> Self {
        let mut order =
            Self { settled: true, occupied: HashSet::new(), definitions: Vec::new(), finalized: Vec::new() };
        for teardown in teardowns.iter().filter(|each| !each.paused) {
            order.settled &= teardown.missing_fact.is_none();
            for target in teardown.targets.iter().filter(|target| target.remains()) {
                let id = &target.entry.id;
                order.settled &= !target.is_unknown() && !target.is_unsettled();
                if !order.occupied.contains(&id.namespace) {
                    order.occupied.insert(id.namespace.clone());
                }
                order.definitions.extend(id.is_definition().then(|| (teardown.number, id.clone())));
                order.finalized.extend(target.needs_operator(cache).then(|| (teardown.number, id.clone())));
            }
        }
        order
    }

    fn is_occupied(&self, target: &Target) -> bool {
        target.entry.id.is_namespace() && self.occupied.contains(&target.entry.id.name)
    }

    /// The rank that may be deleted now. A Namespace that waits for its contents holds up nothing else.
    pub fn turn(&self, teardown: &Teardown) -> Option<Rank> {
        let remaining = teardown.targets.iter().filter(|target| target.remains());
        remaining.filter(|target| !self.is_occupied(target)).map(Target::rank).max()
    }

    /// For each object of the teardown, its state if its step must wait.
    pub fn holds(&self, teardown: &Teardown) -> Vec<Option<State>> {
        let turn = self.turn(teardown);
        let all_known = teardown.missing_fact.is_none() && !teardown.targets.iter().any(Target::is_unknown);
        let siblings_definition = self.definitions.iter().find(|(number, _)| *number != teardown.number);
        let siblings_finalized = self.finalized.iter().find(|(number, _)| *number != teardown.number);
        let hold = |target: &Target| {
            let id = &target.entry.id;
            // What these hold, or whether a claim stays, shows only then.
            let waits_for_releases =
                id.is_namespace() || id.is_definition() || id.is_secret() || id.is_stateful_set();
            match target.step {
                Step::HandOver(..)
                | Step::RetainClaims
                | Step::Release(_)
                | Step::Observe(Unknown::Volumes) => teardown.paused.then_some(State::Waiting),
                Step::Delete(_) | Step::Observe(Unknown::Contents { .. }) => {
                    let due = all_known && turn == Some(target.rank()) && !self.is_occupied(target);
                    if teardown.paused || !due || (waits_for_releases && !self.settled) {
                        return Some(State::Waiting);
                    }
                    let definition =
                        siblings_definition.filter(|_| !id.is_definition()).map(|it| ("DefinitionFirst", it));
                    let may_be_operator = id.is_workload() && target.ahead_of.is_none();
                    let finalized =
                        siblings_finalized.filter(|_| may_be_operator).map(|it| ("FinalizerFirst", it));
                    let (code, (_, first)) = definition.or(finalized).filter(|_| !target.goes_first)?;
                    Some(State::Problem(Problem::waiting(code, format!("{first} goes first"))))
                }
                // The second look at an aggregated ClusterRole comes last.
                Step::Leave(Settled::Gone) if target.entry.aggregated && turn.is_some() => Some(State::Done),
                _ => None,
            }
        };
        teardown.targets.iter().map(hold).collect()
    }
}
