//! An object in a file, on its way to the JSON that all readers take.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeOwned, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::karmada::{BINDINGS, BUDGETS, CLUSTERS, QUOTAS, Resource};

/// kubectl's YAML doesn't quote text such as `12345e678`, which reads as a number unless it is
/// asked for as text. These fields of any object are.
const NAMES: [&str; 2] = ["metadata.name", "metadata.namespace"];
/// And these of each kind. `*` is any key or item.
const TEXT_FIELDS: [(Resource, &[&str]); 4] = [
    (
        BINDINGS,
        &["spec.resource.name", "spec.clusters.*.name", "spec.gracefulEvictionTasks.*.fromCluster"],
    ),
    (
        QUOTAS,
        &[
            "metadata.labels.*",
            "metadata.ownerReferences.*.name",
            "spec.staticAssignments.*.clusterName",
        ],
    ),
    (CLUSTERS, &["metadata.labels.*", "spec.provider", "spec.region"]),
    (
        BUDGETS,
        &[
            "metadata.labels.*",
            "spec.namespaceSelector.matchLabels.*",
            "spec.namespaceSelector.matchExpressions.*.values.*",
            "spec.overrides.*.namespace",
            "status.namespaces.*.name",
        ],
    ),
];

pub(super) type Fields = Map<String, Value>;

/// An item of a List, as its syntax is quickest to read it.
pub(super) trait Item: DeserializeOwned {
    fn json(&self) -> Cow<'_, str>;

    /// The value of an object's field `key`, which comes next in `fields`, after those `read`.
    fn field<'de, A: MapAccess<'de>>(
        read: &Fields,
        key: &str,
        fields: &mut A,
    ) -> Result<Value, A::Error>;
}

impl Item for Box<RawValue> {
    fn json(&self) -> Cow<'_, str> {
        self.get().into()
    }

    fn field<'de, A: MapAccess<'de>>(
        _: &Fields,
        _: &str,
        fields: &mut A,
    ) -> Result<Value, A::Error> {
        fields.next_value()
    }
}

pub(super) struct YamlItem(Value);

impl Item for YamlItem {
    fn json(&self) -> Cow<'_, str> {
        self.0.to_string().into()
    }

    fn field<'de, A: MapAccess<'de>>(
        read: &Fields,
        key: &str,
        fields: &mut A,
    ) -> Result<Value, A::Error> {
        fields.next_value_seed(Part::Object.child(read, key))
    }
}

impl<'de> Deserialize<'de> for YamlItem {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Part::Object.deserialize(deserializer).map(Self)
    }
}

enum Part {
    Object,
    /// With the paths from here to the text fields below.
    Within(Vec<&'static str>),
}

impl Part {
    /// kubectl sorts keys, so an object's kind is among those `read` before it matters.
    fn child(&self, read: &Fields, key: &str) -> Self {
        let below = |path: &'static str| {
            let (step, rest) = path.split_once('.').unwrap_or((path, ""));
            (step == key || step == "*").then_some(rest)
        };
        Self::Within(match self {
            Self::Object => {
                let [version, kind] =
                    ["apiVersion", "kind"].map(|key| read.get(key).and_then(Value::as_str));
                let is_ours = |resource: &Resource| {
                    (version, kind) == (Some(resource.api_version), Some(resource.kind))
                };
                let fields = TEXT_FIELDS.iter().filter(|(resource, _)| is_ours(resource));
                NAMES
                    .iter()
                    .chain(fields.flat_map(|(_, paths)| *paths))
                    .copied()
                    .filter_map(below)
                    .collect()
            }
            Self::Within(paths) => paths.iter().copied().filter_map(below).collect(),
        })
    }
}

impl<'de> DeserializeSeed<'de> for Part {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        match &self {
            Self::Within(paths) if paths.is_empty() => Value::deserialize(deserializer),
            Self::Within(paths) if paths.contains(&"") => {
                Option::<String>::deserialize(deserializer).map(Value::from)
            }
            _ => deserializer.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Part {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Object => "a Kubernetes object",
            Self::Within(_) => "a mapping or a list",
        })
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self.child(&Fields::new(), "*")).transpose())
            .collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut read = Fields::new();
        while let Some(key) = fields.next_key::<String>()? {
            let value = fields.next_value_seed(self.child(&read, &key))?;
            read.insert(key, value);
        }
        Ok(read.into())
    }
}
