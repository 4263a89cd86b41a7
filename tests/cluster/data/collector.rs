//! Kubernetes' garbage collector deletes no installed object, whatever happens to our API, store or records.

use objectset_openapi::DEFAULT_GROUP;

use super::*;
use crate::{
    harness::{Private, REFERENCE_GROUP, options},
    operations::recovery::{RECORD, await_refusal, on_store, replace_data},
};

const API_SERVICE: &str = "apiservice/v1.olm.operatorframework.io";

/// A package whose install makes up a password.
struct Package {
    app: App,
    installed: Vec<Value>,
    pods: String,
    /// It has revision 1 as its only owner, and so shows when the collector has found that missing.
    bait: Value,
}

impl Package {
    fn objects(app: &App, password: &str) -> [Value; 5] {
        let hooks = [app.login(password), app.job()].map(|object| hook(object, "pre-install"));
        let [login, job] = hooks;
        [login, job, app.workload("a"), app.claim("data"), app.binding("view")]
    }

    async fn install(app: App) -> Self {
        let (objects, mut installed) = (Self::objects(&app, "first"), Vec::new());
        app.cod_apply("", &objects.each_ref()).ok().await;
        for object in &objects {
            installed.push(app.get(object).await);
        }
        let bait = app.create_under(&app.revision(1), app.config("stranger", "")).await;
        Self { pods: app.uids("pods").await, app, installed, bait }
    }

    async fn assert_untouched(&self) {
        self.app.assert_intact(&Vec::from_iter(&self.installed)).await;
        assert_eq!(self.app.uids("pods").await, self.pods);
        assert_eq!(self.app.get(&self.installed[0]).await["data"], self.installed[0]["data"]);
    }

    /// Waits until the collector has found the revision missing, and has dealt with each object.
    async fn until_collected(&self) {
        self.app.until_gone(&self.bait).await;
        for object in &self.installed {
            let is_done =
                async || self.app.http.find(&path(object)).await.is_none_or(|live| owners(&live).is_empty());
            eventually("the collector", is_done).await;
        }
    }

    /// Applies it again, which must adopt everything and run no hook of the install.
    async fn apply_again(&self) {
        let (objects, mut runs) = (Self::objects(&self.app, "second"), self.app.watch_jobs().await);
        runs.take(&self.app).await;
        let plan = self.app.cod("plan", "-f -").stdin(list(&objects.each_ref())).run().await;
        assert!(plan.stdout.contains("5 adopt") && !plan.stdout.contains("password"), "{plan:?}");
        self.app.cod_apply("", &objects.each_ref()).ok().await;
        assert_eq!(runs.take(&self.app).await, [""; 0]);
        self.assert_untouched().await;
        for object in &self.installed {
            let live = self.app.get(object).await;
            assert!(is_anchored(&live) && owners(&live).contains(&format!("*{}-1", self.app.name)), "{live}");
        }
    }
}

#[tokio::test]
async fn crds_in_place_of_the_api_delete_nothing_and_a_new_installation_adopts_it_all() {
    let sandbox = Private::start(options()).await;
    let (cluster, package) = (sandbox.0, Package::install(App::on(sandbox.0, "ousted").await).await);
    cluster.replicas[0].process.kill();
    package.app.kubectl(&format!("delete {API_SERVICE}")).await;
    let crds = include_str!("../../reference-crds.yaml").replace(REFERENCE_GROUP, DEFAULT_GROUP);
    let crds = cluster.dir.write("crds.yaml", crds);
    package.app.kubectl(&format!("create -f {crds}")).await;
    cluster.wait_until_established(&format!("clusterobjectsets.{DEFAULT_GROUP}")).await;
    package.until_collected().await;
    package.assert_untouched().await;

    package.app.kubectl(&format!("delete -f {crds}")).await;
    cluster.wait_until_gone("/apis/apiregistration.k8s.io/v1/apiservices/v1.olm.operatorframework.io").await;
    replace_data(cluster, None).await;
    // The server cannot be given a new namespace here, so the record gets an old one.
    cluster.http().merge_patch(RECORD, &json!({"data": {"installation": "earlier"}})).ok().await;
    cluster.restart_server(true).await;
    package.apply_again().await;
}

#[tokio::test]
async fn deleting_the_api_while_etcd_is_down_deletes_nothing() {
    let sandbox = Private::start(options()).await;
    let (cluster, package) = (sandbox.0, Package::install(App::on(sandbox.0, "outage").await).await);
    let (etcd, manager) = (&cluster.etcd.members[0].process, &cluster.control_plane.controller_manager);
    etcd.kill();
    manager.kill();
    manager.start().unwrap();
    let uid = package.bait["metadata"]["ownerReferences"][0]["uid"].as_str().unwrap();
    let has_asked =
        async || manager.log().lines().any(|line| line.contains("error syncing item") && line.contains(uid));
    eventually("the collector to ask for the revision", has_asked).await;
    package.app.kubectl(&format!("delete {API_SERVICE}")).await;
    package.until_collected().await;
    package.assert_untouched().await;

    etcd.start().unwrap();
    cluster.restart_server(true).await;
    // The collector remembers the deployment as gone. Whether it then sends this depends on the order of its events.
    let collect =
        ["delete", "cos", "outage-1", "--as=system:serviceaccount:kube-system:generic-garbage-collector"];
    assert_says(&cluster.kubectl(&collect).fails().await, &["restart kube-controller-manager"]);
    manager.kill();
    manager.start().unwrap();
    // A packed Secret is no installed object. It has gone with the records, and the same input brings it back.
    package.app.cod_apply("", &Package::objects(&package.app, "first").each_ref()).ok().await;
    for object in &package.installed[2..] {
        package.app.until(object, "its revision", |live| owners(live) == ["*outage-1"]).await;
    }
    package.assert_untouched().await;
}

#[tokio::test]
async fn a_recovery_is_no_fresh_install() {
    let sandbox = Private::start(options()).await;
    let (cluster, package) = (sandbox.0, Package::install(App::on(sandbox.0, "recovered").await).await);
    replace_data(cluster, None).await;
    await_refusal(cluster, "etcd is empty").await;
    on_store(cluster, "recover", &[]).ok().await;
    cluster.wait_for(&cluster.path("clusterobjectsets"), "the store", |_| true).await;
    package.apply_again().await;

    let told = package.app.cod("delete", "").ok().await;
    assert_eq!(section(&told, "Kept"), ["PersistentVolumeClaim recovered/data", "Secret recovered/login"]);
    package.app.assert_gone(&[&package.installed[1], &package.installed[2]]).await;
}

#[tokio::test]
async fn a_set_that_is_deleted_by_force_takes_nothing_along() {
    let (app, _lease) = App::alone("forced").await;
    let package = Package::install(app).await;
    let app = &package.app;
    app.cluster.restart_server(false).await;
    app.lift_finalizers(&app.revision(1)).await;
    app.kubectl("delete cos forced-1").await;
    package.until_collected().await;
    package.assert_untouched().await;

    app.cluster.restart_server(true).await;
    app.until_reason(2, "AllObjectsReady", "").await;
    package.assert_untouched().await;
    assert_eq!(owners(&app.get(&app.workload("")).await), ["*forced-2"]);
}

#[tokio::test]
async fn a_copy_of_an_installed_object_is_released() {
    let app = app("copied").await;
    let (home, config) = (build::namespace("copied-home"), |text| app.config("config", text));
    app.roll_out(&[&[&home, &config("1")]]).await;
    let copy = async |original: &Value, name| {
        let mut copy = named(app.get(original).await, name);
        copy["metadata"]["resourceVersion"].take();
        copy["metadata"]["labels"].as_object_mut().unwrap().remove("kubernetes.io/metadata.name");
        app.cluster.kubectl(&["create", "-o", "json", "-f", "-"]).stdin(copy.to_string()).json().await
    };
    let copies = [copy(&config(""), "backup").await, copy(&home, "copied-twice").await];
    let inside = app.apply(&build::config_map("copied-twice", "users", "")).await;
    app.roll_out(&[&[&home, &config("2")]]).await;
    app.until_reason(1, "Archived", "").await;
    app.assert_kept(&[&copies[0], &copies[1], &inside]).await;

    let late = [copy(&config(""), "late-backup").await, copy(&home, "copied-thrice").await];
    app.cod("delete", "--delete-data").ok().await;
    for copy in copies.iter().chain(&late) {
        app.assert_kept(&[copy]).await;
        let metadata = app.get(copy).await["metadata"].take();
        assert!(
            metadata["ownerReferences"].is_null() && metadata["labels"][keys::OWNER_NAME].is_null(),
            "{metadata}"
        );
    }
}

#[tokio::test]
async fn a_release_and_an_orphaning_remove_both_owners() {
    let app = app("unanchored").await;
    let (claim, config) = (app.claim("data"), app.config("config", ""));
    app.roll_out(&[&[&claim, &config]]).await;
    assert!(is_anchored(&app.get(&claim).await));
    app.roll_out(&[&[&config]]).await;
    app.delete_with(&app.itself(), "Orphan").await;
    app.until_gone(&app.itself()).await;
    app.kubectl("delete cos unanchored-2 --cascade=orphan").await;
    app.until_reason(1, "Archived", "").await;
    for object in [&claim, &config] {
        assert_eq!(app.get(object).await["metadata"]["ownerReferences"], Value::Null);
    }
}
