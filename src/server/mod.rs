//! The HTTPS server in front of the registry: who is calling, what they may do, and the form of the answer.

mod authentication;
mod authorization;
mod body;
mod client_certificate;
mod discovery;
mod health;
mod listener;
mod load;
mod metrics;
mod negotiation;
mod presentation;
mod query;
mod resource;
mod response;
mod review_cache;
mod route;
mod tls;
mod watch;
mod websocket;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use authentication::{Authenticator, Peer};
use authorization::Authorizer;
use discovery::Discovery;
pub use health::Readiness;
use http::StatusCode;
use hyper::body::Incoming;
use k8s_openapi::api::authentication::v1::UserInfo;
use load::Load;
use metrics::Metrics;
use query::Query;
use response::Response;
use route::{Route, Verb};
use tokio_util::sync::CancellationToken;

use crate::{
    outage::Outage,
    registry::{ApiError, Registry},
};

/// The aggregator gives up on anything but a watch after a minute.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(59);

type Request = http::Request<Incoming>;

/// The API server. It authenticates and authorizes each request, and hands it to the [`Registry`].
pub struct Server {
    registry: Registry,
    authenticator: Authenticator,
    authorizer: Arc<Authorizer>,
    discovery: Discovery,
    discovery_in_outage: Discovery,
    outage: Outage,
    load: Load,
    last_event: watch::LastEvent,
    readiness: Readiness,
    metrics: Metrics,
    exposition: prometheus_client::registry::Registry,
    /// Ends watches and stops the listener.
    closing: CancellationToken,
}

impl Server {
    /// Creates the server, which [`Self::run`] then serves until `closing` is cancelled.
    /// `exposition` is served at `/metrics`, with the server's own metrics added.
    pub fn new(
        registry: Registry,
        client: kube::Client,
        readiness: Readiness,
        outage: Outage,
        mut exposition: prometheus_client::registry::Registry,
        closing: CancellationToken,
    ) -> Self {
        let authorizer = Arc::new(Authorizer::new(client.clone()));
        Self {
            authenticator: Authenticator::start(client),
            discovery: Discovery::new(registry.group(), true),
            discovery_in_outage: Discovery::new(registry.group(), false),
            outage,
            load: Load::new(),
            last_event: Default::default(),
            metrics: Metrics::new(&mut exposition),
            registry: registry.reviewed_by(authorizer.clone()),
            authorizer,
            readiness,
            exposition,
            closing,
        }
    }

    async fn handle(self: Arc<Self>, request: Request, peer: &Peer) -> Response {
        let started = Instant::now();
        let query = Query::parse(request.uri());
        let route = Route::parse(request.method(), request.uri().path(), &query, self.registry.group());
        let audit_id = request.headers().get("audit-id").cloned();
        let mut user = None;
        let answer =
            tokio::time::timeout(REQUEST_TIMEOUT, self.answer(request, peer, &route, &query, &mut user));
        let late =
            |_| Err(ApiError::timeout(format_args!("the request took longer than {REQUEST_TIMEOUT:?}")));
        let response = answer.await.unwrap_or_else(late).unwrap_or_else(|error| response::failure(&error));

        let (code, took) = (response.status().as_u16(), started.elapsed());
        self.metrics.observe(&route, code, took);
        let user = user.as_ref().and_then(|user| user.username.as_deref()).unwrap_or_default();
        let audit_id = audit_id.as_ref().and_then(|id| id.to_str().ok()).unwrap_or_default();
        let (verb, resource, name) = (route.verb.name(), route.resource_name(), route.name());
        if route.target.is_some() || code >= 400 {
            tracing::info!(audit_id, user, verb, resource, name, code, ?took, "request");
        }
        response
    }

    async fn answer(
        self: &Arc<Self>,
        request: Request,
        peer: &Peer,
        route: &Route,
        query: &Query,
        caller: &mut Option<Arc<UserInfo>>,
    ) -> Result<Response, ApiError> {
        if let Some(response) = self.health(&route.path, query) {
            return Ok(response);
        }
        let user = caller.insert(self.authenticator.authenticate(peer, request.headers()).await?);
        self.authorizer.authorize(user, route, route.verb, query).await?;
        if let Some(target) = &route.target {
            return self.resource(request, user, route, target, query).await;
        }
        let response = match &*route.path {
            "/metrics" => Some(metrics::expose(&self.exposition)?),
            path if self.outage.is_announced() => self.discovery_in_outage.answer(path, request.headers())?,
            path => self.discovery.answer(path, request.headers())?,
        };
        let message = "the server could not find the requested resource";
        let response = response.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "NotFound", message))?;
        if route.verb == Verb::Get { Ok(response) } else { Err(method_not_allowed()) }
    }
}

fn method_not_allowed() -> ApiError {
    let message = "the server does not allow this method on the requested resource";
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message)
}
