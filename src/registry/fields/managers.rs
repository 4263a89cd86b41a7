//! The entries of `metadata.managedFields`.

use objectset_storage::{field::quote, json::Json};

use crate::structured_merge::FieldSet;

/// Managers that only update are merged, oldest first, to stay within this many.
const MAX_UPDATERS: usize = 10;
const MERGED_UPDATERS: &str = "ancient-changes";

/// The identity of a `managedFields` entry: the manager's name, its operation and the subresource.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Manager {
    pub name: String,
    pub applies: bool,
    pub subresource: String,
}

/// One entry of `managedFields`: a manager, the fields that it owns, and when it last changed the object.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub manager: Manager,
    pub fields: FieldSet,
    /// In UTC, so that times sort as text.
    pub time: Option<String>,
}

/// All the entries of an object's `managedFields`.
#[derive(Clone, Debug, Default)]
pub(super) struct Managers(pub Vec<Entry>);

impl Manager {
    /// Names the manager as Kubernetes does in the message of a conflict.
    pub fn describe(&self, api_version: &str) -> String {
        let mut description = quote(&self.name);
        if !self.subresource.is_empty() {
            description += &format!(" with subresource {}", quote(&self.subresource));
        }
        if !self.applies {
            description += &format!(" using {api_version}");
        }
        description
    }
}

impl Managers {
    /// Reads `managedFields`. `None` if an entry is malformed. Entries for another API version are dropped.
    pub fn decode(entries: &Json, api_version: &str) -> Option<Self> {
        let mut managers = Self::default();
        for entry in entries.items() {
            let applies = match entry["operation"].text() {
                "Apply" => true,
                "Update" => false,
                _ => return None,
            };
            if entry["fieldsType"].text() != "FieldsV1" {
                return None;
            }
            let manager = Manager {
                name: entry["manager"].text().into(),
                applies,
                subresource: entry["subresource"].text().into(),
            };
            let (fields, time) =
                (FieldSet::decode(&entry["fieldsV1"])?, entry["time"].as_str().map(Into::into));
            if entry["apiVersion"].as_str()? == api_version {
                *managers.entry(&manager) = Entry { manager: manager.clone(), fields, time };
            }
        }
        Some(managers)
    }

    /// Writes `managedFields` in Kubernetes' order, without the entries that own nothing.
    pub fn encode(mut self, api_version: &str) -> Json {
        self.0.retain(|entry| !entry.fields.is_empty());
        self.sort();
        let encode = |Entry { manager, fields, time }| {
            Json::from_iter([
                ("manager", manager.name.into()),
                ("operation", if manager.applies { "Apply" } else { "Update" }.into()),
                ("subresource", manager.subresource.into()),
                ("apiVersion", api_version.into()),
                ("time", time.into()),
                ("fieldsType", "FieldsV1".into()),
                ("fieldsV1", fields.encode()),
            ])
        };
        self.0.into_iter().map(encode).collect::<Vec<_>>().into()
    }

    fn sort(&mut self) {
        self.0.sort_by_cached_key(|Entry { manager, time, .. }| {
            (!manager.applies, time.clone(), manager.name.clone(), manager.subresource.clone())
        });
    }

    /// Returns the manager's entry, and adds an empty one if it has none.
    pub fn entry(&mut self, manager: &Manager) -> &mut Entry {
        let at = self.0.iter().position(|entry| entry.manager == *manager).unwrap_or_else(|| {
            self.0.push(Entry { manager: manager.clone(), fields: FieldSet::default(), time: None });
            self.0.len() - 1
        });
        &mut self.0[at]
    }

    /// Removes `fields` from what every manager owns.
    pub fn take_from_all(&mut self, fields: &FieldSet) {
        self.0.iter_mut().for_each(|entry| entry.fields = entry.fields.difference(fields));
    }

    /// Merges the oldest `Update` entries into `ancient-changes`, until at most [`MAX_UPDATERS`] are left.
    pub fn cap_updaters(&mut self) {
        let bucket = Manager { name: MERGED_UPDATERS.into(), applies: false, subresource: String::new() };
        self.0.retain(|entry| !entry.fields.is_empty());
        self.sort();
        while self.0.iter().filter(|entry| !entry.manager.applies).count() > MAX_UPDATERS
            && let Some(at) =
                self.0.iter().position(|entry| !entry.manager.applies && entry.manager != bucket)
        {
            let oldest = self.0.remove(at);
            let merged = self.entry(&bucket);
            (merged.fields, merged.time) = (oldest.fields.union(&merged.fields), oldest.time);
        }
    }
}
