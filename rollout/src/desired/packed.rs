//! The bytes of a manifest in a Secret.

use std::io::Read;

use flate2::read::MultiGzDecoder;
use objectset_openapi::{RawJson, limits};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The manifest in a key of a Secret: JSON, plain or gzipped. The error quotes nothing of it.
pub fn unpack_manifest(bytes: &[u8]) -> Result<RawJson, String> {
    parse(&unzip(bytes, limits::PACKED_BYTES)?)
}

/// The bytes, unzipped if they are gzipped, and cut off one past `limit`.
pub fn unzip(bytes: &[u8], limit: usize) -> Result<Vec<u8>, String> {
    let source: Box<dyn Read> =
        if bytes.starts_with(&GZIP_MAGIC) { Box::new(MultiGzDecoder::new(bytes)) } else { Box::new(bytes) };
    let mut plain = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut plain).map_err(|_| "the gzip data is damaged")?;
    Ok(plain)
}

/// The JSON in unzipped bytes.
pub fn parse(plain: &[u8]) -> Result<RawJson, String> {
    if plain.len() > limits::PACKED_BYTES {
        return Err(format!("it is over {} MiB unzipped", limits::PACKED_BYTES >> 20));
    }
    let text = str::from_utf8(plain).map_err(|_| "it is not UTF-8")?;
    limits::check_values("it", text, limits::VALUES)?;
    RawJson::parse(text.trim_start_matches('\u{feff}')).map_err(|error| format!("it is not JSON: {error}"))
}
