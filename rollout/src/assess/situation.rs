//! What an assessment rests on.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use objectset_openapi::v1::CollisionProtection;

use crate::{
    base::ObjectId,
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

/// Whether the deployment's template has its revision.
#[derive(Clone, Copy, PartialEq)]
pub enum TemplateState {
    /// It has, or there is no deployment.
    HasRevision,
    /// Its revision is about to be created or adopted.
    Imminent,
    /// It gets none for now.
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
