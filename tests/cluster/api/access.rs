//! Who may call, and what they may do.

use objectset_sandbox::{Authority, Identity};
use serde_json::json;

use super::greeting;
use crate::{
    harness::{Http, Scratch, eventually},
    reference::still,
};

#[tokio::test]
async fn rbac_decides_by_verb_name_and_subresource() {
    let cluster = still().await;
    let collection = cluster.path("clusterobjectdeployments");
    let user = |name| Http::new(&cluster.admin().as_user(name, &["system:authenticated"]));
    let refusal = user("stranger").get(&collection).send().await;
    assert_eq!((refusal.code, &refusal.json()["reason"]), (403, &json!("Forbidden")));

    // kube-apiserver authorizes too, so only a direct call shows that we do.
    let direct = Http::new(&cluster.replicas[0].direct);
    let code = async |method, rest: &str, name| {
        let request =
            direct.request(method, &format!("{collection}{rest}")).header("X-Remote-User", "editor");
        request.json("application/apply-patch+yaml", &greeting(name, "")).send().await.code
    };
    cluster.http().post(&collection, &greeting("granted", "")).ok().await;
    let rule = json!({
        "apiGroups": [cluster.api_group],
        "resources": ["clusterobjectdeployments"],
        "resourceNames": ["granted", "absent"],
        "verbs": ["get", "list", "patch", "escalate"],
    });
    let role = json!({"metadata": {"name": "editor"}, "rules": [rule]});
    cluster.http().post("/apis/rbac.authorization.k8s.io/v1/clusterroles", &role).ok().await;
    cluster
        .kubectl(&["create", "clusterrolebinding", "editor", "--clusterrole=editor", "--user=editor"])
        .ok()
        .await;
    eventually("the grant", async || code("GET", "/granted", "").await == 200).await;

    assert_eq!(code("PATCH", "/granted?fieldManager=a", "granted").await, 200);
    assert_eq!(code("GET", "?fieldSelector=metadata.name%3Dgranted", "").await, 200);
    for (method, rest) in [("GET", ""), ("GET", "/other"), ("GET", "/granted/status"), ("DELETE", "/granted")]
    {
        assert_eq!(code(method, rest, "").await, 403, "{method} {rest}");
    }
    assert_eq!(
        code("PATCH", "/absent?fieldManager=a", "absent").await,
        403,
        "an apply created without the right"
    );
}

#[tokio::test]
async fn only_the_front_proxy_may_name_a_user() {
    let (cluster, dir) = (still().await, Scratch::default());
    let plane = &cluster.control_plane;
    let code = async |identity: Option<Identity>| {
        let http = Http::new(&cluster.replicas[0].direct.with_identity(identity));
        let request = http.get(&cluster.path("clusterobjectsets?limit=1"));
        request.header("X-Remote-User", "admin").header("X-Remote-Group", "system:masters").send().await.code
    };
    let issue = |authority: &Authority, name| Some(authority.issue_client(name, None).unwrap());
    assert_eq!(code(Some(plane.front_proxy.clone())).await, 200);
    assert_eq!(code(None).await, 401);
    assert_eq!(
        code(issue(&Authority::open(&dir, "front-proxy-ca").unwrap(), "front-proxy-client")).await,
        401
    );
    assert_eq!(code(issue(&plane.front_proxy_ca, "another-name")).await, 401);
    // An ordinary client is itself, whatever its headers say.
    assert_eq!(code(issue(&plane.ca, "front-proxy-client")).await, 403);
}
