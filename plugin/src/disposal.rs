//! Tells what a teardown has deleted, and what stays.

use std::{collections::BTreeMap, io, sync::Arc};

use objectset_rollout::{Live, ObjectId, Resource};

use crate::output::{self, one_line};

/// More deleted objects than this, which are no data, are summed up by kind.
pub(super) const NAMED: usize = 10;

/// What has become of a group's objects.
#[derive(Default)]
pub(super) struct Disposal {
    /// Those that may have been data.
    pub deleted_data: BTreeMap<ObjectId, (String, Arc<Resource>)>,
    deleted: Vec<ObjectId>,
    /// Each with the group that has it now.
    handed_over: BTreeMap<ObjectId, String>,
    /// Each with the reason.
    pub kept: BTreeMap<ObjectId, String>,
}

impl Disposal {
    /// Counts an object as deleted. Where data was given up, any Secret or custom resource may have been some.
    pub(super) fn delete(&mut self, live: &Live, resource: &Arc<Resource>, gave_data_up: bool) {
        self.kept.remove(&live.id);
        if live.may_be_data(gave_data_up) {
            self.deleted_data.insert(live.id.clone(), (live.version.uid.clone(), resource.clone()));
        } else {
            self.deleted.push(live.id.clone());
        }
    }

    pub(super) fn hand_over(&mut self, live: &Live, group: &str) {
        self.handed_over.insert(live.id.clone(), group.into());
    }

    pub(super) fn keep(&mut self, live: &Live, reason: &str) {
        self.kept.insert(live.id.clone(), reason.into());
    }

    /// Prints it all, for the deployment of this name.
    pub(super) fn print(&self, name: &str) -> io::Result<()> {
        let deleted = self.deleted_data.keys().map(ToString::to_string).chain(summed_up(&self.deleted));
        let mut heirs = BTreeMap::<_, Vec<_>>::new();
        self.handed_over.iter().for_each(|(id, group)| heirs.entry(group).or_default().push(id.clone()));
        let kept = self.kept.iter().map(|(id, reason)| format!("{id}: {reason}"));
        print_section("Deleted", deleted)?;
        for (group, objects) in heirs {
            let (data, rest): (Vec<_>, Vec<_>) = objects.into_iter().partition(|id| id.is_holder());
            let lines = data.iter().map(ToString::to_string).chain(summed_up(&rest));
            print_section(&format!("Handed over to {group}"), lines)?;
        }
        print_section(&format!("Kept, for {name} to adopt again"), kept)
    }
}

fn print_section(title: &str, lines: impl Iterator<Item = String>) -> io::Result<()> {
    let lines: String = lines.map(|line| format!("\n  {}", one_line(&line))).collect();
    if lines.is_empty() { Ok(()) } else { output::print(&format!("{}:{lines}", one_line(title))) }
}

/// A line for each object or, if they are many, for each kind.
pub(super) fn summed_up(objects: &[ObjectId]) -> Vec<String> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    objects.iter().for_each(|id| kinds.entry(&id.kind).or_default().push(id));
    let lines = |(kind, ids): (_, Vec<&ObjectId>)| match ids.len() {
        count @ 2.. if objects.len() > NAMED => vec![format!("{count} objects of the kind {kind}")],
        _ => ids.iter().map(ToString::to_string).collect(),
    };
    kinds.into_iter().flat_map(lines).collect()
}
