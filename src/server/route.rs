//! From a method and a path to a verb and what it is aimed at.

use http::Method;
use objectset_openapi::{
    VERSION,
    v1::{KINDS, KindInfo},
};
use objectset_storage::Part;
use percent_encoding::percent_decode_str;

use super::Query;

/// The Kubernetes verb of a request. `Other` stands for a method that has none on its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
    DeleteCollection,
    Other,
}

impl Verb {
    /// The verb's name, as RBAC spells it.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// What a request asks for: its verb, its path, and the resource that the path names.
#[derive(Debug)]
pub(super) struct Route {
    pub verb: Verb,
    /// Decoded, with no slash at the end.
    pub path: String,
    /// Absent for anything but our resources.
    pub target: Option<Target>,
}

/// The collection, object or `status` subresource that a path names.
#[derive(Debug)]
pub(super) struct Target {
    pub group: String,
    pub kind: &'static KindInfo,
    pub name: Option<String>,
    pub part: Part,
}

impl Route {
    /// Works out the route of a request. A path that names none of our resources in `group` has no target.
    pub fn parse(method: &Method, path: &str, query: &Query, group: &str) -> Self {
        let path = percent_decode_str(path).decode_utf8_lossy().trim_end_matches('/').to_owned();
        let segments: Vec<_> = path.split('/').skip(1).collect();
        let (watch_path, target) = match &segments[..] {
            ["apis", given, VERSION, "watch", rest @ ..] if *given == group => (true, target(group, rest)),
            ["apis", given, VERSION, rest @ ..] if *given == group => (false, target(group, rest)),
            _ => (false, None),
        };
        let collection = target.as_ref().is_some_and(|target| target.name.is_none());
        let verb = match *method {
            Method::GET if watch_path || collection && query.flag("watch") == Some(true) => Verb::Watch,
            _ if watch_path => Verb::Other,
            Method::GET | Method::HEAD if collection => Verb::List,
            Method::GET | Method::HEAD => Verb::Get,
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH => Verb::Patch,
            Method::DELETE if collection => Verb::DeleteCollection,
            Method::DELETE => Verb::Delete,
            _ => Verb::Other,
        };
        Self { verb, path, target }
    }

    /// The resource as RBAC names it, such as `clusterobjectsets/status`. Empty for other paths.
    pub fn resource_name(&self) -> String {
        match &self.target {
            Some(Target { kind, part: Part::Main, .. }) => kind.plural.into(),
            Some(Target { kind, part: Part::Status, .. }) => format!("{}/status", kind.plural),
            None => String::new(),
        }
    }

    /// The object's name, or the path of a request for no resource.
    pub fn name(&self) -> &str {
        self.target.as_ref().map_or(&self.path, |target| target.name.as_deref().unwrap_or_default())
    }
}

fn target(group: &str, segments: &[&str]) -> Option<Target> {
    let (plural, name, part) = match *segments {
        [plural] => (plural, None, Part::Main),
        [plural, name] => (plural, Some(name), Part::Main),
        [plural, name, "status"] => (plural, Some(name), Part::Status),
        _ => return None,
    };
    let kind = KINDS.iter().find(|kind| kind.plural == plural).filter(|_| name != Some(""))?;
    Some(Target { group: group.into(), kind, name: name.map(Into::into), part })
}
