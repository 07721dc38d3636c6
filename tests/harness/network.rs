//! Stands in for the host cluster's DNS and Services, so that shipped names and ports work as they are.
//!
//! kube-apiserver sends its calls to APIServices and webhooks through this as an egress proxy.

use std::collections::HashMap;
use std::fs;
use std::net::Ipv4Addr;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{self, AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio_util::task::AbortOnDropHandle;

use super::Pod;

/// From `name:port` to loopback ports.
type Routes = Arc<Mutex<HashMap<String, Vec<u16>>>>;

pub struct Network {
    routes: Routes,
    _accepting: AbortOnDropHandle<()>,
    dir: TempDir,
}

impl Network {
    pub fn start() -> Self {
        let dir = TempDir::new().unwrap();
        let socket = dir.path().join("socket");
        let listener = UnixListener::bind(&socket).unwrap();
        let configuration = json!({
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": {
                "proxyProtocol": "HTTPConnect",
                "transport": {"uds": {"udsName": socket}},
            }}],
        });
        fs::write(dir.path().join("egress.json"), configuration.to_string()).unwrap();
        let routes = Routes::default();
        let shared = routes.clone();
        let accepting = tokio::spawn(async move {
            loop {
                tokio::spawn(tunnel(listener.accept().await.unwrap().0, shared.clone()));
            }
        });
        Self { routes, _accepting: AbortOnDropHandle::new(accepting), dir }
    }

    pub fn apiserver_flag(&self) -> String {
        format!("--egress-selector-config-file={}", self.dir.path().join("egress.json").display())
    }

    /// Makes `service` the only one, with `pods` behind it.
    pub fn route(&self, service: &Value, pods: &[Pod]) {
        let [name, namespace] =
            ["name", "namespace"].map(|field| service["metadata"][field].as_str().unwrap());
        let routes = service["spec"]["ports"].as_array().unwrap().iter().map(|port| {
            let target = port["targetPort"].as_str().unwrap();
            let backends = pods.iter().map(|pod| pod.ports[target].number).collect();
            (format!("{name}.{namespace}.svc.cluster.local:{}", port["port"]), backends)
        });
        *self.routes.lock() = routes.collect();
    }
}

async fn tunnel(client: UnixStream, routes: Routes) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
    let address = head.split(' ').nth(1).unwrap_or_default();
    let backend = routes.lock().get(address).and_then(|ports| fastrand::choice(ports).copied());
    let Some(port) = backend else {
        return client.write_all(b"HTTP/1.1 502 No route\r\n\r\n").await;
    };
    let mut backend = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    io::copy_bidirectional(&mut client, &mut backend).await.map(drop)
}
