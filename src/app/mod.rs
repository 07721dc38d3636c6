//! `quotaview serve`: wiring and shutdown.

mod flags;
mod inputs;
mod tasks;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use futures_util::FutureExt;
use prometheus_client::registry::Registry;
use tokio::signal::unix::{SignalKind, signal};
use tower::service_fn;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub use self::flags::Flags;
use self::flags::LoggingFormat;
use self::tasks::Tasks;
use crate::admission::Admission;
use crate::apiserver::{ApiServer, Shutdown};
use crate::controllers::{
    self, Backoff, ControllerMetrics, ElectionSettings, Throttle, certificate,
};
use crate::karmada::Upstream;
use crate::metrics::LedgerMetrics;
use crate::net::{ClientCa, Listener, ServingCertificate, WatchedFiles};
use crate::view::Store;

const LONGEST_DRAIN: Duration = Duration::from_secs(15);

/// For the few things that live as long as the process, and that every task refers to.
fn for_ever<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

pub async fn serve(flags: Flags) -> anyhow::Result<()> {
    flags.validate()?;
    start_logging(flags.logging_format);
    warn_of_missing_controllers(&flags);
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = Shutdown::default();
    let mut tasks = start(&flags, &shutdown).await?;

    let wind_down = async {
        // Someone at a terminal has no Service to wait for.
        let delay = tokio::select! {
            _ = terminate.recv() => flags.shutdown_delay_duration,
            _ = interrupt.recv() => Duration::ZERO,
        };
        tracing::info!("shutting down");
        shutdown.announced.cancel();
        tokio::time::sleep(delay).await;
        shutdown.draining.cancel();
        tokio::time::sleep(LONGEST_DRAIN).await;
        tracing::warn!("some requests did not finish in time");
    };
    tokio::select! {
        outcome = tasks.supervise() => outcome,
        () = wind_down => Ok(()),
    }
}

fn start_logging(format: LoggingFormat) {
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let layer = match format {
        LoggingFormat::Text => layer.boxed(),
        LoggingFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    // Libraries would repeat each failure, without its cure.
    tracing_subscriber::registry()
        .with(layer)
        .with(Targets::new().with_target("quotaview", Level::INFO))
        .init();
}

/// Not errors, since another process may run the controller.
fn warn_of_missing_controllers(flags: &Flags) {
    for (name, is_needed, effect) in [
        ("status", flags.webhook_port.is_some(), "admission never gets freed quota back"),
        ("certificate", flags.tls_cert_file.is_none(), "nothing sets caBundle or renews in time"),
    ] {
        if is_needed && !controllers::is_enabled(&flags.controllers, name) {
            tracing::warn!("without the {name} controller, {effect}. Add it to --controllers");
        }
    }
}

async fn start(flags: &Flags, shutdown: &Shutdown) -> anyhow::Result<Tasks> {
    let mut tasks = Tasks::default();
    let store = for_ever(Store::default());
    let upstream = for_ever(Upstream::connect(flags.kubeconfig.as_deref(), None).await?);
    let mut registry = Registry::with_prefix("quotaview");
    registry.register_collector(Box::new(LedgerMetrics(store)));

    let serving = Arc::new(ServingCertificate::default());
    let from_files = flags.tls_cert_file.clone().zip(flags.tls_private_key_file.clone()).map(
        |(certificate, key)| {
            let serving = serving.clone();
            WatchedFiles::load([certificate, key], move |[certificate, key]| {
                serving.replace(certificate, key)
            })
        },
    );
    let from_files =
        from_files.transpose().context("check --tls-cert-file and --tls-private-key-file")?;
    let listen = async |port, flag| {
        let address = SocketAddr::new(flags.bind_address, port);
        let listener = Listener::bind(address, serving.clone()).await;
        listener
            .with_context(|| format!("cannot listen on {address}; check --bind-address and {flag}"))
    };
    let api_listener = listen(flags.secure_port, "--secure-port").await?;

    if let Some(port) = flags.webhook_port {
        let admission = for_ever(Admission::new(store, upstream.clone(), &mut registry));
        if let Some(file) = flags.webhook_client_ca_file.clone() {
            let load = |[pem]: &[Vec<u8>; 1]| {
                ClientCa::from_pem(pem).map(|ca| *admission.client_ca.write() = Some(ca))
            };
            tasks.endless(
                "webhook CA",
                WatchedFiles::load([file], load)
                    .context("check --webhook-client-ca-file")?
                    .keep_loaded(),
            );
        }
        let service = service_fn(|request| admission.handle(request).map(Ok::<_, Infallible>));
        tasks.graceful(
            "webhook",
            listen(port, "--webhook-port").await?.serve(service, shutdown.draining.clone()),
        );
        tasks.endless("admission", admission.run());
    }

    let context = for_ever(controller_context(flags, store, upstream, &mut registry));
    tasks.graceful(
        "controllers",
        controllers::run(
            context,
            flags.controllers.clone(),
            election(flags),
            shutdown.announced.clone(),
        ),
    );
    if let Some(files) = from_files {
        tasks.endless("certificate files", files.keep_loaded());
    } else if let Some(settings) = &context.certificate {
        tasks.endless("certificate Secret", async move {
            certificate::serve_from_secret(upstream, settings, &serving).await
        });
    }

    inputs::start(
        &mut tasks,
        store,
        upstream,
        controllers::is_enabled(&flags.controllers, "budget"),
    );
    tasks.fallible("first sync", inputs::failure_to_sync(store, flags.cache_sync_timeout));

    let server = for_ever(ApiServer::new(store, upstream.clone(), registry, shutdown.clone()));
    let service = service_fn(|request| server.handle(request).map(Ok::<_, Infallible>));
    tasks.graceful("API", api_listener.serve(service, shutdown.draining.clone()));
    tasks.endless("trust", server.maintain());
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        "serving on {}",
        SocketAddr::new(flags.bind_address, flags.secure_port)
    );
    Ok(tasks)
}

fn controller_context(
    flags: &Flags,
    store: &'static Store,
    upstream: &Upstream,
    registry: &mut Registry,
) -> controllers::Context {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "quotaview".into());
    controllers::Context {
        store,
        upstream: upstream.clone(),
        throttle: Throttle::new(flags.kube_api_qps, flags.kube_api_burst),
        backoff: Backoff {
            base: flags.rate_limiter_base_delay,
            longest: flags.rate_limiter_max_delay,
        },
        recount_period: flags.federated_resource_quota_sync_period,
        skipped_namespaces: flags.skipped_namespaces.clone(),
        certificate: flags.tls_cert_file.is_none().then(|| certificate::Settings {
            namespace: flags.leader_elect_resource_namespace.clone(),
            lifetime: flags.certificate_lifetime,
        }),
        identity: format!("{host:.63}_{}", uuid::Uuid::new_v4()),
        metrics: ControllerMetrics::register(registry),
    }
}

fn election(flags: &Flags) -> Option<ElectionSettings> {
    flags.leader_elect.then(|| ElectionSettings {
        namespace: flags.leader_elect_resource_namespace.clone(),
        lease_duration: flags.leader_elect_lease_duration,
        renew_deadline: flags.leader_elect_renew_deadline,
        retry_period: flags.leader_elect_retry_period,
    })
}
