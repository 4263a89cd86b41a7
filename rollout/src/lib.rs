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

pub use act::{Fate, Forecast, Leftovers, Question};
pub use assess::Deletion;
pub use base::{
    Account, Container, Failure, GroupName, Identity, ObjectId, ObjectType, Outcome, Resource, Version,
    bounded,
};
pub use desired::{
    ANCHOR, DamagedRecord, SecretId, default_probes, is_anchor, rolled_back_by, unpack_manifest,
};
pub use forecast::{Change, Preview, Verb, checks};
pub use groups::{Groups, Precondition};
pub use observed::{
    Bookmark, Contents, Effort, Evidence, Findings, Found, Hint, HintSource, Live, Observation, ProbeJob,
    SecretContent, Volumes,
};
pub use request::{
    Action, Deleted, Disposal, ObjectAction, Origin, PlanRequest, RecordAction, RecordWrite, Reply, Request,
};
pub use rights::{MissingRights, Need, Right, Waiver};
pub use schedule::{Schedule, limits};
pub use state::{Outline, Scope, Settings, Snapshot};
pub use status::{Transition, without_remedy};
pub use write::{
    Alterations, Apply, ApplyOptions, ApplyReply, ClaimChange, Growth, Holding, Migration, OwnerChange,
    Patch, Predecessor, Refusal, SchemaChange, Shortage, Written, complaint, differences, owned_by,
};
