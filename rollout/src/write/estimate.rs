//! What a write would leave, where a dry run cannot show it.

use serde_json::Value;

use crate::write::{
    Apply,
    fields::{self, counterpart},
};

impl Apply {
    /// The object from a dry run over `live`, without the fields that go once they are taken over from an
    /// earlier installer. `None` if there are none.
    pub fn after_takeover(&self, live: &Value, applied: &Value) -> Option<Value> {
        let (owned, mut object) = (self.takeover(live)?, applied.clone());
        let declared = self.object(Some(live)).ok()?;
        prune(&mut object, &declared, &fields::sets(&owned, true), &fields::sets(&owned, false));
        (object != *applied).then_some(object)
    }

    /// About what the adoption of `live` would leave, if that takes several writes, which no dry run shows.
    pub fn after_adoption(&self, live: &Value) -> Option<Value> {
        let (mut object, declared) =
            (live.clone(), self.object(Some(live)).ok().filter(|_| self.options.adopts)?);
        overlay(&mut object, &declared);
        Some(self.after_takeover(live, &object).unwrap_or(object))
    }
}

/// Sets what is declared, and keeps the rest.
fn overlay(value: &mut Value, declared: &Value) {
    match declared {
        Value::Null => {}
        Value::Object(members) if value.is_object() => members
            .iter()
            .filter(|(_, member)| !member.is_null())
            .for_each(|(key, member)| overlay(&mut value[key], member)),
        Value::Array(items) => {
            let merged = items.iter().enumerate().map(|(position, item)| {
                let mut merged =
                    counterpart(item, position, value).map_or(Value::Null, |at| value[at].clone());
                overlay(&mut merged, item);
                merged
            });
            *value = merged.collect();
        }
        _ => *value = declared.clone(),
    }
}

/// Removes what is ours alone and is not declared, as an apply does.
fn prune(value: &mut Value, declared: &Value, ours: &[&Value], others: &[&Value]) {
    match value {
        Value::Object(members) => members.retain(|key, member| {
            let [ours, others] = [ours, others].map(|sets| fields::of_member(sets, key));
            prune(member, &declared[key], &ours, &others);
            // A set with parts speaks only of those.
            let is_spent =
                ours.iter().all(|set| fields::is_leaf(set)) || member.is_array() || fields::is_leaf(member);
            ours.is_empty() || !others.is_empty() || !declared[key].is_null() || !is_spent
        }),
        Value::Array(items) => {
            let mut positions = 0..;
            items.retain_mut(|item| {
                let [ours, others] = [ours, others].map(|sets| fields::of_item(sets, item));
                let at = positions.next().and_then(|position| counterpart(item, position, declared));
                at.inspect(|at| prune(item, &declared[at], &ours, &others));
                at.is_some() || ours.is_empty() || !others.is_empty()
            })
        }
        _ => {}
    }
}
