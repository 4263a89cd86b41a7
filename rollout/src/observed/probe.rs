//! Judges a live object by a revision's probes.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
    sync::{
        Arc, LazyLock, OnceLock,
        atomic::{AtomicU8, Ordering::Relaxed},
    },
};

use objectset_cel::{Budget, CelError, Program, Variables};
use objectset_openapi::{
    RawJson, limits,
    v1::{Assertion, AssertionType, CelRule, ConditionEqual, FieldValue, FieldsEqual, Probe},
};
use serde_json::{Value, json};

use crate::{
    base::{Identity, ObjectId, bounded},
    desired::{Members, default_probes},
    observed::Observation,
};

/// A rule that exceeds the cost limit this often fails from then on, without being run.
const MAX_OVERRUNS: u8 = 3;
/// Rules that one [`Effort::Quick`] job may compile.
const QUICK_COMPILATIONS: usize = 8;

static DEFAULTS: LazyLock<Vec<Probe>> = LazyLock::new(|| default_probes(|_, _| true));

/// How much CEL may cost for one object, and so where it runs. Probes start at the first, and move on for
/// good when it is not enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// So little that it runs between two decisions. It compiles nothing.
    Inline,
    /// Milliseconds, on another thread.
    Quick,
    /// Seconds, on a thread that yields to all other work.
    Full,
}

impl Effort {
    fn budget(self) -> Budget {
        Budget::new(match self {
            Self::Inline => 3_000,
            Self::Quick => 100_000,
            Self::Full => 10 * Budget::EXPRESSION,
        })
    }
}

/// By object, the `progressionProbes` of its entry.
pub type EntryProbes = BTreeMap<ObjectId, Vec<Assertion>>;

/// A revision's probes, and what has been learnt of their cost.
#[derive(Debug)]
pub struct Probes {
    /// Equal for equal probes, so that revisions can share a verdict.
    pub key: u64,
    probes: Vec<Probe>,
    /// Whether each is one of the [`default_probes`].
    are_default: Vec<bool>,
    /// The assertions that stand in the entry of an object.
    pub of_entries: EntryProbes,
    rules: HashMap<String, Rule>,
    /// The least [`Effort`] that has not yet proved too small.
    effort: AtomicU8,
}

#[derive(Debug, Default)]
struct Rule {
    program: OnceLock<Result<Program, CelError>>,
    overruns: AtomicU8,
}

/// Objects to judge away from the thread that decides.
#[derive(Clone, Debug)]
pub struct ProbeJob {
    pub(crate) probes: Arc<Probes>,
    pub(crate) objects: Vec<Observation>,
    /// What each object may cost.
    pub effort: Effort,
}

impl ProbeJob {
    /// Takes as many of the objects as one job should have, so that the jobs of all groups take turns.
    pub(crate) fn new(probes: Arc<Probes>, mut objects: Vec<Observation>) -> Self {
        let is_costly = probes.effort.load(Relaxed) == Effort::Full as u8;
        let (effort, count) = if is_costly { (Effort::Full, 1) } else { (Effort::Quick, 8) };
        objects.truncate(count);
        Self { probes, objects, effort }
    }

    /// For each object, the assertions that it fails, or `None` if judging it takes more effort.
    pub fn run(&self) -> Vec<Option<Vec<String>>> {
        self.objects.iter().map(|object| self.probes.judge(object, self.effort)).collect()
    }
}

impl Probes {
    pub fn new(probes: &[Probe], of_entries: EntryProbes) -> Self {
        let mut hasher = DefaultHasher::new();
        RawJson::encode(&probes).ok().hash(&mut hasher);
        of_entries
            .iter()
            .for_each(|(id, assertions)| (id, RawJson::encode(assertions).ok()).hash(&mut hasher));
        let assertions =
            probes.iter().flat_map(|probe| &probe.assertions).chain(of_entries.values().flatten());
        let rules = assertions.filter_map(|each| each.cel.as_ref());
        let rules = rules.map(|cel| (cel.rule.clone(), Rule::default())).collect();
        let are_default = probes.iter().map(|probe| DEFAULTS.contains(probe)).collect();
        Self {
            key: hasher.finish(),
            probes: probes.into(),
            are_default,
            of_entries,
            rules,
            effort: AtomicU8::default(),
        }
    }

    /// Whether any probe selects the object, as far as that shows without its labels.
    pub fn may_select(&self, id: &Identity) -> bool {
        self.of_entries.contains_key(id) || self.probes.iter().any(|probe| may_select(probe, id))
    }

    /// Whether a probe of the user's own selects the object, and so takes the place of its health check.
    pub fn replace_health_check(&self, observation: &Observation) -> bool {
        let object = LazyCell::new(|| parse_for(&[], &[], observation).unwrap_or_default());
        let mut own = self.probes.iter().zip(&self.are_default).filter(|(_, is_default)| !**is_default);
        self.of_entries.contains_key(&observation.live.id)
            || own.any(|(probe, _)| {
                selects(probe, &observation.live.id, |key| object["metadata"]["labels"][key].as_str())
            })
    }

    /// A message for each assertion that fails, or `None` if that takes more than `effort`.
    pub fn judge(&self, observation: &Observation, effort: Effort) -> Option<Vec<String>> {
        let id = &observation.live.id;
        let of_entry = self.of_entries.get(id).map_or(&[][..], Vec::as_slice);
        let Ok(object) = parse_for(&self.probes, of_entry, observation) else {
            return Some(vec!["the object is nested too deeply to be probed".into()]);
        };
        let label = |key: &str| object["metadata"]["labels"][key].as_str();
        let selected = self.probes.iter().filter(|probe| selects(probe, id, label));
        let assertions: Vec<_> = selected.flat_map(|probe| &probe.assertions).chain(of_entry).collect();
        if let (false, Err(lag)) = (assertions.is_empty(), is_current(&object, &object["status"], "status")) {
            return Some(vec![lag]);
        }
        let rules: Vec<_> = assertions.iter().filter_map(|assertion| assertion.cel.as_ref()).collect();
        if !rules.is_empty() && ((effort as u8) < self.effort.load(Relaxed) || !self.compile(&rules, effort))
        {
            return None;
        }
        let variables = LazyCell::new(|| Variables::default().with("self", &object));
        let (subject, mut budget, mut failures) =
            (Probed { object: &object, secret: id.is_secret() }, effort.budget(), Vec::new());
        for Assertion { type_, condition_equal, fields_equal, field_value, cel } in assertions {
            let checked = match type_ {
                AssertionType::ConditionEqual => {
                    condition_equal.as_ref().map(|each| subject.condition_equal(each))
                }
                AssertionType::FieldsEqual => fields_equal.as_ref().map(|each| subject.fields_equal(each)),
                AssertionType::FieldValue => field_value.as_ref().map(|each| subject.field_value(each)),
                AssertionType::Cel => {
                    cel.as_ref().map(|cel| subject.rule(cel, self.run(cel, &variables, &mut budget, effort)))
                }
            };
            if budget.left() == 0 && effort != Effort::Full {
                self.effort.fetch_max(effort as u8 + 1, Relaxed);
                return None;
            }
            let checked =
                checked.unwrap_or_else(|| Err("an assertion lacks the field that its type names".into()));
            failures.extend(checked.err().map(|message| bounded(&message, limits::MESSAGE_CHARS)));
        }
        Some(failures)
    }

    /// Compiles as many of the rules as `effort` allows. Returns whether none is left.
    fn compile(&self, rules: &[&CelRule], effort: Effort) -> bool {
        let mut allowed = 0..match effort {
            Effort::Inline => 0,
            Effort::Quick => QUICK_COMPILATIONS,
            Effort::Full => usize::MAX,
        };
        rules.iter().all(|CelRule { rule: source, .. }| {
            let program = &self.rules[source].program;
            let mut compile = || {
                Program::remembered(source)
                    .map(Ok)
                    .or_else(|| allowed.next().map(|_| Program::compile(source)))
            };
            program.get().is_some() || compile().map(|compiled| program.set(compiled)).is_some()
        })
    }

    fn run(
        &self,
        cel: &CelRule,
        variables: &Variables,
        budget: &mut Budget,
        effort: Effort,
    ) -> Result<Value, CelError> {
        let rule = &self.rules[&cel.rule];
        if rule.overruns.load(Relaxed) >= MAX_OVERRUNS {
            return Err(CelError::TooCostly);
        }
        let program = rule.program.get_or_init(|| Program::compile(&cel.rule)).clone()?;
        let outcome = program.evaluate_within(variables, budget);
        rule.overruns
            .fetch_add((effort == Effort::Full && outcome == Err(CelError::TooCostly)).into(), Relaxed);
        outcome
    }
}

fn may_select(probe: &Probe, id: &Identity) -> bool {
    probe.selector.group_kind.as_ref().is_none_or(|wanted| id.is(&wanted.group, &wanted.kind))
}

fn selects<'a>(probe: &Probe, id: &Identity, label: impl Fn(&str) -> Option<&'a str>) -> bool {
    may_select(probe, id) && probe.selector.label.as_ref().is_none_or(|labels| labels.matches(label))
}

/// Parses only the parts that the probes read, since a definition's `spec` can be a megabyte.
fn parse_for(
    probes: &[Probe],
    of_entry: &[Assertion],
    observation: &Observation,
) -> serde_json::Result<Value> {
    let relevant = probes.iter().filter(|probe| may_select(probe, &observation.live.id));
    let reads = |root: &str| {
        let under = |path: &str| path.split('.').next() == Some(root);
        let mut assertions = relevant.clone().flat_map(|probe| &probe.assertions).chain(of_entry);
        assertions.any(|Assertion { cel, field_value, fields_equal, .. }| {
            cel.is_some()
                || field_value.as_ref().is_some_and(|each| under(&each.field_path))
                || fields_equal.as_ref().is_some_and(|each| under(&each.field_a) || under(&each.field_b))
        })
    };
    // The items of a list come without these two.
    let type_ = &observation.live.type_;
    let mut object = json!({"apiVersion": type_.api_version(), "kind": type_.kind});
    for (root, raw) in serde_json::from_str::<Members>(&observation.json)? {
        if root == "metadata" || root == "status" || reads(&root) {
            object[root] = serde_json::from_str(raw.get())?;
        }
    }
    Ok(object)
}

/// Fails if `part` says that it describes an earlier generation of the object.
fn is_current(object: &Value, part: &Value, name: &str) -> Result<(), String> {
    match (part["observedGeneration"].as_i64(), object["metadata"]["generation"].as_i64()) {
        (Some(seen), Some(latest)) if seen < latest => {
            Err(format!("{name} describes generation {seen}, and the object is at {latest}"))
        }
        _ => Ok(()),
    }
}

/// The object that assertions are checked on. No message quotes a value of a Secret.
struct Probed<'a> {
    object: &'a Value,
    secret: bool,
}

impl Probed<'_> {
    fn rule(&self, cel: &CelRule, outcome: Result<Value, CelError>) -> Result<(), String> {
        match outcome {
            Ok(Value::Bool(true)) => Ok(()),
            Ok(Value::Bool(false)) => Err(cel.message.clone()),
            Ok(_) => Err(format!("{} (the rule does not give a bool)", cel.message)),
            Err(CelError::Evaluate(_)) if self.secret => Err(format!("{} (the rule failed)", cel.message)),
            Err(error) => Err(format!("{} ({error})", cel.message)),
        }
    }

    fn condition_equal(&self, wanted: &ConditionEqual) -> Result<(), String> {
        let name = format!("condition {}", wanted.type_);
        let mut conditions = self.object["status"]["conditions"].as_array().into_iter().flatten();
        let condition =
            conditions.find(|each| each["type"] == wanted.type_).ok_or(format!("{name} is missing"))?;
        is_current(self.object, condition, &name)?;
        let (found, wanted) = (&condition["status"], json!(wanted.status));
        match condition["message"].as_str() {
            _ if *found == wanted => Ok(()),
            Some(message) => Err(format!("{name} is {found}, not {wanted}: {message}")),
            None => Err(format!("{name} is {found}, not {wanted}")),
        }
    }

    fn fields_equal(&self, FieldsEqual { field_a, field_b }: &FieldsEqual) -> Result<(), String> {
        match (self.field(field_a)?, self.field(field_b)?) {
            (a, b) if a == b => Ok(()),
            _ if self.secret => Err(format!("{field_a} differs from {field_b}")),
            (a, b) => Err(format!("{field_a} is {a}, but {field_b} is {b}")),
        }
    }

    fn field_value(&self, FieldValue { field_path, value }: &FieldValue) -> Result<(), String> {
        let found = self.field(field_path)?;
        let text = match found {
            Value::String(text) => Some(text.clone()),
            Value::Number(_) | Value::Bool(_) => Some(found.to_string()),
            _ => None,
        };
        match text {
            Some(text) if text == *value => Ok(()),
            _ if self.secret => Err(format!("{field_path} does not have the wanted value")),
            _ => Err(format!("{field_path} is {found}, not {value:?}")),
        }
    }

    fn field(&self, path: &str) -> Result<&Value, String> {
        let value = path.split('.').fold(self.object, |value, key| &value[key]);
        if value.is_null() { Err(format!("{path} is missing")) } else { Ok(value) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::ObjectType;

    fn probes(selector: Value, assertion: Value) -> Probes {
        Probes::new(
            &[serde_json::from_value(json!({"selector": selector, "assertions": [assertion]})).unwrap()],
            EntryProbes::new(),
        )
    }

    fn observed(kind: &str, object: &Value) -> Observation {
        Observation::parse(&Arc::new(ObjectType::new("v1", kind)), object.to_string().into()).unwrap()
    }

    fn judge(kind: &str, selector: Value, assertion: Value, object: &Value) -> Vec<String> {
        probes(selector, assertion).judge(&observed(kind, object), Effort::Full).unwrap()
    }

    #[test]
    fn only_a_compiled_and_cheap_rule_runs_inline() {
        let object = observed("Thing", &json!({"metadata": {}}));
        for (length, least) in [(10, Effort::Inline), (10_000, Effort::Quick), (200_000, Effort::Full)] {
            let probes = probes(of_kind("Thing"), rule(&format!("lists.range({length}).size() > 0")));
            assert_eq!(probes.judge(&object, Effort::Inline), None);
            probes.judge(&object, Effort::Quick);
            let suffices = |effort: &Effort| probes.judge(&object, *effort) == Some(Vec::new());
            assert_eq!([Effort::Inline, Effort::Quick, Effort::Full].into_iter().find(suffices), Some(least));
        }
    }

    fn of_kind(kind: &str) -> Value {
        json!({"type": "GroupKind", "groupKind": {"group": "", "kind": kind}})
    }

    fn condition(type_: &str) -> Value {
        json!({"type": "ConditionEqual", "conditionEqual": {"type": type_, "status": "True"}})
    }

    fn equal(a: &str, b: &str) -> Value {
        json!({"type": "FieldsEqual", "fieldsEqual": {"fieldA": a, "fieldB": b}})
    }

    fn value(path: &str, value: &str) -> Value {
        json!({"type": "FieldValue", "fieldValue": {"fieldPath": path, "value": value}})
    }

    fn rule(rule: &str) -> Value {
        json!({"type": "CEL", "cel": {"rule": rule, "message": "not yet"}})
    }

    #[test]
    fn each_assertion_passes_or_says_why_not() {
        let object = json!({"metadata": {"generation": 2}, "spec": {"n": 3, "on": true}, "status": {"n": 3, "m": 1, "conditions": [
            {"type": "Up", "status": "True"},
            {"type": "Down", "status": "False", "message": "no pods"},
            {"type": "Old", "status": "True", "observedGeneration": 1},
        ]}});
        for (assertion, failure) in [
            (condition("Up"), ""),
            (json!({"type": "FieldValue"}), "an assertion lacks the field that its type names"),
            (condition("Down"), r#"condition Down is "False", not "True": no pods"#),
            (condition("Old"), "condition Old describes generation 1, and the object is at 2"),
            (condition("Other"), "condition Other is missing"),
            (equal("spec.n", "status.n"), ""),
            (equal("spec.n", "status.m"), "spec.n is 3, but status.m is 1"),
            (equal("spec.x", "status.x"), "spec.x is missing"),
            (value("spec.n", "3"), ""),
            (value("spec.on", "true"), ""),
            (value("status.m", "3"), r#"status.m is 1, not "3""#),
            (rule("self.kind == 'Thing' && self.spec.n == 3"), ""),
            (rule("self.spec.n == 4"), "not yet"),
            (rule("self.spec.x"), "not yet (no such key: x)"),
            (rule("self.spec.n"), "not yet (the rule does not give a bool)"),
            (rule("lists.range(99999999).size() > 0"), "not yet (the expression exceeds the cost limit)"),
        ] {
            assert_eq!(judge("Thing", of_kind("Thing"), assertion, &object).concat(), failure);
        }
    }

    #[test]
    fn only_a_selected_object_fails_for_a_lagging_status() {
        let object =
            json!({"metadata": {"generation": 2, "labels": {"a": "b"}}, "status": {"observedGeneration": 1}});
        let labelled = |value| json!({"type": "Label", "label": {"matchLabels": {"a": value}}});
        for (selector, failures) in
            [(of_kind("Thing"), 1), (of_kind("Other"), 0), (labelled("b"), 1), (labelled("c"), 0)]
        {
            assert_eq!(judge("Thing", selector, rule("true"), &object).len(), failures);
        }
    }

    #[test]
    fn a_failure_quotes_no_value_of_a_secret() {
        let secret = json!({"metadata": {}, "data": {"a": "marker", "b": "other"}});
        for assertion in [equal("data.a", "data.b"), value("data.a", "x"), rule("self.data[self.data.a]")] {
            let failures = judge("Secret", of_kind("Secret"), assertion, &secret).concat();
            assert!(!failures.is_empty() && !failures.contains("marker"), "{failures}");
        }
    }
}
