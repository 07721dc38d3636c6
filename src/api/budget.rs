//! The QuotaBudget custom resource, as users store it.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::budget_crd::amounts_schema;
use crate::ledger::{
    Budget, Condition, Grant, GrantState, Identity, Limits, Name, Resources, Terms, by_value,
    in_formats_of, measured_resource, without_zeros,
};
use crate::quantity::{Amount, ParseError, Quantity};
use crate::selector::{LabelRequirement, LabelSelector, Operator, is_qualified_name};

/// The name of the FederatedResourceQuota that a budget puts in each member namespace.
pub const STAMPED_QUOTA: &str = "quota-budget";
/// Each member is a row in the status, and the object must fit in etcd.
pub const MOST_MEMBERS: usize = 2000;

/// Quantities by resource, as strings or bare numbers.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
struct Amounts(#[schemars(schema_with = "amounts_schema")] BTreeMap<Name, Value>);

/// QuotaBudget shares one total among many namespaces, by giving each a FederatedResourceQuota.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct QuotaBudget {
    /// The total, who shares it, and what each should get.
    spec: BudgetSpec,
    /// What has been handed out. The controller keeps its record of grants here.
    #[serde(default)]
    #[expect(dead_code, reason = "read apart, so that it outlives an unreadable spec")]
    #[schemars(with = "BudgetStatus")]
    status: serde::de::IgnoredAny,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct BudgetSpec {
    /// The member namespaces. It must not be empty.
    namespace_selector: Selector,
    /// The total. Only keys that Karmada enforces: cpu, memory, ephemeral-storage, hugepages-* and
    /// extended resources such as nvidia.com/gpu.
    hard: Amounts,
    /// What each member should get. It has the same keys as hard.
    namespace_default: Amounts,
    /// Other wishes for single members.
    #[serde(default)]
    #[schemars(length(max = MOST_MEMBERS))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["namespace"]))]
    overrides: Vec<Override>,
}

/// One member's wish.
#[derive(Debug, Deserialize, JsonSchema)]
struct Override {
    /// The member's name.
    #[schemars(length(min = 1, max = 63))]
    namespace: Name,
    /// Amounts that are laid over namespaceDefault.
    hard: Amounts,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Selector {
    /// Labels that a namespace must have.
    #[serde(default)]
    match_labels: BTreeMap<String, String>,
    /// Requirements that a namespace's labels must all meet.
    #[serde(default)]
    match_expressions: Vec<Expression>,
}

/// A requirement on one label.
#[derive(Debug, Deserialize, JsonSchema)]
struct Expression {
    /// The label's key.
    key: String,
    /// How the label relates to values.
    operator: ExpressionOperator,
    /// At least one for In and NotIn, and none otherwise.
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
enum ExpressionOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetStatus {
    /// The generation of the spec that this status answers.
    observed_generation: i64,
    /// The sum over members of the greater of grant and usage.
    allocated: Amounts,
    /// The members, sorted by name.
    namespaces: Vec<Row>,
    /// Ready and Overcommitted.
    conditions: Vec<StoredCondition>,
}

/// One member's share.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Row {
    /// The namespace's name.
    name: Name,
    /// Granted, Pending (its increase doesn't fit) or Conflict (its quota is someone else's).
    state: GrantState,
    /// Its share of the budget.
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    granted: Amounts,
    /// What the budget is missing to grant a pending increase.
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    short_by: Amounts,
    /// The uid of the quota that the budget put there.
    #[serde(rename = "quotaUID", skip_serializing_if = "String::is_empty")]
    quota_uid: String,
}

/// One aspect of the budget's state.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct StoredCondition {
    /// Ready or Overcommitted.
    r#type: String,
    /// True or False.
    status: String,
    /// The cause, in one word.
    reason: String,
    /// The cause, for people.
    message: String,
    /// When status last changed.
    #[schemars(extend("format" = "date-time"))]
    last_transition_time: String,
}

impl Amounts {
    fn of(limits: Limits) -> Self {
        Self(limits.into_iter().map(|(key, quantity)| (key, quantity.to_string().into())).collect())
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn quantities(&self) -> impl Iterator<Item = (&Name, Result<Quantity, ParseError>)> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        self.0.iter().map(move |(key, value)| (key, text(value).parse()))
    }

    fn parse(&self, field: &str) -> Result<Limits, String> {
        let checked = |(key, quantity): (&Name, Result<Quantity, _>)| match quantity {
            Ok(quantity) if (Amount::ZERO..=Amount::LARGEST).contains(&quantity.amount) => {
                Ok((key.clone(), quantity))
            }
            Ok(_) => Err(format!("{field}: {key} is negative or too large")),
            Err(error) => Err(format!("{field}: {key} {error}")),
        };
        self.quantities().map(checked).collect()
    }

    /// A sum over members may pass the largest limit, and must still read back as it was written.
    fn recorded(&self) -> Resources {
        let amounts = self
            .quantities()
            .filter_map(|(key, quantity)| Some((key.clone(), quantity.ok()?.amount)));
        amounts.collect()
    }
}

impl QuotaBudget {
    /// The record of the stored budget `json`. What is wrong with the spec is part of the record.
    pub fn read(json: &str, identity: Identity, version: u64) -> Budget {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Rest {
            metadata: Value,
            status: BudgetStatus,
        }
        let Rest { metadata, status } = serde_json::from_str(json).unwrap_or_default();
        let spec = serde_json::from_str::<Self>(json).map_err(|error| error.to_string());
        let grant = |row: &Row| Grant {
            state: row.state,
            granted: row.granted.recorded().map(|_, amount| amount.min(Amount::LARGEST)),
            short_by: row.short_by.recorded(),
            quota_uid: row.quota_uid.parse().ok(),
        };
        let condition = |stored: StoredCondition| Condition {
            kind: stored.r#type,
            holds: stored.status == "True",
            reason: stored.reason,
            message: stored.message,
            since: stored.last_transition_time.parse().map_or(0, Timestamp::as_second),
        };
        Budget {
            identity,
            version,
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            terms: spec.and_then(|budget| budget.spec.terms()),
            grants: status.namespaces.iter().map(|row| (row.name.clone(), grant(row))).collect(),
            allocated: status.allocated.recorded(),
            observed_generation: status.observed_generation,
            conditions: status.conditions.into_iter().map(condition).collect(),
        }
    }
}

impl BudgetSpec {
    fn terms(&self) -> Result<Terms, String> {
        let hard = self.hard.parse("hard")?;
        if let Some(key) = hard.keys().find(|key| !is_qualified_name(key)) {
            return Err(format!("hard: {key:?} is no resource name"));
        }
        if let Some(key) = hard.keys().find(|key| measured_resource(key) != Some(key)) {
            return Err(format!("hard: Karmada doesn't enforce {key}"));
        }
        let default = self.namespace_default.parse("namespaceDefault")?;
        if hard.is_empty() || !hard.keys().eq(default.keys()) {
            return Err(
                "hard and namespaceDefault must have the same keys, and at least one".into()
            );
        }
        let mut overrides = BTreeMap::new();
        for Override { namespace, hard: own } in &self.overrides {
            let mut wish = default.clone();
            wish.extend(own.parse(&format!("the override for {namespace}"))?);
            if wish.len() > hard.len() {
                return Err(format!("the override for {namespace} has a key that hard lacks"));
            }
            overrides.insert(namespace.clone(), by_value(&wish));
        }
        let selector = self
            .namespace_selector
            .parse()
            .map_err(|error| format!("namespaceSelector: {error}"))?;
        Ok(Terms { selector, hard, default: by_value(&default), overrides })
    }
}

impl Selector {
    fn parse(&self) -> Result<LabelSelector, Box<dyn std::error::Error>> {
        let mut requirements = Vec::new();
        for (key, value) in &self.match_labels {
            requirements.push(LabelRequirement::new(key, Operator::In([value.clone()].into()))?);
        }
        for Expression { key, operator, values } in &self.match_expressions {
            let set = BTreeSet::from_iter(values.iter().cloned());
            let operator = match (operator, values.is_empty()) {
                (ExpressionOperator::In, false) => Operator::In(set),
                (ExpressionOperator::NotIn, false) => Operator::NotIn(set),
                (ExpressionOperator::Exists, true) => Operator::Exists,
                (ExpressionOperator::DoesNotExist, true) => Operator::DoesNotExist,
                _ => {
                    return Err(
                        "In and NotIn need values, and the other operators take none".into()
                    );
                }
            };
            requirements.push(LabelRequirement::new(key, operator)?);
        }
        if requirements.is_empty() {
            return Err("it must not be empty".into());
        }
        Ok(LabelSelector(requirements))
    }
}

impl BudgetStatus {
    /// The status of `budget`, as it is stored.
    pub fn of(budget: &Budget) -> Self {
        let hard = budget.hard();
        let complete = |amounts: &Resources| Amounts::of(in_formats_of(&hard, amounts));
        let row = |(name, grant): (&Name, &Grant)| Row {
            name: name.clone(),
            state: grant.state,
            granted: if grant.state == GrantState::Conflict {
                Amounts::default()
            } else {
                complete(&grant.granted)
            },
            short_by: Amounts::of(without_zeros(in_formats_of(&hard, &grant.short_by))),
            quota_uid: grant.quota_uid.map(|uid| uid.to_string()).unwrap_or_default(),
        };
        let condition = |condition: &Condition| StoredCondition {
            r#type: condition.kind.clone(),
            status: if condition.holds { "True" } else { "False" }.into(),
            reason: condition.reason.clone(),
            message: condition.message.clone(),
            last_transition_time: Timestamp::from_second(condition.since)
                .unwrap_or_default()
                .to_string(),
        };
        Self {
            observed_generation: budget.observed_generation,
            allocated: complete(&budget.allocated),
            namespaces: budget.grants.iter().map(row).collect(),
            conditions: budget.conditions.iter().map(condition).collect(),
        }
    }
}

/// Users' budgets are stored in this form, so every release must read it whole.
#[test]
fn a_stored_budget_reads_and_writes_back_unchanged() {
    let status = serde_json::json!({
        "observedGeneration": 4,
        "allocated": {"cpu": "20E", "memory": "40Gi"},
        "namespaces": [
            {"name": "a", "state": "Granted", "granted": {"cpu": "30", "memory": "40Gi"}, "quotaUID": uuid::Uuid::max().to_string()},
            {"name": "b", "state": "Pending", "granted": {"cpu": "0", "memory": "0"}, "shortBy": {"cpu": "500m"}},
            {"name": "c", "state": "Conflict"},
        ],
        "conditions": [
            {"type": "Ready", "status": "False", "reason": "Conflict", "message": "m", "lastTransitionTime": "2027-01-01T00:00:00Z"},
        ],
    });
    let spec = serde_json::json!({
        "namespaceSelector": {"matchLabels": {"team": "x"}, "matchExpressions": [{"key": "tier", "operator": "Exists"}]},
        "hard": {"cpu": 100, "memory": "400Gi"},
        "namespaceDefault": {"cpu": "10", "memory": "40Gi"},
        "overrides": [{"namespace": "a", "hard": {"cpu": "30"}}],
    });
    let stored = serde_json::json!({"spec": spec, "status": status}).to_string();
    let budget = QuotaBudget::read(&stored, Identity::default(), 1);
    assert_eq!(serde_json::json!(BudgetStatus::of(&budget)), status);
    let terms = budget.terms.unwrap();
    assert_eq!((terms.selector.0.len(), terms.wish_of("a")), (2, &budget.grants["a"].granted));
}

#[test]
fn a_malformed_resource_name_makes_the_spec_invalid() {
    for (key, is_valid) in
        [("nvidia.com/gpu", true), ("nvidia.com/gpu ", false), ("hugepages-", false)]
    {
        let selector = serde_json::json!({"matchLabels": {"team": "a"}});
        let spec = serde_json::json!({"namespaceSelector": selector, "hard": {key: 1}, "namespaceDefault": {key: 1}});
        let spec: BudgetSpec = serde_json::from_value(spec).unwrap();
        let fault = (!is_valid).then(|| format!("hard: {key:?} is no resource name"));
        assert_eq!(spec.terms().err(), fault);
    }
}
