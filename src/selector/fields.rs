//! Field selectors: `metadata.name=web,status.state!=Full`.

use std::str::FromStr;

use super::{LONGEST_SELECTOR, SelectorError, unexpected};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldRequirement {
    pub field: String,
    pub value: String,
    pub equal: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldSelector(pub Vec<FieldRequirement>);

impl FieldSelector {
    /// The one value that the selector allows for `field`, if it pins one.
    pub fn pinned(&self, field: &str) -> Option<&str> {
        let pin = self.0.iter().find(|term| term.equal && term.field == field)?;
        Some(&pin.value)
    }

    pub fn matches<'a>(&self, value_of: impl Fn(&str) -> &'a str) -> bool {
        self.0.iter().all(|term| (value_of(&term.field) == term.value) == term.equal)
    }
}

impl FromStr for FieldSelector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        if text.len() > LONGEST_SELECTOR {
            return Err(SelectorError::TooLong);
        }
        let mut escaped = false;
        let terms = text.split(|character| {
            let ends_term = character == ',' && !escaped;
            escaped = character == '\\' && !escaped;
            ends_term
        });
        let terms = terms.filter(|term| !term.is_empty()).map(read_term);
        terms.collect::<Result<_, _>>().map(Self)
    }
}

fn read_term(term: &str) -> Result<FieldRequirement, SelectorError> {
    let (left, right) =
        term.split_once('=').ok_or_else(|| unexpected(term, "field=value or field!=value"))?;
    let (field, value, equal) = match left.strip_suffix('!') {
        Some(field) => (field, right, false),
        None => (left, right.strip_prefix('=').unwrap_or(right), true),
    };
    Ok(FieldRequirement {
        field: field.to_owned(),
        value: unescape(value)
            .ok_or_else(|| unexpected(value, r"only the escapes \\, \, and \="))?,
        equal,
    })
}

fn unescape(value: &str) -> Option<String> {
    let mut plain = String::new();
    let mut characters = value.chars();
    while let Some(character) = characters.next() {
        plain.push(match character {
            '\\' => characters.next().filter(|next| matches!(next, '\\' | ',' | '='))?,
            '=' => return None,
            other => other,
        });
    }
    Some(plain)
}
