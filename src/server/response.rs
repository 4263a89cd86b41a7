//! Building responses.

use std::convert::Infallible;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use http::{
    HeaderValue, StatusCode,
    header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, WARNING},
};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use serde_json::json;

use crate::registry::ApiError;

/// The media type of JSON.
pub(super) const JSON: &str = "application/json";
/// Further warnings are left out, so that headers stay within what proxies accept.
const MAX_WARNING_BYTES: usize = 16 << 10;

type Body = UnsyncBoxBody<Bytes, Infallible>;
/// An HTTP response, whose body is either complete or streamed.
pub(super) type Response = http::Response<Body>;

fn with_body(code: StatusCode, content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache, private"));
    response
}

/// Builds a response from one buffer.
pub(super) fn whole(code: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    with_body(code, content_type, Full::new(body.into()).boxed_unsync())
}

/// Builds a JSON response with a `Content-Length` from several buffers, without joining them.
pub(super) fn in_pieces(code: StatusCode, pieces: Vec<Bytes>) -> Response {
    let length: usize = pieces.iter().map(Bytes::len).sum();
    let mut response = streaming(code, futures::stream::iter(pieces));
    response.headers_mut().insert(CONTENT_LENGTH, length.into());
    response
}

/// Builds a JSON response that sends `pieces` as they come.
pub(super) fn streaming(code: StatusCode, pieces: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    with_body(code, JSON, StreamBody::new(pieces.map(|piece| Ok(Frame::data(piece)))).boxed_unsync())
}

/// Builds the response for an error: its `Status`, and `Retry-After` if it has a delay.
pub(super) fn failure(error: &ApiError) -> Response {
    let mut response = whole(error.code(), JSON, format!("{}\n", json!(error.status())));
    if let Some(seconds) = error.status().details.as_ref().and_then(|details| details.retry_after_seconds) {
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
    }
    response
}

/// Adds a `Warning` header for each distinct warning, up to a limit on their size.
pub(super) fn add_warnings(response: &mut Response, warnings: &[String]) {
    let mut bytes = 0;
    let distinct = warnings.iter().enumerate().filter(|(index, each)| !warnings[..*index].contains(each));
    for (index, warning) in distinct {
        bytes += warning.len();
        let full = bytes > MAX_WARNING_BYTES;
        let text =
            if full { &format!("{} more warnings were left out", warnings.len() - index) } else { warning };
        let text = text.replace(char::is_control, " ").replace('\\', "\\\\").replace('"', "\\\"");
        let value = HeaderValue::from_bytes(format!("299 - \"{text}\"").as_bytes());
        response.headers_mut().extend(value.map(|value| (WARNING, value)));
        if full {
            break;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_cannot_break_out_of_its_header() {
        let mut response = whole(StatusCode::OK, JSON, "");
        add_warnings(&mut response, &["a\"b\\\r\nSet-Cookie: é".into()]);
        assert_eq!(response.headers()[WARNING].as_bytes(), "299 - \"a\\\"b\\\\  Set-Cookie: é\"".as_bytes());
    }
}
