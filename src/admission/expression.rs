//! A CEL expression of an admission configuration.

use std::sync::{Arc, OnceLock};

use serde_json::Value;

use crate::cel::{CelError, Program, Variables};

/// Compiled on first use: most of a cluster's expressions are not about our kinds.
pub(super) struct Expression {
    source: Arc<str>,
    program: Arc<OnceLock<Result<Program, CelError>>>,
}

impl Expression {
    pub fn new(source: &str) -> Self {
        Self { source: source.trim().into(), program: Arc::default() }
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// Evaluates on a thread of its own, so that a costly expression delays no other request.
    pub async fn value(&self, variables: &Variables) -> Result<Value, String> {
        let (source, program, variables) = (self.source.clone(), self.program.clone(), variables.clone());
        let evaluate =
            move || program.get_or_init(|| Program::compile(&source)).clone()?.evaluate(&variables);
        let outcome = tokio::task::spawn_blocking(evaluate).await.map_err(|error| self.failure(error))?;
        outcome.map_err(|error| self.failure(error))
    }

    pub async fn holds(&self, variables: &Variables) -> Result<bool, String> {
        self.value(variables).await?.as_bool().ok_or_else(|| self.failure("the result is no bool"))
    }

    fn failure(&self, cause: impl std::fmt::Display) -> String {
        // The interpreter would only name some unknown function.
        let hint = if self.source.contains("authorizer.") { " (this server has no authorizer)" } else { "" };
        format!("expression '{}' resulted in error: {cause}{hint}", self.source)
    }
}
