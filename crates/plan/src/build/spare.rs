//! A spare, which holds a node for the job, and the guard that keeps other pods off that node while it changes hands.

use serde_json::{Value, json};
use training_api::label;
use training_api::resources::Resource;
use training_api::supervision::HOME;

use super::identity::owned_object;
use super::supervisor::NAME;
use super::{Builder, affinity, init};
use crate::model::{Job, Role};
use crate::{fingerprint, json};

/// What the names of spares have in place of a replica type.
pub(crate) const ROLE: &str = "spare";
const GUARD_SUFFIX: &str = "-guard";
/// A guard ends by itself after this long, even if the operator is down.
const GUARD_SECONDS: u32 = 300;
const NODE: &str = "kubernetes.io/hostname";
/// Marks that would make a spare a member of the job's gang.
const GANG_MARKS: [&str; 4] = [
    "scheduling.x-k8s.io/pod-group",
    "scheduling.k8s.io/group-name",
    "volcano.sh/task-spec",
    "pod-group-name",
];
/// What the scheduler and the admission policies read of a container, and what pulls its image.
const KEPT_FIELDS: [&str; 7] =
    ["name", "image", "imagePullPolicy", "resources", "ports", "securityContext", "restartPolicy"];

pub(crate) fn name(job: &Job, index: u32) -> String {
    format!("{}-{ROLE}-{index}", job.name)
}

pub(crate) fn name_of_guard(spare: &str) -> String {
    format!("{spare}{GUARD_SUFFIX}")
}

pub(crate) fn is_guard(pod: &str) -> bool {
    pod.ends_with(GUARD_SUFFIX)
}

pub(crate) fn hash_of_nodes(barred: &[String]) -> u64 {
    fingerprint::of_text(&barred.join(" "))
}

impl Builder {
    fn spare_metadata(&self, name: &str, template: &mut Value) -> Value {
        let mut pod = owned_object(&self.job, Resource::Pod, name);
        for map in ["labels", "annotations"] {
            json::set(&mut pod, &["metadata", map], json::at(template, &["metadata", map]).take());
            GANG_MARKS.iter().for_each(|mark| json::set(&mut pod, &["metadata", map, mark], Value::Null));
        }
        json::set(&mut pod, &["metadata", "labels", label::SPARE_OF], self.job.name.clone().into());
        json::set(
            &mut pod,
            &["metadata", "labels", label::OPERATOR_NAME],
            self.job.kind.operator_name().into(),
        );
        json::fill(&mut pod["metadata"], &json!({"annotations": {"karpenter.sh/do-not-disrupt": "true"}}));
        pod
    }

    fn agent_container(&self, role: &Role, spec: &Value, command: &str) -> Value {
        let image = self.settings.image_of_supervisor().unwrap_or_default();
        init::Maker::new(role, spec).agent(NAME, image, init::SMALL, &[command])
    }

    /// It asks for what a replica of the role at `position` does, and runs none of the user's programs.
    pub(crate) fn spare(&self, name: &str, position: usize, barred: &[String]) -> Value {
        let role = &self.job.roles[position];
        let mut template: Value = serde_json::from_str(role.template_json()).unwrap_or_default();
        let mut pod = self.spare_metadata(name, &mut template);
        for (key, hash) in
            [(label::TEMPLATE_HASH, role.template_hash), (label::SPEC_HASH, hash_of_nodes(barred))]
        {
            json::set(&mut pod, &["metadata", "annotations", key], fingerprint::write(hash).into());
        }

        let mut spec = json::at(&mut template, &["spec"]).take();
        let (mounts, mut installer) = (
            json!([{"name": NAME, "mountPath": HOME}]),
            self.agent_container(role, &spec, "install-supervisor"),
        );
        installer["volumeMounts"] = mounts.clone();
        for list in ["initContainers", "containers"] {
            for container in json::list(&mut spec, &[list]) {
                let stays = list == "containers" || container["restartPolicy"] == "Always";
                *container = KEPT_FIELDS.iter().map(|field| (*field, container[field].clone())).collect();
                let last_word = if stays { "idle" } else { "--help" };
                container["command"] = json!([format!("{HOME}/supervisor"), "agent", last_word]);
                container["volumeMounts"] = mounts.clone();
            }
        }
        json::list(&mut spec, &["initContainers"]).insert(0, installer);
        // A claim may be tied to a zone, which the spare must then be in. It is not mounted.
        let volumes = json::list(&mut spec, &["volumes"]);
        volumes.retain(|volume| !volume["persistentVolumeClaim"].is_null());
        volumes.push(json!({"name": NAME, "emptyDir": {}}));
        for field in ["activeDeadlineSeconds", "hostname", "subdomain", "readinessGates"] {
            spec[field] = Value::Null;
        }
        (spec["restartPolicy"], spec["automountServiceAccountToken"]) = ("Always".into(), false.into());
        // With no grace at all, the scheduler would hand on the node before its kubelet has freed it.
        spec["terminationGracePeriodSeconds"] = 2.into();

        affinity::bar(&mut spec, barred);
        affinity::avoid_suspects(&mut spec, &self.nodes.suspect);
        let apart = json::list(
            &mut spec,
            &["affinity", "podAntiAffinity", "preferredDuringSchedulingIgnoredDuringExecution"],
        );
        apart.extend([label::JOB_NAME, label::SPARE_OF].map(|key| {
            let term = json!({"topologyKey": NODE, "labelSelector": {"matchLabels": {key: self.job.name}}});
            json!({"weight": 100, "podAffinityTerm": term})
        }));
        pod["spec"] = spec;
        self.placement.apply(position, &mut pod);
        json::drop_nulls(&mut pod);
        pod
    }

    /// The scheduler would give a freed node to whichever pod has waited longest. It honours the anti-affinity of
    /// the pods that are there, so this one leaves the node to the job's replicas. It asks for no resources.
    pub(crate) fn guard(&self, name: &str, position: usize, node: &str) -> Value {
        let role = &self.job.roles[position];
        let template: Value = serde_json::from_str(role.template_json()).unwrap_or_default();
        let own = &template["spec"];
        let mut container = self.agent_container(role, own, "idle");
        let [cpu, memory] = init::SMALL;
        container["resources"] =
            json!({"requests": {"cpu": "0", "memory": "0"}, "limits": {"cpu": cpu, "memory": memory}});
        let others = json!([{"key": label::JOB_NAME, "operator": "NotIn", "values": [self.job.name]}]);
        let term = json!({"topologyKey": NODE, "namespaceSelector": {}, "labelSelector": {"matchExpressions": others}});
        let mut pod = self
            .spare_metadata(name, &mut json!({"metadata": {"labels": {"sidecar.istio.io/inject": "false"}}}));
        pod["spec"] = json!({
            "nodeName": node,
            "containers": [container],
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
            "restartPolicy": "Never",
            "activeDeadlineSeconds": GUARD_SECONDS,
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
        });
        for field in
            ["tolerations", "securityContext", "imagePullSecrets", "serviceAccountName", "priorityClassName"]
        {
            pod["spec"][field] = own[field].clone();
        }
        json::drop_nulls(&mut pod);
        pod
    }
}
