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
    /// The refusal names it, or a host that it has too.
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
        if exceeded_quotas(self.message).is_some() {
            let mut alike = Vec::from_iter(options.dropped.iter().filter(is_alike).map(|each| &each.id));
            // Objects that are refused together must not all make room for one.
            let start = options.position.checked_rem(alike.len()).unwrap_or(0);
            alike.rotate_left(start);
            return alike.into_iter().take(MOST_SUSPECTS).collect();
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

    fn names(&self, name: &str) -> bool {
        let words =
            self.message.split(|character: char| !character.is_alphanumeric() && !"*.-".contains(character));
        words.map(|word| word.trim_end_matches('.')).any(|word| word == name)
    }

    /// How a dropped object holds what is lacking, if it does.
    pub fn holding(&self, dropped: &Value) -> Option<Holding> {
        if let Some(quotas) = exceeded_quotas(self.message) {
            let counts = |quota: &&str| match *quota {
                "services.loadbalancers" => dropped["spec"]["type"] == "LoadBalancer",
                "services.nodeports" => {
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
        match self.names(name) || shared.iter().any(|host| self.names(host)) {
            true => Some(Holding::Named),
            false => (!shared.is_empty()).then_some(Holding::SharedHost),
        }
    }

    /// The manifest as it would be created under the name of the first of the `holders`, without what any of them
    /// has been allocated.
    pub fn in_place_of(&self, holders: &[&Value]) -> Result<Value, String> {
        let mut object =
            holders.iter().fold(self.apply.creation()?, |object, holder| without_allocations(object, holder));
        for (holder, field) in
            holders.iter().take(1).flat_map(|holder| [(holder, "name"), (holder, "namespace")])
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

/// The resources in which a quota is exceeded, if the message says so and the request could fit at all.
pub fn exceeded_quotas(message: &str) -> Option<Vec<&str>> {
    let (_, amounts) = message.split_once("exceeded quota: ")?.1.split_once(", requested: ")?;
    let (requested, limited) = (amounts.split_once(", used: ")?.0, amounts.split_once(", limited: ")?.1);
    let [requested, limited] =
        [requested, limited].map(|list| list.split(',').filter_map(|each| each.split_once('=')));
    let fits = |((resource, requested), (_, limit)): ((_, &str), (_, &str))| {
        (quantity(&requested.into()) <= quantity(&limit.trim().into())).then_some(resource)
    };
    requested.zip(limited).map(fits).collect()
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
