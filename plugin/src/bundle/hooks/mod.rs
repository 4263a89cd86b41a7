//! Helm's hooks.

mod names;
mod stages;

pub(super) use names::{name_unnamed, separate};
pub(super) use stages::{Stage, drop_install_and_upgrade, mark, rank, stage};
