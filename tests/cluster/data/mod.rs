//! Nothing that the manifests cannot rebuild is lost, unless somebody has asked for exactly that.

mod collector;
mod giving_up;
mod kept;
mod overwriting;
mod slips;

use objectset_openapi::keys;
use serde_json::{Value, json};

use crate::{
    harness::{build, eventually},
    plugin::assert_says,
    rollout::app::{App, annotated, controlled_by, is_anchored, items, owners, path, with},
    upgrades::{app, hook, list, named},
};

impl App {
    fn claim(&self, name: &str) -> Value {
        build::volume_claim(self.name, name)
    }

    fn login(&self, password: &str) -> Value {
        self.secret("login", json!({"stringData": {"password": password}}))
    }

    /// A StatefulSet of two pods, with this policy for its claims once it is deleted.
    fn database(&self, when_deleted: &str) -> Value {
        let spec =
            json!({"replicas": 2, "persistentVolumeClaimRetentionPolicy": {"whenDeleted": when_deleted}});
        with(self.stateful_set("a"), json!({"spec": spec}))
    }

    /// The claims of [`Self::database`], once Kubernetes has made them and given them their `owners`.
    async fn database_claims(&self, owners: usize) -> [Value; 2] {
        let has_owners = |claim: &Value| items(&claim["metadata"]["ownerReferences"]).len() == owners;
        let claim = async |name| self.until(&self.claim(name), "its owners", has_owners).await;
        [claim("data-web-0").await, claim("data-web-1").await]
    }

    /// Creates an object as the operator of an installed `owner` would.
    async fn create_under(&self, owner: &Value, object: Value) -> Value {
        self.apply(&with(object, controlled_by(&self.get(owner).await))).await
    }

    /// Returns once the garbage collector has dealt with all that was deleted before.
    async fn until_collected(&self) {
        let owner = self.apply(&self.config("bait-owner", "")).await;
        let bait = self.create_under(&owner, self.config("bait", "")).await;
        self.delete(&owner).await;
        self.until_gone(&bait).await;
    }

    /// Checks that these objects outlast the garbage collector.
    async fn assert_kept(&self, objects: &[&Value]) {
        self.until_collected().await;
        self.assert_intact(objects).await;
    }

    async fn assert_gone(&self, objects: &[&Value]) {
        for object in objects {
            assert!(!self.exists(object).await, "{} stays", path(object));
        }
    }

    /// `kubectl ARGS`, with arguments that hold no spaces.
    async fn kubectl(&self, args: &str) -> String {
        self.cluster.kubectl(&Vec::from_iter(args.split(' '))).ok().await
    }
}

/// The objects that a section of the plugin's output names.
pub fn section<'a>(output: &'a str, title: &str) -> Vec<&'a str> {
    let lines = output.lines().skip_while(|line| !line.starts_with(title)).skip(1);
    lines.map_while(|line| line.strip_prefix("  ")?.split(": ").next()).collect()
}
