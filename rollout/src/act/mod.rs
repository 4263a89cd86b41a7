//! Which requests follow from an assessment, and where their replies go. Start at [`reconcile`].

pub mod context;
pub mod deployment;
pub mod dry_run;
pub mod leftovers;
pub mod lookups;
pub mod new_revision;
pub mod owners;
pub mod plan;
pub mod reconcile;
pub mod replies;
pub mod set;
pub mod tasks;

pub use self::{
    context::*, deployment::*, dry_run::*, leftovers::*, lookups::*, new_revision::*, owners::*, plan::*,
    replies::*, set::*, tasks::*,
};
