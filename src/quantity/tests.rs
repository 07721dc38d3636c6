use proptest::prelude::*;

use super::*;

fn parse(text: &str) -> Quantity {
    text.parse().unwrap()
}

#[test]
fn prints_the_canonical_form() {
    for (text, canonical) in [
        ("0Gi", "0"),
        ("2.5", "2500m"),
        ("3000", "3k"),
        ("2.5Gi", "2560Mi"),
        ("0.3Ki", "307200m"),
        ("0.0001Ki", "102400u"),
        ("7e4", "70e3"),
        ("30e-1", "3"),
        ("2000E", "2000E"),
        ("-1e-999999999", "-1e-9"),
        ("0e999999999", "0"),
        ("9Ei", "9223372036854775807"),
    ] {
        assert_eq!(parse(text).to_string(), canonical, "{text}");
    }
}

#[test]
fn names_what_is_wrong() {
    for (text, error) in [
        (".", ParseError::Malformed),
        ("2GiB", ParseError::Malformed),
        ("2e0.5", ParseError::Malformed),
        ("1e999999999", ParseError::TooLarge),
        ("1e9223372036854775807", ParseError::TooLarge),
        (&"1".repeat(65), ParseError::TooLong),
    ] {
        assert_eq!(text.parse::<Quantity>(), Err(error), "{text}");
    }
}

#[test]
fn cells_round_to_one_unit() {
    for (amount, limit, shown) in [
        ("118286239541", "256Gi", "110.2Gi"),
        ("100Gi", "256Gi", "100Gi"),
        ("512Mi", "16Gi", "0.5Gi"),
        ("10", "16Gi", "0Gi"),
        ("0", "16Gi", "0"),
        ("1Gi", "500G", "1.1G"),
    ] {
        let scale = Scale::for_bytes(parse(limit));
        assert_eq!(scale.show(parse(amount).amount), shown);
    }
    assert_eq!(Scale::COUNT.show(parse("10050m").amount), "10.05");
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn printing_loses_nothing(mantissa: i64, shift in 0..70_u32, format in 0..3_usize) {
        let format = [Format::Decimal, Format::Binary, Format::Exponent][format];
        let amount = Amount((i128::from(mantissa) >> shift.min(63)) * 10_i128.pow(shift % 10));
        prop_assert_eq!(parse(&amount.with_format(format).to_string()).amount, amount);
    }

    #[test]
    fn whatever_parses_prints_back(text in "[-+]?[0-9.]{0,62}([eE][-+]?[0-9]{1,20}|[numkKMGTPE]i?|\\PC)?") {
        if let Ok(quantity) = text.parse::<Quantity>() {
            prop_assert_eq!(parse(&quantity.to_string()).amount, quantity.amount);
        }
    }
}

#[test]
fn a_sum_past_the_binary_cap_reads_back_whole() {
    let half: Quantity = "5Ei".parse().unwrap();
    let sum = (half.amount + half.amount).with_format(half.format);
    assert_eq!(sum.to_string().parse::<Quantity>().unwrap().amount, sum.amount);
}
