//! Text to quantity, as Go's `resource.ParseQuantity` reads it.

use std::str::FromStr;

use super::print::{BINARY_SUFFIXES, DECIMAL_SUFFIXES};
use super::{Amount, Format, Quantity};

const LONGEST_TEXT: usize = 64;
/// Multiplying by 1024^6 adds at most 19 digits.
const MOST_DIGITS: usize = LONGEST_TEXT + 19;
/// A sum over a whole fleet must read back, so this is well above [`Amount::LARGEST`].
const MOST_NANOS: i128 = 1 << 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("is not a quantity such as 500m, 2 or 4Gi")]
    Malformed,
    #[error("is too large")]
    TooLarge,
    #[error("is longer than {LONGEST_TEXT} characters")]
    TooLong,
}

impl FromStr for Quantity {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text.len() > LONGEST_TEXT {
            return Err(ParseError::TooLong);
        }
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (whole, rest) = split_digits(unsigned);
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        if whole.is_empty() && fraction.is_empty() {
            return Err(ParseError::Malformed);
        }
        let (mut format, power) = read_suffix(suffix)?;

        let mut digits = Digits::new(whole, fraction);
        let mut exponent = 9 - fraction.len() as i64;
        match format {
            Format::Binary => (0..power).for_each(|_| digits.multiply(1024)),
            Format::Decimal | Format::Exponent => exponent = exponent.saturating_add(power),
        }
        let mut amount = digits.scaled(exponent).map(Amount);
        if format == Format::Binary {
            let capped = amount.map_or(Amount::LARGEST, |amount| amount.min(Amount::LARGEST));
            if !capped.is_zero() && capped < Amount::units(1) {
                format = Format::Decimal;
            }
            amount = Some(capped);
        }
        let mut amount = amount.ok_or(ParseError::TooLarge)?;
        if text.starts_with('-') {
            amount = Amount::ZERO - amount;
        }
        Ok(Self { amount, format })
    }
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// The format, and the power of 1024 (binary) or of 10 that the suffix stands for.
fn read_suffix(suffix: &str) -> Result<(Format, i64), ParseError> {
    let place_in = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix);
    if let Some(place) = place_in(&DECIMAL_SUFFIXES) {
        return Ok((Format::Decimal, place as i64 * 3 - 9));
    }
    if let Some(place) = place_in(&BINARY_SUFFIXES) {
        return Ok((Format::Binary, place as i64));
    }
    let power = suffix.strip_prefix(['e', 'E']).and_then(|power| power.parse().ok());
    Ok((Format::Exponent, power.ok_or(ParseError::Malformed)?))
}

/// A decimal integer too long for any machine word, lowest digit first.
struct Digits {
    digits: [u8; MOST_DIGITS],
    len: usize,
}

impl Digits {
    fn new(whole: &str, fraction: &str) -> Self {
        let mut digits = [0; MOST_DIGITS];
        for (slot, digit) in digits.iter_mut().zip(whole.bytes().chain(fraction.bytes()).rev()) {
            *slot = digit - b'0';
        }
        let len = whole.len() + fraction.len();
        Self { digits, len }
    }

    fn multiply(&mut self, factor: u32) {
        let (mut carry, mut place) = (0, 0);
        while place < self.len || carry > 0 {
            carry += u32::from(self.digits[place]) * factor;
            self.digits[place] = (carry % 10) as u8;
            carry /= 10;
            place += 1;
        }
        self.len = place;
    }

    /// The number times 10^`exponent`, rounded up.
    fn scaled(&self, exponent: i64) -> Option<i128> {
        let cut = exponent.min(0).unsigned_abs().min(self.len as u64) as usize;
        let (dropped, kept) = self.digits[..self.len].split_at(cut);
        let mut value = kept
            .iter()
            .rev()
            .try_fold(0_i128, |value, &digit| value.checked_mul(10)?.checked_add(digit.into()))?;
        if exponent > 0 && value != 0 {
            value = value.checked_mul(10_i128.checked_pow(exponent.try_into().ok()?)?)?;
        }
        value = value.checked_add(dropped.iter().any(|&digit| digit != 0).into())?;
        (value <= MOST_NANOS).then_some(value)
    }
}
