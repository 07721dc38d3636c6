//! Columns and rows, as the API server and `report` both print them.

use std::borrow::Cow;
use std::fmt;

use serde::Serialize;

use super::{Kind, Object};

/// A column definition of a `meta.k8s.io` Table.
#[derive(Debug, Serialize)]
pub struct Column {
    pub name: &'static str,
    r#type: &'static str,
    format: &'static str,
    description: &'static str,
    priority: u8,
}

impl Column {
    pub(super) const fn text(name: &'static str, description: &'static str) -> Self {
        Self { name, r#type: "string", format: "", description, priority: 0 }
    }

    pub(super) const fn count(name: &'static str, description: &'static str) -> Self {
        Self { r#type: "integer", ..Self::text(name, description) }
    }

    /// Shown only with `-o wide`.
    pub(super) const fn wide(self) -> Self {
        Self { priority: 1, ..self }
    }

    pub fn is_wide(&self) -> bool {
        self.priority > 0
    }
}

const NAME: Column = Column { format: "name", ..Column::text("Name", "The object's name.") };
const AGE: Column = Column::text("Age", "The time since the source object was created.");

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Cell {
    Text(String),
    Count(i64),
}

impl Cell {
    /// The parts, separated by commas, or `<none>`.
    pub(super) fn list(parts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let text = parts.into_iter().map(Into::into).collect::<Vec<String>>().join(", ");
        Self::Text(if text.is_empty() { "<none>".into() } else { text })
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(out),
            Self::Count(count) => count.fmt(out),
        }
    }
}

impl Kind {
    pub fn table_columns(&self) -> Vec<&'static Column> {
        let (narrow, wide) = self.columns.split_at(self.narrow_columns());
        [&NAME].into_iter().chain(narrow).chain([&AGE]).chain(wide).collect()
    }

    fn narrow_columns(&self) -> usize {
        self.columns.partition_point(|column| !column.is_wide())
    }
}

impl Object {
    /// One cell for each of [`Kind::table_columns`], at `now` in seconds since 1970.
    pub fn table_row(&self, now: i64) -> Vec<Cow<'_, Cell>> {
        let (narrow, wide) = self.cells.split_at(self.kind.narrow_columns());
        let age = match self.identity.created {
            0 => "<unknown>".to_owned(),
            created => age(now - created),
        };
        let mut row = Vec::with_capacity(self.cells.len() + 2);
        row.push(Cow::Owned(Cell::Text(self.identity.key.name.to_string())));
        row.extend(narrow.iter().map(Cow::Borrowed));
        row.push(Cow::Owned(Cell::Text(age)));
        row.extend(wide.iter().map(Cow::Borrowed));
        row
    }
}

/// Two or three significant figures, at the thresholds that kubectl's users know.
fn age(seconds: i64) -> String {
    const SECOND: (i64, char) = (1, 's');
    const MINUTE: (i64, char) = (60, 'm');
    const HOUR: (i64, char) = (3600, 'h');
    const DAY: (i64, char) = (86_400, 'd');
    const YEAR: (i64, char) = (365 * 86_400, 'y');
    let seconds = seconds.max(0);
    let (major, minor) = match seconds {
        _ if seconds < 2 * MINUTE.0 => (SECOND, SECOND),
        _ if seconds < 10 * MINUTE.0 => (MINUTE, SECOND),
        _ if seconds < 3 * HOUR.0 => (MINUTE, MINUTE),
        _ if seconds < 8 * HOUR.0 => (HOUR, MINUTE),
        _ if seconds < 2 * DAY.0 => (HOUR, HOUR),
        _ if seconds < 8 * DAY.0 => (DAY, HOUR),
        _ if seconds < 2 * YEAR.0 => (DAY, DAY),
        _ if seconds < 8 * YEAR.0 => (YEAR, DAY),
        _ => (YEAR, YEAR),
    };
    match seconds % major.0 / minor.0 {
        0 => format!("{}{}", seconds / major.0, major.1),
        rest => format!("{}{}{rest}{}", seconds / major.0, major.1, minor.1),
    }
}

#[test]
fn ages_read_like_kubectls() {
    let ages = [-5, 119, 125, 3600, 3 * 3600 + 60, 3 * 86_400, 3 * 86_400 + 7200, 800 * 86_400];
    assert_eq!(ages.map(age), ["0s", "119s", "2m5s", "60m", "3h1m", "3d", "3d2h", "2y70d"]);
}
