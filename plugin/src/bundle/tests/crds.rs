use super::*;

const OLD: &str = include_str!("crd-v1beta1.yaml");

fn old() -> Value {
    file("old.yaml", OLD).documents(&mut Vec::new()).unwrap().remove(0).1
}

fn converted(crd: Value) -> (Value, String) {
    let (mut rendered, warnings) = try_render(&stream(&[crd]), &settings(), None).unwrap();
    (rendered.objects.remove(0).value, warnings)
}

#[test]
fn a_v1_crd_passes_through_untouched() {
    let crd = widget_crd(json!({"properties": {"size": {"maximum": 9_007_199_254_740_993_i64}}}));
    assert_eq!(converted(crd.clone()), (crd, String::new()));
}

#[test]
fn a_crd_with_no_schema_keeps_every_field() {
    let mut crd = object("apiextensions.k8s.io/v1beta1", "CustomResourceDefinition", "widgets.example.com");
    crd["spec"] =
        json!({"group": "example.com", "version": "v1", "names": {"kind": "Widget", "plural": "widgets"}});
    let (crd, warnings) = converted(crd);
    assert_eq!(crd, widget_crd(json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})));
    assert_eq!(warnings, "converted CustomResourceDefinition widgets.example.com from v1beta1 to v1");
}

#[test]
fn conversion_settings_take_their_v1_shape() {
    let mut crd = old();
    crd["spec"]["preserveUnknownFields"] = false.into();
    crd["spec"]["conversion"] =
        json!({"strategy": "Webhook", "webhookClientConfig": {"service": {"name": "a"}}});
    let (crd, _) = converted(crd);
    let webhook =
        json!({"clientConfig": {"service": {"name": "a"}}, "conversionReviewVersions": ["v1beta1"]});
    assert_eq!(crd["spec"]["conversion"], json!({"strategy": "Webhook", "webhook": webhook}));
    assert!(
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-preserve-unknown-fields"]
            .is_null()
    );
}

#[test]
fn each_place_where_validity_changes_is_named() {
    let (_, warnings) = converted(old());
    let places: Vec<_> =
        warnings.lines().filter_map(|line| line.split_once(": v1: v1 cannot express ")).collect();
    assert_eq!(
        places.iter().map(|(_, place)| place.split(',').next().unwrap()).collect::<Vec<_>>(),
        ["anyOf at .spec.either", "a schema at .metadata.labels"]
    );
}

#[test]
fn a_misshapen_crd_is_converted_or_refused_by_name() {
    for error in misshapen(&old())
        .into_iter()
        .filter(Value::is_object)
        .filter_map(|crd| try_render(&stream(&[crd]), &settings(), None).err())
    {
        assert_says(&error, "app.json");
    }
}
