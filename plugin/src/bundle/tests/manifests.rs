use rand::{Rng, SeedableRng, distr::Alphanumeric, rngs::StdRng};

use super::*;

const CONFIG: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  text: |\n    é\n";

fn yaml(bytes: impl Into<Vec<u8>>) -> Input {
    Input::from(vec![file("app.yaml", bytes)])
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = render(&yaml(CONFIG));
    let json = clean.objects[0].value.to_string();
    let saved: [Vec<u8>; 7] = [
        format!("# note\n---\n\u{feff}{CONFIG}").into(),
        format!("\u{feff}{}", CONFIG.replace('\n', "\r\n")).into(),
        format!("\u{feff}{CONFIG}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("# note\n---\n---\n{CONFIG}...\n---\n# nothing\n").into(),
        format!("\u{feff}{json}").into(),
        format!("{json}\n---\n").into(),
        format!("kind: List\napiVersion: v1\nitems: [{json}]").into(),
    ];
    for bytes in saved {
        assert_eq!(render(&yaml(bytes)).deployment, clean.deployment);
    }
}

#[test]
fn an_error_names_the_file_the_document_and_the_cause() {
    for (second, message) in [
        ("replicas: 1", "app.yaml, document 2 (line 9): not a Kubernetes manifest: it has no apiVersion"),
        ("just words", "it is not a mapping"),
        ("a:\u{a0}1\nb: 2", "line 9 has a no-break space"),
        ("{apiVersion: v1, kind: LIST, items: []}", "this \"LIST\" has no metadata.name"),
        ("a: [", "app.yaml: line "),
        ("{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Pod}]}", "(line 9), item 1: not a"),
        (
            "{apiVersion: v1, kind: Pod, metadata: {name: a, labels: {v: 1.0}}}",
            "metadata.labels.v is not a string",
        ),
        (
            &CONFIG.replace('é', "e"),
            "ConfigMap default/a is declared twice, and differently: in app.yaml, document 1 (line 1) and in app.yaml, document 2",
        ),
    ] {
        assert_says(&refusal(&yaml(format!("{CONFIG}---\n{second}"))), message);
    }
    assert_says(&refusal(&yaml(*b"a: \xe9")), "app.yaml: the text is not valid UTF-8");
    let commented = Input::from(vec![file("app.json", "{\n// note\n\"a\": 1,\n\"b\": {")]);
    assert_says(&refusal(&commented), "app.json: invalid JSON: key must be a string at line 2");
    assert_says(&refusal(&yaml("# nothing")), "holds no objects");
}

#[test]
fn an_export_loses_what_the_server_set() {
    let mut exported = object("v1", "Namespace", "a");
    exported["metadata"] =
        json!({"name": "a", "uid": "1", "resourceVersion": "2", "annotations": {keys::LAST_APPLIED: "{}"}});
    assert_eq!(render(&stream(&[exported])).objects[0].value, object("v1", "Namespace", "a"));
}

#[test]
fn objects_sort_into_phases_whatever_their_order() {
    let mut objects = vec![
        object("example.com/v1", "Widget", "a"),
        object("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", "a"),
        object("networking.k8s.io/v1", "Ingress", "a"),
        object("autoscaling/v2", "HorizontalPodAutoscaler", "a"),
        object("batch/v1", "Job", "a"),
        object("apps/v1", "Deployment", "b"),
        object("v1", "Service", "a"),
        object("rbac.authorization.k8s.io/v1", "RoleBinding", "a"),
        object("rbac.authorization.k8s.io/v1", "Role", "a"),
        widget_crd(json!({"type": "object"})),
        object("v1", "PersistentVolumeClaim", "a"),
        object("v1", "ConfigMap", "a"),
        object("v1", "ServiceAccount", "a"),
        object("v1", "LimitRange", "a"),
        object("v1", "Namespace", "a"),
    ];
    let rendered = render(&stream(&objects));
    assert_eq!(
        phase_names(&rendered),
        "namespaces policies identity configuration storage crds roles bindings infrastructure deploy scaling \
         publish admission resources"
    );
    let probes = rendered.deployment.spec.template.spec.progression_probes.iter();
    let probed: Vec<_> = probes.map(|probe| &probe.selector.group_kind.as_ref().unwrap().kind).collect();
    assert_eq!(probed, ["Namespace", "CustomResourceDefinition", "Deployment", "Job"]);
    objects.reverse();
    assert_eq!(render(&stream(&objects)).deployment, rendered.deployment);
}

#[test]
fn a_full_phase_continues_in_another() {
    let objects: Vec<_> = (0..1_001).map(|index| object("v1", "ConfigMap", &format!("c{index}"))).collect();
    assert_eq!(phase_names(&render(&stream(&objects))), "configuration configuration-2");
}

#[test]
fn scope_comes_from_own_crds_or_discovery_and_is_never_guessed() {
    let (widget, mut crd) = (object("example.com/v1", "Widget", "a"), widget_crd(json!({})));
    let alone = stream(std::slice::from_ref(&widget));
    assert_says(&refusal(&alone), "cannot tell whether Widget.example.com is namespaced");

    let discovered = Scopes::from([(KindName::new("example.com", "Widget"), Scope::Namespaced)]);
    let settings = Settings { namespace: Some("given".into()), ..settings() };
    let namespace = |input: &Input| {
        let mut content = Content::read(input, &settings, None).unwrap();
        content.settle(&discovered).unwrap();
        let rendered = content.render(&settings).unwrap();
        find(&rendered, "Widget")["metadata"]["namespace"].clone()
    };
    assert_eq!(namespace(&alone), "given");
    crd["spec"]["scope"] = "Cluster".into();
    assert_eq!(namespace(&stream(&[widget, crd])), Value::Null);
}

#[test]
fn removed_versions_are_all_named_with_their_replacements() {
    let old = [object("extensions/v1beta1", "Ingress", "a"), object("batch/v1beta1", "CronJob", "b")];
    let message = refusal(&stream(&old));
    assert_says(&message, "Ingress a is extensions/v1beta1; use networking.k8s.io/v1");
    assert_says(&message, "CronJob b is batch/v1beta1; use batch/v1");
}

#[test]
fn one_of_two_identical_objects_is_kept() {
    assert_eq!(render(&yaml(format!("{CONFIG}---\n{CONFIG}"))).deployment, render(&yaml(CONFIG)).deployment);
}

#[test]
fn an_ignore_rule_adds_to_the_annotation_of_the_objects_that_it_names() {
    let roles = ["a:b", "c"].map(|name| object("rbac.authorization.k8s.io/v1", "ClusterRole", name));
    let ignoring = |rules: &[&str]| {
        let settings =
            Settings { ignore: rules.iter().map(|rule| rule.parse().unwrap()).collect(), ..settings() };
        try_render(&stream(&roles), &settings, None).map(|(rendered, _)| rendered.objects)
    };
    let objects = ignoring(&["clusterrole:/x", "ClusterRole/a:b:/rules/*"]).unwrap();
    assert_eq!(
        Vec::from_iter(objects.iter().filter_map(|role| role.annotation(keys::IGNORE))),
        ["/x,/rules/*", "/x"]
    );
    assert_says(&ignoring(&["Role:/x"]).unwrap_err(), "the input has no Role");
    assert!(["Role", "Role:x", "Role:/metadata"].iter().all(|rule| rule.parse::<IgnoreRule>().is_err()));
}

#[test]
fn an_object_that_is_no_list_keeps_its_items() {
    let mut inventory = object("example.com/v1", "Inventory", "a");
    (inventory["metadata"]["namespace"], inventory["items"]) = ("a".into(), json!([1]));
    assert_eq!(find(&render(&stream(&[inventory])), "Inventory")["items"], json!([1]));
}

fn random_config(name: &str, bytes: usize) -> Value {
    let text: String =
        StdRng::seed_from_u64(1).sample_iter(Alphanumeric).take(bytes).map(char::from).collect();
    let mut config = object("v1", "ConfigMap", name);
    config["data"] = json!({"text": text});
    config
}

#[test]
fn packed_objects_read_back_equal_from_secrets_of_bounded_size() {
    let objects = [random_config("a", 700_000), random_config("b", 700_000), random_config("c:d", 9)];
    let (rendered, _) =
        try_render(&stream(&objects), &Settings { pack: Pack::All, ..settings() }, None).unwrap();
    assert_eq!(rendered.secrets.len(), 2);
    for (entry, original) in rendered.deployment.phases()[0].objects.iter().zip(&rendered.objects) {
        let reference = entry.reference.as_ref().unwrap();
        let secret = rendered
            .secrets
            .iter()
            .find(|each| each.metadata.name.as_ref() == Some(&reference.name))
            .unwrap();
        assert!(secret.data.iter().flatten().map(|(_, bytes)| bytes.0.len()).sum::<usize>() <= 900 << 10);
        assert_eq!((entry.object.as_ref(), reference.namespace.as_deref()), (None, Some("objectset-data")));
        assert_eq!(unpack(secret, reference).unwrap().value, original.value);
    }
    let too_large = try_render(
        &stream(&[random_config("a", 1_400_000)]),
        &Settings { pack: Pack::All, ..settings() },
        None,
    );
    assert_says(&too_large.err().unwrap(), "ConfigMap default/a cannot be packed: it is larger than 900 KiB");
    let mut huge = object("v1", "Secret", "huge");
    huge["stringData"] = json!({"text": "x".repeat(10 << 20)});
    let refused = try_render(&stream(&[huge]), &settings(), None);
    assert_says(&refused.err().unwrap(), "this Secret cannot be packed: it is larger than 10 MiB");
}

fn secret(password: &str) -> Value {
    let mut secret = object("v1", "Secret", "login");
    secret["stringData"] = json!({"password": password, "user": "marker-user"});
    secret
}

#[test]
fn secret_values_leave_the_deployment_for_a_secret_named_by_its_content() {
    let [first, same, other] =
        ["marker-1", "marker-1", "marker-2"].map(|password| render(&stream(&[secret(password)])));
    assert!(!serde_json::to_string(&first.deployment).unwrap().contains("marker"));
    assert_eq!(first.secrets, same.secrets);
    assert_ne!(first.secrets[0].metadata.name, other.secrets[0].metadata.name);
    let packed = json!(first.secrets[0]);
    assert_eq!((&packed["type"], &packed["immutable"]), (&json!(keys::OBJECT_DATA), &json!(true)));
    assert_eq!(packed["metadata"]["labels"], json!({keys::OWNER_NAME: "app"}));
}

#[test]
fn a_diff_names_each_change_and_masks_secret_values() {
    let [kept, old, new] = ["kept", "old", "new"].map(|name| object("v1", "Namespace", name));
    let [before, after] = [[kept.clone(), old, secret("marker-1")], [kept, new, secret("marker-2")]];
    let text = diff(&before.map(manifest), &after.map(manifest)).unwrap().concat();
    for line in [
        "added Namespace new",
        "removed Namespace old",
        "changed Secret login",
        "+  password: \"*** (after)\"",
    ] {
        assert_says(&text, line);
    }
    assert!(!text.contains("marker") && !text.contains("kept"), "{text}");
}
