//! Stands in for a kubelet: runs a pod template's own arguments and files as a local process.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde_json::Value;
use tempfile::TempDir;

use super::{Client, ControlPlane, PATIENCE, Port, Process, eventually};

pub struct Pod {
    pub process: Process,
    /// The loopback port that stands for each named container port.
    pub ports: BTreeMap<String, Port>,
    container: Value,
    root: TempDir,
}

impl Pod {
    /// Starts `binary` in place of the image. Only paths, ports and the address are changed.
    pub async fn spawn(host: &ControlPlane, deployment: &Value, binary: &Path) -> Self {
        let spec = &deployment["spec"]["template"]["spec"];
        let container = spec["containers"][0].clone();
        let root = TempDir::with_prefix("quotaview-pod-").unwrap();
        fs::set_permissions(&root, Permissions::from_mode(0o755)).unwrap();
        let mut args: Vec<_> = items(&container["args"]).map(|arg| text(arg).to_owned()).collect();
        let mut replace =
            |from: &str, to: &str| args.iter_mut().for_each(|arg| *arg = arg.replace(from, to));

        for mount in items(&container["volumeMounts"]) {
            let volume = items(&spec["volumes"]).find(|volume| volume["name"] == mount["name"]);
            let folder = root.path().join(text(&mount["name"]));
            write_volume(
                host,
                text(&deployment["metadata"]["namespace"]),
                volume.unwrap(),
                &folder,
            )
            .await;
            replace(text(&mount["mountPath"]), folder.to_str().unwrap());
        }
        let mut ports = BTreeMap::new();
        for port in items(&container["ports"]) {
            let local = Port::reserve();
            replace(&format!("port={}", port["containerPort"]), &format!("port={}", local.number));
            ports.insert(text(&port["name"]).to_owned(), local);
        }

        // Another user may have no way into the build folder.
        let program = root.path().join("quotaview");
        if fs::hard_link(binary, &program).is_err() {
            // Not fs::copy: a child forked meanwhile would hold the file open, and it couldn't be run.
            assert!(Command::new("cp").arg(binary).arg(&program).status().unwrap().success());
        }
        let mut command = Command::new(program);
        command.args(args).arg("--bind-address=127.0.0.1").env_clear().current_dir("/");
        if fs::metadata(&root).unwrap().uid() == 0 {
            let id = |field: &str| spec["securityContext"][field].as_u64().unwrap() as u32;
            command.uid(id("runAsUser")).gid(id("runAsGroup"));
        }
        let process = Process::spawn(command, &root.path().join("log"));
        Self { process, ports, container, root }
    }

    /// Waits until each of the container's probes passes.
    pub async fn wait_ready(&self) {
        for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
            let get = &self.container[probe]["httpGet"];
            assert_eq!(get["scheme"], "HTTPS");
            let client = Client::new(self.ports[text(&get["port"])].number).http1();
            eventually(PATIENCE, probe, async || {
                self.process.assert_running();
                match client.send(Method::GET, text(&get["path"]), "").await {
                    Ok(response) if response.code == 200 => Ok(()),
                    other => Err((other, self.process.log_tail())),
                }
            })
            .await;
        }
    }
}

async fn write_volume(host: &ControlPlane, namespace: &str, volume: &Value, folder: &Path) {
    fs::create_dir(folder).unwrap();
    fs::set_permissions(folder, Permissions::from_mode(0o755)).unwrap();
    for source in items(&volume["projected"]["sources"]).chain([volume]) {
        for (field, resource) in [("configMap", "configmaps"), ("secret", "secrets")] {
            let Some(source) = source.get(field) else { continue };
            let name = text(source.get("secretName").unwrap_or(&source["name"]));
            let (code, object) =
                host.get(&format!("/api/v1/namespaces/{namespace}/{resource}/{name}")).await;
            assert_eq!(code, 200, "{object}");
            for (key, value) in object["data"].as_object().unwrap() {
                let bytes = match field {
                    "secret" => BASE64_STANDARD.decode(text(value)).unwrap(),
                    _ => text(value).into(),
                };
                fs::write(folder.join(key), bytes).unwrap();
                let mode = volume.get("projected").unwrap_or(source)["defaultMode"].as_u64();
                let mode = Permissions::from_mode(mode.unwrap() as u32);
                fs::set_permissions(folder.join(key), mode).unwrap();
            }
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
