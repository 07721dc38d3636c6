//! Writers that race for a quota, and a watch that sees the most they ever stored.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::Method;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{binding_path, cpus, cpus_of, scaled_to};
use crate::harness::{Client, ControlPlane, PATIENCE, eventually, objects};

/// Seeded writers that create, scale and delete bindings, each its own.
pub struct Churn {
    stop: CancellationToken,
    writers: JoinSet<()>,
    stored: Arc<AtomicUsize>,
}

impl Churn {
    pub fn start(plane: &ControlPlane, namespace: &'static str, writers: u64) -> Self {
        Self::scaling_within(plane, namespace, writers, 1..4)
    }

    pub fn without_scale_downs(
        plane: &ControlPlane,
        namespace: &'static str,
        writers: u64,
    ) -> Self {
        Self::scaling_within(plane, namespace, writers, 3..4)
    }

    fn scaling_within(
        plane: &ControlPlane,
        namespace: &'static str,
        writers: u64,
        sizes: Range<i64>,
    ) -> Self {
        let mut churn = Self {
            stop: CancellationToken::new(),
            writers: JoinSet::new(),
            stored: Arc::default(),
        };
        for seed in 0..writers {
            let (admin, stop, stored) =
                (plane.admin.clone(), churn.stop.clone(), churn.stored.clone());
            churn.writers.spawn(write(admin, namespace, seed, sizes.clone(), stop, stored));
        }
        churn
    }

    /// Waits until `count` more writes have been stored.
    pub async fn advance(&self, count: usize) {
        let goal = self.stored.load(Ordering::Relaxed) + count;
        eventually(PATIENCE, "the writers to make progress", async || {
            let stored = self.stored.load(Ordering::Relaxed);
            if stored >= goal { Ok(()) } else { Err(stored) }
        })
        .await;
    }

    pub async fn stop(self) {
        self.stop.cancel();
        self.writers.join_all().await;
    }
}

/// Any request may be refused or cut off, so each step is chosen blindly.
async fn write(
    admin: Client,
    namespace: &str,
    seed: u64,
    scaled_sizes: Range<i64>,
    stop: CancellationToken,
    stored: Arc<AtomicUsize>,
) {
    let patcher = admin.header("content-type", "application/merge-patch+json");
    let mut random = fastrand::Rng::with_seed(seed);
    while !stop.is_cancelled() {
        let name = format!("writer-{seed}-{}", random.u8(0..3));
        let path = binding_path(namespace, &name);
        let is_stored =
            admin.send(Method::GET, &path, "").await.is_ok_and(|found| found.code == 200);
        let answer = match (is_stored, random.u8(0..3)) {
            (false, _) => {
                let binding = cpus(namespace, &name, random.i64(1..4));
                admin.send(Method::POST, &objects::collection(&binding), binding.to_string()).await
            }
            (true, 0) => admin.send(Method::DELETE, &path, "").await,
            (true, _) => {
                patcher
                    .send(
                        Method::PATCH,
                        &path,
                        scaled_to(random.i64(scaled_sizes.clone())).to_string(),
                    )
                    .await
            }
        };
        stored.fetch_add(answer.is_ok_and(|answer| answer.code < 300).into(), Ordering::Relaxed);
        tokio::time::sleep(Duration::from_millis(random.u64(10..60))).await;
    }
}

/// Follows every stored state of a namespace's bindings, straight from the API server.
pub struct PeakWatch {
    /// The cpus now, and the most so far.
    totals: Arc<Mutex<(i64, i64)>>,
    _following: AbortOnDropHandle<()>,
}

impl PeakWatch {
    pub fn start(plane: &ControlPlane, namespace: &str) -> Self {
        let (admin, totals) = (plane.admin.clone(), Arc::new(Mutex::new((0, 0))));
        let path = format!(
            "{}?watch=true&resourceVersion=0",
            objects::collection(&cpus(namespace, "any", 0))
        );
        let seen = totals.clone();
        let following = tokio::spawn(async move {
            // A watch from version 0 starts with the current state, so a cut one just begins again.
            loop {
                let mut bindings = HashMap::new();
                if let Ok(mut lines) = admin.stream(&path).await {
                    while let Ok(Some(line)) = lines.line().await {
                        let event: serde_json::Value =
                            serde_json::from_str(&line).unwrap_or_default();
                        let name = event["object"]["metadata"]["name"].to_string();
                        match event["type"].as_str() {
                            Some("ADDED" | "MODIFIED") => {
                                bindings.insert(name, cpus_of(&event["object"]))
                            }
                            _ => bindings.remove(&name),
                        };
                        let (now, peak) = &mut *seen.lock();
                        *now = bindings.values().sum();
                        *peak = (*now).max(*peak);
                    }
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        });
        Self { totals, _following: AbortOnDropHandle::new(following) }
    }

    pub fn now(&self) -> i64 {
        self.totals.lock().0
    }

    pub fn peak(&self) -> i64 {
        self.totals.lock().1
    }
}
