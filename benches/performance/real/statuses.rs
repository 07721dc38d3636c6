//! Quota statuses: wiping them, and watching them become right.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::Site;
use super::site::{QUOTAS, WATCH};
use crate::harness::{Lines, objects};
use crate::measure::each;

/// As many as quotaview has in flight.
const WRITERS: usize = 4;

impl Site {
    pub async fn wipe_statuses(&self) {
        self.write_statuses(|_| json!({"overall": null, "overallUsed": null})).await;
    }

    /// Patches every quota with what `status` makes of its right status.
    pub async fn write_statuses(&self, status: impl Fn(Value) -> Value) {
        each(self.fleet.quotas, WRITERS, async |index| {
            let mut quota = self.fleet.quota(index);
            let patch = json!({"status": status(quota["status"].take())});
            let (code, body) = self.plane.patch(&(objects::path(&quota) + "/status"), &patch).await;
            assert_eq!(code, 200, "{body}");
        })
        .await;
    }

    /// The right number of millicores for these namespaces, by name.
    pub fn expected(&self, namespaces: std::ops::Range<usize>) -> HashMap<String, u64> {
        let expected = |namespace| {
            let members = self.fleet.members(namespace);
            let [cpu, _] = self.fleet.usage(members.start.max(self.deleted)..members.end);
            (self.fleet.namespace(namespace), cpu)
        };
        namespaces.map(expected).collect()
    }

    /// Deletes the next binding of the large namespace, and returns the millicores that it frees.
    pub async fn delete_next(&mut self) -> u64 {
        let (code, body) = self.plane.delete(&self.fleet.binding_path(self.deleted)).await;
        assert_eq!(code, 200, "{body}");
        self.deleted += 1;
        self.fleet.usage(self.deleted - 1..self.deleted)[0]
    }
}

/// A watch of all quotas.
pub struct Statuses(Lines);

impl Statuses {
    pub async fn watch(site: &Site) -> Self {
        let mut lines =
            site.plane.admin.fresh().stream(&format!("{QUOTAS}?{WATCH}")).await.unwrap();
        for _ in 0..site.fleet.quotas {
            assert_eq!(lines.event().await["type"], "ADDED");
        }
        Self(lines)
    }

    /// Returns once each of these namespaces has been seen to store those millicores.
    pub async fn until(&mut self, mut expected: HashMap<String, u64>) {
        while !expected.is_empty() {
            let line = self.0.line().await.unwrap().expect("the watch of quotas ended");
            let quota = serde_json::from_str::<Value>(&line).unwrap()["object"].take();
            let namespace = quota["metadata"]["namespace"].as_str().expect(&line);
            let stored = quota["status"]["overallUsed"]["cpu"].as_str().map(millicores);
            if stored == expected.get(namespace).copied() {
                expected.remove(namespace);
            }
        }
    }
}

fn millicores(quantity: &str) -> u64 {
    let digits = quantity.trim_end_matches(char::is_alphabetic);
    let scale = ["m", "", "k", "M"].iter().position(|suffix| **suffix == quantity[digits.len()..]);
    digits.parse::<u64>().unwrap() * 1000_u64.pow(scale.expect(quantity) as u32)
}
