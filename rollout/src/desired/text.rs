//! A manifest's JSON as a revision keeps it: compressed, and held once however many revisions declare it.
//!
//! Decisions seldom read it, and only a write sends it.

use std::{
    cell::RefCell,
    collections::HashMap,
    fmt,
    sync::{Arc, LazyLock, Weak},
};

use objectset_openapi::{RawJson, limits};
use parking_lot::Mutex;
use ring::digest::Digest;
use serde::de::DeserializeOwned;
use zstd::bulk::{Compressor, Decompressor};

/// The texts that are in use, by their digests.
type Pool = HashMap<Box<[u8]>, Weak<Packed>>;

static POOL: LazyLock<Mutex<Pool>> = LazyLock::new(Mutex::default);

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// Canonical JSON. A clone shares it.
#[derive(Clone)]
pub struct Text(Form);

#[derive(Clone)]
enum Form {
    Plain(RawJson),
    Packed(Arc<Packed>),
}

struct Packed {
    digest: Digest,
    frame: Box<[u8]>,
    size: usize,
}

impl Text {
    /// `digest` is that of `json`.
    pub fn new(json: RawJson, digest: Digest) -> Self {
        let size = json.as_str().len();
        if size < limits::COMPRESSED_FROM_BYTES {
            return Self(Form::Plain(json));
        }
        let known = POOL.lock().get(digest.as_ref()).and_then(Weak::upgrade);
        Self(Form::Packed(known.unwrap_or_else(|| {
            let frame = COMPRESSOR.with_borrow_mut(|compressor| {
                compressor
                    .set_compression_level(limits::MANIFEST_COMPRESSION_LEVEL)
                    .and_then(|()| compressor.compress(json.as_ref()))
            });
            // A copy, since the buffer is as large as the text.
            let frame = frame.expect("compressing in memory cannot fail").as_slice().into();
            let packed = Arc::new(Packed { digest, frame, size });
            POOL.lock().insert(digest.as_ref().into(), Arc::downgrade(&packed));
            packed
        })))
    }

    /// The length of the JSON.
    pub fn size(&self) -> usize {
        match &self.0 {
            Form::Plain(json) => json.as_str().len(),
            Form::Packed(packed) => packed.size,
        }
    }

    pub fn unpack(&self) -> RawJson {
        let packed = match &self.0 {
            Form::Plain(json) => return json.clone(),
            Form::Packed(packed) => packed,
        };
        let plain = DECOMPRESSOR.with_borrow_mut(|each| each.decompress(&packed.frame, packed.size)).ok();
        let text = plain.as_deref().and_then(|plain| str::from_utf8(plain).ok());
        RawJson::from_canonical(text.expect("this process has compressed it"))
    }

    pub fn decode<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        self.unpack().decode()
    }
}

impl Drop for Packed {
    fn drop(&mut self) {
        let mut pool = POOL.lock();
        // Another thread may have packed the same text meanwhile.
        if pool.get(self.digest.as_ref()).is_some_and(|entry| entry.strong_count() == 0) {
            pool.remove(self.digest.as_ref());
        }
    }
}

/// Shows only the size: a manifest may be a Secret.
impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Text({} bytes)", self.size())
    }
}

#[cfg(test)]
mod tests {
    use ring::digest::{SHA256, digest};

    use super::*;
    use std::panic;

    #[test]
    fn equal_texts_are_held_once_and_for_as_long_as_one_is_used() {
        let json = RawJson::encode(&"größe ".repeat(10_000)).unwrap();
        let digest = digest(&SHA256, json.as_ref());
        let [first, second] = [(); 2].map(|()| Text::new(json.clone(), digest));
        let (Form::Packed(a), Form::Packed(b)) = (&first.0, &second.0) else { panic!("it is not packed") };
        assert!(Arc::ptr_eq(a, b) && a.frame.len() < 200);
        drop(first);
        assert_eq!(second.unpack(), json);
        drop(second);
        assert!(!POOL.lock().contains_key(digest.as_ref()));
    }
}
