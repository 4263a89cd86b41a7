//! Kubernetes' URL library. It reads a URL as Go does, which keeps the host, port and path as they are written.

use std::{collections::HashMap, sync::Arc};

use kube_cel::cel::{Value, objects::Opaque};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use crate::{CelError, as_opaque, interpreter::Outcome};

const ESCAPED_IN_PATH: &AsciiSet = &all_but(b"-_.~$&+,/:;=@");

#[derive(Debug, Default, PartialEq, Eq)]
struct Url {
    scheme: String,
    user: String,
    /// With the port, if there is one.
    host: String,
    path: String,
    query: String,
    fragment: String,
}

impl Opaque for Url {
    fn runtime_type_name(&self) -> &str {
        "kubernetes.URL"
    }
}

/// The result of the call, if it is to one of these functions.
pub(crate) fn call(function: &str, arguments: &[Value]) -> Option<Outcome> {
    let url: &Url = match (function, arguments) {
        ("isURL", [Value::String(text)]) => return Some(Ok(Url::parse(text).is_some().into())),
        ("url", [Value::String(text)]) => {
            let (before, fragment) = text.split_once('#').unwrap_or((text, ""));
            let url = Url::parse(text).and(Url::parse(before));
            let url = url.map(|url| Value::Opaque(Arc::new(Url { fragment: fragment.into(), ..url })));
            return Some(url.ok_or_else(|| CelError::evaluate(format!("{text:?} is no URL"))));
        }
        (_, [value]) => as_opaque(value)?,
        _ => return None,
    };
    Some(Ok(match function {
        "getScheme" => url.scheme.as_str().into(),
        "getHost" => url.host.as_str().into(),
        "getHostname" => split_port(&url.host).0.trim_matches(['[', ']']).into(),
        "getPort" => split_port(&url.host).1.into(),
        "getEscapedPath" => url.escaped_path().into(),
        "getQuery" => url.parameters().into(),
        _ => return None,
    }))
}

impl Url {
    /// Reads an absolute URL or an absolute path.
    fn parse(text: &str) -> Option<Self> {
        let is_scheme = |name: &str| {
            name.starts_with(|first: char| first.is_ascii_alphabetic()) && holds_only(name, "+-.")
        };
        let (scheme, rest) = text.split_once(':').filter(|(name, _)| is_scheme(name)).unwrap_or(("", text));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) if !scheme.is_empty() => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            _ if rest.starts_with('/') || text == "*" => ("", rest),
            // What follows the scheme in `mailto:someone` is no path.
            _ if !scheme.is_empty() => ("", ""),
            _ => return None,
        };
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let ascii_host = host.replace(|each: char| !each.is_ascii(), "").replace("%25", "");
        let is_valid = !text.contains(|each: char| each.is_ascii_control())
            && holds_only(user, "-._:~!$&'()*+,;=%@")
            && holds_only(&ascii_host, "-._:~!$&'()*+,;=[]<>\"")
            && (!host.starts_with('[') || split_port(host).0.ends_with(']'))
            && split_port(host).1.bytes().all(|each| each.is_ascii_digit())
            && [user, path].into_iter().all(has_valid_escapes);
        is_valid.then(|| Self {
            scheme: scheme.to_ascii_lowercase(),
            user: user.into(),
            host: host.replace("%25", "%"),
            path: path.into(),
            query: query.into(),
            ..Self::default()
        })
    }

    fn escaped_path(&self) -> String {
        if holds_only(&self.path, "-_.~$&+,/:;=@!'()*[]%") {
            return self.path.clone();
        }
        percent_encode(&percent_decode_str(&self.path).collect::<Vec<_>>(), ESCAPED_IN_PATH).to_string()
    }

    fn parameters(&self) -> HashMap<String, Vec<String>> {
        let decode =
            |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
        let is_valid = |pair: &&str| !pair.is_empty() && !pair.contains(';') && has_valid_escapes(pair);
        let mut parameters = HashMap::<_, Vec<_>>::new();
        for pair in self.query.split('&').filter(is_valid) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            parameters.entry(decode(name)).or_default().push(decode(value));
        }
        parameters
    }
}

fn split_port(host: &str) -> (&str, &str) {
    host.rsplit_once(':').filter(|_| !host.ends_with(']')).unwrap_or((host, ""))
}

/// Whether the text has nothing but ASCII letters, digits and these signs.
fn holds_only(text: &str, signs: &str) -> bool {
    text.chars().all(|each| each.is_ascii_alphanumeric() || signs.contains(each))
}

fn has_valid_escapes(text: &str) -> bool {
    text.split('%').skip(1).all(|rest| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2)
}

const fn all_but(signs: &[u8]) -> AsciiSet {
    match signs {
        [first, rest @ ..] => all_but(rest).remove(*first),
        [] => NON_ALPHANUMERIC.add(b' '),
    }
}
