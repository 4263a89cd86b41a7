//! A JSON tree that is cheap to clone, and that leaves what nobody looks into as text.
//!
//! `serde_json::Value` would parse, copy and print every manifest on every request. Here a manifest
//! is one [`Json::Raw`] leaf, and a changed tree shares all that it did not change.

mod patch;
mod pieces;
mod read;
mod write;

use std::{borrow::Cow, ops::Index, sync::Arc};

use objectset_openapi::{RawJson, RawJsonError, limits};
pub use patch::JsonPatch;
pub use pieces::{Part, Pieces};
pub use read::Budget;

/// A JSON value. A clone shares its strings, arrays and objects with the original.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Json {
    /// `null`, which also stands for a missing member.
    #[default]
    Null,
    /// `true` or `false`.
    Bool(bool),
    /// A whole number that fits an `i64`.
    Integer(i64),
    /// A string, with its escapes resolved.
    String(Arc<str>),
    /// An array that has been opened: parsed into its items.
    Array(Arc<Vec<Json>>),
    /// An object that has been opened: parsed into its members.
    Object(Map),
    /// Canonical text: an object or array that has not been opened, or a number that is no `i64`.
    Raw(RawJson),
}

/// Why JSON could not be read or patched.
#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    /// The text is not JSON, nests too deeply, or holds too large a number.
    #[error(transparent)]
    Text(#[from] RawJsonError),
    /// Opening the value would exceed its [`Budget`].
    #[error(
        "more than {} values, apart from what embedded objects hold outside their metadata",
        limits::VALUES
    )]
    TooManyValues,
    /// The `copy` operations of a JSON patch add up to more bytes than a request may have.
    #[error("larger than the limit of {} MiB", limits::REQUEST_BYTES >> 20)]
    TooLarge,
    /// A JSON patch has more operations than the limit.
    #[error("a JSON patch may have {} operations, and this one has more", limits::PATCH_OPERATIONS)]
    TooManyOperations,
    /// One operation of a JSON patch failed.
    #[error("operation {index} of the JSON patch: {problem}")]
    Operation {
        /// The operation's position in the patch, from 0.
        index: usize,
        /// What went wrong, for people.
        problem: String,
    },
    /// A `test` of a JSON patch found another value.
    #[error("operation {index} of the JSON patch: the test of {path} failed")]
    TestFailed {
        /// The operation's position in the patch, from 0.
        index: usize,
        /// The path that was tested, in quotes.
        path: String,
    },
    /// Text that was trusted to be canonical JSON is not.
    #[error("not canonical JSON")]
    NotCanonical,
}

impl From<serde_json::Error> for JsonError {
    fn from(error: serde_json::Error) -> Self {
        Self::Text(error.into())
    }
}

/// The name of an object's member. Names that the schema declares are borrowed from it.
pub type Key = Cow<'static, str>;

/// The members of an object, sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Map(Arc<Vec<(Key, Json)>>);

impl Map {
    fn position(&self, key: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(each, _)| each.as_ref().cmp(key))
    }

    /// The value of the member `key`.
    pub fn get(&self, key: &str) -> Option<&Json> {
        self.position(key).ok().map(|at| &self.0[at].1)
    }

    /// The value of the member `key`, for changing. A map that is shared is copied first.
    pub fn get_mut(&mut self, key: &str) -> Option<&mut Json> {
        self.position(key).ok().map(|at| &mut Arc::make_mut(&mut self.0)[at].1)
    }

    /// Adds a member, or replaces its value.
    pub fn insert(&mut self, key: Key, value: Json) {
        match self.position(&key) {
            Ok(at) => Arc::make_mut(&mut self.0)[at].1 = value,
            Err(at) => {
                let members = Arc::make_mut(&mut self.0);
                // Maps are many and long-lived, so spare room would add up.
                members.reserve_exact(1);
                members.insert(at, (key, value));
            }
        }
    }

    /// Removes a member, and returns its value.
    pub fn remove(&mut self, key: &str) -> Option<Json> {
        self.position(key).ok().map(|at| Arc::make_mut(&mut self.0).remove(at).1)
    }
}

/// Of two equal keys, the first counts.
impl<K: Into<Key>> FromIterator<(K, Json)> for Json {
    fn from_iter<I: IntoIterator<Item = (K, Json)>>(members: I) -> Self {
        let mut members: Vec<(Key, Json)> =
            members.into_iter().map(|(key, value)| (key.into(), value)).collect();
        members.sort_by(|a, b| a.0.cmp(&b.0));
        members.dedup_by(|a, b| a.0 == b.0);
        members.shrink_to_fit();
        Self::Object(Map(Arc::new(members)))
    }
}

impl Json {
    /// An opened object with no members.
    pub fn empty_object() -> Self {
        Self::Object(Map::default())
    }

    /// Whether the value is `null`, as a missing member is too.
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// The string, or `None` for anything else.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// The string, or `""` for anything else.
    pub fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    /// The integer, or `None` for anything else.
    pub fn as_i64(&self) -> Option<i64> {
        if let Self::Integer(number) = self { Some(*number) } else { None }
    }

    /// The items of an opened array, or none for anything else.
    pub fn items(&self) -> &[Self] {
        if let Self::Array(items) = self { items } else { &[] }
    }

    /// The members of an opened object, or none for anything else.
    pub fn members(&self) -> &[(Key, Self)] {
        if let Self::Object(map) = self { &map.0 } else { &[] }
    }

    /// The member `key` of an opened object, or `None` for anything else.
    pub fn get(&self, key: &str) -> Option<&Self> {
        if let Self::Object(map) = self { map.get(key) } else { None }
    }

    /// The value at a path, or `Null` if a step is missing or lies in an unopened value.
    pub fn at<'a>(&self, path: impl IntoIterator<Item = &'a str>) -> &Self {
        path.into_iter().fold(self, |value, key| &value[key])
    }

    /// Sets the value at a path. `Null` removes it instead. Whatever on the way is no opened object is replaced
    /// by one, so a raw object must be [opened](Self::open) first.
    pub fn set(&mut self, path: &[&'static str], value: impl Into<Self>) {
        let value = value.into();
        let Some((key, rest)) = path.split_first() else { return *self = value };
        if *self.at(path.iter().copied()) == value {
            return;
        }
        if !matches!(self, Self::Object(_)) {
            *self = Self::empty_object();
        }
        let Self::Object(map) = self else { return };
        if rest.is_empty() && value.is_null() {
            map.remove(key);
        } else if let Some(child) = map.get_mut(key) {
            child.set(rest, value);
        } else {
            let mut child = Self::Null;
            child.set(rest, value);
            map.insert(Cow::Borrowed(key), child);
        }
    }

    /// The name that JSON Schema has for the value's type.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "boolean",
            Self::Integer(_) => "integer",
            Self::String(_) => "string",
            Self::Array(_) => "array",
            Self::Object(_) => "object",
            Self::Raw(raw) if raw.as_str().starts_with('{') => "object",
            Self::Raw(raw) if raw.as_str().starts_with('[') => "array",
            Self::Raw(_) => "number",
        }
    }
}

/// A missing member reads as `Null`.
impl Index<&str> for Json {
    type Output = Self;

    fn index(&self, key: &str) -> &Self {
        self.get(key).unwrap_or(&Self::Null)
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<String> for Json {
    fn from(text: String) -> Self {
        Self::String(text.into())
    }
}

impl From<i64> for Json {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<Vec<Json>> for Json {
    fn from(mut items: Vec<Json>) -> Self {
        items.shrink_to_fit();
        Self::Array(Arc::new(items))
    }
}

impl<T: Into<Json>> From<Option<T>> for Json {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
