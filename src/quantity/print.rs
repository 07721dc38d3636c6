//! Quantity to text: exact and canonical for JSON, rounded for tables.

use std::fmt;

use super::{Amount, Format, NANOS_PER_UNIT, Quantity};

pub(super) const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
pub(super) const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

impl fmt::Display for Quantity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nanos = self.amount.0;
        if nanos == 0 {
            return out.write_str("0");
        }
        // A larger amount with a binary suffix would be capped when it is read back.
        if self.format == Format::Binary
            && (1024 * NANOS_PER_UNIT..=Amount::LARGEST.0).contains(&nanos.abs())
            && nanos % NANOS_PER_UNIT == 0
        {
            let (mantissa, place) = reduce(nanos / NANOS_PER_UNIT, 1024, BINARY_SUFFIXES.len());
            return write!(out, "{mantissa}{}", BINARY_SUFFIXES[place]);
        }
        if self.format == Format::Exponent {
            return match reduce(nanos, 1000, usize::MAX) {
                (mantissa, 3) => write!(out, "{mantissa}"),
                (mantissa, place) => write!(out, "{mantissa}e{}", place as i64 * 3 - 9),
            };
        }
        let (mantissa, place) = reduce(nanos, 1000, DECIMAL_SUFFIXES.len());
        write!(out, "{mantissa}{}", DECIMAL_SUFFIXES[place])
    }
}

/// Divides by `base` while that is exact and suffixes last; also returns how often.
fn reduce(mut mantissa: i128, base: i128, suffixes: usize) -> (i128, usize) {
    let mut place = 0;
    while place + 1 < suffixes && mantissa % base == 0 {
        mantissa /= base;
        place += 1;
    }
    (mantissa, place)
}

/// The one unit in which a table cell shows its amounts.
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    nanos: i128,
    suffix: &'static str,
    decimals: u32,
}

impl Scale {
    /// Whole cores or devices, down to a thousandth.
    pub const COUNT: Self = Self { nanos: NANOS_PER_UNIT, suffix: "", decimals: 3 };

    /// The largest unit of `size`'s family that `size` fills, down to a tenth.
    pub fn for_bytes(size: Quantity) -> Self {
        let (base, suffixes) = match size.format {
            Format::Binary => (1024_i128, &BINARY_SUFFIXES[..]),
            Format::Decimal | Format::Exponent => (1000, &DECIMAL_SUFFIXES[3..]),
        };
        let units = (size.amount.0 / NANOS_PER_UNIT).max(1);
        let place = units.ilog(base).min(suffixes.len() as u32 - 1);
        Self {
            nanos: base.pow(place) * NANOS_PER_UNIT,
            suffix: suffixes[place as usize],
            decimals: 1,
        }
    }

    /// A non-negative `amount` in this unit, rounded to the nearest step.
    pub fn show(self, amount: Amount) -> String {
        let steps_per_unit = 10_i128.pow(self.decimals);
        let step = self.nanos / steps_per_unit;
        let steps = (amount.0 + step / 2) / step;
        let width = self.decimals as usize;
        let number = format!("{}.{:0width$}", steps / steps_per_unit, steps % steps_per_unit);
        let number = number.trim_end_matches('0').trim_end_matches('.');
        format!("{number}{}", if amount.is_zero() { "" } else { self.suffix })
    }
}
