//! The hash by which a deployment knows the revision of its template.

use objectset_openapi::v1::Template;
use ring::digest::{SHA256, digest};

/// The value of the label `template-hash`.
///
/// Stored revisions carry it, so another value for the same template would roll every deployment out
/// again. A new field must therefore leave no trace in the JSON while it is absent, and both forms of an
/// entry count as the first.
pub fn template_hash(template: &Template) -> String {
    let mut template = template.clone();
    let entries = template.spec.phases.iter_mut().flat_map(|phase| &mut phase.objects);
    entries.for_each(|entry| entry.has_type = false);
    let json = serde_json::to_vec(&template).unwrap_or_default();
    hex::encode(&digest(&SHA256, &json).as_ref()[..8])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored revisions carry these hashes, so a change would make a new revision of every deployment.
    #[test]
    fn a_released_template_keeps_its_hash() {
        let templates: Vec<Template> = serde_json::from_str(include_str!("released-templates.json")).unwrap();
        assert_eq!(
            Vec::from_iter(templates.iter().map(template_hash)),
            ["a66478a5d90d87fd", "a164c2108575db61"]
        );
    }
}
