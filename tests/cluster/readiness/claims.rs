//! Claims grow, by hand or with their template, and never shrink.

use super::*;

fn sized(size: &str) -> Value {
    spec(json!({"resources": {"requests": {"storage": size}}}))
}

impl App {
    /// A StatefulSet whose claim template has these fields.
    pub fn templated(&self, template: Value) -> Value {
        let mut database = self.stateful_set("1");
        let claim = &mut database["spec"]["volumeClaimTemplates"][0];
        *claim = with(claim.take(), template);
        database
    }

    pub async fn size_of(&self, claim: &str) -> Value {
        self.get(&build::volume_claim(self.name, claim)).await["spec"]["resources"]["requests"]["storage"]
            .take()
    }

    pub async fn until_bound(&self, claim: &str) {
        self.until(&build::volume_claim(self.name, claim), "a volume", |live| {
            live["status"]["phase"] == "Bound"
        })
        .await;
    }
}

#[tokio::test]
async fn a_claim_that_is_larger_than_its_manifest_keeps_its_size() {
    let app = app("outgrown").await;
    let claim = |label: &str, size| {
        with(
            with(build::volume_claim(app.name, "data"), sized(size)),
            json!({"metadata": {"labels": {"version": label}}}),
        )
    };
    app.upgrade(&[&claim("1", "1Gi")]).await;
    app.patch(&claim("", ""), sized("3Gi")).await;
    app.until(&claim("", ""), "the expansion", |live| live["status"]["capacity"]["storage"] == "3Gi").await;
    assert_says(&app.plan_for("", &[&claim("1", "1Gi")]).await, &["nothing would change"]);
    app.upgrade(&[&claim("2", "1024Mi")]).await;
    assert_eq!(app.size_of("data").await, "3Gi");

    app.upgrade(&[&claim("3", "4Gi")]).await;
    app.cod("undo", "").ok().await;
    let live = app.get(&claim("", "")).await;
    assert_eq!(
        (&live["metadata"]["labels"]["version"], app.size_of("data").await),
        (&json!("2"), json!("4Gi"))
    );
}

#[tokio::test]
async fn the_claims_grow_with_their_template_and_the_pods_stay() {
    let app = app("growing").await;
    let database = |replicas, size| with(app.templated(sized(size)), spec(json!({"replicas": replicas})));
    app.upgrade(&[&database(2, "1Gi")]).await;
    app.upgrade(&[&database(1, "1Gi")]).await;
    tokio::join!(app.until_bound("data-web-0"), app.until_bound("data-web-1"));
    let pod = app.get(&app.pod("web-0", true)).await;

    let larger = database(1, "5Gi");
    assert_says(
        &app.plan_for("", &[&larger]).await,
        &["PersistentVolumeClaim growing/data-web-1: it grows from 1Gi to 5Gi"],
    );
    app.upgrade(&[&larger]).await;
    app.cod("undo", "").ok().await;
    assert_eq!([app.size_of("data-web-0").await, app.size_of("data-web-1").await], ["5Gi"; 2]);
    app.assert_intact(&[&pod]).await;
}

#[tokio::test]
async fn a_claim_that_cannot_follow_its_template_is_named_even_after_a_restart() {
    let (app, _lease) = App::alone("rigid").await;
    app.apply(&app.class(json!({}))).await;
    let disk = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": app.name, "hostPath": {"path": "/none"}});
    app.apply(&named(json!({"apiVersion": "v1", "kind": "PersistentVolume", "spec": disk}), app.name)).await;
    app.upgrade(&[&app.templated(spec(json!({"storageClassName": app.name})))]).await;
    app.until_bound("data-web-0").await;

    let moved = app.templated(with(sized("2Gi"), spec(json!({"storageClassName": "sandbox"}))));
    let remarks = [
        "rigid/data-web-0: it stays at 1Gi, and does not grow to 2Gi",
        "must support resize",
        r#"its storageClassName stays "rigid""#,
    ];
    assert_says(&app.plan_for("", &[&moved]).await, &remarks);
    assert_says(&app.cod_apply("", &[&moved]).ok().await, &remarks);

    app.apply(&app.class(json!({"allowVolumeExpansion": true}))).await;
    app.cluster.replicas[0].process.kill();
    app.cluster.restart_server(true).await;
    app.until_reason(2, "AllObjectsReady", "rigid/data-web-0: its storageClassName stays").await;
    assert_eq!(app.size_of("data-web-0").await, "2Gi");
}
