//! What the revisions declare: their records, manifests, references and inventories.

pub mod anchor;
pub mod content;
pub mod damage;
pub mod default_probes;
pub mod dependencies;
pub mod hook;
pub mod index;
pub mod inherited_hooks;
pub mod inventory;
pub mod keep;
pub mod manifest;
pub mod meta;
pub mod packed;
pub mod records;
pub mod references;
pub mod rollback;
pub mod template;
pub mod text;
pub mod values;

pub use self::{
    anchor::*, content::*, damage::*, default_probes::*, dependencies::*, hook::*, index::*,
    inherited_hooks::*, keep::*, manifest::*, packed::*, records::*, references::*, rollback::*, template::*,
    text::*, values::*,
};
