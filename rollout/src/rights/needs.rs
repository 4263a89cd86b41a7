//! The rights that a revision needs, from its manifests.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::rbac::v1::PolicyRule;
use objectset_openapi::v1::ClusterObjectSet;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    base::{Identity, ObjectId, ObjectType, Resource, items},
    desired::{Content, Manifest, SecretId, inventory::Entry, is_rollback, is_torn_down},
    observed::Sources,
    rights::Right,
};

const RBAC: &str = "rbac.authorization.k8s.io";
/// The rights in one revision's roles and bindings that are spelled out. Further ones need `escalate` or `bind`.
const MOST_GRANTED: usize = 50_000;

/// What an account must be allowed, for the sake of one object.
#[derive(Debug, PartialEq)]
pub struct Need {
    pub(crate) object: ObjectId,
    pub(super) purpose: NeedPurpose,
}

#[derive(Debug, PartialEq)]
pub(super) enum NeedPurpose {
    /// To look after the object.
    Manage(Arc<Resource>),
    /// To read a referenced Secret, and to own a packed one.
    Read {
        is_packed: bool,
    },
    /// To hand these rules out in the object's namespace. RBAC allows that to whoever has them, or else `waiver`.
    Grant {
        rules: Arc<[PolicyRule]>,
        waiver: Right,
    },
    /// To bind a role whose rules are not known here.
    Bind(Right),
    Other(Vec<Right>),
}

/// What will do in place of a need's rights.
pub enum Waiver {
    /// This one right.
    Right(Right),
    /// All that a role of the cluster grants.
    RulesOf {
        /// The role's namespace. Empty for a ClusterRole.
        namespace: String,
        /// The role's name.
        name: String,
        /// Where it is bound. Empty for the whole cluster.
        scope: String,
    },
}

impl Need {
    /// The rights that it takes.
    pub fn rights(&self) -> Vec<Right> {
        let id = &self.object;
        let on_object = |verbs: &[&str], plural: &str, namespace: &str| {
            verbs.iter().map(|verb| Right::new(verb, &id.group, plural, namespace, &id.name)).collect()
        };
        match &self.purpose {
            NeedPurpose::Manage(resource) => {
                // Kubernetes authorizes a request for a Namespace as one inside of it.
                let namespace = match resource.namespaced {
                    true => &id.namespace,
                    false if id.is_namespace() => &id.name,
                    false => "",
                };
                on_object(&["get", "create", "patch", "delete"], &resource.plural, namespace)
            }
            NeedPurpose::Read { is_packed: false } => on_object(&["get"], "secrets", &id.namespace),
            NeedPurpose::Read { is_packed: true } => {
                on_object(&["get", "patch", "delete"], "secrets", &id.namespace)
            }
            NeedPurpose::Grant { rules, .. } => {
                rules.iter().flat_map(|rule| Right::all_in(rule, &id.namespace)).collect()
            }
            NeedPurpose::Bind(right) => vec![right.clone()],
            NeedPurpose::Other(rights) => rights.clone(),
        }
    }

    /// What will do instead.
    pub fn waiver(&self) -> Option<Waiver> {
        match &self.purpose {
            NeedPurpose::Grant { waiver, .. } => Some(Waiver::Right(waiver.clone())),
            NeedPurpose::Bind(Right { namespace: scope, resource, name, .. }) => Some(Waiver::RulesOf {
                namespace: if resource == "roles" { scope.clone() } else { String::new() },
                name: name.clone(),
                scope: scope.clone(),
            }),
            NeedPurpose::Manage(_) | NeedPurpose::Read { .. } | NeedPurpose::Other(_) => None,
        }
    }

    /// Whether it is about the object itself, and not what that grants or is read from.
    pub(crate) fn is_management(&self) -> bool {
        matches!(self.purpose, NeedPurpose::Manage(_))
    }

    /// Whether meeting it shows that the account may write the object. A definition among the manifests could
    /// give any kind any plural, so only what the cluster serves counts.
    pub(crate) fn proves_writable(&self) -> bool {
        matches!(&self.purpose, NeedPurpose::Manage(resource) if !resource.type_.version.is_empty())
    }

    /// Whether this right of it is one without which status may tell nothing of the object.
    pub(crate) fn is_for_reading(&self, right: &Right) -> bool {
        matches!(self.purpose, NeedPurpose::Manage(_) | NeedPurpose::Read { .. }) && right.verb == "get"
    }
}

/// What the needs of a revision or a template are made from.
pub(crate) struct Declarant<'a> {
    /// `None` for a template. It writes nothing, so it only has to show which objects it may claim.
    pub set: Option<&'a ClusterObjectSet>,
    pub content: &'a Content,
    pub objects: Vec<&'a Entry>,
    /// The definitions of the older revisions that are still there.
    pub earlier_definitions: Vec<&'a Manifest>,
}

impl Declarant<'_> {
    /// Every need. An object of a kind that is neither served nor defined here has none.
    pub fn needs(&self, sources: &Sources) -> Vec<Need> {
        if self.set.is_some_and(is_torn_down) && self.objects.is_empty() {
            return Vec::new();
        }
        let definitions = self.content.manifests().filter(|each| each.id.is_definition());
        let definitions: Vec<_> =
            definitions.filter_map(|each| Some((&each.id, each.json.decode::<Value>().ok()?))).collect();
        let defined: Vec<_> =
            definitions.iter().map(|(_, it)| Arc::new(Resource::defined_by(it, ""))).collect();
        let managed = self.objects.iter().filter_map(|Entry { id, type_, .. }| {
            let own = || defined.iter().find(|each| id.is(&each.type_.group, &each.type_.kind));
            let resource = sources.cache.resource(type_).or_else(own)?;
            Some(Need { object: id.clone(), purpose: NeedPurpose::Manage(resource.clone()) })
        });
        let Some(set) = self.set else { return managed.collect() };
        let mut needs: Vec<_> =
            managed.chain(references(set, sources)).chain(soak(set, self.content)).collect();
        // A rollback rewrites no objects.
        let migrating = definitions.iter().filter(|_| !is_rollback(set));
        needs.extend(migrating.filter_map(|(id, declared)| self.migration(id, declared)));
        needs.extend(grants(self.content));
        needs
    }

    /// A definition that drops a version may have its stored objects rewritten.
    fn migration(&self, id: &ObjectId, declared: &Value) -> Option<Need> {
        let is_declared =
            |old: &Value| items(&declared["spec"]["versions"]).iter().any(|it| it["name"] == old["name"]);
        let earlier = self.earlier_definitions.iter().filter(|each| each.id == *id);
        earlier
            .filter_map(|each| each.json.decode::<Value>().ok())
            .find(|earlier| !items(&earlier["spec"]["versions"]).iter().all(is_declared))?;
        let Resource { type_, plural, .. } = Resource::defined_by(declared, "");
        let rights = vec![
            Right::new("list", &type_.group, &plural, "", ""),
            Right::new("patch", &type_.group, &plural, "", ""),
            to_drop_stored_versions(id),
        ];
        Some(Need { object: id.clone(), purpose: NeedPurpose::Other(rights) })
    }
}

/// The right to take a version out of a definition's `status.storedVersions`.
pub(super) fn to_drop_stored_versions(definition: &Identity) -> Right {
    Right::new("patch", &definition.group, "customresourcedefinitions/status", "", &definition.name)
}

/// Each Secret that the set refers to is read, and a packed one is owned.
fn references(set: &ClusterObjectSet, sources: &Sources) -> Vec<Need> {
    let mut ids =
        Vec::from_iter(set.secret_references().map(|each| SecretId::of(each, sources.secret_namespace)));
    ids.retain(SecretId::has_valid_namespace);
    ids.sort();
    ids.dedup();
    let need = |id: SecretId| Need {
        purpose: NeedPurpose::Read { is_packed: sources.secrets.is_packed(&id) },
        object: Identity::new(&ObjectType::new("v1", "Secret"), id.namespace, id.name),
    };
    ids.into_iter().map(need).collect()
}

/// A soak counts the restarts of each workload's containers.
fn soak(set: &ClusterObjectSet, content: &Content) -> impl Iterator<Item = Need> {
    let soaks = set.spec.min_ready_seconds.is_some_and(|seconds| seconds > 0);
    let workloads =
        content.manifests().filter(move |each| soaks && each.id.is_workload() && each.hook.is_none());
    workloads.map(|Manifest { id, .. }| Need {
        object: id.clone(),
        purpose: NeedPurpose::Other(vec![Right::new("list", "", "pods", &id.namespace, "")]),
    })
}

/// What RBAC demands of whoever writes the roles and the bindings among the manifests.
fn grants(content: &Content) -> Vec<Need> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct RoleOrBinding {
        rules: Option<Vec<PolicyRule>>,
        role_ref: Value,
    }
    let plural = |kind: &str| format!("{}s", kind.to_lowercase());
    let all = content.manifests().filter(|each| &*each.id.group == RBAC);
    let (bindings, roles): (Vec<_>, Vec<_>) = all.partition(|each| each.id.kind.ends_with("Binding"));
    let (mut needs, mut known, mut room) = (Vec::new(), HashMap::new(), MOST_GRANTED);
    let mut fits = |rules: &Arc<[PolicyRule]>| {
        let count = rules.iter().map(Right::count_in).fold(0, usize::saturating_add);
        room.checked_sub(count).map(|rest| room = rest).is_some()
    };
    for Manifest { id, json, aggregated, .. } in roles {
        let rules: Arc<[_]> =
            json.decode::<RoleOrBinding>().unwrap_or_default().rules.unwrap_or_default().into();
        let waiver = Right::new("escalate", RBAC, &plural(&id.kind), &id.namespace, &id.name);
        // An aggregated role could come to hold anything.
        let purpose = if !aggregated && fits(&rules) {
            known.insert((&*id.kind, &*id.namespace, &*id.name), rules.clone());
            NeedPurpose::Grant { rules, waiver }
        } else {
            NeedPurpose::Other(vec![waiver])
        };
        needs.push(Need { object: id.clone(), purpose });
    }
    for Manifest { id, json, .. } in bindings {
        let role = json.decode::<RoleOrBinding>().unwrap_or_default().role_ref;
        let Some((kind, name)) = role["kind"].as_str().zip(role["name"].as_str()) else { continue };
        let bind = Right::new("bind", RBAC, &plural(kind), &id.namespace, name);
        let namespace = if kind == "Role" { &*id.namespace } else { "" };
        let purpose = match known.get(&(kind, namespace, name)) {
            Some(rules) if fits(rules) => NeedPurpose::Grant { rules: rules.clone(), waiver: bind },
            Some(_) => NeedPurpose::Other(vec![bind]),
            None => NeedPurpose::Bind(bind),
        };
        needs.push(Need { object: id.clone(), purpose });
    }
    needs
}
