//! The check `secret-change`.

use super::*;

with_each_helm!(
    a_value_that_a_chart_makes_up_anew_stops_the_upgrade,
    helms_output_may_change_no_value_and_other_input_any
);

const MADE_UP: &str = "stringData: {password: {{ .Values.password | default (randAlpha 12) }} }";

impl Charted {
    async fn password(&self) -> String {
        self.shell("kubectl get secret login -n $NAME -o jsonpath='{.data.password}' | base64 -d").ok().await
    }
}

async fn a_value_that_a_chart_makes_up_anew_stops_the_upgrade(helm: Program) {
    let app = Charted::new("made-up", helm).await;
    let harmless = r#"data:
  found: {{ dig "data" "found" (randAlpha 9 | b64enc) (lookup "v1" "Secret" .Release.Namespace "harmless") }}
  key: {{ genPrivateKey "ecdsa" | b64enc }}
  hash: {{ htpasswd "user" "a" | b64enc }}"#;
    app.workshop.template("Secret", "harmless", harmless);
    app.workshop.template(
        "Secret",
        "once",
        &format!("  annotations: {{helm.sh/hook: pre-install}}\n{MADE_UP}"),
    );
    app.workshop.template("Secret", "login", MADE_UP);
    app.workshop.objects("templates/claim.yaml", &[&crate::harness::build::volume_claim(app.name, "data")]);
    let refusal = app.with_chart("render", "").fails().await;
    assert_says(&refusal, &["the key password of Secret", "each commit"]);
    app.with_chart("apply", "").ok().await;

    let password = app.password().await;
    let refusal = app.with_chart("apply", "").fails().await;
    assert_says(
        &refusal,
        &[&format!("the key password of Secret {}/login", app.name), "--allow=secret-change"],
    );
    assert!([&password, "harmless", "/once"].iter().all(|word| !refusal.contains(word)), "{refusal}");
    assert_eq!(app.with_chart("plan", "").run().await.code, Some(2));
    let remedy = refusal.split_once("This prints it: ").unwrap().1.lines().next().unwrap();
    let pinned = format!("{remedy} | kubectl cod apply $NAME --chart $CHART --set-file password=-");
    app.shell(&pinned).ok().await;
    assert_eq!(app.password().await, password);
    app.with_chart("render", "").ok().await;
    app.with_chart("apply", "--set password=chosen").ok().await;
    assert_eq!(app.password().await, "chosen");

    // The Secrets stay beside the claim, and the next install runs its hook.
    app.cod("delete", "").ok().await;
    assert_says(&app.with_chart("apply", "").fails().await, &["/login", "/once"]);
    app.with_chart("apply", "--allow=secret-change").ok().await;
    assert_ne!(app.password().await, "chosen");
}

async fn helms_output_may_change_no_value_and_other_input_any(helm: Program) {
    let app = Charted::new("piped", helm).await;
    app.workshop.template("Secret", "login", MADE_UP);
    let pipe = |password: &str, filter: &str| {
        let pull = "printf 'Pulled: example.com/demo:1.0.0\\nDigest: sha256:00\\n'";
        let output = format!("({pull}; helm template $CHART --set password={password})");
        app.shell(&format!("{output} | {filter} | kubectl cod apply $NAME -n $NAME -f -"))
    };
    pipe("one", "cat").ok().await;
    assert_says(&pipe("one", "cat").ok().await, &["unchanged"]);
    assert_says(&pipe("two", "cat").fails().await, &["the key password", "Use --chart"]);
    assert_eq!(app.password().await, "one");
    pipe("two", "grep -v '^#'").ok().await;
    assert_eq!(app.password().await, "two");

    // Only the pipe has had the value that enables the ConfigMap.
    app.workshop.write(
        "templates/more.yaml",
        "{{ if .Values.password }}{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}{{ end }}",
    );
    pipe("two", "cat").ok().await;
    assert_says(&app.with_chart("apply", "").fails().await, &["no values are stored", "ConfigMap"]);
    app.with_chart("apply", "--set password=two").ok().await;
}
