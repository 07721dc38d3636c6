//! A real Prometheus that scrapes quotaview.

use std::collections::BTreeMap;
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::harness::{ControlPlane, Port, Process, SERVING_NAMES, Server, install, programs};

/// Values by their labels, which are written as `a=1 b=2`.
pub type Samples = BTreeMap<String, f64>;

pub struct Prometheus {
    process: Process,
    port: Port,
}

impl Prometheus {
    pub fn start(plane: &ControlPlane, token: &str, replicas: &[&Server]) -> Self {
        // The labels are those that Prometheus Operator adds.
        let targets = replicas.iter().enumerate().map(|(index, replica)| {
            json!({
                "targets": [format!("127.0.0.1:{}", replica.port())],
                "labels": {"namespace": "karmada-system", "pod": format!("quotaview-{index}")},
            })
        });
        let config = json!({"scrape_configs": [{
            "job_name": "quotaview",
            "scrape_interval": "1s",
            "honor_labels": true,
            "scheme": "https",
            "tls_config": {"ca_file": plane.path("ca.crt"), "server_name": SERVING_NAMES[0]},
            "authorization": {"credentials": token},
            "static_configs": targets.collect::<Value>(),
        }]});
        fs::write(plane.path("prometheus.yml"), config.to_string()).unwrap();

        let port = Port::reserve();
        let mut command = Command::new(program("prometheus"));
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=prometheus"]);
        command.arg(format!("--web.listen-address=127.0.0.1:{}", port.number));
        command.current_dir(plane.path(""));
        Self { process: Process::spawn(command, &plane.path("prometheus.log")), port }
    }

    /// Evaluates an instant query. Until Prometheus has started, that fails.
    pub async fn query(&self, query: &str) -> Result<Samples> {
        self.process.assert_running();
        let tcp = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port.number)).await?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(tcp)).await?;
        tokio::spawn(connection);
        let encoded: String = form_urlencoded::byte_serialize(query.as_bytes()).collect();
        let request = http::Request::get(format!("/api/v1/query?query={encoded}"))
            .header("host", "localhost")
            .body(Empty::<Bytes>::new())?;
        let body = sender.send_request(request).await?.collect().await?.to_bytes();
        let answer: Value = serde_json::from_slice(&body)?;
        assert_ne!(answer["errorType"], "bad_data", "{query}: {answer}");

        let series = answer["data"]["result"].as_array().with_context(|| answer.to_string())?;
        let samples = series.iter().map(|series| {
            let labels = series["metric"].as_object().unwrap().iter();
            let labels = labels.map(|(name, value)| format!("{name}={}", value.as_str().unwrap()));
            let value = series["value"][1].as_str().unwrap().parse().unwrap();
            (labels.collect::<Vec<_>>().join(" "), value)
        });
        Ok(samples.collect())
    }
}

/// `prometheus` or `promtool`: from PATH, else unpacked once from the distribution's package.
/// conda-forge's has no promtool.
pub fn program(name: &str) -> PathBuf {
    programs::on_path(name).unwrap_or_else(|| {
        let bin = install::once(&programs::cache().join("prometheus-deb"), unpack);
        bin.unwrap_or_else(|error| panic!("put {name} on PATH; apt can't get it: {error:#}"))
            .join(name)
    })
}

/// Unlike an installation, this needs no root and starts no service.
fn unpack(prefix: &Path) -> Result<()> {
    const SCRIPT: &str = r#"
        mkdir -p apt/lists/partial apt/archives/partial
        set -- -o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::Cache=$PWD/apt" -o Debug::NoLocking=1
        apt-get "$@" update
        apt-get "$@" install --download-only --reinstall --yes --no-install-recommends prometheus
        for package in apt/archives/prom*.deb; do dpkg --extract "$package" .; done
        rm -r apt
        ln -s usr/bin bin"#;
    fs::create_dir_all(prefix)?;
    let output = Command::new("sh").args(["-ec", SCRIPT]).current_dir(prefix).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
