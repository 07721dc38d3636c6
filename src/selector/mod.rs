//! Label and field selectors, in the syntax of Kubernetes queries.

mod fields;
mod labels;
#[cfg(test)]
mod tests;

pub use fields::{FieldRequirement, FieldSelector};
pub use labels::{LabelRequirement, LabelSelector, Labels, Operator, is_qualified_name};

/// The longest selector, in bytes.
pub const LONGEST_SELECTOR: usize = 16 * 1024;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectorError {
    #[error("the selector is longer than {LONGEST_SELECTOR} bytes")]
    TooLong,
    #[error("found {found:?}, expected {expected}")]
    Syntax { found: String, expected: &'static str },
    #[error("{0:?} is not a valid label key")]
    Key(String),
    #[error("{0:?} is not a valid label value")]
    Value(String),
}

fn unexpected(found: &str, expected: &'static str) -> SelectorError {
    SelectorError::Syntax { found: found.to_owned(), expected }
}
