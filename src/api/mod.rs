//! The types that quotaview serves, with their schemas and table columns.

mod budget;
mod budget_crd;
mod budget_usage;
mod cells;
mod cluster_usage;
mod object;
mod quota_usage;
mod schema;
mod table;
mod workload_usage;

pub use budget::{BudgetStatus, MOST_MEMBERS, QuotaBudget, STAMPED_QUOTA};
pub use budget_crd::budget_crd;
pub use budget_usage::{BudgetMember, BudgetState, BudgetUsageStatus};
pub use cells::list_amounts;
pub use cluster_usage::{ClusterState, ClusterUsageStatus};
pub use object::{Kind, Metadata, Object, Status};
pub use quota_usage::{QuotaState, QuotaUsageStatus, Share, Warning, WarningReason};
pub use schema::inline_schemas;
pub use table::{Cell, Column};
pub use workload_usage::{Workload, WorkloadCluster, WorkloadState, WorkloadUsageStatus};

pub const GROUP: &str = "usage.quotaview.io";
pub const VERSION: &str = "v1alpha1";
pub const GROUP_VERSION: &str = "usage.quotaview.io/v1alpha1";
