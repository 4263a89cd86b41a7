//! Objects and lists in the form that a client asked for: whole, metadata only, or as a table.

use futures::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, HeaderValue, StatusCode, header::CONTENT_TYPE};
use jiff::Timestamp;
use objectset_openapi::{
    v1::{Cell, KindInfo},
    yaml,
};
use objectset_storage::{
    Detail,
    json::{Json, Part, Pieces},
};

use super::{
    Query,
    negotiation::{Encoding, negotiate},
    response::{self, Response},
};
use crate::registry::{ApiError, Listing, Registry};

/// A long list is encoded this many objects at a time, as the client reads.
const OBJECTS_PER_BATCH: usize = 32;
/// A larger answer is encoded as the client reads, and as YAML in the style of JSON, so that no reader
/// holds a copy of it.
const EAGER_BYTES: usize = 1 << 20;
const YAML: &str = "application/yaml";

#[derive(Clone, Copy, PartialEq)]
enum View {
    Whole,
    Metadata,
    /// Says what each row carries of its object.
    Table(Option<RowObject>),
}

#[derive(Clone, Copy, PartialEq)]
enum RowObject {
    Whole,
    Metadata,
}

/// Renders objects of one kind in the view and the encoding that a request asked for.
#[derive(Clone, Copy)]
pub(super) struct Presenter {
    kind: &'static KindInfo,
    encoding: Encoding,
    view: View,
    /// The `apiVersion` of tables and partial objects.
    meta_version: &'static str,
}

/// What a request's answer consists of.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Object,
    List,
    Events,
}

impl Presenter {
    /// Chooses the view and the encoding from the `Accept` header and the `includeObject` parameter.
    pub fn negotiate(
        kind: &'static KindInfo,
        shape: Shape,
        headers: &HeaderMap,
        query: &Query,
    ) -> Result<Self, ApiError> {
        let row_object = match query.text("includeObject") {
            "" | "Metadata" => Some(RowObject::Metadata),
            "Object" => Some(RowObject::Whole),
            "None" => None,
            _ => return Err(ApiError::bad_request("includeObject must be None, Metadata or Object")),
        };
        negotiate(headers, |accepted| {
            let meta_version = match (accepted.group, accepted.version) {
                ("meta.k8s.io", "v1") => Some("meta.k8s.io/v1"),
                ("meta.k8s.io", "v1beta1") => Some("meta.k8s.io/v1beta1"),
                _ => None,
            };
            let view = match (accepted.kind, shape) {
                ("", _) => View::Whole,
                ("Table", _) => meta_version.and(Some(View::Table(row_object)))?,
                ("PartialObjectMetadata", Shape::Object | Shape::Events)
                | ("PartialObjectMetadataList", Shape::List) => meta_version.and(Some(View::Metadata))?,
                _ => return None,
            };
            // Kubernetes has no framing for a stream of YAML events.
            let streamable = shape != Shape::Events || accepted.encoding == Encoding::Json;
            let meta_version = meta_version.unwrap_or_default();
            streamable.then_some(Self { kind, encoding: accepted.encoding, view, meta_version })
        })
    }

    /// Encodes `value` as the response. A large one is streamed.
    pub fn respond(&self, code: StatusCode, value: &Json) -> Result<Response, ApiError> {
        let (is_yaml, eager) = (self.encoding == Encoding::Yaml, value.size() <= EAGER_BYTES);
        if is_yaml && eager {
            let text = yaml::from_json(&value.to_string()).map_err(ApiError::internal)?;
            return Ok(response::whole(code, YAML, text));
        }
        let pieces = Pieces::from_iter([Part::Value(value.clone()), "\n".into()]);
        Ok(self.labelled(match eager {
            true => response::in_pieces(code, pieces.collect()),
            false => response::streaming(code, stream::iter(pieces)),
        }))
    }

    /// Converts one object to the chosen view.
    /// `with_columns` adds a table's column definitions, which a watch sends only once.
    pub fn object(&self, object: &Json, with_columns: bool) -> Json {
        match self.view {
            View::Table(_) => {
                let metadata =
                    Json::from_iter([("resourceVersion", object["metadata"]["resourceVersion"].clone())]);
                let mut table = self.envelope("", metadata, with_columns);
                table.set(&["rows"], vec![self.item(object)]);
                table
            }
            _ => self.item(object),
        }
    }

    /// Converts a watch bookmark to the chosen view. As a table it has no rows.
    pub fn bookmark(&self, bookmark: &Json) -> Json {
        let mut presented = self.object(bookmark, false);
        if let View::Table(_) = self.view {
            presented.set(&["rows"], Vec::new());
        }
        presented
    }

    /// How much of an object the view shows.
    pub fn detail(&self) -> Detail {
        match self.view {
            View::Whole | View::Table(Some(RowObject::Whole)) => Detail::Whole,
            _ => Detail::WithoutPhases,
        }
    }

    /// Answers with a list in the chosen view. A long one is read and encoded as the client takes it.
    pub async fn list(self, registry: &Registry, listing: Listing) -> Result<Response, ApiError> {
        let Listing { page, metadata } = listing;
        let key = if let View::Table(_) = self.view { "rows" } else { "items" };
        let mut envelope = self.envelope(registry.api_version(), metadata, true);
        let is_small = page.objects.iter().map(|head| head.size(self.detail())).sum::<usize>() <= EAGER_BYTES;
        let is_short = self.encoding == Encoding::Yaml || page.objects.len() <= OBJECTS_PER_BATCH;
        let items =
            registry.objects(self.kind, page, self.detail()).map_ok(move |object| self.item(object.json()));
        if is_small && is_short {
            envelope.set(&[key], items.try_collect::<Vec<_>>().await?);
            return self.respond(StatusCode::OK, &envelope);
        }
        let mut opening = envelope.to_string();
        opening.replace_range(opening.len() - 1.., &format!(",\"{key}\":["));
        let mut batches = items.try_ready_chunks(OBJECTS_PER_BATCH).map_err(|failure| failure.1).boxed();
        let first = batches.try_next().await?.unwrap_or_default();
        let first = Pieces::from_iter(separated(first).skip(1));
        let rest = stream::unfold(Some(batches), async |batches| {
            let mut batches = batches?;
            match batches.try_next().await {
                Ok(Some(batch)) => Some((Pieces::from_iter(separated(batch)), Some(batches))),
                Ok(None) => Some((Pieces::from_iter(["]}\n".into()]), None)),
                // With no closing bracket, no client takes the list for whole.
                Err(error) => {
                    tracing::warn!(%error, "a list is cut short");
                    None
                }
            }
        });
        let pieces =
            stream::iter([opening.into()].into_iter().chain(first)).chain(rest.flat_map(stream::iter));
        Ok(self.labelled(response::streaming(StatusCode::OK, pieces)))
    }

    /// JSON is YAML too.
    fn labelled(&self, mut response: Response) -> Response {
        if self.encoding == Encoding::Yaml {
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(YAML));
        }
        response
    }

    fn envelope(&self, api_version: &str, metadata: Json, with_columns: bool) -> Json {
        let mut envelope = match self.view {
            View::Whole => typed(api_version, &format!("{}List", self.kind.kind), metadata),
            View::Metadata => typed(self.meta_version, "PartialObjectMetadataList", metadata),
            View::Table(_) => typed(self.meta_version, "Table", metadata),
        };
        if with_columns && matches!(self.view, View::Table(_)) {
            envelope.set(&["columnDefinitions"], column_definitions(self.kind));
        }
        envelope
    }

    /// An object as a list holds it.
    fn item(&self, object: &Json) -> Json {
        let partial = || typed(self.meta_version, "PartialObjectMetadata", object["metadata"].clone());
        match self.view {
            View::Whole => object.clone(),
            View::Metadata => partial(),
            View::Table(included) => {
                let included = included
                    .map(|included| if included == RowObject::Whole { object.clone() } else { partial() });
                Json::from_iter([("cells", cells(self.kind, object).into()), ("object", included.into())])
            }
        }
    }
}

/// Each item with a comma ahead of it.
fn separated(items: Vec<Json>) -> impl Iterator<Item = Part> {
    items.into_iter().flat_map(|item| [",".into(), Part::Value(item)])
}

fn typed(api_version: &str, kind: &str, metadata: Json) -> Json {
    Json::from_iter([("apiVersion", api_version.into()), ("kind", kind.into()), ("metadata", metadata)])
}

fn column_definitions(kind: &KindInfo) -> Vec<Json> {
    let define = |name: &str, type_: &str, format: &str, description: &str| {
        let texts = [("name", name), ("type", type_), ("format", format), ("description", description)];
        let texts = texts.into_iter().map(|(key, text)| (key, text.into()));
        texts.chain([("priority", 0.into())]).collect::<Json>()
    };
    let own = kind.columns.iter().map(|column| {
        let type_ = if let Cell::Integer(_) = column.cell { "integer" } else { "string" };
        define(column.name, type_, "", column.description)
    });
    let age = define("Age", "string", "", "How long ago the object was created");
    [define("Name", "string", "name", "The object's name")].into_iter().chain(own).chain([age]).collect()
}

fn cells(kind: &KindInfo, object: &Json) -> Vec<Json> {
    let at = |path: &str| object.at(path.split('.'));
    let condition = |type_: &str, field: &str| {
        let found = object["status"]["conditions"].items().iter().find(|each| each["type"].text() == type_);
        Json::from(found.map_or("", |condition| condition[field].text()))
    };
    let own = kind.columns.iter().map(|column| match column.cell {
        Cell::Text(path) | Cell::Integer(path) => at(path).clone(),
        Cell::Fraction(part, whole) => match at(whole).as_i64() {
            Some(whole) => format!("{}/{whole}", at(part).as_i64().unwrap_or(0)).into(),
            None => "".into(),
        },
        Cell::ConditionStatus(type_) => condition(type_, "status"),
        Cell::ConditionReason(_) if !at("status.cause").is_null() => at("status.cause").clone(),
        Cell::ConditionReason(type_) => condition(type_, "reason"),
    });
    let created = at("metadata.creationTimestamp").text().parse::<Timestamp>();
    let age =
        created.map_or("<unknown>".into(), |created| age(Timestamp::now().duration_since(created).as_secs()));
    [at("metadata.name").clone()].into_iter().chain(own).chain([age.into()]).collect()
}

/// An age as `kubectl get` shows it: two units while the first is small, then one.
fn age(seconds: i64) -> String {
    const MINUTE: i64 = 60;
    const HOUR: i64 = 60 * MINUTE;
    const DAY: i64 = 24 * HOUR;
    const YEAR: i64 = 365 * DAY;
    // Up to which age a unit is used, and the smaller unit that goes with it.
    let steps = [
        (2 * MINUTE, (1, 's'), None),
        (10 * MINUTE, (MINUTE, 'm'), Some((1, 's'))),
        (3 * HOUR, (MINUTE, 'm'), None),
        (8 * HOUR, (HOUR, 'h'), Some((MINUTE, 'm'))),
        (2 * DAY, (HOUR, 'h'), None),
        (8 * DAY, (DAY, 'd'), Some((HOUR, 'h'))),
        (2 * YEAR, (DAY, 'd'), None),
        (8 * YEAR, (YEAR, 'y'), Some((DAY, 'd'))),
    ];
    let seconds = seconds.max(0);
    let (_, (size, unit), smaller) =
        steps.into_iter().find(|(until, ..)| seconds < *until).unwrap_or((0, (YEAR, 'y'), None));
    let rest =
        smaller.map(|(smaller, unit)| (seconds % size / smaller, unit)).filter(|(count, _)| *count > 0);
    let rest = rest.map(|(count, unit)| format!("{count}{unit}")).unwrap_or_default();
    format!("{}{unit}{rest}", seconds / size)
}

#[cfg(test)]
mod tests {
    #[test]
    fn ages_read_as_in_kubectl() {
        let ages = [-3, 119, 120, 125, 601, 3 * 3600 + 60, 47 * 3600, 50 * 3600, 400 * 86400, 3000 * 86400];
        assert_eq!(
            ages.map(super::age),
            ["0s", "119s", "2m", "2m5s", "10m", "3h1m", "47h", "2d2h", "400d", "8y"]
        );
    }
}
