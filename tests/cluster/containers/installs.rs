//! From nothing, or from the last release, to a running workload.

use objectset_openapi::DEFAULT_GROUP;
use objectset_sandbox::Program;

use super::*;
use crate::{
    harness::{project_path, released_program},
    operations::{crds::crd, keys::KEYS},
};

#[tokio::test]
#[ignore = "slow tier, in containers"]
async fn install_yaml_comes_up_cleanly_and_an_upgrade_of_a_web_server_drops_no_request() {
    let node = Node::get().await;
    node.clear().await;
    node.install().await;
    let address = node.roll_out_web("one").await;
    node.assert_clean().await;
    node.assert_members(3).await;
    let head = Command::new("git", &["-C", &project_path(""), "rev-parse", "--short=12", "HEAD"]).run().await;
    let version = format!("{VERSION} (commit {}", head.stdout.trim());
    assert_says(
        &node.system("exec deploy/objectset-apiserver -- objectset-apiserver --version").await,
        &[&version],
    );
    assert_says(&node.kubectl("cod --version").ok().await, &[&version]);

    let upgrade = async {
        node.roll_out_web("two").await;
        node.web_identities().await;
    };
    assert_eq!(web::answers_during(&address, "one", upgrade).await, ["one", "two"]);
}

#[tokio::test]
#[ignore = "slow tier, in containers"]
async fn deleting_the_installation_restarts_nothing_and_a_new_one_adopts_it_all() {
    let node = Node::get().await;
    node.clear().await;
    let manifests = node.release("install-single-member.yaml");
    let install = async |password: &str| {
        node.kubectl(&format!("apply -f {manifests}")).ok().await;
        node.until_settled().await;
        let login = json!({"apiVersion": "v1", "kind": "Secret", "stringData": {"password": password}, "metadata": {
            "name": "login", "annotations": {"helm.sh/hook": "pre-install"},
        }});
        let mut objects = web::objects("web", "one", json!({}));
        objects["items"].as_array_mut().unwrap().push(login);
        node.kubectl("cod apply web -n web -f -").stdin(objects.to_string()).ok().await;
    };
    let columns = ":.metadata.name,:.metadata.uid,:.data,:.status.containerStatuses[*].containerID";
    let identities =
        async || node.kubectl(&format!("-n web get all,secrets -o custom-columns={columns}")).ok().await;
    let owners = async || {
        node.kubectl("-n web get secrets,deployments -o jsonpath={..ownerReferences[*].name}").ok().await
    };
    install("first").await;
    let before = identities().await;

    let replace = async {
        node.kubectl(&format!("delete -f {manifests}")).ok().await;
        install("second").await;
    };
    assert_eq!(web::answers_during(&node.web_address("web").await, "one", replace).await, ["one"]);
    assert_eq!(identities().await, before);
    let adopted = ["web-1 kube-system"; 3].join(" ");
    eventually("the lost owners to go", async || {
        Some(owners().await).filter(|it| *it != adopted).map_or(Ok(()), Err)
    })
    .await;
}

#[tokio::test]
#[ignore = "slow tier, in containers"]
async fn the_chart_comes_up_cleanly_and_its_jobs_back_up_and_restore() {
    let node = Node::get().await;
    node.clear().await;
    let chart = node.release(&format!("objectset-apiserver-{VERSION}.tgz"));
    node.helm(&format!("install objectset {chart} --wait")).await;
    node.until_settled().await;
    node.roll_out_web("one").await;
    node.assert_clean().await;

    node.helm(&format!("upgrade objectset {chart} --set backups.enabled=true")).await;
    let run = async |name: &str| {
        node.system(&format!("create job {name} --from=cronjob/objectset-{name}")).await;
        node.system(&format!("wait --for=condition=Complete job/{name} --timeout=2m")).await;
        node.system(&format!("logs job/{name}")).await
    };
    assert_says(&run("backup").await, &["Saved 1 deployment(s), 1 revision(s) and 1 Secret(s)"]);
    let before = node.web_identities().await;
    node.lose_volumes(&[0, 1, 2]).await;
    node.until_rolled_out().await;
    assert_says(&run("restore").await, &["Restored 2 record(s)"]);
    node.until_settled().await;
    assert_eq!(node.web_identities().await, before);
}

#[tokio::test]
#[ignore = "slow tier, in containers"]
async fn the_last_release_is_upgraded_and_sealed_under_load_and_no_request_fails() {
    let node = Node::get().await;
    node.clear().await;
    let unpack =
        format!("git -C '{}' archive 65ca91e deploy | tar -x -C '{}'", project_path(""), node.dir.display());
    Command::new("sh", &["-c", &unpack]).ok().await;
    let manifests = node.kubectl(&format!("kustomize {}/deploy", node.dir.display())).ok().await;

    let ours = manifests.split_whitespace().find(|word| word.contains("/objectset-apiserver:")).unwrap();
    let (image, program) =
        ("localhost/released/objectset-apiserver:1", released_program("objectset-apiserver"));
    // It also runs in etcd's pods, and unlike a published one it is not static.
    node.stand_in_for_etcd(&manifests, &[program.to_str().unwrap()]).await;
    node.script(&["image", image, program.to_str().unwrap()]).await;
    let manifests = manifests.replace(ours, image);
    node.kubectl("apply -f -").stdin(manifests).ok().await;
    node.until_settled().await;
    node.roll_out_web("one").await;
    let before = node.web_identities().await;

    let upgrade = async {
        node.install().await;
        let sealed = |secret: Value| {
            secret["metadata"]["annotations"]["olm.operatorframework.io/sealed-with"] == "key-1"
        };
        eventually("format 2", async || node.http.find(KEYS).await.is_some_and(sealed)).await;
        let rotation = node.system("exec deploy/objectset-apiserver -- objectset-apiserver rotate-key").await;
        assert_says(&rotation, &["Retired key-1"]);
    };
    assert_eq!(under_load(&node, "the upgrade", upgrade).await, [""; 0]);
    node.assert_members(3).await;
    assert_eq!(node.web_identities().await, before);
    let owners = "-n web get deployment web -o jsonpath={.metadata.ownerReferences[*].name}";
    eventually("the anchor", async || node.kubectl(owners).ok().await == "web-1 kube-system").await;
    node.roll_out_web("two").await;
}

#[tokio::test]
#[ignore = "slow tier, in containers"]
async fn with_one_member_it_comes_up_cleanly_and_can_grow_to_three() {
    let node = Node::get().await;
    node.clear().await;
    node.kubectl(&format!("apply -f {}", node.release("install-single-member.yaml"))).ok().await;
    node.until_settled().await;
    node.roll_out_web("one").await;
    node.assert_clean().await;
    node.assert_members(1).await;

    let before = node.web_identities().await;
    node.install().await;
    node.assert_members(3).await;
    assert_eq!(node.web_identities().await, before);
}

#[tokio::test]
#[ignore = "slow tier, in containers"]
async fn beside_olm_the_default_install_harms_nothing_and_names_the_file_to_use() {
    let node = Node::get().await;
    node.clear().await;
    let extensions = crd(DEFAULT_GROUP, "clusterextensions", "ClusterExtension", "v1").to_string();
    node.kubectl("apply -f -").stdin(extensions.clone()).ok().await;
    let is_served = async || node.kubectl("get clusterextensions").run().await.code == Some(0);
    eventually("OLM's API", is_served).await;
    let chart = project_path("deploy/chart");
    let refusal = node.command(Program::Helm, &format!("install objectset {chart}")).fails().await;
    assert_says(&refusal, &["--set apiGroup="]);

    let (default, beside) = (node.release("install.yaml"), node.release("install-beside-olm.yaml"));
    node.kubectl(&format!("apply -f {default}")).ok().await;
    node.system("rollout status statefulset/objectset-etcd").await;
    assert_says(&node.system("logs deploy/objectset-apiserver").await, &["install-beside-olm.yaml"]);
    assert!(is_served().await);
    let team_role = async || node.kubectl("get clusterrole objectset-team -o jsonpath={.rules}").ok().await;
    eventually("the role to be emptied", async || !team_role().await.contains("olm.")).await;
    node.kubectl("create namespace passing").ok().await;
    node.kubectl("delete namespace passing").ok().await;

    node.kubectl(&format!("apply -f {beside}")).ok().await;
    node.until_settled().await;
    node.roll_out_web("one").await;
    assert!(is_served().await && team_role().await.contains("objectset.operatorframework.io"));
    assert!(
        !node.kubectl(&format!("get apiservice v1.{DEFAULT_GROUP} -o yaml")).ok().await.contains("/store")
    );
    for what in ["cod --all", "cos --all", "namespace objectset-data", &format!("-f {beside}")] {
        node.kubectl(&format!("delete {what}")).ok().await;
    }
    node.kubectl("delete -f -").stdin(extensions).ok().await;
    let registered = async || node.kubectl("get apiservices -o name").ok().await;
    eventually("no APIService to be left", async || !registered().await.contains("operatorframework")).await;
    // Refreshes kubectl's cache, in which `cod` still means the other group.
    node.kubectl("api-resources").ok().await;
}
