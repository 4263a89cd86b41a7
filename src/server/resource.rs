//! Requests for our resources: from HTTP to the registry's verbs and back.

use std::sync::Arc;

use futures::FutureExt;
use http::{HeaderMap, StatusCode};
use hyper::body::Incoming;
use k8s_openapi::{
    api::authentication::v1::UserInfo,
    apimachinery::pkg::apis::meta::v1::{DeleteOptions, Status, StatusDetails},
};
use objectset_openapi::document::{MEDIA_TYPES, PATCH_TYPES};
use objectset_storage::{
    Head, Part,
    json::{Json, JsonPatch},
};

use super::{
    Query, Request, Route, Server, Verb,
    body::{Received, media_type},
    method_not_allowed,
    presentation::{Presenter, Shape},
    response::{self, Response},
    route::Target,
    websocket::Handshake,
};
use crate::registry::{ApiError, Body, FieldValidation, Patch, WriteRequest};

/// An authorized request for one of our resources.
struct Call<'a> {
    server: &'a Server,
    user: &'a UserInfo,
    route: &'a Route,
    target: &'a Target,
    query: &'a Query,
    headers: &'a HeaderMap,
    presenter: Presenter,
}

impl Server {
    /// Answers an authorized request for one of our resources.
    pub(super) async fn resource(
        self: &Arc<Self>,
        request: Request,
        user: &UserInfo,
        route: &Route,
        target: &Target,
        query: &Query,
    ) -> Result<Response, ApiError> {
        let place = self.load.admit(route.verb, user.username.as_deref().unwrap_or_default())?;
        let (head, mut body) = request.into_parts();
        let shape = match route.verb {
            Verb::Watch => Shape::Events,
            Verb::List | Verb::DeleteCollection => Shape::List,
            _ => Shape::Object,
        };
        let presenter = Presenter::negotiate(target.kind, shape, &head.headers, query)?;
        let call = Call { server: self, user, route, target, query, headers: &head.headers, presenter };
        match (route.verb, target.name.as_deref(), target.part) {
            (Verb::Watch, _, Part::Main) => {
                self.watch(user, target, query, presenter, Handshake::of(&head)?, place).await
            }
            (Verb::List, ..) => {
                let listing = self.registry.list(user, target.kind, &query.list_options()?).await?;
                let warning = |head: &Arc<Head>| head.placeholder()?.damage_warning();
                let warnings: Vec<_> = listing.page.objects.iter().filter_map(warning).collect();
                let mut response = presenter.list(&self.registry, listing).await?;
                response::add_warnings(&mut response, &warnings);
                Ok(response)
            }
            (Verb::Get, Some(name), _) => {
                let object =
                    self.registry.get(user, target.kind, name, query.text("resourceVersion")).await?;
                call.respond(StatusCode::OK, object.json())
            }
            (Verb::Create, None, _) | (Verb::Update | Verb::Patch, Some(_), _) => call.write(&mut body).await,
            (Verb::Delete | Verb::DeleteCollection, _, Part::Main) => call.delete(&mut body).await,
            _ => Err(method_not_allowed()),
        }
    }
}

impl Call<'_> {
    fn respond(&self, code: StatusCode, object: &Json) -> Result<Response, ApiError> {
        self.presenter.respond(code, &self.presenter.object(object, true))
    }

    fn write_request<'a>(
        &'a self,
        manager: &'a str,
        validation: FieldValidation,
        dry_run: bool,
    ) -> WriteRequest<'a> {
        let Target { kind, part, .. } = *self.target;
        WriteRequest { kind, part, user: self.user, manager, validation, dry_run, warnings: Vec::new() }
    }

    async fn receive(&self, body: &mut Incoming, media_type: &str) -> Result<Received, ApiError> {
        let mut received = Received::read(body, &self.server.load).await?;
        if media_type.ends_with("yaml") && !received.bytes.is_empty() {
            received.convert_yaml(&self.server.load)?;
        }
        Ok(received)
    }

    async fn write(&self, body: &mut Incoming) -> Result<Response, ApiError> {
        let (registry, verb, name) = (&self.server.registry, self.route.verb, self.route.name());
        let media_type =
            media_type(self.headers, if verb == Verb::Patch { PATCH_TYPES } else { MEDIA_TYPES })?;
        let applies = media_type == "application/apply-patch+yaml";
        let options = self.query.write_options(&format!("{verb:?}Options"), applies, self.headers)?;
        let mut request = self.write_request(&options.manager, options.validation, options.dry_run);
        // The share of memory stays reserved while the bytes give way to their parsed form.
        let mut received = self.receive(body, media_type).await?;
        let mut parse = || Body::parse(&std::mem::take(&mut received.bytes));
        let written = match verb {
            Verb::Create => registry.create(&mut request, &parse()?).await,
            Verb::Update => registry.replace(&mut request, name, &parse()?).await,
            _ => {
                let patch = if applies {
                    let may_create =
                        self.server.authorizer.authorize(self.user, self.route, Verb::Create, self.query);
                    let may_create = may_create.boxed().shared();
                    Patch::Apply { configuration: parse()?, force: options.force, may_create }
                } else if media_type == "application/merge-patch+json" {
                    Patch::Merge(parse()?)
                } else {
                    Patch::Json(JsonPatch::parse(&received.bytes)?)
                };
                registry.patch(&mut request, name, &patch).await
            }
        };
        let code = |created| if created { StatusCode::CREATED } else { StatusCode::OK };
        let response = written.and_then(|written| self.respond(code(written.created), &written.object));
        Ok(with_warnings(response, &request))
    }

    async fn delete(&self, body: &mut Incoming) -> Result<Response, ApiError> {
        let registry = &self.server.registry;
        let media_type = media_type(self.headers, MEDIA_TYPES);
        let received = self.receive(body, media_type.as_ref().unwrap_or(&"")).await?;
        let given = if received.bytes.is_empty() {
            DeleteOptions::default()
        } else {
            media_type.and_then(|_| parse_delete_options(&received.bytes))?
        };
        let (options, dry_run) = self.query.delete_options(given, self.target.name.is_some());
        // Old clients that ask for dependents to go are told that deletion is only under way.
        let held_code =
            if options.orphan_dependents == Some(false) { StatusCode::ACCEPTED } else { StatusCode::OK };
        let options = options.try_into()?;
        let mut request = self.write_request("", FieldValidation::Ignore, dry_run?);
        let response = match &self.target.name {
            Some(name) => registry.delete(&mut request, name, &options).await.and_then(|deleted| {
                if !deleted.removed {
                    return self.respond(held_code, &deleted.object);
                }
                self.presenter.respond(StatusCode::OK, &Json::encode(&self.success(&deleted.object))?)
            }),
            None => {
                match registry.delete_collection(&mut request, &self.query.list_options()?, &options).await {
                    Ok(listing) => self.presenter.list(registry, listing).await,
                    Err(error) => Err(error),
                }
            }
        };
        Ok(with_warnings(response, &request))
    }

    fn success(&self, removed: &Json) -> Status {
        let Target { group, kind, name, .. } = self.target;
        let details = StatusDetails {
            group: Some(group.clone()),
            kind: Some(kind.plural.into()),
            name: name.clone(),
            uid: Some(removed["metadata"]["uid"].text().into()),
            ..Default::default()
        };
        Status { status: Some("Success".into()), details: Some(details), ..Default::default() }
    }
}

fn parse_delete_options(bytes: &[u8]) -> Result<DeleteOptions, ApiError> {
    let malformed = |error| ApiError::bad_request(format_args!("the body is not DeleteOptions: {error}"));
    let options: DeleteOptions =
        serde_json::from_slice(bytes).map_err(|error| malformed(error.to_string()))?;
    match options.kind.as_deref() {
        None | Some("" | "DeleteOptions") => Ok(options),
        Some(_) => Err(malformed("it has another kind".into())),
    }
}

fn with_warnings(outcome: Result<Response, ApiError>, request: &WriteRequest) -> Response {
    let mut response = outcome.unwrap_or_else(|error| response::failure(&error));
    response::add_warnings(&mut response, &request.warnings);
    response
}
