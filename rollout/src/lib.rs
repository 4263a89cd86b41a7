//! Every decision of a rollout, with no I/O, no async and no clock.
//!
//! A *group* is a deployment and the revisions that share its name. [`Groups`] is told of records and objects,
//! answers [`Groups::reconcile`] with the [`Action`]s that are due, and is told how each of them has ended. What it
//! knows may lag, so every write is conditional, and its memory may be lost at any time.
//!
//! ```
//! use jiff::Timestamp;
//! use objectset_openapi::v1::ClusterObjectDeployment;
//! use objectset_rollout::{Action, Groups, Settings};
//!
//! let mut groups = Groups::new(Settings {
//!     api_version: "olm.operatorframework.io/v1".into(),
//!     secret_namespace: "objectset-data".into(),
//!     anchor: "the UID of kube-system".into(),
//! });
//! let now = Timestamp::UNIX_EPOCH;
//! groups.take_lead(now);
//! groups.see_deployment(ClusterObjectDeployment::new("shop", Default::default()));
//!
//! for name in groups.take_woken(now) {
//!     let (schedule, precondition) = groups.reconcile(&name, now).unwrap();
//!     for action in schedule.actions {
//!         assert!(matches!(&action, Action::Record(write) if write.name == "shop-1"));
//!         assert!(groups.confirm(&precondition.of(&action)));
//!         // The controller would create the revision here.
//!         groups.finished(&name, action, Ok(()), now);
//!     }
//! }
//! ```
//!
//! The folders are layers, and each imports only those that are listed before it:
//!
//! | Folder | Answers |
//! | --- | --- |
//! | `base` | Which words do all layers share? |
//! | `desired` | What do the revisions declare? |
//! | `observed` | What is in the cluster, and is it healthy? |
//! | `write` | What exactly would we send? |
//! | `rights` | May the revision's account? |
//! | `state` | What does a group remember? |
//! | `assess` | Where does each revision stand? |
//! | `status` | What do we tell the user? |
//! | `forecast` | What would become of each object? |
//! | `request` | What can be asked of the controller? |
//! | `schedule` | When may a request go? |
//! | `act` | Which requests follow from the assessment? |

mod act;
mod assess;
mod base;
mod desired;
mod forecast;
mod groups;
mod observed;
mod request;
mod rights;
mod schedule;
mod state;
mod status;
#[cfg(test)]
mod tests;
mod write;

pub use act::{
    dry_run::{Forecast, Question},
    leftovers::{Fate, Leftovers},
};
pub use assess::gate::Deletion;
pub use base::{
    account::Account,
    failure::Failure,
    identity::{Container, GroupName, Identity, ObjectId, ObjectType, Resource, Version},
    text::bounded,
};
pub use desired::{
    anchor::{ANCHOR, is_anchor},
    damage::DamagedRecord,
    packed::unpack_manifest,
    references::SecretId,
    rollback::rolled_back_by,
};
pub use forecast::{
    change::{Change, Verb},
    checks,
    preview::Preview,
};
pub use groups::{Groups, Precondition};
pub use observed::{
    bookmark::Bookmark,
    causes::{Evidence, Findings},
    contents::Contents,
    live::{Found, Live, Observation},
    probe::{Effort, ProbeJob},
    secrets::SecretContent,
    volumes::Volumes,
};
pub use request::{
    action::Action,
    object::{Deleted, Disposal, ObjectAction, Request},
    record::{Origin, RecordAction, RecordWrite},
    reply::{Outcome, Reply},
};
pub use rights::{
    needs::{Need, Waiver},
    review::MissingRights,
    right::Right,
};
pub use schedule::{limits, scheduler::Schedule};
pub use state::{
    group::{Settings, Snapshot},
    volume_search::Scope,
};
pub use status::{event::Transition, remedy::without_remedy};
pub use write::{
    apply::{Apply, ApplyOptions},
    migration::Migration,
    patch::{OwnerChange, Patch, owned_by},
    refusal::{Refusal, complaint},
    reply::ApplyReply,
    schema_change::SchemaChange,
};
