//! The hooks of earlier revisions that a set looks after until the uninstall.

use std::sync::Arc;

use crate::{
    base::{Identity, ObjectType},
    desired::{inventory::Entry, manifest::check_address},
};

/// A set whose note of inherited hooks is this long takes no more.
pub const INHERITED_BYTES: usize = 8 << 10;

/// The annotation `inherited-hooks`: the `apiVersion`, kind, namespace and name of each.
type Inherited = Vec<[String; 4]>;

/// The hooks in an annotation `inherited-hooks`. They came first, so they count as part of the first phase.
pub fn inherited(note: &str) -> Vec<Entry> {
    let entry = |[api_version, kind, namespace, name]: [String; 4]| {
        let type_ = Arc::new(ObjectType::new(&api_version, &kind));
        Entry::new(Identity::new(&type_, namespace, name), type_, 0)
    };
    let hooks: Inherited = serde_json::from_str(note).unwrap_or_default();
    hooks.into_iter().map(entry).filter(|entry| check_address(&entry.id, &entry.type_).is_ok()).collect()
}

/// The annotation with as many of `more` hooks as it has room for.
pub fn inheriting<'a>(note: &str, more: impl Iterator<Item = &'a Entry>) -> String {
    let mut hooks: Inherited = serde_json::from_str(note).unwrap_or_default();
    let encode = |hooks: &Inherited| serde_json::json!(hooks).to_string();
    for Entry { id, type_, .. } in more {
        let hook = [type_.api_version(), id.kind.clone(), id.namespace.clone(), id.name.clone()];
        if !hooks.contains(&hook) && encode(&hooks).len() < INHERITED_BYTES {
            hooks.push(hook);
        }
    }
    encode(&hooks)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored sets carry this form, so every later release must read it.
    #[test]
    fn the_note_of_inherited_hooks_is_readable_and_bounded() {
        let stored = r#"[["v1","Secret","shop","password"]]"#;
        let hooks = inherited(stored);
        assert_eq!(hooks[0].id.to_string(), "Secret shop/password");
        assert_eq!(inheriting(stored, hooks.iter()), stored);
        assert!(inherited(&stored.replace("password", "..")).is_empty() && inherited("{").is_empty());

        let many = (0..1_000).flat_map(|number| inherited(&stored.replace("word", &number.to_string())));
        let note = inheriting("", Vec::from_iter(many).iter());
        assert!((INHERITED_BYTES..INHERITED_BYTES + stored.len()).contains(&note.len()));
    }
}
