//! `dependsOn`: which groups a revision waits for, and which keep a group from being uninstalled.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque, btree_map::Entry};

use jiff::Timestamp;
use objectset_openapi::{
    keys,
    v1::{ClusterObjectSet, Condition},
};

use crate::{
    base::{Account, GroupName},
    desired::{Records, is_rollback, is_torn_down, ready},
};

/// Whether the set no longer waits for dependencies. A rollback never does, since it restores what has run.
pub fn has_started(set: &ClusterObjectSet) -> bool {
    set.spec.depends_on.is_empty()
        || keys::annotation(&set.metadata, keys::STARTED).is_some()
        || set.status.completed_at.is_some()
        || is_rollback(set)
}

/// The time that the set's deadline counts from.
pub fn started_at(set: &ClusterObjectSet) -> Option<Timestamp> {
    let noted = keys::annotation(&set.metadata, keys::STARTED).and_then(|time| time.parse().ok());
    noted.or(set.metadata.creation_timestamp.as_ref().map(|time| time.0)).filter(|_| has_started(set))
}

/// All that other groups know of one.
#[derive(Clone, Default, PartialEq)]
pub struct DependencyStatus {
    is_ready: bool,
    is_leaving: bool,
    /// Nothing else is known, since the user of a forecast may not see it.
    is_hidden: bool,
    /// The groups that its newest revision waits for.
    awaits: BTreeSet<GroupName>,
    /// The groups that its objects may need until they are gone.
    needs: BTreeSet<GroupName>,
    /// The accounts that its revisions act as.
    accounts: BTreeSet<Account>,
}

impl DependencyStatus {
    pub fn of(records: &Records, is_damaged: bool) -> Self {
        let newest = records.active().next_back();
        let (ready, generation) = match &records.deployment {
            Some(each) => {
                (Condition::find(&each.status.conditions, Condition::READY), each.metadata.generation)
            }
            None => (newest.and_then(ready), newest.and_then(|set| set.metadata.generation)),
        };
        let is_leaving = records.is_uninstall() && !is_damaged;
        let is_current =
            ready.is_some_and(|ready| ready.is_true() && ready.observed_generation == generation);
        let names = |set: &ClusterObjectSet| {
            Vec::from_iter(set.spec.depends_on.iter().map(|name| name.as_str().into()))
        };
        let remaining = records.sets.iter().filter(|set| !is_torn_down(set));
        let has_objects = remaining.clone().any(|set| has_started(set));
        Self {
            is_ready: is_current && !is_leaving && !is_damaged,
            is_leaving,
            is_hidden: false,
            awaits: newest.filter(|set| !has_started(set)).into_iter().flat_map(names).collect(),
            accounts: records.sets.iter().map(|set| Account::of_set(set)).collect(),
            needs: remaining
                .filter(|set| has_objects && (has_started(set) || records.successor(set).is_none()))
                .flat_map(|set| names(set))
                .collect(),
        }
    }

    pub fn hidden() -> Self {
        Self { is_hidden: true, ..Self::default() }
    }

    /// Whether whoever may write this group may write the `other` too.
    fn outranks(&self, other: &Self) -> bool {
        self.accounts.contains(&Account::Server) || self.accounts.is_superset(&other.accounts)
    }

    fn dependencies(&self) -> impl Iterator<Item = &GroupName> {
        self.awaits.union(&self.needs)
    }
}

/// Why a revision cannot start.
pub struct Unmet {
    pub message: String,
    /// It takes a user to change that.
    pub is_lasting: bool,
}

/// The standing of every group.
#[derive(Default)]
pub struct Dependencies {
    groups: HashMap<GroupName, DependencyStatus>,
    dependents: HashMap<GroupName, BTreeSet<GroupName>>,
}

impl Dependencies {
    /// Replaces a group's standing, or forgets one that is gone. Returns the groups that this may concern.
    pub fn update(&mut self, group: &GroupName, new: Option<DependencyStatus>) -> Vec<GroupName> {
        if self.groups.get(group) == new.as_ref() {
            return Vec::new();
        }
        let mut concerned =
            Vec::from_iter(self.reach(group, |each| each.dependencies().collect()).into_keys());
        for name in self.groups.remove(group).unwrap_or_default().dependencies() {
            if self.dependents.get_mut(name).is_some_and(|all| all.remove(group) && all.is_empty()) {
                self.dependents.remove(name);
            }
        }
        for name in new.iter().flat_map(DependencyStatus::dependencies) {
            self.dependents.entry(name.clone()).or_default().insert(group.clone());
        }
        self.groups.extend(new.map(|new| (group.clone(), new)));
        concerned.extend(self.reach(group, |each| each.dependencies().collect()).into_keys());
        concerned.extend(self.dependents.get(group).into_iter().flatten().cloned());
        concerned
    }

    /// The groups that `edges` lead to from `start`, each with the one that it was reached from.
    fn reach<'a>(
        &'a self,
        start: &GroupName,
        edges: impl Fn(&'a DependencyStatus) -> Vec<&'a GroupName>,
    ) -> BTreeMap<GroupName, GroupName> {
        let (mut reached, mut queue) = (BTreeMap::new(), VecDeque::from([start.clone()]));
        while let Some(from) = queue.pop_front() {
            for to in self.groups.get(&from).map(&edges).unwrap_or_default() {
                if let Entry::Vacant(slot) = reached.entry(to.clone()) {
                    slot.insert(from.clone());
                    queue.push_back(to.clone());
                }
            }
        }
        reached
    }

    /// Why a revision of `group` that depends on these cannot start, if it cannot.
    pub fn unmet(&self, group: &GroupName, depends_on: &[String]) -> Option<Unmet> {
        let reached = self.reach(group, |each| each.awaits.iter().collect());
        if reached.contains_key(group) {
            let back = std::iter::successors(reached.get(group), |each| reached.get(*each));
            let mut cycle: Vec<&str> = back.take_while(|each| *each != group).map(|each| &**each).collect();
            cycle.push(group);
            cycle.reverse();
            let message = format!("The dependencies form a cycle: {} -> {group}.", cycle.join(" -> "));
            return Some(Unmet { message, is_lasting: true });
        }
        let obstacle = |name: &String| match self.groups.get(name.as_str()) {
            None => Some((format!("{name}, which does not exist"), true)),
            Some(each) if each.is_leaving => Some((format!("{name}, which is being uninstalled"), true)),
            Some(each) if each.is_hidden => Some((format!("{name}, whose state you may not see"), false)),
            Some(each) => (!each.is_ready).then(|| (format!("{name}, which is not Ready"), false)),
        };
        let (obstacles, lasting): (Vec<_>, Vec<_>) = depends_on.iter().filter_map(obstacle).unzip();
        let message = format!("It depends on {}.", obstacles.join("; and on "));
        (!obstacles.is_empty()).then(|| Unmet { message, is_lasting: lasting.contains(&true) })
    }

    /// The groups that the uninstall of `group` waits for. The members of a cycle that is going as a whole
    /// do not wait for each other, and no group waits for another team's.
    pub fn holding_up(&self, group: &GroupName) -> Vec<&str> {
        let Some(leaving) = self.groups.get(group).filter(|each| each.is_leaving) else { return Vec::new() };
        let is_leaving = |name: &&GroupName| self.groups.get(*name).is_some_and(|each| each.is_leaving);
        let behind = self.reach(group, |each| each.needs.iter().filter(is_leaving).collect());
        let needs_it = |name: &&GroupName| {
            self.groups.get(*name).is_some_and(|each| each.needs.contains(group) && each.outranks(leaving))
        };
        let dependents = self.dependents.get(group).into_iter().flatten().filter(needs_it);
        dependents.filter(|name| !behind.contains_key(*name)).map(|name| &**name).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each group is its name, whether it is leaving, and the one that it waits for and needs.
    fn graph(groups: &[(&str, bool, &str)]) -> Dependencies {
        let mut graph = Dependencies::default();
        for &(name, is_leaving, next) in groups {
            let (awaits, needs) = ([next.into()].into(), [next.into()].into());
            graph.update(
                &name.into(),
                Some(DependencyStatus { is_leaving, awaits, needs, ..Default::default() }),
            );
        }
        graph
    }

    #[test]
    fn a_cycle_is_named_by_its_members_alone() {
        let graph = graph(&[
            ("a", false, "b"),
            ("b", false, "c"),
            ("c", false, "a"),
            ("d", false, "a"),
            ("e", false, "e"),
        ]);
        let message = |group: &str, next: &str| graph.unmet(&group.into(), &[next.into()]).unwrap().message;
        assert_eq!(message("a", "b"), "The dependencies form a cycle: a -> b -> c -> a.");
        assert_eq!(message("e", "e"), "The dependencies form a cycle: e -> e.");
        assert_eq!(message("d", "a"), "It depends on a, which is not Ready.");
    }

    #[test]
    fn a_cycle_goes_only_as_a_whole() {
        let held = |last_leaves| {
            let graph = graph(&[("a", true, "b"), ("b", true, "c"), ("c", last_leaves, "a")]);
            ["a", "b", "c"].map(|group| graph.holding_up(&group.into()).concat())
        };
        assert_eq!(held(false), ["c", "a", ""]);
        assert_eq!(held(true), ["", "", ""]);
    }
}
