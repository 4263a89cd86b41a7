//! Writes one manifest. That is one server-side apply, unless the server refuses it for a reason with a remedy.

use bytes::Bytes;
use http::{
    Method,
    header::{ACCEPT, CONTENT_TYPE},
};
use kube::core::Status;
use objectset_openapi::keys::{FIELD_MANAGER, IN_PLACE_MANAGER};
use objectset_rollout::{Apply, ApplyReply, Failure, Identity, Migration, Observation, Resource, Written};
use serde_json::Value;

use super::{
    APPLY_PATCH, Address, Answer, Cluster, JSON, METADATA_ONLY,
    refusal::{self, Setback},
    unreadable,
};

/// One write, from its first request to its last.
pub(super) struct Writer<'a> {
    pub cluster: &'a Cluster,
    pub resource: &'a Resource,
    id: &'a Identity,
    pub address: Address,
    pub apply: &'a Apply,
    /// The target as it was last read or written, if that was needed.
    live: Option<Value>,
    /// The target before a repair.
    damaged: Option<Value>,
}

impl Cluster {
    /// Makes an object as its manifest declares it, or finds out why that cannot be.
    pub(super) async fn apply(&self, resource: &Resource, apply: &Apply) -> Result<ApplyReply, Failure> {
        if let Some(comparison) = apply.comparison() {
            let drift = match self.write(resource, &comparison).await {
                Ok(ApplyReply::Previewed(objects)) => apply.drift(&objects[0], &objects[1]),
                Ok(_) => Some("it was changed so that no update can undo it".into()),
                Err(refusal @ Failure::Rejected(_)) if !refusal.is_lack_of_rights() => {
                    Some("a return to its manifest would be refused".into())
                }
                Err(failure) => return Err(failure),
            };
            if let Some(drift) = drift {
                return Ok(ApplyReply::Drifted(drift));
            }
        }
        self.write(resource, apply).await
    }

    async fn write(&self, resource: &Resource, apply: &Apply) -> Result<ApplyReply, Failure> {
        let (id, address) = (apply.id(), Address::of(resource, apply.id()));
        let mut writer = Writer { cluster: self, resource, id, address, apply, live: None, damaged: None };
        if apply.options.spares_stored_objects && apply.target.is_some() {
            let live = writer.read_target().await?;
            let declared = apply.object(Some(&live)).map_err(Failure::Rejected)?;
            if let Some(why) = self.stranded_objects(&live, &declared).await? {
                let apply = &apply.keeping_spec(&live, &why).map_err(Failure::Rejected)?;
                return Writer { apply, ..writer }.run().await;
            }
        }
        writer.run().await
    }
}

impl Writer<'_> {
    async fn run(mut self) -> Result<ApplyReply, Failure> {
        if self.apply.needs_live() {
            let live = self.read_target().await?;
            self.damaged = self.apply.options.on_drift.map(|_| live.clone());
            if self.apply.options.reruns {
                return self.prove_replaceable("it runs again".into(), &live).await;
            }
            if let Some(reason) = self.apply.why_it_would_not_take(&live) {
                return self.prove_replaceable(reason, &live).await;
            }
            if self.id.is_definition() {
                let declared = self.apply.object(Some(&live)).map_err(Failure::Rejected)?;
                if let Some(migration) = Migration::of(&live, &declared).filter(|it| it.bookmark().is_some())
                {
                    return self.cluster.migrate(&migration, self.resource, self.id, self.apply).await;
                }
                if let Some(have_manifests) = &self.apply.options.checks_stored_objects {
                    self.cluster.refuse_lost_fields(&live, &declared, have_manifests).await?;
                }
            }
        }
        let outcome = self.write().await;
        if let Err(Setback::Refused(status)) = &outcome
            && let Some(predecessor) = self.find_predecessor(status).await?
        {
            return Ok(ApplyReply::HeldUp(predecessor.into()));
        }
        match outcome {
            Ok(answer) => self.conclude(answer).await,
            Err(Setback::Refused(status))
                if self.apply.target.is_some() && !refusal::blamed(&status).is_empty() =>
            {
                let reply = self.overcome(&status).await?;
                let is_possible = !matches!(reply, ApplyReply::Immutable(_));
                let live = self.live.filter(|_| is_possible && self.apply.options.previews);
                let estimate = live.and_then(|live| Some([self.apply.after_adoption(&live)?, live]));
                Ok(estimate.map_or(reply, |[after, live]| ApplyReply::Previewed(Box::new([live, after]))))
            }
            Err(setback) => Err(setback.into_failure(&self.address)),
        }
    }

    /// The whole target, which must still be in the state that the decision was made for.
    async fn read_target(&mut self) -> Result<Value, Failure> {
        if self.live.is_none() {
            let found: Option<Value> = self.cluster.read(&self.address).await?.decode()?;
            let version = self.apply.target.as_ref().map(|target| target.resource_version.as_str());
            self.live = found.filter(|live| live["metadata"]["resourceVersion"].as_str() == version);
        }
        self.live.clone().ok_or(Failure::Conflict)
    }

    async fn write(&mut self) -> Result<Answer, Setback> {
        let takeover =
            self.live.as_ref().filter(|_| !self.apply.dry_run).and_then(|live| self.apply.takeover(live));
        if let Some(patch) = takeover {
            let written = self.cluster.patch_as(IN_PLACE_MANAGER, &self.address, &patch, JSON).await?;
            self.live = Some(written.decode()?.ok_or(Failure::Conflict)?);
        }
        let body = self.apply.body(self.live.as_ref()).map_err(Failure::Rejected)?;
        let query = query(FIELD_MANAGER, self.apply.dry_run) + "&force=true";
        let accept = if self.apply.dry_run && !self.apply.options.previews { METADATA_ONLY } else { JSON };
        let request = self.address.request(Method::PATCH, &query).header(ACCEPT, accept);
        match self.cluster.exchange(request.header(CONTENT_TYPE, APPLY_PATCH), body).await {
            Err(Setback::Refused(status))
                if refusal::is_about_repeated_key(&status)
                    || (!self.id.is_built_in() && refusal::is_about_null(&status)) =>
            {
                self.rewrite().await
            }
            answer => answer,
        }
    }

    /// Writes the whole object, as kubectl does without `--server-side`.
    async fn rewrite(&mut self) -> Result<Answer, Setback> {
        if self.apply.target.is_none() {
            let object = self.apply.rewritten(None).map_err(Failure::Rejected)?;
            return self.create(&object, self.apply.dry_run).await;
        }
        let live = self.read_target().await?;
        self.update(&self.apply.rewritten(Some(&live)).map_err(Failure::Rejected)?).await
    }

    /// Deals with an update that has failed validation.
    async fn overcome(&mut self, status: &Status) -> Result<ApplyReply, Failure> {
        let (live, blamed) = (self.read_target().await?, refusal::blamed(status));
        if self.id.is_definition() && blamed.iter().all(|field| field.starts_with("status.storedVersions")) {
            let declared = self.apply.object(Some(&live)).map_err(Failure::Rejected)?;
            let migration = Migration::of(&live, &declared).ok_or(Failure::Conflict)?;
            return self.cluster.migrate(&migration, self.resource, self.id, self.apply).await;
        }
        if let Some(reply) = self.write_after(self.apply.without_leftovers(&live, &blamed)).await? {
            return Ok(reply);
        }
        let proof = self.prove_replaceable(refusal::complaints(status, &self.address), &live).await;
        match proof {
            // The manifest is valid, and what is in its way may go with the earlier installer's fields.
            Ok(ApplyReply::Immutable(_)) if self.apply.dry_run && self.apply.takeover(&live).is_some() => {
                Ok(ApplyReply::Accepted)
            }
            Ok(ApplyReply::Immutable(_)) if refusal::is_about_missing_fields(status) => {
                self.write_after(self.apply.without_dropped_items(&live)).await.transpose().unwrap_or(proof)
            }
            _ => proof,
        }
    }

    /// Updates the target to a state that is `cleared` of what was in the way, and then writes the manifest.
    /// `None` if there is no such state, or it is invalid too.
    async fn write_after(&mut self, cleared: Option<Value>) -> Result<Option<ApplyReply>, Failure> {
        let Some(cleared) = cleared else { return Ok(None) };
        match self.update(&cleared).await {
            Ok(_) if self.apply.dry_run => Ok(Some(ApplyReply::Accepted)),
            Ok(answer) => {
                self.live = Some(answer.decode()?.ok_or(Failure::Conflict)?);
                let answer = self.write().await.map_err(|setback| setback.into_failure(&self.address))?;
                self.conclude(answer).await.map(Some)
            }
            Err(Setback::Refused(status)) if !refusal::blamed(&status).is_empty() => Ok(None),
            Err(setback) => Err(setback.into_failure(&self.address)),
        }
    }

    /// Answers [`ApplyReply::Immutable`] if the object could be created in place of `live`. The server
    /// validates and admits an object before it finds that the name is taken.
    async fn prove_replaceable(&self, reason: String, live: &Value) -> Result<ApplyReply, Failure> {
        match self.create(&self.apply.successor(live).map_err(Failure::Rejected)?, true).await {
            Err(Setback::Refused(status)) if status.reason == "AlreadyExists" => {
                Ok(ApplyReply::Immutable(self.apply.refusal(reason, live).map_err(Failure::Rejected)?.into()))
            }
            Err(setback) => Err(setback.into_failure(&self.address)),
            Ok(Answer::NotFound(status)) => Err(refusal::not_found(&status, self.id)),
            Ok(Answer::Found(_)) => Err(Failure::Conflict),
        }
    }

    pub(super) async fn create(&self, object: &Value, dry_run: bool) -> Result<Answer, Setback> {
        let collection =
            Address::of_all(self.resource, object["metadata"]["namespace"].as_str().unwrap_or_default());
        let request = collection.request(Method::POST, &query(IN_PLACE_MANAGER, dry_run));
        let request = request.header(ACCEPT, JSON).header(CONTENT_TYPE, JSON);
        self.cluster.exchange(request, object.to_string()).await
    }

    async fn update(&self, object: &Value) -> Result<Answer, Setback> {
        let request = self.address.request(Method::PUT, &query(IN_PLACE_MANAGER, self.apply.dry_run));
        let request = request.header(ACCEPT, JSON).header(CONTENT_TYPE, JSON);
        self.cluster.exchange(request, object.to_string()).await
    }

    /// The reply to a write that the server has accepted. That does not prove that it has stored what was sent.
    async fn conclude(&mut self, answer: Answer) -> Result<ApplyReply, Failure> {
        let mut body = self.found(answer)?;
        if !self.apply.checks_result() {
            return self.reply(body, None).await;
        }
        let sent = self.apply.object(self.live.as_ref()).map_err(Failure::Rejected)?;
        let mut stored: Value = serde_json::from_slice(&body).map_err(unreadable)?;
        let mut alterations = self.apply.alterations(&sent, &stored);
        if self.apply.target.is_some() && alterations.lacks_empty_map {
            let object = self.apply.rewritten(Some(&stored)).map_err(Failure::Rejected)?;
            body = self
                .found(self.update(&object).await.map_err(|setback| setback.into_failure(&self.address))?)?;
            stored = serde_json::from_slice(&body).map_err(unreadable)?;
            alterations = self.apply.alterations(&sent, &stored);
        }
        let old_values = self.apply.old_values(&alterations, &stored);
        if !old_values.is_empty() {
            let successor = self.apply.nameless_successor(&stored).map_err(Failure::Rejected)?;
            if let Ok(answer) = self.create(&successor, true).await
                && let Some(fresh) = answer.decode()?
                && let Some(reason) = old_values.cured_in(&self.apply.alterations(&sent, &fresh))
            {
                let version = self.observe(&body)?.live.version;
                let refusal = self.apply.refusal_at(version, reason, &stored).map_err(Failure::Rejected)?;
                return Ok(ApplyReply::Immutable(refusal.into()));
            }
        }
        self.reply(body, alterations.into_note()).await
    }

    fn found(&self, answer: Answer) -> Result<Bytes, Failure> {
        match answer {
            Answer::Found(body) => Ok(body),
            Answer::NotFound(status) => Err(refusal::not_found(&status, self.id)),
        }
    }

    fn observe(&self, body: &[u8]) -> Result<Observation, Failure> {
        Observation::parse(&self.resource.type_, String::from_utf8_lossy(body).into()).map_err(unreadable)
    }

    /// The target before and after the write that a dry run has answered.
    async fn preview(&self, live: &Value, body: &[u8]) -> Result<ApplyReply, Failure> {
        let mut after: Value = serde_json::from_slice(body).map_err(unreadable)?;
        // A second dry run brings back the defaults among the fields that would go.
        if let Some(pruned) = self.apply.after_takeover(live, &after)
            && let Ok(answer) = self.update(&pruned).await
        {
            after = answer.decode()?.unwrap_or(after);
        }
        Ok(ApplyReply::Previewed(Box::new([live.clone(), after])))
    }

    async fn reply(&self, body: Bytes, alteration: Option<Box<str>>) -> Result<ApplyReply, Failure> {
        let is_same = match &self.live {
            Some(live) if self.apply.options.previews => return self.preview(live, &body).await,
            _ if self.apply.dry_run => return Ok(ApplyReply::Accepted),
            Some(live) => {
                serde_json::from_slice(&body).is_ok_and(|written| content(written) == content(live.clone()))
            }
            None => false,
        };
        let object = self.observe(&body)?;
        let was_unchanged = is_same || Some(&object.live.version) == self.apply.target.as_ref();
        let repaired = self.apply.repaired(self.damaged.as_ref(), &body);
        Ok(ApplyReply::Applied(Written { object, was_unchanged, alteration, repaired }.into()))
    }
}

fn query(manager: &str, dry_run: bool) -> String {
    format!("?fieldManager={manager}&fieldValidation=Strict{}", if dry_run { "&dryRun=All" } else { "" })
}

/// An object without the record of who has written it.
fn content(mut object: Value) -> Value {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.retain(|key, _| key != "managedFields" && key != "resourceVersion");
    }
    object
}
