//! Time and memory as the fleet grows tenfold, and from those the sizing rule.

use super::rig::Rig;
use crate::Run;
use crate::fleet::Fleet;
use crate::measure::USAGE;
use crate::measure::fetch;
use crate::table::{Figure, MIB, Target, grouped, row};

/// Ten times, and half as much again for noise and for logarithms.
const LINEAR: Target = Target::AtMostTimes(15.0);
const MEASURES: [&str; 3] = ["time to sync", "CPU to sync", "peak memory"];

pub async fn measure(run: &Run) {
    let sizes: &[usize] = if run.full { &[10_000, 100_000, 1_000_000] } else { &[10_000, 100_000] };
    let mut previous: Option<[Figure; 3]> = None;
    let mut peaks = Vec::new();
    for &bindings in sizes {
        let rig = Rig::start(Fleet::of(bindings)).await;
        // Views are rendered on first use, and a server in use holds them.
        fetch(&rig.tables, &format!("{USAGE}/quotausages?limit=1")).await;
        let (name, peak) = (format!("{} bindings", grouped(bindings)), rig.server.peak_rss());
        let figures = [rig.sync_time.into(), rig.sync_cpu.into(), Figure::Bytes(peak)];
        for (index, what) in MEASURES.iter().enumerate() {
            let row = row(format!("{name}: {what}"), figures[index]);
            run.table.add(match previous {
                Some(previous) => row.against("a tenth of them", previous[index]).target(LINEAR),
                None => row,
            });
        }
        if previous.is_none() {
            let resident = row(format!("{name}: resident memory"), Figure::Bytes(rig.server.rss()));
            run.table.add(resident.target(Target::AtMost(Figure::Bytes(25 * MIB))));
        }
        previous = Some(figures);
        peaks.push(peak);
    }
    let last = sizes.len() - 1;
    let each = peaks[last].saturating_sub(peaks[0]) / (sizes[last] - sizes[0]) as u64;
    run.table.add(row("Peak memory per further binding, without a relist", Figure::Bytes(each)));
}
