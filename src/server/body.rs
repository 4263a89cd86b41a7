//! Receiving a request's body, within the limits, as JSON.

use std::time::Duration;

use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use objectset_openapi::{
    limits::REQUEST_BYTES,
    yaml::{self, YamlError},
};
use objectset_storage::{blocking, field::quote};
use serde::de::IgnoredAny;
use tokio::time::{Instant, timeout_at};

use super::{
    REQUEST_TIMEOUT,
    load::{FREE_BODY_BYTES, Load, Share},
};
use crate::registry::ApiError;

/// How long a sender may be silent, and how far it may lag behind the pace that its body needs.
const PATIENCE: Duration = Duration::from_secs(10);

/// A body, and the share of the server's memory that it holds.
pub(super) struct Received {
    pub bytes: Vec<u8>,
    reserved: usize,
    share: Option<Share>,
}

/// Returns the `Content-Type` without parameters, or 415 unless it is `supported`. JSON is the default.
pub(super) fn media_type(headers: &HeaderMap, supported: &[&'static str]) -> Result<&'static str, ApiError> {
    let given = headers.get(CONTENT_TYPE).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let given = given.unwrap_or("application/json".into());
    let given = given.split(';').next().unwrap_or_default().trim();
    supported.iter().copied().find(|each| each.eq_ignore_ascii_case(given)).ok_or_else(|| {
        let message =
            format!("the body has the media type {}; accepted are {}", quote(given), supported.join(", "));
        ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "UnsupportedMediaType", message)
    })
}

impl Received {
    /// Reads a whole body. Fails if it is too large, arrives too slowly, or the server has no room for it.
    pub async fn read(body: &mut Incoming, load: &Load) -> Result<Self, ApiError> {
        let mut received = Self { bytes: Vec::new(), reserved: 0, share: None };
        let announced = body.size_hint().lower().try_into().unwrap_or(usize::MAX);
        received.reserve(announced, load)?;
        received.bytes.reserve_exact(announced);
        let started = Instant::now();
        let late = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "Timeout", "the body arrived too slowly");
        let due = |received: &Self| deadline(started, received.bytes.len(), announced);
        while let Some(frame) = timeout_at(due(&received), body.frame()).await.map_err(late)? {
            let frame = frame
                .map_err(|error| ApiError::bad_request(format_args!("cannot receive the body: {error}")))?;
            if let Some(data) = frame.data_ref() {
                received.reserve(received.bytes.len() + data.len(), load)?;
                received.bytes.extend_from_slice(data);
            }
        }
        Ok(received)
    }

    fn reserve(&mut self, total: usize, load: &Load) -> Result<(), ApiError> {
        if total > REQUEST_BYTES {
            return Err(too_large());
        }
        if total > self.reserved {
            self.share = None;
            (self.share, self.reserved) = (Some(load.reserve(total)?), total);
        }
        Ok(())
    }

    /// Turns a YAML body into JSON.
    pub fn convert_yaml(&mut self, load: &Load) -> Result<(), ApiError> {
        // Clients send JSON as YAML for server-side apply, and that needs no slow parser.
        if self.bytes.trim_ascii_start().starts_with(b"{")
            && serde_json::from_slice::<IgnoredAny>(&self.bytes).is_ok()
        {
            return Ok(());
        }
        // Aliases can expand a small body. Few do, so the full limit is reserved only on need.
        for limit in [(2 * self.bytes.len()).clamp(FREE_BODY_BYTES, REQUEST_BYTES), REQUEST_BYTES] {
            self.reserve(limit, load)?;
            let unreadable = |why: &dyn std::fmt::Display| {
                ApiError::bad_request(format_args!("cannot read the body: {why}"))
            };
            let text = str::from_utf8(&self.bytes).map_err(|error| unreadable(&error))?;
            match blocking(usize::MAX, || yaml::documents(text, limit)).map(<[String; 1]>::try_from) {
                Ok(Ok([document])) => {
                    self.bytes = document.into_bytes();
                    return Ok(());
                }
                Ok(Err(all)) => {
                    return Err(unreadable(&format_args!("expected one YAML document, found {}", all.len())));
                }
                Err(YamlError::TooLarge(_)) => {}
                Err(error) => return Err(unreadable(&error)),
            }
        }
        Err(too_large())
    }
}

/// When the next bytes are due. A trickle that cannot end before the request does would only hold its share.
fn deadline(started: Instant, received: usize, announced: usize) -> Instant {
    let progress = received as f64 / announced.max(FREE_BODY_BYTES) as f64;
    (started + (REQUEST_TIMEOUT - PATIENCE).mul_f64(progress)).min(Instant::now()) + PATIENCE
}

fn too_large() -> ApiError {
    ApiError::too_large(format_args!(
        "the body, with any YAML aliases expanded, is larger than the limit of {} MiB, or its aliases stand for more than {} values",
        REQUEST_BYTES >> 20,
        objectset_openapi::limits::VALUES
    ))
}
