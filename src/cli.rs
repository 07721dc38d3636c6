//! The command line.

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::{app, report};

/// `--fail-on` was met. 1 is any other failure, and 2 a bad flag.
const CHECK_FAILED: u8 = 3;

/// Live, exact usage of Karmada's FederatedResourceQuotas
#[derive(Parser)]
#[command(name = "quotaview", version, args_override_self = true, max_term_width = 110)]
#[command(after_help = "\
Examples:
  quotaview report --kubeconfig karmada.config
  quotaview serve --kubeconfig karmada.config
  quotaview completions bash > ~/.local/share/bash-completion/completions/quotaview")]
pub enum Command {
    /// Serve the usage API and keep quota status in step
    #[command(after_help = "\
Examples:
  # With a certificate that it manages itself
  quotaview serve --kubeconfig karmada.config

  # Views only, with a certificate from files
  quotaview serve --kubeconfig karmada.config --controllers=-status \\
    --tls-cert-file tls.crt --tls-private-key-file tls.key

  # With budgets and admission
  quotaview serve --kubeconfig karmada.config --controllers='*,budget' --webhook-port 9443")]
    Serve(Box<app::Flags>),
    /// Print usage from a kubeconfig or from files, with nothing installed
    #[command(after_help = "\
Examples:
  # All quotas, and where their stored status is wrong
  quotaview report --kubeconfig karmada.config

  # Who uses one namespace
  quotaview report workloadusages -n shop

  # From a dump, as a check in a pipeline
  kubectl get federatedresourcequotas,resourcebindings -A -o json |
    quotaview report -f - --fail-on exceeded,drift")]
    Report(report::Options),
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

pub fn main() -> ExitCode {
    run(Command::parse()).unwrap_or_else(|error| {
        eprintln!("error: {}", report::printable(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    // Handing an event to another thread would cost more than all that is done with it.
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    match command {
        Command::Serve(flags) => runtime()?.block_on(app::serve(*flags))?,
        Command::Report(options) => {
            if !runtime()?.block_on(report::run(options))? {
                return Ok(CHECK_FAILED.into());
            }
        }
        Command::Completions { shell } => {
            // The generator panics if its writer fails.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "quotaview", &mut script);
            std::io::stdout().write_all(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
