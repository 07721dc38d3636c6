//! kubectl, and the kubeconfig files that it and quotaview read.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{ControlPlane, Identity, Output, programs, run};

impl ControlPlane {
    /// Runs kubectl as the administrator.
    pub async fn kubectl(&self, args: &[&str]) -> Output {
        self.kubectl_with(&self.kubeconfig(), &[], args).await
    }

    pub async fn kubectl_with(
        &self,
        kubeconfig: &Path,
        env: &[(&str, &str)],
        args: &[&str],
    ) -> Output {
        let mut command = self.kubectl_command(kubeconfig, args);
        command.envs(env.iter().copied());
        run(command).await
    }

    /// For a kubectl that keeps running: hand it to `Process::spawn`.
    pub fn kubectl_command(&self, kubeconfig: &Path, args: &[&str]) -> Command {
        let mut command = Command::new(programs::path("kubectl"));
        command.args(args).env("KUBECONFIG", kubeconfig);
        // Neither the user's preferences nor discovery cached from another plane may show.
        command.env("KUBERC", "off").env("KUBECACHEDIR", self.path("kubectl-cache"));
        command
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.path("admin.kubeconfig")
    }

    pub fn kubeconfig_for(&self, user: &str, groups: &[&str]) -> PathBuf {
        self.kubeconfig_with(&self.ca.client(user, groups))
    }

    /// A kubeconfig that reaches the API server at `port`: its own, or a proxy's.
    pub fn kubeconfig_for_token(&self, token: &str, port: u16) -> PathBuf {
        self.write_kubeconfig(json!({"token": token}), port)
    }

    pub(super) fn kubeconfig_with(&self, identity: &Identity) -> PathBuf {
        let user = json!({
            "client-certificate-data": BASE64_STANDARD.encode(&identity.cert),
            "client-key-data": BASE64_STANDARD.encode(&identity.key),
        });
        self.write_kubeconfig(user, self.port())
    }

    fn write_kubeconfig(&self, user: Value, port: u16) -> PathBuf {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "karmada",
            "contexts": [{"name": "karmada", "context": {"cluster": "karmada", "user": "user"}}],
            "users": [{"name": "user", "user": user}],
            "clusters": [{"name": "karmada", "cluster": {
                "server": format!("https://127.0.0.1:{port}"),
                "certificate-authority-data": BASE64_STANDARD.encode(&self.ca.pem),
            }}],
        });
        let path = self.path(&format!("{:x}.kubeconfig", fastrand::u64(..)));
        fs::write(&path, config.to_string()).unwrap();
        path
    }
}
