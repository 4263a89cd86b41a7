//! Folds single rights into rules, for a role or for a message.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use k8s_openapi::api::rbac::v1::PolicyRule;

use crate::rights::{
    Need, Right,
    needs::{NeedPurpose, to_drop_stored_versions},
};

/// Names that a message gives for one rule.
const NAMED_OBJECTS: usize = 10;

/// The fewest rights that meet these needs, as the rules for each namespace. Those under the empty name are for
/// the whole cluster. `rolls_back` says that a failed upgrade is rolled back.
pub fn least_rules<'a>(
    needs: impl Iterator<Item = &'a Need> + Clone,
    rolls_back: bool,
) -> BTreeMap<String, Vec<PolicyRule>> {
    // No Role can be put into a Namespace that the rollout has yet to create.
    let namespaces = needs.clone().filter(|need| need.object.is_namespace());
    let own_namespaces: HashSet<_> = namespaces.map(|need| &need.object.name).collect();
    let mut rights = BTreeSet::new();
    for mut right in needs.flat_map(|need| with_occasional(need, rolls_back)) {
        if own_namespaces.contains(&right.namespace) {
            right.namespace.clear();
        }
        rights.insert(right);
    }
    rules(&without_implied(&rights))
}

/// A need's rights, and those that only some writes take.
fn with_occasional(need: &Need, rolls_back: bool) -> Vec<Right> {
    let object = &need.object;
    let mut rights = need.rights();
    if let (NeedPurpose::Manage(_), Some(first)) = (&need.purpose, rights.first().cloned()) {
        // Proving that an object can be replaced takes a plain create, which RBAC cannot limit by name. A few
        // changes take an update, since no apply can make them.
        rights.push(Right { verb: "create".into(), ..first.for_any_name() });
        rights.push(Right { verb: "update".into(), ..first });
        if rolls_back && object.is_definition() {
            rights.push(to_drop_stored_versions(object));
        }
        // Its stuck pods are deleted, and its claims grow or are let go of. Their names depend on how it was scaled.
        if object.is_stateful_set() {
            rights.extend(["list", "delete"].map(|verb| Right::new(verb, "", "pods", &object.namespace, "")));
            let on_claims = |verb| Right::new(verb, "", "persistentvolumeclaims", &object.namespace, "");
            rights.extend(["get", "patch", "delete"].map(on_claims));
        }
    }
    rights
}

/// The rights that follow from no other one.
fn without_implied(rights: &BTreeSet<Right>) -> Vec<&Right> {
    let broad = rights.iter().filter(|right| right.is_broad());
    let broad: Vec<_> =
        broad.flat_map(|right| Some((right, rules(&[right]).pop_first()?.1.pop()?))).collect();
    let is_implied = |right: &Right| {
        let implies = |(other, rule): &(&Right, PolicyRule)| {
            *other != right
                && (other.namespace.is_empty() || other.namespace == right.namespace)
                && right.is_in(rule)
        };
        let everywhere = Right { namespace: String::new(), ..right.clone() };
        (everywhere != *right && rights.contains(&everywhere)) || broad.iter().any(implies)
    };
    rights.iter().filter(|right| !is_implied(right)).collect()
}

/// Rules that grant just these rights, by namespace.
fn rules(rights: &[&Right]) -> BTreeMap<String, Vec<PolicyRule>> {
    let verbs = grouped(
        rights.iter().map(|it| ((&it.namespace, &it.group, &it.resource, &it.url, &it.name), &it.verb)),
    );
    let names = grouped(verbs.into_iter().map(|((namespace, group, resource, url, name), verbs)| {
        ((namespace, group, resource, url, name.is_empty(), verbs), name)
    }));
    let things = grouped(names.into_iter().map(|((namespace, group, resource, url, _, verbs), names)| {
        ((namespace, !url.is_empty(), group, names, verbs), if url.is_empty() { resource } else { url })
    }));
    let rules = things.into_iter().map(|((namespace, are_urls, group, names, verbs), things)| {
        let [names, verbs, things] =
            [names, verbs, things].map(|list| Vec::from_iter(list.into_iter().cloned()));
        let mut rule = PolicyRule { verbs, ..PolicyRule::default() };
        if are_urls {
            rule.non_resource_urls = Some(things);
        } else {
            (rule.api_groups, rule.resources) = (Some(vec![group.clone()]), Some(things));
            rule.resource_names = Some(names).filter(|names| *names != [""]);
        }
        (namespace.clone(), rule)
    });
    grouped(rules)
}

fn grouped<K: Ord, V>(pairs: impl Iterator<Item = (K, V)>) -> BTreeMap<K, Vec<V>> {
    let mut groups = BTreeMap::<K, Vec<V>>::new();
    pairs.for_each(|(key, value)| groups.entry(key).or_default().push(value));
    groups
}

/// The rights in words, one rule each.
pub(super) fn describe<'a>(rights: impl Iterator<Item = &'a Right>) -> Vec<String> {
    let rules = rules(&Vec::from_iter(BTreeSet::from_iter(rights)));
    let describe = |namespace: &str, rule: PolicyRule| {
        let group = rule.api_groups.unwrap_or_default().concat();
        let resources = rule.resources.into_iter().flatten();
        let resources = resources.map(|each| if group.is_empty() { each } else { format!("{each}.{group}") });
        let things: Vec<_> = resources.chain(rule.non_resource_urls.into_iter().flatten()).collect();
        let mut words = format!("{} on {}", rule.verbs.join(", "), things.join(", "));
        if let Some(names) = rule.resource_names {
            words += &format!(" named {}", names[..names.len().min(NAMED_OBJECTS)].join(", "));
            if names.len() > NAMED_OBJECTS {
                words += &format!(" and {} more", names.len() - NAMED_OBJECTS);
            }
        }
        if namespace.is_empty() {
            words + " in the cluster"
        } else {
            format!("{words} in the namespace {namespace}")
        }
    };
    let mut described = Vec::new();
    for (namespace, rules) in rules {
        described.extend(rules.into_iter().map(|rule| describe(&namespace, rule)));
    }
    described
}
