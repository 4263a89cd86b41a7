//! Every decision of a rollout, with no I/O, no async and no clock.
//!
//! A *group* is a deployment and the revisions that share its name. [`Groups`] is told what was observed,
//! answers [`Groups::plan`] with the [`Action`]s that are due, and is told how each of them ended. What it
//! knows may lag, so every write is conditional, and its memory may be lost at any time.
//!
//! The folders follow the order of a decision:
//!
//! | Folder | Answers |
//! | --- | --- |
//! | `desired` | What do the revisions declare? |
//! | `observed` | What is in the cluster? |
//! | `rights` | What may the revision's account do? |
//! | `decide` | What next? |
//! | `write` | What exactly do we send? |
//! | `status` | What do we tell the user? |

mod action;
mod decide;
mod desired;
mod group;
mod groups;
mod object;
mod observed;
mod retries;
pub mod rights;
mod status;
#[cfg(test)]
mod tests;
mod write;

pub use action::*;
pub use decide::{deletion::Deletion, plan::Plan, preview, volume_search::Scope};
pub use desired::{
    anchor::{ANCHOR, is_anchor},
    damage::DamagedRecord,
    packed::unpack_manifest,
    rollback::rolled_back_by,
    secrets::{SecretContent, SecretId},
};
pub use group::{Settings, forecast, leftovers};
pub use groups::{Basis, GroupName, Groups, Snapshot};
pub use object::{Container, Identity, ObjectId, ObjectType, Resource, Version};
pub use observed::{
    causes::{Evidence, Findings, crashed_container},
    contents::Contents,
    live::{Live, Observation},
    probe::{Effort, ProbeJob},
    volumes::Volumes,
};
pub use rights::Account;
pub use status::{report::without_remedy, text::bounded};
pub use write::{Apply, Bookmark, Circumstances, Migration, Refusal, complaint};
