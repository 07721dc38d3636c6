//! Objects, lists and watch events in each representation.

use http::HeaderValue;
use http::header::CONTENT_TYPE;
use serde::Serialize;
use serde_json::{Value, json};

use super::negotiate::{Include, Representation, Shape, Syntax};
use crate::api::{GROUP_VERSION, Kind, Object};
use crate::net::{Body, Response};

pub const JSON: &str = "application/json";
pub const TEXT: &str = "text/plain; charset=utf-8";

pub fn respond(content_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// Seconds since 1970, for the age in a table.
pub fn now() -> i64 {
    k8s_openapi::jiff::Timestamp::now().as_second()
}

impl Syntax {
    pub fn content_type(self) -> &'static str {
        if self == Self::Yaml { "application/yaml" } else { JSON }
    }

    pub fn write(self, out: &mut Vec<u8>, value: &impl Serialize) {
        const INFALLIBLE: &str = "served values have string keys only";
        // Statuses are held as compact JSON, which the other syntaxes have to take apart.
        let parsed = || serde_json::to_value(value).expect(INFALLIBLE);
        match self {
            Self::Json => serde_json::to_writer(out, value).expect(INFALLIBLE),
            Self::PrettyJson => serde_json::to_writer_pretty(out, &parsed()).expect(INFALLIBLE),
            Self::Yaml => serde_saphyr::to_io_writer(out, &parsed()).expect(INFALLIBLE),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PartialMetadata<M> {
    api_version: &'static str,
    kind: &'static str,
    metadata: M,
}

fn partial<M>(api_version: &'static str, metadata: M) -> PartialMetadata<M> {
    PartialMetadata { api_version, kind: "PartialObjectMetadata", metadata }
}

/// An object as a list holds it.
struct Item<'a> {
    object: &'a Object,
    shape: Shape,
    now: i64,
}

impl Serialize for Item<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Row<'a, C> {
            cells: C,
            object: Option<Item<'a>>,
        }
        match self.shape {
            Shape::Object => self.object.serialize(serializer),
            Shape::Metadata(version) => {
                partial(version, self.object.metadata()).serialize(serializer)
            }
            Shape::Table(version, include) => {
                let shape = match include {
                    Include::Nothing => None,
                    Include::Metadata => Some(Shape::Metadata(version)),
                    Include::Object => Some(Shape::Object),
                };
                let object = shape.map(|shape| Item { shape, ..*self });
                Row { cells: self.object.table_row(self.now), object }.serialize(serializer)
            }
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct OneRowTable<R> {
    api_version: &'static str,
    kind: &'static str,
    metadata: ListMetadata,
    column_definitions: Option<Vec<&'static crate::api::Column>>,
    rows: [R; 1],
}

impl<R> OneRowTable<R> {
    fn new(api_version: &'static str, columns: Option<&Kind>, revision: u64, row: R) -> Self {
        let column_definitions = columns.map(Kind::table_columns);
        Self {
            api_version,
            kind: "Table",
            metadata: ListMetadata::at(revision),
            column_definitions,
            rows: [row],
        }
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ListMetadata {
    resource_version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r#continue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remaining_item_count: Option<usize>,
}

impl ListMetadata {
    pub fn at(revision: u64) -> Self {
        Self { resource_version: revision.to_string(), ..Self::default() }
    }
}

impl Representation {
    /// One object on its own. A table in a watch has its columns in the first event only.
    pub fn write_object(self, out: &mut Vec<u8>, object: &Object, with_columns: bool, now: i64) {
        let item = Item { object, shape: self.shape, now };
        match self.shape {
            Shape::Table(version, _) => {
                let columns = with_columns.then_some(object.kind);
                self.syntax.write(out, &OneRowTable::new(version, columns, object.revision, item));
            }
            _ => self.syntax.write(out, &item),
        }
    }

    /// The object of a BOOKMARK event.
    pub fn bookmark(
        self,
        kind: &Kind,
        revision: u64,
        ends_initial_events: bool,
        with_columns: bool,
    ) -> Value {
        let mut metadata = json!({"resourceVersion": revision.to_string()});
        if ends_initial_events {
            metadata["annotations"] = json!({"k8s.io/initial-events-end": "true"});
        }
        match self.shape {
            Shape::Object => {
                json!({"apiVersion": GROUP_VERSION, "kind": kind.name, "metadata": metadata})
            }
            Shape::Metadata(version) => json!(partial(version, metadata)),
            Shape::Table(version, _) => {
                let row = json!({"cells": vec![Value::Null; kind.table_columns().len()], "object": partial(version, metadata)});
                json!(OneRowTable::new(version, with_columns.then_some(kind), revision, row))
            }
        }
    }
}

/// One line of a watch.
pub fn write_event(out: &mut Vec<u8>, event_type: &str, write_object: impl FnOnce(&mut Vec<u8>)) {
    out.extend(
        [r#"{"type":""#, event_type, r#"","object":"#].map(str::as_bytes).into_iter().flatten(),
    );
    write_object(out);
    out.extend_from_slice(b"}\n");
}

/// Writes a list an item at a time, so that a long one is never held whole. The metadata comes
/// last, when it is known whether more is to follow.
pub struct ListWriter {
    representation: Representation,
    now: i64,
    pub written: usize,
}

impl ListWriter {
    pub fn begin(out: &mut Vec<u8>, kind: &Kind, representation: Representation, now: i64) -> Self {
        let (head, field) = match representation.shape {
            Shape::Object => (
                json!({"apiVersion": GROUP_VERSION, "kind": format!("{}List", kind.name)}),
                "items",
            ),
            Shape::Metadata(version) => {
                (json!({"apiVersion": version, "kind": "PartialObjectMetadataList"}), "items")
            }
            Shape::Table(version, _) => (
                json!({"apiVersion": version, "kind": "Table", "columnDefinitions": kind.table_columns()}),
                "rows",
            ),
        };
        representation.syntax.write(out, &head);
        let (closing, opening) = match representation.syntax {
            Syntax::Json => ("}", format!(",\"{field}\":[")),
            Syntax::PrettyJson => ("\n}", format!(",\n  \"{field}\": [")),
            Syntax::Yaml => ("", format!("{field}:")),
        };
        out.truncate(out.len() - closing.len());
        out.extend_from_slice(opening.as_bytes());
        Self { representation, now, written: 0 }
    }

    pub fn push(&mut self, out: &mut Vec<u8>, object: &Object) {
        let Representation { shape, syntax, .. } = self.representation;
        let item = Item { object, shape, now: self.now };
        match (syntax, self.written) {
            (Syntax::Yaml, 0) => out.push(b'\n'),
            (Syntax::Yaml, _) | (_, 0) => {}
            _ => out.push(b','),
        }
        match syntax {
            Syntax::Json => syntax.write(out, &item),
            Syntax::Yaml => syntax.write(out, &[item]),
            Syntax::PrettyJson => {
                let mut lines = Vec::new();
                syntax.write(&mut lines, &item);
                for line in lines.split(|byte| *byte == b'\n') {
                    out.extend_from_slice(b"\n    ");
                    out.extend_from_slice(line);
                }
            }
        }
        self.written += 1;
    }

    pub fn end(&self, out: &mut Vec<u8>, metadata: &ListMetadata) {
        let syntax = self.representation.syntax;
        let mut tail = Vec::new();
        syntax.write(&mut tail, &json!({"metadata": metadata}));
        let (closing, tail, newline) = match syntax {
            Syntax::Json => ("],", &tail[1..], "\n"),
            Syntax::PrettyJson => ("\n  ],", &tail[1..], "\n"),
            Syntax::Yaml => (if self.written == 0 { " []\n" } else { "" }, &tail[..], ""),
        };
        out.extend([closing.as_bytes(), tail, newline.as_bytes()].concat());
    }
}
