use super::*;

const SUGGESTED: &str = "operatorframework.io/suggested-namespace";
const TEMPLATE: &str = "operatorframework.io/suggested-namespace-template";

fn csv(annotations: Value) -> Value {
    let permissions =
        json!([{"serviceAccountName": "op", "rules": [{"verbs": ["get"], "resources": ["pods"]}]}]);
    let pod = json!({
        "containers": [{"volumeMounts": [{"name": "old", "mountPath": "/tmp/k8s-webhook-server/serving-certs"}]}],
        "volumes": [{"name": "old"}],
    });
    let modes = ["AllNamespaces", "SingleNamespace"].map(|mode| json!({"type": mode, "supported": true}));
    json!({
        "apiVersion": "operators.coreos.com/v1alpha1",
        "kind": "ClusterServiceVersion",
        "metadata": {"name": "demo.v1", "annotations": annotations},
        "spec": {
            "version": "1.0.0",
            "installModes": modes,
            "install": {"spec": {
                "permissions": permissions,
                "deployments": [{"name": "op", "spec": {"template": {"spec": pod}}}],
            }},
            "webhookdefinitions": [
                {"type": "ValidatingAdmissionWebhook", "generateName": "v.example.com", "deploymentName": "op"},
            ],
        },
    })
}

fn bundle(csv: &Value) -> Input {
    let bundle = BundleFiles {
        folder: "demo".into(),
        manifests: vec![file("demo/csv.json", csv.to_string())],
        annotations: file(
            "annotations.yaml",
            "annotations: {operators.operatorframework.io.bundle.package.v1: demo}",
        ),
        properties: Some(file("properties.yaml", "properties: [{type: b, value: 2}]")),
        dependencies: None,
    };
    Input { bundle: Some(bundle), ..Input::default() }
}

fn render_with(settings: Settings) -> Result<Rendered, String> {
    try_render(&bundle(&csv(json!({}))), &settings, None).map(|(rendered, _)| rendered)
}

#[test]
fn the_namespace_comes_from_the_template_then_the_suggestion_then_the_package() {
    for (annotations, expected) in [
        (json!({TEMPLATE: r#"{"metadata": {"name": "first"}}"#, SUGGESTED: "second"}), "first"),
        (json!({TEMPLATE: r#"{"metadata": {}}"#, SUGGESTED: "second"}), "second"),
        (json!({SUGGESTED: "second"}), "second"),
        (json!({}), "demo-system"),
    ] {
        let rendered = render(&bundle(&csv(annotations)));
        assert_eq!(find(&rendered, "Namespace")["metadata"]["name"], expected);
        assert_eq!(find(&rendered, "Deployment")["metadata"]["namespace"], expected);
    }
}

#[test]
fn a_malformed_template_or_an_invalid_name_is_an_error() {
    assert_says(&refusal(&bundle(&csv(json!({TEMPLATE: "{"})))), "suggested-namespace-template is malformed");
    assert_says(&refusal(&bundle(&csv(json!({SUGGESTED: "A_b"})))), "\"A_b\" is not a valid namespace name");
}

#[test]
fn a_managed_namespace_is_never_adopted_and_a_given_one_never_managed() {
    let managed =
        render_with(Settings { collision_protection: CollisionProtection::None, ..settings() }).unwrap();
    assert_eq!(
        managed.deployment.phases()[0].objects[0].collision_protection,
        Some(CollisionProtection::Prevent)
    );
    let given = render_with(Settings { namespace: Some("mine".into()), ..settings() }).unwrap();
    assert!(!given.objects.iter().any(|object| object.is(kinds::NAMESPACE)));
    assert_eq!(find(&given, "ServiceAccount")["metadata"]["namespace"], "mine");
}

#[test]
fn the_first_apply_fixes_the_mode_and_the_name() {
    let input = bundle(&csv(json!({SUGGESTED: "new"})));
    let again = |earlier: Placement, given: Option<&str>| {
        try_render(&input, &Settings { namespace: given.map(Into::into), ..settings() }, Some(&earlier))
    };
    let (rendered, warnings) = again(Placement::Managed("old".into()), None).unwrap();
    assert_eq!(Placement::of(&rendered.deployment.spec.template), Some(Placement::Managed("old".into())));
    assert_says(&warnings, "now suggests the namespace new; the operator stays in old");
    assert!(again(Placement::Given("old".into()), Some("old")).is_ok());
    assert_says(&again(Placement::Managed("old".into()), Some("old")).err().unwrap(), "apply it without -n");
    for given in [None, Some("other")] {
        assert_says(&again(Placement::Given("old".into()), given).err().unwrap(), "apply it with -n old");
    }
}

#[test]
fn watching_one_namespace_narrows_roles_and_webhooks() {
    let rendered = render_with(Settings { watch_namespace: Some("apps".into()), ..settings() }).unwrap();
    let roles = rendered.objects.iter().filter(|object| object.kind_name().kind.ends_with("Role"));
    assert_eq!(roles.map(Manifest::namespace).collect::<Vec<_>>(), [Some("apps"), Some("demo-system")]);
    let pod = &find(&rendered, "Deployment")["spec"]["template"];
    assert_eq!(pod["metadata"]["annotations"]["olm.targetNamespaces"], "apps");
    let webhook = &find(&rendered, "ValidatingWebhookConfiguration")["webhooks"][0];
    assert_eq!(webhook["namespaceSelector"]["matchExpressions"][0]["values"], json!(["apps"]));

    let own = render_with(Settings { watch_namespace: Some("demo-system".into()), ..settings() });
    assert_says(&own.err().unwrap(), "[AllNamespaces, SingleNamespace], and not OwnNamespace");
}

#[test]
fn each_provider_gets_a_certificate_to_the_pod_and_its_authority_to_the_webhook() {
    let injected = |rendered: &Rendered| {
        find(rendered, "ValidatingWebhookConfiguration")["metadata"]["annotations"].clone()
    };
    let volumes = |rendered: &Rendered| {
        let volumes = manifest::items(&find(rendered, "Deployment")["spec"]["template"]["spec"]["volumes"]);
        Value::from_iter(volumes.iter().map(|volume| volume["secret"]["secretName"].clone()))
    };
    let [cert_manager, openshift, none] =
        [Certificates::CertManager, Certificates::Openshift, Certificates::None]
            .map(|certificates| render_with(Settings { certificates, ..settings() }).unwrap());

    let certificate = &find(&cert_manager, "Certificate")["spec"];
    assert_eq!(certificate["issuerRef"]["name"], find(&cert_manager, "Issuer")["metadata"]["name"]);
    assert_eq!(certificate["dnsNames"][1], "op-service.demo-system.svc");
    assert_eq!(volumes(&cert_manager), json!([certificate["secretName"], certificate["secretName"]]));
    assert_eq!(
        injected(&cert_manager),
        json!({"cert-manager.io/inject-ca-from": "demo-system/op-service-cert"})
    );

    let requested = &find(&openshift, "Service")["metadata"]["annotations"];
    assert_eq!(requested["service.beta.openshift.io/serving-cert-secret-name"], volumes(&openshift)[0]);
    assert_eq!(injected(&openshift), json!({"service.beta.openshift.io/inject-cabundle": "true"}));
    assert_eq!((injected(&none), volumes(&none)), (Value::Null, json!([null])));
}

#[test]
fn the_bundle_is_described_in_the_deployments_annotations() {
    let rendered = render(&bundle(&csv(json!({keys::PROPERTIES: r#"[{"type": "a", "value": 1}]"#}))));
    let expected = json!({
        keys::PACKAGE_NAME: "demo",
        keys::BUNDLE_NAME: "demo.v1",
        keys::BUNDLE_VERSION: "1.0.0",
        keys::PROPERTIES: r#"[{"type":"a","value":1},{"type":"b","value":2}]"#,
    });
    assert_eq!(json!(rendered.deployment.metadata.annotations), expected);
}

#[test]
fn owned_api_services_are_refused_by_name() {
    let mut csv = csv(json!({}));
    csv["spec"]["apiservicedefinitions"] =
        json!({"owned": [{"group": "metrics.example.com", "version": "v1"}]});
    assert_says(&refusal(&bundle(&csv)), "owned API services cannot be rendered: v1.metrics.example.com");
}

#[test]
fn a_webhook_that_could_block_its_own_uninstall_is_refused() {
    let settings = Settings { api_group: "ours.example.com".into(), ..settings() };
    let render_rule = |group: &str, resource: &str| {
        let mut csv = csv(json!({}));
        csv["spec"]["webhookdefinitions"][0]["rules"] =
            json!([{"apiGroups": ["apps", group], "resources": [resource]}]);
        try_render(&bundle(&csv), &settings, None).map(drop)
    };
    let admission = "admissionregistration.k8s.io";
    for (group, resource) in [
        ("*", "pods"),
        ("olm.operatorframework.io", "clusterextensions"),
        ("ours.example.com", "clusterobjectsets"),
        (admission, "*"),
        (admission, "*/*"),
        (admission, "MutatingWebhookConfiguration"),
        (admission, "validatingwebhookconfigurations"),
    ] {
        assert_says(&render_rule(group, resource).unwrap_err(), "the webhook v.example.com matches");
    }
    assert_eq!(
        [render_rule("", "*"), render_rule(admission, "validatingadmissionpolicies")],
        [Ok(()), Ok(())]
    );
}

#[test]
fn a_misshapen_bundle_is_rendered_or_refused_by_name() {
    for csv in misshapen(&csv(json!({SUGGESTED: "a"}))) {
        if let Err(error) = try_render(&bundle(&csv), &settings(), None) {
            assert_says(&error, "demo");
        }
    }
}

#[test]
fn fields_that_olm_would_drop_are_dropped_with_a_warning() {
    let mut csv = csv(json!({}));
    let container = "/spec/install/spec/deployments/0/spec/template/spec/containers/0";
    csv.pointer_mut(container).unwrap()["resources"] = json!({"limits": {"cpu": 1}});
    let clean = render(&bundle(&csv));
    csv.pointer_mut(container).unwrap()["serviceAccountName"] = "misplaced".into();
    csv["spec"]["install"]["spec"]["permissions"][0]["rules"][0]["verb"] = "get".into();
    let (rendered, warnings) = try_render(&bundle(&csv), &settings(), None).unwrap();
    assert_eq!(rendered.deployment, clean.deployment);
    assert_says(&warnings, "spec.template.spec.containers[0].serviceAccountName, as OLM does");
    assert_says(&warnings, "permissions[0].rules[0].verb, as OLM does");
}

fn config(text: &str) -> Result<DeploymentConfig, String> {
    DeploymentConfig::read(&file("config.yaml", text), &mut Vec::new()).map_err(|error| format!("{error:#}"))
}

#[test]
fn a_deployment_config_merges_each_field_as_olm_does() {
    let near = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]});
    let mut csv = csv(json!({"kept": "theirs"}));
    csv["spec"]["webhookdefinitions"] = json!([]);
    csv["spec"]["install"]["spec"]["deployments"][0]["spec"]["template"]["spec"] = json!({
        "containers": [
            {"name": "a", "env": [{"name": "A", "value": "1"}, {"name": "B"}], "resources": {"limits": {"cpu": "1"}}},
            {"name": "b", "volumeMounts": [{"name": "v", "mountPath": "/old"}]},
        ],
        "volumes": [{"name": "v", "emptyDir": {}}],
        "tolerations": [{"key": "a"}],
        "nodeSelector": {"old": "x"},
        "affinity": {"podAffinity": near, "podAntiAffinity": near},
    });
    let template = |text| {
        let settings = Settings { deployment_config: Some(config(text).unwrap()), ..settings() };
        find(&try_render(&bundle(&csv), &settings, None).unwrap().0, "Deployment")["spec"]["template"].clone()
    };
    let tuned = template(
        "deploymentConfig:
           env: [{name: A, value: '2'}]
           envFrom: [{secretRef: {name: s}}, {secretRef: {name: s}}]
           resources: {requests: {cpu: 0.5}}
           volumes: [{name: v, secret: {secretName: s}}]
           volumeMounts: [{name: v, mountPath: /new}]
           tolerations: [{key: a}, {key: b}]
           nodeSelector: {new: x}
           affinity: {podAffinity: {}}
           annotations: {kept: ours, added: ours}",
    );
    let container = |name, env: Value| {
        json!({
            "name": name, "env": env, "envFrom": [{"secretRef": {"name": "s"}}], "resources": {"requests": {"cpu": "0.5"}},
            "volumeMounts": [{"name": "v", "mountPath": "/new"}],
        })
    };
    let changed = json!({"name": "A", "value": "2"});
    let expected = json!({
        "containers": [container("a", json!([changed, {"name": "B"}])), container("b", json!([changed]))],
        "volumes": [{"name": "v", "secret": {"secretName": "s"}}],
        "tolerations": [{"key": "a"}, {"key": "b"}],
        "nodeSelector": {"new": "x"},
        "affinity": {"podAntiAffinity": near},
    });
    assert_eq!(tuned["spec"], expected);
    assert_eq!(["kept", "added"].map(|key| &tuned["metadata"]["annotations"][key]), ["theirs", "ours"]);
    let twice = template("volumeMounts: [{name: ca, mountPath: /a}, {name: ca, mountPath: /b}]");
    assert_eq!(twice["spec"]["containers"][0]["volumeMounts"].as_array().unwrap().len(), 2);
    assert!(template("affinity: {}")["spec"]["affinity"].is_null());
}

#[test]
fn a_mistake_in_a_deployment_config_is_named() {
    for (text, expected) in [
        ("", "config.yaml must hold one document"),
        ("[]", "config.yaml: it is not a mapping"),
        ("selector: {}", "unknown field \"selector\""),
        ("env: [{name: A, valeu: b}]", "unknown field env[0].valeu"),
        ("env: [{name: A, value: 1}]", "env: invalid type: integer"),
        ("env: [{value: b}]", "env[0] has no name"),
    ] {
        assert_says(&config(text).unwrap_err(), expected);
    }
}
