//! The `--controllers` flag.

use std::str::FromStr;

use super::{CONTROLLERS, Controller};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Defaults,
    Named { name: &'static str, enabled: bool },
}

fn named(name: &str) -> Option<&'static Controller> {
    CONTROLLERS.iter().find(|controller| controller.name == name)
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, enabled) = text.strip_prefix('-').map_or((text, true), |name| (name, false));
        match named(name) {
            Some(controller) => Ok(Self::Named { name: controller.name, enabled }),
            None if text == "*" => Ok(Self::Defaults),
            None => {
                let known: Vec<_> = CONTROLLERS.iter().map(|controller| controller.name).collect();
                Err(format!(
                    "there is no controller {name:?}; use *, or {} with or without a leading -",
                    known.join(", ")
                ))
            }
        }
    }
}

/// The first choice that names the controller wins.
pub fn is_enabled(choices: &[Choice], controller: &str) -> bool {
    let explicit = choices.iter().find_map(|choice| match choice {
        Choice::Named { name, enabled } if *name == controller => Some(*enabled),
        _ => None,
    });
    explicit.unwrap_or_else(|| {
        choices.contains(&Choice::Defaults) && named(controller).is_some_and(|it| it.on_by_default)
    })
}

#[test]
fn choices_combine_as_in_karmada() {
    for (flag, expected) in [
        ("*", vec!["status", "certificate"]),
        ("*,budget,-status", vec!["certificate", "budget"]),
        ("budget", vec!["budget"]),
        ("-status", vec![]),
        ("status,-status,-budget,budget", vec!["status"]),
    ] {
        let choices: Vec<Choice> = flag.split(',').map(|choice| choice.parse().unwrap()).collect();
        let names = CONTROLLERS.iter().map(|controller| controller.name);
        assert_eq!(
            Vec::from_iter(names.filter(|name| is_enabled(&choices, name))),
            expected,
            "{flag}"
        );
    }
    assert!("-statsu".parse::<Choice>().unwrap_err().contains("\"statsu\""));
}
