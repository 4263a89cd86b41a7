//! The keys that seal the store and its regular backups.
//!
//! They are in a Secret, whose newest key is the one to use. `rotate-key` only adds a key there. The leader then seals
//! the records with it, and notes on the Secret when it is done.

mod keeper;
mod replicas;
mod rotate;
mod secret;

pub use self::rotate::{Args as RotateArgs, run as rotate};
pub(crate) use self::{
    keeper::Keeper,
    rotate::require_service,
    secret::{KeySecret, StoreKeys},
};
