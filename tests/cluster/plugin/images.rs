//! `-f oci://`, from a real registry that real programs have pushed to.

use std::{fs, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use objectset_openapi::keys;
use objectset_sandbox::{Port, Process};
use tokio::net::TcpStream;

use super::{operators::Operator, *};
use crate::harness::{Scratch, build, shared, tools};

/// The user `pusher` with the password `sesame`, as `htpasswd -B -C 4` writes it.
const PASSWORDS: &str = "pusher:$2y$04$Qo756KZyS5zLFvQbUxFjK.fAuedUiGLPLmdte454.13a6IyDRSzyG";

pub struct Registry {
    _process: Process,
    port: Port,
    programs: PathBuf,
    dir: Scratch,
}

impl Registry {
    pub async fn start(with_password: bool) -> Self {
        let (programs, dir, port) =
            (tools("registry").await.join("bin"), Scratch::default(), Port::reserve().unwrap());
        let address = format!("127.0.0.1:{}", port.number());
        let storage = json!({"filesystem": {"rootdirectory": dir.join("storage")}});
        let mut config = json!({"version": "0.1", "storage": storage, "http": {"addr": address}});
        if with_password {
            config["auth"] = json!({"htpasswd": {"realm": "test", "path": dir.write("htpasswd", PASSWORDS)}});
            let auths = json!({&address: {"auth": BASE64_STANDARD.encode("pusher:sesame")}});
            dir.write("docker/config.json", json!({"auths": auths}).to_string());
        }
        let args = vec!["serve".into(), dir.write("config.yaml", config.to_string())];
        let process = Process::new(&dir, "registry", programs.join("docker-registry"), args);
        process.start().unwrap();
        process.wait_until("listen", || async { Ok(TcpStream::connect(&address).await?) }).await.unwrap();
        Self { _process: process, port, programs, dir }
    }

    pub fn name(&self, image: &str) -> String {
        format!("127.0.0.1:{}/{image}", self.port.number())
    }

    fn logged_in(&self, command: Command) -> Command {
        command.env("DOCKER_CONFIG", self.dir.join("docker"))
    }

    /// Runs a script in `dir`, with `$IMAGE` set and crane and oras at hand.
    async fn run(&self, dir: &Scratch, image: &str, script: &str) -> String {
        let script = format!("cd \"$DIR\"; PATH=\"$PROGRAMS:$PATH\"; {script}");
        let shell = Command::new("bash", &["-e", "-c", &script]).env("IMAGE", self.name(image));
        self.logged_in(shell.env("DIR", dir.as_os_str()).env("PROGRAMS", &self.programs))
            .ok()
            .await
            .trim()
            .into()
    }

    /// Pushes an image of one layer, made by `tar ARGS`, and returns its digest.
    pub async fn push(&self, dir: &Scratch, image: &str, args: &str) -> String {
        let script =
            format!("tar -cf layer {args}; crane append -f layer -t $IMAGE >&2; crane digest $IMAGE");
        self.run(dir, image, &script).await
    }

    fn render(&self, image: &str) -> Command {
        let source = format!("oci://{}", self.name(image));
        self.logged_in(offline(&[
            "render",
            "pulled",
            "--plain-http",
            "--pack=none",
            "-o=json",
            "-f",
            &source,
        ]))
    }
}

#[tokio::test]
async fn a_bundle_image_installs_and_upgrades_with_and_without_a_password() {
    let cluster = shared().await;
    for (package, with_password) in [("pulled", false), ("guarded", true)] {
        let (registry, operator) = (Registry::start(with_password).await, Operator::new(package, json!({})));
        for (revision, version) in [(1, "1.0.0"), (2, "2.0.0")] {
            operator.write(version, true);
            let image = format!("bundles/{package}:{version}");
            let digest = registry.push(&operator.dir, &image, "manifests metadata").await;
            let apply = || {
                plugin(cluster, &format!("apply {package} --plain-http -f oci://{}", registry.name(&image)))
            };
            if with_password {
                let stranger = apply().env("DOCKER_CONFIG", registry.dir.join("none"));
                assert_says(&stranger.fails().await, &["refuses access", "docker login 127.0.0.1"]);
            }
            assert_says(&registry.logged_in(apply()).ok().await, &[&format!("Ready at revision {revision}")]);
            assert_eq!(
                operator.image_in(cluster, &format!("{package}-system")).await,
                format!("operator:{version}")
            );
            let set =
                cluster.get(&cluster.path(&format!("clusterobjectsets/{package}-{revision}"))).await.unwrap();
            let recorded = &set["metadata"]["annotations"][keys::BUNDLE_REFERENCE];
            assert_eq!(recorded, &format!("{}@{digest}", registry.name(&image)));
        }
    }
}

#[tokio::test]
async fn an_artifact_of_plain_manifests_renders_as_its_folder_does() {
    let (registry, dir) = (Registry::start(false).await, Scratch::default());
    dir.write("app/a.json", build::config_map("default", "a", "1").to_string());
    dir.write("app/more/b.yaml", format!("\u{feff}# b\r\n{}\r\n", build::config_map("default", "b", "2")));
    dir.write("app/README.md", "No manifest.");
    let folder = dir.join("app");
    let expected = offline(&["render", "pulled", "--pack=none", "-o=json", "-f", folder.to_str().unwrap()]);
    let expected = inline_objects(&expected.json().await);
    assert_eq!(expected.len(), 2);
    for (image, files) in [
        ("plain:folder", "app"),
        ("plain:files", "app/a.json app/more/b.yaml app/README.md"),
        ("plain:archive", "app.tgz:application/vnd.cncf.flux.content.v1.tar+gzip"),
    ] {
        registry
            .run(&dir, image, &format!("tar -czf app.tgz -C app .; oras push --plain-http $IMAGE {files}"))
            .await;
        assert_eq!(inline_objects(&registry.render(image).json().await), expected, "{image}");
    }
}

#[tokio::test]
async fn bad_images_are_refused_by_name() {
    let (registry, dir) = (Registry::start(false).await, Scratch::default());
    dir.write("a.json", build::config_map("default", "a", "1").to_string());
    let refuses = async |image: &str, causes: &[&str]| {
        let refusal = registry.render(image).fails().await;
        assert_says(&refusal, &[&format!("oci://{}", registry.name(image))]);
        assert_says(&refusal, causes);
    };

    registry.push(&dir, "bad:path", "-P --transform 's,^,../,' a.json").await;
    refuses("bad:path", &["the layer sha256:", "the path ../a.json leaves the archive"]).await;
    registry.run(&dir, "bad:link", "ln -s /etc more").await;
    registry.push(&dir, "bad:link", "a.json more").await;
    refuses("bad:link", &["/more is a link"]).await;
    registry.run(&dir, "bad:size", "truncate -s 65M big.yaml; oras push --plain-http $IMAGE big.yaml").await;
    refuses("bad:size", &["the layer sha256:", "larger than 64 MiB"]).await;
    refuses("bad:missing", &["manifest unknown"]).await;
    refuses("Bad Name", &["REGISTRY/REPOSITORY"]).await;

    let digest = registry.push(&dir, "bad:digest", "a.json").await;
    let pinned = format!("bad@{digest}");
    registry.render(&pinned).ok().await;
    let manifest: Value =
        serde_json::from_str(&registry.run(&dir, &pinned, "crane manifest $IMAGE").await).unwrap();
    for (damaged, at) in [(manifest["layers"][0]["digest"].as_str().unwrap(), 4), (&digest, 0)] {
        let hash = &damaged["sha256:".len()..];
        let stored =
            registry.dir.join(format!("storage/docker/registry/v2/blobs/sha256/{}/{hash}/data", &hash[..2]));
        let mut bytes = fs::read(&stored).unwrap();
        // Neither change alters the meaning: one is to gzip's time stamp, and one puts a space before JSON.
        if at == 0 {
            bytes.insert(0, b' ')
        } else {
            bytes[at] ^= 1
        }
        fs::write(stored, bytes).unwrap();
        refuses(&pinned, &[&format!("and not {damaged}")]).await;
    }
    refuses("bad:digest", &[&format!("and not {digest}")]).await;

    let secure = offline(&["render", "pulled", "-f", &format!("oci://{}", registry.name("bad:path"))]);
    assert_says(&registry.logged_in(secure).fails().await, &["--plain-http"]);
}
