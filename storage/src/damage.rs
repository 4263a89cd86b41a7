//! Records that cannot be read, and what stands in for them in a list.
//!
//! A list may not leave one out: the garbage collector would take it for deleted, and delete all that it
//! owns. A list that failed instead would stop every client for the sake of one object.

use std::sync::Arc;

use etcd_client::KeyValue;
use jiff::Timestamp;
use objectset_openapi::{
    VERSION,
    v1::{Condition, KindInfo},
};
use serde_json::json;
use uuid::Uuid;

use crate::{
    Error, Head, Object, etcd::Etcd, format_time, json::Json, object::with_revision, record::ContentId, rules,
};

/// A record that cannot be read, and what is known of its object all the same.
#[derive(Debug)]
#[non_exhaustive]
pub struct Damage {
    /// The etcd key at fault.
    pub key: String,
    /// What is wrong there.
    pub problem: String,
    /// What lists show: the object with no phases, and a condition that says why.
    pub placeholder: Arc<Object>,
    /// The object with no phases, if only the content is damaged.
    pub head: Option<Json>,
    /// The last version that this replica saw whole.
    pub last_intact: Option<Arc<Object>>,
    pub(crate) listed: Arc<Head>,
}

impl Damage {
    /// The reason of a placeholder's `Ready` condition.
    pub const REASON: &str = "RecordDamaged";

    /// What a read or a write of the object answers.
    pub fn error(&self) -> Error {
        Error::Damaged { key: self.key.clone(), problem: self.problem.clone() }
    }
}

impl Object {
    /// What to tell whoever lists this object, if it is a [placeholder](Damage::placeholder).
    pub fn damage_warning(&self) -> Option<String> {
        let cause = self.json["status"]["conditions"].items().first().filter(|_| self.content.id.is_nil())?;
        Some(format!("{} is listed without its content: {}", self.name(), cause["message"].text()))
    }
}

impl Etcd {
    /// Describes the damage that was found at `key`.
    pub(crate) fn damage(
        &self,
        kind: &'static KindInfo,
        record: &KeyValue,
        key: String,
        problem: String,
    ) -> Damage {
        let (rules, revision) = (rules::of(kind), record.mod_revision());
        let without_phases = |mut head: Json| {
            head.set(rules.phases, Vec::new());
            with_revision(head, revision)
        };
        let head = self.decode_head(kind, record).ok().map(|(_, head, _)| without_phases(head));
        let mut json = head.clone().unwrap_or_else(|| {
            let name = self.keys.parse_head(record.key()).map_or("", |(_, name)| name);
            let metadata = json!({"name": name, "uid": Uuid::from_u128(revision.unsigned_abs().into()).to_string()});
            let api_version = format!("{}/{VERSION}", self.keys.group());
            let guess = json!({"apiVersion": api_version, "kind": kind.kind, "metadata": metadata, "spec": (rules.blank_spec)(name)});
            without_phases(Json::read(&guess.to_string(), kind.schema).unwrap_or_default())
        });
        let condition = Json::from_iter([
            ("type", Condition::READY.into()),
            ("status", "Unknown".into()),
            ("reason", Damage::REASON.into()),
            ("message", Error::Damaged { key: key.clone(), problem: problem.clone() }.to_string().into()),
            ("lastTransitionTime", format_time(Timestamp::UNIX_EPOCH).into()),
        ]);
        json.set(&["status", "conditions"], vec![condition]);
        let content = ContentId { id: Uuid::nil(), chunks: 0 };
        let placeholder = Arc::new(Object { kind, json, revision, content });
        let listed = Arc::new(Head::of_placeholder(placeholder.clone(), &key, &problem));
        Damage { key, problem, placeholder, listed, head, last_intact: None }
    }
}
