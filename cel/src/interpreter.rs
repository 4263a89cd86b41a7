//! Walks an expression and meters every step. Arithmetic and most functions are the `cel` crate's. Its own
//! walk has no budget, copies a map to select from it, and fails `a.?b` when `b` is absent.

use std::{collections::HashMap, sync::Arc};

use kube_cel::cel::{
    IdedExpr, Value,
    common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, ListExpr, MapExpr, SelectExpr, operators},
    objects::Key,
};

use super::{
    CelError, Variables, as_optional, authorizer,
    budget::Budget,
    library::{self, Target},
    mismatch,
    pattern::Patterns,
    types,
};

/// The value of an expression, or why it has none.
pub(super) type Outcome = Result<Value, CelError>;

/// One evaluation of an expression.
pub(super) struct Interpreter<'a> {
    variables: &'a Variables,
    /// Variables of the enclosing comprehensions, innermost last.
    locals: Vec<(&'a str, Value)>,
    pub budget: &'a mut Budget,
    patterns: Patterns,
    /// The name that an `Object` literal must have here, within a field of another.
    pub field_type: Option<String>,
}

impl<'a> Interpreter<'a> {
    pub fn run(expression: &'a IdedExpr, variables: &'a Variables, budget: &'a mut Budget) -> Outcome {
        let mut interpreter =
            Self { variables, locals: Vec::new(), budget, patterns: Patterns::default(), field_type: None };
        let value = interpreter.evaluate(expression)?;
        interpreter.budget.weigh(&value)?;
        Ok(value)
    }

    /// Runs `step` with more variables in scope.
    pub fn with<T>(
        &mut self,
        more: impl Iterator<Item = (&'a str, Value)>,
        step: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer = self.locals.len();
        self.locals.extend(more);
        let result = step(self);
        self.locals.truncate(outer);
        result
    }

    pub fn evaluate(&mut self, expression: &'a IdedExpr) -> Outcome {
        self.budget.spend(1)?;
        match &expression.expr {
            Expr::Literal(literal) => {
                let value = Value::try_from(literal.to_val().as_ref()).map_err(CelError::evaluate)?;
                self.budget.weigh(&value).map(|_| value)
            }
            Expr::Ident(name) => (self.variable(name).cloned().or_else(|| types::named(name)))
                .ok_or_else(|| CelError::evaluate(format!("undeclared reference to {name}"))),
            Expr::Select(select) => self.select(select),
            Expr::Call(call) => self.call(call),
            Expr::List(list) => self.list(list),
            Expr::Map(map) => self.map(map),
            Expr::Comprehension(each) => self.with([].into_iter(), |this| this.comprehension(each)),
            Expr::Struct(message) => self.message(message),
            Expr::Unspecified => Err(CelError::evaluate("the expression is incomplete")),
        }
    }

    fn variable(&self, name: &str) -> Option<&Value> {
        let local = self.locals.iter().rev().find(|(local, _)| *local == name);
        local.map(|(_, value)| value).or_else(|| self.variables.0.get(name))
    }

    pub fn boolean(&mut self, expression: &'a IdedExpr) -> Result<bool, CelError> {
        match self.evaluate(expression)? {
            Value::Bool(value) => Ok(value),
            other => Err(mismatch("a bool", &other)),
        }
    }

    fn select(&mut self, select: &'a SelectExpr) -> Outcome {
        if let Some(type_) = types::qualified(select).filter(|_| self.variable("google").is_none()) {
            return Ok(type_);
        }
        let operand = self.evaluate(&select.operand)?;
        if let Some(check) = authorizer::select(&operand, &select.field) {
            return Ok(check);
        }
        let found = index(&operand, &select.field.as_str().into(), select.test)?;
        Ok(if select.test { as_optional(&found).flatten().is_some().into() } else { found })
    }

    fn call(&mut self, call: &'a CallExpr) -> Outcome {
        match (call.func_name.as_str(), call.args.as_slice()) {
            (operators::CONDITIONAL, [condition, then, otherwise]) => {
                let branch = if self.boolean(condition)? { then } else { otherwise };
                self.evaluate(branch)
            }
            (operators::LOGICAL_OR, [left, right]) => self.logic(true, left, right),
            (operators::LOGICAL_AND, [left, right]) => self.logic(false, left, right),
            (operators::LOGICAL_NOT, [operand]) => Ok((!self.boolean(operand)?).into()),
            (operators::NOT_STRICTLY_FALSE, [operand]) => Ok((self.boolean(operand) != Ok(false)).into()),
            _ => self.expand(call).unwrap_or_else(|| self.strict_call(call)),
        }
    }

    /// A `decisive` operand settles the result, even if the other one fails.
    fn logic(&mut self, decisive: bool, left: &'a IdedExpr, right: &'a IdedExpr) -> Outcome {
        let left = self.boolean(left);
        if left == Ok(decisive) || self.boolean(right)? == decisive {
            return Ok(decisive.into());
        }
        left.map(Value::Bool)
    }

    /// A call that needs the values of all its arguments.
    fn strict_call(&mut self, call: &'a CallExpr) -> Outcome {
        let (target, receiver) = match call.target.as_deref() {
            Some(IdedExpr { expr: Expr::Ident(name), .. }) if self.variable(name).is_none() => {
                (Target::Namespace(name), None)
            }
            Some(receiver) => (Target::Receiver, Some(receiver)),
            None => (Target::None, None),
        };
        let operands = receiver.into_iter().chain(&call.args);
        let values = operands.map(|each| self.evaluate(each)).collect::<Result<Vec<_>, _>>()?;
        if let Some(value) = self.on_containers(&call.func_name, &values)? {
            return Ok(value);
        }
        if let Some(value) = self.patterns.call(&call.func_name, &values, self.budget)? {
            return Ok(value);
        }
        self.budget.call(&call.func_name, &values)?;
        library::call(target, &call.func_name, &values)
    }

    /// The operations that must not copy their operands.
    fn on_containers(&mut self, function: &str, values: &[Value]) -> Result<Option<Value>, CelError> {
        Ok(Some(match (function, values) {
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [container, key]) => {
                self.budget.weigh(key)?;
                index(container, key, function != operators::INDEX)?
            }
            (operators::EQUALS | operators::NOT_EQUALS, [left, right]) => {
                // Values of different types differ at once, so `object != null` is free.
                if std::mem::discriminant(left) == std::mem::discriminant(right) {
                    self.budget.weigh(right)?;
                }
                ((left == right) == (function == operators::EQUALS)).into()
            }
            (operators::IN, [key, map @ Value::Map(_)]) => {
                self.budget.weigh(key)?;
                member(map, key)?.is_some().into()
            }
            (operators::ADD, [Value::List(left), Value::List(right)]) => {
                self.budget.spend((left.len() + right.len()) / 4)?;
                Value::List(Arc::new([left.as_slice(), right].concat()))
            }
            ("size", [Value::List(items)]) => Value::Int(items.len() as i64),
            ("size", [Value::Map(members)]) => Value::Int(members.map.len() as i64),
            ("size", [text @ Value::String(content)]) => {
                self.budget.weigh(text)?;
                Value::Int(content.chars().count() as i64)
            }
            ("dyn", [value]) => value.clone(),
            _ => return Ok(None),
        }))
    }

    /// An element of a list or map literal, which is left out if it is an empty `?optional`.
    pub(crate) fn element(
        &mut self,
        expression: &'a IdedExpr,
        optional: bool,
    ) -> Result<Option<Value>, CelError> {
        if optional { self.content(expression) } else { self.evaluate(expression).map(Some) }
    }

    /// What an optional holds.
    pub(crate) fn content(&mut self, expression: &'a IdedExpr) -> Result<Option<Value>, CelError> {
        let value = self.evaluate(expression)?;
        Ok(as_optional(&value).ok_or_else(|| mismatch("an optional", &value))?.cloned())
    }

    fn list(&mut self, list: &'a ListExpr) -> Outcome {
        let mut items = Vec::new();
        for (position, element) in list.elements.iter().enumerate() {
            items.extend(self.element(element, list.optional_indices.contains(&position))?);
        }
        Ok(Value::List(Arc::new(items)))
    }

    fn map(&mut self, map: &'a MapExpr) -> Outcome {
        let mut members = HashMap::new();
        for entry in &map.entries {
            let EntryExpr::MapEntry(entry) = &entry.expr else { continue };
            let key = self.evaluate(&entry.key)?;
            self.budget.weigh(&key)?;
            if let Some(value) = self.element(&entry.value, entry.optional)? {
                members.insert(map_key(&key)?, value);
            }
        }
        Ok(members.into())
    }

    fn comprehension(&mut self, each: &'a ComprehensionExpr) -> Outcome {
        let items = match self.evaluate(&each.iter_range)? {
            Value::List(items) => items,
            Value::Map(members) => {
                self.budget.spend(members.map.len())?;
                let mut keys: Vec<_> = members.map.keys().collect();
                keys.sort();
                Arc::new(keys.into_iter().map(Value::from).collect())
            }
            other => return Err(mismatch("a list or a map", &other)),
        };
        let (accumulator, initial) = (self.locals.len(), self.evaluate(&each.accu_init)?);
        self.locals.extend([(each.accu_var.as_str(), initial), (each.iter_var.as_str(), Value::Null)]);
        let mut failure = None;
        for item in items.iter() {
            self.locals[accumulator + 1].1 = item.clone();
            match self.evaluate(&each.loop_step) {
                Ok(value) => self.locals[accumulator].1 = value,
                Err(CelError::TooCostly) => return Err(CelError::TooCostly),
                Err(error) => failure = failure.or(Some(error)),
            }
            // As with `||`, an element that settles `exists` or `all` outweighs one that failed.
            if !self.boolean(&each.loop_cond)? {
                return self.evaluate(&each.result);
            }
        }
        failure.map_or_else(|| self.evaluate(&each.result), Err)
    }
}

/// `container[key]`. The result is an optional if the container is one, or if `optional` says so.
fn index(container: &Value, key: &Value, optional: bool) -> Outcome {
    let found = match as_optional(container) {
        Some(None) => None,
        Some(Some(content)) => member(content, key)?,
        None if optional => member(container, key)?,
        None => {
            let missing = || match key {
                Value::String(name) => CelError::evaluate(format!("no such key: {name}")),
                other => CelError::evaluate(format!("no such index: {other:?}")),
            };
            return member(container, key)?.cloned().ok_or_else(missing);
        }
    };
    Ok(crate::optional(found.cloned()))
}

fn member<'v>(container: &'v Value, key: &Value) -> Result<Option<&'v Value>, CelError> {
    match (container, key) {
        (Value::Map(members), Value::Int(_) | Value::UInt(_) | Value::Float(_)) => {
            Ok(equal_keys(key).find_map(|key| members.map.get(&key)))
        }
        (Value::Map(members), key) => Ok(members.map.get(&map_key(key)?)),
        (Value::List(items), Value::Int(at)) => Ok(usize::try_from(*at).ok().and_then(|at| items.get(at))),
        (Value::List(items), Value::UInt(at)) => Ok(usize::try_from(*at).ok().and_then(|at| items.get(at))),
        (Value::List(items), Value::Float(at)) if at.fract() == 0.0 && *at >= 0.0 => {
            Ok(items.get(*at as usize))
        }
        (Value::Null, _) => Ok(None),
        (other, _) => Err(mismatch("a map", other)),
    }
}

/// The keys that are equal to a number, whatever its type.
fn equal_keys(number: &Value) -> impl Iterator<Item = Key> {
    let whole = match *number {
        Value::Int(number) => Some(i128::from(number)),
        Value::UInt(number) => Some(number.into()),
        Value::Float(number) if number.fract() == 0.0 => Some(number as i128),
        _ => None,
    };
    let keys = whole.map(|whole| [whole.try_into().map(Key::Int), whole.try_into().map(Key::Uint)]);
    keys.into_iter().flatten().flatten()
}

pub(super) fn map_key(value: &Value) -> Result<Key, CelError> {
    value.clone().try_into().map_err(|_| mismatch("a map key", value))
}
