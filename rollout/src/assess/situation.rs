//! What an assessment rests on.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use objectset_openapi::v1::CollisionProtection;

use crate::{
    base::{Identity, ObjectId},
    desired::{Index, Manifest, Occasion, Records},
    observed::Cache,
    state::Revision,
};

/// All that a step may depend on, besides the revision.
pub struct Situation<'a> {
    pub records: &'a Records,
    /// The group's revisions, by number.
    pub revisions: &'a BTreeMap<i64, Box<Revision>>,
    pub cache: &'a Cache,
    pub index: &'a Index,
    /// The objects that some group is handing over right now.
    pub handing_over: &'a HashMap<ObjectId, usize>,
    pub template: TemplateState,
    pub now: Timestamp,
}

impl Situation<'_> {
    /// Takes the values of an object's referenced manifests out of a message. The object may still have an older one's.
    pub fn withhold_values(&self, id: &Identity, message: &mut String) {
        let contents = self.revisions.values().map(|revision| &revision.content);
        let mut manifests = contents.clone().filter_map(|content| content.manifest(id)).peekable();
        let mut unread = contents.filter(|content| !content.is_resolved()).flat_map(|it| it.inventory.iter());
        if manifests.peek().is_none() && unread.any(|entry| *entry.id == *id) {
            *message = "the cause is withheld, since it may quote a Secret that cannot be read".into();
        }
        for values in manifests.filter_map(Manifest::withheld_values) {
            *message = values.withheld_from(message);
        }
    }

    /// The same for the group's referenced Secrets, in the words of an operator or a container that may have read them.
    pub fn withhold_secrets(&self, message: &mut String) {
        let manifests = self.revisions.values().flat_map(|revision| revision.content.manifests());
        for values in manifests.filter(|each| each.id.is_secret()).filter_map(Manifest::withheld_values) {
            *message = values.withheld_from(message);
        }
    }
}

/// Whether the deployment's template has its revision.
#[derive(Clone, Copy, PartialEq)]
pub enum TemplateState {
    /// It has, or there is no deployment.
    HasRevision,
    /// Its revision is about to be created or adopted.
    Imminent,
    /// It gets none until a plan is approved. The newest revision goes on as if there were no such template.
    Unapproved,
    /// It gets none for now, for another reason.
    Held,
}

/// A manifest, and the terms on which its revision applies it.
#[derive(Clone, Copy)]
pub struct Declared<'a> {
    pub manifest: &'a Manifest,
    pub protection: CollisionProtection,
    pub may_write: bool,
    pub occasion: Occasion,
}
