//! Measures quotaview and prints one table: `cargo bench -- [full] [SECTION]...`. Linux only.
//!
//! With `KARMADA_BIN` set, Karmada's programs are measured on the same objects in the same run.

#[path = "../../tests/harness/mod.rs"]
mod harness;

mod event;
mod fleet;
mod measure;
mod real;
mod table;
mod wide;

use std::env;
use std::process::ExitCode;
use std::time::Duration;

use fleet::Fleet;
use table::Table;

const QUOTAVIEW: &str = env!("CARGO_BIN_EXE_quotaview");

/// In the order in which they run. A group's name chooses all of its sections.
const GROUPS: [(&str, &[&str]); 2] = [
    ("real", &["sync", "kubectl", "watch", "get", "admission", "budget"]),
    ("wide", &["event", "paging", "reads", "flood", "shapes", "report", "scale"]),
];

/// What every section is given.
pub struct Run {
    pub full: bool,
    pub fleet: Fleet,
    pub table: Table,
}

impl Run {
    /// How long to keep up a load whose rate is measured.
    pub fn load_time(&self) -> Duration {
        Duration::from_secs(if self.full { 4 } else { 2 })
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    // `cargo bench` passes --bench, and `cargo test --all-targets` doesn't.
    if arguments.is_empty() {
        return ExitCode::SUCCESS;
    }
    let words: Vec<&str> =
        arguments.iter().map(String::as_str).filter(|word| *word != "--bench").collect();
    let Some(sections) = choose(&words) else {
        eprintln!("Usage: cargo bench -- [quick|full] [GROUP|SECTION]...");
        for (group, sections) in GROUPS {
            eprintln!("  {group}: {}", sections.join(" "));
        }
        return ExitCode::from(2);
    };
    let full = words.contains(&"full");
    let fleet = if full { Fleet::FULL } else { Fleet::QUICK };
    let run = Run { full, fleet, table: Table::new() };

    let mut site = None;
    for section in sections {
        run.table.progress(&format!("== {section}"));
        run.table.attempt(section, measure_section(section, &run, &mut site)).await;
    }
    drop(site);
    println!("\n{}\n\n{}", heading(&run), run.table.markdown());
    if run.table.has_failures() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

/// `None` if a word is unknown.
fn choose(words: &[&str]) -> Option<Vec<&'static str>> {
    let all = || {
        GROUPS
            .iter()
            .flat_map(|(group, sections)| sections.iter().map(|section| [*group, *section]))
    };
    let named: Vec<_> = words.iter().filter(|word| !["quick", "full"].contains(word)).collect();
    let chosen =
        all().filter(|names| named.is_empty() || named.iter().any(|word| names.contains(word)));
    let known = named.iter().all(|word| all().any(|names| names.contains(word)));
    known.then(|| chosen.map(|[_, section]| section).collect())
}

async fn measure_section(section: &str, run: &Run, site: &mut Option<real::Site>) {
    if ["sync", "kubectl", "watch", "get", "admission"].contains(&section) {
        if site.is_none() {
            *site = Some(real::Site::load(run).await);
        }
    } else {
        // Even an idle API server collects garbage, and would disturb what follows.
        *site = None;
    }
    match (section, site) {
        ("sync", Some(site)) => real::sync::measure(run, site).await,
        ("kubectl", Some(site)) => real::kubectl::measure(run, site).await,
        ("watch", Some(site)) => real::watch::measure(run, site).await,
        ("get", Some(site)) => real::get::measure(run, site).await,
        ("admission", Some(site)) => real::admission::measure(run, site).await,
        ("budget", _) => real::budget::measure(run).await,
        ("event", _) => event::measure(run),
        ("paging", _) => wide::paging::measure(run).await,
        ("reads", _) => wide::reads::measure(run).await,
        ("flood", _) => wide::flood::measure(run).await,
        ("shapes", _) => wide::shapes::measure(run).await,
        ("report", _) => wide::report::measure(run).await,
        ("scale", _) => wide::scale::measure(run).await,
        _ => unreachable!("{section} is in no group"),
    }
}

fn heading(run: &Run) -> String {
    let Fleet { bindings, quotas, clusters, large, .. } = run.fleet;
    let [bindings, quotas, large] = [bindings, quotas, large].map(table::grouped);
    let bytes = table::grouped(run.fleet.binding(0, 0, 1).len());
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    let mut heading = format!(
        "{bindings} bindings of {bytes} bytes, {quotas} quotas, {clusters} clusters, {large} bindings in the large namespace; {cores} cores."
    );
    for (applies, note) in [
        (!run.full, " The targets against Karmada are meant for the full size."),
        (harness::karmada_bin().is_none(), " Set KARMADA_BIN to measure Karmada too."),
        (cfg!(debug_assertions), " This is a debug build, so the figures mean nothing."),
    ] {
        if applies {
            heading += note;
        }
    }
    heading
}
