//! The types and bounds that the published schema states.

use std::collections::HashSet;

use jiff::Timestamp;
use objectset_openapi::schema::Schema;

use crate::{
    field::{Errors, Fault, Path, quote},
    json::Json,
};

/// Whatever equals its counterpart in `old` has passed before, and is skipped.
pub(super) fn check(value: &Json, old: &Json, schema: &Schema, path: &Path, errors: &mut Errors) {
    if value == old && !value.is_null() {
        return;
    }
    let expected = schema.type_.name();
    if value.type_name() != expected {
        let detail = format_args!("\"{}\": must be of type {expected}", value.type_name());
        return errors.add(path, Fault::TypeInvalid, detail);
    }
    match value {
        Json::String(text) => check_string(value, text, schema, path, errors),
        Json::Integer(number) => check_integer(*number, schema, path, errors),
        Json::Array(items) => check_array(items, schema, path, errors),
        Json::Object(_) => check_object(value, old, schema, path, errors),
        _ => {}
    }
}

fn check_string(value: &Json, text: &str, schema: &Schema, path: &Path, errors: &mut Errors) {
    let length = text.chars().count();
    if let Some(max) = schema.max_length.filter(|max| length > *max) {
        errors.add(path, Fault::TooLong, format_args!("may not be more than {max} characters"));
    } else if let Some(min) = schema.min_length.filter(|min| length < *min) {
        errors.invalid(path, value, format_args!("must be at least {min} characters long"));
    } else if let Some(pattern) = schema.pattern.as_ref().filter(|pattern| !pattern.0.is_match(text)) {
        errors.invalid(path, value, format_args!("must match '{}'", pattern.0));
    }
    if !schema.allowed.is_empty() && !schema.allowed.iter().any(|allowed| allowed == text) {
        let allowed = schema.allowed.join("\", \"");
        let detail = format_args!("{}: supported values: \"{allowed}\"", quote(text));
        errors.add(path, Fault::NotSupported, detail);
    }
    if schema.is_date_time() && parse_time(text).is_none() {
        let detail = format_args!("{}: must be a date-time such as 2026-01-02T15:04:05Z", quote(text));
        errors.add(path, Fault::TypeInvalid, detail);
    }
}

fn check_integer(number: i64, schema: &Schema, path: &Path, errors: &mut Errors) {
    if let Some(min) = schema.minimum.filter(|min| number < *min) {
        errors.invalid(path, &number.into(), format_args!("must be greater than or equal to {min}"));
    }
    if let Some(max) = schema.maximum.filter(|max| number > *max) {
        errors.invalid(path, &number.into(), format_args!("must be less than or equal to {max}"));
    }
}

fn check_count(count: usize, max: Option<usize>, path: &Path, errors: &mut Errors) {
    if let Some(max) = max.filter(|max| count > *max) {
        errors.add(path, Fault::TooMany, format_args!("{count}: must have at most {max} items"));
    }
}

fn check_array(items: &[Json], schema: &Schema, path: &Path, errors: &mut Errors) {
    check_count(items.len(), schema.max_items, path, errors);
    if let Some(min) = schema.min_items.filter(|min| items.len() < *min) {
        errors.add(path, Fault::Invalid, format_args!("{}: must have at least {min} items", items.len()));
    }
    let Some(item_schema) = &schema.items else { return };
    let mut seen = HashSet::new();
    for (index, item) in items.iter().enumerate() {
        check(item, &Json::Null, item_schema, &path.index(index), errors);
        let keys: Vec<_> = schema.list_map_keys.iter().map(|key| item[key].text()).collect();
        if !keys.is_empty() && !seen.insert(keys.clone()) {
            let detail = format_args!("{}: {}", schema.list_map_keys.join(", "), quote(&keys.join(", ")));
            errors.add(&path.index(index), Fault::Duplicate, detail);
        }
    }
}

fn check_object(object: &Json, old: &Json, schema: &Schema, path: &Path, errors: &mut Errors) {
    check_count(object.members().len(), schema.max_properties, path, errors);
    for missing in schema.required.iter().filter(|key| object.get(key).is_none()) {
        errors.add(&path.field(missing), Fault::Required, "");
    }
    for (key, member) in object.members() {
        if let Some(schema) = schema.member(key) {
            check(member, &old[key], schema, &path.field(key), errors);
        }
    }
}

/// Reads RFC 3339, and none of the other forms that jiff accepts: Go clients could not read those.
pub(crate) fn parse_time(text: &str) -> Option<Timestamp> {
    let shape: String =
        text.chars().take(64).map(|each| if each.is_ascii_digit() { '0' } else { each }).collect();
    let rest = shape.strip_prefix("0000-00-00T00:00:00")?;
    let zone = rest.strip_prefix(".0").map_or(rest, |fraction| fraction.trim_start_matches('0'));
    let leap_second = &text[17..19] == "60";
    text.parse().ok().filter(|_| matches!(zone, "Z" | "+00:00" | "-00:00") && !leap_second)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rfc_3339_is_a_time() {
        for good in ["2026-01-02T15:04:05Z", "2026-01-02T15:04:05.123+02:00"] {
            assert!(parse_time(good).is_some(), "{good}");
        }
        for bad in
            ["", "2026-01-02", "2026-01-02 15:04:05Z", "2026-13-02T15:04:05Z", "2026-01-02T15:04:60Z", "é"]
        {
            assert!(parse_time(bad).is_none(), "{bad}");
        }
    }
}
