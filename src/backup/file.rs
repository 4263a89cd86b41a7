//! The format of a backup: gzipped lines of JSON. `docs/recovery.md` describes it.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, IsTerminal, Read, Write as _},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use k8s_openapi::api::core::v1::Secret;
use objectset_openapi::v1::KINDS;
use objectset_storage::{
    Submission, Write, format_time,
    json::{Budget, Json},
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    encryption::{Identity, decrypted},
    folder,
};

const FORMAT: u32 = 1;
/// Unzipped, the most for one line and for all of them.
const LINE_BYTES: u64 = 128 << 20;
const FILE_BYTES: usize = 2 << 30;

/// Where and when a backup was made.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    format: u32,
    pub group: String,
    /// The [identity](super::cluster_identity) of the cluster.
    pub cluster: String,
    pub time: String,
}

impl Header {
    pub fn new(group: &str, cluster: String) -> Self {
        Self { format: FORMAT, group: group.into(), cluster, time: format_time(jiff::Timestamp::now()) }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Line<'a> {
    Backup(Header),
    #[serde(borrow)]
    Record(&'a RawValue),
    Secret(Box<Secret>),
    /// The number of lines before it. Only a backup that has succeeded has this line.
    End(usize),
}

/// A backup that is being written.
pub(super) struct Writer<W: io::Write> {
    out: BufWriter<GzEncoder<W>>,
    lines: usize,
}

impl<W: io::Write> Writer<W> {
    pub fn new(out: W, header: Header) -> Result<Self> {
        let mut writer = Self { out: BufWriter::new(GzEncoder::new(out, Compression::default())), lines: 0 };
        writer.line(&Line::Backup(header))?;
        Ok(writer)
    }

    pub fn record(&mut self, record: &RawValue) -> Result<()> {
        self.line(&Line::Record(record))
    }

    pub fn secret(&mut self, secret: Secret) -> Result<()> {
        self.line(&Line::Secret(secret.into()))
    }

    pub fn finish(mut self) -> Result<()> {
        self.line(&Line::End(self.lines))?;
        Ok(self.out.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?.flush()?)
    }

    fn line(&mut self, line: &Line) -> Result<()> {
        self.lines += 1;
        serde_json::to_writer(&mut self.out, line)?;
        Ok(self.out.write_all(b"\n")?)
    }
}

/// A whole backup, whose every record has passed its kind's rules.
#[derive(Debug)]
pub(crate) struct Backup {
    pub header: Header,
    pub records: Vec<Write>,
    pub secrets: Vec<Secret>,
}

impl Backup {
    /// Reads a file, the newest backup of a folder, or for `-` standard input. One of `keys` must open it if it is
    /// encrypted.
    pub fn open(path: &Path, keys: &[Identity]) -> Result<Self> {
        if path.as_os_str() == "-" {
            ensure!(!io::stdin().is_terminal(), "name the backup with --file, or pipe it in");
            return decrypted(io::stdin(), keys)
                .and_then(Self::read)
                .context("cannot read a backup from standard input");
        }
        let file = if path.is_dir() { folder::backups(path)?.pop() } else { Some(path.into()) };
        let file = file.with_context(|| format!("{} holds no backup", path.display()))?;
        let read = || Self::read(decrypted(File::open(&file)?, keys)?);
        read().with_context(|| format!("cannot read the backup {}", file.display()))
    }

    fn read(zipped: impl Read) -> Result<Self> {
        let mut input = BufReader::new(GzDecoder::new(zipped));
        let (mut backup, mut bytes) = (None::<Self>, 0);
        for index in 0.. {
            let (mut text, place) = (Vec::new(), || format!("line {}", index + 1));
            bytes +=
                input.by_ref().take(LINE_BYTES).read_until(b'\n', &mut text).context("cannot unzip it")?;
            ensure!(bytes <= FILE_BYTES, "it is over {} GiB unzipped", FILE_BYTES >> 30);
            let is_whole = text.ends_with(b"\n");
            ensure!(is_whole, "{} is missing, cut short or over {} MiB", place(), LINE_BYTES >> 20);
            // The parser's message could quote a Secret.
            let line = serde_json::from_slice(&text).ok();
            let line = line.with_context(|| format!("{} is no part of a backup", place()))?;
            match (line, &mut backup) {
                (Line::Backup(header), None) => {
                    let format = header.format;
                    ensure!(format == FORMAT, "it has the format {format}, which needs a later release");
                    backup = Some(Self { header, records: Vec::new(), secrets: Vec::new() });
                }
                (Line::Record(text), Some(backup)) => {
                    backup.records.push(backup.record(text).with_context(place)?)
                }
                (Line::Secret(secret), Some(backup)) => backup.secrets.push(*secret),
                (Line::End(lines), Some(_)) if lines == index => break,
                _ => bail!("{} is out of place, or lines before it are missing", place()),
            }
        }
        // Reading to the end checks gzip's checksum.
        ensure!(input.read(&mut [0]).context("cannot unzip it")? == 0, "it goes on after its end");
        backup.context("it is empty")
    }

    fn record(&self, text: &RawValue) -> Result<Write> {
        let json = Json::parse(text.get())?.open(None, &mut Budget::default())?;
        let (api_version, kind) = (&json["apiVersion"], &json["kind"]);
        let is_ours = api_version.text() == format!("{}/{}", self.header.group, objectset_openapi::VERSION);
        let kind =
            KINDS.iter().find(|info| is_ours && info.kind == kind.text()).context("it is of another kind")?;
        let (submission, unknown) = Submission::new(kind, &json, &Json::Null)?;
        let name = format!("{} {:?}", kind.kind, submission.json()["metadata"]["name"].text());
        ensure!(unknown.is_empty(), "{name} has the field {:?}, which needs a later release", unknown[0]);
        Write::restore(submission).with_context(|| format!("{name} is invalid"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Unzipped. What a release has saved, every later one restores, so this never changes.
    const FORMAT_1: &str = include_str!("format-1.jsonl");

    fn zipped(text: &str) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn format_1_opens_whole() {
        let backup = Backup::read(&*zipped(FORMAT_1)).unwrap();
        let lines = FORMAT_1.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        let saved: Vec<_> = lines.filter_map(|mut line| line.get_mut("record").map(|it| it.take())).collect();
        assert_eq!((backup.records.len(), saved.len(), backup.secrets.len()), (2, 2, 1));
        for (restored, mut saved) in backup.records.iter().zip(saved) {
            saved["metadata"].as_object_mut().unwrap().remove("resourceVersion");
            assert_eq!(
                serde_json::from_slice::<serde_json::Value>(&restored.object().to_vec()).unwrap(),
                saved
            );
        }
    }

    #[test]
    fn no_part_of_a_backup_passes_for_the_whole() {
        let whole = zipped(FORMAT_1);
        assert!((0..whole.len()).all(|length| Backup::read(&whole[..length]).is_err()));
        for missing in FORMAT_1.lines() {
            assert!(Backup::read(&*zipped(&FORMAT_1.replace(&format!("{missing}\n"), ""))).is_err());
        }
    }

    #[test]
    fn a_record_must_pass_the_rules_and_lose_no_field() {
        let read = |from, to| Backup::read(&*zipped(&FORMAT_1.replace(from, to)));
        for (from, to, expected) in [
            (r#""format":1"#, r#""format":2"#, "the format 2"),
            (
                r#""revision":1}"#,
                r#""revision":7}"#,
                "line 3: ClusterObjectSet \"shop-1\" is invalid: metadata.name",
            ),
            (
                r#""lifecycleState":"Active""#,
                r#""lifecycleState":"Active","new":1"#,
                "the field \"spec.new\"",
            ),
        ] {
            let error = format!("{:#}", read(from, to).unwrap_err());
            assert!(error.contains(expected), "{error}");
        }
        read(r#""olm.operatorframework.io/kinds":"#, r#""olm.operatorframework.io/keep":"#).unwrap();
    }
}
