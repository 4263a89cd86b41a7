//! Reads what `-f` and `-k` name.

use std::{
    fs,
    io::{self, Read, Seek},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use walkdir::WalkDir;

use crate::{
    args::Source,
    bundle::{BundleFiles, File, INPUT_BYTES, Input, check_input_size},
    folder::{ANNOTATIONS, DEPENDENCIES, MANIFESTS, PROPERTIES, TEMPLATED, is_bundle_manifest, is_manifest},
    oci, output,
};

/// Reads the source's manifests.
pub(super) async fn read(source: &Source) -> Result<Input> {
    let input = match &source.kustomize {
        Some(folder) => Input::from(vec![kustomize(folder)?]),
        None => paths(&source.paths, source.plain_http).await?,
    };
    // The output of a failed `helm template` must not read as a wish to remove its objects.
    for File { name, bytes } in &input.files {
        ensure!(!bytes.trim_ascii().is_empty(), "{name} is empty; if that is no accident, leave it out");
    }
    // OLM takes such a bundle, and whoever installs an image cannot mend it.
    let of_bundle = input.bundle.iter().flat_map(|bundle| &bundle.manifests);
    for File { name, .. } in of_bundle.filter(|file| file.bytes.trim_ascii().is_empty()) {
        output::warn(&format!("{name} is empty"));
    }
    Ok(input)
}

fn kustomize(folder: &Path) -> Result<File> {
    let name = format!("the kustomization {}", folder.display());
    let mut complaints = tempfile::tempfile()?;
    let mut kubectl = Command::new("kubectl");
    kubectl.args(["kustomize", "--"]).arg(folder).stdout(Stdio::piped()).stderr(complaints.try_clone()?);
    let mut child = kubectl.spawn().context("cannot run kubectl, which -k needs")?;
    let built = load(name.clone(), child.stdout.take().ok_or(io::ErrorKind::BrokenPipe.into()));
    let (status, built) = (child.wait()?, built?);
    complaints.rewind()?;
    let complaint = io::read_to_string(complaints)?;
    let cause = complaint.trim().trim_start_matches("error: ");
    ensure!(status.success(), "cannot build {name}: {cause}");
    complaint.lines().for_each(output::warn);
    Ok(built)
}

/// Reads each path: a file, a folder with all below it, an OLM bundle's folder, an image, or `-` for standard input.
async fn paths(paths: &[PathBuf], plain_http: bool) -> Result<Input> {
    let (mut input, mut bundles) = (Input::default(), Vec::new());
    for path in paths {
        ensure!(
            path.extension().is_none_or(|extension| extension != "tgz") || path.is_dir(),
            "{} is an archive; use --chart for a Helm chart",
            path.display()
        );
        if path == Path::new("-") {
            input.files.push(file(path)?);
        } else if let Some(reference) = path.to_str().and_then(|path| path.strip_prefix(oci::SCHEME)) {
            let oci::Image { folder, pinned } = oci::pull(reference, plain_http).await?;
            input.images.push(pinned);
            match folder.bundle()? {
                Some(bundle) => bundles.push(bundle),
                None => input.files.extend(folder.manifests()?),
            }
        } else if path.join(MANIFESTS).is_dir() && path.join(ANNOTATIONS).is_file() {
            bundles.push(bundle(path)?);
        } else if path.is_dir() {
            input.files.extend(folder(path, is_manifest)?);
        } else {
            input.files.push(file(path)?);
        }
        if let Some(second) = bundles.get(1) {
            bail!("{}: a deployment holds one OLM bundle at most", second.folder);
        }
        check_input_size(input.files.iter().map(|file| file.bytes.len()).sum(), &path.to_string_lossy())?;
    }
    Ok(Input { bundle: bundles.pop(), ..input })
}

fn bundle(path: &Path) -> Result<BundleFiles> {
    let optional =
        |name| Some(path.join(name)).filter(|path| path.exists()).map(|path| file(&path)).transpose();
    Ok(BundleFiles {
        folder: path.display().to_string(),
        manifests: folder(&path.join(MANIFESTS), is_bundle_manifest)?,
        annotations: file(&path.join(ANNOTATIONS))?,
        properties: optional(PROPERTIES)?,
        dependencies: optional(DEPENDENCIES)?,
    })
}

fn folder(path: &Path, counts: fn(&Path) -> bool) -> Result<Vec<File>> {
    if let Some((marker, advice)) = TEMPLATED.iter().find(|(marker, _)| path.join(marker).is_file()) {
        bail!("{} has a {marker}; {advice}", path.display());
    }
    let (mut files, mut bytes) = (Vec::new(), 0);
    for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
        let entry = entry.map_err(|error| anyhow::anyhow!("{error}"))?;
        if entry.file_type().is_file() && counts(entry.path()) {
            let file = file(entry.path())?;
            bytes += file.bytes.len();
            check_input_size(bytes, &file.name)?;
            files.push(file);
        }
    }
    // A wrong path must not read as a wish to remove objects.
    ensure!(!files.is_empty(), "{} holds no .yaml, .yml or .json files", path.display());
    Ok(files)
}

/// Reads one file, or standard input for `-`.
pub(super) fn file(path: &Path) -> Result<File> {
    match path == Path::new("-") {
        true => load("standard input".into(), Ok(io::stdin())),
        false => load(path.display().to_string(), fs::File::open(path)),
    }
}

fn load(name: String, source: io::Result<impl Read>) -> Result<File> {
    let mut bytes = Vec::new();
    let read = source.and_then(|source| source.take(INPUT_BYTES as u64 + 1).read_to_end(&mut bytes));
    let size = read.with_context(|| format!("cannot read {name}"))?;
    ensure!(size <= INPUT_BYTES, "{name} is larger than {} MiB", INPUT_BYTES >> 20);
    Ok(File { name, bytes })
}
