//! A set of fields, and its wire form `FieldsV1`.

use std::collections::BTreeMap;

use objectset_storage::json::{Budget, Json};

/// A set of an object's fields, kept as a tree of steps. A step is `f:name` for a member of an object,
/// `k:{"key":…}` for an item of a keyed list, or `v:…` for an item of a set.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FieldSet {
    /// Whether the field that this node stands for is itself in the set.
    pub member: bool,
    /// Never holds an empty set.
    children: BTreeMap<String, FieldSet>,
}

static EMPTY: FieldSet = FieldSet { member: false, children: BTreeMap::new() };

impl FieldSet {
    /// Creates a node with nothing below it. `member` says whether its own field is in the set.
    pub fn leaf(member: bool) -> Self {
        Self { member, children: BTreeMap::new() }
    }

    /// Whether the set holds no field at all.
    pub fn is_empty(&self) -> bool {
        !self.member && !self.has_children()
    }

    /// Whether the set holds any field below this node.
    pub fn has_children(&self) -> bool {
        !self.children.is_empty()
    }

    /// The part of the set under `step`, which may be empty.
    pub fn child(&self, step: &str) -> &Self {
        self.children.get(step).unwrap_or(&EMPTY)
    }

    /// Each step with the part of the set under it. The caller must leave no part empty.
    pub fn children_mut(&mut self) -> impl Iterator<Item = (&String, &mut Self)> {
        self.children.iter_mut()
    }

    /// Replaces all that lies under `step`.
    pub fn set_child(&mut self, step: &str, child: Self) {
        if child.is_empty() {
            self.children.remove(step);
        } else {
            self.children.insert(step.into(), child);
        }
    }

    /// The fields that are in either set.
    pub fn union(mut self, other: &Self) -> Self {
        self.member |= other.member;
        for (step, theirs) in &other.children {
            let ours = self.children.entry(step.clone()).or_default();
            *ours = std::mem::take(ours).union(theirs);
        }
        self
    }

    /// The fields that are in both sets.
    pub fn intersection(&self, other: &Self) -> Self {
        self.filter(other, true)
    }

    /// The fields of this set that are not in `other`.
    pub fn difference(&self, other: &Self) -> Self {
        self.filter(other, false)
    }

    /// The fields whose membership in `other` is `wanted`.
    fn filter(&self, other: &Self, wanted: bool) -> Self {
        let mut kept = Self::leaf(self.member && other.member == wanted);
        for (step, child) in &self.children {
            kept.set_child(step, child.filter(other.child(step), wanted));
        }
        kept
    }

    /// Each field as Kubernetes prints it, such as `.spec.phases[name="a"].objects`.
    pub fn paths(&self) -> Vec<String> {
        let below = self.children.iter().flat_map(|(step, child)| {
            let step = display_step(step);
            child.paths().into_iter().map(move |rest| format!("{step}{rest}"))
        });
        self.member.then(String::new).into_iter().chain(below).collect()
    }

    /// Reads a set from `FieldsV1`. `None` if the value is not in that form.
    pub fn decode(fields: &Json) -> Option<Self> {
        if fields.is_null() {
            return Some(Self::default());
        }
        let tree = serde_json::from_slice(&fields.to_vec()).ok()?;
        Some(Self { member: false, ..Self::from_tree(&tree)? })
    }

    fn from_tree(tree: &serde_json::Value) -> Option<Self> {
        let steps = tree.as_object()?;
        let mut set = Self::leaf(steps.is_empty() || steps.contains_key("."));
        for (step, child) in steps.iter().filter(|(step, _)| *step != ".") {
            let step = match step.split_once(':')? {
                ("f" | "i", _) => step.clone(),
                (kind @ ("k" | "v"), json) => format!("{kind}:{}", Json::parse(json).ok()?),
                _ => continue,
            };
            set.set_child(&step, Self::from_tree(child)?);
        }
        Some(set)
    }

    /// Writes the set as `FieldsV1`.
    pub fn encode(&self) -> Json {
        let own = (self.member && self.has_children()).then(|| (".".to_owned(), Json::empty_object()));
        let children = self.children.iter().map(|(step, child)| (step.clone(), child.encode()));
        own.into_iter().chain(children).collect()
    }
}

fn display_step(step: &str) -> String {
    match step.split_once(':').unwrap_or_default() {
        ("f", name) => format!(".{name}"),
        ("v", value) => format!("[={value}]"),
        ("k", keys) => {
            let keys = Json::parse(keys)
                .and_then(|keys| keys.open(None, &mut Budget::default()))
                .unwrap_or_default();
            let keys: Vec<_> = keys.members().iter().map(|(key, value)| format!("{key}={value}")).collect();
            format!("[{}]", keys.join(","))
        }
        (_, index) => format!("[{index}]"),
    }
}
