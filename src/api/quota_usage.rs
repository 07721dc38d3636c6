//! `quotausages`

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use strum::IntoStaticStr;

use super::cells::scale;
use super::{Cell, Column, Kind, Status};
use crate::ledger::{Limits, Name, measured_resource};

/// What the namespace uses of the quota.
#[derive(Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct QuotaUsageStatus {
    /// By the worst measurable key: Available, NearLimit (90% and up), Full or Exceeded. Unknown if
    /// there is none. A limit of 0 with nothing used is a ban, and doesn't set the state.
    pub state: QuotaState,
    /// The highest value in percent.
    pub highest_percent: i64,
    /// The limits in the quota's spec.overall.
    pub hard: Limits,
    /// What placed replicas request, for every measurable key of hard.
    pub used: Limits,
    /// Hard less used. Negative when the limit is exceeded.
    pub remaining: Limits,
    /// Used as a share of hard, rounded down. Any use of a limit of 0 counts as 100.
    pub percent: BTreeMap<Name, i64>,
    /// What blocked workloads ask for on top of used.
    pub pending: Limits,
    /// How many bindings in the namespace use or ask for something.
    pub workloads: i64,
    /// How many of the workloads a quota has refused.
    pub blocked: i64,
    /// Usage and static assignments by cluster, sorted by name. The rows add up to used.
    pub clusters: Vec<Share>,
    /// What makes these figures mean less than they seem to, and what to do about it.
    pub warnings: Vec<Warning>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    JsonSchema,
    IntoStaticStr,
)]
pub enum QuotaState {
    #[default]
    Unknown,
    Available,
    NearLimit,
    Full,
    Exceeded,
}

/// What one namespace has on one cluster.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Share {
    /// The name of the cluster or namespace that this row is about.
    pub name: Name,
    /// What the replicas placed there request.
    pub used: Limits,
    /// What the staticAssignments of quotas set aside there.
    #[serde(skip_serializing_if = "Limits::is_empty")]
    pub assigned: Limits,
}

/// Something that the reader of the figures should know.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Warning {
    /// The kind of warning.
    pub reason: WarningReason,
    /// What is wrong, and what to do.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, IntoStaticStr)]
pub enum WarningReason {
    NotMeasurable,
    IgnoredByKarmada,
    SuspiciousUnit,
    InvalidBinding,
    InvalidQuota,
    StatusDrift,
    BudgetPending,
}

impl QuotaUsageStatus {
    /// `4/5 (80%)`, or `?/3` for a key that isn't measurable.
    fn gauge(&self, key: &str) -> String {
        let hard = self.hard[key];
        match self.used.get(key) {
            Some(used) => {
                let scale = scale(key, if hard.amount.is_zero() { *used } else { hard });
                format!(
                    "{}/{} ({}%)",
                    scale.show(used.amount),
                    scale.show(hard.amount),
                    self.percent[key]
                )
            }
            None => format!("?/{}", scale(key, hard).show(hard.amount)),
        }
    }

    fn tightest_key(&self, resource: &str) -> Option<&Name> {
        let limits = self.hard.iter().filter(|(key, _)| measured_resource(key) == Some(resource));
        limits.min_by_key(|(_, hard)| hard.amount).map(|(key, _)| key)
    }
}

impl Status for QuotaUsageStatus {
    const KIND: &'static Kind = &Kind {
        name: "QuotaUsage",
        plural: "quotausages",
        short_names: &["qu"],
        namespaced: true,
        watchable: true,
        description: "QuotaUsage is the live usage of the FederatedResourceQuota with the same namespace and name.",
        columns: &[
            Column::text("State", "The state of the worst measurable key."),
            Column::text("CPU", "Cores used, the limit, and the share."),
            Column::text("Memory", "Memory used, the limit, and the share."),
            Column::text(
                "Other",
                "The other limits. A question mark stands for usage that isn't measurable.",
            ),
            Column::count("Blocked", "Workloads that a quota has refused."),
            Column::count("Workloads", "Bindings that use or ask for something.").wide(),
            Column::count("Clusters", "Clusters with usage or an assignment.").wide(),
            Column::text("Warnings", "The reasons of the warnings.").wide(),
        ],
        status_schema: Self::json_schema,
    };

    fn state(&self) -> &'static str {
        self.state.into()
    }

    fn cells(&self) -> Vec<Cell> {
        let [cpu, memory] = ["cpu", "memory"].map(|resource| self.tightest_key(resource));
        let other = self.hard.keys().filter(|key| ![cpu, memory].contains(&Some(key)));
        let mut reasons: Vec<&str> =
            self.warnings.iter().map(|warning| warning.reason.into()).collect();
        reasons.dedup();
        vec![
            Cell::Text(self.state().into()),
            Cell::list(cpu.map(|key| self.gauge(key))),
            Cell::list(memory.map(|key| self.gauge(key))),
            Cell::list(other.map(|key| format!("{key} {}", self.gauge(key)))),
            Cell::Count(self.blocked),
            Cell::Count(self.workloads),
            Cell::Count(self.clusters.len() as i64),
            Cell::list(reasons),
        ]
    }
}
