//! The official Python and JavaScript clients.

use std::fs;

use serde_json::json;

use super::greeting;
use crate::harness::{Cluster, Command, eventually, lease, project_path, tools};

/// Runs a language's script, and restarts the server while the script watches.
async fn check(cluster: &Cluster, language: &str, interpreter: &str, script: &str) {
    let folder = tools(language).await;
    // Node.js looks for packages beside the script.
    let copy = folder.join(script);
    fs::copy(project_path(&format!("tests/tools/{script}")), &copy).unwrap();
    let mut template = greeting(language, "");
    template["metadata"]["labels"] = json!({"client": language});
    let args = [copy.to_str().unwrap(), &cluster.api_group, &template.to_string()];
    let command = Command::new(folder.join("bin").join(interpreter), &args);
    let mut client = command.kubeconfig(&cluster.kubeconfig).spawn();
    let path = cluster.path(&format!("clusterobjectdeployments/{language}-b"));
    let mark = async |step: &str| {
        let patch = json!({"metadata": {"annotations": {"step": step}}});
        eventually("the patch", async || cluster.http().merge_patch(&path, &patch).send().await.code == 200)
            .await;
    };

    let mut said = client.read_until(&format!("page {language}-c")).await;
    mark("before").await;
    said += &client.read_until("before").await;
    cluster.restart_server(false).await;
    mark("between").await;
    mark("after").await;
    said += &client.read_until("deleted").await;
    let expected = "created X-a, created X-b, created X-c, patched 7, page X-a X-b, page X-c, \
                    MODIFIED before, MODIFIED between, MODIFIED after, deleted 404";
    assert_eq!(said.trim().replace('\n', ", "), expected.replace('X', language));
}

#[tokio::test]
#[ignore = "slow tier"]
async fn each_client_creates_patches_pages_watches_through_a_restart_and_deletes() {
    let cluster = lease().await;
    cluster.restart_server(false).await;
    check(&cluster, "python", "python", "client.py").await;
    check(&cluster, "javascript", "node", "client.mts").await;
}
