//! What a change would put at risk, for a client to say before it writes anything.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use objectset_openapi::{keys, v1::ClusterObjectSet};

use crate::{
    base::{Identity, ObjectId, ObjectType},
    desired::{Keep, inherited, inventory, is_revision},
    observed::Live,
};

/// The warning for an installed holder that an upgrade drops, if giving its data up lets the rollout delete it.
pub fn loss(installed: &Live) -> Option<String> {
    let Live { id, keep, .. } = installed;
    let holds = match id {
        _ if id.is_definition() => "every object of its kind",
        _ if id.is_namespace() => "everything in it",
        _ if id.is_volume() => "the data on its volume",
        _ => return None,
    };
    let may_go = installed.controller().is_some_and(is_revision) && !installed.is_terminating();
    (may_go && *keep != Keep::Always).then(|| format!("{id} is given up, and with it {holds}"))
}

/// The objects that a revision's references stand for, by the note that it has taken of them.
pub fn referenced_objects(set: &ClusterObjectSet) -> Option<Vec<(ObjectId, Arc<ObjectType>)>> {
    let entries =
        inventory::decode(keys::annotation(&set.metadata, keys::INVENTORY)?, &set.status.observed_phases)?;
    Some(entries.into_iter().map(|entry| (entry.id, entry.type_)).collect())
}

/// The hooks of earlier revisions that a revision looks after.
pub fn inherited_hooks(set: &ClusterObjectSet) -> impl Iterator<Item = (ObjectId, Arc<ObjectType>)> {
    let note = keys::annotation(&set.metadata, keys::INHERITED_HOOKS).unwrap_or_default();
    inherited(note).into_iter().map(|entry| (entry.id, entry.type_))
}

/// The warning for objects that would leave one namespace for another, as when `-n` is forgotten.
pub fn moved_objects(current: &BTreeSet<ObjectId>, next: &BTreeSet<ObjectId>) -> Option<String> {
    let is_namespaced = |id: &&ObjectId| !id.namespace.is_empty();
    let without_namespace = |id: &Identity| Identity { namespace: String::new(), ..id.clone() };
    let arriving = next.difference(current).filter(is_namespaced);
    let arriving: BTreeMap<_, _> = arriving.map(|id| (without_namespace(id), &id.namespace)).collect();
    let leaving = current.difference(next).filter(is_namespaced);
    let mut moves = leaving.filter_map(|id| Some((id, arriving.get(&without_namespace(id))?)));
    let (first, namespace) = moves.next()?;
    Some(format!(
        "{} object(s) would be deleted and made anew in another namespace, such as {first} in {namespace}; check -n",
        1 + moves.count()
    ))
}
