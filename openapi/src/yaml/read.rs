//! Turns the parser's events straight into JSON text, so that no tree is built and duplicate keys survive.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::value::RawValue;
use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, StrInput, Tag};

use super::{
    YamlError,
    anchors::{Anchor, Anchors},
    scalar::Scalar,
};
use crate::limits;

const MANY_ALIASED_BYTES: usize = 1 << 20;

/// Each document that is not empty, as JSON. Together they hold at most `max_bytes`.
pub fn documents(text: &str, max_bytes: usize) -> Result<Vec<String>, YamlError> {
    Ok(numbered_documents(text, max_bytes)?.into_iter().map(|(_, json)| json).collect())
}

/// Like [`documents`], with the line on which each starts.
pub fn numbered_documents(text: &str, max_bytes: usize) -> Result<Vec<(usize, String)>, YamlError> {
    let mut options = Options::default();
    options.emit_comments = false;
    let mut reader = Reader {
        parser: Parser::new_from_str_with_options(text, options),
        line: 1,
        json: String::new(),
        anchors: Anchors::default(),
        values: 0,
        aliased: Size::default(),
        written: 0,
        copied: 0,
        max_bytes,
    };
    let mut documents = Vec::new();
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(documents),
            event if event.is_node() => {
                let line = reader.line;
                reader.node(event, 0)?;
                reader.anchors.end_document();
                let json = std::mem::take(&mut reader.json);
                if json != "null" {
                    documents.push((line, json));
                }
            }
            _ => {}
        }
    }
}

#[derive(Default)]
struct Size {
    bytes: usize,
    values: usize,
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    line: usize,
    json: String,
    anchors: Anchors,
    /// How many values have been written.
    values: usize,
    /// What aliases have added, in all documents.
    aliased: Size,
    written: usize,
    /// Bytes moved for anchors and merges, which cost time and memory without showing in the output.
    copied: usize,
    max_bytes: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Event<'a>, YamlError> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                Ok(event)
            }
            Some(Err(error)) if error.info().contains("recursion limit") => Err(YamlError::TooDeep),
            Some(Err(error)) => {
                Err(YamlError::Invalid { line: error.marker().line(), message: error.info() })
            }
            None => Err(self.invalid("the text ends early")),
        }
    }

    fn invalid(&self, message: impl Into<String>) -> YamlError {
        YamlError::Invalid { line: self.line, message: message.into() }
    }

    fn write(&mut self, json: &str) -> Result<(), YamlError> {
        self.written += json.len();
        self.check_size()?;
        self.json.push_str(json);
        Ok(())
    }

    /// Makes ready for a rewrite of the JSON from `start` on.
    fn prepare_rewrite(&mut self, start: usize) -> Result<(), YamlError> {
        self.copied += self.anchors.bytes_from(start);
        self.check_size()?;
        self.anchors.copy_out(start, &self.json);
        Ok(())
    }

    /// Writes the anchored node once more, and returns how many levels it has.
    fn alias(&mut self, id: usize) -> Result<usize, YamlError> {
        let anchor = self.anchors.get(id).ok_or_else(|| self.invalid("an anchor contains itself"))?;
        self.written += anchor.bytes();
        self.values += anchor.values;
        self.aliased.bytes += anchor.bytes();
        self.aliased.values += anchor.values;
        self.check_size()?;
        if self.aliased.bytes > limits::REQUEST_BYTES || self.aliased.values > limits::VALUES {
            return Err(YamlError::TooLarge(limits::REQUEST_BYTES));
        }
        if self.aliased.bytes > MANY_ALIASED_BYTES && self.json.capacity() - self.json.len() < anchor.bytes()
        {
            // Room that is not written to costs nothing, and growing step by step would leave copies behind.
            let allowed = (limits::REQUEST_BYTES - self.aliased.bytes).min(self.max_bytes - self.written);
            self.json.reserve(anchor.bytes() + allowed + MANY_ALIASED_BYTES);
        }
        anchor.append_to(&mut self.json);
        Ok(anchor.height)
    }

    fn check_size(&self) -> Result<(), YamlError> {
        if self.written.max(self.copied / 2) > self.max_bytes {
            return Err(YamlError::TooLarge(self.max_bytes));
        }
        Ok(())
    }

    /// Writes the node that starts with `event`, and returns how many levels it has.
    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<usize, YamlError> {
        let (start, anchor, values_before) = (self.json.len(), event.anchor_id(), self.values);
        self.values += usize::from(!matches!(event, Event::Alias(_)));
        if self.values > limits::INPUT_VALUES {
            return Err(YamlError::TooManyValues);
        }
        let height = match event {
            Event::Scalar(text, style, _, tag) => self.scalar(&text, style, tag.as_deref()).map(|()| 0)?,
            Event::SequenceStart(..) | Event::MappingStart(..) if depth >= limits::DEPTH => {
                return Err(YamlError::TooDeep);
            }
            Event::SequenceStart(..) => self.sequence(depth + 1)? + 1,
            Event::MappingStart(..) => self.mapping(depth + 1)? + 1,
            Event::Alias(id) => self.alias(id)?,
            _ => return Err(self.invalid("expected a value")),
        };
        if depth + height > limits::DEPTH {
            return Err(YamlError::TooDeep);
        }
        if let Some(id) = anchor {
            if self.anchors.count >= limits::YAML_ANCHORS {
                return Err(self.invalid(format!("there are more than {} anchors", limits::YAML_ANCHORS)));
            }
            self.anchors.add(id, Anchor::new(start..self.json.len(), height, self.values - values_before));
        }
        Ok(height)
    }

    fn scalar(&mut self, text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<(), YamlError> {
        let scalar = match tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:")) {
            None if style == ScalarStyle::Plain => Scalar::of(text),
            Some(Some(name)) if name == "binary" => {
                let bytes = BASE64_STANDARD.decode(text.replace(['\r', '\n'], ""));
                let bytes = bytes.map_err(|_| self.invalid("a !!binary value is not base64"))?;
                return self.write(&serde_json::to_string(&String::from_utf8_lossy(&bytes))?);
            }
            Some(Some(name)) => match (&*name, Scalar::of(text)) {
                ("null", scalar @ Scalar::Null)
                | ("bool", scalar @ Scalar::Bool(_))
                | ("int" | "float", scalar @ Scalar::Integer(_))
                | ("float", scalar @ Scalar::Float(_)) => scalar,
                ("null" | "bool" | "int" | "float", _) => {
                    return Err(self.invalid(format!("the value is not a !!{name}")));
                }
                _ => Scalar::Text,
            },
            _ => Scalar::Text,
        };
        self.write(&match scalar {
            Scalar::Null => "null".into(),
            Scalar::Bool(value) => value.to_string(),
            Scalar::Integer(value) => value.to_string(),
            Scalar::Float(value) if !value.is_finite() => {
                return Err(self.invalid(format!("JSON has no number {text}; quote it if it is text")));
            }
            Scalar::Float(value) if value == 0.0 || (1e-6..1e21).contains(&value.abs()) => value.to_string(),
            Scalar::Float(value) => serde_json::to_string(&value)?,
            Scalar::Text => serde_json::to_string(text)?,
        })
    }

    fn sequence(&mut self, depth: usize) -> Result<usize, YamlError> {
        self.write("[")?;
        let (start, mut height) = (self.json.len(), 0);
        loop {
            let event = self.next()?;
            if event == Event::SequenceEnd {
                return self.write("]").map(|()| height);
            }
            if self.json.len() > start {
                self.write(",")?;
            }
            height = height.max(self.node(event, depth)?);
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<usize, YamlError> {
        self.write("{")?;
        let (start, mut height, mut entries) = (self.json.len(), 0, Vec::new());
        loop {
            let event = self.next()?;
            if event == Event::MappingEnd {
                break;
            }
            if !entries.is_empty() {
                self.write(",")?;
            }
            let key = self.json.len() - start;
            let merge = matches!(&event, Event::Scalar(text, ScalarStyle::Plain, ..) if text == "<<");
            self.key(event, depth)?;
            let (value, event) = (self.json.len() - start, self.next()?);
            height = height.max(self.node(event, depth)?);
            entries.push(Entry { key, value, end: self.json.len() - start, merge });
        }
        if entries.iter().any(|entry| entry.merge) {
            self.copied += self.json.len() - start;
            self.prepare_rewrite(start)?;
            let merged = merge(&self.json[start..], &entries);
            let merged = merged.map_err(|_| self.invalid("<< needs a mapping or a list of mappings"))?;
            self.json.replace_range(start.., &merged);
        }
        self.write("}").map(|()| height)
    }

    fn key(&mut self, event: Event<'a>, depth: usize) -> Result<(), YamlError> {
        let start = self.json.len();
        self.node(event, depth)?;
        match self.json.as_bytes()[start] {
            b'"' => self.write(":"),
            b'n' | b'[' | b'{' => Err(self.invalid("a key must be a string, a number or a boolean")),
            _ => {
                self.prepare_rewrite(start)?;
                self.json.insert(start, '"');
                self.written += 1;
                self.write("\":")
            }
        }
    }
}

/// Where a mapping's `"key":value` lies in its JSON.
struct Entry {
    key: usize,
    value: usize,
    end: usize,
    merge: bool,
}

/// Expands `<<` entries. As in kubectl, the later of a merged and a written key wins.
fn merge(json: &str, entries: &[Entry]) -> serde_json::Result<String> {
    type Mapping<'a> = BTreeMap<String, &'a RawValue>;
    // Only written keys can be duplicates of each other, so only they pile up.
    let mut fields = BTreeMap::<String, (bool, Vec<&str>)>::new();
    for entry in entries {
        let value = &json[entry.value..entry.end];
        if entry.merge {
            let sources: Vec<Mapping> = if value.starts_with('[') {
                serde_json::from_str(value)?
            } else {
                vec![serde_json::from_str(value)?]
            };
            for (key, value) in sources.into_iter().rev().flatten() {
                fields.insert(serde_json::to_string(&key)?, (true, vec![value.get()]));
            }
        } else {
            let (merged, values) = fields.entry(json[entry.key..entry.value - 1].to_owned()).or_default();
            if std::mem::take(merged) {
                values.clear();
            }
            values.push(value);
        }
    }
    let pairs =
        fields.iter().flat_map(|(key, (_, values))| values.iter().map(move |value| format!("{key}:{value}")));
    Ok(pairs.collect::<Vec<_>>().join(","))
}
