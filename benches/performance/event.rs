//! The cost of one event inside the process, in a small namespace and in a large one.

use std::hint::black_box;
use std::time::{Duration, Instant};

use quotaview::karmada::{read_binding, read_quota};
use quotaview::ledger::{Change, Key};
use quotaview::view::Store;

use crate::Run;
use crate::fleet::Fleet;
use crate::measure::median;
use crate::table::{Target, row};

const EVENTS: usize = 1000;
const ROUNDS: usize = 7;

pub fn measure(run: &Run) {
    for (what, render) in
        [("Applying an event", false), ("Applying one and rendering the quota", true)]
    {
        let [small, large] = [10, 10_000].map(|bindings| cost(bindings, render));
        let row = row(format!("{what}, namespace of 10,000"), large).against("of 10", small);
        run.table.add(row.target(Target::AtMostTimes(2.0)));
    }
}

fn cost(bindings: usize, render: bool) -> Duration {
    // With so few clusters, both quotas have the same number of rows to render.
    let fleet = Fleet { clusters: 10, ..Fleet::in_one_namespace(bindings) };
    let seen =
        |index, extra, version| read_binding(&fleet.binding(index, extra, version)).unwrap().0;
    let mut quota = fleet.quota(0);
    quota["metadata"]["resourceVersion"] = "1".into();
    let store = Store::default();
    store.update(|ledger, now| {
        ledger.apply_quotas(Change::Listed(vec![read_quota(&quota.to_string()).unwrap().0]), now);
        ledger.apply_bindings(
            Change::Listed((0..bindings).map(|index| seen(index, 0, 1)).collect()),
            now,
        );
    });
    let (view, key) =
        (store.view("quotausages").unwrap(), Key::new(&fleet.namespace(0), "compute"));

    let round = |round: usize| {
        let serials = round * EVENTS + 1..=(round + 1) * EVENTS;
        // The stride is prime, so that events land all over the namespace.
        let event =
            |serial: usize| seen(serial * 7919 % bindings, serial as u64, serial as u64 + 1);
        let events: Vec<_> = serials.map(event).collect();
        let started = Instant::now();
        for event in events {
            store.update(|ledger, now| ledger.apply_bindings(Change::Applied(event), now));
            if render {
                black_box(store.snapshot(view).get(&key).unwrap());
            }
        }
        started.elapsed() / EVENTS as u32
    };
    median((0..ROUNDS).map(round).collect())
}
