//! Label and field selectors, as they are written in a query.

use objectset_openapi::v1::{KindInfo, LabelOperator, LabelRequirement};
use objectset_storage::{field::quote, json::Json, names};

use super::ApiError;

/// The label selector and the field selector of a request. An object must match both.
#[derive(Debug, Default)]
pub(super) struct Selector {
    labels: Vec<LabelTerm>,
    fields: Vec<FieldTerm>,
}

#[derive(Debug)]
enum LabelTerm {
    Set(LabelRequirement),
    Compare { key: String, wanted: std::cmp::Ordering, bound: i64 },
}

#[derive(Debug)]
struct FieldTerm {
    path: String,
    equal: bool,
    value: String,
}

impl Selector {
    /// Parses both selectors. Bad syntax, or a field that the kind cannot be selected by, is a 400.
    pub fn parse(kind: &KindInfo, labels: &str, fields: &str) -> Result<Self, ApiError> {
        let refuse = |what: &str, text: &str, why: String| {
            ApiError::bad_request(format!("invalid {what} selector {}: {why}", quote(text)))
        };
        let label_terms = if labels.trim().is_empty() { Vec::new() } else { split_label_terms(labels) };
        let field_terms = split_field_terms(fields).into_iter().filter(|term| !term.is_empty());
        let label_terms: Result<_, _> = label_terms.into_iter().map(label_term).collect();
        let field_terms: Result<_, _> = field_terms.map(|term| field_term(kind, term)).collect();
        Ok(Self {
            labels: label_terms.map_err(|why| refuse("label", labels, why))?,
            fields: field_terms.map_err(|why| refuse("field", fields, why))?,
        })
    }

    /// Whether the selector has no terms, and so matches every object.
    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.fields.is_empty()
    }

    /// The one name that the selector allows, if it allows only one.
    pub fn name(&self) -> Option<&str> {
        self.fields.iter().find(|term| term.equal && term.path == "metadata.name").map(|term| &*term.value)
    }

    /// Whether `object` meets every term.
    pub fn matches(&self, object: &Json) -> bool {
        let label = |key: &str| object["metadata"]["labels"][key].as_str();
        self.fields.iter().all(|term| (object.at(term.path.split('.')).text() == term.value) == term.equal)
            && self.labels.iter().all(|term| match term {
                LabelTerm::Set(requirement) => requirement.matches(label(&requirement.key)),
                LabelTerm::Compare { key, wanted, bound } => label(key)
                    .and_then(|value| value.parse::<i64>().ok())
                    .is_some_and(|value| value.cmp(bound) == *wanted),
            })
    }
}

/// Splits at the commas that are outside of parentheses.
fn split_label_terms(selector: &str) -> Vec<&str> {
    let mut inside = false;
    let separates = |each| {
        inside = (inside || each == '(') && each != ')';
        each == ',' && !inside
    };
    selector.split(separates).map(str::trim).collect()
}

/// Splits at the commas that are not escaped.
fn split_field_terms(selector: &str) -> Vec<&str> {
    let mut escaped = false;
    let separates = |each| {
        let is_separator = each == ',' && !escaped;
        escaped = each == '\\' && !escaped;
        is_separator
    };
    selector.split(separates).collect()
}

fn label_term(term: &str) -> Result<LabelTerm, String> {
    let (negated, term) = term.strip_prefix('!').map_or((false, term), |rest| (true, rest.trim_start()));
    let key_end =
        term.find(|each: char| each.is_whitespace() || "=!<>()".contains(each)).unwrap_or(term.len());
    let (key, rest) = (&term[..key_end], term[key_end..].trim_start());
    names::qualified_name(key).map_err(|why| format!("the key {} {why}", quote(key)))?;
    let set = |operator, values: Vec<&str>| {
        let checked = values.into_iter().map(str::trim).map(|value| match names::label_value(value) {
            Ok(()) => Ok(value.to_owned()),
            Err(why) => Err(format!("the value {} {why}", quote(value))),
        });
        let values = checked.collect::<Result<_, _>>()?;
        Ok(LabelTerm::Set(LabelRequirement { key: key.into(), operator, values }))
    };
    let list = |word| rest.strip_prefix(word)?.trim_start().strip_prefix('(')?.strip_suffix(')');
    let compare = |wanted, bound: &str| {
        let bound = bound.trim().parse::<u64>().ok().and_then(|bound| bound.try_into().ok());
        let bound = bound.ok_or("'<' and '>' need an integer")?;
        Ok(LabelTerm::Compare { key: key.into(), wanted, bound })
    };
    if rest.is_empty() {
        set(if negated { LabelOperator::DoesNotExist } else { LabelOperator::Exists }, Vec::new())
    } else if negated {
        Err("'!' goes before a key alone".into())
    } else if let Some(value) = rest.strip_prefix("!=") {
        set(LabelOperator::NotIn, vec![value])
    } else if let Some(value) = rest.strip_prefix("==").or(rest.strip_prefix('=')) {
        set(LabelOperator::In, vec![value])
    } else if let Some(values) = list("in") {
        set(LabelOperator::In, values.split(',').collect())
    } else if let Some(values) = list("notin") {
        set(LabelOperator::NotIn, values.split(',').collect())
    } else if let Some(bound) = rest.strip_prefix('>') {
        compare(std::cmp::Ordering::Greater, bound)
    } else if let Some(bound) = rest.strip_prefix('<') {
        compare(std::cmp::Ordering::Less, bound)
    } else {
        Err(format!("expected =, ==, !=, <, >, in (…) or notin (…) after {}", quote(key)))
    }
}

fn field_term(kind: &KindInfo, term: &str) -> Result<FieldTerm, String> {
    let (path, value) = term.split_once('=').ok_or_else(|| format!("{} has no = or !=", quote(term)))?;
    let (path, equal, value) = match path.strip_suffix('!') {
        Some(path) => (path, false, value),
        None => (path, true, value.strip_prefix('=').unwrap_or(value)),
    };
    if path != "metadata.name" && !kind.selectable_fields.contains(&path) {
        return Err(format!("field label not supported: {}", quote(path)));
    }
    let (mut unescaped, mut characters) = (String::new(), value.chars());
    while let Some(each) = characters.next() {
        unescaped.push(match each {
            '\\' => characters
                .next()
                .filter(|next| "\\,=".contains(*next))
                .ok_or("only '\\', ',' and '=' can be escaped")?,
            '=' => return Err("'=' in a value must be escaped".into()),
            plain => plain,
        });
    }
    Ok(FieldTerm { path: path.into(), equal, value: unescaped })
}

#[cfg(test)]
mod tests {
    use objectset_openapi::v1::{ClusterObjectSet, Kind};
    use objectset_storage::Submission;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn selects(labels: &str, fields: &str) -> Result<bool, ApiError> {
        let object =
            r#"{"metadata":{"name":"a-1","labels":{"app":"web","n":"5","e":""}},"spec":{"group":"a"}}"#;
        let object =
            Submission::new(ClusterObjectSet::INFO, &Json::parse(object).unwrap(), &Json::Null).unwrap().0;
        Ok(Selector::parse(ClusterObjectSet::INFO, labels, fields)?.matches(object.json()))
    }

    #[test]
    fn every_operator_selects() {
        for labels in
            ["", "app", "!x", "app=web", "app == web", "x!=y", "app in (a, web),n>4", "app notin (a)", "e="]
        {
            assert!(selects(labels, "").unwrap(), "{labels}");
        }
        for labels in ["x", "!app", "app!=web", "x in (y)", "app notin (web)", "n<5", "app>1", "x="] {
            assert!(!selects(labels, "").unwrap(), "{labels}");
        }
        assert!(selects("", r"metadata.name==a-1,spec.group!=a\,b").unwrap());
        assert!(!selects("", "spec.group=b").unwrap());
    }

    #[test]
    fn mistakes_are_refused() {
        for labels in ["a b", "a,", "a in b", "!a=b", "a=b c", "a>x", "=b"] {
            assert!(selects(labels, "").is_err(), "{labels}");
        }
        for fields in ["spec.revision=1", "spec.group", r"spec.group=\a", "spec.group=a=b"] {
            assert!(selects("", fields).is_err(), "{fields}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_is_a_selector_or_a_bad_request(text in r"(a|é|in|notin|spec\.group|[ ,=!<>()\\1]){0,10}") {
            for error in [selects(&text, ""), selects("", &text)].into_iter().filter_map(Result::err) {
                prop_assert_eq!(error.reason(), "BadRequest");
            }
        }
    }
}
