//! Finding out with kubectl who uses the large namespace.

use std::time::{Duration, Instant};

use super::Site;
use crate::Run;
use crate::harness::ControlPlane;
use crate::measure::{collect_garbage, median};
use crate::table::{Target, row};

/// The table of bindings shows no amounts, so without quotaview it takes whole objects.
const COLUMNS: &str = "--output=custom-columns=NAME:.metadata.name,REPLICAS:.spec.clusters[*].replicas,REQUEST:.spec.replicaRequirements.resourceRequest";

pub async fn measure(run: &Run, site: &mut Site) {
    let (namespace, rows) = (site.fleet.namespace(0), site.fleet.large - site.deleted);
    let (plane, _) = site.serve(run).await;
    // The first run fills kubectl's cache of discovery.
    plane.kubectl(&["get", "quotausages", "-n", &namespace]).await.ok();
    // kubectl asks for pages of 500, and after the tenth for only five a second.
    for (how, paging) in [("", "--chunk-size=500"), (" --chunk-size=0", "--chunk-size=0")] {
        let get = |resource| vec!["get", resource, "-n", &namespace, paging];
        collect_garbage(plane).await;
        let mut ours = Vec::new();
        for _ in 0..3 {
            ours.push(time(plane, &get("workloadusages"), rows).await);
        }
        let theirs = time(plane, &[get("resourcebindings"), vec![COLUMNS]].concat(), rows).await;
        let row = row(format!("Who uses the large namespace, with kubectl{how}"), median(ours));
        run.table.add(row.against("listing bindings", theirs).target(Target::TimesLess(10.0)));
    }
}

/// The harness's own `kubectl` polls for the end, which would add to the time.
async fn time(plane: &ControlPlane, arguments: &[&str], rows: usize) -> Duration {
    let mut command = plane.kubectl_command(&plane.kubeconfig(), arguments);
    command.args(["--no-headers", "--request-timeout=60s"]);
    let started = Instant::now();
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
    let time = started.elapsed();
    let printed = memchr::memchr_iter(b'\n', &output.stdout).count();
    assert_eq!(printed, rows, "{}", String::from_utf8_lossy(&output.stderr));
    time
}
