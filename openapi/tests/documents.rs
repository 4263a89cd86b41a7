//! The committed copies of the OpenAPI documents are the generated ones.

use std::{env, fs, path::Path};

use objectset_openapi::{DEFAULT_GROUP, document};
use serde_json::{Value, json};

fn documents() -> [(&'static str, Value); 2] {
    [("v2.json", document::v2(DEFAULT_GROUP)), ("v3.json", json!(document::v3(DEFAULT_GROUP)))]
}

#[test]
fn the_committed_documents_are_current() {
    for (name, generated) in documents() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
        let generated = format!("{generated:#}\n");
        if env::var_os("UPDATE_OPENAPI").is_some() {
            fs::write(&path, &generated).unwrap();
        }
        let current = fs::read_to_string(&path).unwrap() == generated;
        assert!(current, "{name} is stale: run UPDATE_OPENAPI=1 cargo test -p objectset-openapi");
    }
}

#[test]
fn the_documents_are_self_contained_and_use_nothing_that_swagger_lacks() {
    fn check(node: &Value, root: &Value) {
        if let Some(target) = node["$ref"].as_str() {
            assert!(root.pointer(&target[1..]).is_some(), "{target} is missing");
        }
        for keyword in ["nullable", "oneOf", "anyOf", "const"] {
            assert!(node.get(keyword).is_none(), "{keyword} in {node}");
        }
        let members = node.as_object().into_iter().flat_map(|object| object.values());
        members.chain(node.as_array().into_iter().flatten()).for_each(|child| check(child, root));
    }
    for (_, document) in documents() {
        check(&document, &document);
    }
}
