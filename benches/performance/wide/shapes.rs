//! Fleets of unusual shapes, each against the usual one with as many bindings.

use super::rig::Rig;
use crate::Run;
use crate::fleet::Fleet;
use crate::measure::USAGE;
use crate::table::{Figure, grouped, row};

const MEASURES: [&str; 5] = [
    "CPU to sync",
    "peak memory",
    "table of quotas after a change",
    "page of workloads after a change",
    "table of clusters after a change",
];

pub async fn measure(run: &Run) {
    let usual = Fleet::of(run.fleet.bindings);
    let light = [
        ("One namespace", Fleet::in_one_namespace(usual.bindings)),
        (
            &format!("{} quotas", grouped(10 * usual.quotas)),
            Fleet { quotas: 10 * usual.quotas, ..usual },
        ),
        ("Long names", Fleet { long_names: true, ..usual }),
    ];
    compare(run, usual, &light).await;
    // These bindings are several times as large.
    let fewer = Fleet::of(run.fleet.bindings / 5);
    let heavy = [
        ("Each on 100 clusters", Fleet { spread: 100, ..fewer }),
        ("32 components each", Fleet { components: 32, ..fewer }),
    ];
    compare(run, fewer, &heavy).await;
}

async fn compare(run: &Run, usual: Fleet, shapes: &[(&str, Fleet)]) {
    let baselines = figures(usual).await;
    for (name, fleet) in shapes {
        let figures = run.table.attempt(&format!("shapes: {name}"), figures(*fleet)).await;
        for ((what, figure), baseline) in
            MEASURES.iter().zip(figures.into_iter().flatten()).zip(baselines)
        {
            let what = format!("{name}, {} bindings: {what}", grouped(fleet.bindings));
            run.table.add(row(what, figure).against("usual shape", baseline));
        }
    }
}

async fn figures(fleet: Fleet) -> [Figure; 5] {
    let rig = Rig::start(fleet).await;
    [
        rig.sync_cpu.into(),
        Figure::Bytes(rig.server.peak_rss()),
        rig.time_after_change(&format!("{USAGE}/quotausages")).await.into(),
        rig.time_after_change(&format!("{USAGE}/workloadusages?limit=500")).await.into(),
        rig.time_after_change(&format!("{USAGE}/clusterusages")).await.into(),
    ]
}
