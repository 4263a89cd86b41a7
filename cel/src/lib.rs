//! CEL expressions over JSON, with Kubernetes' extension functions and a bound on their cost.

mod authorizer;
mod budget;
mod conversions;
mod corrections;
mod interpreter;
mod library;
mod macros;
mod messages;
mod parser;
mod pattern;
mod re2;
mod spelling;
#[cfg(test)]
mod tests;
mod time;
mod types;
mod urls;

use std::{
    collections::HashMap,
    num::NonZero,
    panic::AssertUnwindSafe,
    sync::{Arc, LazyLock},
};

pub use authorizer::{Authorizer, Decision};
pub use budget::Budget;
use interpreter::Interpreter;
use kube_cel::cel::{
    IdedExpr, Value,
    objects::{Key, OptionalValue},
};
use lru::LruCache;
use parking_lot::Mutex;
pub use parser::parse;
use serde_json::Value as Json;

const MAX_ERROR_BYTES: usize = 512;
const REMEMBERED_PROGRAMS: NonZero<usize> = NonZero::new(256).unwrap();

/// The programs that were compiled last. Many revisions have the same few rules.
static COMPILED: LazyLock<Mutex<LruCache<String, Program>>> =
    LazyLock::new(|| Mutex::new(LruCache::new(REMEMBERED_PROGRAMS)));

/// Why an expression has no value.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CelError {
    /// The source is no expression, or is too long or too deep.
    #[error("the expression does not compile: {0}")]
    Compile(String),
    /// A step failed. The text may quote values of the variables.
    #[error("{0}")]
    Evaluate(String),
    /// The [`Budget`] ran out.
    #[error("the expression exceeds the cost limit")]
    TooCostly,
}

impl CelError {
    fn evaluate(cause: impl ToString) -> Self {
        let text = cause.to_string();
        Self::Evaluate(text[..text.floor_char_boundary(MAX_ERROR_BYTES)].into())
    }
}

/// A compiled expression. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Program(Arc<IdedExpr>);

impl Program {
    /// Parses `source`, which can take milliseconds, unless it was compiled lately.
    pub fn compile(source: &str) -> Result<Self, CelError> {
        if let Some(program) = Self::remembered(source) {
            return Ok(program);
        }
        let program = Self(Arc::new(parse(source).map_err(CelError::Compile)?));
        COMPILED.lock().put(source.into(), program.clone());
        Ok(program)
    }

    /// The program of `source`, if it was compiled lately.
    pub fn remembered(source: &str) -> Option<Self> {
        COMPILED.lock().get(source).cloned()
    }

    /// The expression's value, as JSON.
    pub fn evaluate(&self, variables: &Variables) -> Result<Json, CelError> {
        to_json(&self.compute(variables)?.0)
    }

    /// Like [`Self::evaluate`], and takes what it spends from a budget that several evaluations share.
    pub fn evaluate_within(&self, variables: &Variables, shared: &mut Budget) -> Result<Json, CelError> {
        let allowed = shared.left().min(Budget::EXPRESSION);
        let mut own = Budget::new(allowed);
        let value = self.run(variables, &mut own);
        *shared = Budget::new(shared.left() - (allowed - own.left()));
        to_json(&value?)
    }

    /// The expression's value, for other expressions to read.
    pub fn compute(&self, variables: &Variables) -> Result<Computed, CelError> {
        self.run(variables, &mut Budget::new(Budget::EXPRESSION)).map(Computed)
    }

    fn run(&self, variables: &Variables, budget: &mut Budget) -> Result<Value, CelError> {
        let run = AssertUnwindSafe(|| Interpreter::run(&self.0, variables, budget));
        // Some library functions panic on arguments that are out of range.
        match std::panic::catch_unwind(run) {
            // A failure that `||` has swallowed may have been the budget's.
            Ok(Err(_)) if budget.left() == 0 => Err(CelError::TooCostly),
            Ok(value) => value,
            Err(_) => Err(CelError::evaluate("a function failed on its arguments")),
        }
    }
}

/// A result that keeps its CEL type, such as an optional or a quantity, for other expressions to read.
#[derive(Clone)]
pub struct Computed(Value);

/// Named values, converted once. A clone shares them.
#[derive(Clone, Default)]
pub struct Variables(HashMap<String, Value>);

impl Variables {
    /// Sets a variable.
    pub fn set(&mut self, name: &str, value: &Json) {
        self.0.insert(name.into(), from_json(value));
    }

    /// Sets a variable to a map of earlier results.
    pub fn set_members(&mut self, name: &str, members: &[(&str, Computed)]) {
        let members = members.iter().map(|(key, computed)| (Key::from(*key), computed.0.clone()));
        self.0.insert(name.into(), members.collect::<HashMap<_, _>>().into());
    }

    /// Sets the variable `authorizer`. `user` and `resource` describe the request, as a SubjectAccessReview's
    /// `spec` and `resourceAttributes` do.
    pub fn set_authorizer(&mut self, authorizer: Arc<dyn Authorizer>, user: Json, resource: Json) {
        self.0.insert("authorizer".into(), authorizer::variable(authorizer, user, resource));
    }

    /// These variables, and one more.
    pub fn with(mut self, name: &str, value: &Json) -> Self {
        self.set(name, value);
        self
    }
}

fn from_json(json: &Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(value) => Value::Bool(*value),
        Json::Number(number) => (number.as_i64().map(Value::Int))
            .or(number.as_u64().map(Value::UInt))
            .or(number.as_f64().map(Value::Float))
            .unwrap_or(Value::Null),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Value::List(Arc::new(items.iter().map(from_json).collect())),
        Json::Object(members) => {
            let members = members.iter().map(|(key, value)| (Key::from(key.as_str()), from_json(value)));
            members.collect::<HashMap<_, _>>().into()
        }
    }
}

fn to_json(value: &Value) -> Result<Json, CelError> {
    Ok(match value {
        Value::Null => Json::Null,
        Value::Bool(value) => (*value).into(),
        Value::Int(number) => (*number).into(),
        Value::UInt(number) => (*number).into(),
        Value::Float(number) => (*number).into(),
        Value::String(text) => text.as_str().into(),
        Value::Timestamp(time) => time.to_rfc3339().into(),
        Value::List(items) => items.iter().map(to_json).collect::<Result<_, _>>()?,
        Value::Map(members) => {
            let members = members.map.iter().map(|(key, value)| Ok((key.to_string(), to_json(value)?)));
            Json::Object(members.collect::<Result<_, CelError>>()?)
        }
        other => match as_optional(other) {
            Some(content) => content.map_or(Ok(Json::Null), to_json)?,
            None => return Err(CelError::evaluate(format!("a {} has no JSON form", other.type_of()))),
        },
    })
}

/// `value` as one of the types that CEL itself knows nothing of.
fn as_opaque<T: 'static>(value: &Value) -> Option<&T> {
    match value {
        Value::Opaque(opaque) => opaque.downcast_ref(),
        _ => None,
    }
}

/// The content of `value`, if it is an optional.
fn as_optional(value: &Value) -> Option<Option<&Value>> {
    as_opaque(value).map(OptionalValue::value)
}

/// An optional with this content.
fn optional(content: Option<Value>) -> Value {
    Value::Opaque(Arc::new(content.map_or_else(OptionalValue::none, OptionalValue::of)))
}

fn mismatch(wanted: &str, found: &Value) -> CelError {
    CelError::evaluate(format!("expected {wanted}, found {}", found.type_of()))
}
