//! Which objects a revision declares, in a form that outlives both the process and the revision's Secrets.
//!
//! An inline manifest is in the immutable record itself. Those in Secrets are noted in the set's annotation
//! `inventory`, before any of them is written.

use std::{io::Write, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use flate2::{Compression, write::GzEncoder};
use objectset_openapi::{limits, v1::ObservedPhase};
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use crate::{
    base::{Identity, ObjectId, ObjectType},
    desired::{Keep, Manifest, manifest::check_address, unzip},
};

/// A longer note is gzipped, and written in base64.
const PLAIN_BYTES: usize = 16 << 10;

/// All that a teardown needs to know of one declared object.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub id: ObjectId,
    pub type_: Arc<ObjectType>,
    pub phase: usize,
    pub keep: Keep,
    /// A ClusterRole whose rules Kubernetes fills in.
    pub aggregated: bool,
}

impl Entry {
    /// An object of which nothing more is known.
    pub fn new(id: ObjectId, type_: Arc<ObjectType>, phase: usize) -> Self {
        Self { id, type_, phase, keep: Keep::Unset, aggregated: false }
    }

    pub fn of(manifest: &Manifest, phase: usize) -> Self {
        let Manifest { id, type_, keep, aggregated, .. } = manifest;
        Self { id: id.clone(), type_: type_.clone(), phase, keep: *keep, aggregated: *aggregated }
    }

    /// An object that the revision owns although it is not known to declare it. It goes early, unless it is
    /// a Namespace.
    pub fn undeclared(id: ObjectId, type_: Arc<ObjectType>, phases: usize) -> Self {
        let phase = if id.is_namespace() { 0 } else { phases.saturating_sub(1) };
        Self::new(id, type_, phase)
    }
}

/// The annotation, as JSON.
#[derive(Serialize, Deserialize)]
struct Note {
    /// Of the pinned content, so that a copy on another revision is ignored.
    digest: String,
    objects: Vec<Run>,
}

/// Neighbouring entries that differ in nothing but their names.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Run {
    phase: usize,
    api_version: String,
    kind: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    namespace: String,
    #[serde(default, skip_serializing_if = "Keep::is_unset")]
    keep: Keep,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    aggregated: bool,
    names: Vec<String>,
}

/// The annotation for the referenced `entries` of a revision with this pinned content.
pub fn encode(entries: &[Entry], pinned: &[ObservedPhase]) -> String {
    let alike = |a: &Entry, b: &Entry| {
        (a.phase, &a.type_, &a.id.namespace, a.keep, a.aggregated)
            == (b.phase, &b.type_, &b.id.namespace, b.keep, b.aggregated)
    };
    let run = |entries: &[Entry]| {
        let Entry { id, type_, phase, keep, aggregated } = entries[0].clone();
        let (api_version, kind, namespace) = (type_.api_version(), id.kind.clone(), id.namespace.clone());
        let names = entries.iter().map(|entry| entry.id.name.clone()).collect();
        Run { phase, api_version, kind, namespace, keep, aggregated, names }
    };
    let note = Note { digest: digest(pinned), objects: entries.chunk_by(alike).map(run).collect() };
    let json = serde_json::to_string(&note).unwrap_or_default();
    if json.len() <= PLAIN_BYTES {
        return json;
    }
    let mut zipped = GzEncoder::new(Vec::new(), Compression::default());
    BASE64.encode(zipped.write_all(json.as_bytes()).and_then(|()| zipped.finish()).unwrap_or_default())
}

/// The entries of an annotation, unless it is garbled or speaks of other content.
pub fn decode(annotation: &str, pinned: &[ObservedPhase]) -> Option<Vec<Entry>> {
    let json = match annotation.starts_with('{') {
        true => annotation.to_owned(),
        false => {
            String::from_utf8(unzip(&BASE64.decode(annotation).ok()?, limits::PACKED_BYTES).ok()?).ok()?
        }
    };
    limits::check_values("the inventory", &json, limits::VALUES).ok()?;
    let note: Note = serde_json::from_str(&json).ok()?;
    let count: usize = note.objects.iter().map(|run| run.names.len()).sum();
    let sound = |run: &Run| {
        run.phase < pinned.len()
            && [&run.api_version, &run.kind, &run.namespace].iter().all(|part| part.len() <= 1024)
    };
    if note.digest != digest(pinned)
        || count > pinned.len() * limits::OBJECTS_PER_PHASE
        || !note.objects.iter().all(sound)
    {
        return None;
    }
    let entries = |Run { phase, api_version, kind, namespace, keep, aggregated, names }| {
        let type_ = Arc::new(ObjectType::new(&api_version, &kind));
        names.into_iter().map(move |name| {
            let id = Identity::new(&type_, namespace.clone(), name);
            Entry { id, type_: type_.clone(), phase, keep, aggregated }
        })
    };
    let entries: Vec<_> = note.objects.into_iter().flat_map(entries).collect();
    // Whoever may write the set may write the note, and a teardown reads what it names with the server's rights.
    entries.iter().all(|entry| check_address(&entry.id, &entry.type_).is_ok()).then_some(entries)
}

fn digest(pinned: &[ObservedPhase]) -> String {
    let mut context = Context::new(&SHA256);
    pinned.iter().for_each(|phase| context.update(phase.digest.as_bytes()));
    hex::encode(&context.finish().as_ref()[..8])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pins(digest: &str) -> Vec<ObservedPhase> {
        vec![ObservedPhase { name: "p".into(), digest: digest.into() }; limits::PHASES]
    }

    fn entries(count: usize) -> Vec<Entry> {
        let type_ = Arc::new(ObjectType::new("v1", "Secret"));
        let entry = |number: usize| Entry {
            id: Identity::new(&type_, "shop".into(), format!("s{number}")),
            type_: type_.clone(),
            phase: number / limits::OBJECTS_PER_PHASE,
            keep: if number == 2 { Keep::Always } else { Keep::Unset },
            aggregated: false,
        };
        (0..count).map(entry).collect()
    }

    /// Stored sets carry this form, so every later release must read it.
    #[test]
    fn the_stored_form_is_readable() {
        let stored = r#"{"digest":"ffe054fe7ae0cb6d","objects":[{"phase":0,"apiVersion":"v1","kind":"Secret","namespace":"shop","names":["s0","s1"]},{"phase":0,"apiVersion":"v1","kind":"Secret","namespace":"shop","keep":"true","names":["s2"]}]}"#;
        assert_eq!(encode(&entries(3), &pins("a")), stored);
        assert_eq!(decode(stored, &pins("a")), Some(entries(3)));
    }

    #[test]
    fn the_largest_revision_fits_an_annotation() {
        let entries = entries(limits::PHASES * limits::OBJECTS_PER_PHASE);
        let annotation = encode(&entries, &pins("a"));
        assert!(annotation.len() < limits::ANNOTATION_BYTES, "{}", annotation.len());
        assert!(decode(&annotation, &pins("a")) == Some(entries));
    }

    #[test]
    fn a_note_with_a_name_that_leads_to_another_path_is_ignored() {
        let annotation = encode(&entries(3), &pins("a"));
        for (name, forged) in [("s1", ".."), ("s1", ""), ("shop", "shop/services/web/proxy"), ("v1", "%2e")] {
            let forged = annotation.replace(&format!("{name:?}"), &format!("{forged:?}"));
            assert_eq!(decode(&forged, &pins("a")), None, "{forged}");
        }
    }

    #[test]
    fn a_copy_from_another_revision_and_garbage_are_ignored() {
        let annotation = encode(&entries(3), &pins("a"));
        assert_eq!(decode(&annotation, &pins("b")), None);
        for garbage in ["", "{", "H4sI", &annotation.replace(r#""phase":0"#, r#""phase":64"#)] {
            assert_eq!(decode(garbage, &pins("a")), None);
        }
    }
}
