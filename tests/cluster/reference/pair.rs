//! Sends one request to both servers and compares the answers.

use std::{
    collections::{BTreeSet, HashMap},
    sync::LazyLock,
};

use objectset_openapi::DEFAULT_GROUP;
use regex::Regex;
use serde_json::{Value, json};

use super::{REFERENCE_GROUP, still};
use crate::harness::{Http, Lines, Request, Response};

pub const SETS: &str = "clusterobjectsets";
pub const DEPLOYMENTS: &str = "clusterobjectdeployments";

/// A request for our group. In its path and body, `$UID` and `$VERSION` stand for those of the object
/// that the server returned last, `$STALE` for the version before, and `$CONTINUE` for the last token.
#[derive(Clone, Debug)]
pub struct Ask {
    method: &'static str,
    path: String,
    content_type: &'static str,
    accept: &'static str,
    body: String,
}

impl Ask {
    pub fn new(
        method: &'static str,
        path: impl ToString,
        content_type: &'static str,
        body: impl ToString,
    ) -> Self {
        Self {
            method,
            path: path.to_string(),
            content_type,
            accept: "application/json",
            body: body.to_string(),
        }
    }

    pub fn get(path: impl ToString) -> Self {
        Self::new("GET", path, "application/json", "")
    }

    pub fn post(path: impl ToString, body: impl ToString) -> Self {
        Self::new("POST", path, "application/json", body)
    }

    pub fn put(path: impl ToString, body: impl ToString) -> Self {
        Self::new("PUT", path, "application/json", body)
    }

    pub fn delete(path: impl ToString, body: impl ToString) -> Self {
        Self::new("DELETE", path, "application/json", body)
    }

    pub fn merge(path: impl ToString, body: impl ToString) -> Self {
        Self::new("PATCH", path, "application/merge-patch+json", body)
    }

    pub fn json_patch(path: impl ToString, body: impl ToString) -> Self {
        Self::new("PATCH", path, "application/json-patch+json", body)
    }

    pub fn apply(path: impl ToString, manager: &str, body: impl ToString) -> Self {
        Self::new("PATCH", path, "application/apply-patch+yaml", body)
            .with(&format!("fieldManager={manager}"))
    }

    pub fn with(mut self, query: &str) -> Self {
        self.path.push(if self.path.contains('?') { '&' } else { '?' });
        self.path.push_str(query);
        self
    }

    pub fn accept(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    pub fn is_stored(&self) -> bool {
        !self.path.contains("dryRun") && !self.body.contains("All")
    }
}

/// One server, and what it has handed out.
struct Side {
    group: &'static str,
    http: Http,
    placeholders: HashMap<&'static str, String>,
    /// The last object of each name: UIDs and versions cannot be compared, but their changes can.
    known: HashMap<String, Seen>,
    compares_times: bool,
}

impl Side {
    fn request(&self, ask: &Ask) -> Request {
        let fill = |text: &str| {
            let text = text.replace(DEFAULT_GROUP, self.group);
            self.placeholders.iter().fold(text, |text, (name, value)| text.replace(name, value))
        };
        let request = self.http.request(ask.method, &format!("/apis/{}/v1/{}", self.group, fill(&ask.path)));
        request
            .header("accept", ask.accept)
            .header("user-agent", "tester/1")
            .body(ask.content_type, fill(&ask.body))
    }

    async fn send(&mut self, ask: &Ask) -> Answer {
        let response: Response = self.request(ask).send().await;
        let mut text = response.text().replace(self.group, DEFAULT_GROUP);
        let content_type = response.header_values("content-type").concat();
        if content_type.contains("yaml") {
            text = objectset_openapi::yaml::documents(&text, usize::MAX).unwrap().remove(0);
        }
        let mut body = serde_json::from_str(&text).unwrap_or(Value::String(text));
        self.normalize(&mut body, ask.is_stored());
        let mut warnings = response.header_values("warning");
        warnings.sort();
        Answer { code: response.code, content_type, warnings, body }
    }

    /// Replaces what two servers cannot agree on: times, tokens, UIDs and versions.
    fn normalize(&mut self, body: &mut Value, stored: bool) {
        if let Some(uid) = body.pointer_mut("/details/uid") {
            *uid = "uid".into();
        }
        // The reference names now the resource and now the kind.
        if let Some(Value::String(kind)) = body.pointer_mut("/details/kind") {
            *kind = kind.to_lowercase().trim_end_matches('s').into();
        }
        for item in body.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten() {
            self.normalize(item, stored);
        }
        // No CRD can know who has written it.
        body.get_mut("status").and_then(Value::as_object_mut).map(|status| status.remove("author"));
        let Some(metadata) = body.get_mut("metadata").and_then(Value::as_object_mut) else { return };
        match metadata.remove("continue") {
            Some(Value::String(token)) if !token.is_empty() => {
                self.placeholders.insert("$CONTINUE", token);
                metadata.insert("continue".into(), "token".into());
            }
            _ => {}
        }
        // The reference tidies metadata as it stores it, which it never does once the last finalizer is lifted.
        let is_empty = |value: &Value| [json!(null), json!({}), json!([])].contains(value);
        let is_gone =
            metadata.contains_key("deletionTimestamp") && metadata.get("finalizers").is_none_or(is_empty);
        if is_gone && self.group == REFERENCE_GROUP {
            metadata.retain(|_, value| !is_empty(value));
        }
        for field in ["creationTimestamp", "deletionTimestamp"] {
            metadata.entry(field).and_modify(|time| *time = "time".into());
        }
        if let Some(entries) = metadata.get_mut("managedFields").and_then(Value::as_array_mut) {
            for entry in entries.iter_mut() {
                entry["time"] = (self.compares_times && entry["time"].is_string()).into();
            }
            entries.sort_by_key(|entry| {
                json!([entry["manager"], entry["operation"], entry["subresource"]]).to_string()
            });
        }
        let identity = ["uid", "resourceVersion"].map(|field| metadata.remove(field));
        let Some(name) = metadata.get("name").map(Value::to_string) else { return };
        let [uid, version] = identity.map(Option::unwrap_or_default);
        let now = Seen { uid, version, rest: body.clone() };
        let before = self.known.get(&name).cloned().unwrap_or_default();
        // The reference makes versions in which nothing changes, to store a default or an empty list.
        let idle = self.group == REFERENCE_GROUP && now.uid == before.uid && now.rest == before.rest;
        let same_version = now.version == before.version || idle;
        body["metadata"]["uid"] = json!({"present": now.uid.is_string(), "same": now.uid == before.uid});
        body["metadata"]["resourceVersion"] =
            json!({"present": now.version.is_string(), "same": same_version});
        if stored {
            let stale = (!same_version).then_some(("$STALE", &before.version));
            for (placeholder, value) in
                [("$UID", &now.uid), ("$VERSION", &now.version)].into_iter().chain(stale)
            {
                self.placeholders.extend(value.as_str().map(|value| (placeholder, value.into())));
            }
            self.known.insert(name, now);
        }
    }

    async fn next_event(&mut self, watch: &mut Lines) -> Value {
        loop {
            let line = watch.next_line().await.unwrap().replace(self.group, DEFAULT_GROUP);
            let mut event: Value = serde_json::from_str(&line).unwrap();
            if event["type"] != "MODIFIED" {
                self.known.clear();
            }
            self.normalize(&mut event["object"], true);
            let idle =
                event["type"] == "MODIFIED" && event["object"]["metadata"]["resourceVersion"]["same"] == true;
            if !idle || self.group != REFERENCE_GROUP {
                return event;
            }
        }
    }
}

#[derive(Clone, Default)]
struct Seen {
    uid: Value,
    version: Value,
    rest: Value,
}

#[derive(Debug)]
pub struct Answer {
    pub code: u16,
    content_type: String,
    pub warnings: Vec<String>,
    pub body: Value,
}

/// Wording is free, apart from what the CRDs spell out and what clients look for.
static FIXED_TEXTS: LazyLock<Regex> = LazyLock::new(|| {
    let crds = include_str!("../../reference-crds.yaml");
    let spelt_out = Regex::new(r"(?m)message: ([a-zA-Z].*?)(, fieldPath.*|\})?$").unwrap();
    let texts: Vec<_> = spelt_out.captures_iter(crds).map(|found| regex::escape(&found[1])).collect();
    Regex::new(&format!(r#"(unknown|duplicate) field "[^"]*"|{}"#, texts.join("|"))).unwrap()
});

impl Answer {
    /// Fields and reasons. What else is wrong with a value of the wrong type does not count.
    fn causes(&self) -> BTreeSet<(&str, &str)> {
        let causes = self.body["details"]["causes"].as_array().into_iter().flatten();
        let causes: BTreeSet<_> = causes
            .map(|cause| (cause["field"].as_str().unwrap_or("<nil>"), cause["reason"].as_str().unwrap_or("")))
            .collect();
        let mistyped = "FieldValueTypeInvalid";
        causes
            .iter()
            .copied()
            .filter(|(field, reason)| *reason == mistyped || !causes.contains(&(field, mistyped)))
            .collect()
    }

    /// How this answer departs from the reference's.
    fn departure(&self, reference: &Self) -> Option<String> {
        let head = |answer: &Self| json!({"code": answer.code, "type": answer.content_type, "warnings": answer.warnings});
        if head(self) != head(reference) {
            let brief =
                |answer: &Self| format!("{} {:.600}", head(answer), answer.body["message"].to_string());
            return Some(format!("{}, not {}", brief(self), brief(reference)));
        }
        if self.code < 400 {
            return departure("body", &self.body, &reference.body);
        }
        let [message, expected] =
            [self, reference].map(|answer| answer.body["message"].as_str().unwrap_or(""));
        if let Some(lost) = FIXED_TEXTS.find_iter(expected).find(|text| !message.contains(text.as_str())) {
            return Some(format!("{message:?} lacks {:?}", lost.as_str()));
        }
        // The reference says `<nil>` for a rule on the whole object, and where it left rules unchecked.
        let (ours, all) = (self.causes(), reference.causes());
        let named: BTreeSet<_> = all.iter().copied().filter(|(field, _)| *field != "<nil>").collect();
        let agree = if named == all { ours == all } else { ours.is_superset(&named) && !ours.is_empty() };
        if !agree || ours.iter().any(|(field, _)| *field == "<nil>") && self.code == 422 {
            return Some(format!("causes {ours:?} ({message}), not {all:?} ({expected})"));
        }
        ["/kind", "/status", "/reason", "/code", "/details/name", "/details/group", "/details/kind"]
            .iter()
            .find_map(|at| {
                let [ours, theirs] =
                    [self, reference].map(|answer| answer.body.pointer(at).unwrap_or(&Value::Null));
                departure(at, ours, theirs).map(|departure| format!("{departure} ({expected})"))
            })
    }
}

/// The first place at which two values differ.
pub fn departure(path: &str, ours: &Value, theirs: &Value) -> Option<String> {
    let below = match (ours, theirs) {
        _ if ours == theirs => return None,
        (Value::Object(a), Value::Object(b)) => a
            .keys()
            .chain(b.keys())
            .find_map(|key| departure(&format!("{path}.{key}"), &ours[key], &theirs[key])),
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            (0..a.len()).find_map(|index| departure(&format!("{path}[{index}]"), &a[index], &b[index]))
        }
        _ => None,
    };
    below.or_else(|| Some(format!("{path} is {ours}, not {theirs}")))
}

pub struct Pair {
    sides: [Side; 2],
    pub departures: Vec<String>,
}

impl Pair {
    pub async fn new() -> Self {
        let http = still().await.http();
        let side = |group| Side {
            group,
            http: http.clone(),
            placeholders: [("$UID", "none"), ("$VERSION", "1"), ("$STALE", "1")]
                .map(|(name, value)| (name, value.into()))
                .into(),
            known: HashMap::new(),
            compares_times: true,
        };
        Self { sides: [side(DEFAULT_GROUP), side(REFERENCE_GROUP)], departures: Vec::new() }
    }

    /// A version of the reference in which nothing else changes can give a field manager a time.
    pub fn ignore_manager_times(&mut self) {
        self.sides.iter_mut().for_each(|side| side.compares_times = false);
    }

    /// Our answer and the reference's.
    pub async fn both(&mut self, ask: &Ask) -> (Answer, Answer) {
        let [ours, reference] = &mut self.sides;
        tokio::join!(ours.send(ask), reference.send(ask))
    }

    /// Notes any difference, and returns the reference's answer.
    pub async fn compare(&mut self, ask: &Ask) -> Answer {
        let (ours, reference) = self.both(ask).await;
        self.compare_answers(ask, &ours, &reference);
        reference
    }

    pub fn compare_answers(&mut self, ask: &Ask, ours: &Answer, reference: &Answer) {
        self.note(ask, ours.departure(reference));
    }

    /// Also checks that the case is what it was meant to be.
    pub async fn expect(&mut self, code: u16, ask: Ask) -> Value {
        let answer = self.compare(&ask).await;
        let surprise = format!("the reference says {} {}, not {code}", answer.code, answer.body["message"]);
        self.note(&ask, (answer.code != code).then_some(surprise));
        answer.body
    }

    fn note(&mut self, ask: &Ask, departure: Option<String>) {
        let Ask { method, path, body, .. } = ask;
        self.departures
            .extend(departure.map(|departure| format!("{method} {path} {body:.900}\n  => {departure}")));
    }

    /// Watches both collections from their current versions.
    pub async fn watch(&self, path: &str, query: &str) -> [Lines; 2] {
        let open = async |side: &Side| {
            let list = Ask::get(path).with(query);
            let version = side.request(&list).ok().await["metadata"]["resourceVersion"].take();
            side.request(&list.with(&format!("watch=true&resourceVersion={}", version.as_str().unwrap())))
                .lines()
                .await
        };
        [open(&self.sides[0]).await, open(&self.sides[1]).await]
    }

    /// Compares the events of two watches, up to the one that `is_last`.
    pub async fn compare_events(&mut self, mut watches: [Lines; 2], is_last: impl Fn(&Value) -> bool) {
        self.sides.iter_mut().for_each(|side| side.known.clear());
        loop {
            let [ours, reference] = &mut self.sides;
            let events =
                [ours.next_event(&mut watches[0]).await, reference.next_event(&mut watches[1]).await];
            let departure = departure("event", &events[0], &events[1]);
            if departure.is_some() || is_last(&events[1]) {
                return self.departures.extend(departure);
            }
        }
    }

    #[track_caller]
    pub fn finish(self) {
        assert!(
            self.departures.is_empty(),
            "{} departures:\n{}",
            self.departures.len(),
            self.departures.join("\n")
        );
    }
}

/// `object` with a value at a path such as `spec/phases/0/name`. `Null` removes it.
pub fn edited(mut object: Value, path: &str, value: impl Into<Value>) -> Value {
    let (parents, key) = path.rsplit_once('/').unwrap_or(("", path));
    let steps = parents.split('/').filter(|step| !step.is_empty());
    let parent = steps.fold(&mut object, |parent, step| match step.parse::<usize>() {
        Ok(index) => &mut parent[index],
        Err(_) => &mut parent[step],
    });
    match (value.into(), key.parse::<usize>()) {
        (value, Ok(index)) => parent[index] = value,
        (Value::Null, _) => drop(parent.as_object_mut().map(|members| members.remove(key))),
        (value, _) => parent[key] = value,
    }
    object
}
