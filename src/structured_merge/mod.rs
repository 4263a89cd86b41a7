//! Objects as the schema divides them into fields: listing, comparing, merging and removing those.
//!
//! An atomic list or map is one field. Manifests lie in an atomic list, so no walk here enters one.

mod set;

use std::collections::{HashMap, HashSet, VecDeque};

use anyhow::ensure;
use objectset_openapi::schema::{Merge, Schema, Type};
use objectset_storage::json::{Json, Key};

pub(crate) use self::set::FieldSet;

/// A member of an object or an item of a list.
struct Child<'a> {
    step: String,
    value: &'a Json,
    schema: &'a Schema,
    /// Whether the schema names it, as opposed to a map's entry or a list's item.
    declared: bool,
}

/// Whether the schema gives the parts of a value owners of their own.
fn is_granular(schema: &Schema) -> bool {
    match schema.type_ {
        Type::Object => schema.map_type != Some(Merge::Atomic) && !schema.preserve_unknown_fields,
        Type::Array => schema.list_type != Some(Merge::Atomic),
        _ => false,
    }
}

/// Empty for a value that is one field, and for one of the wrong type.
fn children<'a>(value: Option<&'a Json>, schema: &'a Schema) -> Vec<Child<'a>> {
    let Some(value) = value.filter(|_| is_granular(schema)) else { return Vec::new() };
    if let Some(item_schema) = &schema.items {
        let step = |item: &Json| match &schema.list_map_keys[..] {
            [] => format!("v:{item}"),
            keys => {
                format!("k:{}", keys.iter().map(|key| (key.clone(), item[key].clone())).collect::<Json>())
            }
        };
        let item = |value| Child { step: step(value), value, schema: item_schema, declared: false };
        return value.items().iter().map(item).collect();
    }
    let member = |(key, value): &'a (Key, Json)| {
        Some(Child {
            step: format!("f:{key}"),
            value,
            schema: schema.member(key)?,
            declared: schema.properties.contains_key(&**key),
        })
    };
    value.members().iter().filter_map(member).collect()
}

/// Builds a value like `schema`'s out of steps and their values.
fn assemble(parts: Vec<(&str, Json)>, schema: &Schema) -> Json {
    if schema.type_ == Type::Array {
        return parts.into_iter().map(|(_, item)| item).collect::<Vec<_>>().into();
    }
    parts.into_iter().map(|(step, value)| (step["f:".len()..].to_owned(), value)).collect()
}

/// The fields that an applied configuration claims.
pub(crate) fn fields_of(value: &Json, schema: &Schema) -> FieldSet {
    let mut fields = FieldSet::leaf(!is_granular(schema));
    for child in children(Some(value), schema) {
        let mut below = fields_of(child.value, child.schema);
        below.member |= !child.declared || child.value.is_null() || *child.value == Json::empty_object();
        fields.set_child(&child.step, below);
    }
    fields
}

/// Adds each declared field that has something of the set below it.
pub(crate) fn with_parents(mut fields: FieldSet, schema: &Schema) -> FieldSet {
    for (step, child) in fields.children_mut() {
        let key = step.strip_prefix("f:");
        let Some(child_schema) = key.map_or(schema.items.as_deref(), |key| schema.member(key)) else {
            continue;
        };
        child.member |= key.is_some_and(|key| schema.properties.contains_key(key));
        *child = with_parents(std::mem::take(child), child_schema);
    }
    fields
}

/// The fields in which two versions of a value differ.
#[derive(Default)]
pub(crate) struct Comparison {
    /// Added or modified.
    pub written: FieldSet,
    pub removed: FieldSet,
}

/// Finds the fields that `new` adds, modifies or removes against `old`. `None` is an absent value.
pub(crate) fn compare(old: Option<&Json>, new: Option<&Json>, schema: &Schema) -> Comparison {
    if old == new {
        return Comparison::default();
    }
    let (before, after) = (children(old, schema), children(new, schema));
    let is_leaf = before.is_empty() && after.is_empty();
    let mut comparison = Comparison {
        written: FieldSet::leaf(new.is_some() && (is_leaf || old.is_none())),
        removed: FieldSet::leaf(new.is_none()),
    };
    let mut pairs = HashMap::<&str, (Option<&Json>, Option<&Json>, &Schema)>::new();
    for child in &before {
        pairs.insert(&child.step, (Some(child.value), None, child.schema));
    }
    for child in &after {
        pairs.entry(&child.step).or_insert((None, None, child.schema)).1 = Some(child.value);
    }
    for (step, (old, new, schema)) in pairs {
        let below = compare(old, new, schema);
        comparison.written.set_child(step, below.written);
        comparison.removed.set_child(step, below.removed);
    }
    comparison
}

/// Lays `applied` over `live`. Items of a list keep the applied order, and the items that only `live`
/// has stay as near to their neighbours as that allows.
pub(crate) fn merge(live: Option<&Json>, applied: &Json, schema: &Schema) -> Json {
    let (ours, theirs) = (children(live, schema), children(Some(applied), schema));
    let applied_steps: HashSet<_> = theirs.iter().map(|child| &*child.step).collect();
    // A wrong type or a repeated key passes through, for validation to report.
    let faulty = applied_steps.len() < theirs.len()
        || !applied.is_null() && applied.type_name() != schema.type_.name();
    if ours.is_empty() || faulty || live == Some(applied) {
        return applied.clone();
    }
    let live_values: HashMap<_, _> = ours.iter().map(|child| (&*child.step, child.value)).collect();
    let mut shared: VecDeque<_> =
        theirs.iter().map(|child| &*child.step).filter(|step| live_values.contains_key(step)).collect();
    let (mut ours, mut merged) = (ours.iter().peekable(), Vec::new());
    for next in theirs.iter().map(Some).chain([None]) {
        // Pass live items up to the next one that both have. Those out of order come in their turn.
        while let Some(child) = ours.next_if(|child| shared.front() != Some(&&*child.step)) {
            if !applied_steps.contains(&*child.step) {
                merged.push((&*child.step, child.value.clone()));
            }
        }
        let Some(next) = next else { break };
        if shared.pop_front_if(|step| *step == next.step).is_some() {
            ours.next_if(|child| child.step == next.step);
        }
        merged.push((&next.step, merge(live_values.get(&*next.step).copied(), next.value, next.schema)));
    }
    assemble(merged, schema)
}

/// Fails unless `value` can be merged without replacing a list or a map as a whole. `path` leads to it.
pub(crate) fn check_granular(value: &Json, schema: &Schema, path: &str) -> anyhow::Result<()> {
    let (found, expected) = (value.type_name(), schema.type_.name());
    ensure!(value.is_null() || found == expected, "{path}: expected {expected}, got {found}");
    let is_container = matches!(found, "object" | "array");
    ensure!(!is_container || is_granular(schema), "may not mutate atomic arrays, maps or structs: {path}");
    children(Some(value), schema).iter().enumerate().try_for_each(|(index, child)| {
        let step = child.step.strip_prefix("f:").map_or(format!("[{index}]"), |name| format!(".{name}"));
        check_granular(child.value, child.schema, &format!("{path}{step}"))
    })
}

/// Returns `value` without `fields`. A container that loses all its parts becomes `Null`.
pub(crate) fn remove(value: &Json, fields: &FieldSet, schema: &Schema) -> Json {
    let children = children(Some(value), schema);
    if !fields.has_children() || children.is_empty() {
        return value.clone();
    }
    let kept = children.iter().filter(|child| !fields.child(&child.step).member);
    let kept: Vec<_> = kept
        .map(|child| (&*child.step, remove(child.value, fields.child(&child.step), child.schema)))
        .collect();
    if kept.is_empty() { Json::Null } else { assemble(kept, schema) }
}
