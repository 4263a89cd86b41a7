//! A plan, for people.

use std::collections::BTreeMap;

use console::Style;
use objectset_openapi::v1::{self, PlannedObject};
use objectset_rollout::Verb;

use super::model::{Object, Plan};
use crate::{
    disposal,
    output::{counted, diff_line, one_line, printable},
};

/// The plan's objects with their diffs, and then the sum.
pub(super) fn lines(plan: &Plan) -> Vec<String> {
    let Plan { name, objects, obstacles, .. } = plan;
    let settings = plan.settings.iter().map(|change| one_line(&format!("{:<8} {change}", "setting")));
    let mut lines: Vec<_> = settings.chain(self::objects(&Vec::from_iter(objects))).collect();
    let mut counts = BTreeMap::<Verb, usize>::new();
    objects.iter().for_each(|object| *counts.entry(object.action).or_default() += 1);
    let mut sums: Vec<_> = counts.iter().map(|(verb, count)| format!("{count} {}", verb.name())).collect();
    let restarting = objects.iter().filter(|object| object.restarts).count();
    sums.extend((restarting > 0).then(|| format!("{} to restart", counted(restarting, "workload"))));
    let sums = if sums.is_empty() { "no object changes".into() } else { sums.join(", ") };
    lines.extend((!lines.is_empty()).then(String::new));
    lines.push(match plan.revision {
        Some(number) => format!("{name} would get revision {number}: {sums}"),
        None if plan.is_stored && objects.is_empty() => {
            format!("{name}: no plan is waiting, and nothing has drifted")
        }
        None if plan.is_stored => {
            format!("{name} differs from its manifests. To match them, it would take: {sums}")
        }
        None if plan.has_changes() => format!("{name} would get no new revision: {sums}"),
        None => format!("{name}: nothing would change"),
    });
    lines.extend(plan.waits_for.iter().map(|delay| format!("It would wait first. {}", one_line(delay))));
    let stuck = Style::new().red().bold().apply_to("It would be stuck:");
    lines.extend(obstacles.iter().map(|obstacle| format!("{stuck} {}", printable(obstacle))));
    if let Some(first) = objects.iter().find(|object| object.action.is_stuck()) {
        lines.push(format!("{stuck} first at {}", one_line(&first.id.to_string())));
    }
    if let Some(differing) = &plan.differing {
        lines.push("The controller's plan is the one that counts, and it differs. The cluster may have changed since it \
                    was made, or you may see less of it:".into());
        lines.extend(outline(differing).into_iter().map(|line| format!("    {line}")));
    }
    lines.extend(
        plan.id.iter().map(|id| one_line(&format!("To approve it: kubectl cod approve {name} --id {id}"))),
    );
    lines
}

/// The objects that a status has of a plan, and then the sum.
pub(crate) fn outline(plan: &v1::Plan) -> Vec<String> {
    let line = |PlannedObject { action, kind, namespace, name, .. }: &PlannedObject| {
        let separator = if namespace.is_empty() { "" } else { "/" };
        format!("{action:<8} {kind} {namespace}{separator}{name}")
    };
    let left_out = plan
        .counts
        .values()
        .fold(0, |sum: i64, count| sum.saturating_add(*count))
        .saturating_sub(plan.objects.len() as i64);
    let rest = (left_out > 0).then(|| format!("and {left_out} more"));
    plan.objects
        .iter()
        .map(line)
        .chain(rest)
        .chain([format!("In all: {}", plan.summary())])
        .map(|line| printable(&line))
        .collect()
}

/// The lines for some objects. Many deletions that lose no data are summed up.
pub(super) fn objects(objects: &[&Object]) -> Vec<String> {
    let is_plain = |object: &&&Object| object.action == Verb::Delete && !object.loses_data;
    let plain: Vec<_> = objects.iter().filter(is_plain).map(|object| object.id.clone()).collect();
    if plain.len() <= disposal::NAMED {
        return objects.iter().flat_map(|object| object_lines(object)).collect();
    }
    let verb = Style::new().magenta().apply_to(Verb::Delete.name());
    let sums = disposal::summed_up(&plain).into_iter().map(|line| format!("{verb:<8} {}", one_line(&line)));
    let others = objects.iter().filter(|object| !is_plain(object));
    others.flat_map(|object| object_lines(object)).chain(sums).collect()
}

fn object_lines(Object { action, note, restarts, diff, id, .. }: &Object) -> Vec<String> {
    let colour = match action {
        Verb::Create | Verb::Adopt => Style::new().green(),
        Verb::Update | Verb::Release | Verb::Skip => Style::new().yellow(),
        Verb::Replace | Verb::Delete => Style::new().magenta(),
        Verb::Collide | Verb::Rejected => Style::new().red().bold(),
    };
    let restarts = if *restarts { " (its pods restart)" } else { "" };
    let note = note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
    let head =
        format!("{:<8} {}", colour.apply_to(action.name()), one_line(&format!("{id}{restarts}{note}")));
    let diff = diff.iter().flat_map(|diff| diff.lines()).map(|line| format!("    {}", diff_line(line)));
    [head].into_iter().chain(diff).collect()
}
