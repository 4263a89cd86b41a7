//! A CEL expression of an admission configuration.

use std::sync::{Arc, OnceLock};

use objectset_cel::{CelError, Computed, Program, Variables};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// A CEL expression. It is compiled on first use: most of a cluster's are not about our kinds.
pub(super) struct Expression {
    /// The expression's text, without white space around it.
    pub source: Arc<str>,
    program: Arc<OnceLock<Result<Program, CelError>>>,
}

impl<'de> Deserialize<'de> for Expression {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|source| Self::new(&source))
    }
}

impl Expression {
    /// Keeps `source` without compiling it, so a syntax error shows only on evaluation.
    pub fn new(source: &str) -> Self {
        Self { source: source.trim().into(), program: Arc::default() }
    }

    /// Evaluates the expression to JSON.
    pub async fn value(&self, variables: &Variables) -> Result<Value, String> {
        self.run(variables, Program::evaluate).await
    }

    /// Evaluates the expression to a CEL value, for other expressions to read.
    pub async fn compute(&self, variables: &Variables) -> Result<Computed, String> {
        self.run(variables, Program::compute).await
    }

    /// On a thread of its own, so that a costly expression delays no other request.
    async fn run<T: Send + 'static>(
        &self,
        variables: &Variables,
        how: fn(&Program, &Variables) -> Result<T, CelError>,
    ) -> Result<T, String> {
        let (source, program, variables) = (self.source.clone(), self.program.clone(), variables.clone());
        let evaluate = move || how(&program.get_or_init(|| Program::compile(&source)).clone()?, &variables);
        let outcome = tokio::task::spawn_blocking(evaluate).await.map_err(|error| self.failure(error))?;
        outcome.map_err(|error| self.failure(error))
    }

    /// Evaluates the expression as a condition. A result that is not a bool is an error.
    pub async fn holds(&self, variables: &Variables) -> Result<bool, String> {
        self.value(variables).await?.as_bool().ok_or_else(|| self.failure("the result is no bool"))
    }

    fn failure(&self, cause: impl std::fmt::Display) -> String {
        format!("expression '{}' resulted in error: {cause}", self.source)
    }
}
