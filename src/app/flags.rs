//! The flags of `serve`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::ArgAction;

use crate::controllers::{Choice, NamespacePattern};
use crate::quantity::parse_duration;

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// The Karmada API server's kubeconfig [default: KUBECONFIG]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The address to listen on
    #[arg(long, default_value = "0.0.0.0", value_name = "IP")]
    pub bind_address: IpAddr,
    /// The port of the API, the health endpoints, /version and /metrics
    #[arg(long, default_value_t = 8443, value_name = "PORT")]
    pub secure_port: u16,
    /// The serving certificate, reloaded when it changes. Without it, quotaview manages its own
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    pub tls_cert_file: Option<PathBuf>,
    /// The key of --tls-cert-file
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    pub tls_private_key_file: Option<PathBuf>,
    /// How long the next self-managed certificate is valid, from 10s. One is renewed once a third of
    /// this is left
    #[arg(long, default_value = "8760h", value_name = "DURATION", value_parser = |text: &str| at_least(text, 10))]
    pub certificate_lifetime: Duration,
    /// The port of /validate-resourcebinding. Admission is off without it
    #[arg(long, value_name = "PORT")]
    pub webhook_port: Option<u16>,
    /// Callers of the webhook need a certificate from one of these CAs. Reloaded when it changes
    #[arg(long, value_name = "FILE", requires = "webhook_port")]
    pub webhook_client_ca_file: Option<PathBuf>,
    /// The controllers to run: * (status and certificate), NAME or -NAME. The first entry that names one
    /// wins. budget is off by default
    #[arg(long, default_value = "*", value_name = "LIST", value_delimiter = ',', allow_hyphen_values = true, action = ArgAction::Set)]
    pub controllers: Vec<Choice>,
    /// Run controllers on one replica only. Switch it off only if there is a single replica
    #[arg(long, default_value_t = true, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    pub leader_elect: bool,
    /// The namespace of the Lease, and of the Secret with a self-managed certificate
    #[arg(long, default_value = "karmada-system", value_name = "NAMESPACE")]
    pub leader_elect_resource_namespace: String,
    /// How long a Lease must stand still before another replica takes it
    #[arg(long, default_value = "15s", value_name = "DURATION", value_parser = parse_duration)]
    pub leader_elect_lease_duration: Duration,
    /// How long the leader goes on without a renewal before it steps down
    #[arg(long, default_value = "10s", value_name = "DURATION", value_parser = parse_duration)]
    pub leader_elect_renew_deadline: Duration,
    /// The time between attempts to take or renew the Lease
    #[arg(long, default_value = "2s", value_name = "DURATION", value_parser = parse_duration)]
    pub leader_elect_retry_period: Duration,
    /// The time between recounts that check the running totals. 0 switches them off
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = parse_duration)]
    pub federated_resource_quota_sync_period: Duration,
    /// Regular expressions for whole names of namespaces that no budget selects. Karmada's own are
    /// always skipped
    #[arg(long, default_value = "kube-.*", value_name = "LIST", value_delimiter = ',', action = ArgAction::Set)]
    pub skipped_namespaces: Vec<NamespacePattern>,
    /// The controllers' writes a second. Reads, reviews, the Lease and admission are not held back
    #[arg(long, default_value = "40", value_name = "RATE", value_parser = rate)]
    pub kube_api_qps: f64,
    /// How many of those writes may go at once
    #[arg(long, default_value_t = 60, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub kube_api_burst: u32,
    /// The first delay after a failed write. It doubles with each failure, and is at least 100ms
    #[arg(long, default_value = "5ms", value_name = "DURATION", value_parser = parse_duration)]
    pub rate_limiter_base_delay: Duration,
    /// The longest delay after a failed write
    #[arg(long, default_value = "1000s", value_name = "DURATION", value_parser = parse_duration)]
    pub rate_limiter_max_delay: Duration,
    /// Exit if quotas or bindings still can't be read this long after the start. 0 waits for ever
    #[arg(long, default_value = "2m", value_name = "DURATION", value_parser = parse_duration)]
    pub cache_sync_timeout: Duration,
    /// How long to go on serving after SIGTERM, with readiness failing, so that the Service can move on
    #[arg(long, default_value = "5s", value_name = "DURATION", value_parser = parse_duration)]
    pub shutdown_delay_duration: Duration,
    /// The format of the log
    #[arg(long, default_value = "text", value_name = "FORMAT")]
    pub logging_format: LoggingFormat,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LoggingFormat {
    Text,
    Json,
}

fn at_least(text: &str, seconds: u64) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|duration| duration.as_secs() >= seconds)
        .ok_or(format!("it must be at least {seconds}s"))
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|rate| (0.01..=1e9).contains(rate))
        .ok_or("it must be a number of at least 0.01")
}

impl Flags {
    /// The rules that span several flags.
    pub fn validate(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.leader_elect_lease_duration > self.leader_elect_renew_deadline
                && self.leader_elect_renew_deadline > self.leader_elect_retry_period
                && !self.leader_elect_retry_period.is_zero(),
            "--leader-elect-lease-duration, --leader-elect-renew-deadline and --leader-elect-retry-period must each be longer than the next, and none 0"
        );
        anyhow::ensure!(
            self.webhook_port != Some(self.secure_port),
            "--webhook-port must differ from --secure-port"
        );
        // Falling back on ~/.kube/config would start writing to whatever cluster is current.
        anyhow::ensure!(
            self.kubeconfig.is_some()
                || std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty()),
            "no kubeconfig is given. Pass --kubeconfig, or set KUBECONFIG, to that of the Karmada API server"
        );
        Ok(())
    }
}
