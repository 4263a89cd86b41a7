//! The macros that the parser leaves as calls: those of optionals, `sortBy`, and comprehensions over two variables.

use std::{cmp::Ordering, collections::HashMap, sync::Arc};

use kube_cel::cel::{
    IdedExpr, Value,
    common::ast::{CallExpr, Expr},
    objects::Key,
};

use crate::{
    CelError,
    interpreter::{Interpreter, Outcome, map_key},
    mismatch, optional,
};

/// A macro's two variables, and the values that they take in turn: an index and an item, or a key and its value.
struct Loop<'a> {
    names: [&'a str; 2],
    rounds: Vec<[Value; 2]>,
}

fn name(argument: &IdedExpr) -> Result<&str, CelError> {
    match &argument.expr {
        Expr::Ident(name) => Ok(name),
        _ => Err(CelError::evaluate("a macro's variable must be a simple name")),
    }
}

impl<'a> Interpreter<'a> {
    /// The result of the call, if it is to one of these macros.
    pub(crate) fn expand(&mut self, call: &'a CallExpr) -> Option<Outcome> {
        let (function, target) = (call.func_name.as_str(), call.target.as_deref()?);
        Some(match (function, call.args.as_slice()) {
            ("or" | "orValue", [fallback]) => self.or(function == "or", target, fallback),
            ("optMap" | "optFlatMap", [variable, body]) => {
                self.map_optional(function, target, variable, body)
            }
            ("sortBy", [variable, key]) => self.sort_by(target, variable, key),
            ("all" | "exists", [a, b, test]) => {
                self.rounds(target, [a, b]).and_then(|each| self.quantify(function == "exists", each, test))
            }
            ("existsOne" | "exists_one", [a, b, test]) => {
                let found = self.rounds(target, [a, b]).and_then(|each| self.collect(each, Some(test), a));
                found.map(|found| (found.len() == 1).into())
            }
            ("transformList" | "transformMap" | "transformMapEntry", [a, b, filter @ .., body])
                if filter.len() < 2 =>
            {
                let results =
                    self.rounds(target, [a, b]).and_then(|each| self.collect(each, filter.first(), body));
                results.and_then(|results| self.assemble(function, results))
            }
            _ => return None,
        })
    }

    /// The fallback is evaluated only if it is needed.
    fn or(&mut self, stays_optional: bool, target: &'a IdedExpr, fallback: &'a IdedExpr) -> Outcome {
        match self.content(target)? {
            Some(content) if stays_optional => Ok(optional(Some(content))),
            Some(content) => Ok(content),
            None => self.evaluate(fallback),
        }
    }

    fn map_optional(
        &mut self,
        function: &str,
        target: &'a IdedExpr,
        variable: &'a IdedExpr,
        body: &'a IdedExpr,
    ) -> Outcome {
        let Some(content) = self.content(target)? else { return Ok(optional(None)) };
        let result = self.with([(name(variable)?, content)].into_iter(), |this| this.evaluate(body))?;
        Ok(if function == "optMap" { optional(Some(result)) } else { result })
    }

    fn sort_by(&mut self, target: &'a IdedExpr, variable: &'a IdedExpr, key: &'a IdedExpr) -> Outcome {
        let each = self.rounds(target, [variable, variable])?;
        let items = Vec::from_iter(each.rounds.iter().map(|[_, item]| item.clone()));
        let keys = self.collect(each, None, key)?.into_iter().map(|(_, key)| key);
        let mut keyed = Vec::from_iter(keys.zip(items));
        for (key, _) in &keyed {
            self.budget.weigh(key)?;
            key.partial_cmp(&keyed[0].0).ok_or_else(|| mismatch("keys that can be ordered", key))?;
        }
        keyed.sort_by(|(a, _), (b, _)| a.partial_cmp(b).unwrap_or(Ordering::Equal));
        Ok(Value::List(Arc::new(keyed.into_iter().map(|(_, item)| item).collect())))
    }

    fn rounds(&mut self, target: &'a IdedExpr, [a, b]: [&'a IdedExpr; 2]) -> Result<Loop<'a>, CelError> {
        let rounds: Vec<_> = match self.evaluate(target)? {
            Value::List(items) => {
                (0..).zip(items.iter()).map(|(at, item)| [Value::Int(at), item.clone()]).collect()
            }
            Value::Map(members) => {
                let mut members = Vec::from_iter(members.map.iter());
                members.sort_by_key(|(key, _)| *key);
                members.into_iter().map(|(key, value)| [key.into(), value.clone()]).collect()
            }
            other => return Err(mismatch("a list or a map", &other)),
        };
        self.budget.spend(rounds.len())?;
        Ok(Loop { names: [name(a)?, name(b)?], rounds })
    }

    /// As with `||`, a round whose result is `decisive` outweighs one that failed.
    fn quantify(&mut self, decisive: bool, each: Loop<'a>, test: &'a IdedExpr) -> Outcome {
        let mut outcome = Ok((!decisive).into());
        for round in each.rounds {
            match self.with(each.names.into_iter().zip(round), |this| this.boolean(test)) {
                Ok(holds) if holds == decisive => return Ok(decisive.into()),
                Ok(_) => {}
                Err(CelError::TooCostly) => return Err(CelError::TooCostly),
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }

    /// The first variable and the `body`, for each round that passes the `filter`.
    fn collect(
        &mut self,
        each: Loop<'a>,
        filter: Option<&'a IdedExpr>,
        body: &'a IdedExpr,
    ) -> Result<Vec<(Value, Value)>, CelError> {
        let mut results = Vec::new();
        for round in each.rounds {
            let first = round[0].clone();
            self.with(each.names.into_iter().zip(round), |this| {
                if filter.map_or(Ok(true), |filter| this.boolean(filter))? {
                    results.push((first, this.evaluate(body)?));
                }
                Ok(())
            })?;
        }
        Ok(results)
    }

    fn assemble(&mut self, function: &str, results: Vec<(Value, Value)>) -> Outcome {
        if function == "transformList" {
            return Ok(Value::List(Arc::new(results.into_iter().map(|(_, item)| item).collect())));
        }
        let mut members = HashMap::new();
        let mut insert = |key: Key, value| {
            self.budget.weigh(&(&key).into())?;
            match members.insert(key.clone(), value) {
                Some(_) => Err(CelError::evaluate(format!("the key {key} comes twice"))),
                None => Ok(()),
            }
        };
        for (key, result) in results {
            match result {
                value if function == "transformMap" => insert(map_key(&key)?, value)?,
                Value::Map(entries) => {
                    entries.map.iter().try_for_each(|(key, value)| insert(key.clone(), value.clone()))?
                }
                other => return Err(mismatch("a map", &other)),
            }
        }
        Ok(members.into())
    }
}
