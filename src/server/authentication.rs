//! Who is calling: a user named by the front proxy, a client certificate, or a bearer token.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use http::{HeaderMap, StatusCode, header::AUTHORIZATION};
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec, UserInfo},
    core::v1::ConfigMap,
};
use kube::{Api, Client, api::PostParams, runtime::watcher};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;

use super::{client_certificate::Authorities, review_cache::ReviewCache};
use crate::{
    mirror::{Mirror, mirror_selected},
    registry::ApiError,
};

const CONFIG_NAMESPACE: &str = "kube-system";
const CONFIG_NAME: &str = "extension-apiserver-authentication";
const AUTHENTICATED: &str = "system:authenticated";
/// How soon a connection's certificate is checked again, since it may have expired.
const RECHECK_INTERVAL: Duration = Duration::from_secs(30);

/// What kube-apiserver publishes about whom to believe.
struct Trust {
    front_proxy_ca: Option<Authorities>,
    client_ca: Option<Authorities>,
    /// Empty allows any.
    front_proxy_names: Vec<String>,
    user_headers: Vec<String>,
    uid_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

/// What a connection's certificate proves. One CA may serve both purposes.
#[derive(Clone, Default)]
struct Credentials {
    is_front_proxy: bool,
    user: Option<UserInfo>,
}

/// The other end of a connection: its client certificates, and what they were last found to prove.
pub(super) struct Peer {
    chain: Vec<CertificateDer<'static>>,
    checked: Mutex<Option<(Arc<Trust>, Instant, Credentials)>>,
}

/// Finds out who sent a request, by the CAs and headers that kube-apiserver publishes.
pub(super) struct Authenticator {
    trust: Mirror<Trust>,
    reviews: Api<TokenReview>,
    tokens: ReviewCache<Option<UserInfo>>,
}

impl Authenticator {
    /// Starts to watch the ConfigMap `kube-system/extension-apiserver-authentication`.
    pub fn start(client: Client) -> Self {
        let config = Api::<ConfigMap>::namespaced(client.clone(), CONFIG_NAMESPACE);
        let selection = watcher::Config::default().fields(&format!("metadata.name={CONFIG_NAME}"));
        let trust = mirror_selected(config, selection, |config| Trust::new(&config.data?));
        Self { trust, reviews: Api::all(client), tokens: ReviewCache::new() }
    }

    fn trust(&self) -> Result<Arc<Trust>, String> {
        let trust = self.trust.borrow().as_ref().and_then(|found| found.get(CONFIG_NAME).cloned());
        trust.ok_or_else(|| format!("the ConfigMap {CONFIG_NAMESPACE}/{CONFIG_NAME} has not been read"))
    }

    /// Fails until that ConfigMap has been read, since nobody can be authenticated without it.
    pub fn readiness(&self) -> Result<(), String> {
        self.trust().map(drop)
    }

    /// Returns the caller, or 401.
    /// The front proxy's headers come first, then the client certificate, then a bearer token.
    pub async fn authenticate(&self, peer: &Peer, headers: &HeaderMap) -> Result<Arc<UserInfo>, ApiError> {
        let trust = self.trust().map_err(ApiError::unavailable)?;
        let credentials = peer.credentials(&trust);
        let asserted = credentials.is_front_proxy.then(|| trust.user_in(headers)).flatten();
        let user = match asserted.or(credentials.user) {
            Some(user) => Some(user),
            None => self.token_user(headers).await?,
        };
        let mut user =
            user.ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, "Unauthorized", "Unauthorized"))?;
        // Ignoring the header would run the request with more rights than its sender meant.
        if headers.contains_key("impersonate-user") {
            return Err(ApiError::bad_request("impersonation works only through kube-apiserver"));
        }
        let groups = user.groups.get_or_insert_default();
        if !groups.iter().any(|group| group == AUTHENTICATED || group == "system:unauthenticated") {
            groups.push(AUTHENTICATED.into());
        }
        Ok(Arc::new(user))
    }

    async fn token_user(&self, headers: &HeaderMap) -> Result<Option<UserInfo>, ApiError> {
        let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let Some((_, token)) =
            given.filter(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
        else {
            return Ok(None);
        };
        let review = async {
            let spec = TokenReviewSpec { token: Some(token.into()), audiences: None };
            let review = TokenReview { spec, ..Default::default() };
            let status =
                self.reviews.create(&PostParams::default(), &review).await?.status.unwrap_or_default();
            Ok(status.user.filter(|_| status.authenticated == Some(true)))
        };
        self.tokens.answer(token.as_bytes(), review).await
    }
}

impl Peer {
    /// Takes the certificates from the TLS handshake, leaf first. They are verified on first use.
    pub fn new(chain: &[CertificateDer<'static>]) -> Self {
        Self { chain: chain.to_vec(), checked: Mutex::default() }
    }

    fn credentials(&self, trust: &Arc<Trust>) -> Credentials {
        let mut checked = self.checked.lock();
        checked.take_if(|(against, at, _)| !Arc::ptr_eq(against, trust) || at.elapsed() > RECHECK_INTERVAL);
        let check = || (trust.clone(), Instant::now(), trust.credentials(&self.chain).unwrap_or_default());
        let (.., credentials) = checked.get_or_insert_with(check);
        credentials.clone()
    }
}

impl Trust {
    fn new(data: &BTreeMap<String, String>) -> Option<Self> {
        let list = |key: &str| -> Option<Vec<String>> {
            let Some(json) = data.get(key) else { return Some(Vec::new()) };
            serde_json::from_str::<Option<_>>(json).ok().map(Option::unwrap_or_default)
        };
        let headers = |key| Some(list(key)?.iter().map(|name| name.to_ascii_lowercase()).collect());
        let authority = |key: &str| Authorities::parse(data.get(key)?);
        Some(Self {
            front_proxy_ca: authority("requestheader-client-ca-file"),
            client_ca: authority("client-ca-file"),
            front_proxy_names: list("requestheader-allowed-names")?,
            user_headers: headers("requestheader-username-headers")?,
            uid_headers: headers("requestheader-uid-headers")?,
            group_headers: headers("requestheader-group-headers")?,
            extra_prefixes: headers("requestheader-extra-headers-prefix")?,
        })
    }

    fn credentials(&self, chain: &[CertificateDer]) -> Option<Credentials> {
        let (leaf, intermediates) = chain.split_first()?;
        let signed_by =
            |ca: &Option<Authorities>| ca.as_ref().is_some_and(|ca| ca.vouch_for(leaf, intermediates));
        let (_, certificate) = x509_parser::parse_x509_certificate(leaf).ok()?;
        let subject = certificate.subject();
        let name = subject.iter_common_name().last().and_then(|name| name.as_str().ok()).unwrap_or_default();
        let groups =
            subject.iter_organization().filter_map(|group| group.as_str().ok()).map(String::from).collect();
        let allowed =
            self.front_proxy_names.is_empty() || self.front_proxy_names.iter().any(|allowed| allowed == name);
        let user = UserInfo { username: Some(name.into()), groups: Some(groups), ..Default::default() };
        Some(Credentials {
            is_front_proxy: allowed && signed_by(&self.front_proxy_ca),
            user: (!name.is_empty() && signed_by(&self.client_ca)).then_some(user),
        })
    }

    fn user_in(&self, headers: &HeaderMap) -> Option<UserInfo> {
        let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let values = |names: &[String]| -> Vec<String> {
            let given = names.iter().flat_map(|name| headers.get_all(name));
            given.filter(|value| !value.is_empty()).map(text).collect()
        };
        let mut extra = BTreeMap::<String, Vec<String>>::new();
        for (name, value) in headers {
            let key = self.extra_prefixes.iter().find_map(|prefix| name.as_str().strip_prefix(prefix));
            if let Some(key) = key.map(|key| percent_decode_str(key).decode_utf8_lossy()) {
                extra.entry(key.into()).or_default().push(text(value));
            }
        }
        Some(UserInfo {
            username: Some(values(&self.user_headers).into_iter().next()?),
            uid: values(&self.uid_headers).into_iter().next(),
            groups: Some(values(&self.group_headers)),
            extra: (!extra.is_empty()).then_some(extra),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identity_headers_are_read_as_kube_apiserver_writes_them() {
        let config = [
            ("requestheader-username-headers", r#"["X-Who"]"#),
            ("requestheader-group-headers", r#"["X-Group"]"#),
            ("requestheader-extra-headers-prefix", r#"["X-Extra-"]"#),
        ];
        let trust = Trust::new(&config.map(|(key, value)| (key.into(), value.into())).into()).unwrap();
        let sent =
            [("X-Who", "zoë"), ("X-Group", "a,b"), ("X-Group", "c"), ("X-Extra-Example.com%2FScope", "read")];
        let headers = sent.iter().map(|(name, value)| {
            (name.parse().unwrap(), http::HeaderValue::from_bytes(value.as_bytes()).unwrap())
        });
        let user = trust.user_in(&headers.collect()).unwrap();
        assert_eq!(
            serde_json::json!(user),
            serde_json::json!({"username": "zoë", "groups": ["a,b", "c"], "extra": {"example.com/scope": ["read"]}})
        );
    }
}
