//! Seeded sequences of writes by several managers, with status writes, deletions and a watch.

use std::collections::BTreeMap;

use rand::{
    Rng, SeedableRng,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};
use serde_json::{Value, json};

use super::{
    cases::{condition, phases},
    differences::{answers_dry_removal_with_an_object, refuses_an_emptied_field},
    pair::{Ask, DEPLOYMENTS, Pair, SETS, edited},
};
use crate::harness::build::{self, condition_probe, config_map, phase};

const STEPS_PER_SEED: u64 = 50;

/// Makes up requests about one object.
struct Writer {
    rng: StdRng,
    collection: &'static str,
    /// The smallest valid object.
    base: Value,
}

impl Writer {
    fn new(seed: u64) -> Self {
        let name = format!("random{seed}");
        let (collection, base) = match seed % 2 {
            0 => (SETS, build::set(&name, 1, phases())),
            _ => (DEPLOYMENTS, build::deployment(&name, phases())),
        };
        Self { rng: StdRng::seed_from_u64(seed), collection, base }
    }

    fn name(&self) -> &str {
        self.base["metadata"]["name"].as_str().unwrap()
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection, self.name())
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).unwrap()
    }

    /// Some of the keys, in any order, each made into an item.
    fn some<T>(&mut self, keys: &[&'static str], item: impl Fn(&mut Self, &'static str) -> T) -> Vec<T> {
        let mut keys = keys.to_vec();
        keys.shuffle(&mut self.rng);
        keys.truncate(self.rng.random_range(0..=keys.len()));
        keys.into_iter().map(|key| item(self, key)).collect()
    }

    fn strings(&mut self) -> Value {
        self.some(&["tier", "x", "y"], |writer, key| (key, writer.pick(&["a", "b"]))).into_iter().collect()
    }

    /// A field of the main resource and a value for it.
    fn field(&mut self) -> (String, Value) {
        let is_set = self.collection == SETS;
        let content = |field: &str| format!("{}/{field}", if is_set { "spec" } else { "spec/template/spec" });
        let owner = |writer: &mut Self, uid| json!({"apiVersion": "v1", "kind": "Node", "uid": uid, "name": writer.pick(&["a", "b"])});
        let a_phase = |writer: &mut Self, name| {
            let mut phase = phase(name, [config_map("default", name, writer.pick(&["text", "other"]))]);
            if writer.rng.random_bool(0.3) {
                phase["objects"][0] = build::with_type(phase["objects"][0].take());
            }
            edited(phase, "collisionProtection", writer.pick(&[None, None, Some("None")]))
        };
        match (self.rng.random_range(0..10), is_set) {
            (0 | 1, _) => ("metadata/labels".into(), self.strings()),
            (2, _) => ("metadata/annotations".into(), self.strings()),
            (3, _) => ("metadata/finalizers".into(), self.some(&["test/a", "test/b"], |_, name| name).into()),
            (4, _) => ("metadata/ownerReferences".into(), self.some(&["1", "2", "3"], owner).into()),
            (5, false) if self.rng.random_bool(0.25) => {
                ("spec/failurePolicy".into(), self.pick(&["Wait", "Rollback", "Rollback", "Undo"]).into())
            }
            (5, _) if self.rng.random_bool(0.25) => {
                (content("minReadySeconds"), self.pick(&[0, 5, 5, 3601]).into())
            }
            (5, _) if self.rng.random_bool(0.3) => {
                (content("dependsOn"), json!(["other", self.pick(&["other", "a", "b", "Bad"])]))
            }
            (5, _) if self.rng.random_bool(0.3) => (
                content("serviceAccount"),
                json!({"namespace": "a", "name": self.pick(&["a", "a", "b", "a:b"])}),
            ),
            (5, _) if self.rng.random() => {
                (content("replacePolicy"), self.pick(&["Safe", "Safe", "Always", "safe"]).into())
            }
            (5, _) => (content("progressDeadlineMinutes"), self.pick(&[1, 1, 2, 2, 721]).into()),
            (6, _) => {
                (content("progressionProbes"), json!([condition_probe("", "Pod", self.pick(&["A", "B"]))]))
            }
            (7, true) => (content("lifecycleState"), self.pick(&["Active", "Active", "Archived"]).into()),
            (_, true) => {
                (content("collisionProtection"), self.pick(&["Prevent", "Prevent", "Prevent", "None"]).into())
            }
            (7, false) if self.rng.random_bool(0.3) => {
                ("spec/progressDeadlineMinutes".into(), self.pick(&[1, 2, 2, 0]).into())
            }
            (7, false) if self.rng.random() => {
                ("spec/revisionHistoryLimit".into(), self.pick(&[0, 5, 6]).into())
            }
            (7, false) => ("spec/template/metadata/labels".into(), self.strings()),
            (_, false) => {
                (content("phases"), self.some(&["first", "second", "third", "fourth"], a_phase).into())
            }
        }
    }

    fn status_field(&mut self) -> (String, Value) {
        let a_condition = |writer: &mut Self, type_| condition(type_, writer.pick(&["True", "False"]));
        let (field, value) = match (self.rng.random_range(0..6), self.collection == SETS) {
            (0, _) => ("observedGeneration", self.pick(&[0, 1, 2]).into()),
            (1, false) => ("revision", self.pick(&[1, 2]).into()),
            (1, true) => ("completedAt", self.pick(&["2026-01-02T12:00:00Z", "2026-01-03T12:00:00Z"]).into()),
            (2, true) => ("observedPhases", json!([{"name": "first", "digest": self.pick(&["a:1", "a:2"])}])),
            (3, true) => ("objectCounts", json!({self.pick(&["total", "ready"]): self.pick(&[0, 1, 1, -1])})),
            _ => ("conditions", self.some(&["Ready", "Available", "Progressing"], a_condition).into()),
        };
        (format!("status/{field}"), value)
    }

    /// Sets a few fields: mostly those that the request may write.
    fn fill(&mut self, mut object: Value, status: bool) -> Value {
        for _ in 0..self.rng.random_range(0..4) {
            let (field, value) =
                if status == self.rng.random_bool(0.9) { self.status_field() } else { self.field() };
            object = edited(object, &field, value);
        }
        object
    }

    fn ask(&mut self) -> Ask {
        let status = self.rng.random_bool(0.3);
        let target = self.path() + if status { "/status" } else { "" };
        let manager = self.pick(&["a", "b", "c"]);
        let (whole, bare) = (self.base.clone(), edited(self.base.clone(), "spec", Value::Null));
        let (field, value) = if status { self.status_field() } else { self.field() };
        let ask = match self.rng.random_range(0..20) {
            0 => Ask::post(self.collection, self.fill(whole, false)),
            1 => {
                let policy = self.pick(&[None, Some("Background"), Some("Foreground"), Some("Orphan")]);
                let dry_run = self.pick(&[None, None, Some(["All"])]);
                return Ask::delete(self.path(), json!({"propagationPolicy": policy, "dryRun": dry_run}));
            }
            2 => return Ask::get(target),
            3 | 4 => {
                let version = self.pick(&["$VERSION", "$VERSION", "$VERSION", "$STALE"]);
                Ask::put(target, edited(self.fill(whole, status), "metadata/resourceVersion", version))
            }
            5..=7 => Ask::merge(target, self.fill(json!({}), status)),
            8 => Ask::merge(target, field.rsplit('/').fold(Value::Null, |value, key| json!({key: value}))),
            9 => Ask::json_patch(target, json!([{"op": "add", "path": format!("/{field}"), "value": value}])),
            10 => Ask::json_patch(target, json!([{"op": "remove", "path": format!("/{field}")}])),
            _ => {
                let start = if !status && self.rng.random_bool(0.6) { whole } else { bare };
                let force = format!("force={}", self.rng.random_bool(0.4));
                let mut applied = self.fill(start, status);
                // Only the reference requires the group.
                if !status && applied["spec"].is_object() {
                    applied = edited(applied, "spec/group", self.base["spec"]["group"].clone());
                }
                Ask::new("PATCH", target, "application/apply-patch+yaml", applied).with(&force)
            }
        };
        let ask = ask.with(&format!("fieldManager={manager}"));
        if self.rng.random_bool(0.1) { ask.with("dryRun=All") } else { ask }
    }
}

/// Counts the reference's codes, and returns the first departure with the steps that led to it.
async fn run(seed: u64, codes: &mut BTreeMap<u16, u64>) -> Option<String> {
    let (mut pair, mut writer) = (Pair::new().await, Writer::new(seed));
    pair.ignore_manager_times();
    let selection = format!("labelSelector=tier!%3Db&fieldSelector=metadata.name%3D{}", writer.name());
    let watches = pair.watch(writer.collection, &selection).await;
    let mut story = format!("seed {seed}:\n");
    for _ in 0..STEPS_PER_SEED {
        let ask = writer.ask();
        let (ours, reference) = pair.both(&ask).await;
        let code = reference.code;
        *codes.entry(code).or_default() += 1;
        if refuses_an_emptied_field(&ours, &reference) {
            // The two sides may hold different objects from here on.
            return None;
        }
        if !answers_dry_removal_with_an_object(&ask, &ours, &reference) {
            pair.compare_answers(&ask, &ours, &reference);
        }
        if let Some(departure) = pair.departures.first() {
            return Some(story + departure);
        }
        if code < 300 {
            story += &format!("{code} {ask:?}\n");
        }
    }
    let last = json!({"metadata": {"labels": {"tier": "last"}}});
    pair.compare(&Ask::post(writer.collection, &writer.base)).await;
    pair.expect(200, Ask::merge(writer.path(), last)).await;
    pair.compare_events(watches, |event| event["object"]["metadata"]["labels"]["tier"] == "last").await;
    pair.departures.first().map(|departure| story + departure)
}

/// `DIFFERENTIAL_STEPS` makes the run longer.
#[tokio::test]
async fn random_sequences_of_writes() {
    let steps = std::env::var("DIFFERENTIAL_STEPS").map_or(1_000, |steps| steps.parse().unwrap());
    let (mut codes, mut failures) = (BTreeMap::new(), Vec::new());
    for seed in 0.. {
        failures.extend(run(seed, &mut codes).await);
        if codes.values().sum::<u64>() >= steps {
            break;
        }
    }
    println!("answers by code: {codes:?}");
    assert!(failures.is_empty(), "{} sequences departed:\n{}", failures.len(), failures.join("\n\n"));
    assert!(codes[&200] > steps / 3 && [201, 404, 409, 422].iter().all(|code| codes.contains_key(code)));
}
