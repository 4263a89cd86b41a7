//! Backups as age files: for the store's own key, or for the user's.

use std::{
    fs::File,
    io::{self, BufReader, Read, Write},
    path::Path,
    sync::Arc,
};

use age::{DecryptError, Decryptor, Encryptor, IdentityFile, pq, stream::StreamWriter, x25519};
use anyhow::{Context, Result, anyhow, ensure};

/// How an age file starts.
const MAGIC: &[u8] = b"age-encryption.org/";

/// A public key that a backup is encrypted for.
pub(super) type Recipient = Arc<dyn age::Recipient + Send + Sync>;
/// A secret key that may open a backup.
pub(crate) type Identity = Box<dyn age::Identity + Send + Sync>;

#[expect(deprecated, reason = "age-keygen makes classic keys unless it is told otherwise")]
pub(super) fn parse_recipient(text: &str) -> Result<Recipient, &'static str> {
    let classic = text.parse::<x25519::Recipient>().map(|key| Arc::new(key) as Recipient);
    let either = classic.or_else(|_| text.parse::<pq::Recipient>().map(|key| Arc::new(key) as Recipient));
    either.map_err(|_| "it is not a public key of age, which starts with age1")
}

/// The keys in a file such as `age-keygen` writes.
pub(crate) fn read_identities(path: &Path) -> Result<Vec<Identity>> {
    let read =
        || anyhow::Ok(IdentityFile::from_buffer(BufReader::new(File::open(path)?))?.into_identities()?);
    let keys = read().with_context(|| format!("cannot read the keys in {}", path.display()))?;
    ensure!(!keys.is_empty(), "{} has no line with a secret key of age", path.display());
    Ok(keys)
}

/// Where a backup's bytes go.
pub(super) enum Output<W: Write> {
    Clear(W),
    Encrypted(StreamWriter<W>),
}

impl<W: Write> Output<W> {
    /// With no recipients, nothing is encrypted.
    pub fn new(out: W, recipients: &[Recipient]) -> Result<Self> {
        if recipients.is_empty() {
            return Ok(Self::Clear(out));
        }
        let encryptor = Encryptor::with_recipients(recipients.iter().map(|each| &**each as _));
        let mixed =
            "post-quantum keys, such as the store's, go only with others of their sort, from age-keygen -pq";
        Ok(Self::Encrypted(encryptor.context(mixed)?.wrap_output(out)?))
    }

    pub fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Clear(out) => out,
            Self::Encrypted(out) => out,
        }
    }

    pub fn finish(self) -> io::Result<()> {
        match self {
            Self::Clear(mut out) => out.flush(),
            Self::Encrypted(out) => out.finish()?.flush(),
        }
    }
}

/// The bytes of a backup, decrypted if it is an age file.
pub(super) fn decrypted<'a>(
    mut input: impl Read + 'a,
    identities: &[Identity],
) -> Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    input.by_ref().take(MAGIC.len() as u64).read_to_end(&mut start)?;
    let is_encrypted = start == MAGIC;
    let whole = io::Cursor::new(start).chain(input);
    if !is_encrypted {
        return Ok(Box::new(whole));
    }
    let keys = identities.iter().map(|each| &**each as _);
    match Decryptor::new_buffered(BufReader::new(whole)).and_then(|file| file.decrypt(keys)) {
        Ok(plain) => Ok(Box::new(plain)),
        Err(DecryptError::NoMatchingKeys) => Err(anyhow!(
            "it is encrypted, and no key at hand opens it; name a file with its key in --identity"
        )),
        Err(error) => Err(anyhow!("cannot decrypt it: {error}")),
    }
}

/// Whether a file is encrypted for this key.
pub(super) fn is_for(path: &Path, identity: &pq::Identity) -> io::Result<bool> {
    let header = Decryptor::new_buffered(BufReader::new(File::open(path)?));
    match header.and_then(|file| file.decrypt(std::iter::once(identity as _))) {
        Err(DecryptError::Io(error)) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
        outcome => Ok(outcome.is_ok()),
    }
}
