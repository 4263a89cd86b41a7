//! The words that every layer uses.

pub mod account;
pub mod failure;
pub mod identity;
pub mod json;
pub mod quantity;
pub mod reason;
pub mod text;

pub use self::{account::*, failure::*, identity::*, json::*, quantity::*, reason::*, text::*};
