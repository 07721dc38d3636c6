use proptest::prelude::*;

use super::*;

#[test]
fn label_selectors_match_as_in_kubernetes() {
    let labels = [("env", "prod"), ("example.io/rank", "7"), ("blank", "")];
    let labels = Labels::from(labels.map(|(key, value)| (key.into(), value.into())));
    for (selector, matches) in [
        ("", true),
        ("env=prod", true),
        (" env == prod , blank= ", true),
        ("env!=prod", false),
        ("absent!=x,absent notin (x)", true),
        ("env in (dev, prod)", true),
        ("env notin (dev,prod)", false),
        ("blank in ()", true),
        ("env,!absent", true),
        ("!env", false),
        ("example.io/rank>6,example.io/rank<8", true),
        ("example.io/rank>7", false),
        ("env>1", false),
    ] {
        let parsed: LabelSelector = selector.parse().unwrap();
        assert_eq!(parsed.matches(&labels), matches, "{selector}");
    }
}

#[test]
fn malformed_label_selectors_are_refused() {
    let long = "a,".repeat(LONGEST_SELECTOR) + "a";
    for selector in [
        ",", "a,", "=b", "a=b=c", "a b", "a in b", "a in (b", "!a=b", "a>x", "a>-1", "-a=b",
        "a=-b", "A/b=c", "a/b/c", "é", &long,
    ] {
        assert!(selector.parse::<LabelSelector>().is_err(), "{selector}");
    }
}

#[test]
fn field_selectors_unescape_and_pin() {
    let selector: FieldSelector = r"a==x\,y\=\\,,b!=z".parse().unwrap();
    assert_eq!(selector.pinned("a"), Some(r"x,y=\"));
    assert_eq!(selector.pinned("b"), None);
    assert!(selector.matches(|_| r"x,y=\"));
    assert!(!selector.matches(|field| if field == "a" { r"x,y=\" } else { "z" }));
    for malformed in ["a", "a=b=c", r"a=\x", "a=b\\"] {
        assert!(malformed.parse::<FieldSelector>().is_err(), "{malformed}");
    }
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn a_selector_has_no_more_terms_than_its_text(text in r"([ab1é!=(),<>\\ /]| in | notin ){0,24}") {
        let terms = text.matches(',').count() + 1;
        prop_assert!(text.parse::<LabelSelector>().map_or(0, |parsed| parsed.0.len()) <= terms);
        prop_assert!(text.parse::<FieldSelector>().map_or(0, |parsed| parsed.0.len()) <= terms);
    }

    #[test]
    fn an_escaped_field_value_reads_back(value in "\\PC{0,12}|[,=\\\\a]{0,12}") {
        let escaped = value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let selector: FieldSelector = format!("f={escaped},g=h").parse().unwrap();
        prop_assert_eq!(selector.pinned("f"), Some(&*value));
    }
}
