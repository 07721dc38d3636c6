//! A page must cost the same however many objects there are behind it.

use super::rig::Rig;
use crate::Run;
use crate::fleet::Fleet;
use crate::measure::{USAGE, read_pages, timed};
use crate::table::{Target, grouped, row};

pub async fn measure(run: &Run) {
    let collection = format!("{USAGE}/workloadusages");
    let first_page = format!("{collection}?limit=500");
    let small = Rig::start(Fleet::in_one_namespace(500)).await.time_after_change(&first_page).await;
    let rig = Rig::start(run.fleet).await;
    let all = grouped(run.fleet.bindings);
    let first = row(
        format!("A page of 500 workloadusages out of {all}"),
        rig.time_after_change(&first_page).await,
    );
    run.table.add(first.against("out of 500", small).target(Target::AtMostTimes(2.0)));

    let (time, pages) = timed(read_pages(&rig.tables, &collection)).await;
    assert_eq!(pages, run.fleet.bindings.div_ceil(500));
    let mean = row("The mean of all those pages", time / pages as u32);
    run.table.add(mean.against("out of 500", small).target(Target::AtMostTimes(2.0)));
}
