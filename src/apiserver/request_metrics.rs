//! Counts and durations of requests. Label values come from fixed sets, never from the request.

use std::time::Duration;

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
pub struct RequestLabels {
    pub verb: &'static str,
    pub resource: &'static str,
    pub code: u16,
}

pub struct RequestMetrics {
    requests: Family<RequestLabels, Counter>,
    durations: Family<[(&'static str, &'static str); 1], Histogram>,
}

impl RequestMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            requests: Family::default(),
            durations: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.0001, 4.0, 9))
            }),
        };
        registry.register("requests", "API requests", metrics.requests.clone());
        registry.register(
            "request_duration_seconds",
            "Time until a response begins, without watches",
            metrics.durations.clone(),
        );
        metrics
    }

    pub fn record(&self, labels: &RequestLabels, duration: Duration) {
        self.requests.get_or_create(labels).inc();
        if labels.verb != "watch" {
            self.durations.get_or_create(&[("verb", labels.verb)]).observe(duration.as_secs_f64());
        }
    }
}
