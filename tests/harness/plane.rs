//! etcd and kube-apiserver, set up as Karmada sets up its own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use http::Method;
use parking_lot::Mutex;
use rcgen::KeyPair;
use tempfile::TempDir;

use super::{Ca, Client, PATIENCE, Port, Process, eventually, objects, programs};

/// The one name that may send identity headers.
pub const FRONT_PROXY_NAME: &str = "front-proxy-client";

#[derive(Default)]
pub struct Options {
    /// One CA signs both users and the front proxy, as on some Karmada installs.
    pub one_ca: bool,
    /// Leaves Karmada's CRDs to a later `install_crds`.
    pub without_crds: bool,
    /// Leaves out the objects of `apiservice/server`.
    pub without_quotaview: bool,
    /// Each `--name=value` replaces the default flag of that name.
    pub apiserver_flags: Vec<String>,
}

pub struct ControlPlane {
    /// Signs users, and the serving certificates of kube-apiserver and quotaview.
    pub ca: Arc<Ca>,
    pub front_proxy_ca: Arc<Ca>,
    /// A member of `system:masters`.
    pub admin: Client,
    /// The optional components of `apiservice/` that are applied.
    pub(super) components: Mutex<Vec<String>>,
    apiserver_flags: Vec<String>,
    // Fields drop in order: processes first, then their ports and files.
    apiserver: Mutex<Option<Arc<Process>>>,
    etcd: Process,
    port: Port,
    etcd_ports: [Port; 2],
    dir: TempDir,
}

impl ControlPlane {
    /// A ready plane with Karmada's CRDs and the objects of `apiservice/server`.
    pub async fn start() -> Self {
        Self::start_with(Options::default()).await
    }

    pub async fn start_with(options: Options) -> Self {
        let dir = TempDir::with_prefix("quotaview-").unwrap();
        let ca = Arc::new(Ca::new("karmada"));
        let front_proxy_ca =
            if options.one_ca { ca.clone() } else { Arc::new(Ca::new("front-proxy")) };
        let port = Port::reserve();
        let etcd_ports = [Port::reserve(), Port::reserve()];
        let admin = ca.client("admin", &["system:masters"]);
        let plane = Self {
            admin: Client::new(port.number).trust(&ca.pem, "localhost").identity(&admin),
            etcd: start_etcd(&dir, &etcd_ports),
            apiserver: Mutex::default(),
            apiserver_flags: options.apiserver_flags,
            components: Mutex::default(),
            ca,
            front_proxy_ca,
            port,
            etcd_ports,
            dir,
        };
        plane.write_credentials();
        fs::rename(plane.kubeconfig_with(&admin), plane.kubeconfig()).unwrap();
        plane.start_apiserver().await;
        plane.load(&objects::namespace("karmada-system")).await;
        if !options.without_crds {
            plane.install_crds().await;
        }
        if !options.without_quotaview {
            plane.apply_server_objects().await;
        }
        plane
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// A path in the plane's temporary folder. kube-apiserver reloads `ca.crt`,
    /// `front-proxy-ca.crt`, `front-proxy.crt` and `front-proxy.key` from there.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn etcd_endpoint(&self) -> String {
        loopback_url(&self.etcd_ports[0])
    }

    pub fn apiserver_log(&self) -> PathBuf {
        self.path("kube-apiserver.log")
    }

    /// An anonymous client of kube-apiserver.
    pub fn client(&self) -> Client {
        Client::new(self.port()).trust(&self.ca.pem, "localhost")
    }

    /// Kills it, since a graceful stop waits for open watches.
    pub fn stop_apiserver(&self) {
        self.apiserver.lock().take().expect("kube-apiserver isn't running").kill();
    }

    /// Starts it on the same port and data, and waits until it is ready.
    pub async fn start_apiserver(&self) {
        let defaults = format!(
            "--etcd-servers={} --secure-port={} --bind-address=127.0.0.1
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
             --service-cluster-ip-range=10.96.0.0/24 --authorization-mode=RBAC
             --tls-cert-file=apiserver.crt --tls-private-key-file=apiserver.key
             --client-ca-file=ca.crt
             --service-account-issuer=https://kubernetes.default.svc
             --service-account-key-file=service-account.pub
             --service-account-signing-key-file=service-account.key
             --proxy-client-cert-file=front-proxy.crt --proxy-client-key-file=front-proxy.key
             --requestheader-client-ca-file=front-proxy-ca.crt
             --requestheader-allowed-names={FRONT_PROXY_NAME}
             --requestheader-username-headers=X-Remote-User
             --requestheader-group-headers=X-Remote-Group
             --requestheader-extra-headers-prefix=X-Remote-Extra-",
            self.etcd_endpoint(),
            self.port(),
        );
        // A repeated list flag would add to the default, not replace it.
        let replaced = |default: &str| {
            self.apiserver_flags
                .iter()
                .any(|flag| flag.split('=').next() == default.split('=').next())
        };
        let mut command = Command::new(programs::path("kube-apiserver"));
        command.args(defaults.split_whitespace().filter(|flag| !replaced(flag)));
        command.args(&self.apiserver_flags).current_dir(&self.dir);
        // It reaches quotaview by a cluster name, which NO_PROXY wouldn't cover.
        command.env_remove("HTTPS_PROXY").env_remove("https_proxy");
        let apiserver = Arc::new(Process::spawn(command, &self.apiserver_log()));
        *self.apiserver.lock() = Some(apiserver.clone());

        eventually(PATIENCE, "kube-apiserver to be ready", async || {
            self.etcd.assert_running();
            apiserver.assert_running();
            match self.admin.send(Method::GET, "/readyz", "").await {
                Ok(response) if response.code == 200 => Ok(()),
                other => Err(other),
            }
        })
        .await;
    }

    /// Runs kube-controller-manager with controllers such as `namespace`, `garbagecollector` and
    /// `clusterrole-aggregation`, until the result is dropped.
    #[must_use]
    pub fn start_controllers(&self, controllers: &[&str]) -> Process {
        let mut command = Command::new(programs::path("kube-controller-manager"));
        command.args(["--leader-elect=false", "--secure-port=0"]);
        command.arg("--service-account-private-key-file=service-account.key");
        command.arg(format!("--controllers={}", controllers.join(",")));
        command.arg("--kubeconfig").arg(self.kubeconfig()).current_dir(&self.dir);
        Process::spawn(command, &self.path("kube-controller-manager.log"))
    }

    fn write_credentials(&self) {
        self.ca.serving(&["localhost", "127.0.0.1"]).write(&self.path("apiserver"));
        self.front_proxy_ca.client(FRONT_PROXY_NAME, &[]).write(&self.path("front-proxy"));
        // kube-apiserver can't derive the public half from an ECDSA key in PKCS #8.
        let signing_key = KeyPair::generate().unwrap();
        for (name, pem) in [
            ("ca.crt", &self.ca.pem),
            ("front-proxy-ca.crt", &self.front_proxy_ca.pem),
            ("service-account.key", &signing_key.serialize_pem()),
            ("service-account.pub", &signing_key.public_key_pem()),
        ] {
            fs::write(self.path(name), pem).unwrap();
        }
    }
}

fn start_etcd(dir: &TempDir, ports: &[Port; 2]) -> Process {
    let [client, peer] = ports.each_ref().map(loopback_url);
    let flags = format!(
        "--data-dir=etcd --unsafe-no-fsync --quota-backend-bytes=8000000000
         --listen-client-urls={client} --advertise-client-urls={client}
         --listen-peer-urls={peer} --initial-advertise-peer-urls={peer}
         --initial-cluster=default={peer} --heartbeat-interval=20 --election-timeout=200"
    );
    let mut command = Command::new(programs::path("etcd"));
    command.args(flags.split_whitespace()).current_dir(dir);
    if cfg!(target_arch = "aarch64") {
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    Process::spawn(command, &dir.path().join("etcd.log"))
}

fn loopback_url(port: &Port) -> String {
    format!("http://127.0.0.1:{}", port.number)
}
