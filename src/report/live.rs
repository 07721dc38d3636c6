//! Reads the objects from an API server.

use std::io::{IsTerminal, stderr};

use super::{Options, Records, ReportError};
use crate::ingest::{self, Feed};
use crate::karmada::Upstream;
use crate::ledger::Key;

pub(super) async fn read(options: &Options) -> Result<Records, ReportError> {
    let upstream =
        Upstream::connect(options.kubeconfig.as_deref(), options.context.clone()).await?;
    // Someone with rights in one namespace can read only that.
    let scope = Key::new(options.namespace.as_deref().unwrap_or_default(), "");
    let mut records = Records {
        quotas: list(&upstream, options, ingest::quotas().within(scope.clone())).await?,
        bindings: list(&upstream, options, ingest::bindings().within(scope)).await?,
        ..Records::default()
    };
    match options.resource.plural {
        "clusterusages" => match list(&upstream, options, ingest::clusters()).await {
            Ok(clusters) => records.clusters = clusters,
            Err(error) => {
                records.notes.push(format!("Warning: cluster states are unknown: {error}"))
            }
        },
        "budgetusages" => records.budgets = list(&upstream, options, ingest::budgets()).await?,
        // Budgets only add a warning here, and most readers have none or can't list them.
        "quotausages" => {
            records.budgets = list(&upstream, options, ingest::budgets()).await.unwrap_or_default()
        }
        _ => {}
    }
    Ok(records)
}

async fn list<T>(
    upstream: &Upstream,
    options: &Options,
    feed: Feed<T>,
) -> Result<Vec<T>, ReportError> {
    let show = |progress: std::fmt::Arguments<'_>| {
        if stderr().is_terminal() {
            eprint!("\r\x1b[K{progress}");
        }
    };
    let (plural, mut count) = (feed.resource.plural, 0);
    show(format_args!("Reading {plural}"));
    let each_page = |page: &mut [T]| {
        count += page.len();
        show(format_args!("Reading {plural}: {count}"));
    };
    let listed = feed.list(upstream, each_page).await;
    show(format_args!(""));
    // The other views span namespaces, whatever -n says.
    let can_narrow = options.resource.namespaced && options.namespace.is_none();
    let narrower = if can_narrow { ", or pass -n with a namespace of yours" } else { "" };
    listed.map(|(records, _)| records).map_err(|error| {
        match error.is(http::StatusCode::FORBIDDEN) {
            true => ReportError::Upstream(format!(
                "{error}. Ask for the right to list {plural}{narrower}"
            )),
            false => ReportError::Upstream(error.with_cure(feed.resource)),
        }
    })
}
