use super::*;

const RBAC: &str = "rbac.authorization.k8s.io/v1";

fn hook(api_version: &str, kind: &str, name: &str, events: &str) -> Value {
    let mut hook = object(api_version, kind, name);
    hook["metadata"]["annotations"] = json!({keys::HELM_HOOK: events});
    hook
}

fn with(mut object: Value, pointer: &[&str], value: Value) -> Value {
    *pointer.iter().fold(&mut object, |object, key| &mut object[key]) = value;
    object
}

/// Each object as `kind name events`, in the order of the phases.
fn outline(rendered: &Rendered) -> Vec<String> {
    let objects = entries(rendered.deployment.phases())
        .map(|entry| manifest(entry.object.as_ref().unwrap().decode().unwrap()));
    let line = |it: Manifest| {
        format!("{} {} {}", it.kind_name().kind, it.name(), it.annotation(keys::HELM_HOOK).unwrap_or("-"))
    };
    objects.map(line).collect()
}

#[test]
fn a_job_gets_a_copy_for_each_further_stage_and_an_unknown_hook_stays_out() {
    let long = "j".repeat(63);
    let jobs = [
        ("a", "test-failure"),
        ("b", "post-rollback,post-delete,test"),
        (&*long, "pre-delete, Post-Install"),
    ];
    let jobs = jobs.map(|(name, events)| hook("batch/v1", "Job", name, events));
    let (rendered, warnings) = try_render(&stream(&jobs), &settings(), None).unwrap();
    let (first, copy) = (format!("Job {long} post-install"), format!("Job {long:.56}-delete pre-delete"));
    assert_eq!(
        outline(&rendered),
        ["Job b post-rollback", &first, &copy, "Job b-deleted post-delete", "Job b-test test"]
    );
    assert_eq!(phase_names(&rendered), "post-install pre-delete post-delete test-hooks");
    assert_says(&warnings, "skipped Job a");
}

#[test]
fn pre_hooks_come_after_namespaces_and_definitions_and_each_job_after_what_it_may_need() {
    let mut heavy = hook("v1", "ConfigMap", "a", "pre-install");
    heavy["metadata"]["annotations"]["helm.sh/hook-weight"] = "1".into();
    let rendered = render(&stream(&[
        heavy,
        hook("batch/v1", "Job", "b", "pre-upgrade"),
        hook(RBAC, "Role", "c", "pre-install,post-install"),
        hook("batch/v1", "Job", "d", "post-upgrade"),
        hook("v1", "Namespace", "e", "pre-install"),
        object("cert-manager.io/v1", "ClusterIssuer", "f"),
        object("v1", "ServiceAccount", "g"),
        widget_crd(json!({})),
    ]));
    assert_eq!(phase_names(&rendered), "namespaces crds pre-install identity infrastructure post-install");
    assert_eq!(
        outline(&rendered)[2..5],
        ["Role c pre-install,post-install", "Job b pre-upgrade", "ConfigMap a pre-install"]
    );
}

#[test]
fn hooks_that_are_alike_become_one_which_goes_only_if_helm_would_leave_none() {
    let policy = |first: &str, second: &str| {
        let goes = with(
            hook("v1", "ServiceAccount", "a", second),
            &["metadata", "annotations", keys::HELM_HOOK_DELETE_POLICY],
            "hook-succeeded".into(),
        );
        let rendered = render(&stream(&[goes, hook("v1", "ServiceAccount", "a", first)]));
        assert_eq!(outline(&rendered), [format!("ServiceAccount a {first},{second}")]);
        rendered.objects[0].lists(keys::HELM_HOOK_DELETE_POLICY, "hook-succeeded")
    };
    assert!(policy("pre-install", "post-install"));
    assert!(!policy("pre-install", "post-upgrade") && !policy("pre-install", "pre-delete"));
}

#[test]
fn an_ordinary_object_that_is_a_hook_too_comes_ahead_of_the_hooks() {
    let rendered = render(&stream(&[
        hook(RBAC, "RoleBinding", "a", "pre-install"),
        hook(RBAC, "Role", "a", "post-delete"),
        hook("v1", "ConfigMap", "a", "post-install"),
        hook("v1", "Namespace", "a", "pre-install"),
        hook("batch/v1", "Job", "a", "pre-install"),
        object(RBAC, "RoleBinding", "a"),
        object(RBAC, "Role", "a"),
        object("v1", "ConfigMap", "a"),
        object("v1", "Namespace", "a"),
        object("batch/v1", "Job", "a"),
    ]));
    assert_eq!(
        phase_names(&rendered),
        "namespaces early-roles early-bindings pre-install configuration deploy"
    );
    assert_eq!(outline(&rendered)[3..], ["Job a-pre pre-install", "ConfigMap a -", "Job a -"]);
}

#[test]
fn a_hook_that_differs_is_renamed_and_so_is_each_reference_of_those_that_run_with_it() {
    let config =
        |events, text: &str| with(hook("v1", "ConfigMap", "a", events), &["data"], json!({"text": text}));
    let volumes =
        json!([{"name": "a", "configMap": {"name": "a"}}, {"name": "b", "secret": {"secretName": "a"}}]);
    let job = with(hook("batch/v1", "Job", "j", "pre-install,pre-upgrade"), &["spec", "volumes"], volumes);
    let input = stream(&[job, config("pre-upgrade", "2"), config("pre-install", "1")]);
    let rendered = render(&input);
    let upgrade = outline(&render(&Input { is_upgrade: true, ..input }));
    assert_eq!(upgrade[..2], ["ConfigMap a pre-upgrade", "ConfigMap a-pre pre-install"]);
    let expected = [
        "ConfigMap a pre-install",
        "ConfigMap a-pre pre-upgrade",
        "Job j pre-install",
        "Job j-pre pre-upgrade",
    ];
    assert_eq!(outline(&rendered), expected);
    let volumes =
        |name| &rendered.objects.iter().find(|it| it.name() == name).unwrap().value["spec"]["volumes"];
    assert_eq!(volumes("j")[0], json!({"name": "a", "configMap": {"name": "a"}}));
    assert_eq!(volumes("j-pre")[0], json!({"name": "a", "configMap": {"name": "a-pre"}}));
    assert_eq!(volumes("j-pre")[1], volumes("j")[1]);
}

#[test]
fn hooks_with_no_name_get_one_each() {
    let unnamed = |number: u8| {
        let metadata = json!({"generateName": "run-", "annotations": {keys::HELM_HOOK: "post-install"}});
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": number})
    };
    let names = Vec::from_iter(
        render(&stream(&[1, 2, 3].map(unnamed))).objects.iter().map(|it| it.name().to_owned()),
    );
    assert_eq!(names, ["run-hook", "run-hook-post", "run-hook-post2"]);
}

#[test]
fn what_helm_prints_of_a_pull_is_no_manifest() {
    let text = "Pulled: example.com/a:1\r\nDigest: sha256:00\r\n---\r\n# Source: a/templates/a.yaml\r\n{apiVersion: v1, kind: Secret, metadata: {name: a}}";
    let rendered = render(&vec![file("standard input", text)].into());
    assert!(rendered.objects.len() == 1 && rendered.objects[0].is_from_helm);
}

#[test]
fn a_hook_may_be_of_a_kind_that_is_not_served_yet() {
    let rendered = render(&stream(&[hook("example.com/v1", "Widget", "a", "post-install")]));
    assert_eq!(rendered.objects[0].namespace(), Some("default"));
}
