//! Everything between a decoded object and etcd. The crate knows no HTTP.
//!
//! An object reaches etcd one way. A [`Submission`] is its normal form; a [`Write`] is a submission
//! that has passed its kind's rules against one stored version; and [`Store::commit`] stores a write
//! only if that version is still the current one. Reads and watches are served from a cache of every
//! [`Head`], which one etcd watch feeds, and a bounded cache of whole objects.
//!
//! ```
//! use objectset_openapi::v1::{ClusterObjectDeployment, Kind};
//! use objectset_storage::{Error, Freshness, Part, Store, Submission, Write};
//!
//! /// Labels a deployment, and starts over whenever somebody else has written first.
//! async fn label(store: &Store, name: &str, team: &str) -> Result<(), Error> {
//!     let kind = ClusterObjectDeployment::INFO;
//!     while let Some(stored) = store.get(kind, name, Freshness::Latest).await? {
//!         let mut wanted = stored.json().clone();
//!         wanted.set(&["metadata", "labels", "team"], team);
//!         let (submission, _unknown_fields) = Submission::new(kind, &wanted, stored.json())?;
//!         match store.commit(&Write::update(&stored, submission, Part::Main)?).await {
//!             Err(Error::Overtaken) => continue,
//!             outcome => return outcome.map(drop),
//!         }
//!     }
//!     Ok(())
//! }
//! ```

mod account;
mod cache;
mod commit;
mod content_cache;
mod damage;
mod defragmentation;
mod error;
mod etcd;
mod feed;
pub mod field;
mod follower;
mod group;
mod guard;
mod head;
pub mod json;
mod keys;
mod load;
mod maintenance;
mod metrics;
pub mod names;
mod object;
mod pulse;
mod quota;
mod read;
mod record;
mod reseal;
mod rules;
mod seal;
mod sealing;
mod space;
mod store;
mod submission;
mod transaction;
mod watch;
mod whole;
mod write;

pub use account::{Account, Accounts, account_of};
pub use cache::Change;
pub use damage::Damage;
pub use error::{Error, Result};
pub use etcd::ClientTls;
pub use follower::{Follower, Update};
pub use group::{GroupRecords, group_of};
pub use guard::{Guard, Inspector, Stamp, TrustFirstStore};
pub use head::{Detail, Head};
pub use metrics::new_metric;
pub use object::{Object, typed};
pub use pulse::Pulse;
pub use quota::{Limits, OverQuota};
pub use read::{HeadRange, Page};
pub use seal::{Key, KeyId};
pub use sealing::Sealing;
pub use store::{Config, Freshness, Store};
pub use submission::{Submission, format_time, open_partial};
use tokio::runtime::{Handle, RuntimeFlavor};
pub use watch::Watch;
pub use write::{Effect, Part, Preconditions, Propagation, Write};

/// Runs work on `bytes` of input. If that is a lot, other tasks move off the thread meanwhile.
pub fn blocking<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    let can_move =
        Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread);
    if bytes > 1 << 20 && can_move { tokio::task::block_in_place(work) } else { work() }
}
