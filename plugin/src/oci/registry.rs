//! Requests to one repository of a registry, with its challenges answered and its rate limits respected.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use docker_credential::DockerCredential::{self, IdentityToken, UsernamePassword};
use http::{
    HeaderValue, StatusCode,
    header::{ACCEPT, AUTHORIZATION, LOCATION, RETRY_AFTER, WWW_AUTHENTICATE},
};
use http_auth::ChallengeRef;
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use oci_spec::distribution::Reference;
use reqwest::{Client, Request, RequestBuilder, Response, Url, redirect::Policy};
use serde_json::Value;

use super::credentials;
use crate::output;

/// How long a registry may stay silent, and how long it may ask us to wait.
const PATIENCE: Duration = Duration::from_secs(60);
const ATTEMPTS: u32 = 4;
const REDIRECTS: usize = 10;
/// The most that a token or an error may hold.
const ANSWER_BYTES: usize = 1 << 20;
const CLIENT_ID: &str = "kubectl-cod";

pub(super) struct Repository<'a> {
    reference: &'a Reference,
    plain_http: bool,
    client: Client,
    /// The answer to the last challenge.
    authorization: Option<HeaderValue>,
}

impl<'a> Repository<'a> {
    pub(super) fn new(reference: &'a Reference, plain_http: bool) -> Result<Self> {
        // An error says that there is one already.
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds without cmake")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::builder()
            // reqwest would send the credentials again after a second redirect.
            .redirect(Policy::none())
            .connect_timeout(PATIENCE)
            .read_timeout(PATIENCE)
            .user_agent(format!("{CLIENT_ID}/{}", env!("CARGO_PKG_VERSION")));
        Ok(Self { reference, plain_http, client: client.build()?, authorization: None })
    }

    /// Reads `path` within the repository, which may hold `limit` bytes. Also gives the digest that the registry claims.
    pub(super) async fn get(
        &mut self,
        path: &str,
        accept: &str,
        limit: usize,
    ) -> Result<(Vec<u8>, Option<String>)> {
        let (scheme, registry) = (if self.plain_http { "http" } else { "https" }, self.reference.registry());
        let (host, repository) = (self.reference.resolve_registry(), self.reference.repository());
        let url: Url = format!("{scheme}://{host}/v2/{repository}/{path}").parse()?;
        let mut response = self.ask(&url, accept).await?;
        // Any request may be the first to be challenged, and a token may expire between two.
        if response.status() == StatusCode::UNAUTHORIZED && response.url().origin() == url.origin() {
            self.authorization = Some(self.answer_challenge(&response).await?);
            response = self.ask(&url, accept).await?;
        }
        let claimed = response.headers().get("docker-content-digest").and_then(|value| value.to_str().ok());
        let claimed = claimed.map(String::from);
        match response.status() {
            StatusCode::OK => Ok((body(response, limit).await?, claimed)),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(self.refusal()),
            _ => bail!("{registry} {}", complaint(response).await),
        }
    }

    async fn ask(&self, url: &Url, accept: &str) -> Result<Response> {
        let authorization = self.authorization.iter().map(|value| (AUTHORIZATION, value.clone()));
        let request = self.client.get(url.clone()).header(ACCEPT, accept).headers(authorization.collect());
        self.send(request, self.reference.registry()).await.map_err(|error| {
            let is_unreachable = error.downcast_ref().is_some_and(reqwest::Error::is_connect);
            match is_unreachable && !self.plain_http {
                true => error.context("no HTTPS connection (a registry without TLS needs --plain-http)"),
                false => error,
            }
        })
    }

    async fn answer_challenge(&self, response: &Response) -> Result<HeaderValue> {
        let headers = response.headers().get_all(WWW_AUTHENTICATE).into_iter();
        let parsed = headers.filter_map(|value| http_auth::parse_challenges(value.to_str().ok()?).ok());
        let bearer = parsed.flatten().find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        let answer = match (bearer, credentials::find(self.reference)) {
            (Some(challenge), credential) => format!("Bearer {}", self.token(&challenge, credential).await?),
            (None, Some(UsernamePassword(user, password))) => {
                format!("Basic {}", BASE64.encode(format!("{user}:{password}")))
            }
            (None, _) => return Err(self.refusal()),
        };
        let mut answer = HeaderValue::try_from(answer).context("the token is not fit for a header")?;
        answer.set_sensitive(true);
        Ok(answer)
    }

    /// Asks the token service that the challenge names.
    async fn token(
        &self,
        challenge: &ChallengeRef<'_>,
        credential: Option<DockerCredential>,
    ) -> Result<String> {
        let parameter = |name: &str| {
            let found = challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        let name = format!("the token service of {}", self.reference.registry());
        let realm = parameter("realm").with_context(|| format!("{name} is not named in the challenge"))?;
        ensure!(self.plain_http || realm.starts_with("https://"), "{name} has no TLS");
        let mut form = vec![("scope", format!("repository:{}:pull", self.reference.repository()))];
        form.extend(parameter("service").map(|service| ("service", service)));
        let request = match credential {
            None => self.client.get(realm).query(&form),
            Some(UsernamePassword(user, password)) => {
                self.client.get(realm).query(&form).basic_auth(user, Some(password))
            }
            Some(IdentityToken(token)) => {
                form.extend([
                    ("grant_type", "refresh_token".into()),
                    ("refresh_token", token),
                    ("client_id", CLIENT_ID.into()),
                ]);
                self.client.post(realm).form(&form)
            }
        };
        let response = self.send(request, &name).await.with_context(|| format!("cannot reach {name}"))?;
        match response.status() {
            StatusCode::OK => {}
            // OAuth answers 400 to a token that has expired.
            StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                return Err(self.refusal());
            }
            status => bail!("{name} answers {status}"),
        }
        let answer: Value = serde_json::from_slice(&body(response, ANSWER_BYTES).await?).unwrap_or_default();
        let token =
            ["token", "access_token"].iter().find_map(|key| answer[key].as_str().filter(|it| !it.is_empty()));
        Ok(token.with_context(|| format!("{name} has sent no token"))?.into())
    }

    fn refusal(&self) -> anyhow::Error {
        let registry = self.reference.registry();
        anyhow!("{registry} refuses access; check the name, or log in with `docker login {registry}`")
    }

    /// Sends a request, and again while `peer` is busy.
    async fn send(&self, request: RequestBuilder, peer: &str) -> Result<Response> {
        let (request, mut attempt) = (request.build()?, 1);
        loop {
            let response = self.follow(&request).await?;
            let status = response.status();
            if !matches!(status.as_u16(), 429 | 502..=504) || attempt == ATTEMPTS {
                return Ok(response);
            }
            let asked = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
            let delay = asked.and_then(|text| retry_after(text, Timestamp::now()));
            let delay = delay.unwrap_or(Duration::from_secs(1 << (attempt - 1)));
            ensure!(delay <= PATIENCE, "{peer} answers {status}, and asks to wait for {} s", delay.as_secs());
            output::log(&format!("{peer} answers {status}; trying again in {} s", delay.as_secs()));
            tokio::time::sleep(delay).await;
            attempt += 1;
        }
    }

    /// Sends a request, and follows redirects. No other origin gets its credentials.
    async fn follow(&self, original: &Request) -> Result<Response> {
        let mut url = original.url().clone();
        for _ in 0..=REDIRECTS {
            // A blob is checked against its digest, so its store may do without TLS.
            let is_blob =
                original.url().path_segments().and_then(|mut steps| steps.nth_back(1)) == Some("blobs");
            ensure!(
                self.plain_http || is_blob || url.scheme() == "https",
                "a redirect leads away from HTTPS"
            );
            let mut request = original.try_clone().context("the request cannot be repeated")?;
            if url.origin() != original.url().origin() {
                request.headers_mut().remove(AUTHORIZATION);
                *request.body_mut() = None;
            }
            *request.url_mut() = url;
            // The address may be a signed one.
            let response = self.client.execute(request).await.map_err(reqwest::Error::without_url)?;
            let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
            match location.filter(|_| response.status().is_redirection()) {
                Some(location) => {
                    url = response.url().join(location).context("a redirect leads to no URL")?
                }
                None => return Ok(response),
            }
        }
        bail!("there are more than {REDIRECTS} redirects")
    }
}

/// Reads `Retry-After`, which has seconds or a date.
fn retry_after(text: &str, now: Timestamp) -> Option<Duration> {
    let date = || DateTimeParser::new().parse_timestamp(text).ok();
    let until_date = || Some(date()?.duration_since(now).try_into().unwrap_or_default());
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

async fn body(mut response: Response, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        ensure!(bytes.len() + chunk.len() <= limit, "it is larger than {} MiB", limit >> 20);
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// The status of a failed request, with the registry's own words if it has any.
async fn complaint(response: Response) -> String {
    let status = response.status();
    let errors = body(response, ANSWER_BYTES).await.unwrap_or_default();
    match serde_json::from_slice::<Value>(&errors).unwrap_or_default()["errors"][0]["message"].as_str() {
        Some(message) => format!("answers {status}: {:.200}", output::one_line(message)),
        None => format!("answers {status}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_is_in_seconds_or_until_a_date() {
        let now = "2026-01-02T12:00:00Z".parse().unwrap();
        let texts = ["7", "Fri, 02 Jan 2026 12:00:30 GMT", "Fri, 02 Jan 2026 11:00:00 GMT", "-1", "soon"];
        let delays = texts.map(|text| retry_after(text, now).map(|delay| delay.as_secs()));
        assert_eq!(delays, [Some(7), Some(30), Some(0), None, None]);
    }
}
