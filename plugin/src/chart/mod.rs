//! `--chart`: has the user's Helm render a chart, against the live cluster.

mod definitions;
mod discovery;
mod helm;
mod outline;
mod render;
mod stored;
mod values;
mod view;

pub(super) use definitions::leave_foreign_definitions_out;
pub(super) use render::Renderer;
pub(super) use stored::{Installed, keep_values, print_notes, show_notes, show_values};
