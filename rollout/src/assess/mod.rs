//! Where each revision stands, and what is to be done now. Nothing here changes anything.
//!
//! Start at [`assessment::assess`]. It gives each revision one [`stage::Stage`] and each object one [`step::Step`], and
//! lists the steps whose turn has come as [`work::Work`]. Only the [`gate`] allows a deletion.

pub mod approval;
pub mod assessment;
pub mod deadline;
pub mod diagnosis;
pub mod gate;
pub mod next_step;
pub mod occasion;
pub mod packed_secrets;
pub mod progress;
pub mod rollout;
pub mod situation;
pub mod soak;
pub mod stage;
pub mod step;
pub mod steps;
pub mod teardown;
pub mod template;
pub mod work;

pub use self::{
    approval::*,
    assessment::*,
    deadline::*,
    diagnosis::*,
    gate::*,
    next_step::{absent::*, hook::failed_hook_expiry, predecessor::Displacement, readiness::FIRST_REPORT},
    occasion::*,
    packed_secrets::*,
    progress::*,
    rollout::*,
    situation::*,
    soak::*,
    stage::*,
    step::*,
    steps::*,
    teardown::{claims::*, hooks::*, order::*, steps::*, target::*, turns::*},
    template::*,
    work::*,
};
