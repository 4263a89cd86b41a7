//! Works out the plan of a template that awaits approval, with reads and dry runs alone.

use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use objectset_openapi::v1::{ClusterObjectDeployment, ClusterObjectSet};
use objectset_rollout::{Action, Failure, Forecast, Outcome, Outline, PlanRequest, Question};
use tokio::{sync::Semaphore, time::timeout};

use crate::registry::Local;

/// A plan holds each changed object twice, so few are made at a time.
const CONCURRENT_PLANS: usize = 4;
const CONCURRENT_REQUESTS: usize = 8;
const PLAN_TIMEOUT: Duration = Duration::from_secs(300);

/// Makes plans, a few at a time.
pub struct Planner {
    store: Local,
    places: Semaphore,
}

impl Planner {
    pub fn new(store: Local) -> Self {
        Self { store, places: Semaphore::new(CONCURRENT_PLANS) }
    }

    /// The plan, or why the template could not start. `send` carries out one of its requests, and hands it back.
    pub async fn plan<F: Future<Output = (Action, Outcome)>>(
        &self,
        request: &mut PlanRequest,
        send: impl Fn(Action) -> F,
    ) -> Outcome<Result<Outline, String>> {
        let _place = self.places.acquire().await;
        let mut forecast = self.forecast(request).await?;
        let work = async {
            loop {
                let actions = match forecast.next_question() {
                    Question::Nothing(preview) => return Ok(preview.outline()),
                    Question::Answers(actions) if !actions.iter().any(Action::changes_cluster) => actions,
                    _ => return Err(Failure::Rejected("a plan can only read".into())),
                };
                let mut answers = stream::iter(actions).map(&send).buffer_unordered(CONCURRENT_REQUESTS);
                while let Some((action, outcome)) = answers.next().await {
                    if outcome == Err(Failure::Outdated) {
                        return Err(Failure::Outdated);
                    }
                    forecast.answer(action, outcome).map_err(Failure::Transient)?;
                }
            }
        };
        timeout(PLAN_TIMEOUT, work).await.map_err(|_| Failure::Transient("it takes too long".into()))?
    }

    async fn forecast(&self, request: &mut PlanRequest) -> Outcome<Forecast> {
        let deployment = self.store.get_cached::<ClusterObjectDeployment>(request.template.name()).await?;
        let deployment =
            deployment.filter(|it| request.template.is(&it.metadata)).ok_or(Failure::Conflict)?;
        let mut sets = Vec::new();
        for name in &request.sets {
            sets.push(self.store.get_cached::<ClusterObjectSet>(name).await?.ok_or(Failure::Conflict)?);
        }
        Ok(Forecast::for_approval(request, deployment, sets, Timestamp::now()))
    }
}
