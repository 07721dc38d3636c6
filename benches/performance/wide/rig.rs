//! quotaview, without controllers, synced from a synthetic upstream.

use std::cell::Cell;
use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use http::Method;
use serde_json::json;
use tempfile::TempDir;

use super::upstream::{Change, Upstream};
use crate::QUOTAVIEW;
use crate::fleet::Fleet;
use crate::harness::{Ca, Client, PATIENCE, Port, Process};
use crate::measure::{TABLE, USAGE, cpu, fetch, median, poll, timed};

const SAMPLES: usize = 9;

pub struct Rig {
    pub server: Process,
    pub upstream: Upstream,
    pub fleet: Fleet,
    /// Asks for tables, as kubectl does.
    pub tables: Client,
    pub client: Client,
    pub sync_time: Duration,
    pub sync_cpu: Duration,
    marks: Cell<u64>,
    _dir: TempDir,
}

impl Rig {
    pub async fn start(fleet: Fleet) -> Self {
        let (dir, ca, port) =
            (TempDir::with_prefix("quotaview-").unwrap(), Ca::new("bench"), Port::reserve());
        let upstream = Upstream::start(fleet, &ca.pem).await;
        let kubeconfig = json!({
            "current-context": "bench",
            "contexts": [{"name": "bench", "context": {"cluster": "bench"}}],
            "clusters": [{"name": "bench", "cluster": {"server": format!("http://127.0.0.1:{}", upstream.port)}}],
        });
        fs::write(dir.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
        ca.serving(&["localhost"]).write(&dir.path().join("tls"));
        let mut command = Command::new(QUOTAVIEW);
        command.args(["serve", "--kubeconfig=kubeconfig", "--bind-address=127.0.0.1"]);
        command.args(["--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key"]);
        command.args(["--controllers=-status,-certificate", "--leader-elect=false"]);
        command.arg(format!("--secure-port={}", port.number)).current_dir(&dir);
        for name in ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"] {
            command.env_remove(name);
        }
        let client = Client::new(port.number).identity(&ca.client("admin", &["system:masters"]));

        let started = Instant::now();
        let server = Process::spawn(command, &dir.path().join("quotaview.log")).holding(port);
        let path = format!("{USAGE}/clusterusages?limit=1");
        poll(3 * PATIENCE, "quotaview to sync", async || {
            server.assert_running();
            match client.send(Method::GET, &path, "").await {
                Ok(response) if response.code == 200 => Ok(()),
                other => Err((other, server.log_tail())),
            }
        })
        .await;
        Self {
            sync_time: started.elapsed(),
            sync_cpu: cpu(&server),
            tables: client.header("accept", TABLE),
            marks: Cell::default(),
            server,
            upstream,
            fleet,
            client,
            _dir: dir,
        }
    }

    /// Changes the first binding and waits until that shows, and so every earlier change too.
    pub async fn mark(&self) {
        self.mark_after([]).await;
    }

    pub async fn mark_after(&self, changes: impl IntoIterator<Item = Change>) {
        self.marks.set(self.marks.get() + 1);
        let (namespace, name) = (self.fleet.namespace(0), self.fleet.binding_name(0));
        let path = format!("{USAGE}/namespaces/{namespace}/workloadusages/{name}");
        let status = async || fetch(&self.client, &path).await.json()["status"].take();
        let before = status().await;
        self.upstream.send(changes.into_iter().chain([(0, self.marks.get())]));
        poll(PATIENCE, "a change to show", async || {
            (status().await != before).then_some(()).ok_or("unchanged")
        })
        .await;
    }

    /// The median time for a table, each time after a change so that none is a cached answer.
    pub async fn time_after_change(&self, path: &str) -> Duration {
        let mut times = Vec::new();
        for _ in 0..SAMPLES {
            self.mark().await;
            times.push(timed(fetch(&self.tables, path)).await.0);
        }
        median(times)
    }
}
