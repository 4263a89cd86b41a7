//! What comes next: new revisions, phases, writes, teardowns and the one deletion gate.

pub mod anchoring;
pub mod assessment;
pub mod deadline;
pub mod deletion;
pub mod deployment;
pub mod diagnosis;
pub mod inspections;
pub mod occasion;
pub mod phases;
pub mod plan;
pub mod preview;
pub mod recall;
pub mod record_writes;
pub mod requests;
pub mod revision;
pub mod soak;
pub mod step;
pub mod teardown;
pub mod volume_search;
