//! Sizes that the server enforces and that clients may want to stay under.

use serde::Deserialize;
use serde_json::value::RawValue;

/// Bytes in a request, and in what a patch or YAML aliases expand to.
pub const REQUEST_BYTES: usize = 32 << 20;
/// Levels of nested objects and arrays, counted from the top of the request.
pub const DEPTH: usize = 128;
/// Values in a request outside of embedded objects, and in the parts of those that a patch enters. Also
/// the values in one manifest that is rolled out, and those that the aliases of a YAML text expand to.
pub const VALUES: usize = 500_000;
/// Values in a YAML text, and in all that the plugin is given.
pub const INPUT_VALUES: usize = 1_000_000;
/// Values in the `metadata` of a manifest that is rolled out.
pub const METADATA_VALUES: usize = 50_000;
/// Bytes in a manifest that comes from a Secret, unzipped.
pub const PACKED_BYTES: usize = 10 << 20;
/// The size from which the controller holds a manifest compressed. The store's quota weighs it the same way.
pub const COMPRESSED_FROM_BYTES: usize = 1 << 10;
/// The zstd level of such a manifest.
pub const MANIFEST_COMPRESSION_LEVEL: i32 = 1;
/// Anchors in a YAML text.
pub const YAML_ANCHORS: usize = 50_000;
/// Bytes in the keys and values of an object's annotations.
pub const ANNOTATION_BYTES: usize = 256 << 10;
/// Operations in a JSON patch.
pub const PATCH_OPERATIONS: usize = 10_000;
/// Phases in a revision.
pub const PHASES: usize = 64;
/// Objects in a phase.
pub const OBJECTS_PER_PHASE: usize = 1_000;
/// Different CEL rules in the probes of all entries of a revision.
pub const ENTRY_RULES: usize = 400;
/// Groups in a revision's `dependsOn`.
pub const DEPENDENCIES: usize = 32;
/// The longest `progressDeadlineMinutes`.
pub const DEADLINE_MINUTES: i32 = 720;
/// The longest `minReadySeconds`.
pub const MIN_READY_SECONDS: i32 = 3_600;
/// Bytes of JSON in an object apart from its phases and kubectl's last-applied annotation.
pub const HEAD_BYTES: usize = 1_280 << 10;
/// The highest revision number.
pub const REVISION: i64 = 9_999_999_999;
/// Entries in one phase's `objectDetails`.
pub const OBJECT_DETAILS: usize = 50;
/// Entries in a deployment's `status.plan.objects`.
pub const PLANNED_OBJECTS: usize = 50;
/// Entries in a set's `crashedContainers`.
pub const CRASHED_CONTAINERS: usize = 10;
/// Characters in a phase's or a diagnostic's message.
pub const MESSAGE_CHARS: usize = 1_024;
/// Characters in a condition's message.
pub const CONDITION_MESSAGE_CHARS: usize = 32_768;
/// The hexadecimal digits of its content's digest that end the name of a packed Secret.
pub const PACKED_DIGEST_CHARS: usize = 20;

/// Counts the values in the objects and arrays of valid JSON, without building them: each would cost far more than
/// its text. An empty object or array counts as holding one.
pub fn count_values(json: &str) -> usize {
    let (mut bytes, mut is_quoted, mut count) = (json.bytes(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'\\' => _ = bytes.next(),
            b',' | b'[' | b'{' if !is_quoted => count += 1,
            _ => {}
        }
    }
    count
}

/// Refuses JSON with more than `limit` values. `what` is its name in the message.
pub fn check_values(what: &str, json: &str, limit: usize) -> Result<(), String> {
    let is_over = json.len() > 2 * limit && count_values(json) > limit;
    if is_over { Err(format!("{what} has more than {limit} values")) } else { Ok(()) }
}

/// Refuses a manifest that has too many values to be rolled out.
pub fn check_manifest(json: &str) -> Result<(), String> {
    #[derive(Deserialize)]
    struct Manifest<'a> {
        #[serde(borrow)]
        metadata: &'a RawValue,
    }
    if json.len() <= 2 * METADATA_VALUES {
        return Ok(());
    }
    check_values("the manifest", json, VALUES)?;
    let metadata = serde_json::from_str(json).map_or("", |manifest: Manifest| manifest.metadata.get());
    check_values("metadata", metadata, METADATA_VALUES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_stands_outside_of_strings_counts() {
        assert_eq!(count_values(r#"{"a,":["\",[{\\",1],"b":null}"#), 4);
        assert_eq!(check_values("it", r#"["a,\",[{,", "\\", 3]"#, 3), Ok(()));
        assert_eq!(check_values("it", r#"["\\", 2, 3, 4]"#, 3), Err("it has more than 3 values".into()));
    }
}
