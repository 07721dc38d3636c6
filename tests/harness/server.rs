//! A quotaview process, running under the ServiceAccount that we ship.

use std::ffi::OsString;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use http::Method;
use tempfile::TempDir;

use super::{Client, ControlPlane, PATIENCE, Port, Process, Proxy, eventually};

/// What its serving certificate names. kube-apiserver checks for the first.
pub const SERVING_NAMES: [&str; 3] = ["quotaview.karmada-system.svc", "localhost", "127.0.0.1"];

impl ControlPlane {
    /// Prepares to run `binary serve`.
    pub fn server(&self, binary: impl AsRef<Path>) -> ServerBuilder<'_> {
        ServerBuilder {
            plane: self,
            binary: binary.as_ref().into(),
            args: Vec::new(),
            upstream_port: self.port(),
            certificate_files: true,
            webhook: false,
        }
    }
}

pub struct ServerBuilder<'a> {
    plane: &'a ControlPlane,
    binary: PathBuf,
    args: Vec<OsString>,
    upstream_port: u16,
    certificate_files: bool,
    webhook: bool,
}

impl ServerBuilder<'_> {
    /// These come last, so they override the harness's own flags.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(OsString::from));
        self
    }

    /// Gives it no certificate files.
    pub fn self_managed_certificate(mut self) -> Self {
        self.certificate_files = false;
        self
    }

    pub fn webhook(mut self) -> Self {
        self.webhook = true;
        self
    }

    /// Has it reach the API server through `proxy`.
    pub fn through(mut self, proxy: &Proxy) -> Self {
        self.upstream_port = proxy.port();
        self
    }

    /// Starts it and waits until it is ready.
    pub async fn start(self) -> Server {
        let server = self.spawn().await;
        server.wait_ready().await;
        server
    }

    /// Starts it without waiting.
    pub async fn spawn(self) -> Server {
        let dir = TempDir::with_prefix("quotaview-server-").unwrap();
        let port = Port::reserve();
        let webhook_port = self.webhook.then(Port::reserve);
        let token = self.plane.token("karmada-system", "quotaview").await;

        let mut args = vec![OsString::from("serve")];
        let mut flag = |name: &str, value: OsString| args.extend([name.into(), value]);
        flag("--kubeconfig", self.plane.kubeconfig_for_token(&token, self.upstream_port).into());
        flag("--bind-address", "127.0.0.1".into());
        flag("--secure-port", port.number.to_string().into());
        flag("--shutdown-delay-duration", "0s".into());
        if let Some(port) = &webhook_port {
            flag("--webhook-port", port.number.to_string().into());
        }
        if self.certificate_files {
            let [cert, key] = self.plane.ca.serving(&SERVING_NAMES).write(&dir.path().join("tls"));
            flag("--tls-cert-file", cert.into());
            flag("--tls-private-key-file", key.into());
        }
        args.extend(self.args);

        Server {
            process: launch(&self.binary, &args, &dir),
            binary: self.binary,
            args,
            ca_pem: self.certificate_files.then(|| self.plane.ca.pem.clone()),
            port,
            webhook_port,
            dir,
        }
    }
}

/// Derefs to its [`Process`], for the log, signals and resource use.
pub struct Server {
    process: Process,
    binary: PathBuf,
    args: Vec<OsString>,
    ca_pem: Option<String>,
    port: Port,
    webhook_port: Option<Port>,
    dir: TempDir,
}

impl Server {
    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn webhook_port(&self) -> u16 {
        self.webhook_port.as_ref().expect("started without a webhook").number
    }

    /// A path in its temporary folder, which holds `tls.crt` and `tls.key`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// An anonymous client. It verifies the certificate if the harness issued that.
    pub fn client(&self) -> Client {
        let client = Client::new(self.port());
        match &self.ca_pem {
            Some(ca) => client.trust(ca, SERVING_NAMES[0]),
            None => client,
        }
    }

    pub async fn wait_ready(&self) {
        let probe = Client::new(self.port()).http1();
        eventually(PATIENCE, "quotaview to be ready", async || {
            self.assert_running();
            match probe.send(Method::GET, "/readyz", "").await {
                Ok(response) if response.code == 200 => Ok(()),
                other => Err(other),
            }
        })
        .await;
    }

    /// Kills it if it still runs, and starts it on the same ports. The log goes on.
    pub fn respawn(&mut self) {
        self.kill();
        self.process = launch(&self.binary, &self.args, &self.dir);
    }

    /// Stops it gracefully if it still runs, starts it again and waits until it is ready.
    pub async fn restart(&mut self) {
        self.terminate().await;
        self.respawn();
        self.wait_ready().await;
    }
}

impl Deref for Server {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("quotaview on port {} logged:\n{}", self.port(), self.log_tail());
        }
    }
}

fn launch(binary: &Path, args: &[OsString], dir: &TempDir) -> Process {
    let mut command = Command::new(binary);
    // kube would send even loopback requests through the user's proxy.
    command.args(args).env_remove("HTTPS_PROXY").env_remove("https_proxy");
    Process::spawn(command, &dir.path().join("quotaview.log"))
}
