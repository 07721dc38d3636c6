//! The controllers, and the runtime that runs them on the leader.

mod budget;
pub mod certificate;
mod election;
mod queue;
mod selection;
mod status;
mod throttle;

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::{BoxFuture, select_all};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

pub use budget::NamespacePattern;
pub use election::ElectionSettings;
pub use queue::Backoff;
pub use selection::{Choice, is_enabled};
pub use throttle::Throttle;

use self::election::Elector;
use self::queue::QueueMetrics;
use crate::karmada::Upstream;
use crate::view::Store;

pub struct Controller {
    pub name: &'static str,
    on_by_default: bool,
    /// Is dropped when the lease is lost, and started afresh when it is won again.
    run: fn(&'static Context) -> BoxFuture<'static, Infallible>,
}

pub const CONTROLLERS: &[Controller] = &[
    Controller {
        name: "status",
        on_by_default: true,
        run: |context| Box::pin(status::run(context)),
    },
    Controller {
        name: "certificate",
        on_by_default: true,
        run: |context| Box::pin(certificate::run(context)),
    },
    Controller {
        name: "budget",
        on_by_default: false,
        run: |context| Box::pin(budget::run(context)),
    },
];

pub struct Context {
    pub store: &'static Store,
    pub upstream: Upstream,
    /// Shared by the writes of all controllers.
    pub throttle: Throttle,
    pub backoff: Backoff,
    /// Zero switches recounts off.
    pub recount_period: Duration,
    pub skipped_namespaces: Vec<NamespacePattern>,
    /// `None` where the certificate comes from files.
    pub certificate: Option<certificate::Settings>,
    /// Names this process in the lease and in Events.
    pub identity: String,
    pub metrics: ControllerMetrics,
}

pub struct ControllerMetrics {
    queues: QueueMetrics,
    leader: Gauge,
    stood_down: Gauge,
    recount_differences: Counter,
}

impl ControllerMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        let (leader, stood_down, recount_differences) = <(Gauge, Gauge, Counter)>::default();
        registry.register("leader", "Whether this replica runs the controllers", leader.clone());
        registry.register(
            "status_stood_down",
            "Whether status writes are paused because they get undone",
            stood_down.clone(),
        );
        registry.register(
            "recount_differences",
            "Namespaces whose running totals a recount corrected",
            recount_differences.clone(),
        );
        Self { queues: QueueMetrics::register(registry), leader, stood_down, recount_differences }
    }
}

/// Runs the chosen controllers whenever this process leads, until `stop`. Without `election` it
/// always leads.
pub async fn run(
    context: &'static Context,
    choices: Vec<Choice>,
    election: Option<ElectionSettings>,
    stop: CancellationToken,
) {
    let enabled: Vec<_> =
        CONTROLLERS.iter().filter(|controller| is_enabled(&choices, controller.name)).collect();
    if enabled.is_empty() {
        return stop.cancelled().await;
    }
    let lead = || async {
        context.metrics.leader.set(1);
        select_all(enabled.iter().map(|controller| (controller.run)(context))).await.0
    };
    let Some(settings) = election else {
        stop.run_until_cancelled(lead()).await;
        return;
    };
    let mut elector = Elector::new(context.upstream.clone(), context.identity.clone(), settings);
    let terms = async {
        loop {
            let won_at = elector.acquire().await;
            tracing::info!("became the leader");
            tokio::select! {
                // After a pause of the whole process, the deadline must be seen before any write.
                biased;
                () = elector.keep(won_at) => {}
                never = lead() => match never {},
            }
            context.metrics.leader.set(0);
            context.metrics.stood_down.set(0);
            tracing::warn!("stepped down as the leader, because the lease could not be renewed");
        }
    };
    stop.run_until_cancelled(terms).await;
    context.metrics.leader.set(0);
    elector.release().await;
}
