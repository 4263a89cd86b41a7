//! A write with its objects, in the forms that selectors, expressions and webhooks read.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use kube::Client;
use objectset_cel::Variables;
use objectset_openapi::{VERSION, limits};
use objectset_storage::blocking;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use tokio::sync::OnceCell;

use super::{
    Denial, Request, authorizer,
    room::{self, Share},
};

/// An object's `metadata.labels`.
pub(super) type Labels = BTreeMap<String, String>;

/// A write under admission, with its new and old object.
/// Each form is made on first use, since objects can be large.
pub(super) struct Review<'a> {
    pub request: &'a Request<'a>,
    pub object: Option<&'a str>,
    old: Option<&'a str>,
    labels: OnceLock<Vec<Labels>>,
    variables: OnceCell<Result<(Variables, Share), String>>,
}

impl<'a> Review<'a> {
    /// Takes the new and the old object as JSON text. A creation has no old one, and a deletion no new one.
    pub fn new(request: &'a Request<'a>, object: Option<&'a str>, old: Option<&'a str>) -> Self {
        Self { request, object, old, labels: OnceLock::new(), variables: OnceCell::new() }
    }

    /// The labels of the new object and of the old one, for those that there are.
    pub fn labels(&self) -> &[Labels] {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        struct Metadata {
            labels: Labels,
        }
        let of = |text| serde_json::from_str(text).map(|it: Object| it.metadata.labels).unwrap_or_default();
        self.labels.get_or_init(|| self.object.into_iter().chain(self.old).map(of).collect())
    }

    /// The variables that every CEL expression may read, such as `object`, `oldObject` and `request`.
    pub async fn variables(&self, cluster: &Client) -> Result<Variables, String> {
        let built = self.variables.get_or_init(|| self.build_variables()).await;
        let mut variables = built.as_ref().map(|(variables, _)| variables.clone()).map_err(Clone::clone)?;
        authorizer::define(&mut variables, cluster, self.request);
        Ok(variables)
    }

    async fn build_variables(&self) -> Result<(Variables, Share), String> {
        let texts = [self.object, self.old].map(|text| text.unwrap_or("null"));
        let bytes = texts.iter().map(|text| text.len()).sum();
        let counts = blocking(bytes, || texts.map(limits::count_values));
        if counts.iter().any(|&count| count > limits::VALUES) {
            return Err(format!("CEL cannot read an object of more than {} values", limits::VALUES));
        }
        let share = room::VALUES.take(counts.iter().sum()).await;
        let mut variables =
            Variables::default().with("request", &self.attributes()).with("namespaceObject", &Value::Null);
        for (name, text) in ["object", "oldObject"].into_iter().zip(texts) {
            let parse = || parse_deeply(text).map(|value| variables.set(name, &value));
            blocking(bytes, parse).map_err(|error| format!("cannot read the object: {error}"))?;
        }
        Ok((variables, share))
    }

    /// Encodes the AdmissionReview that is sent to a webhook.
    pub fn encode(&self, api_version: &str, uid: &str) -> serde_json::Result<Vec<u8>> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct AdmissionReview<'a> {
            api_version: &'a str,
            kind: &'a str,
            request: AdmissionRequest<'a>,
        }
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct AdmissionRequest<'a> {
            uid: &'a str,
            #[serde(flatten)]
            attributes: Value,
            object: &'a RawValue,
            old_object: &'a RawValue,
        }
        let raw = |text: Option<&'a str>| serde_json::from_str(text.unwrap_or("null"));
        let (object, old_object) = (raw(self.object)?, raw(self.old)?);
        let request = AdmissionRequest { uid, attributes: self.attributes(), object, old_object };
        serde_json::to_vec(&AdmissionReview { api_version, kind: "AdmissionReview", request })
    }

    fn attributes(&self) -> Value {
        let request = self.request;
        let kind = json!({"group": request.group, "version": VERSION, "kind": request.kind.kind});
        let resource = json!({"group": request.group, "version": VERSION, "resource": request.kind.plural});
        let mut attributes = json!({
            "kind": kind,
            "requestKind": kind,
            "resource": resource,
            "requestResource": resource,
            "operation": request.operation.as_ref(),
            "userInfo": request.user,
            "dryRun": request.dry_run,
            "options": request.options,
        });
        if !request.name.is_empty() {
            attributes["name"] = request.name.into();
        }
        if let Some(subresource) = request.subresource {
            attributes["subResource"] = subresource.into();
            attributes["requestSubResource"] = subresource.into();
        }
        attributes
    }

    /// Builds a 403 denial that names the object and `cause`.
    pub fn forbidden(&self, cause: &str) -> Denial {
        let Request { kind, group, name, .. } = self.request;
        let message = format!("{}.{group} {name:?} is forbidden: {cause}", kind.plural);
        Denial { code: 403, reason: "Forbidden".into(), message }
    }
}

/// A write whose object mutating admission may still change.
#[derive(Clone)]
pub(super) struct Draft<'a> {
    request: &'a Request<'a>,
    given: Option<&'a str>,
    old: Option<&'a str>,
    changed: Option<Arc<String>>,
}

impl<'a> Draft<'a> {
    /// Takes the objects as [`Review::new`] does.
    pub fn new(request: &'a Request<'a>, object: Option<&'a str>, old: Option<&'a str>) -> Self {
        Self { request, given: object, old, changed: None }
    }

    /// The object as it is now.
    pub fn object(&self) -> Option<&str> {
        self.changed.as_deref().map(String::as_str).or(self.given)
    }

    /// The write as it is now. Drop it before the next, since its variables take room.
    pub fn review(&self) -> Review<'_> {
        Review::new(self.request, self.object(), self.old)
    }

    /// Returns whether `object` differs from the one that it replaces.
    pub fn replace(&mut self, object: String) -> bool {
        let differs = self.object() != Some(&object);
        if differs {
            self.changed = Some(object.into());
        }
        differs
    }

    /// The object, unless it has never been changed.
    pub fn into_changed(self) -> Option<String> {
        self.changed.map(Arc::unwrap_or_clone)
    }
}

/// An object may nest one level deeper than serde_json allows by default, and no further.
fn parse_deeply(text: &str) -> serde_json::Result<Value> {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    deserializer.disable_recursion_limit();
    Value::deserialize(&mut deserializer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deepest_object_that_can_be_stored_can_be_read() {
        assert!(parse_deeply(&("[".repeat(limits::DEPTH) + &"]".repeat(limits::DEPTH))).is_ok());
    }
}
