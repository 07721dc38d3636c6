//! Keeping quota status right: from the start, after each deletion, and through a relist.
//!
//! Both sides run with default flags, and reach the API server through the same TCP proxy.

use std::time::{Duration, Instant};

use serde_json::json;
use tokio::time::sleep;

use super::site::BINDINGS;
use super::statuses::Statuses;
use super::{Site, relist};
use crate::harness::{Process, Proxy, eventually, karmada_bin};
use crate::measure::{USAGE, collect_garbage, cpu, median, read_pages, timed, within};
use crate::table::{Figure, MIB, Target, row};
use crate::{QUOTAVIEW, Run};

const CHANGES: u32 = 20;
/// quotaview merges the changes of one quota into ten writes a second.
const SPACING: Duration = Duration::from_millis(150);
const LONGEST_SYNC: Duration = Duration::from_secs(240);
const LONGEST_CHANGE: Duration = Duration::from_secs(10);
const LONGEST_RELIST: Duration = Duration::from_secs(150);
/// The defaults of `--kube-api-qps` and `--kube-api-burst`, on both sides.
const DEFAULT_QPS: u32 = 40;
const DEFAULT_BURST: usize = 60;

struct Costs {
    sync_time: Duration,
    sync_cpu: Duration,
    resident: u64,
    change_time: Duration,
    change_cpu: Duration,
    /// `None` if the relist failed.
    peak: Option<u64>,
}

pub async fn measure(run: &Run, site: &mut Site) {
    let proxy = Proxy::start(&[site.plane.port()]).await;
    run.table.progress("bare list and writes");
    site.wipe_statuses().await;
    let through_proxy = site.plane.admin.at(proxy.port());
    let (bare_list, pages) = timed(read_pages(&through_proxy, BINDINGS)).await;
    assert_eq!(pages, site.fleet.bindings.div_ceil(500));
    let (bare_writes, ()) = timed(site.write_statuses(|right| right)).await;
    run.table.progress(&format!("the list took {bare_list:.1?}, and the writes {bare_writes:.1?}"));

    let ours = quotaview(run, site, &proxy).await;
    let theirs = match karmada_bin() {
        Some(_) => run.table.attempt("sync: Karmada", karmada(run, site, &proxy)).await,
        None => None,
    };
    if karmada_bin().is_some() && theirs.is_none() {
        // Or quotaview would be writing them in the background of the next section.
        site.write_statuses(|right| right).await;
    }
    let theirs = theirs.as_ref();

    let add = |row| run.table.add(row);
    let compared = |what: &str, figure: fn(&Costs) -> Duration, times| {
        row(what, figure(&ours))
            .beside("Karmada", theirs.map(figure))
            .target(Target::TimesLess(times))
    };
    if let Some(peak) = ours.peak {
        let their_peak = theirs.and_then(|theirs| theirs.peak).map(Figure::Bytes);
        add(row("Peak memory, a relist included", Figure::Bytes(peak))
            .beside("Karmada", their_peak)
            .target(Target::TimesLess(20.0)));
    }
    let resident = row("Resident memory once synced", Figure::Bytes(ours.resident))
        .beside("Karmada", theirs.map(|theirs| Figure::Bytes(theirs.resident)));
    add(if run.full { resident } else { resident.target(Target::AtMost(Figure::Bytes(25 * MIB))) });
    add(compared("CPU from start until every status is written", |costs| costs.sync_cpu, 10.0));
    add(compared("Time for the same (this target or the next)", |costs| costs.sync_time, 2.0));
    let throttled =
        Duration::from_secs(site.fleet.quotas.saturating_sub(DEFAULT_BURST) as u64) / DEFAULT_QPS;
    let time = || row("Time for the same", ours.sync_time);
    add(time()
        .against("bare list, writes at the default rate", bare_list + bare_writes.max(throttled))
        .target(Target::AtMostTimes(1.2)));
    add(time().against("bare list, writes unthrottled", bare_list + bare_writes));
    add(compared("CPU per binding change in the large namespace", |costs| costs.change_cpu, 200.0));
    add(row("CPU for the same", ours.change_cpu)
        .target(Target::AtMost(Duration::from_millis(1).into())));
    add(compared(
        "A binding's write until status is right, median",
        |costs| costs.change_time,
        5.0,
    ));
    add(row("Time for the same", ours.change_time)
        .target(Target::AtMost(Duration::from_millis(20).into())));
}

async fn quotaview(run: &Run, site: &mut Site, proxy: &Proxy) -> Costs {
    run.table.progress("quotaview: from start until every status is written");
    site.wipe_statuses().await;
    let mut statuses = Statuses::watch(site).await;
    let server = site.plane.server(QUOTAVIEW).through(proxy).spawn().await;
    let mut costs = sync_and_change(run, site, &server, &mut statuses).await;

    let relist = async {
        relist::force(site, proxy).await;
        // Status won't show it: after a relist, a surplus there is held as a reservation.
        let client = server.client().identity(&site.plane.ca.client("admin", &["system:masters"]));
        let path = format!("{USAGE}/namespaces/{}/quotausages/compute", site.fleet.namespace(0));
        eventually(LONGEST_RELIST, "quotaview to relist", async || {
            let usage = client.get(&path).await.json();
            let workloads = usage["status"]["workloads"].clone();
            if workloads == site.fleet.large - site.deleted { Ok(()) } else { Err(workloads) }
        })
        .await;
        assert_eq!(server.log().matches("listed resourcebindings").count(), 2, "{}", server.log());
        server.peak_rss()
    };
    costs.peak = run.table.attempt("sync: quotaview's relist", relist).await;
    // That frees the Lease for the next one.
    server.terminate().await;
    costs
}

async fn karmada(run: &Run, site: &mut Site, proxy: &Proxy) -> Costs {
    run.table.progress("Karmada: from start until every status is written");
    site.wipe_statuses().await;
    let everything = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]});
    let token = site.token_with("karmada-controller-manager", everything).await;
    let kubeconfig = site.plane.kubeconfig_for_token(&token, proxy.port());
    let mut statuses = Statuses::watch(site).await;
    let manager = site
        .plane
        .start_karmada_controller_manager_as(&kubeconfig, "federatedResourceQuotaEnforcement", true)
        .await;
    let mut costs = sync_and_change(run, site, &manager, &mut statuses).await;

    let relist = async {
        relist::force(site, proxy).await;
        within(LONGEST_RELIST, "Karmada to relist", statuses.until(site.expected(0..1))).await;
        manager.peak_rss()
    };
    costs.peak = run.table.attempt("sync: Karmada's relist", relist).await;
    costs
}

/// Measures a `contender` that has just been started.
async fn sync_and_change(
    run: &Run,
    site: &mut Site,
    contender: &Process,
    statuses: &mut Statuses,
) -> Costs {
    let started = Instant::now();
    let crash = async {
        loop {
            contender.assert_running();
            sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        () = within(LONGEST_SYNC, "every status", statuses.until(site.expected(0..site.fleet.quotas))) => {}
        () = crash => {}
    }
    let (sync_time, sync_cpu, resident) = (started.elapsed(), cpu(contender), contender.rss());
    run.table.progress(&format!("{sync_time:.1?} and {sync_cpu:.1?} of CPU; now deletions"));

    // What is left of the start-up must not be charged to the changes.
    sleep(Duration::from_secs(2)).await;
    collect_garbage(&site.plane).await;
    let (mut expected, mut times) = (site.expected(0..1), Vec::new());
    let cpu_before = cpu(contender);
    for _ in 0..CHANGES {
        let sent = Instant::now();
        let freed = site.delete_next().await;
        expected.values_mut().for_each(|millicores| *millicores -= freed);
        within(LONGEST_CHANGE, "a deletion to show", statuses.until(expected.clone())).await;
        times.push(sent.elapsed());
        sleep(SPACING).await;
    }
    let (change_time, change_cpu) = (median(times), (cpu(contender) - cpu_before) / CHANGES);
    run.table
        .progress(&format!("{change_time:.1?} and {change_cpu:.1?} of CPU each; now a relist"));
    Costs { sync_time, sync_cpu, resident, change_time, change_cpu, peak: None }
}
