//! What a group remembers: its records, what it has observed, and how its requests have gone. All of it may be lost
//! at any time.

pub mod applied_digest;
pub mod declarations;
pub mod deployment;
pub mod events;
pub mod group;
pub mod inspections;
pub mod planning;
pub mod record_writes;
pub mod requests;
pub mod revision;
pub mod searches;
pub mod teardown;
pub mod volume_search;

pub use self::{
    declarations::*, deployment::*, group::*, inspections::*, planning::*, record_writes::*, requests::*,
    revision::*, teardown::*, volume_search::*,
};
