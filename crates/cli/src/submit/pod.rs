//! Edits the pod templates of a job that is being made.

use serde_json::{Value, json};
use training_api::Kind;
use training_plan::main_container_name;

/// Kubernetes and torchrun both fill in what follows a dollar sign, and both read two as one.
pub(super) fn escape(text: &str) -> String {
    text.replace('$', "$$")
}

/// Of all roles together.
pub(super) fn count_pods(kind: Kind, job_spec: &Value) -> u64 {
    let replicas = job_spec[kind.replica_map()].as_object().into_iter().flatten();
    replicas.map(|(_, it)| it["replicas"].as_u64().unwrap_or(1)).sum()
}

/// A pod's spec, which has passed the schema and has a container.
pub(super) struct PodSpec<'a> {
    pub spec: &'a mut Value,
    main: usize,
}

/// Adds an entry to a list, in place of any with the same `key`.
pub(super) fn put(list: &mut Value, key: &str, entry: Value) {
    let others = list.as_array().into_iter().flatten().filter(|old| old[key] != entry[key]).cloned();
    *list = Value::from_iter(others.chain([entry.clone()]));
}

impl<'a> PodSpec<'a> {
    pub(super) fn of_each_role(
        kind: Kind,
        job_spec: &'a mut Value,
    ) -> impl Iterator<Item = (&'a String, PodSpec<'a>)> {
        let main_name = main_container_name(kind, &job_spec.to_string());
        job_spec[kind.replica_map()].as_object_mut().into_iter().flatten().map(move |(role, replica)| {
            let spec = &mut replica["template"]["spec"];
            let main =
                spec["containers"].as_array().into_iter().flatten().position(|it| it["name"] == *main_name);
            (role, PodSpec { spec, main: main.unwrap_or(0) })
        })
    }

    pub(super) fn main(&mut self) -> &mut Value {
        &mut self.spec["containers"][self.main]
    }

    pub(super) fn set_variable(&mut self, name: &str, value: &str) {
        put(&mut self.main()["env"], "name", json!({"name": name, "value": escape(value)}));
    }

    pub(super) fn mount(&mut self, volume: Value, mut mount: Value) {
        mount["name"] = volume["name"].clone();
        put(&mut self.spec["volumes"], "name", volume);
        put(&mut self.main()["volumeMounts"], "mountPath", mount);
    }

    /// One volume for each claim: a kubelet waits for ever for a claim that a pod names twice. Returns its name.
    pub(super) fn mount_claim(&mut self, claim: &str, mount: Value) -> Value {
        let volumes = self.spec["volumes"].as_array().map_or(&[][..], Vec::as_slice);
        let known = volumes.iter().find(|it| it["persistentVolumeClaim"]["claimName"] == claim).cloned();
        let mut names = (volumes.len()..).map(|number| format!("training-claim-{number}"));
        let name = names.find(|name| volumes.iter().all(|it| it["name"] != *name));
        let new = json!({"name": name, "persistentVolumeClaim": {"claimName": claim}});
        let volume = known.unwrap_or(new);
        self.mount(volume.clone(), mount);
        volume["name"].clone()
    }

    /// An init container in the job's own image and as its user, so it is admitted wherever the job is. It comes
    /// first, since a template's own may need what it prepares.
    pub(super) fn add_first_step(&mut self, mut step: Value) {
        step["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
        for field in ["image", "imagePullPolicy", "resources", "securityContext"] {
            self.main().get(field).inspect(|value| step[field] = (*value).clone());
        }
        let others = self.spec["initContainers"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|it| it["name"] != step["name"]);
        self.spec["initContainers"] = Value::from_iter([&step].into_iter().chain(others).cloned());
    }
}
