//! What all objects share. Text is borrowed from the input, since most of it is thrown away.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;

use k8s_openapi::jiff::Timestamp;
use serde::de::{DeserializeOwned, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::ledger::{Identity, Key, Stamp};
use crate::quantity::Quantity;

/// A record and the resourceVersion that it was read at.
pub type Versioned<T> = Result<(T, u64), serde_json::Error>;

/// Any scalar as text, because files hold bare numbers where the API has strings.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Text<'a>(Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;
    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScalarVisitor).map(Self)
    }
}

struct ScalarVisitor;

macro_rules! visit_as_text {
    ($($method:ident: $scalar:ty),*) => {$(
        fn $method<E>(self, scalar: $scalar) -> Result<Self::Value, E> {
            Ok(scalar.to_string().into())
        }
    )*};
}

impl<'de> Visitor<'de> for ScalarVisitor {
    type Value = Cow<'de, str>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a string or a number")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(text.into())
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok("".into())
    }

    visit_as_text!(visit_str: &str, visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);
}

/// A ResourceList whose quantities aren't parsed yet.
pub(super) type Amounts<'a> = Option<BTreeMap<Text<'a>, Option<Text<'a>>>>;

/// Each entry of `amounts`, parsed. The error is the rest of a sentence about the key.
pub(super) fn parse_amounts<'a>(
    amounts: &'a Amounts<'_>,
) -> impl Iterator<Item = (&'a str, Result<Quantity, String>)> {
    amounts.iter().flatten().map(|(key, text)| {
        let text = text.as_deref().unwrap_or("0").trim();
        let quantity = text.parse().map_err(|error| format!("{:?} {error}", clipped(text)));
        (&**key, quantity)
    })
}

/// Tenants' text, cut short enough for a warning.
pub(super) fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(160)]
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub(super) struct Metadata<'a> {
    pub namespace: Text<'a>,
    pub name: Text<'a>,
    uid: Text<'a>,
    resource_version: Text<'a>,
    creation_timestamp: Text<'a>,
    deletion_timestamp: Text<'a>,
    labels: Option<&'a RawValue>,
    pub owner_references: Option<&'a RawValue>,
    managed_fields: Option<Vec<ManagedFields<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct ManagedFields<'a> {
    subresource: Text<'a>,
    time: Text<'a>,
}

impl<'a> Metadata<'a> {
    /// The metadata alone, of an object whose other fields may be unreadable.
    pub fn of(json: &'a str) -> Result<Self, serde_json::Error> {
        #[derive(Deserialize)]
        struct Object<'a> {
            #[serde(borrow)]
            metadata: Metadata<'a>,
        }
        Ok(serde_json::from_str::<Object<'a>>(json)?.metadata)
    }

    pub fn uid(&self) -> Uuid {
        parse_uid(&self.uid)
    }

    pub fn created(&self) -> Option<i64> {
        seconds(&self.creation_timestamp)
    }

    pub fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or_default()
    }

    /// The API server dates a manager's entry when it begins that manager's request.
    pub fn stamp(&self, subresource: &str) -> Stamp {
        let entries =
            self.managed_fields.iter().flatten().filter(|entry| *entry.subresource == *subresource);
        Stamp {
            version: self.version(),
            begun: entries.filter_map(|entry| seconds(&entry.time)).max(),
        }
    }

    pub fn identity(&self) -> Result<Identity, serde_json::Error> {
        let labels: BTreeMap<Text<'_>, Text<'_>> =
            serde_json::from_str(self.labels.map_or("{}", RawValue::get))?;
        let labels = labels.iter().map(|(key, value)| (key.to_string(), value.to_string()));
        Ok(Identity {
            key: Key::new(&self.namespace, &self.name),
            uid: self.uid(),
            created: self.created().unwrap_or_default(),
            labels: std::sync::Arc::new(labels.collect()),
            deleting: !self.deletion_timestamp.is_empty(),
        })
    }
}

pub(super) fn parse_uid(text: &str) -> Uuid {
    text.parse().unwrap_or_else(|_| Uuid::new_v5(&Uuid::nil(), text.as_bytes()))
}

fn seconds(text: &str) -> Option<i64> {
    text.parse().ok().map(Timestamp::as_second)
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct ConditionsOnly<'a> {
    conditions: Option<Vec<Condition<'a>>>,
}

impl<'a> ConditionsOnly<'a> {
    pub fn find(&self, kind: &str) -> Option<&Condition<'a>> {
        self.conditions.iter().flatten().find(|condition| *condition.r#type == *kind)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct Condition<'a> {
    r#type: Text<'a>,
    status: Text<'a>,
    pub reason: Text<'a>,
    pub message: Text<'a>,
}

impl Condition<'_> {
    pub fn holds(&self) -> Option<bool> {
        [true, false]
            .into_iter()
            .zip(["true", "false"])
            .find_map(|(holds, text)| self.status.eq_ignore_ascii_case(text).then_some(holds))
    }
}

/// Why an object can't be decoded, without the position: that differs between a list and an event.
pub fn unreadable(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
    format!("it is unreadable: {}", clipped(cause))
}

/// Reads only the metadata of any object.
pub fn read_identity(json: &str) -> Versioned<Identity> {
    let metadata = Metadata::of(json)?;
    Ok((metadata.identity()?, metadata.version()))
}

/// Reads an object whole.
pub fn read_typed<K: DeserializeOwned>(json: &str) -> Versioned<K> {
    Ok((serde_json::from_str(json)?, Metadata::of(json)?.version()))
}
