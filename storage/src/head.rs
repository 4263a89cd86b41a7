//! What a replica remembers of every stored object, whether or not its content is in memory.

use std::sync::Arc;

use etcd_client::KeyValue;
use objectset_openapi::v1::KindInfo;

use crate::{
    Account, Error, Object, Result, account_of,
    json::Json,
    object::with_revision,
    record::{self, ContentId, Extent},
    rules,
    seal::Opened,
};

/// The fields that selectors and the checks between records read.
const SUMMARY: [&[&str]; 5] = [
    &["metadata", "name"],
    &["metadata", "uid"],
    &["metadata", "labels"],
    &["spec", "group"],
    &["spec", "lifecycleState"],
];

/// One version of an object, without its content. [`Store::object`](crate::Store::object) makes it whole.
#[derive(Debug)]
pub struct Head {
    pub(crate) kind: &'static KindInfo,
    pub(crate) revision: i64,
    /// The etcd revision of its value, which is later if that has been sealed anew.
    pub(crate) stored_at: i64,
    /// Its value is of format 1.
    pub(crate) is_clear: bool,
    /// It rises with each change of the spec, and when a deletion begins.
    pub(crate) generation: Option<i64>,
    pub(crate) content: ContentId,
    pub(crate) extent: Extent,
    /// The length of its JSON.
    pub(crate) size: usize,
    summary: Json,
    account: Account,
    /// The UIDs of its owners.
    owners: Box<[Json]>,
    form: Form,
}

#[derive(Debug)]
enum Form {
    /// The compressed bytes, which take a tenth of the memory of a tree.
    Encoded(Box<[u8]>),
    /// With the etcd key at fault, and what is wrong there.
    Placeholder(Arc<Object>, Box<[String; 2]>),
}

impl Head {
    /// `json` and `content` are what `stored` decodes to, once it is `opened`.
    pub(crate) fn new(
        kind: &'static KindInfo,
        (stored, opened): (&KeyValue, Opened),
        json: &Json,
        content: ContentId,
        extent: Extent,
    ) -> Self {
        Self {
            kind,
            revision: opened.revision(stored),
            stored_at: stored.mod_revision(),
            is_clear: opened.key.is_none(),
            generation: json["metadata"]["generation"].as_i64(),
            content,
            extent,
            size: json.size(),
            summary: summarize(json),
            account: account_of(kind, json),
            owners: owners(json),
            form: Form::Encoded(opened.payload.into()),
        }
    }

    pub(crate) fn of_placeholder(object: Arc<Object>, key: &str, problem: &str) -> Self {
        let Object { kind, revision, content, ref json } = *object;
        let (size, summary, owners) = (json.size(), summarize(json), owners(json));
        Self {
            kind,
            revision,
            stored_at: revision,
            is_clear: false,
            generation: None,
            content,
            extent: Extent::default(),
            size,
            summary,
            account: account_of(kind, json),
            owners,
            form: Form::Placeholder(object, Box::new([key.into(), problem.into()])),
        }
    }

    /// The object's kind.
    pub fn kind(&self) -> &'static KindInfo {
        self.kind
    }

    /// The object's `metadata.name`.
    pub fn name(&self) -> &str {
        self.summary["metadata"]["name"].text()
    }

    /// The `resourceVersion`: the etcd revision that wrote this head.
    pub fn revision(&self) -> i64 {
        self.revision
    }

    /// The object's name, UID, labels, group and lifecycle state, each at its place.
    pub fn summary(&self) -> &Json {
        &self.summary
    }

    /// Whose rights the object uses.
    pub fn account(&self) -> &Account {
        &self.account
    }

    /// The group that the object belongs to.
    pub fn group(&self) -> &str {
        self.summary["spec"]["group"].as_str().unwrap_or(self.name())
    }

    /// Whether one of its `ownerReferences` has this UID.
    pub fn is_owned_by(&self, uid: &str) -> bool {
        self.owners.iter().any(|owner| owner.text() == uid)
    }

    /// Decodes the object with an empty list of phases, and with no last-applied annotation.
    pub fn json(&self) -> Json {
        match &self.form {
            Form::Placeholder(object, _) => object.json.clone(),
            Form::Encoded(bytes) => {
                let (mut json, _) =
                    record::decode_head(self.kind, bytes).expect("it has been decoded before");
                json.set(rules::of(self.kind).phases, Vec::new());
                with_revision(json, self.revision)
            }
        }
    }

    /// What lists show, if the record is [damaged](crate::Damage).
    pub fn placeholder(&self) -> Option<&Arc<Object>> {
        if let Form::Placeholder(object, _) = &self.form { Some(object) } else { None }
    }

    /// Fails with [`Error::Damaged`] if this is the head of a placeholder.
    pub fn require_intact(&self) -> Result<()> {
        let Form::Placeholder(_, cause) = &self.form else { return Ok(()) };
        let [key, problem] = (**cause).clone();
        Err(Error::Damaged { key, problem })
    }

    /// Estimates the length of the object's JSON at this `detail`, without reading its content.
    pub fn size(&self, detail: Detail) -> usize {
        self.size + if self.needs_content(detail) { self.extent.text } else { 0 }
    }

    pub(crate) fn needs_content(&self, detail: Detail) -> bool {
        self.placeholder().is_none() && (detail == Detail::Whole || self.extent.has_last_applied)
    }

    /// Whether it is a set that has been archived.
    pub fn is_archived(&self) -> bool {
        is_archived(&self.summary)
    }
}

/// How much of an object a reader needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// All of it.
    Whole,
    /// The phases may be left empty.
    WithoutPhases,
}

pub(crate) fn is_archived(object: &Json) -> bool {
    object["spec"]["lifecycleState"].text() == "Archived"
}

fn summarize(object: &Json) -> Json {
    let mut summary = Json::empty_object();
    SUMMARY.into_iter().for_each(|path| summary.set(path, object.at(path.iter().copied()).clone()));
    summary
}

fn owners(object: &Json) -> Box<[Json]> {
    object["metadata"]["ownerReferences"].items().iter().map(|owner| owner["uid"].clone()).collect()
}
