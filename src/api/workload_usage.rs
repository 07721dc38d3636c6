//! `workloadusages`

use schemars::JsonSchema;
use serde::Serialize;
use strum::IntoStaticStr;

use super::cells::{amounts_cell, usage_cells};
use super::{Cell, Column, Kind, Status};
use crate::ledger::{Limits, Name};

/// What the workload uses, where, and what holds it up.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadUsageStatus {
    /// The workload that the binding places.
    pub workload: Workload,
    /// Blocked if a quota refused the scheduler, else Placed if it has replicas on a cluster, else
    /// Unplaced.
    pub state: WorkloadState,
    /// What its placed replicas request.
    pub used: Limits,
    /// Usage by cluster, sorted by name. The rows add up to used.
    pub clusters: Vec<WorkloadCluster>,
    /// What a blocked workload asks for on top of used. A lower bound for a Duplicated workload that
    /// was never placed.
    #[serde(skip_serializing_if = "Limits::is_empty")]
    pub pending: Limits,
    /// How much quota is missing for pending to fit. Empty once it would fit.
    #[serde(skip_serializing_if = "Limits::is_empty")]
    pub short_by: Limits,
    /// What graceful eviction still runs. It is not charged.
    #[serde(skip_serializing_if = "Limits::is_empty")]
    pub evicting: Limits,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Workload {
    /// The workload's API group and version.
    pub api_version: Name,
    /// The workload's kind.
    pub kind: Name,
    /// The workload's name.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, IntoStaticStr)]
pub enum WorkloadState {
    Placed,
    Unplaced,
    Blocked,
}

/// What a workload has on one cluster.
#[derive(Debug, Serialize, JsonSchema)]
pub struct WorkloadCluster {
    /// The cluster's name.
    pub name: Name,
    /// What the replicas placed there request.
    pub used: Limits,
}

/// A cell names this many clusters and counts the rest.
const NAMED_CLUSTERS: usize = 3;

impl Status for WorkloadUsageStatus {
    const KIND: &'static Kind = &Kind {
        name: "WorkloadUsage",
        plural: "workloadusages",
        short_names: &[],
        namespaced: true,
        // GitOps tools mirror every resource that they can watch.
        watchable: false,
        description: "WorkloadUsage is what the ResourceBinding with the same namespace and name uses or asks for.",
        columns: &[
            Column::text("Kind", "The workload's kind."),
            Column::text("Workload", "The workload's name."),
            Column::text("State", "Placed, Unplaced or Blocked."),
            Column::text("CPU", "Cores used."),
            Column::text("Memory", "Memory used."),
            Column::text("Other", "Other resources used."),
            Column::text("Clusters", "Where it is placed."),
            Column::text("Short By", "The quota that a blocked workload is missing."),
            Column::text("Pending", "What a blocked workload asks for on top.").wide(),
            Column::text("Evicting", "What graceful eviction still runs.").wide(),
        ],
        status_schema: Self::json_schema,
    };

    fn state(&self) -> &'static str {
        self.state.into()
    }

    fn cells(&self) -> Vec<Cell> {
        let named =
            self.clusters.iter().take(NAMED_CLUSTERS).map(|cluster| cluster.name.to_string());
        let more = self.clusters.len().checked_sub(NAMED_CLUSTERS).filter(|more| *more > 0);
        let [cpu, memory, other] = usage_cells(&self.used);
        vec![
            Cell::Text(self.workload.kind.to_string()),
            Cell::Text(self.workload.name.clone()),
            Cell::Text(self.state().into()),
            cpu,
            memory,
            other,
            Cell::list(named.chain(more.map(|more| format!("+{more} more")))),
            amounts_cell(&self.short_by),
            amounts_cell(&self.pending),
            amounts_cell(&self.evicting),
        ]
    }
}
