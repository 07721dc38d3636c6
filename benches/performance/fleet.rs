//! The objects under test. Each follows from its index, so a million need no memory.

use std::ops::Range;

use serde_json::{Value, json};

use crate::harness::objects;

const CREATED: &str = "2025-01-01T00:00:00Z";
const MILLICORES: [u64; 7] = [50, 100, 125, 250, 500, 1000, 2000];
const MEBIBYTES: [u64; 5] = [64, 128, 384, 1024, 4096];
/// A small namespace keeps to so many clusters. The large one uses all.
const CLUSTERS_OF_A_TEAM: usize = 16;
/// No fleet reaches it, so no write is denied and no event is recorded.
pub const LIMITS: objects::Pairs = &[("cpu", "900000000"), ("memory", "900Ti")];

/// Namespace 0 is the large one, and the others share the remaining bindings evenly.
#[derive(Clone, Copy)]
pub struct Fleet {
    pub bindings: usize,
    /// One for each namespace.
    pub quotas: usize,
    pub large: usize,
    pub clusters: usize,
    /// The clusters that each binding is placed on.
    pub spread: usize,
    pub components: usize,
    pub long_names: bool,
}

impl Fleet {
    pub const FULL: Self = Self {
        bindings: 100_000,
        quotas: 1000,
        large: 10_000,
        clusters: 100,
        spread: 3,
        components: 0,
        long_names: false,
    };
    pub const QUICK: Self = Self { bindings: 10_000, quotas: 100, large: 2000, ..Self::FULL };

    /// The proportions of the full size.
    pub fn of(bindings: usize) -> Self {
        Self { bindings, quotas: (bindings / 100).max(2), large: bindings / 10, ..Self::FULL }
    }

    pub fn in_one_namespace(bindings: usize) -> Self {
        Self { bindings, quotas: 1, large: bindings, ..Self::FULL }
    }

    pub fn namespace(&self, namespace: usize) -> String {
        self.name(format!("team-{namespace:05}"), 63)
    }

    /// The indices of a namespace's bindings.
    pub fn members(&self, namespace: usize) -> Range<usize> {
        let end = |namespace: usize| {
            self.large
                + (namespace * (self.bindings - self.large)).div_ceil((self.quotas - 1).max(1))
        };
        namespace.checked_sub(1).map_or(0, end)..end(namespace)
    }

    pub fn namespace_of(&self, index: usize) -> usize {
        let small = index.checked_sub(self.large);
        small.map_or(0, |small| 1 + small * (self.quotas - 1) / (self.bindings - self.large))
    }

    pub fn binding_name(&self, index: usize) -> String {
        self.workload(index) + "-deployment"
    }

    pub fn binding_path(&self, index: usize) -> String {
        let (namespace, name) =
            (self.namespace(self.namespace_of(index)), self.binding_name(index));
        format!("/apis/work.karmada.io/v1alpha2/namespaces/{namespace}/resourcebindings/{name}")
    }

    /// Clusters with their replicas. The first has `extra` more.
    pub fn placement(&self, index: usize, extra: u64) -> Vec<(String, u64)> {
        let namespace = self.namespace_of(index);
        let choice =
            if namespace == 0 { self.clusters } else { CLUSTERS_OF_A_TEAM.max(self.spread) };
        let target = |slot: usize| {
            let cluster = (namespace + (index + slot) % choice) % self.clusters;
            let replicas = 1 + (index + slot) as u64 % 4 + if slot == 0 { extra } else { 0 };
            (self.cluster_name(cluster), replicas)
        };
        (0..self.spread).map(target).collect()
    }

    /// Millicores and mebibytes that these bindings are charged, if they have no components.
    pub fn usage(&self, indices: Range<usize>) -> [u64; 2] {
        indices.fold([0, 0], |[cpu, memory], index| {
            let replicas: u64 = self.placement(index, 0).iter().map(|(_, replicas)| replicas).sum();
            let [millicores, mebibytes] = request(index);
            [cpu + replicas * millicores, memory + replicas * mebibytes]
        })
    }

    /// A binding as Karmada leaves it, as JSON. With `version` 0 it is as etcd stores it.
    ///
    /// It is text, since building a `Value` would cost more than quotaview's reading of it.
    pub fn binding(&self, index: usize, extra: u64, version: u64) -> String {
        let (namespace, workload) =
            (self.namespace(self.namespace_of(index)), self.workload(index));
        let placement = self.placement(index, extra);
        let replicas: u64 = placement.iter().map(|(_, replicas)| replicas).sum();
        let clusters = joined(
            placement
                .iter()
                .map(|(name, replicas)| format!(r#"{{"name":"{name}","replicas":{replicas}}}"#)),
        );
        let statuses = joined(placement.iter().map(|(name, count)| {
            format!(r#"{{"applied":true,"clusterName":"{name}","health":"Healthy","status":{{"availableReplicas":{count},"readyReplicas":{count},"replicas":{count}}}}}"#)
        }));
        let wants = match self.components {
            0 => requirements(index),
            count => {
                let component = |part| {
                    format!(
                        r#"{{"name":"part-{part}","replicas":{},{}}}"#,
                        2 + extra,
                        requirements(index + part)
                    )
                };
                format!(r#""components":[{}]"#, joined((0..count).map(component)))
            }
        };
        let version =
            if version == 0 { String::new() } else { format!(r#""resourceVersion":"{version}","#) };
        format!(
            concat!(
                r#"{{"apiVersion":"work.karmada.io/v1alpha2","kind":"ResourceBinding","metadata":{{"#,
                r#""creationTimestamp":"{created}","generation":2,"#,
                r#""labels":{{"propagationpolicy.karmada.io/permanent-id":"{policy}"}},"#,
                r#""managedFields":[{managers}],"name":"{workload}-deployment","namespace":"{namespace}","#,
                r#""ownerReferences":[{{"apiVersion":"apps/v1","controller":true,"kind":"Deployment","name":"{workload}","uid":"{owner}"}}],"#,
                r#"{version}"uid":"{uid}"}},"spec":{{"clusters":[{clusters}],"conflictResolution":"Abort","#,
                r#""placement":{{"replicaScheduling":{{"replicaDivisionPreference":"Weighted","replicaSchedulingType":"Divided"}}}},"#,
                r#"{wants},"replicas":{replicas},"#,
                r#""resource":{{"apiVersion":"apps/v1","kind":"Deployment","name":"{workload}","namespace":"{namespace}","uid":"{owner}"}},"#,
                r#""schedulerName":"default-scheduler"}},"status":{{"aggregatedStatus":[{statuses}],"conditions":["#,
                r#"{{"lastTransitionTime":"{created}","message":"Binding has been scheduled successfully.","reason":"Success","status":"True","type":"Scheduled"}},"#,
                r#"{{"lastTransitionTime":"{created}","message":"All works have been successfully applied","reason":"FullyAppliedSuccess","status":"True","type":"FullyApplied"}}"#,
                r#"],"schedulerObservedGeneration":2}}}}"#,
            ),
            created = CREATED,
            policy = uid(1, self.namespace_of(index)),
            owner = uid(2, index),
            uid = uid(3, index),
            managers = MANAGERS,
            workload = workload,
            namespace = namespace,
            version = version,
            clusters = clusters,
            wants = wants,
            replicas = replicas,
            statuses = statuses,
        )
    }

    /// A namespace's quota, with the right status.
    pub fn quota(&self, namespace: usize) -> Value {
        let tier = format!("t{}", namespace % 10);
        let quota = objects::quota(&self.namespace(namespace), "compute", LIMITS);
        let mut quota = stored(quota.labels(&[("tier", &tier)]).build(), uid(4, namespace));
        let [cpu, memory] = self.usage(self.members(namespace));
        let used = json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")});
        quota["status"] = json!({"overall": quota["spec"]["overall"], "overallUsed": used});
        quota
    }

    pub fn cluster(&self, index: usize) -> Value {
        let region = format!("region-{}", index % 5);
        stored(
            objects::cluster(&self.cluster_name(index), &region, &[("region", &region)]),
            uid(5, index),
        )
    }

    fn cluster_name(&self, index: usize) -> String {
        self.name(format!("member-{index:03}"), 48)
    }

    fn workload(&self, index: usize) -> String {
        self.name(format!("service-{index:07}"), 240)
    }

    fn name(&self, short: String, longest: usize) -> String {
        if self.long_names { format!("{short:x>longest$}") } else { short }
    }
}

const MANAGERS: &str = concat!(
    r#"{"apiVersion":"work.karmada.io/v1alpha2","fieldsType":"FieldsV1","fieldsV1":{"f:metadata":{"f:labels":{},"#,
    r#""f:ownerReferences":{}},"f:spec":{".":{},"f:clusters":{},"f:conflictResolution":{},"f:placement":{},"#,
    r#""f:replicaRequirements":{".":{},"f:resourceRequest":{".":{},"f:cpu":{},"f:memory":{}}},"f:replicas":{},"#,
    r#""f:resource":{},"f:schedulerName":{}}},"manager":"karmada-controller-manager","operation":"Update","#,
    r#""time":"2025-01-01T00:00:00Z"},{"apiVersion":"work.karmada.io/v1alpha2","fieldsType":"FieldsV1","#,
    r#""fieldsV1":{"f:status":{".":{},"f:aggregatedStatus":{},"f:conditions":{},"f:schedulerObservedGeneration":{}}},"#,
    r#""manager":"karmada-scheduler","operation":"Update","subresource":"status","time":"2025-01-01T00:00:00Z"}"#,
);

/// Many bindings share a request, as in real fleets, and one in eleven has an odd one.
fn request(index: usize) -> [u64; 2] {
    let odd = if index.is_multiple_of(11) { index as u64 % 97 } else { 0 };
    [MILLICORES[index % MILLICORES.len()] + odd, MEBIBYTES[index % MEBIBYTES.len()] + odd]
}

fn requirements(index: usize) -> String {
    let [cpu, memory] = request(index);
    format!(
        r#""replicaRequirements":{{"resourceRequest":{{"cpu":"{cpu}m","memory":"{memory}Mi"}}}}"#
    )
}

fn stored(mut object: Value, uid: String) -> Value {
    object["metadata"]["uid"] = json!(uid);
    object["metadata"]["creationTimestamp"] = json!(CREATED);
    object["metadata"]["generation"] = json!(1);
    object
}

fn uid(kind: u32, index: usize) -> String {
    format!("{kind:08x}-0000-4000-8000-{index:012x}")
}

pub fn joined(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(",")
}
