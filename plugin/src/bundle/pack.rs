//! Moves manifests out of the deployment into content-addressed Secrets, and reads them back.

use std::{collections::BTreeMap, io::Write};

use anyhow::{Context, Result, ensure};
use flate2::{Compression, write::GzEncoder};
use k8s_openapi::{ByteString, api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use objectset_openapi::{
    RawJson, keys, limits,
    v1::{Chart, CollisionProtection, Phase, PhaseObject, SecretReference},
};
use objectset_rollout::unpack_manifest;
use ring::digest::{self, SHA256};

use super::{
    ChartSource, Manifest, Pack, Settings,
    kinds::{CRD, NAMESPACE, SECRET},
    manifest::ObjectId,
};

const SECRET_BYTES: usize = 900 << 10;
/// The key of the Secret that holds a chart's values.
const VALUES_KEY: &str = "values";
const GZIP_FROM_BYTES: usize = 64 << 10;

/// The entries of all these phases, in order.
pub(crate) fn entries(phases: &[Phase]) -> impl Iterator<Item = &PhaseObject> + Clone {
    phases.iter().flat_map(|phase| &phase.objects)
}

impl Pack {
    /// How these phases, which hold these objects, were packed.
    pub(crate) fn of(phases: &[Phase], objects: &[Manifest]) -> Self {
        let mut keys = entries(phases).filter_map(|entry| Some(&entry.reference.as_ref()?.key));
        if keys.clone().next().is_none() && objects.iter().any(|object| object.is(SECRET)) {
            return Self::None;
        }
        let is_all = entries(phases).all(|entry| entry.object.is_none())
            && keys.any(|key| !key.starts_with("secret-"));
        if is_all { Self::All } else { Self::Secrets }
    }
}

/// One Secret's data, by the position of each object in its phase.
type Parcel = Vec<(usize, String, Vec<u8>)>;

/// The phases, and the Secrets that they refer to. Each phase has Secrets of its own, so a change in one
/// leaves those of the others as they are.
pub(super) fn pack(
    sorted: &[(String, Vec<&Manifest>)],
    managed_namespace: Option<&str>,
    settings: &Settings,
) -> Result<(Vec<Phase>, Vec<Secret>)> {
    let (mut phases, mut secrets) = (Vec::new(), Vec::new());
    for (name, manifests) in sorted {
        let (mut objects, mut parcels) = (Vec::new(), Vec::new());
        for (position, manifest) in manifests.iter().enumerate() {
            let json = RawJson::encode(&manifest.value).with_context(|| manifest.origin.clone())?;
            let packed = settings.pack.takes(manifest.is(SECRET));
            if packed {
                add(&mut parcels, position, manifest, &json).with_context(|| manifest.origin.clone())?;
            }
            let is_managed = manifest.is(NAMESPACE) && managed_namespace == Some(manifest.name());
            let mut entry = if packed { PhaseObject::default() } else { PhaseObject::inline(json) };
            // A release's manifest leaves out the definitions that Helm has installed from the chart's `crds/`.
            let is_helms = manifest.is(CRD)
                && settings.helm_release.is_some()
                && settings.collision_protection == CollisionProtection::Prevent;
            entry.collision_protection = is_managed
                .then_some(CollisionProtection::Prevent)
                .or(is_helms.then_some(CollisionProtection::IfNoController));
            objects.push(entry);
        }
        for parcel in parcels {
            let secret = seal(parcel.iter().map(|(_, key, bytes)| (key, bytes)), settings);
            for (position, key, _) in parcel {
                objects[position].reference = Some(reference_to(&secret, key));
            }
            secrets.push(secret);
        }
        phases.push(Phase::new(name, objects));
    }
    Ok((phases, secrets))
}

/// A revision's `chart`, and the Secret that holds its values and notes.
pub(super) fn pack_chart(source: ChartSource, settings: &Settings) -> Result<(Chart, Secret)> {
    let ChartSource { name, version, release_name, stored } = source;
    let (json, key) = (serde_json::to_vec(&stored)?, VALUES_KEY.to_owned());
    let bytes = fitted(&json, &key).context("cannot store the values and the notes")?;
    // What cannot be read again must not be stored.
    unpack_manifest(&bytes).map_err(anyhow::Error::msg).context("cannot store the values")?;
    let secret = seal([(&key, &bytes)].into_iter(), settings);
    Ok((Chart { name, version, release_name, values_ref: reference_to(&secret, key) }, secret))
}

/// The JSON as a key of a Secret holds it.
fn fitted(json: &[u8], key: &str) -> Result<Vec<u8>> {
    ensure!(json.len() <= limits::PACKED_BYTES, "it is larger than 10 MiB");
    let mut bytes = json.to_vec();
    if bytes.len() >= GZIP_FROM_BYTES {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(json)?;
        bytes = encoder.finish()?;
    }
    ensure!(key.len() + bytes.len() <= SECRET_BYTES, "it is larger than 900 KiB when gzipped");
    Ok(bytes)
}

fn add(parcels: &mut Vec<Parcel>, position: usize, manifest: &Manifest, json: &RawJson) -> Result<()> {
    let id = manifest.id();
    let key = key(&id);
    let bytes = fitted(json.as_ref(), &key).with_context(|| format!("{id} cannot be packed"))?;
    let size = key.len() + bytes.len();
    let used = |parcel: &Parcel| parcel.iter().map(|(_, key, bytes)| key.len() + bytes.len()).sum::<usize>();
    match parcels.last_mut().filter(|parcel| used(parcel) + size <= SECRET_BYTES) {
        Some(parcel) => parcel.push((position, key, bytes)),
        None => parcels.push(vec![(position, key, bytes)]),
    }
    Ok(())
}

/// Says which object a reference stands for. The hash keeps apart names that differ only in what a key cannot hold.
fn key(id: &ObjectId) -> String {
    let readable = id.to_string().to_lowercase().replace(|each: char| !each.is_ascii_alphanumeric(), "-");
    let hash = digest::digest(&SHA256, format!("{} {id}", id.kind).as_bytes());
    format!("{readable:.200}.{}", hex::encode(&hash.as_ref()[..6]))
}

fn reference_to(Secret { metadata, .. }: &Secret, key: String) -> SecretReference {
    SecretReference {
        name: metadata.name.clone().unwrap_or_default(),
        namespace: metadata.namespace.clone(),
        key,
    }
}

/// The Secret with these keys, named after its content.
fn seal<'a>(entries: impl Iterator<Item = (&'a String, &'a Vec<u8>)>, settings: &Settings) -> Secret {
    let (mut hash, mut data) = (digest::Context::new(&SHA256), BTreeMap::new());
    for (key, bytes) in entries {
        hash.update(format!("{key} {} ", bytes.len()).as_bytes());
        hash.update(bytes);
        data.insert(key.clone(), ByteString(bytes.clone()));
    }
    let name = format!("{}-{}", settings.name, &hex::encode(hash.finish())[..limits::PACKED_DIGEST_CHARS]);
    let namespace = Some(settings.secret_namespace.clone());
    let labels = Some([(keys::OWNER_NAME.into(), settings.name.clone())].into());
    Secret {
        metadata: ObjectMeta { name: Some(name), namespace, labels, ..Default::default() },
        type_: Some(keys::OBJECT_DATA.into()),
        immutable: Some(true),
        data: Some(data),
        string_data: None,
    }
}

/// The manifest that a reference stands for.
pub(crate) fn unpack(secret: &Secret, reference: &SecretReference) -> Result<Manifest> {
    let origin = format!("key {} of Secret {}", reference.key, reference.name);
    let read = || {
        let ByteString(bytes) =
            secret.data.as_ref().and_then(|data| data.get(&reference.key)).context("it is missing")?;
        anyhow::Ok(unpack_manifest(bytes).map_err(anyhow::Error::msg)?.decode()?)
    };
    Manifest::new(read().with_context(|| origin.clone())?, origin)
}
