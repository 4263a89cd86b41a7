//! What a chart gets to see.

use super::*;
use crate::upgrades::list;

with_each_helm!(
    a_chart_sees_the_cluster_its_release_and_its_own_definitions,
    definitions_are_those_of_enabled_subcharts_and_none_that_is_anothers,
    lookup_has_the_cluster_and_the_rights_that_the_flags_name,
);

async fn a_chart_sees_the_cluster_its_release_and_its_own_definitions(helm: Program) {
    let app = Charted::new("sees", helm).await;
    let facts = r#"data:
  release: "{{ .Release.Name }} {{ .Release.Namespace }} {{ .Release.Revision }} {{ .Release.IsUpgrade }}"
  found: {{ (lookup "v1" "ConfigMap" .Release.Namespace "outside").data.text }}
  kinds: "{{ range list "GROUP/v1/Widget" "olm.operatorframework.io/v1" "batch/v1beta1" }}{{ $.Capabilities.APIVersions.Has . }} {{ end }}"
  widgets: "{{ len ((lookup "GROUP/v1" "Widget" .Release.Namespace "").items | default list) }}""#;
    app.workshop.template("ConfigMap", "seen", &facts.replace("GROUP", &format!("{}.test", app.name)));
    app.workshop.objects("crds/widgets.yaml", &[&app.definition()]);
    app.workshop.objects("templates/widget.yaml", &[&app.widget("a")]);
    app.apply(&app.config("outside", "here")).await;
    let seen = |revision, is_upgrade, widgets| {
        let release = format!("shop {} {revision} {is_upgrade}", app.name);
        json!({"release": release, "found": "here", "kinds": "true true false ", "widgets": widgets})
    };

    let plan = app.with_chart("plan", "").run().await;
    assert_says(&plan.stdout, &["create   Widget", "would get revision 1"]);
    assert_says(&app.with_chart("diff", "").run().await.stdout, &["added Widget"]);
    assert_says(&app.with_chart("rights", "").ok().await, &["widgets", "secrets"]);
    app.assert_nothing_is_written().await;
    app.with_chart("apply", "--release-name shop").ok().await;
    assert_eq!(app.data("seen").await, seen(1, false, "0"));
    app.workshop.take_calls();
    app.with_chart("apply", "").ok().await;
    assert_eq!(app.data("seen").await, seen(2, true, "1"));
    assert_eq!(app.workshop.take_calls().lines().count(), 1);
    let requests = app.with_chart("render", "-v6").run().await.stderr;
    assert!(requests.contains("/configmaps/outside") && !requests.contains("/configmaps/seen"), "{requests}");

    let other = list(&[&app.config("plain", "")]);
    assert_says(
        &app.cod("apply", "-f -").stdin(other.clone()).fails().await,
        &["the chart demo", "--allow=source"],
    );
    app.cod("apply", "--allow=source -f -").stdin(other).ok().await;
    assert_says(&app.cod("values", "").fails().await, &["not made from a chart"]);
}

async fn definitions_are_those_of_enabled_subcharts_and_none_that_is_anothers(helm: Program) {
    let app = Charted::new("parts", helm).await;
    let definition = |kind: &str| {
        let plural = format!("{}s", kind.to_lowercase());
        let renamed = named(app.definition(), &format!("{plural}.{}.test", app.name));
        with(renamed, json!({"spec": {"names": {"kind": kind, "plural": plural}}}))
    };
    let [on, off, foreign] = ["Enabled", "Disabled", "Foreign"].map(definition);
    let part = |name| json!({"name": name, "version": "1.0.0", "condition": format!("{name}.enabled")});
    let chart = json!({"apiVersion": "v2", "name": "demo", "version": "1.0.0", "dependencies": [part("one"), part("two")]});
    app.workshop.write("Chart.yaml", chart.to_string());
    for (name, definition) in [("one", &on), ("two", &off)] {
        app.workshop.write(
            &format!("charts/{name}/Chart.yaml"),
            format!("{{apiVersion: v2, name: {name}, version: 1.0.0}}"),
        );
        app.workshop.objects(&format!("charts/{name}/crds/a.yaml"), &[definition]);
    }
    app.shell(r"sed -i '1a # Source: one/templates/a.yaml' $CHART/charts/one/crds/a.yaml").ok().await;
    app.workshop.objects("crds/a.yaml", &[&foreign]);
    app.workshop.template("ConfigMap", "{{ .Release.Name }}", "");
    app.shell("cd $CHART/charts; helm package one; rm -r one").ok().await;
    let foreign = app.apply(&foreign).await;

    let installed = app.with_chart("apply", "--set two.enabled=false").run().await;
    assert_says(&installed.stderr, &["foreigns", "exists already, and is left as it is"]);
    assert!(installed.code == Some(0) && app.exists(&on).await && !app.exists(&off).await, "{installed:?}");
    // A second release of the chart shares the definition, and keeps it when the first goes.
    let on = app.get(&on).await;
    app.shell("kubectl cod apply $NAME-b -n $NAME --chart $CHART --set two.enabled=false").ok().await;
    app.cod("delete", "").ok().await;
    app.assert_intact(&[&on, &foreign]).await;
}

async fn lookup_has_the_cluster_and_the_rights_that_the_flags_name(helm: Program) {
    let app = Charted::new("asking", helm).await;
    app.workshop.template(
        "ConfigMap",
        "seen",
        r#"data: {text: "{{ (lookup "v1" "Secret" .Release.Namespace "a").type }}"}"#,
    );
    app.apply(&app.secret("a", json!({"type": "found"}))).await;
    let setup = "kubectl create serviceaccount weak -n $NAME
        kubectl create clusterrole $NAME --verb=get --resource=clusterobjectdeployments
        kubectl create clusterrolebinding $NAME --clusterrole=$NAME --serviceaccount=$NAME:weak
        cp $KUBECONFIG $DIR/two && export KUBECONFIG=$DIR/two
        kubectl config rename-context $(kubectl config current-context) right
        kubectl config set-credentials empty && kubectl config set-cluster wrong --server=https://127.0.0.1:1
        kubectl config set-context wrong --cluster=wrong && kubectl config use-context wrong
        until kubectl --context right auth can-i get cod --as=system:serviceaccount:$NAME:weak; do sleep 0.1; done";
    app.shell(setup).ok().await;
    let token = app.shell("kubectl create token weak -n $NAME").ok().await;
    let render = |flags: &str| {
        let script = format!(
            "kubectl cod render $NAME -n $NAME --chart $CHART --kubeconfig $DIR/two --context right {flags}"
        );
        app.shell(&script).env("HELM_KUBECONTEXT", "wrong").env("HELM_KUBEASUSER", "nobody")
    };
    assert_says(&render("").ok().await, &["text: found"]);
    for flags in ["--as=system:serviceaccount:$NAME:weak", &format!("--user empty --token {}", token.trim())]
    {
        assert_says(&render(flags).fails().await, &["error calling lookup", ":weak\" cannot get"]);
    }
    assert!(!app.workshop.take_calls().contains(token.trim()));

    let alone = app.with_chart("render", "").env("KUBECONFIG", "/dev/null").run().await;
    assert_says(&alone.stderr, &["there is no cluster"]);
    assert_says(&alone.stdout, &["text: \"\"", "releaseName: asking"]);
}
