//! Finds a registry's password or identity token where `docker login` and `podman login` keep them.

use std::{env, fs, io::ErrorKind, path::PathBuf};

use docker_credential::{CredentialRetrievalError, DockerCredential, get_credential_from_reader};
use oci_spec::distribution::Reference;

use crate::output;

/// The name under which Docker keeps the login to its default registry.
const DEFAULT_REGISTRY: &str = "https://index.docker.io/v1/";

/// The user's credentials for the image. Without any, a public one can still be pulled.
pub(super) fn find(reference: &Reference) -> Option<DockerCredential> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let in_home = |path| Some(env::home_dir()?.join(path));
    let registry = reference.registry();
    let whole = [if registry == "docker.io" { DEFAULT_REGISTRY } else { registry }];
    // Podman can also log in to a part of a registry.
    let name = format!("{registry}/{}", reference.repository());
    let parts =
        Vec::from_iter([&*name].into_iter().chain(name.rmatch_indices('/').map(|(at, _)| &name[..at])));
    let files = [
        (variable("REGISTRY_AUTH_FILE"), &parts[..]),
        (variable("DOCKER_CONFIG").or(in_home(".docker")).map(|it| it.join("config.json")), &whole),
        (variable("XDG_RUNTIME_DIR").map(|it| it.join("containers/auth.json")), &parts),
        (in_home(".config/containers/auth.json"), &parts),
    ];
    files.into_iter().find_map(|(file, keys)| {
        let file = file?;
        let warn =
            |problem| output::warn(&format!("not using the credentials in {}: {problem}", file.display()));
        let found = match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map_err(|error| error.to_string()).and_then(|bytes| look_up(&bytes, keys)),
        };
        found.map_err(warn).ok()?
    })
}

/// The credentials under the first of `keys` that has any.
fn look_up(file: &[u8], keys: &[&str]) -> Result<Option<DockerCredential>, String> {
    use CredentialRetrievalError::{ConfigReadError, HelperFailure, NoCredentialConfigured};
    let (text, ..) = encoding_rs::UTF_8.decode(file);
    for key in keys {
        match get_credential_from_reader(text.as_bytes(), key) {
            Ok(credential) => return Ok(Some(credential)),
            Err(NoCredentialConfigured) => {}
            Err(HelperFailure { stdout, .. }) if stdout.contains("not found") => {}
            // What a helper prints may be secret.
            Err(HelperFailure { helper, .. }) => return Err(format!("the helper {helper} failed")),
            Err(ConfigReadError) => return Err("it is not the JSON that a login writes".into()),
            Err(error) => return Err(error.to_string()),
        }
    }
    Ok(None)
}
