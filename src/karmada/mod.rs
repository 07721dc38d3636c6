//! The Karmada API server: a client for it, and slim, lenient readers of its objects.

mod binding;
mod client;
mod cluster;
mod metadata;
mod quota;
#[cfg(test)]
mod tests;

pub use binding::{has_same_amounts, read_binding};
pub use client::{ConfigError, Resource, Upstream, UpstreamError};
pub use cluster::read_cluster;
pub use metadata::{Versioned, read_identity, read_typed, unreadable};
pub use quota::{read_quota, write_quota, write_status};

pub const BINDINGS: Resource =
    Resource::new("work.karmada.io/v1alpha2", "ResourceBinding", "resourcebindings");
pub const QUOTAS: Resource = Resource::new(
    "policy.karmada.io/v1alpha1",
    "FederatedResourceQuota",
    "federatedresourcequotas",
);
pub const CLUSTERS: Resource = Resource::new("cluster.karmada.io/v1alpha1", "Cluster", "clusters");
pub const BUDGETS: Resource =
    Resource::new("budget.quotaview.io/v1alpha1", "QuotaBudget", "quotabudgets");

/// The flags of karmada-controller-manager that leave FRQ status to quotaview.
pub const HANDOVER_FLAGS: &str = "--feature-gates=FederatedQuotaEnforcement=true --controllers=*,-federatedResourceQuotaEnforcement";
