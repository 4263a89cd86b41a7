//! From Helm to us, and back.

use super::*;
use crate::harness::eventually;

with_each_helm!(
    a_release_comes_with_its_values_and_definitions_and_goes_back_as_it_runs,
    records_that_are_newer_than_the_adoption_stay,
    an_adoption_stops_at_what_differs_from_the_release,
    a_record_may_be_elsewhere_and_have_fields_that_the_cluster_has_dropped,
);

const KINDS: &str = "deployments,replicasets,pods,configmaps,statefulsets,persistentvolumeclaims";
const ADOPT: &str = "kubectl cod adopt $NAME -n $NAME --helm-release shop";

async fn a_release_comes_with_its_values_and_definitions_and_goes_back_as_it_runs(helm: Program) {
    let app = Charted::new("round-trip", helm).await;
    let workshop = &app.workshop;
    let facts = r#"data: {text: "{{ .Release.Name }} {{ .Release.Revision }} {{ .Values.text }} {{ .Values.user }}"}"#;
    workshop.template("ConfigMap", "seen", facts);
    workshop.template("Secret", "login", "stringData: {password: {{ .Values.text }} }");
    workshop.write("templates/NOTES.txt", "Hello {{ .Values.text }}");
    let finished = with(app.job(), json!({"spec": {"ttlSecondsAfterFinished": 0}}));
    let database = named(app.stateful_set("a"), "db");
    let database = with(
        database,
        json!({"spec": {"selector": {"matchLabels": {"part": "db"}}, "template": {"metadata": {"labels": {"part": "db"}}}}}),
    );
    workshop.objects("templates/all.yaml", &[&app.workload("a"), &database]);
    workshop.objects("crds/widgets.yaml", &[&app.definition()]);
    app.shell("helm install shop $CHART -n $NAME --set text=zero").ok().await;
    // Helm does not upgrade the definition.
    let newer = with(app.definition(), json!({"spec": {"names": {"singular": "newer"}}}));
    workshop.objects("crds/widgets.yaml", &[&newer]);
    workshop.objects("templates/job.yaml", &[&finished]);
    let upgrade = "helm upgrade shop $CHART -n $NAME --set text=one,user=1000660000
        kubectl rollout status -n $NAME deployment/web statefulset/db";
    app.shell(upgrade).ok().await;
    app.until_gone(&finished).await;
    fs::remove_file(workshop.dir.join("demo/templates/job.yaml")).unwrap();
    let (running, definition, mut runs) =
        (app.uids(KINDS).await, app.get(&newer).await, app.watch_jobs().await);

    assert_says(&app.shell(ADOPT).ok().await, &["Ready at revision 1", "removed 2 records"]);
    assert_eq!(app.values("").await, json!({"text": "one", "user": 1_000_660_000}));
    assert_eq!(app.cod("notes", "").ok().await, "Hello one\n");
    assert_eq!(app.get(&newer).await["spec"], definition["spec"]);
    app.with_chart("apply", "--set text=two").ok().await;
    assert_eq!(app.data("seen").await["text"], "shop 3 two 1000660000");
    assert_eq!(app.get(&newer).await["spec"]["names"]["singular"], "newer");
    app.cod("undo", "").ok().await;
    assert_eq!(app.get(&newer).await["spec"], definition["spec"]);

    assert_says(&app.cod("delete", "--orphan").ok().await, &["5 objects left running", "Kept its values"]);
    assert_eq!(app.revisions().await, [0; 0]);
    eventually("the packed Secrets to go", async || app.packed().await.is_empty()).await;
    let back = "kubectl cod values $NAME > $DIR/values.yaml
        helm install shop $CHART -n $NAME -f $DIR/values.yaml --take-ownership
        helm upgrade shop $CHART -n $NAME -f $DIR/values.yaml --set text=three,user=a
        kubectl get deployments,statefulsets,configmaps,secrets -n $NAME -o yaml --show-managed-fields";
    let objects = app.shell(back).ok().await;
    assert!(
        !objects.replace(objectset_sandbox::READY_ANNOTATION, "").contains("operatorframework"),
        "{objects}"
    );
    assert_eq!(app.data("seen").await["text"], "shop 2 three a");
    assert_eq!((app.uids(KINDS).await, runs.take(&app).await), (running, vec![]));
    app.assert_intact(&[&definition]).await;
}

async fn records_that_are_newer_than_the_adoption_stay(helm: Program) {
    let app = Charted::new("overtaken", helm).await;
    app.workshop.template("ConfigMap", "seen", "");
    app.shell(&format!("helm install shop $CHART -n $NAME --set a=1; {ADOPT} --wait=false")).ok().await;
    app.until_ready().await;
    let refusal = app
        .shell(&format!("helm upgrade shop $CHART -n $NAME --set a=2 --take-ownership; {ADOPT}"))
        .fails()
        .await;
    assert_says(&refusal, &["its records stay", "--orphan"]);
    app.shell(&format!("kubectl cod delete $NAME --orphan; {ADOPT}")).ok().await;
    assert_eq!(app.values("").await, json!({"a": 2}));

    // What is given back to Helm are the values that run, and not those that have failed.
    app.workshop.objects("templates/job.yaml", &[&failing(app.job())]);
    app.with_chart("apply", "--set a=3 --on-failure=rollback").fails().await;
    app.cod("delete", "--orphan").ok().await;
    assert_eq!(app.values("").await, json!({"a": 2}));
}

async fn an_adoption_stops_at_what_differs_from_the_release(helm: Program) {
    let app = Charted::new("hotfixed", helm).await;
    let secret = app.secret("login", json!({"data": {"password": "b25l", "empty": "", "filled": ""}}));
    let (web, config) =
        (with(app.workload("a"), json!({"spec": {"replicas": 1}})), app.config("config", "a"));
    app.workshop.objects("templates/all.yaml", &[&web, &secret, &config]);
    let hotfix = "helm install shop $CHART -n $NAME
        kubectl set image deployment/web main=fixed -n $NAME && kubectl scale deployment/web --replicas=2 -n $NAME
        kubectl create secret generic login -n $NAME --from-literal=password=hunter2 --from-literal=filled=a \
            --dry-run=client -o yaml | kubectl apply -f -
        kubectl label deployment/web team=a -n $NAME && kubectl delete configmap config -n $NAME";
    app.shell(hotfix).ok().await;
    let mut refusal = String::new();
    for flags in ["--dry-run", ""] {
        refusal = app.shell(&format!("{ADOPT} {flags}")).fails().await;
        assert_says(
            &refusal,
            &["-  replicas: 2", "- image: fixed", "/config is missing", "Secret/login:/data/password"],
        );
        assert!(
            ["aHVudGVyMg", "/team", "/empty", "/filled"].iter().all(|word| !refusal.contains(word)),
            "{refusal}"
        );
    }
    app.assert_nothing_is_written().await;

    let keep = refusal.split_once("To keep them, add:").unwrap().1.trim();
    let keep = keep.replace("--ignore 'Deployment/web:/spec/replicas'", "");
    app.shell(&format!("{ADOPT} --allow=drift {keep}")).ok().await;
    for flags in ["", "--set a=1"] {
        let spec = app.get(&web).await["spec"].take();
        assert_eq!(
            json!([spec["replicas"], spec["template"]["spec"]["containers"][0]["image"]]),
            json!([1, "fixed"])
        );
        assert_eq!(
            app.get(&secret).await["data"],
            json!({"password": "aHVudGVyMg==", "empty": "", "filled": "YQ=="})
        );
        app.with_chart("apply", flags).ok().await;
    }
    assert!(app.exists(&config).await);
}

async fn a_record_may_be_elsewhere_and_have_fields_that_the_cluster_has_dropped(helm: Program) {
    let app = Charted::new("fluxed", helm).await;
    let mut web = with(app.workload("a"), json!({"spec": {"template": {"spec": {"no.such": {"field": 1}}}}}));
    web["metadata"].as_object_mut().unwrap().remove("namespace");
    app.workshop.objects("templates/all.yaml", &[&web]);
    let as_helm_3 = if matches!(helm, Program::Helm3) { "" } else { "--server-side=false" };
    // As Flux keeps it.
    let install = format!(
        "helm install shop $CHART -n $NAME --disable-openapi-validation {as_helm_3}
        kubectl create namespace $NAME-records
        kubectl get secret -n $NAME -l owner=helm -o yaml | sed '/namespace:/d; /uid:/d' | kubectl create -n $NAME-records -f -
        kubectl delete secret -n $NAME -l owner=helm"
    );
    app.shell(&install).ok().await;
    let before = app.get(&app.workload("a")).await;

    let adopted = app.shell("kubectl cod adopt $NAME -n $NAME-records --helm-release shop").run().await;
    assert_says(&adopted.stderr, &["dropped spec.template.spec.no.such"]);
    assert_says(&adopted.stdout, &["removed 1 record"]);
    app.shell("kubectl cod apply $NAME --chart $CHART --set a=1").ok().await;
    assert_eq!(app.shell("kubectl get deployments -n $NAME-records -o name").ok().await, "");
    app.assert_intact(&[&before]).await;
    app.cod("delete", "").ok().await;
    assert!(!app.exists(&before).await);
}
