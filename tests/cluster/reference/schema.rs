//! The schema that we publish is the reference's, field by field, apart from the larger limits and an optional group.

use serde_json::{Value, json};

use super::{pair::departure, still};

/// A kind's schema as the CRD spells it.
pub fn reference_schema(kind: &str) -> Value {
    let crds = objectset_openapi::yaml::documents(include_str!("../../reference-crds.yaml"), usize::MAX);
    let crds: Value = serde_json::from_str(&crds.unwrap()[0]).unwrap();
    let crd = crds["items"].as_array().unwrap().iter().find(|crd| crd["spec"]["names"]["kind"] == kind);
    crd.unwrap()["spec"]["versions"][0]["schema"]["openAPIV3Schema"].clone()
}

/// A schema with its references resolved, and without prose and CEL: our rules are code.
fn structure(schema: &Value, document: &Value) -> Value {
    if let Some(target) = schema["$ref"].as_str().or(schema["allOf"][0]["$ref"].as_str()) {
        return structure(document.pointer(&target[1..]).unwrap(), document);
    }
    let keywords = schema.as_object().unwrap().iter().filter_map(|(keyword, value)| {
        let value = match &**keyword {
            "description" | "x-kubernetes-validations" => return None,
            "items" | "additionalProperties" => structure(value, document),
            "properties" => {
                value.as_object()?.iter().map(|(name, each)| (name, structure(each, document))).collect()
            }
            "required" => json!(
                value.as_array()?.iter().map(Value::to_string).collect::<std::collections::BTreeSet<_>>()
            ),
            _ => value.clone(),
        };
        Some((keyword, value))
    });
    keywords.collect()
}

#[tokio::test]
async fn the_published_schema_agrees_with_the_reference() {
    let cluster = still().await;
    let document = cluster.get(&format!("/openapi/v3/apis/{}/v1", cluster.api_group)).await.unwrap();
    let parts = |schema: &Value| {
        let parts = ["spec", "status"].map(|part| (part, structure(&schema["properties"][part], &document)));
        json!({"required": schema["required"], "properties": Value::from_iter(parts)})
    };
    let set_limits = [
        ("spec/phases", 64),
        ("spec/phases/*/objects", 1000),
        ("status/phases", 64),
        ("status/observedPhases", 64),
    ];
    let deployment_limits =
        [("spec/template/spec/phases", 64), ("spec/template/spec/phases/*/objects", 1000)];
    for (kind, limits) in
        [("ClusterObjectSet", &set_limits[..]), ("ClusterObjectDeployment", &deployment_limits)]
    {
        let mut expected = parts(&reference_schema(kind));
        for (path, limit) in limits {
            let step = |step| if step == "*" { "/items".into() } else { format!("/properties/{step}") };
            let pointer: String = path.split('/').map(step).chain(["/maxItems".into()]).collect();
            *expected.pointer_mut(&pointer).unwrap() = json!(limit);
        }
        let required = expected["properties"]["spec"]["required"].as_array_mut().unwrap();
        required.retain(|field| field != "\"group\"");
        let mut schemas = document["components"]["schemas"].as_object().unwrap().values();
        let published = schemas.find(|schema| schema["x-kubernetes-group-version-kind"][0]["kind"] == kind);
        assert_eq!(departure(kind, &parts(published.unwrap()), &expected), None);
    }
}
