//! One verb on one thing, and how RBAC's rules grant it.

use std::hash::Hash;

use k8s_openapi::api::rbac::v1::PolicyRule;

const ALL: &str = "*";

/// One verb on one resource or URL. As in a rule, any part may be `*`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Right {
    /// Where it applies. Empty for the whole cluster.
    pub namespace: String,
    /// The API group.
    pub group: String,
    /// The resource, with its subresource after a slash.
    pub resource: String,
    /// The object. Empty for any.
    pub name: String,
    /// A URL that is no resource. With one, the parts above are empty.
    pub url: String,
    /// The verb.
    pub verb: String,
}

fn texts(list: &Option<Vec<String>>) -> &[String] {
    list.as_deref().unwrap_or_default()
}

impl Right {
    pub(super) fn new(verb: &str, group: &str, resource: &str, namespace: &str, name: &str) -> Self {
        let [verb, group, resource, namespace, name] =
            [verb, group, resource, namespace, name].map(String::from);
        Self { namespace, group, resource, name, url: String::new(), verb }
    }

    /// The same right on every object of its resource.
    pub fn for_any_name(&self) -> Self {
        Self { name: String::new(), ..self.clone() }
    }

    /// Each right that a rule grants in a namespace, or with none in the whole cluster.
    pub fn all_in<'a>(rule: &'a PolicyRule, namespace: &'a str) -> impl Iterator<Item = Self> + 'a {
        const ANY_NAME: &[String] = &[String::new()];
        let names = Some(texts(&rule.resource_names)).filter(|names| !names.is_empty()).unwrap_or(ANY_NAME);
        rule.verbs.iter().flat_map(move |verb| {
            let on_resources = texts(&rule.api_groups).iter().flat_map(move |group| {
                texts(&rule.resources).iter().flat_map(move |resource| {
                    names.iter().map(move |name| Self::new(verb, group, resource, namespace, name))
                })
            });
            let on_url = |url: &String| Self { url: url.clone(), verb: verb.clone(), ..Self::default() };
            on_resources.chain(texts(&rule.non_resource_urls).iter().map(on_url))
        })
    }

    /// How many rights [`Self::all_in`] gives, without making them.
    pub(super) fn count_in(rule: &PolicyRule) -> usize {
        let [groups, resources, names, urls] =
            [&rule.api_groups, &rule.resources, &rule.resource_names, &rule.non_resource_urls]
                .map(|list| texts(list).len());
        let things = groups.saturating_mul(resources).saturating_mul(names.max(1)).saturating_add(urls);
        things.saturating_mul(rule.verbs.len())
    }

    /// Whether a rule grants it, where that rule applies.
    pub fn is_in(&self, rule: &PolicyRule) -> bool {
        let has = |list: &[String], wanted: &str| list.iter().any(|each| each == ALL || each == wanted);
        if !has(&rule.verbs, &self.verb) {
            return false;
        }
        if !self.url.is_empty() {
            let covers = |url: &String| {
                url.strip_suffix(ALL).map_or(*url == self.url, |start| self.url.starts_with(start))
            };
            return texts(&rule.non_resource_urls).iter().any(covers);
        }
        let (resources, names) = (texts(&rule.resources), texts(&rule.resource_names));
        let subresource = self.resource.split_once('/').map(|(_, subresource)| subresource);
        let is_its_subresource =
            |each: &String| subresource.is_some() && each.strip_prefix("*/") == subresource;
        has(texts(&rule.api_groups), &self.group)
            && (has(resources, &self.resource) || resources.iter().any(is_its_subresource))
            && (names.is_empty() || names.contains(&self.name))
    }

    /// Whether it stands for more than one thing or verb.
    pub(super) fn is_broad(&self) -> bool {
        self.name.is_empty()
            || [&self.group, &self.resource, &self.verb].iter().any(|part| part.contains(ALL))
    }
}
