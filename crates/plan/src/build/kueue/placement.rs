//! What an admission adds to the pods of each role.

use serde_json::{Value, json};
use training_api::limits::MAX_NAME_LENGTH;

use super::stored::Workload;
use crate::build::Queues;
use crate::json::{self, items, text};
use crate::model::Job;

/// The maps that an addition may fill: their names in it, and their places in a pod.
const MAPS: [(&str, [&str; 2]); 3] = [
    ("labels", ["metadata", "labels"]),
    ("annotations", ["metadata", "annotations"]),
    ("nodeSelector", ["spec", "nodeSelector"]),
];

/// By the position of the role: the additions of its flavors, of the admission checks, and of Kueue itself.
#[derive(Default)]
pub(crate) struct Placement(Vec<Vec<Value>>);

impl Placement {
    /// Fails with the name of a flavor that is not known.
    pub(crate) fn of(job: &Job, workload: &Workload, queues: &Queues) -> Result<Placement, String> {
        let (status, mut roles) = (&workload.body["status"], Vec::new());
        for role in &job.roles {
            let is_meant = |entry: &&Value| entry["name"] == *role.label;
            let assigned =
                items(&status["admission"]["podSetAssignments"]).find(is_meant).unwrap_or(&Value::Null);
            let mut additions = Vec::new();
            for name in assigned["flavors"].as_object().into_iter().flatten().map(|(_, name)| text(name)) {
                let flavor = queues.flavors.get(name).ok_or(name)?;
                additions.push(
                    json!({"nodeSelector": flavor["nodeLabels"], "tolerations": flavor["tolerations"]}),
                );
            }
            let updates = items(&status["admissionChecks"]).flat_map(|check| items(&check["podSetUpdates"]));
            additions.extend(updates.filter(is_meant).cloned());

            let cluster_queue = Some(text(&status["admission"]["clusterQueue"]));
            let mut own = json!({
                "labels": {
                    "kueue.x-k8s.io/podset": role.label,
                    "kueue.x-k8s.io/local-queue-name": workload.queue(),
                    "kueue.x-k8s.io/cluster-queue-name": cluster_queue.filter(|it| it.len() <= MAX_NAME_LENGTH),
                },
                "annotations": {training_api::kueue::WORKLOAD: workload.object.name},
            });
            if !assigned["topologyAssignment"].is_null() {
                // Kueue gives each pod its node, and then removes the gate.
                own["schedulingGates"] = json!([{"name": training_api::kueue::TOPOLOGY_GATE}]);
                let asked =
                    items(&workload.body["spec"]["podSets"]).find(is_meant).map(|it| &it["topologyRequest"]);
                if asked.is_none_or(|it| {
                    ["required", "preferred", "unconstrained"].iter().all(|mode| it[mode].is_null())
                }) {
                    own["annotations"]["kueue.x-k8s.io/podset-unconstrained-topology"] = "true".into();
                }
                // In a group of pod sets, Kueue counts the leader by itself.
                let is_alone = asked.is_none_or(|it| it["podSetGroupName"].is_null());
                if let Some(offset) = role.first_index_label.filter(|first| *first > 0 && is_alone) {
                    own["annotations"]["kueue.x-k8s.io/pod-index-offset"] = offset.to_string().into();
                }
            }
            json::drop_nulls(&mut own);
            additions.push(own);
            roles.push(additions);
        }
        Ok(Placement(roles))
    }

    /// Whether the job runs under a Workload that the operator made.
    pub(crate) fn is_from_admission(&self) -> bool {
        !self.0.is_empty()
    }

    /// Whether Kueue chooses the node of each of this role's pods.
    pub(crate) fn chooses_nodes(&self, role: usize) -> bool {
        self.0.get(role).into_iter().flatten().any(|addition| !addition["schedulingGates"].is_null())
    }

    /// Returns the first entry that it had to overwrite, described for the user.
    pub(crate) fn apply(&self, role: usize, pod: &mut Value) -> Option<String> {
        let mut conflict = None;
        for addition in self.0.get(role)? {
            for (name, [part, map]) in MAPS {
                for (key, value) in addition[name].as_object().into_iter().flatten() {
                    let old = std::mem::replace(json::at(pod, &[part, map, key]), value.clone());
                    if !old.is_null() && old != *value && !key.starts_with(training_api::kueue::PREFIX) {
                        conflict.get_or_insert(format!(
                            "{part}.{map}[{key}] is {old}, and Kueue's admission needs {value}"
                        ));
                    }
                }
            }
            for name in ["tolerations", "schedulingGates"] {
                for entry in items(&addition[name]) {
                    let list = json::list(pod, &["spec", name]);
                    list.extend((!list.contains(entry)).then(|| entry.clone()));
                }
            }
        }
        conflict
    }

    /// Why no pod could be made as both its template and Kueue want it.
    pub(crate) fn conflict(&self, job: &Job) -> Option<String> {
        job.roles.iter().enumerate().find_map(|(position, role)| {
            let conflict = self.apply(position, &mut serde_json::from_str(role.template_json()).ok()?)?;
            Some(format!("{}.template.{conflict}", job.path_of(role)))
        })
    }
}
