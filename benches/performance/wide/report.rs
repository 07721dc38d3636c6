//! `quotaview report` on large dumps.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use serde_json::Value;
use tempfile::TempDir;

use super::upstream::listed;
use crate::fleet::Fleet;
use crate::harness::{PATIENCE, Process};
use crate::table::{Figure, grouped, row};
use crate::{QUOTAVIEW, Run};

pub async fn measure(run: &Run) {
    let dir = TempDir::with_prefix("quotaview-").unwrap();
    let json_bytes = if run.full { 300_000_000 } else { 30_000_000 };
    let bindings = json_bytes / run.fleet.binding(0, 0, 1).len();
    // YAML is many times slower to write and to read.
    for (format, bindings) in [("JSON", bindings), ("YAML", bindings / 10)] {
        let (fleet, dump) = (Fleet::of(bindings), dir.path().join(format));
        write_dump(&fleet, &dump, format == "YAML").unwrap();
        let megabytes = fs::metadata(&dump).unwrap().len() as usize / 1_000_000;
        let what = format!("report on {} MB of {format}", grouped(megabytes));

        let mut command = Command::new(QUOTAVIEW);
        command.args(["report", "--filename"]).arg(&dump);
        let started = Instant::now();
        let report = Process::spawn(command, &dump.with_extension("out"));
        let mut peak = 0;
        // The peak is gone once it ends, so keep the last reading.
        while report.exited().is_none() {
            assert!(started.elapsed() < PATIENCE, "{what} took too long");
            peak = report.memory("VmHWM:").unwrap_or(peak);
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        }
        let time = started.elapsed();
        assert_eq!(
            report.log().matches(" compute ").count(),
            fleet.quotas,
            "{}",
            report.log_tail()
        );
        run.table.add(row(format!("{what}: time"), time));
        run.table.add(row(format!("{what}: peak memory"), Figure::Bytes(peak)));
    }
}

/// One List, as kubectl prints it.
fn write_dump(fleet: &Fleet, path: &Path, yaml: bool) -> std::io::Result<()> {
    let quotas = (0..fleet.quotas).map(|index| listed(fleet.quota(index)));
    let items = quotas.chain((0..fleet.bindings).map(|index| fleet.binding(index, 0, 1)));
    let mut file = BufWriter::new(File::create(path)?);
    if yaml {
        writeln!(file, "apiVersion: v1\nitems:")?;
        for item in items {
            let item: Value = serde_json::from_str(&item)?;
            write!(file, "{}", serde_saphyr::to_string(&vec![item]).unwrap())?;
        }
        writeln!(file, "kind: List")?;
    } else {
        write!(file, r#"{{"apiVersion":"v1","items":"#)?;
        for (index, item) in items.enumerate() {
            write!(file, "{}{item}", if index == 0 { '[' } else { ',' })?;
        }
        writeln!(file, r#"],"kind":"List"}}"#)?;
    }
    file.flush()
}
