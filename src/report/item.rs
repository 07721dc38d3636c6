//! An object in a file, on its way to the JSON that all readers take.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeOwned, DeserializeSeed, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// An item of a List, as its syntax is quickest to read it.
pub(super) trait Item: DeserializeOwned {
    fn json(&self) -> Cow<'_, str>;

    /// The value of an object's field `key`, which comes next in `fields`.
    fn field<'de, A: MapAccess<'de>>(key: &str, fields: &mut A) -> Result<Value, A::Error>;
}

impl Item for Box<RawValue> {
    fn json(&self) -> Cow<'_, str> {
        self.get().into()
    }

    fn field<'de, A: MapAccess<'de>>(_: &str, fields: &mut A) -> Result<Value, A::Error> {
        fields.next_value()
    }
}

pub(super) struct YamlItem(Value);

impl Item for YamlItem {
    fn json(&self) -> Cow<'_, str> {
        self.0.to_string().into()
    }

    fn field<'de, A: MapAccess<'de>>(key: &str, fields: &mut A) -> Result<Value, A::Error> {
        Part::Object.field(key, fields)
    }
}

impl<'de> Deserialize<'de> for YamlItem {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Part::Object.deserialize(deserializer).map(Self)
    }
}

/// kubectl's YAML doesn't quote a name such as `12345e678`, so names must be asked for as text.
#[derive(Clone, Copy)]
enum Part {
    Object,
    Metadata,
}

impl Part {
    fn field<'de, A: MapAccess<'de>>(self, key: &str, fields: &mut A) -> Result<Value, A::Error> {
        match (self, key) {
            (Self::Object, "metadata") => fields.next_value_seed(Self::Metadata),
            (Self::Metadata, "name" | "namespace") => {
                fields.next_value::<Option<String>>().map(Value::from)
            }
            _ => fields.next_value(),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Part {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Part {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Object => "a Kubernetes object",
            Self::Metadata => "an object's metadata",
        })
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut read = Map::new();
        while let Some(key) = fields.next_key::<String>()? {
            let value = self.field(&key, &mut fields)?;
            read.insert(key, value);
        }
        Ok(read.into())
    }
}
