//! What is inside a Namespace or a definition, as the cluster lists it just before a deletion.

use std::collections::{HashMap, HashSet};

use k8s_openapi::{Resource as _, apimachinery::pkg::apis::meta::v1::OwnerReference};
use objectset_openapi::limits::PACKED_DIGEST_CHARS;
use objectset_openapi::v1::ClusterObjectSet;

use crate::{
    base::{Identity, ObjectId},
    desired::{Keep, meta::controller_among},
    observed::Live,
};

/// How far a chain of owners is followed. An object at the end of a longer one counts as staying.
const OWNER_DEPTH: usize = 16;

/// The objects in a Namespace, or of a definition's kind, and their owners. The controller fills it in.
#[derive(Debug, Default)]
pub struct Contents {
    inside: Vec<String>,
    /// By UID: the objects inside, and those of their owners that are outside. `None` for one that is gone.
    known: HashMap<String, Option<Item>>,
    /// Owners that have not been looked for yet, each with the namespace of its dependent.
    wanted: Vec<(OwnerReference, String)>,
    /// An aggregated API that is down, so that not even its kinds are known.
    pub dead_api: Option<String>,
    /// Why a known kind could not be listed.
    pub failure: Option<String>,
}

#[derive(Debug)]
struct Item {
    id: ObjectId,
    owners: Vec<OwnerReference>,
    kept: bool,
    released_by: Option<String>,
    is_anchored: bool,
    terminating: bool,
}

/// The teardown that looks into a container.
pub(crate) struct Leaving<'a> {
    pub group: &'a str,
    /// The UIDs of its revisions.
    pub revisions: HashSet<&'a str>,
    /// The objects that they declare.
    pub objects: HashSet<&'a Identity>,
    /// Nobody has given up what the container holds.
    pub spares_data: bool,
}

/// What [`Contents`] mean for the deletion of their container.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// An object that is annotated to be kept, in words.
    pub kept: Option<String>,
    /// What the deletion must not take along but may be gone in a moment, in words: an object of another
    /// group, or a kind that could not be listed.
    pub doubt: Option<String>,
    /// What the container is in use by, in words.
    pub user: Option<String>,
}

impl Usage {
    /// The same findings for an account, which may have no right to list what the server has listed.
    pub fn without_names(self) -> Self {
        let hide = |finding: Option<String>, words: &str| finding.map(|_| words.into());
        Self {
            kept: hide(self.kept, "an object"),
            doubt: hide(self.doubt, "an object of another group, or of a kind that cannot be listed"),
            user: hide(self.user, "another object"),
        }
    }
}

impl Contents {
    /// The most objects that are looked at. More than that count as a failure.
    pub const LIMIT: usize = 100_000;

    /// Adds an object that is inside. Returns false once there are too many.
    pub fn add(&mut self, live: Live) -> bool {
        self.inside.push(live.version.uid.clone());
        self.remember(live);
        if self.inside.len() > Self::LIMIT {
            self.failure = Some(format!("more than {} objects", Self::LIMIT));
        }
        self.inside.len() <= Self::LIMIT
    }

    /// An owner to look for, with the namespace of its dependent. Ask once everything inside was added.
    pub fn next_owner(&mut self) -> Option<(OwnerReference, String)> {
        std::iter::from_fn(|| self.wanted.pop()).find(|(owner, _)| !self.known.contains_key(&owner.uid))
    }

    /// Takes whatever the cluster has under an owner's name.
    pub fn add_owner(&mut self, owner: &OwnerReference, found: Option<Live>) {
        match found.filter(|live| live.version.uid == owner.uid) {
            Some(live) => self.remember(live),
            None => drop(self.known.insert(owner.uid.clone(), None)),
        }
    }

    /// Takes an object as it will be once its revision has released it.
    pub(crate) fn assume_released(&mut self, id: &Identity, kept: bool) {
        for item in self.known.values_mut().flatten().filter(|item| *item.id == *id) {
            item.owners.retain(|owner| owner.kind != ClusterObjectSet::KIND);
            item.kept |= kept;
            item.is_anchored = false;
        }
    }

    fn remember(&mut self, live: Live) {
        let released_by = live.released_by().map(String::from);
        let Live { id, version, owners, keep, is_keep_declared, is_anchored, terminating, .. } = live;
        let others = owners.iter().filter(|owner| owner.kind != ClusterObjectSet::KIND);
        self.wanted.extend(others.map(|owner| (owner.clone(), id.namespace.clone())));
        let is_data = id.is_volume() || (released_by.is_some() && is_keep_declared);
        let kept = keep == Keep::Always || (keep == Keep::InUse && is_data);
        let item = Item { id, owners, kept, released_by, is_anchored, terminating: terminating.is_some() };
        self.known.insert(version.uid, Some(item));
    }

    pub(crate) fn usage(&self, leaving: &Leaving) -> Usage {
        let items = self.inside.iter().filter_map(|uid| self.known.get(uid)?.as_ref());
        let items = items.filter(|item| !item.terminating);
        let openshift = items.clone().any(|item| item.id.is("", "ConfigMap") && item.id.name == OPENSHIFT_CA);
        let of_other_group = |item: &Item| {
            let owner =
                controller_among(&item.owners).filter(|owner| owner.kind == ClusterObjectSet::KIND)?;
            (!leaving.revisions.contains(&*owner.uid))
                .then(|| format!("{}, which {} controls", item.id, owner.name))
        };
        let mut going = HashMap::new();
        let user = items.clone().find(|item| {
            !is_in_every_namespace(&item.id, openshift)
                && !self.is_going(item, leaving, &mut going, OWNER_DEPTH)
        });
        let unlisted = self.failure.as_ref().map(|failure| format!("what cannot be listed ({failure})"));
        let dead_api = self.dead_api.as_ref().map(|api| format!("whatever {api} serves, which is down"));
        // Discovery goes on listing an APIService for a moment after the teardown has deleted it.
        let unserved = dead_api.clone().filter(|_| leaving.spares_data);
        let is_kept =
            |item: &&Item| item.kept || item.released_by.as_ref().is_some_and(|by| by != leaving.group);
        Usage {
            kept: items.clone().find(is_kept).map(|item| discreetly(&item.id)),
            doubt: items.clone().find_map(of_other_group).or(unlisted).or(unserved),
            user: user.map(|item| discreetly(&item.id)).or(dead_api),
        }
    }

    /// Whether the teardown or the garbage collector is about to delete the object in any case.
    fn is_going<'a>(
        &'a self,
        item: &'a Item,
        leaving: &Leaving,
        going: &mut HashMap<&'a str, bool>,
        depth: usize,
    ) -> bool {
        if controller_among(&item.owners).is_some_and(|owner| leaving.revisions.contains(&*owner.uid)) {
            // Whether a container goes is the very question.
            let is_container = item.id.is_namespace() || item.id.is_definition();
            return !item.kept && !is_container && leaving.objects.contains(&*item.id);
        }
        let owner_goes = |owner: &'a OwnerReference| {
            if let Some(known) = going.get(&*owner.uid) {
                return *known;
            }
            let goes = match self.known.get(&owner.uid) {
                Some(None) => true,
                Some(Some(owner)) => owner.terminating || self.is_going(owner, leaving, going, depth - 1),
                None => false,
            };
            going.insert(&owner.uid, goes);
            goes
        };
        depth > 0 && !item.is_anchored && !item.owners.is_empty() && item.owners.iter().all(owner_goes)
    }
}

/// The ConfigMap that OpenShift, and nothing else, puts into every namespace.
const OPENSHIFT_CA: &str = "openshift-service-ca.crt";
const OPENSHIFT_ACCOUNTS: [&str; 4] = ["builder", "default", "deployer", "pipeline"];

/// Whether the cluster itself puts such an object into namespaces, so that it shows no use.
/// An object in words that may go into an Event. A packed Secret's name ends in a digest of its content, from which a
/// short password can be worked out.
fn discreetly(id: &Identity) -> String {
    let is_digest =
        |end: &str| end.len() == PACKED_DIGEST_CHARS && end.bytes().all(|it| it.is_ascii_hexdigit());
    match id.is_secret() && id.name.rsplit('-').next().is_some_and(is_digest) {
        true => "a packed Secret".into(),
        false => id.to_string(),
    }
}

fn is_in_every_namespace(id: &Identity, openshift: bool) -> bool {
    let name = id.name.as_str();
    match (&*id.group, id.kind.as_str()) {
        ("", "Endpoints" | "Event") | ("events.k8s.io", "Event") | ("coordination.k8s.io", "Lease") => true,
        ("", "ServiceAccount") => name == "default" || (openshift && OPENSHIFT_ACCOUNTS.contains(&name)),
        ("", "ConfigMap") => ["kube-root-ca.crt", OPENSHIFT_CA].contains(&name),
        ("", "Secret") => {
            let account = name.split_once("-dockercfg-").or(name.split_once("-token-"));
            openshift && account.is_some_and(|(account, _)| OPENSHIFT_ACCOUNTS.contains(&account))
        }
        ("rbac.authorization.k8s.io" | "authorization.openshift.io", "RoleBinding") => {
            ["system:deployers", "system:image-builders", "system:image-pullers"].contains(&name)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::{base::ObjectType, observed::Observation};

    /// An object is `Kind name`, and its name is its UID.
    fn live(object: &str, owners: &[&str]) -> Live {
        let reference = |owner: &&str| {
            let (kind, name) = owner.split_once(' ').unwrap();
            json!({"apiVersion": "v1", "kind": kind, "name": name, "uid": name, "controller": true})
        };
        let (kind, name) = object.split_once(' ').unwrap();
        let metadata = json!({"name": name, "uid": name, "ownerReferences": Vec::from_iter(owners.iter().map(reference))});
        Observation::parse(
            &Arc::new(ObjectType::new("v1", kind)),
            json!({"metadata": metadata}).to_string().into(),
        )
        .unwrap()
        .live
    }

    /// The first user among the objects `inside`, where the cluster has the objects `outside` as well.
    fn user(inside: &[(&str, &[&str])], outside: &[(&str, &[&str])]) -> Option<String> {
        let mut contents = Contents::default();
        inside.iter().for_each(|(object, owners)| assert!(contents.add(live(object, owners))));
        while let Some((owner, _)) = contents.next_owner() {
            let found = outside
                .iter()
                .map(|(object, owners)| live(object, owners))
                .find(|each| each.id.name == owner.name);
            contents.add_owner(&owner, found);
        }
        let declared = [live("Deployment d", &[]).id, live("Namespace n", &[]).id];
        let objects = declared.iter().map(|id| &**id).collect();
        contents
            .usage(&Leaving { group: "ours", revisions: ["ours"].into(), objects, spares_data: true })
            .user
    }

    #[test]
    fn what_goes_with_our_objects_is_no_use() {
        let ours: &[&str] = &["ClusterObjectSet ours"];
        let pods: &[(&str, &[&str])] = &[("Pod p", &["ReplicaSet r"]), ("ReplicaSet r", &["Deployment d"])];
        assert_eq!(user(pods, &[]), None);
        assert_eq!(user(pods, &[("Deployment d", ours)]), None);
        assert_eq!(user(pods, &[("Deployment d", &[])]), Some("Pod p".into()));
        assert_eq!(user(&[("Pod p", &["Job gone", "Job j"])], &[("Job j", &[])]), Some("Pod p".into()));
    }

    #[test]
    fn what_our_namespace_owns_is_a_use() {
        let namespace: &[(&str, &[&str])] = &[("Namespace n", &["ClusterObjectSet ours"])];
        assert_eq!(user(&[("Secret s", &["Namespace n"])], namespace), Some("Secret s".into()));
    }

    #[test]
    fn a_copy_of_one_of_our_objects_is_a_use() {
        assert_eq!(
            user(&[("Deployment copy", &["ClusterObjectSet ours"])], &[]),
            Some("Deployment copy".into())
        );
    }

    #[test]
    fn objects_that_own_each_other_are_a_use() {
        assert_eq!(user(&[("Pod a", &["Pod b"]), ("Pod b", &["Pod a"])], &[]), Some("Pod a".into()));
    }

    #[test]
    fn what_the_cluster_puts_there_is_no_use() {
        let plain =
            |objects: &[&str]| user(&Vec::from_iter(objects.iter().map(|each| (*each, &[][..]))), &[]);
        assert_eq!(plain(&["ServiceAccount default", "ConfigMap kube-root-ca.crt", "Endpoints e"]), None);
        assert_eq!(
            plain(&[
                "ServiceAccount builder",
                "Secret builder-dockercfg-x",
                "ConfigMap openshift-service-ca.crt"
            ]),
            None
        );
        assert_eq!(plain(&["ServiceAccount builder"]), Some("ServiceAccount builder".into()));
    }
}
