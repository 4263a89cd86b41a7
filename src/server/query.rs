//! Query parameters, and the options that they spell.

use http::{HeaderMap, Uri, header::USER_AGENT};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, Preconditions};
use objectset_storage::field::{Fault, FieldError, quote};

use crate::registry::{ApiError, FieldValidation, ListOptions};

const MAX_MANAGER_BYTES: usize = 128;

/// The decoded query parameters of a request, in order.
pub(super) struct Query(Vec<(String, String)>);

/// The validated options of a create, update or patch.
pub(super) struct WriteOptions {
    pub dry_run: bool,
    pub manager: String,
    pub validation: FieldValidation,
    pub force: bool,
}

impl Query {
    /// Decodes the query string of `uri`.
    pub fn parse(uri: &Uri) -> Self {
        Self(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect())
    }

    fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| &**value)
    }

    /// The first value of a parameter, or `""`.
    pub fn text<'a>(&'a self, name: &'a str) -> &'a str {
        self.all(name).next().unwrap_or_default()
    }

    /// A boolean parameter, if it is given. As in Kubernetes, every value but `0` and `false` is true.
    pub fn flag(&self, name: &str) -> Option<bool> {
        self.all(name).next().map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    /// An integer parameter, if it is given. Any other value is a 400.
    pub fn integer(&self, name: &str) -> Result<Option<i64>, ApiError> {
        let parse = |value: &str| {
            value.parse().map_err(|_| {
                ApiError::bad_request(format_args!("{name} must be an integer, not {}", quote(value)))
            })
        };
        self.all(name).next().map(parse).transpose()
    }

    /// Collects the options of a list or watch. A `limit` below 1 means no limit.
    pub fn list_options(&self) -> Result<ListOptions, ApiError> {
        Ok(ListOptions {
            label_selector: self.text("labelSelector").into(),
            field_selector: self.text("fieldSelector").into(),
            resource_version: self.text("resourceVersion").into(),
            resource_version_match: self.text("resourceVersionMatch").into(),
            limit: self.integer("limit")?.and_then(|limit| limit.try_into().ok()).filter(|limit| *limit > 0),
            continue_token: self.text("continue").into(),
            send_initial_events: self.flag("sendInitialEvents"),
        })
    }

    /// Validates the options of a write. `applies` is true for server-side apply.
    /// `kind` is `CreateOptions`, `UpdateOptions` or `PatchOptions`.
    pub fn write_options(
        &self,
        kind: &str,
        applies: bool,
        headers: &HeaderMap,
    ) -> Result<WriteOptions, ApiError> {
        let mut errors = Vec::new();
        let mut refuse = |field, fault, detail: &str| errors.push(FieldError::new(field, fault, detail));
        let (manager, force) = (self.text("fieldManager"), self.flag("force"));
        if applies && manager.is_empty() {
            refuse("fieldManager", Fault::Required, "is required for apply patch");
        }
        if !applies && force.is_some() && kind == "PatchOptions" {
            refuse("force", Fault::Forbidden, "may not be specified for non-apply patch");
        }
        if manager.len() > MAX_MANAGER_BYTES {
            let detail = format!("may not be more than {MAX_MANAGER_BYTES} bytes");
            refuse("fieldManager", Fault::TooLong, &detail);
        }
        if manager.contains(char::is_control) {
            refuse("fieldManager", Fault::Invalid, "must be printable");
        }
        let validation = match self.text("fieldValidation") {
            "Strict" => FieldValidation::Strict,
            "Ignore" => FieldValidation::Ignore,
            "Warn" | "" => FieldValidation::Warn,
            other => {
                let detail = format!("{}: supported values: Strict, Warn, Ignore", quote(other));
                refuse("fieldValidation", Fault::NotSupported, &detail);
                FieldValidation::Warn
            }
        };
        let dry_run = dry_run(self.all("dryRun")).map_err(|error| errors.push(error)).unwrap_or_default();
        if !errors.is_empty() {
            return Err(ApiError::invalid_options(kind, &errors));
        }
        let manager = if manager.is_empty() { manager_from_user_agent(headers) } else { manager.into() };
        Ok(WriteOptions { dry_run, manager, validation, force: force == Some(true) })
    }

    /// Fills in the options from a delete's body with the parameters that it leaves out.
    /// Also returns whether the delete is a dry run.
    pub fn delete_options(
        &self,
        body: DeleteOptions,
        of_one_object: bool,
    ) -> (DeleteOptions, Result<bool, ApiError>) {
        let text = |name| self.all(name).next().map(String::from);
        // For a collection, this parameter says which snapshot to list.
        let resource_version = text("resourceVersion").filter(|_| of_one_object);
        let preconditions = Preconditions { uid: text("uid"), resource_version };
        let preconditions = Some(preconditions).filter(|given| *given != Preconditions::default());
        let options = DeleteOptions {
            propagation_policy: body.propagation_policy.or_else(|| text("propagationPolicy")),
            orphan_dependents: body.orphan_dependents.or(self.flag("orphanDependents")),
            preconditions: body.preconditions.or(preconditions),
            ..body
        };
        let dry_run = dry_run(options.dry_run.iter().flatten().map(|each| &**each).chain(self.all("dryRun")));
        (options, dry_run.map_err(|error| ApiError::invalid_options("DeleteOptions", &[error])))
    }
}

fn dry_run<'a>(mut values: impl Iterator<Item = &'a str>) -> Result<bool, FieldError> {
    values.try_fold(false, |_, value| match value {
        "All" => Ok(true),
        other => Err(FieldError::new(
            "dryRun",
            Fault::NotSupported,
            format_args!("{}: supported values: All", quote(other)),
        )),
    })
}

fn manager_from_user_agent(headers: &HeaderMap) -> String {
    let agent = String::from_utf8_lossy(headers.get(USER_AGENT).map_or(&[][..], |agent| agent.as_bytes()));
    let name: String =
        agent.chars().take_while(|each| *each != '/').filter(|each| !each.is_control()).collect();
    if name.is_empty() {
        "unknown".into()
    } else {
        name[..name.floor_char_boundary(MAX_MANAGER_BYTES)].into()
    }
}
