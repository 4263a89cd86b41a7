//! Resolves a group's manifests, and tells the index what it declares.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use jiff::Timestamp;

use crate::{
    base::{Account, GroupName, Identity, Reason},
    desired::{
        Authority, Content, Declarations, Declarer, DependencyStatus, Index, Keep, NextOwner, Records,
        Stored, is_active, is_torn_down,
        meta::{self, is_deleting},
    },
    observed::{Demands, Live, Sources},
    rights::{Declarant, Review},
    state::{Deployment, Group, Settings, Snapshot},
};

impl Group {
    /// Brings the manifests up to date, and returns what the group now declares.
    pub fn refresh(&mut self) -> Declarations {
        let records = self.records();
        self.needs_refresh = false;
        self.resolve(&records);
        self.forget_unneeded(&records);
        self.reconsider_needs();
        self.declarations(&records)
    }

    /// What other groups need to know to depend on it. `None` if it no longer exists.
    pub fn dependency_status(&self) -> Option<DependencyStatus> {
        (!self.is_empty()).then(|| DependencyStatus::of(&self.records(), self.is_damaged()))
    }

    /// Whether there is a live deployment whose template has no revision.
    fn template_stands_alone(&self, records: &Records) -> bool {
        records.live_deployment().is_some()
            && self.deployment.as_ref().is_some_and(|each| each.current(records).is_none())
    }

    fn resolve(&mut self, records: &Records) {
        let secret_namespace = self.settings.secret_namespace.as_str();
        let mut demands = Demands::default();
        for set in records.sets.iter().filter(|set| !is_torn_down(set)) {
            let owner = (!is_deleting(&set.metadata)).then(|| meta::as_owner(&**set, &records.api_version));
            let chart = set.spec.chart.as_ref();
            demands.add(set.phases(), chart, secret_namespace, owner.as_ref(), &Account::of_set(set));
        }
        if let Some(deployment) = &records.deployment
            && records.live_deployment().is_some()
        {
            let owner = meta::as_owner(&**deployment, &records.api_version);
            let (chart, account) =
                (deployment.spec.template.spec.chart.as_ref(), Account::of_template(deployment));
            demands.add(deployment.phases(), chart, secret_namespace, Some(&owner), &account);
        }
        self.secrets.demand(demands, records.live_deployment());

        let stands_alone = self.template_stands_alone(records);
        let sources = Sources { secrets: &self.secrets, secret_namespace, cache: &self.cache };
        self.revisions.values_mut().for_each(|revision| revision.resolve(&sources));
        match &mut self.deployment {
            Some(each) if stands_alone => {
                each.content.resolve(each.object.phases(), &Stored::default(), &sources);
                if let account @ Account::Service(_) = Account::of_template(&each.object) {
                    each.rights.get_or_insert_with(|| Review::new(account).into());
                }
            }
            Some(each) => {
                each.content.rest(each.object.phases());
                each.rights = None;
            }
            None => {}
        }
    }

    /// Keeps the objects that a revision declares or controls, their kinds, and those of a template under review.
    fn forget_unneeded(&mut self, records: &Records) {
        let entries = || self.revisions.values().flat_map(|each| each.objects());
        let declared: HashSet<&Identity> = entries().map(|entry| &*entry.id).collect();
        let mut kinds: BTreeSet<_> = entries().map(|entry| entry.type_.clone()).collect();
        self.cache.objects.retain(|id, cached| {
            let is_ours =
                |live: &&Live| live.controller().is_some_and(|owner| records.member(&owner.uid).is_some());
            let stray = cached.live.as_ref().filter(is_ours).filter(|_| !declared.contains(&**id));
            kinds.extend(stray.map(|live| live.type_.clone()));
            stray.is_some() || declared.contains(&**id)
        });
        let reviewed = self.deployment.iter().filter(|each| each.rights.is_some());
        kinds
            .extend(reviewed.flat_map(|each| each.content.inventory.iter()).map(|entry| entry.type_.clone()));
        self.cache.need_kinds(kinds);
    }

    /// Works out which rights the revisions and the template with an account need.
    fn reconsider_needs(&mut self) {
        let secret_namespace = self.settings.secret_namespace.as_str();
        let sources = Sources { secrets: &self.secrets, secret_namespace, cache: &self.cache };
        let limited = self.revisions.iter().filter(|(_, each)| *each.rights.account() != Account::Server);
        let changes = limited.filter_map(|(number, revision)| {
            let older = self.revisions.range(..number).flat_map(|(_, older)| older.content.manifests());
            let subject = Declarant {
                set: Some(&revision.set),
                content: &revision.content,
                objects: revision.objects().collect(),
                earlier_definitions: older.filter(|each| each.id.is_definition()).collect(),
            };
            Some((*number, revision.rights.reconsider(&subject, &sources)?))
        });
        for (number, change) in Vec::from_iter(changes) {
            self.revisions.entry(number).and_modify(|revision| revision.rights.adopt(change));
        }

        let Some(Deployment { content, rights: Some(rights), .. }) = &mut self.deployment else { return };
        let objects = content.inventory.iter().collect();
        let subject = Declarant { set: None, content, objects, earlier_definitions: Vec::new() };
        if let Some(change) = rights.reconsider(&subject, &sources) {
            rights.adopt(change);
        }
    }

    fn declarations(&self, records: &Records) -> Declarations {
        let unserved = self.cache.kinds.iter().filter(|(_, kind)| kind.resource.is_none());
        let mut declarations = Declarations {
            unserved: unserved.map(|(type_, kind)| (type_.clone(), kind.looked_at)).collect(),
            secrets: self.secrets.ids().cloned().collect(),
            forbidden_secrets: self.secrets.forbidden().cloned().collect(),
            unknown_to_all: self.damaged.iter().find_map(|record| record.doubt(records)),
            ..Default::default()
        };
        let next_owner = |revision| NextOwner { group: self.name.clone(), revision };
        if let Some(deployment) = self.deployment.as_ref().filter(|_| self.template_stands_alone(records)) {
            let account = Account::of_template(&deployment.object);
            let authority = deployment.rights.as_deref().map_or(Authority::Full, Review::authority);
            declarations.declarers.push(Declarer {
                next_owner: next_owner(None),
                inventory: deployment.content.inventory.clone(),
                uninstalling: false,
                authority,
            });
            let name = format!("the template of {}", self.name);
            declarations.note_gaps(&name, &deployment.content, false, &account);
        }
        for revision in self.revisions.values().filter(|revision| is_active(&revision.set)) {
            let (set, can_own) = (&*revision.set, revision.can_own_objects() && !self.is_damaged());
            declarations.declarers.push(Declarer {
                next_owner: next_owner(can_own.then(|| meta::as_controller(set, &records.api_version))),
                inventory: revision.content.inventory.clone(),
                // A damaged deployment is missing from the records, but is not gone.
                uninstalling: records.is_uninstalling(set) && !self.is_damaged(),
                authority: revision.rights.authority(),
            });
            let is_pinned = !set.status.observed_phases.is_empty();
            declarations.note_gaps(set.name(), &revision.content, is_pinned, revision.rights.account());
            if !can_own {
                let why =
                    || format!("nothing is deleted until {} has its finalizer and its inventory", set.name());
                declarations.unknown_within.get_or_insert_with(why);
            }
        }
        let leaving = self.revisions.values().filter(|revision| !is_active(&revision.set));
        let wished = leaving
            .flat_map(|revision| revision.objects().filter(|entry| !revision.rights.forbids(&entry.id)));
        for entry in wished.filter(|entry| entry.keep >= Keep::InUse) {
            let keep_annotation = declarations.keeps.entry(entry.id.clone()).or_default();
            *keep_annotation = entry.keep.max(*keep_annotation);
        }
        declarations
    }
}

/// Tells a client's index what the groups other than its `own` declare. What they refer to is known from their
/// inventories.
pub fn index_other_groups(
    index: &mut Index,
    Snapshot { deployments, sets, hidden }: Snapshot,
    own: &str,
    settings: &Arc<Settings>,
    now: Timestamp,
) {
    for name in hidden {
        index.dependencies.update(&name.into(), Some(DependencyStatus::hidden()));
    }
    let mut groups = BTreeMap::<GroupName, Group>::new();
    let new_group = |name: &GroupName| Group::new(name.clone(), settings.clone());
    for deployment in deployments {
        groups.entry(deployment.name().into()).or_insert_with_key(new_group).see_deployment(Some(deployment));
    }
    for set in sets {
        groups.entry(set.spec.group.as_str().into()).or_insert_with_key(new_group).see_set(set, now);
    }
    for (name, mut group) in groups.into_iter().filter(|(name, _)| **name != *own) {
        group.refresh();
        for id in Vec::from_iter(group.secrets.ids().cloned()) {
            group.secrets.fetched(&id, Ok(None), now);
        }
        let mut declarations = group.refresh();
        let limited = declarations.declarers.iter_mut().filter(|it| !matches!(it.authority, Authority::Full));
        limited.for_each(|declarer| declarer.authority = Authority::Presumed);
        index.update(&name, declarations);
        index.dependencies.update(&name, group.dependency_status());
    }
}

impl Declarations {
    /// Notes a revision or a template whose references are not all known.
    ///
    /// Other groups wait only for what can be found out. A reference that has never been `pinned` and stays
    /// unreadable stands for nothing in the cluster, and must not stop everybody's deletions.
    fn note_gaps(&mut self, name: &str, content: &Content, pinned: bool, account: &Account) {
        if content.inventory_is_complete {
            return;
        }
        let why = format!("nothing is deleted until the references of {name} are resolved");
        let unreadable =
            content.unresolved.as_ref().is_some_and(|fault| fault.reason == Reason::RetryableError);
        // A team could name Secrets without end.
        let is_loading = content.loading && (*account == Account::Server || content.unresolved.is_none());
        if is_loading || content.retrying || (pinned && unreadable) {
            self.unknown_to_all.get_or_insert(why.clone());
        }
        self.unknown_within = Some(why);
    }
}
