//! Reading the `Accept` header.

use http::{HeaderMap, StatusCode, header::ACCEPT};

use crate::registry::ApiError;

/// A format in which the server can write an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    Json,
    Yaml,
}

/// One entry of the `Accept` header that we can encode.
/// Its group, version and kind ask for a conversion, such as to a Table.
#[derive(Debug, PartialEq)]
pub(super) struct Accepted<'a> {
    pub encoding: Encoding,
    pub group: &'a str,
    pub version: &'a str,
    pub kind: &'a str,
}

/// Offers each acceptable answer to `choose`, best first, until it takes one.
pub(super) fn negotiate<T>(
    headers: &HeaderMap,
    choose: impl Fn(&Accepted) -> Option<T>,
) -> Result<T, ApiError> {
    let given = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
    let given = given.filter(|value| !value.trim().is_empty());
    let mut ranges: Vec<_> = given.flat_map(|value| value.split(',')).collect();
    if ranges.is_empty() {
        ranges.push("*/*");
    }
    let mut accepted: Vec<_> = ranges.into_iter().filter_map(parse_range).collect();
    accepted.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    accepted.iter().find_map(|(.., accepted)| choose(accepted)).ok_or_else(|| {
        let message = "only application/json and application/yaml are served here";
        ApiError::new(StatusCode::NOT_ACCEPTABLE, "NotAcceptable", message)
    })
}

/// Also gives the range's quality, and whether it is a wildcard.
fn parse_range(range: &str) -> Option<(f32, bool, Accepted<'_>)> {
    let mut parts = range.split(';').map(str::trim);
    let media_type = parts.next()?;
    let encoding = match media_type {
        "application/json" | "application/*" | "*/*" | "*" => Encoding::Json,
        "application/yaml" => Encoding::Yaml,
        _ => return None,
    };
    let parameter =
        |name| parts.clone().find_map(|part| part.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default();
    let quality = parameter("q").parse().unwrap_or(1.0);
    let accepted =
        Accepted { encoding, group: parameter("g"), version: parameter("v"), kind: parameter("as") };
    (quality > 0.0).then_some((quality, media_type.ends_with('*'), accepted))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn best(accept: &str) -> Option<(Encoding, String)> {
        let headers = HeaderMap::from_iter([(ACCEPT, accept.parse().unwrap())]);
        negotiate(&headers, |accepted| Some((accepted.encoding, accepted.kind.to_owned()))).ok()
    }

    #[test]
    fn what_cannot_be_produced_is_skipped() {
        let collector = "application/vnd.kubernetes.protobuf;as=X;g=g;v=v1,application/json;as=X;g=g;v=v1,application/json";
        assert_eq!(best(collector), Some((Encoding::Json, "X".into())));
        assert_eq!(best("application/json;q=0.5, application/yaml"), Some((Encoding::Yaml, String::new())));
        assert_eq!(best(""), Some((Encoding::Json, String::new())));
        assert_eq!(best("application/vnd.kubernetes.protobuf"), None);
    }
}
