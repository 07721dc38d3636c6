//! Files that are made from the source. `QUOTAVIEW_REGENERATE=1 cargo test generated::` rewrites them.

use std::fmt::Write;
use std::path::Path;

use clap::CommandFactory;

fn assert_current(path: &str, expected: &str) {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    if std::env::var_os("QUOTAVIEW_REGENERATE").is_some() {
        std::fs::write(&file, expected).unwrap();
    }
    let is_current = std::fs::read_to_string(file).unwrap() == expected;
    assert!(is_current, "{path} is out of date: run QUOTAVIEW_REGENERATE=1 cargo test generated::");
}

#[test]
fn the_crd_is_current() {
    let crd = serde_saphyr::to_string(&quotaview::api::budget_crd()).unwrap();
    let header = "# Generated from src/api/budget.rs and src/api/budget_crd.rs. Do not edit.\n";
    assert_current("apiservice/components/budgets/crd.yaml", &format!("{header}{crd}"));
}

#[test]
fn the_flag_reference_is_current() {
    let mut page = String::from(
        "# Flags\n\nThis page is generated from `quotaview --help`. Durations are written as in Go: `500ms`, `1m30s`.\n",
    );
    for command in quotaview::cli::Command::command().get_subcommands() {
        let (name, about) = (command.get_name(), command.get_about().unwrap());
        write!(
            page,
            "\n## `quotaview {name}`\n\n{about}.\n\n| flag | default | meaning |\n|---|---|---|\n"
        )
        .unwrap();
        for flag in command.get_arguments() {
            let short = flag.get_short().map(|short| format!("`-{short}`, ")).unwrap_or_default();
            let long = flag
                .get_long()
                .map_or(flag.get_id().as_str().to_uppercase(), |long| format!("--{long}"));
            let help =
                flag.get_help().map(ToString::to_string).unwrap_or_default().replace('*', r"\*");
            let (meaning, default) = match help.split_once(" [default: ") {
                Some((meaning, default)) => (meaning, default.trim_end_matches(']').to_owned()),
                None => (
                    &*help,
                    flag.get_default_values()
                        .iter()
                        .map(|value| format!("`{}`", value.display()))
                        .collect(),
                ),
            };
            let values = flag.get_possible_values();
            let values =
                Vec::from_iter(values.iter().map(|value| format!("`{}`", value.get_name())))
                    .join(", ");
            let has_choice = !values.is_empty() && flag.get_action().takes_values();
            let values = if has_choice { format!(" One of {values}.") } else { String::new() };
            writeln!(page, "| {short}`{long}` | {default} | {meaning}.{values} |").unwrap();
        }
    }
    assert_current("docs/flags.md", &page);
}
