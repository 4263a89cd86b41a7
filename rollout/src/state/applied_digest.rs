//! Lets a new leader tell, without a write, that a revision's objects have not drifted.
//!
//! Whoever changes a field of ours takes it out of the set that we manage. So `status.appliedDigest` keeps a
//! digest of those sets as our applies left them. If the objects still give that digest, nothing needs repair.

use jiff::Timestamp;
use objectset_openapi::progress::ALTERED;
use ring::digest::{Context, SHA256};

use crate::{
    observed::{Applied, Cache, Live},
    state::{DigestCheck, Revision},
};

impl Revision {
    /// Takes its objects as applied if they give the digest in its status.
    pub fn compare_applied_digest(&mut self, cache: &mut Cache, now: Timestamp) {
        if self.digest_check == DigestCheck::Done || !self.content.is_resolved() {
            return;
        }
        let noted = self.set.status.applied_digest.as_ref();
        if noted.is_some() && self.content.manifests().any(|each| cache.is_discovering(&each.type_)) {
            self.digest_check = DigestCheck::Waiting;
            return;
        }
        self.digest_check = DigestCheck::Done;
        if noted.is_none_or(|noted| *noted != digest_of_fields(self.marked(cache))) {
            return;
        }
        for (id, fields) in Vec::from_iter(self.marked(cache).map(|(_, live)| (live.id.clone(), live.fields)))
        {
            let alteration = self.diagnostic(&id, ALTERED).map(|noted| noted.messages.concat().into());
            let applied =
                Applied { by: self.uid().into(), fields, at: now, order: 0, alteration, repairs: 0 };
            cache.objects.entry(id).or_default().applied.get_or_insert(applied);
        }
    }

    /// The digest to note, if all that it has marked is as it has applied it.
    pub fn applied_digest<'a>(&'a self, cache: &'a Cache) -> Option<String> {
        let as_applied = |(position, live): (usize, &'a Live)| {
            let applied = cache.objects.get(&live.id)?.applied_by(self.uid())?;
            (applied.fields == live.fields).then_some((position, live))
        };
        let marked: Vec<_> = self.marked(cache).map(as_applied).collect::<Option<_>>()?;
        (!marked.is_empty()).then(|| digest_of_fields(marked))
    }

    /// The objects that have its content, each with the position of its manifest.
    fn marked<'a>(&'a self, cache: &'a Cache) -> impl Iterator<Item = (usize, &'a Live)> {
        let lives =
            self.content.manifests().enumerate().filter_map(|(at, each)| Some((at, cache.live(&each.id)?)));
        lives.filter(|(_, live)| self.has_marked(live))
    }
}

fn digest_of_fields<'a>(marked: impl IntoIterator<Item = (usize, &'a Live)>) -> String {
    let mut context = Context::new(&SHA256);
    for (position, live) in marked {
        [position as u64, live.fields].iter().for_each(|part| context.update(&part.to_be_bytes()));
    }
    hex::encode(&context.finish().as_ref()[..8])
}
