//! The message literals of mutating admission policies, `Object{}` and `JSONPatch{}`. Their values are maps.

use std::collections::HashMap;

use kube_cel::cel::{
    common::ast::{EntryExpr, StructExpr},
    objects::Key,
};

use crate::{
    CelError,
    interpreter::{Interpreter, Outcome},
};

impl<'a> Interpreter<'a> {
    pub(crate) fn message(&mut self, message: &'a StructExpr) -> Outcome {
        let name = message.type_name.as_str();
        let is_object = name == "Object" || name.starts_with("Object.");
        if !is_object && name != "JSONPatch" {
            return Err(CelError::evaluate("the only message literals are Object and JSONPatch"));
        }
        if let Some(expected) = self.field_type.as_deref().filter(|expected| is_object && *expected != name) {
            let mismatch = format!("type mismatch: unexpected type name {name:?}, expected {expected:?}");
            return Err(CelError::evaluate(mismatch));
        }
        let mut members = HashMap::new();
        for entry in &message.entries {
            let EntryExpr::StructField(entry) = &entry.expr else { continue };
            let field_type = is_object.then(|| format!("{name}.{}", entry.field));
            let outer = std::mem::replace(&mut self.field_type, field_type);
            let value = self.element(&entry.value, entry.optional);
            self.field_type = outer;
            members.extend(value?.map(|value| (Key::from(entry.field.as_str()), value)));
        }
        Ok(members.into())
    }
}
