//! Kubernetes quantities, held exactly.

mod parse;
mod print;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};

pub use parse::ParseError;
pub use print::Scale;

const NANOS_PER_UNIT: i128 = 1_000_000_000;

/// An exact number of billionths, the finest step that Kubernetes keeps.
///
/// Every amount that comes from outside is at most [`Amount::LARGEST`], which leaves 34 bits of
/// room, so sums over a fleet can't overflow and subtraction undoes them exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
// The natural alignment of 16 would pad each of the ledger's (name, amount) pairs by a third.
#[repr(C, packed(8))]
pub struct Amount(i128);

impl Amount {
    pub const ZERO: Self = Self(0);
    /// 2^63 - 1 units, where Kubernetes caps binary quantities too.
    pub const LARGEST: Self = Self::units(i64::MAX);

    pub const fn units(units: i64) -> Self {
        Self(units as i128 * NANOS_PER_UNIT)
    }

    pub fn is_zero(self) -> bool {
        self == Self::ZERO
    }

    /// The product, unless it passes [`Amount::LARGEST`].
    pub fn checked_times(self, count: u64) -> Option<Self> {
        let product = Self(self.0.checked_mul(count.into())?);
        (product <= Self::LARGEST).then_some(product)
    }

    /// The product, cut off at [`Amount::LARGEST`].
    pub fn capped_times(self, count: u64) -> Self {
        self.checked_times(count).unwrap_or(Self::LARGEST)
    }

    /// How far this is above `other`, or zero.
    pub fn excess_over(self, other: Self) -> Self {
        (self - other).max(Self::ZERO)
    }

    /// The share of `whole` in percent, rounded down. Any use of a limit of zero counts as 100.
    pub fn percent_of(self, whole: Self) -> i64 {
        match self.0.saturating_mul(100).checked_div(whole.0) {
            Some(percent) => percent.try_into().unwrap_or(i64::MAX),
            None if self.is_zero() => 0,
            None => 100,
        }
    }

    /// The nearest float, for metrics.
    pub fn approximate(self) -> f64 {
        (self.0 / NANOS_PER_UNIT) as f64 + (self.0 % NANOS_PER_UNIT) as f64 / 1e9
    }

    pub fn with_format(self, format: Format) -> Quantity {
        Quantity { amount: self, format }
    }
}

impl Add for Amount {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.strict_add(other.0))
    }
}

impl Sub for Amount {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.strict_sub(other.0))
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Amount {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

/// The family of suffixes that a quantity prints with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// `500m`, `2k`
    Decimal,
    /// `4Gi`
    Binary,
    /// `12e6`
    Exponent,
}

/// An amount and the way it prints. Compare the amounts to compare by value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quantity {
    pub amount: Amount,
    pub format: Format,
}

impl serde::Serialize for Quantity {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl schemars::JsonSchema for Quantity {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string"})
    }
}

/// Reads a duration as Go's flags and the `timeout` parameter spell it: `500ms`, `1m30s`, `0`.
pub fn parse_duration(text: &str) -> Result<std::time::Duration, String> {
    let signed = if text == "0" { "0s" } else { text }.parse::<k8s_openapi::jiff::SignedDuration>();
    let duration = signed.ok().and_then(|signed| signed.try_into().ok());
    // Go's durations end at 292 years; much longer ones would overflow a deadline.
    let duration =
        duration.filter(|duration: &std::time::Duration| duration.as_nanos() <= i64::MAX as u128);
    duration.ok_or_else(|| format!("{text:?} is not a duration such as 500ms, 30s or 5m"))
}
