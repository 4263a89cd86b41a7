//! The standard health check: what an object's own status says of it.

mod built_in;
mod conventions;
mod subject;
#[cfg(test)]
mod tests;

pub use subject::{Health, HealthSpec, Subject};

impl Subject<'_> {
    pub fn health(&self) -> Option<Health> {
        if self.id.is_built_in() { built_in::health(self) } else { conventions::health(self) }
    }
}
