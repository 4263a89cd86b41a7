//! Tells whether a write is refused because of an object that the same upgrade drops.
//!
//! No dry run can leave an object out. So the refusal must point to it, and the manifest must be accepted in its place.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    base::{ObjectId, items, quantity},
    desired::Manifest,
    write::{Apply, in_place::without_allocations},
};

/// The dropped objects that are read for one refusal.
const MOST_SUSPECTS: usize = 10;
const NODE_PORTS: &str = "services.nodeports";
/// The members, at any depth of a spec, that hold host names.
const HOST_FIELDS: [&str; 8] =
    ["dnsNames", "domain", "domains", "fqdn", "host", "hostname", "hostnames", "hosts"];

/// The proof that a dropped object stands in a manifest's way.
#[derive(Clone, Debug)]
pub struct Predecessor {
    /// The object.
    pub id: ObjectId,
    /// The UID that the proof holds for.
    pub uid: String,
    /// The server's refusal.
    pub reason: String,
    /// Any object of its kind would have done as well.
    pub holds_quota: bool,
}

/// What the server says that a write lacks.
pub struct Shortage<'a> {
    apply: &'a Apply,
    message: &'a str,
    hosts: BTreeSet<String>,
}

/// How a dropped object is known to hold what is lacking.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holding {
    /// It counts against the quota.
    Quota,
    /// A node port or an address.
    Allocation,
    /// It is in the same namespace, and the refusal names it, or a host that it has too.
    Named,
    /// It has one of the hosts too, which may be a coincidence.
    SharedHost,
}

impl Apply {
    /// What a refusal with this message lacks.
    pub fn shortage<'a>(&'a self, message: &'a str) -> Shortage<'a> {
        Shortage { apply: self, message, hosts: hosts(&self.object(None).unwrap_or_default()) }
    }
}

impl Shortage<'_> {
    /// The dropped objects that are worth a look, the likeliest first.
    pub fn suspects(&self) -> Vec<&ObjectId> {
        let (id, options) = (self.apply.id(), &self.apply.options);
        let is_alike =
            |each: &&Manifest| each.id.is(&id.group, &id.kind) && each.id.namespace == id.namespace;
        if let Some(quotas) = exceeded_quotas(self.message) {
            let mut alike = Vec::from_iter(options.dropped.iter().filter(is_alike));
            // Objects that are refused together must not all make room for one.
            let start = options.position.checked_rem(alike.len()).unwrap_or(0);
            alike.rotate_left(start);
            alike.sort_by_key(|each| each.is_likely_to_stay());
            let suffice =
                quotas.iter().all(|it| it.resource == NODE_PORTS || it.excess <= alike.len() as f64);
            return alike.into_iter().filter(|_| suffice).map(|each| &each.id).take(MOST_SUSPECTS).collect();
        }
        let of_kind = options.dropped.iter().filter(|each| each.id.is(&id.group, &id.kind));
        let judged = of_kind.map(|each| (self.holding(&each.json.decode().unwrap_or_default()), &each.id));
        // Only the live Service shows what the cluster has allocated to it.
        let mut judged =
            Vec::from_iter(judged.filter(|(holding, _)| holding.is_some() || self.lacks_allocation()));
        judged.sort_by_key(|(holding, _)| holding.map_or(u8::MAX, |holding| holding as u8));
        judged.into_iter().map(|(_, id)| id).take(MOST_SUSPECTS).collect()
    }

    fn lacks_allocation(&self) -> bool {
        self.apply.id().is_service() && self.message.contains("already allocated")
    }

    /// Any refusal quotes the manifest's own name and namespace, so those say nothing.
    fn names(&self, name: &str) -> bool {
        let (id, is_separator) = (self.apply.id(), |it: char| !it.is_alphanumeric() && !"*._-".contains(it));
        let mut words = self.message.split(is_separator).map(|word| word.trim_end_matches('.'));
        name != id.name && name != id.namespace && words.any(|word| word == name)
    }

    /// How a dropped object holds what is lacking, if it does.
    pub fn holding(&self, dropped: &Value) -> Option<Holding> {
        if let Some(quotas) = exceeded_quotas(self.message) {
            let counts = |quota: &ExceededQuota| match quota.resource {
                "services.loadbalancers" => dropped["spec"]["type"] == "LoadBalancer",
                NODE_PORTS => {
                    items(&dropped["spec"]["ports"]).iter().any(|port| port["nodePort"].is_number())
                }
                _ => true,
            };
            return quotas.iter().all(counts).then_some(Holding::Quota);
        }
        if self.lacks_allocation() {
            let declared = self.apply.object(None).ok()?;
            return (without_allocations(declared.clone(), dropped) != declared)
                .then_some(Holding::Allocation);
        }
        let shared = Vec::from_iter(hosts(dropped).into_iter().filter(|host| self.hosts.contains(host)));
        let name = dropped["metadata"]["name"].as_str()?;
        let is_neighbour =
            dropped["metadata"]["namespace"].as_str().unwrap_or_default() == self.apply.id().namespace;
        match is_neighbour && (self.names(name) || shared.iter().any(|host| self.names(host))) {
            true => Some(Holding::Named),
            false => (!shared.is_empty()).then_some(Holding::SharedHost),
        }
    }

    /// The manifest as it would be created without what the `holders` have been allocated, or else under the name of the first.
    pub fn in_place_of(&self, holders: &[&Value]) -> Result<Value, String> {
        let mut object = self.apply.creation()?;
        if self.lacks_allocation() {
            return Ok(holders.iter().fold(object, |object, holder| without_allocations(object, holder)));
        }
        for (holder, field) in
            holders.first().into_iter().flat_map(|holder| [(holder, "name"), (holder, "namespace")])
        {
            object["metadata"][field] = holder["metadata"][field].clone();
        }
        Ok(object)
    }

    /// The manifest as it would be created with other hosts.
    pub fn with_other_hosts(&self) -> Result<Value, String> {
        let mut object = self.apply.creation()?;
        visit_hosts(&mut object["spec"], false, &mut |host| {
            *host = host.replacen('.', "-0.", 1).replace("*-0.", "*.a.")
        });
        Ok(object)
    }
}

/// One resource in which a request exceeds a quota.
pub struct ExceededQuota<'a> {
    pub resource: &'a str,
    excess: f64,
}

/// What is exceeded, if the message is a quota's and the request could fit at all.
pub fn exceeded_quotas(message: &str) -> Option<Vec<ExceededQuota<'_>>> {
    let (_, lists) = message.split_once("exceeded quota: ")?.1.split_once(", requested: ")?;
    let (requested, lists) = lists.split_once(", used: ")?;
    let (used, limited) = lists.split_once(", limited: ")?;
    let exceeded = |(resource, _)| {
        let amount = |list: &str| {
            let (_, amount) = list
                .split(',')
                .filter_map(|each| each.split_once('='))
                .find(|(each, _)| *each == resource)?;
            quantity(&amount.trim().into())
        };
        let (requested, used, limit) = (amount(requested)?, amount(used)?, amount(limited)?);
        (requested <= limit).then_some(ExceededQuota { resource, excess: used + requested - limit })
    };
    requested.split(',').filter_map(|each| each.split_once('=')).map(exceeded).collect()
}

fn hosts(object: &Value) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    visit_hosts(&mut object["spec"].clone(), false, &mut |host| _ = all.insert(host.clone()));
    all
}

fn visit_hosts(value: &mut Value, is_host: bool, visit: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(host) if is_host && host.contains('.') => visit(host),
        Value::Array(items) => items.iter_mut().for_each(|item| visit_hosts(item, is_host, visit)),
        Value::Object(members) => members
            .iter_mut()
            .for_each(|(key, member)| visit_hosts(member, HOST_FIELDS.contains(&key.as_str()), visit)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::write::{
        ApplyOptions,
        tests::{apply_of, manifest},
    };

    fn service(namespace: &str, name: &str) -> String {
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": namespace, "name": name}})
            .to_string()
    }

    #[test]
    fn a_refusal_points_only_to_what_it_names_or_what_would_make_room() {
        let quota = |used| {
            format!("exceeded quota: q, requested: services=1, used: services={used}, limited: services=2")
        };
        for (namespace, name, message, expected) in [
            ("shop", "site", "that belongs to web.".into(), 1),
            ("shop", "web_v2", r#"the name "web_v2" is invalid"#.into(), 0),
            ("bank", "web", r#"services "web" is forbidden"#.into(), 0),
            ("shop", "site", "not in the namespace shop".into(), 0),
            ("shop", "site", quota(3), 2),
            ("shop", "site", quota(4), 0),
            ("bank", "site", quota(2), 0),
        ] {
            let dropped = ["web", "shop"].map(|name| manifest(&service("shop", name))).into();
            let write = Apply {
                options: ApplyOptions { dropped, ..Default::default() },
                ..apply_of(&service(namespace, name))
            };
            assert_eq!(write.shortage(&message).suspects().len(), expected, "{message}");
        }
    }
}
