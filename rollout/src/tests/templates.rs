//! The random templates that users apply.

use std::collections::BTreeSet;

use objectset_openapi::{
    keys,
    v1::{
        Approval, ClusterObjectDeployment, CollisionProtection, DeploymentSpec, DriftPolicy, FailurePolicy,
        Template,
    },
};
use rand::{Rng, seq::IndexedRandom};
use serde_json::json;

use super::{
    cluster::Secret,
    controller::GROUPS,
    history::History,
    objects::{BROKEN, DEFINITION, Declared, FIRST_UNDECLARED, HOOK, Spec, TWINS, containers, holds, id},
};

const PHASES: usize = 3;
pub const KEEP_VALUES: [&str; 4] = ["true", "in-use", "false", "false"];

impl History {
    fn random_entries(&mut self, is_broken: bool) -> Vec<Declared> {
        use CollisionProtection::{IfNoController, None as Take, Prevent};
        let (random, mut entries) = (&mut self.random, Vec::<Declared>::new());
        let mut names: BTreeSet<_> =
            (0..FIRST_UNDECLARED).filter(|_| random.random_bool(self.density)).collect();
        names.extend(names.clone().into_iter().flat_map(containers).filter(|_| random.random_bool(0.6)));
        names.retain(|name| !TWINS.contains(name));
        names.extend(TWINS.choose(random).filter(|_| random.random_bool(0.7)));
        let (shared, protection) = (
            random.random_bool(0.4),
            *[Prevent, IfNoController, IfNoController, Take].choose(random).unwrap(),
        );
        for name in names {
            let keep = KEEP_VALUES.choose(random).copied().filter(|_| random.random_bool(0.2));
            let breaks = is_broken && ["Job", "Thing", "Widget"].contains(&&*id(name).kind);
            let value = if breaks { BROKEN } else { random.random_range(0..2) };
            let spec = Spec { value, keep, shared: shared && name != HOOK && random.random_bool(0.9) };
            let earliest = entries.iter().filter(|each| holds(each.name, name)).map(|each| each.phase).max();
            let phase =
                random.random_range(earliest.unwrap_or(0)..if name <= DEFINITION { 2 } else { PHASES });
            let secret =
                random.random_bool(0.25).then(|| format!("{:04}-{name}", self.cluster.templates.len()));
            entries.push(Declared { name, phase, spec, protection, secret });
        }
        entries
    }

    /// Applies a new template. A `sound` one can become ready with no other group.
    pub fn set_template(&mut self, group: &str, sound: bool) {
        let is_broken = !sound && self.random.random_bool(0.3);
        let entries = self.random_entries(is_broken);
        let keep = KEEP_VALUES.choose(&mut self.random).filter(|_| self.random.random_bool(0.15));
        let random = &mut self.random;
        let depends_on =
            Vec::from_iter(GROUPS.iter().filter(|it| **it != group && !sound && random.random_bool(0.12)));
        let (soak, deadline) = (random.random_bool(0.2).then_some(3), random.random_bool(0.6).then_some(1));
        let policy = random.random_bool(0.7).then_some(FailurePolicy::Rollback);
        let approval = random.random_bool(0.2).then_some(Approval::Manual);
        let drift = random.random_bool(0.2).then_some(DriftPolicy::Report);
        let cluster = &mut self.cluster;
        let mut phases: Vec<_> =
            (0..PHASES).map(|index| json!({"name": format!("p{index}"), "objects": []})).collect();
        for Declared { name, phase, spec, protection, secret } in &entries {
            let (mut entry, original) = (json!({"collisionProtection": protection}), spec.manifest(*name));
            match secret {
                Some(secret) => {
                    entry["ref"] = json!({"name": secret, "key": "manifest"});
                    let stored = Secret {
                        content: Some(original.clone()),
                        original,
                        version: cluster.next_version(),
                        tampered: false,
                    };
                    cluster.secrets.insert(secret.clone(), stored);
                }
                None => entry["object"] = original,
            }
            phases[*phase]["objects"].as_array_mut().unwrap().push(entry);
        }
        let probe = |group: &str, kind: &str, assertion| json!({"selector": {"type": "GroupKind", "groupKind": {"group": group, "kind": kind}}, "assertions": [assertion]});
        // The rule is too costly to run inline.
        let rule = "lists.range(4000).size() > 0 && self.status.conditions[0].status == 'True'";
        let probes = [
            probe(
                "batch",
                "Job",
                json!({"type": "ConditionEqual", "conditionEqual": {"type": "Complete", "status": "True"}}),
            ),
            probe(
                "model.test",
                "Thing",
                json!({"type": "CEL", "cel": {"rule": rule, "message": "unhealthy"}}),
            ),
        ];
        let annotations = keep.map_or(json!({}), |keep| json!({keys::KEEP: keep}));
        let account = self.has_account.then(|| json!({"namespace": "team", "name": "installer"}));
        let template = json!({
            "metadata": {"labels": {"template": cluster.templates.len().to_string()}, "annotations": annotations},
            "spec": {"collisionProtection": "Prevent", "phases": phases, "progressionProbes": probes,
                     "dependsOn": depends_on, "minReadySeconds": soak, "progressDeadlineMinutes": deadline,
                     "serviceAccount": account},
        });
        let template: Template = serde_json::from_str(&template.to_string()).unwrap();
        let described: Vec<_> = entries.iter().map(|it| format!("\n      {} {it:?}", id(it.name))).collect();
        cluster.log.push(format!(
            "user: apply {group}, keep {keep:?}, {policy:?}, {approval:?}, {drift:?}, after {depends_on:?}:{}",
            described.concat()
        ));
        cluster.templates.push(entries);
        cluster
            .deployments
            .entry(group.into())
            .or_insert_with(|| ClusterObjectDeployment::new(group, DeploymentSpec::default()));
        cluster.edit_deployment(group, |it| {
            (it.spec.template, it.spec.revision_history_limit, it.spec.failure_policy) =
                (template, Some(1), policy);
            (it.spec.approval, it.spec.drift_policy) = (approval, drift);
        });
    }
}
