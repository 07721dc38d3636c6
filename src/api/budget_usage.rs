//! `budgetusages`

use schemars::JsonSchema;
use serde::Serialize;
use strum::IntoStaticStr;

use super::cells::amounts_cell;
use super::{Cell, Column, Kind, Status};
use crate::ledger::{GrantState, Limits, Name};

/// What the budget has handed out, and what its members use.
#[derive(Debug, Serialize, JsonSchema)]
pub struct BudgetUsageStatus {
    /// The first that applies: Invalid (the spec), Overcommitted (allocated is above hard), Conflict
    /// or Pending (a member is), Ready.
    pub state: BudgetState,
    /// The budget's total.
    pub hard: Limits,
    /// The sum over members of the greater of grant and usage.
    pub allocated: Limits,
    /// What the members' placed replicas request. Members in Conflict don't count.
    pub used: Limits,
    /// The members, sorted by name.
    pub namespaces: Vec<BudgetMember>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, IntoStaticStr)]
pub enum BudgetState {
    Ready,
    Pending,
    Conflict,
    Overcommitted,
    Invalid,
}

/// One namespace of a budget.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BudgetMember {
    /// The namespace's name.
    pub name: Name,
    /// Granted, Pending (its increase doesn't fit) or Conflict (its quota is someone else's).
    pub state: GrantState,
    /// Its share of the budget.
    pub granted: Limits,
    /// What its placed replicas request.
    pub used: Limits,
    /// What the budget is missing to grant a pending increase.
    #[serde(skip_serializing_if = "Limits::is_empty")]
    pub short_by: Limits,
}

impl Status for BudgetUsageStatus {
    const KIND: &'static Kind = &Kind {
        name: "BudgetUsage",
        plural: "budgetusages",
        short_names: &[],
        namespaced: false,
        watchable: true,
        description: "BudgetUsage is the live usage of the QuotaBudget with the same name.",
        columns: &[
            Column::text("State", "Ready, Pending, Conflict, Overcommitted or Invalid."),
            Column::text("Hard", "The budget's total."),
            Column::text("Allocated", "What is handed out."),
            Column::text("Used", "What the members use."),
            Column::count("Namespaces", "The members."),
            Column::count("Pending", "Members whose increase doesn't fit."),
        ],
        status_schema: Self::json_schema,
    };

    fn state(&self) -> &'static str {
        self.state.into()
    }

    fn cells(&self) -> Vec<Cell> {
        let pending = self.namespaces.iter().filter(|member| member.state == GrantState::Pending);
        vec![
            Cell::Text(self.state().into()),
            amounts_cell(&self.hard),
            amounts_cell(&self.allocated),
            amounts_cell(&self.used),
            Cell::Count(self.namespaces.len() as i64),
            Cell::Count(pending.count() as i64),
        ]
    }
}
