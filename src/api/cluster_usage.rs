//! `clusterusages`

use schemars::JsonSchema;
use serde::Serialize;
use strum::IntoStaticStr;

use super::cells::{amounts_cell, usage_cells};
use super::{Cell, Column, Kind, Share, Status};
use crate::ledger::Limits;

/// What all namespaces have on the cluster.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ClusterUsageStatus {
    /// Ready, NotReady or Terminating as the Cluster says. Missing if bindings or assignments name a
    /// cluster that doesn't exist. Unknown while Clusters can't be read.
    pub state: ClusterState,
    /// The Cluster's spec.provider.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub provider: String,
    /// The Cluster's spec.region.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub region: String,
    /// What the replicas placed here request, in namespaces with and without a quota.
    pub used: Limits,
    /// What staticAssignments set aside here. Where a namespace has several, the lowest counts.
    pub assigned: Limits,
    /// Usage and assignments by namespace, sorted by name. The rows add up to used and assigned.
    pub namespaces: Vec<Share>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, IntoStaticStr)]
pub enum ClusterState {
    Ready,
    NotReady,
    Terminating,
    Missing,
    Unknown,
}

impl Status for ClusterUsageStatus {
    const KIND: &'static Kind = &Kind {
        name: "ClusterUsage",
        plural: "clusterusages",
        short_names: &[],
        namespaced: false,
        watchable: true,
        description: "ClusterUsage is what bindings use and quotas assign on the member cluster with the same name.",
        columns: &[
            Column::text("State", "Ready, NotReady, Terminating, Missing or Unknown."),
            Column::text("CPU", "Cores used."),
            Column::text("Memory", "Memory used."),
            Column::text("Other", "Other resources used."),
            Column::text("Assigned", "What static assignments set aside."),
            Column::count("Namespaces", "Namespaces with usage or an assignment."),
            Column::text("Provider", "The cluster's provider.").wide(),
            Column::text("Region", "The cluster's region.").wide(),
        ],
        status_schema: Self::json_schema,
    };

    fn state(&self) -> &'static str {
        self.state.into()
    }

    fn cells(&self) -> Vec<Cell> {
        let [cpu, memory, other] = usage_cells(&self.used);
        vec![
            Cell::Text(self.state().into()),
            cpu,
            memory,
            other,
            amounts_cell(&self.assigned),
            Cell::Count(self.namespaces.len() as i64),
            Cell::list([&self.provider]),
            Cell::list([&self.region]),
        ]
    }
}
