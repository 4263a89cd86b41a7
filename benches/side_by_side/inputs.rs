//! The sets that are measured: a real operator's objects, or generated ones of the same size.

use std::fs;

use objectset_openapi::yaml;
use rand::{SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::harness::{build, bundle_path, bundles};

/// 14 objects of about 507 KB.
pub fn large() -> Vec<Value> {
    if bundles().is_none() {
        let crds = (0..5).map(|index| generated("CustomResourceDefinition", index, 99_000));
        return crds.chain((0..9).map(|index| generated("ClusterRole", index, 1_000))).collect();
    }
    let files = fs::read_dir(bundle_path("argocd-operator/rendered")).unwrap();
    let mut files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    files.sort();
    let read = |file| {
        let document = yaml::documents(&fs::read_to_string(file).unwrap(), usize::MAX).unwrap().remove(0);
        let mut object: Value = serde_json::from_str(&document).unwrap();
        // With it, the CRD would refuse the unchanged set on a second apply.
        object["metadata"].as_object_mut().unwrap().remove("creationTimestamp");
        object
    };
    files.iter().map(read).collect()
}

/// The same without the CRDs: about 10 KB.
pub fn small() -> Vec<Value> {
    large().into_iter().filter(|object| object["kind"] != "CustomResourceDefinition").collect()
}

/// Ten times [`large`].
pub fn huge() -> Vec<Value> {
    let objects = large();
    let copy = |(index, object): (usize, &Value)| {
        let mut copy = object.clone();
        copy["metadata"]["name"] = format!("copy{index}").into();
        copy
    };
    objects.iter().cycle().take(10 * objects.len()).enumerate().map(copy).collect()
}

/// Many small nested fields, as a CRD's schema has.
fn generated(kind: &str, index: u64, bytes: usize) -> Value {
    const WORDS: [&str; 8] = ["name", "of", "the", "resource", "that", "selects", "optional", "value"];
    let mut rng = StdRng::seed_from_u64(index);
    let field = |index| {
        let words: Vec<_> = (0..8).map(|_| *WORDS.choose(&mut rng).unwrap()).collect();
        (format!("field{index}"), json!({"type": "string", "description": words.join(" ")}))
    };
    let spec: Value = (0..bytes / 90).map(field).collect();
    json!({"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": format!("n{index}")}, "spec": spec})
}

/// The text of a set, to be sent under many names without encoding it again.
pub struct SetText(String);

impl SetText {
    pub fn new(api_group: &str, objects: Vec<Value>) -> Self {
        let mut set = build::set("$NAME", 1, [build::phase("all", objects)]);
        set["apiVersion"] = format!("{api_group}/v1").into();
        Self(set.to_string())
    }

    /// Revision 1 of `group`.
    pub fn named(&self, group: &str) -> String {
        self.0.replace("$NAME", group)
    }
}
