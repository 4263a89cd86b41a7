//! The values that a user gives a chart.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use objectset_openapi::limits;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    File, INPUT_BYTES,
    assignments::{self, Path, Step, Syntax},
};

/// From here on, a template prints a number of a values file with an exponent, and one of `--set` without.
const LARGE: u64 = 1_000_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Values {
    #[serde(rename = "values")]
    pub tree: Map<String, Value>,
    /// The paths of the numbers that `--set` has given. To Helm they are integers, and those of files are not.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    integers: BTreeSet<String>,
}

impl Values {
    /// The values of a Helm release. Its record does not say which came from `--set`, but its `manifest` shows that.
    pub(super) fn of_release(tree: Map<String, Value>, manifest: &str) -> Self {
        let numbers = numbers_in(&tree).into_iter();
        let integers = numbers
            .filter(|(_, number)| number.unsigned_abs() >= LARGE && manifest.contains(&number.to_string()));
        Self { integers: integers.map(|(path, _)| path).collect(), tree }
    }

    /// Lays the documents of a values file over them.
    pub(crate) fn add_file(&mut self, file: &File, warnings: &mut Vec<String>) -> Result<()> {
        for (origin, document) in file.documents(warnings)? {
            match document {
                Value::Object(tree) => merge(&mut self.tree, tree),
                Value::Null => {}
                _ => bail!("{origin}: values must be a mapping"),
            }
        }
        check_size(&self.tree).with_context(|| file.name.clone())
    }

    /// Carries out one argument of `--set` or its like. `resolve` gives the text that a string in it stands for.
    pub(crate) fn assign(
        &mut self,
        argument: &str,
        syntax: Syntax,
        resolve: impl Fn(&str) -> Result<String>,
    ) -> Result<()> {
        if syntax == Syntax::Json && argument.trim_start().starts_with('{') {
            merge(&mut self.tree, serde_json::from_str(argument).context("it is not JSON")?);
            return Ok(());
        }
        for (path, mut value) in assignments::parse(argument, syntax)? {
            let scalars = match &mut value {
                Value::Array(items) => &mut items[..],
                scalar => std::slice::from_mut(scalar),
            };
            for scalar in scalars {
                if let Value::String(text) = scalar {
                    *text = resolve(text)?;
                }
            }
            if syntax == Syntax::Typed {
                visit_numbers(&value, &path, &mut |path, _| _ = self.integers.insert(path));
            }
            let mut tree = Value::Object(std::mem::take(&mut self.tree));
            *path.0.iter().fold(&mut tree, enter) = value;
            self.tree = tree.as_object_mut().map(std::mem::take).unwrap_or_default();
            check_size(&self.tree)?;
        }
        let numbers = numbers_in(&self.tree);
        self.integers.retain(|path| numbers.contains_key(path));
        Ok(())
    }

    /// Has the numbers that are as in the `earlier` values reach the chart as they did then.
    pub(crate) fn keep_integers_of(&mut self, earlier: &Self) {
        let (before, now) = (numbers_in(&earlier.tree), numbers_in(&self.tree));
        let unchanged = earlier.integers.iter().filter(|path| before.get(*path) == now.get(*path));
        self.integers.extend(unchanged.cloned());
    }

    /// The arguments of `--set` for the integers, which Helm takes in no other way. Unless `all` are wanted, they are
    /// only those that would be printed differently.
    pub(crate) fn integer_assignments(&self, all: bool) -> Vec<String> {
        let mut numbers = numbers_in(&self.tree);
        numbers
            .retain(|path, number| self.integers.contains(path) && (all || number.unsigned_abs() >= LARGE));
        numbers.iter().map(|(path, number)| format!("{path}={number}")).collect()
    }

    /// The keys that the `next` values lack.
    pub(crate) fn dropped_by(&self, next: &Self) -> Vec<String> {
        missing_keys(&self.tree, &next.tree, &Path::default())
    }
}

/// Refuses values that could not be stored, before anything walks their paths.
pub(super) fn check_size(tree: &Map<String, Value>) -> Result<()> {
    fn path_bytes(value: &Value, path: usize) -> usize {
        let members =
            value.as_object().into_iter().flatten().map(|(key, each)| path_bytes(each, path + key.len() + 1));
        let items = value.as_array().into_iter().flatten().map(|each| path_bytes(each, path + 3));
        path + members.chain(items).sum::<usize>()
    }
    let json = serde_json::to_string(tree)?;
    ensure!(
        json.len() <= limits::PACKED_BYTES,
        "the values are larger than {} MiB",
        limits::PACKED_BYTES >> 20
    );
    limits::check_values("the chart's input", &json, limits::VALUES).map_err(anyhow::Error::msg)?;
    let paths: usize = tree.iter().map(|(key, value)| path_bytes(value, key.len())).sum();
    ensure!(paths <= INPUT_BYTES, "the paths of the values take more than {} MiB", INPUT_BYTES >> 20);
    Ok(())
}

fn merge(base: &mut Map<String, Value>, more: Map<String, Value>) {
    for (key, value) in more {
        match (base.get_mut(&key), value) {
            (Some(Value::Object(base)), Value::Object(more)) => merge(base, more),
            (_, value) => _ = base.insert(key, value),
        }
    }
}

/// The place that a step leads to, which is made if need be.
fn enter<'a>(value: &'a mut Value, step: &Step) -> &'a mut Value {
    match step {
        Step::Key(key) => {
            if !value.is_object() {
                *value = json!({});
            }
            &mut value[key]
        }
        Step::Index(index) => {
            let mut items = value.as_array_mut().map(std::mem::take).unwrap_or_default();
            items.resize(items.len().max(index + 1), Value::Null);
            *value = items.into();
            &mut value[index]
        }
    }
}

fn numbers_in(tree: &Map<String, Value>) -> BTreeMap<String, i64> {
    let mut found = BTreeMap::new();
    for (key, value) in tree {
        let path = Path(vec![Step::Key(key.clone())]);
        visit_numbers(value, &path, &mut |path, number| _ = found.insert(path, number));
    }
    found
}

fn visit_numbers(value: &Value, path: &Path, visit: &mut impl FnMut(String, i64)) {
    let members = value.as_object().into_iter().flatten().map(|(key, each)| (Step::Key(key.clone()), each));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(at, each)| (Step::Index(at), each));
    members.chain(items).for_each(|(step, child)| visit_numbers(child, &path.then(step), visit));
    if let Some(number) = value.as_i64() {
        visit(path.to_string(), number);
    }
}

fn missing_keys(before: &Map<String, Value>, after: &Map<String, Value>, path: &Path) -> Vec<String> {
    let missing = |(key, value): (&String, &Value)| {
        let path = path.then(Step::Key(key.clone()));
        match (value, after.get(key)) {
            (Value::Object(before), Some(Value::Object(after))) => missing_keys(before, after, &path),
            (Value::Object(before), None) if !before.is_empty() => missing_keys(before, &Map::new(), &path),
            (_, None) => vec![path.to_string()],
            _ => Vec::new(),
        }
    };
    before.iter().flat_map(missing).collect()
}
