//! A small fleet with a quota in every state.

use serde_json::Value;

use crate::harness::objects::{binding, cluster, quota};

const GPU: &str = "nvidia.com/gpu";

pub fn objects() -> Vec<Value> {
    let size = |cpu, memory| [("cpu", cpu), ("memory", memory)];
    let trainer = [("cpu", "4"), ("memory", "24Gi"), (GPU, "1")];
    vec![
        cluster("dublin", "eu-west", &[("env", "prod")]),
        cluster("oregon", "us-west", &[("env", "prod")]),
        cluster("lab", "eu-west", &[("env", "staging")]),
        // Available, with a share assigned to each cluster.
        quota("storefront", "compute", &size("40", "96Gi"))
            .labels(&[("team", "retail")])
            .assign("dublin", &size("24", "64Gi"))
            .assign("oregon", &size("16", "32Gi"))
            .build(),
        binding("storefront", "web-deployment")
            .request(&size("500m", "1Gi"))
            .on("dublin", 12)
            .on("oregon", 9)
            .build(),
        binding("storefront", "search-deployment")
            .request(&size("2", "6Gi"))
            .on("dublin", 2)
            .on("oregon", 2)
            .build(),
        // NearLimit.
        quota("payments", "compute", &size("16", "32Gi")).labels(&[("team", "retail")]).build(),
        binding("payments", "gateway-deployment")
            .request(&size("1500m", "2Gi"))
            .on("dublin", 5)
            .on("oregon", 5)
            .build(),
        // Full: every GPU is taken, and a workload waits for two more.
        quota("research", "compute", &[("cpu", "64"), ("memory", "384Gi"), (GPU, "8")])
            .labels(&[("team", "data")])
            .build(),
        binding("research", "inference-deployment")
            .request(&trainer)
            .on("oregon", 6)
            .on("lab", 2)
            .build(),
        binding("research", "finetune-job")
            .workload("batch/v1", "Job", "finetune")
            .request(&trainer)
            .replicas(2)
            .blocked("compute", GPU, "10", "8")
            .build(),
        // Available, charged by components.
        quota("analytics", "compute", &size("32", "128Gi")).labels(&[("team", "data")]).build(),
        binding("analytics", "sessions-flinkdeployment")
            .workload("flink.apache.org/v1beta1", "FlinkDeployment", "sessions")
            .component("jobmanager", 1, &size("1", "2Gi"))
            .component("taskmanager", 6, &size("2", "8Gi"))
            .on("dublin", 0)
            .build(),
        // Exceeded, as after a limit is lowered. Bindings can't tell the number of pods.
        quota("sandbox", "compute", &[("cpu", "4"), ("memory", "16Gi"), ("pods", "20")]).build(),
        binding("sandbox", "loadtest-deployment").request(&size("1", "512Mi")).on("lab", 6).build(),
    ]
}
