//! Sizes that the server enforces and that clients may want to stay under.

/// Bytes in a request, and in what a patch or YAML aliases expand to.
pub const REQUEST_BYTES: usize = 32 << 20;
/// Levels of nested objects and arrays, counted from the top of the request.
pub const DEPTH: usize = 128;
/// Values in a request outside of embedded objects, and in the parts of those that a patch enters. Also
/// the values in one manifest that is rolled out, and those that the aliases of a YAML text expand to.
pub const VALUES: usize = 500_000;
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
