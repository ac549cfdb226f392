//! A job's Workload.

use serde_json::{Value, json};
use sha1::{Digest, Sha1};
use training_api::resources::Resource;
use training_api::{GROUP, kueue, label};

use super::Priority;
use crate::build::Builder;
use crate::build::identity::owned_object;
use crate::fingerprint;
use crate::json::{self, items, text};
use crate::model::{Job, Replica, Role};

/// The one that Kueue would choose, so that if both try to make a Workload, only one can.
pub(crate) fn workload_name(job: &Job) -> String {
    let hash = Sha1::digest([job.kind.name(), GROUP, &job.name, &job.uid].join("\n"));
    format!("{}-{}-{:02x}{:02x}{:x}", job.kind.singular(), job.name, hash[0], hash[1], hash[2] >> 4)
}

/// Of all that Kueue admits a job by. It takes nothing from the operator, whose upgrade must stop no job.
pub(crate) fn demand_hash(job: &Job) -> u64 {
    let of_role = |(position, role): (usize, &Role)| {
        let template: Value = serde_json::from_str(role.template_json()).unwrap_or_default();
        let pod = &template["spec"];
        let containers = items(&pod["initContainers"]).chain(items(&pod["containers"]));
        let asking = containers.map(|it| &it["resources"]).filter(|it| !json::is_empty(it));
        let annotations = template["metadata"]["annotations"].as_object().into_iter().flatten();
        let topology = annotations.filter(|(key, _)| key.starts_with(kueue::PREFIX));
        let mut demand = json!({
            "count": job.pods_of_role(position),
            "containers": Value::from_iter(asking.map(|it| json!({"resources": it}))),
            "topology": Value::from_iter(topology.map(|(key, value)| (key, value.clone()))),
        });
        for field in
            ["resources", "resourceClaims", "runtimeClassName", "nodeSelector", "affinity", "tolerations"]
        {
            demand[field] = pod[field].clone();
        }
        (role.label.clone(), demand)
    };
    fingerprint::of_value(job.roles.iter().enumerate().map(of_role).collect())
}

impl Builder {
    /// It has no finalizer, which would outlast the operator.
    pub(crate) fn workload(
        &self,
        queue: &str,
        priority: Priority,
        number: i32,
        admitted_seconds: i64,
    ) -> Value {
        let job = &self.job;
        let mut workload = owned_object(job, Resource::Workload, &workload_name(job));
        let is_for_kueue = |key: &str| key.starts_with("provreq.kueue.x-k8s.io/") || key == kueue::GATED_BY;
        let own = [
            (label::WORKLOAD_NUMBER, number.to_string()),
            (label::DEMAND_HASH, fingerprint::write(demand_hash(job))),
        ];
        let copied =
            job.annotations.iter().filter(|(key, _)| is_for_kueue(key)).map(|(key, it)| (&**key, it.clone()));
        workload["metadata"]["annotations"] = copied.chain(own).collect();
        workload["metadata"]["labels"] = json!({
            kueue::JOB_UID: job.uid, label::JOB_NAME: job.name, label::OPERATOR_NAME: job.kind.operator_name(),
        });
        let roles = (0..job.roles.len()).filter(|role| job.roles[*role].replicas > 0);
        let most_seconds = job.label(kueue::MAX_SECONDS).and_then(|it| it.parse::<i32>().ok());
        workload["spec"] = json!({
            "queueName": queue,
            "podSets": Value::from_iter(roles.map(|role| self.pod_set(role))),
            "priorityClassRef": priority.class,
            "priority": priority.value,
            "maximumExecutionTimeSeconds": most_seconds.map(|most| (i64::from(most) - admitted_seconds).max(1)),
        });
        json::drop_nulls(&mut workload);
        workload
    }

    fn pod_set(&self, position: usize) -> Value {
        let role = &self.job.roles[position];
        let mut template: Value = serde_json::from_str(role.template_json()).unwrap_or_default();
        let mut spec = self.pod(Replica { role: position, index: 0 })["spec"].take();
        // Kueue reads no variable, and some list every pod of the job.
        for list in ["initContainers", "containers"] {
            json::list(&mut spec, &[list]).iter_mut().for_each(|it| json::set(it, &["env"], Value::Null));
        }
        // The little that our own ask for would keep the job out of a queue that covers only what the user asks for.
        // If they asked for nothing, Kueue would charge them the defaults of a LimitRange.
        json::list(&mut spec, &["initContainers"]).retain(|it| role.container(text(&it["name"])).is_some());
        quote_fractions(&mut spec);
        let [labels, annotations] =
            ["labels", "annotations"].map(|map| json::at(&mut template, &["metadata", map]).take());
        let request = topology_request(role, &annotations);
        let template = json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec});
        json!({"name": role.label, "count": self.job.pods_of_role(position), "template": template, "topologyRequest": request})
    }
}

/// Jobs take `cpu: 0.5`, and Workloads do not.
fn quote_fractions(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(quote_fractions),
        Value::Array(items) => items.iter_mut().for_each(quote_fractions),
        Value::Number(number) if number.is_f64() => *value = number.to_string().into(),
        _ => {}
    }
}

/// A value that cannot be read is passed on as text, so that Kueue's refusal names it.
fn topology_request(role: &Role, annotations: &Value) -> Value {
    let given = |name: &str| annotations[format!("{}podset-{name}", kueue::PREFIX)].clone();
    let parsed =
        |name: &str| given(name).as_str().and_then(|it| serde_json::from_str(it).ok()).unwrap_or(given(name));
    json!({
        "podIndexLabel": role.first_index_label.map(|_| label::REPLICA_INDEX),
        "required": given("required-topology"),
        "preferred": given("preferred-topology"),
        "unconstrained": parsed("unconstrained-topology"),
        "podSetGroupName": given("group-name"),
        "podSetSliceRequiredTopology": given("slice-required-topology"),
        "podSetSliceSize": parsed("slice-size"),
        "podsetSliceRequiredTopologyConstraints": parsed("slice-required-topology-constraints"),
    })
}
