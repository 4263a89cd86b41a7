use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::rbac::v1::PolicyRule;
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::{
    base::{Identity, ObjectType},
    rights::{Need, Right, least_rules, needs::NeedPurpose, rules},
};

fn rule(rule: Value) -> PolicyRule {
    serde_json::from_value(rule).unwrap()
}

fn need(rights: Vec<Right>) -> Need {
    Need {
        object: Identity::new(&ObjectType::new("v1", "Pod"), "a".into(), "a".into()),
        purpose: NeedPurpose::Other(rights),
    }
}

#[test]
fn a_rule_grants_what_it_does_in_rbac() {
    let scale = Right::new("patch", "apps", "deployments/scale", "a", "web");
    let on = |resources: &[&str], names: &[&str]| {
        rule(json!({"verbs": ["*"], "apiGroups": ["apps"], "resources": resources, "resourceNames": names}))
    };
    for (granting, expected) in [
        (on(&["deployments/scale"], &[]), true),
        (on(&["*/scale"], &["web"]), true),
        (on(&["*"], &[]), true),
        (on(&["deployments"], &[]), false),
        (on(&["deployments/*"], &[]), false),
        (on(&["*"], &["*"]), false),
        (rule(json!({"verbs": ["*"], "nonResourceURLs": ["*"]})), false),
    ] {
        assert_eq!(scale.is_in(&granting), expected, "{granting:?}");
    }
    assert!(!scale.for_any_name().is_in(&on(&["*"], &["web"])));
    let url = Right { url: "/metrics/slis".into(), verb: "get".into(), ..Right::default() };
    let on_url = |url: &str| rule(json!({"verbs": ["get"], "nonResourceURLs": [url]}));
    assert_eq!(["/metrics/*", "/metrics", "*"].map(|each| url.is_in(&on_url(each))), [true, false, true]);
}

#[test]
fn the_least_rules_grant_all_that_is_needed_and_nothing_else_and_none_is_spare() {
    for seed in 0..300 {
        let random = &mut StdRng::seed_from_u64(seed);
        let count = random.random_range(1..30);
        let mut pick = |choices: &[&'static str]| *choices.choose(random).unwrap();
        let mut right = |_| {
            let (verb, group) = (pick(&["get", "get", "list", "patch", "*"]), pick(&["", "", "apps", "*"]));
            let resource = pick(&["pods", "pods", "secrets", "pods/log", "*/log", "*"]);
            Right::new(verb, group, resource, pick(&["", "a", "b"]), pick(&["", "x", "y"]))
        };
        let needed: BTreeSet<_> = (0..count).map(&mut right).collect();
        let least = least_rules([need(needed.iter().cloned().collect())].iter(), false);
        let rules: Vec<_> =
            least.iter().flat_map(|(namespace, rules)| rules.iter().map(move |it| (namespace, it))).collect();
        let suffice = |spared: usize| {
            let rules = rules.iter().enumerate().filter(|(position, _)| *position != spared);
            needed.iter().all(|right| {
                rules.clone().any(|(_, (namespace, rule))| {
                    ["", &right.namespace].contains(&&***namespace) && right.is_in(rule)
                })
            })
        };
        assert!(suffice(usize::MAX) && !(0..rules.len()).any(suffice), "seed {seed}");
        let mut granted = rules.iter().flat_map(|(namespace, rule)| Right::all_in(rule, namespace));
        assert!(granted.all(|right| needed.contains(&right)), "seed {seed}");
    }
}

#[test]
fn what_goes_into_the_inputs_own_namespace_is_granted_in_the_whole_cluster() {
    let manage = |kind: &str, namespace: &str, name: &str| {
        let (type_, plural) = (Arc::new(ObjectType::new("v1", kind)), format!("{}s", kind.to_lowercase()));
        let object = Identity::new(&type_, namespace.into(), name.into());
        let resource = crate::Resource { type_, plural, namespaced: !namespace.is_empty(), watched: true };
        Need { object, purpose: NeedPurpose::Manage(resource.into()) }
    };
    let needs =
        [manage("Namespace", "", "own"), manage("Secret", "own", "a"), manage("Service", "given", "b")];
    let least = least_rules(needs.iter(), false);
    assert_eq!(Vec::from_iter(least.keys()), ["", "given"]);
    let rights: Vec<_> = least[""].iter().flat_map(|rule| Right::all_in(rule, "")).collect();
    assert_eq!(
        rules::describe(rights.iter()),
        [
            "create on namespaces, secrets in the cluster",
            "delete, get, patch, update on secrets named a in the cluster",
            "delete, get, patch, update on namespaces named own in the cluster",
        ]
    );
}
