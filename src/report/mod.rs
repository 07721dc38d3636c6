//! `quotaview report`: the API's tables from a kubeconfig or from files, with nothing installed.

mod files;
mod item;
mod live;
mod output;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

pub use self::output::printable;
use crate::api::{Kind, QuotaState};
use crate::karmada::ConfigError;
use crate::ledger::{Budget, Change, Cluster, Ledger, Quota, SeenBinding};
use crate::view::{Filter, Store, View, render};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// quotausages (qu), workloadusages, clusterusages or budgetusages
    #[arg(default_value = "quotausages", value_parser = kind_named)]
    resource: &'static Kind,
    /// Read kubectl's YAML or JSON from this file, or from standard input for -. May be repeated
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["kubeconfig", "context"])]
    filename: Vec<PathBuf>,
    /// The Karmada API server's kubeconfig [default: KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long)]
    context: Option<String>,
    /// Only this namespace. It has no effect on clusterusages and budgetusages [default: all]
    #[arg(short, long, value_parser = namespace_named)]
    namespace: Option<String>,
    /// All namespaces, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// The output format [default: a table]
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<output::Format>,
    /// Exit with 3 if any quota is in this state or a worse one, or drifts. May be a list
    #[arg(long, value_delimiter = ',', value_name = "CONDITION")]
    fail_on: Vec<Failure>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Failure {
    NearLimit,
    Full,
    Exceeded,
    Drift,
}

fn kind_named(name: &str) -> Result<&'static Kind, String> {
    let (store, name) = (Store::default(), name.to_lowercase());
    let is_named = |kind: &&Kind| {
        name == kind.plural || name == kind.singular() || kind.short_names.contains(&&*name)
    };
    let plurals = Vec::from_iter(store.views().map(|view| view.kind().plural));
    store
        .views()
        .map(View::kind)
        .find(is_named)
        .ok_or_else(|| format!("use one of {}", plurals.join(", ")))
}

fn namespace_named(name: &str) -> Result<String, &'static str> {
    let is_valid = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    is_valid.then(|| name.into()).ok_or("a namespace has only lower-case letters, digits and -")
}

#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error("{file}: {cause}")]
    File { file: String, cause: String },
    #[error("the input has only other kinds. Dump federatedresourcequotas,resourcebindings")]
    OtherKindsOnly,
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("{0}")]
    Upstream(String),
    #[error("cannot write the report")]
    Output(#[from] io::Error),
}

/// All that was read.
#[derive(Default)]
struct Records {
    bindings: Vec<SeenBinding>,
    quotas: Vec<Quota>,
    clusters: Vec<Cluster>,
    budgets: Vec<Arc<Budget>>,
    /// How many objects were of other kinds.
    skipped: usize,
    /// What the reader should know about the input.
    notes: Vec<String>,
}

impl Records {
    fn load_into(self, ledger: &mut Ledger, now: Instant) {
        ledger.apply_bindings(Change::Listed(self.bindings), now);
        ledger.apply_quotas(Change::Listed(self.quotas), now);
        ledger.apply_budgets(Change::Listed(self.budgets));
        // With no Cluster at all, none can be called missing.
        if !self.clusters.is_empty() {
            ledger.apply_clusters(Change::Listed(self.clusters));
            ledger.apply_clusters(Change::CurrentAsOf(now));
        }
        ledger.judge_drift_at_once();
    }
}

/// Prints the report, and returns whether it passes `--fail-on`.
pub async fn run(mut options: Options) -> Result<bool, ReportError> {
    options.namespace =
        options.namespace.filter(|namespace| options.resource.namespaced && !namespace.is_empty());
    let mut records = if options.filename.is_empty() {
        live::read(&options).await?
    } else {
        files::read(&options.filename)?
    };
    let mut notes = std::mem::take(&mut records.notes);
    let store = Store::default();
    store.update(|ledger, now| records.load_into(ledger, now));

    let filter = Filter { namespace: options.namespace.clone(), ..Filter::default() };
    let snapshot =
        store.snapshot(store.view(options.resource.plural).expect("the kind came from a store"));
    let with_namespace = options.resource.namespaced && options.namespace.is_none();
    let mut out = BufWriter::new(io::stdout().lock());
    let printed = output::print(&mut out, options.output, options.resource, with_namespace, || {
        snapshot.scan(&filter, None)
    });

    let findings = Findings::of(&store.read(), &options);
    let is_table = options.output.is_none_or(|format| format == output::Format::Wide);
    let beside: &mut dyn Write = if is_table { &mut out } else { &mut io::stderr() };
    let printed = printed.and_then(|()| output::print_differences(beside, &findings.differences));
    match printed.and_then(|()| out.flush()) {
        // A reader such as `head` has all it wants.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error.into()),
        _ => {}
    }
    if snapshot.count(options.namespace.as_deref()) == 0 {
        let place = options.namespace.map(|name| format!(" in namespace {name}"));
        notes.push(format!("No {} found{}.", options.resource.plural, place.unwrap_or_default()));
    }
    notes
        .iter()
        .chain(&findings.warnings)
        .chain(&findings.failures)
        .for_each(|line| eprintln!("{}", printable(line)));
    Ok(findings.failures.is_empty())
}

/// What the quotas in scope have to say beside the table.
#[derive(Default)]
struct Findings {
    /// Namespace, name, field, stored value, true value.
    differences: Vec<[String; 5]>,
    warnings: Vec<String>,
    failures: Vec<String>,
}

impl Findings {
    fn of(ledger: &Ledger, options: &Options) -> Self {
        let mut findings = Self::default();
        let in_scope = ledger
            .namespaces()
            .filter(|(name, _)| options.namespace.as_deref().is_none_or(|only| *only == ***name));
        for (namespace, contents) in in_scope {
            for binding in ledger
                .fleet()
                .get(namespace)
                .into_iter()
                .flat_map(|bindings| bindings.invalid.iter())
            {
                let reason = binding.charge.why_invalid().unwrap_or_default();
                findings.warnings.push(format!(
                    "Warning: ResourceBinding {namespace}/{} is left out: {reason}",
                    binding.name
                ));
            }
            for (name, account) in &contents.accounts {
                let faults = account.quota.faults.iter();
                findings.warnings.extend(faults.map(|fault| format!("Warning: part of FederatedResourceQuota {namespace}/{name} is left out: {}", fault.cause)));
                let status = render::quota_figures(ledger, account, &contents.totals);
                if options.resource.plural == "quotausages" {
                    let row = |[field, stored, truth]: [String; 3]| {
                        [namespace.to_string(), name.to_string(), field, stored, truth]
                    };
                    findings
                        .differences
                        .extend(render::status_differences(&account.quota, &status.used).map(row));
                }
                let failure = options.fail_on.iter().find_map(|failure| match failure {
                    Failure::NearLimit => {
                        (status.state >= QuotaState::NearLimit).then_some(status.state.into())
                    }
                    Failure::Full => {
                        (status.state >= QuotaState::Full).then_some(status.state.into())
                    }
                    Failure::Exceeded => {
                        (status.state >= QuotaState::Exceeded).then_some(status.state.into())
                    }
                    Failure::Drift => account.is_drifting().then_some("stored wrong"),
                });
                findings
                    .failures
                    .extend(failure.map(|state| format!("Failed: {namespace}/{name} is {state}")));
            }
        }
        findings
    }
}
