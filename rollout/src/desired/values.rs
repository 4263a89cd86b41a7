//! Keeps the values of a manifest that comes from a Secret out of messages.
//!
//! Validation, webhooks, operators and the kubelet all quote what they have been given, each in its own way. So a message
//! loses every part that has a word from one of the manifest's values, wherever it stands.

use std::{
    collections::{BTreeSet, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::LazyLock,
};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use serde_json::Value;

use crate::base::items;

/// What stands in a message in place of a value.
pub const WITHHELD: &str = "[withheld]";
/// A shorter word is withheld only along with the rest of its token.
const SHORTEST_WORD: usize = 3;
/// Words are told apart by this many characters, since a message may cut them short.
const SIGNIFICANT_CHARS: usize = 12;

/// The words that messages are made of. They give nothing away, and a manifest with prose in it has them all.
static COMMON_WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    "accepted admission all allowed alphanumeric already and any are available been bound but can cannot \
     case changed character characters claim claims cluster code condition consist container containers \
     create created declared delete denied describes differ differs does duplicate end equal error \
     established exceeded exist exists exited expected failed failing fails false field fields first for \
     forbidden found from generation got greater has have holds hook image immutable invalid its least less \
     limited long lower made may memory minimum missing more must name namespace node nodes not object one \
     only operator pod pods policy probe progress pull quota readiness ready regex replicas reported \
     request requested required scheduled schema server set should start startup status stays string \
     supported than that the this too true type unknown unsupported update updated used valid validation \
     value values was way webhook when with would yet"
        .split_whitespace()
        .collect()
});

/// The fingerprints of the words in a manifest's values, other than in the names of the object and its containers.
#[derive(Debug, Default)]
pub struct Values(Box<[u64]>);

fn fingerprint(word: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    word.chars().take(SIGNIFICANT_CHARS).flat_map(char::to_lowercase).for_each(|it| it.hash(&mut hasher));
    hasher.finish()
}

fn ends_token(character: char) -> bool {
    character.is_whitespace() || "\"'`".contains(character)
}

/// A token's words, and the token as a whole if it has a mark between short words.
fn fingerprints(token: &str) -> impl Iterator<Item = u64> {
    let is_mark = |character: char| !character.is_alphanumeric();
    let words = token.split(is_mark).chain([token.trim_matches(is_mark)]);
    let tells = |word: &&str| {
        word.chars().nth(SHORTEST_WORD - 1).is_some() && !COMMON_WORDS.contains(&*word.to_lowercase())
    };
    words.filter(tells).map(fingerprint)
}

fn of_text(text: &str) -> impl Iterator<Item = u64> {
    text.split(ends_token).flat_map(fingerprints)
}

#[derive(Default)]
struct Found {
    values: BTreeSet<u64>,
    /// What a message needs to say where a fault is.
    names: BTreeSet<u64>,
}

impl Found {
    fn visit(&mut self, value: &Value) {
        match value {
            Value::String(text) => self.values.extend(of_text(text)),
            Value::Number(number) => self.values.extend(of_text(&number.to_string())),
            Value::Array(items) => items.iter().for_each(|item| self.visit(item)),
            Value::Object(members) => members.iter().for_each(|(key, member)| self.visit_member(key, member)),
            Value::Null | Value::Bool(_) => {}
        }
    }

    /// Its values as others get them. No message about the Secret itself quotes anything.
    fn visit_secret(&mut self, secret: &Value) {
        let texts = |field| secret[field].as_object().into_iter().flatten().filter_map(|(_, it)| it.as_str());
        self.values.extend(texts("stringData").flat_map(of_text));
        for bytes in texts("data").filter_map(|text| BASE64.decode(text).ok()) {
            self.values.extend(of_text(&String::from_utf8_lossy(&bytes)));
        }
    }

    fn visit_member(&mut self, key: &str, member: &Value) {
        // A key is no value, unless it is no valid key: then it may be one that has slipped.
        if key.chars().all(char::is_alphanumeric) {
            self.names.extend(of_text(key));
        } else if !key.chars().all(|it| it.is_ascii_alphanumeric() || "-_./".contains(it)) {
            self.values.extend(of_text(key));
        }
        if key == "containers" || key == "initContainers" {
            let names = items(member).iter().filter_map(|container| container["name"].as_str());
            let is_valid =
                |name: &&str| name.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-'));
            self.names.extend(names.filter(is_valid).flat_map(of_text));
        }
        self.visit(member);
    }
}

impl Values {
    pub fn of(manifest: &Value) -> Self {
        let (mut found, metadata) = (Found::default(), &manifest["metadata"]);
        match manifest["apiVersion"] == "v1" && manifest["kind"] == "Secret" {
            true => found.visit_secret(manifest),
            false => found.visit(manifest),
        }
        let names = [&manifest["apiVersion"], &manifest["kind"], &metadata["name"], &metadata["namespace"]];
        found.names.extend(names.into_iter().filter_map(Value::as_str).flat_map(of_text));
        Self(found.values.difference(&found.names).copied().collect())
    }

    /// Whether a token of a message has a word of theirs, be it behind an escape such as `\n`.
    fn show_in(&self, token: &str) -> bool {
        let unescaped = token.split('\\').skip(1).map(|rest| {
            let length = if rest.starts_with('u') {
                5
            } else if rest.starts_with('x') {
                3
            } else {
                1
            };
            rest.get(length..).unwrap_or_default()
        });
        let mut all = [token].into_iter().chain(token.split('\\')).chain(unescaped).flat_map(fingerprints);
        all.any(|fingerprint| self.0.binary_search(&fingerprint).is_ok())
    }

    /// The message without them. Tokens that follow each other go as one.
    pub fn withheld_from(&self, message: &str) -> String {
        let (mut kept, mut after_gap) = (String::new(), None);
        for piece in message.split_inclusive(ends_token) {
            let token = piece.trim_end_matches(ends_token);
            if token != WITHHELD && self.show_in(token) {
                match after_gap {
                    Some(end) => kept.truncate(end),
                    None => kept.push_str(WITHHELD),
                }
                after_gap = Some(kept.len());
                kept.push_str(&piece[token.trim_end_matches([':', ',', ';', '.']).len()..]);
            } else {
                after_gap = None;
                kept.push_str(piece);
            }
        }
        kept
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
    use serde_json::json;

    use super::*;

    fn values(secret: impl Into<Value>) -> Values {
        let container =
            json!({"name": "main", "image": "registry.example/private:1", "args": [secret.into()]});
        let metadata = json!({"name": "web", "namespace": "shop", "labels": {"app": "web"}});
        Values::of(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}}),
        )
    }

    #[test]
    fn a_message_keeps_its_sense_and_its_place() {
        let refusal = r#"Pod "web" is invalid: spec.containers[0].args: Invalid value: "correct horse": must be lower case"#;
        assert_eq!(
            values("correct horse").withheld_from(refusal),
            refusal.replace("correct horse", WITHHELD)
        );
        assert_eq!(
            values("the value must be there").withheld_from(
                "container main of pod shop/web cannot pull the image registry.example/private:1 (not found)"
            ),
            "container main of pod shop/web cannot pull the image [withheld] (not found)"
        );
        assert_eq!(
            values(493_817).withheld_from("493817: must be less than 65536"),
            "[withheld]: must be less than 65536"
        );
    }

    #[test]
    fn a_secret_counts_as_its_users_get_it() {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "data": {"a": BASE64.encode("hunter2")}});
        assert_eq!(
            Values::of(&secret).withheld_from(r#"exec: "hunter2": not found"#),
            r#"exec: "[withheld]": not found"#
        );
    }

    #[test]
    fn a_value_goes_however_it_is_quoted() {
        let (mut random, alphabet) =
            (StdRng::seed_from_u64(1), Vec::from_iter("qzjQZJ0189äß!#$%&/=_-+<".chars()));
        for _ in 0..2_000 {
            let middle = String::from_iter(
                (0..random.random_range(4..30)).map(|_| alphabet.choose(&mut random).unwrap()),
            );
            let password = format!("q{middle}z");
            let text = format!("user: admin\n{password}\tport: 5432");
            for message in [
                format!("bad password {password}."),
                format!("Invalid value: {text:?}: too long"),
                format!("denied: {}", json!({"config": text})),
                format!("cannot log in with ({})", password.replace('q', "Q")),
            ] {
                let told = values(&*text).withheld_from(&message);
                assert!(!told.to_lowercase().contains(&password.to_lowercase()), "{told}");
            }
        }
    }
}
