//! The order of mutating admission: policies, then webhooks, and then once more those that ask for it.

use std::collections::BTreeSet;

use objectset_storage::json::Json;
use serde_json::Value;

use super::{Admission, Denial, Request, any_or_unknown, known, may_call, review::Draft, room};

/// One run of a policy: the names of its binding, and of its parameter object.
type Invocation = (String, String);

/// The webhooks that asked to be called again, by their position.
#[derive(Default)]
struct Reinvocations {
    /// Those that have seen the object as it is.
    current: BTreeSet<usize>,
    /// Those after which it has changed.
    outdated: BTreeSet<usize>,
}

impl Reinvocations {
    fn note_change(&mut self) {
        self.outdated.append(&mut self.current);
    }
}

impl Admission {
    /// Runs the mutating policies and webhooks in turn. Gives the object if one of them changed it.
    pub async fn mutate(
        &self,
        request: &Request<'_>,
        object: Option<&Json>,
        old: Option<&Json>,
        warnings: &mut Vec<String>,
    ) -> Result<Option<String>, Denial> {
        let has_policies =
            object.is_some() && any_or_unknown(&self.mutating_policies, |it| it.covers(request));
        if !has_policies && !may_call(&self.mutating_webhooks, request) {
            return Ok(None);
        }
        let ([object, old], _share) = room::encode([object, old]).await;
        let mut draft = Draft::new(request, object.as_deref(), old.as_deref());
        let configurations = known(&self.mutating_webhooks).await?;
        let webhooks: Vec<_> = configurations.values().flat_map(|webhooks| webhooks.iter()).collect();
        let (mut policies_again, mut webhooks_again) = (BTreeSet::new(), Reinvocations::default());
        for reinvoking in [false, true] {
            if has_policies && (!reinvoking || !policies_again.is_empty()) {
                let (before, only) = (draft.clone(), reinvoking.then_some(&policies_again));
                policies_again = self.run_policies(&mut draft, only).await?;
                if draft.object() != before.object() {
                    webhooks_again.note_change();
                }
            }
            for (index, webhook) in webhooks.iter().enumerate() {
                if (reinvoking && !webhooks_again.outdated.contains(&index)) || !webhook.covers(request) {
                    continue;
                }
                let patched = {
                    let review = draft.review();
                    let Some(response) = webhook.consult(&self.client, &review).await? else { continue };
                    webhook.apply(&webhook.accept(response, warnings)?, &review)?
                };
                if patched.is_some_and(|patched| draft.replace(patched)) {
                    webhooks_again.note_change();
                }
                if webhook.reinvoke {
                    webhooks_again.current.insert(index);
                }
            }
        }
        Ok(draft.into_changed())
    }

    /// Runs the policies that select the object as it is now, or `only` some of them. Returns those to run again.
    async fn run_policies(
        &self,
        draft: &mut Draft<'_>,
        only: Option<&BTreeSet<Invocation>>,
    ) -> Result<BTreeSet<Invocation>, Denial> {
        let (policies, bindings) =
            (known(&self.mutating_policies).await?, known(&self.mutating_bindings).await?);
        let mut selected = Vec::new();
        for binding in bindings.values() {
            let Some(policy) = policies.get(&binding.policy_name) else { continue };
            match policy.invocations(binding, &self.client, &draft.review()).await {
                Ok(all) => selected.extend(all.into_iter().map(|params| (policy, binding, params))),
                Err(error) => policy.refuse(binding, "Forbidden", error)?,
            }
        }
        selected.sort_by_key(|&(_, binding, _)| &binding.policy_name);
        let mut again = BTreeSet::new();
        for (policy, binding, params) in selected {
            let invocation = (binding.name.clone(), name_of(&params));
            if only.is_none_or(|only| only.contains(&invocation))
                && policy.mutate(binding, &params, &self.client, draft).await?
                && policy.is_reinvoked()
            {
                again.insert(invocation);
            }
        }
        Ok(again)
    }
}

fn name_of(params: &Value) -> String {
    params["metadata"]["name"].as_str().unwrap_or_default().into()
}
