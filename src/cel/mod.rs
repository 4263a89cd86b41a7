//! CEL expressions over JSON, with Kubernetes' extension functions and a bound on their cost.

mod budget;
mod interpreter;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc, thread};

use kube_cel::cel::{
    IdedExpr, Value,
    common::ast::{EntryExpr, Expr},
    objects::{Key, OptionalValue},
    parser::Parser,
};
use serde_json::Value as Json;

use interpreter::Interpreter;

const MAX_SOURCE_BYTES: usize = 16 << 10;
const MAX_DEPTH: usize = 100;
/// The parser recurses once per operator. Only the pages that it touches cost memory.
const PARSER_STACK_BYTES: usize = 256 << 20;
const MAX_ERROR_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CelError {
    #[error("the expression does not compile: {0}")]
    Compile(String),
    /// The text may quote values of the variables.
    #[error("{0}")]
    Evaluate(String),
    #[error("the expression exceeds the cost limit")]
    TooCostly,
}

impl CelError {
    fn evaluate(cause: impl ToString) -> Self {
        Self::Evaluate(shortened(cause))
    }
}

fn shortened(text: impl ToString) -> String {
    let text = text.to_string();
    text[..text.floor_char_boundary(MAX_ERROR_BYTES)].to_owned()
}

/// A compiled expression. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Program(Arc<IdedExpr>);

impl Program {
    pub fn compile(source: &str) -> Result<Self, CelError> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(CelError::Compile(format!("it is longer than {MAX_SOURCE_BYTES} bytes")));
        }
        let parsed = thread::scope(|scope| {
            let parser = thread::Builder::new().stack_size(PARSER_STACK_BYTES);
            let parser = parser.spawn_scoped(scope, || parse(source)).map_err(shortened)?;
            parser.join().unwrap_or_else(|_| Err("syntax error".into()))
        });
        parsed.map(|expression| Self(Arc::new(expression))).map_err(CelError::Compile)
    }

    pub fn evaluate(&self, variables: &Variables) -> Result<Json, CelError> {
        let run = AssertUnwindSafe(|| Interpreter::new(variables).run(&self.0));
        // Some library functions panic on arguments that are out of range.
        let value = std::panic::catch_unwind(run);
        to_json(&value.unwrap_or_else(|_| Err(CelError::evaluate("a function failed on its arguments")))?)
    }
}

fn parse(source: &str) -> Result<IdedExpr, String> {
    let expression = Parser::new().enable_optional_syntax(true).parse(source).map_err(shortened)?;
    if !fits(&expression, MAX_DEPTH) {
        return Err(format!("it is nested more than {MAX_DEPTH} levels deep"));
    }
    Ok(expression)
}

fn fits(expression: &IdedExpr, depth: usize) -> bool {
    let inner = |child: &IdedExpr| depth > 0 && fits(child, depth - 1);
    let entry = |entry: &EntryExpr| match entry {
        EntryExpr::MapEntry(entry) => inner(&entry.key) && inner(&entry.value),
        EntryExpr::StructField(field) => inner(&field.value),
    };
    match &expression.expr {
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).all(inner),
        Expr::Comprehension(each) => [&each.iter_range, &each.loop_step].into_iter().all(inner),
        Expr::List(list) => list.elements.iter().all(inner),
        Expr::Map(map) => map.entries.iter().all(|each| entry(&each.expr)),
        Expr::Struct(fields) => fields.entries.iter().all(|each| entry(&each.expr)),
        Expr::Select(select) => inner(&select.operand),
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => true,
    }
}

/// Named values, converted once. A clone shares them.
#[derive(Clone, Default)]
pub struct Variables(HashMap<String, Value>);

impl Variables {
    pub fn set(&mut self, name: &str, value: &Json) {
        self.0.insert(name.into(), from_json(value));
    }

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

/// The content of `value`, if it is an optional.
fn as_optional(value: &Value) -> Option<Option<&Value>> {
    match value {
        Value::Opaque(opaque) => opaque.downcast_ref().map(OptionalValue::value),
        _ => None,
    }
}
