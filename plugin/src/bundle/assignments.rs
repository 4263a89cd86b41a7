//! The arguments of `--set` and its relatives, in Helm's syntax: `a.b[0].c=1,d={x,y}`.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

/// Helm's limit on an index.
const LARGEST_INDEX: usize = 65_536;
const MOST_STEPS: usize = 64;

/// How the text after `=` is read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Syntax {
    /// As `true`, `false`, `null` or a whole number if it looks like one.
    Typed,
    Text,
    Json,
    /// As text up to the argument's end, with no lists and no escapes.
    Literal,
}

/// The way to one of the values.
#[derive(Clone, Default)]
pub(super) struct Path(pub Vec<Step>);

#[derive(Clone)]
pub(super) enum Step {
    Key(String),
    Index(usize),
}

impl Path {
    pub(super) fn then(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }
}

/// As `--set` takes it.
impl fmt::Display for Path {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let escape = |each| ["\\.,=[".contains(each).then_some('\\'), Some(each)];
        self.0.iter().enumerate().try_for_each(|(position, step)| match step {
            Step::Index(index) => write!(formatter, "[{index}]"),
            Step::Key(key) => {
                let key = String::from_iter(key.chars().flat_map(escape).flatten());
                write!(formatter, "{}{key}", if position == 0 { "" } else { "." })
            }
        })
    }
}

/// The assignments in one argument.
pub(super) fn parse(argument: &str, syntax: Syntax) -> Result<Vec<(Path, Value)>> {
    let (mut reader, mut assignments) = (Reader { rest: argument, syntax }, Vec::new());
    while !reader.rest.is_empty() {
        let path = reader.path()?;
        let value = reader.value().with_context(|| format!("the value of {path}"))?;
        assignments.push((path, value));
    }
    Ok(assignments)
}

struct Reader<'a> {
    rest: &'a str,
    syntax: Syntax,
}

impl Reader<'_> {
    /// The text up to one of the `stops`, and that one unless the argument has ended.
    fn until(&mut self, stops: &str) -> (String, Option<char>) {
        let (mut text, mut characters) = (String::new(), self.rest.chars());
        let stop = loop {
            match characters.next() {
                Some('\\') if self.syntax != Syntax::Literal => text.extend(characters.next()),
                Some(character) if !stops.contains(character) => text.push(character),
                stop => break stop,
            }
        };
        self.rest = characters.as_str();
        (text, stop)
    }

    fn skip(&mut self, character: char) -> bool {
        self.rest.strip_prefix(character).map(|rest| self.rest = rest).is_some()
    }

    fn path(&mut self) -> Result<Path> {
        let mut path = Path::default();
        loop {
            let (key, mut stop) = self.until("=[,.");
            ensure!(!key.is_empty(), "a key is empty");
            path.0.push(Step::Key(key));
            while stop == Some('[') {
                let index = self.until("]").0.parse().ok().filter(|index| *index <= LARGEST_INDEX);
                let index =
                    index.with_context(|| format!("{path} needs an index from 0 to {LARGEST_INDEX}"))?;
                path.0.push(Step::Index(index));
                let (stray, next) = self.until("=[,.");
                ensure!(stray.is_empty(), "{path} must be followed by =, . or [");
                stop = next;
            }
            ensure!(path.0.len() <= MOST_STEPS, "a key has more than {MOST_STEPS} levels");
            match stop {
                Some('=') => return Ok(path),
                Some('.') => {}
                _ => bail!("{path} has no value; write KEY=VALUE, and \\, for a comma in a value"),
            }
        }
    }

    fn value(&mut self) -> Result<Value> {
        match self.syntax {
            Syntax::Literal => Ok(self.until("").0.into()),
            Syntax::Json => self.json(),
            Syntax::Typed | Syntax::Text => match self.skip('{') {
                true => self.list(),
                false => Ok(self.scalar(",").0),
            },
        }
    }

    fn json(&mut self) -> Result<Value> {
        self.rest = self.rest.trim_start();
        if self.rest.is_empty() || self.skip(',') {
            return Ok(Value::Null);
        }
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter();
        let value = values.next().transpose().context("it is not JSON")?;
        self.rest = self.rest[values.byte_offset()..].trim_start();
        self.skip(',');
        Ok(value.unwrap_or_default())
    }

    fn list(&mut self) -> Result<Value> {
        let mut items = Vec::new();
        loop {
            let (item, stop) = self.scalar(",}");
            items.push(item);
            if stop.context("its list lacks the closing }")? == '}' {
                self.skip(',');
                return Ok(items.into());
            }
        }
    }

    fn scalar(&mut self, stops: &str) -> (Value, Option<char>) {
        let (text, stop) = self.until(stops);
        let typed = match &*text.to_ascii_lowercase() {
            _ if self.syntax != Syntax::Typed => None,
            "true" => Some(true.into()),
            "false" => Some(false.into()),
            "null" => Some(Value::Null),
            digits if digits.starts_with('0') && digits != "0" => None,
            digits => digits.parse::<i64>().ok().map(Value::from),
        };
        (typed.unwrap_or(text.into()), stop)
    }
}
