//! Tables as kubectl lays them out, CSV, and Lists in JSON or YAML.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::{Serialize, Serializer};

use crate::api::{Kind, Object};
use crate::view::Objects;

const COLUMN_GAP: usize = 3;
const NARROWEST_COLUMN: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Wide,
    Json,
    Yaml,
    Csv,
}

/// `objects` may be called more than once, so that a long report is never held whole.
pub fn print<'a>(
    out: &mut dyn Write,
    format: Option<Format>,
    kind: &Kind,
    with_namespace: bool,
    objects: impl Fn() -> Objects<'a>,
) -> io::Result<()> {
    let now = k8s_openapi::jiff::Timestamp::now().as_second();
    let columns = kind.table_columns();
    let shown = columns.iter().filter(|column| format.is_some() || !column.is_wide()).count();
    // A spreadsheet's columns shouldn't depend on -n.
    let with_namespace = with_namespace || (kind.namespaced && format == Some(Format::Csv));
    let rows = || {
        let header = with_namespace.then(|| "NAMESPACE".to_owned()).into_iter();
        let header = header
            .chain(columns[..shown].iter().map(|column| column.name.to_uppercase()))
            .collect();
        std::iter::once(header).chain(objects().map(move |object| {
            let namespace = with_namespace.then(|| object.identity.key.namespace.to_string());
            namespace
                .into_iter()
                .chain(object.table_row(now)[..shown].iter().map(ToString::to_string))
                .collect::<Vec<_>>()
        }))
    };
    match format {
        None | Some(Format::Wide) if objects().next().is_none() => Ok(()),
        None | Some(Format::Wide) => print_aligned(out, rows),
        Some(Format::Csv) => {
            let mut csv = csv::Writer::from_writer(out);
            for row in rows() {
                csv.write_record(row.into_iter().map(inert)).map_err(|error| {
                    match error.into_kind() {
                        csv::ErrorKind::Io(error) => error,
                        other => io::Error::other(format!("{other:?}")),
                    }
                })?;
            }
            csv.flush()
        }
        Some(Format::Json) => {
            serde_json::to_writer_pretty(
                &mut *out,
                &List { api_version: "v1", kind: "List", items: Items(objects) },
            )?;
            writeln!(out)
        }
        Some(Format::Yaml) => {
            writeln!(
                out,
                "apiVersion: v1\nkind: List\nitems:{}",
                if objects().next().is_none() { " []" } else { "" }
            )?;
            objects().try_for_each(|object| {
                let item = serde_saphyr::to_string(&[plain(&object)]).map_err(io::Error::other)?;
                out.write_all(item.as_bytes())
            })
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct List<T> {
    api_version: &'static str,
    kind: &'static str,
    items: T,
}

struct Items<F>(F);

impl<'a, F: Fn() -> Objects<'a>> Serialize for Items<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0().map(|object| plain(&object)))
    }
}

/// The API's object, without a resourceVersion that no server could resume from.
fn plain(object: &Object) -> serde_json::Value {
    let mut object = object.clone();
    object.revision = 0;
    serde_json::json!(object)
}

pub fn print_differences(out: &mut dyn Write, differences: &[[String; 5]]) -> io::Result<()> {
    if differences.is_empty() {
        return Ok(());
    }
    writeln!(out, "\nStored status differs from the truth:")?;
    let header = ["NAMESPACE", "NAME", "FIELD", "STORED", "TRUE"].map(String::from);
    print_aligned(out, || std::iter::once(&header).chain(differences).map(|row| row.to_vec()))
}

fn print_aligned<R: Iterator<Item = Vec<String>>>(
    out: &mut dyn Write,
    rows: impl Fn() -> R,
) -> io::Result<()> {
    let mut widths = Vec::new();
    for row in rows() {
        widths.resize(row.len(), NARROWEST_COLUMN);
        widths.iter_mut().zip(&row).for_each(|(width, cell)| {
            *width = (printable(cell).chars().count() + COLUMN_GAP).max(*width)
        });
    }
    widths.last_mut().into_iter().for_each(|last| *last = 0);
    for row in rows() {
        for (cell, width) in row.iter().zip(&widths) {
            let cell = printable(cell);
            write!(out, "{cell}{}", " ".repeat(width.saturating_sub(cell.chars().count())))?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// Tenants choose some names, and must not be able to steer the reader's terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    // The marks that reorder text, or break a line, without being control characters.
    let steers = |character: char| {
        character.is_control()
            || matches!(character, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(steers) {
        return text.into();
    }
    text.chars()
        .map(|character| {
            if steers(character) {
                character.escape_default().to_string()
            } else {
                character.into()
            }
        })
        .collect()
}

/// Nor to put a formula in a spreadsheet.
fn inert(cell: String) -> String {
    let cell = printable(&cell);
    if cell.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{cell}")
    } else {
        cell.into_owned()
    }
}
