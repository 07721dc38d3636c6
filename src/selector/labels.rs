//! Label selectors: `env in (prod,staging),!canary,tier!=web`.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::{Peekable, from_fn};
use std::str::FromStr;

use super::{LONGEST_SELECTOR, SelectorError, unexpected};

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operator {
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Exists,
    DoesNotExist,
    GreaterThan(i64),
    LessThan(i64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LabelRequirement {
    key: String,
    operator: Operator,
}

impl LabelRequirement {
    pub fn new(key: &str, operator: Operator) -> Result<Self, SelectorError> {
        if !is_qualified_name(key) {
            return Err(SelectorError::Key(key.to_owned()));
        }
        if let Operator::In(values) | Operator::NotIn(values) = &operator
            && let Some(bad) = values.iter().find(|value| !value.is_empty() && !is_name(value))
        {
            return Err(SelectorError::Value(bad.clone()));
        }
        let key = key.to_owned();
        Ok(Self { key, operator })
    }

    fn matches(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        match &self.operator {
            Operator::In(values) => value.is_some_and(|value| values.contains(value)),
            Operator::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::GreaterThan(bound) => number().is_some_and(|number| number > *bound),
            Operator::LessThan(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabelSelector(pub Vec<LabelRequirement>);

impl LabelSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels))
    }
}

impl FromStr for LabelSelector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        if text.len() > LONGEST_SELECTOR {
            return Err(SelectorError::TooLong);
        }
        let mut parser = Parser(tokens(text).peekable());
        let mut requirements = Vec::new();
        while parser.0.peek().is_some() {
            if !requirements.is_empty() {
                parser.expect(",", "a comma or the end")?;
            }
            requirements.push(parser.requirement()?);
        }
        Ok(Self(requirements))
    }
}

const SYMBOLS: [&str; 9] = ["!=", "==", "!", "=", "(", ")", ",", "<", ">"];

fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    from_fn(move || {
        text = text.trim_ascii_start();
        let length = match SYMBOLS.iter().find(|symbol| text.starts_with(**symbol)) {
            Some(symbol) => symbol.len(),
            None => text
                .find(|next: char| next.is_ascii_whitespace() || "!=(),<>".contains(next))
                .unwrap_or(text.len()),
        };
        let token;
        (token, text) = text.split_at(length);
        (!token.is_empty()).then_some(token)
    })
}

struct Parser<I: Iterator>(Peekable<I>);

impl<'a, I: Iterator<Item = &'a str>> Parser<I> {
    fn requirement(&mut self) -> Result<LabelRequirement, SelectorError> {
        if self.0.next_if_eq(&"!").is_some() {
            return LabelRequirement::new(self.word(), Operator::DoesNotExist);
        }
        let key = self.word();
        let operator = match self.0.next_if(|token| *token != ",") {
            None => Operator::Exists,
            Some("=" | "==") => Operator::In([self.word().to_owned()].into()),
            Some("!=") => Operator::NotIn([self.word().to_owned()].into()),
            Some("in") => Operator::In(self.set()?),
            Some("notin") => Operator::NotIn(self.set()?),
            Some(">") => Operator::GreaterThan(self.number()?),
            Some("<") => Operator::LessThan(self.number()?),
            Some(other) => return Err(unexpected(other, "=, ==, !=, in, notin, < or >")),
        };
        LabelRequirement::new(key, operator)
    }

    /// The next word. A missing one is the empty string, which is a valid label value.
    fn word(&mut self) -> &'a str {
        self.0.next_if(|token| !SYMBOLS.contains(token)).unwrap_or_default()
    }

    fn number(&mut self) -> Result<i64, SelectorError> {
        let word = self.word();
        let number = word.parse().ok().filter(|_| is_name(word));
        number.ok_or_else(|| unexpected(word, "a whole number"))
    }

    fn set(&mut self) -> Result<BTreeSet<String>, SelectorError> {
        self.expect("(", "an opening bracket")?;
        let mut values = BTreeSet::from([self.word().to_owned()]);
        while self.0.next_if_eq(&",").is_some() {
            values.insert(self.word().to_owned());
        }
        self.expect(")", "a comma or a closing bracket")?;
        Ok(values)
    }

    fn expect(&mut self, symbol: &str, expected: &'static str) -> Result<(), SelectorError> {
        match self.0.next() {
            Some(token) if token == symbol => Ok(()),
            other => Err(unexpected(other.unwrap_or_default(), expected)),
        }
    }
}

/// The syntax of label keys, and of resource names.
pub fn is_qualified_name(key: &str) -> bool {
    let Some((prefix, name)) = key.split_once('/') else {
        return is_name(key);
    };
    let is_dns_label = |part: &str| {
        is_bounded_by_alphanumerics(part)
            && part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    prefix.len() <= 253 && prefix.split('.').all(is_dns_label) && is_name(name)
}

fn is_name(name: &str) -> bool {
    name.len() <= 63
        && is_bounded_by_alphanumerics(name)
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn is_bounded_by_alphanumerics(text: &str) -> bool {
    let alphanumeric = |character: char| character.is_ascii_alphanumeric();
    text.starts_with(alphanumeric) && text.ends_with(alphanumeric)
}
