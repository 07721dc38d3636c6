//! The harness itself: installing its programs, and running them.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use http::Method;
use serde_json::json;
use tempfile::TempDir;
use tokio::time::timeout;

use crate::harness::install::{self, ARCH, ETCD_VERSION, KUBERNETES_PROGRAMS, Releases, sha256};
use crate::harness::objects::{self, binding, cluster, quota};
use crate::harness::{Client, ControlPlane, PATIENCE, Proxy, eventually, run};

/// A web server with files laid out as the makers' releases are. Each program prints its name.
struct Mirror {
    files: TempDir,
    releases: Releases,
    cache: TempDir,
}

impl Mirror {
    async fn start() -> Self {
        let files = TempDir::new().unwrap();
        let write =
            |name: &str, content: &str| fs::write(files.path().join(name), content).unwrap();
        for name in KUBERNETES_PROGRAMS {
            let script = format!("#!/bin/sh\necho {name}\n");
            write(name, &script);
            write(&format!("{name}.sha256"), &sha256(script.as_bytes()));
        }
        let folder = format!("etcd-v{ETCD_VERSION}-linux-{ARCH}");
        fs::create_dir(files.path().join(&folder)).unwrap();
        write(&format!("{folder}/etcd"), "#!/bin/sh\necho etcd\n");
        let mut pack = Command::new("sh");
        pack.args(["-c", "chmod +x $0/etcd && tar -czf $0.tar.gz $0", &folder]).current_dir(&files);
        run(pack).await.ok();
        let digest = sha256(&fs::read(files.path().join(etcd_archive())).unwrap());
        write("SHA256SUMS", &format!("{}  other.zip\n{digest}  {}\n", sha256(b""), etcd_archive()));

        let url = serve(files.path().into());
        let releases = Releases { kubernetes: url.clone(), etcd: url };
        Self { files, releases, cache: TempDir::new().unwrap() }
    }

    fn install(&self) -> anyhow::Result<PathBuf> {
        install::once(&self.cache.path().join("plane"), |prefix| self.releases.install(prefix))
    }
}

fn etcd_archive() -> String {
    format!("etcd-v{ETCD_VERSION}-linux-{ARCH}.tar.gz")
}

fn serve(root: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let name = Path::new(head[0].split(' ').nth(1).unwrap()).file_name().unwrap();
            let (status, body) = match fs::read(root.join(name)) {
                Ok(body) => ("200 OK", body),
                Err(_) => ("404 Not Found", Vec::new()),
            };
            write!(stream, "HTTP/1.0 {status}\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    url
}

#[tokio::test]
async fn releases_are_downloaded_once() {
    let mirror = Mirror::start().await;
    let bin = mirror.install().unwrap();
    for name in KUBERNETES_PROGRAMS.into_iter().chain(["etcd"]) {
        assert_eq!(run(Command::new(bin.join(name))).await.ok().trim(), name);
    }
    fs::remove_dir_all(&mirror.files).unwrap();
    assert_eq!(mirror.install().unwrap(), bin);
}

#[tokio::test]
async fn a_bad_download_is_refused_and_tried_again() {
    let mirror = Mirror::start().await;
    let archive = etcd_archive();
    for (name, content, complaint) in [
        ("kube-apiserver", "damaged", "kube-apiserver has checksum"),
        (&archive, "damaged", ".tar.gz has checksum"),
        ("SHA256SUMS", "", "doesn't list etcd-"),
    ] {
        let file = mirror.files.path().join(name);
        let good = fs::read(&file).unwrap();
        fs::write(&file, content).unwrap();
        let error = mirror.install().unwrap_err().to_string();
        assert!(error.contains(complaint), "{name}: {error}");
        fs::write(&file, good).unwrap();
    }
    assert!(mirror.install().unwrap().join("etcd").is_file());
}

#[tokio::test]
async fn the_plane_stores_authorizes_and_restarts() {
    let plane = ControlPlane::start().await;
    let cpu = &[("cpu", "1")];
    let web = binding("shop", "web").request(cpu).on("east", 2).replicas(9);
    let web = web.blocked("compute", "cpu", "9", "1").build();
    let fleet = [
        cluster("east", "us-east", &[("env", "prod")]),
        quota("shop", "compute", cpu).assign("east", cpu).build(),
        binding("shop", "stream").component("worker", 2, cpu).duplicated().on("east", 0).build(),
        web.clone(),
    ];
    plane.load_all(&fleet).await;

    let alice = plane.kubeconfig_for("alice", &["dev", "ops"]);
    let whoami = plane.kubectl_with(&alice, &[], &["auth", "whoami"]).await.ok();
    assert!(whoami.contains("[dev ops system:authenticated]"), "{whoami}");

    let proxy = Proxy::start(&[plane.port()]).await;
    let token = plane.token("karmada-system", "quotaview").await;
    let client = Client::new(proxy.port()).trust(&plane.ca.pem, "localhost").token(&token);
    assert_eq!(client.http1().get("/api/v1/secrets").await.code, 403);
    let bindings = objects::collection(&web);
    let watch = format!("{bindings}?watch=true&fieldSelector=metadata.name=web");
    let mut watch = eventually(PATIENCE, "the role to take effect", async || {
        let watch = client.stream(&watch).await.unwrap();
        if watch.code == 200 { Ok(watch) } else { Err(watch.code) }
    })
    .await;
    assert_eq!(watch.event().await["type"], "ADDED");

    proxy.stall();
    plane.patch(&objects::path(&web), &json!({"spec": {"replicas": 3}})).await;
    assert!(timeout(Duration::from_millis(300), watch.line()).await.is_err());
    proxy.resume();
    assert_eq!(watch.event().await["object"]["spec"]["replicas"], 3);
    proxy.refuse();
    assert!(watch.line().await.is_err());
    assert!(client.send(Method::GET, &bindings, "").await.is_err());

    plane.stop_apiserver();
    plane.start_apiserver().await;
    let (code, stored) = plane.get(&objects::path(&web)).await;
    assert_eq!((code, &stored["status"]), (200, &web["status"]));
}
