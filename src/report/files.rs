//! Reads the objects from kubectl's output. A List is taken an item at a time, so memory follows
//! the number of bindings and not the size of the file.

use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::{DeserializeSeed, Error as _, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::item::{Fields, Item, YamlItem};
use super::{Records, ReportError};
use crate::ingest::{self, Feed};
use crate::karmada::{self, Resource};
use crate::ledger::Name;

const DEEPEST_YAML: usize = 100;
const SEPARATE: &str = "put --- between documents";

pub(super) fn read(paths: &[PathBuf]) -> Result<Records, ReportError> {
    let mut records = Records::default();
    for path in paths {
        let file = if path == Path::new("-") {
            "standard input".into()
        } else {
            path.display().to_string()
        };
        read_file(path, &mut records)
            .map_err(|cause| ReportError::File { file, cause: cause.to_string() })?;
    }
    // A pipeline that dumps the wrong kinds must not pass.
    if records.skipped > 0 && records.is_empty() {
        return Err(ReportError::OtherKindsOnly);
    }
    if records.bindings.is_empty() && !records.quotas.is_empty() {
        records.notes.push("Warning: the input has no ResourceBindings, so all usage is 0.".into());
    }
    Ok(records)
}

fn read_file(path: &Path, records: &mut Records) -> Result<(), Box<dyn std::error::Error>> {
    let bytes: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let text =
        DecodeReaderBytesBuilder::new().encoding(Some(UTF_8)).bom_override(true).build(bytes);
    let mut text = BufReader::with_capacity(1 << 16, text);
    // JSON is YAML too, but its own parser is many times faster.
    let documents = if matches!(text.fill_buf()?.trim_ascii_start().first(), Some(b'{' | b'[')) {
        records.add(
            serde_json::Deserializer::from_reader(text).into_iter::<Document<Box<RawValue>>>(),
        )?
    } else {
        let documents =
            serde_saphyr::read_with_options::<_, Document<YamlItem>>(&mut text, yaml_options());
        records.add(documents).map_err(explain)?
    };
    // A pipeline whose kubectl failed must not pass.
    if documents == 0 { Err("it is empty".into()) } else { Ok(()) }
}

/// The parser's own wording is for programmers.
fn explain(error: serde_saphyr::Error) -> String {
    let text = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    match error {
        serde_saphyr::Error::DuplicateMappingKey { .. } => format!("{text}; {SEPARATE}"),
        serde_saphyr::Error::IOError { cause } => cause.to_string(),
        _ => text,
    }
}

fn yaml_options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        // kubectl doesn't quote a string such as 1e999, and one tenant's mustn't fail the whole dump.
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        // A dump is as large as its fleet. The bounds on nesting and aliases stay.
        budget: serde_saphyr::budget! {
            max_reader_input_bytes: None,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_documents: usize::MAX,
            max_total_scalar_bytes: usize::MAX,
            max_depth: DEEPEST_YAML,
        },
    }
}

impl Records {
    fn is_empty(&self) -> bool {
        self.bindings.len() + self.quotas.len() + self.clusters.len() + self.budgets.len() == 0
    }

    /// Returns how many documents there were.
    fn add<I, E>(
        &mut self,
        documents: impl Iterator<Item = Result<Document<I>, E>>,
    ) -> Result<usize, E> {
        let mut count = 0;
        for document in documents {
            let Some(mut found) = document?.0 else {
                continue;
            };
            self.bindings.append(&mut found.bindings);
            self.quotas.append(&mut found.quotas);
            self.clusters.append(&mut found.clusters);
            self.budgets.append(&mut found.budgets);
            self.skipped += found.skipped;
            count += 1;
        }
        Ok(count)
    }

    /// Keeps the object if it is of a kind that counts.
    fn absorb(&mut self, json: &str) -> Result<(), String> {
        let head: Head<'_> = serde_json::from_str(json)
            .map_err(|_| "found something that is not a Kubernetes object")?;
        let kind =
            head.kind.as_deref().ok_or_else(|| format!("{} has no kind", head.describe()))?;
        // As kubectl does with a manifest that names none.
        let default_namespace = |namespace: &mut Name| {
            if namespace.is_empty() {
                *namespace = "default".into();
            }
        };
        if head.is(karmada::BINDINGS)? {
            let mut seen = head.read(&ingest::bindings(), json)?;
            default_namespace(&mut Arc::make_mut(&mut seen.binding).namespace);
            self.bindings.push(seen);
        } else if head.is(karmada::QUOTAS)? {
            let mut quota = head.read(&ingest::quotas(), json)?;
            default_namespace(&mut quota.identity.key.namespace);
            self.quotas.push(quota);
        } else if head.is(karmada::CLUSTERS)? {
            self.clusters.push(head.read(&ingest::clusters(), json)?);
        } else if head.is(karmada::BUDGETS)? {
            self.budgets.push(head.read(&ingest::budgets(), json)?);
        } else if kind == "Status" && head.api_version.as_deref() == Some("v1") {
            // A pipeline whose request failed must not pass.
            return Err("found the Status of a failed request in place of objects".into());
        } else if kind == "List" {
            return Err("found a List inside a List; pass each as a document of its own".into());
        } else {
            self.skipped += 1;
        }
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head<'a> {
    api_version: Option<Cow<'a, str>>,
    kind: Option<Cow<'a, str>>,
    metadata: Option<Place>,
}

#[derive(Deserialize)]
struct Place {
    namespace: Option<Value>,
    name: Option<Value>,
}

impl Head<'_> {
    fn describe(&self) -> String {
        let parts =
            self.metadata.iter().flat_map(|place| [&place.namespace, &place.name]).flatten();
        let parts: Vec<_> = parts
            .map(|part| part.as_str().map_or_else(|| part.to_string(), str::to_owned))
            .collect();
        format!("{} {}", self.kind.as_deref().unwrap_or("the object"), parts.join("/"))
            .trim_end()
            .into()
    }

    /// Other projects have kinds of the same name, in groups of their own.
    fn is(&self, resource: Resource) -> Result<bool, String> {
        let group = |api_version| str::split_once(api_version, '/').map(|(group, _)| group);
        match self.api_version.as_deref() {
            _ if self.kind.as_deref() != Some(resource.kind) => Ok(false),
            Some(version) if version == resource.api_version => Ok(true),
            Some(version) if group(version) != group(resource.api_version) => Ok(false),
            _ => Err(format!(
                "{} must have the apiVersion {}",
                self.describe(),
                resource.api_version
            )),
        }
    }

    fn read<T>(&self, feed: &Feed<T>, json: &str) -> Result<T, String> {
        if self.metadata.as_ref().is_none_or(|place| place.name.is_none()) {
            return Err(format!("a {} has no metadata.name", self.describe()));
        }
        let read = (feed.read)(json).map(|(record, _)| record);
        read.map_err(|error| {
            format!("the metadata of {}: {}", self.describe(), karmada::unreadable(&error))
        })
    }
}

/// The records in one object, List or array. `None` for an empty document.
struct Document<I>(Option<Records>, PhantomData<I>);

impl<'de, I: Item> Deserialize<'de> for Document<I> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut records = Records::default();
        let has_content = Absorber::<I>(&mut records, PhantomData).deserialize(deserializer)?;
        Ok(Self(has_content.then_some(records), PhantomData))
    }
}

struct Absorber<'a, I>(&'a mut Records, PhantomData<I>);

impl<'de, I: Item> DeserializeSeed<'de> for Absorber<'_, I> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de, I: Item> Visitor<'de> for Absorber<'_, I> {
    type Value = bool;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Kubernetes objects, as from kubectl get -o yaml")
    }

    fn visit_unit<E>(self) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_str<E: serde::de::Error>(self, _: &str) -> Result<bool, E> {
        Err(E::invalid_type(serde::de::Unexpected::Other("plain text"), &self))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<bool, A::Error> {
        let mut number = 1;
        while let Some(item) = items.next_element::<I>()? {
            self.0
                .absorb(&item.json())
                .map_err(|cause| A::Error::custom(format!("item {number}: {cause}")))?;
            number += 1;
        }
        Ok(true)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<bool, A::Error> {
        let (mut rest, mut is_list) = (Fields::new(), false);
        while let Some(key) = fields.next_key::<String>()? {
            if key == "items" {
                fields.next_value_seed(Absorber::<I>(self.0, PhantomData))?;
                is_list = true;
                continue;
            }
            let value = I::field(&rest, &key, &mut fields)?;
            if rest.insert(key.clone(), value).is_some() {
                return Err(A::Error::custom(format!("the key {key:?} appears twice; {SEPARATE}")));
            }
        }
        match is_list {
            // kubectl writes the kind after the items.
            true if !rest.contains_key("kind") => {
                Err(A::Error::custom("the List has no kind, so the file may be cut off"))
            }
            true => Ok(true),
            false => self
                .0
                .absorb(&Value::Object(rest).to_string())
                .map(|()| true)
                .map_err(A::Error::custom),
        }
    }
}
