//! Which rights a revision needs, and whether its account has them.

pub mod needs;
pub mod review;
pub mod right;
pub mod rules;
#[cfg(test)]
mod tests;

pub use self::{needs::*, review::*, right::*, rules::*};
